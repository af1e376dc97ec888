#include "tests/support/daemon.h"

#include <arpa/inet.h>
#include <dirent.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/test.h"

enum { MAX_ARGUMENTS = 64, POLL_US = 5000, PATIENCE_POLLS = TEST_PATIENCE_MS * 1000 / POLL_US };

/* Copies what follows `label` and `scheme` on a line of the daemon's announcement. */
static void copy_address(const char *out, const char *label, const char *scheme, char *to,
                         size_t capacity) {
  char start[32];
  const int length = snprintf(start, sizeof start, "%-8s %s", label, scheme);
  const char *line = strstr(out, start);
  const char *address = line ? line + length : "";
  snprintf(to, capacity, "%.*s", (int)strcspn(address, "\n"), address);
}

void test_daemon_start(test_daemon *daemon, const char *program, const char *const *options) {
  const char *argv[MAX_ARGUMENTS] = {program};
  for (int i = 0; options[i]; i++) {
    ck_assert_int_lt(i + 2, MAX_ARGUMENTS);
    argv[i + 1] = options[i];
  }
  test_start(&daemon->process, argv);
  test_await_output(&daemon->process, " is ready on ");
  const char *out = daemon->process.out;
  copy_address(out, "local", "", daemon->local, sizeof daemon->local);
  copy_address(out, "grpc", "", daemon->grpc, sizeof daemon->grpc);
  copy_address(out, "metrics", "http://", daemon->metrics, sizeof daemon->metrics);
}

void test_daemon_stop(test_daemon *daemon) {
  kill(daemon->process.pid, SIGTERM);
  const int status = test_finish(&daemon->process);
  ck_assert_msg(status == 0, "the daemon exited with %d: %.3500s", status, daemon->process.err);
}

void test_daemon_kill(test_daemon *daemon) {
  kill(daemon->process.pid, SIGKILL);
  const int status = test_finish(&daemon->process);
  ck_assert_msg(status == 128 + SIGKILL, "the daemon had exited: %.3500s", daemon->process.err);
}

/* A socket that is bound but does not listen keeps the port from other programs, and leaves it to
 * a daemon that asks for it by number. */
void test_reserve_port(char *address, size_t capacity) {
  struct sockaddr_in bound = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  ck_assert_int_eq(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)), 0);
  ck_assert_int_eq(bind(fd, (const struct sockaddr *)&bound, sizeof bound), 0);
  ck_assert_int_eq(getsockname(fd, (struct sockaddr *)&bound, &(socklen_t){sizeof bound}), 0);
  snprintf(address, capacity, "127.0.0.1:%d", ntohs(bound.sin_port));
}

void test_daemon_await_log(const test_daemon *daemon, const char *text, int times) {
  for (int polls = 0;; polls++) {
    char *log = test_read_file(daemon->process.err_path, NULL);
    int seen = 0;
    for (const char *at = log; (at = strstr(at, text)); at++) seen++;
    ck_assert_msg(seen >= times || polls < PATIENCE_POLLS, "no %s in %.3000s", text, log);
    free(log);
    if (seen >= times) return;
    usleep(POLL_US);
  }
}

int test_daemon_descriptors(const test_daemon *daemon) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/fd", daemon->process.pid);
  DIR *folder = opendir(path);
  ck_assert_ptr_nonnull(folder);
  int count = 0;
  for (const struct dirent *entry; (entry = readdir(folder));) count += entry->d_name[0] != '.';
  closedir(folder);
  return count;
}

void test_daemon_await_descriptors(const test_daemon *daemon, int level) {
  for (int polls = 0, seen; (seen = test_daemon_descriptors(daemon)) > level; polls++) {
    ck_assert_msg(polls < PATIENCE_POLLS, "%d descriptors stay open, not %d", seen, level);
    usleep(POLL_US);
  }
}

static long status_field(const test_daemon *daemon, const char *label) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/status", daemon->process.pid);
  char *text = test_read_file(path, NULL);
  const char *line = strstr(text, label);
  ck_assert_msg(line, "%s has no %s", path, label);
  const long value = strtol(line + strlen(label), NULL, 10);
  free(text);
  return value;
}

long test_daemon_resident_kib(const test_daemon *daemon) { return status_field(daemon, "VmRSS:"); }
long test_daemon_peak_kib(const test_daemon *daemon) { return status_field(daemon, "VmHWM:"); }

int test_connect_tcp(const char *address) {
  const char *colon = strrchr(address, ':');
  ck_assert_msg(colon, "the daemon was not given that port");
  const struct sockaddr_in peer = {.sin_family = AF_INET,
                                   .sin_port = htons((uint16_t)strtol(colon + 1, NULL, 10)),
                                   .sin_addr = {htonl(INADDR_LOOPBACK)}};
  const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  ck_assert_int_eq(connect(fd, (const struct sockaddr *)&peer, sizeof peer), 0);
  return fd;
}

char *test_daemon_get(const test_daemon *daemon, const char *path) {
  const int fd = test_connect_tcp(daemon->metrics);
  dprintf(fd, "GET %s HTTP/1.0\r\n\r\n", path);
  char *response = NULL;
  size_t capacity = 0;
  FILE *stream = fdopen(fd, "r");
  ck_assert_int_gt(getdelim(&response, &capacity, 0, stream), 0);
  fclose(stream);
  return response;
}

double test_daemon_metric(const test_daemon *daemon, const char *sample) {
  char start[256];
  const int length = snprintf(start, sizeof start, "\n%s ", sample);
  char *page = test_daemon_get(daemon, "/metrics");
  const char *line = strstr(page, start);
  ck_assert_msg(line, "there is no metric %s", sample);
  const double value = strtod(line + length, NULL);
  free(page);
  return value;
}

void test_daemon_await_metric(const test_daemon *daemon, const char *sample, double value) {
  double seen;
  for (int polls = 0; (seen = test_daemon_metric(daemon, sample)) != value; polls++) {
    ck_assert_msg(polls < PATIENCE_POLLS, "%s stays at %g, not %g", sample, seen, value);
    usleep(POLL_US);
  }
}
