#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "server/log.h"
#include "server/pool.h"
#include "server/service_internal.h"

enum { TIDY_MS = 1000, TICK_MS = 200 };

static void tell_owner(server_work *work) { work->service->on_fault(work->service->context); }

void server_service_lose_gpu(server_service *service, const fp8d_error *error) {
  if (atomic_exchange(&service->is_losing_gpu, true)) return;
  SERVER_LOG(ERROR, "device_lost", "reason", error->message);
  service->fault = *error;
  service->faulted = true;
  service->fault_work = (server_work){.on_loop = tell_owner};
  server_service_post(service, &service->fault_work);
}

static void on_engine_fault(void *service, const fp8d_error *error) {
  server_service_lose_gpu(service, error);
}

const char *server_detour_name(Fp8d__V1__Detour reason) {
  static const char *const names[PROTO_DETOUR_COUNT] = {
      [FP8D__V1__DETOUR__DETOUR_NOT_SHAREABLE] = "not_shareable",
      [FP8D__V1__DETOUR__DETOUR_OTHER_GPU] = "other_gpu",
      [FP8D__V1__DETOUR__DETOUR_NO_GPU] = "no_gpu",
      [FP8D__V1__DETOUR__DETOUR_IPC_REFUSED] = "ipc_refused",
      [FP8D__V1__DETOUR__DETOUR_LIMIT] = "limit",
      [FP8D__V1__DETOUR__DETOUR_GRPC] = "grpc"};
  return names[reason];
}

/* "max-in-flight" gives "in_flight". */
static void set_by_limit(json_t *object, server_limit limit, int64_t value) {
  char key[32];
  snprintf(key, sizeof key, "%s", server_limit_info_of(limit)->option + strlen("max-"));
  for (char *dash; (dash = strchr(key, '-'));) *dash = '_';
  json_object_set_new(object, key, json_integer(value));
}

static void add_status(void *context, json_t *status) {
  server_service *service = context;
  pthread_mutex_lock(&service->lock);
  const server_service_counters counters = service->counters;
  json_t *addresses = json_deep_copy(service->addresses);
  pthread_mutex_unlock(&service->lock);

  json_t *limits = json_object();
  for (server_limit limit = 0; limit < SERVER_LIMIT_COUNT; limit++)
    set_by_limit(limits, limit, service->options->limits[limit]);
  json_t *used = json_object();
  for (server_limit budget = SERVER_LIMIT_CONNECTIONS; budget <= SERVER_LIMIT_IN_FLIGHT;
       budget += 2)
    set_by_limit(used, budget, counters.used[budget]);
  set_by_limit(used, SERVER_LIMIT_MEMORY, counters.used[SERVER_LIMIT_MEMORY]);
  const char *tenant = json_string_value(json_object_get(status, "tenant"));
  json_t *detours = json_object();
  for (Fp8d__V1__Detour reason = 1; reason < PROTO_DETOUR_COUNT; reason++)
    json_object_set_new(detours, server_detour_name(reason),
                        json_integer((json_int_t)counters.detours[reason]));
  json_object_set_new(status, "daemon",
                      json_pack("{si so sI so so so so?}", "pid", (int)getpid(), "addresses",
                                addresses, "tenants", (json_int_t)counters.tenants, "used", used,
                                "limits", limits, "through_host", detours, "state",
                                server_ledger_status(service->ledger, tenant)));
}

static void tidy(uv_timer_t *timer) {
  server_service *service = timer->data;
  server_pool_tidy(service->pool);
}

static void check_descriptors(server_service *service) {
  const int spare = eventfd(0, EFD_CLOEXEC);
  if (spare >= 0) close(spare);
  if (atomic_exchange(&service->lacks_descriptors, spare < 0) == (spare < 0)) return;
  if (spare < 0)
    SERVER_LOG(ERROR, "out_of_descriptors", "reason", "no client can connect until some leave");
  else
    SERVER_LOG(INFO, "accepting_again", "reason", "descriptors are free again");
}

static void tick(uv_timer_t *timer) {
  server_service *service = timer->data;
  check_descriptors(service);
  engine_check_pauses(service->engine);
  server_ledger_tick(service->ledger, server_service_health(service, NULL) == FP8D_OK);
}

static void free_service(server_service *service) {
  server_batch_pool_free(service->pool);
  json_decref(service->addresses);
  pthread_mutex_destroy(&service->lock);
  free(service);
}

static fp8d_status write_snapshot(void *context, const char *tenant, fp8d_error *error) {
  const server_service *service = context;
  return server_ledger_save(service->ledger, tenant, error);
}

