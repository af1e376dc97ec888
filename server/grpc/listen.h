#pragma once

#include "proto/address.h"
#include "proto/grpc/setup.h"

/* Listens on every address that "HOST:PORT" names, and writes it to `bound` with the real port.
 * With `loopback_only`, any other address is refused before a socket is opened. */
fp8d_status server_listen(grpc_server *server, const char *address,
                          grpc_server_credentials *credentials, bool loopback_only,
                          char bound[PROTO_ADDRESS_BYTES], fp8d_error *error);
