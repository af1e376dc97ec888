/* The Link stream: batches in order, with their bytes in chunks. */
#include "core/clock.h"
#include "proto/envelope.h"
#include "server/grpc/request.h"

enum { MAX_REQUESTS = 16, LONGEST_ID = 11 /* bytes of a BatchId */ };

typedef struct link_call {
  server_rpc rpc;
  server_session session;
  server_plans plans;
  server_request *first, *last;
  size_t count;
  uint64_t owed;  /* input bytes that the newest batch announced and has not sent */
  uint64_t paced; /* of those, how many came since rpc.read_by_ns was set */
  bool discards;  /* chunks are of a batch that was refused unread */
  bool closing;   /* nothing more is read; the call ends once all is answered */
  fp8d_error reason;
} link_call;

static fp8d_status begin_link(server_rpc *rpc, const char *tenant, fp8d_error *error) {
  return server_session_open(rpc->calls->service, tenant, SERVER_VIA_GRPC,
                             &((link_call *)rpc)->session, error);
}

static bool is_filling(const link_call *self) {
  return self->last && self->last->stage == SERVER_FILLING;
}

static void stop_reading(link_call *self, fp8d_status status, const char *why) {
  self->closing = true;
  self->owed = 0;
  fp8_error_set(&self->reason, status, "%s", why);
  if (is_filling(self)) self->last->batch->job.error = self->reason;
}

static void take_chunk(link_call *self, const grpc_byte_buffer *message, size_t size) {
  if (self->discards) return;
  if (size > self->owed)
    return stop_reading(self, FP8D_INVALID, "a chunk holds more bytes than `streamed` announced");
  server_batch *batch = is_filling(self) ? self->last->batch : NULL;
  if (batch && !batch->job.error.status && server_batch_pay_for_input(batch, size) == FP8D_OK)
    rpc_buffer_copy_tail(message, size, &batch->inputs);
  self->owed -= size;
  /* A trickle of tiny chunks must not keep the batch's memory for ever. */
  self->paced += size;
  if (self->paced >= RPC_CHUNK_BYTES || !self->owed) self->rpc.read_by_ns = 0;
}

static void take_batch(link_call *self, grpc_byte_buffer *message) {
  server_request *request = server_request_begin(&self->rpc, &self->session, &self->plans, message);
  if (!request) return stop_reading(self, FP8D_NO_MEMORY, "out of memory");
  *(self->last ? &self->last->next : &self->first) = request;
  self->last = request;
  self->count++;
}

static void cancel_by_id(link_call *self, const grpc_byte_buffer *message) {
  fp8_arena arena = {0};
  const Fp8d__V1__Request *parsed = NULL;
  if (rpc_buffer_unpack(message, &fp8d__v1__request__descriptor, &arena, &parsed, NULL) != FP8D_OK)
    stop_reading(self, FP8D_INVALID, "a cancel_batch cannot be read");
  else
    for (server_request *request = self->first; request; request = request->next)
      if (request->batch->id == parsed->cancel_batch->id)
        request->cancel_due = request->tells_withdrawal = true;
  fp8_arena_free(&arena);
}

static void take_message(link_call *self, grpc_byte_buffer *message) {
  size_t size = 0;
  if (rpc_buffer_is_field(message, RPC_FIELD_CHUNK, &size))
    take_chunk(self, message, size);
  else if (rpc_buffer_is_field(message, RPC_FIELD_CANCEL, &size) && !size)
    for (server_request *request = self->first; request; request = request->next)
      request->cancel_due = true;
  else if (rpc_buffer_is_field(message, RPC_FIELD_CANCEL_BATCH, &size) && size <= LONGEST_ID)
    cancel_by_id(self, message);
  else if (self->owed)
    stop_reading(self, FP8D_INVALID, "a request came before all bytes that `streamed` announced");
  else
    return take_batch(self, message);
  grpc_byte_buffer_destroy(message);
}

