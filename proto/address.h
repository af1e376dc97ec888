/* Where a daemon is: the local socket's path, and HOST:PORT. */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "core/error.h"

/* The address of `path`, or for NULL of this user's default socket: fp8d.sock in XDG_RUNTIME_DIR,
 * else in /tmp/fp8d-UID. */
fp8d_status fp8_socket_address(const char *path, struct sockaddr_un *address, fp8d_error *error);

/* Splits "HOST:PORT" or "[IPV6]:PORT". */
typedef struct fp8_endpoint {
  char host[256];
  int port;
} fp8_endpoint;

fp8d_status fp8_endpoint_parse(const char *address, fp8_endpoint *endpoint, fp8d_error *error);

#define FP8_ADDRESS_BYTES 272
/* The reverse of fp8_endpoint_parse. */
void fp8_endpoint_format(const fp8_endpoint *endpoint, char address[FP8_ADDRESS_BYTES]);

bool fp8_is_loopback(const struct sockaddr *address);
