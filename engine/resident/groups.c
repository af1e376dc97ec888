/* Each resident tensor has a scheme of its own, while an operation has one for its whole list. So
 * work is added tensor by tensor, and what is alike becomes one operation. */
#include "engine/resident/transaction.h"

typedef struct resident_group {
  fp8d_op op;
  resident_phase phase;
  size_t capacity;
} resident_group;

static bool is_shared(fp8_role role) { return role == FP8_FLAG || role == FP8_SKIP; }

static bool belongs(const resident_group *group, resident_phase phase, const fp8d_op *single) {
  const fp8d_op *op = &group->op;
  if (group->phase != phase || op->kind != single->kind || op->options != single->options ||
      op->tile.rows != single->tile.rows || op->tile.cols != single->tile.cols ||
      op->epsilon != single->epsilon)
    return false;
  for (fp8_role role = 0; role < FP8_ROLE_COUNT; role++) {
    const fp8d_list *have = fp8_op_list(op, role);
    const fp8d_list *next = fp8_op_list(single, role);
    if (!have->count != !next->count) return false;
    const bool one_dtype = op->kind == FP8D_OP_QUANTIZE
                               ? role != FP8_X
                               : op->kind == FP8D_OP_DEQUANTIZE && role != FP8_OUT;
    if (have->count && one_dtype && have->tensors->dtype != next->tensors->dtype) return false;
  }
  return true;
}

static fp8d_status append(resident_transaction *t, resident_group *group, const fp8d_op *single) {
  const size_t count = group->op.x.count;
  const bool full = count == group->capacity;
  if (full) group->capacity = count ? 2 * count : 1;
  for (fp8_role role = 0; role < FP8_ROLE_COUNT; role++) {
    const fp8d_list *next = fp8_op_list(single, role);
    if (!next->count || is_shared(role)) continue;
    fp8d_list *list = fp8_op_list(&group->op, role);
    fp8d_tensor *tensors = (fp8d_tensor *)list->tensors;
    const size_t grown = full ? group->capacity * sizeof *tensors : 0;
    FP8_TRY(resident_budget_charge(t->budget, grown + RESIDENT_PLAN_TENSOR_BYTES, t->error));
    if (full) {
      tensors = fp8_arena_alloc(t->plan->arena, group->capacity, sizeof *tensors);
      if (!tensors) return fp8_fail_memory(t->error);
      memcpy(tensors, list->tensors, count * sizeof *tensors);
    }
    tensors[count] = *next->tensors;
    *list = (fp8d_list){tensors, count + 1};
  }
  return FP8D_OK;
}

fp8d_status resident_group_add(resident_transaction *t, resident_phase phase,
                               const fp8d_op *single) {
  for (size_t i = 0; i < t->group_count; i++)
    if (belongs(t->groups[i], phase, single)) return append(t, t->groups[i], single);
  if (t->group_count == RESIDENT_MAX_GROUPS) {
    /* The storage at hand is about to be written, and must go on counting as such. */
    const int64_t serial = t->groups_serial;
    FP8_TRY(resident_groups_flush(t));
    t->groups_serial = serial;
  }
  FP8_TRY(resident_budget_charge(t->budget, RESIDENT_PLAN_OP_BYTES, t->error));
  resident_group *group = fp8_arena_alloc(t->plan->arena, 1, sizeof *group);
  if (!group) return fp8_fail_memory(t->error);
  *group = (resident_group){*single, phase, 0};
  group->op.x.count = 0;
  t->groups[t->group_count++] = group;
  return append(t, group, single);
}

fp8d_status resident_group_copy(resident_transaction *t, const fp8d_tensor *from,
                                const fp8d_tensor *to) {
  return resident_group_add(t, RESIDENT_FIRST,
                            &FP8D_OP(FP8D_OP_COPY, .x = {from, 1}, .out = {to, 1}));
}

fp8d_status resident_group_fill(resident_transaction *t, const fp8d_tensor *tensor, float value) {
  const int64_t count = fp8_tensor_range(tensor).count;
  const size_t bytes = (size_t)fp8_tensor_bytes(tensor);
  FP8_TRY(resident_budget_charge(t->budget, bytes, t->error));
  void *values = fp8_arena_alloc(t->plan->arena, bytes, 1);
  if (!values) return fp8_fail_memory(t->error);
  if (tensor->dtype == FP8D_E8M0)
    memset(values, (int)(fp8_bits(value) >> 23), (size_t)count);
  else if (tensor->dtype == FP8D_E4M3FN)
    memset(values, fp8_encode(value, fp8_format_of(FP8D_E4M3FN), true), (size_t)count);
  else
    for (int64_t i = 0; i < count; i++) ((float *)values)[i] = value;
  const fp8d_tensor constant = fp8_vector(tensor->dtype, count, values);
  return resident_group_copy(t, &constant, tensor);
}

fp8d_status resident_group_writes(resident_transaction *t, resident_storage *storage) {
  if (storage->groups_serial == t->groups_serial) FP8_TRY(resident_groups_flush(t));
  storage->groups_serial = t->groups_serial;
  return FP8D_OK;
}

fp8d_status resident_groups_flush(resident_transaction *t) {
  for (resident_phase phase = RESIDENT_WIDEN; phase <= RESIDENT_LAST; phase++)
    for (size_t i = 0; i < t->group_count; i++)
      if (t->groups[i]->phase == phase) FP8_TRY(fp8_plan_add(t->plan, &t->groups[i]->op, t->error));
  t->group_count = 0;
  t->groups_serial = ++t->state->serial;
  return FP8D_OK;
}
