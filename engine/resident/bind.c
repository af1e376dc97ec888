/* From names to pointers. */
#include "engine/resident/transaction.h"

typedef struct target {
  resident_storage *storage;
  resident_view *view; /* if it is a view's data */
  fp8d_tensor tensor;
} target;

static fp8d_status find_recipe_part(resident_transaction *t, const fp8d_tensor *given,
                                    target *found) {
  FP8_TRY(resident_find_recipe(t, given->name, &found->storage));
  const resident_storage *recipe = found->storage;
  found->tensor = given->part == FP8D_PART_HISTORY ? recipe->data->tensor : recipe->scale->tensor;
  if (given->part == FP8D_PART_AMAX) found->tensor.data = recipe->data->tensor.data;
  return FP8D_OK;
}

static fp8d_status find_part(resident_transaction *t, const fp8d_tensor *given, bool write,
                             target *found) {
  if (given->part == FP8D_PART_AMAX || given->part == FP8D_PART_HISTORY)
    return find_recipe_part(t, given, found);
  resident_view *view;
  const fp8d_status status = resident_find_tensor(t, given->name, &view);
  if (status == FP8D_INVALID && given->part == FP8D_PART_SCALE) {
    t->error->status = FP8D_OK;
    return find_recipe_part(t, given, found);
  }
  FP8_TRY(status);
  resident_storage *storage = found->storage = view->storage;
  if (given->part == FP8D_PART_DATA || given->part == FP8D_PART_STORAGE) {
    found->view = given->part == FP8D_PART_DATA ? view : &storage->whole;
    found->tensor = found->view->tensor;
    return FP8D_OK;
  }
  if (!view->scaled) return fp8_fail(t->error, FP8D_INVALID, "it has no scales");
  if (write)
    return fp8_fail(t->error, FP8D_INVALID, "a tensor's scales change only together with its data");
  if (given->part == FP8D_PART_SCALE && !storage->scale)
    return fp8_fail(t->error, FP8D_INVALID, "an e2m1 tensor keeps only scale_inv");
  found->tensor = resident_view_scales(view, given->part == FP8D_PART_SCALE ? storage->scale
                                                                            : storage->scale_inv);
  return FP8D_OK;
}

static fp8d_status bind_tensor(resident_transaction *t, fp8d_tensor *tensor, bool write,
                               resident_view **view) {
  target found = {0};
  FP8_TRY(find_part(t, tensor, write, &found));
  const fp8d_tensor *stored = &found.tensor;
  if (tensor->dtype && (tensor->dtype != stored->dtype || !fp8_shape_fits(tensor, stored)))
    return fp8_fail(t->error, FP8D_INVALID, "it is %s %s, not %s %s",
                    fp8d_dtype_name(stored->dtype), fp8_shape_of(stored).text,
                    fp8d_dtype_name(tensor->dtype), fp8_shape_of(tensor).text);
  if (tensor->is_shard && tensor->first + tensor->count > fp8_tensor_elements(stored))
    return fp8_fail(t->error, FP8D_INVALID, "the shard lies outside its shape %s",
                    fp8_shape_of(stored).text);
  const bool sets_scales = write && tensor->part != FP8D_PART_AMAX;
  *tensor = tensor->is_shard ? fp8_tensor_narrow(stored, fp8_tensor_range(tensor)) : *stored;
  if (fp8_is_fp4(tensor->dtype)) FP8_TRY(fp8_check_pairs(tensor, t->error));
  *view = found.view;
  FP8_TRY(resident_claim_hold(t, found.storage, write ? RESIDENT_TO_WRITE : RESIDENT_TO_READ));
  if (sets_scales) found.storage->is_fresh = false;
  return FP8D_OK;
}

static fp8d_status bind_list(resident_transaction *t, const fp8_operand *operand,
                             resident_bound *bound) {
  fp8d_list *list = fp8_op_list(&bound->op, operand->role);
  size_t first = 0;
  while (first < list->count && list->tensors[first].place != FP8D_RESIDENT) first++;
  if (first == list->count) return FP8D_OK;

  fp8d_tensor *tensors =
      fp8_arena_copy(t->plan->arena, list->tensors, list->count, sizeof *tensors);
  resident_view **views = fp8_arena_alloc(t->plan->arena, list->count, sizeof(resident_view *));
  if (!tensors || !views) return fp8_fail_memory(t->error);
  list->tensors = tensors;
  bound->views[operand->role] = views;
  const bool write = fp8_operand_access(bound->given, operand) & FP8_WRITE;
  for (size_t i = 0; i < list->count; i++) {
    views[i] = NULL;
    if (tensors[i].place != FP8D_RESIDENT) continue;
    const fp8d_status status = bind_tensor(t, &tensors[i], write, &views[i]);
    if (status) fp8_error_name_tensor(t->error, bound->given, operand->role, i);
    FP8_TRY(status);
  }
  return FP8D_OK;
}

fp8d_status resident_bind(resident_transaction *t, const fp8d_op *op, resident_bound *bound) {
  *bound = (resident_bound){.op = *op, .given = op};
  const fp8_op_info *info = fp8_op_info_of(op->kind);
  for (size_t i = 0; i < info->operand_count; i++) FP8_TRY(bind_list(t, &info->operands[i], bound));
  return FP8D_OK;
}

fp8d_status resident_for_each(resident_transaction *t, const resident_bound *bound, fp8_role role,
                              resident_each *each) {
  for (size_t i = 0; i < fp8_op_list(bound->given, role)->count; i++) {
    const fp8d_status status = each(t, bound, i);
    if (status) fp8_error_name_tensor(t->error, bound->given, role, i);
    FP8_TRY(status);
  }
  return FP8D_OK;
}

fp8d_status resident_check_paired(const fp8d_op *op, fp8_role role, fp8d_error *error) {
  const size_t count = fp8_op_list(op, role)->count;
  if (count == op->x.count) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID, "%s has %zu tensors, but x has %zu", fp8_role_name(role),
                  count, op->x.count);
}

fp8d_status resident_check_whole(const fp8d_tensor *tensor, fp8d_error *error) {
  if (!tensor->is_shard && tensor->part == FP8D_PART_DATA) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID, "it must be a whole tensor, not a shard or a part");
}
