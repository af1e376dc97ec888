/* Builders of the operations that have scales. */
#include "conformance/cases/build.h"

enum {
  SCALE_OPTIONS = FP8D_POW2 | FP8D_MX_FLOOR,
  CAST_OPTIONS = SCALE_OPTIONS | FP8D_NO_SATURATE,
  SCALE_OUTPUTS = FP8_WITH_SCALE_INV | FP8_WITH_SCALE_OUT | FP8_WITH_TRANSPOSED_SCALES
};

int fp8_cast_shard_unit(const fp8_scene *scene) {
  const bool single_rows = fp8_scaling_of(scene)->tile.rows == 1;
  if (scene->spec.scale == FP8_SCALE_DERIVED) return single_rows ? FP8_WHOLE_ROWS : FP8_NO_SHARDS;
  /* Of taller tiles, a shard may also write the scales of some that it does not touch. */
  return single_rows || !fp8_has(scene, SCALE_OUTPUTS) ? FP8_ANY_SHARDS : FP8_NO_SHARDS;
}

void fp8_complete_cast(fp8_scene *scene, fp8d_op *op) {
  const fp8_case *spec = &scene->spec;
  const fp8_scaling *scaling = fp8_scaling_of(scene);
  const bool derived = spec->scale == FP8_SCALE_DERIVED;
  const fp8d_dtype inverse = derived ? scaling->dtype : FP8D_F32;
  op->tile = scaling->tile;
  op->epsilon = (float)spec->epsilon;
  op->options |= spec->options & CAST_OPTIONS;
  op->out = fp8_new_outputs(scene, op->x, spec->format);
  if (!derived)
    op->scale = fp8_fill_scales(scene, fp8_new_tiled(scene, op->x, op->tile, FP8D_F32, true),
                                scaling->dtype == FP8D_E8M0);
  if (derived || fp8_has(scene, FP8_WITH_SCALE_INV | FP8_WITH_TRANSPOSED_SCALES))
    op->scale_inv = fp8_new_tiled(scene, op->x, op->tile, inverse, false);
  if (fp8_has(scene, FP8_WITH_SCALE_OUT))
    op->scale_out = fp8_new_tiled(scene, op->x, op->tile, FP8D_F32, false);
  if (fp8_has(scene, FP8_WITH_TRANSPOSED))
    op->transposed = fp8_new_transposed(
        scene, fp8_has(scene, FP8_WITH_FLAT) ? fp8_new_like(scene, op->x, spec->format) : op->out);
  if (fp8_has(scene, FP8_WITH_TRANSPOSED_SCALES))
    op->transposed_scale_inv = fp8_tile_is_tensor(op->tile)
                                   ? fp8_new_like(scene, op->scale_inv, inverse)
                                   : fp8_new_transposed(scene, op->scale_inv);
  op->amax = fp8_new_amax(scene, op->x.count);
}

static void add_cast(fp8_scene *scene, fp8d_op op) {
  fp8_complete_cast(scene, &op);
  op.options |= scene->spec.options & FP8D_KEEP_INF;
  op.flag = fp8_new_flag(scene);
  if (fp8_has(scene, FP8_WITH_STATS)) {
    op.stats = fp8_new_vector(scene, FP8D_F64, (int64_t)op.x.count * FP8_STATS_FIELDS);
    op.options |= scene->spec.options & FP8D_ACCUMULATE;
    if (op.options & FP8D_ACCUMULATE) fp8_fill_value(op.stats, 0.125);
  }
  fp8_add(scene, op);
}

void fp8_build_quantize(fp8_scene *scene) {
  const fp8d_list shapes = fp8_case_shapes(scene, fp8_cast_shard_unit(scene));
  add_cast(scene, FP8D_OP(FP8D_OP_QUANTIZE, .x = fp8_new_inputs(scene, shapes, scene->spec.in)));
}

static fp8d_list new_inverses(fp8_scene *scene, fp8d_list x, const fp8_scaling *scaling) {
  return fp8_fill_scales(scene, fp8_new_tiled(scene, x, scaling->tile, scaling->dtype, true),
                         false);
}

void fp8_build_convert(fp8_scene *scene) {
  const fp8_scaling *from = &fp8_case_scalings[scene->spec.x_scaling];
  const fp8d_list shapes = fp8_case_shapes(scene, fp8_cast_shard_unit(scene));
  const fp8d_list x = fp8_new_inputs(scene, shapes, scene->spec.x_format);
  add_cast(scene, FP8D_OP(FP8D_OP_CONVERT, .x = x, .unscale = new_inverses(scene, x, from),
                          .x_tile = from->tile));
}

void fp8_build_dequantize(fp8_scene *scene) {
  fp8d_op op = FP8D_OP(FP8D_OP_DEQUANTIZE, .tile = fp8_scaling_of(scene)->tile);
  op.x = fp8_new_inputs(scene, fp8_case_shapes(scene, FP8_ANY_SHARDS), scene->spec.format);
  op.scale_inv = new_inverses(scene, op.x, fp8_scaling_of(scene));
  op.out = fp8_new_outputs(scene, op.x, scene->spec.out);
  fp8_add(scene, op);
}

