#include "server/connection.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "server/host.h"
#include "server/log.h"

enum { RETRY_MS = 1 };

static void release_memory(server_work *work) {
  server_connection *connection = work->context;
  server_plans_clear(&connection->plans);
  server_stream_close(&connection->stream, connection->list->draining);
  server_regions_clear(&connection->regions);
  proto_frames_clear(&connection->frames);
  server_session_give(&connection->session, SERVER_LIMIT_IN_FLIGHT, connection->frame_budget);
  server_session_close(&connection->session);
  /* Closing may block on what the client sent: a descriptor of any kind, also an unread one. */
  for (int i = 0; i < connection->fd_count; i++) close(connection->fds[i]);
  close(connection->fd);
}

static void forget(server_work *work) {
  server_connection *connection = work->context;
  *connection->place = connection->next;
  if (connection->next) connection->next->place = connection->place;
  free(connection);
}

static void on_poll_closed(uv_handle_t *poll) {
  server_connection *connection = poll->data;
  connection->work = (server_work){release_memory, forget, connection};
  server_service_post(connection->session.service, &connection->work);
}

static void begin_closing(server_connection *connection) {
  if (connection->closing) return;
  connection->closing = true;
  connection->closing_since = uv_now(connection->poll.loop);
  uv_poll_stop(&connection->poll);
  server_calls_cancel(connection);
}

/* Cancels its work, and closes it once nothing can touch the client's memory any more. */
static void drop(server_connection *connection, const char *reason) {
  SERVER_LOG(WARNING, "connection_dropped", "tenant", connection->session.tenant, "reason", reason);
  begin_closing(connection);
}

static bool would_block(void) { return errno == EAGAIN || errno == EINTR; }

/* Returns false if the socket is full. */
static bool write_reply(server_connection *connection) {
  if (!connection->reply_left && !server_calls_answer(connection)) {
    drop(connection, "out of memory");
    return true;
  }
  const ssize_t sent =
      send(connection->fd, connection->reply, connection->reply_left, MSG_NOSIGNAL);
  if (sent < 0) {
    if (!would_block()) begin_closing(connection);
    return connection->closing;
  }
  connection->reply += sent;
  connection->reply_left -= (size_t)sent;
  return !connection->reply_left;
}

static void keep_descriptor(server_connection *connection, struct msghdr *message) {
  const struct cmsghdr *control = CMSG_FIRSTHDR(message);
  if (control && control->cmsg_type == SCM_RIGHTS && control->cmsg_len == CMSG_LEN(sizeof(int)))
    memcpy(&connection->fds[connection->fd_count++], CMSG_DATA(control), sizeof(int));
  if (connection->fd_count == SERVER_HELD_FDS)
    drop(connection, "it sent descriptors that no request takes");
}

/* One read for each iteration of the loop, so that no client can keep the others waiting. */
static void read_some(server_connection *connection) {
  union {
    struct cmsghdr align;
    char bytes[CMSG_SPACE(sizeof(int))];
  } control;
  uint8_t *to;
  const size_t room = proto_frames_space(&connection->frames, &to);
  struct iovec vector = {to, room};
  struct msghdr message = {.msg_iov = &vector,
                           .msg_iovlen = 1,
                           .msg_control = &control,
                           .msg_controllen = CMSG_LEN(sizeof(int))};
  const ssize_t got = recvmsg(connection->fd, &message, MSG_CMSG_CLOEXEC);
  if (got > 0) {
    proto_frames_filled(&connection->frames, (size_t)got);
    keep_descriptor(connection, &message);
  } else if (got == 0 || !would_block()) {
    begin_closing(connection);
  }
}

static void on_event(uv_poll_t *poll, int status, int events) {
  server_connection *connection = poll->data;
  if (status < 0 || (events & UV_DISCONNECT))
    begin_closing(connection);
  else if (events & UV_READABLE)
    read_some(connection);
  server_connection_advance(connection);
}

static bool takes_requests(const server_connection *connection) {
  return !connection->closing && !connection->busy_call &&
         connection->call_count < SERVER_CALL_DEPTH;
}

static void time_stall(uint64_t *since, bool stalls, uint64_t now) {
  if (!stalls || !*since) *since = stalls ? now : 0;
}

static void watch(server_connection *connection) {
  const bool reads = takes_requests(connection);
  const uint64_t now = uv_now(connection->poll.loop);
  time_stall(&connection->reading_since, reads && proto_frames_begun(&connection->frames), now);
  time_stall(&connection->writing_since, connection->reply_left, now);
  const int events =
      (reads ? UV_READABLE : UV_DISCONNECT) | (connection->reply_left ? UV_WRITABLE : 0);
  if (events != connection->watched) uv_poll_start(&connection->poll, events, on_event);
  connection->watched = events;
}

/* Queued kernels cannot be taken back, and the link's memory must stay until they have run. If the
 * client's stream will never come to them, they run without it. */
static void stop_waiting_if_due(server_connection *connection) {
  const server_options *options = server_service_options(connection->session.service);
  const uint64_t waited_ms = uv_now(connection->poll.loop) - connection->closing_since;
  if (waited_ms <= (uint64_t)options->limits[SERVER_LIMIT_STALL_MS] && !connection->is_overdue &&
      !server_host_has_died(connection->session.standing.process))
    return;
  if (!connection->stream.has_stopped_waiting)
    SERVER_LOG(WARNING, "stream_abandoned", "tenant", connection->session.tenant);
  server_stream_stop_waiting(&connection->stream);
}

static void retry(uv_timer_t *timer) {
  const server_connections *list = timer->data;
  for (server_connection *each = list->first; each; each = each->next)
    if (each->waits_for_stream) server_connection_advance(each);
}

