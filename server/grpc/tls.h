/* The daemon's certificates, which can change while it listens. Safe from any thread. */
#pragma once

#include <pthread.h>

#include "proto/grpc/credentials.h"
#include "proto/grpc/setup.h"
#include "server/options.h"

/* Zero it, and set `options` and `lock`. */
typedef struct server_tls {
  const server_options *options;
  pthread_mutex_t lock;
  rpc_tls_files files;
  unsigned generation;
  struct server_tls_port *ports;
} server_tls;

/* Reads and checks the files, for all later handshakes. After a failure, the earlier ones stay. */
fp8d_status server_tls_load(server_tls *tls, fp8d_error *error);
/* For one port, to release. NULL if memory runs out. */
grpc_server_credentials *server_tls_credentials(server_tls *tls);
/* Once the server is gone. */
void server_tls_free(server_tls *tls);
