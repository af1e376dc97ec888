/* The plans that one link keeps. The table belongs to the thread that reads the link's requests; a
 * plan may be let go from any. Its memory counts as in flight for as long as it is kept. */
#pragma once

#include <stdatomic.h>

#include "proto/codec.h"
#include "server/service.h"

/* The regions that some tensors lie in. A number may come more than once. */
typedef struct server_region_use {
  uint32_t number;
  const struct server_region_use *next;
} server_region_use;

bool server_uses_region(const server_region_use *uses, uint32_t number);

typedef struct server_plan {
  atomic_int holders; /* the table, and its runs */
  server_session *session;
  atomic_ullong taken; /* of the session's budget */
  engine_plan *compiled;

  fp8_arena arena; /* holds all that follows */
  proto_decoded decoded;
  fp8_batch_summary summary;
  const server_region_use *regions;
  char *memory; /* where its operations find the bytes that travel */
  size_t memory_size;
} server_plan;

/* Zeroed, it has none. */
typedef struct server_plans {
  server_plan *by_number[PROTO_MAX_PLANS + 1];
} server_plans;

/* Puts an empty plan under that number. The caller holds it too, as with the next function. */
fp8d_status server_plans_add(server_plans *plans, uint32_t number, server_session *session,
                             server_plan **plan, fp8d_error *error);
fp8d_status server_plans_find(server_plans *plans, uint32_t number, server_plan **plan,
                              fp8d_error *error);
void server_plan_let_go(server_plan *plan);

/* A number that has no plan is passed over. */
void server_plans_drop(server_plans *plans, uint32_t number);
void server_plans_drop_users_of(server_plans *plans, uint32_t region);
void server_plans_clear(server_plans *plans);
