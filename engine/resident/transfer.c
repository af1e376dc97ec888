/* FP8D_OP_WRITE and FP8D_OP_READ. */
#include "engine/resident/transaction.h"

/* Every list has a tensor for each of x, but that single scales may come packed. */
static fp8d_status check_lists(resident_transaction *t, const fp8d_op *op) {
  const fp8_op_info *info = fp8_op_info_of(op->kind);
  for (size_t i = 0; i < info->operand_count; i++) {
    const fp8_operand *operand = &info->operands[i];
    const fp8d_list *list = fp8_op_list(op, operand->role);
    if (operand->form == FP8_FORM_ONE || (operand->optional && !list->count)) continue;
    const bool scales = operand->form == FP8_FORM_SCALARS || operand->form == FP8_FORM_TILED ||
                        operand->form == FP8_FORM_TRANSPOSED_TILED;
    if (scales && list->count == 1 && fp8_tensor_range(list->tensors).count == (int64_t)op->x.count)
      continue;
    FP8_TRY(resident_check_paired(op, operand->role, t->error));
  }
  if (op->flag.count > 1)
    return fp8_fail(t->error, FP8D_INVALID, "flag has %zu tensors, but takes one", op->flag.count);
  const fp8d_tensor *flag = op->flag.tensors;
  if (op->flag.count && (flag->dtype != FP8D_I32 || fp8_tensor_range(flag).count != 1))
    return fp8_fail(t->error, FP8D_INVALID, "flag[0]: it must be one i32");
  return FP8D_OK;
}

static bool entry_of(const resident_bound *bound, fp8_role role, size_t index, fp8d_tensor *entry) {
  if (!fp8_op_list(&bound->op, role)->count) return false;
  *entry = fp8_operand_entry(&bound->op, fp8_operand_of(bound->op.kind, role), index);
  return true;
}

/* Checks the caller's tensor in `role` against the stored one. */
static fp8d_status check_same(resident_transaction *t, fp8_role role, const fp8d_tensor *callers,
                              const fp8d_tensor *stored) {
  fp8d_status status = fp8_check_like(callers, stored, t->error);
  if (!status && callers->dtype != stored->dtype)
    status = fp8_fail(t->error, FP8D_INVALID, "its dtype is %s, but must be %s",
                      fp8d_dtype_name(callers->dtype), fp8d_dtype_name(stored->dtype));
  if (status) fp8_error_prefix(t->error, "%s", fp8_role_name(role));
  return status;
}

/* The scales of the tiles that `codes`, a view or a shard of it, touches. */
static fp8d_tensor scales_of(const resident_view *view, const fp8d_tensor *codes,
                             const resident_buffer *buffer) {
  const fp8d_tensor scales = resident_view_scales(view, buffer);
  if (!codes->is_shard) return scales;
  return fp8_tensor_narrow(&scales, fp8_tensor_tiles(codes, view->storage->settings.scheme.tile));
}

static fp8d_status move_plain(resident_transaction *t, const fp8d_tensor *from,
                              const fp8d_tensor *to, fp8d_list flag) {
  const bool floats = fp8_is_float(from->dtype) && fp8_is_float(to->dtype);
  if (floats && (from->dtype != to->dtype || flag.count))
    return resident_group_add(
        t, RESIDENT_FIRST,
        &FP8D_OP(FP8D_OP_SCALE, .x = {from, 1}, .out = {to, 1}, .flag = flag, .factor = 1));
  if (from->dtype == to->dtype) return resident_group_copy(t, from, to);
  return fp8_fail(t->error, FP8D_INVALID, "%s data cannot become %s here%s",
                  fp8d_dtype_name(from->dtype), fp8d_dtype_name(to->dtype),
                  fp8_is_format(from->dtype) ? ": dequantize or convert it with its scales" : "");
}

static fp8d_status refuse_scale(resident_transaction *t) {
  return fp8_fail(t->error, FP8D_INVALID, "an e2m1 tensor keeps only scale_inv");
}

