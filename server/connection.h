/* The lifetime of a client of the local socket, and the bytes that it sends and gets. */
#pragma once

#include "server/calls.h"

/* Greets or refuses the peer. It owns `fd` from here on. */
void server_connection_open(server_connections *list, server_service *service, uv_loop_t *loop,
                            int fd);

/* Does all that can be done now. The connection may be gone once the loop runs on. */
void server_connection_advance(server_connection *connection);

/* Drops it if a message has been on its way for longer than the limit. */
void server_connection_check_stall(server_connection *connection);

/* For a stop that has waited long enough: cancels its work, and closes it. */
void server_connection_cut_off(server_connection *connection);
