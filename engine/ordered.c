#include "engine/ordered.h"

#include "core/clock.h"

bool engine_can_order(const fp8d_op *ops, size_t count) {
  for (const fp8d_op *op = ops; op < ops + count; op++)
    if (!fp8_op_info_of(op->kind)->computes && op->kind != FP8D_OP_RECIPE_UPDATE) return false;
  return cuda_queue_takes(ops, count);
}

static engine_fence *fence_of(engine_link *link) {
  const engine_run *run = &link->run;
  if (run->claim) return &link->tenant->fence;
  return run->plan != &link->plan ? &run->plan->fence : NULL;
}

cuda_event *engine_ordered_fence(engine_link *link) {
  engine_fence *fence = fence_of(link);
  return fence ? *fence : NULL;
}

static fp8d_status queue_kept(engine_run *run, fp8d_error *error) {
  for (engine_launch *launch = run->launch; launch; launch = launch->next) {
    FP8_TRY(cuda_queue_relaunch(&run->job->queue, launch->tasks, launch->count,
                                run->plan->scalars_version, &launch->on_device, error));
    run->bytes += launch->traffic;
  }
  return FP8D_OK;
}

static fp8d_status queue_steps(engine_run *run, fp8d_error *error) {
  const size_t room = engine_plan_longest_launch(run->plan);
  fp8_task *tasks = fp8_arena_alloc(&run->plan->arena, room, sizeof *tasks);
  if (!tasks) return fp8_fail_memory(error);
  while (run->step) {
    const engine_launch launch = engine_run_take(run, INT64_MAX, tasks, room);
    FP8_TRY(cuda_queue_launch(&run->job->queue, tasks, launch.count, error));
  }
  return FP8D_OK;
}

void engine_ordered_run(engine_link *link) {
  engine_run *run = &link->run;
  engine_job *job = run->job;
  engine_fence *fence = fence_of(link);
  cuda_event *event = fence ? *fence : NULL;
  if (event && cuda_event_follow(&job->queue, event, &job->error) != FP8D_OK) return;
  run->started_ns = fp8_now_ns();
  run->has_started = true;
  if (run->claim && run->summary.has[FP8D_DEVICE]) resident_claim_sign(run->claim, link);
  const fp8d_status status = (run->launch ? queue_kept : queue_steps)(run, &job->error);
  run->launch = NULL;
  run->step = NULL;
  if (!fence) return;
  /* Also after a failure, since some kernels may be queued. */
  if (cuda_event_set(&job->queue, &event, status ? NULL : &job->error) == FP8D_OK) *fence = event;
}

void engine_link_spoil(engine_link *link, int64_t first_change) {
  resident_state_spoil(link->tenant->state, link, first_change);
}
