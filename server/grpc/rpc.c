#include "server/grpc/rpc.h"

#include <grpc/support/alloc.h>
#include <stdlib.h>

#include "core/clock.h"
#include "server/log.h"

enum { MAX_LINGERING = 256, MAX_SMALL_MESSAGE = 4096 };

/* gRPC's queue orders a waker's writes before its event; this says so to ThreadSanitizer too. */
static atomic_uint wakes;

void server_rpc_await(server_rpc *rpc, server_tag *tag) {
  *tag = (server_tag){rpc, true};
  rpc->awaited++;
}

void server_rpc_wake(server_tag *tag) {
  grpc_call *call = tag->rpc->call;
  atomic_fetch_add(&wakes, 1);
  grpc_call_start_batch(call, NULL, 0, tag, NULL);
}

void server_rpc_forget(server_tag *tag) {
  tag->pending = false;
  tag->rpc->awaited--;
}

void server_rpc_break(server_rpc *rpc, grpc_status_code code, const char *why) {
  if (rpc->call) grpc_call_cancel_with_status(rpc->call, code, why, NULL);
  rpc->over = true;
  rpc->read_by_ns = rpc->write_by_ns = 0;
}

static void start(server_rpc *rpc, const grpc_op *ops, size_t count, server_tag *tag) {
  if (grpc_call_start_batch(rpc->call, ops, count, tag, NULL) == GRPC_CALL_OK)
    server_rpc_await(rpc, tag);
  else
    server_rpc_break(rpc, GRPC_STATUS_INTERNAL, "gRPC refused an operation");
}

static grpc_metadata header(const char *key, const char *value) {
  return (grpc_metadata){grpc_slice_from_static_string(key), grpc_slice_from_static_string(value)};
}

/* Sends the headers if they are due, then `message` and `status`, either of which may be NULL. */
static void send_ops(server_rpc *rpc, grpc_byte_buffer *message, bool more, const grpc_op *status) {
  grpc_metadata limit = header(RPC_HEADER_MAX_MESSAGE, rpc->calls->max_message);
  grpc_op ops[3];
  size_t count = 0;
  if (!rpc->greeted)
    ops[count++] = (grpc_op){GRPC_OP_SEND_INITIAL_METADATA,
                             .data.send_initial_metadata = {rpc->method != NULL, &limit}};
  if (message)
    ops[count++] = (grpc_op){GRPC_OP_SEND_MESSAGE, more ? GRPC_WRITE_BUFFER_HINT : 0,
                             .data.send_message = {message}};
  if (status) ops[count++] = *status;
  rpc->greeted = true;
  rpc->over = status != NULL;
  rpc->write_by_ns = fp8_now_ns() + rpc->calls->stall_ns;
  start(rpc, ops, count, &rpc->writing);
  if (message) grpc_byte_buffer_destroy(message);
}

void server_rpc_greet(server_rpc *rpc) { send_ops(rpc, NULL, false, NULL); }

void server_rpc_write(server_rpc *rpc, grpc_byte_buffer *message, bool more) {
  send_ops(rpc, message, more, NULL);
}

void server_rpc_finish(server_rpc *rpc, grpc_byte_buffer *message) {
  send_ops(rpc, message, false, &(grpc_op){GRPC_OP_SEND_STATUS_FROM_SERVER});
}

void server_rpc_refuse(server_rpc *rpc, grpc_status_code code, const char *why) {
  grpc_metadata outcome = header(RPC_TRAILER_OUTCOME, RPC_OUTCOME_NOT_RUN);
  grpc_slice details = grpc_slice_from_copied_string(why);
  const grpc_op status = {GRPC_OP_SEND_STATUS_FROM_SERVER,
                          .data.send_status_from_server = {1, &outcome, code, &details}};
  send_ops(rpc, NULL, false, &status);
  grpc_slice_unref(details);
}

grpc_byte_buffer *server_rpc_next(server_rpc *rpc) {
  if (rpc->reading.pending || rpc->exhausted || rpc->over) return NULL;
  grpc_byte_buffer *message = rpc->message;
  rpc->message = NULL;
  if (!message)
    start(rpc, &(grpc_op){GRPC_OP_RECV_MESSAGE, .data.recv_message = {&rpc->message}}, 1,
          &rpc->reading);
  return message;
}

