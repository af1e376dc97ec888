/* gRPC 1.51 has no limit on connections and tells of none before its first call. And once accepting
 * has failed for lack of descriptors, it never accepts again. Handing it sockets that we accepted
 * would not do: it takes those only without TLS.
 *
 * So a program that links this file defines accept4, which the dynamic linker then gives to gRPC in
 * place of the C library's. Other listeners pass through it untouched. tests/grpc checks that it is
 * in effect. */
#include "server/grpc/accept.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "server/grpc/peers.h"

typedef __typeof__(accept4) acceptor;

static atomic_bool is_ours[UINT16_MAX + 1]; /* by port */

/* A descriptor to give up for a moment when there is no other. */
static int spare = -1;
static pthread_mutex_t spare_lock = PTHREAD_MUTEX_INITIALIZER;

void server_accept_on_port(int port) {
  is_ours[port] = true;
  if (spare < 0) spare = eventfd(0, EFD_CLOEXEC);
}

void server_accept_close(void) {
  if (spare >= 0) close(spare);
  spare = -1;
}

/* 0 for a socket that has none. */
static int port_of(int fd) {
  struct sockaddr_in6 address = {0}; /* the port lies at the same place in both families */
  getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address});
  const bool has_port = address.sin6_family == AF_INET || address.sin6_family == AF_INET6;
  return has_port ? ntohs(address.sin6_port) : 0;
}

/* gRPC looks at its listener again only when the next connection comes, so those that wait now
 * would hang. They are closed, and their clients try again. */
static void turn_away_waiting(acceptor *real_accept4, int listener) {
  pthread_mutex_lock(&spare_lock);
  if (spare >= 0) close(spare);
  for (int fd; (fd = real_accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;) close(fd);
  spare = eventfd(0, EFD_CLOEXEC);
  pthread_mutex_unlock(&spare_lock);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
__attribute__((visibility("default"))) int accept4(int listener, __SOCKADDR_ARG peer,
                                                   socklen_t *size, int flags) {
  acceptor *const real_accept4 = dlsym(RTLD_NEXT, "accept4");
  if (!is_ours[port_of(listener)]) return real_accept4(listener, peer, size, flags);
  const int fd = real_accept4(listener, peer, size, flags);
  if (fd >= 0) {
    server_peers_add(fd);
  } else if (errno == ECONNABORTED || errno == EPROTO) {
    errno = EINTR; /* gRPC goes on after this one and EAGAIN alone */
  } else if (errno != EAGAIN && errno != EINTR && errno != EINVAL) {
    turn_away_waiting(real_accept4, listener);
    errno = EAGAIN;
  }
  return fd;
}
