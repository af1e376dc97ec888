/* The second level of validation: an operation's lists against the table. */
#include "core/validate.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/op_rules.h"
#include "core/swizzle.h"

static fp8d_status refuse_dtype(const fp8_operand *operand, fp8d_dtype dtype, fp8d_error *error) {
  char names[160] = "";
  size_t used = 0;
  for (int other = 1; other < 64; other++)
    if ((operand->dtypes >> other & 1) && fp8_dtype_bytes(other))
      used += (size_t)snprintf(names + used, sizeof names - used, "%s%s", used ? ", " : "",
                               fp8d_dtype_name(other));
  return fp8_fail(error, FP8D_INVALID, "its dtype is %s, but this list takes %s",
                  fp8d_dtype_name(dtype), names);
}

static inline fp8d_status check_holds(const fp8d_tensor *tensor, int64_t wanted,
                                      fp8d_error *error) {
  const int64_t held = fp8_tensor_range(tensor).count;
  if (held == wanted) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID, "it has %" PRId64 " elements, but needs %" PRId64, held,
                  wanted);
}

fp8d_status fp8_check_like(const fp8d_tensor *tensor, const fp8d_tensor *x, fp8d_error *error) {
  if (tensor->is_shard || x->is_shard) return check_holds(tensor, fp8_tensor_range(x).count, error);
  if (fp8_shape_fits(tensor, x)) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID, "it has shape %s, but needs %s", fp8_shape_of(tensor).text,
                  fp8_shape_of(x).text);
}

static fp8d_status check_tiled(const fp8d_tensor *tensor, const fp8d_tensor *x, fp8d_tile tile,
                               fp8d_error *error) {
  fp8d_tensor wanted;
  fp8_scale_shape(x, tile, &wanted);
  if (!fp8_shape_fits(tensor, &wanted)) {
    const fp8_grid grid = fp8_grid_of(x, tile);
    return fp8_fail(error, FP8D_INVALID,
                    "it has shape %s, but %" PRId64 "x%" PRId64 " tiles of %s need %s",
                    fp8_shape_of(tensor).text, grid.tile_rows, grid.tile_cols, fp8_shape_of(x).text,
                    fp8_shape_of(&wanted).text);
  }
  if (!tensor->is_shard) return FP8D_OK;
  const fp8_range tiles = fp8_tensor_tiles(x, tile);
  if (tiles.count == 0 ||
      (tensor->first <= tiles.first && tiles.first + tiles.count <= tensor->first + tensor->count))
    return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID, "its shard must hold scales %" PRId64 " to %" PRId64,
                  tiles.first, tiles.first + tiles.count - 1);
}

static fp8d_status check_transposed(const fp8d_tensor *tensor, fp8d_tensor shape,
                                    fp8d_error *error) {
  if (tensor->is_shard) return fp8_fail(error, FP8D_INVALID, "a transpose cannot be a shard");
  shape.is_shard = false;
  fp8_tensor_transpose_shape(&shape);
  return fp8_check_like(tensor, &shape, error);
}

static fp8d_status check_groups(const fp8d_tensor *tensor, const fp8d_tensor *x,
                                fp8d_error *error) {
  const fp8_range range = fp8_tensor_range(x);
  if (range.first % FP8_MOMENT_GROUP == 0 && range.count % FP8_MOMENT_GROUP == 0)
    return check_holds(tensor, range.count / FP8_MOMENT_GROUP, error);
  return fp8_fail(error, FP8D_INVALID,
                  "x has %" PRId64 " elements from %" PRId64 " on, but needs whole groups of %d",
                  range.count, range.first, FP8_MOMENT_GROUP);
}

/* `scales` are those that the tensor holds in swizzled order. */
static fp8d_status check_swizzled(const fp8d_tensor *tensor, const fp8d_tensor *scales,
                                  int64_t repeat, fp8d_error *error) {
  if (repeat < 0 || repeat > FP8_SWIZZLE_ROWS)
    return fp8_fail(error, FP8D_INVALID, "repeat must be from 0 to %d", FP8_SWIZZLE_ROWS);
  if (tensor->is_shard || scales->is_shard)
    return fp8_fail(error, FP8D_INVALID,
                    "a shard has no swizzled scales: give its rows as a tensor");
  return check_holds(tensor, fp8_swizzled_size(scales, repeat), error);
}

static bool is_swizzled(const fp8d_op *op, const fp8_operand *operand) {
  return operand->role == FP8_SCALE_INV && op->options & FP8D_SWIZZLE;
}

/* With one scale for a tensor, lists of scales are scalars. */
static fp8_form form_in(const fp8d_op *op, const fp8_operand *operand) {
  const bool tiled = operand->form == FP8_FORM_TILED || operand->form == FP8_FORM_TRANSPOSED_TILED;
  return tiled && fp8_tile_is_tensor(fp8_operand_tile(op, operand)) ? FP8_FORM_SCALARS
                                                                    : operand->form;
}