grpc_byte_buffer *server_rpc_request(server_rpc *rpc) {
  grpc_byte_buffer *message = server_rpc_can_write(rpc) ? server_rpc_next(rpc) : NULL;
  if (message) rpc->read_by_ns = 0;
  if (message || !server_rpc_can_write(rpc)) return message;
  if (rpc->exhausted && rpc->greeted)
    server_rpc_finish(rpc, NULL);
  else if (rpc->exhausted)
    server_rpc_refuse(rpc, GRPC_STATUS_INVALID_ARGUMENT, "the call holds no request");
  else if (rpc->calls->is_stopping && !rpc->method->public)
    server_rpc_refuse(rpc, GRPC_STATUS_UNAVAILABLE, SERVER_STOPPING);
  return NULL;
}

bool server_rpc_small_request(server_rpc *rpc, const ProtobufCMessageDescriptor *type,
                              fp8_arena *arena, void *message_pointer) {
  grpc_byte_buffer *message = server_rpc_request(rpc);
  if (!message) return false;
  fp8d_error error;
  const fp8d_status status =
      rpc_buffer_size(message) > MAX_SMALL_MESSAGE
          ? fp8_fail(&error, FP8D_LIMIT, "a %s has at most %d bytes", type->name, MAX_SMALL_MESSAGE)
          : rpc_buffer_unpack(message, type, arena, message_pointer, &error);
  grpc_byte_buffer_destroy(message);
  if (status != FP8D_OK) server_rpc_refuse(rpc, server_grpc_code(status), error.message);
  return status == FP8D_OK;
}

grpc_status_code server_grpc_code(fp8d_status status) {
  switch (status) {
  case FP8D_INVALID: return GRPC_STATUS_INVALID_ARGUMENT;
  case FP8D_LIMIT:
  case FP8D_NO_MEMORY: return GRPC_STATUS_RESOURCE_EXHAUSTED;
  case FP8D_DENIED: return GRPC_STATUS_UNAUTHENTICATED;
  case FP8D_UNSUPPORTED: return GRPC_STATUS_UNIMPLEMENTED;
  default: return GRPC_STATUS_UNAVAILABLE;
  }
}

/* Slices that gRPC still holds go with the call, so the method's memory may go a tick later. */
static void advance(server_rpc *rpc) {
  if (rpc->method) rpc->method->advance(rpc);
  if (rpc->over && !rpc->awaited && rpc->call) {
    if (rpc->message) grpc_byte_buffer_destroy(rpc->message);
    grpc_call_unref(rpc->call);
    rpc->call = NULL;
  }
  if (rpc->call || rpc->has_work) return;
  if (rpc->method && rpc->method->release) rpc->method->release(rpc);
  if (rpc->method && rpc->method->lingers) --*rpc->calls->lingering;
  *rpc->link = rpc->next;
  if (rpc->next) rpc->next->link = rpc->link;
  free(rpc->identity.token);
  free(rpc);
}

void server_rpc_complete(server_tag *tag, bool success) {
  (void)atomic_load(&wakes);
  server_rpc *rpc = tag->rpc;
  server_rpc_forget(tag);
  if (tag == &rpc->writing) rpc->write_by_ns = 0;
  if (tag == &rpc->reading && !rpc->message) rpc->exhausted = true;
  if (tag == &rpc->closing) rpc->over = true;
  if (!success && !rpc->over) server_rpc_break(rpc, GRPC_STATUS_UNAVAILABLE, "the call broke");
  advance(rpc);
}

static void keep_connection(server_rpc *rpc) {
  if (rpc->method->public)
    server_peers_prolong(rpc->peer);
  else
    rpc->is_trusted = server_peers_trust(rpc->peer);
}

