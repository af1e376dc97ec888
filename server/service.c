#include <stdlib.h>
#include <unistd.h>

#include "server/log.h"
#include "server/pool.h"
#include "server/service_internal.h"
#include "server/snapshot.h"

enum { TIDY_MS = 1000 };

static void tell_owner(fp8_chore *chore) { chore->service->on_fault(chore->service->context); }

static void on_engine_fault(void *context, const fp8d_error *error) {
  fp8_service *service = context;
  FP8_LOG(ERROR, "device_lost", "reason", error->message);
  service->fault = *error;
  service->faulted = true;
  service->fault_chore = (fp8_chore){.on_loop = tell_owner};
  fp8_service_post(service, &service->fault_chore);
}

/* "max-in-flight" gives "in_flight". */
static void set_by_limit(json_t *object, fp8_limit limit, int64_t value) {
  char key[32];
  snprintf(key, sizeof key, "%s", fp8_limit_info_of(limit)->option + strlen("max-"));
  for (char *dash; (dash = strchr(key, '-'));) *dash = '_';
  json_object_set_new(object, key, json_integer(value));
}

static void add_status(void *context, json_t *status) {
  fp8_service *service = context;
  pthread_mutex_lock(&service->lock);
  const fp8_service_counters counters = service->counters;
  json_t *addresses = json_deep_copy(service->addresses);
  pthread_mutex_unlock(&service->lock);

  json_t *limits = json_object();
  for (fp8_limit limit = 0; limit < FP8_LIMIT_COUNT; limit++)
    set_by_limit(limits, limit, service->options->limits[limit]);
  json_t *used = json_object();
  for (fp8_limit budget = FP8_LIMIT_CONNECTIONS; budget <= FP8_LIMIT_IN_FLIGHT; budget += 2)
    set_by_limit(used, budget, counters.used[budget]);
  json_object_set_new(status, "daemon",
                      json_pack("{si so sI so so}", "pid", (int)getpid(), "addresses", addresses,
                                "tenants", (json_int_t)counters.tenants, "used", used, "limits",
                                limits));
}

static void tidy(uv_timer_t *timer) {
  fp8_service *service = timer->data;
  fp8_pool_tidy(service->pool);
}

static void free_service(fp8_service *service) {
  fp8_batch_pool_free(service->pool);
  json_decref(service->addresses);
  pthread_mutex_destroy(&service->lock);
  free(service);
}

static fp8d_status write_snapshot(void *context, const char *tenant, fp8d_error *error) {
  const fp8_service *service = context;
  return fp8_snapshot_write(service->engine, service->options->state_dir, tenant, error);
}

static fp8d_status open_engine(fp8_service *service, fp8d_error *error) {
  const fp8_options *options = service->options;
  const fp8_engine_options engine = {.device = options->device,
                                     .threads = options->threads,
                                     .route = options->route,
                                     .resident_limit = options->limits[FP8_LIMIT_RESIDENT],
                                     .scratch_limit = options->limits[FP8_LIMIT_SCRATCH],
                                     .on_fault = on_engine_fault,
                                     .on_status = add_status,
                                     .on_snapshot = options->state_dir ? write_snapshot : NULL,
                                     .context = service};
  return fp8_engine_open(&engine, &service->engine, error);
}

fp8d_status fp8_service_open(const fp8_options *options, uv_loop_t *loop,
                             void (*on_fault)(void *context), void *context, fp8_service **opened,
                             fp8d_error *error) {
  fp8_service *service = malloc(sizeof *service);
  if (!service) return fp8_fail_memory(error);
  *service = (fp8_service){.options = options,
                           .pool = fp8_batch_pool_new(service),
                           .on_fault = on_fault,
                           .context = context,
                           .loop = loop,
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .last_posted = &service->posted,
                           .addresses = json_array()};
  if (!service->pool || !service->addresses ||
      uv_async_init(loop, &service->wake, fp8_start_posted_chores) != 0) {
    free_service(service);
    return fp8_fail_memory(error);
  }
  uv_timer_init(loop, &service->tidy);
  uv_timer_start(&service->tidy, tidy, TIDY_MS, TIDY_MS);
  service->wake.data = service->tidy.data = service;
  service->open_handles = 2;
  const fp8d_status status = open_engine(service, error);
  if (status == FP8D_OK)
    *opened = service;
  else
    fp8_service_close(service);
  return status;
}

static void count_closed(uv_handle_t *handle) { ((fp8_service *)handle->data)->open_handles--; }

void fp8_service_close(fp8_service *service) {
  uv_close((uv_handle_t *)&service->tidy, count_closed);
  fp8_finish_chores(service);
  if (service->engine) fp8_engine_close(service->engine);
  fp8_finish_chores(service);
  uv_close((uv_handle_t *)&service->wake, count_closed);
  while (service->open_handles) uv_run(service->loop, UV_RUN_NOWAIT);
  free_service(service);
}

const fp8_options *fp8_service_options(const fp8_service *service) { return service->options; }
fp8_engine *fp8_service_engine(const fp8_service *service) { return service->engine; }
struct fp8_pool *fp8_service_pool(fp8_service *service) {
  return service->pool;
}

void fp8_service_drain(fp8_service *service) { service->draining = true; }

fp8d_status fp8_service_health(fp8_service *service, fp8d_error *error) {
  if (service->faulted)
    return fp8_fail(error, FP8D_DEVICE_FAULT, "the daemon has lost its GPU: %s",
                    service->fault.message);
  if (service->draining) return fp8_fail(error, FP8D_UNAVAILABLE, "the daemon is stopping");
  return FP8D_OK;
}

void fp8_service_add_address(fp8_service *service, const char *address) {
  char text[512];
  pthread_mutex_lock(&service->lock);
  json_array_append_new(service->addresses, json_string(fp8_escape(text, sizeof text, address)));
  pthread_mutex_unlock(&service->lock);
}

void fp8_service_count(fp8_service *service, fp8_via via, fp8d_status status, uint64_t received,
                       uint64_t sent) {
  pthread_mutex_lock(&service->lock);
  service->counters.requests[via][status < FP8_STATUS_COUNT ? status : FP8D_INTERNAL]++;
  service->counters.received[via] += received;
  service->counters.sent[via] += sent;
  pthread_mutex_unlock(&service->lock);
}

void fp8_service_read_counters(fp8_service *service, fp8_service_counters *counters) {
  pthread_mutex_lock(&service->lock);
  *counters = service->counters;
  pthread_mutex_unlock(&service->lock);
}
