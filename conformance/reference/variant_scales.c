/* Scales, under any rules. */
#include <float.h>

#include "conformance/reference/variants.h"

void ref_extremes_add(ref_extremes *extremes, float x) {
  extremes->has_inf |= isinf(x) != 0;
  extremes->has_nan |= isnan(x) != 0;
  if (isfinite(x) && fabsf(x) > extremes->finite_amax) extremes->finite_amax = fabsf(x);
  if (isfinite(x) && x > extremes->finite_max) extremes->finite_max = x;
}

static float largest_of(fp8d_dtype format) { return ref_code_value(format, ref_last_code(format)); }

static ref_scale apply(const ref_variant *v, float scale, float inverse) {
  const bool *has = v->rules->has;
  if (has[REF_DIVIDES]) return (ref_scale){inverse, true, inverse};
  return (ref_scale){has[REF_REINVERTS] ? 1 / inverse : scale, false, inverse};
}

ref_scale ref_given_scale(const ref_variant *v, float scale) {
  scale = ref_round_by(v, REF_SCALE_BF16, scale);
  ref_scale result = apply(v, scale, 1 / scale);
  if (v->rules->has[REF_INVERTED]) result = (ref_scale){scale, true, 1 / scale};
  return result;
}

/* NaN passes, as it does through PyTorch's clamp. */
static float with_floor(const ref_variant *v, float amax) {
  const ref_rules *rules = v->rules;
  float floor = rules->has[REF_AMAX_FLOOR] ? rules->epsilon : 0;
  if (rules->has[REF_OWN_AMAX_FLOOR]) floor = ref_round_to(v->dtype, rules->epsilon);
  if (rules->has[REF_ADDS_EPSILON]) return amax + rules->epsilon;
  return amax < floor ? floor : amax;
}

/* ---- f32 scales ------------------------------------------------------------------------------ */

typedef struct scale_pair {
  float scale, inverse;
} scale_pair;

static float maximum_of(const ref_variant *v) {
  if (v->scope == REF_IN_NV) return 6 * 448;
  const float largest = largest_of(v->format);
  if (v->rules->has[REF_MARGIN]) return largest / 2;
  if (v->rules->has[REF_MAXIMUM_224]) return 224;
  if (!v->rules->has[REF_OTHER_MAXIMUM]) return largest;
  return largest == 448 ? 240 : largest == 240 ? 448 : largest;
}

static float capped(const ref_variant *v, float scale) {
  if (!isinf(scale) || v->rules->has[REF_UNCAPPED]) return scale;
  if (!v->rules->has[REF_CAPPED_BY_DTYPE] || v->dtype == FP8D_F32) return FLT_MAX;
  return v->dtype == FP8D_F16 ? 65504 : 0x1.FEp127F;
}

static scale_pair scale_first(const ref_variant *v, float maximum, float amax) {
  const bool *has = v->rules->has;
  float scale = has[REF_RECIPROCAL] ? 1 / amax * maximum : maximum / amax;
  if (has[REF_NARROW_RECIPROCAL]) scale = ref_round_by(v, REF_SCALE_BF16, 1 / amax) * maximum;
  scale = ref_round_by(v, REF_SCALE_BF16, capped(v, scale));
  if (has[REF_POW2] && !isnan(scale)) scale = ref_float(ref_bits(scale) >> 23 << 23);
  return (scale_pair){scale, 1 / scale};
}

