/* Operations that compute, with resident operands or a recipe. */
#include "engine/resident/transaction.h"

/* Points `list` at the entry of one of the bound operation's lists, if it has that list. */
static void take_entry(const resident_bound *bound, fp8_role role, size_t index, fp8d_tensor *entry,
                       fp8d_op *into) {
  if (!fp8_op_list(&bound->op, role)->count) return;
  *entry = fp8_operand_entry(&bound->op, fp8_operand_of(bound->op.kind, role), index);
  if (!fp8_tensor_is_none(entry)) *fp8_op_list(into, role) = (fp8d_list){entry, 1};
}

/* A resident tensor is cast by its own settings, so the operation may at most repeat them. */
static fp8d_status check_own_settings(const fp8d_op *op, const fp8_scheme *scheme,
                                      fp8d_error *error) {
  fp8d_op own = FP8D_OP(FP8D_OP_QUANTIZE);
  fp8_scheme_to_op(scheme, &own);
  fp8_settings others =
      op->options & (FP8D_POW2 | FP8D_MX_FLOOR | FP8D_NO_SATURATE | FP8D_SEARCH) & ~own.options;
  if (op->epsilon != 0 && op->epsilon != own.epsilon) others |= FP8_SETTING(EPSILON);
  if (!fp8_tile_is_tensor(op->tile) && !fp8_same_tile(op->tile, own.tile))
    others |= FP8_SETTING(TILE);
  if (!others) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID,
                  "%s has no effect on a resident FP8 tensor, which keeps what it was created with",
                  fp8_setting_name(others));
}

static fp8d_status store_one(resident_transaction *t, const resident_bound *bound, size_t index) {
  const resident_view *view = resident_scaled_view(bound, FP8_OUT, index);
  if (!view) return FP8D_OK;
  const fp8d_op *op = &bound->op;
  /* With scale_inv, the settings are for Adam's other FP8 weights. */
  if (!op->scale_inv.count)
    FP8_TRY(check_own_settings(op, &view->storage->settings.scheme, t->error));
  fp8d_op request = {.x = {&op->x.tensors[index], 1},
                     .out = {&op->out.tensors[index], 1},
                     .flag = op->flag,
                     .skip = op->skip,
                     .options = op->options,
                     .recipe = op->recipe,
                     .slot = op->recipe ? op->slot + (int64_t)index : 0};
  fp8d_tensor entries[5];
  if (fp8_tile_is_tensor(op->tile)) take_entry(bound, FP8_SCALE, index, &entries[0], &request);
  take_entry(bound, FP8_STATS, index, &entries[1], &request);
  if (op->kind != FP8D_OP_ADAM) take_entry(bound, FP8_AMAX, index, &entries[2], &request);
  if (op->kind != FP8D_OP_ADAM) take_entry(bound, FP8_SEED, index, &entries[3], &request);
  if (op->kind != FP8D_OP_ADAM) take_entry(bound, FP8_GLOBAL_AMAX, index, &entries[4], &request);
  return resident_cast_into(t, view, request);
}

static fp8d_status load_one(resident_transaction *t, const resident_bound *bound, size_t index) {
  const fp8d_op *op = &bound->op;
  const resident_view *view = resident_scaled_view(bound, FP8_X, index);
  FP8_TRY(check_own_settings(op, &view->storage->settings.scheme, t->error));
  return resident_cast_from(t, view, &op->x.tensors[index], &op->out.tensors[index], op->skip);
}

static size_t count_scaled(const resident_bound *bound, fp8_role role) {
  size_t count = 0;
  for (size_t i = 0; bound->views[role] && i < fp8_op_list(&bound->op, role)->count; i++)
    count += resident_scaled_view(bound, role, i) != NULL;
  return count;
}

