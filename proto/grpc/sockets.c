#include "proto/grpc/sockets.h"

#include <fcntl.h>
#include <grpc/support/sync.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* A socket that gRPC owns. The inode tells it from a later one with the same number. */
typedef struct known_socket {
  int fd;
  ino_t inode;
} known_socket;

/* GRPC_ARG_SOCKET_MUTATOR is public, but the layout that it points at is in no installed header:
 * the methods below, then a count of references. tests/grpc checks that gRPC still calls them. */
typedef struct socket_info {
  int fd;
  enum { CONNECTING, LISTENING, ACCEPTED } use;
} socket_info;

typedef struct mutator_methods {
  bool (*mutate)(int fd, rpc_sockets *sockets);
  int (*compare)(rpc_sockets *a, rpc_sockets *b);
  void (*destroy)(rpc_sockets *sockets);
  bool (*mutate_any)(const socket_info *info, rpc_sockets *sockets); /* also for accepted sockets */
} mutator_methods;

struct rpc_sockets {
  const mutator_methods *methods;
  gpr_refcount references;
  pthread_mutex_t lock;
  known_socket *items;
  size_t count, capacity, limit;
};

/* gRPC orders its threads' use of a set after its making, and its end after every use. This says so
 * to ThreadSanitizer too. */
static atomic_uint handovers;

/* The number may be closed or someone else's by now, and the answer is right either way. With
 * fstat, ThreadSanitizer would take the question for a use of the other's descriptor. */
static bool is_at(known_socket known, int fd) {
  struct stat info;
  return fstatat(fd, "", &info, AT_EMPTY_PATH) == 0 && S_ISSOCK(info.st_mode) &&
         info.st_ino == known.inode;
}

static void forget_closed(rpc_sockets *sockets) {
  size_t kept = 0;
  for (size_t i = 0; i < sockets->count; i++)
    if (is_at(sockets->items[i], sockets->items[i].fd)) sockets->items[kept++] = sockets->items[i];
  sockets->count = kept;
}

static bool make_room(rpc_sockets *sockets) {
  if (sockets->count < sockets->capacity) return true;
  forget_closed(sockets);
  size_t capacity = 2 * sockets->count + 8;
  if (capacity > sockets->limit) capacity = sockets->limit;
  known_socket *items = reallocarray(sockets->items, capacity, sizeof *items);
  if (items) {
    sockets->items = items;
    sockets->capacity = capacity;
  }
  return sockets->count < sockets->capacity;
}

/* Never fails, because gRPC would then stop accepting for good. */
static bool note(int fd, rpc_sockets *sockets) {
  struct stat info;
  if (fstat(fd, &info) != 0) return true;
  (void)atomic_load(&handovers);
  pthread_mutex_lock(&sockets->lock);
  if (make_room(sockets))
    sockets->items[sockets->count++] = (known_socket){fd, info.st_ino};
  else
    shutdown(fd, SHUT_RDWR);
  pthread_mutex_unlock(&sockets->lock);
  return true;
}

static bool note_any(const socket_info *info, rpc_sockets *sockets) {
  return info->use == LISTENING || note(info->fd, sockets);
}

static int compare(rpc_sockets *a, rpc_sockets *b) { return (a > b) - (a < b); }

static void destroy(rpc_sockets *sockets) {
  (void)atomic_load(&handovers);
  pthread_mutex_lock(&sockets->lock);
  free(sockets->items);
  pthread_mutex_unlock(&sockets->lock);
  pthread_mutex_destroy(&sockets->lock);
  free(sockets);
}

rpc_sockets *rpc_sockets_new(size_t limit) {
  static const mutator_methods methods = {note, compare, destroy, note_any};
  rpc_sockets *sockets = calloc(1, sizeof *sockets);
  if (!sockets) return NULL;
  pthread_mutex_init(&sockets->lock, NULL);
  sockets->methods = &methods;
  sockets->limit = limit;
  gpr_ref_init(&sockets->references, 1);
  atomic_fetch_add(&handovers, 1);
  return sockets;
}

void rpc_sockets_release(rpc_sockets *sockets) {
  atomic_fetch_add(&handovers, 1);
  if (sockets && gpr_unref(&sockets->references)) destroy(sockets);
}

static void *copy_arg(void *sockets) {
  gpr_ref(&((rpc_sockets *)sockets)->references);
  return sockets;
}

static void release_arg(void *sockets) { rpc_sockets_release(sockets); }
static int compare_args(void *a, void *b) { return compare(a, b); }

grpc_arg rpc_sockets_arg(rpc_sockets *sockets) {
  static const grpc_arg_pointer_vtable methods = {copy_arg, release_arg, compare_args};
  return (grpc_arg){GRPC_ARG_POINTER, GRPC_ARG_SOCKET_MUTATOR, {.pointer = {sockets, &methods}}};
}

bool rpc_sockets_connected(rpc_sockets *sockets) {
  bool connected = false;
  pthread_mutex_lock(&sockets->lock);
  for (size_t i = 0; i < sockets->count && !connected; i++) {
    struct pollfd watch = {sockets->items[i].fd, POLLRDHUP};
    connected = poll(&watch, 1, 0) <= 0 && is_at(sockets->items[i], watch.fd);
  }
  pthread_mutex_unlock(&sockets->lock);
  return connected;
}

void rpc_sockets_break(rpc_sockets *sockets) {
  pthread_mutex_lock(&sockets->lock);
  forget_closed(sockets);
  for (size_t i = 0; i < sockets->count; i++) {
    /* A copy cannot turn into another socket between the check and the shutdown. */
    const int fd = fcntl(sockets->items[i].fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0) continue;
    if (is_at(sockets->items[i], fd)) shutdown(fd, SHUT_RDWR);
    close(fd);
  }
  pthread_mutex_unlock(&sockets->lock);
}
