/* Device memory that is kept for reuse, since cudaMalloc is slow and cudaFree waits for the whole
 * device. A caller's allocator keeps its own, so with one, the pool keeps nothing. Safe from
 * several threads. */
#pragma once

#include <pthread.h>

#include "cuda/driver.h"

#define CUDA_POOL_CLASSES 768

typedef struct cuda_pool {
  int ordinal;
  fp8d_allocator allocator; /* zeroed for CUDA's own */
  cudaStream_t stream;      /* that the allocator is given, which never has work */
  pthread_mutex_t lock;
  fp8_memory_use use;
  struct cuda_idle_block *idle[CUDA_POOL_CLASSES];
} cuda_pool;

void cuda_pool_init(cuda_pool *pool, int ordinal, size_t device_bytes,
                    const fp8d_allocator *allocator);
/* With the pool's device current. Destroying is also due if this fails. */
fp8d_status cuda_pool_open(cuda_pool *pool, fp8d_error *error);
void cuda_pool_destroy(cuda_pool *pool);

/* Memory in the order of a stream, which the pool neither keeps nor counts. The pool's device
 * must be current. */
cudaError_t cuda_pool_alloc_on(const cuda_pool *pool, void *stream, size_t bytes, void **data);
void cuda_pool_free_on(const cuda_pool *pool, void *stream, void *data);

/* When the device runs out, the idle blocks go back to it before this gives up. */
fp8d_status cuda_pool_alloc(cuda_pool *pool, size_t bytes, void **data, fp8d_error *error);
/* `data` may be NULL. */
void cuda_pool_free(cuda_pool *pool, void *data, size_t bytes);

/* Memory for one launch, which may hold the work of several clients. So that none of them fails
 * when the device is full, it is then pinned host memory, which kernels reach more slowly. The
 * pool's device must be current. */
fp8d_status cuda_pool_borrow(cuda_pool *pool, size_t bytes, void **data, fp8d_error *error);
/* Takes back what either function gave. */
void cuda_pool_return(cuda_pool *pool, void *data, size_t bytes);

fp8_memory_use cuda_pool_use(cuda_pool *pool);