/* Whether take_entry can take from the list. The cast checks what it takes. */
static fp8d_status check_scalars(const fp8d_op *op, fp8_role role, fp8d_error *error) {
  const fp8d_list *list = fp8_op_list(op, role);
  if (list->count != 1) return list->count ? resident_check_paired(op, role, error) : FP8D_OK;
  const int64_t held = fp8_tensor_range(list->tensors).count;
  if (held == 1 || held == (int64_t)op->x.count) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID, "%s needs one element, or one for each tensor",
                  fp8_role_name(role));
}

/* Validates an operation whose FP8 tensors bring their scales, with a stand-in for those. */
static fp8d_status validate_own_scales(resident_transaction *t, const resident_bound *bound,
                                       fp8_role fp8, fp8_role scales) {
  fp8d_op op = bound->op;
  if (count_scaled(bound, fp8) != fp8_op_list(&op, fp8)->count)
    return fp8_fail(t->error, FP8D_INVALID, "%s mixes resident FP8 tensors with others",
                    fp8_role_name(fp8));
  if (op.scale_inv.count || op.scale_out.count || op.transposed.count ||
      op.transposed_scale_inv.count || op.global_scale_inv.count ||
      (op.scale.count && !fp8_tile_is_tensor(op.tile)))
    return fp8_fail(t->error, FP8D_INVALID,
                    "a resident FP8 tensor keeps its own tile, scales and transpose");
  static const float one = 1;
  const fp8d_tensor stand_in = fp8_vector(FP8D_F32, 1, &one);
  if (!op.scale.count) *fp8_op_list(&op, scales) = (fp8d_list){&stand_in, 1};
  op.tile = (fp8d_tile)FP8D_TILE_TENSOR;
  FP8_TRY(check_scalars(&op, FP8_GLOBAL_AMAX, t->error));
  op.global_amax = (fp8d_list){0};
  return fp8_op_validate(&op, t->plan->arena, t->error);
}

/* Any write to the bytes of a tensor with a kept transpose is followed by its transposition. */
static fp8d_status refresh_transposes(resident_transaction *t, const resident_bound *bound) {
  const fp8_op_info *info = fp8_op_info_of(bound->op.kind);
  for (size_t i = 0; i < info->operand_count; i++) {
    const fp8_role role = info->operands[i].role;
    const fp8d_list *list = fp8_op_list(&bound->op, role);
    if (!bound->views[role] || !(fp8_operand_access(&bound->op, &info->operands[i]) & FP8_WRITE))
      continue;
    for (size_t j = 0; j < list->count; j++) {
      const resident_view *view = bound->views[role][j];
      if (!view || !view->storage->transposed) continue;
      FP8_TRY(resident_group_writes(t, view->storage));
      FP8_TRY(resident_refresh_transpose(t, view->storage, &list->tensors[j]));
    }
  }
  return FP8D_OK;
}

static fp8d_status plan_plain(resident_transaction *t, fp8d_op op) {
  if (op.recipe) {
    resident_storage *recipe;
    FP8_TRY(resident_find_recipe(t, op.recipe, &recipe));
    FP8_TRY(resident_recipe_check_rule(&op, recipe, t->error));
    FP8_TRY(resident_recipe_apply(t, &op));
  }
  return fp8_plan_add(t->plan, &op, t->error);
}

/* Adam runs without its resident FP8 weights, which are then cast from the master weights. */
static fp8d_status plan_adam(resident_transaction *t, const resident_bound *bound) {
  fp8d_op adam = bound->op;
  FP8_TRY(resident_check_paired(&adam, FP8_OUT, t->error));
  fp8d_tensor *out = fp8_arena_copy(t->plan->arena, adam.out.tensors, adam.out.count, sizeof *out);
  if (!out) return fp8_fail_memory(t->error);
  adam.out.tensors = out;
  for (size_t i = 0; i < adam.out.count; i++) {
    if (!resident_scaled_view(bound, FP8_OUT, i)) continue;
    const fp8d_status status = fp8_check_like(&out[i], &adam.x.tensors[i], t->error);
    if (status) fp8_error_name_tensor(t->error, bound->given, FP8_OUT, i);
    FP8_TRY(status);
    out[i] = (fp8d_tensor){0};
  }
  FP8_TRY(plan_plain(t, adam));
  FP8_TRY(fp8_op_check_overlaps(&bound->op, t->plan->arena, t->error));
  return resident_for_each(t, bound, FP8_OUT, store_one);
}

