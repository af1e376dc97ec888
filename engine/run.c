/* One job: checked, planned, and handed out as slices of tasks. */
#include "engine/internal.h"

enum {
  SCRATCH_BLOCK = 256 << 10,
  TASK_COST = 512, /* what a task costs beside its data, in bytes of traffic */
  BUS_COST = 16,   /* how much dearer host data is to a GPU than its own */
  SMALL_SHARE = 16 /* a small batch is at most this fraction of a round */
};

struct engine_scratch_block {
  struct engine_scratch_block *older;
  char *data;
  size_t size, used;
};

static fp8d_status carve_device_scratch(engine_run *run, size_t bytes, void **data,
                                        fp8d_error *error) {
  struct engine_scratch_block *block = run->scratch;
  if (!block || bytes > block->size - block->used) {
    block = fp8_arena_alloc(&run->arena, 1, sizeof *block);
    if (!block) return fp8_fail_memory(error);
    const size_t size = bytes > SCRATCH_BLOCK ? bytes : SCRATCH_BLOCK;
    void *memory;
    FP8_TRY(run->backend->methods->alloc(run->backend, size, &memory, error));
    *block = (struct engine_scratch_block){run->scratch, memory, size, 0};
    run->scratch = block;
  }
  *data = block->data + block->used;
  block->used += bytes;
  return FP8D_OK;
}

static fp8d_status alloc_scratch(void *context, size_t bytes, void **data, fp8d_error *error) {
  engine_link *link = context;
  engine_run *run = &link->run;
  const int64_t limit = link->engine->options.scratch_limit;
  bytes = (bytes + 15) / 16 * 16;
  run->scratch_bytes += (int64_t)bytes;
  if (limit && run->scratch_bytes > limit)
    return fp8_fail(error, FP8D_LIMIT, "the batch is past the limit of %lld bytes of temporaries",
                    (long long)limit);
  if (run->backend->place == FP8D_DEVICE) return carve_device_scratch(run, bytes, data, error);
  FP8_TRY(resident_budget_charge(&run->budget, bytes, error));
  *data = fp8_arena_alloc(&run->arena, bytes, 1);
  return *data ? FP8D_OK : fp8_fail_memory(error);
}

void engine_run_begin(engine_link *link, engine_job *job) {
  const engine_instance *engine = link->engine;
  engine_run *run = &link->run;
  *run = (engine_run){.job = job, .arena = run->arena, .backend = engine->cpu};
  if (job->summary)
    run->summary = *job->summary;
  else if (fp8_batch_check(job->ops, job->count, &run->summary, &job->error) != FP8D_OK)
    return;
  run->snapshot = engine->options.on_snapshot && job->count && job->ops->kind == FP8D_OP_SNAPSHOT;
  if (engine->gpu && engine_route_to_gpu(&engine->route, job->ops, job->count, &run->summary))
    run->backend = engine->gpu;
  else if (run->summary.has[FP8D_DEVICE])
    fp8_error_set(&job->error, FP8D_UNAVAILABLE, "device tensors need a GPU, but %s",
                  engine->no_gpu.message);
}

static bool ends_with_status(const engine_job *job) {
  for (size_t i = job->count; i-- > 0;) {
    if (job->ops[i].kind == FP8D_OP_STATUS) return true;
    if (job->ops[i].kind == FP8D_OP_DESCRIBE) break;
  }
  return false;
}

static fp8d_status plan_with_state(engine_link *link, const fp8d_op *ops, fp8d_error *error) {
  engine_run *run = &link->run;
  engine_job *job = run->job;
  FP8_TRY(resident_state_plan(link->tenant->state, ops, job->count, &run->plan, &run->budget,
                              &run->claim, &job->report, error));
  run->started = resident_claim_committed(run->claim);
  if (!ends_with_status(job)) return FP8D_OK;
  json_t *report = engine_status(link->engine, link->tenant);
  free(job->report);
  job->report = json_dumps(report, JSON_COMPACT);
  json_decref(report);
  return job->report ? FP8D_OK : fp8_fail_memory(error);
}

