#include <stdio.h>
#include <stdlib.h>

#include "tests/files/make_files.h"

#define HEADER(descr, shape) "{'descr': " descr ", 'fortran_order': False, 'shape': " shape ", }"

START_TEST(reads_every_version_and_spelling) {
  static const char *const headers[] = {
      HEADER("'<f2'", "(2, 1)"), "{\"shape\":(2L,1L,),\"fortran_order\":True,\"descr\":\"=f2\"}",
      HEADER("'<f2'", "(2, 1)") "  # a remark"};
  test_raw_npy("x.npy", _i + 1, headers[_i], "abcd", 4);
  ck_assert_mem_eq(test_expect("x.npy", "x", "f16[2,1]"), "abcd", 4);
}
END_TEST

START_TEST(swaps_big_endian_numbers) {
  static const char *const cases[][3] = {{HEADER("'>f2'", "(4,)"), "f16[4]", "badcfehg"},
                                         {HEADER("'>f4'", "(2,)"), "f32[2]", "dcbahgfe"},
                                         {HEADER("'>i8'", "()"), "i64[]", "hgfedcba"},
                                         {HEADER("'>c8'", "()"), "C64[]", "dcbahgfe"},
                                         {HEADER("'<V2'", "(4,)"), "bf16[4]", "abcdefgh"},
                                         {HEADER("'<f1'", "(8,)"), "e5m2[8]", "abcdefgh"}};
  test_raw_npy("x.npy", 1, cases[_i][0], "abcdefgh", 8);
  ck_assert_mem_eq(test_expect("x.npy", "x", cases[_i][1]), cases[_i][2], 8);
}
END_TEST

static const int64_t column_major[][3] = {{2, 3, 4},      {1100, 1, 1300}, {3, 1, 200001},
                                          {200001, 3, 1}, {1030, 2, 1030}, {7, 40003, 5},
                                          {5, 0, 3},      {2900, 1, 2900}};

START_TEST(reorders_a_column_major_array) {
  const int64_t *shape = column_major[_i];
  const int64_t count = shape[0] * shape[1] * shape[2];
  int32_t *stored = test_zeros(4 * count);
  for (int64_t i = 0; i < count; i++) {
    const int64_t k = i % shape[2];
    const int64_t j = i / shape[2] % shape[1];
    stored[i / shape[2] / shape[1] + shape[0] * (j + shape[1] * k)] = (int32_t)i;
  }
  char header[128];
  snprintf(header, sizeof header, "{'descr':'<i4','fortran_order':True,'shape':(%d,%d,%d)}",
           (int)shape[0], (int)shape[1], (int)shape[2]);
  test_raw_npy("x.npy", 1, header, stored, 4 * count);
  setenv("TMPDIR", ".", 1);
  const int32_t *read = test_data(test_entry(test_open("x.npy"), "x"));
  int64_t right = 0;
  while (right < count && read[right] == right) right++;
  ck_assert_int_eq(right, count);
  ck_assert_int_eq(test_count_files(), 1);
}
END_TEST

START_TEST(bytes_become_fp8_by_the_users_word) {
  test_raw_npy("q.npy", 1, _i ? HEADER("'<V1'", "(1,)") : HEADER("'|u1'", "(1,)"), "x", 1);
  test_raw_npy("q_scale_inv.npy", 1, HEADER("'|u1'", "()"), "y", 1);
  file_reader *file;
  ASSERT_OK(file_open("q.npy", &(file_open_options){FP8D_E4M3FNUZ}, &file, &test_error));
  ck_assert_int_eq(test_entry(file, "q")->dtype, FP8D_E4M3FNUZ);
  ck_assert_int_eq(test_entry(file, "q_scale_inv")->dtype, FP8D_E8M0);
  file_close(file);
}
END_TEST

START_TEST(fp8_is_written_as_bytes_and_read_as_itself) {
  TEST_SAVE("q.npy", {"w", FP8D_E5M2FNUZ, 1, {3}, "abc"},
            {"w_scale_inv", FP8D_F32, 0, {0}, (float[]){2}});
  size_t size;
  char *text = test_read_file("q.npy", &size);
  ASSERT_CONTAINS(text + 10, HEADER("'|u1'", "(3,)"));
  ck_assert_uint_eq(size % 64, 3);
  free(text);
  ck_assert_mem_eq(test_expect("q.npy", "q", "e5m2fnuz[3]"), "abc", 3);
  ck_assert(*(float *)test_expect("q.npy", "q_scale_inv", "f32[]") == 2);
}
END_TEST

static const struct {
  int version;
  const char *header, *message;
} refused[] = {
    {4, HEADER("'<f4'", "()"), "version 4.0"},
    {1, HEADER("'<V1'", "(4,)"), "--input-format"},
    {1, HEADER("'|O'", "(4,)"), "pickled objects"},
    {1, HEADER("'<U1'", "()"), "'<U1' is not a tensor type"},
    {1, HEADER("[('a', '<f4')]", "()"), "structured array"},
    {1, HEADER("'<f4'", "(2,)"), "truncated"},
    {1, HEADER("'<f2'", "()"), "2 trailing bytes"},
    {1, HEADER("'<f4'", "(-1,)"), "negative"},
    {1, HEADER("'<f4'", "(99999999999999999999,)"), "limit"},
    {1, HEADER("'<f4'", "(1 1)"), "malformed"},
    {1, "{'descr': '<f4', 'shape': ()}", "malformed"},
    {1, HEADER("'|u1'", "(4,)") " # fp8d F8_E4M3 {\"fp8d.version\":\"7\"}", "format version 7"},
};

START_TEST(refuses_what_is_no_tensor) {
  test_raw_npy("x.npy", refused[_i].version, refused[_i].header, "abcd", 4);
  file_reader *file;
  ck_assert_int_ne(file_open("x.npy", NULL, &file, &test_error), FP8D_OK);
  ASSERT_CONTAINS(test_error.message, refused[_i].message);
}
END_TEST

TEST_CASES(npy) {
  tcase_add_loop_test(cases, reads_every_version_and_spelling, 0, 3);
  tcase_add_loop_test(cases, swaps_big_endian_numbers, 0, 6);
  tcase_add_loop_test(cases, reorders_a_column_major_array, 0,
                      sizeof column_major / sizeof *column_major);
  tcase_add_loop_test(cases, bytes_become_fp8_by_the_users_word, 0, 2);
  tcase_add_test(cases, fp8_is_written_as_bytes_and_read_as_itself);
  tcase_add_loop_test(cases, refuses_what_is_no_tensor, 0, sizeof refused / sizeof *refused);
}
