/* What the daemon's transports share: the engine, tenants' budgets and the way to other threads.
 * All of it is safe from any thread, so a transport may serve calls on threads of its own. */
#pragma once

#include <uv.h>

#include "engine/engine.h"
#include "server/options.h"

typedef struct fp8_service fp8_service;

/* These two run on the loop's thread. `on_fault` is called there, once, if the GPU is lost. */
fp8d_status fp8_service_open(const fp8_options *options, uv_loop_t *loop,
                             void (*on_fault)(void *context), void *context, fp8_service **opened,
                             fp8d_error *error);
/* All sessions must be closed. It runs the loop until the chores are done. */
void fp8_service_close(fp8_service *service);

const fp8_options *fp8_service_options(const fp8_service *service);
fp8_engine *fp8_service_engine(const fp8_service *service);

/* From here on, new sessions and batches are refused as FP8D_UNAVAILABLE; admitted ones finish. */
void fp8_service_drain(fp8_service *service);
/* FP8D_OK unless the service drains or has lost its GPU. */
fp8d_status fp8_service_health(fp8_service *service, fp8d_error *error);

/* Adds an address to those that a status report lists. */
void fp8_service_add_address(fp8_service *service, const char *address);

/* ---- Chores ---------------------------------------------------------------------------------- */

/* A step for another thread. Its owner keeps it until the last of its functions is called. */
typedef struct fp8_chore {
  void (*work)(struct fp8_chore *chore);    /* on a pool thread, where it may block; or NULL */
  void (*on_loop)(struct fp8_chore *chore); /* then on the loop's thread; or NULL */
  void *context;

  struct fp8_chore *next; /* the service's, as is what follows */
  fp8_service *service;
} fp8_chore;

void fp8_service_post(fp8_service *service, fp8_chore *chore);

/* ---- Sessions -------------------------------------------------------------------------------- */

typedef enum fp8_via { FP8_VIA_LOCAL, FP8_VIA_GRPC, FP8_VIA_COUNT } fp8_via;

static inline const char *fp8_via_name(fp8_via via) {
  return via == FP8_VIA_LOCAL ? "local" : "grpc";
}

/* One link of one tenant: a local connection, a gRPC stream or a unary call. */
typedef struct fp8_session {
  fp8_service *service;
  struct fp8_account *account;
  const char *tenant;
  fp8_link *link;
  fp8_via via;
} fp8_session;

/* Counts against the limits on connections. `tenant` is copied. By custom it is "uid:N",
 * "cert:NAME", "token:NAME" or "anonymous". */
fp8d_status fp8_session_open(fp8_service *service, const char *tenant, fp8_via via,
                             fp8_session *session, fp8d_error *error);
/* Its batches must be freed, and all that it took given back. */
void fp8_session_close(fp8_session *session);

/* Takes from the daemon's and the tenant's budget, or refuses at once. `budget` is
 * FP8_LIMIT_IN_FLIGHT, FP8_LIMIT_REGIONS or FP8_LIMIT_SHARED. */
fp8d_status fp8_session_take(fp8_session *session, fp8_limit budget, uint64_t amount,
                             fp8d_error *error);
void fp8_session_give(fp8_session *session, fp8_limit budget, uint64_t amount);

/* ---- Counters -------------------------------------------------------------------------------- */

#define FP8_STATUS_COUNT (FP8D_INTERNAL + 1)

typedef struct fp8_service_counters {
  uint64_t requests[FP8_VIA_COUNT][FP8_STATUS_COUNT];
  uint64_t received[FP8_VIA_COUNT], sent[FP8_VIA_COUNT]; /* tensor bytes in messages */
  int64_t used[FP8_LIMIT_COUNT];                         /* of the daemon-wide budgets */
  int64_t tenants;                                       /* with a session */
} fp8_service_counters;

/* Counts a request that has ended. fp8_batch_free does it for batches. */
void fp8_service_count(fp8_service *service, fp8_via via, fp8d_status status, uint64_t received,
                       uint64_t sent);
void fp8_service_read_counters(fp8_service *service, fp8_service_counters *counters);

/* The service's caches, for server/batch.c. */
struct fp8_pool *fp8_service_pool(fp8_service *service);
