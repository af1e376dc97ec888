/* The bundle's gpu-check, in a folder laid out like a bundle whose programs are the simulated ones.
 */
#include <jansson.h>
#include <stdlib.h>

#include "tests/gpu/support.h"

static test_process check;

/* The bodies of the scripts that stand in for programs. NULL is one that succeeds. */
typedef struct stand_ins {
  const char *tests; /* the GPU tests, which may call $real */
  const char *speed; /* gpu_speed, likewise */
  const char *sanitizer, *python;
  const char *seconds; /* for --seconds */
} stand_ins;

static const char *or_success(const char *body) { return body ? body : "exit 0"; }

static json_t *run_check(stand_ins with, int status) {
  static const char lay_out[] =
      "built=$(dirname \"$1\"); mkdir -p bin tests mock python/tests\n"
      "cp \"$2/tests/gpu/check/gpu-check\" .\n"
      "ln -s \"$1\" bin/fp8d; ln -s \"$built/../bin/fp8\" bin\n"
      "script() { printf '#!/bin/sh\\nreal=\"%s\"\\n%s\\n' \"$built/$2\" \"$3\" >$1; }\n"
      "script tests/test_gpu test_gpu_simulated \"$3\"\n"
      "script tests/gpu_speed gpu_speed_simulated \"$4\"\n"
      "script mock/compute-sanitizer none \"$5\"\n"
      "script mock/python none \"$6\"\n"
      "chmod +x tests/* mock/*\n"
      "PATH=$PWD/mock:$PATH PYTHON=python exec ./gpu-check --small --seconds $7 results";
  TEST_RUN(&check, "/bin/sh", "-ec", lay_out, "sh", SIMULATED_DAEMON, FP8D_SOURCE_DIR,
           or_success(with.tests), or_success(with.speed), or_success(with.sanitizer),
           or_success(with.python), with.seconds ? with.seconds : "3000");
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

/* The steps up to `ipc`. Then come python, torch, speed, memcheck and racecheck. */
#define FIRST_STEPS "passed passed passed passed passed passed passed passed "

static const json_t *speed_of(const json_t *report, const char *name) {
  const json_t *rows = json_object_get(report, "speed");
  for (size_t i = 0; i < json_array_size(rows); i++)
    if (strcmp(json_string_value(json_object_get(json_array_get(rows, i), "name")), name) == 0)
      return json_array_get(rows, i);
  return NULL;
}

/* As torch_speed.py writes them. */
#define TORCH_FIGURES                                                                              \
  "{\"pytorch\": {\"amax Nx7168\": 1}, \"torchao\": {\"quantize mx Nx14336\": 1e30},"              \
  " \"host_seconds\": {\"call\": 14e-6, \"plan\": 9e-6}}"

static double figure_of(const json_t *report, const char *name, const char *field) {
  return json_number_value(json_object_get(speed_of(report, name), field));
}

static const char *verdict_of(const json_t *report, const char *name) {
  return json_string_value(json_object_get(speed_of(report, name), "target"));
}

START_TEST(every_step_runs_and_the_table_is_written) {
  const stand_ins with = {.tests = test_full() ? "exec \"$real\"" : NULL,
                          .speed = "exec \"$real\" \"$@\"",
                          .python = "case $1 in *.py) echo '" TORCH_FIGURES "' >$2; esac"};
  json_t *report = run_check(with, 0);
  const char *const names[] = {
      "host quantize row",      "quantize row Nx3072",       "quantize group Nx5120",
      "quantize block Nx11008", "quantize column 4096x4096", "adam Nx14336",
      "list quantize"};
  for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
    ck_assert_msg(figure_of(report, names[i], "daemon_seconds") > 0, "%s", names[i]);
    ASSERT_CONTAINS(check.out, names[i]);
  }
  ck_assert_double_gt(figure_of(report, "amax Nx7168", "torch_seconds"), 7168);
  ck_assert_double_gt(figure_of(report, "quantize mx Nx14336", "torchao_seconds"), 0);
  ck_assert_double_gt(figure_of(report, "kept plan from C", "seconds"), 0);
  ck_assert_double_gt(figure_of(report, "small call through the daemon", "seconds"), 0);
  ck_assert_str_eq(verdict_of(report, "small call from Python"), "met");
  ck_assert_str_eq(verdict_of(report, "kept plan from Python"), "missed");
  assert_results(report, "passed: " FIRST_STEPS "passed passed passed passed passed");
}
END_TEST

/* 124 is the status that `timeout` gives. */
static const struct {
  stand_ins with;
  const char *last_steps, *note;
} gaps[] = {
    {{.python = "exit 1"}, "skipped skipped passed passed passed", "has no PyTorch"},
    {{.python = "exit 124"}, "skipped skipped passed passed passed", "importing PyTorch ran out"},
    {{.python = "[ \"$2\" != 'import pytest' ]"}, "skipped passed passed passed passed", "pytest"},
    {{.python = "echo '1 passed, 9 skipped in 1s'"},
     "partial passed passed passed passed",
     "some tests were skipped"},
    {{.python = "case $1 in *.py) exit 124; esac"},
     "passed partial passed passed passed",
     "no time to compile"},
    {{.sanitizer = "[ $2 = memcheck ] || exit 124"},
     "passed passed passed passed partial",
     "Not checked in full: racecheck"},
};

START_TEST(a_skipped_or_unfinished_step_is_no_pass) {
  char expected[200];
  snprintf(expected, sizeof expected, "incomplete: " FIRST_STEPS "%s", gaps[_i].last_steps);
  assert_results(run_check(gaps[_i].with, 4), expected);
  ASSERT_CONTAINS(check.out, gaps[_i].note);
}
END_TEST

START_TEST(slow_steps_cannot_hold_the_check_past_its_time) {
  const char *slow = "exec sleep 1000";
  const stand_ins with = {slow, slow, slow, slow, .seconds = "1"};
  assert_results(run_check(with, 4),
                 "incomplete: passed passed partial partial partial partial partial "
                 "partial skipped skipped partial partial partial");
}
END_TEST

START_TEST(a_failed_step_fails_the_check_and_the_others_still_run) {
  const stand_ins with = {.tests = "case $CK_RUN_CASE in callers) exit 124;; ipc) exit 1;; esac",
                          .python = "case $1 in *.py) exit 137; esac",
                          .sanitizer =
                              "[ $2 = memcheck ] && echo '========= Invalid read' && exit 124\n"
                              "echo '========= Error: Device not supported'; exit 1"};
  assert_results(run_check(with, 1),
                 "failed: passed passed passed passed passed passed failed failed "
                 "passed failed passed failed skipped");
}
END_TEST

START_TEST(without_a_gpu_it_checks_the_programs_and_says_why) {
  setenv("FP8D_SIM_DEVICES", "no-driver", 1);
  assert_results(run_check((stand_ins){0}, 3), "no usable GPU: passed missing");
  ASSERT_CONTAINS(check.out, "no NVIDIA driver is installed");
}
END_TEST

TEST_CASES(gpu_check) {
  tcase_add_test(cases, every_step_runs_and_the_table_is_written);
  tcase_add_loop_test(cases, a_skipped_or_unfinished_step_is_no_pass, 0,
                      sizeof gaps / sizeof *gaps);
  tcase_add_test(cases, slow_steps_cannot_hold_the_check_past_its_time);
  tcase_add_test(cases, a_failed_step_fails_the_check_and_the_others_still_run);
  tcase_add_test(cases, without_a_gpu_it_checks_the_programs_and_says_why);
}
