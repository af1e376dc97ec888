/* A recipe with a slot for each of the case's tensors: delayed scaling with a `history`, else
 * current scaling. With CONF_WITH_MAXIMA, the last slot is a backward one. */
#include "conformance/cases/builders.h"

typedef struct recipe {
  conf_fixture *fixture;
  fp8d_op rules; /* the operation that created it */
  fp8d_list name;
  fp8d_list history, scale; /* the reference's */
  const conf_scaling *scaling;
} recipe;

static fp8d_dtype format_of(const recipe *r, int64_t slot) {
  const fp8d_op *rules = &r->rules;
  return slot < rules->slots - rules->backward_slots ? rules->format : rules->backward_format;
}

static fp8d_list at_slot(const recipe *r, fp8d_list list, int64_t slot) {
  return conf_shard_of(r->fixture, list.tensors, (fp8_range){slot, 1});
}

static void create(recipe *r) {
  conf_fixture *fixture = r->fixture;
  const conf_case *spec = &fixture->spec;
  r->name = conf_new_resident(fixture, (fp8d_tensor){0});
  r->rules = FP8D_OP(FP8D_OP_RECIPE_CREATE, .recipe = r->name.tensors->name, .slots = spec->tensors,
                     .backward_slots = conf_has(fixture, CONF_WITH_MAXIMA),
                     .history = spec->history, .format = spec->format, .backward_format = FP8D_E5M2,
                     .margin = spec->variant, .epsilon = spec->history ? 0 : (float)spec->epsilon,
                     .options = spec->options & (spec->history ? FP8D_MOST_RECENT : FP8D_POW2));
  conf_add_for(fixture, CONF_TARGET_ONLY, r->rules);
  const fp8d_tensor shape = {.rank = 2, .shape = {fp8_max(spec->history, 1), spec->tensors}};
  r->history = conf_as_model(fixture, conf_new_tensor(fixture, shape, FP8D_F32), 0);
  r->scale = conf_as_model(fixture, conf_new_vector(fixture, FP8D_F32, spec->tensors), 1);
  r->scaling = &conf_case_scalings[spec->history ? CONF_BY_TENSOR : spec->scaling];
}

/* The same cast, by a resident tensor that is bound to the slot. */
static void cast_through_a_tensor(const recipe *r, const fp8d_op *cast) {
  conf_fixture *fixture = r->fixture;
  const fp8d_list name = conf_new_resident(fixture, *cast->out.tensors);
  const fp8d_op ops[] = {
      FP8D_OP(FP8D_OP_CREATE, .out = name, .tile = cast->tile, .recipe = cast->recipe,
              .slot = cast->slot, .options = r->scaling->dtype == FP8D_E8M0 ? FP8D_MX : 0),
      FP8D_OP(FP8D_OP_WRITE, .x = cast->x, .out = name),
      FP8D_OP(FP8D_OP_READ, .x = name, .out = cast->out, .scale_inv = cast->scale_inv),
      FP8D_OP(FP8D_OP_FREE, .x = name)};
  for (int i = 0; i < CONF_COUNT_OF(ops); i++) conf_add_for(fixture, CONF_TARGET_ONLY, ops[i]);
}

static fp8d_list new_model_scalar(const recipe *r, float value) {
  return conf_as_model(r->fixture, conf_new_vector(r->fixture, FP8D_F32, 1), value);
}

static void add_to_model(const recipe *r, fp8d_op op) {
  conf_add_for(r->fixture, CONF_REFERENCE_ONLY, op);
}

/* A skip for the operations that only a slot with no history runs. It takes the slot's scale if
 * that is not 1, and is then raised to the last amax. */
static fp8d_list model_has_history(const recipe *r, int64_t slot) {
  const fp8d_list has_history = new_model_scalar(r, 0);
  add_to_model(r, FP8D_OP(FP8D_OP_RECONCILE, .x = new_model_scalar(r, 1),
                          .weight = at_slot(r, r->scale, slot), .out = has_history));
  const int64_t last = (r->rules.history - 1) * r->rules.slots + slot;
  if (r->rules.history > 1)
    add_to_model(r, FP8D_OP(FP8D_OP_AMAX, .x = at_slot(r, r->history, last), .amax = has_history,
                            .options = FP8D_ACCUMULATE));
  fp8d_tensor *skip = conf_new_descriptors(r->fixture, 1);
  *skip = *has_history.tensors;
  skip->dtype = FP8D_I32;
  return (fp8d_list){skip, 1};
}

static fp8d_list model_finite_amax(const recipe *r, fp8d_list x) {
  const fp8d_list amax = new_model_scalar(r, 0);
  add_to_model(r, FP8D_OP(FP8D_OP_AMAX, .x = x, .amax = amax, .options = FP8D_FINITE));
  return amax;
}

/* The slot's scale, or that of x's own amax if the slot has no history. */
static fp8d_list model_slot_scale(const recipe *r, fp8d_list x, int64_t slot) {
  const fp8d_list has_history = model_has_history(r, slot);
  const fp8d_list amax = model_finite_amax(r, x), scale = new_model_scalar(r, 0);
  add_to_model(r, FP8D_OP(FP8D_OP_COPY, .x = at_slot(r, r->scale, slot), .out = scale));
  add_to_model(r, FP8D_OP(FP8D_OP_COMPUTE_SCALE, .x = amax, .scale_out = scale,
                          .format = format_of(r, slot), .skip = has_history));
  return scale;
}

