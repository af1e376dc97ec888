/* A resident FP8 tensor, changed in every way and read back whole after each. The reference follows
 * it with casts and copies on tensors of its own. */
#include "conformance/cases/build.h"
#include "conformance/reference/operands.h"

typedef struct resident {
  fp8_scene *scene;
  fp8d_list shape, name;
  fp8d_list codes, scale, scale_inv; /* the reference's */
  fp8d_tile tile;
  uint32_t options;
  bool keeps_transpose;
} resident;

static void tell_target(const resident *r, fp8d_op op) {
  fp8_add_for(r->scene, FP8_TARGET_ONLY, op);
}

static void model_copy(const resident *r, fp8d_list from, fp8d_list to) {
  fp8_add_for(r->scene, FP8_REFERENCE_ONLY, FP8D_OP(FP8D_OP_COPY, .x = from, .out = to));
}

static void model_transpose(const resident *r, fp8d_list from, fp8d_list to) {
  fp8_add_for(r->scene, FP8_REFERENCE_ONLY,
              FP8D_OP(FP8D_OP_TRANSPOSE, .x = from, .transposed = to));
}

static fp8d_list new_like(const resident *r, fp8d_list list) {
  return fp8_new_like(r->scene, list, FP8D_DTYPE_UNSET);
}

static fp8d_list new_values(const resident *r) {
  r->scene->elements += fp8_tensor_elements(r->shape.tensors);
  return fp8_new_inputs(r->scene, r->shape, r->scene->spec.in);
}

static fp8d_op rescaling_cast(const resident *r, fp8d_list x, fp8d_list codes) {
  return FP8D_OP(FP8D_OP_QUANTIZE, .x = x, .out = codes, .scale_out = r->scale,
                 .scale_inv = r->scale_inv, .tile = r->tile, .options = r->options,
                 .epsilon = (float)r->scene->spec.epsilon);
}

/* The reference's way to write `x`, a shard: it puts them among the old values, and quantizes the
 * tiles that they touch. */
static void model_partial_write(const resident *r, fp8d_list x) {
  fp8_scene *scene = r->scene;
  const fp8_range range = fp8_tensor_range(x.tensors);
  const fp8d_list values = fp8_as_model(scene, fp8_new_like(scene, r->shape, FP8D_F32), 0);
  fp8_add_for(scene, FP8_REFERENCE_ONLY,
              FP8D_OP(FP8D_OP_DEQUANTIZE, .x = r->codes, .scale_inv = r->scale_inv, .out = values,
                      .tile = r->tile));
  fp8_add_for(scene, FP8_REFERENCE_ONLY,
              FP8D_OP(FP8D_OP_SCALE, .x = x, .out = fp8_shard_of(scene, values.tensors, range),
                      .factor = 1));
  fp8d_tensor touched = *x.tensors;
  const fp8_range tiles = fp8_tensor_tiles(&touched, r->tile);
  const fp8_tiling tiling = fp8_tiling_of(&touched, r->tile);
  touched.count = 0;
  const int64_t elements = fp8_tensor_elements(&touched);
  for (int64_t at = 0; at < elements; at++) {
    const int64_t tile = fp8_span_at(&tiling, at, elements).tile;
    if (tile < tiles.first || tile >= tiles.first + tiles.count) continue;
    if (touched.count++ == 0) touched.first = at;
  }
  const fp8_range whole = fp8_tensor_range(&touched);
  fp8_add_for(scene, FP8_REFERENCE_ONLY,
              rescaling_cast(r, fp8_shard_of(scene, values.tensors, whole),
                             fp8_shard_of(scene, r->codes.tensors, whole)));
}

static void write_floats(resident *r) {
  const fp8d_list x = new_values(r);
  const fp8d_op_kind kind = fp8_pick(r->scene, 2) ? FP8D_OP_WRITE : FP8D_OP_QUANTIZE;
  fp8_add_modelled(r->scene, FP8D_OP(kind, .x = x, .out = r->name), rescaling_cast(r, x, r->codes));
}

/* The length of a row, or 0 if the tensor has too few rows and columns to cut its tiles. */
static int64_t row_length(const resident *r) {
  const fp8d_tensor *shape = r->shape.tensors;
  if (shape->rank < 2 || fp8_tensor_elements(shape) == 0) return 0;
  const int64_t cols = shape->shape[shape->rank - 1];
  return shape->shape[shape->rank - 2] > 2 && cols > 1 ? cols : 0;
}

static void write_part_of_a_tile(resident *r) {
  if (!row_length(r)) return;
  fp8_scene *scene = r->scene;
  /* Tiles of several rows are written by whole rows. */
  const int64_t unit = r->tile.rows == 1 || fp8_tile_is_tensor(r->tile) ? 1 : row_length(r);
  const int64_t units = fp8_tensor_elements(r->shape.tensors) / unit;
  const fp8_range range = {unit, unit * (1 + fp8_pick(scene, units - 1))};
  const fp8d_list x = fp8_shard_of(scene, new_values(r).tensors, range);
  tell_target(r,
              FP8D_OP(FP8D_OP_WRITE, .x = x, .out = fp8_shard_of(scene, r->name.tensors, range)));
  model_partial_write(r, x);
}

