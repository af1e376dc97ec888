/* What all CUDA host code shares: errors, the current device, and asking the driver what a pointer
 * is. The driver is reached through the runtime, so that programs start without one. */
#pragma once

#include <cuda_runtime_api.h>

#include "cuda/gpu.h"

/* Must succeed once before any other function here. */
fp8d_status cuda_driver_start(int *device_count, fp8d_error *error);

/* Whether the process can never use the device again after this result. */
bool cuda_driver_is_fatal(cudaError_t result);

/* Turns the result of the runtime function `call` into a status. */
fp8d_status cuda_driver_status(cudaError_t result, const char *call, fp8d_error *error);
#define CUDA_CALL(error, call, ...) cuda_driver_status(call(__VA_ARGS__), #call, error)

fp8d_status cuda_fail_foreign_stream(int ordinal, fp8d_error *error);

/* For a call that no graph can hold: fails if the stream is being captured. */
fp8d_status cuda_refuse_capture(cudaStream_t stream, fp8d_error *error);

typedef struct CUctx_st *cuda_context;

/* Whether the thread has a current GPU. It never starts CUDA, and may come before the start. */
bool cuda_driver_has_context(void);

/* The context of a stream, or NULL. That of a default stream is the thread's current one. */
cuda_context cuda_driver_context_of(void *stream);

/* What the calling thread had before cuda_device_enter. */
typedef struct cuda_visit {
  cuda_context previous;
  bool has_switched;
  int capture_mode; /* -1 if it is unchanged */
} cuda_visit;

/* Makes a device current on this thread, and keeps its calls out of the way of any graph capture.
 * If it succeeds, cuda_device_leave must follow; if not, it may. Waiting for events and releasing
 * things work from any device, so they go on regardless. */
fp8d_status cuda_device_enter(int ordinal, cuda_visit *visit, fp8d_error *error);
/* The same for calls that a graph can capture. If the device's `context` is current, as it mostly
 * is on a caller's thread, this and leaving take one call of the driver together. */
fp8d_status cuda_device_enter_to_queue(int ordinal, cuda_context context, cuda_visit *visit,
                                       fp8d_error *error);
void cuda_device_leave(const cuda_visit *visit);

typedef enum cuda_memory_kind {
  CUDA_MEMORY_UNKNOWN, /* pageable, freed or not memory at all */
  CUDA_MEMORY_PINNED,
  CUDA_MEMORY_DEVICE,
  CUDA_MEMORY_MANAGED
} cuda_memory_kind;

/* The allocation around a pointer. For mapped virtual memory, it is the whole reserved range. */
typedef struct cuda_memory_range {
  cuda_memory_kind kind;
  int ordinal;
  bool shareable; /* by CUDA IPC */
  char *base;
  size_t bytes;
  uint64_t id;
  cudaError_t failure; /* why the driver gave no answer */
} cuda_memory_range;

cuda_memory_range cuda_driver_range_of(const void *data);

static inline bool cuda_range_holds(const cuda_memory_range *range, const void *data,
                                    size_t bytes) {
  return cuda_block_holds(range->base, range->bytes, data, bytes);
}

/* Whether kernels of the current device can use this byte of a range at this address. Not so for
 * the unmapped parts of reserved addresses, nor on some systems for registered host memory. */
bool cuda_driver_reaches(const cuda_memory_range *range, const void *data);

/* The size of the mapping that starts at `base` on the current device, or 0. */
size_t cuda_driver_mapped_bytes(const void *base);

/* Have a stream write a counter in pinned memory, once the results of its earlier work can be seen;
 * and wait until one has reached the value, modulo 2^32. */
cudaError_t cuda_driver_write_counter(void *stream, void *counter, uint32_t value);
cudaError_t cuda_driver_await_counter(void *stream, void *counter, uint32_t value);
