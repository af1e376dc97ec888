/* The known ways in which other implementations depart from docs/numerics.md. variants.h computes
 * with any set of them, and dialects.h names the sets that well-known libraries have. */
#pragma once

#include <stdbool.h>

/* What is computed, and so which deviations can show. Bits. */
typedef enum ref_scope {
  REF_IN_PLAIN = 1, /* a cast that derives f32 scales */
  REF_IN_MX = 2,
  REF_IN_NV = 4,
  REF_IN_GIVEN = 8, /* a cast with given scales */
  REF_IN_DEQUANTIZE = 16,
  REF_IN_UPDATE = 32,
  REF_IN_NORM = 64,
  REF_IN_ADAM = 128,
  REF_IN_DERIVED = REF_IN_PLAIN | REF_IN_MX | REF_IN_NV,
  REF_IN_CASTS = REF_IN_DERIVED | REF_IN_GIVEN,
  REF_IN_CODES = REF_IN_CASTS | REF_IN_DEQUANTIZE,
  REF_IN_F32_SCALES = REF_IN_PLAIN | REF_IN_NV | REF_IN_UPDATE, /* nv's is for the tensor */
  REF_IN_SCALES = REF_IN_F32_SCALES | REF_IN_GIVEN | REF_IN_DEQUANTIZE,
  REF_IN_FLOORS = REF_IN_DERIVED | REF_IN_UPDATE
} ref_scope;

/* One row for each: its constant, the step of the computation that it changes, its scope, whether
 * it is a FAULT or a CHOICE that a sound implementation may make, its name, and what the function
 * then does. The deviations of one step exclude each other. Where two explain the same answers, the
 * earlier one is reported. In a text, "EPSILON" stands for the number that was found. */
