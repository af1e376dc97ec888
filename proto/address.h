/* Where a daemon is: the local socket's path, and HOST:PORT. */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "core/error.h"

/* The address of `path`, or for NULL of this user's default socket: fp8d.sock in XDG_RUNTIME_DIR,
 * else in /tmp/fp8d-UID. */
fp8d_status proto_socket_address(const char *path, struct sockaddr_un *address, fp8d_error *error);

/* Splits "HOST:PORT" or "[IPV6]:PORT". */
typedef struct proto_endpoint {
  char host[256];
  int port;
} proto_endpoint;

fp8d_status proto_endpoint_parse(const char *address, proto_endpoint *endpoint, fp8d_error *error);

#define PROTO_ADDRESS_BYTES 272
/* The reverse of proto_endpoint_parse. */
void proto_endpoint_format(const proto_endpoint *endpoint, char address[PROTO_ADDRESS_BYTES]);

bool proto_is_loopback(const struct sockaddr *address);
