/* gRPC 1.51 has no limit on connections and tells of none before its first call. If silent ones use
 * up the descriptors, it stops accepting for good. So the limit must act as each one is accepted,
 * and counting them now and then would not do. Handing gRPC sockets that we accepted would not do
 * either: it takes those only without TLS.
 *
 * So a program that links this file defines accept4, which the dynamic linker then gives to gRPC in
 * place of the C library's. Other listeners pass through it untouched. tests/grpc checks that the
 * limit holds. */
#include "proto/grpc/accepted.h"

#include <dlfcn.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "proto/grpc/sockets.h"

static struct {
  pthread_mutex_t lock;
  uint8_t ports[(UINT16_MAX + 1) / 8]; /* a bit for each */
  rpc_socket *sockets;                 /* some may be closed by now */
  size_t count, capacity, limit;
} accepted = {PTHREAD_MUTEX_INITIALIZER};

void rpc_accepted_open(size_t limit) {
  pthread_mutex_lock(&accepted.lock);
  accepted.limit = limit;
  pthread_mutex_unlock(&accepted.lock);
}

void rpc_accepted_close(void) {
  pthread_mutex_lock(&accepted.lock);
  free(accepted.sockets);
  accepted.sockets = NULL;
  accepted.count = accepted.capacity = 0;
  memset(accepted.ports, 0, sizeof accepted.ports);
  pthread_mutex_unlock(&accepted.lock);
}

void rpc_accepted_add_port(int port) {
  pthread_mutex_lock(&accepted.lock);
  accepted.ports[port / 8] |= 1 << port % 8;
  pthread_mutex_unlock(&accepted.lock);
}

static void forget_closed(void) {
  size_t kept = 0;
  for (size_t i = 0; i < accepted.count; i++)
    if (rpc_socket_is_open(accepted.sockets[i])) accepted.sockets[kept++] = accepted.sockets[i];
  accepted.count = kept;
}

static bool make_room(void) {
  if (accepted.count < accepted.capacity) return true;
  forget_closed();
  size_t capacity = 2 * accepted.count + 8;
  if (capacity > accepted.limit) capacity = accepted.limit;
  rpc_socket *sockets = reallocarray(accepted.sockets, capacity, sizeof *sockets);
  if (sockets) {
    accepted.sockets = sockets;
    accepted.capacity = capacity;
  }
  return accepted.count < accepted.capacity;
}

/* 0 for a socket that has none. */
static int port_of(int fd) {
  struct sockaddr_in6 address = {0}; /* the port lies at the same place in both families */
  getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address});
  const bool has_port = address.sin6_family == AF_INET || address.sin6_family == AF_INET6;
  return has_port ? ntohs(address.sin6_port) : 0;
}

/* A connection past the limit still goes to gRPC, which finds it ended and closes it. */
static void admit(int fd) {
  const int port = port_of(fd);
  pthread_mutex_lock(&accepted.lock);
  if (accepted.ports[port / 8] >> port % 8 & 1) {
    if (make_room())
      accepted.sockets[accepted.count++] = rpc_socket_at(fd);
    else
      shutdown(fd, SHUT_RDWR);
  }
  pthread_mutex_unlock(&accepted.lock);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
__attribute__((visibility("default"))) int accept4(int listener, __SOCKADDR_ARG peer,
                                                   socklen_t *size, int flags) {
  __typeof__(accept4) *const real_accept4 = dlsym(RTLD_NEXT, "accept4");
  const int fd = real_accept4(listener, peer, size, flags);
  if (fd >= 0) admit(fd);
  return fd;
}

bool rpc_accepted_any_connected(void) {
  bool connected = false;
  pthread_mutex_lock(&accepted.lock);
  for (size_t i = 0; i < accepted.count && !connected; i++)
    connected = rpc_socket_is_connected(accepted.sockets[i]);
  pthread_mutex_unlock(&accepted.lock);
  return connected;
}

void rpc_accepted_break_all(void) {
  pthread_mutex_lock(&accepted.lock);
  for (size_t i = 0; i < accepted.count; i++) rpc_socket_break(accepted.sockets[i]);
  pthread_mutex_unlock(&accepted.lock);
}
