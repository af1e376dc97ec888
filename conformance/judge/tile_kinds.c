#include "conformance/judge/tile_kinds.h"

static fp8d_dtype format_of(const judge_maker *maker) { return maker->question->scheme.format; }

static double largest_code(const judge_maker *maker) {
  return ref_code_value(format_of(maker), ref_last_code(format_of(maker)));
}

static double any_sign(judge_maker *maker) { return judge_random(maker, 2) ? 1 : -1; }

/* The neighbour of a positive value in its dtype, `places` away. */
static double nudged(fp8d_dtype dtype, double value, int places) {
  uint32_t bits = 0;
  ref_write(dtype, &bits, fmin(value, judge_largest(dtype)));
  if (bits > 0 || places > 0) bits += (uint32_t)places;
  return fmin(ref_read(dtype, &bits), judge_largest(dtype));
}

/* ---- Floats ---------------------------------------------------------------------------------- */

/* Gives the tile its largest magnitude, and the scale that fits it. Returns that magnitude. */
static double set_amax(judge_maker *maker, judge_tile *tile, double amax) {
  amax = nudged(tile->dtype, maker->question->has_scales ? amax : largest_code(maker), 0);
  tile->single[tile->singles++] = any_sign(maker) * amax;
  tile->scale = fmin((float)(largest_code(maker) / amax), 0x1p126);
  return amax;
}

static double usual_amax(judge_maker *maker) { return exp2(-4 + 6 * judge_uniform(maker)); }

static void bell_below(judge_maker *maker, judge_tile *tile, double wanted_amax) {
  const double amax = set_amax(maker, tile, wanted_amax);
  for (int i = 0; i < tile->length; i++)
    tile->pattern[i] = amax * fmod(judge_gaussian(maker) / 3.5, 0.95);
}

static void weights(judge_maker *maker, judge_tile *tile) {
  bell_below(maker, tile, usual_amax(maker));
}

/* Evenly over the format's binades and a few below, where results are subnormal or zero. */
static void gradients(judge_maker *maker, judge_tile *tile) {
  const double amax = set_amax(maker, tile, 16 * usual_amax(maker));
  const double binades = log2(largest_code(maker) / ref_code_value(format_of(maker), 1)) + 3;
  for (int i = 0; i < tile->length; i++)
    tile->pattern[i] = any_sign(maker) * amax * exp2(-binades * judge_uniform(maker));
  tile->pattern[0] = -0.0;
  tile->pattern[1] = 0;
}

/* Each midpoint of two codes in turn, and its neighbours on both sides. */
static void midpoints(judge_maker *maker, judge_tile *tile, double wanted_amax) {
  const double amax = set_amax(maker, tile, wanted_amax);
  const fp8d_dtype format = format_of(maker);
  for (int i = 0; i < tile->length; i++) {
    const int number = tile->number * tile->length + i;
    const int code = number / 3 % ref_last_code(format);
    const double midpoint = (ref_code_value(format, code) + ref_code_value(format, code + 1)) / 2;
    tile->pattern[i] = any_sign(maker) *
                       nudged(tile->dtype, midpoint / largest_code(maker) * amax, number % 3 - 1);
  }
}

/* The scale is a power of two, so the ties are exact. */
static void ties(judge_maker *maker, judge_tile *tile) {
  midpoints(maker, tile, ldexp(largest_code(maker), -(tile->number % 3)));
}

/* Here the last place of the scale, and how it is applied, decides the code. */
static void near_ties(judge_maker *maker, judge_tile *tile) {
  midpoints(maker, tile, 64 * usual_amax(maker));
}

/* Where the rules for a scale that is a power of two change their minds. */
static void binade_edges(judge_maker *maker, judge_tile *tile) {
  static const double mantissas[] = {1, 1.25, 1.5, 1.75, 1.875, 1.9375};
  const double amax = ldexp(mantissas[tile->number / 3 % 6], (int)judge_random(maker, 12) - 6);
  bell_below(maker, tile, nudged(tile->dtype, amax, tile->number % 3 - 1));
}

/* Down to where an epsilon would lie. */
static void small(judge_maker *maker, judge_tile *tile) {
  const double binades = tile->dtype == FP8D_F16 ? 1.2 : 4;
  bell_below(maker, tile, exp2(-6 - binades * (tile->number % 12 + judge_uniform(maker))));
}

static void tiny(judge_maker *maker, judge_tile *tile) {
  const double factor = exp2(4 * (tile->number % 5) - 6 + judge_uniform(maker));
  bell_below(maker, tile, judge_least_normal(tile->dtype) * factor);
}

static void huge(judge_maker *maker, judge_tile *tile) {
  bell_below(maker, tile, judge_largest(tile->dtype) / (tile->number % 2 ? 1 : 5.3));
}

