/* A link's current job, from its check to its end. None of this needs the engine's lock. */
#pragma once

#include "engine/plan.h"

typedef struct engine_run {
  engine_job *job;
  fp8_batch_summary summary;
  fp8_backend *backend;
  engine_plan *plan; /* the job's kept one, or else the link's */
  resident_claim *claim;

  /* What comes next: a kept plan's launch, or else a place in a step. */
  engine_launch *launch;
  const fp8d_op *step;

  int64_t started_ns, bytes;
  bool is_snapshot, is_pause; /* the second also for FP8D_OP_RESUME */
  bool is_ready;              /* the job's `ready` has said so */
  bool is_planned, has_started;
  bool is_served;   /* in the round at hand */
  bool is_launched; /* in that round's latest launch */
  fp8_slicer slicer;
} engine_run;

/* Checks and routes the job. A refusal is in the job, as with engine_run_plan. */
void engine_run_begin(engine_link *link, engine_job *job);
/* Whether planning takes microseconds, so that a thread which serves others can afford it. */
bool engine_run_plans_quickly(const engine_run *run);
/* Compiles and binds it. */
void engine_run_plan(engine_link *link);

/* The primitive that its next launch belongs to. */
static inline const fp8d_op *engine_run_next_step(const engine_run *run) {
  return run->launch ? run->launch->tasks->op : run->step;
}

/* Takes its next launch, within `budget` and in `tasks`, if it is not a kept one. */
engine_launch engine_run_take(engine_run *run, int64_t budget, fp8_task *tasks, size_t room);

static inline bool engine_run_is_over(const engine_run *run) {
  return run->job->error.status != FP8D_OK || (run->is_planned && !run->launch && !run->step);
}

/* Fails a job that is cancelled or late, unless it must go on. Returns whether it did. This one
 * needs the lock. */
bool engine_run_stop_if_asked(engine_link *link);

void engine_run_release(engine_link *link);