void fp8_build_all_casts(fp8_scene *scene) {
  const fp8d_list x = fp8_new_inputs(scene, fp8_case_shapes(scene, FP8_NO_SHARDS), scene->spec.in);
  const fp8d_list scale = fp8_fill_scales(scene, fp8_new_vector(scene, FP8D_F32, 1), false);
  for (int format = FP8D_E5M2; format <= FP8D_E4M3FNUZ; format++)
    for (uint32_t options = 0; options <= FP8D_NO_SATURATE; options += FP8D_NO_SATURATE)
      fp8_add(scene, FP8D_OP(FP8D_OP_QUANTIZE, .x = x, .out = fp8_new_like(scene, x, format),
                             .scale = scale, .options = options));
  scene->elements *= scene->op_count;
}

void fp8_build_amax(fp8_scene *scene) {
  fp8d_op op =
      FP8D_OP(FP8D_OP_AMAX, .tile = fp8_scaling_of(scene)->tile,
              .options = scene->spec.options & (FP8D_ACCUMULATE | FP8D_NAN_IS_INF | FP8D_FINITE));
  op.x = fp8_new_inputs(scene, fp8_case_shapes(scene, FP8_ANY_SHARDS), scene->spec.in);
  op.amax = fp8_new_tiled(scene, op.x, op.tile, FP8D_F32, true);
  if (op.options & FP8D_ACCUMULATE)
    fp8_make_positive(fp8_fill_with(scene, op.amax, FP8_FILL_SPARSE));
  op.flag = fp8_new_flag(scene);
  fp8_add(scene, op);
}

void fp8_build_compute_scale(fp8_scene *scene) {
  const fp8_case *spec = &scene->spec;
  fp8d_dtype inverse = fp8_scaling_of(scene)->dtype;
  fp8d_op op = FP8D_OP(FP8D_OP_COMPUTE_SCALE, .format = spec->format,
                       .epsilon = (float)spec->epsilon, .options = spec->options & SCALE_OPTIONS,
                       .maximum = fp8_has(scene, FP8_WITH_MAXIMA) ? 127 : 0);
  op.x = fp8_make_positive(fp8_new_inputs(scene, fp8_case_shapes(scene, FP8_ANY_SHARDS), FP8D_F32));
  if (spec->options & FP8D_FROM_SCALE) {
    op.options = FP8D_FROM_SCALE;
    inverse = FP8D_F32;
  }
  if (fp8_has(scene, FP8_WITH_SCALE_OUT)) op.scale_out = fp8_new_outputs(scene, op.x, FP8D_F32);
  if (fp8_has(scene, FP8_WITH_SCALE_INV) || !op.scale_out.count)
    op.scale_inv = fp8_new_outputs(scene, op.x, inverse);
  fp8_add(scene, op);
}

/* Sets the float tensor `copy` to x times `factor`, but for some runs of elements that a user has
 * edited: those keep what they hold. */
static void fill_copy(fp8_scene *scene, const fp8d_tensor *copy, const fp8d_tensor *x,
                      float factor) {
  if (!fp8_is_float(copy->dtype)) return;
  bool edited = false;
  for (int64_t at = 0; at < fp8_tensor_range(x).count; at++) {
    if (fp8_pick(scene, edited ? 4 : 50) == 0) edited = !edited;
    if (!edited)
      fp8_ref_write_float(copy->dtype, fp8_element_of(copy, at),
                          fp8_ref_read_float(x->dtype, fp8_element_of(x, at)) * factor);
  }
}

/* x is the master weights themselves with FP8_WITH_IN_PLACE, and else codes. Half of the tiles
 * have the scale that the weights were made with. */
void fp8_build_reconcile(fp8_scene *scene) {
  const bool codes = !fp8_has(scene, FP8_WITH_IN_PLACE);
  const fp8d_list shapes = fp8_case_shapes(scene, FP8_ANY_SHARDS);
  fp8d_op op = FP8D_OP(FP8D_OP_RECONCILE,
                       .x = fp8_new_inputs(scene, shapes, codes ? scene->spec.format : FP8D_F32));
  op.out =
      codes ? fp8_fill_with(scene, fp8_new_outputs(scene, op.x, FP8D_F32), FP8_FILL_TYPICAL) : op.x;
  op.weight = fp8_fill_with(scene, fp8_new_like(scene, op.x, scene->spec.in), FP8_FILL_SPARSE);
  float factor = 1;
  if (codes) {
    op.tile = fp8_scaling_of(scene)->tile;
    op.scale_inv = new_inverses(scene, op.x, fp8_scaling_of(scene));
    factor = fp8_scaling_of(scene)->dtype == FP8D_E8M0 ? 0.25F : 0.3F;
  }
  for (const fp8d_tensor *scales = op.scale_inv.tensors;
       codes && scales < op.scale_inv.tensors + op.scale_inv.count; scales++)
    for (int64_t tile = 0; tile < fp8_tensor_range(scales).count; tile += 2) {
      if (scales->dtype == FP8D_E8M0)
        *fp8_element_of(scales, tile) = (char)(fp8_ref_bits(factor) >> 23);
      else
        fp8_ref_write_float(FP8D_F32, fp8_element_of(scales, tile), factor);
    }
  for (size_t i = 0; i < op.x.count; i++)
    fill_copy(scene, &op.weight.tensors[i], &op.x.tensors[i], factor);
  fp8_add(scene, op);
}