static void zeros(judge_maker *maker, judge_tile *tile) {
  tile->scale = 1;
  for (int i = 0; i < tile->length; i++) tile->pattern[i] = any_sign(maker) * 0.0;
}

/* Past what the tile's given scale allows, and around the first value that is. */
static void overflows(judge_maker *maker, judge_tile *tile) {
  const double amax = set_amax(maker, tile, largest_code(maker) / 4);
  const fp8d_dtype format = format_of(maker);
  const double step = largest_code(maker) - ref_code_value(format, ref_last_code(format) - 1);
  for (int i = 0; i < tile->length; i++) {
    const double edge = (largest_code(maker) + step / 2 * (i / 3 % 3)) / tile->scale;
    tile->pattern[i] = any_sign(maker) * (i < 18 ? nudged(tile->dtype, edge, i % 3 - 1)
                                                 : amax * exp2(6 * judge_uniform(maker)));
  }
}

static void with_inf(judge_maker *maker, judge_tile *tile) {
  weights(maker, tile);
  tile->single[tile->singles++] = tile->number % 2 ? -INFINITY : INFINITY;
}

static void with_nan(judge_maker *maker, judge_tile *tile) {
  weights(maker, tile);
  tile->single[tile->singles++] = NAN;
}

/* ---- Codes ----------------------------------------------------------------------------------- */

/* Every finite code in turn. */
static void codes(judge_maker *maker, judge_tile *tile) {
  const fp8d_dtype format = format_of(maker);
  const int count = 1 << fp8_dtype_bits(format);
  for (int i = 0; i < tile->length; i++) {
    const int code = (tile->number * tile->length + i) * 37 % count;
    tile->pattern[i] = isfinite(ref_code_value(format, code)) ? code : 1;
  }
  const bool is_nv = fp8_scheme_is_nv(&maker->question->scheme);
  tile->scale = is_nv ? 448 * judge_uniform(maker) : usual_amax(maker) / largest_code(maker);
}

/* The products are ties of bf16 or f16. */
static void tied_products(judge_maker *maker, judge_tile *tile) {
  codes(maker, tile);
  tile->scale = 1 + (tile->dtype == FP8D_F16 ? 0x1p-11 : 0x1p-8) * (1 + 2 * tile->number);
  tile->scale /= 16;
}

static void extreme_scales(judge_maker *maker, judge_tile *tile) {
  static const double scales[] = {0x1p-127, 0x1p-126, 0x1p-30, 0x1p20, 0x1p120, 0x1p127};
  codes(maker, tile);
  tile->scale = scales[tile->number % 6];
}

static void nonfinite_codes(judge_maker *maker, judge_tile *tile) {
  codes(maker, tile);
  const fp8d_dtype format = format_of(maker);
  for (int code = 0, i = 0; code < 1 << fp8_dtype_bits(format); code++)
    if (!isfinite(ref_code_value(format, code))) tile->pattern[i++] = code;
  if (tile->number % 2 && maker->question->has_scales) tile->scale = NAN;
}

const judge_tile_kind *judge_tile_kinds(const judge_question *question) {
  static const judge_tile_kind of_floats[] = {
      {"weights", JUDGE_USUAL, 16, .fill = weights},
      {"gradients", JUDGE_USUAL, 4, .fill = gradients},
      {"ties", JUDGE_USUAL, .listed = 3, .fill = ties},
      {"near-ties", JUDGE_USUAL, 4, .listed = 3, .sets_range = true, .fill = near_ties},
      {"edges", JUDGE_USUAL, 18, .sets_range = true, .fill = binade_edges},
      {"small", JUDGE_FINITE, 12, .sets_range = true, .fill = small},
      {"tiny", JUDGE_FINITE, 5, .sets_range = true, .fill = tiny},
      {"huge", JUDGE_FINITE, 2, .sets_range = true, .fill = huge},
      {"zeros", JUDGE_FINITE, 1, .fill = zeros},
      {"overflow", JUDGE_FINITE, 1, .fill = overflows},
      {"inf", JUDGE_ALL, 2, .fill = with_inf},
      {"nan", JUDGE_ALL, 1, .fill = with_nan},
      {NULL}};
  static const judge_tile_kind of_codes[] = {
      {"codes", JUDGE_USUAL, 16, .listed = 3, .fill = codes},
      {"ties", JUDGE_USUAL, 4, .sets_range = true, .fill = tied_products},
      {"extremes", JUDGE_FINITE, 6, .sets_range = true, .fill = extreme_scales},
      {"nan", JUDGE_ALL, 2, .fill = nonfinite_codes},
      {NULL}};
  return question->operation == JUDGE_DEQUANTIZE ? of_codes : of_floats;
}
