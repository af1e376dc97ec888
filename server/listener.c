#include "server/listener.h"

#include <errno.h>
#include <sys/socket.h>

#include "server/log.h"

enum { ACCEPTS_PER_ITERATION = 16, LONGEST_SWEEP_MS = 1000 };

static void accept_clients(uv_poll_t *poll, int status, int events) {
  (void)status, (void)events;
  server_listener *listener = poll->data;
  for (int i = 0; i < ACCEPTS_PER_ITERATION; i++) {
    const int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
      server_connection_open(&listener->connections, listener->service, poll->loop, fd);
    } else if (errno == EAGAIN) {
      return;
    } else if (errno != EINTR && errno != ECONNABORTED) {
      /* Out of descriptors or memory: rather than spin, wait for the next sweep. */
      SERVER_LOG(ERROR, "accept_failed", "reason", strerror(errno));
      uv_poll_stop(poll);
      return;
    }
  }
}

static void sweep(uv_timer_t *timer) {
  server_listener *listener = timer->data;
  for (server_connection *each = listener->connections.first; each; each = each->next)
    server_connection_check_stall(each);
  if (!listener->connections.draining && !uv_is_active((uv_handle_t *)&listener->poll))
    uv_poll_start(&listener->poll, UV_READABLE, accept_clients);
}

fp8d_status server_listener_start(server_listener *listener, server_service *service,
                                  uv_loop_t *loop, int fd, fp8d_error *error) {
  *listener = (server_listener){.service = service, .fd = fd};
  const int failure = uv_poll_init(loop, &listener->poll, fd);
  if (failure) return fp8_fail(error, FP8D_IO, "cannot poll the socket: %s", uv_strerror(failure));
  uv_timer_init(loop, &listener->sweep);
  uv_timer_init(loop, &listener->connections.retry);
  listener->poll.data = listener->sweep.data = listener;
  uv_poll_start(&listener->poll, UV_READABLE, accept_clients);
  const int64_t stall_ms = server_service_options(service)->limits[SERVER_LIMIT_STALL_MS];
  const uint64_t period = (uint64_t)fp8_min(LONGEST_SWEEP_MS, stall_ms / 4 + 1);
  uv_timer_start(&listener->sweep, sweep, period, period);
  return FP8D_OK;
}

void server_listener_drain(server_listener *listener) {
  listener->connections.draining = true;
  uv_close((uv_handle_t *)&listener->poll, NULL);
  for (server_connection *each = listener->connections.first; each; each = each->next)
    server_connection_advance(each);
}

void server_listener_cut_off(server_listener *listener) {
  for (server_connection *each = listener->connections.first; each; each = each->next)
    server_connection_cut_off(each);
}

void server_listener_finish(server_listener *listener) {
  uv_loop_t *loop = listener->sweep.loop;
  while (listener->connections.first) uv_run(loop, UV_RUN_ONCE);
  uv_close((uv_handle_t *)&listener->sweep, NULL);
  uv_close((uv_handle_t *)&listener->connections.retry, NULL);
  uv_run(loop, UV_RUN_NOWAIT);
}
