#include "client/lib/grpc/balance.h"

#include <stdlib.h>
#include <unistd.h>

#include "proto/layout.h"

fp8d_status client_routes_open(client_routes *routes, const char *list,
                               const fp8d_connect_options *options, fp8d_error *error) {
  size_t count = 1;
  for (const char *c = list; *c; c++) count += *c == ',';
  char *copy = strdup(list);
  *routes = (client_routes){calloc(count, sizeof *routes->all)};
  fp8d_status status = copy && routes->all ? FP8D_OK : fp8_fail_memory(error);
  for (char *rest = copy; !status && rest;) {
    const char *address = strsep(&rest, ",");
    status = client_route_open(&routes->all[routes->count++], address + strspn(address, " "),
                               options, error);
  }
  free(copy);
  if (getentropy(&routes->next, sizeof routes->next) != 0) routes->next = 0;
  return status;
}

void client_routes_close(client_routes *routes) {
  for (size_t i = 0; i < routes->count; i++) client_route_close(&routes->all[i]);
  free(routes->all);
}

fp8d_status client_routes_connect(client_routes *routes, client_stream *stream,
                                  const client_call *call, fp8d_error *error) {
  fp8d_status status = FP8D_UNAVAILABLE;
  for (size_t i = 0; i < routes->count && (status == FP8D_UNAVAILABLE || status == FP8D_LIMIT);
       i++) {
    routes->next = (routes->next + 1) % routes->count;
    status = client_stream_open(stream, &routes->all[routes->next], call, error);
  }
  if (status == FP8D_UNAVAILABLE && routes->count > 1)
    fp8_error_prefix(error, "none of the %zu daemons answers", routes->count);
  return status;
}

fp8d_status client_routes_check_call(const client_call *call, fp8d_error *error) {
  if (!call->summary.relies_on_state && !call->summary.changes_state) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID,
                  "resident state lies in one daemon, but the address names several");
}

static bool overwrites_its_input(const client_call *call) {
  if (call->summary.in_place) return true;
  if (call->count == 1) return call->ops->options & FP8D_ACCUMULATE; /* a flag only grows */
  fp8_arena arena = {0};
  proto_layout layout;
  const bool may = proto_layout_batch(call->ops, call->count, NULL, &arena, &layout, NULL) ||
                   proto_extents_overlap(&layout.outputs, &layout.inputs);
  fp8_arena_free(&arena);
  return may;
}

bool client_routes_can_repeat(const client_call *call) {
  return call->error.status == FP8D_UNAVAILABLE &&
         (call->error.outcome == FP8D_NOT_RUN || !overwrites_its_input(call));
}
