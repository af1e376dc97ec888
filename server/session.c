/* Tenants' accounts. A budget is two neighbours in SERVER_LIMITS: the daemon's, then a tenant's. */
#include <inttypes.h>
#include <search.h>
#include <stdlib.h>

#include "core/inline.h"
#include "server/log.h"
#include "server/service_internal.h"

/* A tenant may hold this many times the memory that it leaves free, of resident state and again in
 * flight. So one that is alone can have most of it, the largest is refused first, and what
 * is freed goes to the smaller ones. */
enum { SHARE_OF_FREE = 6 };

typedef struct server_account {
  const char *tenant;
  int64_t used[SERVER_LIMIT_COUNT];
} server_account;

static int compare_tenants(const void *a, const void *b) {
  return strcmp(((const server_account *)a)->tenant, ((const server_account *)b)->tenant);
}

/* The functions up to `give` need the service's lock. */
static server_account *find_account(server_service *service, const char *tenant) {
  server_account **found = tfind(&(server_account){tenant}, &service->accounts, compare_tenants);
  if (found) return *found;
  const size_t size = strlen(tenant) + 1;
  server_account *account = calloc(1, sizeof *account + size);
  if (!account) return NULL;
  account->tenant = memcpy(account + 1, tenant, size);
  if (!tsearch(account, &service->accounts, compare_tenants)) {
    free(account);
    return NULL;
  }
  service->counters.tenants++;
  return account;
}

static void drop_if_unused(server_service *service, server_account *account) {
  if (account->used[SERVER_LIMIT_CONNECTIONS]) return;
  tdelete(account, &service->accounts, compare_tenants);
  service->counters.tenants--;
  free(account);
}

/* `room` is what this kind of use may have at most. */
static fp8d_status take_memory(server_service *service, int64_t held, int64_t more, int64_t room,
                               fp8d_error *error) {
  const int64_t limit = service->options->limits[SERVER_LIMIT_MEMORY];
  int64_t *used = &service->counters.used[SERVER_LIMIT_MEMORY];
  const int64_t left = limit - *used - more;
  /* Restored state has had its share before, in whatever order it comes back. */
  const bool is_fair = !service->ledger || (more <= room && (held + more) / SHARE_OF_FREE <= left);
  if (left >= 0 && is_fair) {
    *used += more;
    return FP8D_OK;
  }
  if (more > room)
    return fp8_fail(error, FP8D_LIMIT,
                    "%" PRId64 " more bytes do not fit: the tenants' resident state takes %" PRId64
                    " bytes, and may take seven eighths of %" PRId64 " (--max-memory)",
                    more, service->resident_memory, limit);
  return fp8_fail(error, FP8D_LIMIT,
                  "%" PRId64 " more bytes beside %" PRId64 " are past this tenant's share of the "
                  "daemon's limit of %" PRId64 " bytes of host memory, of which %" PRId64
                  " are in use (--max-memory)",
                  more, held, limit, *used);
}

static fp8d_status take(server_session *session, server_limit budget, uint64_t amount,
                        fp8d_error *error) {
  const server_options *options = session->service->options;
  int64_t *by_all = &session->service->counters.used[budget];
  int64_t *by_tenant = &session->account->used[budget];
  const int64_t left_to_all = options->limits[budget] - *by_all;
  const int64_t left_to_tenant = options->limits[budget + 1] - *by_tenant;
  if (amount > (uint64_t)fp8_min(left_to_all, left_to_tenant))
    return server_refuse_past(options, budget + (left_to_tenant < left_to_all), error);
  if (budget == SERVER_LIMIT_IN_FLIGHT)
    FP8_TRY(take_memory(session->service, *by_tenant, (int64_t)amount, INT64_MAX, error));
  *by_all += (int64_t)amount;
  *by_tenant += (int64_t)amount;
  return FP8D_OK;
}

static void give(server_session *session, server_limit budget, uint64_t amount) {
  int64_t *used = session->service->counters.used;
  used[budget] -= (int64_t)amount;
  if (budget == SERVER_LIMIT_IN_FLIGHT) used[SERVER_LIMIT_MEMORY] -= (int64_t)amount;
  session->account->used[budget] -= (int64_t)amount;
}

