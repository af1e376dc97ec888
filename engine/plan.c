#include "engine/plan.h"

#include <stdlib.h>

enum {
  SCRATCH_BLOCK = 256 << 10,
  BUS_COST = 16,    /* how much dearer host data is to a GPU than its own */
  SMALL_SHARE = 16, /* a small batch is at most this fraction of a round */
  KEPT_SHARE = 2    /* and a kept plan's launch at most this one */
};

struct engine_scratch_block {
  struct engine_scratch_block *older;
  char *data;
  size_t size, used;
};

static fp8d_status carve_device_scratch(engine_plan *plan, size_t bytes, void **data,
                                        fp8d_error *error) {
  struct engine_scratch_block *block = plan->scratch;
  if (!block || bytes > block->size - block->used) {
    block = fp8_arena_alloc(&plan->arena, 1, sizeof *block);
    if (!block) return fp8_fail_memory(error);
    const size_t size = bytes > SCRATCH_BLOCK ? bytes : SCRATCH_BLOCK;
    void *memory;
    FP8_TRY(plan->scratch_queue.gpu
                ? cuda_queue_alloc(&plan->scratch_queue, size, &memory, error)
                : plan->backend->methods->alloc(plan->backend, size, &memory, error));
    *block = (struct engine_scratch_block){plan->scratch, memory, size, 0};
    plan->scratch = block;
  }
  *data = block->data + block->used;
  block->used += bytes;
  return FP8D_OK;
}

static fp8d_status alloc_charged(engine_plan *plan, size_t bytes, void **data, fp8d_error *error) {
  FP8_TRY(resident_budget_charge(&plan->budget, bytes, error));
  *data = fp8_arena_alloc(&plan->arena, bytes, 1);
  return *data ? FP8D_OK : fp8_fail_memory(error);
}

static fp8d_status alloc_scratch(void *context, size_t bytes, void **data, fp8d_error *error) {
  engine_plan *plan = context;
  bytes = (bytes + 15) / 16 * 16;
  plan->scratch_bytes += (int64_t)bytes;
  if (plan->scratch_limit && plan->scratch_bytes > plan->scratch_limit)
    return fp8_fail(error, FP8D_LIMIT, "the batch is past the limit of %lld bytes of temporaries",
                    (long long)plan->scratch_limit);
  if (plan->backend->place == FP8D_DEVICE) return carve_device_scratch(plan, bytes, data, error);
  return alloc_charged(plan, bytes, data, error);
}

fp8d_status engine_plan_begin(engine_plan *plan, const engine_job *job, size_t tensors,
                              fp8_backend *backend, int64_t scratch_limit, fp8d_error *error) {
  plan->backend = backend;
  plan->steps = (fp8_plan){&plan->arena, {backend->place, alloc_scratch, plan}};
  plan->budget = (resident_budget){job->reserve, job->context};
  plan->scratch_limit = scratch_limit;
  if (job->is_ordered && plan != job->plan) plan->scratch_queue = job->queue;
  const size_t bytes = job->count * RESIDENT_PLAN_OP_BYTES + tensors * RESIDENT_PLAN_TENSOR_BYTES;
  return resident_budget_charge(&plan->budget, bytes, error);
}

void engine_plan_finish(engine_plan *plan, int64_t host_bytes) {
  const int64_t host_cost = plan->backend->place == FP8D_DEVICE ? BUS_COST : 1;
  int64_t left = plan->backend->round_bytes / SMALL_SHARE;
  left -= fp8_min(host_bytes, left) * host_cost;
  /* Only the steps know how large resident tensors are. */
  const fp8_plan *steps = &plan->steps;
  for (size_t step = 0; step < steps->count; step++) {
    const fp8d_list x = steps->steps[step].x;
    for (size_t i = 0; left > 0 && i < x.count; i++)
      left -= fp8_tensor_bytes(&x.tensors[i]) + FP8_TASK_BYTES;
  }
  plan->is_small = left > 0 || steps->count == 0;
  plan->is_compiled = true;
}