/* An infinite amax does not start a history. */
static void model_first_overflow(const recipe *r, int64_t slot) {
  const fp8d_list has_history = model_has_history(r, slot);
  const fp8d_list newest = at_slot(r, r->history, slot);
  const fp8d_list finite = model_finite_amax(r, newest);
  add_to_model(r, FP8D_OP(FP8D_OP_COPY, .x = finite, .out = newest, .skip = has_history));
}

static void cast_with_slot(const recipe *r, fp8d_list x, int64_t slot) {
  conf_fixture *fixture = r->fixture;
  const fp8d_tile tile = r->scaling->tile;
  const fp8d_list codes = conf_new_like(fixture, x, format_of(r, slot));
  fp8d_op model = FP8D_OP(FP8D_OP_QUANTIZE, .x = x, .out = codes, .tile = tile,
                          .scale_inv = conf_new_tiled(fixture, x, tile, r->scaling->dtype, false));
  fp8d_op cast = model;
  cast.recipe = r->rules.recipe;
  cast.slot = slot;
  if (conf_pick(fixture, 2))
    cast_through_a_tensor(r, &cast);
  else
    conf_add_for(fixture, CONF_TARGET_ONLY, cast);
  model.amax = at_slot(r, r->history, slot);
  model.epsilon = r->rules.epsilon;
  model.options = r->rules.options & FP8D_POW2;
  if (r->rules.history) model.scale = model_slot_scale(r, x, slot);
  conf_add_for(fixture, CONF_REFERENCE_ONLY, model);
}

static void model_delayed_update(const recipe *r) {
  conf_fixture *fixture = r->fixture;
  const fp8d_list maxima = conf_as_model(fixture, conf_new_like(fixture, r->scale, FP8D_F32), 0);
  for (int64_t slot = 0; slot < r->rules.slots; slot++) {
    ref_write(FP8D_F32, conf_element_of(maxima.tensors, slot),
              ref_format_of(format_of(r, slot))->max);
    model_first_overflow(r, slot);
  }
  conf_add_for(fixture, CONF_REFERENCE_ONLY,
               FP8D_OP(FP8D_OP_UPDATE_SCALES, .x = r->history, .scale = r->scale, .maxima = maxima,
                       .margin = r->rules.margin, .options = r->rules.options));
}

static void model_current_update(const recipe *r) {
  for (int64_t slot = 0; slot < r->rules.slots; slot++)
    conf_add_for(r->fixture, CONF_REFERENCE_ONLY,
                 FP8D_OP(FP8D_OP_COMPUTE_SCALE, .x = at_slot(r, r->history, slot),
                         .scale_out = at_slot(r, r->scale, slot), .format = format_of(r, slot),
                         .epsilon = r->rules.epsilon, .options = r->rules.options));
  conf_add_for(r->fixture, CONF_REFERENCE_ONLY, FP8D_OP(FP8D_OP_ZERO, .x = r->history));
}

static void update(const recipe *r) {
  conf_add_for(r->fixture, CONF_TARGET_ONLY,
               FP8D_OP(FP8D_OP_RECIPE_UPDATE, .recipe = r->rules.recipe));
  if (r->rules.history)
    model_delayed_update(r);
  else
    model_current_update(r);
}

static void reset(recipe *r) {
  conf_fixture *fixture = r->fixture;
  conf_add_modelled(fixture, FP8D_OP(FP8D_OP_RECIPE_RESET, .recipe = r->rules.recipe),
                    FP8D_OP(FP8D_OP_ZERO, .x = r->history));
  r->scale = conf_as_model(fixture, conf_new_like(fixture, r->scale, FP8D_F32), 1);
}

static void set_scales(const recipe *r) {
  conf_fixture *fixture = r->fixture;
  const fp8d_list x = conf_fill_scales(fixture, conf_new_like(fixture, r->scale, FP8D_F32), false);
  conf_add_modelled(
      fixture,
      FP8D_OP(FP8D_OP_COPY, .x = x, .out = conf_part_of(fixture, r->name, FP8D_PART_SCALE)),
      FP8D_OP(FP8D_OP_COPY, .x = x, .out = r->scale));
}

static void read_part(const recipe *r, fp8d_part part, fp8d_list model) {
  conf_fixture *fixture = r->fixture;
  const fp8d_list out = conf_new_vector(fixture, FP8D_F32, fp8_tensor_range(model.tensors).count);
  conf_add_modelled(fixture,
                    FP8D_OP(FP8D_OP_COPY, .x = conf_part_of(fixture, r->name, part), .out = out),
                    FP8D_OP(FP8D_OP_COPY, .x = model, .out = out));
}

void conf_build_recipe(conf_fixture *fixture) {
  const conf_case *spec = &fixture->spec;
  recipe r = {fixture};
  create(&r);
  for (int step = 0; step < spec->steps; step++) {
    if (step == spec->steps - 2) reset(&r);
    if (step == spec->steps - 4) set_scales(&r);
    const fp8d_list x =
        conf_new_inputs(fixture, conf_case_shapes(fixture, CONF_NO_SHARDS), spec->in);
    for (int slot = 0; slot < spec->tensors; slot++) {
      conf_disturb(fixture, &x.tensors[slot], step);
      cast_with_slot(&r, (fp8d_list){&x.tensors[slot], 1}, slot);
    }
    read_part(&r, FP8D_PART_AMAX,
              conf_shard_of(fixture, r.history.tensors, (fp8_range){0, spec->tensors}));
    update(&r);
    read_part(&r, FP8D_PART_SCALE, r.scale);
    read_part(&r, FP8D_PART_HISTORY, r.history);
  }
  conf_add_for(fixture, CONF_TARGET_ONLY, FP8D_OP(FP8D_OP_RECIPE_FREE, .recipe = r.rules.recipe));
}
