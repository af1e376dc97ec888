/* The daemon as its operator meets it: options, files, signals, logs and metrics. */
#include <fcntl.h>
#include <jansson.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "work.h"

static test_process process;

#define REFUSED(exit_status, part, ...)                                                            \
  do {                                                                                             \
    ck_assert_int_eq(TEST_RUN(&process, "fp8d", __VA_ARGS__), exit_status);                        \
    ASSERT_CONTAINS(process.err, part);                                                            \
    ck_assert_ptr_eq(strchr(process.err, '\n'), process.err + strlen(process.err) - 1);            \
  } while (0)

/* Fails if anything was left in it. */
static int remove_own_folder(void) {
  char path[256];
  return getcwd(path, sizeof path) ? rmdir(path) : -1;
}

static void assert_health(const char *code, const char *text) {
  char *page = test_daemon_get(&server, "/healthz");
  ASSERT_CONTAINS(page, code);
  ck_assert_str_eq(strstr(page, "\r\n\r\n") + 4, text);
  free(page);
}

START_TEST(wrong_options_get_one_line) {
  ck_assert_int_eq(TEST_RUN(&process, "fp8d", "--help"), 0);
  ASSERT_CONTAINS(process.out, "--max-tenant-in-flight N");
  ASSERT_CONTAINS(process.out, "Examples:");
  ck_assert_int_eq(TEST_RUN(&process, "fp8d", "--version"), 0);
  ck_assert_str_eq(process.out, "fp8d " FP8D_VERSION "\n");
  REFUSED(2, "'--sock\\x0Aet' is not an option", "--sock\net");
  REFUSED(2, "--socket needs a value", "--socket");
  REFUSED(2, "--socket needs a value", "--socket", "--threads", "1");
  REFUSED(2, "takes no value", "--insecure=no");
  REFUSED(2, "need --listen", "--token-file", "tokens");
  REFUSED(2, "--log-level", "--log-level", "loud");
  REFUSED(2, "from 1 to 8", "--max-rank", "9");
  const char *const numbers[] = {"0",          "-1", "1.5", "1KB", "1X", "99999999999999999999",
                                 "9999999999T"};
  for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
    REFUSED(2, "--max-resident takes a number", "--max-resident", numbers[i]);
  REFUSED(2, "HOST:PORT", "--metrics", "9708");
  REFUSED(2, "HOST:PORT", "--metrics", "127.0.0.1:70000");
  REFUSED(2, "tpu", "--device", "tpu");
  REFUSED(2, "juggle", "--route", "juggle=1M");
  REFUSED(1, "cuda:99", "--device", "cuda:99");
  REFUSED(1, "no group", "--socket-group", "no such group");
  REFUSED(1, "No such file", "--socket", "missing/fp8d.sock");
  ck_assert_int_eq(remove_own_folder(), 0);
}
END_TEST

START_TEST(a_second_daemon_fails_and_harms_nothing) {
  START_SERVER(NULL);
  struct stat info;
  ck_assert(stat("fp8d.sock", &info) == 0 && (info.st_mode & 0777) == 0600);
  REFUSED(1, "in use by another fp8d", NULL);
  REFUSED(1, "Address already in use", "--socket", "other", "--metrics", server.metrics);
  unlink("fp8d.sock.lock");
  REFUSED(1, "in use by another program", NULL);
  test_write_file("precious", "data", 4);
  REFUSED(1, "is not a socket", "--socket", "precious");
  ck_assert_int_eq(unlink("precious"), 0);
  assert_serves(NULL);
  test_daemon_stop(&server);
  ck_assert_int_eq(remove_own_folder(), 0);
}
END_TEST

/* On a slow machine, an extension is renewed before the next other notice. */
static void await_notice(int supervisor, const char *wanted) {
  char notice[64];
  do {
    memset(notice, 0, sizeof notice);
    ck_assert_int_gt(recv(supervisor, notice, sizeof notice - 1, 0), 0);
  } while (strcmp(notice, wanted) != 0 && strstr(notice, "EXTEND"));
  ck_assert_str_eq(notice, wanted);
}

