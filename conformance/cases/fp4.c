/* Builders of the cases of e2m1, and of swizzled scales. */
#include "conformance/cases/builders.h"

/* The case's shapes, with even rows. Shards are cut at multiples of `unit`, unless that is 0. */
static fp8d_list even_shapes(conf_fixture *fixture, int unit) {
  const fp8d_list shapes = conf_case_shapes(fixture, CONF_NO_SHARDS);
  for (size_t i = 0; i < shapes.count; i++) {
    fp8d_tensor *shape = (fp8d_tensor *)&shapes.tensors[i];
    if (shape->rank == 0) *shape = fp8_vector(0, 1, NULL);
    int64_t *cols = &shape->shape[shape->rank - 1];
    *cols += *cols % 2;
    if (unit && conf_has(fixture, CONF_WITH_SHARD)) conf_cut_shard(fixture, shape, unit);
  }
  return shapes;
}

/* Any scaling that e2m1 cannot derive stands for nv. */
static const conf_scaling *scaling_of(const conf_fixture *fixture) {
  const int own = fixture->spec.scaling;
  return &conf_case_scalings[own == CONF_BY_MX || own == CONF_BY_NV2D ? own : CONF_BY_NV];
}

static bool is_nv(const conf_scaling *scaling) { return scaling->dtype == FP8D_E4M3FN; }

static uint32_t rule_of(const conf_fixture *fixture) {
  return fixture->spec.options &
         (scaling_of(fixture)->tile.rows > 1 ? 0 : FP8D_SEARCH | FP8D_MX_FLOOR);
}

static fp8d_list new_swizzled(conf_fixture *fixture, fp8d_list x, fp8d_tile tile,
                              fp8d_dtype dtype) {
  fp8d_tensor *tensors = conf_new_descriptors(fixture, x.count);
  for (size_t i = 0; i < x.count; i++) {
    fp8d_tensor scales = {0};
    fp8_scale_shape(&x.tensors[i], tile, &scales);
    tensors[i] = *conf_new_vector(fixture, dtype, fp8_swizzled_size(&scales, tile.rows)).tensors;
  }
  return (fp8d_list){tensors, x.count};
}

static fp8d_list new_scale_bytes(conf_fixture *fixture, fp8d_list x, uint32_t options) {
  const conf_scaling *by = scaling_of(fixture);
  return options & FP8D_SWIZZLE ? new_swizzled(fixture, x, by->tile, by->dtype)
                                : conf_new_tiled(fixture, x, by->tile, by->dtype, false);
}

static fp8d_op deriving_cast(conf_fixture *fixture, fp8d_list x, uint32_t options) {
  fp8d_op op = FP8D_OP(FP8D_OP_QUANTIZE, .x = x, .out = conf_new_like(fixture, x, FP8D_E2M1),
                       .tile = scaling_of(fixture)->tile, .options = options);
  op.scale_inv = new_scale_bytes(fixture, x, options);
  if (is_nv(scaling_of(fixture)))
    op.global_scale_inv = conf_new_scalars(fixture, x.count, FP8D_F32, false);
  return op;
}

static fp8d_op way_back(conf_fixture *fixture, const fp8d_op *cast) {
  return FP8D_OP(FP8D_OP_DEQUANTIZE, .x = cast->out, .scale_inv = cast->scale_inv,
                 .global_scale_inv = cast->global_scale_inv, .tile = cast->tile,
                 .out = conf_new_outputs(fixture, cast->out, fixture->spec.out),
                 .options = cast->options & FP8D_SWIZZLE);
}

static fp8d_op cast_with_given_scales(conf_fixture *fixture) {
  const bool has_tiles = fixture->spec.scaling != CONF_BY_TENSOR;
  const fp8d_tile tile = has_tiles ? scaling_of(fixture)->tile : (fp8d_tile)FP8D_TILE_TENSOR;
  /* Of taller tiles, a shard may also write the scales of some that it does not touch. */
  const int unit = tile.rows == 1 ? 2 : CONF_NO_SHARDS;
  fp8d_op op = FP8D_OP(FP8D_OP_QUANTIZE, .tile = tile);
  op.x = conf_new_inputs(fixture, even_shapes(fixture, unit), fixture->spec.in);
  op.out = conf_new_like(fixture, op.x, FP8D_E2M1);
  op.scale = conf_fill_scales(fixture, conf_new_tiled(fixture, op.x, tile, FP8D_F32, true), false);
  op.scale_inv = conf_new_tiled(fixture, op.x, tile, FP8D_F32, false);
  return op;
}

