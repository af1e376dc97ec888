/* The connections that the process's one gRPC server has accepted. Safe from any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Starts to follow them. One that finds `limit` others open is broken at once. */
void rpc_accepted_open(size_t limit);
void rpc_accepted_close(void);

/* Names a port as the server's, before the server starts. */
void rpc_accepted_add_port(int port);

/* Whether a connection is open, and not closed by its peer. */
bool rpc_accepted_any_connected(void);
void rpc_accepted_break_all(void);
