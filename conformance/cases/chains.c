/* Builders of batches in which one operation feeds the next. */
#include "conformance/cases/builders.h"

static fp8d_list new_x(conf_fixture *fixture) {
  return conf_new_inputs(fixture, conf_case_shapes(fixture, CONF_NO_SHARDS), fixture->spec.in);
}

static fp8d_list new_temp(conf_fixture *fixture, fp8d_dtype dtype, int64_t elements) {
  return conf_as_temps(fixture, conf_new_vector(fixture, dtype, elements));
}

/* Shard `index` of the case's `steps`, which follows `previous`. It may be empty. */
static fp8_range next_shard(conf_fixture *fixture, const fp8d_tensor *x, fp8_range previous,
                            int index) {
  const int64_t first = previous.first + previous.count, left = fp8_tensor_elements(x) - first;
  if (index == fixture->spec.steps - 1) return (fp8_range){first, left};
  return (fp8_range){first, conf_pick(fixture, 6) ? conf_pick(fixture, left * 2 / 3 + 1) : 0};
}

/* Adds `op` for the target once per shard of its one tensor. */
static void add_by_shards(conf_fixture *fixture, fp8d_op op) {
  fp8_range range = {0};
  for (int i = 0; i < fixture->spec.steps; i++) {
    fp8d_op part = op;
    range = next_shard(fixture, op.x.tensors, range, i);
    part.x = conf_shard_of(fixture, op.x.tensors, range);
    if (op.out.count) part.out = conf_shard_of(fixture, op.out.tensors, range);
    conf_add_for(fixture, CONF_TARGET_ONLY, part);
  }
}

/* Adds the operation that turns `amax` into the scales of `cast`, and returns the multipliers. */
static fp8d_list add_compute_scale(conf_fixture *fixture, conf_side side, const fp8d_op *cast,
                                   fp8d_list amax) {
  const fp8d_list scale = conf_as_temps(fixture, conf_new_like(fixture, amax, FP8D_F32));
  conf_add_for(fixture, side,
               FP8D_OP(FP8D_OP_COMPUTE_SCALE, .x = amax, .scale_out = scale,
                       .scale_inv = cast->scale_inv, .format = fixture->spec.format,
                       .epsilon = cast->epsilon, .options = cast->options & ~FP8D_NO_SATURATE));
  return scale;
}

static fp8d_op amax_for(conf_fixture *fixture, const fp8d_op *cast) {
  return FP8D_OP(FP8D_OP_AMAX, .x = cast->x, .tile = cast->tile,
                 .amax = conf_as_temps(fixture, conf_new_like(fixture, cast->scale_inv, FP8D_F32)),
                 .options = FP8D_ACCUMULATE | fp8_amax_option_for(conf_scaling_of(fixture)->dtype));
}

static fp8d_op derived_cast(conf_fixture *fixture) {
  fixture->spec.scale = CONF_SCALE_DERIVED;
  fixture->spec.with &= CONF_WITH_TRANSPOSED | CONF_WITH_AMAX | CONF_WITH_VARIED;
  fp8d_op cast = FP8D_OP(FP8D_OP_QUANTIZE, .x = new_x(fixture));
  conf_complete_cast(fixture, &cast);
  return cast;
}

static fp8d_op dequantize_of(conf_fixture *fixture, const fp8d_op *cast) {
  return FP8D_OP(FP8D_OP_DEQUANTIZE, .x = cast->out, .scale_inv = cast->scale_inv,
                 .tile = cast->tile, .out = conf_new_like(fixture, cast->x, fixture->spec.out));
}

/* The target works as ranks do, shard by shard; the reference casts the whole tensor. */
void conf_build_sharded(conf_fixture *fixture) {
  fixture->spec.tensors = 1;
  fp8d_op cast = derived_cast(fixture);
  const fp8d_op amax = amax_for(fixture, &cast), back = dequantize_of(fixture, &cast);
  conf_add_for(fixture, CONF_REFERENCE_ONLY, cast);
  conf_add_for(fixture, CONF_REFERENCE_ONLY, back);
  add_by_shards(fixture, amax);
  cast.scale = add_compute_scale(fixture, CONF_TARGET_ONLY, &cast, amax.amax);
  cast.scale_inv = CONF_NO_LIST;
  cast.options |= FP8D_KEEP_INF;
  add_by_shards(fixture, cast);
  add_by_shards(fixture, back);
}

void conf_build_round_trip(conf_fixture *fixture) {
  fp8d_op cast = derived_cast(fixture);
  conf_as_temps(fixture, cast.out);
  conf_as_temps(fixture, cast.scale_inv);
  const fp8d_op amax = amax_for(fixture, &cast), back = dequantize_of(fixture, &cast);
  conf_add(fixture, amax);
  cast.scale = add_compute_scale(fixture, CONF_BOTH_SIDES, &cast, amax.amax);
  cast.scale_inv = CONF_NO_LIST;
  conf_add(fixture, cast);
  conf_add(fixture, back);
  conf_add(fixture, FP8D_OP(FP8D_OP_ZERO, .x = amax.amax));
  conf_add_witness(fixture, amax.amax);
  conf_add_witness(fixture, back.scale_inv);
}

