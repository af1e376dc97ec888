#include "server/supervisor.h"

#include <stdlib.h>
#include <unistd.h>

#include "core/clock.h"
#include "engine/thread.h"
#include "proto/address.h"

enum { RENEWAL_SECONDS = 5 };

void server_supervisor_notify(const char *state) {
  const char *path = getenv("NOTIFY_SOCKET");
  struct sockaddr_un address;
  if (!path || proto_socket_address(path, &address, NULL) != FP8D_OK) return;
  if (*path == '@') address.sun_path[0] = 0;
  const int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (fd < 0) return;
  sendto(fd, state, strlen(state), MSG_NOSIGNAL, (const struct sockaddr *)&address,
         (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(path)));
  close(fd);
}

static void *extend(void *argument) {
  server_extension *extension = argument;
  pthread_mutex_lock(&extension->lock);
  do {
    server_supervisor_notify("EXTEND_TIMEOUT_USEC=60000000");
    const struct timespec until = fp8_timespec(fp8_now_ns() + RENEWAL_SECONDS * 1000000000LL);
    if (extension->goes_on) pthread_cond_timedwait(&extension->ended, &extension->lock, &until);
  } while (extension->goes_on);
  pthread_mutex_unlock(&extension->lock);
  return NULL;
}

void server_extension_begin(server_extension *extension) {
  *extension = (server_extension){.lock = PTHREAD_MUTEX_INITIALIZER, .goes_on = true};
  engine_condition_init(&extension->ended);
  if (!getenv("NOTIFY_SOCKET") ||
      engine_thread_start(&extension->thread, extend, extension, NULL) != FP8D_OK)
    extension->goes_on = false;
}

void server_extension_end(server_extension *extension) {
  pthread_mutex_lock(&extension->lock);
  const bool has_thread = extension->goes_on;
  extension->goes_on = false;
  pthread_cond_signal(&extension->ended);
  pthread_mutex_unlock(&extension->lock);
  if (has_thread) pthread_join(extension->thread, NULL);
  pthread_cond_destroy(&extension->ended);
}
