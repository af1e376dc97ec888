/* Bad input gets one line, and leaves no partial output and every existing file as it was. */
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/cli/run.h"

static void make_inputs(void) {
  const void *zeros = test_zeros(576 * 256);
  TEST_SAVE("good", {"w", FP8D_F32, 2, {64, 64}, zeros}, {"v", FP8D_F32, 0, {0}, zeros});
  TEST_SAVE("clash", {"w", FP8D_F32, 0, {0}, zeros}, {"w_scale_inv", FP8D_I32, 0, {0}, zeros});
  TEST_SAVE("fp8", {"w", FP8D_E4M3FN, 2, {576, 256}, zeros},
            {"w_scale_inv", FP8D_F32, 2, {5, 2}, zeros});
  TEST_SAVE("short", {"w", FP8D_E4M3FN, 2, {576, 256}, zeros},
            {"w_scale_inv", FP8D_F32, 2, {4, 2}, zeros});
  TEST_SAVE("unscaled", {"w", FP8D_E4M3FN, 1, {4}, zeros});
  TEST_SAVE("whole", {"w", FP8D_E4M3FN, 1, {4}, zeros}, {"w_scale_inv", FP8D_I32, 0, {0}, zeros});
  TEST_SAVE("double.npy", {"w", FP8D_F64, 1, {4}, zeros});
  TEST_SAVE("bytes.npy", {"w", FP8D_U8, 1, {4}, zeros});
  TEST_SAVE("out_scale_inv.npy", {"w", FP8D_F32, 1, {4}, zeros});
  test_raw_safetensors("cut", "{'w':{'dtype':'F32','shape':[4],'data_offsets':[0,16]}}", NULL, 9);
  test_raw_safetensors("newer", "{'__metadata__':{'fp8d.version':'3'}}", NULL, 0);
  ck_assert_int_eq(symlink("good", "soft") | link("good", "hard"), 0);
  test_write_file("out", "old", 3);
  test_write_file("copy", "old", 3);
}

static const char *const faults[][2] = {
    {"quantize absent out", "absent: no such file"},
    {"quantize cut out", "cut: truncated"},
    {"quantize . out", "it is a directory: name a file in it, or quantize a whole model with"},
    {"convert some-org/some-model new", "run `hf download some-org/some-model`"},
    {"dequantize newer out", "format version 3"},
    {"quantize clash out", "the name w_scale_inv collides with the scale of w"},
    {"quantize fp8 out", "w is already FP8 with the scale w_scale_inv: run 'fp8 dequantize'"},
    {"scale fp8 out --factor 2", "w is FP8"},
    {"dequantize unscaled out", "its scale w_scale_inv is missing"},
    {"quantize unscaled out --requantize", "its scale is missing"},
    {"norm unscaled", "its scale is missing"},
    {"dequantize whole out", "its scale has dtype i32"},
    {"dequantize short out", "shape [4,2], which fits no scaling of [576,256]"},
    {"dequantize short out --input-scaling block", "[4,2], but 128x128 blocks need [5,2]"},
    {"quantize double.npy out", "its dtype is f64"},
    {"dequantize bytes.npy out", "--input-format"},
    {"dequantize bytes.npy out --input-format e5m2", "bytes_scale_inv.npy is missing"},
    {"quantize good new.npy", "a .npy holds one tensor"},
    {"quantize good good", "the same file as the input"},
    {"quantize good ./soft", "the same file as the input"},
    {"scale soft hard --factor 2", "the same file as the input"},
    {"quantize out_scale_inv.npy out.npy", "the same file as the input"},
    {"quantize good absent/out", "absent/out: cannot create"},
    {"quantize good .", "the output is a directory"},
    {"quantize good out --server unix:absent.sock", "absent.sock"},
    {"quantize good out --device cuda:999", "cuda"},
    {"status --token-file absent", "absent: No such file"},
};

START_TEST(bad_input_is_refused) {
  make_inputs();
  const int files = test_count_files();
  for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
    FP8_FAILS(1, faults[i][1], "%s", faults[i][0]);
    ck_assert_str_eq(fp8.out, "");
    ck_assert_int_eq(test_count_files(), files);
    expect_same_files("out", "copy");
    test_expect("hard", "w", "f32[64,64]");
  }
}
END_TEST

