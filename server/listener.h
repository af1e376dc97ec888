/* Accepts the local socket's clients, on the loop's thread. */
#pragma once

#include "server/connection.h"

typedef struct fp8_listener {
  fp8_service *service;
  fp8_connections connections;
  int fd;
  uv_poll_t poll;
  uv_timer_t sweep;
} fp8_listener;

/* `fd` listens, and stays the caller's. */
fp8d_status fp8_listener_start(fp8_listener *listener, fp8_service *service, uv_loop_t *loop,
                               int fd, fp8d_error *error);

/* Stops accepting, after which `fd` may be closed. Each connection ends once it is answered. */
void fp8_listener_drain(fp8_listener *listener);

/* Runs the loop until the last connection has ended. */
void fp8_listener_finish(fp8_listener *listener);
