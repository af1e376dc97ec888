#include <inttypes.h>

#include "core/clock.h"
#include "core/validate.h"
#include "proto/codec.h"
#include "proto/parameters.h"

/* Far above any memory, and far below an overflow. */
#define LARGEST_OFFSET ((uint64_t)1 << 60)
#define LONGEST_TIMEOUT_US ((uint64_t)1 << 50)

/* A tensor that waits for the batch's memory. */
typedef struct waiting {
  fp8d_tensor *tensor;
  uint64_t offset;
} waiting;

typedef struct decoding {
  const proto_decoder *decoder;
  fp8d_error *error;
  fp8d_tensor *next_tensor;
  waiting *waiting;
  size_t waiting_count;
  uint64_t memory_size;
  uint32_t memory_region;
  uint32_t mapped_number; /* the region that was asked for last */
  proto_mapping mapped;
} decoding;

/* A list, and how much of its two arrays of other lengths is used. */
typedef struct list_reader {
  const Fp8d__V1__TensorList *list;
  size_t dims, names;
} list_reader;

static fp8d_status refuse_unknown(fp8d_error *error, const char *what, int64_t number) {
  return fp8_fail(error, FP8D_UNSUPPORTED, "%s %" PRId64 " is unknown to fp8d " FP8D_VERSION, what,
                  number);
}

static fp8d_status check_name(const decoding *state, const char *name) {
  if (!proto_string_is_whole(name))
    return fp8_fail(state->error, FP8D_INVALID, "a name holds a NUL character");
  if (strlen(name) <= (size_t)state->decoder->max_name) return FP8D_OK;
  return fp8_fail(state->error, FP8D_LIMIT,
                  "the name is past the name length limit of %" PRId64 " bytes (--max-name)",
                  state->decoder->max_name);
}

static fp8d_status point_into_region(decoding *state, uint32_t number, uint64_t offset,
                                     fp8d_tensor *tensor) {
  const proto_decoder *decoder = state->decoder;
  if (!decoder->region)
    return fp8_fail(state->error, FP8D_UNSUPPORTED, "only the local socket has regions");
  if (!number || number != state->mapped_number)
    FP8_TRY(decoder->region(decoder->context, number, &state->mapped, state->error));
  state->mapped_number = number;
  const uint64_t bytes = (uint64_t)fp8_tensor_bytes(tensor);
  if (offset > state->mapped.size || bytes > state->mapped.size - offset)
    return fp8_fail(state->error, FP8D_INVALID,
                    "%" PRIu64 " bytes at offset %" PRIu64 " lie outside region %" PRIu32
                    " of %" PRIu64 " bytes",
                    bytes, offset, number, state->mapped.size);
  tensor->place = state->mapped.place;
  tensor->data = state->mapped.data + offset;
  return FP8D_OK;
}

static fp8d_status point_into_memory(decoding *state, uint64_t offset, fp8d_tensor *tensor) {
  const uint64_t bytes = (uint64_t)fp8_tensor_bytes(tensor);
  if (!bytes) return FP8D_OK;
  if (offset > LARGEST_OFFSET)
    return fp8_fail(state->error, FP8D_INVALID, "offset %" PRIu64 " is outside any memory", offset);
  if (offset + bytes > state->memory_size) state->memory_size = offset + bytes;
  if (state->memory_region) return point_into_region(state, state->memory_region, offset, tensor);
  state->waiting[state->waiting_count++] = (waiting){tensor, offset};
  return FP8D_OK;
}

