/* The reference's encoders against their definition: the nearest decoded value, ties to even. */
#include "conformance/reference/numbers.h"
#include "tests/support/test.h"

/* Checks the values at, between and next to the magnitudes of `code` and the next one. */
static void check_step(float low, float high, int code, int (*encode)(float value)) {
  const float midpoint = low / 2 + high / 2;
  const float values[] = {low,      nextafterf(low, high),      nextafterf(midpoint, low),
                          midpoint, nextafterf(midpoint, high), nextafterf(high, low)};
  const int codes[] = {code, code, code, code + code % 2, code + 1, code + 1};
  for (int i = 0; i < 6; i++)
    if (encode(values[i]) != codes[i])
      ck_abort_msg("%a gave %X, not %X", values[i], encode(values[i]), codes[i]);
}

static const ref_format *format;
static int encode_fp8(float value) { return ref_encode(format, value, true); }
static int encode_f16(float value) { return ref_encode_16(value, 10, 15); }
static int encode_bf16(float value) { return ref_encode_16(value, 7, 127); }

START_TEST(fp8_rounds_to_nearest_even) {
  ref_prepare();
  format = ref_format_of(_i);
  for (int code = 0; code < format->max_code; code++)
    check_step(format->values[code], format->values[code + 1], code, encode_fp8);
  for (int code = 0; code < 256; code++)
    if (!isnan(format->values[code]))
      ck_assert_int_eq(ref_encode(format, format->values[code], false), code);
}
END_TEST

START_TEST(f16_and_bf16_round_to_nearest_even) {
  ref_prepare();
  for (int code = 0; code < 0x7BFF; code++)
    check_step(ref_ref.f16[code], ref_ref.f16[code + 1], code, encode_f16);
  for (int code = 0; code < 0x7F7F; code++) {
    check_step(ref_ref.bf16[code], ref_ref.bf16[code + 1], code, encode_bf16);
    if (ref_bits(ref_ref.bf16[code]) != (uint32_t)code << 16) ck_abort_msg("bf16 %X", code);
  }
  ck_assert_int_eq(encode_f16(1), 0x3C00);
  ck_assert_int_eq(encode_f16(65519.996F), 0x7BFF);
  ck_assert_int_eq(encode_f16(-65520), 0xFC00);
  ck_assert_int_eq(encode_bf16(0x1.ffp127F), 0x7F80);
}
END_TEST

TEST_CASES(reference) {
  tcase_add_loop_test(cases, fp8_rounds_to_nearest_even, FP8D_E5M2, FP8D_E4M3FNUZ + 1);
  tcase_add_test(cases, f16_and_bf16_round_to_nearest_even);
}
