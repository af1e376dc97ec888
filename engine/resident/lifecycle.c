/* Creating, cloning and freeing resident tensors, and changing their layout. */
#include "core/op_rules.h"
#include "engine/resident/transaction.h"

static fp8d_status add_transposed(fp8_transaction *t, const fp8_buffer *of, fp8_buffer **place) {
  fp8d_tensor shape = of->tensor;
  fp8_tensor_transpose_shape(&shape);
  fp8_buffer *buffer;
  FP8_TRY(fp8_buffer_new(t->state, FP8_USE_TRANSPOSE, &shape, &buffer, t->error));
  return fp8_claim_replace(t, place, buffer, fp8_buffer_free);
}

static fp8d_status keep_transpose(fp8_transaction *t, fp8_storage *storage) {
  if (!storage->whole.scaled)
    return fp8_fail(t->error, FP8D_INVALID, "only an FP8 tensor keeps a transpose");
  if (storage->transposed) return FP8D_OK;
  FP8_TRY(fp8_claim_hold(t, storage, FP8_TO_FILL));
  FP8_TRY(add_transposed(t, storage->data, &storage->transposed));
  FP8_TRY(add_transposed(t, storage->scale_inv, &storage->transposed_scale_inv));
  FP8_TRY(fp8_refresh_transposed_scales(t, storage));
  return fp8_refresh_transpose(t, storage, &storage->data->tensor);
}

static fp8d_status drop_transpose(fp8_transaction *t, fp8_storage *storage) {
  if (!storage->transposed) return FP8D_OK;
  FP8_TRY(fp8_claim_hold(t, storage, FP8_TO_WRITE));
  FP8_TRY(fp8_claim_replace(t, &storage->transposed, NULL, fp8_buffer_free));
  return fp8_claim_replace(t, &storage->transposed_scale_inv, NULL, fp8_buffer_free);
}

static fp8d_status check_recipe(fp8_transaction *t, const fp8d_op *op, const fp8_scaling *scaling,
                                fp8d_dtype format) {
  fp8_storage *recipe;
  FP8_TRY(fp8_find_recipe(t, scaling->recipe, &recipe));
  FP8_TRY(fp8_recipe_check_slots(scaling->recipe, recipe, scaling->slot, 1, t->error));
  if (recipe->recipe.history && (!fp8_tile_is_tensor(scaling->tile) || scaling->options & FP8D_MX))
    return fp8_fail(t->error, FP8D_INVALID, "a delayed recipe needs tensor scaling");
  FP8_TRY(fp8_recipe_check_rule(op, recipe, t->error));
  return fp8_recipe_check_format(scaling->recipe, recipe, scaling->slot, format, t->error);
}

static fp8d_status create_one(fp8_transaction *t, const fp8_bound *bound, size_t index) {
  const fp8d_op *op = bound->given;
  fp8d_tensor shape = op->out.tensors[index];
  FP8_TRY(fp8_check_whole(&shape, t->error));
  if (!shape.dtype) shape.dtype = op->format ? op->format : FP8D_E4M3FN;
  const bool scaled = fp8_is_fp8(shape.dtype) && !(op->options & FP8D_NO_SCALES);
  const fp8_scaling scaling = {.tile = op->tile,
                               .options = op->options & ~FP8D_KEEP_TRANSPOSE,
                               .epsilon = op->epsilon,
                               .nominal = op->dtype ? op->dtype : FP8D_F32,
                               .recipe = op->recipe,
                               .slot = op->recipe ? op->slot + (int64_t)index : 0};
  if (op->recipe && scaled) FP8_TRY(check_recipe(t, op, &scaling, shape.dtype));

  fp8_storage *storage;
  FP8_TRY(fp8_storage_new(t->state, &shape, scaled ? &scaling : NULL, &storage, t->error));
  FP8_TRY(fp8_name_storage(t, shape.name, storage));
  FP8_TRY(fp8_group_add(t, FP8_FIRST, &FP8D_OP(FP8D_OP_ZERO, .x = {&storage->data->tensor, 1})));
  if (scaled) {
    FP8_TRY(fp8_group_fill(t, &storage->scale->tensor, 1));
    FP8_TRY(fp8_group_fill(t, &storage->scale_inv->tensor, 1));
  }
  return op->options & FP8D_KEEP_TRANSPOSE ? keep_transpose(t, storage) : FP8D_OK;
}

