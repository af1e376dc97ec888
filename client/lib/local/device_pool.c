#include "client/lib/local/device_pool.h"

enum { IDLE_SHARE = 16 };

static void give_back(const client_device_pool *pool, void *data) {
  client_device_regions_release(pool->regions, data);
  /* cudaFree would wait for the stream that is stuck. */
  if (!pool->regions->ordering->is_stranded) cuda_free(data);
}

static void *take(client_device_pool *pool, size_t index) {
  client_idle_block *block = &pool->idle[index];
  void *data = block->data;
  pool->bytes -= block->bytes;
  memmove(block, block + 1, (--pool->count - index) * sizeof *block);
  return data;
}

bool client_device_pool_trim(client_device_pool *pool, int64_t before_ns) {
  while (pool->count && pool->idle[0].freed_ns < before_ns) give_back(pool, take(pool, 0));
  return pool->count > 0;
}

/* NULL if no block fits. One on another GPU is from before the daemon was replaced. */
static void *reuse(client_device_pool *pool, int ordinal, size_t bytes) {
  for (size_t i = 0; i < pool->count; i++) {
    const client_idle_block *block = &pool->idle[i];
    if (block->bytes != bytes ||
        !client_ordering_has_finished(pool->regions->ordering, block->last_call))
      continue;
    void *data = take(pool, i);
    cuda_allocation allocation;
    if (cuda_locate(data, bytes, &allocation, NULL) == FP8D_OK && allocation.ordinal == ordinal &&
        cuda_zero(ordinal, data, bytes, NULL) == FP8D_OK)
      return data;
    give_back(pool, data);
    break;
  }
  return NULL;
}

fp8d_status client_device_pool_alloc(client_device_pool *pool, size_t bytes, void **data,
                                     fp8d_error *error) {
  const int ordinal = client_device_regions_ordinal(pool->regions);
  *data = reuse(pool, ordinal, bytes);
  if (*data) return FP8D_OK;
  fp8d_status status = cuda_alloc(ordinal, bytes, data, error);
  if (status == FP8D_NO_MEMORY && pool->count) {
    client_device_pool_trim(pool, INT64_MAX);
    status = cuda_alloc(ordinal, bytes, data, error);
  }
  FP8_TRY(status);
  client_device_hold hold = {{NULL}};
  status = cuda_locate(*data, bytes, &hold.allocation, error);
  if (!status) status = client_device_regions_hold(pool->regions, &hold, &(client_call){0}, error);
  if (status) cuda_free(*data);
  return status;
}

void client_device_pool_free(client_device_pool *pool, void *data, size_t bytes) {
  const client_device_regions *regions = pool->regions;
  const size_t room = regions->gpu_bytes / IDLE_SHARE;
  if (bytes > room) {
    give_back(pool, data);
    return;
  }
  while (pool->count == CLIENT_IDLE_BLOCKS || pool->bytes + bytes > room)
    give_back(pool, take(pool, 0));
  pool->idle[pool->count++] =
      (client_idle_block){data, bytes, regions->ordering->queued, fp8_now_ns()};
  pool->bytes += bytes;
}
