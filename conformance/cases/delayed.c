/* Builders of delayed scaling. The case's `variant` is the margin. */
#include "conformance/cases/builders.h"

static fp8d_list new_maxima(conf_fixture *fixture, int64_t slots) {
  if (!conf_has(fixture, CONF_WITH_MAXIMA)) return CONF_NO_LIST;
  const fp8d_list maxima = conf_new_vector(fixture, FP8D_F32, slots);
  for (int64_t slot = 0; slot < slots; slot++)
    ref_write(FP8D_F32, conf_element_of(maxima.tensors, slot), slot % 3 == 2 ? 57344 : 448);
  return maxima;
}

static fp8d_op new_update(conf_fixture *fixture, int64_t slots) {
  const conf_case *spec = &fixture->spec;
  const fp8d_tensor shape = {.rank = 2, .shape = {fp8_max(spec->history, 1), slots}};
  const fp8d_list history = conf_fill_value(conf_new_tensor(fixture, shape, FP8D_F32), 0);
  const fp8d_list scale = conf_fill_value(conf_new_vector(fixture, FP8D_F32, slots), 1);
  return FP8D_OP(FP8D_OP_UPDATE_SCALES, .x = history, .scale = scale,
                 .maxima = new_maxima(fixture, slots), .format = spec->format,
                 .margin = spec->variant, .options = spec->options & FP8D_MOST_RECENT);
}

/* One update of `length` slots, of which some are idle. */
void conf_build_update_scales(conf_fixture *fixture) {
  const int64_t slots = fixture->spec.shape[0];
  const fp8d_op op = new_update(fixture, slots);
  conf_make_positive(conf_plant_in(fixture, conf_fill_with(fixture, op.x, fixture->spec.fill)));
  for (int64_t slot = 1; slot < slots; slot++)
    if (conf_pick(fixture, 4) == 0) ref_write(FP8D_F32, conf_element_of(op.x.tensors, slot), 0);
  conf_fill_scales(fixture, op.scale, false);
  fixture->elements = fp8_tensor_elements(op.x.tensors);
  conf_add(fixture, op);
}

void conf_disturb(conf_fixture *fixture, const fp8d_tensor *x, int step) {
  const int64_t chance = conf_pick(fixture, 1000);
  if (chance < 150) conf_fill_value((fp8d_list){x, 1}, 0);
  if (fp8_tensor_elements(x) == 0) return;
  if (chance >= 990) ref_write(x->dtype, x->data, (double)(200 + conf_pick(fixture, 60000)));
  if (chance == 989) ref_write(x->dtype, x->data, step < 500 ? INFINITY : NAN);
}

/* Each tensor has a slot. Every step keeps its own codes and scale_inv, so none goes unchecked. */
void conf_build_delayed(conf_fixture *fixture) {
  const conf_case *spec = &fixture->spec;
  const fp8d_op update = new_update(fixture, spec->tensors);
  fp8d_tensor *newest = conf_new_descriptors(fixture, 1);
  *newest = update.x.tensors[0];
  newest->rank = 1;
  newest->shape[0] = spec->tensors;
  for (int step = 0; step < spec->steps; step++) {
    fp8d_op cast = FP8D_OP(FP8D_OP_QUANTIZE, .scale = update.scale, .amax = {newest, 1});
    cast.x = conf_new_inputs(fixture, conf_case_shapes(fixture, CONF_NO_SHARDS), spec->in);
    for (size_t i = 0; i < cast.x.count; i++) conf_disturb(fixture, &cast.x.tensors[i], step);
    cast.out = conf_new_like(fixture, cast.x, spec->format);
    cast.scale_inv = conf_new_vector(fixture, FP8D_F32, spec->tensors);
    if (conf_pick(fixture, 10)) conf_add(fixture, cast);
    conf_add(fixture, update);
  }
}
