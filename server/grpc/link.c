/* The Link stream: batches in order, with their bytes in chunks. */
#include "core/clock.h"
#include "proto/envelope.h"
#include "server/grpc/turn.h"

enum { MAX_TURNS = 16 };

typedef struct link_call {
  fp8_rpc rpc;
  fp8_session session;
  fp8_turn *first, *last;
  size_t count;
  uint64_t owed;  /* input bytes that the newest batch announced and has not sent */
  uint64_t paced; /* of those, how many came since rpc.read_by_ns was set */
  bool discards;  /* chunks are of a batch that was refused unread */
  bool closing;   /* nothing more is read; the call ends once all is answered */
  fp8d_error reason;
} link_call;

static fp8d_status begin_link(fp8_rpc *rpc, const char *tenant, fp8d_error *error) {
  return fp8_session_open(rpc->calls->service, tenant, FP8_VIA_GRPC, &((link_call *)rpc)->session,
                          error);
}

static bool is_filling(const link_call *self) {
  return self->last && self->last->stage == FP8_FILLING;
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
  if (is_filling(self)) fp8_buffer_copy_tail(message, size, &self->last->batch->inputs);
  self->owed -= size;
  /* A trickle of tiny chunks must not keep the batch's memory for ever. */
  self->paced += size;
  if (self->paced >= FP8_CHUNK_BYTES || !self->owed) self->rpc.read_by_ns = 0;
}

static void take_batch(link_call *self, grpc_byte_buffer *message) {
  fp8_turn *turn = fp8_turn_begin(&self->rpc, &self->session, message, false);
  if (!turn) return stop_reading(self, FP8D_NO_MEMORY, "out of memory");
  *(self->last ? &self->last->next : &self->first) = turn;
  self->last = turn;
  self->count++;
}

static void take_message(link_call *self, grpc_byte_buffer *message) {
  size_t size = 0;
  if (fp8_buffer_is_field(message, FP8_FIELD_CHUNK, &size))
    take_chunk(self, message, size);
  else if (fp8_buffer_is_field(message, FP8_FIELD_CANCEL, &size) && !size)
    for (fp8_turn *turn = self->first; turn; turn = turn->next) turn->cancel_due = true;
  else if (self->owed)
    stop_reading(self, FP8D_INVALID, "a request came before all bytes that `streamed` announced");
  else
    return take_batch(self, message);
  grpc_byte_buffer_destroy(message);
}

/* Returns whether anything changed. */
static bool read_next(link_call *self) {
  fp8_rpc *rpc = &self->rpc;
  /* Reading on while a chore has the newest batch could submit the next one first. */
  const bool aside = self->last && self->last->wake.pending;
  if (self->closing || rpc->over || aside || (!self->owed && self->count == MAX_TURNS))
    return false;
  if (rpc->calls->stopping_since_ns && !is_filling(self)) {
    stop_reading(self, FP8D_UNAVAILABLE, FP8_STOPPING);
  } else if (rpc->exhausted) {
    stop_reading(self, self->owed ? FP8D_INVALID : FP8D_OK,
                 "the stream ended before all bytes that `streamed` announced");
  } else {
    grpc_byte_buffer *message = fp8_rpc_next(rpc);
    if (!message) return false;
    take_message(self, message);
  }
  return true;
}

static void advance_turns(link_call *self) {
  for (fp8_turn *turn = self->first; turn; turn = turn->next) {
    if (turn->stage == FP8_UNPACKING && !turn->wake.pending) {
      self->owed = turn->owed;
      self->discards = turn->unread;
    }
    turn->cancel_due |= self->rpc.over;
    fp8_turn_advance(turn);
  }
}

static grpc_byte_buffer *result_of(fp8_batch *batch) {
  fp8_result result;
  fp8_batch_result(batch, &result);
  /* If this fails, the bytes go in chunks. */
  fp8_take_inline(&batch->outputs, FP8_INLINE_BYTES, &batch->arena, &result.message.data, NULL);
  result.message.streamed = batch->outputs.left;
  const Fp8d__V1__Response response = fp8_result_response(&result.message);
  return fp8_buffer_of(&response.base);
}

static void write_next(link_call *self) {
  fp8_rpc *rpc = &self->rpc;
  fp8_turn *turn = self->first;
  while (turn && turn->stage == FP8_ANSWERED) turn = turn->next;
  if (!turn && self->closing) {
    if (self->reason.status == FP8D_OK) return fp8_rpc_finish(rpc, NULL);
    return fp8_rpc_refuse(rpc, fp8_grpc_code(self->reason.status), self->reason.message);
  }
  if (!turn || turn->stage < FP8_ENDED) return;
  fp8_cursor *outputs = &turn->batch->outputs;
  const bool is_result = turn->stage == FP8_ENDED;
  grpc_byte_buffer *message =
      is_result ? result_of(turn->batch)
                : fp8_buffer_with_bytes(NULL, outputs, fp8_min(FP8_CHUNK_BYTES, outputs->left),
                                        &turn->loans);
  turn->stage = outputs->left ? FP8_DRAINING : FP8_ANSWERED;
  fp8_rpc_write(rpc, message, is_result && outputs->left);
}

static void free_turns(link_call *self) {
  while (self->first && (self->rpc.over || self->first->stage == FP8_ANSWERED)) {
    fp8_turn *next = self->first->next;
    if (!fp8_turn_try_free(self->first)) return;
    self->first = next;
    if (--self->count == 0) self->last = NULL;
  }
}

static void advance_link(fp8_rpc *rpc) {
  link_call *self = (link_call *)rpc;
  if (!rpc->greeted && !rpc->over) fp8_rpc_greet(rpc);
  do {
    advance_turns(self);
    if (fp8_rpc_can_write(rpc)) write_next(self);
    free_turns(self);
  } while (read_next(self));
  if (!self->owed || rpc->over) {
    rpc->read_by_ns = 0;
  } else if (!rpc->read_by_ns) {
    rpc->read_by_ns = fp8_now_ns() + rpc->calls->stall_ns;
    self->paced = 0;
  }
  rpc->has_work = self->first != NULL;
}

static void release_link(fp8_rpc *rpc) { fp8_session_close(&((link_call *)rpc)->session); }

const fp8_method fp8_method_link = {"/" FP8_GRPC_SERVICE "/Link", sizeof(link_call),
                                    .begin = begin_link, .advance = advance_link,
                                    .release = release_link};
