/* Named scaling states. */
#include "core/op_rules.h"
#include "engine/resident/transaction.h"

static fp8_range forward_slots(const resident_recipe *recipe) {
  return (fp8_range){0, recipe->slots - recipe->backward_slots};
}

static fp8_range backward_slots(const resident_recipe *recipe) {
  return (fp8_range){recipe->slots - recipe->backward_slots, recipe->backward_slots};
}

fp8d_status resident_recipe_check_slots(const char *name, const resident_storage *recipe,
                                        int64_t first, int64_t count, fp8d_error *error) {
  if (first >= 0 && first <= recipe->recipe.slots - count) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID, "recipe '%s' has %lld slots, not %lld from slot %lld", name,
                  (long long)recipe->recipe.slots, (long long)count, (long long)first);
}

fp8d_status resident_recipe_check_format(const char *name, const resident_storage *recipe,
                                         int64_t slot, fp8d_dtype format, fp8d_error *error) {
  const resident_recipe *rules = &recipe->recipe;
  const fp8d_dtype wanted =
      slot < forward_slots(rules).count ? rules->format : rules->backward_format;
  if (format == wanted) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID, "slot %lld of recipe '%s' is for %s, not %s",
                  (long long)slot, name, fp8d_dtype_name(wanted), fp8d_dtype_name(format));
}

static fp8d_status check_delayed_cast(const fp8d_op *op, const resident_storage *recipe,
                                      fp8d_error *error) {
  if (!fp8_tile_is_tensor(op->tile))
    return fp8_fail(error, FP8D_INVALID, "a delayed recipe needs tensor scaling");
  for (size_t i = 0; i < op->out.count && i < op->x.count; i++) {
    if (!fp8_is_fp8(op->out.tensors[i].dtype)) continue;
    if (!op->scale_inv.count && !op->scale_out.count)
      return fp8_fail(error, FP8D_INVALID,
                      "it needs scale_inv: a slot's first cast has a scale of its own");
    if (recipe->is_fresh && !fp8_holds_whole_tiles(&op->x.tensors[i], op->tile))
      return fp8_fail(error, FP8D_INVALID,
                      "x[%zu] is a shard, and recipe '%s' has no scale for it yet: record the amax "
                      "of all shards in its slot, and update it",
                      i, op->recipe);
  }
  return FP8D_OK;
}

fp8d_status resident_recipe_check_rule(const fp8d_op *op, const resident_storage *recipe,
                                       fp8d_error *error) {
  if (!recipe->recipe.history || (op->epsilon == 0 && !(op->options & (FP8D_POW2 | FP8D_MX_FLOOR))))
    return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID,
                  "pow2, mx_floor and epsilon have no effect with a delayed recipe");
}

fp8d_status resident_recipe_apply(resident_transaction *t, fp8d_op *op) {
  resident_storage *recipe;
  const fp8_range slots = {op->slot, (int64_t)op->x.count};
  FP8_TRY(resident_find_recipe(t, op->recipe, &recipe));
  FP8_TRY(resident_recipe_check_slots(op->recipe, recipe, slots.first, slots.count, t->error));
  if (op->scale.count || op->amax.count)
    return fp8_fail(t->error, FP8D_INVALID, "a recipe takes the place of scale and amax");
  const int64_t history = recipe->recipe.history;
  if (history) FP8_TRY(check_delayed_cast(op, recipe, t->error));
  for (size_t i = 0; i < op->out.count && i < op->x.count; i++)
    if (fp8_is_format(op->out.tensors[i].dtype))
      FP8_TRY(resident_recipe_check_format(op->recipe, recipe, slots.first + (int64_t)i,
                                           op->out.tensors[i].dtype, t->error));

  fp8d_tensor *lists = fp8_arena_alloc(t->plan->arena, 3, sizeof *lists);
  if (!lists) return fp8_fail_memory(t->error);
  lists[0] = fp8_tensor_narrow(&recipe->data->tensor, slots);
  lists[1] = fp8_tensor_narrow(&recipe->scale->tensor, slots);
  op->amax = (fp8d_list){&lists[0], 1};
  op->recipe = NULL;
  if (history) {
    const fp8_range last_row = {(history - 1) * recipe->recipe.slots + slots.first, slots.count};
    lists[2] = fp8_tensor_narrow(&recipe->data->tensor, last_row);
    op->scale = (fp8d_list){&lists[1], 1};
    /* A history of one row keeps nothing past an update. */
    op->maxima = (fp8d_list){&lists[2], history > 1};
    op->options |= FP8_FROM_SLOTS;
  } else {
    if (op->epsilon < recipe->recipe.epsilon) op->epsilon = recipe->recipe.epsilon;
    op->options |= recipe->recipe.options & FP8D_POW2;
  }
  return resident_claim_hold(t, recipe, RESIDENT_TO_WRITE);
}

