/* Who may call over gRPC, and as which tenant. */
#pragma once

#include "proto/grpc/setup.h"
#include "server/options.h"

#define SERVER_TENANT_BYTES 320

typedef struct server_access {
  bool tls, client_certificates;
  struct server_token *tokens;
  size_t token_count;
} server_access;

/* Reads the files that `options` names. The caller releases `*credentials`. */
fp8d_status server_access_open(server_access *access, const server_options *options,
                               grpc_server_credentials **credentials, fp8d_error *error);
void server_access_close(server_access *access);

static inline bool server_access_identifies(const server_access *access) {
  return access->client_certificates || access->token_count;
}

/* Gives "token:NAME", "cert:NAME" or "anonymous", or fails with FP8D_DENIED. */
fp8d_status server_access_identify(const server_access *access, grpc_call *call,
                                   const grpc_metadata_array *metadata,
                                   char tenant[SERVER_TENANT_BYTES], fp8d_error *error);
