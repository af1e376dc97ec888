/* A batch on its way to the kernels: compiled to steps, bound, and handed out as launches.
 *
 *   compile  Validates the operations, and rewrites them as primitives with their scratch memory.
 *   bind     Gives resident names their storage, in a transaction, or gives a kept plan the scalars
 *            of this run.
 *   launch   A lane takes the steps' tasks, as its rounds allow.
 *
 * A kept plan is compiled once, and cut into launches ahead of its runs. Names can change from one
 * batch to the next, so a batch that has any is compiled as it is bound, each time.
 *
 * One thread at a time uses a plan, without the engine's lock. */
#pragma once

#include "core/slicer.h"
#include "engine/engine.h"
#include "engine/resident/state.h"

/* Tasks of one step that can run side by side. */
typedef struct engine_launch {
  const fp8_task *tasks;
  size_t count;
  int64_t price, traffic;
  struct engine_launch *next;
  cuda_kept_launch *on_device; /* of a kept plan, from its first ordered job on */
} engine_launch;

/* An event behind the last ordered job that used something, or NULL: see ordered.h. */
typedef cuda_event *_Atomic engine_fence;

/* Waits for that job's kernels, and frees the event. */
void engine_fence_clear(engine_fence *fence);

struct engine_plan {
  fp8_arena arena;
  fp8_backend *backend;
  fp8_plan steps;
  bool is_compiled;
  bool is_small; /* it takes a small part of a round, and goes first */

  /* Of a kept plan. */
  engine_launch *launches;
  uint64_t scalars_version;
  engine_fence fence;

  resident_budget budget;
  int64_t scratch_limit, scratch_bytes;
  struct engine_scratch_block *scratch;
  cuda_queue scratch_queue; /* if `gpu` is set, scratch lasts for the work queued there meanwhile */
};

/* Readies an empty plan for the job's operations. */
fp8d_status engine_plan_begin(engine_plan *plan, const engine_job *job, size_t tensors,
                              fp8_backend *backend, int64_t scratch_limit, fp8d_error *error);
/* Once it has its steps. `host_bytes` are those of the batch's host tensors. */
void engine_plan_finish(engine_plan *plan, int64_t host_bytes);
/* The most tasks that one of its launches can have. */
size_t engine_plan_longest_launch(const engine_plan *plan);
/* Cuts a finished plan into `launches`. */
fp8d_status engine_plan_keep(engine_plan *plan, fp8d_error *error);
/* Empties it, but keeps some memory for its next use. */
void engine_plan_clear(engine_plan *plan);

/* fp8_slicer_take at the back end's prices, as a launch. */
engine_launch engine_plan_slice(const engine_plan *plan, fp8_slicer *slicer, int64_t budget,
                                fp8_task *tasks, size_t room);
