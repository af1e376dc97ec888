/* Batches and their results on a gRPC stream. */
#pragma once

#include "client/lib/grpc/stream.h"
#include "client/lib/remote/window.h"

/* Set `window`, and zero the rest. */
typedef struct client_exchange {
  client_window *window;
  client_stream stream;
} client_exchange;

/* As in client_wire. A failure closes the stream. */
fp8d_status client_exchange_prepare(const client_exchange *exchange, client_batch *batch,
                                    fp8d_error *error);
void client_exchange_send(client_exchange *exchange);
void client_exchange_receive(client_exchange *exchange, int64_t wait_ms);

/* Closes the stream and fails the unanswered batches. */
void client_exchange_abandon(client_exchange *exchange, fp8d_error cause);