static fp8d_status open_engine(server_service *service, fp8d_error *error) {
  const server_options *options = service->options;
  const engine_options engine = {
      .device = options->device,
      .threads = options->threads,
      .route = options->route,
      .resident = {options->limits[SERVER_LIMIT_RESIDENT], server_session_take_resident, service},
      .scratch_limit = options->limits[SERVER_LIMIT_SCRATCH],
      .on_fault = on_engine_fault,
      .on_status = add_status,
      .on_snapshot = options->state_dir ? write_snapshot : NULL,
      .context = service};
  FP8_TRY(engine_open(&engine, &service->engine, error));
  server_ledger *ledger;
  FP8_TRY(server_ledger_open(options, service->engine, &ledger, error));
  pthread_mutex_lock(&service->lock);
  service->ledger = ledger;
  pthread_mutex_unlock(&service->lock);
  uv_timer_start(&service->tick, tick, TICK_MS, TICK_MS);
  return FP8D_OK;
}

fp8d_status server_service_open(const server_options *options, uv_loop_t *loop,
                                void (*on_fault)(void *context), void *context,
                                server_service **opened, fp8d_error *error) {
  server_service *service = malloc(sizeof *service);
  if (!service) return fp8_fail_memory(error);
  *service =
      (server_service){.options = options,
                       .pool = server_batch_pool_new(service, options->limits[SERVER_LIMIT_MEMORY]),
                       .on_fault = on_fault,
                       .context = context,
                       .loop = loop,
                       .lock = PTHREAD_MUTEX_INITIALIZER,
                       .last_posted = &service->posted,
                       .addresses = json_array()};
  if (!service->pool || !service->addresses ||
      uv_async_init(loop, &service->wake, server_work_start_posted) != 0) {
    free_service(service);
    return fp8_fail_memory(error);
  }
  uv_timer_init(loop, &service->tidy);
  uv_timer_init(loop, &service->tick);
  uv_timer_start(&service->tidy, tidy, TIDY_MS, TIDY_MS);
  service->wake.data = service->tidy.data = service->tick.data = service;
  service->open_handles = 3;
  const fp8d_status status = open_engine(service, error);
  if (status == FP8D_OK)
    *opened = service;
  else
    server_service_close(service);
  return status;
}

static void count_closed(uv_handle_t *handle) { ((server_service *)handle->data)->open_handles--; }

void server_service_close(server_service *service) {
  uv_close((uv_handle_t *)&service->tidy, count_closed);
  uv_close((uv_handle_t *)&service->tick, count_closed);
  server_work_finish_all(service);
  if (service->ledger) server_ledger_close(service->ledger);
  if (service->engine) engine_close(service->engine);
  server_work_finish_all(service);
  uv_close((uv_handle_t *)&service->wake, count_closed);
  while (service->open_handles) uv_run(service->loop, UV_RUN_NOWAIT);
  free_service(service);
}

const server_options *server_service_options(const server_service *service) {
  return service->options;
}
engine_instance *server_service_engine(const server_service *service) { return service->engine; }
server_ledger *server_service_ledger(const server_service *service) { return service->ledger; }
struct server_pool *server_service_pool(server_service *service) {
  return service->pool;
}

void server_service_drain(server_service *service) { service->draining = true; }

fp8d_status server_service_health(server_service *service, fp8d_error *error) {
  if (service->faulted)
    return fp8_fail(error, FP8D_DEVICE_FAULT, "the daemon has lost its GPU: %s",
                    service->fault.message);
  if (service->draining) return fp8_fail(error, FP8D_UNAVAILABLE, "the daemon is stopping");
  return FP8D_OK;
}

bool server_service_is_serving(server_service *service) {
  return server_service_health(service, NULL) == FP8D_OK && !service->lacks_descriptors;
}

void server_service_add_address(server_service *service, const char *address) {
  char text[512];
  pthread_mutex_lock(&service->lock);
  json_array_append_new(service->addresses, json_string(fp8_escape(text, sizeof text, address)));
  pthread_mutex_unlock(&service->lock);
}

void server_service_count(server_service *service, server_via via, fp8d_status status,
                          uint64_t received, uint64_t sent) {
  pthread_mutex_lock(&service->lock);
  service->counters.requests[via][status < SERVER_STATUS_COUNT ? status : FP8D_INTERNAL]++;
  service->counters.received[via] += received;
  service->counters.sent[via] += sent;
  pthread_mutex_unlock(&service->lock);
}

void server_service_count_detour(server_service *service, Fp8d__V1__Detour reason) {
  pthread_mutex_lock(&service->lock);
  service->counters.detours[reason]++;
  pthread_mutex_unlock(&service->lock);
}

void server_service_read_counters(server_service *service, server_service_counters *counters) {
  pthread_mutex_lock(&service->lock);
  *counters = service->counters;
  pthread_mutex_unlock(&service->lock);
}
