#include "cuda/pool.h"

#include <stdlib.h>

#include "cuda/driver.h"

enum {
  LEAST_BYTES = 512,
  STEP_BITS = 4,  /* 16 sizes for each doubling, so a large block wastes at most a sixteenth */
  IDLE_SHARE = 16 /* idle blocks hold at most this part of a device that others use too */
};

typedef struct fp8_idle_block {
  struct fp8_idle_block *next;
  void *data;
  size_t bytes;
} idle_block;

typedef struct size_class {
  size_t index, bytes;
} size_class;

static size_class class_of(size_t bytes) {
  const size_t last_unit = bytes ? (bytes - 1) / LEAST_BYTES : 0;
  const size_t shift = (size_t)fp8_max(0, 63 - __builtin_clzll(last_unit | 1) - STEP_BITS);
  const size_t steps = last_unit >> shift;
  return (size_class){(shift << STEP_BITS) + steps, ((steps + 1) << shift) * LEAST_BYTES};
}

void fp8_gpu_pool_init(fp8_gpu_pool *pool, int ordinal, size_t device_bytes) {
  *pool = (fp8_gpu_pool){.ordinal = ordinal, .use.total = (int64_t)device_bytes};
  pthread_mutex_init(&pool->lock, NULL);
}

static void give_back(const fp8_gpu_pool *pool, void *data) {
  fp8_visit visit;
  fp8_device_enter(pool->ordinal, &visit, NULL);
  FP8_CUDA(NULL, cudaFree, data);
  fp8_device_leave(&visit);
}

static idle_block *take_idle(fp8_gpu_pool *pool, size_t index) {
  pthread_mutex_lock(&pool->lock);
  idle_block *block = pool->idle[index];
  if (block) {
    pool->idle[index] = block->next;
    pool->use.pooled -= (int64_t)block->bytes;
  }
  pthread_mutex_unlock(&pool->lock);
  return block;
}

/* Returns whether there were any. */
static bool release_idle(fp8_gpu_pool *pool) {
  bool released = false;
  for (size_t index = 0; index < FP8_GPU_POOL_CLASSES; index++) {
    for (idle_block *block; (block = take_idle(pool, index)); released = true) {
      give_back(pool, block->data);
      free(block);
    }
  }
  return released;
}

void fp8_gpu_pool_destroy(fp8_gpu_pool *pool) {
  release_idle(pool);
  pthread_mutex_destroy(&pool->lock);
}

static fp8d_status take_from_device(fp8_gpu_pool *pool, size_t bytes, void **data,
                                    fp8d_error *error) {
  fp8_visit visit;
  FP8_TRY(fp8_device_enter(pool->ordinal, &visit, error));
  cudaError_t result = cudaMalloc(data, bytes);
  if (result == cudaErrorMemoryAllocation && release_idle(pool)) {
    cudaGetLastError();
    result = cudaMalloc(data, bytes);
  }
  const fp8d_status status = fp8_driver_status(result, "cudaMalloc", error);
  fp8_device_leave(&visit);
  return status;
}

static fp8d_status refuse(fp8_gpu_pool *pool, size_t bytes, fp8d_error *error) {
  const fp8_memory_use use = fp8_gpu_pool_use(pool);
  return fp8_fail(error, FP8D_NO_MEMORY,
                  "the GPU is out of memory: %zu bytes are needed, and this engine holds %lld of "
                  "its %lld",
                  bytes, (long long)use.used, (long long)use.total);
}

fp8d_status fp8_gpu_pool_alloc(fp8_gpu_pool *pool, size_t bytes, void **data, fp8d_error *error) {
  if (bytes > (size_t)pool->use.total) return refuse(pool, bytes, error);
  const size_class size = class_of(bytes);
  idle_block *block = take_idle(pool, size.index);
  if (block) {
    *data = block->data;
    free(block);
  } else {
    const fp8d_status status = take_from_device(pool, size.bytes, data, error);
    if (status != FP8D_OK) return status == FP8D_NO_MEMORY ? refuse(pool, bytes, error) : status;
  }
  pthread_mutex_lock(&pool->lock);
  pool->use.used += (int64_t)size.bytes;
  pthread_mutex_unlock(&pool->lock);
  return FP8D_OK;
}

void fp8_gpu_pool_free(fp8_gpu_pool *pool, void *data, size_t bytes) {
  if (!data) return;
  const size_class size = class_of(bytes);
  idle_block *block = malloc(sizeof *block);
  pthread_mutex_lock(&pool->lock);
  pool->use.used -= (int64_t)size.bytes;
  const bool keep = block && pool->use.pooled + (int64_t)size.bytes <= pool->use.total / IDLE_SHARE;
  if (keep) {
    *block = (idle_block){pool->idle[size.index], data, size.bytes};
    pool->idle[size.index] = block;
    pool->use.pooled += (int64_t)size.bytes;
  }
  pthread_mutex_unlock(&pool->lock);
  if (keep) return;
  free(block);
  give_back(pool, data);
}

fp8d_status fp8_gpu_pool_borrow(fp8_gpu_pool *pool, size_t bytes, void **data, fp8d_error *error) {
  const fp8d_status status = fp8_gpu_pool_alloc(pool, bytes, data, error);
  if (status != FP8D_NO_MEMORY) return status;
  return FP8_CUDA(error, cudaHostAlloc, data, bytes, cudaHostAllocMapped);
}

void fp8_gpu_pool_return(fp8_gpu_pool *pool, void *data, size_t bytes) {
  if (data && fp8_driver_range_of(data).kind == FP8_MEMORY_PINNED)
    FP8_CUDA(NULL, cudaFreeHost, data);
  else
    fp8_gpu_pool_free(pool, data, bytes);
}

fp8_memory_use fp8_gpu_pool_use(fp8_gpu_pool *pool) {
  pthread_mutex_lock(&pool->lock);
  const fp8_memory_use use = pool->use;
  pthread_mutex_unlock(&pool->lock);
  return use;
}
