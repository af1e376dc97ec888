/* Scenes, and the lists in them. */
#include "conformance/cases/build.h"

#include <inttypes.h>
#include <stdio.h>

/* Large and finite in every float dtype, so that a maximum which starts from it is wrong. */
enum { STALE_BYTE = 0x6D };

static void *allocate(fp8_scene *scene, size_t count, size_t size) {
  void *memory = fp8_arena_alloc(&scene->arena, count, size);
  if (!memory) longjmp(scene->out_of_memory, 1);
  return memory;
}

static void *with_room(fp8_scene *scene, void *items, int count, int *capacity, size_t size) {
  if (count < *capacity) return items;
  *capacity = *capacity ? 4 * *capacity : 16;
  void *larger = allocate(scene, (size_t)*capacity, size);
  if (items) memcpy(larger, items, (size_t)count * size);
  return larger;
}

static int skew_of(const fp8_scene *scene, int64_t element_size) {
  uint64_t random = scene->spec.seed + (uint64_t)scene->buffer_count;
  const int skew = 1 + (int)(fp8_case_random(&random) % 63);
  if (scene->spec.layout == FP8_ALIGNED) return 0;
  return scene->spec.layout == FP8_OFF_BY_ELEMENTS ? skew & -(int)element_size : skew;
}

static fp8d_tensor with_buffer(fp8_scene *scene, fp8d_tensor tensor, fp8d_dtype dtype) {
  tensor.dtype = dtype;
  const int64_t bytes = fp8_tensor_bytes(&tensor);
  tensor.data = memset(allocate(scene, (size_t)bytes, 1), STALE_BYTE, (size_t)bytes);
  tensor.temp = (uint32_t)scene->buffer_count;
  scene->buffers = with_room(scene, scene->buffers, scene->buffer_count, &scene->buffer_capacity,
                             sizeof *scene->buffers);
  scene->buffers[tensor.temp] =
      (fp8_buffer){tensor.data, bytes, dtype, skew_of(scene, fp8_dtype_bytes(dtype))};
  scene->buffer_count++;
  return tensor;
}

fp8d_tensor *fp8_new_descriptors(fp8_scene *scene, size_t count) {
  return allocate(scene, count, sizeof(fp8d_tensor));
}

static fp8d_list list_of(fp8_scene *scene, fp8d_tensor tensor) {
  fp8d_tensor *copy = fp8_new_descriptors(scene, 1);
  *copy = tensor;
  return (fp8d_list){copy, 1};
}

fp8d_list fp8_new_tensor(fp8_scene *scene, fp8d_tensor like, fp8d_dtype dtype) {
  return list_of(scene, with_buffer(scene, like, dtype));
}

fp8d_list fp8_new_vector(fp8_scene *scene, fp8d_dtype dtype, int64_t elements) {
  return fp8_new_tensor(scene, fp8_vector(dtype, elements, NULL), dtype);
}

fp8d_list fp8_new_value(fp8_scene *scene, fp8d_dtype dtype, double value) {
  return fp8_fill_value(fp8_new_vector(scene, dtype, 1), value);
}

fp8d_list fp8_shard_of(fp8_scene *scene, const fp8d_tensor *tensor, fp8_range range) {
  return list_of(scene, fp8_tensor_narrow(tensor, range));
}

static void cut_shard(fp8_scene *scene, fp8d_tensor *tensor, int64_t unit) {
  if (unit == FP8_WHOLE_ROWS) unit = tensor->rank ? fp8_max(tensor->shape[tensor->rank - 1], 1) : 1;
  const int64_t units = fp8_tensor_elements(tensor) / unit;
  const int64_t a = fp8_pick(scene, units + 1), b = fp8_pick(scene, units + 1);
  tensor->is_shard = true;
  tensor->first = fp8_min(a, b) * unit;
  tensor->count = fp8_max(a, b) * unit - tensor->first;
}

fp8d_list fp8_case_shapes(fp8_scene *scene, int shard_unit) {
  const fp8_case *spec = &scene->spec;
  fp8d_tensor *shapes = fp8_new_descriptors(scene, (size_t)spec->tensors);
  for (int i = 0; i < spec->tensors; i++) {
    fp8d_tensor *shape = &shapes[i];
    *shape = (fp8d_tensor){.rank = spec->rank};
    memcpy(shape->shape, spec->shape, (size_t)spec->rank * sizeof *spec->shape);
    if (spec->other && i % 2) *shape = fp8_vector(0, spec->other, NULL);
    if (fp8_has(scene, FP8_WITH_VARIED) && i > 0 && shape->rank > 0) {
      int64_t *last = &shape->shape[shape->rank - 1];
      *last = i % 4 == 1 ? 0 : fp8_pick(scene, *last + 1);
    }
    if (shard_unit && fp8_has(scene, FP8_WITH_SHARD)) cut_shard(scene, shape, shard_unit);
    scene->elements += fp8_tensor_range(shape).count;
  }
  return (fp8d_list){shapes, (size_t)spec->tensors};
}

