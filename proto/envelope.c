#include "proto/envelope.h"

void proto_cancel_init(proto_cancel *cancel, uint64_t id) {
  *cancel =
      (proto_cancel){FP8D__V1__BATCH_ID__INIT, FP8D__V1__REQUEST__INIT, FP8D__V1__RESPONSE__INIT};
  cancel->batch.id = id;
  cancel->request.body_case = FP8D__V1__REQUEST__BODY_CANCEL_BATCH;
  cancel->request.cancel_batch = &cancel->batch;
  cancel->response.body_case = FP8D__V1__RESPONSE__BODY_WITHDRAWN;
  cancel->response.withdrawn = &cancel->batch;
}

fp8d_status proto_take_inline(proto_cursor *from, size_t limit, fp8_arena *arena,
                              ProtobufCBinaryData *data, fp8d_error *error) {
  if (!from->left || from->left > limit) return FP8D_OK;
  data->data = fp8_arena_alloc(arena, from->left, 1);
  if (!data->data) return fp8_fail_memory(error);
  data->len = from->left;
  proto_cursor_read(from, data->data, data->len);
  return FP8D_OK;
}
