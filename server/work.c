/* Steps pass from any thread to the loop, and from there to libuv's pool and back. */
#include <stdlib.h>

#include "server/service_internal.h"

void server_service_post(server_service *service, server_work *work) {
  work->service = service;
  work->next = NULL;
  /* The wake-up is sent under the lock, or the service might be closed before it. */
  pthread_mutex_lock(&service->lock);
  if (!service->posted) uv_async_send(&service->wake);
  *service->last_posted = work;
  service->last_posted = &work->next;
  service->work_count++;
  pthread_mutex_unlock(&service->lock);
}

static void count_done(server_service *service) {
  pthread_mutex_lock(&service->lock);
  service->work_count--;
  pthread_mutex_unlock(&service->lock);
}

/* A copy of what libuv needs after `on_pool`, which is free to discard a work item without
 * `on_loop`. */
typedef struct pooled {
  uv_work_t request;
  server_service *service;
  server_work *work;
  void (*on_loop)(server_work *work);
} pooled;

static void finish(server_service *service, server_work *work, void (*on_loop)(server_work *work)) {
  if (on_loop) on_loop(work);
  count_done(service);
}

static void run_on_pool(uv_work_t *request) {
  server_work *work = ((pooled *)request)->work;
  work->on_pool(work);
}

static void after_work(uv_work_t *request, int status) {
  (void)status;
  const pooled done = *(pooled *)request;
  free(request);
  finish(done.service, done.work, done.on_loop);
}

static void start(server_service *service, server_work *work) {
  void (*const on_loop)(server_work * work) = work->on_loop;
  pooled *queued = work->on_pool ? malloc(sizeof *queued) : NULL;
  if (queued) {
    *queued = (pooled){.service = service, .work = work, .on_loop = on_loop};
    uv_queue_work(service->loop, &queued->request, run_on_pool, after_work);
    return;
  }
  if (work->on_pool) work->on_pool(work);
  finish(service, work, on_loop);
}

void server_work_start_posted(uv_async_t *wake) {
  server_service *service = wake->data;
  pthread_mutex_lock(&service->lock);
  server_work *work = service->posted;
  service->posted = NULL;
  service->last_posted = &service->posted;
  pthread_mutex_unlock(&service->lock);
  for (server_work *next; work; work = next) {
    next = work->next;
    start(service, work);
  }
}

void server_work_finish_all(server_service *service) {
  for (;;) {
    pthread_mutex_lock(&service->lock);
    const size_t left = service->work_count;
    pthread_mutex_unlock(&service->lock);
    if (!left) return;
    uv_run(service->loop, UV_RUN_ONCE);
  }
}