/* Gives some weights a 16-bit copy, or none, in place of their FP8 one. */
static void mix_outputs(fp8_scene *scene, fp8d_op *op) {
  static const fp8d_dtype others[] = {FP8D_BF16, FP8D_DTYPE_UNSET, FP8D_F16};
  fp8d_tensor *out = (fp8d_tensor *)op->out.tensors;
  for (size_t i = 1; i < op->out.count; i += 2) {
    const fp8d_dtype dtype = others[fp8_pick(scene, FP8_COUNT_OF(others))];
    out[i] = dtype ? fp8_new_tensor(scene, out[i], dtype).tensors[0] : (fp8d_tensor){0};
  }
}

static fp8d_list new_steps(fp8_scene *scene, size_t count, bool may_share) {
  static const double taken[] = {0, 0, 1, 9, 999, 100000, 0x1p33};
  const fp8d_list steps = fp8_new_scalars(scene, count, FP8D_I64, may_share);
  for (size_t i = 0; i < steps.count; i++)
    for (int64_t at = 0; at < fp8_tensor_elements(&steps.tensors[i]); at++)
      fp8_ref_write(FP8D_I64, fp8_element_of(&steps.tensors[i], at),
                    taken[fp8_pick(scene, FP8_COUNT_OF(taken))]);
  return steps;
}

/* The case's `out` is the weights' copy: F32 for none, an FP8 format, or FP8_MIXED for all. */
fp8d_op fp8_adam_of(fp8_scene *scene, fp8d_list grad) {
  static const fp8d_op settings[] = {
      {.lr = 1e-3F, .beta1 = 0.9, .beta2 = 0.999, .adam_epsilon = 1e-8F, .weight_decay = 0.01F},
      {.lr = 0.3F, .beta1 = 0.8, .beta2 = 0.95, .adam_epsilon = 1e-3F},
      {.lr = 0.05F, .beta1 = 0, .beta2 = 0.9999999, .adam_epsilon = 1e-15F, .weight_decay = 0.3F},
  };
  const fp8_case *spec = &scene->spec;
  fp8d_op op = settings[spec->variant % FP8_COUNT_OF(settings)];
  op.size = sizeof op;
  op.kind = FP8D_OP_ADAM;
  op.options = spec->options & (FP8D_L2_DECAY | FP8D_KEEP_STEP | FP8D_FINITE);
  op.grad = grad;
  op.x = fp8_fill_with(scene, fp8_new_like(scene, grad, FP8D_F32), FP8_FILL_TYPICAL);
  op.m = fp8_fill_with(scene, fp8_new_like(scene, grad, FP8D_F32), spec->fill);
  op.v = fp8_make_positive(fp8_fill_with(scene, fp8_new_like(scene, grad, FP8D_F32), spec->fill));
  op.step = new_steps(scene, grad.count, op.options & FP8D_KEEP_STEP);
  if (spec->out == FP8_MIXED || fp8_ref_is_fp8(spec->out)) {
    fp8_complete_cast(scene, &op);
    if (spec->out == FP8_MIXED) mix_outputs(scene, &op);
    return op;
  }
  if (spec->out != FP8D_F32) op.out = fp8_new_outputs(scene, op.x, spec->out);
  op.amax = fp8_new_amax(scene, op.x.count);
  return op;
}

void fp8_build_adam(fp8_scene *scene) {
  const fp8d_list shapes = fp8_case_shapes(scene, fp8_cast_shard_unit(scene));
  fp8d_op op = fp8_adam_of(scene, fp8_new_inputs(scene, shapes, scene->spec.in));
  op.unscale = fp8_new_unscale(scene);
  if (fp8_has(scene, FP8_WITH_TOTAL)) {
    op.total = fp8_new_value(scene, FP8D_F32, fp8_pick(scene, 3) ? 7.3 : 0.4);
    op.max_norm = 1.5F;
  }
  op.options |= scene->spec.options & FP8D_RECONCILE;
  for (size_t i = 0; op.options & FP8D_RECONCILE && i < op.out.count; i++) {
    if (!fp8_is_float(op.out.tensors[i].dtype)) continue;
    fp8_fill_with(scene, (fp8d_list){&op.out.tensors[i], 1}, FP8_FILL_SPARSE);
    fill_copy(scene, &op.out.tensors[i], &op.x.tensors[i], 1);
  }
  fp8_add(scene, op);
}