static fp8d_status decode_place(decoding *state, list_reader *reader, size_t i,
                                fp8d_tensor *tensor) {
  const Fp8d__V1__TensorList *list = reader->list;
  const uint32_t place = list->n_places ? list->places[i] : FP8D__V1__PLACE__PLACE_MEMORY;
  const uint32_t number = list->n_numbers ? list->numbers[i] : 0;
  if (place == FP8D__V1__PLACE__PLACE_RESIDENT) {
    if (reader->names == list->n_names) return fp8_fail(state->error, FP8D_INVALID, "no name");
    tensor->place = FP8D_RESIDENT;
    tensor->name = list->names[reader->names++];
    return check_name(state, tensor->name);
  }
  if (place > FP8D__V1__PLACE__PLACE_TEMP) return refuse_unknown(state->error, "place", place);
  if (place == FP8D__V1__PLACE__PLACE_MEMORY && fp8_tensor_is_none(tensor)) return FP8D_OK;

  /* Checked as a temporary, which needs no pointer, before its size is trusted. */
  tensor->place = FP8D_TEMP;
  tensor->temp = place == FP8D__V1__PLACE__PLACE_TEMP ? number : 0;
  FP8_TRY(fp8_tensor_check(tensor, state->error));
  if (place == FP8D__V1__PLACE__PLACE_TEMP) return FP8D_OK;
  tensor->place = FP8D_HOST;
  if (place == FP8D__V1__PLACE__PLACE_REGION)
    return point_into_region(state, number, list->n_offsets ? list->offsets[i] : 0, tensor);
  return point_into_memory(state, list->n_offsets ? list->offsets[i] : state->memory_size, tensor);
}

static fp8d_status decode_tensor(decoding *state, list_reader *reader, size_t i,
                                 fp8d_tensor *tensor) {
  const Fp8d__V1__TensorList *list = reader->list;
  const uint32_t rank = list->n_ranks ? list->ranks[i] : 0;
  const uint32_t part = list->n_parts ? list->parts[i] : 0;
  *tensor = (fp8d_tensor){.dtype = (fp8d_dtype)list->dtypes[i], .part = (uint8_t)part};
  if (tensor->dtype && !fp8_dtype_bytes(tensor->dtype))
    return refuse_unknown(state->error, "dtype", list->dtypes[i]);
  if (part > FP8D_PART_STORAGE) return refuse_unknown(state->error, "part", part);
  if (rank > state->decoder->max_rank)
    return fp8_fail(state->error, FP8D_LIMIT,
                    "rank %" PRIu32 " is past the rank limit of %" PRId64 " (--max-rank)", rank,
                    state->decoder->max_rank);
  if (rank > list->n_dims - reader->dims)
    return fp8_fail(state->error, FP8D_INVALID, "dims is shorter than the ranks add up to");
  tensor->rank = (int32_t)rank;
  for (uint32_t d = 0; d < rank; d++) tensor->shape[d] = list->dims[reader->dims++];
  if (list->n_counts && list->counts[i] != -1) {
    tensor->is_shard = true;
    tensor->first = list->n_firsts ? list->firsts[i] : 0;
    tensor->count = list->counts[i];
  }
  return decode_place(state, reader, i, tensor);
}

static fp8d_status check_lengths(const Fp8d__V1__TensorList *list, fp8d_error *error) {
  const struct {
    const char *name;
    size_t length;
  } arrays[] = {{"ranks", list->n_ranks},     {"places", list->n_places},
                {"offsets", list->n_offsets}, {"numbers", list->n_numbers},
                {"parts", list->n_parts},     {"firsts", list->n_firsts},
                {"counts", list->n_counts}};
  for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++)
    if (arrays[i].length && arrays[i].length != list->n_dtypes)
      return fp8_fail(error, FP8D_INVALID, "%s has %zu entries, but dtypes has %zu", arrays[i].name,
                      arrays[i].length, list->n_dtypes);
  return FP8D_OK;
}

static fp8d_status decode_list(decoding *state, const Fp8d__V1__TensorList *list, fp8d_list *out) {
  FP8_TRY(proto_message_check(&list->base, state->error));
  FP8_TRY(check_lengths(list, state->error));
  if (out->tensors) return fp8_fail(state->error, FP8D_INVALID, "the list is given twice");
  *out = (fp8d_list){state->next_tensor, list->n_dtypes};
  list_reader reader = {.list = list};
  for (size_t i = 0; i < list->n_dtypes; i++) {
    const fp8d_status status = decode_tensor(state, &reader, i, state->next_tensor++);
    if (status == FP8D_OK) continue;
    fp8_error_prefix(state->error, "tensor %zu", i);
    return status;
  }
  if (reader.dims < list->n_dims)
    return fp8_fail(state->error, FP8D_INVALID, "dims is longer than the ranks add up to");
  if (reader.names < list->n_names)
    return fp8_fail(state->error, FP8D_INVALID, "there are more names than resident tensors");
  return FP8D_OK;
}