static inline fp8d_status check_entry(const fp8d_op *op, const fp8_operand *operand, fp8_form form,
                                      const fp8d_tensor *tensor, const fp8d_tensor *x,
                                      fp8d_error *error) {
  switch (form) {
  case FP8_FORM_LIKE_X:
    if (tensor == x || (!(tensor->is_shard | x->is_shard) && fp8_same_shape(tensor, x)))
      return FP8D_OK;
    return fp8_check_like(tensor, x, error);
  case FP8_FORM_TILED: {
    if (!is_swizzled(op, operand))
      return check_tiled(tensor, x, fp8_operand_tile(op, operand), error);
    fp8d_tensor scales = *x;
    fp8_scale_shape(x, op->tile, &scales);
    return check_swizzled(tensor, &scales, op->tile.rows, error);
  }
  case FP8_FORM_SWIZZLED: return check_swizzled(tensor, x, op->repeat, error);
  case FP8_FORM_TRANSPOSED: return check_transposed(tensor, *x, error);
  case FP8_FORM_TRANSPOSED_TILED: {
    fp8d_tensor scales = *x;
    fp8_scale_shape(x, op->tile, &scales);
    return check_transposed(tensor, scales, error);
  }
  case FP8_FORM_GROUPS: return check_groups(tensor, x, error);
  case FP8_FORM_SLOTS: return check_holds(tensor, x->rank ? x->shape[x->rank - 1] : 1, error);
  default: return check_holds(tensor, fp8_operand_width(operand), error);
  }
}

/* A list of one tensor that serves all of x. */
static fp8d_status check_single(const fp8d_op *op, const fp8_operand *operand, fp8_form form,
                                const fp8d_tensor *tensor, fp8d_error *error) {
  const bool may_share =
      form == FP8_FORM_SCALARS && (operand->access & FP8_READ) && fp8_operand_width(operand) == 1;
  if (form == FP8_FORM_ONE || (may_share && fp8_tensor_range(tensor).count == 1))
    return check_holds(tensor, 1, error);
  return check_holds(tensor, (int64_t)op->x.count * fp8_operand_width(operand), error);
}

static fp8d_status check_list(const fp8d_op *op, const fp8_operand *operand, fp8d_error *error) {
  const fp8d_list *list = fp8_op_list(op, operand->role);
  const char *name = fp8_role_name(operand->role);
  const fp8_form form = form_in(op, operand);
  if (list->count == 0) {
    if (op->x.count == 0 && form != FP8_FORM_ONE) return FP8D_OK;
    return fp8_fail(error, FP8D_INVALID, "the list %s is missing", name);
  }
  if (is_swizzled(op, operand)) FP8_TRY(fp8_check_swizzled_tile(op->tile, error));
  const bool must_be_single =
      form == FP8_FORM_ONE || (form == FP8_FORM_PACKED && operand->access != FP8_ADD);
  const bool single =
      list->count == 1 && (must_be_single || form == FP8_FORM_SCALARS || form == FP8_FORM_PACKED);
  if (must_be_single && !single)
    return fp8_fail(error, FP8D_INVALID, "%s has %zu tensors, but takes one", name, list->count);
  if (!single && list->count != op->x.count)
    return fp8_fail(error, FP8D_INVALID, "%s has %zu tensors, but x has %zu", name, list->count,
                    op->x.count);

  for (size_t i = 0; i < list->count; i++) {
    const fp8d_tensor *tensor = &list->tensors[i];
    fp8d_status status;
    if (!(operand->dtypes >> tensor->dtype & 1))
      status = refuse_dtype(operand, tensor->dtype, error);
    else if (tensor->dtype == FP8D_DTYPE_UNSET || (!single && fp8_operand_ignored(op, operand, i)))
      continue;
    else if (single)
      status = check_single(op, operand, form, tensor, error);
    else
      status = check_entry(op, operand, form, tensor, &op->x.tensors[i], error);
    if (status) {
      fp8_error_name_tensor(error, op, operand->role, i);
      return status;
    }
  }
  return FP8D_OK;
}

fp8d_status fp8_op_validate(const fp8d_op *op, fp8_arena *arena, fp8d_error *error) {
  const fp8_op_info *info = fp8_op_info_of(op->kind);
  if (info->indivisible && op->x.count != 1)
    return fp8_fail(error, FP8D_INVALID, "x has %zu tensors, but takes one", op->x.count);
  for (const fp8_operand *operand = info->operands; operand < info->operands + info->operand_count;
       operand++)
    if (!operand->optional || fp8_op_list(op, operand->role)->count)
      FP8_TRY(check_list(op, operand, error));
  if (info->check) FP8_TRY(info->check(op, error));
  return fp8_op_check_overlaps(op, arena, error);
}

fp8d_status fp8_op_set_scalars(fp8d_op *op, const fp8d_op *from, fp8d_error *error) {
  fp8d_op changed = *op;
  fp8_op_copy_scalars(&changed, from);
  /* Whoever changes a scalar has not left it out. */
  if (fp8_settings_needed(op->kind)) changed.options |= FP8D_ALLOW_ZERO;
  FP8_TRY(fp8_op_check_settings(&changed, error));
  FP8_TRY(fp8_check_scalars(&changed, error));
  *op = changed;
  return FP8D_OK;
}
