#include "tests/cpu/spans.h"

const fp8d_dtype floats[] = {FP8D_F32, FP8D_F16, FP8D_BF16};
const fp8d_dtype formats[] = {FP8D_E5M2, FP8D_E4M3FN, FP8D_E5M2FNUZ, FP8D_E4M3FNUZ};
_Alignas(64) char input[ALL * 4], wanted[ALL * 4], got[ALL * 4];

void fill_with_all(fp8d_dtype dtype, uint64_t *seed) {
  for (uint32_t i = 0; i < ALL; i++) {
    const uint32_t lower[] = {0, 1, 0xFFFF, 0x8000, (uint16_t)test_random(seed)};
    if (dtype == FP8D_F32) {
      cpu_put_i32(input, i, (int32_t)(i << 16 | lower[test_random(seed) % 5]));
    } else {
      cpu_put_u16(input, i, (uint16_t)i);
    }
  }
}

int scale_count(int tier) { return test_full() ? 400 : tier_is_emulated(tier) ? 8 : 16; }

float scale_number(int index, uint64_t *seed) {
  static const float chosen[] = {1, 0, 0x1p-127F, FLT_MAX, 448.0F / 3, 0x1.fffffep89F};
  if (index < 6) return chosen[index];
  return index % 2 ? fabsf(random_value(seed)) : fp8_from_bits(test_random(seed) % FP8_F32_INF);
}

void expect_same_floats(fp8d_dtype dtype, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    const float a = cpu_get_float(dtype, wanted, i);
    const float b = cpu_get_float(dtype, got, i);
    REQUIRE(fp8_bits(a) == fp8_bits(b) || (isnan(a) && isnan(b)), "%s %lld is %a, not %a",
            fp8d_dtype_name(dtype), (long long)i, b, a);
  }
}

bool is_close(double a, double b) { return a == b || fabs(a - b) <= 1e-6 * fabs(a); }

void expect_same_codes(const cpu_kernels *tier, cpu_span span, bool with_stats) {
  cpu_findings findings[2] = {{0}};
  fp8d_stats stats[2] = {{0}};
  span.out = wanted;
  cpu_portable.encode(&span, &findings[0], with_stats ? &stats[0] : NULL);
  span.out = got;
  tier->encode(&span, &findings[1], with_stats ? &stats[1] : NULL);
  const char *wrong = NULL;
  if (memcmp(wanted, got, span.count) != 0) wrong = "codes";
  if (findings[0].amax != findings[1].amax || findings[0].nonfinite != findings[1].nonfinite)
    wrong = "findings";
  if (!is_close(stats[0].sum_squares, stats[1].sum_squares) ||
      !is_close(stats[0].error_squares, stats[1].error_squares) ||
      stats[0].max_error != stats[1].max_error || stats[0].clipped != stats[1].clipped ||
      stats[0].flushed != stats[1].flushed || stats[0].nonfinite != stats[1].nonfinite)
    wrong = "stats";
  REQUIRE(!wrong, "%s differ: %s to %s, %lld from %a, width %lld, scale %a, saturate %d", wrong,
          fp8d_dtype_name(span.from), fp8d_dtype_name(span.to), (long long)span.count,
          cpu_get_float(span.from, span.x, 0), (long long)span.width, cpu_get_f32(span.scales, 0),
          span.saturate);
}
