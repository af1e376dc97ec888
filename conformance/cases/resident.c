/* A resident FP8 tensor, changed in every way and read back whole after each. The reference follows
 * it with casts and copies on tensors of its own. */
#include "conformance/cases/builders.h"
#include "conformance/reference/operands.h"

typedef struct resident {
  conf_fixture *fixture;
  fp8d_list shape, name;
  fp8d_list codes, scale, scale_inv; /* the reference's */
  fp8d_tile tile;
  uint32_t options;
  bool keeps_transpose;
} resident;

static void tell_target(const resident *r, fp8d_op op) {
  conf_add_for(r->fixture, CONF_TARGET_ONLY, op);
}

static void model_copy(const resident *r, fp8d_list from, fp8d_list to) {
  conf_add_for(r->fixture, CONF_REFERENCE_ONLY, FP8D_OP(FP8D_OP_COPY, .x = from, .out = to));
}

static void model_transpose(const resident *r, fp8d_list from, fp8d_list to) {
  conf_add_for(r->fixture, CONF_REFERENCE_ONLY,
               FP8D_OP(FP8D_OP_TRANSPOSE, .x = from, .transposed = to));
}

static fp8d_list new_like(const resident *r, fp8d_list list) {
  return conf_new_like(r->fixture, list, FP8D_DTYPE_UNSET);
}

static fp8d_list new_values(const resident *r) {
  r->fixture->elements += fp8_tensor_elements(r->shape.tensors);
  return conf_new_inputs(r->fixture, r->shape, r->fixture->spec.in);
}

static fp8d_op rescaling_cast(const resident *r, fp8d_list x, fp8d_list codes) {
  return FP8D_OP(FP8D_OP_QUANTIZE, .x = x, .out = codes, .scale_out = r->scale,
                 .scale_inv = r->scale_inv, .tile = r->tile, .options = r->options,
                 .epsilon = (float)r->fixture->spec.epsilon);
}

/* The reference's way to write `x`, a shard: it puts them among the old values, and quantizes the
 * tiles that they touch. */
static void model_partial_write(const resident *r, fp8d_list x) {
  conf_fixture *fixture = r->fixture;
  const fp8_range range = fp8_tensor_range(x.tensors);
  const fp8d_list values = conf_as_model(fixture, conf_new_like(fixture, r->shape, FP8D_F32), 0);
  conf_add_for(fixture, CONF_REFERENCE_ONLY,
               FP8D_OP(FP8D_OP_DEQUANTIZE, .x = r->codes, .scale_inv = r->scale_inv, .out = values,
                       .tile = r->tile));
  conf_add_for(fixture, CONF_REFERENCE_ONLY,
               FP8D_OP(FP8D_OP_SCALE, .x = x, .out = conf_shard_of(fixture, values.tensors, range),
                       .factor = 1));
  fp8d_tensor touched = *x.tensors;
  const fp8_range tiles = fp8_tensor_tiles(&touched, r->tile);
  const ref_tiling tiling = ref_tiling_of(&touched, r->tile);
  touched.count = 0;
  const int64_t elements = fp8_tensor_elements(&touched);
  for (int64_t at = 0; at < elements; at++) {
    const int64_t tile = ref_span_at(&tiling, at, elements).tile;
    if (tile < tiles.first || tile >= tiles.first + tiles.count) continue;
    if (touched.count++ == 0) touched.first = at;
  }
  const fp8_range whole = fp8_tensor_range(&touched);
  conf_add_for(fixture, CONF_REFERENCE_ONLY,
               rescaling_cast(r, conf_shard_of(fixture, values.tensors, whole),
                              conf_shard_of(fixture, r->codes.tensors, whole)));
}

static void write_floats(resident *r) {
  const fp8d_list x = new_values(r);
  const fp8d_op_kind kind = conf_pick(r->fixture, 2) ? FP8D_OP_WRITE : FP8D_OP_QUANTIZE;
  conf_add_modelled(r->fixture, FP8D_OP(kind, .x = x, .out = r->name),
                    rescaling_cast(r, x, r->codes));
}

