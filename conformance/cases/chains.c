/* Builders of batches in which one operation feeds the next. */
#include "conformance/cases/build.h"

static fp8d_list new_x(fp8_scene *scene) {
  return fp8_new_inputs(scene, fp8_case_shapes(scene, FP8_NO_SHARDS), scene->spec.in);
}

static fp8d_list new_temp(fp8_scene *scene, fp8d_dtype dtype, int64_t elements) {
  return fp8_as_temps(scene, fp8_new_vector(scene, dtype, elements));
}

/* Shard `index` of the case's `steps`, which follows `previous`. It may be empty. */
static fp8_range next_shard(fp8_scene *scene, const fp8d_tensor *x, fp8_range previous, int index) {
  const int64_t first = previous.first + previous.count, left = fp8_tensor_elements(x) - first;
  if (index == scene->spec.steps - 1) return (fp8_range){first, left};
  return (fp8_range){first, fp8_pick(scene, 6) ? fp8_pick(scene, left * 2 / 3 + 1) : 0};
}

/* Adds `op` for the target once per shard of its one tensor. */
static void add_by_shards(fp8_scene *scene, fp8d_op op) {
  fp8_range range = {0};
  for (int i = 0; i < scene->spec.steps; i++) {
    fp8d_op part = op;
    range = next_shard(scene, op.x.tensors, range, i);
    part.x = fp8_shard_of(scene, op.x.tensors, range);
    if (op.out.count) part.out = fp8_shard_of(scene, op.out.tensors, range);
    fp8_add_for(scene, FP8_TARGET_ONLY, part);
  }
}

/* Adds the operation that turns `amax` into the scales of `cast`, and returns the multipliers. */
static fp8d_list add_compute_scale(fp8_scene *scene, fp8_side side, const fp8d_op *cast,
                                   fp8d_list amax) {
  const fp8d_list scale = fp8_as_temps(scene, fp8_new_like(scene, amax, FP8D_F32));
  fp8_add_for(scene, side,
              FP8D_OP(FP8D_OP_COMPUTE_SCALE, .x = amax, .scale_out = scale,
                      .scale_inv = cast->scale_inv, .format = scene->spec.format,
                      .epsilon = cast->epsilon, .options = cast->options & ~FP8D_NO_SATURATE));
  return scale;
}

static fp8d_op amax_for(fp8_scene *scene, const fp8d_op *cast) {
  return FP8D_OP(FP8D_OP_AMAX, .x = cast->x, .tile = cast->tile,
                 .amax = fp8_as_temps(scene, fp8_new_like(scene, cast->scale_inv, FP8D_F32)),
                 .options = FP8D_ACCUMULATE | fp8_amax_option_for(fp8_scaling_of(scene)->dtype));
}

static fp8d_op derived_cast(fp8_scene *scene) {
  scene->spec.scale = FP8_SCALE_DERIVED;
  scene->spec.with &= FP8_WITH_TRANSPOSED | FP8_WITH_AMAX | FP8_WITH_VARIED;
  fp8d_op cast = FP8D_OP(FP8D_OP_QUANTIZE, .x = new_x(scene));
  fp8_complete_cast(scene, &cast);
  return cast;
}

static fp8d_op dequantize_of(fp8_scene *scene, const fp8d_op *cast) {
  return FP8D_OP(FP8D_OP_DEQUANTIZE, .x = cast->out, .scale_inv = cast->scale_inv,
                 .tile = cast->tile, .out = fp8_new_like(scene, cast->x, scene->spec.out));
}

/* The target works as ranks do, shard by shard; the reference casts the whole tensor. */
void fp8_build_sharded(fp8_scene *scene) {
  scene->spec.tensors = 1;
  fp8d_op cast = derived_cast(scene);
  const fp8d_op amax = amax_for(scene, &cast), back = dequantize_of(scene, &cast);
  fp8_add_for(scene, FP8_REFERENCE_ONLY, cast);
  fp8_add_for(scene, FP8_REFERENCE_ONLY, back);
  add_by_shards(scene, amax);
  cast.scale = add_compute_scale(scene, FP8_TARGET_ONLY, &cast, amax.amax);
  cast.scale_inv = FP8_NO_LIST;
  cast.options |= FP8D_KEEP_INF;
  add_by_shards(scene, cast);
  add_by_shards(scene, back);
}

void fp8_build_round_trip(fp8_scene *scene) {
  fp8d_op cast = derived_cast(scene);
  fp8_as_temps(scene, cast.out);
  fp8_as_temps(scene, cast.scale_inv);
  const fp8d_op amax = amax_for(scene, &cast), back = dequantize_of(scene, &cast);
  fp8_add(scene, amax);
  cast.scale = add_compute_scale(scene, FP8_BOTH_SIDES, &cast, amax.amax);
  cast.scale_inv = FP8_NO_LIST;
  fp8_add(scene, cast);
  fp8_add(scene, back);
  fp8_add(scene, FP8D_OP(FP8D_OP_ZERO, .x = amax.amax));
  fp8_add_witness(scene, amax.amax);
  fp8_add_witness(scene, back.scale_inv);
}

