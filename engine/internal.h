/* What the files of the engine share. `lock` guards everything here, except that a link's `run`
 * and a lane's `tasks` belong to the one thread that has taken the link or drives the lane. */
#pragma once

#include "engine/engine.h"
#include "engine/resident/state.h"
#include "engine/route.h"
#include "engine/thread.h"

/* The CPU's, then the GPU's, then one for snapshots, which would hold up any other. */
#define ENGINE_LANES (2 + FP8_MAX_LANES)

typedef struct engine_lane engine_lane;

typedef struct engine_tenant {
  struct engine_tenant *next;
  resident_state *state;
  size_t links;
  /* Per lane, for its driver: the round it last took part in, and what it may still spend there on
   * large and on small batches. */
  struct engine_turn {
    uint64_t round;
    int64_t budget[2];
  } turns[ENGINE_LANES];
  char name[];
} engine_tenant;

/* A link's current job, from planning to its end. */
typedef struct engine_run {
  engine_job *job;
  fp8_batch_summary summary;
  fp8_backend *backend;
  fp8_arena arena;
  fp8_plan plan;
  resident_budget budget;
  resident_claim *claim;
  struct engine_scratch_block *scratch;
  int64_t scratch_bytes;

  /* What comes next: a step, a tensor in it, and how many of its elements are done. */
  size_t step, entry;
  int64_t done_elements;

  int64_t started_ns, bytes;
  bool planned, small, started, snapshot;
  bool served;   /* in the round at hand */
  bool launched; /* in that round's latest launch */
} engine_run;

struct engine_link {
  engine_instance *engine;
  engine_tenant *tenant;
  engine_job *first, *last; /* behind the current one */
  bool busy, closed;
  engine_lane *lane; /* where the current job waits or runs */
  engine_link *next; /* in that lane */
  engine_run run;
};

typedef struct engine_link_queue {
  engine_link *first, *last;
} engine_link_queue;

/* One in-order queue of a back end. Whoever drives it runs rounds: its own thread, or a caller of
 * engine_job_run. */
struct engine_lane {
  engine_instance *engine;
  fp8_backend *backend;
  int index; /* within the back end */
  engine_link_queue waiting;
  bool driven;
  uint64_t round;
  unsigned idle_polls;
  fp8_task *tasks;
  pthread_cond_t wake; /* always broadcast: a caller that polls here must not take the thread's */
  pthread_t thread;
};

struct engine_instance {
  engine_options options;
  fp8_backend *cpu, *gpu;
  engine_route route;
  fp8d_error no_gpu; /* why there is none, or how it was lost */
  bool faulted;
  int64_t opened_ns;

  pthread_mutex_t lock;
  pthread_cond_t progress; /* for callers of engine_job_run */
  engine_lane lanes[ENGINE_LANES];
  int lane_count, threads_started;
  bool closing;
  engine_tenant *tenants;
  engine_counters counters;
};

static inline void engine_queue_push(engine_link_queue *queue, engine_link *link) {
  link->next = NULL;
  *(queue->first ? &queue->last->next : &queue->first) = link;
  queue->last = link;
}

static inline engine_link *engine_queue_pop(engine_link_queue *queue) {
  engine_link *link = queue->first;
  if (link) queue->first = link->next;
  return link;
}

/* run.c: one job's plan and its progress. None of these needs the lock. */
void engine_run_begin(engine_link *link,
                      engine_job *job); /* checks and routes; a refusal is in the job */
void engine_run_plan(engine_link *link);
/* Puts tasks of the current step in `tasks` while there is room and budget. Returns how many. */
size_t engine_run_take(engine_run *run, fp8_task *tasks, size_t room, int64_t *budget);
void engine_run_release(engine_run *run);

static inline bool engine_run_is_over(const engine_run *run) {
  return run->job->error.status != FP8D_OK || (run->planned && run->step == run->plan.count);
}

/* jobs.c. The first takes the lock; the second is called with it, and consumes the link. */
void engine_link_complete(engine_link *link);
void engine_link_destroy(engine_link *link);

/* lane.c, with the lock held. Driving unlocks it for a while. */
void engine_lane_enqueue(engine_lane *lane, engine_link *link);
void engine_lane_drive(engine_lane *lane);
fp8d_status engine_lanes_start(engine_instance *engine, fp8d_error *error);
/* Fails a job that is cancelled or late, unless it must go on. Returns whether it did. */
bool engine_run_stop_if_asked(engine_run *run);

/* status.c */
void engine_histogram_add(engine_histogram *histogram, uint64_t value);
json_t *engine_status(engine_instance *engine, engine_tenant *tenant);