/* Returns whether anything changed. */
static bool read_next(link_call *self) {
  server_rpc *rpc = &self->rpc;
  /* Reading on while a work item has the newest batch could submit the next one first. */
  const bool aside = self->last && self->last->wake.pending;
  if (self->closing || rpc->over || aside || (!self->owed && self->count == MAX_REQUESTS))
    return false;
  if (rpc->calls->is_stopping && !is_filling(self)) {
    stop_reading(self, FP8D_UNAVAILABLE, SERVER_STOPPING);
  } else if (rpc->exhausted) {
    stop_reading(self, self->owed ? FP8D_INVALID : FP8D_OK,
                 "the stream ended before all bytes that `streamed` announced");
  } else {
    grpc_byte_buffer *message = server_rpc_next(rpc);
    if (!message) return false;
    take_message(self, message);
  }
  return true;
}

static void advance_requests(link_call *self) {
  for (server_request *request = self->first; request; request = request->next) {
    if (request->stage == SERVER_UNPACKING && !request->wake.pending) {
      self->owed = request->owed;
      self->discards = request->unread;
    }
    request->cancel_due |= self->rpc.over;
    server_request_advance(request);
  }
}

static grpc_byte_buffer *result_of(server_batch *batch) {
  proto_result result;
  server_batch_result(batch, &result);
  /* If this fails, the bytes go in chunks. */
  proto_take_inline(&batch->outputs, RPC_INLINE_BYTES, &batch->arena, &result.message.data, NULL);
  result.message.streamed = batch->outputs.left;
  const Fp8d__V1__Response response = proto_result_response(&result.message);
  return rpc_buffer_of(&response.base);
}

/* Returns false if none is due. */
static bool write_withdrawal(link_call *self) {
  server_request *request = self->first;
  while (request && !request->withdrawal_due) request = request->next;
  if (!request) return false;
  request->withdrawal_due = false;
  proto_cancel notice;
  proto_cancel_init(&notice, request->batch->id);
  server_rpc_write(&self->rpc, rpc_buffer_of(&notice.response.base), false);
  return true;
}

static void write_next(link_call *self) {
  server_rpc *rpc = &self->rpc;
  if (write_withdrawal(self)) return;
  server_request *request = self->first;
  while (request && request->stage == SERVER_ANSWERED) request = request->next;
  if (!request && self->closing) {
    if (self->reason.status == FP8D_OK) return server_rpc_finish(rpc, NULL);
    return server_rpc_refuse(rpc, server_grpc_code(self->reason.status), self->reason.message);
  }
  if (!request || request->stage < SERVER_ENDED) return;
  proto_cursor *outputs = &request->batch->outputs;
  const bool is_result = request->stage == SERVER_ENDED;
  grpc_byte_buffer *message =
      is_result ? result_of(request->batch)
                : rpc_buffer_with_bytes(NULL, outputs, fp8_min(RPC_CHUNK_BYTES, outputs->left),
                                        &request->loans);
  request->stage = outputs->left ? SERVER_DRAINING : SERVER_ANSWERED;
  server_rpc_write(rpc, message, is_result && outputs->left);
}

static void free_requests(link_call *self) {
  while (self->first && (self->rpc.over || self->first->stage == SERVER_ANSWERED)) {
    server_request *next = self->first->next;
    if (!server_request_try_free(self->first)) return;
    self->first = next;
    if (--self->count == 0) self->last = NULL;
  }
}

static void advance_link(server_rpc *rpc) {
  link_call *self = (link_call *)rpc;
  if (!rpc->greeted && !rpc->over) server_rpc_greet(rpc);
  do {
    advance_requests(self);
    if (server_rpc_can_write(rpc)) write_next(self);
    free_requests(self);
  } while (read_next(self));
  if (!self->owed || rpc->over) {
    rpc->read_by_ns = 0;
  } else if (!rpc->read_by_ns) {
    rpc->read_by_ns = fp8_now_ns() + rpc->calls->stall_ns;
    self->paced = 0;
  }
  rpc->has_work = self->first != NULL;
}

static void release_link(server_rpc *rpc) {
  link_call *self = (link_call *)rpc;
  server_plans_clear(&self->plans);
  server_session_close(&self->session);
}

const server_method server_method_link = {"/" RPC_SERVICE "/Link", sizeof(link_call),
                                          .begin = begin_link, .advance = advance_link,
                                          .release = release_link};
