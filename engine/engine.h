/* The engine: it validates, plans, orders and runs the batches of many links. No sockets. */
#pragma once

#include <jansson.h>
#include <stdatomic.h>

#include "core/validate.h"
#include "cuda/gpu.h"
#include "engine/resident/quota.h"

typedef struct engine_instance engine_instance;
typedef struct engine_link engine_link;

/* Zero picks the default everywhere. */
typedef struct engine_options {
  const char *device; /* "auto", "cpu" or "cuda:N" */
  int threads;
  /* With "auto": it serves any GPU, and opens each once a batch has tensors there. Resident state
   * starts on the host. Without a `route`, host operations stay there too. */
  bool opens_gpus_on_need;
  fp8d_allocator allocator; /* of device memory */
  /* With "auto": the host operations that go to the GPU and from which size, as in
   * "quantize=256M,transpose=16M", or "none". */
  const char *route;
  resident_quota resident;
  int64_t scratch_limit; /* bytes of temporaries per batch; default: none */
  fp8_backend *cpu;      /* a back end to use, and close, in place of the CPU's own */
  /* Called once, from any thread, when the GPU is lost. */
  void (*on_fault)(void *context, const fp8d_error *error);
  /* Adds the owner's fields to a status report, from any thread. */
  void (*on_status)(void *context, json_t *status);
  /* Does FP8D_OP_SNAPSHOT, one at a time for each tenant: it may block and run jobs. NULL refuses
   * it. */
  fp8d_status (*on_snapshot)(void *context, const char *tenant, fp8d_error *error);
  void *context;
} engine_options;

fp8d_status engine_open(const engine_options *options, engine_instance **engine, fp8d_error *error);
/* All links must be closed. */
void engine_close(engine_instance *engine);

/* Whether it has one open, or would open one for a batch. */
bool engine_may_use_gpu(const engine_instance *engine);
/* The first GPU that was opened, or NULL. */
fp8_backend *engine_gpu(const engine_instance *engine);

/* A link's jobs take effect in the order of their submission. Links with the same `tenant` share
 * resident tensors and recipes, and one share of each round. */
fp8d_status engine_link_open(engine_instance *engine, const char *tenant, engine_link **link,
                             fp8d_error *error);
/* All its jobs must be done; `done` of the last one may call this. */
void engine_link_close(engine_link *link);

/* The GPU of a checked batch's device tensors, after cuda_check_tensors has passed them. With no
 * operations, it is the engine's one GPU, or the thread's current one. */
fp8d_status engine_locate(engine_instance *engine, const fp8d_op *ops, size_t count, int *ordinal,
                          fp8d_error *error);
/* That GPU if it is open and, `with_state`, holds the link's resident state. Otherwise NULL. */
fp8_backend *engine_link_gpu(const engine_link *link, int ordinal, bool with_state);
/* Makes that so, or fails. The engine must have no job. */
fp8d_status engine_link_open_gpu(engine_link *link, int ordinal, bool with_state,
                                 fp8d_error *error);
/* NULL if the link's resident state is on the host. */
fp8_backend *engine_link_state_gpu(const engine_link *link);

/* How far a tenant's state has come. The numbers grow while the tenant has a link. */
typedef struct engine_changes {
  int64_t last, last_lasting; /* the second leaves out changes to leased names */
  int64_t last_leased_free;   /* the last that freed a leased name */
  bool has_leased_names;
  bool is_torn; /* engine_abort has stopped one halfway */
} engine_changes;

engine_changes engine_link_changes(engine_link *link);

/* The link's ordered jobs from that change on will run without their device inputs. The resident
 * tensors and recipes that they write can then only be freed. It may wait for planning. */
void engine_link_spoil(engine_link *link, int64_t first_change);

/* Ends the pauses whose patience has run out, and the jobs whose deadline has passed in one. */
void engine_check_pauses(engine_instance *engine);

/* While this is on, every job fails as FP8D_UNAVAILABLE, even one that has begun to change state.
 */
void engine_abort(engine_instance *engine, bool is_on);

