/* A handle on a socket that gRPC owns. gRPC cannot break off a write to a peer that does not read,
 * nor limit its connections, so both ends do that to the socket itself. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* gRPC may close it at any time. The inode tells it from a later socket with the same number. A
 * zeroed one is no socket, and counts as closed. */
typedef struct rpc_socket {
  int fd;
  ino_t inode;
} rpc_socket;

/* The socket that has this number now. */
rpc_socket rpc_socket_at(int fd);

/* Whether gRPC still holds it. */
bool rpc_socket_is_open(rpc_socket known);
/* Whether it is open, and its peer has not closed it either. */
bool rpc_socket_is_connected(rpc_socket known);
/* Ends the connection, so that all of gRPC's reads and writes on it fail. */
void rpc_socket_break(rpc_socket known);
