/* Between the messages of fp8d.proto and core's structs. Everything is built in an arena. */
#pragma once

#include "fp8d.pb-c.h"
#include "proto/layout.h"

/* As fp8d.proto has them. */
#define PROTO_MAX_PLANS 256
#define PROTO_PLAN_MEMORY (256 << 10)
#define PROTO_CHOSEN_REGIONS 16
#define PROTO_ORDER_STEP (1 << 20)
#define PROTO_DETOUR_COUNT (FP8D__V1__DETOUR__DETOUR_GRPC + 1)

/* Parses a message that may be hostile, in memory bounded by its size. It points into `arena`
 * alone. Unknown fields are kept for proto_message_check. */
fp8d_status proto_message_unpack(const ProtobufCMessageDescriptor *type, const void *bytes,
                                 size_t size, fp8_arena *arena, void *message_pointer,
                                 fp8d_error *error);

/* Refuses a message with a field that this version lacks. Submessages are not looked into. */
fp8d_status proto_message_check(const ProtobufCMessage *message, fp8d_error *error);

/* Whether a string field from proto_message_unpack held no NUL, at which it would now seem to end.
 */
bool proto_string_is_whole(const char *field);

/* ---- The client's side ----------------------------------------------------------------------- */

/* Fills `batch` from a checked batch and its layout, with the same `locator`. The caller then sets
 * `region`, or else `data` and `streamed` from layout->inputs. Names are not copied. A device
 * tensor that is in no region is FP8D_UNSUPPORTED. */
fp8d_status proto_encode_batch(const fp8d_op *ops, size_t count, const proto_locator *locator,
                               const proto_layout *layout, int64_t deadline_ns, fp8_arena *arena,
                               Fp8d__V1__Batch *batch, fp8d_error *error);

/* Marks a batch as a piece of a call. The message points at `sizes`. */
void proto_encode_whole_call(const fp8_input_sizes *sizes, Fp8d__V1__Batch *batch);

/* Fills `batch` with a run of a kept plan, and with the scalars of `ops` if `count` is not 0. */
fp8d_status proto_encode_plan_run(uint32_t plan, const fp8d_op *ops, size_t count,
                                  int64_t deadline_ns, fp8_arena *arena, Fp8d__V1__Batch *batch,
                                  fp8d_error *error);

/* Returns the batch's status. `*report`, if there is one and `report` is not NULL, is to free(). */
fp8d_status proto_decode_result(const Fp8d__V1__Result *result, char **report, fp8d_error *error);

/* ---- The daemon's side ----------------------------------------------------------------------- */

typedef struct proto_mapping {
  char *data;
  uint64_t size;
  fp8d_place place;
} proto_mapping;

typedef struct proto_decoder {
  int64_t max_tensors, max_rank, max_name;
  /* Asked before that many bytes of descriptors are allocated. May be NULL. */
  fp8d_status (*reserve)(void *context, uint64_t bytes, fp8d_error *error);
  /* Gives a region, which must then last as long as the batch. NULL on a link without regions. */
  fp8d_status (*region)(void *context, uint32_t number, proto_mapping *mapping, fp8d_error *error);
  /* Gives the batch's memory, whose bytes outside `inputs` must be zero. Called last, if at all. */
  fp8d_status (*memory)(void *context, uint64_t size, const proto_extents *inputs, char **data,
                        fp8d_error *error);
  void *context;
} proto_decoder;

/* proto_message_unpack that reserves its memory, beyond the first few KiB, as it goes. */
fp8d_status proto_message_unpack_for(const proto_decoder *decoder,
                                     const ProtobufCMessageDescriptor *type, const void *bytes,
                                     size_t size, fp8_arena *arena, void *message_pointer,
                                     fp8d_error *error);

typedef struct proto_decoded {
  fp8d_op *ops;
  size_t count;
  proto_extents inputs, outputs; /* inputs.bytes is the size of `data` plus `streamed` */
  int64_t deadline_ns;
  const fp8_input_sizes *whole_call; /* of a piece; else NULL */
} proto_decoded;

/* Decodes a batch from proto_message_unpack. Every pointer of the result lies in a region or in the
 * memory; the operations are still to be validated. */
fp8d_status proto_decode_batch(const Fp8d__V1__Batch *batch, const proto_decoder *decoder,
                               fp8_arena *arena, proto_decoded *decoded, fp8d_error *error);

/* Decodes a run of the plan that `decoded` holds. It gets operations of its own, with the run's
 * scalars, and the run's deadline. */
fp8d_status proto_decode_plan_run(const Fp8d__V1__Batch *batch, fp8_arena *arena,
                                  proto_decoded *decoded, fp8d_error *error);

/* A result with room for its error. It points at itself, so it must not be copied. */
typedef struct proto_result {
  Fp8d__V1__Result message;
  Fp8d__V1__Error error;
} proto_result;

/* The result points at `error`'s message and at `report`. Either may be NULL. */
void proto_encode_result(const fp8d_error *error, const char *report, proto_result *result);

static inline bool proto_ends_lease(const Fp8d__V1__Batch *batch) {
  return batch->n_operations == 1 && batch->operations[0]->kind == FP8D__V1__KIND__KIND_END_LEASE;
}
