/* What all CUDA host code shares: errors, the current device, and asking the driver what a pointer
 * is. The driver is reached through the runtime, so that programs start without one. */
#pragma once

#include <cuda_runtime_api.h>

#include "cuda/gpu.h"

/* Must succeed once before any other function here. */
fp8d_status fp8_driver_start(int *device_count, fp8d_error *error);

/* Whether the process can never use the device again after this result. */
bool fp8_driver_is_fatal(cudaError_t result);

/* Turns the result of the runtime function `call` into a status. */
fp8d_status fp8_driver_status(cudaError_t result, const char *call, fp8d_error *error);
#define FP8_CUDA(error, call, ...) fp8_driver_status(call(__VA_ARGS__), #call, error)

/* What the calling thread had before fp8_device_enter. */
typedef struct fp8_visit {
  struct CUctx_st *previous;
  int capture_mode; /* -1 if it is unchanged */
} fp8_visit;

/* Makes a device current on this thread, and keeps its calls out of the way of any graph capture.
 * If it succeeds, fp8_device_leave must follow; if not, it may. Waiting for events and releasing
 * things work from any device, so they go on regardless. */
fp8d_status fp8_device_enter(int ordinal, fp8_visit *visit, fp8d_error *error);
void fp8_device_leave(const fp8_visit *visit);

typedef enum fp8_memory_kind {
  FP8_MEMORY_UNKNOWN, /* pageable, freed or not memory at all */
  FP8_MEMORY_PINNED,
  FP8_MEMORY_DEVICE,
  FP8_MEMORY_MANAGED
} fp8_memory_kind;

/* The allocation around a pointer. For mapped virtual memory, it is the whole reserved range. */
typedef struct fp8_memory_range {
  fp8_memory_kind kind;
  int ordinal;
  bool shareable; /* by CUDA IPC */
  char *base;
  size_t bytes;
  cudaError_t failure; /* why the driver gave no answer */
} fp8_memory_range;

fp8_memory_range fp8_driver_range_of(const void *data);

static inline bool fp8_range_holds(const fp8_memory_range *range, const void *data, size_t bytes) {
  return fp8_block_holds(range->base, range->bytes, data, bytes);
}

/* Whether kernels of the current device can use this byte of a range at this address. Not so for
 * the unmapped parts of reserved addresses, nor on some systems for registered host memory. */
bool fp8_driver_reaches(const fp8_memory_range *range, const void *data);

/* The size of the mapping that starts at `base` on the current device, or 0. */
size_t fp8_driver_mapped_bytes(const void *base);
