/* The TCP connections of the process's one gRPC server. Safe from any thread.
 *
 * A connection is a *stranger* until a call on it has shown an identity. Strangers have a small
 * allowance of their own, in which a new one takes the place of an old one, and a short life. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

#include "server/options.h"

/* A connection's other end. IPv4 addresses are mapped. */
typedef struct server_peer_address {
  struct in6_addr host;
  uint32_t port;
} server_peer_address;

/* From what grpc_call_get_peer gives. It is zero for anything else. */
server_peer_address server_peer_address_of(const char *text);

void server_peers_open(const server_options *options);
void server_peers_close(void);
/* Takes note of a socket that gRPC is about to get. */
void server_peers_add(int fd);
/* A few times a second: breaks off the strangers whose time is up. */
void server_peers_tick(void);

/* A call has shown an identity. Returns false if as many connections have as the limit allows, so
 * that this one stays a stranger, whose time starts anew. */
bool server_peers_trust(server_peer_address address);
/* For a call that needs no identity: starts a stranger's time anew, unless it has sent much. */
void server_peers_prolong(server_peer_address address);

/* The user whose socket is the other end of a connection within this machine. */
bool server_peers_user(server_peer_address address, uid_t *user);

/* Whether a connection is open, and not closed by its peer. */
bool server_peers_any_connected(void);
void server_peers_break_all(void);
