/* grpc.health.v1, for the whole daemon and for its one service. */
#include "health.pb-c.h"
#include "server/grpc/rpc.h"

#define STATUS(name) GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__##name
typedef Grpc__Health__V1__HealthCheckResponse__ServingStatus serving_status;

typedef struct health_call {
  server_rpc rpc;
  bool asked, known;
  serving_status told;
} health_call;

/* Returns true once the request is in and can be answered. */
static bool take_request(health_call *self) {
  fp8_arena arena = {0};
  const Grpc__Health__V1__HealthCheckRequest *request = NULL;
  if (!self->asked &&
      server_rpc_small_request(&self->rpc, &grpc__health__v1__health_check_request__descriptor,
                               &arena, &request)) {
    self->asked = true;
    self->known = !*request->service || strcmp(request->service, RPC_SERVICE) == 0;
  }
  fp8_arena_free(&arena);
  return self->asked && server_rpc_can_write(&self->rpc);
}

static serving_status status_of(const health_call *self) {
  const server_rpcs *calls = self->rpc.calls;
  if (!self->known) return STATUS(SERVICE_UNKNOWN);
  return server_service_is_serving(calls->service) ? STATUS(SERVING) : STATUS(NOT_SERVING);
}

static grpc_byte_buffer *response_of(health_call *self) {
  Grpc__Health__V1__HealthCheckResponse response = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
  response.status = self->told = status_of(self);
  return rpc_buffer_of(&response.base);
}

static void advance_check(server_rpc *rpc) {
  health_call *self = (health_call *)rpc;
  if (!take_request(self)) return;
  if (self->known)
    server_rpc_finish(rpc, response_of(self));
  else
    server_rpc_refuse(rpc, GRPC_STATUS_NOT_FOUND, "the only service is " RPC_SERVICE);
}

static void advance_watch(server_rpc *rpc) {
  health_call *self = (health_call *)rpc;
  if (!take_request(self)) return;
  if (status_of(self) != self->told)
    server_rpc_write(rpc, response_of(self), false);
  else if (rpc->calls->is_stopping)
    server_rpc_refuse(rpc, GRPC_STATUS_UNAVAILABLE, SERVER_STOPPING);
}

const server_method server_method_health_check = {
    "/grpc.health.v1.Health/Check", sizeof(health_call), .public = true, .advance = advance_check};
const server_method server_method_health_watch = {"/grpc.health.v1.Health/Watch",
                                                  sizeof(health_call), .public = true,
                                                  .lingers = true, .advance = advance_watch};
