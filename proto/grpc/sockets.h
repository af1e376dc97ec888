/* Seeing the sockets that gRPC opens, since it can neither limit them nor break off a write. */
#pragma once

#include <grpc/grpc.h>
#include <stdbool.h>

/* The open connections of one channel or server. Safe from any thread. */
typedef struct rpc_sockets rpc_sockets;

/* A connection that finds `limit` others open is broken at once. NULL if memory runs out. */
rpc_sockets *rpc_sockets_new(size_t limit);
/* The channel or server may outlive this. NULL is allowed. */
void rpc_sockets_release(rpc_sockets *sockets);

/* The channel argument that makes gRPC report to `sockets`. */
grpc_arg rpc_sockets_arg(rpc_sockets *sockets);

/* Whether a connection is open, and not closed by its peer. */
bool rpc_sockets_connected(rpc_sockets *sockets);
/* Ends the connections, so that all of gRPC's reads and writes on them fail. */
void rpc_sockets_break(rpc_sockets *sockets);
