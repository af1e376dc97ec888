/* The settings that both ends of gRPC use. */
#pragma once

#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#if __has_include(<grpc/credentials.h>)
#include <grpc/credentials.h>
#endif
#include <string.h>

#include "core/error.h"
#include "proto/grpc/runtime.h"

#define RPC_SERVICE "fp8d.v1.Fp8"
/* The header that accepts a call, and the trailer that says no unanswered batch ran. */
#define RPC_HEADER_MAX_MESSAGE "fp8d-max-message"
#define RPC_TRAILER_OUTCOME "fp8d-outcome"
#define RPC_OUTCOME_NOT_RUN "not-run"

#define RPC_INT(name, number)                                                                      \
  {                                                                                                \
    GRPC_ARG_INTEGER, (char *)(name), { .integer = (int)(number) }                                 \
  }

/* No compression, because gRPC inflates a message before it checks its size. */
#define RPC_COMMON_ARGS                                                                            \
  RPC_INT(GRPC_COMPRESSION_CHANNEL_ENABLED_ALGORITHMS_BITSET, 1 << GRPC_COMPRESS_NONE),            \
      RPC_INT(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0),                                       \
      RPC_INT(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 4 << 20),                                             \
      RPC_INT(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0),                                           \
      RPC_INT(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20000)

/* The deadline for a completion queue that is `ms` from now. */
gpr_timespec rpc_after(int64_t ms);

/* The value of a header or trailer, or NULL. */
const grpc_slice *rpc_find(const grpc_metadata_array *metadata, const char *key);
