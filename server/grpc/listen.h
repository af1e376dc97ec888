#pragma once

#include "proto/address.h"
#include "server/grpc/tls.h"

/* Listens on every address that "HOST:PORT" names, and writes it to `bound` with the real port.
 * With `loopback_only`, any other address is refused before a socket is opened. `tls` may be NULL.
 */
fp8d_status server_listen(grpc_server *server, const char *address, server_tls *tls,
                          bool loopback_only, char bound[PROTO_ADDRESS_BYTES], fp8d_error *error);
