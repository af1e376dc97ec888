/* A tenant's state, and the transaction that plans a batch against it. */
#include "engine/resident/state.h"

#include <stdlib.h>

#include "engine/resident/transaction.h"

resident_state *resident_state_new(fp8_backend *backend, resident_quota quota) {
  resident_state *state = calloc(1, sizeof *state);
  if (!state) return NULL;
  state->backend = backend;
  state->quota = quota;
  pthread_mutex_init(&state->planning, NULL);
  pthread_mutex_init(&state->holding, NULL);
  return state;
}

void resident_state_free(resident_state *state) {
  resident_names_free(state);
  pthread_mutex_destroy(&state->planning);
  pthread_mutex_destroy(&state->holding);
  free(state);
}

fp8_backend *resident_state_backend(const resident_state *state) { return state->backend; }

bool resident_state_is_empty(resident_state *state) {
  return state->tensors == 0 && state->recipes == 0;
}

int64_t resident_state_last_change(resident_state *state, resident_change_kind kind) {
  return state->last_changes[kind];
}

bool resident_state_has_leased_names(resident_state *state) { return state->leased_names > 0; }

int64_t resident_state_bytes(resident_state *state) { return resident_buffer_bytes(state); }

void resident_state_add_status(resident_state *state, json_t *status) {
  /* clang-format off */
  json_object_set_new(status, "resident", json_pack("{sI sI sI sI sI sI}",
      "tensors", (json_int_t)state->tensors,
      "recipes", (json_int_t)state->recipes,
      "bytes", (json_int_t)resident_state_bytes(state),
      "data_bytes", (json_int_t)state->bytes[RESIDENT_USE_TENSOR],
      "transpose_bytes", (json_int_t)state->bytes[RESIDENT_USE_TRANSPOSE],
      "recipe_bytes", (json_int_t)state->bytes[RESIDENT_USE_RECIPE]));
  /* clang-format on */
}

typedef struct spoiling {
  const void *writer;
  int64_t first_change;
} spoiling;

static void spoil_if_written(void *context, const char *name, const resident_view *view) {
  (void)name;
  const spoiling *by = context;
  resident_storage *storage = view->storage;
  storage->is_spoiled |= storage->ordered_change >= by->first_change &&
                         (storage->ordered_writer == by->writer || storage->has_had_other_writers);
}

void resident_state_spoil(resident_state *state, const void *writer, int64_t first_change) {
  pthread_mutex_lock(&state->planning);
  pthread_mutex_lock(&state->holding);
  resident_names_visit(state, spoil_if_written, &(spoiling){writer, first_change});
  pthread_mutex_unlock(&state->holding);
  pthread_mutex_unlock(&state->planning);
}

static fp8d_status plan_op(resident_transaction *t, const fp8d_op *op) {
  static resident_planner *const planners[FP8_KIND_LIMIT] = {
      [FP8D_OP_CREATE] = resident_plan_create,
      [FP8D_OP_FREE] = resident_plan_free,
      [FP8D_OP_WRITE] = resident_plan_write,
      [FP8D_OP_READ] = resident_plan_read,
      [FP8D_OP_VIEW] = resident_plan_view,
      [FP8D_OP_BITCAST] = resident_plan_view,
      [FP8D_OP_CLONE] = resident_plan_clone,
      [FP8D_OP_SET_LAYOUT] = resident_plan_set_layout,
      [FP8D_OP_DESCRIBE] = resident_plan_describe,
      [FP8D_OP_RECIPE_CREATE] = resident_plan_recipe_create,
      [FP8D_OP_RECIPE_UPDATE] = resident_plan_recipe_update,
      [FP8D_OP_RECIPE_RESET] = resident_plan_recipe_reset,
      [FP8D_OP_RECIPE_FREE] = resident_plan_recipe_free,
      [FP8D_OP_END_LEASE] = resident_plan_end_lease,
  };
  if (op->kind == FP8D_OP_STATUS) return FP8D_OK;
  if (op->options & FP8D_LEASED && !t->lease)
    return fp8_fail(t->error, FP8D_INVALID, "leased names need a batch that has a lease");
  t->lease_of_names = op->options & FP8D_LEASED ? t->lease : 0;
  if (op->kind == FP8D_OP_SNAPSHOT)
    return fp8_fail(t->error, FP8D_UNSUPPORTED, "only a daemon with --state-dir takes snapshots");
  FP8_TRY(planners[op->kind] ? planners[op->kind](t, op) : resident_plan_compute(t, op));
  return resident_groups_flush(t);
}

/* Only the names that a batch leaves behind count. Loading needs some for a moment, and a tenant
 * that was saved at its limit must come back. */
static fp8d_status check_new_names(resident_state *state, int64_t before, fp8d_error *error) {
  const int64_t more = state->name_bytes - before;
  state->name_bytes = before;
  return resident_count_name_bytes(state, more, error);
}

fp8d_status resident_state_plan(resident_state *state, const fp8d_op *ops, size_t count,
                                uint64_t lease, fp8_plan *plan, resident_budget *budget,
                                resident_claim **claim, char **report, fp8d_error *error) {
  resident_transaction t = {
      .state = state, .plan = plan, .budget = budget, .error = error, .lease = lease};
  for (size_t i = 0; i < count; i++)
    if (ops[i].kind == FP8D_OP_DESCRIBE) t.reporter = &ops[i];
  pthread_mutex_lock(&state->planning);
  const int64_t name_bytes = state->name_bytes;
  fp8d_status status = resident_claim_begin(&t);
  for (size_t i = 0; !status && i < count; i++) {
    status = plan_op(&t, &ops[i]);
    if (status) fp8_error_name_op(error, ops, i);
  }
  if (!status) status = check_new_names(state, name_bytes, error);
  if (status) {
    state->name_bytes = name_bytes;
    if (t.claim) resident_claim_undo(t.claim);
    free(t.report);
  } else {
    resident_claim_commit(t.claim);
    *claim = t.claim;
    *report = t.report;
  }
  resident_names_prune(&t);
  pthread_mutex_unlock(&state->planning);
  return status;
}
