#include "proto/envelope.h"

const Fp8d__V1__Request *proto_cancel_request(void) {
  static const Fp8d__V1__Empty nothing = FP8D__V1__EMPTY__INIT;
  static const Fp8d__V1__Request request = {PROTOBUF_C_MESSAGE_INIT(&fp8d__v1__request__descriptor),
                                            FP8D__V1__REQUEST__BODY_CANCEL,
                                            .cancel = (Fp8d__V1__Empty *)&nothing};
  return &request;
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
