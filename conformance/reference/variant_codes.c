/* From floats to codes and back, under any rules. */
#include <float.h>

#include "conformance/reference/variants.h"

float ref_round_to(fp8d_dtype dtype, float value) {
  char rounded[sizeof(float)];
  ref_write_float(dtype, rounded, value);
  return ref_read_float(dtype, rounded);
}

float ref_round_by(const ref_variant *v, ref_deviation to_bf16, float value) {
  const bool *has = v->rules->has + to_bf16;
  if (has[0]) return ref_round_to(FP8D_BF16, value);
  if (has[1]) return ref_round_to(FP8D_F16, value);
  return has[2] ? ref_round_to(v->dtype, value) : value;
}

float ref_code_value(fp8d_dtype format, int code) {
  static const float e2m1[16] = {0,     0.5F,  1,  1.5F,  2,  3,  4,  6,
                                 -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};
  return format == FP8D_E2M1 ? e2m1[code] : ref_format_of(format)->values[code];
}

int ref_last_code(fp8d_dtype format) {
  return format == FP8D_E2M1 ? 7 : ref_format_of(format)->max_code;
}

static int least_normal_code(fp8d_dtype format) {
  if (format == FP8D_E2M1) return 2;
  return format == FP8D_E4M3FN || format == FP8D_E4M3FNUZ ? 8 : 4;
}

static bool is_fnuz(fp8d_dtype format) {
  return format == FP8D_E4M3FNUZ || format == FP8D_E5M2FNUZ;
}

/* What a code is worth to an implementation with the sibling format's bias, over its true worth. */
static float misread_by(const ref_variant *v) {
  if (!v->rules->has[REF_OTHER_BIAS] || v->format == FP8D_E2M1) return 1;
  return is_fnuz(v->format) ? 2 : 0.5F;
}

/* Of a code without a sign. Those past the last go on as if they were numbers. */
static float magnitude_of(fp8d_dtype format, int code) {
  const int per_binade = least_normal_code(format);
  return code <= ref_last_code(format) ? ref_code_value(format, code)
                                       : 2 * ref_code_value(format, code - per_binade);
}

static int nearest_code(fp8d_dtype format, float magnitude) {
  if (format != FP8D_E2M1) return ref_format_of(format)->nearest[ref_interval(magnitude)];
  int code = 0;
  for (; code <= ref_last_code(format); code++) {
    const float midpoint = (magnitude_of(format, code) + magnitude_of(format, code + 1)) / 2;
    if (magnitude < midpoint || (magnitude == midpoint && code % 2 == 0)) break;
  }
  return code;
}

/* One past the last code stands for an overflow. */
static int round_magnitude(const ref_variant *v, float magnitude) {
  const bool *has = v->rules->has;
  const fp8d_dtype format = v->format;
  const int least_normal = least_normal_code(format);
  int code = nearest_code(format, magnitude);
  if (has[REF_TRUNCATES] && magnitude_of(format, code) > magnitude) code--;
  if (has[REF_TIES_AWAY] && code <= ref_last_code(format) &&
      2 * magnitude == magnitude_of(format, code) + magnitude_of(format, code + 1))
    code++;
  if (has[REF_TIES_DOWN] && code > 0 &&
      2 * magnitude == magnitude_of(format, code - 1) + magnitude_of(format, code))
    code--;
  if (has[REF_FLUSHES_BEFORE] && magnitude < magnitude_of(format, least_normal)) return 0;
  return has[REF_FLUSHES_AFTER] && code < least_normal ? 0 : code;
}

float ref_read_input(const ref_variant *v, float x) {
  const bool *has = v->rules->has;
  if (has[REF_FLUSHES_INPUTS] && fabsf(x) < (v->dtype == FP8D_F16 ? 0x1p-14F : FLT_MIN))
    x = copysignf(0, x);
  if (has[REF_INPUT_BF16]) return ref_round_to(FP8D_BF16, x);
  return has[REF_INPUT_F16] ? ref_round_to(FP8D_F16, x) : x;
}

static float code_of_nan(const ref_variant *v, float largest) {
  const bool *has = v->rules->has;
  if (has[REF_NAN_TO_MAX]) return largest;
  if (has[REF_NAN_TO_MIN]) return -largest;
  return has[REF_NAN_TO_ZERO] || v->format == FP8D_E2M1 ? 0 : NAN;
}

