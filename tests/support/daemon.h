/* A daemon for one test. It dies with the test.
 *
 *   test_daemon daemon;
 *   TEST_DAEMON(&daemon, "--listen", "127.0.0.1:0");   or TEST_DAEMON(&daemon, NULL)
 *   fp8d_connect(daemon.local, ...);
 *   test_daemon_stop(&daemon);
 *
 * Without --socket it takes the test's default socket, so the address "local" reaches it too. */
#pragma once

#include "tests/support/process.h"

/* How long a test waits for what must come. The library's 5 s to connect suit no busy machine. */
#define TEST_PATIENCE_MS 60000
#define TEST_PATIENTLY                                                                             \
  (&(fp8d_connect_options){sizeof(fp8d_connect_options), .timeout_ms = TEST_PATIENCE_MS})

typedef struct test_daemon {
  test_process process;
  char local[128];  /* "unix:PATH" */
  char grpc[64];    /* "HOST:PORT" with --listen, else empty */
  char metrics[64]; /* "HOST:PORT" with --metrics, else empty */
} test_daemon;

/* Starts `program`, a name for test_program, and waits until it is ready. `options` ends with NULL.
 */
void test_daemon_start(test_daemon *daemon, const char *program, const char *const *options);

#define TEST_DAEMON(daemon, ...)                                                                   \
  test_daemon_start(daemon, "fp8d", (const char *const[]){__VA_ARGS__, NULL})

/* Sends SIGTERM, and fails the test unless the daemon exits with 0. Its log is then process.err. */
void test_daemon_stop(test_daemon *daemon);
/* Sends SIGKILL and waits. */
void test_daemon_kill(test_daemon *daemon);

/* Waits until its log holds `text` that many times. */
void test_daemon_await_log(const test_daemon *daemon, const char *text, int times);

/* Writes "127.0.0.1:PORT" of a port that no other program gets, but a daemon that asks for it. */
void test_reserve_port(char *address, size_t capacity);

int test_daemon_descriptors(const test_daemon *daemon);
/* Waits until it has at most that many. */
void test_daemon_await_descriptors(const test_daemon *daemon, int level);
long test_daemon_resident_kib(const test_daemon *daemon);
long test_daemon_peak_kib(const test_daemon *daemon);

/* A socket that is connected to the port of "127.0.0.1:PORT". */
int test_connect_tcp(const char *address);

/* The whole HTTP response to a GET of `path` on the metrics port, to free(). */
char *test_daemon_get(const test_daemon *daemon, const char *path);
/* The value of a sample, such as "fp8d_connections", or fails the test. */
double test_daemon_metric(const test_daemon *daemon, const char *sample);
/* Waits until the sample has that value. */
void test_daemon_await_metric(const test_daemon *daemon, const char *sample, double value);
