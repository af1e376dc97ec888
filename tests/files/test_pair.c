/* The codes and the scales of a .npy are replaced together, however the process ends. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "make_files.h"

static int renames_left = -1, ending;

int __real_rename(const char *from, const char *to);
int __wrap_rename(const char *from, const char *to);
int __wrap_rename(const char *from, const char *to) {
  if (renames_left-- == 0) raise(ending);
  return __real_rename(from, to);
}

static void save(char code, float scale) {
  TEST_SAVE("q.npy", {"w", FP8D_E4M3FN, 1, {1}, &code}, {"w_scale_inv", FP8D_F32, 0, {0}, &scale});
}

START_TEST(codes_are_never_read_with_other_scales) {
  save(1, 1);
  const pid_t child = fork();
  if (child == 0) {
    signal(SIGTERM, SIG_DFL);
    renames_left = _i / 2;
    ending = _i % 2 ? SIGKILL : SIGTERM;
    save(2, 2);
    _exit(0);
  }
  int status = 0;
  ck_assert(waitpid(child, &status, 0) == child && WIFSIGNALED(status));
  if (WTERMSIG(status) == SIGKILL && access("q.npy", F_OK) != 0) return;
  const char code = *(const char *)test_expect("q.npy", "q", "e4m3fn[1]");
  ck_assert(*(float *)test_expect("q.npy", "q_scale_inv", "f32[]") == code);
}
END_TEST

START_TEST(codes_without_scales_do_not_inherit_old_ones) {
  save(1, 1);
  file_writer *writer;
  const file_entry *entry;
  ASSERT_OK(file_writer_new("q.npy", &writer, &test_error));
  ASSERT_OK(
      file_writer_add(writer, "w", fp8_dtype_info_of(FP8D_E5M2), 0, NULL, &entry, &test_error));
  ASSERT_FAILS(file_writer_begin(writer, NULL, &test_error), FP8D_EXISTS, "q_scale_inv.npy");
  file_writer_close(writer);
}
END_TEST

TEST_CASES(pair) {
  tcase_add_loop_test(cases, codes_are_never_read_with_other_scales, 0, 6);
  tcase_add_test(cases, codes_without_scales_do_not_inherit_old_ones);
}
