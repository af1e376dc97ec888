#include "server/grpc/listen.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <unistd.h>

#include "server/grpc/accept.h"

/* gRPC does not say why it cannot listen, so this asks the kernel. Returns an errno or 0. */
static int try_binding(const struct addrinfo *at, int port) {
  struct sockaddr_in6 address; /* the port lies at the same place in both families */
  memcpy(&address, at->ai_addr, at->ai_addrlen);
  address.sin6_port = htons((uint16_t)port);
  const int fd = socket(at->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (fd < 0) return errno;
  setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
  const int failure = bind(fd, (struct sockaddr *)&address, at->ai_addrlen) ? errno : 0;
  close(fd);
  return failure;
}

static bool came_before(const struct addrinfo *list, const struct addrinfo *at) {
  for (; list != at; list = list->ai_next)
    if (list->ai_addrlen == at->ai_addrlen && !memcmp(list->ai_addr, at->ai_addr, at->ai_addrlen))
      return true;
  return false;
}

/* gRPC gets numbers, so that it listens on the very addresses that were checked. */
static fp8d_status add_ports(grpc_server *server, const struct addrinfo *list, server_tls *tls,
                             int *port, fp8d_error *error) {
  int absent = 0;
  bool listening = false;
  for (const struct addrinfo *at = list; at; at = at->ai_next) {
    if (came_before(list, at)) continue;
    const int failure = try_binding(at, *port);
    if (failure == EADDRNOTAVAIL || failure == EAFNOSUPPORT) {
      absent = failure;
      continue;
    }
    if (failure) return fp8_fail(error, FP8D_UNAVAILABLE, "%s", strerror(failure));
    proto_endpoint numeric = {.port = *port};
    char address[PROTO_ADDRESS_BYTES];
    getnameinfo(at->ai_addr, at->ai_addrlen, numeric.host, sizeof numeric.host, NULL, 0,
                NI_NUMERICHOST);
    proto_endpoint_format(&numeric, address);
    grpc_server_credentials *credentials =
        tls ? server_tls_credentials(tls) : grpc_insecure_server_credentials_create();
    if (!credentials) return fp8_fail_memory(error);
    *port = grpc_server_add_http2_port(server, address, credentials);
    grpc_server_credentials_release(credentials);
    if (*port <= 0)
      return fp8_fail(error, FP8D_INVALID,
                      "the TLS certificate and key are not valid, or do not belong together");
    server_accept_on_port(*port);
    listening = true;
  }
  return listening ? FP8D_OK : fp8_fail(error, FP8D_UNAVAILABLE, "%s", strerror(absent));
}

static fp8d_status check_loopback(const struct addrinfo *list, fp8d_error *error) {
  for (; list; list = list->ai_next)
    if (!proto_is_loopback(list->ai_addr))
      return fp8_fail(error, FP8D_INVALID,
                      "beyond loopback, give --tls-cert and --tls-key with --tls-client-ca or "
                      "--token-file, or else --insecure");
  return FP8D_OK;
}

fp8d_status server_listen(grpc_server *server, const char *address, server_tls *tls,
                          bool loopback_only, char bound[PROTO_ADDRESS_BYTES], fp8d_error *error) {
  proto_endpoint endpoint;
  FP8_TRY(proto_endpoint_parse(address, &endpoint, error));
  struct addrinfo *list = NULL;
  const int failure =
      getaddrinfo(endpoint.host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &list);
  if (failure)
    return fp8_fail(error, FP8D_UNAVAILABLE, "cannot listen on %s: %s", address,
                    gai_strerror(failure));
  fp8d_status status = loopback_only ? check_loopback(list, error) : FP8D_OK;
  if (status == FP8D_OK) status = add_ports(server, list, tls, &endpoint.port, error);
  freeaddrinfo(list);
  if (status != FP8D_OK) fp8_error_prefix(error, "cannot listen on %s", address);
  proto_endpoint_format(&endpoint, bound);
  return status;
}