/* A list with one new tensor for each of x, shaped by `reshape`. */
static fp8d_list new_each(fp8_scene *scene, fp8d_list x, int dtype,
                          void (*reshape)(fp8d_tensor *tensor)) {
  fp8d_tensor *tensors = fp8_new_descriptors(scene, x.count);
  for (size_t i = 0; i < x.count; i++) {
    fp8d_tensor like = x.tensors[i];
    if (reshape) reshape(&like);
    const fp8d_dtype own = dtype == FP8_MIXED ? FP8D_F32 + fp8_pick(scene, 3) : dtype;
    tensors[i] = with_buffer(scene, like, own ? own : like.dtype);
  }
  return (fp8d_list){tensors, x.count};
}

static void flatten(fp8d_tensor *tensor) {
  if (!tensor->is_shard) *tensor = fp8_vector(tensor->dtype, fp8_tensor_elements(tensor), NULL);
}

static void transpose_whole(fp8d_tensor *tensor) {
  tensor->is_shard = false;
  tensor->first = tensor->count = 0;
  fp8_tensor_transpose_shape(tensor);
}

fp8d_list fp8_new_like(fp8_scene *scene, fp8d_list x, int dtype) {
  return new_each(scene, x, dtype, NULL);
}

fp8d_list fp8_new_inputs(fp8_scene *scene, fp8d_list shapes, int dtype) {
  const fp8d_list x = fp8_new_like(scene, shapes, dtype);
  return fp8_plant_in(scene, fp8_fill_with(scene, x, scene->spec.fill));
}

fp8d_list fp8_new_outputs(fp8_scene *scene, fp8d_list x, int dtype) {
  return new_each(scene, x, dtype, fp8_has(scene, FP8_WITH_FLAT) ? flatten : NULL);
}

fp8d_list fp8_new_transposed(fp8_scene *scene, fp8d_list list) {
  return new_each(scene, list, FP8D_DTYPE_UNSET, transpose_whole);
}

fp8d_list fp8_new_scalars(fp8_scene *scene, size_t count, fp8d_dtype dtype, bool may_share) {
  if (scene->spec.form == FP8_SHARED && may_share) return fp8_new_vector(scene, dtype, 1);
  if (scene->spec.form != FP8_SEPARATE) return fp8_new_vector(scene, dtype, (int64_t)count);
  fp8d_tensor *tensors = fp8_new_descriptors(scene, count);
  for (size_t i = 0; i < count; i++) tensors[i] = with_buffer(scene, (fp8d_tensor){0}, dtype);
  return (fp8d_list){tensors, count};
}

fp8d_list fp8_new_tiled(fp8_scene *scene, fp8d_list x, fp8d_tile tile, fp8d_dtype dtype,
                        bool may_share) {
  if (fp8_tile_is_tensor(tile)) return fp8_new_scalars(scene, x.count, dtype, may_share);
  fp8d_tensor *tensors = fp8_new_descriptors(scene, x.count);
  for (size_t i = 0; i < x.count; i++) {
    fp8d_tensor scales = {0};
    fp8_scale_shape(&x.tensors[i], tile, &scales);
    /* A shard may come with all scales, or with only its own. */
    if (x.tensors[i].is_shard && !fp8_has(scene, FP8_WITH_TRANSPOSED_SCALES) &&
        fp8_pick(scene, 2)) {
      const fp8_range own = fp8_tensor_tiles(&x.tensors[i], tile);
      scales.is_shard = true;
      scales.first = own.first;
      scales.count = own.count;
    }
    tensors[i] = with_buffer(scene, scales, dtype);
  }
  return (fp8d_list){tensors, x.count};
}

fp8d_list fp8_new_flag(fp8_scene *scene) {
  if (!fp8_has(scene, FP8_WITH_FLAG)) return FP8_NO_LIST;
  return fp8_new_value(scene, FP8D_I32, fp8_has(scene, FP8_WITH_RAISED));
}

fp8d_list fp8_new_unscale(fp8_scene *scene) {
  if (!fp8_has(scene, FP8_WITH_UNSCALE)) return FP8_NO_LIST;
  return fp8_fill_scales(scene, fp8_new_vector(scene, FP8D_F32, 1), false);
}