static uint32_t known_options(void) {
  uint32_t options = 0;
  for (unsigned i = 0; i < fp8d__v1__option__descriptor.n_values; i++)
    options |= (uint32_t)fp8d__v1__option__descriptor.values[i].value;
  return options;
}

static void decode_parameters(const Fp8d__V1__Operation *operation, fp8d_op *op) {
  *op = (fp8d_op){.size = sizeof *op};
#define MOVE(ours, theirs) PROTO_COPY_PARAMETER(op->ours, operation->theirs)
  PROTO_WIRE_FIELDS()
#undef MOVE
}

static fp8d_status decode_op(decoding *state, const Fp8d__V1__Operation *operation, fp8d_op *op) {
  decode_parameters(operation, op);
  FP8_TRY(proto_message_check(&operation->base, state->error));
  if (!op->kind) return fp8_fail(state->error, FP8D_INVALID, "it has no kind");
  if (!fp8_op_info_of(op->kind)) return refuse_unknown(state->error, "kind", (int32_t)op->kind);
  if (op->options && op->options & ~known_options())
    return refuse_unknown(state->error, "option", op->options & ~known_options());
  FP8_TRY(check_name(state, operation->recipe));
  if (*operation->recipe) op->recipe = operation->recipe;
  FP8_TRY(check_name(state, operation->after));
  if (*operation->after) op->after = operation->after;
  for (size_t i = 0; i < operation->n_lists; i++) {
    const uint32_t role = operation->lists[i]->role;
    if (!role) return fp8_fail(state->error, FP8D_INVALID, "list %zu has no role", i);
    if (role > FP8_ROLE_COUNT) return refuse_unknown(state->error, "role", role);
    const fp8d_status status = decode_list(state, operation->lists[i], fp8_op_list(op, role - 1));
    if (status == FP8D_OK) continue;
    fp8_error_prefix(state->error, "%s", fp8_role_name(role - 1));
    return status;
  }
  /* With both, they are the sender's defaults, which it may add to any operation. */
  if (op->format && op->dtype) return FP8D_OK;
  return fp8_op_take_defaults(op, FP8D_E4M3FN, FP8D_F32, state->error);
}

static fp8d_status allocate_batch(decoding *state, const Fp8d__V1__Batch *batch, fp8_arena *arena,
                                  proto_decoded *decoded) {
  if (batch->n_operations > FP8_MAX_OPS)
    return fp8_fail(state->error, FP8D_LIMIT, "the batch is past the limit of %d operations",
                    FP8_MAX_OPS);
  size_t tensors = 0;
  for (size_t i = 0; i < batch->n_operations; i++)
    for (size_t k = 0; k < batch->operations[i]->n_lists; k++)
      tensors += batch->operations[i]->lists[k]->n_dtypes;
  if (tensors > (size_t)state->decoder->max_tensors)
    return fp8_fail(state->error, FP8D_LIMIT,
                    "past the limit of %" PRId64 " tensors in a batch (--max-tensors)",
                    state->decoder->max_tensors);
  const proto_decoder *decoder = state->decoder;
  if (decoder->reserve)
    FP8_TRY(decoder->reserve(decoder->context,
                             batch->n_operations * sizeof(fp8d_op) +
                                 tensors * (sizeof(fp8d_tensor) + sizeof(waiting)),
                             state->error));
  decoded->count = batch->n_operations;
  decoded->ops = fp8_arena_alloc(arena, decoded->count, sizeof(fp8d_op));
  state->next_tensor = fp8_arena_alloc(arena, tensors, sizeof(fp8d_tensor));
  state->waiting = fp8_arena_alloc(arena, batch->region ? 0 : tensors, sizeof(waiting));
  if (!decoded->ops || !state->next_tensor || !state->waiting) return fp8_fail_memory(state->error);
  return FP8D_OK;
}

