/* One call on a connection of its own. It moves only while its one thread waits in it. */
#pragma once

#include "client/lib/transport.h"
#include "proto/address.h"
#include "proto/grpc/buffers.h"
#include "proto/grpc/setup.h"
#include "proto/grpc/sockets.h"

/* Where a daemon is, and how to be let in. */
typedef struct client_route {
  char address[PROTO_ADDRESS_BYTES]; /* "HOST:PORT" */
  char target[280];                  /* the same in gRPC's terms */
  bool loopback, secure;
  grpc_channel_credentials *credentials;
  char *authorization; /* or NULL */
  int64_t timeout_ms;
} client_route;

/* gRPC must be running. A route that failed to open must still be closed. */
fp8d_status client_route_open(client_route *route, const char *address,
                              const fp8d_connect_options *options, fp8d_error *error);
void client_route_close(client_route *route);

/* A zeroed stream is closed. Each flag is true while its operation is under way. */
typedef struct client_stream {
  const client_route *route;
  grpc_completion_queue *queue;
  rpc_socket socket; /* zeroed if it could not be found */
  grpc_channel *channel;
  grpc_call *call;
  bool greeting, sending, receiving, running;
  bool exhausted;            /* no more messages will come */
  grpc_byte_buffer *message; /* for the user to take once `receiving` is false */
  rpc_loans loans;
  size_t max_message; /* that the daemon takes */
  grpc_metadata_array headers, trailers;
  grpc_status_code code;
  grpc_slice details;
} client_stream;

/* Connects, and waits until the daemon accepts the call, or `call` is to stop. */
fp8d_status client_stream_open(client_stream *stream, const client_route *route,
                               const client_call *call, fp8d_error *error);
/* In place of opening: starts the unary call Run, whose `message` is then a Result. */
void client_stream_run(client_stream *stream, const client_route *route, grpc_byte_buffer *batch);
/* Breaks the connection, and returns once gRPC holds none of the loans. */
void client_stream_close(client_stream *stream);

/* Whether an idle stream is still worth sending on. */
bool client_stream_is_usable(client_stream *stream);

/* Takes the message. With `more`, it may wait for the next one. */
void client_stream_send(client_stream *stream, grpc_byte_buffer *message, bool more);
void client_stream_receive(client_stream *stream);
/* Waits until an operation ends, or for `ms` at most. Returns whether one did. */
bool client_stream_wait(client_stream *stream, int64_t ms);

/* Why the call ended, once `running` is false, with the outcome of its unanswered batches. */
fp8d_status client_stream_failure(const client_stream *stream, const char *what, fp8d_error *error);
