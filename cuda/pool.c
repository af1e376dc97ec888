#include "cuda/pool.h"

#include <stdlib.h>

enum {
  MAX_ORDINALS = 64,
  LEAST_BYTES = 512,
  STEP_BITS = 4,  /* 16 sizes for each doubling, so a large block wastes at most a sixteenth */
  IDLE_SHARE = 16 /* idle blocks hold at most this part of a device that others use too */
};

typedef struct cuda_idle_block {
  struct cuda_idle_block *next;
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

void cuda_pool_init(cuda_pool *pool, int ordinal, size_t device_bytes,
                    const fp8d_allocator *allocator) {
  *pool = (cuda_pool){.ordinal = ordinal, .use.total = (int64_t)device_bytes};
  if (allocator) pool->allocator = *allocator;
  pthread_mutex_init(&pool->lock, NULL);
}

/* An allocator may keep freed blocks under their stream, and use that stream later, as PyTorch's
 * does. So each GPU has one for all pools, which is never destroyed. */
fp8d_status cuda_pool_open(cuda_pool *pool, fp8d_error *error) {
  static cudaStream_t streams[MAX_ORDINALS];
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  if (!pool->allocator.alloc) return FP8D_OK;
  if (pool->ordinal >= MAX_ORDINALS)
    return fp8_fail(error, FP8D_LIMIT, "an allocator can serve only %d GPUs", MAX_ORDINALS);
  fp8d_status status = FP8D_OK;
  pthread_mutex_lock(&lock);
  pool->stream = streams[pool->ordinal];
  if (!pool->stream)
    status =
        CUDA_CALL(error, cudaStreamCreateWithPriority, &pool->stream, cudaStreamNonBlocking, 0);
  if (status) pool->stream = NULL;
  streams[pool->ordinal] = pool->stream;
  pthread_mutex_unlock(&lock);
  return status;
}

cudaError_t cuda_pool_alloc_on(const cuda_pool *pool, void *stream, size_t bytes, void **data) {
  const fp8d_allocator *own = &pool->allocator;
  if (!own->alloc) return cudaMallocAsync(data, bytes, stream);
  *data = own->alloc(own->context, pool->ordinal, bytes, stream);
  return *data ? cudaSuccess : cudaErrorMemoryAllocation;
}

void cuda_pool_free_on(const cuda_pool *pool, void *stream, void *data) {
  const fp8d_allocator *own = &pool->allocator;
  if (own->free)
    own->free(own->context, pool->ordinal, data, stream);
  else
    CUDA_CALL(NULL, cudaFreeAsync, data, stream);
}

/* Memory that any stream can use at once. */
static cudaError_t allocate(const cuda_pool *pool, size_t bytes, void **data) {
  if (!pool->stream) return cudaMalloc(data, bytes);
  cudaError_t result = cuda_pool_alloc_on(pool, pool->stream, bytes, data);
  if (result != cudaSuccess) return result;
  result = cudaStreamSynchronize(pool->stream);
  if (result != cudaSuccess) cuda_pool_free_on(pool, pool->stream, *data);
  return result;
}

static void give_back(const cuda_pool *pool, void *data) {
  cuda_visit visit;
  cuda_device_enter(pool->ordinal, &visit, NULL);
  if (pool->stream)
    cuda_pool_free_on(pool, pool->stream, data);
  else
    CUDA_CALL(NULL, cudaFree, data);
  cuda_device_leave(&visit);
}

static idle_block *take_idle(cuda_pool *pool, size_t index) {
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
static bool release_idle(cuda_pool *pool) {
  bool released = false;
  for (size_t index = 0; index < CUDA_POOL_CLASSES; index++) {
    for (idle_block *block; (block = take_idle(pool, index)); released = true) {
      give_back(pool, block->data);
      free(block);
    }
  }
  return released;
}

void cuda_pool_destroy(cuda_pool *pool) {
  release_idle(pool);
  pthread_mutex_destroy(&pool->lock);
}

static fp8d_status take_from_device(cuda_pool *pool, size_t bytes, void **data, fp8d_error *error) {
  cuda_visit visit;
  FP8_TRY(cuda_device_enter(pool->ordinal, &visit, error));
  cudaError_t result = allocate(pool, bytes, data);
  if (result == cudaErrorMemoryAllocation && release_idle(pool)) {
    cudaGetLastError();
    result = allocate(pool, bytes, data);
  }
  const fp8d_status status = cuda_driver_status(result, "cudaMalloc", error);
  cuda_device_leave(&visit);
  return status;
}

static fp8d_status refuse(cuda_pool *pool, size_t bytes, fp8d_error *error) {
  const fp8_memory_use use = cuda_pool_use(pool);
  return fp8_fail(error, FP8D_NO_MEMORY,
                  "the GPU is out of memory: %zu bytes are needed, and this engine holds %lld of "
                  "its %lld",
                  bytes, (long long)use.used, (long long)use.total);
}

fp8d_status cuda_pool_alloc(cuda_pool *pool, size_t bytes, void **data, fp8d_error *error) {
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

void cuda_pool_free(cuda_pool *pool, void *data, size_t bytes) {
  if (!data) return;
  const size_class size = class_of(bytes);
  idle_block *block = pool->stream ? NULL : malloc(sizeof *block);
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

fp8d_status cuda_pool_borrow(cuda_pool *pool, size_t bytes, void **data, fp8d_error *error) {
  const fp8d_status status = cuda_pool_alloc(pool, bytes, data, error);
  if (status != FP8D_NO_MEMORY) return status;
  return CUDA_CALL(error, cudaHostAlloc, data, bytes, cudaHostAllocMapped);
}

void cuda_pool_return(cuda_pool *pool, void *data, size_t bytes) {
  if (data && cuda_driver_range_of(data).kind == CUDA_MEMORY_PINNED)
    CUDA_CALL(NULL, cudaFreeHost, data);
  else
    cuda_pool_free(pool, data, bytes);
}

fp8_memory_use cuda_pool_use(cuda_pool *pool) {
  pthread_mutex_lock(&pool->lock);
  const fp8_memory_use use = pool->use;
  pthread_mutex_unlock(&pool->lock);
  return use;
}
