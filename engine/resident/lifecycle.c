/* Creating, cloning and freeing resident tensors, and changing their layout. */
#include "core/op_rules.h"
#include "engine/resident/transaction.h"

static fp8d_status add_part(resident_transaction *t, const resident_storage *storage,
                            fp8_scheme_part part, resident_buffer **place) {
  resident_buffer *buffer;
  FP8_TRY(resident_part_new(storage, part, &buffer, t->error));
  return resident_claim_replace(t, place, buffer, resident_buffer_free);
}

static fp8d_status keep_transpose(resident_transaction *t, resident_storage *storage) {
  if (!storage->whole.scaled ||
      !fp8_scheme_has_part(&storage->settings.scheme, FP8_PART_TRANSPOSED))
    return fp8_fail(t->error, FP8D_INVALID, "only an FP8 tensor keeps a transpose");
  if (storage->transposed) return FP8D_OK;
  FP8_TRY(resident_claim_hold(t, storage, RESIDENT_TO_FILL));
  FP8_TRY(add_part(t, storage, FP8_PART_TRANSPOSED, &storage->transposed));
  FP8_TRY(add_part(t, storage, FP8_PART_TRANSPOSED_SCALE_INV, &storage->transposed_scale_inv));
  FP8_TRY(resident_refresh_transposed_scales(t, storage));
  return resident_refresh_transpose(t, storage, &storage->data->tensor);
}

static fp8d_status drop_transpose(resident_transaction *t, resident_storage *storage) {
  if (!storage->transposed) return FP8D_OK;
  FP8_TRY(resident_claim_hold(t, storage, RESIDENT_TO_WRITE));
  FP8_TRY(resident_claim_replace(t, &storage->transposed, NULL, resident_buffer_free));
  return resident_claim_replace(t, &storage->transposed_scale_inv, NULL, resident_buffer_free);
}

static fp8d_status check_recipe(resident_transaction *t, const fp8d_op *op,
                                const resident_settings *settings) {
  const fp8_scheme *scheme = &settings->scheme;
  resident_storage *recipe;
  FP8_TRY(resident_find_recipe(t, settings->recipe, &recipe));
  FP8_TRY(resident_recipe_check_slots(settings->recipe, recipe, settings->slot, 1, t->error));
  if (recipe->recipe.history && (!fp8_tile_is_tensor(scheme->tile) || fp8_scheme_is_mx(scheme)))
    return fp8_fail(t->error, FP8D_INVALID, "a delayed recipe needs tensor scaling");
  FP8_TRY(resident_recipe_check_rule(op, recipe, t->error));
  return resident_recipe_check_format(settings->recipe, recipe, settings->slot, scheme->format,
                                      t->error);
}

static bool are_same_settings(const resident_settings *a, const resident_settings *b) {
  return fp8_same_scheme(&a->scheme, &b->scheme) && a->nominal == b->nominal &&
         a->slot == b->slot && strcmp(a->recipe ? a->recipe : "", b->recipe ? b->recipe : "") == 0;
}

/* A kept transpose is no difference, since it can come and go. */
static bool is_like(const resident_view *view, const fp8d_tensor *shape,
                    const resident_settings *settings) {
  if (resident_is_recipe(view->storage) || view->tensor.dtype != shape->dtype ||
      !fp8_same_shape(&view->tensor, shape) || view->scaled != (settings != NULL))
    return false;
  return !settings || are_same_settings(&view->storage->settings, settings);
}

static fp8d_status create_one(resident_transaction *t, const resident_bound *bound, size_t index) {
  const fp8d_op *op = bound->given;
  fp8d_tensor shape = op->out.tensors[index];
  FP8_TRY(resident_check_whole(&shape, t->error));
  if (!shape.dtype) shape.dtype = op->format ? op->format : FP8D_E4M3FN;
  if (fp8_is_fp4(shape.dtype)) FP8_TRY(fp8_check_pairs(&shape, t->error));
  const bool scaled = fp8_is_format(shape.dtype) && !(op->options & FP8D_NO_SCALES);
  const resident_settings settings = {.scheme = fp8_scheme_of_op(op, &shape),
                                      .nominal = op->dtype ? op->dtype : FP8D_F32,
                                      .recipe = op->recipe,
                                      .slot = op->recipe ? op->slot + (int64_t)index : 0};
  if (scaled) FP8_TRY(fp8_scheme_check(&settings.scheme, t->error));
  if (op->recipe && scaled) FP8_TRY(check_recipe(t, op, &settings));
  const resident_view *old = op->options & FP8D_EXIST_OK ? resident_find(t, shape.name) : NULL;
  if (old)
    return resident_accept_existing(t, shape.name, old,
                                    is_like(old, &shape, scaled ? &settings : NULL));

  resident_storage *storage;
  FP8_TRY(resident_storage_new(t->state, &shape, scaled ? &settings : NULL, &storage, t->error));
  FP8_TRY(resident_name_storage(t, shape.name, storage));
  FP8_TRY(resident_group_add(t, RESIDENT_FIRST,
                             &FP8D_OP(FP8D_OP_ZERO, .x = {&storage->data->tensor, 1})));
  const resident_buffer *scales[] = {storage->scale, storage->scale_inv, storage->global_scale_inv};
  for (size_t i = 0; i < sizeof scales / sizeof(resident_buffer *); i++)
    if (scales[i]) FP8_TRY(resident_group_fill(t, &scales[i]->tensor, 1));
  return op->options & FP8D_KEEP_TRANSPOSE ? keep_transpose(t, storage) : FP8D_OK;
}

