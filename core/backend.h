/* What the engine asks of a CPU or GPU. */
#pragma once

#include "core/task.h"

#define FP8_MAX_LANES 2

typedef struct fp8_backend fp8_backend;

typedef struct fp8_memory_use {
  int64_t used, pooled, total; /* handed out, kept for reuse, and the device's size or 0 */
} fp8_memory_use;

/* All but `launch` and `finish` are safe from any thread. A method that returns FP8D_DEVICE_FAULT
 * has lost the device for good. */
typedef struct fp8_backend_methods {
  /* Starts tasks of one kind, from any clients. Launches on a lane act as if they ran one after
   * another, also through host memory. A lane has one caller at a time. `tasks` may be reused on
   * return; what they point at stays until `finish`. */
  fp8d_status (*launch)(fp8_backend *backend, int lane, const fp8_task *tasks, size_t count,
                        fp8d_error *error);
  /* Returns once the lane's launches touch no memory any more, also after a failure. NULL if
   * `launch` already waits. */
  fp8d_status (*finish)(fp8_backend *backend, int lane, fp8d_error *error);
  /* Runs a few small tasks on the calling thread, beside any launch. NULL on a GPU. */
  void (*run_here)(fp8_backend *backend, const fp8_task *tasks, size_t count);

  /* Uninitialized memory at `place`, aligned to 64 bytes. It is freed only once it is idle. */
  fp8d_status (*alloc)(fp8_backend *backend, size_t bytes, void **data, fp8d_error *error);
  void (*free)(fp8_backend *backend, void *data, size_t bytes);
  fp8_memory_use (*memory_use)(fp8_backend *backend);

  /* Host memory that will be used again and again. Failing to pin only costs speed. May be NULL. */
  void (*pin)(fp8_backend *backend, void *data, size_t bytes);
  void (*unpin)(fp8_backend *backend, void *data);

  void (*close)(fp8_backend *backend);
} fp8_backend_methods;

struct fp8_backend {
  const fp8_backend_methods *methods;
  char name[16];         /* "cpu", "cuda:0" */
  char description[112]; /* "avx2, 2 threads", "NVIDIA H100" */
  uint8_t uuid[16];      /* of a GPU */
  fp8d_place place;      /* of its own memory */
  int lanes;             /* with two, lane 0 has priority and takes the small batches */
  size_t launch_tasks;   /* the most tasks in a launch */
  int64_t round_bytes;   /* the traffic of a round */
};