static fp8d_status decode_extents(const decoding *state, const char *name, const uint64_t *pairs,
                                  size_t count, fp8_arena *arena, proto_extents *extents) {
  if (count % 2) return fp8_fail(state->error, FP8D_INVALID, "%s has an odd length", name);
  extents->items = fp8_arena_alloc(arena, count / 2, sizeof(proto_extent));
  if (!extents->items) return fp8_fail_memory(state->error);
  uint64_t end = 0;
  for (size_t i = 0; i < count; i += 2) {
    const uint64_t offset = pairs[i];
    const uint64_t size = pairs[i + 1];
    if (offset < end)
      return fp8_fail(state->error, FP8D_INVALID, "%s overlap or do not ascend", name);
    if (offset > state->memory_size || size > state->memory_size - offset)
      return fp8_fail(state->error, FP8D_INVALID,
                      "%s: %" PRIu64 " bytes at offset %" PRIu64 " lie outside the %" PRIu64
                      " bytes that the tensors span",
                      name, size, offset, state->memory_size);
    end = offset + size;
    if (size) extents->items[extents->count++] = (proto_extent){.offset = offset, .size = size};
    extents->bytes += size;
  }
  return FP8D_OK;
}

/* Without extents, a wrong dtype or shape would otherwise pass as some zeros or lost bytes. */
static fp8d_status check_plain_input(const decoding *state, uint64_t given) {
  for (size_t i = 0; i < state->waiting_count; i++) {
    const uint64_t start = state->waiting[i].offset;
    const uint64_t end = start + (uint64_t)fp8_tensor_bytes(state->waiting[i].tensor);
    if (start < given && given < end)
      return fp8_fail(state->error, FP8D_INVALID,
                      "the input of %" PRIu64 " bytes ends inside the tensor from byte %" PRIu64
                      " to %" PRIu64,
                      given, start, end);
  }
  return FP8D_OK;
}

static fp8d_status decode_transfers(const decoding *state, const Fp8d__V1__Batch *batch,
                                    fp8_arena *arena, proto_decoded *decoded) {
  const uint64_t given = batch->streamed + batch->data.len;
  if (given < batch->streamed) return fp8_fail(state->error, FP8D_INVALID, "streamed overflows");
  if (!batch->n_inputs && !batch->n_outputs) {
    const uint64_t pairs[] = {0, given, given, state->memory_size - given};
    FP8_TRY(check_plain_input(state, given));
    FP8_TRY(decode_extents(state, "the input", pairs, 2, arena, &decoded->inputs));
    return decode_extents(state, "the output", pairs + 2, 2, arena, &decoded->outputs);
  }
  FP8_TRY(decode_extents(state, "inputs", batch->inputs, batch->n_inputs, arena, &decoded->inputs));
  if (decoded->inputs.bytes != given)
    return fp8_fail(state->error, FP8D_INVALID,
                    "the inputs take %" PRIu64 " bytes, but %" PRIu64 " are sent",
                    decoded->inputs.bytes, given);
  return decode_extents(state, "outputs", batch->outputs, batch->n_outputs, arena,
                        &decoded->outputs);
}

static fp8d_status bind_memory(const decoding *state, proto_decoded *decoded) {
  if (!state->memory_size) return FP8D_OK;
  char *memory;
  FP8_TRY(state->decoder->memory(state->decoder->context, state->memory_size, &decoded->inputs,
                                 &memory, state->error));
  for (size_t i = 0; i < state->waiting_count; i++)
    state->waiting[i].tensor->data = memory + state->waiting[i].offset;
  for (size_t i = 0; i < decoded->inputs.count; i++)
    decoded->inputs.items[i].data = memory + decoded->inputs.items[i].offset;
  for (size_t i = 0; i < decoded->outputs.count; i++)
    decoded->outputs.items[i].data = memory + decoded->outputs.items[i].offset;
  return FP8D_OK;
}