START_TEST(an_output_with_no_room_is_refused) {
  make_inputs();
  const int files = test_count_files();
  struct rlimit limit;
  getrlimit(RLIMIT_FSIZE, &limit);
  const struct rlimit small = {100000, limit.rlim_max};
  setrlimit(RLIMIT_FSIZE, &small);
  FP8_FAILS(1, "out: cannot write", "dequantize fp8 out");
  setrlimit(RLIMIT_FSIZE, &limit);
  ck_assert_int_eq(test_count_files(), files);
  expect_same_files("out", "copy");
}
END_TEST

START_TEST(a_report_that_cannot_be_written_is_a_failure) {
  TEST_START(&fp8, "/bin/sh", "-c", "exec \"$0\" --version >/dev/full", test_program("fp8"));
  fp8_fails(1, "standard output: No space left on device");
}
END_TEST

/* Far more than can be done while the test looks on. */
static void make_long_input(void) {
  test_raw_safetensors("in",
                       "{'w':{'dtype':'F32','shape':[524288,1024],'data_offsets':[0,2147483648]}}",
                       NULL, (int64_t)1 << 31);
  test_write_file("out", "old", 3);
  test_write_file("copy", "old", 3);
}

/* The output has no name, or a hidden one. */
static bool has_begun_output(void) {
  char pattern[32];
  snprintf(pattern, sizeof pattern, "/proc/%d/fd/*", (int)fp8.pid);
  glob_t found = {0};
  glob(pattern, 0, NULL, &found);
  bool begun = false;
  for (size_t i = 0; i < found.gl_pathc; i++) {
    char target[512] = {0};
    if (readlink(found.gl_pathv[i], target, sizeof target - 1) > 0)
      begun |= strstr(target, "/#") || strstr(target, "/.fp8-");
  }
  globfree(&found);
  return begun;
}

START_TEST(a_run_that_is_cut_short_leaves_nothing) {
  static const int signals[] = {SIGINT, SIGTERM, 0};
  make_long_input();
  signal(SIGINT, SIG_DFL);
  fp8_start("quantize in out");
  while (!has_begun_output()) usleep(1000);
  if (signals[_i]) {
    kill(fp8.pid, signals[_i]);
    ck_assert_int_eq(test_finish(&fp8), 128 + signals[_i]);
  } else {
    ck_assert_int_eq(truncate("in", 1000), 0);
    fp8_fails(1, "in: the file became shorter while it was read");
  }
  ck_assert_int_eq(test_count_files(), 3);
  expect_same_files("out", "copy");
}
END_TEST

static void read_until(int terminal, char *text, size_t capacity, const char *wanted) {
  for (size_t used = strlen(text); !strstr(text, wanted);) {
    const ssize_t got = read(terminal, text + used, capacity - used - 1);
    ck_assert_msg(got > 0, "the terminal shows only \"%.2000s\"", text);
    used += (size_t)got;
  }
}

START_TEST(a_terminal_gets_a_progress_bar_that_a_signal_clears) {
  make_long_input();
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
  ck_assert(terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0);
  const int keep_open = open(ptsname(terminal), O_RDWR | O_NOCTTY | O_CLOEXEC);
  setenv("TERM", "xterm", 1);
  TEST_START(&fp8, "/bin/sh", "-c", "exec \"$0\" quantize in out 2>\"$1\"", test_program("fp8"),
             ptsname(terminal));
  static char text[65536];
  read_until(terminal, text, sizeof text, " of 2.00 GiB");
  close(keep_open);
  ASSERT_CONTAINS(text, "% [");
  kill(fp8.pid, SIGTERM);
  read_until(terminal, text, sizeof text, "\r\033[K");
  ck_assert_int_eq(test_finish(&fp8), 128 + SIGTERM);
}
END_TEST

TEST_CASES(faults) {
  tcase_add_test(cases, bad_input_is_refused);
  tcase_add_test(cases, an_output_with_no_room_is_refused);
  tcase_add_test(cases, a_report_that_cannot_be_written_is_a_failure);
  tcase_add_loop_test(cases, a_run_that_is_cut_short_leaves_nothing, 0, 3);
  tcase_add_test(cases, a_terminal_gets_a_progress_bar_that_a_signal_clears);
}
