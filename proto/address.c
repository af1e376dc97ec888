#include "proto/address.h"

#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

fp8d_status proto_socket_address(const char *path, struct sockaddr_un *address, fp8d_error *error) {
  *address = (struct sockaddr_un){.sun_family = AF_UNIX};
  const char *folder = secure_getenv("XDG_RUNTIME_DIR");
  const int room = sizeof address->sun_path;
  int length;
  if (path)
    length = snprintf(address->sun_path, room, "%s", path);
  else if (folder && *folder == '/')
    length = snprintf(address->sun_path, room, "%s/fp8d.sock", folder);
  else
    length = snprintf(address->sun_path, room, "/tmp/fp8d-%u/fp8d.sock", geteuid());
  if (length == 0) return fp8_fail(error, FP8D_INVALID, "the socket's path is empty");
  if (length < room) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID, "%s...: a socket's path can have at most %d bytes",
                  address->sun_path, room - 1);
}

fp8d_status proto_endpoint_parse(const char *address, proto_endpoint *endpoint, fp8d_error *error) {
  static const char NAME[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_";
  const bool bracketed = *address == '[';
  const char *host = address + bracketed;
  const size_t length = bracketed ? strcspn(host, "]/") : strspn(host, NAME);
  const char *rest = host + length + (bracketed && host[length] == ']');
  const size_t digits = *rest == ':' ? strspn(rest + 1, "0123456789") : 0;
  const long port = digits && !rest[1 + digits] ? strtol(rest + 1, NULL, 10) : -1;
  if (!length || length >= sizeof endpoint->host || port < 0 || port > UINT16_MAX)
    return fp8_fail(error, FP8D_INVALID,
                    "'%s' is not HOST:PORT, as in 127.0.0.1:7008 or [::1]:7008", address);
  *endpoint = (proto_endpoint){.port = (int)port};
  memcpy(endpoint->host, host, length);
  return FP8D_OK;
}

void proto_endpoint_format(const proto_endpoint *endpoint, char address[PROTO_ADDRESS_BYTES]) {
  snprintf(address, PROTO_ADDRESS_BYTES, strchr(endpoint->host, ':') ? "[%s]:%d" : "%s:%d",
           endpoint->host, endpoint->port);
}

bool proto_is_loopback(const struct sockaddr *address) {
  if (address->sa_family == AF_INET)
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
  if (address->sa_family != AF_INET6) return false;
  const struct in6_addr *six = &((const struct sockaddr_in6 *)address)->sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(six) ||
         (IN6_IS_ADDR_V4MAPPED(six) && six->s6_addr[12] == IN_LOOPBACKNET);
}
