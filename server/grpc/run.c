/* The unary calls: one batch and one result. */
#include "server/grpc/request.h"

typedef struct run_call {
  server_rpc rpc;
  server_session session;
  server_request *request;
} run_call;

static fp8d_status begin_run(server_rpc *rpc, const char *tenant, fp8d_error *error) {
  return server_session_open(rpc->calls->service, tenant, SERVER_VIA_GRPC,
                             &((run_call *)rpc)->session, error);
}

static void take_batch(run_call *self) {
  server_rpc *rpc = &self->rpc;
  grpc_byte_buffer *message = server_rpc_request(rpc);
  if (!message) return;
  self->request = server_request_begin(rpc, &self->session, NULL, message);
  if (!self->request) server_rpc_refuse(rpc, GRPC_STATUS_RESOURCE_EXHAUSTED, "out of memory");
}

static void answer(server_rpc *rpc, server_request *request) {
  proto_result result;
  server_batch_result(request->batch, &result);
  proto_cursor *outputs = &request->batch->outputs;
  server_rpc_finish(
      rpc, rpc_buffer_with_bytes(&result.message.base, outputs, outputs->left, &request->loans));
}

static void advance_run(server_rpc *rpc) {
  run_call *self = (run_call *)rpc;
  if (!self->request && !rpc->over) take_batch(self);
  server_request *request = self->request;
  if (!request) return;
  request->cancel_due = rpc->over;
  server_request_advance(request);
  if (request->stage == SERVER_ENDED && !rpc->over) answer(rpc, request);
  if (rpc->over && server_request_try_free(request)) self->request = NULL;
  rpc->has_work = self->request != NULL;
}

static void release_run(server_rpc *rpc) { server_session_close(&((run_call *)rpc)->session); }

const server_method server_method_run = {"/" RPC_SERVICE "/Run", sizeof(run_call),
                                         .begin = begin_run, .advance = advance_run,
                                         .release = release_run};

static void advance_ping(server_rpc *rpc) {
  fp8_arena arena = {0};
  const Fp8d__V1__Empty *empty = NULL;
  if (server_rpc_small_request(rpc, &fp8d__v1__empty__descriptor, &arena, &empty))
    server_rpc_finish(rpc, rpc_buffer_of(NULL));
  fp8_arena_free(&arena);
}

const server_method server_method_ping = {"/" RPC_SERVICE "/Ping", sizeof(server_rpc),
                                          .advance = advance_ping};
