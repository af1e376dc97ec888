/* What libfp8d and its gRPC module know of each other. They must be of one version. */
#pragma once

#include "client/lib/transport.h"

#define FP8_GRPC_MODULE "libfp8d-grpc.so"

typedef struct fp8_grpc_module {
  const char *version;
  fp8d_status (*open)(const char *target, const fp8d_connect_options *options,
                      fp8_transport **transport, fp8d_error *error);
} fp8_grpc_module;

/* The module's one exported symbol. */
FP8D_API extern const fp8_grpc_module fp8_grpc_entry;
