#include "client/lib/local/link.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/envelope.h"

/* The socket's own timeouts end each wait in time for client_call_check, which spares a poll. */
static bool waited_in_vain(void) { return errno == EAGAIN || errno == EINTR; }

void client_local_link_close(client_local_link *link) {
  if (link->fd >= 0) {
    /* A forked child may hold the descriptor too. */
    shutdown(link->fd, SHUT_RDWR);
    close(link->fd);
  }
  link->fd = -1;
  proto_frames_clear(&link->frames);
}

/* The daemon closes its end only once it has let go of the link's memory. */
static void close_when_idle(client_local_link *link) {
  char ignored[512];
  shutdown(link->fd, SHUT_WR);
  for (ssize_t got; (got = recv(link->fd, ignored, sizeof ignored, 0)) != 0;)
    if (got < 0 && !waited_in_vain()) break;
  client_local_link_close(link);
}

static fp8d_status fail_lost(const client_local_link *link, fp8d_error *error) {
  return fp8_fail(error, FP8D_UNAVAILABLE, "the daemon at unix:%s closed the connection",
                  link->address.sun_path);
}

static ssize_t send_some(int socket, const uint8_t *bytes, size_t size, int fd) {
  if (fd < 0) return send(socket, bytes, size, MSG_NOSIGNAL);
  union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof fd)];
  } control = {.bytes = {0}};
  control.header.cmsg_len = CMSG_LEN(sizeof fd);
  control.header.cmsg_level = SOL_SOCKET;
  control.header.cmsg_type = SCM_RIGHTS;
  memcpy(control.bytes + CMSG_LEN(0), &fd, sizeof fd);
  struct iovec vector = {(void *)bytes, size};
  const struct msghdr message = {.msg_iov = &vector,
                                 .msg_iovlen = 1,
                                 .msg_control = &control,
                                 .msg_controllen = sizeof control};
  return sendmsg(socket, &message, MSG_NOSIGNAL);
}

static fp8d_status write_frame(client_local_link *link, const uint8_t *frame, size_t size, int fd,
                               const client_call *call, fp8d_error *error) {
  for (size_t at = 0; at < size;) {
    const ssize_t sent = send_some(link->fd, frame + at, size - at, at ? -1 : fd);
    if (sent < 0 && !waited_in_vain()) return fail_lost(link, error);
    if (sent > 0) at += (size_t)sent;
    if (at < size && !link->unanswered) FP8_TRY(client_call_check(call, error));
  }
  return FP8D_OK;
}

fp8d_status client_local_link_send(client_local_link *link, const Fp8d__V1__Request *request,
                                   int fd, const client_call *call, fp8d_error *error) {
  if (link->fd < 0) return fail_lost(link, error);
  uint8_t *frame;
  size_t size;
  fp8_arena_reset(&link->arena);
  FP8_TRY(proto_frame_pack(&request->base, &link->arena, &frame, &size, error));
  const fp8d_status status = write_frame(link, frame, size, fd, call, error);
  if (status == FP8D_OK) {
    if (!link->unanswered++) link->stop = FP8D_OK;
  } else if (link->unanswered) {
    shutdown(link->fd, SHUT_WR); /* nothing may follow half a frame */
  } else {
    client_local_link_close(link);
  }
  return status;
}

static void cancel_if_due(client_local_link *link, const client_call *call) {
  if (link->stop) return;
  link->stop = client_call_check(call, NULL);
  if (!link->stop) return;
  if (client_local_link_send(link, proto_cancel_request(), -1, call, NULL) == FP8D_OK)
    link->unanswered--;
}

static fp8d_status read_some(client_local_link *link, const client_call *call, bool is_batch,
                             fp8d_error *error) {
  uint8_t *to;
  const size_t room = proto_frames_space(&link->frames, &to);
  const ssize_t got = recv(link->fd, to, room, 0);
  if (got > 0)
    proto_frames_filled(&link->frames, (size_t)got);
  else if (got == 0 || !waited_in_vain())
    return fail_lost(link, error);
  else if (is_batch)
    cancel_if_due(link, call);
  else
    return client_call_check(call, error);
  return FP8D_OK;
}

static fp8d_status fail_foreign(const client_local_link *link, fp8d_error *error) {
  return fp8_fail(error, FP8D_UNAVAILABLE, "what answers at unix:%s is not a compatible fp8d",
                  link->address.sun_path);
}

static fp8d_status read_result(client_local_link *link, const client_call *call, bool is_batch,
                               const Fp8d__V1__Result **result, fp8d_error *error) {
  if (link->fd < 0) return fail_lost(link, error);
  const uint8_t *bytes;
  size_t size;
  for (proto_frame_state state;
       (state = proto_frames_peek(&link->frames, &bytes, &size)) != PROTO_FRAME_READY;) {
    if (state == PROTO_FRAME_FOREIGN) return fail_foreign(link, error);
    if (state == PROTO_FRAME_INCOMPLETE)
      FP8_TRY(read_some(link, call, is_batch, error));
    else if (!proto_frames_accept(&link->frames))
      return fp8_fail_memory(error);
  }
  Fp8d__V1__Response *response;
  fp8_arena_reset(&link->arena);
  FP8_TRY(proto_message_unpack(&fp8d__v1__response__descriptor, bytes, size, &link->arena,
                               &response, error));
  proto_frames_pop(&link->frames);
  if (response->body_case != FP8D__V1__RESPONSE__BODY_RESULT) return fail_foreign(link, error);
  *result = response->result;
  return FP8D_OK;
}

