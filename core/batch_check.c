/* The first level of validation: what needs no state. */
#include "core/validate.h"

void fp8_error_name_op(fp8d_error *error, const fp8d_op *ops, size_t index) {
  const fp8_op_info *info = fp8_op_info_of(ops[index].kind);
  fp8_error_prefix(error, "operation %zu (%s)", index, info ? info->name : "unknown");
}

void fp8_error_name_tensor(fp8d_error *error, const fp8d_op *op, fp8_role role, size_t index) {
  const fp8d_list *list = fp8_op_list(op, role);
  const fp8d_tensor *tensor = &list->tensors[list->count > 1 ? index : 0];
  if (tensor->place == FP8D_RESIDENT && fp8_name_check(tensor->name, NULL) == FP8D_OK)
    fp8_error_prefix(error, "%s[%zu] '%s'", fp8_role_name(role), index, tensor->name);
  else
    fp8_error_prefix(error, "%s[%zu]", fp8_role_name(role), index);
}

/* The bytes of a whole matrix or vector at a pointer, which most tensors are and which passes
 * fp8_tensor_check; 0 for anything else. */
static inline int64_t ordinary_bytes(const fp8d_tensor *tensor) {
  if (tensor->place > FP8D_DEVICE || tensor->part || tensor->is_shard || !tensor->data ||
      (uint32_t)tensor->rank > 2 || fp8_is_fp4(tensor->dtype))
    return 0;
  const uint64_t rows = tensor->rank > 0 ? (uint64_t)tensor->shape[0] : 1;
  const uint64_t cols = tensor->rank > 1 ? (uint64_t)tensor->shape[1] : 1;
  return (rows | cols) >> 24 ? 0 : (int64_t)(rows * cols) * fp8_dtype_bytes(tensor->dtype);
}

static fp8d_status check_tensor(const fp8_operand *operand, const fp8d_tensor *tensor,
                                int64_t *bytes, fp8d_error *error) {
  if (fp8_tensor_is_none(tensor) && (operand->dtypes & 1) && tensor->rank == 0 && !tensor->is_shard)
    return FP8D_OK;
  FP8_TRY(fp8_tensor_check(tensor, error));
  if (operand->form == FP8_FORM_BY_STATE && tensor->place != FP8D_RESIDENT)
    return fp8_fail(error, FP8D_INVALID, "it must be a resident tensor");
  /* All of a temporary is made and zeroed, however small the shard. */
  *bytes = tensor->place == FP8D_TEMP ? fp8_whole_bytes(tensor) : fp8_tensor_bytes(tensor);
  return FP8D_OK;
}

static fp8d_status check_list(const fp8d_op *op, const fp8_operand *operand,
                              fp8_batch_summary *summary, fp8d_error *error) {
  const fp8d_list *list = fp8_op_list(op, operand->role);
  if (list->count > FP8_MAX_TENSORS - summary->tensors)
    return fp8_fail(error, FP8D_LIMIT, "the batch is past the limit of %zu tensors per batch",
                    FP8_MAX_TENSORS);
  if (!list->tensors)
    return fp8_fail(error, FP8D_INVALID, "%s is NULL but has a count",
                    fp8_role_name(operand->role));
  summary->tensors += list->count;
  summary->in_place |= operand->access == FP8_UPDATE;
  for (size_t i = 0; i < list->count; i++) {
    const fp8d_tensor *tensor = &list->tensors[i];
    int64_t bytes = operand->form == FP8_FORM_BY_STATE ? 0 : ordinary_bytes(tensor);
    const fp8d_status status = bytes ? FP8D_OK : check_tensor(operand, tensor, &bytes, error);
    if (status) {
      fp8_error_name_tensor(error, op, operand->role, i);
      return status;
    }
    summary->has[tensor->place] = true;
    summary->changes_state |= tensor->place == FP8D_RESIDENT && operand->access & FP8_WRITE;
    /* Capped far above any memory, so that sums of these cannot overflow. */
    summary->bytes[tensor->place] =
        fp8_min(summary->bytes[tensor->place] + bytes, (int64_t)1 << 60);
  }
  return FP8D_OK;
}

static bool overwrites_x(const fp8d_op *op) {
  for (size_t i = 0; i < op->x.count && i < op->out.count; i++)
    if (op->x.tensors[i].data == op->out.tensors[i].data) return true;
  return false;
}

/* Whether it means the same on state of any age. */
static bool is_harmless(fp8d_op_kind kind) {
  return kind == FP8D_OP_FREE || kind == FP8D_OP_RECIPE_FREE || kind == FP8D_OP_END_LEASE ||
         kind == FP8D_OP_STATUS || kind == FP8D_OP_RESUME;
}

static fp8d_status check_op(const fp8d_op *op, fp8_batch_summary *summary, fp8d_error *error) {
  const fp8_op_info *info = fp8_op_info_of(op->kind);
  if (!info) return fp8_fail(error, FP8D_UNSUPPORTED, "kind %d is unknown", (int)op->kind);
  if (op->tile.rows < 0 || op->tile.cols < 0 || op->x_tile.rows < 0 || op->x_tile.cols < 0)
    return fp8_fail(error, FP8D_INVALID, "the tile is negative");
  if (op->recipe) FP8_TRY(fp8_name_check(op->recipe, error));
  if (op->after) FP8_TRY(fp8_name_check(op->after, error));

  uint32_t taken = 0;
  for (size_t i = 0; i < info->operand_count; i++) {
    const fp8_operand *operand = &info->operands[i];
    if (operand->internal) continue;
    taken |= 1U << operand->role;
    if (fp8_op_list(op, operand->role)->count) FP8_TRY(check_list(op, operand, summary, error));
  }
  for (fp8_role role = 0; role < FP8_ROLE_COUNT; role++)
    if (fp8_op_list(op, role)->count && !(taken >> role & 1))
      return fp8_fail(error, FP8D_INVALID, "it takes no list %s", fp8_role_name(role));
  FP8_TRY(fp8_op_check_settings(op, error));
  summary->uses_state |= !info->computes || op->recipe || summary->has[FP8D_RESIDENT];
  summary->changes_state |= info->computes ? op->recipe != NULL : !info->keeps_state;
  summary->relies_on_state |=
      info->computes ? op->recipe || summary->has[FP8D_RESIDENT] : !is_harmless(op->kind);
  summary->leases |= (op->options & FP8D_LEASED) != 0;
  summary->describes |= op->kind == FP8D_OP_DESCRIBE;
  summary->in_place |= info->out_may_be_x && overwrites_x(op);
  return FP8D_OK;
}

fp8d_status fp8_batch_check(const fp8d_op *ops, size_t count, fp8_batch_summary *summary,
                            fp8d_error *error) {
  *summary = (fp8_batch_summary){0};
  if (count > FP8_MAX_OPS)
    return fp8_fail(error, FP8D_LIMIT, "the batch is past the limit of %d operations per batch",
                    FP8_MAX_OPS);
  for (size_t i = 0; i < count; i++) {
    fp8d_status status = check_op(&ops[i], summary, error);
    if (!status && fp8_op_info_of(ops[i].kind)->stands_alone && count > 1)
      status = fp8_fail(error, FP8D_INVALID, "it must be alone in its batch");
    if (status) {
      fp8_error_name_op(error, ops, i);
      return status;
    }
  }
  return FP8D_OK;
}
