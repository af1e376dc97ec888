/* The engine: it validates, plans, orders and runs the batches of many links. No sockets. */
#pragma once

#include <jansson.h>

#include "core/backend.h"
#include "core/validate.h"

typedef struct engine_instance engine_instance;
typedef struct engine_link engine_link;

/* Zero picks the default everywhere. */
typedef struct engine_options {
  const char *device; /* "auto", "cpu" or "cuda:N" */
  int threads;
  /* With "auto": the host operations that go to the GPU and from which size, as in
   * "quantize=256M,transpose=16M", or "none". */
  const char *route;
  int64_t resident_limit; /* bytes per tenant; default: none */
  int64_t scratch_limit;  /* bytes of temporaries per batch; default: none */
  fp8_backend *cpu;       /* a back end to use, and close, in place of the CPU's own */
  /* Called once, from any thread, when the GPU is lost. */
  void (*on_fault)(void *context, const fp8d_error *error);
  /* Adds the owner's fields to a status report, from any thread. */
  void (*on_status)(void *context, json_t *status);
  /* Does FP8D_OP_SNAPSHOT, on a thread of its own: it may block and run jobs. NULL refuses it. */
  fp8d_status (*on_snapshot)(void *context, const char *tenant, fp8d_error *error);
  void *context;
} engine_options;

fp8d_status engine_open(const engine_options *options, engine_instance **engine, fp8d_error *error);
/* All links must be closed. */
void engine_close(engine_instance *engine);

/* NULL without a GPU. */
fp8_backend *engine_gpu(const engine_instance *engine);

/* A link's jobs take effect in the order of their submission. Links with the same `tenant` share
 * resident tensors and recipes, and one turn. */
fp8d_status engine_link_open(engine_instance *engine, const char *tenant, engine_link **link,
                             fp8d_error *error);
/* All its jobs must be done; `done` of the last one may call this. */
void engine_link_close(engine_link *link);

/* The names of all tenants that have links or state, as a new array, or NULL. */
json_t *engine_tenants(engine_instance *engine);

/* One batch. The caller owns it, zeroes it, and keeps it and all it points at until it is done. */
typedef struct engine_job {
  const fp8d_op *ops;
  size_t count;
  /* If the caller has run fp8_batch_check on these very operations, its result. */
  const fp8_batch_summary *summary;
  int64_t deadline_ns;
  /* The job starts only once this says so, or ends if it also sets `error`. It is polled with the
   * engine locked. */
  bool (*ready)(struct engine_job *job);
  /* Called once, from any thread and perhaps before engine_job_submit returns; a link's jobs in
   * order. It may submit, but must not block. */
  void (*done)(struct engine_job *job);
  /* For engine_job_run: asked on the calling thread between rounds; true cancels. */
  bool (*interrupted)(struct engine_job *job);
  /* Asked, from any thread, before planning takes that much more host memory, which is free again
   * when the job is done. A failure refuses the job. May be NULL. */
  fp8d_status (*reserve)(void *context, uint64_t bytes, fp8d_error *error);
  void *context;

  fp8d_error error; /* error.status is the result */
  char *report;     /* JSON for the caller to free(), or NULL */

  struct {
    struct engine_job *next;
    int64_t submitted_ns;
    bool cancelled, blocking, finished;
  } queued; /* the engine's */
} engine_job;

/* Never waits, though a tiny job on an idle link runs before it returns. */
void engine_job_submit(engine_link *link, engine_job *job);
/* Submits and waits, doing the work on this thread while no other does. `done` is not used. */
fp8d_status engine_job_run(engine_link *link, engine_job *job);
/* Stops a submitted job unless it has begun to change state. Harmless once it is done. */
void engine_job_cancel(engine_link *link, engine_job *job);

#define ENGINE_BUCKETS 16

/* Bucket i counts values above the bound before it and up to 2^i; the last one, all the rest. */
typedef struct engine_histogram {
  uint64_t buckets[ENGINE_BUCKETS];
  uint64_t count, sum;
} engine_histogram;

typedef struct engine_counters {
  uint64_t batches, failed;
  uint64_t operations[FP8_KIND_LIMIT];
  uint64_t bytes;                  /* read plus written by kernels */
  uint64_t overflows;              /* batches that ended with a host flag raised */
  uint64_t waiting;                /* batches now queued or running */
  engine_histogram queue_us;       /* from submission to the first launch */
  engine_histogram launch_batches; /* batches merged into a launch */
  engine_histogram launch_tensors; /* tasks in a launch */
  int64_t resident_bytes;          /* of all tenants */
  fp8_memory_use memory;           /* of the GPU, if there is one, else the CPU back end */
} engine_counters;

void engine_read_counters(engine_instance *engine, engine_counters *counters);
