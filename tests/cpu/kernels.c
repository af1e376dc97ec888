/* Each SIMD kernel against the portable one, which the case list holds to the reference. */
#include "tests/cpu/spans.h"

START_TEST(every_code_decodes_alike) {
  const cpu_kernels tier = tier_kernels(_i);
  uint64_t seed = 2;
  for (int round = 0; round < 12 * 20 * scale_count(_i); round++) {
    static const int64_t widths[] = {256, 1, 32, 64, 96};
    float scales[256];
    for (int i = 0; i < 256; i++) scales[i] = scale_number(i % 2 ? 7 : round / 12, &seed);
    for (int i = 1; i < 256 && round % 7 < 3; i++) scales[i] = ldexpf(scales[0], -(i * 7 % 20));
    cpu_span span = {.x = input, .from = formats[round % 4], .to = floats[round % 3], .count = 256};
    span.scales = (const char *)scales;
    span.width = widths[round % 5];
    for (int code = 0; code < 256; code++) {
      const bool finite = fp8_is_finite(fp8_decode(code, fp8_format_of(span.from)));
      input[code] = (char)(finite || test_random(&seed) % 64 == 0 ? code : 0);
    }
    span.out = wanted;
    cpu_portable.decode(&span);
    span.out = got;
    tier.decode(&span);
    expect_same_floats(span.to, span.count);
  }
}
END_TEST

/* Products at and beside a tie of bf16, where a scale of 9 to 13 bits puts many of them. */
START_TEST(columns_round_ties_to_even) {
  enum { COUNT = 4096 };
  const cpu_kernels tier = tier_kernels(_i);
  uint64_t seed = 11;
  static float scales[COUNT];
  for (int round = 0; round < 4 * scale_count(_i); round++) {
    cpu_span span = {.x = input,
                     .from = formats[round % 4],
                     .to = FP8D_BF16,
                     .count = COUNT,
                     .width = 1,
                     .scales = (const char *)scales};
    for (int i = 0; i < COUNT; i++) {
      const uint64_t bits = test_random(&seed);
      const uint32_t mantissa = (bits & (0x7FFFFFU << (11 + i % 5) & 0x7FFFFF)) | (i % 7 == 0);
      scales[i] = fp8_from_bits((37 + (bits >> 24) % 180) << 23 | mantissa);
      input[i] = (char)(bits >> 56);
      if (!fp8_is_finite(fp8_decode(bits >> 56, fp8_format_of(span.from)))) input[i] = 0;
    }
    span.out = wanted;
    cpu_portable.decode(&span);
    span.out = got;
    tier.decode(&span);
    expect_same_floats(span.to, COUNT);
  }
}
END_TEST

START_TEST(every_input_multiplies_alike) {
  const cpu_kernels tier = tier_kernels(_i);
  uint64_t seed = 3;
  for (int round = 0; round < 9 * scale_count(_i); round++) {
    float factor = scale_number(round / 9, &seed) * (round % 2 ? -1.0F : 1.0F);
    if (round / 9 == 6) factor = fp8_from_bits(FP8_F32_ABS); /* a NaN that rounding would carry */
    cpu_span span = {.x = input, .from = floats[round % 3], .to = floats[round / 3 % 3]};
    span.count = span.width = ALL;
    fill_with_all(span.from, &seed);
    span.out = wanted;
    cpu_portable.multiply(&span, factor);
    span.out = got;
    ck_assert(tier.multiply(&span, factor));
    expect_same_floats(span.to, ALL);
  }
}
END_TEST

START_TEST(every_amax_gives_the_same_scale) {
  const cpu_kernels tier = tier_kernels(_i);
  static const float maxima[] = {448, 57344, 240, 2, 3.9F, 1e30F};
  uint64_t seed = 4;
  for (int round = 0; round < 6 * 5; round++) {
    const int kind = round / 6;
    const cpu_scale_rule rule = {.maximum = maxima[round % 6],
                                 .epsilon = kind == 1 ? 100.0F : 0.0F,
                                 .pow2 = kind == 2,
                                 .mx = kind >= 3,
                                 .mx_floor = kind == 4};
    fill_with_all(FP8D_F32, &seed);
    for (int64_t at = 0; at < ALL; at += ALL / 2) {
      memset(wanted, 0, sizeof wanted);
      memset(got, 0, sizeof got);
      cpu_portable.derive(&rule, input + at * 4, ALL / 2 - 1, wanted, wanted + ALL * 2);
      tier.derive(&rule, input + at * 4, ALL / 2 - 1, got, got + ALL * 2);
      ck_assert_msg(memcmp(wanted, got, sizeof got) == 0, "rule %d, maximum %g", kind,
                    rule.maximum);
    }
  }
}
END_TEST

