/* The address "HOST:PORT,HOST:PORT,...": several daemons that serve the same calls without state.
 */
#pragma once

#include "client/lib/grpc/stream.h"

typedef struct client_routes {
  client_route *all;
  size_t count, next;
} client_routes;

/* One route for each address of the list. They must be closed after a failure too. */
fp8d_status client_routes_open(client_routes *routes, const char *list,
                               const fp8d_connect_options *options, fp8d_error *error);
void client_routes_close(client_routes *routes);

/* Opens the stream to the next daemon that answers. The first is a random one, so clients spread.
 */
fp8d_status client_routes_connect(client_routes *routes, client_stream *stream,
                                  const client_call *call, fp8d_error *error);

/* Refuses a call that needs one daemon's resident state. */
fp8d_status client_routes_check_call(const client_call *call, fp8d_error *error);

/* Whether a call that has failed gives the right result if it is sent again, to another daemon. */
bool client_routes_can_repeat(const client_call *call);
