#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "cpu/launch.h"

#define HUGE_PAGE ((size_t)2 << 20)

typedef struct cpu_backend {
  fp8_backend base;
  cpu_launcher *launcher;
  _Atomic int64_t used;
} cpu_backend;

static cpu_backend *cpu_of(fp8_backend *backend) { return (cpu_backend *)backend; }

static fp8d_status launch(fp8_backend *backend, int lane, const fp8_task *tasks, size_t count,
                          fp8d_error *error) {
  (void)lane;
  (void)error;
  cpu_launcher_run(cpu_of(backend)->launcher, tasks, count);
  return FP8D_OK;
}

static void run_here(fp8_backend *backend, const fp8_task *tasks, size_t count) {
  cpu_launcher_run_here(cpu_of(backend)->launcher, tasks, count);
}

static fp8d_status alloc(fp8_backend *backend, size_t bytes, void **data, fp8d_error *error) {
  const bool huge = bytes >= 2 * HUGE_PAGE;
  if (posix_memalign(data, huge ? HUGE_PAGE : 64, bytes ? bytes : 1) != 0)
    return fp8_fail(error, FP8D_NO_MEMORY, "out of memory for %zu bytes", bytes);
  if (huge) madvise(*data, bytes - bytes % HUGE_PAGE, MADV_HUGEPAGE);
  cpu_of(backend)->used += (int64_t)bytes;
  return FP8D_OK;
}

static void release(fp8_backend *backend, void *data, size_t bytes) {
  free(data);
  cpu_of(backend)->used -= (int64_t)bytes;
}

static fp8_memory_use memory_use(fp8_backend *backend) {
  return (fp8_memory_use){.used = cpu_of(backend)->used};
}

static void close_backend(fp8_backend *backend) {
  cpu_launcher_free(cpu_of(backend)->launcher);
  free(backend);
}

fp8d_status cpu_open_tuned(const cpu_tuning *tuning, fp8_backend **backend, fp8d_error *error) {
  static const fp8_backend_methods methods = {.launch = launch,
                                              .run_here = run_here,
                                              .alloc = alloc,
                                              .free = release,
                                              .memory_use = memory_use,
                                              .close = close_backend};
  cpu_backend *cpu = calloc(1, sizeof *cpu);
  if (cpu) cpu->launcher = cpu_launcher_new(tuning);
  if (!cpu || !cpu->launcher) {
    free(cpu);
    return fp8_fail_memory(error);
  }
  /* A round is about a millisecond of work for each thread. Slices are rounded down to a grain, so
   * just over a power of two they tend to end where a transpose fills whole cache lines. */
  const int64_t thread_bytes = tuning->add_kernels ? (16 << 20) + 4096 : 1 << 20;
  cpu->base = (fp8_backend){.methods = &methods,
                            .name = "cpu",
                            .place = FP8D_HOST,
                            .lanes = 1,
                            .launch_tasks = 2048,
                            .round_bytes = thread_bytes * fp8_min(tuning->threads, 16)};
  snprintf(cpu->base.description, sizeof cpu->base.description, "%s, %d thread%s", tuning->tier,
           tuning->threads, tuning->threads == 1 ? "" : "s");
  *backend = &cpu->base;
  return FP8D_OK;
}

fp8d_status cpu_open(int threads, fp8_backend **backend, fp8d_error *error) {
  cpu_tuning tuning;
  FP8_TRY(cpu_tune(threads, &tuning, error));
  return cpu_open_tuned(&tuning, backend, error);
}