static fp8d_status plan_bound(resident_transaction *t, resident_bound *bound) {
  const fp8d_op *op = &bound->op;
  const bool stores = count_scaled(bound, FP8_OUT) > 0;
  if (op->kind == FP8D_OP_QUANTIZE && stores) {
    FP8_TRY(validate_own_scales(t, bound, FP8_OUT, FP8_SCALE));
    FP8_TRY(resident_for_each(t, bound, FP8_OUT, store_one));
  } else if (op->kind == FP8D_OP_ADAM && stores) {
    FP8_TRY(plan_adam(t, bound));
  } else if (op->kind == FP8D_OP_DEQUANTIZE && !op->scale_inv.count && count_scaled(bound, FP8_X)) {
    FP8_TRY(validate_own_scales(t, bound, FP8_X, FP8_SCALE_INV));
    FP8_TRY(resident_for_each(t, bound, FP8_X, load_one));
  } else {
    FP8_TRY(plan_plain(t, *op));
  }
  /* The cast has written the transposes of its own outputs. */
  const bool cast = stores && (op->kind == FP8D_OP_QUANTIZE || op->kind == FP8D_OP_ADAM);
  for (size_t i = 0; cast && i < op->out.count; i++)
    if (resident_scaled_view(bound, FP8_OUT, i)) bound->views[FP8_OUT][i] = NULL;
  FP8_TRY(refresh_transposes(t, bound));
  return resident_groups_flush(t);
}

static fp8d_status bind_and_plan(resident_transaction *t, const fp8d_op *op) {
  resident_bound bound;
  FP8_TRY(resident_bind(t, op, &bound));
  FP8_TRY(fp8_op_check_settings(&bound.op, t->error)); /* now that every dtype is known */
  return plan_bound(t, &bound);
}

/* Either side of a conversion may bring its own scales, so its halves are planned apart. */
static fp8d_status plan_convert(resident_transaction *t, const fp8d_op *op) {
  resident_bound source;
  fp8d_op widen =
      FP8D_OP(FP8D_OP_DEQUANTIZE, .x = op->x, .scale_inv = op->unscale, .tile = op->x_tile);
  FP8_TRY(resident_bind(t, &widen, &source));
  fp8d_tensor *floats =
      fp8_arena_copy(t->plan->arena, source.op.x.tensors, op->x.count, sizeof *floats);
  if (!floats) return fp8_fail_memory(t->error);
  for (size_t i = 0; i < op->x.count; i++) {
    floats[i].dtype = FP8D_F32;
    FP8_TRY(fp8_plan_scratch(t->plan, &floats[i], t->error));
  }
  source.op.out = (fp8d_list){floats, op->x.count};
  FP8_TRY(plan_bound(t, &source));

  fp8d_op quantize = *op;
  quantize.kind = FP8D_OP_QUANTIZE;
  quantize.x = source.op.out;
  quantize.unscale = (fp8d_list){0};
  quantize.x_tile = (fp8d_tile){0};
  return bind_and_plan(t, &quantize);
}

fp8d_status resident_plan_compute(resident_transaction *t, const fp8d_op *op) {
  if (op->recipe && (op->slot < 0 || op->slot > FP8_MAX_ELEMENTS))
    return fp8_fail(t->error, FP8D_INVALID, "there is no slot %lld", (long long)op->slot);
  return op->kind == FP8D_OP_CONVERT ? plan_convert(t, op) : bind_and_plan(t, op);
}
