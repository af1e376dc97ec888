#include "core/dtype.h"
#include "tests/support/batch.h"

START_TEST(the_table_agrees_with_the_public_list) {
  size_t listed = 0;
#define X(NAME, number, text, bytes)                                                               \
  listed++;                                                                                        \
  ck_assert_int_eq(fp8d_dtype_from_name(text), number);                                            \
  ck_assert_int_eq(fp8_dtype_bytes(number), bytes);
  FP8D_DTYPES(X)
#undef X
  ck_assert(fp8_dtypes[listed - 1].dtype && !fp8_dtypes[listed].dtype);
}
END_TEST

/* A name that two rows shared would lead to the first of them. */
START_TEST(every_name_leads_back_to_its_row) {
  for (const fp8_dtype_info *row = fp8_dtypes; row->name; row++) {
    ck_assert_ptr_eq(fp8_dtype_by_safetensors(row->safetensors), row);
    if (row->npy) ck_assert_ptr_eq(fp8_dtype_by_npy(row->npy), row);
    if (row->dtype_class == FP8_CLASS_FILE) continue;
    ck_assert_ptr_eq(fp8_dtype_info_of(row->dtype), row);
    ck_assert_int_eq(fp8_is_float(row->dtype), row->dtype_class == FP8_CLASS_FLOAT);
    ck_assert_int_eq(fp8_is_fp8(row->dtype), row->dtype_class == FP8_CLASS_FP8);
  }
}
END_TEST

START_TEST(what_is_no_dtype_has_no_row) {
  static const int numbers[] = {0, 14, 63, 64, 64 + FP8D_F32, 64 + FP8D_E5M2, -1};
  for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
    const fp8d_dtype dtype = (fp8d_dtype)numbers[i];
    ck_assert(!fp8_dtype_info_of(dtype) && !fp8_dtype_bits(dtype));
    ck_assert(!fp8_is_float(dtype) && !fp8_is_fp8(dtype));
  }
  ck_assert_int_eq(fp8d_dtype_from_name("F4"), FP8D_DTYPE_UNSET);
}
END_TEST

static const struct {
  int bits;
  fp8_range elements, bytes;
} ranges[] = {{32, {3, 5}, {12, 20}},
              {8, {3, 5}, {3, 5}},
              {4, {2, 4}, {1, 2}},
              {4, {3, 4}, {1, 3}},
              {4, {3, 0}, {1, 0}},
              {6, {1, 2}, {0, 3}},
              {64, {0, (int64_t)1 << 48}, {0, (int64_t)1 << 51}}};

START_TEST(byte_ranges_cover_every_bit_and_no_more) {
  const fp8_range bytes = fp8_byte_range(ranges[_i].bits, ranges[_i].elements);
  ck_assert_int_eq(bytes.first, ranges[_i].bytes.first);
  ck_assert_int_eq(bytes.count, ranges[_i].bytes.count);
}
END_TEST

TEST_CASES(dtype) {
  tcase_add_test(cases, the_table_agrees_with_the_public_list);
  tcase_add_test(cases, every_name_leads_back_to_its_row);
  tcase_add_test(cases, what_is_no_dtype_has_no_row);
  tcase_add_loop_test(cases, byte_ranges_cover_every_bit_and_no_more, 0,
                      sizeof ranges / sizeof *ranges);
}
