#include "core/clock.h"
#include "engine/internal.h"

enum { QUICK_OPS = 16, QUICK_TENSORS = 256 };

static fp8_backend *backend_for(const engine_link *link) {
  const engine_instance *engine = link->engine;
  const engine_run *run = &link->run;
  if (run->plan->is_compiled) return run->plan->backend;
  if (run->job->queue.gpu) return run->job->queue.gpu;
  if (run->summary.uses_state) return resident_state_backend(link->tenant->state);
  const bool is_routed =
      engine->gpu && engine_route_to_gpu(&engine->route, run->job, &run->summary);
  return is_routed ? engine->gpu : engine->cpu;
}

void engine_run_begin(engine_link *link, engine_job *job) {
  const engine_instance *engine = link->engine;
  engine_run *run = &link->run;
  memset(run, 0, offsetof(engine_run, slicer));
  run->job = job;
  run->backend = engine->cpu;
  run->plan = &link->plan;
  run->is_ready = !job->ready;
  if (job->on_start) job->on_start(job);
  if (job->summary)
    run->summary = *job->summary;
  else if (fp8_batch_check(job->ops, job->count, &run->summary, &job->error) != FP8D_OK)
    return;
  if (job->plan && !run->summary.uses_state) run->plan = job->plan;
  run->is_snapshot =
      engine->options.on_snapshot && job->count && job->ops->kind == FP8D_OP_SNAPSHOT;
  run->is_pause =
      job->count && (job->ops->kind == FP8D_OP_PAUSE || job->ops->kind == FP8D_OP_RESUME);
  run->backend = backend_for(link);
  if (run->summary.has[FP8D_DEVICE] && run->backend == engine->cpu)
    fp8_error_set(&job->error, FP8D_UNAVAILABLE, "device tensors need a GPU, but %s",
                  engine->no_gpu.message);
  job->ran_on = run->backend->place;
}

bool engine_run_plans_quickly(const engine_run *run) {
  if (run->plan == run->job->plan) return run->plan->is_compiled;
  return !run->summary.uses_state && run->job->count <= QUICK_OPS &&
         run->summary.tensors <= QUICK_TENSORS;
}

static bool ends_with_status(const engine_job *job) {
  for (size_t i = job->count; i-- > 0;) {
    if (job->ops[i].kind == FP8D_OP_STATUS) return true;
    if (job->ops[i].kind == FP8D_OP_DESCRIBE) break;
  }
  return false;
}

static fp8d_status bind_names(engine_link *link, fp8d_error *error) {
  engine_run *run = &link->run;
  engine_job *job = run->job;
  engine_plan *plan = run->plan;
  const fp8d_op *ops = job->ops;
  if (run->summary.has[FP8D_TEMP])
    FP8_TRY(fp8_plan_bind_temps(&plan->steps, ops, job->count, &ops, error));
  FP8_TRY(resident_state_plan(link->tenant->state, ops, job->count, job->lease, &plan->steps,
                              &plan->budget, &run->claim, &job->report, error));
  run->has_started = resident_claim_committed(run->claim);
  job->change = resident_claim_change(run->claim);
  if (!ends_with_status(job)) return FP8D_OK;
  json_t *report = engine_status(link->engine, link->tenant);
  free(job->report);
  job->report = json_dumps(report, JSON_COMPACT);
  json_decref(report);
  return job->report ? FP8D_OK : fp8_fail_memory(error);
}

static fp8d_status compile(engine_link *link, fp8d_error *error) {
  const engine_run *run = &link->run;
  engine_job *job = run->job;
  const engine_options *options = &link->engine->options;
  engine_plan *plan = run->plan;
  FP8_TRY(engine_plan_begin(plan, job, run->summary.tensors, run->backend, options->scratch_limit,
                            error));
  if (run->is_snapshot)
    FP8_TRY(options->on_snapshot(options->context, link->tenant->name, error));
  else if (!run->summary.uses_state)
    FP8_TRY(fp8_plan_compile(&plan->steps, job->ops, job->count, &run->summary, error));
  else if (!run->is_pause)
    FP8_TRY(bind_names(link, error));
  if (plan == job->plan) FP8_TRY(engine_plan_keep(plan, error));
  job->filled_plan = plan == job->plan;
  engine_plan_finish(plan, run->summary.bytes[FP8D_HOST]);
  return FP8D_OK;
}

/* Goes on with `step`, which may be past the last. */
static void enter_step(engine_run *run, size_t step) {
  const fp8_plan *steps = &run->plan->steps;
  run->step = step < steps->count ? &steps->steps[step] : NULL;
  if (run->step) fp8_slicer_start(&run->slicer, run->step);
}

void engine_run_plan(engine_link *link) {
  engine_run *run = &link->run;
  engine_job *job = run->job;
  if (!run->plan->is_compiled && compile(link, &job->error) != FP8D_OK) return;
  run->is_planned = true;
  if (run->plan != job->plan) return enter_step(run, 0);
  run->plan->scalars_version += fp8_plan_bind_scalars(&run->plan->steps, job->ops, job->count);
  run->launch = run->plan->launches;
}

engine_launch engine_run_take(engine_run *run, int64_t budget, fp8_task *tasks, size_t room) {
  engine_launch launch;
  if (run->launch) {
    launch = *run->launch;
    run->launch = launch.next;
  } else {
    launch = engine_plan_slice(run->plan, &run->slicer, budget, tasks, room);
    if (!fp8_slicer_has_work(&run->slicer))
      enter_step(run, (size_t)(run->step - run->plan->steps.steps) + 1);
  }
  run->bytes += launch.traffic;
  return launch;
}

bool engine_run_stop_if_asked(engine_link *link) {
  const engine_run *run = &link->run;
  engine_job *job = run->job;
  const bool writes_state = run->claim && resident_claim_writes(run->claim);
  if (link->engine->aborts && !engine_run_is_over(run)) {
    link->tenant->is_torn |= run->has_started && writes_state;
    fp8_error_set(&job->error, FP8D_UNAVAILABLE, "the daemon has stopped before the batch's end");
    return true;
  }
  if (run->has_started && (run->summary.in_place || writes_state)) return false;
  if (job->queued.stop)
    fp8_fail_stopped(&job->error, job->queued.stop);
  else if (job->deadline_ns && fp8_now_ns() >= job->deadline_ns)
    fp8_fail_stopped(&job->error, FP8D_DEADLINE);
  return job->error.status != FP8D_OK;
}

void engine_run_release(engine_link *link) {
  const engine_run *run = &link->run;
  if (run->claim) resident_claim_release(run->claim, run->job->error.status == FP8D_OK);
  if (run->plan == &link->plan || !run->plan->is_compiled) engine_plan_clear(run->plan);
}
