/* Who may call over gRPC, and as which tenant. */
#pragma once

#include "proto/grpc/setup.h"
#include "server/options.h"

#define FP8_TENANT_BYTES 320

typedef struct fp8_access {
  bool tls, client_certificates;
  struct fp8_token *tokens;
  size_t token_count;
} fp8_access;

/* Reads the files that `options` names. The caller releases `*credentials`. */
fp8d_status fp8_access_open(fp8_access *access, const fp8_options *options,
                            grpc_server_credentials **credentials, fp8d_error *error);
void fp8_access_close(fp8_access *access);

static inline bool fp8_access_identifies(const fp8_access *access) {
  return access->client_certificates || access->token_count;
}

/* Gives "token:NAME", "cert:NAME" or "anonymous", or fails with FP8D_DENIED. */
fp8d_status fp8_access_identify(const fp8_access *access, grpc_call *call,
                                const grpc_metadata_array *metadata, char tenant[FP8_TENANT_BYTES],
                                fp8d_error *error);
