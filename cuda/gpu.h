/* The CUDA back end, and what clients and the daemon need to share device memory. In a build
 * without nvcc, or a run without a driver, all that can fail is FP8D_UNAVAILABLE and says which. */
#pragma once

#include "cuda/queue.h"

/* `allocator` may be NULL or zeroed, for CUDA's own. */
fp8d_status cuda_open(int ordinal, const fp8d_allocator *allocator, fp8_backend **backend,
                      fp8d_error *error);
int cuda_ordinal(fp8_backend *backend);

/* Refuses a checked batch that has a device tensor which the driver does not know as memory of GPU
 * `*ordinal`, or that runs past its allocation. A kernel would poison the context with it. -1
 * allows any one GPU, and becomes its number: the thread's current one, if no tensor tells. */
fp8d_status cuda_check_tensors(const fp8d_op *ops, size_t count, int *ordinal, fp8d_error *error);

/* ---- Points in callers' streams ---- */

typedef struct cuda_event cuda_event;

/* The default stream NULL never is, and does not start CUDA. */
bool cuda_is_captured(void *stream);
fp8d_status cuda_fail_in_capture(fp8d_error *error);
/* Waits for all of this process's work on the GPU. */
void cuda_synchronize(fp8_backend *gpu);

/* A new event behind the work queued so far on `stream`, for the host to poll. */
fp8d_status cuda_event_record(int ordinal, void *stream, cuda_event **event, fp8d_error *error);
/* Moves `*event` behind the work queued so far, or makes it there if it is NULL. */
fp8d_status cuda_event_set(const cuda_queue *queue, cuda_event **event, fp8d_error *error);
/* Makes the work that is queued from now on wait for the event. */
fp8d_status cuda_event_follow(const cuda_queue *queue, const cuda_event *event, fp8d_error *error);
/* Never blocks. After a failure, the stream's work may never have run. */
fp8d_status cuda_event_poll(cuda_event *event, bool *done, fp8d_error *error);
/* These two allow NULL. */
void cuda_event_wait(cuda_event *event);
void cuda_event_free(cuda_event *event);

/* ---- Device memory of a process that has no back end ---- */

/* The number that this process has for a GPU, and the size of its memory. */
fp8d_status cuda_find_device(const uint8_t uuid[16], int *ordinal, size_t *bytes,
                             fp8d_error *error);
/* The calling thread's current GPU, or -1 if it has used none. It never starts CUDA. */
int cuda_device_in_use(void);

/* Zeroed memory that CUDA IPC can share. Ordinal -1 is the calling thread's current device. */
fp8d_status cuda_alloc(int ordinal, size_t bytes, void **data, fp8d_error *error);
void cuda_free(void *data);
/* Fills device memory with zeros, and waits. */
fp8d_status cuda_zero(int ordinal, void *data, size_t bytes, fp8d_error *error);

/* Copies between host and device memory, and waits. */
fp8d_status cuda_upload(void *to, const void *from, size_t bytes, fp8d_error *error);
fp8d_status cuda_download(void *to, const void *from, size_t bytes, fp8d_error *error);

typedef struct cuda_allocation {
  char *base;
  size_t bytes;
  int ordinal;
  bool shareable; /* not so for pools, expandable segments, and managed or host memory */
  uint64_t id;    /* no other allocation of the process ever has it, even at the same address */
} cuda_allocation;

static inline bool cuda_block_holds(const char *base, size_t size, const void *data, size_t bytes) {
  const size_t offset = (uintptr_t)data - (uintptr_t)base;
  return offset < size && bytes <= size - offset;
}

/* The allocation that holds these bytes. FP8D_INVALID if the driver knows none. */
fp8d_status cuda_locate(const void *data, size_t bytes, cuda_allocation *allocation,
                        fp8d_error *error);

/* ---- CUDA IPC ---- */

#define CUDA_HANDLE_BYTES 64

fp8d_status cuda_export(const cuda_allocation *allocation, uint8_t handle[CUDA_HANDLE_BYTES],
                        fp8d_error *error);

/* Opens another process's allocation. Its extent comes from the driver. Both calls may take
 * milliseconds, and the owner must not free the memory in between. */
fp8d_status cuda_import(fp8_backend *backend, const uint8_t handle[CUDA_HANDLE_BYTES], void **base,
                        size_t *bytes, fp8d_error *error);
void cuda_unimport(fp8_backend *backend, void *base);
