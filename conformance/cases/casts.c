/* Builders of the operations that have scales. */
#include "conformance/cases/builders.h"

enum {
  SCALE_OPTIONS = FP8D_POW2 | FP8D_MX_FLOOR,
  CAST_OPTIONS = SCALE_OPTIONS | FP8D_NO_SATURATE,
  SCALE_OUTPUTS = CONF_WITH_SCALE_INV | CONF_WITH_SCALE_OUT | CONF_WITH_TRANSPOSED_SCALES
};

int conf_cast_shard_unit(const conf_fixture *fixture) {
  const bool single_rows = conf_scaling_of(fixture)->tile.rows == 1;
  if (fixture->spec.scale == CONF_SCALE_DERIVED)
    return single_rows ? CONF_WHOLE_ROWS : CONF_NO_SHARDS;
  /* Of taller tiles, a shard may also write the scales of some that it does not touch. */
  return single_rows || !conf_has(fixture, SCALE_OUTPUTS) ? CONF_ANY_SHARDS : CONF_NO_SHARDS;
}

void conf_complete_cast(conf_fixture *fixture, fp8d_op *op) {
  const conf_case *spec = &fixture->spec;
  const conf_scaling *scaling = conf_scaling_of(fixture);
  const bool derived = spec->scale == CONF_SCALE_DERIVED;
  const fp8d_dtype inverse = derived ? scaling->dtype : FP8D_F32;
  op->tile = scaling->tile;
  op->epsilon = (float)spec->epsilon;
  op->options |= spec->options & CAST_OPTIONS;
  op->out = conf_new_outputs(fixture, op->x, spec->format);
  if (!derived)
    op->scale = conf_fill_scales(fixture, conf_new_tiled(fixture, op->x, op->tile, FP8D_F32, true),
                                 scaling->dtype == FP8D_E8M0);
  if (derived || conf_has(fixture, CONF_WITH_SCALE_INV | CONF_WITH_TRANSPOSED_SCALES))
    op->scale_inv = conf_new_tiled(fixture, op->x, op->tile, inverse, false);
  if (conf_has(fixture, CONF_WITH_SCALE_OUT))
    op->scale_out = conf_new_tiled(fixture, op->x, op->tile, FP8D_F32, false);
  if (conf_has(fixture, CONF_WITH_TRANSPOSED))
    op->transposed = conf_new_transposed(fixture, conf_has(fixture, CONF_WITH_FLAT)
                                                      ? conf_new_like(fixture, op->x, spec->format)
                                                      : op->out);
  if (conf_has(fixture, CONF_WITH_TRANSPOSED_SCALES))
    op->transposed_scale_inv = fp8_tile_is_tensor(op->tile)
                                   ? conf_new_like(fixture, op->scale_inv, inverse)
                                   : conf_new_transposed(fixture, op->scale_inv);
  op->amax = conf_new_amax(fixture, op->x.count);
}

static void add_cast(conf_fixture *fixture, fp8d_op op) {
  conf_complete_cast(fixture, &op);
  op.options |= fixture->spec.options & FP8D_KEEP_INF;
  op.flag = conf_new_flag(fixture);
  if (conf_has(fixture, CONF_WITH_STATS)) {
    op.stats = conf_new_vector(fixture, FP8D_F64, (int64_t)op.x.count * FP8_STATS_FIELDS);
    op.options |= fixture->spec.options & FP8D_ACCUMULATE;
    if (op.options & FP8D_ACCUMULATE) conf_fill_value(op.stats, 0.125);
  }
  conf_add(fixture, op);
}

void conf_build_quantize(conf_fixture *fixture) {
  const fp8d_list shapes = conf_case_shapes(fixture, conf_cast_shard_unit(fixture));
  add_cast(fixture,
           FP8D_OP(FP8D_OP_QUANTIZE, .x = conf_new_inputs(fixture, shapes, fixture->spec.in)));
}

static fp8d_list new_inverses(conf_fixture *fixture, fp8d_list x, const conf_scaling *scaling) {
  return conf_fill_scales(fixture, conf_new_tiled(fixture, x, scaling->tile, scaling->dtype, true),
                          false);
}

void conf_build_convert(conf_fixture *fixture) {
  const conf_scaling *from = &conf_case_scalings[fixture->spec.x_scaling];
  const fp8d_list shapes = conf_case_shapes(fixture, conf_cast_shard_unit(fixture));
  const fp8d_list x = conf_new_inputs(fixture, shapes, fixture->spec.x_format);
  add_cast(fixture, FP8D_OP(FP8D_OP_CONVERT, .x = x, .unscale = new_inverses(fixture, x, from),
                            .x_tile = from->tile));
}

void conf_build_dequantize(conf_fixture *fixture) {
  fp8d_op op = FP8D_OP(FP8D_OP_DEQUANTIZE, .tile = conf_scaling_of(fixture)->tile);
  op.x = conf_new_inputs(fixture, conf_case_shapes(fixture, CONF_ANY_SHARDS), fixture->spec.format);
  op.scale_inv = new_inverses(fixture, op.x, conf_scaling_of(fixture));
  op.out = conf_new_outputs(fixture, op.x, fixture->spec.out);
  conf_add(fixture, op);
}