fp8d_status resident_plan_create(resident_transaction *t, const fp8d_op *op) {
  FP8_TRY(fp8_check_not_negative("epsilon", op->epsilon, t->error));
  if (!fp8_is_fp4(op->format)) FP8_TRY(fp8_check_format("format", op->format, t->error));
  if (op->slot < 0 || op->slot > FP8_MAX_ELEMENTS)
    return fp8_fail(t->error, FP8D_INVALID, "there is no slot %lld", (long long)op->slot);
  if (op->dtype && !fp8_is_float(op->dtype))
    return fp8_fail(t->error, FP8D_INVALID, "the nominal dtype is %s, but must be f32, f16 or bf16",
                    fp8d_dtype_name(op->dtype));
  return resident_for_each(t, &(resident_bound){.given = op}, FP8_OUT, create_one);
}

static fp8d_status find_whole(resident_transaction *t, const fp8d_tensor *tensor,
                              resident_view **view) {
  FP8_TRY(resident_check_whole(tensor, t->error));
  return resident_find_tensor(t, tensor->name, view);
}

static fp8d_status free_one(resident_transaction *t, const resident_bound *bound, size_t index) {
  const fp8d_tensor *x = &bound->given->x.tensors[index];
  resident_view *view;
  FP8_TRY(find_whole(t, x, &view));
  return resident_name_remove(t, x->name);
}

fp8d_status resident_plan_free(resident_transaction *t, const fp8d_op *op) {
  return resident_for_each(t, &(resident_bound){.given = op}, FP8_X, free_one);
}

typedef struct lease_end {
  resident_transaction *t;
  bool of_recipes;
  fp8d_status status;
} lease_end;

static void free_if_leased(void *context, const char *name, const resident_view *view) {
  lease_end *end = context;
  if (!end->status && view->lease == end->t->lease &&
      resident_is_recipe(view->storage) == end->of_recipes)
    end->status = resident_name_remove(end->t, name);
}

/* Tensors go first, since they hold on to recipes. */
fp8d_status resident_plan_end_lease(resident_transaction *t, const fp8d_op *op) {
  (void)op;
  if (!t->lease || !t->state->leased_names) return FP8D_OK;
  lease_end end = {t};
  resident_names_visit(t->state, free_if_leased, &end);
  end.of_recipes = true;
  resident_names_visit(t->state, free_if_leased, &end);
  return end.status;
}

static fp8d_status copy_scales(resident_transaction *t, const resident_view *view,
                               const resident_buffer *from, const resident_buffer *to) {
  const fp8d_tensor scales = resident_view_scales(view, from);
  return resident_group_copy(t, &scales, &to->tensor);
}

static fp8d_status clone_one(resident_transaction *t, const resident_bound *bound, size_t index) {
  const fp8d_tensor *x = &bound->given->x.tensors[index];
  const fp8d_tensor *out = &bound->given->out.tensors[index];
  resident_view *view;
  FP8_TRY(find_whole(t, x, &view));
  FP8_TRY(resident_check_whole(out, t->error));
  resident_storage *source = view->storage;
  /* The source may be an earlier clone of this very operation. */
  if (source->groups_serial == t->groups_serial) FP8_TRY(resident_groups_flush(t));
  FP8_TRY(resident_claim_hold(t, source, RESIDENT_TO_READ));
  resident_storage *clone;
  FP8_TRY(resident_storage_new(t->state, &view->tensor, view->scaled ? &source->settings : NULL,
                               &clone, t->error));
  FP8_TRY(resident_name_storage(t, out->name, clone));
  FP8_TRY(resident_group_copy(t, &view->tensor, &clone->data->tensor));
  if (view->scaled) {
    if (source->scale) FP8_TRY(copy_scales(t, view, source->scale, clone->scale));
    if (source->global_scale_inv)
      FP8_TRY(resident_group_copy(t, &source->global_scale_inv->tensor,
                                  &clone->global_scale_inv->tensor));
    FP8_TRY(copy_scales(t, view, source->scale_inv, clone->scale_inv));
    if (source->transposed) FP8_TRY(keep_transpose(t, clone));
  }
  return resident_group_writes(t, clone);
}

fp8d_status resident_plan_clone(resident_transaction *t, const fp8d_op *op) {
  FP8_TRY(resident_check_paired(op, FP8_OUT, t->error));
  return resident_for_each(t, &(resident_bound){.given = op}, FP8_X, clone_one);
}

static fp8d_status set_layout_of_one(resident_transaction *t, const resident_bound *bound,
                                     size_t index) {
  resident_view *view;
  FP8_TRY(find_whole(t, &bound->given->x.tensors[index], &view));
  return bound->given->options & FP8D_KEEP_TRANSPOSE ? keep_transpose(t, view->storage)
                                                     : drop_transpose(t, view->storage);
}

fp8d_status resident_plan_set_layout(resident_transaction *t, const fp8d_op *op) {
  return resident_for_each(t, &(resident_bound){.given = op}, FP8_X, set_layout_of_one);
}