static bool saturates(const ref_variant *v, float x) {
  const bool *has = v->rules->has;
  if (v->format == FP8D_E2M1 || (isinf(x) && has[REF_INF_SATURATES])) return true;
  if (isinf(x) && (v->scope != REF_IN_GIVEN || has[REF_INF_STAYS])) return false;
  return !has[REF_NO_SATURATION];
}

static float signed_zero(const ref_variant *v, float scaled) {
  const bool *has = v->rules->has;
  if (!signbit(scaled) || has[REF_POSITIVE_ZERO] || (has[REF_ADDS_ZERO] && scaled == 0)) return 0;
  if (!is_fnuz(v->format)) return -0.0F;
  return has[REF_SIGNED_ZERO] ? NAN : 0;
}

ref_code ref_cast(const ref_variant *v, float x, ref_scale scale) {
  const int last = ref_last_code(v->format);
  const float largest = ref_code_value(v->format, last);
  const float scaled =
      ref_round_by(v, REF_VIA_BF16, scale.divides ? x / scale.factor : x * scale.factor);
  if (isnan(scaled)) return (ref_code){code_of_nan(v, largest), scaled};
  if (isinf(x) && v->rules->has[REF_INF_TO_ZERO]) return (ref_code){0, scaled};
  const int code = round_magnitude(v, fabsf(scaled) / misread_by(v));
  if (code == 0) return (ref_code){signed_zero(v, scaled), scaled};
  if (code <= last) return (ref_code){copysignf(ref_code_value(v->format, code), scaled), scaled};
  if (saturates(v, x)) return (ref_code){copysignf(largest, scaled), scaled, isfinite(x)};
  return (ref_code){v->format == FP8D_E5M2 ? copysignf(INFINITY, scaled) : NAN, scaled};
}

static float read_code(const ref_variant *v, int code) {
  const bool *has = v->rules->has;
  const int sign_bit = v->format == FP8D_E2M1 ? 8 : 0x80;
  const int bits = code % sign_bit;
  const int least_normal = least_normal_code(v->format);
  const float sign = code & sign_bit ? -1.0F : 1.0F;
  const float value = ref_code_value(v->format, code);
  if (!isfinite(value) && has[REF_NAN_AS_NUMBER]) return sign * magnitude_of(v->format, bits);
  if (isnan(value)) return has[REF_NAN_TO_ZERO] ? 0 : value;
  if (bits >= least_normal || bits == 0) return value;
  if (has[REF_IMPLICIT_ONE]) return sign * magnitude_of(v->format, bits + least_normal) / 2;
  return has[REF_FLUSHES_BEFORE] ? sign * 0 : value;
}

/* To f16 or bf16, by the rules' kind of rounding. */
static float round_result(const ref_variant *v, float value) {
  const bool *has = v->rules->has;
  if (v->dtype == FP8D_F32 || !isfinite(value)) return value;
  uint32_t bits = 0;
  ref_write_float(v->dtype, &bits, value);
  const float nearest = ref_read_float(v->dtype, &bits);
  const bool went_up = fabsf(nearest) > fabsf(value);
  bits += went_up ? -1 : 1;
  const float other = ref_read_float(v->dtype, &bits);
  if (has[REF_TRUNCATES] && went_up) return other;
  return has[REF_TIES_AWAY] && !went_up && other - value == value - nearest ? other : nearest;
}

float ref_restore(const ref_variant *v, int code, float scale_inv, bool is_mx, float global) {
  const bool *has = v->rules->has;
  if (is_mx && has[REF_SHIFTS_BYTES] && !(scale_inv >= FLT_MIN))
    scale_inv = isnan(scale_inv) ? INFINITY : 0;
  const float value = read_code(v, code) * misread_by(v);
  const float factor = ref_round_by(v, REF_SCALE_BF16, scale_inv * global);
  float product = has[REF_INVERTED] ? value / factor : value * factor;
  if (has[REF_NV_TILE_FIRST]) product = value * scale_inv * global;
  const float result = round_result(v, ref_round_by(v, REF_VIA_BF16, product));
  return result == 0 && has[REF_POSITIVE_ZERO] ? 0 : result;
}
