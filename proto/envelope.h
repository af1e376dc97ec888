/* What both transports put around a batch or a result. Each points at what it is given. */
#pragma once

#include "proto/codec.h"

static inline Fp8d__V1__Request proto_batch_request(Fp8d__V1__Batch *batch) {
  Fp8d__V1__Request request = FP8D__V1__REQUEST__INIT;
  request.body_case = FP8D__V1__REQUEST__BODY_BATCH;
  request.batch = batch;
  return request;
}

static inline Fp8d__V1__Response proto_result_response(Fp8d__V1__Result *result) {
  Fp8d__V1__Response response = FP8D__V1__RESPONSE__INIT;
  response.body_case = FP8D__V1__RESPONSE__BODY_RESULT;
  response.result = result;
  return response;
}

const Fp8d__V1__Request *proto_cancel_request(void);

/* Reads `from` into `data`, in `arena`, if it is small enough to travel inline. */
fp8d_status proto_take_inline(proto_cursor *from, size_t limit, fp8_arena *arena,
                              ProtobufCBinaryData *data, fp8d_error *error);
