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

static inline Fp8d__V1__Request proto_add_region_request(Fp8d__V1__AddRegion *addition) {
  Fp8d__V1__Request request = FP8D__V1__REQUEST__INIT;
  request.body_case = FP8D__V1__REQUEST__BODY_ADD_REGION;
  request.add_region = addition;
  return request;
}

/* The request to cancel a batch, and the response that it is withdrawn. It points at itself, so it
 * must not be copied. */
typedef struct proto_cancel {
  Fp8d__V1__BatchId batch;
  Fp8d__V1__Request request;
  Fp8d__V1__Response response;
} proto_cancel;

void proto_cancel_init(proto_cancel *cancel, uint64_t id);

/* Reads `from` into `data`, in `arena`, if it is small enough to travel inline. */
fp8d_status proto_take_inline(proto_cursor *from, size_t limit, fp8_arena *arena,
                              ProtobufCBinaryData *data, fp8d_error *error);
