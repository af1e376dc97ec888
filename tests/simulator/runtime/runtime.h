/* A stand-in for the CUDA runtime, and the controls that tests have over it.
 *
 * Stream work is deferred, and runs in a seeded order that respects only streams and events. Host
 * code that touches device memory crashes. A call that breaks a rule of the real runtime fails as
 * it would there, or prints one line and aborts where the real one is undefined. A stream can be
 * captured in a graph and replayed, and memory can be freed in its order. Interprocess events and
 * counters order streams across real processes.
 *
 * These variables let a test set up another process:
 *
 *   FP8D_SIM_DEVICES   the GPUs that the process sees, a digit each, such as "10" ("0");
 *                      "" for none, and "no-driver"
 *   FP8D_SIM_MAJOR     their compute capability (9)
 *   FP8D_SIM_MIB       the size of memory that they report
 *   FP8D_SIM_SEED      of the order (1)
 *   FP8D_SIM_POISON    a path: once it exists, the next kernel faults
 *   FP8D_SIM_NO_IPC    if set, no handle can be opened, as in some containers
 *   FP8D_SIM_NO_WAITS  if set, the host code seems to leave out every wait for a counter
 *   FP8D_SIM_ALIASES   if set, kernels know registered host memory by another address
 */
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

void sim_seed(uint64_t seed);

typedef struct sim_counts {
  int64_t calls;        /* that could have been failed */
  int64_t traced;       /* all calls of the runtime and the driver */
  int64_t host_waits;   /* calls that wait for the GPU, or poll it */
  int64_t launches;     /* of kernels */
  int64_t copies;       /* between any memories */
  int64_t pinned_bytes; /* copied to or from memory of cudaHostRegister */
  int64_t allocations;  /* and releases, of device and pinned memory */
  int64_t exports;      /* of memory, by cudaIpcGetMemHandle */
  int64_t waits;        /* of a stream for an event */
  int64_t overlaps;     /* times that three streams had work at once */
  int64_t live;         /* allocations, registrations, imports, streams and events */
  int64_t device_bytes;
  int64_t contexts; /* a bit for each ordinal that has one */
} sim_counts;

sim_counts sim_read_counts(void);

/* Fails the `nth` call from now, counting from 1. A call that releases something still does. */
void sim_fail_call(int64_t nth, cudaError_t result);
/* Fails every call of this function from now on. NULL ends that. */
void sim_refuse(const char *call, cudaError_t result);
/* The name of the call that was failed, or NULL if it has not come yet. */
const char *sim_failed_call(void);

/* Makes the next kernel fault, and every call after it fail. */
void sim_poison(void);
/* Flips a bit in what the `nth` copy from now brings from the device. */
void sim_corrupt_download(int64_t nth);
/* Acts as if the host code had left out every `period`th wait, starting with number `first`. */
void sim_drop_waits(int64_t first, int64_t period);

/* Makes such a call abort. */
void sim_forbid_host_waits(bool forbidden);

/* NVIDIA leaves it undefined to free memory that another process has open, so that aborts. With
 * this, it succeeds as it does in NVIDIA's drivers, and the other process crashes if it ever
 * touches the memory again. */
void sim_allow_freeing_open_memory(void);

/* Makes cudaMalloc fail beyond this many more bytes. */
void sim_limit_free_memory(int64_t bytes);

/* Leaves the last `bytes` of memory from cudaMallocAsync reserved but not mapped, as in one of
 * PyTorch's expandable segments. */
void sim_unmap_end(void *data, size_t bytes);

/* While a stream is held, none of its work runs. */
void sim_hold_stream(cudaStream_t stream, bool held);
