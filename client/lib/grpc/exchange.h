/* Batches and their results on a stream, several at a time: the `send` and `receive` of a wire. */
#pragma once

#include "client/lib/grpc/stream.h"
#include "client/lib/pieces.h"

typedef struct client_flight {
  fp8_arena arena;
  client_call *batch;
  proto_layout layout;
  Fp8d__V1__Batch message;
  proto_cursor inputs, outputs;
  bool announced; /* its Batch message went out */
  bool has_result;
  fp8d_error error;
} client_flight;

/* A zeroed exchange has no stream and no batches. */
typedef struct client_exchange {
  client_stream stream;
  client_flight flights[CLIENT_MAX_DEPTH];
  /* How many batches have come this far; each is at most the one before. */
  size_t queued, sent, answered, received;
  bool cancel_due;
} client_exchange;

/* `context` is the exchange. */
fp8d_status client_exchange_send(void *context, client_call *batch, fp8d_error *error);
/* A failure may close the stream. */
fp8d_status client_exchange_receive(void *context, client_call *batch, fp8d_error *error);

void client_exchange_close(client_exchange *exchange);
