#include "core/clock.h"
#include "proto/codec.h"
#include "proto/parameters.h"

typedef struct encoding {
  const proto_locator *locator;
  const proto_layout *layout;
  fp8_arena *arena;
  fp8d_error *error;
} encoding;

static bool allocate_arrays(fp8_arena *arena, const fp8d_list *list, Fp8d__V1__TensorList *out) {
  const size_t count = list->count;
  size_t dims = 0;
  for (size_t i = 0; i < count; i++) dims += (size_t)list->tensors[i].rank;
  out->n_dtypes = out->n_ranks = out->n_offsets = count;
#define ALLOCATE(field, items) (out->field = fp8_arena_alloc(arena, items, sizeof *out->field))
  return ALLOCATE(dtypes, count) && ALLOCATE(ranks, count) && ALLOCATE(dims, dims) &&
         ALLOCATE(places, count) && ALLOCATE(offsets, count) && ALLOCATE(numbers, count) &&
         ALLOCATE(names, count) && ALLOCATE(parts, count) && ALLOCATE(firsts, count) &&
         ALLOCATE(counts, count);
#undef ALLOCATE
}

static fp8d_status encode_place(const encoding *with, const fp8d_tensor *tensor, size_t i,
                                Fp8d__V1__TensorList *out) {
  out->places[i] = FP8D__V1__PLACE__PLACE_MEMORY;
  out->offsets[i] = out->numbers[i] = 0;
  if (tensor->place == FP8D_RESIDENT) {
    out->places[i] = FP8D__V1__PLACE__PLACE_RESIDENT;
    out->names[out->n_names++] = (char *)tensor->name;
  } else if (tensor->place == FP8D_TEMP) {
    out->places[i] = FP8D__V1__PLACE__PLACE_TEMP;
    out->numbers[i] = tensor->temp;
  } else if (fp8_tensor_bytes(tensor) > 0) {
    if (with->locator)
      out->numbers[i] = with->locator->find(with->locator->context, tensor, &out->offsets[i]);
    if (out->numbers[i])
      out->places[i] = FP8D__V1__PLACE__PLACE_REGION;
    else if (tensor->place == FP8D_HOST)
      out->offsets[i] = proto_layout_offset(with->layout, tensor->data);
    else
      return fp8_fail(with->error, FP8D_UNSUPPORTED, "this link cannot reach device memory");
  }
  return FP8D_OK;
}

/* An array travels only once one of its entries is not the default. */
static fp8d_status encode_list(const encoding *with, const fp8d_list *list,
                               Fp8d__V1__TensorList *out) {
  static const fp8d_tensor none;
  if (!allocate_arrays(with->arena, list, out)) return fp8_fail_memory(with->error);
  for (size_t i = 0; i < list->count; i++) {
    const fp8d_tensor *tensor = fp8_tensor_is_none(&list->tensors[i]) ? &none : &list->tensors[i];
    out->dtypes[i] = (Fp8d__V1__DType)tensor->dtype;
    out->ranks[i] = (uint32_t)tensor->rank;
    for (int d = 0; d < tensor->rank; d++) out->dims[out->n_dims++] = tensor->shape[d];
    out->parts[i] = tensor->part;
    out->firsts[i] = tensor->is_shard ? tensor->first : 0;
    out->counts[i] = tensor->is_shard ? tensor->count : -1;
    FP8_TRY(encode_place(with, tensor, i, out));
    if (out->places[i]) out->n_places = list->count;
    if (out->numbers[i]) out->n_numbers = list->count;
    if (tensor->part) out->n_parts = list->count;
    if (tensor->is_shard) out->n_firsts = out->n_counts = list->count;
  }
  return FP8D_OK;
}

static void encode_parameters(const fp8d_op *op, Fp8d__V1__Operation *out) {
  *out = (Fp8d__V1__Operation)FP8D__V1__OPERATION__INIT;
#define MOVE(ours, theirs) PROTO_COPY_PARAMETER(out->theirs, op->ours)
  PROTO_WIRE_FIELDS()
#undef MOVE
  if (op->recipe) out->recipe = (char *)op->recipe;
  if (op->after) out->after = (char *)op->after;
}

