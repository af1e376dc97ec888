#include "core/expand.h"

enum { TEMP_ALIGNMENT = 16 };

fp8d_status fp8_emit(fp8_expansion *to, const fp8d_op *primitive) {
  fp8_plan *plan = to->plan;
  if (primitive->x.count == 0) return FP8D_OK;
  if (plan->count == plan->capacity) {
    const size_t capacity = plan->capacity ? 2 * plan->capacity : 4;
    fp8d_op *steps = fp8_arena_alloc(plan->arena, capacity, sizeof *steps);
    if (!steps) return fp8_fail_memory(to->error);
    if (plan->count) memcpy(steps, plan->steps, plan->count * sizeof *steps);
    plan->steps = steps;
    plan->capacity = capacity;
  }
  plan->steps[plan->count++] = *primitive;
  return FP8D_OK;
}

fp8d_status fp8_emit_zero(fp8_expansion *to, const fp8d_op *parent, fp8d_list list) {
  const fp8d_op zero = fp8_child_op(parent, FP8D_OP_ZERO, list);
  return fp8_emit(to, &zero);
}

fp8d_status fp8_plan_add(fp8_plan *plan, const fp8d_op *op, fp8d_error *error) {
  FP8_TRY(fp8_op_validate(op, plan->arena, error));
  fp8_expansion to = {plan, error};
  const fp8_op_info *info = fp8_op_info_of(op->kind);
  return info->expand ? info->expand(op, &to) : fp8_emit(&to, op);
}

fp8d_status fp8_plan_scratch(fp8_plan *plan, fp8d_tensor *tensor, fp8d_error *error) {
  const size_t bytes = (size_t)fp8_tensor_bytes(tensor);
  tensor->part = FP8D_PART_DATA;
  if (plan->scratch.alloc) {
    tensor->place = plan->scratch.place;
    return plan->scratch.alloc(plan->scratch.context, bytes, &tensor->data, error);
  }
  tensor->place = FP8D_HOST;
  tensor->data = fp8_arena_alloc(plan->arena, bytes, 1);
  return tensor->data ? FP8D_OK : fp8_fail_memory(error);
}

fp8d_tensor *fp8_new_list(fp8_expansion *to, size_t count, fp8d_list *list) {
  fp8d_tensor *tensors = fp8_arena_alloc(to->plan->arena, count, sizeof *tensors);
  *list = (fp8d_list){tensors, count};
  return tensors;
}

fp8d_status fp8_new_zeros(fp8_expansion *to, fp8d_dtype dtype, int64_t elements, fp8d_list *list) {
  fp8d_tensor *zeros = fp8_new_list(to, 1, list);
  if (!zeros) return fp8_fail_memory(to->error);
  *zeros = fp8_vector(dtype, elements, NULL);
  FP8_TRY(fp8_plan_scratch(to->plan, zeros, to->error));
  return fp8_emit(to, &FP8D_OP(FP8D_OP_ZERO, .x = *list));
}

fp8d_status fp8_select(fp8_expansion *to, const fp8d_op *op,
                       bool (*wanted)(const fp8d_op *op, size_t index), bool answer,
                       fp8d_op *selection) {
  uint32_t *indices = fp8_arena_alloc(to->plan->arena, op->x.count, sizeof *indices);
  if (!indices) return fp8_fail_memory(to->error);
  size_t count = 0;
  for (size_t i = 0; i < op->x.count; i++)
    if (wanted(op, i) == answer) indices[count++] = (uint32_t)i;
  *selection = *op;
  if (count == op->x.count) return FP8D_OK;

  const fp8_op_info *info = fp8_op_info_of(op->kind);
  for (const fp8_operand *operand = info->operands; operand < info->operands + info->operand_count;
       operand++) {
    fp8d_list *list = fp8_op_list(selection, operand->role);
    if (!list->count || operand->form == FP8_FORM_ONE) continue;
    fp8d_tensor *tensors = fp8_new_list(to, count, list);
    if (!tensors) return fp8_fail_memory(to->error);
    for (size_t i = 0; i < count; i++) tensors[i] = fp8_operand_entry(op, operand, indices[i]);
  }
  return FP8D_OK;
}