/* The length of a row, or 0 if the tensor has too few rows and columns to cut its tiles. */
static int64_t row_length(const resident *r) {
  const fp8d_tensor *shape = r->shape.tensors;
  if (shape->rank < 2 || fp8_tensor_elements(shape) == 0) return 0;
  const int64_t cols = shape->shape[shape->rank - 1];
  return shape->shape[shape->rank - 2] > 2 && cols > 1 ? cols : 0;
}

static void write_part_of_a_tile(resident *r) {
  const int64_t row = row_length(r);
  if (!row) return;
  conf_fixture *fixture = r->fixture;
  /* Tiles of several rows are written by whole rows. */
  const int64_t unit = r->tile.rows == 1 || fp8_tile_is_tensor(r->tile) ? 1 : row;
  const int64_t units = fp8_tensor_elements(r->shape.tensors) / unit;
  const fp8_range range = {unit, unit * (1 + conf_pick(fixture, units - 1))};
  const fp8d_list x = conf_shard_of(fixture, new_values(r).tensors, range);
  tell_target(
      r, FP8D_OP(FP8D_OP_WRITE, .x = x, .out = conf_shard_of(fixture, r->name.tensors, range)));
  model_partial_write(r, x);
}

static void write_through_a_view(resident *r) {
  const fp8_range row = {row_length(r), row_length(r)};
  if (!row.count) return;
  conf_fixture *fixture = r->fixture;
  const fp8d_tensor shape = {r->codes.tensors->dtype, 2, .shape = {1, row.count}};
  const fp8d_list view = conf_new_resident(fixture, shape);
  tell_target(
      r, FP8D_OP(FP8D_OP_VIEW, .x = conf_shard_of(fixture, r->name.tensors, row), .out = view));
  const fp8d_list values = conf_new_inputs(fixture, (fp8d_list){&shape, 1}, fixture->spec.in);
  fp8d_tensor *in_whole = conf_new_descriptors(fixture, 1);
  *in_whole = fp8_tensor_narrow(r->codes.tensors, row);
  in_whole->dtype = values.tensors->dtype;
  in_whole->data = values.tensors->data;
  in_whole->temp = values.tensors->temp;
  tell_target(r, FP8D_OP(FP8D_OP_WRITE, .x = values, .out = view));
  model_partial_write(r, (fp8d_list){in_whole, 1});
  tell_target(r, FP8D_OP(FP8D_OP_FREE, .x = view));
}

static void write_codes_and_scales(resident *r) {
  fp8d_op cast = rescaling_cast(r, new_values(r), new_like(r, r->codes));
  cast.scale_out = new_like(r, r->scale);
  cast.scale_inv = new_like(r, r->scale_inv);
  conf_add(r->fixture, cast);
  tell_target(r, FP8D_OP(FP8D_OP_WRITE, .x = cast.out, .out = r->name, .scale = cast.scale_out,
                         .scale_inv = cast.scale_inv));
  model_copy(r, cast.out, r->codes);
  model_copy(r, cast.scale_out, r->scale);
  model_copy(r, cast.scale_inv, r->scale_inv);
}

static void write_through_a_bitcast(resident *r) {
  conf_fixture *fixture = r->fixture;
  const fp8d_list bytes =
      conf_fill_with(fixture, conf_new_like(fixture, r->shape, FP8D_U8), CONF_FILL_BITS);
  const fp8d_list view = conf_new_resident(fixture, *bytes.tensors);
  tell_target(r, FP8D_OP(FP8D_OP_BITCAST, .x = r->name, .out = view));
  tell_target(r, FP8D_OP(FP8D_OP_COPY, .x = bytes, .out = view));
  tell_target(r, FP8D_OP(FP8D_OP_FREE, .x = view));
  model_copy(r, bytes, r->codes);
}

static void take_an_adam_step(resident *r) {
  conf_fixture *fixture = r->fixture;
  const int out = fixture->spec.out;
  fixture->spec.out = FP8D_F32; /* no copy of the weights but the resident one */
  fp8d_op adam = conf_adam_of(fixture, new_values(r));
  fixture->spec.out = out;
  fp8d_op into_resident = adam;
  into_resident.out = r->name;
  conf_add_modelled(fixture, into_resident, adam);
  conf_add_for(fixture, CONF_REFERENCE_ONLY, rescaling_cast(r, adam.x, r->codes));
}