/* A batch that is compiled once and run often. The first job that names it fills it. Later jobs
 * must be of the same link, and have that job's very lists; their scalars may differ. Those lists
 * must last as long as the plan. */
typedef struct engine_plan engine_plan;

engine_plan *engine_plan_new(void); /* NULL if memory runs out */
/* Before the engine closes, and when no job uses it. NULL is allowed. */
void engine_plan_free(engine_plan *plan);

/* The GPU on which an ordered job has run the plan, or NULL. */
fp8_backend *engine_plan_ordered_on(const engine_plan *plan);

/* Whether a checked batch can be an ordered job. */
bool engine_can_order(const fp8d_op *ops, size_t count);

/* One batch. The caller owns it, zeroes it, and keeps it and all it points at until it is done. */
typedef struct engine_job {
  const fp8d_op *ops;
  size_t count;
  /* If the caller has run fp8_batch_check on these very operations, its result. */
  const fp8_batch_summary *summary;
  engine_plan *plan; /* may be NULL */
  /* If the batch is a piece of a call, what the whole call reads; the route follows that. */
  const fp8_input_sizes *whole_call;
  int64_t deadline_ns;
  uint64_t lease;      /* owns the names that it makes with FP8D_LEASED */
  int64_t patience_ns; /* of FP8D_OP_PAUSE: how long the link may be idle in it; 0 for ever */
  /* `gpu` holds its device tensors; NULL stands for the engine's first. An ordered job is queued on
   * the stream, and is done once it is. If it has a plan or uses resident state, the queue must
   * have been through cuda_queue_look, and one that is captured allows no plan. */
  cuda_queue queue;
  bool is_ordered;
  /* Called when the jobs before it are done, with the engine locked. May be NULL. */
  void (*on_start)(struct engine_job *job);
  /* The job starts only once this says so, or ends if it also sets `error`. It is polled with the
   * engine locked. */
  bool (*ready)(struct engine_job *job);
  /* Called once, from any thread and perhaps before engine_job_submit returns; a link's jobs in
   * order. It may submit, but must not block. Without it, use engine_job_wait. */
  void (*done)(struct engine_job *job);
  /* The caller stays in engine_job_wait until the end and does the work there, so that the job
   * needs no other thread. */
  bool is_attended;
  /* Asked, from any thread, before planning takes that much more host memory, which is free again
   * when the job is done, or its plan is freed. A failure refuses the job. May be NULL. */
  fp8d_status (*reserve)(void *context, uint64_t bytes, fp8d_error *error);
  void *context;

  fp8d_error error;  /* error.status is the result */
  char *report;      /* JSON for the caller to free(), or NULL */
  fp8d_place ran_on; /* the place of its back end */
  int64_t change;    /* the number of its change to the state, or 0 */
  bool filled_plan;  /* so what it reserved is now the plan's */

  struct {
    struct engine_job *next;
    int64_t submitted_ns;
    fp8d_status stop;
    atomic_bool finished;
  } queued; /* the engine's */
} engine_job;

/* Never waits, though a tiny job on an idle link runs before it returns. */
void engine_job_submit(engine_link *link, engine_job *job);
/* Returns whether the job is done, after at most a step of work or `timeout_ms` of waiting. */
bool engine_job_wait(engine_link *link, engine_job *job, int64_t timeout_ms);
/* Submits the job, and attends it to its end. */
fp8d_status engine_job_run(engine_link *link, engine_job *job);
/* Stops a submitted job, as FP8D_CANCELLED or FP8D_DEADLINE, unless it has begun to change state.
 * Harmless once it is done. A job that still waits behind another of its link is withdrawn: it has
 * ended when this returns true, and gets no `done`. */
bool engine_job_stop(engine_link *link, engine_job *job, fp8d_status why);

#define ENGINE_BUCKETS 16

/* Bucket i counts values above the bound before it and up to 2^i; the last one, all the rest. */
typedef struct engine_histogram {
  uint64_t buckets[ENGINE_BUCKETS];
  uint64_t count, sum;
} engine_histogram;

typedef struct engine_counters {
  uint64_t batches, failed, ordered;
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