START_TEST(the_supervisor_hears_of_readiness_and_stopping) {
  const struct sockaddr_un address = {AF_UNIX, "notify"};
  const int supervisor = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  ck_assert_int_eq(bind(supervisor, (const struct sockaddr *)&address, sizeof address), 0);
  setenv("NOTIFY_SOCKET", address.sun_path, 1);
  START_SERVER(NULL);
  await_notice(supervisor, "EXTEND_TIMEOUT_USEC=60000000");
  await_notice(supervisor, "READY=1");
  assert_serves(NULL);
  test_daemon_stop(&server);
  await_notice(supervisor, "STOPPING=1");
  await_notice(supervisor, "EXTEND_TIMEOUT_USEC=60000000");
}
END_TEST

START_TEST(sigterm_lets_admitted_work_finish) {
  START_SERVER(NULL);
  fp8d_client *client = connect_server();
  const long_batch *batch = long_batch_new(client, 100);
  *(float *)batch->from.data = 3;
  fp8d_request *request = long_batch_begin(client, batch);
  test_daemon_stop(&server);
  ASSERT_OK(fp8d_wait(request, &test_error));
  ck_assert_float_eq(*(float *)batch->norm.data, 30);
  fp8d_close(client);
}
END_TEST

START_TEST(a_draining_daemon_takes_nothing_new) {
  START_SERVER(NULL);
  fp8d_client *busy = connect_server();
  fp8d_client *idle = connect_server();
  fp8d_request *request = long_batch_begin(busy, long_batch_new(busy, ENDLESS));
  assert_health(" 200 ", "SERVING\n");
  kill(server.process.pid, SIGTERM);
  test_daemon_await_metric(&server, "fp8d_serving", 0);
  assert_health(" 503 ", "NOT_SERVING\n");
  char byte;
  ck_assert_int_eq(copy_bytes(idle, &byte, "x", 1), FP8D_UNAVAILABLE);
  ck_assert_int_eq(test_error.outcome, FP8D_NOT_RUN);
  REFUSED(1, "in use by another fp8d", NULL);
  fp8d_cancel(request);
  ck_assert_int_eq(fp8d_wait(request, &test_error), FP8D_CANCELLED);
  ck_assert_int_eq(test_finish(&server.process), 0);
  fp8d_close(busy);
  fp8d_close(idle);
}
END_TEST

START_TEST(a_lost_gpu_ends_the_daemon) {
  start_faulty_server();
  fp8d_client *client = connect_server();
  fp8d_request *request = long_batch_begin(client, long_batch_new(client, ENDLESS));
  kill(server.process.pid, SIGUSR1);
  test_daemon_await_metric(&server, "fp8d_serving", 0);
  assert_health(" 503 ", "NOT_SERVING\n");
  fp8d_cancel(request);
  fp8d_wait(request, NULL);
  char byte;
  ck_assert_int_ne(copy_bytes(client, &byte, "x", 1), FP8D_OK);
  ck_assert_int_eq(test_finish(&server.process), 1);
  ASSERT_CONTAINS(server.process.err, "fp8d: the daemon has lost its GPU: it fell off the bus");
  fp8d_close(client);
}
END_TEST

START_TEST(names_stay_text_in_the_log) {
  START_SERVER("--log-level", "debug");
  fp8d_client *client = connect_server();
  const char *name = "\"}\n{\"event\":\"forged\x1B[2J\xE2\x80\xAE";
  ck_assert_int_eq(on_resident(client, FP8D_OP(FP8D_OP_FREE), FP8_X, name, 0), FP8D_NOT_FOUND);
  fp8d_close(client);
  test_daemon_stop(&server);
  int mentions = 0;
  char *rest = server.process.err;
  for (const char *line; (line = strtok_r(rest, "\n", &rest));) {
    json_t *entry = json_loads(line, 0, NULL);
    ck_assert_msg(json_object_get(entry, "time") && json_object_get(entry, "level"), "%s", line);
    const char *reason = json_string_value(json_object_get(entry, "reason"));
    mentions += reason && strstr(reason, "\"}\\x0A{\"event\":\"forged\\x1B[2J\\xE2\\x80\\xAE");
    json_decref(entry);
  }
  ck_assert_int_eq(mentions, 1);
}
END_TEST

