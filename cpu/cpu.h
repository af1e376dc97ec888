#pragma once

#include "core/backend.h"

/* Opens the CPU back end on the best tier that the processor and FP8D_ISA allow. `threads` counts
 * the thread that launches; 0 means all that the process may use. */
fp8d_status cpu_open(int threads, fp8_backend **backend, fp8d_error *error);

#define CPU_MAX_THREADS 1024

/* The processors that the affinity mask and the control group's quota leave to this process. */
int cpu_default_threads(void);

/* The processors, rounded up, that quotas allow the groups that the file `membership` lists, in
 * the hierarchy mounted at `root`. 0 if there is no quota. */
int cpu_cgroup_processors(const char *membership, const char *root);

struct cpu_kernels;

/* What cpu_open picks by itself. No choice changes a result, but for the last bits of sums. */
typedef struct cpu_tuning {
  const char *tier;
  void (*add_kernels)(struct cpu_kernels *table); /* NULL for portable C alone */
  int threads;
  int64_t stream_bytes; /* the traffic from which an operation's output bypasses the caches */
  int64_t share_bytes;  /* the least traffic that is worth handing to another thread */
} cpu_tuning;

fp8d_status cpu_tune(int threads, cpu_tuning *tuning, fp8d_error *error);
fp8d_status cpu_open_tuned(const cpu_tuning *tuning, fp8_backend **backend, fp8d_error *error);