static fp8d_status encode_lists(const encoding *with, const fp8d_op *op, Fp8d__V1__Operation *out) {
  out->lists = fp8_arena_alloc(with->arena, FP8_ROLE_COUNT, sizeof(Fp8d__V1__TensorList *));
  if (!out->lists) return fp8_fail_memory(with->error);
  for (fp8_role role = 0; role < FP8_ROLE_COUNT; role++) {
    if (!fp8_op_list(op, role)->count) continue;
    Fp8d__V1__TensorList *list = fp8_arena_alloc(with->arena, 1, sizeof *list);
    if (!list) return fp8_fail_memory(with->error);
    *list = (Fp8d__V1__TensorList)FP8D__V1__TENSOR_LIST__INIT;
    list->role = (Fp8d__V1__Role)(role + 1);
    out->lists[out->n_lists++] = list;
    FP8_TRY(encode_list(with, fp8_op_list(op, role), list));
  }
  return FP8D_OK;
}

static uint64_t *encode_extents(const proto_extents *extents, fp8_arena *arena, size_t *count) {
  *count = 2 * extents->count;
  uint64_t *pairs = fp8_arena_alloc(arena, *count, sizeof *pairs);
  for (size_t i = 0; pairs && i < extents->count; i++) {
    pairs[2 * i] = extents->items[i].offset;
    pairs[2 * i + 1] = extents->items[i].size;
  }
  return pairs;
}

/* All of a batch but its lists and extents. */
static fp8d_status begin_batch(const fp8d_op *ops, size_t count, int64_t deadline_ns,
                               fp8_arena *arena, Fp8d__V1__Batch *batch, fp8d_error *error) {
  *batch = (Fp8d__V1__Batch)FP8D__V1__BATCH__INIT;
  Fp8d__V1__Operation *operations = fp8_arena_alloc(arena, count, sizeof *operations);
  batch->operations = fp8_arena_alloc(arena, count, sizeof(Fp8d__V1__Operation *));
  if (!operations || !batch->operations) return fp8_fail_memory(error);
  for (size_t i = 0; i < count; i++) {
    batch->operations[batch->n_operations++] = &operations[i];
    encode_parameters(&ops[i], &operations[i]);
  }
  if (deadline_ns)
    batch->timeout_us = (uint64_t)fp8_max(1, fp8_ceil_div(deadline_ns - fp8_now_ns(), 1000));
  return FP8D_OK;
}

fp8d_status proto_encode_batch(const fp8d_op *ops, size_t count, const proto_locator *locator,
                               const proto_layout *layout, int64_t deadline_ns, fp8_arena *arena,
                               Fp8d__V1__Batch *batch, fp8d_error *error) {
  const encoding with = {locator, layout, arena, error};
  FP8_TRY(begin_batch(ops, count, deadline_ns, arena, batch, error));
  batch->inputs = encode_extents(&layout->inputs, arena, &batch->n_inputs);
  batch->outputs = encode_extents(&layout->outputs, arena, &batch->n_outputs);
  if (!batch->inputs || !batch->outputs) return fp8_fail_memory(error);
  for (size_t i = 0; i < count; i++) FP8_TRY(encode_lists(&with, &ops[i], batch->operations[i]));
  return FP8D_OK;
}

void proto_encode_whole_call(const fp8_input_sizes *sizes, Fp8d__V1__Batch *batch) {
  batch->call_inputs = (uint64_t *)sizes->bytes;
  batch->n_call_inputs = FP8_COMPUTING_KINDS;
}

fp8d_status proto_encode_plan_run(uint32_t plan, const fp8d_op *ops, size_t count,
                                  int64_t deadline_ns, fp8_arena *arena, Fp8d__V1__Batch *batch,
                                  fp8d_error *error) {
  FP8_TRY(begin_batch(ops, count, deadline_ns, arena, batch, error));
  batch->plan = plan;
  return FP8D_OK;
}
