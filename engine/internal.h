/* What the files of the engine share. `lock` guards everything here, except that a link's `run`
 * and a lane's `tasks` belong to the one thread that has taken the link or drives the lane.
 *
 * A link's current job waits in one of two places. In a lane it waits for its launches. It waits
 * "aside" for work that would hold up a lane's other links: planning that is not quick, and freeing
 * what it has replaced. Both kinds of work are done by whoever stays for a job, or else by the
 * engine's workers. */
#pragma once

#include <sys/queue.h>

#include "engine/route.h"
#include "engine/run.h"
#include "engine/thread.h"

#define ENGINE_MAX_GPUS 16
/* The CPU's, then each GPU's. */
#define ENGINE_LANES (1 + ENGINE_MAX_GPUS * FP8_MAX_LANES)
/* The most workers that are busy aside at once. */
#define ENGINE_ASIDE_WORKERS 16
/* The most of those that write snapshots. */
#define ENGINE_SNAPSHOTS 4

typedef struct engine_lane engine_lane;

/* What a tenant may still spend in a lane's round, on large and on small batches. */
typedef struct engine_share {
  uint64_t round;
  int64_t budget[2];
} engine_share;

typedef struct engine_tenant {
  const char *name;
  LIST_ENTRY(engine_tenant) neighbours;
  resident_state *state;
  engine_fence fence; /* of the state */
  size_t links, pauses;
  bool takes_snapshot, is_torn;
  bool is_binding; /* one of its batches is being planned against the state */
  engine_share shares[ENGINE_LANES];
} engine_tenant;

struct engine_link {
  engine_instance *engine;
  engine_tenant *tenant;
  engine_job *first, *last; /* behind the current one */
  bool busy, closed;
  bool is_aside;                      /* the current job waits there */
  engine_lane *lane;                  /* or it waits or runs here */
  engine_link *next;                  /* in the same place */
  bool pauses;                        /* its tenant */
  int64_t patience_ns, idle_since_ns; /* in that pause */
  LIST_ENTRY(engine_link) among_pausing;
  engine_plan plan;
  engine_run run;
};

typedef struct engine_link_queue {
  engine_link *first, *last;
} engine_link_queue;

/* One in-order queue of a back end. Whoever drives it runs rounds. */
struct engine_lane {
  engine_instance *engine;
  fp8_backend *backend;
  int index; /* within the back end */
  engine_link_queue waiting;
  bool driven;
  uint64_t round;
  unsigned idle_polls;
  fp8_task *tasks;
  pthread_cond_t changed; /* for a driver that finds nothing to move */
};

typedef struct engine_workers {
  pthread_t threads[ENGINE_LANES + ENGINE_ASIDE_WORKERS];
  int count, sleeping, aside;
  bool is_called; /* one is on its way */
  pthread_cond_t called;
} engine_workers;

struct engine_instance {
  engine_options options;
  fp8_backend *cpu, *gpu; /* the lanes have all GPUs, and this is the first */
  engine_route route;
  fp8d_error no_gpu;    /* why there is none, or how it was lost */
  bool follows_tensors; /* it opens GPUs as batches need them */
  bool faulted;
  int64_t opened_ns;

  pthread_mutex_t lock;
  pthread_cond_t progress; /* for callers of engine_job_wait */
  engine_lane lanes[ENGINE_LANES];
  int lane_count;
  int snapshots; /* being written */
  bool aborts, closing;
  engine_link_queue aside; /* but for the jobs that a caller attends */
  engine_workers workers;
  LIST_HEAD(engine_tenant_list, engine_tenant) tenants;
  void *tenants_by_name; /* a tsearch tree */
  LIST_HEAD(engine_link_list, engine_link) pausing;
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

/* status.c */
void engine_histogram_add(engine_histogram *histogram, uint64_t value);
json_t *engine_status(engine_instance *engine, engine_tenant *tenant);
