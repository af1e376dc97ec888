#include "server/log.h"

#include <errno.h>
#include <jansson.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "core/error.h"

enum { QUEUE_BYTES = 64 << 10, LINE_BYTES = 8 << 10, TEXT_BYTES = 1024, STOP_SECONDS = 2 };

static const char *const level_names[] = {"debug", "info", "warning", "error"};

static struct {
  pthread_mutex_t lock;
  pthread_cond_t changed;
  pthread_t writer;
  bool started, stopping;
  server_log_level least;
  size_t used, dropped;
  char text[QUEUE_BYTES];
} queue = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

bool server_log_level_from_name(const char *name, server_log_level *level) {
  for (server_log_level candidate = 0; candidate <= SERVER_LOG_ERROR; candidate++) {
    if (strcmp(name, level_names[candidate]) != 0) continue;
    *level = candidate;
    return true;
  }
  return false;
}

static void write_all(const char *text, size_t size) {
  for (size_t at = 0; at < size;) {
    const ssize_t written = write(STDERR_FILENO, text + at, size - at);
    if (written < 0 && errno != EINTR) return;
    if (written > 0) at += (size_t)written;
  }
}

static void *write_lines(void *unused) {
  static char taken[QUEUE_BYTES];
  for (;;) {
    pthread_mutex_lock(&queue.lock);
    while (!queue.used && !queue.stopping) pthread_cond_wait(&queue.changed, &queue.lock);
    const size_t size = queue.used;
    const size_t dropped = queue.dropped;
    memcpy(taken, queue.text, size);
    queue.used = queue.dropped = 0;
    pthread_mutex_unlock(&queue.lock);
    if (!size) return unused;
    write_all(taken, size);
    if (!dropped) continue;
    char count[24];
    snprintf(count, sizeof count, "%zu", dropped);
    SERVER_LOG(ERROR, "lines_dropped", "count", count);
  }
}

void server_log_start(server_log_level least) {
  queue.least = least;
  queue.started = pthread_create(&queue.writer, NULL, write_lines, NULL) == 0;
}

void server_log_stop(void) {
  pthread_mutex_lock(&queue.lock);
  queue.stopping = true;
  pthread_cond_signal(&queue.changed);
  pthread_mutex_unlock(&queue.lock);
  struct timespec patience;
  clock_gettime(CLOCK_REALTIME, &patience);
  patience.tv_sec += STOP_SECONDS;
  if (queue.started) pthread_timedjoin_np(queue.writer, NULL, &patience);
}

static json_t *timestamp(void) {
  struct timespec now;
  struct tm parts;
  char seconds[32];
  clock_gettime(CLOCK_REALTIME, &now);
  strftime(seconds, sizeof seconds, "%FT%T", gmtime_r(&now.tv_sec, &parts));
  return json_sprintf("%s.%03ldZ", seconds, now.tv_nsec / 1000000);
}

void server_log_fields(server_log_level level, const char *event, const char *const *fields) {
  if (level < queue.least) return;
  json_t *entry =
      json_pack("{sossss}", "time", timestamp(), "level", level_names[level], "event", event);
  for (char text[TEXT_BYTES]; *fields; fields += 2)
    json_object_set_new(entry, fields[0], json_string(fp8_escape(text, sizeof text, fields[1])));
  char line[LINE_BYTES];
  const size_t size = json_dumpb(entry, line, sizeof line, JSON_COMPACT);
  json_decref(entry);

  pthread_mutex_lock(&queue.lock);
  if (size && size <= sizeof line && queue.used + size < sizeof queue.text) {
    memcpy(queue.text + queue.used, line, size);
    queue.used += size;
    queue.text[queue.used++] = '\n';
    pthread_cond_signal(&queue.changed);
  } else {
    queue.dropped++;
  }
  pthread_mutex_unlock(&queue.lock);
}
