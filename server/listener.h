/* Accepts the local socket's clients, on the loop's thread. */
#pragma once

#include "server/connection.h"

typedef struct server_listener {
  server_service *service;
  server_connections connections;
  int fd;
  uv_poll_t poll;
  uv_timer_t sweep;
} server_listener;

/* `fd` listens, and stays the caller's. */
fp8d_status server_listener_start(server_listener *listener, server_service *service,
                                  uv_loop_t *loop, int fd, fp8d_error *error);

/* Stops accepting, after which `fd` may be closed. Each connection ends once it is answered. */
void server_listener_drain(server_listener *listener);

/* Ends the connections that are left. */
void server_listener_cut_off(server_listener *listener);

/* Runs the loop until the last connection has ended. */
void server_listener_finish(server_listener *listener);
