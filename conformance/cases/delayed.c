/* Builders of delayed scaling. The case's `variant` is the margin. */
#include "conformance/cases/build.h"

static fp8d_list new_maxima(fp8_scene *scene, int64_t slots) {
  if (!fp8_has(scene, FP8_WITH_MAXIMA)) return FP8_NO_LIST;
  const fp8d_list maxima = fp8_new_vector(scene, FP8D_F32, slots);
  for (int64_t slot = 0; slot < slots; slot++)
    fp8_ref_write(FP8D_F32, fp8_element_of(maxima.tensors, slot), slot % 3 == 2 ? 57344 : 448);
  return maxima;
}

static fp8d_op new_update(fp8_scene *scene, int64_t slots) {
  const fp8_case *spec = &scene->spec;
  const fp8d_tensor shape = {.rank = 2, .shape = {fp8_max(spec->history, 1), slots}};
  const fp8d_list history = fp8_fill_value(fp8_new_tensor(scene, shape, FP8D_F32), 0);
  const fp8d_list scale = fp8_fill_value(fp8_new_vector(scene, FP8D_F32, slots), 1);
  return FP8D_OP(FP8D_OP_UPDATE_SCALES, .x = history, .scale = scale,
                 .maxima = new_maxima(scene, slots), .format = spec->format,
                 .margin = spec->variant, .options = spec->options & FP8D_MOST_RECENT);
}

/* One update of `length` slots, of which some are idle. */
void fp8_build_update_scales(fp8_scene *scene) {
  const int64_t slots = scene->spec.shape[0];
  const fp8d_op op = new_update(scene, slots);
  fp8_make_positive(fp8_plant_in(scene, fp8_fill_with(scene, op.x, scene->spec.fill)));
  for (int64_t slot = 1; slot < slots; slot++)
    if (fp8_pick(scene, 4) == 0) fp8_ref_write(FP8D_F32, fp8_element_of(op.x.tensors, slot), 0);
  fp8_fill_scales(scene, op.scale, false);
  scene->elements = fp8_tensor_elements(op.x.tensors);
  fp8_add(scene, op);
}

void fp8_disturb(fp8_scene *scene, const fp8d_tensor *x, int step) {
  const int64_t chance = fp8_pick(scene, 1000);
  if (chance < 150) fp8_fill_value((fp8d_list){x, 1}, 0);
  if (fp8_tensor_elements(x) == 0) return;
  if (chance >= 990) fp8_ref_write(x->dtype, x->data, (double)(200 + fp8_pick(scene, 60000)));
  if (chance == 989) fp8_ref_write(x->dtype, x->data, step < 500 ? INFINITY : NAN);
}

/* Each tensor has a slot. Every step keeps its own codes and scale_inv, so none goes unchecked. */
void fp8_build_delayed(fp8_scene *scene) {
  const fp8_case *spec = &scene->spec;
  const fp8d_op update = new_update(scene, spec->tensors);
  fp8d_tensor *newest = fp8_new_descriptors(scene, 1);
  *newest = update.x.tensors[0];
  newest->rank = 1;
  newest->shape[0] = spec->tensors;
  for (int step = 0; step < spec->steps; step++) {
    fp8d_op cast = FP8D_OP(FP8D_OP_QUANTIZE, .scale = update.scale, .amax = {newest, 1});
    cast.x = fp8_new_inputs(scene, fp8_case_shapes(scene, FP8_NO_SHARDS), spec->in);
    for (size_t i = 0; i < cast.x.count; i++) fp8_disturb(scene, &cast.x.tensors[i], step);
    cast.out = fp8_new_like(scene, cast.x, spec->format);
    cast.scale_inv = fp8_new_vector(scene, FP8D_F32, spec->tensors);
    if (fp8_pick(scene, 10)) fp8_add(scene, cast);
    fp8_add(scene, update);
  }
}
