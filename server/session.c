/* Tenants' accounts. A budget is two neighbours in SERVER_LIMITS: the daemon's, then a tenant's. */
#include <stdlib.h>

#include "core/inline.h"
#include "server/log.h"
#include "server/service_internal.h"

typedef struct server_account {
  struct server_account *next;
  int64_t used[SERVER_LIMIT_COUNT];
  char tenant[];
} server_account;

/* The functions up to `give` need the service's lock. */
static server_account *find_account(server_service *service, const char *tenant) {
  server_account *account = service->accounts;
  while (account && strcmp(account->tenant, tenant) != 0) account = account->next;
  if (account) return account;
  const size_t size = strlen(tenant) + 1;
  account = calloc(1, sizeof *account + size);
  if (!account) return NULL;
  memcpy(account->tenant, tenant, size);
  account->next = service->accounts;
  service->accounts = account;
  service->counters.tenants++;
  return account;
}

static void drop_if_unused(server_service *service, server_account *account) {
  if (account->used[SERVER_LIMIT_CONNECTIONS]) return;
  server_account **place = &service->accounts;
  while (*place != account) place = &(*place)->next;
  *place = account->next;
  service->counters.tenants--;
  free(account);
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
  *by_all += (int64_t)amount;
  *by_tenant += (int64_t)amount;
  return FP8D_OK;
}

static void give(server_session *session, server_limit budget, uint64_t amount) {
  session->service->counters.used[budget] -= (int64_t)amount;
  session->account->used[budget] -= (int64_t)amount;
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
  engine_link_close(session->link);
  leave_account(session);
}