/* clang-format off */
#define REF_DEVIATIONS(X)                                                                          \
  X(TRUNCATES, ROUNDING, CODES, FAULT, "truncates",                                                \
    "truncates toward zero instead of rounding to nearest")                                        \
  X(TIES_AWAY, ROUNDING, CODES, FAULT, "ties-away",                                                \
    "rounds ties away from zero, not to even")                                                     \
  X(TIES_DOWN, ROUNDING, CASTS, FAULT, "ties-down", "rounds ties toward zero, not to even")        \
  X(VIA_BF16, PRODUCT, CODES, FAULT, "twice-bf16",                                                 \
    "rounds twice: the product goes through bf16 first")                                           \
  X(VIA_F16, PRODUCT, CODES, FAULT, "twice-f16",                                                   \
    "rounds twice: the product goes through f16 first")                                            \
  X(VIA_OWN, PRODUCT, CASTS, CHOICE, "twice-input-dtype",                                          \
    "rounds twice: the product goes through the input's dtype first, if that is bf16 or f16")      \
  X(INPUT_BF16, INPUT, CASTS, FAULT, "input-bf16",                                                 \
    "rounds twice: the input goes through bf16 before it is scaled")                               \
  X(INPUT_F16, INPUT, CASTS, FAULT, "input-f16",                                                   \
    "rounds twice: the input goes through f16 before it is scaled")                                \
  X(NO_SATURATION, OVERFLOW, CASTS, FAULT, "no-saturation",                                        \
    "does not saturate: an overflow becomes NaN or Inf")                                           \
  X(FLUSHES_BEFORE, SUBNORMALS, CODES, FAULT, "flushes-subnormals",                                \
    "flushes subnormal values of the format to zero")                                              \
  X(FLUSHES_AFTER, SUBNORMALS, CASTS, FAULT, "flushes-subnormal-codes",                            \
    "flushes subnormal codes to zero after rounding")                                              \
  X(IMPLICIT_ONE, SUBNORMALS, DEQUANTIZE, FAULT, "misreads-subnormals",                            \
    "reads subnormal codes as if they had a leading 1")                                            \
  X(FLUSHES_INPUTS, SUBNORMAL_INPUTS, CASTS, FAULT, "flushes-inputs",                              \
    "flushes subnormal inputs to zero")                                                            \
  X(POSITIVE_ZERO, ZERO_SIGN, CODES, CHOICE, "positive-zero",                                      \
    "never gives negative zero (-0)")                                                              \
  X(ADDS_ZERO, ZERO_SIGN, CASTS, CHOICE, "adds-zero",                                              \
    "turns a product of -0 into +0, as adding a zero point does")                                  \
  X(SIGNED_ZERO, ZERO_SIGN, CASTS, FAULT, "signed-zero",                                           \
    "keeps the sign of -0 in a format where that byte is NaN")                                     \
  X(NAN_TO_ZERO, NAN_CODE, CODES, FAULT, "nan-to-zero", "turns NaN into zero")                     \
  X(NAN_TO_MAX, NAN_CODE, CASTS, FAULT, "nan-to-max", "turns NaN into the largest value")          \
  X(NAN_TO_MIN, NAN_CODE, CASTS, FAULT, "nan-to-min", "turns NaN into the most negative value")    \
  X(NAN_AS_NUMBER, NAN_CODE, DEQUANTIZE, FAULT, "nan-as-number",                                   \
    "reads the codes of NaN and Inf as numbers")                                                   \
  X(INF_SATURATES, INF_CODE, CASTS, CHOICE, "inf-saturates", "gives Inf the largest finite code")  \
  X(INF_STAYS, INF_CODE, GIVEN, CHOICE, "inf-stays", "keeps Inf as Inf or NaN")                    \
  X(INF_TO_ZERO, INF_CODE, CASTS, FAULT, "inf-to-zero", "turns Inf into zero")                     \
  X(SWAPS_HALVES, PACKING, CODES, FAULT, "swapped-halves",                                         \
    "has the halves of each byte swapped: the even element belongs in the low nibble")             \
  X(OTHER_BIAS, BIAS, CODES, FAULT, "other-bias",                                                  \
    "has the exponent bias of the sibling format, fn for fnuz or the reverse")                     \
  X(INVERTED, MEANING, PLAIN | REF_IN_SCALES, FAULT, "inverted-scale",                             \
    "takes the scale for its inverse, or the reverse")                                             \
  X(RECIPROCAL, FORMULA, F32_SCALES, CHOICE, "reciprocal",                                         \
    "computes the scale by a reciprocal, as M * (1 / amax)")                                       \
  X(NARROW_RECIPROCAL, FORMULA, F32_SCALES, CHOICE, "narrow-reciprocal",                           \
    "computes the scale by a reciprocal that is itself rounded to the scale's dtype")              \
  X(AMAX_OVER_M, FORMULA, F32_SCALES, CHOICE, "amax-over-m",                                       \
    "computes the inverse scale first, as amax / M")                                               \
  X(AMAX_TIMES, FORMULA, F32_SCALES, CHOICE, "amax-times",                                         \
    "computes the inverse scale first, as amax * (1 / M) in place of amax / M")                    \
  X(DIVIDES, APPLYING, CASTS, CHOICE, "divides", "divides by the inverse scale")                   \
  X(REINVERTS, APPLYING, CASTS, CHOICE, "reinverts", "multiplies by 1 over the inverse scale")     \
  X(OWN_QUOTIENT, APPLYING, PLAIN, CHOICE, "own-quotient",                                         \
    "multiplies by M / amax, though it computes the inverse scale apart")                          \
  X(NV_QUOTIENT, APPLYING, NV, CHOICE, "nv-quotient",                                              \
    "multiplies by the tensor's scale over the tile's")                                            \
  X(SCALE_BF16, SCALE_DTYPE, SCALES, CHOICE, "scale-bf16", "has the scale rounded to bf16")        \
  X(SCALE_F16, SCALE_DTYPE, SCALES, CHOICE, "scale-f16", "has the scale rounded to f16")           \
  X(SCALE_OWN, SCALE_DTYPE, SCALES, CHOICE, "scale-input-dtype",                                   \
    "has the scale rounded to the values' dtype, if that is bf16 or f16")                          \
  X(STORES_BF16, STORED_DTYPE, PLAIN, FAULT, "stored-bf16",                                        \
    "returns the inverse scale rounded to bf16, though the codes are not made for that")           \
  X(STORES_F16, STORED_DTYPE, PLAIN, FAULT, "stored-f16",                                          \
    "returns the inverse scale rounded to f16, though the codes are not made for that")            \
  X(STORES_OWN, STORED_DTYPE, PLAIN, FAULT, "stored-input-dtype",                                  \
    "returns the inverse scale in the input's dtype, though the codes are not made for that")      \
  X(POW2, POWER, PLAIN | REF_IN_UPDATE, CHOICE, "pow2", "rounds the scale down to a power of two") \
  X(POW2_LOG2, POWER, PLAIN, CHOICE, "pow2-log2",                                                  \
    "takes the inverse scale from ceil(log2(amax / M)) in f32")                                    \
  X(SIGNED_AMAX, AMAX, PLAIN, FAULT, "signed-amax",                                                \
    "takes the largest value for the amax, and not the largest magnitude")                         \
  X(AMAX_BF16, AMAX, PLAIN, CHOICE, "amax-bf16", "has the amax rounded to bf16")                   \
  X(MARGIN, MAXIMUM, PLAIN | REF_IN_UPDATE, CHOICE, "margin-one",                                  \
    "scales to half of the format's largest value, as with a margin of 1")                         \
  X(MAXIMUM_224, MAXIMUM, PLAIN | REF_IN_UPDATE, CHOICE, "maximum-224",                            \
    "scales to 224, as is common for e4m3fnuz")                                                    \
  X(OTHER_MAXIMUM, MAXIMUM, PLAIN | REF_IN_UPDATE, FAULT, "other-maximum",                         \
    "scales to the other e4m3 format's largest value: 240 for 448, or the reverse")                \
  X(AMAX_FLOOR, FLOOR, FLOORS, CHOICE, "amax-floor",                                               \
    "puts a floor under the amax: an epsilon of EPSILON")                                          \
  X(OWN_AMAX_FLOOR, FLOOR, FLOORS, CHOICE, "narrow-amax-floor",                                    \
    "puts a floor under the amax: an epsilon of EPSILON, rounded to the input's dtype")            \
  X(INVERSE_FLOOR, FLOOR, PLAIN, CHOICE, "inverse-floor",                                          \
    "puts a floor under the inverse scale: an epsilon of EPSILON")                                 \
  X(ADDS_EPSILON, FLOOR, FLOORS, CHOICE, "adds-epsilon", "adds an epsilon of EPSILON to the amax") \
  X(ZERO_UNGUARDED, ZERO_TILE, F32_SCALES, FAULT, "zero-tile-unguarded",                           \
    "has no case for a zero tile, and divides by its amax or scale of 0")                          \
  X(ZERO_INVERSE, ZERO_TILE, PLAIN, CHOICE, "zero-tile-zero",                                      \
    "gives a zero tile an inverse scale of 0")                                                     \
  X(ZERO_AMAX_ONE, ZERO_TILE, PLAIN, CHOICE, "zero-tile-amax-one",                                 \
    "takes the amax of a zero tile as 1")                                                          \
  X(ZERO_ONE, ZERO_TILE, PLAIN | REF_IN_MX, CHOICE, "zero-tile-one",                               \
    "gives a zero tile a scale of 1")                                                              \
  X(VANISHED_ONE, ZERO_TILE, PLAIN, CHOICE, "vanished-scale-one",                                  \
    "replaces an inverse scale of 0, of a zero tile or a tiny one, by 1")                          \
  X(VANISHED_EPSILON, ZERO_TILE, PLAIN, CHOICE, "vanished-scale-epsilon",                          \
    "replaces an inverse scale of 0, of a zero tile or a tiny one, by the dtype's epsilon")        \
  X(UNCAPPED, CAP, F32_SCALES, FAULT, "uncapped-scale",                                            \
    "lets the scale of a tiny amax overflow to infinity")                                          \
  X(CAPPED_BY_DTYPE, CAP, PLAIN, CHOICE, "scale-capped-by-dtype",                                  \
    "replaces a scale that overflows by the largest value of the input's dtype")                   \
  X(INF_SCALE_ONE, INF_AMAX, PLAIN | REF_IN_NV, CHOICE, "inf-scale-one",                           \
    "gives a tile with Inf a scale of 1")                                                          \
  X(INF_SPREADS, INF_AMAX, FLOORS, CHOICE, "inf-spreads",                                          \
    "derives the scale from an amax of Inf, which spoils the rest of the tile")                    \
  X(INF_SKIPPED, INF_AMAX, MX, CHOICE, "inf-skipped", "leaves Inf out of the amax")                \
  X(NAN_SCALE_ONE, NAN_AMAX, PLAIN | REF_IN_NV, CHOICE, "nan-scale-one",                           \
    "gives a tile with NaN a scale of 1")                                                          \
  X(NAN_SPREADS, NAN_AMAX, PLAIN | REF_IN_NV, CHOICE, "nan-spreads",                               \
    "lets NaN reach the scale, and so the whole tile")                                             \
  X(NAN_SKIPPED, NAN_AMAX, MX | REF_IN_NV, CHOICE, "nan-skipped", "leaves NaN out of the amax")    \
  X(NAN_AS_INF, NAN_AMAX, MX, CHOICE, "nan-as-inf", "takes NaN for Inf in the amax")               \
  X(MX_FLOOR, MX_RULE, MX, CHOICE, "mx-floor",                                                     \
    "follows the mx floor rule of the OCP specification")                                          \
  X(MX_CEIL, MX_RULE, MX, CHOICE, "mx-ceil",                                                       \
    "rounds the amax up to a power of two for its mx scale: the ceil rule")                        \
  X(MX_EVEN, MX_RULE, MX, CHOICE, "mx-even",                                                       \
    "rounds the amax to the format's precision for its mx scale: the even rule")                   \
  X(MX_THREE_QUARTERS, MX_RULE, MX, CHOICE, "mx-three-quarters",                                   \
    "takes the next mx scale from an amax of 1.75 times a power of two on")                        \
  X(MX_LOG2, MX_RULE, MX, CHOICE, "mx-log2",                                                       \
    "takes the mx scale from ceil(log2(amax / M)) in f32: the rceil rule")                         \
  X(MX_PRODUCT, MX_RULE, MX, CHOICE, "mx-product",                                                 \
    "rounds amax * (1 / M) up to a power of two for its mx scale")                                 \
  X(MX_NEAREST, MX_RULE, MX, FAULT, "mx-nearest",                                                  \
    "rounds log2(amax / M) to the nearest for its mx scale")                                       \
  X(LEAST_ONE, LEAST_SCALE, MX, CHOICE, "mx-least-one",                                            \
    "multiplies by 1 under the least mx scale")                                                    \
  X(LEAST_NORMAL, LEAST_SCALE, MX, CHOICE, "mx-least-normal",                                      \
    "casts as for 2^-126 under the least mx scale, which is 2^-127")                               \
  X(SHIFTS_BYTES, LEAST_SCALE, DEQUANTIZE, FAULT, "mx-shifted-bytes",                              \
    "reads an mx scale by a shift, which makes byte 0 zero and byte 255 infinite")                 \
  X(NV_CLAMPED, LEAST_SCALE, NV, CHOICE, "nv-clamped", "keeps tiles' scales at 2^-6 or more")      \
  X(NV_EIGHTH, LEAST_SCALE, NV, CHOICE, "nv-eighth", "replaces a tile's scale of 0 by 1/8")        \
  X(NV_TIMES_SCALE, NV_ORDER, NV, CHOICE, "nv-times-scale",                                        \
    "computes a tile's scale as amax / 6 times the tensor's")                                      \
  X(NV_OVER_INVERSE, NV_ORDER, NV, CHOICE, "nv-over-inverse",                                      \
    "computes a tile's scale as amax / 6 over the tensor's inverse")                               \
  X(NV_TILE_FIRST, NV_ORDER, DEQUANTIZE, CHOICE, "nv-tile-first",                                  \
    "multiplies by the tile's scale first, and then by the tensor's")                              \
  X(MOST_RECENT, HISTORY, UPDATE, CHOICE, "most-recent",                                           \
    "takes the most recent amax, not the largest of the history")                                  \
  X(SKIPS_NEWEST, HISTORY, UPDATE, FAULT, "skips-newest",                                          \
    "leaves the newest amax out of the history's largest")                                         \
  X(AGES_IDLE, IDLE, UPDATE, CHOICE, "ages-idle-slots",                                            \
    "also updates a slot whose newest amax is 0")                                                  \
  X(ROLLS_DOWN, ROLL, UPDATE, CHOICE, "rolls-down",                                                \
    "keeps the newest amax in row 1, and drops the last row")                                      \
  X(SQUARES_F32, SQUARES, NORM, FAULT, "squares-f32",                                              \
    "squares in f32, where large values overflow and small ones vanish")                           \
  X(SQUARES_OWN, SQUARES, NORM, FAULT, "squares-input-dtype", "squares in the input's dtype")      \
  X(LOOSE_SUM, SUMMING, NORM, CHOICE, "sums-f32", "sums in f32, so its error grows with the size") \
  X(NORM_OWN, RESULT, NORM, CHOICE, "norm-input-dtype", "rounds the norm to the input's dtype")    \
  X(EACH_OWN, EACH, NORM, CHOICE, "each-input-dtype",                                              \
    "rounds each tensor's norm to the input's dtype")                                              \
  X(L2_DECAY, DECAY, ADAM, CHOICE, "l2-decay",                                                     \
    "adds the weight decay to the gradient: it is Adam, not AdamW")                                \
  X(NO_DECAY, DECAY, ADAM, FAULT, "no-decay", "ignores the weight decay")                          \
  X(LATE_DECAY, DECAY, ADAM, CHOICE, "late-decay", "decays the weight after its step")             \
  X(NO_CORRECTION, CORRECTION, ADAM, FAULT, "no-bias-correction", "has no bias correction")        \
  X(STEP_AHEAD, CORRECTION, ADAM, FAULT, "step-ahead", "corrects the bias for the next step")      \
  X(STEP_BEHIND, CORRECTION, ADAM, FAULT, "step-behind", "corrects the bias for the step before")  \
  X(EPSILON_IN_ROOT, ADAM_EPSILON, ADAM, FAULT, "epsilon-in-root",                                 \
    "adds epsilon under the square root")                                                          \
  X(EPSILON_EARLY, ADAM_EPSILON, ADAM, CHOICE, "epsilon-before-correction",                        \
    "adds epsilon before the bias correction")                                                     \
  X(BETAS_F32, BETAS, ADAM, CHOICE, "betas-f32",                                                   \
    "takes 1 - beta and the bias corrections from betas in f32")                                   \
  X(MOMENTS_BF16, MOMENTS, ADAM, CHOICE, "moments-bf16", "stores the moments rounded to bf16")
/* clang-format on */

typedef enum ref_deviation {
#define X(constant, ...) REF_##constant,
  REF_DEVIATIONS(X)
#undef X
      REF_DEVIATION_COUNT
} ref_deviation;

typedef struct ref_deviation_info {
  const char *step;
  unsigned scope;
  bool is_fault;
  const char *name, *text;
} ref_deviation_info;

extern const ref_deviation_info ref_deviations[REF_DEVIATION_COUNT];

/* A way to compute. Zeroed, it is that of docs/numerics.md. */
typedef struct ref_rules {
  bool has[REF_DEVIATION_COUNT];
  float epsilon; /* of the deviations that need one */
} ref_rules;

extern const ref_rules ref_our_rules;

bool ref_needs_epsilon(ref_deviation deviation);
bool ref_same_step(ref_deviation a, ref_deviation b);

/* Sets the deviation, and clears the others of its step. */
void ref_rules_set(ref_rules *rules, ref_deviation deviation);

/* Sets those of a list such as "divides,amax-floor=1e-4". Returns NULL, or else the first entry
 * that is no deviation, or lacks its number or has one too many. */
const char *ref_rules_add(ref_rules *rules, const char *list);
