/* The bundle's gpu-check, in a folder laid out like a bundle whose programs are the simulated ones.
 */
#include <jansson.h>
#include <stdlib.h>

#include "tests/gpu/support.h"

static test_process check;

/* The bodies of two scripts: the GPU tests, which may call $real, and compute-sanitizer. */
static json_t *run_check(const char *tests, const char *sanitizer, int status) {
  static const char lay_out[] =
      "built=$(dirname \"$1\"); mkdir bin tests mock\n"
      "cp \"$2/tests/gpu/check/gpu-check\" .\n"
      "ln -s \"$1\" bin/fp8d; ln -s \"$built/../bin/fp8\" bin\n"
      "ln -s \"$built/gpu_speed_simulated\" tests/gpu_speed\n"
      "printf '#!/bin/sh\\nreal=\"%s\"\\n%s\\n' \"$built/test_gpu_simulated\" \"$3\" "
      ">tests/test_gpu\n"
      "printf '#!/bin/sh\\n%s\\n' \"$4\" >mock/compute-sanitizer\n"
      "chmod +x tests/test_gpu mock/*\n"
      "PATH=$PWD/mock:$PATH PYTHON=false exec ./gpu-check --small results";
  TEST_RUN(&check, "/bin/sh", "-ec", lay_out, "sh", SIMULATED_DAEMON, FP8D_SOURCE_DIR, tests,
           sanitizer);
  ck_assert_msg(check.status == status, "exit status %d: %.2000s%.1000s", check.status, check.out,
                check.err);
  json_t *report = json_load_file("results/gpu-check.json", 0, NULL);
  ck_assert_ptr_nonnull(report);
  return report;
}

static void assert_results(json_t *report, const char *expected) {
  char seen[512];
  int length =
      snprintf(seen, sizeof seen, "%s:", json_string_value(json_object_get(report, "result")));
  const json_t *steps = json_object_get(report, "steps");
  for (size_t i = 0; i < json_array_size(steps); i++)
    length += snprintf(seen + length, sizeof seen - (size_t)length, " %s",
                       json_string_value(json_object_get(json_array_get(steps, i), "result")));
  ck_assert_str_eq(seen, expected);
  json_decref(report);
}

START_TEST(every_step_runs_and_the_table_is_written) {
  const char *tests = test_full() ? "exec \"$real\"" : "echo $CK_RUN_CASE";
  json_t *report = run_check(tests, "exit 0", 0);
  const json_t *last = json_array_get(json_object_get(report, "speed"), 19);
  ck_assert_str_eq(json_string_value(json_object_get(last, "name")), "host quantize row");
  ck_assert(json_real_value(json_object_get(last, "daemon_seconds")) > 0);
  ASSERT_CONTAINS(check.out, "quantize block");
  assert_results(report, "passed: passed passed passed passed passed passed passed passed passed "
                         "skipped skipped passed");
}
END_TEST

START_TEST(a_failed_step_fails_the_check_and_the_others_still_run) {
  const char *sanitizer =
      "[ $2 = memcheck ] || echo '========= Error: Device not supported'; exit 1";
  assert_results(run_check("[ $CK_RUN_CASE != ipc ]", sanitizer, 1),
                 "failed: passed passed passed passed passed passed failed failed skipped skipped "
                 "skipped passed");
}
END_TEST

START_TEST(without_a_gpu_it_checks_the_programs_and_says_why) {
  setenv("FP8D_SIM_DEVICES", "no-driver", 1);
  assert_results(run_check("exit 1", "exit 1", 3), "no usable GPU: passed missing");
  ASSERT_CONTAINS(check.out, "no NVIDIA driver is installed");
}
END_TEST

TEST_CASES(gpu_check) {
  tcase_add_test(cases, every_step_runs_and_the_table_is_written);
  tcase_add_test(cases, a_failed_step_fails_the_check_and_the_others_still_run);
  tcase_add_test(cases, without_a_gpu_it_checks_the_programs_and_says_why);
}
