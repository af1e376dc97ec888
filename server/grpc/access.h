/* Who may call over gRPC, and as which tenant. Safe from any thread. */
#pragma once

#include <jansson.h>
#include <stdatomic.h>

#include "server/grpc/peers.h"
#include "server/grpc/tls.h"

#define SERVER_TENANT_BYTES 320

typedef struct server_access {
  const server_options *options;
  server_tls tls;
  pthread_mutex_t lock;
  json_t *tokens;
  atomic_uint generation; /* of the tokens */
} server_access;

/* Reads the files that `options` names. It must be closed after a failure too. */
fp8d_status server_access_open(server_access *access, const server_options *options,
                               fp8d_error *error);
/* Reads them again, and logs how that went. */
void server_access_reload(server_access *access);
void server_access_close(server_access *access);

static inline bool server_access_identifies(const server_access *access) {
  return access->options->tls_client_ca || access->options->token_file;
}

typedef struct server_identity {
  char tenant[SERVER_TENANT_BYTES]; /* "token:NAME", "cert:NAME", "uid:N" or "anonymous" */
  char *token;                      /* to free(), or NULL */
  unsigned generation;              /* in which that was last known */
} server_identity;

/* Fails with FP8D_DENIED. */
fp8d_status server_access_identify(server_access *access, grpc_call *call, server_peer_address peer,
                                   const grpc_metadata_array *metadata, server_identity *identity,
                                   fp8d_error *error);
/* Whether a reload has taken its token away. */
bool server_access_has_revoked(server_access *access, server_identity *identity);