static scale_pair inverse_first(const ref_variant *v, float maximum, float amax) {
  const bool *has = v->rules->has;
  float inverse = has[REF_AMAX_TIMES] ? amax * (1 / maximum) : amax / maximum;
  if (has[REF_INVERSE_FLOOR] && inverse < v->rules->epsilon) inverse = v->rules->epsilon;
  inverse = ref_round_by(v, REF_SCALE_BF16, inverse);
  if (has[REF_POW2] && inverse > 0) inverse = (float)exp2(ceil(log2((double)inverse)));
  if (has[REF_POW2_LOG2] && inverse > 0) inverse = exp2f(ceilf((float)log2((double)inverse)));
  if (inverse == 0 && has[REF_VANISHED_ONE]) inverse = 1;
  if (inverse == 0 && has[REF_VANISHED_EPSILON])
    inverse = v->dtype == FP8D_F32 ? 0x1p-23F : v->dtype == FP8D_F16 ? 0x1p-10F : 0x1p-7F;
  return (scale_pair){capped(v, has[REF_OWN_QUOTIENT] ? maximum / amax : 1 / inverse), inverse};
}

static scale_pair pair_of(const ref_variant *v, float amax) {
  const bool *has = v->rules->has;
  const bool is_inverse_first = has[REF_AMAX_OVER_M] || has[REF_AMAX_TIMES] || has[REF_POW2_LOG2];
  const bool mends_inverse = is_inverse_first && (has[REF_INVERSE_FLOOR] || has[REF_VANISHED_ONE] ||
                                                  has[REF_VANISHED_EPSILON]);
  if (amax == 0 && has[REF_ZERO_ONE]) return (scale_pair){1, 1};
  amax = amax == 0 && has[REF_ZERO_AMAX_ONE] ? 1 : with_floor(v, amax);
  if (amax == 0 && !has[REF_ZERO_UNGUARDED] && !mends_inverse) return (scale_pair){1, 1};
  return (is_inverse_first ? inverse_first : scale_first)(v, maximum_of(v), amax);
}

ref_scale ref_plain_scale(const ref_variant *v, ref_extremes of) {
  const bool *has = v->rules->has;
  float amax = has[REF_SIGNED_AMAX] ? of.finite_max : of.finite_amax;
  if (has[REF_AMAX_BF16]) amax = ref_round_to(FP8D_BF16, amax);
  if (of.has_inf && has[REF_INF_SPREADS]) amax = INFINITY;
  if (of.has_nan && has[REF_NAN_SPREADS]) amax = NAN;
  if ((of.has_inf && has[REF_INF_SCALE_ONE]) || (of.has_nan && has[REF_NAN_SCALE_ONE]))
    return (ref_scale){1, false, 1};
  if (amax == 0 && has[REF_ZERO_INVERSE]) return (ref_scale){1, false, 0};
  const scale_pair pair = pair_of(v, amax);
  ref_scale result = v->scope == REF_IN_NV ? (ref_scale){pair.scale, false, pair.inverse}
                                           : apply(v, pair.scale, pair.inverse);
  result.stored = ref_round_by(v, REF_STORES_BF16, has[REF_INVERTED] ? pair.scale : pair.inverse);
  return result;
}

void ref_update_slot(const ref_variant *v, float *history, int length, float *scale) {
  const bool *has = v->rules->has;
  const float newest = history[0];
  if (newest == 0 && !has[REF_AGES_IDLE]) return;
  float amax = has[REF_SKIPS_NEWEST] ? 0 : newest;
  for (int row = 1; row < length && !has[REF_MOST_RECENT]; row++) amax = fmaxf(amax, history[row]);
  if (has[REF_ROLLS_DOWN]) {
    memmove(history + 1, history, (size_t)(length - 1) * sizeof *history);
  } else {
    memmove(history, history + 1, (size_t)(length - 1) * sizeof *history);
    history[length - 1] = newest;
  }
  history[0] = 0;
  if (isinf(amax) && !has[REF_INF_SPREADS]) return;
  if (with_floor(v, amax) == 0 && !has[REF_ZERO_UNGUARDED]) return;
  const scale_pair pair = pair_of(v, amax);
  *scale = has[REF_INVERTED] ? pair.inverse : pair.scale;
}

/* ---- mx and nv ------------------------------------------------------------------------------- */

/* The exponent of the inverse scale, for an amax above 0. Inf counts as 2^128 where a rule reads
 * exponent bits, and gets the largest scale where it computes. */