fp8d_status client_local_link_receive(client_local_link *link, const client_call *call,
                                      char **report, fp8d_error *error) {
  const Fp8d__V1__Result *result;
  fp8d_status status = read_result(link, call, true, &result, error);
  link->unanswered--;
  if (status != FP8D_OK) {
    if (link->fd >= 0) close_when_idle(link);
    error->outcome = FP8D_OUTCOME_UNKNOWN;
    return status;
  }
  status = proto_decode_result(result, report, error);
  if (status != FP8D_CANCELLED || link->stop != FP8D_DEADLINE) return status;
  const fp8d_outcome outcome = error->outcome;
  fp8_error_set(error, FP8D_DEADLINE, "the deadline passed");
  error->outcome = outcome;
  return FP8D_DEADLINE;
}

static fp8d_status await_result(client_local_link *link, const client_call *call,
                                const Fp8d__V1__Result **result, fp8d_error *error) {
  const fp8d_status status = read_result(link, call, false, result, error);
  if (status == FP8D_OK) return proto_decode_result(*result, NULL, error);
  client_local_link_close(link);
  return status;
}

fp8d_status client_local_link_ask(client_local_link *link, const Fp8d__V1__Request *request, int fd,
                                  const client_call *call, const Fp8d__V1__Result **result,
                                  fp8d_error *error) {
  FP8_TRY(client_local_link_send(link, request, fd, call, error));
  link->unanswered--;
  return await_result(link, call, result, error);
}

/* Anybody can make a socket under /tmp, so the default one must be this user's or root's. */
static fp8d_status check_owner(const client_local_link *link, fp8d_error *error) {
  struct ucred peer = {.uid = (uid_t)-1};
  socklen_t size = sizeof peer;
  getsockopt(link->fd, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  if (peer.uid == geteuid() || peer.uid == 0) return FP8D_OK;
  return fp8_fail(error, FP8D_DENIED,
                  "the default socket is served by user %u: to trust that user, use unix:%s",
                  peer.uid, link->address.sun_path);
}

static fp8d_status fail_to_connect(const client_local_link *link, fp8d_error *error) {
  const char *path = link->address.sun_path;
  if (errno == EACCES)
    return fp8_fail(error, FP8D_DENIED, "cannot connect to unix:%s: permission denied", path);
  if (errno == ENOENT || errno == ECONNREFUSED)
    return fp8_fail(error, FP8D_UNAVAILABLE, "cannot connect to unix:%s: no fp8d is running there",
                    path);
  return fp8_fail(error, FP8D_UNAVAILABLE, "cannot connect to unix:%s: %s", path, strerror(errno));
}

static fp8d_status shake_hands(client_local_link *link, const client_call *call,
                               fp8d_error *error) {
  const struct timeval interval = {.tv_usec = CLIENT_CHECK_INTERVAL_MS * 1000};
  link->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (link->fd < 0 || setsockopt(link->fd, SOL_SOCKET, SO_RCVTIMEO, &interval, sizeof interval) ||
      setsockopt(link->fd, SOL_SOCKET, SO_SNDTIMEO, &interval, sizeof interval))
    return fail_to_connect(link, error);
  while (connect(link->fd, (const struct sockaddr *)&link->address, sizeof link->address) != 0) {
    if (!waited_in_vain()) return fail_to_connect(link, error);
    FP8_TRY(client_call_check(call, error));
  }
  if (link->is_default) FP8_TRY(check_owner(link, error));
  const Fp8d__V1__Result *greeting;
  FP8_TRY(await_result(link, call, &greeting, error));
  link->has_gpu = greeting->gpu_uuid.len == sizeof link->gpu_uuid;
  if (link->has_gpu) memcpy(link->gpu_uuid, greeting->gpu_uuid.data, sizeof link->gpu_uuid);
  return FP8D_OK;
}

fp8d_status client_local_link_connect(client_local_link *link, const client_call *call,
                                      fp8d_error *error) {
  client_call bounded = *call;
  const int64_t latest = fp8_now_ns() + link->connect_ms * 1000000;
  if (!call->deadline_ns || call->deadline_ns > latest) bounded.deadline_ns = latest;
  const fp8d_status status = shake_hands(link, &bounded, error);
  if (status != FP8D_OK) client_local_link_close(link);
  if (status != FP8D_DEADLINE || bounded.deadline_ns == call->deadline_ns) return status;
  return fp8_fail(error, FP8D_UNAVAILABLE, "cannot connect to unix:%s: no answer in %lld ms",
                  link->address.sun_path, (long long)link->connect_ms);
}
