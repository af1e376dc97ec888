/* The daemon's command line. */
#pragma once

#include <stdio.h>

#include "core/error.h"

/* name, option, default (a percentage is of the host's memory), largest value, what it bounds */
#define SERVER_LIMITS(X)                                                                           \
  X(MESSAGE, "max-message", "64M", INT32_MAX, "bytes in a message")                                \
  X(TENSORS, "max-tensors", "2097152", FP8_MAX_TENSORS, "tensors in a batch")                      \
  X(RANK, "max-rank", "8", FP8D_MAX_RANK, "dimensions of a tensor")                                \
  X(NAME, "max-name", "1024", FP8D_MAX_NAME, "bytes in a name")                                    \
  X(CONNECTIONS, "max-connections", "4096", INT32_MAX, "connections")                              \
  X(TENANT_CONNECTIONS, "max-tenant-connections", "1024", INT32_MAX, "connections of a tenant")    \
  X(REGIONS, "max-regions", "32768", INT32_MAX, "regions")                                         \
  X(TENANT_REGIONS, "max-tenant-regions", "16384", INT32_MAX, "regions of a tenant")               \
  X(SHARED, "max-shared", "16T", SERVER_LARGEST_SIZE, "bytes in regions")                          \
  X(TENANT_SHARED, "max-tenant-shared", "1T", SERVER_LARGEST_SIZE, "bytes in a tenant's regions")  \
  X(IN_FLIGHT, "max-in-flight", "50%", SERVER_LARGEST_SIZE, "bytes in flight")                     \
  X(TENANT_IN_FLIGHT, "max-tenant-in-flight", "25%", SERVER_LARGEST_SIZE,                          \
    "bytes in flight of a tenant")                                                                 \
  X(RESIDENT, "max-resident", "75%", SERVER_LARGEST_SIZE, "resident bytes of a tenant")            \
  X(SCRATCH, "max-scratch", "25%", SERVER_LARGEST_SIZE, "bytes of temporaries in a batch")         \
  X(MEMORY, "max-memory", "90%", SERVER_LARGEST_SIZE, "bytes of host memory for all tenants")      \
  X(STALL_MS, "max-stall-ms", "30000", INT32_MAX, "milliseconds for a message to pass")

#define SERVER_LARGEST_SIZE ((int64_t)1 << 60)

typedef enum server_limit {
#define FP8_X(name, option, initial, largest, what) SERVER_LIMIT_##name,
  SERVER_LIMITS(FP8_X)
#undef FP8_X
      SERVER_LIMIT_COUNT
} server_limit;

typedef struct server_limit_info {
  const char *option, *initial;
  int64_t largest;
  const char *what;
} server_limit_info;

const server_limit_info *server_limit_info_of(server_limit limit);

/* Strings point into argv, and are NULL unless given. */
typedef struct server_options {
  const char *socket, *socket_group;
  const char *listen, *tls_cert, *tls_key, *tls_client_ca, *token_file, *health;
  bool insecure;
  const char *metrics;
  const char *device, *route;
  int threads, grpc_threads;
  const char *state_dir;
  int save_seconds, lease_seconds;
  const char *log_level;
  int64_t limits[SERVER_LIMIT_COUNT];
  bool help, version;
} server_options;

fp8d_status server_options_parse(int argc, char **argv, server_options *options, fp8d_error *error);
/* Lowers the limit on connections to what that many descriptors allow. Fails if that is none. */
fp8d_status server_options_fit_descriptors(server_options *options, int64_t descriptors,
                                           fp8d_error *error);
/* The gRPC connections that may be open without having shown an identity. */
int64_t server_options_strangers(const server_options *options);
void server_options_print_help(FILE *to);

/* Sets FP8D_LIMIT with a message that names the limit and its option, and returns that status. */
fp8d_status server_refuse_past(const server_options *options, server_limit limit,
                               fp8d_error *error);
