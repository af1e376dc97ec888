/* The lists and operations of a fixture. */
#include "conformance/cases/build.h"

#include <inttypes.h>
#include <stdio.h>

/* Large and finite in every float dtype, so that a maximum which starts from it is wrong. */
enum { STALE_BYTE = 0x6D };

static void *allocate(conf_fixture *fixture, size_t count, size_t size) {
  void *memory = fp8_arena_alloc(&fixture->arena, count, size);
  if (!memory) longjmp(fixture->out_of_memory, 1);
  return memory;
}

static void *with_room(conf_fixture *fixture, void *items, int count, int *capacity, size_t size) {
  if (count < *capacity) return items;
  *capacity = *capacity ? 4 * *capacity : 16;
  void *larger = allocate(fixture, (size_t)*capacity, size);
  if (items) memcpy(larger, items, (size_t)count * size);
  return larger;
}

static int skew_of(const conf_fixture *fixture, int64_t element_size) {
  uint64_t random = fixture->spec.seed + (uint64_t)fixture->buffer_count;
  const int skew = 1 + (int)(conf_case_random(&random) % 63);
  if (fixture->spec.layout == CONF_ALIGNED) return 0;
  return fixture->spec.layout == CONF_OFF_BY_ELEMENTS ? skew & -(int)element_size : skew;
}

static fp8d_tensor with_buffer(conf_fixture *fixture, fp8d_tensor tensor, fp8d_dtype dtype) {
  tensor.dtype = dtype;
  const int64_t bytes = fp8_tensor_bytes(&tensor);
  tensor.data = memset(allocate(fixture, (size_t)bytes, 1), STALE_BYTE, (size_t)bytes);
  tensor.temp = (uint32_t)fixture->buffer_count;
  fixture->buffers = with_room(fixture, fixture->buffers, fixture->buffer_count,
                               &fixture->buffer_capacity, sizeof *fixture->buffers);
  fixture->buffers[tensor.temp] =
      (conf_buffer){tensor.data, bytes, dtype, skew_of(fixture, fp8_dtype_bytes(dtype))};
  fixture->buffer_count++;
  return tensor;
}

fp8d_tensor *conf_new_descriptors(conf_fixture *fixture, size_t count) {
  return allocate(fixture, count, sizeof(fp8d_tensor));
}

static fp8d_list list_of(conf_fixture *fixture, fp8d_tensor tensor) {
  fp8d_tensor *copy = conf_new_descriptors(fixture, 1);
  *copy = tensor;
  return (fp8d_list){copy, 1};
}

fp8d_list conf_new_tensor(conf_fixture *fixture, fp8d_tensor like, fp8d_dtype dtype) {
  return list_of(fixture, with_buffer(fixture, like, dtype));
}

fp8d_list conf_new_vector(conf_fixture *fixture, fp8d_dtype dtype, int64_t elements) {
  return conf_new_tensor(fixture, fp8_vector(dtype, elements, NULL), dtype);
}

fp8d_list conf_new_value(conf_fixture *fixture, fp8d_dtype dtype, double value) {
  return conf_fill_value(conf_new_vector(fixture, dtype, 1), value);
}

fp8d_list conf_shard_of(conf_fixture *fixture, const fp8d_tensor *tensor, fp8_range range) {
  return list_of(fixture, fp8_tensor_narrow(tensor, range));
}

void conf_cut_shard(conf_fixture *fixture, fp8d_tensor *tensor, int64_t unit) {
  if (unit == CONF_WHOLE_ROWS)
    unit = tensor->rank ? fp8_max(tensor->shape[tensor->rank - 1], 1) : 1;
  const int64_t units = fp8_tensor_elements(tensor) / unit;
  const int64_t a = conf_pick(fixture, units + 1), b = conf_pick(fixture, units + 1);
  tensor->is_shard = true;
  tensor->first = fp8_min(a, b) * unit;
  tensor->count = fp8_max(a, b) * unit - tensor->first;
}