static void poll_stream_later(server_connection *connection) {
  uv_timer_t *timer = &connection->list->retry;
  if (connection->closing) stop_waiting_if_due(connection);
  timer->data = connection->list;
  if (!uv_is_active((uv_handle_t *)timer)) uv_timer_start(timer, retry, RETRY_MS, 0);
}

static void close_once_idle(server_connection *connection) {
  if (connection->call_count || uv_is_closing((uv_handle_t *)&connection->poll)) return;
  connection->waits_for_stream = !server_stream_is_idle(&connection->stream);
  if (!connection->waits_for_stream) uv_close((uv_handle_t *)&connection->poll, on_poll_closed);
}

void server_connection_advance(server_connection *connection) {
  for (bool has_read = true; has_read;) {
    while (server_calls_can_answer(connection) && (connection->closing || write_reply(connection)))
      server_calls_retire(connection);
    server_calls_change_regions(connection);
    has_read = takes_requests(connection) && server_calls_take_next(connection);
    if (has_read && connection->fault) drop(connection, connection->fault);
  }

  if (connection->closing) close_once_idle(connection);
  if (connection->waits_for_stream) poll_stream_later(connection);
  if (connection->closing) return;
  /* What the client has sent by now is refused, and what it sends later fails at its own end: it
   * is never left in doubt whether a batch ran. */
  if (connection->list->draining && !connection->call_count) shutdown(connection->fd, SHUT_RD);
  watch(connection);
}

void server_connection_check_stall(server_connection *connection) {
  /* With no further request, only this would notice a fault in kernels that were answered. */
  if (!connection->closing && !connection->call_count) server_stream_is_idle(&connection->stream);
  const server_options *options = server_service_options(connection->session.service);
  const uint64_t now = uv_now(connection->poll.loop);
  const uint64_t limit = (uint64_t)options->limits[SERVER_LIMIT_STALL_MS];
  const bool stalled = (connection->reading_since && now - connection->reading_since > limit) ||
                       (connection->writing_since && now - connection->writing_since > limit);
  if (!stalled || connection->closing) return;
  fp8d_error error;
  server_refuse_past(options, SERVER_LIMIT_STALL_MS, &error);
  drop(connection, error.message);
  server_connection_advance(connection);
}

void server_connection_cut_off(server_connection *connection) {
  connection->is_overdue = true;
  if (!connection->closing) drop(connection, "the daemon is stopping, and can wait no longer");
  server_connection_advance(connection);
}

/* The socket's mode lets in the group, if there is one; without, no change of mode lets others in.
 */
static fp8d_status open_session(server_service *service, int fd, server_session *session,
                                fp8d_error *error) {
  struct ucred peer;
  socklen_t size = sizeof peer;
  if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
    return fp8_fail(error, FP8D_DENIED, "the peer has no identity: %s", strerror(errno));
  char tenant[24];
  snprintf(tenant, sizeof tenant, "uid:%u", peer.uid);
  if (peer.uid == geteuid() || peer.uid == 0 || server_service_options(service)->socket_group) {
    FP8_TRY(server_session_open(service, tenant, SERVER_VIA_LOCAL, session, error));
    session->standing.process = peer.pid;
    return FP8D_OK;
  }
  fp8_error_set(error, FP8D_DENIED, "the daemon serves only its owner, without --socket-group");
  SERVER_LOG(WARNING, "connection_refused", "tenant", tenant, "reason", error->message);
  server_service_count(service, SERVER_VIA_LOCAL, FP8D_DENIED, 0, 0);
  return FP8D_DENIED;
}

/* A new socket has room for this. If it fails, the peer is gone, as the first read will show. */
static void greet(int fd, fp8_backend *gpu, const fp8d_error *error) {
  fp8_arena arena = {0};
  proto_result result;
  uint8_t *frame;
  size_t size;
  proto_encode_result(error, NULL, &result);
  if (gpu) result.message.gpu_uuid = (ProtobufCBinaryData){sizeof gpu->uuid, gpu->uuid};
  if (proto_frame_result(&result.message, &arena, &frame, &size, NULL) == FP8D_OK)
    send(fd, frame, size, MSG_NOSIGNAL);
  else
    shutdown(fd, SHUT_RDWR); /* or the client would wait for a greeting until it times out */
  fp8_arena_free(&arena);
}

static fp8d_status start(server_connection *connection, server_service *service, uv_loop_t *loop,
                         int fd, fp8d_error *error) {
  if (!connection) return fp8_fail_memory(error);
  FP8_TRY(open_session(service, fd, &connection->session, error));
  const int failure = uv_poll_init(loop, &connection->poll, fd);
  if (!failure) return FP8D_OK;
  server_session_close(&connection->session);
  return fp8_fail(error, FP8D_UNAVAILABLE, "the daemon cannot poll: %s", uv_strerror(failure));
}

void server_connection_open(server_connections *list, server_service *service, uv_loop_t *loop,
                            int fd) {
  server_connection *connection = calloc(1, sizeof *connection);
  fp8d_error error;
  if (start(connection, service, loop, fd, &error) != FP8D_OK) {
    greet(fd, NULL, &error);
    close(fd);
    free(connection);
    return;
  }
  connection->fd = fd;
  connection->poll.data = connection;
  connection->on_progress = server_connection_advance;
  connection->regions.session = &connection->session;
  connection->list = list;
  connection->place = &list->first;
  connection->next = list->first;
  if (list->first) list->first->place = &connection->next;
  list->first = connection;
  greet(fd, engine_gpu(server_service_engine(service)), NULL);
  watch(connection);
}