static int64_t deadline_of(const Fp8d__V1__Batch *batch) {
  if (!batch->timeout_us || batch->timeout_us >= LONGEST_TIMEOUT_US) return 0;
  return fp8_now_ns() + (int64_t)batch->timeout_us * 1000;
}

static fp8d_status decode_whole_call(const Fp8d__V1__Batch *batch, fp8_arena *arena,
                                     proto_decoded *decoded, fp8d_error *error) {
  if (!batch->n_call_inputs) return FP8D_OK;
  fp8_input_sizes *sizes = fp8_arena_alloc(arena, 1, sizeof *sizes);
  if (!sizes) return fp8_fail_memory(error);
  for (size_t kind = 0; kind < FP8_COMPUTING_KINDS; kind++)
    sizes->bytes[kind] = kind < batch->n_call_inputs ? (int64_t)batch->call_inputs[kind] : 0;
  decoded->whole_call = sizes;
  return FP8D_OK;
}

fp8d_status proto_decode_batch(const Fp8d__V1__Batch *batch, const proto_decoder *decoder,
                               fp8_arena *arena, proto_decoded *decoded, fp8d_error *error) {
  decoding state = {.decoder = decoder, .error = error, .memory_region = batch->region};
  *decoded = (proto_decoded){0};
  FP8_TRY(proto_message_check(&batch->base, error));
  FP8_TRY(allocate_batch(&state, batch, arena, decoded));
  for (size_t i = 0; i < decoded->count; i++) {
    const fp8d_status status = decode_op(&state, batch->operations[i], &decoded->ops[i]);
    if (status == FP8D_OK) continue;
    fp8_error_name_op(error, decoded->ops, i);
    return status;
  }
  decoded->deadline_ns = deadline_of(batch);
  FP8_TRY(decode_whole_call(batch, arena, decoded, error));
  if (!batch->region) {
    FP8_TRY(decode_transfers(&state, batch, arena, decoded));
    return bind_memory(&state, decoded);
  }
  if (batch->data.len || batch->streamed || batch->n_inputs || batch->n_outputs)
    return fp8_fail(error, FP8D_INVALID, "no bytes travel with a batch whose memory is a region");
  return FP8D_OK;
}

static fp8d_status decode_scalars(const Fp8d__V1__Operation *operation, fp8d_op *op,
                                  fp8d_error *error) {
  fp8d_op given;
  decode_parameters(operation, &given);
  FP8_TRY(proto_message_check(&operation->base, error));
  if (!operation->n_lists && given.kind == op->kind) return fp8_op_set_scalars(op, &given, error);
  return fp8_fail(error, FP8D_INVALID,
                  "in a plan's run it must have the plan's kind, and no lists");
}

fp8d_status proto_decode_plan_run(const Fp8d__V1__Batch *batch, fp8_arena *arena,
                                  proto_decoded *decoded, fp8d_error *error) {
  FP8_TRY(proto_message_check(&batch->base, error));
  if (batch->keep_plan || batch->region || batch->n_inputs || batch->n_outputs)
    return fp8_fail(error, FP8D_INVALID, "a plan's run has the plan's memory and extents");
  if (batch->streamed > decoded->inputs.bytes ||
      batch->data.len != decoded->inputs.bytes - batch->streamed)
    return fp8_fail(error, FP8D_INVALID, "the plan's inputs take %" PRIu64 " bytes",
                    decoded->inputs.bytes);
  decoded->deadline_ns = deadline_of(batch);
  if (!batch->n_operations) return FP8D_OK;
  if (batch->n_operations != decoded->count)
    return fp8_fail(error, FP8D_INVALID, "the plan has %zu operations", decoded->count);
  decoded->ops = fp8_arena_copy(arena, decoded->ops, decoded->count, sizeof *decoded->ops);
  if (!decoded->ops) return fp8_fail_memory(error);
  for (size_t i = 0; i < decoded->count; i++) {
    const fp8d_status status = decode_scalars(batch->operations[i], &decoded->ops[i], error);
    if (status) fp8_error_name_op(error, decoded->ops, i);
    FP8_TRY(status);
  }
  return FP8D_OK;
}
