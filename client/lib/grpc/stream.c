#include "client/lib/grpc/stream.h"

#include <stdio.h>
#include <stdlib.h>

#include "proto/grpc/channelz.h"

enum { KEEPALIVE_MS = 10000, WINDOW_BYTES = 4 << 20 };

/* An operation's tag is its flag. */
static void start(client_stream *stream, const grpc_op *ops, size_t count, bool *flag) {
  *flag = grpc_call_start_batch(stream->call, ops, count, flag, NULL) == GRPC_CALL_OK;
  if (!*flag) grpc_call_cancel(stream->call, NULL);
}

bool client_stream_wait(client_stream *stream, int64_t ms) {
  const grpc_event event = grpc_completion_queue_next(stream->queue, rpc_after(ms), NULL);
  if (event.type != GRPC_OP_COMPLETE) return false;
  *(bool *)event.tag = false;
  if (event.tag == &stream->receiving && !stream->message) stream->exhausted = true;
  return true;
}

void client_stream_send(client_stream *stream, grpc_byte_buffer *message, bool more) {
  const grpc_op op = {GRPC_OP_SEND_MESSAGE, more ? GRPC_WRITE_BUFFER_HINT : 0,
                      .data.send_message = {message}};
  start(stream, &op, 1, &stream->sending);
  grpc_byte_buffer_destroy(message);
}

void client_stream_receive(client_stream *stream) {
  const grpc_op op = {GRPC_OP_RECV_MESSAGE, .data.recv_message = {&stream->message}};
  start(stream, &op, 1, &stream->receiving);
  if (!stream->receiving) stream->exhausted = true;
}

static grpc_channel *make_channel(const client_route *route, const char *target) {
  grpc_arg args[] = {RPC_COMMON_ARGS,
                     RPC_INT(GRPC_ARG_ENABLE_CHANNELZ, 1),
                     {GRPC_ARG_STRING, GRPC_ARG_DEFAULT_AUTHORITY, {(char *)route->address}},
                     RPC_INT(GRPC_ARG_ENABLE_RETRIES, 0),
                     RPC_INT(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1),
                     RPC_INT(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1),
                     RPC_INT(GRPC_ARG_ENABLE_HTTP_PROXY, !route->loopback),
                     RPC_INT(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, -1),
                     RPC_INT(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, WINDOW_BYTES),
                     RPC_INT(GRPC_ARG_KEEPALIVE_TIME_MS, KEEPALIVE_MS)};
  return grpc_channel_create(target, route->credentials,
                             &(grpc_channel_args){sizeof args / sizeof *args, args});
}

