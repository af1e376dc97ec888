/* Asynchronous calls: each client's worker thread runs them when their turn comes. */
#include <stdatomic.h>
#include <stdlib.h>

#include "client/lib/client.h"

struct fp8d_request {
  fp8_waiter waiter;
  fp8_arena arena;
  fp8_call call;
  char **report;
  int (*interrupted)(void *context); /* the caller's */
  void *context;
  atomic_bool cancelled;

  /* Its own lock, since it may outlive the client. */
  pthread_mutex_t lock;
  pthread_cond_t finished;
  bool done;
  fp8d_error error;
};

static int is_interrupted(void *context) {
  fp8d_request *request = context;
  return request->cancelled || (request->interrupted && request->interrupted(request->context));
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
    request->error.status = fp8_call_run(client, &request->call, request->report, &request->error);
    fp8_turn_end(client, &request->waiter);
    pthread_mutex_lock(&request->lock);
    request->done = true;
    pthread_cond_broadcast(&request->finished);
    pthread_mutex_unlock(&request->lock);
    pthread_mutex_lock(&client->lock);
  }
  pthread_mutex_unlock(&client->lock);
  return NULL;
}

static fp8d_status enqueue(fp8d_client *client, fp8d_request *request, fp8d_error *error) {
  fp8d_status status = FP8D_OK;
  pthread_mutex_lock(&client->lock);
  if (!client->has_worker)
    status = fp8_thread_start(&client->worker, serve_requests, client, error);
  if (!status) {
    client->has_worker = true;
    fp8_line_join(client, &request->waiter);
    pthread_cond_broadcast(&client->moved);
  }
  pthread_mutex_unlock(&client->lock);
  return status;
}

static fp8d_status prepare(fp8d_client *client, const fp8d_op *ops, size_t count,
                           const fp8d_call_options *options, fp8d_request *request,
                           fp8d_error *error) {
  fp8_call *call = &request->call;
  FP8_TRY(fp8_call_begin(call, options, &request->report, error));
  FP8_TRY(fp8_call_set_ops(call, client, ops, count, &request->arena, error));
  call->ops = fp8_ops_copy(call->ops, count, &request->arena);
  if (!call->ops) return fp8_fail_memory(error);
  request->interrupted = call->interrupted;
  request->context = call->context;
  call->interrupted = is_interrupted;
  call->context = request;
  request->waiter.request = request;
  return FP8D_OK;
}

static void free_request(fp8d_request *request) {
  fp8_arena_free(&request->arena);
  pthread_cond_destroy(&request->finished);
  pthread_mutex_destroy(&request->lock);
  free(request);
}

fp8d_status fp8d_submit(fp8d_client *client, const fp8d_op *ops, size_t count,
                        const fp8d_call_options *options, fp8d_request **request,
                        fp8d_error *error) {
  if (!request) return fp8_fail(error, FP8D_INVALID, "there is no place for the request");
  *request = NULL;
  FP8_TRY(fp8_client_check(client, error));
  fp8d_request *made = calloc(1, sizeof *made);
  if (!made) return fp8_fail_memory(error);
  pthread_mutex_init(&made->lock, NULL);
  fp8_condition_init(&made->finished);
  fp8d_status status = prepare(client, ops, count, options, made, error);
  if (!status) status = enqueue(client, made, error);
  if (status)
    free_request(made);
  else
    *request = made;
  return status;
}

int fp8d_poll(fp8d_request *request, int64_t timeout_ms) {
  const int64_t wait_ns = fp8_min(fp8_max(timeout_ms, 0), INT32_MAX) * 1000000;
  const struct timespec until = fp8_timespec(fp8_now_ns() + wait_ns);
  pthread_mutex_lock(&request->lock);
  while (!request->done && wait_ns &&
         pthread_cond_timedwait(&request->finished, &request->lock, &until) == 0)
    continue;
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
  free_request(request);
  return status;
}
