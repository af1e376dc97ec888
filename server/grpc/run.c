/* The unary calls: one batch and one result. */
#include "server/grpc/turn.h"

typedef struct run_call {
  fp8_rpc rpc;
  fp8_session session;
  fp8_turn *turn;
} run_call;

static fp8d_status begin_run(fp8_rpc *rpc, const char *tenant, fp8d_error *error) {
  return fp8_session_open(rpc->calls->service, tenant, FP8_VIA_GRPC, &((run_call *)rpc)->session,
                          error);
}

static void take_batch(run_call *self) {
  fp8_rpc *rpc = &self->rpc;
  grpc_byte_buffer *message = fp8_rpc_request(rpc);
  if (!message) return;
  self->turn = fp8_turn_begin(rpc, &self->session, message, true);
  if (!self->turn) fp8_rpc_refuse(rpc, GRPC_STATUS_RESOURCE_EXHAUSTED, "out of memory");
}

static void answer(fp8_rpc *rpc, fp8_turn *turn) {
  fp8_result result;
  fp8_batch_result(turn->batch, &result);
  fp8_cursor *outputs = &turn->batch->outputs;
  fp8_rpc_finish(rpc,
                 fp8_buffer_with_bytes(&result.message.base, outputs, outputs->left, &turn->loans));
}

static void advance_run(fp8_rpc *rpc) {
  run_call *self = (run_call *)rpc;
  if (!self->turn && !rpc->over) take_batch(self);
  fp8_turn *turn = self->turn;
  if (!turn) return;
  turn->cancel_due = rpc->over;
  fp8_turn_advance(turn);
  if (turn->stage == FP8_ENDED && !rpc->over) answer(rpc, turn);
  if (rpc->over && fp8_turn_try_free(turn)) self->turn = NULL;
  rpc->has_work = self->turn != NULL;
}

static void release_run(fp8_rpc *rpc) { fp8_session_close(&((run_call *)rpc)->session); }

const fp8_method fp8_method_run = {"/" FP8_GRPC_SERVICE "/Run", sizeof(run_call),
                                   .begin = begin_run, .advance = advance_run,
                                   .release = release_run};

static void advance_ping(fp8_rpc *rpc) {
  fp8_arena arena = {0};
  const Fp8d__V1__Empty *empty = NULL;
  if (fp8_rpc_small_request(rpc, &fp8d__v1__empty__descriptor, &arena, &empty))
    fp8_rpc_finish(rpc, fp8_buffer_of(NULL));
  fp8_arena_free(&arena);
}

const fp8_method fp8_method_ping = {"/" FP8_GRPC_SERVICE "/Ping", sizeof(fp8_rpc),
                                    .advance = advance_ping};