static fp8d_status plan_job(engine_link *link, fp8d_error *error) {
  engine_run *run = &link->run;
  const fp8d_op *ops = run->job->ops;
  const size_t count = run->job->count;
  const engine_options *options = &link->engine->options;
  if (run->snapshot) return options->on_snapshot(options->context, link->tenant->name, error);
  run->plan = (fp8_plan){&run->arena, {run->backend->place, alloc_scratch, link}};
  run->budget = (resident_budget){run->job->reserve, run->job->context};
  FP8_TRY(resident_budget_charge(
      &run->budget,
      count * RESIDENT_PLAN_OP_BYTES + run->summary.tensors * RESIDENT_PLAN_TENSOR_BYTES, error));
  if (run->summary.has[FP8D_TEMP])
    FP8_TRY(fp8_plan_bind_temps(&run->plan, ops, count, &ops, error));
  if (run->summary.uses_state) return plan_with_state(link, ops, error);
  for (size_t i = 0; i < count; i++) {
    const fp8d_status status = fp8_plan_add(&run->plan, &ops[i], error);
    if (status == FP8D_OK) continue;
    fp8_error_name_op(error, ops, i);
    return status;
  }
  return FP8D_OK;
}

static bool is_small(const engine_run *run) {
  const int64_t host_cost = run->backend->place == FP8D_DEVICE ? BUS_COST : 1;
  int64_t left = run->backend->round_bytes / SMALL_SHARE;
  left -= fp8_min(run->summary.bytes[FP8D_HOST], left) * host_cost;
  /* The summary does not know how large resident tensors are. */
  for (const fp8d_op *step = run->plan.steps; step < run->plan.steps + run->plan.count; step++)
    for (size_t i = 0; left > 0 && i < step->x.count; i++)
      left -= fp8_tensor_bytes(&step->x.tensors[i]) + TASK_COST;
  return left > 0;
}

void engine_run_plan(engine_link *link) {
  engine_run *run = &link->run;
  run->planned = plan_job(link, &run->job->error) == FP8D_OK;
  run->small = !run->planned || !run->plan.count || is_small(run);
}

static int64_t cost_factor(const engine_run *run, const fp8_task *task) {
  if (run->backend->place != FP8D_DEVICE) return 1;
  const uint32_t bulk = 1U << FP8_X | (task->data[FP8_OUT] ? 1U << FP8_OUT : 0);
  return (task->on_device & bulk) == bulk ? 1 : BUS_COST;
}

/* Narrows a whole task to the next slice that `budget` pays for, and charges for it. */
static void slice(engine_run *run, fp8_task *task, int64_t *budget) {
  const int64_t traffic = task->traffic;
  const int64_t cost = traffic * cost_factor(run, task);
  const int64_t end = task->range.first + task->range.count;
  fp8_range range = {task->range.first + run->done_elements,
                     task->range.count - run->done_elements};
  if (range.count * cost > *budget)
    range.count = fp8_task_next_cut(task, range.first + *budget / cost) - range.first;
  if (range.count != task->range.count) fp8_task_narrow(task, range);
  *budget -= range.count * cost + TASK_COST;
  run->bytes += range.count * traffic;
  run->done_elements = range.first + range.count == end ? 0 : run->done_elements + range.count;
}

size_t engine_run_take(engine_run *run, fp8_task *tasks, size_t room, int64_t *budget) {
  const fp8d_op *step = &run->plan.steps[run->step];
  fp8_task_maker maker;
  fp8_task_maker_init(&maker, step);
  size_t count = 0;
  while (count<room && * budget> 0 && run->entry < step->x.count) {
    if (fp8_task_make(&maker, run->entry, &tasks[count])) slice(run, &tasks[count++], budget);
    /* Two slices of a tensor may add to one sum, so they never share a launch. */
    if (run->done_elements) break;
    run->entry++;
  }
  if (run->entry == step->x.count) {
    run->step++;
    run->entry = 0;
  }
  return count;
}

void engine_run_release(engine_run *run) {
  for (const struct engine_scratch_block *block = run->scratch; block; block = block->older)
    run->backend->methods->free(run->backend, block->data, block->size);
  if (run->claim) resident_claim_release(run->claim, run->job->error.status == FP8D_OK);
  fp8_arena_reset(&run->arena);
}
