/* Work that is queued on a caller's own stream. Nothing here waits for the GPU, or leaves anything
 * in host memory for it to read later, so all of it can be captured in a graph and replayed. */
#pragma once

#include "core/backend.h"

typedef struct cuda_queue {
  fp8_backend *gpu;
  void *stream;     /* a cudaStream_t of that GPU */
  bool is_captured; /* cuda_queue_look sets it. Only fences and kept launches depend on it */
} cuda_queue;

/* The most bytes of host tensors that a batch can read. They travel as kernel parameters. */
#define CUDA_QUEUE_HOST_BYTES (32 << 10)

/* Whether the tensors of a checked batch allow it to be queued: those on the host are small and are
 * only read, and those on the device are aligned to their elements. */
bool cuda_queue_takes(const fp8d_op *ops, size_t count);

/* Sets `is_captured`. FP8D_INVALID if the stream is another GPU's. */
fp8d_status cuda_queue_look(cuda_queue *queue, fp8d_error *error);

/* Memory for the work that is queued between the two calls. */
fp8d_status cuda_queue_alloc(const cuda_queue *queue, size_t bytes, void **data, fp8d_error *error);
void cuda_queue_free(const cuda_queue *queue, void *data);

/* Queues tasks of one kind. They and the host tensors that they read are free on return. */
fp8d_status cuda_queue_launch(const cuda_queue *queue, const fp8_task *tasks, size_t count,
                              fp8d_error *error);

/* A launch whose table stays on the device. Its runs must not overlap, nor be captured. */
typedef struct cuda_kept_launch cuda_kept_launch;

/* As cuda_queue_launch, for the same tasks every time. `*kept` starts as NULL. `version` tells
 * whether their operations' scalars have changed. */
fp8d_status cuda_queue_relaunch(const cuda_queue *queue, const fp8_task *tasks, size_t count,
                                uint64_t version, cuda_kept_launch **kept, fp8d_error *error);
/* Once its last run is complete. NULL is allowed. */
void cuda_kept_launch_free(fp8_backend *gpu, cuda_kept_launch *kept);
