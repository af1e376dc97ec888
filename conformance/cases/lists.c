/* Builders of sums, scaling and moves. */
#include "conformance/cases/build.h"

static fp8d_list new_x(fp8_scene *scene) {
  return fp8_new_inputs(scene, fp8_case_shapes(scene, FP8_ANY_SHARDS), scene->spec.in);
}

/* Adds the operation with the results that the case names, and with `total` if it names none. */
static void add_with_results(fp8_scene *scene, fp8d_op op, int64_t count) {
  if (fp8_has(scene, FP8_WITH_EACH)) op.each = fp8_new_vector(scene, FP8D_F32, count);
  if (fp8_has(scene, FP8_WITH_SUM)) op.sum = fp8_new_vector(scene, FP8D_F64, 1);
  if (fp8_has(scene, FP8_WITH_TOTAL) || !fp8_has(scene, FP8_WITH_EACH | FP8_WITH_SUM))
    op.total = fp8_new_vector(scene, FP8D_F32, 1);
  op.flag = fp8_new_flag(scene);
  fp8_add(scene, op);
}

void fp8_build_norm(fp8_scene *scene) {
  fp8d_op op = FP8D_OP(FP8D_OP_L2NORM, .x = new_x(scene));
  op.unscale = fp8_new_unscale(scene);
  add_with_results(scene, op, scene->spec.tensors);
}

void fp8_build_mean(fp8_scene *scene) {
  add_with_results(scene, FP8D_OP(FP8D_OP_MEAN, .x = new_x(scene)), scene->spec.tensors);
}

void fp8_build_sum(fp8_scene *scene) {
  fp8d_op op =
      FP8D_OP(FP8D_OP_SUM, .x = new_x(scene), .options = scene->spec.options & FP8D_SQUARES);
  op.unscale = fp8_new_unscale(scene);
  op.each = fp8_fill_value(fp8_new_vector(scene, FP8D_F64, scene->spec.tensors),
                           fp8_has(scene, FP8_WITH_RAISED) ? 2.5 : 0);
  op.flag = fp8_new_flag(scene);
  fp8_add(scene, op);
}

/* The case's `length` sums: of squares with FP8D_SQUARES, else of counted values. */
void fp8_build_finish_sums(fp8_scene *scene) {
  const int64_t count = scene->elements = scene->spec.shape[0];
  const bool squares = scene->spec.options & FP8D_SQUARES;
  const fp8d_list sums = fp8_new_vector(scene, FP8D_F64, count);
  const fp8d_list counts = fp8_new_vector(scene, FP8D_I64, count);
  const fp8d_list values = fp8_new_inputs(scene, sums, FP8D_F32);
  for (int64_t i = 0; i < count; i++) {
    const double value = fp8_ref_read(FP8D_F32, fp8_element_of(values.tensors, i));
    const double terms = value == 0 ? 0 : (double)(1 + fp8_pick(scene, 1000));
    fp8_ref_write(FP8D_F64, fp8_element_of(sums.tensors, i), value * (squares ? value : terms));
    fp8_ref_write(FP8D_I64, fp8_element_of(counts.tensors, i), terms);
  }
  add_with_results(
      scene, FP8D_OP(FP8D_OP_FINISH_SUMS, .x = sums, .counts = squares ? FP8_NO_LIST : counts),
      count);
}

void fp8_build_scale(fp8_scene *scene) {
  fp8d_op op = FP8D_OP(FP8D_OP_SCALE, .x = new_x(scene), .factor = -0.7F);
  op.out = fp8_has(scene, FP8_WITH_IN_PLACE) ? op.x : fp8_new_outputs(scene, op.x, scene->spec.out);
  if (scene->spec.scale != FP8_SCALE_DERIVED)
    op.scale = fp8_fill_scales(scene, fp8_new_scalars(scene, op.x.count, FP8D_F32, true), false);
  op.flag = fp8_new_flag(scene);
  fp8_add(scene, op);
}

void fp8_build_clip(fp8_scene *scene) {
  static const double norms[] = {7.3, 1.5, 0.4, 0, 3e38, INFINITY, NAN};
  fp8d_op op = FP8D_OP(FP8D_OP_CLIP, .x = new_x(scene), .max_norm = 1.5F);
  op.total = fp8_new_value(scene, FP8D_F32, norms[scene->spec.variant % FP8_COUNT_OF(norms)]);
  fp8_add(scene, op);
}

static fp8d_list new_bits(fp8_scene *scene, fp8d_dtype dtype) {
  scene->bitwise = true;
  const fp8d_list x = fp8_new_like(scene, fp8_case_shapes(scene, FP8_ANY_SHARDS), dtype);
  return fp8_fill_with(scene, x, FP8_FILL_BITS);
}

void fp8_build_transpose(fp8_scene *scene) {
  const fp8d_list x = new_bits(scene, scene->spec.in);
  fp8_add(scene, FP8D_OP(FP8D_OP_TRANSPOSE, .x = x, .transposed = fp8_new_transposed(scene, x)));
}

void fp8_build_copy(fp8_scene *scene) {
  const fp8d_list x = new_bits(scene, scene->spec.in);
  fp8_add(scene, FP8D_OP(FP8D_OP_COPY, .x = x, .out = fp8_new_outputs(scene, x, FP8D_DTYPE_UNSET)));
}

void fp8_build_zero(fp8_scene *scene) {
  fp8_add(scene, FP8D_OP(FP8D_OP_ZERO, .x = new_bits(scene, scene->spec.in)));
}

void fp8_build_advance(fp8_scene *scene) {
  const fp8d_list x = new_bits(scene, FP8D_I64);
  if (scene->spec.variant) fp8_fill_value(x, UINT32_MAX); /* carries into the upper half */
  fp8_add(scene, FP8D_OP(FP8D_OP_ADVANCE, .x = x));
}
