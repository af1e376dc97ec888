/* The SIMD casts to FP8 against the portable one. Inputs go in short, sorted spans: one NaN in a
 * long span would send all of it to the portable kernel. */
#include "tests/cpu/spans.h"

enum { SPAN = 128, LONG = 4096 /* on every tier, a table repays its making */ };

START_TEST(every_input_encodes_alike) {
  const cpu_kernels tier = tier_kernels(_i);
  uint64_t seed = 1;
  for (int round = 0; round < 12 * scale_count(_i); round++) {
    float scales[SPAN];
    const float scale = scale_number(round / 12, &seed);
    for (int i = 0; i < SPAN; i++) scales[i] = scale;
    cpu_span span = {.from = floats[round % 3], .to = formats[round % 4], .count = SPAN};
    fill_with_all(span.from, &seed);
    for (int64_t at = 0; at < ALL; at += SPAN) {
      const uint64_t choice = test_random(&seed);
      span.x = input + at * fp8_dtype_bytes(span.from);
      span.scales = (const char *)scales;
      span.width = choice & 1 ? 1 : SPAN;
      span.saturate = choice & 6;
      span.stream = choice & 8;
      expect_same_codes(&tier, span, choice & 16);
    }
  }
}
END_TEST

/* Long spans, under one scale or under tiles whose scales may share a mantissa. */
START_TEST(every_16_bit_float_encodes_alike_by_table) {
  const cpu_kernels tier = tier_kernels(1 + _i / 2);
  const fp8d_dtype from = _i % 2 ? FP8D_F16 : FP8D_BF16;
  const int infinity = _i % 2 ? FP8_F16_INF : 0x7F80;
  uint64_t seed = 8;
  for (int round = 0; round < 4 * 8 * scale_count(1 + _i / 2); round++) {
    /* A step with one subnormal number leaves the table, and so does a span with many. Sorted
     * inputs keep those together; zeros, which must not leave it, are strewn in. */
    for (int i = 0; i < ALL; i++) {
      const int bits = (i + round * 37) % ALL;
      const bool zero = (bits & infinity) == infinity || (round % 11 == 0 && i % 9 == 0);
      cpu_put_u16(input, i, zero ? bits & 0x8000 : bits);
    }
    /* The scale of an amax of the same dtype puts many products at or beside a tie. */
    uint16_t rounded;
    cpu_put_float(from, &rounded, 0, fabsf(random_value(&seed)));
    const float amax = cpu_get_float(from, &rounded, 0);
    const float scale = round % 16 < 8 ? scale_number(round / 16, &seed) : 448 / amax;
    cpu_scale_cache cache = {.state = CPU_CACHE_EMPTY};
    float scales[LONG / 32];
    for (int i = 0; i < LONG / 32; i++) scales[i] = ldexpf(scale, -(i % 3));
    if (round % 5 == 0) scales[round % (LONG / 32)] *= 0.9F;
    cpu_span span = {.from = from, .to = formats[round % 4], .scales = (const char *)scales};
    for (int64_t at = 0; at < ALL; at += LONG) {
      span.x = input + at * 2;
      span.count = LONG;
      span.width = round % 3 ? LONG : 32 << round / 3 % 3;
      span.cache = round % 13 < 5 ? &cache : NULL;
      span.saturate = round % 7;
      expect_same_codes(&tier, span, false);
    }
  }
}
END_TEST

