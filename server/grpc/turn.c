#include "server/grpc/turn.h"

#include <stdlib.h>

/* The flat copy goes at once: no budget counts it, and a turn may wait long for its answer. */
static fp8d_status unpack_as(fp8_turn *turn, const ProtobufCMessageDescriptor *type,
                             void *message_pointer) {
  fp8_arena flat = {0};
  const void *bytes = fp8_buffer_bytes(turn->message, &flat);
  const fp8d_status status = bytes
                                 ? fp8_batch_unpack(turn->batch, type, bytes,
                                                    fp8_buffer_size(turn->message), message_pointer)
                                 : fp8_fail_memory(&turn->batch->job.error);
  fp8_arena_free(&flat);
  turn->unread = status == FP8D_LIMIT || status == FP8D_NO_MEMORY;
  return status;
}

static fp8d_status unpack(fp8_turn *turn, const Fp8d__V1__Batch **message) {
  fp8d_error *error = &turn->batch->job.error;
  if (turn->unary) return unpack_as(turn, &fp8d__v1__batch__descriptor, message);
  const Fp8d__V1__Request *request = NULL;
  FP8_TRY(unpack_as(turn, &fp8d__v1__request__descriptor, &request));
  if (request->body_case == FP8D__V1__REQUEST__BODY_BATCH) {
    *message = request->batch;
    turn->owed = request->batch->streamed;
  }
  FP8_TRY(fp8_message_check(&request->base, error));
  if (*message) return FP8D_OK;
  if (request->body_case >= FP8D__V1__REQUEST__BODY_ADD_REGION)
    return fp8_fail(error, FP8D_UNSUPPORTED, "only the local socket has regions");
  return fp8_fail(error, FP8D_INVALID, "the request must hold exactly one batch, chunk or cancel");
}

static fp8d_status admit(fp8_turn *turn) {
  fp8_batch *batch = turn->batch;
  fp8d_error *error = &batch->job.error;
  const Fp8d__V1__Batch *message = NULL;
  FP8_TRY(unpack(turn, &message));
  if (turn->unary && message->streamed)
    return fp8_fail(error, FP8D_INVALID, "Run takes no streamed bytes; use Link");
  FP8_TRY(fp8_batch_admit(batch, message));
  const fp8_options *options = fp8_service_options(batch->session->service);
  if (turn->unary && batch->outputs.left > (uint64_t)options->limits[FP8_LIMIT_MESSAGE]) {
    fp8_refuse_past(options, FP8_LIMIT_MESSAGE, error);
    fp8_error_prefix(error, "the output needs Link");
  }
  return error->status;
}

static void take_message(fp8_turn *turn) {
  admit(turn);
  grpc_byte_buffer_destroy(turn->message);
}

static void take_message_aside(fp8_chore *chore) { take_message(chore->context); }

static void submit_aside(fp8_chore *chore) {
  fp8_turn *turn = chore->context;
  turn->in_engine = !fp8_batch_submit(turn->batch);
}

static void wake_after_chore(fp8_chore *chore) {
  fp8_rpc_wake(&((fp8_turn *)chore->context)->wake);
}

static void wake_after_batch(fp8_batch *batch) { fp8_rpc_wake(&((fp8_turn *)batch->context)->end); }

static void put_aside(fp8_turn *turn, void (*work)(fp8_chore *chore)) {
  turn->chore = (fp8_chore){.work = work, .on_loop = wake_after_chore, .context = turn};
  fp8_rpc_await(turn->wake.rpc, &turn->wake);
  fp8_service_post(turn->batch->session->service, &turn->chore);
}

fp8_turn *fp8_turn_begin(fp8_rpc *rpc, fp8_session *session, grpc_byte_buffer *message,
                         bool unary) {
  fp8_turn *turn = calloc(1, sizeof *turn);
  fp8_batch *batch = turn ? fp8_batch_new(session) : NULL;
  if (!batch) {
    free(turn);
    grpc_byte_buffer_destroy(message);
    return NULL;
  }
  *turn = (fp8_turn){.batch = batch, .unary = unary, .wake = {rpc}, .message = message};
  turn->slow = fp8_buffer_size(message) > FP8_QUICK_MESSAGE;
  batch->done = wake_after_batch;
  batch->context = turn;
  if (turn->slow)
    put_aside(turn, take_message_aside);
  else
    take_message(turn);
  return turn;
}

static void submit(fp8_turn *turn) {
  turn->stage = FP8_RUNNING;
  fp8_rpc_await(turn->wake.rpc, &turn->end);
  if (turn->slow)
    put_aside(turn, submit_aside);
  else
    turn->in_engine = !fp8_batch_submit(turn->batch);
}

static void advance_filling(fp8_turn *turn) {
  fp8d_error *error = &turn->batch->job.error;
  if (turn->cancel_due && !error->status)
    fp8_error_set(error, FP8D_CANCELLED, "the batch was cancelled");
  if (error->status)
    turn->stage = FP8_ENDED;
  else if (!turn->batch->inputs.left)
    submit(turn);
}

static void advance_running(fp8_turn *turn) {
  if (!turn->in_engine) fp8_rpc_forget(&turn->end);
  if (turn->end.pending && turn->cancel_due) fp8_batch_cancel(turn->batch);
  turn->cancel_due = false;
  if (!turn->end.pending) turn->stage = FP8_ENDED;
}

void fp8_turn_advance(fp8_turn *turn) {
  if (!turn->wake.pending && turn->stage == FP8_UNPACKING) turn->stage = FP8_FILLING;
  if (!turn->wake.pending && turn->stage == FP8_FILLING) advance_filling(turn);
  if (!turn->wake.pending && turn->stage == FP8_RUNNING) advance_running(turn);
}

bool fp8_turn_try_free(fp8_turn *turn) {
  if (turn->stage < FP8_ENDED || atomic_load(&turn->loans)) return false;
  fp8_batch_free(turn->batch);
  free(turn);
  return true;
}
