/* Batches and their results on a stream, several at a time: the `send` and `receive` of a wire. */
#pragma once

#include "client/grpc/stream.h"
#include "client/lib/pieces.h"

typedef struct fp8_flight {
  fp8_arena arena;
  fp8_call *batch;
  fp8_layout layout;
  Fp8d__V1__Batch message;
  fp8_cursor inputs, outputs;
  bool announced; /* its Batch message went out */
  bool has_result;
  fp8d_error error;
} fp8_flight;

/* A zeroed exchange has no stream and no batches. */
typedef struct fp8_exchange {
  fp8_stream stream;
  fp8_flight flights[FP8_MAX_DEPTH];
  /* How many batches have come this far; each is at most the one before. */
  size_t queued, sent, answered, received;
  bool cancel_due;
} fp8_exchange;

/* `context` is the exchange. */
fp8d_status fp8_exchange_send(void *context, fp8_call *batch, fp8d_error *error);
/* A failure may close the stream. */
fp8d_status fp8_exchange_receive(void *context, fp8_call *batch, fp8d_error *error);

void fp8_exchange_close(fp8_exchange *exchange);