/* An amax of 0 gives a scale of 1, so however many resets a batch has, they need no memory. */
static fp8d_status reset(resident_transaction *t, resident_storage *recipe) {
  recipe->is_fresh = true;
  FP8_TRY(resident_group_add(t, RESIDENT_FIRST,
                             &FP8D_OP(FP8D_OP_ZERO, .x = {&recipe->data->tensor, 1})));
  const fp8d_tensor zeros =
      fp8_tensor_narrow(&recipe->data->tensor, (fp8_range){0, recipe->recipe.slots});
  return resident_group_add(
      t, RESIDENT_SECOND,
      &FP8D_OP(FP8D_OP_COMPUTE_SCALE, .x = {&zeros, 1}, .scale_out = {&recipe->scale->tensor, 1}));
}

static fp8d_status check_recipe(const fp8d_op *op, fp8d_error *error) {
  if (!op->recipe) return fp8_fail(error, FP8D_INVALID, "it needs the name of a recipe");
  if (op->slots < 1 || op->backward_slots < 0 || op->backward_slots > op->slots)
    return fp8_fail(error, FP8D_INVALID,
                    "slots must be 1 or more, and backward_slots from 0 to that number");
  FP8_TRY(fp8_check_not_negative("history", (double)op->history, error));
  FP8_TRY(fp8_check_not_negative("epsilon", op->epsilon, error));
  FP8_TRY(fp8_check_format("format", op->format, error));
  FP8_TRY(fp8_check_format("backward_format", op->backward_format, error));
  return fp8_check_margin(op->margin, error);
}

static bool has_rules(const resident_storage *storage, const resident_recipe *rules) {
  const resident_recipe *own = &storage->recipe;
  return resident_is_recipe(storage) && own->slots == rules->slots &&
         own->backward_slots == rules->backward_slots && own->history == rules->history &&
         own->format == rules->format && own->backward_format == rules->backward_format &&
         own->margin == rules->margin && own->options == rules->options &&
         own->epsilon == rules->epsilon;
}

fp8d_status resident_plan_recipe_create(resident_transaction *t, const fp8d_op *op) {
  FP8_TRY(check_recipe(op, t->error));
  const resident_recipe rules = {.slots = op->slots,
                                 .backward_slots = op->backward_slots,
                                 .history = op->history,
                                 .format = op->format ? op->format : FP8D_E4M3FN,
                                 .backward_format =
                                     op->backward_format ? op->backward_format : FP8D_E5M2,
                                 .margin = op->margin,
                                 .options = op->options & (FP8D_POW2 | FP8D_MOST_RECENT),
                                 .epsilon = op->epsilon};
  const resident_view *old = op->options & FP8D_EXIST_OK ? resident_find(t, op->recipe) : NULL;
  if (old) return resident_accept_existing(t, op->recipe, old, has_rules(old->storage, &rules));
  resident_storage *recipe;
  FP8_TRY(resident_storage_new_recipe(t->state, &rules, &recipe, t->error));
  FP8_TRY(resident_name_storage(t, op->recipe, recipe));
  const fp8d_tensor forward = fp8_tensor_narrow(&recipe->maxima->tensor, forward_slots(&rules));
  const fp8d_tensor backward = fp8_tensor_narrow(&recipe->maxima->tensor, backward_slots(&rules));
  FP8_TRY(resident_group_fill(t, &forward, fp8_format_of(rules.format).max));
  FP8_TRY(resident_group_fill(t, &backward, fp8_format_of(rules.backward_format).max));
  return reset(t, recipe);
}

