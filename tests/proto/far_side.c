#include "far_side.h"

#include "tests/support/test.h"

static fp8d_status find_region(void *context, uint32_t number, proto_mapping *mapping,
                               fp8d_error *error) {
  *mapping = (proto_mapping){((far_side *)context)->region, FAR_BYTES, FP8D_HOST};
  return number == 1 ? FP8D_OK : fp8_fail(error, FP8D_NOT_FOUND, "no such region");
}

static fp8d_status give_memory(void *context, uint64_t size, const proto_extents *inputs,
                               char **data, fp8d_error *error) {
  (void)inputs;
  *data = ((far_side *)context)->memory;
  return size <= FAR_BYTES ? FP8D_OK : fp8_fail_memory(error);
}

fp8d_status far_decode_bytes(far_side *far, const void *bytes, size_t size) {
  const proto_decoder decoder = {.max_tensors = 1000,
                                 .max_rank = FP8D_MAX_RANK,
                                 .max_name = FP8D_MAX_NAME,
                                 .region = find_region,
                                 .memory = give_memory,
                                 .context = far};
  Fp8d__V1__Batch *batch;
  FP8_TRY(proto_message_unpack(&fp8d__v1__batch__descriptor, bytes, size, &far->arena, &batch,
                               &test_error));
  return proto_decode_batch(batch, &decoder, &far->arena, &far->decoded, &test_error);
}

fp8d_status far_decode(far_side *far, const Fp8d__V1__Batch *batch) {
  uint8_t *bytes = fp8_arena_alloc(&far->arena, 1, fp8d__v1__batch__get_packed_size(batch));
  return far_decode_bytes(far, bytes, fp8d__v1__batch__pack(batch, bytes));
}
