/* Batches as unary calls, for a server that has `Run` but no `Link`: a small one of somebody
 * else's, that is to be judged. Each batch has a connection of its own, and they go one at a time.
 */
#pragma once

#include "client/lib/grpc/exchange.h"

/* As in client_wire. */
fp8d_status client_unary_prepare(client_batch *batch, fp8d_error *error);
void client_unary_send(client_exchange *exchange, const client_route *route);
void client_unary_receive(client_exchange *exchange, int64_t wait_ms);
void client_unary_abandon(client_exchange *exchange, fp8d_error cause);
