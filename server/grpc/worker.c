#include "server/grpc/worker.h"

#include <malloc.h>

#include "core/clock.h"

enum { TICK_MS = 100, IDLE_MS = 1000 };

static void accept_next(server_worker *worker) {
  grpc_call_details_init(&worker->details);
  grpc_metadata_array_init(&worker->headers);
  worker->is_accepting =
      grpc_server_request_call(worker->server, &worker->call, &worker->details, &worker->headers,
                               worker->queue, worker->queue, &worker->is_accepting) == GRPC_CALL_OK;
}

static void take_event(server_worker *worker, grpc_event event) {
  if (event.tag == &worker->is_shutting) {
    worker->is_shut = true;
  } else if (event.tag == &worker->is_accepting) {
    if (event.success)
      server_rpc_accept(&worker->calls, worker->call, &worker->details.method, &worker->headers);
    grpc_call_details_destroy(&worker->details);
    grpc_metadata_array_destroy(&worker->headers);
    worker->is_accepting = false;
    worker->was_called = true;
    if (!worker->is_shutting) accept_next(worker);
  } else {
    server_rpc_complete(event.tag, event.success);
  }
}

/* What gRPC buffered for a burst of calls goes back to the system after them. */
static void trim_when_idle(server_worker *worker, int64_t now_ns) {
  if (worker->calls.first || worker->was_called) worker->trim_at_ns = now_ns + IDLE_MS * 1000000LL;
  worker->was_called = false;
  if (!worker->trim_at_ns || now_ns < worker->trim_at_ns) return;
  worker->trim_at_ns = 0;
  malloc_trim(0);
}

static void tick(server_worker *worker, int64_t now_ns) {
  server_rpcs *calls = &worker->calls;
  calls->is_stopping = *worker->phase != SERVER_SERVING;
  calls->is_overdue = *worker->phase == SERVER_OVERDUE;
  bool is_busy = false;
  for (server_rpc *rpc = calls->first, *next = NULL; rpc; rpc = next) {
    next = rpc->next;
    is_busy |= rpc->method && !rpc->method->public;
    server_rpc_tick(rpc, now_ns);
  }
  if (calls->is_stopping && !is_busy) worker->is_drained = true;
  if (worker->is_first) server_peers_tick();
  trim_when_idle(worker, now_ns);
}

static bool is_over(const server_worker *worker) {
  return worker->is_shutting && (worker->is_shut || !worker->is_first) && !worker->is_accepting &&
         !worker->calls.first;
}

void *server_worker_run(void *context) {
  server_worker *worker = context;
  accept_next(worker);
  for (int64_t tick_ns = 0; !is_over(worker);) {
    const grpc_event event = grpc_completion_queue_next(worker->queue, rpc_after(TICK_MS), NULL);
    if (event.type == GRPC_OP_COMPLETE) take_event(worker, event);
    const int64_t now_ns = fp8_now_ns();
    if (now_ns < tick_ns) continue;
    tick(worker, now_ns);
    tick_ns = now_ns + TICK_MS * 1000000LL;
  }
  return NULL;
}