fp8d_status fp8_plan_create(fp8_transaction *t, const fp8d_op *op) {
  FP8_TRY(fp8_check_not_negative("epsilon", op->epsilon, t->error));
  FP8_TRY(fp8_check_format("format", op->format, t->error));
  if (op->slot < 0 || op->slot > FP8_MAX_ELEMENTS)
    return fp8_fail(t->error, FP8D_INVALID, "there is no slot %lld", (long long)op->slot);
  if (op->dtype && !fp8_is_float(op->dtype))
    return fp8_fail(t->error, FP8D_INVALID, "the nominal dtype is %s, but must be f32, f16 or bf16",
                    fp8d_dtype_name(op->dtype));
  return fp8_for_each(t, &(fp8_bound){.given = op}, FP8_OUT, create_one);
}

static fp8d_status find_whole(fp8_transaction *t, const fp8d_tensor *tensor, fp8_view **view) {
  FP8_TRY(fp8_check_whole(tensor, t->error));
  return fp8_find_tensor(t, tensor->name, view);
}

static fp8d_status free_one(fp8_transaction *t, const fp8_bound *bound, size_t index) {
  const fp8d_tensor *x = &bound->given->x.tensors[index];
  fp8_view *view;
  FP8_TRY(find_whole(t, x, &view));
  return fp8_name_remove(t, x->name);
}

fp8d_status fp8_plan_free(fp8_transaction *t, const fp8d_op *op) {
  return fp8_for_each(t, &(fp8_bound){.given = op}, FP8_X, free_one);
}

static fp8d_status copy_scales(fp8_transaction *t, const fp8_view *view, const fp8_buffer *from,
                               const fp8_buffer *to) {
  const fp8d_tensor scales = fp8_view_scales(view, from);
  return fp8_group_copy(t, &scales, &to->tensor);
}

static fp8d_status clone_one(fp8_transaction *t, const fp8_bound *bound, size_t index) {
  const fp8d_tensor *x = &bound->given->x.tensors[index];
  const fp8d_tensor *out = &bound->given->out.tensors[index];
  fp8_view *view;
  FP8_TRY(find_whole(t, x, &view));
  FP8_TRY(fp8_check_whole(out, t->error));
  fp8_storage *source = view->storage;
  /* The source may be an earlier clone of this very operation. */
  if (source->groups_serial == t->groups_serial) FP8_TRY(fp8_groups_flush(t));
  FP8_TRY(fp8_claim_hold(t, source, FP8_TO_READ));
  fp8_storage *clone;
  FP8_TRY(fp8_storage_new(t->state, &view->tensor, view->scaled ? &source->scaling : NULL, &clone,
                          t->error));
  FP8_TRY(fp8_name_storage(t, out->name, clone));
  FP8_TRY(fp8_group_copy(t, &view->tensor, &clone->data->tensor));
  if (view->scaled) {
    FP8_TRY(copy_scales(t, view, source->scale, clone->scale));
    FP8_TRY(copy_scales(t, view, source->scale_inv, clone->scale_inv));
    if (source->transposed) FP8_TRY(keep_transpose(t, clone));
  }
  return fp8_group_writes(t, clone);
}

fp8d_status fp8_plan_clone(fp8_transaction *t, const fp8d_op *op) {
  FP8_TRY(fp8_check_paired(op, FP8_OUT, t->error));
  return fp8_for_each(t, &(fp8_bound){.given = op}, FP8_X, clone_one);
}

static fp8d_status set_layout_of_one(fp8_transaction *t, const fp8_bound *bound, size_t index) {
  fp8_view *view;
  FP8_TRY(find_whole(t, &bound->given->x.tensors[index], &view));
  return bound->given->options & FP8D_KEEP_TRANSPOSE ? keep_transpose(t, view->storage)
                                                     : drop_transpose(t, view->storage);
}

fp8d_status fp8_plan_set_layout(fp8_transaction *t, const fp8d_op *op) {
  return fp8_for_each(t, &(fp8_bound){.given = op}, FP8_X, set_layout_of_one);
}