/* A temporary is as large as the largest shape that the batch gives it. */
typedef struct temps {
  int64_t *bytes; /* by number: first its size, then its offset */
  uint32_t count;
  fp8d_tensor memory;
} temps;

static void count_temp(temps *all, fp8d_tensor *tensor) {
  if (tensor->temp >= all->count) all->count = tensor->temp + 1;
}

static void measure_temp(temps *all, fp8d_tensor *tensor) {
  const int64_t bytes = fp8_whole_bytes(tensor);
  all->bytes[tensor->temp] = fp8_max(all->bytes[tensor->temp], bytes);
}

static void bind_temp(temps *all, fp8d_tensor *tensor) {
  tensor->place = all->memory.place;
  tensor->data = (char *)all->memory.data + all->bytes[tensor->temp] +
                 fp8_byte_range(fp8_dtype_bits(tensor->dtype), fp8_tensor_range(tensor)).first;
}

static void visit_temps(fp8d_op *ops, size_t count, temps *all,
                        void (*visit)(temps *all, fp8d_tensor *tensor)) {
  for (fp8d_op *op = ops; op < ops + count; op++) {
    for (fp8_role role = 0; role < FP8_ROLE_COUNT; role++) {
      const fp8d_list *list = fp8_op_list(op, role);
      for (size_t i = 0; i < list->count; i++)
        if (list->tensors[i].place == FP8D_TEMP) visit(all, (fp8d_tensor *)&list->tensors[i]);
    }
  }
}

fp8d_status fp8_plan_bind_temps(fp8_plan *plan, const fp8d_op *ops, size_t count,
                                const fp8d_op **bound, fp8d_error *error) {
  temps all = {0};
  *bound = ops;
  visit_temps((fp8d_op *)ops, count, &all, count_temp);
  if (all.count == 0) return FP8D_OK;

  fp8d_op *copies = fp8_ops_copy(ops, count, plan->arena);
  all.bytes = fp8_arena_alloc(plan->arena, all.count, sizeof *all.bytes);
  if (!copies || !all.bytes) return fp8_fail_memory(error);
  memset(all.bytes, 0, all.count * sizeof *all.bytes);
  visit_temps(copies, count, &all, measure_temp);
  int64_t total = 0;
  for (uint32_t i = 0; i < all.count; i++) {
    const int64_t bytes = fp8_ceil_div(all.bytes[i], TEMP_ALIGNMENT) * TEMP_ALIGNMENT;
    all.bytes[i] = total;
    total += bytes;
    if (total > FP8_MAX_ELEMENTS)
      return fp8_fail(error, FP8D_LIMIT, "the temporaries are past the limit of 2^48 bytes");
  }

  fp8_expansion to = {plan, error};
  fp8d_list memory;
  FP8_TRY(fp8_new_zeros(&to, FP8D_U8, total, &memory));
  all.memory = memory.tensors[0];
  visit_temps(copies, count, &all, bind_temp);
  *bound = copies;
  return FP8D_OK;
}

fp8d_status fp8_plan_compile(fp8_plan *plan, const fp8d_op *ops, size_t count,
                             const fp8_batch_summary *summary, fp8d_error *error) {
  plan->first_steps = fp8_arena_alloc(plan->arena, count + 1, sizeof *plan->first_steps);
  if (!plan->first_steps) return fp8_fail_memory(error);
  if (summary->has[FP8D_TEMP]) FP8_TRY(fp8_plan_bind_temps(plan, ops, count, &ops, error));
  for (size_t i = 0; i < count; i++) {
    plan->first_steps[i] = plan->count;
    const fp8d_status status = fp8_plan_add(plan, &ops[i], error);
    if (status == FP8D_OK) continue;
    fp8_error_name_op(error, ops, i);
    return status;
  }
  plan->first_steps[count] = plan->count;
  return FP8D_OK;
}

/* Only the step of the operation's own kind uses its scalars. */
bool fp8_plan_bind_scalars(fp8_plan *plan, const fp8d_op *ops, size_t count) {
  bool has_changed = false;
  for (size_t i = 0; i < count; i++)
    for (size_t step = plan->first_steps[i]; step < plan->first_steps[i + 1]; step++)
      if (plan->steps[step].kind == ops[i].kind)
        has_changed |= fp8_op_copy_scalars(&plan->steps[step], &ops[i]);
  return has_changed;
}