void conf_build_all_casts(conf_fixture *fixture) {
  const fp8d_list x =
      conf_new_inputs(fixture, conf_case_shapes(fixture, CONF_NO_SHARDS), fixture->spec.in);
  const fp8d_list scale = conf_fill_scales(fixture, conf_new_vector(fixture, FP8D_F32, 1), false);
  for (int format = FP8D_E5M2; format <= FP8D_E4M3FNUZ; format++)
    for (uint32_t options = 0; options <= FP8D_NO_SATURATE; options += FP8D_NO_SATURATE)
      conf_add(fixture, FP8D_OP(FP8D_OP_QUANTIZE, .x = x, .out = conf_new_like(fixture, x, format),
                                .scale = scale, .options = options));
  fixture->elements *= fixture->op_count;
}

void conf_build_amax(conf_fixture *fixture) {
  fp8d_op op =
      FP8D_OP(FP8D_OP_AMAX, .tile = conf_scaling_of(fixture)->tile,
              .options = fixture->spec.options & (FP8D_ACCUMULATE | FP8D_NAN_IS_INF | FP8D_FINITE));
  op.x = conf_new_inputs(fixture, conf_case_shapes(fixture, CONF_ANY_SHARDS), fixture->spec.in);
  op.amax = conf_new_tiled(fixture, op.x, op.tile, FP8D_F32, true);
  if (op.options & FP8D_ACCUMULATE)
    conf_make_positive(conf_fill_with(fixture, op.amax, CONF_FILL_SPARSE));
  op.flag = conf_new_flag(fixture);
  conf_add(fixture, op);
}

void conf_build_compute_scale(conf_fixture *fixture) {
  const conf_case *spec = &fixture->spec;
  fp8d_dtype inverse = conf_scaling_of(fixture)->dtype;
  fp8d_op op = FP8D_OP(FP8D_OP_COMPUTE_SCALE, .format = spec->format,
                       .epsilon = (float)spec->epsilon, .options = spec->options & SCALE_OPTIONS,
                       .maximum = conf_has(fixture, CONF_WITH_MAXIMA) ? 127 : 0);
  op.x = conf_make_positive(
      conf_new_inputs(fixture, conf_case_shapes(fixture, CONF_ANY_SHARDS), FP8D_F32));
  if (spec->options & FP8D_FROM_SCALE) {
    op.options = FP8D_FROM_SCALE;
    inverse = FP8D_F32;
  }
  if (conf_has(fixture, CONF_WITH_SCALE_OUT))
    op.scale_out = conf_new_outputs(fixture, op.x, FP8D_F32);
  if (conf_has(fixture, CONF_WITH_SCALE_INV) || !op.scale_out.count)
    op.scale_inv = conf_new_outputs(fixture, op.x, inverse);
  conf_add(fixture, op);
}

/* Sets the float tensor `copy` to x times `factor`, but for some runs of elements that a user has
 * edited: those keep what they hold. */
static void fill_copy(conf_fixture *fixture, const fp8d_tensor *copy, const fp8d_tensor *x,
                      float factor) {
  if (!fp8_is_float(copy->dtype)) return;
  bool edited = false;
  for (int64_t at = 0; at < fp8_tensor_range(x).count; at++) {
    if (conf_pick(fixture, edited ? 4 : 50) == 0) edited = !edited;
    if (!edited)
      ref_write_float(copy->dtype, conf_element_of(copy, at),
                      ref_read_float(x->dtype, conf_element_of(x, at)) * factor);
  }
}

/* x is the master weights themselves with CONF_WITH_IN_PLACE, and else codes. Half of the tiles
 * have the scale that the weights were made with. */
void conf_build_reconcile(conf_fixture *fixture) {
  const bool codes = !conf_has(fixture, CONF_WITH_IN_PLACE);
  const fp8d_list shapes = conf_case_shapes(fixture, CONF_ANY_SHARDS);
  fp8d_op op =
      FP8D_OP(FP8D_OP_RECONCILE,
              .x = conf_new_inputs(fixture, shapes, codes ? fixture->spec.format : FP8D_F32));
  op.out =
      codes ? conf_fill_with(fixture, conf_new_outputs(fixture, op.x, FP8D_F32), CONF_FILL_TYPICAL)
            : op.x;
  op.weight =
      conf_fill_with(fixture, conf_new_like(fixture, op.x, fixture->spec.in), CONF_FILL_SPARSE);
  float factor = 1;
  if (codes) {
    op.tile = conf_scaling_of(fixture)->tile;
    op.scale_inv = new_inverses(fixture, op.x, conf_scaling_of(fixture));
    factor = conf_scaling_of(fixture)->dtype == FP8D_E8M0 ? 0.25F : 0.3F;
  }
  for (const fp8d_tensor *scales = op.scale_inv.tensors;
       codes && scales < op.scale_inv.tensors + op.scale_inv.count; scales++)
    for (int64_t tile = 0; tile < fp8_tensor_range(scales).count; tile += 2) {
      if (scales->dtype == FP8D_E8M0)
        *conf_element_of(scales, tile) = (char)(ref_bits(factor) >> 23);
      else
        ref_write_float(FP8D_F32, conf_element_of(scales, tile), factor);
    }
  for (size_t i = 0; i < op.x.count; i++)
    fill_copy(fixture, &op.weight.tensors[i], &op.x.tensors[i], factor);
  conf_add(fixture, op);
}

