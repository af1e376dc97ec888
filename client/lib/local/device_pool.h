/* The device memory of fp8d_alloc. A block that is freed stays open in the daemon, and serves the
 * next allocation of its size once the kernels that were queued before the free have ended. */
#pragma once

#include "client/lib/local/device_regions.h"

/* At most so many blocks are idle, in a sixteenth of the GPU's memory. */
#define CLIENT_IDLE_BLOCKS 256

typedef struct client_idle_block {
  void *data;
  size_t bytes;
  uint64_t last_call; /* the number of the last ordered call that may use it */
  int64_t freed_ns;
} client_idle_block;

/* Set `regions`, and zero the rest. */
typedef struct client_device_pool {
  client_device_regions *regions;
  client_idle_block idle[CLIENT_IDLE_BLOCKS]; /* oldest first */
  size_t count, bytes;
} client_device_pool;

/* The memory is zero, and this process's, so it outlives any daemon. */
fp8d_status client_device_pool_alloc(client_device_pool *pool, size_t bytes, void **data,
                                     fp8d_error *error);
void client_device_pool_free(client_device_pool *pool, void *data, size_t bytes);

/* Gives back the blocks that were freed before that time. Returns whether any are left. */
bool client_device_pool_trim(client_device_pool *pool, int64_t before_ns);