/* An eighth stays for requests, or a full daemon could not even be asked to free something. */
fp8d_status server_session_take_resident(void *context, int64_t held, int64_t more,
                                         fp8d_error *error) {
  server_service *service = context;
  const int64_t most = service->options->limits[SERVER_LIMIT_MEMORY] / 8 * 7;
  fp8d_status status = FP8D_OK;
  pthread_mutex_lock(&service->lock);
  if (more > 0)
    status = take_memory(service, held, more, most - service->resident_memory, error);
  else
    service->counters.used[SERVER_LIMIT_MEMORY] += more;
  if (!status) service->resident_memory += more;
  pthread_mutex_unlock(&service->lock);
  return status;
}

fp8d_status server_session_check_room(server_session *session, uint64_t bytes_in_flight,
                                      fp8d_error *error) {
  pthread_mutex_lock(&session->service->lock);
  const fp8d_status status = take(session, SERVER_LIMIT_IN_FLIGHT, bytes_in_flight, error);
  if (!status) give(session, SERVER_LIMIT_IN_FLIGHT, bytes_in_flight);
  pthread_mutex_unlock(&session->service->lock);
  return status;
}

fp8d_status server_session_check_spare(server_session *session, server_limit budget,
                                       uint64_t amount, fp8d_error *error) {
  const int64_t *limits = session->service->options->limits;
  pthread_mutex_lock(&session->service->lock);
  const int64_t left = fp8_min(limits[budget] / 4 - session->service->counters.used[budget],
                               limits[budget + 1] / 4 - session->account->used[budget]);
  pthread_mutex_unlock(&session->service->lock);
  if (left >= 0 && amount <= (uint64_t)left) return FP8D_OK;
  return fp8_fail(error, FP8D_LIMIT, "the daemon has no room for a spare region");
}

fp8d_status server_session_take(server_session *session, server_limit budget, uint64_t amount,
                                fp8d_error *error) {
  pthread_mutex_lock(&session->service->lock);
  const fp8d_status status = take(session, budget, amount, error);
  pthread_mutex_unlock(&session->service->lock);
  return status;
}

void server_session_give(server_session *session, server_limit budget, uint64_t amount) {
  if (!amount) return;
  pthread_mutex_lock(&session->service->lock);
  give(session, budget, amount);
  pthread_mutex_unlock(&session->service->lock);
}

static fp8d_status join_account(server_session *session, const char *tenant, fp8d_error *error) {
  server_service *service = session->service;
  pthread_mutex_lock(&service->lock);
  session->account = find_account(service, tenant);
  const fp8d_status status =
      session->account ? take(session, SERVER_LIMIT_CONNECTIONS, 1, error) : fp8_fail_memory(error);
  if (status == FP8D_OK)
    session->tenant = session->account->tenant;
  else if (session->account)
    drop_if_unused(service, session->account);
  pthread_mutex_unlock(&service->lock);
  return status;
}

static void leave_account(server_session *session) {
  pthread_mutex_lock(&session->service->lock);
  give(session, SERVER_LIMIT_CONNECTIONS, 1);
  drop_if_unused(session->service, session->account);
  pthread_mutex_unlock(&session->service->lock);
}

static fp8d_status open_session(server_session *session, const char *tenant, fp8d_error *error) {
  FP8_TRY(server_service_health(session->service, error));
  FP8_TRY(join_account(session, tenant, error));
  const fp8d_status status =
      engine_link_open(session->service->engine, tenant, &session->link, error);
  if (status != FP8D_OK) leave_account(session);
  return status;
}

fp8d_status server_session_open(server_service *service, const char *tenant, server_via via,
                                server_session *session, fp8d_error *error) {
  *session = (server_session){.service = service, .via = via};
  fp8d_error failure;
  const fp8d_status status = open_session(session, tenant, &failure);
  if (status == FP8D_OK) {
    SERVER_LOG(DEBUG, "connected", "tenant", tenant, "transport", server_via_name(via));
    return FP8D_OK;
  }
  /* gRPC logs and counts all its refusals in one place, with the peer's address. */
  if (via == SERVER_VIA_LOCAL) {
    SERVER_LOG(WARNING, "connection_refused", "tenant", tenant, "reason", failure.message);
    server_service_count(service, via, status, 0, 0);
  }
  if (error) *error = failure;
  return status;
}

void server_session_close(server_session *session) {
  SERVER_LOG(DEBUG, "disconnected", "tenant", session->tenant);
  server_ledger_leave(session->service->ledger, &session->standing);
  engine_link_close(session->link);
  leave_account(session);
}