static fp8d_op cast_with_derived_scales(conf_fixture *fixture) {
  const conf_case *spec = &fixture->spec;
  const bool shares_amax = is_nv(scaling_of(fixture)) && conf_has(fixture, CONF_WITH_GLOBAL_AMAX);
  const bool may_be_shard = scaling_of(fixture)->tile.rows == 1 &&
                            !(spec->options & FP8D_SWIZZLE) &&
                            (shares_amax || !is_nv(scaling_of(fixture)));
  const fp8d_list shapes = even_shapes(fixture, may_be_shard ? CONF_WHOLE_ROWS : CONF_NO_SHARDS);
  fp8d_op op = deriving_cast(fixture, conf_new_inputs(fixture, shapes, spec->in),
                             rule_of(fixture) | (spec->options & FP8D_SWIZZLE));
  if (shares_amax)
    op.global_amax = conf_make_positive(
        conf_fill_with(fixture, conf_new_scalars(fixture, op.x.count, FP8D_F32, true), spec->fill));
  return op;
}

void conf_build_to_fp4(conf_fixture *fixture) {
  fp8d_op op = fixture->spec.scale == CONF_SCALE_DERIVED ? cast_with_derived_scales(fixture)
                                                         : cast_with_given_scales(fixture);
  op.amax = conf_new_amax(fixture, op.x.count);
  op.flag = conf_new_flag(fixture);
  conf_complete_stats(fixture, &op);
  conf_add(fixture, op);
  conf_add(fixture, way_back(fixture, &op));
}

void conf_build_from_fp4(conf_fixture *fixture) {
  const uint32_t options = fixture->spec.options & FP8D_SWIZZLE;
  fp8d_op cast =
      deriving_cast(fixture, even_shapes(fixture, options ? CONF_NO_SHARDS : 2), options);
  conf_fill_with(fixture, cast.out, CONF_FILL_BITS);
  conf_fill_scales(fixture, cast.scale_inv, false);
  /* Typical nv scales are neither negative nor NaN, and so take the fast paths. */
  for (size_t i = 0; is_nv(scaling_of(fixture)) && !fixture->spec.fill && i < cast.scale_inv.count;
       i++)
    for (int64_t at = 0; at < fp8_tensor_bytes(&cast.scale_inv.tensors[i]); at++)
      *conf_element_of(&cast.scale_inv.tensors[i], at) = (char)conf_pick(fixture, 0x7F);
  conf_fill_scales(fixture, cast.global_scale_inv, false);
  conf_add(fixture, way_back(fixture, &cast));
}

/* The target casts shards that cut tiles anywhere, and must give the bytes of the whole cast. */
void conf_build_fp4_shards(conf_fixture *fixture) {
  const conf_scaling *by = scaling_of(fixture);
  fixture->spec.tensors = 1;
  const fp8d_list x =
      conf_new_inputs(fixture, even_shapes(fixture, CONF_NO_SHARDS), fixture->spec.in);
  const fp8d_op whole = deriving_cast(fixture, x, rule_of(fixture) & FP8D_MX_FLOOR);
  conf_add_for(fixture, CONF_REFERENCE_ONLY, whole);

  const fp8d_list amax = conf_as_temps(fixture, conf_new_like(fixture, whole.scale_inv, FP8D_F32));
  const fp8d_list scale = conf_as_temps(fixture, conf_new_like(fixture, whole.scale_inv, FP8D_F32));
  const fp8d_list global_amax =
      is_nv(by) ? conf_as_temps(fixture, conf_new_vector(fixture, FP8D_F32, 1)) : CONF_NO_LIST;
  const int64_t pairs = fp8_tensor_elements(x.tensors) / 2, shards = fixture->spec.steps;
  for (int casts = 0; casts <= 1; casts++) {
    if (casts)
      conf_add_for(fixture, CONF_TARGET_ONLY,
                   FP8D_OP(FP8D_OP_COMPUTE_SCALE, .x = amax, .scale_out = scale,
                           .scale_inv = whole.scale_inv, .global_amax = global_amax,
                           .global_scale_inv = whole.global_scale_inv, .format = FP8D_E2M1,
                           .options = whole.options));
    for (int64_t i = 0; i < shards; i++) {
      const int64_t first = pairs * i / shards * 2;
      const fp8_range range = {first, pairs * (i + 1) / shards * 2 - first};
      const fp8d_list shard = conf_shard_of(fixture, x.tensors, range);
      if (!casts && is_nv(by))
        conf_add_for(fixture, CONF_TARGET_ONLY,
                     FP8D_OP(FP8D_OP_AMAX, .x = shard, .amax = global_amax,
                             .options = FP8D_ACCUMULATE | FP8D_FINITE));
      conf_add_for(fixture, CONF_TARGET_ONLY,
                   casts ? FP8D_OP(FP8D_OP_QUANTIZE, .x = shard, .scale = scale, .tile = by->tile,
                                   .out = conf_shard_of(fixture, whole.out.tensors, range))
                         : FP8D_OP(FP8D_OP_AMAX, .x = shard, .amax = amax, .tile = by->tile,
                                   .options = FP8D_ACCUMULATE | FP8D_NAN_IS_INF));
    }
  }
}