START_TEST(a_log_that_nobody_reads_does_not_stop_the_daemon) {
  ck_assert_int_eq(mkfifo("log", 0600), 0);
  ck_assert_int_ge(open("log", O_RDONLY | O_NONBLOCK), 0);
  test_daemon_start(&server, "/bin/sh",
                    (const char *const[]){"-c", "exec \"$0\" --log-level debug 2>log",
                                          test_program("fp8d"), NULL});
  fp8d_client *client = connect_server();
  for (int i = 0; i < 3000; i++)
    ck_assert_int_eq(on_resident(client, FP8D_OP(FP8D_OP_FREE), FP8_X, "none", 0), FP8D_NOT_FOUND);
  fp8d_close(client);
  test_daemon_kill(&server);
}
END_TEST

static void do_counted_work(void) {
  START_SERVER(NULL);
  fp8d_client *client = connect_server();
  assert_serves(client);
  ck_assert_int_eq(on_resident(client, FP8D_OP(FP8D_OP_FREE), FP8_X, "none", 0), FP8D_NOT_FOUND);
  float value = INFINITY;
  int32_t raised = 0;
  const fp8d_tensor x = fp8_vector(FP8D_F32, 1, &value);
  const fp8d_tensor flag = fp8_vector(FP8D_I32, 1, &raised);
  const fp8d_op op =
      FP8D_OP(FP8D_OP_SCALE, .x = {&x, 1}, .out = {&x, 1}, .flag = {&flag, 1}, .factor = 2);
  ASSERT_OK(fp8d_run(client, &op, 1, NULL, &test_error));
  fp8d_close(client);
  await_idle();
}

START_TEST(metrics_count_what_happened) {
  do_counted_work();
#define METRIC(sample, value) ck_assert_double_eq(test_daemon_metric(&server, sample), value)
  METRIC("fp8d_requests_total{transport=\"local\",status=\"ok\"}", 2);
  METRIC("fp8d_requests_total{transport=\"local\",status=\"not_found\"}", 1);
  METRIC("fp8d_operations_total{kind=\"copy\"}", 1);
  METRIC("fp8d_overflows_total", 1);
  METRIC("fp8d_queue_seconds_count", 2);
  METRIC("fp8d_limit{option=\"max-message\"}", 64 << 20);
  char *page = test_daemon_get(&server, "/<script>");
  ck_assert(strstr(page, " 404 ") && !strstr(page, "script"));
  free(page);
  test_daemon_stop(&server);
}
END_TEST

START_TEST(promtool_accepts_the_metrics) {
  do_counted_work();
  char *page = test_daemon_get(&server, "/metrics");
  const char *body = strstr(page, "\r\n\r\n") + 4;
  test_write_file("page", body, strlen(body));
  free(page);
  const int status = TEST_RUN(&process, "/bin/sh", "-c", "promtool check metrics <page");
  ck_assert_msg(status == 0, "%.1000s%.1000s", process.out, process.err);
  test_daemon_stop(&server);
}
END_TEST

static bool is_on_path(const char *program) {
  for (const char *folder = getenv("PATH"); folder && *folder;) {
    const int length = (int)strcspn(folder, ":");
    char path[4096];
    snprintf(path, sizeof path, "%.*s/%s", length, folder, program);
    if (*path == '/' && access(path, X_OK) == 0) return true;
    folder += length + (folder[length] == ':');
  }
  return false;
}

TEST_CASES(operations) {
  tcase_add_test(cases, wrong_options_get_one_line);
  tcase_add_test(cases, a_second_daemon_fails_and_harms_nothing);
  tcase_add_test(cases, the_supervisor_hears_of_readiness_and_stopping);
  tcase_add_test(cases, sigterm_lets_admitted_work_finish);
  tcase_add_test(cases, a_draining_daemon_takes_nothing_new);
  tcase_add_test(cases, a_lost_gpu_ends_the_daemon);
  tcase_add_test(cases, names_stay_text_in_the_log);
  tcase_add_test(cases, a_log_that_nobody_reads_does_not_stop_the_daemon);
  tcase_add_test(cases, metrics_count_what_happened);
  if (is_on_path("promtool"))
    tcase_add_test(cases, promtool_accepts_the_metrics);
  else
    test_skip("promtool's check of the metrics", "install the package prometheus");
}