fp8d_list conf_case_shapes(conf_fixture *fixture, int shard_unit) {
  const conf_case *spec = &fixture->spec;
  fp8d_tensor *shapes = conf_new_descriptors(fixture, (size_t)spec->tensors);
  for (int i = 0; i < spec->tensors; i++) {
    fp8d_tensor *shape = &shapes[i];
    *shape = (fp8d_tensor){.rank = spec->rank};
    memcpy(shape->shape, spec->shape, (size_t)spec->rank * sizeof *spec->shape);
    if (spec->other && i % 2) *shape = fp8_vector(0, spec->other, NULL);
    if (conf_has(fixture, CONF_WITH_VARIED) && i > 0 && shape->rank > 0) {
      int64_t *last = &shape->shape[shape->rank - 1];
      *last = i % 4 == 1 ? 0 : conf_pick(fixture, *last + 1);
    }
    if (shard_unit && conf_has(fixture, CONF_WITH_SHARD))
      conf_cut_shard(fixture, shape, shard_unit);
    fixture->elements += fp8_tensor_range(shape).count;
  }
  return (fp8d_list){shapes, (size_t)spec->tensors};
}

/* A list with one new tensor for each of x, shaped by `reshape`. */
static fp8d_list new_each(conf_fixture *fixture, fp8d_list x, int dtype,
                          void (*reshape)(fp8d_tensor *tensor)) {
  fp8d_tensor *tensors = conf_new_descriptors(fixture, x.count);
  for (size_t i = 0; i < x.count; i++) {
    fp8d_tensor like = x.tensors[i];
    if (reshape) reshape(&like);
    const fp8d_dtype own = dtype == CONF_MIXED ? FP8D_F32 + conf_pick(fixture, 3) : dtype;
    tensors[i] = with_buffer(fixture, like, own ? own : like.dtype);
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

fp8d_list conf_new_like(conf_fixture *fixture, fp8d_list x, int dtype) {
  return new_each(fixture, x, dtype, NULL);
}

fp8d_list conf_new_inputs(conf_fixture *fixture, fp8d_list shapes, int dtype) {
  const fp8d_list x = conf_new_like(fixture, shapes, dtype);
  return conf_plant_in(fixture, conf_fill_with(fixture, x, fixture->spec.fill));
}

fp8d_list conf_new_outputs(conf_fixture *fixture, fp8d_list x, int dtype) {
  return new_each(fixture, x, dtype, conf_has(fixture, CONF_WITH_FLAT) ? flatten : NULL);
}

fp8d_list conf_new_transposed(conf_fixture *fixture, fp8d_list list) {
  return new_each(fixture, list, FP8D_DTYPE_UNSET, transpose_whole);
}

fp8d_list conf_new_scalars(conf_fixture *fixture, size_t count, fp8d_dtype dtype, bool may_share) {
  if (fixture->spec.form == CONF_SHARED && may_share) return conf_new_vector(fixture, dtype, 1);
  if (fixture->spec.form != CONF_SEPARATE) return conf_new_vector(fixture, dtype, (int64_t)count);
  fp8d_tensor *tensors = conf_new_descriptors(fixture, count);
  for (size_t i = 0; i < count; i++) tensors[i] = with_buffer(fixture, (fp8d_tensor){0}, dtype);
  return (fp8d_list){tensors, count};
}

fp8d_list conf_new_tiled(conf_fixture *fixture, fp8d_list x, fp8d_tile tile, fp8d_dtype dtype,
                         bool may_share) {
  if (fp8_tile_is_tensor(tile)) return conf_new_scalars(fixture, x.count, dtype, may_share);
  fp8d_tensor *tensors = conf_new_descriptors(fixture, x.count);
  for (size_t i = 0; i < x.count; i++) {
    fp8d_tensor scales = {0};
    fp8_scale_shape(&x.tensors[i], tile, &scales);
    /* A shard may come with all scales, or with only its own. */
    if (x.tensors[i].is_shard && !conf_has(fixture, CONF_WITH_TRANSPOSED_SCALES) &&
        conf_pick(fixture, 2)) {
      const fp8_range own = fp8_tensor_tiles(&x.tensors[i], tile);
      scales.is_shard = true;
      scales.first = own.first;
      scales.count = own.count;
    }
    tensors[i] = with_buffer(fixture, scales, dtype);
  }
  return (fp8d_list){tensors, x.count};
}

fp8d_list conf_new_flag(conf_fixture *fixture) {
  if (!conf_has(fixture, CONF_WITH_FLAG)) return CONF_NO_LIST;
  return conf_new_value(fixture, FP8D_I32, conf_has(fixture, CONF_WITH_RAISED));
}

fp8d_list conf_new_unscale(conf_fixture *fixture) {
  if (!conf_has(fixture, CONF_WITH_UNSCALE)) return CONF_NO_LIST;
  return conf_fill_scales(fixture, conf_new_vector(fixture, FP8D_F32, 1), false);
}

fp8d_list conf_new_seeds(conf_fixture *fixture, size_t count) {
  if (!conf_has(fixture, CONF_WITH_SEED)) return CONF_NO_LIST;
  return conf_fill_with(fixture, conf_new_scalars(fixture, count, FP8D_I64, true), CONF_FILL_BITS);
}

fp8d_list conf_new_amax(conf_fixture *fixture, size_t count) {
  if (!conf_has(fixture, CONF_WITH_AMAX)) return CONF_NO_LIST;
  return conf_fill_value(conf_new_scalars(fixture, count, FP8D_F32, true),
                         conf_has(fixture, CONF_WITH_RAISED) ? 2.5 : 0);
}

fp8d_list conf_new_resident(conf_fixture *fixture, fp8d_tensor like) {
  enum { ROOM = 64 };
  char *name = allocate(fixture, ROOM, 1);
  snprintf(name, ROOM, "fp8-selftest.%016" PRIx64 ".%d", fixture->spec.seed, fixture->names++);
  fp8d_tensor tensor = {like.dtype, like.rank, FP8D_RESIDENT, .name = name};
  memcpy(tensor.shape, like.shape, sizeof like.shape);
  return list_of(fixture, tensor);
}

fp8d_list conf_part_of(conf_fixture *fixture, fp8d_list resident, fp8d_part part) {
  return list_of(
      fixture, (fp8d_tensor){.place = FP8D_RESIDENT, .part = part, .name = resident.tensors->name});
}

fp8d_list conf_as_model(conf_fixture *fixture, fp8d_list list, double value) {
  conf_as_temps(fixture, list);
  if (value == 0) return list;
  if (list.tensors->dtype != FP8D_E8M0) return conf_fill_value(list, value);
  memset(list.tensors->data, 127 + ilogb(value), (size_t)fp8_tensor_bytes(list.tensors));
  return list;
}

fp8d_list conf_as_temps(conf_fixture *fixture, fp8d_list list) {
  for (size_t i = 0; i < list.count; i++) {
    conf_buffer *buffer = conf_fixture_buffer(fixture, &list.tensors[i]);
    buffer->temp = ++fixture->temps;
    memset(buffer->data, 0, (size_t)buffer->bytes);
  }
  return list;
}

void conf_add_witness(conf_fixture *fixture, fp8d_list temps) {
  const fp8d_list copies = conf_new_like(fixture, temps, FP8D_DTYPE_UNSET);
  for (size_t i = 0; i < temps.count; i++)
    conf_fixture_buffer(fixture, &temps.tensors[i])->witness = (int)copies.tensors[i].temp;
  conf_add_for(fixture, CONF_BOTH_SIDES, FP8D_OP(FP8D_OP_COPY, .x = temps, .out = copies));
}

void conf_add_for(conf_fixture *fixture, conf_side side, fp8d_op op) {
  /* Cases combine settings blindly, and an engine refuses those that would have no effect. */
  fp8_op_drop_ignored(&op);
  fixture->ops = with_room(fixture, fixture->ops, fixture->op_count, &fixture->op_capacity,
                           sizeof *fixture->ops);
  fixture->ops[fixture->op_count++] = (conf_fixture_op){op, side};
}

void conf_add_modelled(conf_fixture *fixture, fp8d_op op, fp8d_op model) {
  conf_add_for(fixture, CONF_TARGET_ONLY, op);
  conf_add_for(fixture, CONF_REFERENCE_ONLY, model);
}

void conf_add(conf_fixture *fixture, fp8d_op op) {
  /* Only the second byte is set, so that a test of the first alone fails. */
  if (!op.skip.count && conf_has(fixture, CONF_WITH_SKIP))
    op.skip = conf_new_value(fixture, FP8D_I32, conf_has(fixture, CONF_WITH_SKIP_SET) ? 256 : 0);
  conf_add_for(fixture, CONF_BOTH_SIDES, op);
}