/* scale = 1 / scale_inv. An E8M0 one is first widened, by dequantizing ones with it. */
static fp8d_status derive_scale(resident_transaction *t, const fp8d_tensor *given,
                                const fp8d_tensor *scale) {
  const int64_t count = fp8_tensor_range(given).count;
  fp8d_tensor inverse = fp8_vector(given->dtype, count, given->data);
  inverse.place = given->place;
  if (given->dtype == FP8D_E8M0) {
    enum { E4M3FN_ONE = 0x38 };
    FP8_TRY(resident_budget_charge(t->budget, (uint64_t)count, t->error));
    void *codes = fp8_arena_alloc(t->plan->arena, (size_t)count, 1);
    if (!codes) return fp8_fail_memory(t->error);
    const fp8d_tensor ones =
        fp8_vector(FP8D_E4M3FN, count, memset(codes, E4M3FN_ONE, (size_t)count));
    fp8d_tensor widened = fp8_vector(FP8D_F32, count, NULL);
    FP8_TRY(fp8_plan_scratch(t->plan, &widened, t->error));
    FP8_TRY(resident_group_add(t, RESIDENT_FIRST,
                               &FP8D_OP(FP8D_OP_DEQUANTIZE, .x = {&ones, 1}, .out = {&widened, 1},
                                        .scale_inv = {&inverse, 1}, .tile = {1, 1})));
    inverse = widened;
  }
  return resident_group_add(t, RESIDENT_SECOND,
                            &FP8D_OP(FP8D_OP_COMPUTE_SCALE, .x = {&inverse, 1},
                                     .scale_inv = {scale, 1}, .options = FP8D_FROM_SCALE));
}

/* The caller's global_scale_inv, which goes with the scale_inv of an nv tensor and of no other. */
static fp8d_status global_scale_of(resident_transaction *t, const resident_bound *bound,
                                   size_t index, const resident_view *view, fp8d_tensor *entry) {
  const resident_buffer *stored = view ? view->storage->global_scale_inv : NULL;
  if (!entry_of(bound, FP8_GLOBAL_SCALE_INV, index, entry))
    return fp8_fail(t->error, FP8D_INVALID, "nv scales need global_scale_inv");
  if (!stored) return fp8_fail(t->error, FP8D_INVALID, "only an nv tensor has a global_scale_inv");
  return check_same(t, FP8_GLOBAL_SCALE_INV, entry, &stored->tensor);
}

static fp8d_status write_scales(resident_transaction *t, const resident_bound *bound,
                                size_t index) {
  const resident_view *view = resident_scaled_view(bound, FP8_OUT, index);
  const fp8d_tensor *out = &bound->op.out.tensors[index];
  fp8d_tensor given;
  if (!view || !fp8_is_format(bound->op.x.tensors[index].dtype) ||
      !entry_of(bound, FP8_SCALE_INV, index, &given))
    return fp8_fail(t->error, FP8D_INVALID,
                    "scales are written as scale_inv, with FP8 codes, to an FP8 tensor");
  const resident_storage *storage = view->storage;
  const fp8d_tensor shard = resident_storage_shard(storage, out);
  if (!fp8_holds_whole_tiles(&shard, storage->settings.scheme.tile))
    return fp8_fail(t->error, FP8D_INVALID, "new scales need a write of whole tiles");

  const fp8d_tensor inverse = scales_of(view, out, storage->scale_inv);
  FP8_TRY(resident_check_written_whole(storage, &shard, t->error));
  FP8_TRY(check_same(t, FP8_SCALE_INV, &given, &inverse));
  FP8_TRY(resident_group_copy(t, &given, &inverse));
  if (storage->global_scale_inv || bound->op.global_scale_inv.count) {
    FP8_TRY(global_scale_of(t, bound, index, view, &given));
    FP8_TRY(resident_group_copy(t, &given, &storage->global_scale_inv->tensor));
  }
  if (!storage->scale) return bound->op.scale.count ? refuse_scale(t) : FP8D_OK;
  const fp8d_tensor scale = scales_of(view, out, storage->scale);
  if (!entry_of(bound, FP8_SCALE, index, &given)) return derive_scale(t, &given, &scale);
  FP8_TRY(check_same(t, FP8_SCALE, &given, &scale));
  return resident_group_copy(t, &given, &scale);
}