static int64_t price_on_gpu(const fp8_task *task) {
  const uint32_t bulk = 1U << FP8_X | (task->data[FP8_OUT] ? 1U << FP8_OUT : 0);
  const int64_t factor = (task->on_device & bulk) == bulk ? 1 : BUS_COST;
  return task->range.count * task->traffic * factor + FP8_TASK_BYTES;
}

engine_launch engine_plan_slice(const engine_plan *plan, fp8_slicer *slicer, int64_t budget,
                                fp8_task *tasks, size_t room) {
  fp8_price *price = plan->backend->place == FP8D_DEVICE ? price_on_gpu : fp8_traffic_price;
  int64_t left = budget;
  engine_launch launch = {tasks, fp8_slicer_take(slicer, price, &left, tasks, room)};
  launch.price = budget - left;
  for (size_t i = 0; i < launch.count; i++)
    launch.traffic += tasks[i].range.count * tasks[i].traffic;
  return launch;
}

/* Appends the step's launches at `*last`. `buffer` has room for one of them. */
static fp8d_status keep_step(engine_plan *plan, const fp8d_op *step, fp8_task *buffer,
                             engine_launch ***last, fp8d_error *error) {
  const fp8_backend *backend = plan->backend;
  fp8_slicer slicer;
  fp8_slicer_start(&slicer, step);
  while (fp8_slicer_has_work(&slicer)) {
    const engine_launch next = engine_plan_slice(plan, &slicer, backend->round_bytes / KEPT_SHARE,
                                                 buffer, backend->launch_tasks);
    const size_t task_bytes = next.count * sizeof *buffer;
    void *memory;
    FP8_TRY(alloc_charged(plan, sizeof next + task_bytes, &memory, error));
    engine_launch *kept = memory;
    *kept = next;
    kept->tasks = memcpy(kept + 1, buffer, task_bytes);
    **last = kept;
    *last = &kept->next;
  }
  return FP8D_OK;
}

size_t engine_plan_longest_launch(const engine_plan *plan) {
  const fp8_plan *steps = &plan->steps;
  int64_t longest = 1;
  for (size_t i = 0; i < steps->count; i++)
    longest = fp8_max(longest, (int64_t)steps->steps[i].x.count);
  return (size_t)fp8_min(longest, (int64_t)plan->backend->launch_tasks);
}

fp8d_status engine_plan_keep(engine_plan *plan, fp8d_error *error) {
  const fp8_plan *steps = &plan->steps;
  fp8_task *buffer = malloc(engine_plan_longest_launch(plan) * sizeof *buffer);
  if (!buffer) return fp8_fail_memory(error);
  fp8d_status status = FP8D_OK;
  engine_launch **last = &plan->launches;
  for (size_t i = 0; !status && i < steps->count; i++)
    status = keep_step(plan, &steps->steps[i], buffer, &last, error);
  free(buffer);
  return status;
}

void engine_fence_clear(engine_fence *fence) {
  cuda_event *event = *fence;
  if (!event) return;
  cuda_event_wait(event);
  cuda_event_free(event);
  *fence = NULL;
}

void engine_plan_clear(engine_plan *plan) {
  engine_fence_clear(&plan->fence);
  for (const engine_launch *launch = plan->launches; launch; launch = launch->next)
    cuda_kept_launch_free(plan->backend, launch->on_device);
  for (const struct engine_scratch_block *block = plan->scratch; block; block = block->older) {
    if (plan->scratch_queue.gpu)
      cuda_queue_free(&plan->scratch_queue, block->data);
    else
      plan->backend->methods->free(plan->backend, block->data, block->size);
  }
  fp8_arena_reset(&plan->arena);
  *plan = (engine_plan){.arena = plan->arena};
}

engine_plan *engine_plan_new(void) { return calloc(1, sizeof(engine_plan)); }

fp8_backend *engine_plan_ordered_on(const engine_plan *plan) {
  return plan->fence ? plan->backend : NULL;
}

void engine_plan_free(engine_plan *plan) {
  if (!plan) return;
  engine_plan_clear(plan);
  fp8_arena_free(&plan->arena);
  free(plan);
}
