#include "client/lib/local/link.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

static bool waited_in_vain(void) { return errno == EAGAIN || errno == EINTR; }

void client_local_link_close(client_local_link *link) {
  if (link->fd >= 0) {
    /* A forked child may hold the descriptor too. */
    shutdown(link->fd, SHUT_RDWR);
    close(link->fd);
  }
  link->fd = -1;
  link->unsent.size = 0;
  proto_frames_clear(&link->frames);
}

void client_local_link_await_close(const client_local_link *link) {
  char ignored[512];
  shutdown(link->fd, SHUT_WR);
  for (ssize_t got; (got = recv(link->fd, ignored, sizeof ignored, 0)) != 0;)
    if (got < 0 && !waited_in_vain()) break;
}

fp8d_status client_local_link_fail_lost(const client_local_link *link, fp8d_error *error) {
  return fp8_fail(error, FP8D_UNAVAILABLE, "the daemon at unix:%s closed the connection",
                  link->address.sun_path);
}

static ssize_t send_some(int socket, const uint8_t *bytes, size_t size, int fd) {
  if (fd < 0) return send(socket, bytes, size, MSG_NOSIGNAL | MSG_DONTWAIT);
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
  return sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
}

fp8d_status client_local_link_write(client_local_link *link, fp8d_error *error) {
  client_local_write *unsent = &link->unsent;
  const ssize_t sent = send_some(link->fd, unsent->bytes, unsent->size, unsent->fd);
  if (sent < 0) return waited_in_vain() ? FP8D_OK : client_local_link_fail_lost(link, error);
  *unsent = (client_local_write){unsent->bytes + sent, unsent->size - (size_t)sent, -1};
  return FP8D_OK;
}

fp8d_status client_local_link_read(client_local_link *link, int64_t wait_ms, fp8d_error *error) {
  const uint8_t *bytes;
  size_t size;
  if (proto_frames_peek(&link->frames, &bytes, &size) != PROTO_FRAME_INCOMPLETE) {
    if (link->unsent.size) poll(&(struct pollfd){link->fd, POLLOUT}, 1, (int)wait_ms);
    return FP8D_OK;
  }
  /* The socket's own timeout ends the usual wait, which spares a poll. */
  const bool blocks = wait_ms == CLIENT_CHECK_INTERVAL_MS && !link->unsent.size;
  if (!blocks && wait_ms)
    poll(&(struct pollfd){link->fd, link->unsent.size ? POLLIN | POLLOUT : POLLIN}, 1,
         (int)wait_ms);
  uint8_t *to;
  const size_t room = proto_frames_space(&link->frames, &to);
  const ssize_t got = recv(link->fd, to, room, blocks ? 0 : MSG_DONTWAIT);
  if (got > 0) proto_frames_filled(&link->frames, (size_t)got);
  if (got > 0 || (got < 0 && waited_in_vain())) return FP8D_OK;
  return client_local_link_fail_lost(link, error);
}

fp8d_status client_local_link_fail_foreign(const client_local_link *link, fp8d_error *error) {
  return fp8_fail(error, FP8D_UNAVAILABLE, "what answers at unix:%s is not a compatible fp8d",
                  link->address.sun_path);
}

fp8d_status client_local_link_next(client_local_link *link, const Fp8d__V1__Response **response,
                                   fp8d_error *error) {
  const uint8_t *bytes;
  size_t size;
  *response = NULL;
  switch (proto_frames_peek(&link->frames, &bytes, &size)) {
  case PROTO_FRAME_INCOMPLETE: return FP8D_OK;
  case PROTO_FRAME_FOREIGN: return client_local_link_fail_foreign(link, error);
  case PROTO_FRAME_LARGE:
    return proto_frames_accept(&link->frames) ? FP8D_OK : fp8_fail_memory(error);
  case PROTO_FRAME_READY: break;
  }
  fp8_arena_reset(&link->arena);
  FP8_TRY(proto_message_unpack(&fp8d__v1__response__descriptor, bytes, size, &link->arena, response,
                               error));
  proto_frames_pop(&link->frames);
  return FP8D_OK;
}

static fp8d_status read_result(client_local_link *link, const client_call *call,
                               const Fp8d__V1__Result **result, fp8d_error *error) {
  const Fp8d__V1__Response *response = NULL;
  while (!response) {
    if (link->unsent.size) FP8_TRY(client_local_link_write(link, error));
    FP8_TRY(client_local_link_read(link, CLIENT_CHECK_INTERVAL_MS, error));
    FP8_TRY(client_local_link_next(link, &response, error));
    if (!response) FP8_TRY(client_call_check(call, error));
  }
  if (response->body_case != FP8D__V1__RESPONSE__BODY_RESULT)
    return client_local_link_fail_foreign(link, error);
  *result = response->result;
  return FP8D_OK;
}

fp8d_status client_local_link_await(client_local_link *link, const client_call *call,
                                    const Fp8d__V1__Result **result, fp8d_error *error) {
  const fp8d_status status = read_result(link, call, result, error);
  if (status != FP8D_OK || link->unsent.size) client_local_link_close(link);
  return status == FP8D_OK ? proto_decode_result(*result, NULL, error) : status;
}

fp8d_status client_local_link_ask(client_local_link *link, const Fp8d__V1__Request *request, int fd,
                                  const client_call *call, const Fp8d__V1__Result **result,
                                  fp8d_error *error) {
  if (link->fd < 0) return client_local_link_fail_lost(link, error);
  uint8_t *frame;
  size_t size;
  fp8_arena_reset(&link->arena);
  FP8_TRY(proto_frame_pack(&request->base, &link->arena, &frame, &size, error));
  link->unsent = (client_local_write){frame, size, fd};
  return client_local_link_await(link, call, result, error);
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
  FP8_TRY(client_local_link_await(link, call, &greeting, error));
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
