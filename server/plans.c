#include "server/plans.h"

#include <inttypes.h>
#include <stdlib.h>

bool server_uses_region(const server_region_use *uses, uint32_t number) {
  while (uses && uses->number != number) uses = uses->next;
  return uses != NULL;
}

fp8d_status server_plans_add(server_plans *plans, uint32_t number, server_session *session,
                             server_plan **plan, fp8d_error *error) {
  if (number > PROTO_MAX_PLANS)
    return fp8_fail(error, FP8D_LIMIT, "plan %" PRIu32 " is past the limit of %d plans on a link",
                    number, PROTO_MAX_PLANS);
  server_plan *made = calloc(1, sizeof *made);
  if (made) made->compiled = engine_plan_new();
  if (!made || !made->compiled) {
    free(made);
    return fp8_fail_memory(error);
  }
  made->holders = 2;
  made->session = session;
  server_plans_drop(plans, number);
  *plan = plans->by_number[number] = made;
  return FP8D_OK;
}

fp8d_status server_plans_find(server_plans *plans, uint32_t number, server_plan **plan,
                              fp8d_error *error) {
  if (number > PROTO_MAX_PLANS || !plans->by_number[number])
    return fp8_fail(
        error, FP8D_NOT_FOUND,
        "this link has no plan %" PRIu32 "; a plan goes when memory that it uses is freed", number);
  *plan = plans->by_number[number];
  (*plan)->holders++;
  return FP8D_OK;
}

void server_plan_let_go(server_plan *plan) {
  if (--plan->holders > 0) return;
  engine_plan_free(plan->compiled);
  fp8_arena_free(&plan->arena);
  server_session_give(plan->session, SERVER_LIMIT_IN_FLIGHT, plan->taken);
  free(plan);
}

void server_plans_drop(server_plans *plans, uint32_t number) {
  if (number > PROTO_MAX_PLANS || !plans->by_number[number]) return;
  server_plan_let_go(plans->by_number[number]);
  plans->by_number[number] = NULL;
}

void server_plans_drop_users_of(server_plans *plans, uint32_t region) {
  for (uint32_t number = 1; number <= PROTO_MAX_PLANS; number++) {
    const server_plan *plan = plans->by_number[number];
    if (plan && server_uses_region(plan->regions, region)) server_plans_drop(plans, number);
  }
}

void server_plans_clear(server_plans *plans) {
  for (uint32_t number = 1; number <= PROTO_MAX_PLANS; number++) server_plans_drop(plans, number);
}
