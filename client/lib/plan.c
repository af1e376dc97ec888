/* A plan is a checked copy of a batch. What else is kept, and where, is up to the transport. */
#include "client/lib/plan.h"

#include <stdlib.h>

#include "client/lib/call.h"
#include "core/plan.h"

struct fp8d_plan {
  LIST_ENTRY(fp8d_plan) neighbours;
  fp8d_client *client;
  fp8_arena arena;
  pthread_mutex_t lock; /* for the operations' scalars, and `has_new_scalars` */
  fp8d_op *ops;
  size_t count;
  bool has_new_scalars;
  fp8_batch_summary summary;
  void *kept; /* the transport's */
};

/* Validating needs distinct addresses for scratch memory, but nothing behind them. */
static fp8d_status pretend_to_alloc(void *context, size_t bytes, void **data, fp8d_error *error) {
  (void)error;
  uintptr_t *next = context;
  *data = (void *)*next; /* NOLINT(performance-no-int-to-ptr) */
  *next += bytes;
  return FP8D_OK;
}

/* So that a plan is refused when it is made, on every transport alike. */
static fp8d_status validate(const client_call *call, fp8d_error *error) {
  if (call->summary.uses_state) return FP8D_OK;
  fp8_arena arena = {0};
  uintptr_t above_all_memory = (uintptr_t)1 << 62;
  fp8_plan steps = {&arena, {FP8D_HOST, pretend_to_alloc, &above_all_memory}};
  const fp8d_status status =
      fp8_plan_compile(&steps, call->ops, call->count, &call->summary, error);
  fp8_arena_free(&arena);
  return status;
}

static void free_plan(fp8d_plan *plan) {
  pthread_mutex_destroy(&plan->lock);
  fp8_arena_free(&plan->arena);
  free(plan);
}

fp8d_status fp8d_plan_create(fp8d_client *client, const fp8d_op *ops, size_t count,
                             fp8d_plan **plan, fp8d_error *error) {
  if (!plan) return fp8_fail(error, FP8D_INVALID, "there is no place for the plan");
  *plan = NULL;
  FP8_TRY(client_check(client, error));
  fp8d_plan *made = calloc(1, sizeof *made);
  if (!made) return fp8_fail_memory(error);
  pthread_mutex_init(&made->lock, NULL);
  client_call call = {.arena = &made->arena};
  fp8d_status status = client_copy_ops(&call, &(client_given_ops){client, ops, count}, error);
  if (!status) status = validate(&call, error);
  if (status) {
    free_plan(made);
    return status;
  }
  made->client = client;
  made->ops = (fp8d_op *)call.ops;
  made->count = count;
  made->summary = call.summary;
  pthread_mutex_lock(&client->queue.lock);
  LIST_INSERT_HEAD(&client->plans, made, neighbours);
  pthread_mutex_unlock(&client->queue.lock);
  *plan = made;
  return FP8D_OK;
}

static fp8d_status set_scalar(fp8d_op *op, const char *name, double value, fp8d_error *error) {
  for (fp8_parameter i = 0; name && i < FP8_PARAMETER_COUNT; i++) {
    const fp8_parameter_info *parameter = &fp8_parameter_table[i];
    if (!parameter->is_scalar || strcmp(name, parameter->name) != 0) continue;
    fp8d_op changed = *op;
    void *field = (char *)&changed + parameter->offset;
    if (parameter->type == FP8_PARAMETER_IS_FLOAT)
      *(float *)field = (float)value + 0.0F; /* -0 would count as given, but not travel */
    else
      *(double *)field = value + 0.0;
    return fp8_op_set_scalars(op, &changed, error);
  }
  return fp8_fail(error, FP8D_INVALID, "'%s' is no scalar that a plan can change: make a new plan",
                  name ? name : "");
}

fp8d_status fp8d_plan_set(fp8d_plan *plan, size_t operation, const char *name, double value,
                          fp8d_error *error) {
  if (!plan) return fp8_fail(error, FP8D_INVALID, "the plan is NULL");
  if (operation >= plan->count)
    return fp8_fail(error, FP8D_INVALID, "there is no operation %zu among the plan's %zu",
                    operation, plan->count);
  pthread_mutex_lock(&plan->lock);
  const fp8d_status status = set_scalar(&plan->ops[operation], name, value, error);
  if (status)
    fp8_error_name_op(error, plan->ops, operation);
  else
    plan->has_new_scalars = true;
  pthread_mutex_unlock(&plan->lock);
  return status;
}

/* A run has its own scalars, and shares the plan's lists. */
static fp8d_status fill_run(client_call *call, const void *source, fp8d_error *error) {
  fp8d_plan *plan = (fp8d_plan *)source;
  pthread_mutex_lock(&plan->lock);
  call->ops = fp8_arena_copy(call->arena, plan->ops, plan->count, sizeof *plan->ops);
  call->has_new_scalars = plan->has_new_scalars;
  pthread_mutex_unlock(&plan->lock);
  call->count = plan->count;
  call->summary = plan->summary;
  call->kept = &plan->kept;
  return call->ops ? FP8D_OK : fp8_fail_memory(error);
}

fp8d_status fp8d_plan_run(fp8d_plan *plan, const fp8d_call_options *options, fp8d_error *error) {
  if (!plan) return fp8_fail(error, FP8D_INVALID, "the plan is NULL");
  return client_run(plan->client, fill_run, plan, options, error);
}

fp8d_status fp8d_plan_submit(fp8d_plan *plan, const fp8d_call_options *options,
                             fp8d_request **request, fp8d_error *error) {
  if (!plan) return fp8_fail(error, FP8D_INVALID, "the plan is NULL");
  return client_submit(plan->client, fill_run, plan, options, request, error);
}

static void release(fp8d_plan *plan) {
  client_queue *queue = &plan->client->queue;
  if (plan->kept) queue->transport->methods->forget(queue->transport, plan->kept);
  pthread_mutex_lock(&queue->lock);
  LIST_REMOVE(plan, neighbours);
  pthread_mutex_unlock(&queue->lock);
  free_plan(plan);
}

void fp8d_plan_free(fp8d_plan *plan) {
  if (!plan || client_check(plan->client, NULL) != FP8D_OK) return;
  client_queue *queue = &plan->client->queue;
  client_queue_hold(queue);
  release(plan);
  client_queue_leave(queue);
}

void client_free_plans(fp8d_client *client) {
  for (fp8d_plan *plan = LIST_FIRST(&client->plans), *next; plan; plan = next) {
    next = LIST_NEXT(plan, neighbours);
    release(plan);
  }
}
