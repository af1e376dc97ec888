/* A listener over time: new credentials, scarce descriptors and memory, and a lost neighbour. */
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common.h"

#define OLD "ada-0123456789abcdef"
#define NEW "ada-fedcba9876543210"
#define HEALTH "/grpc.health.v1.Health/Check"

static test_process process;

static fp8d_status connect_with(const char *token, const char *roots, fp8d_client **client) {
  const fp8d_connect_options options = {sizeof options, .timeout_ms = TEST_PATIENCE_MS,
                                        .token = token, .tls_ca = roots};
  fp8d_client *opened = NULL;
  const fp8d_status status = fp8d_connect(served.grpc, &options, &opened, &test_error);
  if (client)
    *client = opened;
  else
    fp8d_close(opened);
  return status;
}

static void write_tokens(const char *text) { test_write_file("tokens", text, strlen(text)); }

static void reload(const char *event, int times) {
  kill(served.process.pid, SIGHUP);
  test_daemon_await_log(&served, event, times);
}

START_TEST(sighup_reloads_tokens_and_ends_the_links_of_revoked_ones) {
  write_tokens("ada " OLD "\n");
  SERVE("--token-file", "tokens");
  fp8d_client *client;
  ASSERT_OK(connect_with(OLD, NULL, &client));
  write_tokens("ada\n");
  reload("reload_failed", 1);
  ASSERT_OK(double_floats(client, 5, NULL));
  write_tokens("#ada " OLD "\nada " NEW "\n");
  reload("token_revoked", 1);
  test_daemon_await_metric(&served, CONNECTIONS, 0);
  ck_assert_int_eq(double_floats(client, 5, NULL), FP8D_DENIED);
  fp8d_close(client);
  ASSERT_OK(connect_with(NEW, NULL, NULL));
  write_tokens("");
  reload("\"reloaded", 2);
  ck_assert_int_eq(connect_with(NEW, NULL, NULL), FP8D_DENIED);
  ck_assert_int_eq(connect_with(NULL, NULL, NULL), FP8D_DENIED);
  test_daemon_stop(&served);
}
END_TEST

START_TEST(sighup_reloads_certificates_that_are_valid) {
  const char *script = FP8D_SOURCE_DIR "/tests/grpc/certificates.sh";
  ck_assert_int_eq(TEST_RUN(&process, script) | rename("ca.pem", "old-ca.pem"), 0);
  SERVE("--tls-cert", "daemon.pem", "--tls-key", "daemon.key");
  fp8d_client *client;
  ASSERT_OK(connect_with(NULL, "old-ca.pem", &client));
  ck_assert_int_eq(rename("ada.key", "daemon.key"), 0);
  reload("do not belong together", 1);
  ASSERT_OK(connect_with(NULL, "old-ca.pem", NULL));
  ck_assert_int_eq(TEST_RUN(&process, script), 0);
  reload("\"reloaded", 1);
  ASSERT_OK(connect_with(NULL, "ca.pem", NULL));
  ck_assert_int_eq(connect_with(NULL, "old-ca.pem", NULL), FP8D_UNAVAILABLE);
  ASSERT_OK(double_floats(client, 5, NULL));
  fp8d_close(client);
  test_daemon_stop(&served);
}
END_TEST

START_TEST(a_token_file_that_others_can_write_is_refused) {
  write_tokens("ada " OLD "\n");
  ck_assert_int_eq(chmod("tokens", _i ? 0620 : 0602), 0);
  ck_assert_int_eq(TEST_RUN(&process, "fp8d", "--listen", "127.0.0.1:0", "--token-file", "tokens"),
                   1);
  ASSERT_CONTAINS(process.err, "chmod go-w");
}
END_TEST

enum { NOBODY = 65534 };

START_TEST(without_tokens_loopback_has_the_rule_of_the_local_socket) {
  static const char *const OPTIONS[][2] = {
      {NULL}, {"--socket-group", "1"}, {"--socket-group", "65534"}, {"--insecure"}};
  SERVE(OPTIONS[_i][0], OPTIONS[_i][1]);
  const pid_t child = fork();
  if (child == 0) {
    char response[256];
    if (setuid(NOBODY) != 0 || unary_call(served.grpc, HEALTH, "", 0, response)) _exit(99);
    _exit(unary_call(served.grpc, "/fp8d.v1.Fp8/Ping", "", 0, response));
  }
  int status = 0;
  ck_assert(waitpid(child, &status, 0) == child && WIFEXITED(status));
  ck_assert_int_eq(WEXITSTATUS(status), _i < 2 ? GRPC_STATUS_UNAUTHENTICATED : GRPC_STATUS_OK);
  ASSERT_OK(connect_with(NULL, NULL, NULL));
  test_daemon_stop(&served);
}
END_TEST

