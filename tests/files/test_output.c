/* Loop tests run with and without O_TMPFILE. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "files/output.h"
#include "tests/files/make_files.h"

static bool lacks_tmpfile, flush_fails;
static int64_t space = INT64_MAX;

int __real_open(const char *path, int flags, mode_t mode);
int __wrap_open(const char *path, int flags, mode_t mode);
ssize_t __real_pwrite(int fd, const void *data, size_t size, off_t offset);
ssize_t __wrap_pwrite(int fd, const void *data, size_t size, off_t offset);
int __real_fsync(int fd);
int __wrap_fsync(int fd);

static int fail_with(int number) {
  errno = number;
  return -1;
}

int __wrap_open(const char *path, int flags, mode_t mode) {
  if (lacks_tmpfile && (flags & O_TMPFILE) == O_TMPFILE) return fail_with(EOPNOTSUPP);
  return __real_open(path, flags, mode);
}

ssize_t __wrap_pwrite(int fd, const void *data, size_t size, off_t offset) {
  if (offset >= space) return fail_with(ENOSPC);
  return __real_pwrite(fd, data, (size_t)fp8_min((int64_t)size, space - offset), offset);
}

int __wrap_fsync(int fd) { return flush_fails ? fail_with(EDQUOT) : __real_fsync(fd); }

static void expect_only(const char *content) {
  char *found = test_read_file("out", NULL);
  ck_assert_str_eq(found, content);
  free(found);
  ck_assert_int_eq(test_count_files(), 1);
}

static file_output *start_replacing(bool without_tmpfile) {
  lacks_tmpfile = without_tmpfile;
  test_write_file("out", "old", 3);
  ck_assert_int_eq(chmod("out", 0640), 0);
  file_output *output;
  ASSERT_OK(file_output_open("out", 3, &output, &test_error));
  ASSERT_OK(file_output_write(output, 0, "new", 3, &test_error));
  if (without_tmpfile) ck_assert_int_eq(test_count_files(), 2);
  return output;
}

START_TEST(a_commit_replaces_the_file_and_keeps_its_permissions) {
  file_output *output = start_replacing(_i);
  ASSERT_OK(file_output_commit(output, &test_error));
  file_output_close(output);
  expect_only("new");
  struct stat found;
  ck_assert_int_eq(stat("out", &found), 0);
  ck_assert_int_eq(found.st_mode & 0777, 0640);
}
END_TEST

START_TEST(closing_or_abandoning_leaves_the_old_file_alone) {
  file_output_close(start_replacing(_i));
  expect_only("old");
  file_output *output = start_replacing(_i);
  file_output_abandon_all();
  expect_only("old");
  file_output_close(output);
}
END_TEST

START_TEST(a_full_disk_leaves_the_old_file_alone) {
  file_output_close(start_replacing(_i));
  space = 2;
  ASSERT_FAILS(file_output_save("out", "new", 3, &test_error), FP8D_IO,
               "out: cannot write: No space left on device");
  expect_only("old");
  space = INT64_MAX;
  flush_fails = true;
  ASSERT_FAILS(file_output_save("out", "new", 3, &test_error), FP8D_IO, "quota");
  expect_only("old");
}
END_TEST

START_TEST(a_link_is_followed) {
  test_write_file("out", "old", 3);
  ck_assert_int_eq(symlink("out", "link"), 0);
  ASSERT_OK(file_output_save("link", "new", 3, &test_error));
  ck_assert_int_eq(unlink("link"), 0);
  expect_only("new");
}
END_TEST

START_TEST(only_a_regular_file_is_replaced) {
  ck_assert_int_eq(mkfifo("pipe", 0600), 0);
  ASSERT_FAILS(file_output_save("pipe", "", 0, &test_error), FP8D_IO, "not a regular file");
  ASSERT_FAILS(file_output_save(".", "", 0, &test_error), FP8D_IO, "a directory");
  ASSERT_FAILS(file_output_save("absent/out", "", 0, &test_error), FP8D_IO, "No such file");
  ASSERT_FAILS(file_output_save("", "", 0, &test_error), FP8D_INVALID, "empty");
  ck_assert_int_eq(test_count_files(), 1);
}
END_TEST

TEST_CASES(output) {
  tcase_add_loop_test(cases, a_commit_replaces_the_file_and_keeps_its_permissions, 0, 2);
  tcase_add_loop_test(cases, closing_or_abandoning_leaves_the_old_file_alone, 0, 2);
  tcase_add_loop_test(cases, a_full_disk_leaves_the_old_file_alone, 0, 2);
  tcase_add_test(cases, a_link_is_followed);
  tcase_add_test(cases, only_a_regular_file_is_replaced);
}