fp8d_list fp8_new_amax(fp8_scene *scene, size_t count) {
  if (!fp8_has(scene, FP8_WITH_AMAX)) return FP8_NO_LIST;
  return fp8_fill_value(fp8_new_scalars(scene, count, FP8D_F32, true),
                        fp8_has(scene, FP8_WITH_RAISED) ? 2.5 : 0);
}

fp8d_list fp8_new_resident(fp8_scene *scene, fp8d_tensor like) {
  enum { ROOM = 64 };
  char *name = allocate(scene, ROOM, 1);
  snprintf(name, ROOM, "fp8-selftest.%016" PRIx64 ".%d", scene->spec.seed, scene->names++);
  fp8d_tensor tensor = {like.dtype, like.rank, FP8D_RESIDENT, .name = name};
  memcpy(tensor.shape, like.shape, sizeof like.shape);
  return list_of(scene, tensor);
}

fp8d_list fp8_part_of(fp8_scene *scene, fp8d_list resident, fp8d_part part) {
  return list_of(
      scene, (fp8d_tensor){.place = FP8D_RESIDENT, .part = part, .name = resident.tensors->name});
}

fp8d_list fp8_as_model(fp8_scene *scene, fp8d_list list, double value) {
  fp8_as_temps(scene, list);
  if (value == 0) return list;
  if (list.tensors->dtype != FP8D_E8M0) return fp8_fill_value(list, value);
  memset(list.tensors->data, 127 + ilogb(value), (size_t)fp8_tensor_bytes(list.tensors));
  return list;
}

fp8d_list fp8_as_temps(fp8_scene *scene, fp8d_list list) {
  for (size_t i = 0; i < list.count; i++) {
    fp8_buffer *buffer = fp8_scene_buffer(scene, &list.tensors[i]);
    buffer->temp = ++scene->temps;
    memset(buffer->data, 0, (size_t)buffer->bytes);
  }
  return list;
}

void fp8_add_witness(fp8_scene *scene, fp8d_list temps) {
  const fp8d_list copies = fp8_new_like(scene, temps, FP8D_DTYPE_UNSET);
  for (size_t i = 0; i < temps.count; i++)
    fp8_scene_buffer(scene, &temps.tensors[i])->witness = (int)copies.tensors[i].temp;
  fp8_add_for(scene, FP8_BOTH_SIDES, FP8D_OP(FP8D_OP_COPY, .x = temps, .out = copies));
}

void fp8_add_for(fp8_scene *scene, fp8_side side, fp8d_op op) {
  /* Cases combine settings blindly, and an engine refuses those that would have no effect. */
  fp8_op_drop_ignored(&op);
  scene->ops =
      with_room(scene, scene->ops, scene->op_count, &scene->op_capacity, sizeof *scene->ops);
  scene->ops[scene->op_count++] = (fp8_scene_op){op, side};
}

void fp8_add_modelled(fp8_scene *scene, fp8d_op op, fp8d_op model) {
  fp8_add_for(scene, FP8_TARGET_ONLY, op);
  fp8_add_for(scene, FP8_REFERENCE_ONLY, model);
}

void fp8_add(fp8_scene *scene, fp8d_op op) {
  /* Only the second byte is set, so that a test of the first alone fails. */
  if (!op.skip.count && fp8_has(scene, FP8_WITH_SKIP))
    op.skip = fp8_new_value(scene, FP8D_I32, fp8_has(scene, FP8_WITH_SKIP_SET) ? 256 : 0);
  fp8_add_for(scene, FP8_BOTH_SIDES, op);
}

fp8d_status fp8_scene_build(fp8_scene *scene, const fp8_case *spec, fp8d_error *error) {
  static void (*const builders[FP8_CASE_KINDS])(fp8_scene *) = {
#define X(kind, name) [kind] = fp8_build_##name,
      FP8_BUILDERS(X)
#undef X
  };
  fp8_ref_prepare();
  fp8_arena_reset(&scene->arena);
  *scene = (fp8_scene){.arena = scene->arena, .spec = *spec, .random = spec->seed};
  if (setjmp(scene->out_of_memory)) return fp8_fail_memory(error);
  fp8_new_vector(scene, FP8D_U8, 0); /* takes index 0, which stands for none */
  builders[spec->kind](scene);
  return FP8D_OK;
}

fp8d_status fp8_scene_solve(fp8_scene *scene, const fp8_sum_judge *judge, fp8d_error *error) {
  for (int i = 0; i < scene->op_count; i++)
    if (scene->ops[i].side != FP8_TARGET_ONLY)
      FP8_TRY(fp8_reference_run(&scene->ops[i].op, judge, error));
  return FP8D_OK;
}

void fp8_scene_free(fp8_scene *scene) { fp8_arena_free(&scene->arena); }
