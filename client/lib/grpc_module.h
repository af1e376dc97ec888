/* What libfp8d and its gRPC module know of each other. They must be of one version. */
#pragma once

#include "client/lib/transport.h"

#define CLIENT_GRPC_MODULE "libfp8d-grpc.so"

typedef struct client_grpc_module {
  const char *version;
  fp8d_status (*open)(const char *target, const fp8d_connect_options *options,
                      client_transport **transport, fp8d_error *error);
} client_grpc_module;

/* The module's one exported symbol. */
FP8D_API extern const client_grpc_module client_grpc_entry;
