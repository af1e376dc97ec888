/* The operations that the judge knows, under any rules. With zeroed rules they are those of
 * reference.h. Codes are given as the numbers that they stand for. */
#pragma once

#include "conformance/reference/deviations.h"
#include "conformance/reference/numbers.h"

/* ref_prepare must have been called. */
typedef struct ref_variant {
  const ref_rules *rules;
  ref_scope scope;   /* one bit */
  fp8d_dtype format; /* FP8 or e2m1 */
  fp8d_dtype dtype;  /* of the floats */
} ref_variant;

/* ---- variant_codes.c ------------------------------------------------------------------------- */

float ref_round_to(fp8d_dtype dtype, float value);

/* Rounds by whichever of three deviations the rules have, of which `to_bf16` is the first. The
 * second is to f16, and the third to the variant's dtype. */
float ref_round_by(const ref_variant *v, ref_deviation to_bf16, float value);

float ref_code_value(fp8d_dtype format, int code);
int ref_last_code(fp8d_dtype format); /* that of the largest value */

/* An input as the implementation sees it. */
float ref_read_input(const ref_variant *v, float x);

typedef struct ref_scale {
  float factor; /* that an input is multiplied or divided by */
  bool divides;
  float stored; /* the scale_inv that is returned */
} ref_scale;

typedef struct ref_code {
  float value;
  float scaled; /* what was rounded */
  bool is_clipped;
} ref_code;

/* `x` is from ref_read_input. */
ref_code ref_cast(const ref_variant *v, float x, ref_scale scale);

/* `global` is nv's global_scale_inv, and else 1. */
float ref_restore(const ref_variant *v, int code, float scale_inv, bool is_mx, float global);

/* ---- variant_scales.c ------------------------------------------------------------------------ */

/* What a scale is derived from. Zero it, and add each input. */
typedef struct ref_extremes {
  float finite_amax, finite_max;
  bool has_inf, has_nan;
} ref_extremes;

void ref_extremes_add(ref_extremes *extremes, float x);

ref_scale ref_given_scale(const ref_variant *v, float scale);
/* Of a tile with an f32 scale, or under nv that of the whole tensor. */
ref_scale ref_plain_scale(const ref_variant *v, ref_extremes of);
ref_scale ref_mx_tile_scale(const ref_variant *v, ref_extremes of);
ref_scale ref_nv_tile_scale(const ref_variant *v, ref_extremes of, ref_scale global);

/* One slot of delayed scaling. */
void ref_update_slot(const ref_variant *v, float *history, int length, float *scale);

/* ---- variant_sums.c -------------------------------------------------------------------------- */

/* A result that is right within `bound`. */
typedef struct ref_bounded {
  double value, bound;
} ref_bounded;

/* Of `tensors` tensors of `length` elements, one after another. */
ref_bounded ref_variant_norm(const ref_variant *v, const char *data, int64_t tensors,
                             int64_t length);

typedef struct ref_adam_step {
  double lr, beta1, beta2, epsilon, weight_decay;
  int64_t number; /* from 1 */
} ref_adam_step;

/* Sets the new p, m and v. The bounds allow f32 arithmetic in any order, fused or not. */
void ref_variant_adam(const ref_variant *v, const ref_adam_step *step, double p, double grad,
                      double m, double second, ref_bounded results[3]);
