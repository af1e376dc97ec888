/* What the daemon's transports share: the engine, tenants' budgets and the way to other threads.
 * All of it is safe from any thread, so a transport may serve calls on threads of its own. */
#pragma once

#include <uv.h>

#include "engine/engine.h"
#include "proto/codec.h"
#include "server/ledger.h"
#include "server/options.h"

typedef struct server_service server_service;

/* These two run on the loop's thread. Opening restores the state. `on_fault` is called there, once,
 * if the GPU is lost. */
fp8d_status server_service_open(const server_options *options, uv_loop_t *loop,
                                void (*on_fault)(void *context), void *context,
                                server_service **opened, fp8d_error *error);
/* All sessions must be closed. It runs the loop until the work items are done. */
void server_service_close(server_service *service);

const server_options *server_service_options(const server_service *service);
engine_instance *server_service_engine(const server_service *service);
server_ledger *server_service_ledger(const server_service *service);

/* From here on, new sessions and batches are refused as FP8D_UNAVAILABLE; admitted ones finish. */
void server_service_drain(server_service *service);
/* FP8D_OK unless the service drains or has lost its GPU. */
fp8d_status server_service_health(server_service *service, fp8d_error *error);

/* What probes are told: the same, but also false while the process is out of descriptors. */
bool server_service_is_serving(server_service *service);

/* For a fault that the engine has not met. Only the first counts. */
void server_service_lose_gpu(server_service *service, const fp8d_error *error);

/* Adds an address to those that a status report lists. */
void server_service_add_address(server_service *service, const char *address);

/* ---- Work ------------------------------------------------------------------------------------ */

/* A step for another thread. Its owner keeps it until the last of its functions is called. */
typedef struct server_work {
  void (*on_pool)(struct server_work *work); /* on a pool thread, where it may block; or NULL */
  void (*on_loop)(struct server_work *work); /* then on the loop's thread; or NULL */
  void *context;

  struct server_work *next; /* the service's, as is what follows */
  server_service *service;
} server_work;

void server_service_post(server_service *service, server_work *work);

/* ---- Sessions -------------------------------------------------------------------------------- */

typedef enum server_via { SERVER_VIA_LOCAL, SERVER_VIA_GRPC, SERVER_VIA_COUNT } server_via;

static inline const char *server_via_name(server_via via) {
  return via == SERVER_VIA_LOCAL ? "local" : "grpc";
}

/* One link of one tenant: a local connection, a gRPC stream or a unary call. */
typedef struct server_session {
  server_service *service;
  struct server_account *account;
  const char *tenant;
  engine_link *link;
  server_via via;
  server_standing standing;
} server_session;

/* Counts against the limits on connections. `tenant` is copied. By custom it is "uid:N",
 * "cert:NAME", "token:NAME" or "anonymous". */
fp8d_status server_session_open(server_service *service, const char *tenant, server_via via,
                                server_session *session, fp8d_error *error);
/* Its batches must be freed, and all that it took given back. */
void server_session_close(server_session *session);

/* Takes from the daemon's and the tenant's budget, or refuses at once. `budget` is
 * SERVER_LIMIT_IN_FLIGHT, SERVER_LIMIT_REGIONS or SERVER_LIMIT_SHARED. */
fp8d_status server_session_take(server_session *session, server_limit budget, uint64_t amount,
                                fp8d_error *error);
/* Refuses if that much more would take the use of `budget` past a quarter of a limit. */
fp8d_status server_session_check_spare(server_session *session, server_limit budget,
                                       uint64_t amount, fp8d_error *error);
/* Whether it could take that much now. */
fp8d_status server_session_check_room(server_session *session, uint64_t bytes_in_flight,
                                      fp8d_error *error);
void server_session_give(server_session *session, server_limit budget, uint64_t amount);

/* ---- Counters -------------------------------------------------------------------------------- */

#define SERVER_STATUS_COUNT (FP8D_STATE_LOST + 1)

typedef struct server_service_counters {
  uint64_t requests[SERVER_VIA_COUNT][SERVER_STATUS_COUNT];
  uint64_t received[SERVER_VIA_COUNT], sent[SERVER_VIA_COUNT]; /* tensor bytes in messages */
  uint64_t detours[PROTO_DETOUR_COUNT]; /* calls whose device tensors went through the host */
  int64_t used[SERVER_LIMIT_COUNT];     /* of the daemon-wide budgets */
  int64_t tenants;                      /* with a session */
} server_service_counters;

/* Counts a request that has ended. server_batch_free does it for batches. */
void server_service_count(server_service *service, server_via via, fp8d_status status,
                          uint64_t received, uint64_t sent);
void server_service_count_detour(server_service *service, Fp8d__V1__Detour reason);
/* As "other_gpu". */
const char *server_detour_name(Fp8d__V1__Detour reason);
void server_service_read_counters(server_service *service, server_service_counters *counters);

/* The service's caches, for server/batch.c. */
struct server_pool *server_service_pool(server_service *service);