static double mx_exponent(const ref_variant *v, float amax) {
  const bool *has = v->rules->has;
  const float largest = largest_of(v->format);
  const int binade = isinf(amax) ? 128 : ilogbf(amax);
  const double mantissa = isinf(amax) ? 1 : ldexp(amax, -binade);
  const int floor_rule = binade - ilogbf(largest);
  const double last_place = v->format == FP8D_E2M1 ? 0.5 : largest < 1000 ? 0.125 : 0.25;
  if (has[REF_MX_FLOOR]) return floor_rule;
  if (has[REF_MX_CEIL]) return floor_rule + (mantissa > 1);
  if (has[REF_MX_EVEN]) return floor_rule + (mantissa >= 2 - last_place / 2);
  if (has[REF_MX_THREE_QUARTERS]) return floor_rule + (mantissa >= 1.75);
  if (has[REF_MX_LOG2]) return ceilf((float)log2((double)(amax / largest)));
  if (has[REF_MX_PRODUCT]) return ceil(log2((double)(amax * (1 / largest))));
  if (has[REF_MX_NEAREST]) return rint(log2((double)(amax / largest)));
  return floor_rule + (mantissa > ldexp(largest, -ilogbf(largest)));
}

ref_scale ref_mx_tile_scale(const ref_variant *v, ref_extremes of) {
  const bool *has = v->rules->has;
  const bool is_inf = (of.has_inf && !has[REF_INF_SKIPPED]) || (of.has_nan && has[REF_NAN_AS_INF]);
  if ((of.has_nan && !has[REF_NAN_SKIPPED] && !has[REF_NAN_AS_INF]) ||
      (is_inf && !has[REF_INF_SPREADS]))
    return (ref_scale){NAN, false, NAN};
  if (!is_inf && of.finite_amax == 0 && has[REF_ZERO_ONE]) return (ref_scale){1, false, 1};
  const float amax = is_inf ? INFINITY : with_floor(v, of.finite_amax);
  const int exponent = amax == 0 ? -127 : (int)fmin(fmax(mx_exponent(v, amax), -127), 127);
  ref_scale result = {ldexpf(1, -exponent), false, ldexpf(1, exponent)};
  if (exponent == -127 && has[REF_LEAST_ONE]) result.factor = 1;
  if (exponent == -127 && has[REF_LEAST_NORMAL]) result.factor = 0x1p126F;
  return result;
}

ref_scale ref_nv_tile_scale(const ref_variant *v, ref_extremes of, ref_scale global) {
  const bool *has = v->rules->has;
  const ref_format *e4m3 = ref_format_of(FP8D_E4M3FN);
  const bool counts_inf = has[REF_INF_SPREADS] || has[REF_INF_SCALE_ONE];
  if ((of.has_nan && !has[REF_NAN_SKIPPED]) || (of.has_inf && !counts_inf))
    return (ref_scale){NAN, false, NAN};
  const float amax = of.has_inf ? INFINITY : of.finite_amax;
  const float inverse = has[REF_INVERTED] ? 1 / global.factor : global.stored;
  const float sixth = ref_round_by(v, REF_SCALE_BF16, amax / 6);
  float wanted =
      has[REF_NV_TIMES_SCALE] ? sixth * global.factor : amax * (global.factor * (1.0F / 6));
  if (has[REF_NV_OVER_INVERSE]) wanted = sixth / inverse;
  if (has[REF_NV_CLAMPED] && wanted < 0x1p-6F) wanted = 0x1p-6F;
  float stored = e4m3->values[ref_encode(e4m3, wanted, true)];
  if (has[REF_NV_EIGHTH] && stored == 0) stored = 0.125F;
  if (has[REF_DIVIDES]) return (ref_scale){stored * inverse, true, stored};
  const float factor = has[REF_NV_QUOTIENT] ? global.factor / stored : 1 / (stored * inverse);
  return (ref_scale){capped(v, factor), false, stored};
}