/* Any count, width and alignment. 16 past a cache line, streaming takes another path. */
START_TEST(ragged_spans_agree) {
  const cpu_kernels tier = tier_kernels(_i);
  static const int64_t widths[] = {1, 2, 8, 15, 16, 32, 33, 48, 64, 96, 100, 128, 1000};
  static const int64_t offsets[] = {0, 16, 1, 34};
  uint64_t seed = 5;
  for (int round = 0; round < 2000; round++) {
    float scales[700];
    char *x = input + test_random(&seed) % 64;
    cpu_span span = {.x = x, .from = floats[round % 3], .to = formats[round % 4], .stream = true};
    span.count = 1 + (int64_t)(test_random(&seed) % 700);
    span.width = widths[round % 13];
    span.scales = (const char *)scales;
    span.saturate = true;
    for (int64_t i = 0; i < span.count; i++) {
      cpu_put_float(span.from, x, i, random_value(&seed));
      scales[i] = 100 * fabsf(random_value(&seed));
    }
    expect_same_codes(&tier, span, round % 5 == 0);

    char *out = got + 4096 + offsets[test_random(&seed) % 4];
    memset(out, 0x55, 1024);
    span.out = out;
    tier.encode(&span, &(cpu_findings){0}, NULL);
    REQUIRE(!memcmp(out, wanted, span.count) && out[span.count] == 0x55, "round %d", round);

    for (int i = 0; i < 704; i++) cpu_put_f32(wanted, i, i % 3 ? 0.0F : 1.5F);
    memcpy(got, wanted, 704 * 4);
    const uint32_t peak = cpu_portable.raise_peaks(&span, wanted);
    REQUIRE(tier.raise_peaks(&span, got) == peak, "the peak differs in round %d", round);
    expect_same_floats(FP8D_F32, 704);

    const int64_t rows = fp8_min(span.count, 1 + round % 11);
    cpu_span row = {.x = x, .from = span.from, .to = span.from, .count = span.count / rows};
    row.width = row.count;
    for (int i = 0; i < 2; i++) {
      row.out = i ? got : wanted;
      (i ? tier.fold_rows : cpu_portable.fold_rows)(&row, rows,
                                                    row.count * fp8_dtype_bytes(row.from));
    }
    REQUIRE(!memcmp(wanted, got, 704 * 4), "the folded rows differ in round %d", round);
  }
}
END_TEST

START_TEST(sums_keep_their_bound_at_every_magnitude) {
  const cpu_kernels tier = tier_kernels(_i);
  uint64_t seed = 6;
  for (int exponent = -149; exponent < 126; exponent++) {
    const cpu_span span = {.x = input, .from = FP8D_F32, .count = 5000, .width = 5000};
    for (int i = 0; i < span.count; i++)
      cpu_put_f32(input, i, ldexpf(fabsf(random_value(&seed)), exponent));
    for (int squares = 0; squares < 2; squares++) {
      const double exact = cpu_portable.sum(&span, 0.75F, squares);
      const double sum = tier.sum(&span, 0.75F, squares);
      REQUIRE(is_close(exact, sum), "%g, not %g, near 2^%d", sum, exact, exponent);
    }
  }
}
END_TEST

/* With these settings a step leaves its quotients, unblurred, in the weights. */
START_TEST(adam_agrees_at_every_magnitude) {
  enum { COUNT = ALL / 4 };
  const cpu_kernels tier = tier_kernels(_i);
  uint64_t seed = 9;
  memset(input, 0, sizeof input);
  for (int round = 0; round < 2 * scale_count(_i); round++) {
    const float correction = round < 2
                                 ? fp8_from_bits(fp8_bits(1) - round)
                                 : fp8_moment_at(round % 2 ? 0.999 : 0.99999, round).correction;
    const fp8_adam_rule rule = {{1, 0, correction}, {1, 0, correction}, 1, 1, .lr = 1};
    for (int i = 0; i < COUNT; i++) {
      const uint32_t bits = (uint32_t)test_random(&seed) & 0x807FFFFF;
      const float moment =
          fp8_from_bits(i % 61 ? bits | i * 256 / COUNT << 23 : bits & ~FP8_F32_ABS);
      cpu_put_f32(wanted, i, -0.0F);
      cpu_put_f32(wanted, COUNT + i, round % 3 ? moment : correction);
      cpu_put_f32(wanted, 2 * COUNT + i, round % 3 ? correction : fabsf(moment));
    }
    memcpy(got, wanted, sizeof got);
    for (int i = 0; i < 2; i++) {
      char *state = i ? got : wanted;
      const cpu_state_span span = {state,    state + COUNT * 4, state + COUNT * 8, input,
                                   FP8D_F32, FP8D_F32,          FP8D_F32,          .count = COUNT};
      (i ? tier.adam : cpu_portable.adam)(&rule, &span);
    }
    expect_same_floats(FP8D_F32, 3 * COUNT);
  }
}
END_TEST

START_TEST(transposes_agree) {
  const cpu_kernels tier = tier_kernels(_i);
  uint64_t seed = 7;
  for (size_t i = 0; i < sizeof input; i++) input[i] = (char)test_random(&seed);
  for (int round = 0; round < 150; round++) {
    cpu_patch patch = {.from = input + round, .stream = round % 2};
    patch.rows = 1 + (int64_t)(test_random(&seed) % 600);
    patch.cols = 1 + (int64_t)(test_random(&seed) % 200);
    patch.from_stride = patch.cols + round % 7;
    patch.to_stride = round % 3 ? patch.rows : 640;
    patch.to = wanted + round % 4 * 8;
    cpu_portable.transpose_bytes(&patch);
    patch.to = got + round % 4 * 8;
    tier.transpose_bytes(&patch);
    REQUIRE(memcmp(wanted, got, sizeof got) == 0, "%lld x %lld differs", (long long)patch.rows,
            (long long)patch.cols);
  }
}
END_TEST

TEST_CASES(kernels) {
  tcase_add_loop_test(cases, every_code_decodes_alike, 1, tier_count());
  tcase_add_loop_test(cases, columns_round_ties_to_even, 1, tier_count());
  tcase_add_loop_test(cases, every_input_multiplies_alike, 1, tier_count());
  tcase_add_loop_test(cases, every_amax_gives_the_same_scale, 1, tier_count());
  tcase_add_loop_test(cases, ragged_spans_agree, 1, tier_count());
  tcase_add_loop_test(cases, sums_keep_their_bound_at_every_magnitude, 1, tier_count());
  tcase_add_loop_test(cases, adam_agrees_at_every_magnitude, 1, tier_count());
  tcase_add_loop_test(cases, transposes_agree, 1, tier_count());
}
