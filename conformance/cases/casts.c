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

void conf_complete_stats(conf_fixture *fixture, fp8d_op *op) {
  if (!conf_has(fixture, CONF_WITH_STATS)) return;
  op->stats = conf_new_vector(fixture, FP8D_F64, (int64_t)op->x.count * FP8_STATS_FIELDS);
  op->options |= fixture->spec.options & FP8D_ACCUMULATE;
  if (op->options & FP8D_ACCUMULATE) conf_fill_value(op->stats, 0.125);
}

static void add_cast(conf_fixture *fixture, fp8d_op op) {
  conf_complete_cast(fixture, &op);
  op.options |= fixture->spec.options & FP8D_KEEP_INF;
  op.flag = conf_new_flag(fixture);
  op.seed = conf_new_seeds(fixture, op.x.count);
  conf_complete_stats(fixture, &op);
  conf_add(fixture, op);
}

void conf_build_quantize(conf_fixture *fixture) {
  const fp8d_list shapes = conf_case_shapes(fixture, conf_cast_shard_unit(fixture));
  add_cast(fixture,
           FP8D_OP(FP8D_OP_QUANTIZE, .x = conf_new_inputs(fixture, shapes, fixture->spec.in)));
}

fp8d_list conf_new_inverses(conf_fixture *fixture, fp8d_list x, const conf_scaling *scaling) {
  return conf_fill_scales(fixture, conf_new_tiled(fixture, x, scaling->tile, scaling->dtype, true),
                          false);
}

void conf_build_convert(conf_fixture *fixture) {
  const conf_scaling *from = &conf_case_scalings[fixture->spec.x_scaling];
  const fp8d_list shapes = conf_case_shapes(fixture, conf_cast_shard_unit(fixture));
  const fp8d_list x = conf_new_inputs(fixture, shapes, fixture->spec.x_format);
  add_cast(fixture, FP8D_OP(FP8D_OP_CONVERT, .x = x, .unscale = conf_new_inverses(fixture, x, from),
                            .x_tile = from->tile));
}

void conf_build_dequantize(conf_fixture *fixture) {
  fp8d_op op = FP8D_OP(FP8D_OP_DEQUANTIZE, .tile = conf_scaling_of(fixture)->tile);
  op.x = conf_new_inputs(fixture, conf_case_shapes(fixture, CONF_ANY_SHARDS), fixture->spec.format);
  op.scale_inv = conf_new_inverses(fixture, op.x, conf_scaling_of(fixture));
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