/* Small weights, so that spans leave the table at all sorts of places. */
START_TEST(a_span_goes_on_where_the_table_gives_up) {
  static const int64_t widths[] = {32, 64, 96, 128, 192, 1024, 2 * LONG};
  const cpu_kernels tier = tier_kernels(_i);
  uint64_t seed = 12;
  for (int round = 0; round < 30 * scale_count(_i); round++) {
    float scales[LONG / 16];
    for (int i = 0; i < LONG / 16; i++) scales[i] = ldexpf(1234.5F, -(i % 3));
    cpu_scale_cache cache = {.state = CPU_CACHE_EMPTY};
    const cpu_span span = {.x = input,
                           .from = floats[1 + round % 2],
                           .to = FP8D_E4M3FN,
                           .count = 2 * LONG - round % 5 * 50,
                           .width = widths[round % 7],
                           .scales = (const char *)scales,
                           .saturate = true,
                           .cache = round % 3 ? NULL : &cache};
    const uint64_t rarity = 50 + test_random(&seed) % 600;
    for (int64_t i = 0; i < span.count; i++) {
      const float value = (float)(test_random(&seed) % 4001) / 8000 - 0.25F;
      cpu_put_float(span.from, input, i, test_random(&seed) % rarity ? value : 1e-5F);
    }
    expect_same_codes(&tier, span, false);
  }
}
END_TEST

/* One input in each span of zeros, so that nothing but that input can send it off the table. */
START_TEST(the_table_knows_where_it_ends) {
  const cpu_kernels tier = tier_kernels(_i);
  uint64_t seed = 10;
  for (int round = 0; round < 500 * scale_count(_i); round++) {
    const int exponent = (int)(test_random(&seed) % 72) - 32;
    const float scale = ldexpf(1 + (float)(test_random(&seed) % (1 << 23)) * 0x1p-23F, exponent);
    const cpu_span span = {.x = input,
                           .from = floats[1 + round % 2],
                           .to = formats[round / 2 % 4],
                           .count = LONG,
                           .width = LONG,
                           .scales = (const char *)&scale,
                           .saturate = true};
    const float least_normal = ldexpf(1, 1 - fp8_format_of(span.to).bias);
    const float edges[] = {least_normal / scale, least_normal / 16 / scale, 0x1p-14F, 0x1p-22F};
    const float near = 0.5F + (float)(test_random(&seed) % 1024) / 1024;
    memset(input, 0, LONG * 2);
    cpu_put_float(span.from, input, round % LONG, fminf(edges[round / 8 % 4] * near, 65504));
    expect_same_codes(&tier, span, false);
  }
}
END_TEST

/* Each tile has a scale of its own, and inputs on both sides of where a binade of codes begins. */
START_TEST(bf16_encodes_alike_at_the_edges_of_binades) {
  enum { COUNT = 20000 };
  static const int64_t widths[] = {32, 96, 128};
  const cpu_kernels tier = tier_kernels(_i);
  uint64_t seed = 14;
  for (int round = 0; round < 3 * scale_count(_i); round++) {
    float scales[COUNT / 32];
    const cpu_span span = {.x = input,
                           .from = FP8D_BF16,
                           .to = formats[round % 4],
                           .count = COUNT - round,
                           .width = widths[round % 3],
                           .scales = (const char *)scales,
                           .saturate = round % 5};
    for (int i = 0; i < COUNT / 32; i++)
      scales[i] = ldexpf(1 + (float)(test_random(&seed) % (1 << 23)) * 0x1p-23F, i % 160 - 80);
    for (int64_t i = 0; i < span.count; i++) {
      const float edge = ldexpf(1, (int)(test_random(&seed) % 40) - 22) / scales[i / span.width];
      const uint64_t sign = test_random(&seed) & 0x8000;
      cpu_put_u16(input, i, (uint16_t)(cpu_to_bf16(edge) + test_random(&seed) % 25 - 12 + sign));
    }
    expect_same_codes(&tier, span, false);
    expect_same_codes(&tier, span, true);
  }
}
END_TEST

TEST_CASES(encode) {
  tcase_add_loop_test(cases, bf16_encodes_alike_at_the_edges_of_binades, 1, tier_count());
  tcase_add_loop_test(cases, every_input_encodes_alike, 1, tier_count());
  tcase_add_loop_test(cases, every_16_bit_float_encodes_alike_by_table, 0, 2 * (tier_count() - 1));
  tcase_add_loop_test(cases, a_span_goes_on_where_the_table_gives_up, 1, tier_count());
  tcase_add_loop_test(cases, the_table_knows_where_it_ends, 1, tier_count());
}