void conf_build_optimizer(conf_fixture *fixture) {
  fp8d_op adam = conf_adam_of(fixture, new_x(fixture));
  adam.unscale = conf_new_unscale(fixture);
  adam.total = new_temp(fixture, FP8D_F32, 1);
  adam.skip = new_temp(fixture, FP8D_I32, 1);
  adam.max_norm = 1;
  conf_add(fixture, FP8D_OP(FP8D_OP_L2NORM, .x = adam.grad, .unscale = adam.unscale,
                            .total = adam.total, .flag = adam.skip));
  for (int step = 0; step < fixture->spec.steps; step++) conf_add(fixture, adam);
  const fp8d_list counter = new_temp(fixture, FP8D_I64, 1);
  conf_add(fixture, FP8D_OP(FP8D_OP_ADVANCE, .x = counter, .skip = adam.skip));
  conf_add_witness(fixture, counter);
  conf_add_witness(fixture, adam.total);
}

void conf_build_clip_chain(conf_fixture *fixture) {
  const fp8d_list x = new_x(fixture), total = new_temp(fixture, FP8D_F32, 1);
  const fp8d_list flag = conf_new_value(fixture, FP8D_I32, 0);
  conf_add(fixture, FP8D_OP(FP8D_OP_SCALE, .x = x, .out = x, .factor = 0.3F, .flag = flag));
  conf_add(fixture, FP8D_OP(FP8D_OP_L2NORM, .x = x, .total = total, .flag = flag));
  conf_add(fixture, FP8D_OP(FP8D_OP_CLIP, .x = x, .total = total, .max_norm = 1, .skip = flag));
  conf_add(fixture, FP8D_OP(FP8D_OP_MEAN, .x = x, .total = conf_new_vector(fixture, FP8D_F32, 1)));
  conf_add_witness(fixture, total);
}

void conf_build_split_norm(conf_fixture *fixture) {
  fixture->spec.tensors = 1;
  fp8d_op norm = FP8D_OP(FP8D_OP_L2NORM, .x = new_x(fixture));
  norm.unscale = conf_new_unscale(fixture);
  norm.total = conf_new_vector(fixture, FP8D_F32, 1);
  norm.flag = conf_new_flag(fixture);
  conf_add_for(fixture, CONF_REFERENCE_ONLY, norm);
  const fp8d_list sum = new_temp(fixture, FP8D_F64, 1);
  add_by_shards(fixture, FP8D_OP(FP8D_OP_SUM, .x = norm.x, .unscale = norm.unscale, .each = sum,
                                 .flag = norm.flag, .options = FP8D_SQUARES));
  conf_add_for(fixture, CONF_TARGET_ONLY,
               FP8D_OP(FP8D_OP_FINISH_SUMS, .x = sum, .total = norm.total, .flag = norm.flag));
}

/* Adds every kind of sum of x, and returns the tensors that take them. */
static fp8d_list add_sums(conf_fixture *fixture, fp8d_list x) {
  const int64_t count = (int64_t)x.count;
  const fp8d_list squares = conf_new_vector(fixture, FP8D_F64, 1),
                  sum = conf_new_vector(fixture, FP8D_F64, 1),
                  stats = conf_new_vector(fixture, FP8D_F64, count * FP8_STATS_FIELDS);
  const fp8d_tile tile = conf_scaling_of(fixture)->tile;
  conf_add(fixture, FP8D_OP(FP8D_OP_L2NORM, .x = x, .sum = squares));
  conf_add(fixture, FP8D_OP(FP8D_OP_MEAN, .x = x, .sum = sum));
  conf_add(fixture, FP8D_OP(FP8D_OP_QUANTIZE, .x = x, .out = conf_new_like(fixture, x, FP8D_E4M3FN),
                            .scale_inv = conf_new_tiled(fixture, x, tile, FP8D_F32, false),
                            .tile = tile, .stats = stats));
  fp8d_tensor *results = conf_new_descriptors(fixture, 3);
  results[0] = squares.tensors[0];
  results[1] = sum.tensors[0];
  results[2] = stats.tensors[0];
  return (fp8d_list){results, 3};
}

void conf_build_realigned(conf_fixture *fixture) {
  static const int skews[] = {4, 33};
  const fp8d_list x = new_x(fixture), first = add_sums(fixture, x);
  for (int k = 0; k < CONF_COUNT_OF(skews); k++) {
    const fp8d_list copy = conf_new_like(fixture, x, FP8D_DTYPE_UNSET);
    for (size_t i = 0; i < x.count; i++) {
      conf_buffer *buffer = conf_fixture_buffer(fixture, &copy.tensors[i]);
      memcpy(buffer->data, x.tensors[i].data, (size_t)buffer->bytes);
      buffer->skew = skews[k];
    }
    const fp8d_list again = add_sums(fixture, copy);
    for (size_t i = 0; i < again.count; i++)
      conf_fixture_buffer(fixture, &again.tensors[i])->twin = (int)first.tensors[i].temp;
  }
  fixture->elements *= fixture->op_count;
}