/* Reads all parts of `name`, which the reference gets by quantizing x. */
static void read_resident(conf_fixture *fixture, fp8d_list name, fp8d_list x) {
  const fp8d_op cast = deriving_cast(fixture, x, rule_of(fixture));
  conf_add_modelled(fixture,
                    FP8D_OP(FP8D_OP_READ, .x = name, .out = cast.out, .scale_inv = cast.scale_inv,
                            .global_scale_inv = cast.global_scale_inv),
                    cast);
  const fp8d_op back = way_back(fixture, &cast);
  conf_add_modelled(fixture, FP8D_OP(FP8D_OP_READ, .x = name, .out = back.out), back);
}

void conf_build_fp4_resident(conf_fixture *fixture) {
  const conf_scaling *by = scaling_of(fixture);
  fixture->spec.tensors = 1;
  const fp8d_list shape = even_shapes(fixture, CONF_NO_SHARDS);
  fp8d_tensor like = *shape.tensors;
  like.dtype = FP8D_E2M1;
  const fp8d_list name = conf_new_resident(fixture, like), clone = conf_new_resident(fixture, like);
  conf_add_for(fixture, CONF_TARGET_ONLY,
               FP8D_OP(FP8D_OP_CREATE, .out = name, .tile = by->tile,
                       .options = rule_of(fixture) | (is_nv(by) ? FP8D_NV : FP8D_MX)));
  const fp8d_list first = conf_new_inputs(fixture, shape, fixture->spec.in);
  conf_add_for(
      fixture, CONF_TARGET_ONLY,
      FP8D_OP(conf_pick(fixture, 2) ? FP8D_OP_WRITE : FP8D_OP_QUANTIZE, .x = first, .out = name));
  conf_add_for(fixture, CONF_TARGET_ONLY, FP8D_OP(FP8D_OP_CLONE, .x = name, .out = clone));

  const fp8d_op second =
      deriving_cast(fixture, conf_new_inputs(fixture, shape, fixture->spec.in), rule_of(fixture));
  conf_add(fixture, second);
  conf_add_for(fixture, CONF_TARGET_ONLY,
               FP8D_OP(FP8D_OP_WRITE, .x = second.out, .out = name, .scale_inv = second.scale_inv,
                       .global_scale_inv = second.global_scale_inv));
  read_resident(fixture, clone, first);
  read_resident(fixture, name, second.x);
  conf_add_for(fixture, CONF_TARGET_ONLY, FP8D_OP(FP8D_OP_FREE, .x = name));
  conf_add_for(fixture, CONF_TARGET_ONLY, FP8D_OP(FP8D_OP_FREE, .x = clone));
}

void conf_build_swizzled_mx(conf_fixture *fixture) {
  fp8d_op op = FP8D_OP(FP8D_OP_QUANTIZE, .tile = FP8D_TILE_MX, .options = FP8D_SWIZZLE);
  op.x = conf_new_inputs(fixture, conf_case_shapes(fixture, CONF_NO_SHARDS), fixture->spec.in);
  op.out = conf_new_like(fixture, op.x, fixture->spec.format);
  op.scale_inv = new_swizzled(fixture, op.x, op.tile, FP8D_E8M0);
  conf_complete_stats(fixture, &op);
  conf_add(fixture, op);
  conf_add(fixture, way_back(fixture, &op));
}

/* `variant` is the repeat. */
void conf_build_swizzle(conf_fixture *fixture) {
  const int64_t repeat = fixture->spec.variant;
  const fp8d_list shapes = conf_case_shapes(fixture, CONF_NO_SHARDS);
  const fp8d_list x =
      conf_fill_with(fixture, conf_new_like(fixture, shapes, FP8D_U8), CONF_FILL_BITS);
  fp8d_tensor *swizzled = conf_new_descriptors(fixture, x.count);
  for (size_t i = 0; i < x.count; i++)
    swizzled[i] =
        *conf_new_vector(fixture, FP8D_U8, fp8_swizzled_size(&x.tensors[i], repeat)).tensors;
  conf_add(fixture,
           FP8D_OP(FP8D_OP_SWIZZLE, .x = x, .swizzled = {swizzled, x.count}, .repeat = repeat));
  conf_add(fixture, FP8D_OP(FP8D_OP_UNSWIZZLE, .x = conf_new_like(fixture, x, FP8D_U8),
                            .swizzled = {swizzled, x.count}, .repeat = repeat));
}