static fp8d_status write_one(resident_transaction *t, const resident_bound *bound, size_t index) {
  const fp8d_op *op = &bound->op;
  const fp8d_tensor *x = &op->x.tensors[index];
  const fp8d_tensor *out = &op->out.tensors[index];
  const resident_view *view = bound->views[FP8_OUT][index];
  const bool with_scales = op->scale.count || op->scale_inv.count || op->global_scale_inv.count;
  if (fp8_check_like(x, out, t->error) != FP8D_OK) return check_same(t, FP8_X, x, out);
  if (resident_scaled_view(bound, FP8_X, index))
    return fp8_fail(t->error, FP8D_INVALID, "x is a resident FP8 tensor: clone or convert it");
  if (view && view->scaled && fp8_is_float(x->dtype) && !with_scales)
    return resident_cast_into(t, view, (fp8d_op){.x = {x, 1}, .out = {out, 1}, .flag = op->flag});

  if (with_scales && !view) return fp8_fail(t->error, FP8D_INVALID, "it has no scales");
  if (view) FP8_TRY(resident_group_writes(t, view->storage));
  if (with_scales) FP8_TRY(write_scales(t, bound, index));
  FP8_TRY(move_plain(t, x, out, op->flag));
  if (with_scales) FP8_TRY(resident_refresh_transposed_scales(t, view->storage));
  return view ? resident_refresh_transpose(t, view->storage, out) : FP8D_OK;
}

static fp8d_status write_scales_alone(resident_transaction *t, const resident_bound *bound,
                                      size_t index) {
  const resident_view *view = resident_scaled_view(bound, FP8_OUT, index);
  if (!view) return fp8_fail(t->error, FP8D_INVALID, "it has no scales");
  FP8_TRY(resident_group_writes(t, view->storage));
  FP8_TRY(write_scales(t, bound, index));
  return resident_refresh_transposed_scales(t, view->storage);
}

fp8d_status resident_plan_write(resident_transaction *t, const fp8d_op *op) {
  resident_bound bound;
  FP8_TRY(resident_bind(t, op, &bound));
  const bool scales_alone = !op->x.count && op->scale_inv.count;
  if (scales_alone) bound.op.x = bound.op.out;
  FP8_TRY(check_lists(t, &bound.op));
  if (scales_alone) return resident_for_each(t, &bound, FP8_OUT, write_scales_alone);
  FP8_TRY(fp8_op_check_overlaps(&bound.op, t->plan->arena, t->error));
  FP8_TRY(resident_for_each(t, &bound, FP8_OUT, write_one));
  const resident_view *flag = bound.views[FP8_FLAG] ? bound.views[FP8_FLAG][0] : NULL;
  if (!flag) return FP8D_OK;
  FP8_TRY(resident_group_writes(t, flag->storage));
  return resident_refresh_transpose(t, flag->storage, bound.op.flag.tensors);
}

/* From the kept transpose where it is this view's own, and else computed and not kept. */
static fp8d_status read_transposed(resident_transaction *t, fp8_role role,
                                   const fp8d_tensor *stored, const resident_buffer *kept,
                                   const fp8d_tensor *out) {
  if (stored->is_shard)
    return fp8_fail(t->error, FP8D_INVALID, "a shard has no transpose: make a view of its rows");
  if (fp8_is_fp4(stored->dtype)) return fp8_fail(t->error, FP8D_INVALID, "e2m1 has no transpose");
  fp8d_tensor shape = *stored;
  fp8_tensor_transpose_shape(&shape);
  FP8_TRY(check_same(t, role, out, &shape));
  if (kept) return resident_group_copy(t, &kept->tensor, out);
  /* One element is its own transpose, also as a shard of a packed list. */
  if (fp8_tensor_elements(stored) == 1) return resident_group_copy(t, stored, out);
  return resident_group_add(t, RESIDENT_FIRST,
                            &FP8D_OP(FP8D_OP_TRANSPOSE, .x = {stored, 1}, .transposed = {out, 1}));
}