/* `target` is the route's, and may have a query, which resolvers ignore. */
static void start_call(client_stream *stream, const client_route *route, const char *target,
                       const char *method) {
  const char *authorization = route->authorization;
  *stream = (client_stream){route, grpc_completion_queue_create_for_next(NULL),
                            .channel = make_channel(route, target)};
  stream->call = grpc_channel_create_call(stream->channel, NULL, 0, stream->queue,
                                          grpc_slice_from_static_string(method), NULL,
                                          gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
  grpc_metadata header = {grpc_slice_from_static_string("authorization"),
                          grpc_slice_from_copied_string(authorization ? authorization : "")};
  const grpc_op greeting[] = {
      {GRPC_OP_SEND_INITIAL_METADATA, .data.send_initial_metadata = {!!authorization, &header}},
      {GRPC_OP_RECV_INITIAL_METADATA, .data.recv_initial_metadata = {&stream->headers}}};
  const grpc_op end = {
      GRPC_OP_RECV_STATUS_ON_CLIENT,
      .data.recv_status_on_client = {&stream->trailers, &stream->code, &stream->details}};
  start(stream, greeting, 2, &stream->greeting);
  start(stream, &end, 1, &stream->running);
  grpc_slice_unref(header.value);
}

static void copy_text(const grpc_slice *slice, char *text, size_t capacity) {
  snprintf(text, capacity, "%.*s", (int)GRPC_SLICE_LENGTH(*slice),
           GRPC_SLICE_LENGTH(*slice) ? (const char *)GRPC_SLICE_START_PTR(*slice) : "");
}

static fp8d_status await_acceptance(client_stream *stream, const client_call *call,
                                    fp8d_error *error) {
  const client_route *route = stream->route;
  const int64_t started = fp8_now_ns();
  for (;;) {
    const grpc_slice *limit =
        stream->greeting ? NULL : rpc_find(&stream->headers, RPC_HEADER_MAX_MESSAGE);
    if (limit) {
      char text[24];
      copy_text(limit, text, sizeof text);
      stream->max_message = strtoull(text, NULL, 10);
      return FP8D_OK;
    }
    if (!stream->greeting && !stream->running)
      return client_stream_failure(stream, "cannot connect to", error);
    FP8_TRY(client_call_check(call, error));
    if ((fp8_now_ns() - started) / 1000000 >= route->timeout_ms)
      return fp8_fail(error, FP8D_UNAVAILABLE, "cannot connect to %s: no answer in %lld ms",
                      route->address, (long long)route->timeout_ms);
    client_stream_wait(stream, CLIENT_CHECK_INTERVAL_MS);
  }
}

fp8d_status client_stream_open(client_stream *stream, const client_route *route,
                               const client_call *call, fp8d_error *error) {
  /* The query tells this channel from the process's others in channelz. */
  char target[sizeof route->target + 64];
  snprintf(target, sizeof target, "%s?stream=%p-%lld", route->target, (void *)stream,
           (long long)fp8_now_ns());
  start_call(stream, route, target, "/" RPC_SERVICE "/Link");
  const fp8d_status status = await_acceptance(stream, call, error);
  if (status == FP8D_OK) {
    stream->socket = rpc_channel_socket(target);
    return FP8D_OK;
  }
  error->outcome = FP8D_NOT_RUN;
  client_stream_close(stream);
  return status;
}

void client_stream_run(client_stream *stream, const client_route *route, grpc_byte_buffer *batch) {
  start_call(stream, route, route->target, "/" RPC_SERVICE "/Run");
  const grpc_op ops[] = {{GRPC_OP_SEND_MESSAGE, .data.send_message = {batch}},
                         {GRPC_OP_SEND_CLOSE_FROM_CLIENT}};
  start(stream, ops, 2, &stream->sending);
  client_stream_receive(stream);
}

void client_stream_close(client_stream *stream) {
  if (!stream->call) return;
  grpc_call_cancel(stream->call, NULL);
  /* Cancelling alone would wait for a write that a frozen daemon never reads. */
  rpc_socket_break(stream->socket);
  while (stream->greeting || stream->sending || stream->receiving || stream->running)
    client_stream_wait(stream, CLIENT_CHECK_INTERVAL_MS);
  if (stream->message) grpc_byte_buffer_destroy(stream->message);
  grpc_metadata_array_destroy(&stream->headers);
  grpc_metadata_array_destroy(&stream->trailers);
  grpc_slice_unref(stream->details);
  grpc_call_unref(stream->call);
  grpc_channel_destroy(stream->channel);
  while (atomic_load(&stream->loans)) client_stream_wait(stream, 1);
  grpc_completion_queue_destroy(stream->queue);
  *stream = (client_stream){0};
}

bool client_stream_is_usable(client_stream *stream) {
  return stream->running && !stream->exhausted &&
         (!stream->socket.inode || rpc_socket_is_connected(stream->socket));
}

static fp8d_status status_of(grpc_status_code code) {
  switch (code) {
  case GRPC_STATUS_UNAUTHENTICATED:
  case GRPC_STATUS_PERMISSION_DENIED: return FP8D_DENIED;
  case GRPC_STATUS_RESOURCE_EXHAUSTED: return FP8D_LIMIT;
  case GRPC_STATUS_UNIMPLEMENTED: return FP8D_UNSUPPORTED;
  case GRPC_STATUS_INVALID_ARGUMENT: return FP8D_INVALID;
  default: return FP8D_UNAVAILABLE;
  }
}

/* gRPC reports a failed connection as a chain of causes, of which the last is the useful one. */
static const char *cause_in(const char *details, bool secure) {
  const char *last = strrchr(details, ':');
  if (strstr(details, "handshake") || strstr(details, "Handshake") || strstr(details, "Peer name"))
    return "the TLS handshake failed; check FP8D_TLS_CA, the host's name and that the daemon has "
           "TLS";
  if (strstr(details, "DNS resolution failed")) return "the host's name is not known";
  if (secure && strstr(details, "empty address list"))
    return "the TLS certificate and key are not valid, or do not belong together";
  if (!strstr(details, "last error:") || !last) return details;
  if (strstr(last, "Socket closed") || strstr(last, "reset by peer") || strstr(last, "Broken pipe"))
    return secure ? "it closed the connection; it may not trust the certificate, or be full"
                  : "it closed the connection; it may need TLS (FP8D_TLS_CA), or be full";
  return last + strspn(last, ": ");
}

fp8d_status client_stream_failure(const client_stream *stream, const char *what,
                                  fp8d_error *error) {
  char details[sizeof error->message];
  copy_text(&stream->details, details, sizeof details);
  const fp8d_status status = status_of(stream->code);
  fp8_error_set(error, status, "%s %s: %s", what, stream->route->address,
                *details ? cause_in(details, stream->route->secure) : "it ended the call");
  const grpc_slice *outcome = rpc_find(&stream->trailers, RPC_TRAILER_OUTCOME);
  if (!outcome || grpc_slice_str_cmp(*outcome, RPC_OUTCOME_NOT_RUN) != 0)
    error->outcome = FP8D_OUTCOME_UNKNOWN;
  return status;
}