void server_rpc_tick(server_rpc *rpc, int64_t now_ns) {
  const server_rpcs *calls = rpc->calls;
  if ((rpc->read_by_ns && now_ns > rpc->read_by_ns) ||
      (rpc->write_by_ns && now_ns > rpc->write_by_ns)) {
    fp8d_error error;
    server_refuse_past(server_service_options(calls->service), SERVER_LIMIT_STALL_MS, &error);
    SERVER_LOG(WARNING, "stalled", "via", "grpc", "reason", error.message);
    server_rpc_break(rpc, GRPC_STATUS_RESOURCE_EXHAUSTED, error.message);
  } else if (calls->is_overdue) {
    server_rpc_break(rpc, GRPC_STATUS_UNAVAILABLE, SERVER_STOPPING);
  } else if (!rpc->over && server_access_has_revoked(calls->access, &rpc->identity)) {
    SERVER_LOG(WARNING, "token_revoked", "tenant", rpc->identity.tenant);
    server_rpc_break(rpc, GRPC_STATUS_UNAUTHENTICATED, "the daemon no longer knows this token");
  } else if (rpc->method && !rpc->is_trusted) {
    keep_connection(rpc);
  }
  advance(rpc);
}

static const server_method *method_at(const grpc_slice *path) {
  static const server_method *const METHODS[] = {&server_method_run,
                                                 &server_method_link,
                                                 &server_method_ping,
                                                 &server_method_health_check,
                                                 &server_method_health_watch,
                                                 &server_method_reflection_v1,
                                                 &server_method_reflection_v1alpha,
                                                 NULL};
  const server_method *const *method = METHODS;
  while (*method && grpc_slice_str_cmp(*path, (*method)->path) != 0) method++;
  return *method;
}

static fp8d_status begin(server_rpc *rpc, const server_method *method,
                         const grpc_metadata_array *headers, fp8d_error *error) {
  server_rpcs *calls = rpc->calls;
  char *peer = grpc_call_get_peer(rpc->call);
  rpc->peer = server_peer_address_of(peer);
  gpr_free(peer);
  if (!method) return fp8_fail(error, FP8D_UNSUPPORTED, "fp8d " FP8D_VERSION " has no such method");
  if (!method->public)
    FP8_TRY(server_access_identify(calls->access, rpc->call, rpc->peer, headers, &rpc->identity,
                                   error));
  if (method->lingers && *calls->lingering >= MAX_LINGERING)
    return fp8_fail(error, FP8D_LIMIT, "past the limit of %d health and reflection streams",
                    MAX_LINGERING);
  if (method->begin) FP8_TRY(method->begin(rpc, rpc->identity.tenant, error));
  *calls->lingering += method->lingers;
  rpc->method = method;
  keep_connection(rpc);
  return FP8D_OK;
}

static void refuse(server_rpc *rpc, const fp8d_error *error) {
  char *peer = grpc_call_get_peer(rpc->call);
  SERVER_LOG(WARNING, "refused", "via", "grpc", "peer", peer, "reason", error->message);
  gpr_free(peer);
  server_service_count(rpc->calls->service, SERVER_VIA_GRPC, error->status, 0, 0);
  server_rpc_refuse(rpc, server_grpc_code(error->status), error->message);
}

void server_rpc_accept(server_rpcs *calls, grpc_call *call, const grpc_slice *path,
                       const grpc_metadata_array *headers) {
  const server_method *method = method_at(path);
  server_rpc *rpc = calloc(1, method ? method->size : sizeof *rpc);
  if (!rpc) {
    grpc_call_cancel_with_status(call, GRPC_STATUS_RESOURCE_EXHAUSTED, "out of memory", NULL);
    grpc_call_unref(call);
    return;
  }
  *rpc = (server_rpc){.calls = calls, .call = call, .next = calls->first, .link = &calls->first};
  rpc->read_by_ns = fp8_now_ns() + calls->stall_ns;
  if (rpc->next) rpc->next->link = &rpc->next;
  calls->first = rpc;
  start(rpc,
        &(grpc_op){GRPC_OP_RECV_CLOSE_ON_SERVER, .data.recv_close_on_server = {&rpc->cancelled}}, 1,
        &rpc->closing);
  fp8d_error error;
  if (begin(rpc, method, headers, &error) != FP8D_OK) refuse(rpc, &error);
  advance(rpc);
}
