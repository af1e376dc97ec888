#include "server/grpc/peers.h"

#include <arpa/inet.h>
#include <linux/tcp.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "core/clock.h"
#include "core/inline.h"
#include "proto/grpc/sockets.h"
#include "server/grpc/socket_owner.h"
#include "server/log.h"

enum {
  STRANGER_MS = 10000,
  STRANGER_BYTES = 1 << 20, /* gRPC would buffer whole messages in the quota of all callers */
  CHECKS_PER_TICK = 256,
  LOG_MS = 5000
};

/* gRPC does not tell when it closes one, so some are closed by now. */
typedef struct peer {
  server_peer_address address; /* first, as the key */
  rpc_socket socket;
  TAILQ_ENTRY(peer) neighbours;
  struct peer_list *list;
  int64_t since_ns;
  bool has_user;
  uid_t user;
} peer;

typedef struct peer_list {
  TAILQ_HEAD(peer_queue, peer) members; /* the oldest first */
  int64_t count, limit;
} peer_list;

static struct {
  pthread_mutex_t lock;
  void *by_address, *by_fd; /* tsearch trees */
  peer_list strangers, trusted;
  int64_t stranger_ns, dropped, logged_ns;
} peers = {PTHREAD_MUTEX_INITIALIZER};

static struct in6_addr mapped(struct in_addr host) {
  struct in6_addr wide = {.s6_addr = {[10] = 0xFF, 0xFF}};
  memcpy(&wide.s6_addr[12], &host, sizeof host);
  return wide;
}

/* "ipv4:10.0.0.1:5000", or "ipv6:[::1]:5000" with its brackets perhaps as %5B and %5D. */
server_peer_address server_peer_address_of(const char *text) {
  server_peer_address address = {0};
  const char *start = strchr(text, ':'), *port = strrchr(text, ':');
  if (start == port) return address;
  start += start[1] == '[' ? 2 : start[1] == '%' ? 4 : 1;
  char host[INET6_ADDRSTRLEN];
  snprintf(host, sizeof host, "%.*s", (int)fp8_min(port - start, (int64_t)strcspn(start, "]%")),
           start);
  struct in_addr narrow;
  if (inet_pton(AF_INET, host, &narrow) == 1)
    address.host = mapped(narrow);
  else if (inet_pton(AF_INET6, host, &address.host) != 1)
    return address;
  address.port = (uint32_t)strtoul(port + 1, NULL, 10);
  return address;
}

static server_peer_address address_at(int fd) {
  union {
    struct sockaddr_in narrow;
    struct sockaddr_in6 wide;
  } other = {.wide = {0}};
  getpeername(fd, (struct sockaddr *)&other, &(socklen_t){sizeof other});
  const bool is_wide = other.wide.sin6_family == AF_INET6;
  return (server_peer_address){is_wide ? other.wide.sin6_addr : mapped(other.narrow.sin_addr),
                               ntohs(other.wide.sin6_port)};
}

static int compare_addresses(const void *a, const void *b) {
  return memcmp(a, b, sizeof(server_peer_address));
}

static int compare_fds(const void *a, const void *b) {
  return ((const peer *)a)->socket.fd - ((const peer *)b)->socket.fd;
}

/* The functions up to make_room need the lock. */
static peer *find(server_peer_address address) {
  peer **found = tfind(&address, &peers.by_address, compare_addresses);
  return found ? *found : NULL;
}

static void leave_list(peer *each) {
  TAILQ_REMOVE(&each->list->members, each, neighbours);
  each->list->count--;
}

static void move_to_end(peer *each, peer_list *list) {
  if (each->list) leave_list(each);
  TAILQ_INSERT_TAIL(&list->members, each, neighbours);
  each->list = list;
  each->since_ns = fp8_now_ns();
  list->count++;
}

static void forget(peer *each) {
  if (find(each->address) == each) tdelete(each, &peers.by_address, compare_addresses);
  tdelete(each, &peers.by_fd, compare_fds);
  leave_list(each);
  free(each);
}

static void drop(peer *stranger) {
  peers.dropped += rpc_socket_is_open(stranger->socket);
  rpc_socket_break(stranger->socket);
  forget(stranger);
}

static bool has_sent(const peer *each, uint64_t bytes) {
  struct tcp_info about = {0};
  getsockopt(each->socket.fd, IPPROTO_TCP, TCP_INFO, &about, &(socklen_t){sizeof about});
  return about.tcpi_bytes_received >= bytes;
}

/* A host that has a quarter of the allowance pushes out only its own. */
static void make_room(const struct in6_addr *host) {
  if (peers.strangers.count < peers.strangers.limit) return;
  peer *each, *oldest_own = NULL;
  int64_t own = 0;
  TAILQ_FOREACH(each, &peers.strangers.members, neighbours) {
    if (memcmp(&each->address.host, host, sizeof *host) == 0 && own++ == 0) oldest_own = each;
    if (oldest_own && own >= peers.strangers.limit / 4) return drop(oldest_own);
  }
  drop(TAILQ_FIRST(&peers.strangers.members));
}