/* Gives some weights a 16-bit copy, or none, in place of their FP8 one. */
static void mix_outputs(conf_fixture *fixture, fp8d_op *op) {
  static const fp8d_dtype others[] = {FP8D_BF16, FP8D_DTYPE_UNSET, FP8D_F16};
  fp8d_tensor *out = (fp8d_tensor *)op->out.tensors;
  for (size_t i = 1; i < op->out.count; i += 2) {
    const fp8d_dtype dtype = others[conf_pick(fixture, CONF_COUNT_OF(others))];
    out[i] = dtype ? conf_new_tensor(fixture, out[i], dtype).tensors[0] : (fp8d_tensor){0};
  }
}

static fp8d_list new_steps(conf_fixture *fixture, size_t count, bool may_share) {
  static const double taken[] = {0, 0, 1, 9, 999, 100000, 0x1p33};
  const fp8d_list steps = conf_new_scalars(fixture, count, FP8D_I64, may_share);
  for (size_t i = 0; i < steps.count; i++)
    for (int64_t at = 0; at < fp8_tensor_elements(&steps.tensors[i]); at++)
      ref_write(FP8D_I64, conf_element_of(&steps.tensors[i], at),
                taken[conf_pick(fixture, CONF_COUNT_OF(taken))]);
  return steps;
}

/* The case's `out` is the weights' copy: F32 for none, an FP8 format, or CONF_MIXED for all. */
fp8d_op conf_adam_of(conf_fixture *fixture, fp8d_list grad) {
  static const fp8d_op settings[] = {
      {.lr = 1e-3F, .beta1 = 0.9, .beta2 = 0.999, .adam_epsilon = 1e-8F, .weight_decay = 0.01F},
      {.lr = 0.3F, .beta1 = 0.8, .beta2 = 0.95, .adam_epsilon = 1e-3F},
      {.lr = 0.05F, .beta1 = 0, .beta2 = 0.9999999, .adam_epsilon = 1e-15F, .weight_decay = 0.3F},
  };
  const conf_case *spec = &fixture->spec;
  fp8d_op op = settings[spec->variant % CONF_COUNT_OF(settings)];
  op.size = sizeof op;
  op.kind = FP8D_OP_ADAM;
  op.options = spec->options & (FP8D_L2_DECAY | FP8D_KEEP_STEP | FP8D_FINITE);
  op.grad = grad;
  op.x = conf_fill_with(fixture, conf_new_like(fixture, grad, FP8D_F32), spec->fill);
  op.m = conf_fill_with(fixture, conf_new_like(fixture, grad, FP8D_F32), spec->fill);
  op.v = conf_make_positive(
      conf_fill_with(fixture, conf_new_like(fixture, grad, FP8D_F32), spec->fill));
  op.step = new_steps(fixture, grad.count, op.options & FP8D_KEEP_STEP);
  if (spec->out == CONF_MIXED || ref_is_fp8(spec->out)) {
    conf_complete_cast(fixture, &op);
    if (spec->out == CONF_MIXED) mix_outputs(fixture, &op);
    return op;
  }
  if (spec->out != FP8D_F32) op.out = conf_new_outputs(fixture, op.x, spec->out);
  op.amax = conf_new_amax(fixture, op.x.count);
  return op;
}

void conf_build_adam(conf_fixture *fixture) {
  const fp8d_list shapes = conf_case_shapes(fixture, conf_cast_shard_unit(fixture));
  fp8d_op op = conf_adam_of(fixture, conf_new_inputs(fixture, shapes, fixture->spec.in));
  op.unscale = conf_new_unscale(fixture);
  if (conf_has(fixture, CONF_WITH_TOTAL)) {
    op.total = conf_new_value(fixture, FP8D_F32, conf_pick(fixture, 3) ? 7.3 : 0.4);
    op.max_norm = 1.5F;
  }
  if (conf_has(fixture, CONF_WITH_LR_TENSOR)) {
    op.lr_tensor = conf_new_value(fixture, FP8D_F32, op.lr);
    op.lr = 0;
  }
  op.options |= fixture->spec.options & FP8D_RECONCILE;
  for (size_t i = 0; op.options & FP8D_RECONCILE && i < op.out.count; i++) {
    if (!fp8_is_float(op.out.tensors[i].dtype)) continue;
    conf_fill_with(fixture, (fp8d_list){&op.out.tensors[i], 1}, CONF_FILL_SPARSE);
    fill_copy(fixture, &op.out.tensors[i], &op.x.tensors[i], 1);
  }
  conf_add(fixture, op);
}
