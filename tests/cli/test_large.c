/* Tensors far larger than the memory that `fp8` may take, in sparse files. */
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "tests/cli/run.h"

static const struct {
  int64_t rows, cols;
  const char *scaling;
} large[] = {
    {65537, 32768, "row"},    /* over 2^31 elements */
    {1, 300000000, "tensor"}, /* one row, one scale */
    {2, 150000000, "column"}, /* 600 MB of scales */
    {130, 2400000, "block"},  /* one band is past the bound */
    {150000000, 2, "row"},
};

static void expect_bounded_memory(void) { ck_assert_int_lt(fp8.peak_kib, 512 * 1024); }

static void read_end(const file_entry *entry, void *data, int64_t bytes) {
  ASSERT_OK(file_entry_read(entry, entry->bytes - bytes, data, bytes, &test_error));
}

START_TEST(the_last_value_is_right_and_memory_is_bounded) {
  const int64_t bytes = 2 * large[_i].rows * large[_i].cols;
  char header[160];
  snprintf(header, sizeof header,
           "{'w':{'dtype':'BF16','shape':[%" PRId64 ",%" PRId64 "],'data_offsets':[0,%" PRId64
           "]}}",
           large[_i].rows, large[_i].cols, bytes);
  test_raw_safetensors("in", header, NULL, bytes - 2);
  const int fd = open("in", O_WRONLY | O_APPEND);
  ck_assert_int_eq(write(fd, "\xE0\xC0", 2), 2); /* -7 */
  close(fd);

  FP8("quantize in out --scaling %s", large[_i].scaling);
  expect_bounded_memory();
  const file_reader *out = test_open("out");
  uint8_t codes[2];
  float scale;
  read_end(test_entry(out, "w"), codes, sizeof codes);
  read_end(test_entry(out, "w_scale_inv"), &scale, sizeof scale);
  ck_assert(codes[0] == 0 && codes[1] == 0xFE && scale == 1.0F / 64);
  ck_assert(json_number_at(FP8_JSON("norm out --json"), "norm") == 7);
  expect_bounded_memory();
  ASSERT_CONTAINS(FP8("compare in out"), "no value differs");
  expect_bounded_memory();
  ck_assert_int_eq(unlink("out"), 0);
}
END_TEST

START_TEST(a_column_major_array_takes_bounded_memory) {
  test_raw_npy("in.npy", 1, "{'descr':'>f4','fortran_order':True,'shape':(12000,12000)}", NULL,
               (int64_t)4 * 12000 * 12000);
  ck_assert(json_number_at(FP8_JSON("norm in.npy --json"), "norm") == 0);
  expect_bounded_memory();
}
END_TEST

TEST_CASES(large) {
  if (!test_full()) {
    test_skip("tensors of over 512 MiB", "they write gigabytes: run scripts/test --full");
    return;
  }
  tcase_add_loop_test(cases, the_last_value_is_right_and_memory_is_bounded, 0,
                      sizeof large / sizeof *large);
  tcase_add_test(cases, a_column_major_array_takes_bounded_memory);
}
