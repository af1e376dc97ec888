/* Steps pass from any thread to the loop, and from there to libuv's pool and back. */
#include <stdlib.h>

#include "server/service_internal.h"

void fp8_service_post(fp8_service *service, fp8_chore *chore) {
  chore->service = service;
  chore->next = NULL;
  /* The wake-up is sent under the lock, or the service might be closed before it. */
  pthread_mutex_lock(&service->lock);
  if (!service->posted) uv_async_send(&service->wake);
  *service->last_posted = chore;
  service->last_posted = &chore->next;
  service->chores++;
  pthread_mutex_unlock(&service->lock);
}

static void count_done(fp8_service *service) {
  pthread_mutex_lock(&service->lock);
  service->chores--;
  pthread_mutex_unlock(&service->lock);
}

/* A copy of what libuv needs after `work`, which is free to discard a chore without `on_loop`. */
typedef struct pooled {
  uv_work_t request;
  fp8_service *service;
  fp8_chore *chore;
  void (*on_loop)(fp8_chore *chore);
} pooled;

static void finish(fp8_service *service, fp8_chore *chore, void (*on_loop)(fp8_chore *chore)) {
  if (on_loop) on_loop(chore);
  count_done(service);
}

static void work(uv_work_t *request) {
  fp8_chore *chore = ((pooled *)request)->chore;
  chore->work(chore);
}

static void after_work(uv_work_t *request, int status) {
  (void)status;
  const pooled done = *(pooled *)request;
  free(request);
  finish(done.service, done.chore, done.on_loop);
}

static void start(fp8_service *service, fp8_chore *chore) {
  void (*const on_loop)(fp8_chore * chore) = chore->on_loop;
  pooled *queued = chore->work ? malloc(sizeof *queued) : NULL;
  if (queued) {
    *queued = (pooled){.service = service, .chore = chore, .on_loop = on_loop};
    uv_queue_work(service->loop, &queued->request, work, after_work);
    return;
  }
  if (chore->work) chore->work(chore);
  finish(service, chore, on_loop);
}

void fp8_start_posted_chores(uv_async_t *wake) {
  fp8_service *service = wake->data;
  pthread_mutex_lock(&service->lock);
  fp8_chore *chore = service->posted;
  service->posted = NULL;
  service->last_posted = &service->posted;
  pthread_mutex_unlock(&service->lock);
  for (fp8_chore *next; chore; chore = next) {
    next = chore->next;
    start(service, chore);
  }
}

void fp8_finish_chores(fp8_service *service) {
  for (;;) {
    pthread_mutex_lock(&service->lock);
    const size_t left = service->chores;
    pthread_mutex_unlock(&service->lock);
    if (!left) return;
    uv_run(service->loop, UV_RUN_ONCE);
  }
}
