/* Device memory that is kept for reuse, since cudaMalloc is slow and cudaFree waits for the whole
 * device. Safe from several threads. */
#pragma once

#include <pthread.h>

#include "core/backend.h"

#define FP8_GPU_POOL_CLASSES 768

typedef struct fp8_gpu_pool {
  int ordinal;
  pthread_mutex_t lock;
  fp8_memory_use use;
  struct fp8_idle_block *idle[FP8_GPU_POOL_CLASSES];
} fp8_gpu_pool;

void fp8_gpu_pool_init(fp8_gpu_pool *pool, int ordinal, size_t device_bytes);
void fp8_gpu_pool_destroy(fp8_gpu_pool *pool);

/* When the device runs out, the idle blocks go back to it before this gives up. */
fp8d_status fp8_gpu_pool_alloc(fp8_gpu_pool *pool, size_t bytes, void **data, fp8d_error *error);
/* `data` may be NULL. */
void fp8_gpu_pool_free(fp8_gpu_pool *pool, void *data, size_t bytes);

/* Memory for one launch, which may hold the work of several clients. So that none of them fails
 * when the device is full, it is then pinned host memory, which kernels reach more slowly. The
 * pool's device must be current. */
fp8d_status fp8_gpu_pool_borrow(fp8_gpu_pool *pool, size_t bytes, void **data, fp8d_error *error);
/* Takes back what either function gave. */
void fp8_gpu_pool_return(fp8_gpu_pool *pool, void *data, size_t bytes);

fp8_memory_use fp8_gpu_pool_use(fp8_gpu_pool *pool);
