/* What the files of the engine share. `lock` guards everything here, except that a link's `run`
 * and a lane's `tasks` belong to the one thread that has taken the link or drives the lane. */
#pragma once

#include "engine/engine.h"
#include "engine/route.h"
#include "engine/state.h"
#include "engine/thread.h"

/* The CPU's, then the GPU's, then one for snapshots, which would hold up any other. */
#define FP8_ENGINE_LANES (2 + FP8_MAX_LANES)

typedef struct fp8_lane fp8_lane;

typedef struct fp8_tenant {
  struct fp8_tenant *next;
  fp8_state *state;
  size_t links;
  /* Per lane, for its driver: the round it last took part in, and what it may still spend there on
   * large and on small batches. */
  struct fp8_turn {
    uint64_t round;
    int64_t budget[2];
  } turns[FP8_ENGINE_LANES];
  char name[];
} fp8_tenant;

/* A link's current job, from planning to its end. */
typedef struct fp8_run {
  fp8_job *job;
  fp8_batch_summary summary;
  fp8_backend *backend;
  fp8_arena arena;
  fp8_plan plan;
  fp8_meter meter;
  fp8_claim *claim;
  struct fp8_scratch_block *scratch;
  int64_t scratch_bytes;

  /* What comes next: a step, a tensor in it, and how many of its elements are done. */
  size_t step, entry;
  int64_t done_elements;

  int64_t started_ns, bytes;
  bool planned, small, started, snapshot;
  bool served;   /* in the round at hand */
  bool launched; /* in that round's latest launch */
} fp8_run;

struct fp8_link {
  fp8_engine *engine;
  fp8_tenant *tenant;
  fp8_job *first, *last; /* behind the current one */
  bool busy, closed;
  fp8_lane *lane; /* where the current job waits or runs */
  fp8_link *next; /* in that lane */
  fp8_run run;
};

typedef struct fp8_link_queue {
  fp8_link *first, *last;
} fp8_link_queue;

/* One in-order queue of a back end. Whoever drives it runs rounds: its own thread, or a caller of
 * fp8_job_run. */
struct fp8_lane {
  fp8_engine *engine;
  fp8_backend *backend;
  int index; /* within the back end */
  fp8_link_queue waiting;
  bool driven;
  uint64_t round;
  unsigned idle_polls;
  fp8_task *tasks;
  pthread_cond_t wake; /* always broadcast: a caller that polls here must not take the thread's */
  pthread_t thread;
};

struct fp8_engine {
  fp8_engine_options options;
  fp8_backend *cpu, *gpu;
  fp8_route route;
  fp8d_error no_gpu; /* why there is none, or how it was lost */
  bool faulted;
  int64_t opened_ns;

  pthread_mutex_t lock;
  pthread_cond_t progress; /* for callers of fp8_job_run */
  fp8_lane lanes[FP8_ENGINE_LANES];
  int lane_count, threads_started;
  bool closing;
  fp8_tenant *tenants;
  fp8_engine_counters counters;
};

static inline void fp8_queue_push(fp8_link_queue *queue, fp8_link *link) {
  link->next = NULL;
  *(queue->first ? &queue->last->next : &queue->first) = link;
  queue->last = link;
}

static inline fp8_link *fp8_queue_pop(fp8_link_queue *queue) {
  fp8_link *link = queue->first;
  if (link) queue->first = link->next;
  return link;
}

/* run.c: one job's plan and its progress. None of these needs the lock. */
void fp8_run_begin(fp8_link *link, fp8_job *job); /* checks and routes; a refusal is in the job */
void fp8_run_plan(fp8_link *link);
/* Puts tasks of the current step in `tasks` while there is room and budget. Returns how many. */
size_t fp8_run_take(fp8_run *run, fp8_task *tasks, size_t room, int64_t *budget);
void fp8_run_release(fp8_run *run);

static inline bool fp8_run_is_over(const fp8_run *run) {
  return run->job->error.status != FP8D_OK || (run->planned && run->step == run->plan.count);
}

/* jobs.c. The first takes the lock; the second is called with it, and consumes the link. */
void fp8_link_complete(fp8_link *link);
void fp8_link_destroy(fp8_link *link);

/* lane.c, with the lock held. Driving unlocks it for a while. */
void fp8_lane_enqueue(fp8_lane *lane, fp8_link *link);
void fp8_lane_drive(fp8_lane *lane);
fp8d_status fp8_lanes_start(fp8_engine *engine, fp8d_error *error);
/* Fails a job that is cancelled or late, unless it must go on. Returns whether it did. */
bool fp8_run_stop_if_asked(fp8_run *run);

/* status.c */
void fp8_histogram_add(fp8_histogram *histogram, uint64_t value);
json_t *fp8_engine_status(fp8_engine *engine, fp8_tenant *tenant);
