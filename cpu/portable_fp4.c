/* The kernels of e2m1 in plain C. */
#include "cpu/kernels.h"
#include "cpu/values.h"

enum { UNIT = FP8_FP4_UNIT };

static float element(const cpu_span *span, int64_t index) {
  return CPU_BY_FLOAT(span->from, cpu_get_float, span->x, index);
}

static uint32_t raise_peaks(const cpu_span *span, uint32_t *peaks) {
  uint32_t highest = 0;
  for (int64_t i = 0; i < span->count; i++) {
    const uint32_t magnitude = cpu_magnitude(element(span, i));
    if (magnitude > peaks[i / UNIT]) peaks[i / UNIT] = magnitude;
    if (magnitude > highest) highest = magnitude;
  }
  return highest;
}

static float squared_residues(const cpu_span *span, int64_t unit, float scale) {
  float sum = 0;
  for (int64_t i = unit * UNIT; i < (unit + 1) * UNIT; i++) {
    const float residue = fp8_e2m1_residue(fp8_from_bits(cpu_magnitude(element(span, i))) * scale);
    sum += residue * residue;
  }
  return sum;
}

static uint32_t best_byte(fp8_fp4_rule rule, const cpu_span *span, int64_t unit, uint32_t plain) {
  uint32_t best = 0;
  float least = 0;
  for (int offset = fp8_search_highest(rule); offset >= fp8_search_lowest(rule); offset--) {
    const uint32_t candidate = fp8_search_candidate(rule, plain, offset);
    const float scale = fp8_fp4_scale(rule, candidate);
    float error = squared_residues(span, unit, scale);
    if (!rule.is_nv) error += squared_residues(span, unit + 1, scale);
    error *= fp8_search_weight(rule, candidate, offset);
    if (offset < fp8_search_highest(rule) && error >= least) continue;
    least = error;
    best = candidate;
  }
  return best;
}

static void choose_scales(const fp8_fp4_rule *rule, bool search, const cpu_span *span,
                          const uint32_t *peaks, cpu_fp4_scales *chosen) {
  const int64_t units = rule->is_nv ? 1 : 2;
  for (int64_t first = 0; first < span->count / UNIT; first += units) {
    const float amax = fp8_from_bits((uint32_t)fp8_max(peaks[first], peaks[first + units - 1]));
    uint32_t byte = fp8_fp4_byte(*rule, amax);
    if (search && amax != 0 && fp8_is_finite(amax)) byte = best_byte(*rule, span, first, byte);
    chosen->bytes[first / units] = (uint8_t)byte;
    for (int64_t unit = first; unit < first + units; unit++) {
      chosen->scales[unit] = fp8_fp4_scale(*rule, byte);
      chosen->inverses[unit] = fp8_fp4_inverse(*rule, byte);
    }
  }
}

static void encode(const cpu_span *span, const cpu_fp4_scales *chosen) {
  for (int64_t i = 0; i < span->count; i += 2) {
    const float scale = chosen->scales[i / UNIT];
    span->out[i / 2] = (char)(fp8_encode_e2m1(element(span, i) * scale) |
                              fp8_encode_e2m1(element(span, i + 1) * scale) << 4);
  }
}

static void measure(const cpu_span *span, const float *inverses, fp8d_stats *stats) {
  for (int64_t i = 0; i < span->count; i++)
    fp8_fp4_tally(element(span, i), cpu_get_f32(span->scales, i / UNIT), inverses[i / UNIT], stats);
}

static void decode(const cpu_span *span) {
  for (int64_t i = 0; i < span->count; i++) {
    const float value = fp8_decode_e2m1((uint8_t)span->x[i / 2] >> i % 2 * 4);
    CPU_BY_FLOAT(span->to, cpu_put_float, span->out, i,
                 value * cpu_get_f32(span->scales, i / UNIT));
  }
}

const cpu_fp4_kernels cpu_portable_fp4 = {.group = 2 * UNIT,
                                          .raise_peaks = raise_peaks,
                                          .choose_scales = choose_scales,
                                          .encode = encode,
                                          .measure = measure,
                                          .decode = decode};
