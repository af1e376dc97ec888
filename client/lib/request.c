/* Asynchronous calls: each client's worker thread runs them when their turn comes. */
#include <stdatomic.h>
#include <stdlib.h>

#include "client/lib/client.h"

struct fp8d_request {
  client_waiter waiter;
  fp8_arena arena;
  client_call call;
  char **report;
  int (*interrupted)(void *context); /* the caller's */
  void *context;
  atomic_bool cancelled;
  atomic_int holders; /* the caller and the line; the last to let go frees it */

  /* Its own lock, since it may outlive the client. */
  pthread_mutex_t lock;
  pthread_cond_t finished;
  bool begun, done;
  fp8d_error error;
};

static int is_interrupted(void *context) {
  fp8d_request *request = context;
  return request->cancelled || (request->interrupted && request->interrupted(request->context));
}

static void free_request(fp8d_request *request) {
  fp8_arena_free(&request->arena);
  pthread_cond_destroy(&request->finished);
  pthread_mutex_destroy(&request->lock);
  free(request);
}

static void let_go(fp8d_request *request) {
  if (--request->holders == 0) free_request(request);
}

/* One that ended while it waited only leaves the line, and touches nothing of the caller's. */
static void serve(fp8d_client *client, fp8d_request *request) {
  pthread_mutex_lock(&request->lock);
  const bool runs = request->begun = !request->done;
  pthread_mutex_unlock(&request->lock);
  if (runs)
    request->error.status =
        client_call_run(client, &request->call, request->report, &request->error);
  client_turn_end(client, &request->waiter);
  pthread_mutex_lock(&request->lock);
  request->done = true;
  pthread_cond_broadcast(&request->finished);
  pthread_mutex_unlock(&request->lock);
  let_go(request);
}

static void *serve_requests(void *argument) {
  fp8d_client *client = argument;
  pthread_mutex_lock(&client->lock);
  while (client->line || !client->closing) {
    fp8d_request *request = client->line ? client->line->request : NULL;
    if (!request) {
      pthread_cond_wait(&client->moved, &client->lock);
      continue;
    }
    pthread_mutex_unlock(&client->lock);
    serve(client, request);
    pthread_mutex_lock(&client->lock);
  }
  pthread_mutex_unlock(&client->lock);
  return NULL;
}

static fp8d_status enqueue(fp8d_client *client, fp8d_request *request, fp8d_error *error) {
  fp8d_status status = FP8D_OK;
  pthread_mutex_lock(&client->lock);
  if (!client->has_worker)
    status = engine_thread_start(&client->worker, serve_requests, client, error);
  if (!status) {
    client->has_worker = true;
    client_line_join(client, &request->waiter);
    pthread_cond_broadcast(&client->moved);
  }
  pthread_mutex_unlock(&client->lock);
  return status;
}

static fp8d_status prepare(fp8d_client *client, const fp8d_op *ops, size_t count,
                           const fp8d_call_options *options, fp8d_request *request,
                           fp8d_error *error) {
  client_call *call = &request->call;
  FP8_TRY(client_call_begin(call, options, &request->report, error));
  FP8_TRY(client_call_set_ops(call, client, ops, count, &request->arena, error));
  call->ops = fp8_ops_copy(call->ops, count, &request->arena);
  if (!call->ops) return fp8_fail_memory(error);
  request->interrupted = call->interrupted;
  request->context = call->context;
  call->interrupted = is_interrupted;
  call->context = request;
  request->waiter.request = request;
  return FP8D_OK;
}

fp8d_status fp8d_submit(fp8d_client *client, const fp8d_op *ops, size_t count,
                        const fp8d_call_options *options, fp8d_request **request,
                        fp8d_error *error) {
  if (!request) return fp8_fail(error, FP8D_INVALID, "there is no place for the request");
  *request = NULL;
  FP8_TRY(client_check(client, error));
  fp8d_request *made = calloc(1, sizeof *made);
  if (!made) return fp8_fail_memory(error);
  made->holders = 2;
  pthread_mutex_init(&made->lock, NULL);
  engine_condition_init(&made->finished);
  fp8d_status status = prepare(client, ops, count, options, made, error);
  if (!status) status = enqueue(client, made, error);
  if (status)
    free_request(made);
  else
    *request = made;
  return status;
}

static int is_cancelled(void *request) { return ((fp8d_request *)request)->cancelled; }

/* The worker is busy with an earlier call, so whoever waits for this one ends it. */
static void end_if_stopped_in_line(fp8d_request *request) {
  if (request->begun || request->done) return;
  const client_call waiting = {
      .deadline_ns = request->call.deadline_ns, .interrupted = is_cancelled, .context = request};
  request->done = client_call_check(&waiting, &request->error) != FP8D_OK;
  if (request->done) fp8_arena_free(&request->arena);
}

int fp8d_poll(fp8d_request *request, int64_t timeout_ms) {
  const int64_t until_ns = fp8_now_ns() + fp8_min(fp8_max(timeout_ms, 0), INT32_MAX) * 1000000;
  pthread_mutex_lock(&request->lock);
  end_if_stopped_in_line(request);
  for (int64_t now_ns; !request->done && (now_ns = fp8_now_ns()) < until_ns;) {
    const int64_t check_ns = now_ns + CLIENT_CHECK_INTERVAL_MS * 1000000LL;
    const struct timespec until =
        fp8_timespec(request->begun ? until_ns : fp8_min(until_ns, check_ns));
    pthread_cond_timedwait(&request->finished, &request->lock, &until);
    end_if_stopped_in_line(request);
  }
  const bool done = request->done;
  pthread_mutex_unlock(&request->lock);
  return done;
}

void fp8d_cancel(fp8d_request *request) { request->cancelled = true; }

fp8d_status fp8d_wait(fp8d_request *request, fp8d_error *error) {
  if (!request) return fp8_fail(error, FP8D_INVALID, "the request is NULL");
  while (!fp8d_poll(request, INT32_MAX)) continue;
  const fp8d_status status = request->error.status;
  if (status && error) *error = request->error;
  let_go(request);
  return status;
}
