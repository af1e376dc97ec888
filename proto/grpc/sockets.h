/* Seeing the sockets that gRPC opens, since it can neither limit them nor break off a write. */
#pragma once

#include <grpc/grpc.h>
#include <stdbool.h>

/* The open connections of one channel or server. Safe from any thread. */
typedef struct fp8_sockets fp8_sockets;

/* A connection that finds `limit` others open is broken at once. NULL if memory runs out. */
fp8_sockets *fp8_sockets_new(size_t limit);
/* The channel or server may outlive this. NULL is allowed. */
void fp8_sockets_release(fp8_sockets *sockets);

/* The channel argument that makes gRPC report to `sockets`. */
grpc_arg fp8_sockets_arg(fp8_sockets *sockets);

/* Whether a connection is open, and not closed by its peer. */
bool fp8_sockets_connected(fp8_sockets *sockets);
/* Ends the connections, so that all of gRPC's reads and writes on them fail. */
void fp8_sockets_break(fp8_sockets *sockets);