static fp8d_status find_to_write(resident_transaction *t, const fp8d_op *op,
                                 resident_storage **recipe) {
  FP8_TRY(resident_find_recipe(t, op->recipe, recipe));
  return resident_claim_hold(t, *recipe, RESIDENT_TO_WRITE);
}

static fp8d_status update_current(resident_transaction *t, const resident_storage *recipe,
                                  fp8_range slots, fp8d_dtype format) {
  fp8d_tensor *lists = fp8_arena_alloc(t->plan->arena, 2, sizeof *lists);
  if (!lists) return fp8_fail_memory(t->error);
  lists[0] = fp8_tensor_narrow(&recipe->data->tensor, slots);
  lists[1] = fp8_tensor_narrow(&recipe->scale->tensor, slots);
  const fp8d_op op = FP8D_OP(
      FP8D_OP_COMPUTE_SCALE, .x = {&lists[0], 1}, .scale_out = {&lists[1], 1}, .format = format,
      .epsilon = recipe->recipe.epsilon, .options = recipe->recipe.options & FP8D_POW2);
  return fp8_plan_add(t->plan, &op, t->error);
}

fp8d_status resident_plan_recipe_update(resident_transaction *t, const fp8d_op *op) {
  resident_storage *recipe;
  FP8_TRY(find_to_write(t, op, &recipe));
  recipe->is_fresh = false;
  const resident_recipe *rules = &recipe->recipe;
  const fp8d_list history = {&recipe->data->tensor, 1};
  if (!rules->history) {
    FP8_TRY(update_current(t, recipe, forward_slots(rules), rules->format));
    FP8_TRY(update_current(t, recipe, backward_slots(rules), rules->backward_format));
    return fp8_plan_add(t->plan, &FP8D_OP(FP8D_OP_ZERO, .x = history), t->error);
  }
  const fp8d_op update =
      FP8D_OP(FP8D_OP_UPDATE_SCALES, .x = history, .scale = {&recipe->scale->tensor, 1},
              .maxima = {&recipe->maxima->tensor, 1}, .margin = rules->margin,
              .options = FP8_FROM_SLOTS | (rules->options & FP8D_MOST_RECENT));
  return fp8_plan_add(t->plan, &update, t->error);
}

fp8d_status resident_plan_recipe_reset(resident_transaction *t, const fp8d_op *op) {
  resident_storage *recipe;
  FP8_TRY(find_to_write(t, op, &recipe));
  return reset(t, recipe);
}

typedef struct binding {
  const char *recipe, *tensor;
} binding;

static void find_binding(void *context, const char *name, const resident_view *view) {
  binding *found = context;
  const char *recipe = view->storage->settings.recipe;
  if (!found->tensor && recipe && strcmp(recipe, found->recipe) == 0) found->tensor = name;
}

fp8d_status resident_plan_recipe_free(resident_transaction *t, const fp8d_op *op) {
  resident_storage *recipe;
  FP8_TRY(resident_find_recipe(t, op->recipe, &recipe));
  if (!recipe->bound_names) return resident_name_remove(t, op->recipe);
  binding found = {op->recipe};
  resident_names_visit(t->state, find_binding, &found);
  return fp8_fail(t->error, FP8D_INVALID, "tensor '%s' is bound to it: free that first",
                  found.tensor);
}
