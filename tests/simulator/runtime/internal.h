/* What the files of the stand-in runtime share. One lock guards all of it. */
#pragma once

#include <pthread.h>

#include "tests/simulator/runtime/runtime.h"

#define SIM_MAX_DEVICES 4
/* With FP8D_SIM_ALIASES, the bit in which the two addresses of registered memory differ. */
#define SIM_ALIAS_BIT (1ULL << 46)
#define SIM_DEVICE_BYTES ((int64_t)16 << 30)

typedef struct sim_state {
  pthread_mutex_t lock;
  pthread_cond_t released; /* a held stream */
  sim_counts counts;
  uint64_t seed;
  int device_count;
  char identities[SIM_MAX_DEVICES + 1]; /* by ordinal */
  cudaError_t fault;                    /* sticky */
  bool poison_next;
  cudaStream_t captured; /* as its caller named it */
  bool capture_is_strict, forbids_host_waits, allows_freeing_open;
  int64_t corrupt_in, first_dropped_wait, dropped_wait_period;
  int64_t memory_limit;
} sim_state;

extern sim_state sim;

/* Locks, and returns the error that the call must fail with, if any. */
cudaError_t sim_begin(const char *call);
/* Unlocks, and returns `result`. */
cudaError_t sim_end(cudaError_t result);

/* The body of a runtime function: `work` runs unless the call is to fail. */
#define SIM_CALL(work)                                                                             \
  const cudaError_t failure = sim_begin(__func__);                                                 \
  return sim_end(failure ? failure : (work))

/* Likewise for one that releases something, which it does even then. */
#define SIM_RELEASE(work)                                                                          \
  const cudaError_t failure = sim_begin(__func__);                                                 \
  const cudaError_t result = (work);                                                               \
  return sim_end(failure ? failure : result)

__attribute__((noreturn)) void sim_abort(const char *rule);
uint64_t sim_random(void);

/* The thread's device, which gets a context as in the real runtime. */
int sim_current_device(void);

typedef enum sim_memory_kind {
  SIM_DEVICE,
  SIM_POOLED, /* device memory that cannot be shared */
  SIM_IMPORTED,
  SIM_PINNED,
  SIM_REGISTERED
} sim_memory_kind;

typedef struct sim_memory {
  struct sim_memory *next;
  sim_memory_kind kind;
  char *base, *pages;
  size_t bytes, page_bytes;
  size_t unmapped; /* the bytes at its end that are only reserved */
  int ordinal;
  int fd; /* of a shared allocation, else -1 */
  uint64_t inode, id;
  int opened; /* times, of an import */
} sim_memory;

static inline bool sim_is_on_device(const sim_memory *memory) {
  return memory && memory->kind <= SIM_IMPORTED;
}

/* NULL for pageable memory. */
sim_memory *sim_memory_at(const void *data);
/* Device memory can be addressed only while it is exposed. */
void sim_expose_memory(bool exposed);

void sim_release_pooled(sim_memory *memory);

/* For every call by which the host waits for the GPU, or asks whether it would have to. */
void sim_note_host_wait(void);

/* The GPU that a stream belongs to. */
int sim_device_of(cudaStream_t stream);

/* cuStreamWriteValue32 and cuStreamWaitValue32. */
cudaError_t sim_stream_write_value(cudaStream_t stream, uintptr_t address, uint32_t value,
                                   unsigned flags);
cudaError_t sim_stream_wait_value(cudaStream_t stream, uintptr_t address, uint32_t value,
                                  unsigned flags);

/* Aborts if a copy, or the use of a counter, that is still queued has this memory. */
void sim_check_unused(const sim_memory *memory);