void fp8_build_optimizer(fp8_scene *scene) {
  fp8d_op adam = fp8_adam_of(scene, new_x(scene));
  adam.unscale = fp8_new_unscale(scene);
  adam.total = new_temp(scene, FP8D_F32, 1);
  adam.skip = new_temp(scene, FP8D_I32, 1);
  adam.max_norm = 1;
  fp8_add(scene, FP8D_OP(FP8D_OP_L2NORM, .x = adam.grad, .unscale = adam.unscale,
                         .total = adam.total, .flag = adam.skip));
  for (int step = 0; step < scene->spec.steps; step++) fp8_add(scene, adam);
  const fp8d_list counter = new_temp(scene, FP8D_I64, 1);
  fp8_add(scene, FP8D_OP(FP8D_OP_ADVANCE, .x = counter, .skip = adam.skip));
  fp8_add_witness(scene, counter);
  fp8_add_witness(scene, adam.total);
}

void fp8_build_clip_chain(fp8_scene *scene) {
  const fp8d_list x = new_x(scene), total = new_temp(scene, FP8D_F32, 1);
  const fp8d_list flag = fp8_new_value(scene, FP8D_I32, 0);
  fp8_add(scene, FP8D_OP(FP8D_OP_SCALE, .x = x, .out = x, .factor = 0.3F, .flag = flag));
  fp8_add(scene, FP8D_OP(FP8D_OP_L2NORM, .x = x, .total = total, .flag = flag));
  fp8_add(scene, FP8D_OP(FP8D_OP_CLIP, .x = x, .total = total, .max_norm = 1, .skip = flag));
  fp8_add(scene, FP8D_OP(FP8D_OP_MEAN, .x = x, .total = fp8_new_vector(scene, FP8D_F32, 1)));
  fp8_add_witness(scene, total);
}

void fp8_build_split_norm(fp8_scene *scene) {
  scene->spec.tensors = 1;
  fp8d_op norm = FP8D_OP(FP8D_OP_L2NORM, .x = new_x(scene));
  norm.unscale = fp8_new_unscale(scene);
  norm.total = fp8_new_vector(scene, FP8D_F32, 1);
  norm.flag = fp8_new_flag(scene);
  fp8_add_for(scene, FP8_REFERENCE_ONLY, norm);
  const fp8d_list sum = new_temp(scene, FP8D_F64, 1);
  add_by_shards(scene, FP8D_OP(FP8D_OP_SUM, .x = norm.x, .unscale = norm.unscale, .each = sum,
                               .flag = norm.flag, .options = FP8D_SQUARES));
  fp8_add_for(scene, FP8_TARGET_ONLY,
              FP8D_OP(FP8D_OP_FINISH_SUMS, .x = sum, .total = norm.total, .flag = norm.flag));
}

/* Adds every kind of sum of x, and returns the tensors that take them. */
static fp8d_list add_sums(fp8_scene *scene, fp8d_list x) {
  const int64_t count = (int64_t)x.count;
  const fp8d_list squares = fp8_new_vector(scene, FP8D_F64, 1),
                  sum = fp8_new_vector(scene, FP8D_F64, 1),
                  stats = fp8_new_vector(scene, FP8D_F64, count * FP8_STATS_FIELDS);
  const fp8d_tile tile = fp8_scaling_of(scene)->tile;
  fp8_add(scene, FP8D_OP(FP8D_OP_L2NORM, .x = x, .sum = squares));
  fp8_add(scene, FP8D_OP(FP8D_OP_MEAN, .x = x, .sum = sum));
  fp8_add(scene, FP8D_OP(FP8D_OP_QUANTIZE, .x = x, .out = fp8_new_like(scene, x, FP8D_E4M3FN),
                         .scale_inv = fp8_new_tiled(scene, x, tile, FP8D_F32, false), .tile = tile,
                         .stats = stats));
  fp8d_tensor *results = fp8_new_descriptors(scene, 3);
  results[0] = squares.tensors[0];
  results[1] = sum.tensors[0];
  results[2] = stats.tensors[0];
  return (fp8d_list){results, 3};
}

void fp8_build_realigned(fp8_scene *scene) {
  static const int skews[] = {4, 33};
  const fp8d_list x = new_x(scene), first = add_sums(scene, x);
  for (int k = 0; k < FP8_COUNT_OF(skews); k++) {
    const fp8d_list copy = fp8_new_like(scene, x, FP8D_DTYPE_UNSET);
    for (size_t i = 0; i < x.count; i++) {
      fp8_buffer *buffer = fp8_scene_buffer(scene, &copy.tensors[i]);
      memcpy(buffer->data, x.tensors[i].data, (size_t)buffer->bytes);
      buffer->skew = skews[k];
    }
    const fp8d_list again = add_sums(scene, copy);
    for (size_t i = 0; i < again.count; i++)
      fp8_scene_buffer(scene, &again.tensors[i])->twin = (int)first.tensors[i].temp;
  }
  scene->elements *= scene->op_count;
}