static void write_through_a_view(resident *r) {
  const fp8_range row = {row_length(r), row_length(r)};
  if (!row.count) return;
  fp8_scene *scene = r->scene;
  const fp8d_tensor shape = {r->codes.tensors->dtype, 2, .shape = {1, row.count}};
  const fp8d_list view = fp8_new_resident(scene, shape);
  tell_target(r,
              FP8D_OP(FP8D_OP_VIEW, .x = fp8_shard_of(scene, r->name.tensors, row), .out = view));
  const fp8d_list values = fp8_new_inputs(scene, (fp8d_list){&shape, 1}, scene->spec.in);
  fp8d_tensor *in_whole = fp8_new_descriptors(scene, 1);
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
  fp8_add(r->scene, cast);
  tell_target(r, FP8D_OP(FP8D_OP_WRITE, .x = cast.out, .out = r->name, .scale = cast.scale_out,
                         .scale_inv = cast.scale_inv));
  model_copy(r, cast.out, r->codes);
  model_copy(r, cast.scale_out, r->scale);
  model_copy(r, cast.scale_inv, r->scale_inv);
}

static void write_through_a_bitcast(resident *r) {
  fp8_scene *scene = r->scene;
  const fp8d_list bytes =
      fp8_fill_with(scene, fp8_new_like(scene, r->shape, FP8D_U8), FP8_FILL_BITS);
  const fp8d_list view = fp8_new_resident(scene, *bytes.tensors);
  tell_target(r, FP8D_OP(FP8D_OP_BITCAST, .x = r->name, .out = view));
  tell_target(r, FP8D_OP(FP8D_OP_COPY, .x = bytes, .out = view));
  tell_target(r, FP8D_OP(FP8D_OP_FREE, .x = view));
  model_copy(r, bytes, r->codes);
}

static void take_an_adam_step(resident *r) {
  fp8_scene *scene = r->scene;
  const int out = scene->spec.out;
  scene->spec.out = FP8D_F32; /* no copy of the weights but the resident one */
  fp8d_op adam = fp8_adam_of(scene, new_values(r));
  scene->spec.out = out;
  fp8d_op into_resident = adam;
  into_resident.out = r->name;
  fp8_add_modelled(scene, into_resident, adam);
  fp8_add_for(scene, FP8_REFERENCE_ONLY, rescaling_cast(r, adam.x, r->codes));
}

static void move_to_a_clone(resident *r) {
  const fp8d_list clone = fp8_new_resident(r->scene, *r->name.tensors);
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
  fp8_scene *scene = r->scene;
  const bool one_scale = fp8_tile_is_tensor(r->tile);
  fp8d_op read = FP8D_OP(FP8D_OP_READ, .x = r->name, .out = new_like(r, r->codes));
  read.scale_out = new_like(r, r->scale);
  read.scale_inv = new_like(r, r->scale_inv);
  read.transposed = fp8_new_transposed(scene, r->codes);
  read.transposed_scale_inv =
      one_scale ? new_like(r, r->scale_inv) : fp8_new_transposed(scene, r->scale_inv);
  tell_target(r, read);
  model_copy(r, r->codes, read.out);
  model_copy(r, r->scale, read.scale_out);
  model_copy(r, r->scale_inv, read.scale_inv);
  model_transpose(r, r->codes, read.transposed);
  model_transpose(r, r->scale_inv, read.transposed_scale_inv);

  const fp8d_list values = fp8_new_like(scene, r->shape, scene->spec.out);
  fp8_add_modelled(scene, FP8D_OP(FP8D_OP_READ, .x = r->name, .out = values),
                   FP8D_OP(FP8D_OP_DEQUANTIZE, .x = r->codes, .scale_inv = r->scale_inv,
                           .out = values, .tile = r->tile));
}

static void create(resident *r) {
  fp8_scene *scene = r->scene;
  const fp8d_dtype inverse = fp8_scaling_of(scene)->dtype;
  r->codes = fp8_as_model(scene, fp8_new_like(scene, r->shape, scene->spec.format), 0);
  r->scale = fp8_as_model(scene, fp8_new_tiled(scene, r->shape, r->tile, FP8D_F32, false), 1);
  r->scale_inv = fp8_as_model(scene, fp8_new_tiled(scene, r->shape, r->tile, inverse, false), 1);
  r->name = fp8_new_resident(scene, *r->codes.tensors);
  tell_target(r, FP8D_OP(FP8D_OP_CREATE, .out = r->name, .tile = r->tile,
                         .epsilon = (float)scene->spec.epsilon,
                         .options = r->options | (inverse == FP8D_E8M0 ? FP8D_MX : 0) |
                                    (r->keeps_transpose ? FP8D_KEEP_TRANSPOSE : 0)));
}

void fp8_build_resident(fp8_scene *scene) {
  static void (*const changes[])(resident *) = {
      write_floats,      write_part_of_a_tile,    write_through_a_view, move_to_a_clone,
      take_an_adam_step, write_through_a_bitcast, change_the_layout,    write_codes_and_scales};
  const fp8_case *spec = &scene->spec;
  resident r = {scene, fp8_case_shapes(scene, FP8_NO_SHARDS), .tile = fp8_scaling_of(scene)->tile,
                .options = spec->options & (FP8D_POW2 | FP8D_MX_FLOOR | FP8D_NO_SATURATE),
                .keeps_transpose = fp8_has(scene, FP8_WITH_TRANSPOSED)};
  create(&r);
  read_back(&r);
  /* Each change comes once, and then any. */
  const int count = FP8_COUNT_OF(changes);
  for (int step = 0; step < spec->steps; step++) {
    changes[step < count ? step : fp8_pick(scene, count)](&r);
    read_back(&r);
  }
  tell_target(&r, FP8D_OP(FP8D_OP_FREE, .x = r.name));
}