static const resident_storage *kept_transposes_of(const resident_view *view) {
  static const resident_storage none;
  const bool whole =
      view && view->scaled && fp8_same_shape(&view->tensor, &view->storage->whole.tensor);
  return whole ? view->storage : &none;
}

static fp8d_status read_scales(resident_transaction *t, const resident_bound *bound, size_t index,
                               fp8_role role) {
  fp8d_tensor out;
  if (!entry_of(bound, role, index, &out)) return FP8D_OK;
  const resident_view *view = resident_scaled_view(bound, FP8_X, index);
  if (!view) return fp8_fail(t->error, FP8D_INVALID, "it has no scales");
  if (role == FP8_SCALE_OUT && !view->storage->scale) return refuse_scale(t);
  const fp8d_tensor stored =
      scales_of(view, &bound->op.x.tensors[index],
                role == FP8_SCALE_OUT ? view->storage->scale : view->storage->scale_inv);
  if (role == FP8_TRANSPOSED_SCALE_INV)
    return read_transposed(t, role, &stored, kept_transposes_of(view)->transposed_scale_inv, &out);
  FP8_TRY(check_same(t, role, &out, &stored));
  return resident_group_copy(t, &stored, &out);
}

static fp8d_status read_data(resident_transaction *t, const resident_view *scaled,
                             const fp8d_tensor *x, const fp8d_tensor *out) {
  if (fp8_check_like(out, x, t->error) != FP8D_OK) return check_same(t, FP8_OUT, out, x);
  if (scaled && fp8_is_float(out->dtype))
    return resident_cast_from(t, scaled, x, out, (fp8d_list){0});
  return move_plain(t, x, out, (fp8d_list){0});
}

static fp8d_status read_one(resident_transaction *t, const resident_bound *bound, size_t index) {
  const fp8d_tensor *x = &bound->op.x.tensors[index];
  const resident_view *scaled = resident_scaled_view(bound, FP8_X, index);
  fp8d_tensor out;
  if (entry_of(bound, FP8_OUT, index, &out)) FP8_TRY(read_data(t, scaled, x, &out));
  if (entry_of(bound, FP8_TRANSPOSED, index, &out))
    FP8_TRY(read_transposed(t, FP8_TRANSPOSED, x, kept_transposes_of(scaled)->transposed, &out));
  if (bound->op.global_scale_inv.count) {
    FP8_TRY(global_scale_of(t, bound, index, scaled, &out));
    FP8_TRY(resident_group_copy(t, &scaled->storage->global_scale_inv->tensor, &out));
  }
  FP8_TRY(read_scales(t, bound, index, FP8_SCALE_OUT));
  FP8_TRY(read_scales(t, bound, index, FP8_SCALE_INV));
  return read_scales(t, bound, index, FP8_TRANSPOSED_SCALE_INV);
}

fp8d_status resident_plan_read(resident_transaction *t, const fp8d_op *op) {
  resident_bound bound;
  FP8_TRY(resident_bind(t, op, &bound));
  for (fp8_role role = FP8_X + 1; role < FP8_ROLE_COUNT; role++)
    if (bound.views[role])
      return fp8_fail(t->error, FP8D_INVALID, "%s is resident: use write, copy or clone",
                      fp8_role_name(role));
  FP8_TRY(check_lists(t, &bound.op));
  FP8_TRY(fp8_op_check_overlaps(&bound.op, t->plan->arena, t->error));
  return resident_for_each(t, &bound, FP8_X, read_one);
}
