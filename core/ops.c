#include "core/ops.h"

const char *fp8_role_name(fp8_role role) {
  static const char *const names[] = {
#define X(NAME, field) #field,
      FP8_ROLES(X)
#undef X
  };
  return names[role];
}

const fp8_operand *fp8_operand_of(fp8d_op_kind kind, fp8_role role) {
  const fp8_op_info *info = fp8_op_info_of(kind);
  for (size_t i = 0; i < info->operand_count; i++)
    if (info->operands[i].role == role) return &info->operands[i];
  return NULL;
}

/* A resident FP8 weight keeps its own scales and transpose, whatever dtype its descriptor has. */
static bool has_resident_weight(const fp8d_op *op, size_t index) {
  return op->kind == FP8D_OP_ADAM && index < op->out.count &&
         op->out.tensors[index].place == FP8D_RESIDENT;
}

/* Whether some elements of an output may be left as they are. */
static bool is_written_in_part(const fp8d_op *op, const fp8_operand *operand) {
  if (operand->cleared ||
      (operand->form != FP8_FORM_TILED && operand->form != FP8_FORM_TRANSPOSED &&
       operand->form != FP8_FORM_TRANSPOSED_TILED))
    return false;
  for (size_t i = 0; i < op->x.count; i++)
    if (op->x.tensors[i].is_shard || fp8_operand_ignored(op, operand, i) ||
        has_resident_weight(op, i))
      return true;
  return op->x.count == 0;
}

uint8_t fp8_operand_access(const fp8d_op *op, const fp8_operand *operand) {
  const uint8_t access = fp8_operand_access_by_options(op, operand);
  const bool cleared = operand->cleared && !(op->options & FP8D_ACCUMULATE);
  if (access != FP8_WRITE && !cleared) return access;
  return op->skip.count || is_written_in_part(op, operand) ? FP8_UPDATE : FP8_WRITE;
}

fp8d_tensor fp8_operand_entry(const fp8d_op *op, const fp8_operand *operand, size_t index) {
  const fp8d_list *list = fp8_op_list(op, operand->role);
  if (list->count > 1) return list->tensors[index];
  const fp8d_tensor *only = list->tensors;
  const fp8_range held = fp8_tensor_range(only);
  if (op->x.count <= 1 || held.count == 1) return *only;
  const int64_t width = fp8_operand_width(operand);
  return fp8_tensor_narrow(only, (fp8_range){held.first + (int64_t)index * width, width});
}

bool fp8_op_uses_state(const fp8d_op *op) {
  if (!fp8_op_info_of(op->kind)->computes || op->recipe) return true;
  for (fp8_role role = 0; role < FP8_ROLE_COUNT; role++) {
    const fp8d_list *list = fp8_op_list(op, role);
    for (size_t i = 0; i < list->count; i++)
      if (list->tensors[i].place == FP8D_RESIDENT) return true;
  }
  return false;
}

static bool copy_name(const char **name, fp8_arena *arena) {
  if (!*name) return true;
  *name = fp8_arena_copy(arena, *name, strlen(*name) + 1, 1);
  return *name != NULL;
}

static bool copy_list(fp8d_list *list, fp8_arena *arena) {
  if (!list->count) return true;
  fp8d_tensor *tensors = fp8_arena_copy(arena, list->tensors, list->count, sizeof *tensors);
  if (!tensors) return false;
  list->tensors = tensors;
  for (size_t i = 0; i < list->count; i++)
    if (tensors[i].place == FP8D_RESIDENT && !copy_name(&tensors[i].name, arena)) return false;
  return true;
}

fp8d_op *fp8_ops_copy(const fp8d_op *ops, size_t count, fp8_arena *arena) {
  fp8d_op *copies = fp8_arena_copy(arena, ops, count, sizeof *ops);
  for (size_t i = 0; copies && i < count; i++) {
    if (!copy_name(&copies[i].recipe, arena) || !copy_name(&copies[i].after, arena)) return NULL;
    for (fp8_role role = 0; role < FP8_ROLE_COUNT; role++)
      if (!copy_list(fp8_op_list(&copies[i], role), arena)) return NULL;
  }
  return copies;
}

fp8_input_sizes fp8_input_sizes_of(const fp8d_op *ops, size_t count) {
  fp8_input_sizes sizes = {{0}};
  for (const fp8d_op *op = ops; op < ops + count; op++) {
    int64_t bytes = 0;
    for (size_t i = 0; i < op->x.count; i++)
      bytes = fp8_min(bytes + fp8_tensor_bytes(&op->x.tensors[i]), (int64_t)1 << 60);
    sizes.bytes[op->kind] = fp8_max(sizes.bytes[op->kind], bytes);
  }
  return sizes;
}