void server_peers_open(const server_options *options) {
  pthread_mutex_lock(&peers.lock);
  TAILQ_INIT(&peers.strangers.members);
  TAILQ_INIT(&peers.trusted.members);
  peers.strangers.limit = server_options_strangers(options);
  peers.trusted.limit = options->limits[SERVER_LIMIT_CONNECTIONS];
  peers.stranger_ns = fp8_min(STRANGER_MS, options->limits[SERVER_LIMIT_STALL_MS]) * 1000000;
  pthread_mutex_unlock(&peers.lock);
}

static void keep_node(void *node) { (void)node; }

void server_peers_close(void) {
  pthread_mutex_lock(&peers.lock);
  tdestroy(peers.by_address, keep_node);
  tdestroy(peers.by_fd, free);
  peers.by_address = peers.by_fd = NULL;
  peers.strangers.count = peers.trusted.count = 0;
  pthread_mutex_unlock(&peers.lock);
}

void server_peers_add(int fd) {
  peer *added = calloc(1, sizeof *added);
  if (!added) {
    shutdown(fd, SHUT_RDWR);
    return;
  }
  *added = (peer){address_at(fd), rpc_socket_at(fd)};
  pthread_mutex_lock(&peers.lock);
  peer **closed = tfind(added, &peers.by_fd, compare_fds);
  if (closed) forget(*closed);
  make_room(&added->address.host);
  move_to_end(added, &peers.strangers);
  peer **place = tsearch(added, &peers.by_fd, compare_fds)
                     ? tsearch(added, &peers.by_address, compare_addresses)
                     : NULL;
  if (place)
    *place = added;
  else
    drop(added);
  pthread_mutex_unlock(&peers.lock);
}

void server_peers_tick(void) {
  const int64_t now_ns = fp8_now_ns();
  pthread_mutex_lock(&peers.lock);
  for (int i = 0; i < CHECKS_PER_TICK && peers.strangers.count; i++) {
    peer *oldest = TAILQ_FIRST(&peers.strangers.members);
    if (now_ns - oldest->since_ns < peers.stranger_ns) break;
    drop(oldest);
  }
  for (int64_t i = fp8_min(CHECKS_PER_TICK, peers.trusted.count); i > 0; i--) {
    peer *next = TAILQ_FIRST(&peers.trusted.members);
    if (rpc_socket_is_open(next->socket))
      move_to_end(next, &peers.trusted);
    else
      forget(next);
  }
  char count[24] = "";
  if (peers.dropped && now_ns - peers.logged_ns > LOG_MS * 1000000LL) {
    snprintf(count, sizeof count, "%lld", (long long)peers.dropped);
    peers.dropped = 0;
    peers.logged_ns = now_ns;
  }
  pthread_mutex_unlock(&peers.lock);
  if (*count)
    SERVER_LOG(WARNING, "strangers_dropped", "count", count, "reason", "they showed no identity");
}

bool server_peers_trust(server_peer_address address) {
  pthread_mutex_lock(&peers.lock);
  peer *found = find(address);
  if (found && found->list == &peers.strangers)
    move_to_end(found, peers.trusted.count < peers.trusted.limit ? &peers.trusted : found->list);
  const bool is_trusted = !found || found->list == &peers.trusted;
  pthread_mutex_unlock(&peers.lock);
  return is_trusted;
}

void server_peers_prolong(server_peer_address address) {
  pthread_mutex_lock(&peers.lock);
  peer *found = find(address);
  if (found && found->list == &peers.strangers) {
    if (has_sent(found, STRANGER_BYTES))
      drop(found);
    else
      move_to_end(found, &peers.strangers);
  }
  pthread_mutex_unlock(&peers.lock);
}

bool server_peers_user(server_peer_address address, uid_t *user) {
  pthread_mutex_lock(&peers.lock);
  peer *found = find(address);
  if (found && !found->has_user)
    found->has_user =
        server_socket_owner(found->socket.fd, &found->user) && rpc_socket_is_open(found->socket);
  const bool is_known = found && found->has_user;
  if (is_known) *user = found->user;
  pthread_mutex_unlock(&peers.lock);
  return is_known;
}

static bool is_any_connected; /* the result of a walk, under the lock */

static void note_connected(const void *node, VISIT moment, int depth) {
  (void)depth;
  if ((moment == postorder || moment == leaf) && !is_any_connected)
    is_any_connected = rpc_socket_is_connected((*(peer *const *)node)->socket);
}

bool server_peers_any_connected(void) {
  pthread_mutex_lock(&peers.lock);
  is_any_connected = false;
  twalk(peers.by_fd, note_connected);
  const bool any = is_any_connected;
  pthread_mutex_unlock(&peers.lock);
  return any;
}

static void break_node(const void *node, VISIT moment, int depth) {
  (void)depth;
  if (moment == postorder || moment == leaf) rpc_socket_break((*(peer *const *)node)->socket);
}

void server_peers_break_all(void) {
  pthread_mutex_lock(&peers.lock);
  twalk(peers.by_fd, break_node);
  pthread_mutex_unlock(&peers.lock);
}