static void move_to_a_clone(resident *r) {
  const fp8d_list clone = conf_new_resident(r->fixture, *r->name.tensors);
  tell_target(r, FP8D_OP(FP8D_OP_CLONE, .x = r->name, .out = clone));
  tell_target(r, FP8D_OP(FP8D_OP_ZERO, .x = r->name));
  tell_target(r, FP8D_OP(FP8D_OP_FREE, .x = r->name));
  r->name = clone;
}

static void change_the_layout(resident *r) {
  r->keeps_transpose = !r->keeps_transpose;
  tell_target(r, FP8D_OP(FP8D_OP_SET_LAYOUT, .x = r->name,
                         .options = r->keeps_transpose ? FP8D_KEEP_TRANSPOSE : 0));
}

static void read_back(const resident *r) {
  conf_fixture *fixture = r->fixture;
  const bool one_scale = fp8_tile_is_tensor(r->tile);
  fp8d_op read = FP8D_OP(FP8D_OP_READ, .x = r->name, .out = new_like(r, r->codes));
  read.scale_out = new_like(r, r->scale);
  read.scale_inv = new_like(r, r->scale_inv);
  read.transposed = conf_new_transposed(fixture, r->codes);
  read.transposed_scale_inv =
      one_scale ? new_like(r, r->scale_inv) : conf_new_transposed(fixture, r->scale_inv);
  tell_target(r, read);
  model_copy(r, r->codes, read.out);
  model_copy(r, r->scale, read.scale_out);
  model_copy(r, r->scale_inv, read.scale_inv);
  model_transpose(r, r->codes, read.transposed);
  model_transpose(r, r->scale_inv, read.transposed_scale_inv);

  const fp8d_list values = conf_new_like(fixture, r->shape, fixture->spec.out);
  conf_add_modelled(fixture, FP8D_OP(FP8D_OP_READ, .x = r->name, .out = values),
                    FP8D_OP(FP8D_OP_DEQUANTIZE, .x = r->codes, .scale_inv = r->scale_inv,
                            .out = values, .tile = r->tile));
}

static void create(resident *r) {
  conf_fixture *fixture = r->fixture;
  const fp8d_dtype inverse = conf_scaling_of(fixture)->dtype;
  r->codes = conf_as_model(fixture, conf_new_like(fixture, r->shape, fixture->spec.format), 0);
  r->scale = conf_as_model(fixture, conf_new_tiled(fixture, r->shape, r->tile, FP8D_F32, false), 1);
  r->scale_inv =
      conf_as_model(fixture, conf_new_tiled(fixture, r->shape, r->tile, inverse, false), 1);
  r->name = conf_new_resident(fixture, *r->codes.tensors);
  tell_target(r, FP8D_OP(FP8D_OP_CREATE, .out = r->name, .tile = r->tile,
                         .epsilon = (float)fixture->spec.epsilon,
                         .options = r->options | (inverse == FP8D_E8M0 ? FP8D_MX : 0) |
                                    (r->keeps_transpose ? FP8D_KEEP_TRANSPOSE : 0)));
}

void conf_build_resident(conf_fixture *fixture) {
  static void (*const changes[])(resident *) = {
      write_floats,      write_part_of_a_tile,    write_through_a_view, move_to_a_clone,
      take_an_adam_step, write_through_a_bitcast, change_the_layout,    write_codes_and_scales};
  const conf_case *spec = &fixture->spec;
  resident r = {fixture, conf_case_shapes(fixture, CONF_NO_SHARDS),
                .tile = conf_scaling_of(fixture)->tile,
                .options = spec->options & (FP8D_POW2 | FP8D_MX_FLOOR | FP8D_NO_SATURATE),
                .keeps_transpose = conf_has(fixture, CONF_WITH_TRANSPOSED)};
  create(&r);
  read_back(&r);
  /* Each change comes once, and then any. */
  const int count = CONF_COUNT_OF(changes);
  for (int step = 0; step < spec->steps; step++) {
    changes[step < count ? step : conf_pick(fixture, count)](&r);
    read_back(&r);
  }
  tell_target(&r, FP8D_OP(FP8D_OP_FREE, .x = r.name));
}