START_TEST(it_accepts_again_after_descriptors_have_run_out) {
  SERVE(NULL);
  ASSERT_OK(connect_with(NULL, NULL, NULL));
  struct rlimit files;
  ck_assert_int_eq(prlimit(served.process.pid, RLIMIT_NOFILE, NULL, &files), 0);
  prlimit(served.process.pid, RLIMIT_NOFILE, &(struct rlimit){3, files.rlim_max}, NULL);
  const int waiting = test_connect_tcp(served.grpc);
  test_daemon_await_log(&served, "out_of_descriptors", 1);
  prlimit(served.process.pid, RLIMIT_NOFILE, &files, NULL);
  test_daemon_await_metric(&served, "fp8d_serving", 1);
  ASSERT_OK(connect_with(NULL, NULL, NULL));
  close(waiting);
  test_daemon_stop(&served);
}
END_TEST

START_TEST(announcing_bytes_is_not_holding_them) {
  SERVE("--max-in-flight", "64M", "--max-tenant-in-flight", "64M");
  raw_link links[3];
  for (int i = 0; i < 3; i++) {
    raw_open(&links[i]);
    raw_send_copy(&links[i], 20 << 20, 0);
    raw_send_chunk(&links[i], 'a', 1 << 20);
  }
  while (test_daemon_metric(&served, IN_FLIGHT) < 9 << 20) usleep(1000);
  ck_assert_double_lt(test_daemon_metric(&served, IN_FLIGHT), 10 << 20);
  for (int i = 1; i < 20; i++) raw_send_chunk(&links[0], 'a', 1 << 20);
  ASSERT_OK(raw_result(&links[0]));
  /* The first has not read its output, so the second is refused on its way. */
  for (int i = 1; i < 20; i++) raw_send_chunk(&links[1], 'a', 1 << 20);
  ASSERT_FAILS(raw_result(&links[1]), FP8D_LIMIT, "in-flight");
  for (int i = 0; i < 3; i++) raw_close(&links[i]);
  test_daemon_await_metric(&served, IN_FLIGHT, 0);
  test_daemon_stop(&served);
}
END_TEST

static test_daemon pair[2];

static int busy_one(void) { return test_daemon_metric(&pair[1], CONNECTIONS) > 0; }

/* The daemon is frozen, so the call is in flight when it dies. */
static int kill_later(void *daemon) {
  static int asked;
  if (++asked == 10) test_daemon_kill(daemon);
  return 0;
}

START_TEST(clients_spread_over_several_daemons_and_outlive_one) {
  for (int i = 0; i < 2; i++)
    TEST_DAEMON(&pair[i], "--socket", i ? "a" : "b", "--listen", "127.0.0.1:0", "--metrics",
                "127.0.0.1:0");
  char both[160];
  snprintf(both, sizeof both, "%s,%s", pair[0].grpc, pair[1].grpc);
  fp8d_client *client = NULL;
  for (unsigned reached = 0; reached != 3; reached |= 1U << busy_one()) {
    fp8d_close(client);
    for (int i = 0; i < 2; i++) test_daemon_await_metric(&pair[i], CONNECTIONS, 0);
    ASSERT_OK(fp8d_connect(both, TEST_PATIENTLY, &client, &test_error));
  }
  ASSERT_FAILS(on_resident(client, FP8D_OP_CREATE, NULL, 4), FP8D_INVALID, "names several");
  const int lost = busy_one();
  kill(pair[lost].process.pid, SIGSTOP);
  const fp8d_call_options options = {sizeof options, .interrupted = kill_later,
                                     .context = &pair[lost]};
  ASSERT_OK(double_floats(client, _i ? 3 << 20 : 5, &options));
  test_daemon_stop(&pair[!lost]);
  ck_assert_int_eq(double_floats(client, 5, NULL), FP8D_UNAVAILABLE);
  fp8d_close(client);
}
END_TEST

TEST_CASES(operation) {
  tcase_add_test(cases, sighup_reloads_tokens_and_ends_the_links_of_revoked_ones);
  tcase_add_test(cases, sighup_reloads_certificates_that_are_valid);
  tcase_add_loop_test(cases, a_token_file_that_others_can_write_is_refused, 0, 2);
  if (geteuid() == 0)
    tcase_add_loop_test(cases, without_tokens_loopback_has_the_rule_of_the_local_socket, 0, 4);
  else
    test_skip("another user on loopback", "only root can become one");
  tcase_add_test(cases, it_accepts_again_after_descriptors_have_run_out);
  tcase_add_test(cases, announcing_bytes_is_not_holding_them);
  tcase_add_loop_test(cases, clients_spread_over_several_daemons_and_outlive_one, 0, 2);
}
