/* The commands through a daemon. */
#include <signal.h>
#include <stdlib.h>

#include "tests/cli/run.h"
#include "tests/support/daemon.h"

static test_daemon server;

START_TEST(every_transport_gives_the_same_files_and_figures) {
  static const char *const commands[] = {"quantize in out --scaling column",
                                         "quantize q out --requantize --scaling mx --format e5m2",
                                         "dequantize q out", "scale in out --max-norm 3"};
  TEST_DAEMON(&server, "--listen", "127.0.0.1:0");
  FP8("sample in");
  FP8("quantize in q --scaling block");
  const char *command = commands[_i];
  const json_t *report = FP8_JSON("%s --json", command);
  const double error = json_number_value(json_object_get(report, "relative_rms"));
  ck_assert_int_eq(rename("out", "embedded"), 0);
  const char *const addresses[] = {server.local, server.grpc};
  for (int i = 0; i < 2; i++) {
    report = FP8_JSON("%s --json --server %s", command, addresses[i]);
    ck_assert(json_number_value(json_object_get(report, "relative_rms")) == error);
    expect_same_files("out", "embedded");
  }
  ck_assert_double_gt(json_number_at(FP8_JSON("status --json --server local"), "bytes"), 2e7);
  test_daemon_stop(&server);
}
END_TEST

START_TEST(status_shows_the_daemon_and_its_work) {
  TEST_DAEMON(&server, "--device", "cpu");
  setenv("FP8D_SERVER", "local", 1);
  FP8("sample x.npy");
  FP8("quantize x.npy q.npy");
  static const char *const parts[] = {
      "Server      local, fp8d ", "Device      cpu (", "No GPU      ", "quantize 1",
      "Resident    0 tensors",    "message 64.0 MiB"};
  FP8("status");
  for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) ASSERT_CONTAINS(fp8.out, parts[i]);
  ASSERT_CONTAINS(FP8("status --watch --interval 0.01 --count 2"), "\nNow         0 batches/s");
  test_daemon_stop(&server);
  FP8_FAILS(1, "fp8d", "status --watch");
}
END_TEST

START_TEST(watching_outlasts_a_restart) {
  TEST_DAEMON(&server, "--device", "cpu");
  fp8_start("status --server local --watch --interval 0.2");
  test_await_output(&fp8, "Limits");
  test_daemon_stop(&server);
  TEST_DAEMON(&server, "--device", "cpu");
  char text[32];
  snprintf(text, sizeof text, "pid %d,", (int)server.process.pid);
  test_await_output(&fp8, text);
  kill(fp8.pid, SIGTERM);
  ck_assert_int_eq(test_finish(&fp8), 128 + SIGTERM);
  test_daemon_stop(&server);
}
END_TEST

TEST_CASES(daemon) {
  tcase_add_test(cases, watching_outlasts_a_restart);
  tcase_add_loop_test(cases, every_transport_gives_the_same_files_and_figures, 0, 4);
  tcase_add_test(cases, status_shows_the_daemon_and_its_work);
}
