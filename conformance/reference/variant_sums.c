/* Norms and Adam under any rules, in f64, with bounds for the rounding of f32. */
#include <float.h>

#include "conformance/reference/variants.h"

/* What the sum of f32 squares is in f32, but for its rounding. */
static double within_f32(const ref_variant *v, double sum) {
  const bool *has = v->rules->has;
  return (has[REF_SQUARES_F32] || has[REF_SQUARES_OWN]) && sum > FLT_MAX ? INFINITY : sum;
}

static double sum_of_squares(const ref_variant *v, const char *data, int64_t length) {
  const bool *has = v->rules->has;
  double sum = 0;
  for (int64_t i = 0; i < length; i++) {
    const float x = ref_read_float(v->dtype, data + i * (v->dtype == FP8D_F32 ? 4 : 2));
    if (has[REF_SQUARES_OWN])
      sum += ref_round_to(v->dtype, x * x);
    else
      sum += has[REF_SQUARES_F32] ? x * x : (double)x * x;
  }
  return within_f32(v, sum);
}

/* A value within the bound of a tie may round either way, so a rounding widens the bound. */
static ref_bounded rounded(const ref_variant *v, ref_bounded exact) {
  const double low = ref_round_to(v->dtype, (float)(exact.value - exact.bound));
  const double high = ref_round_to(v->dtype, (float)(exact.value + exact.bound));
  if (!isfinite(exact.value)) return exact;
  return isinf(high) ? (ref_bounded){high} : (ref_bounded){(low + high) / 2, (high - low) / 2};
}

ref_bounded ref_variant_norm(const ref_variant *v, const char *data, int64_t tensors,
                             int64_t length) {
  const bool *has = v->rules->has;
  /* Each addition in f32 may be off by half a last place, and the root halves that. */
  const double loose = fmin((double)(tensors * length) * 0x1p-25, 1e-3);
  const double share = 1e-6 + (has[REF_LOOSE_SUM] ? loose : 0);
  double sum = 0;
  double slack = 0;
  for (int64_t i = 0; i < tensors; i++) {
    const double norm =
        sqrt(sum_of_squares(v, data + i * length * (v->dtype == FP8D_F32 ? 4 : 2), length));
    ref_bounded each = {norm};
    if (has[REF_EACH_OWN]) each = rounded(v, (ref_bounded){norm, share * norm});
    sum += each.value * each.value;
    slack += each.bound * each.bound;
  }
  const double norm = (float)sqrt(within_f32(v, sum));
  const ref_bounded total = {norm, share * norm + sqrt(slack) + 0x1p-149};
  return has[REF_NORM_OWN] ? rounded(v, total) : total;
}

/* A few roundings of f32. */
#define FEW_PLACES 0x1p-21

/* 1 - beta^t, and by how much of itself it may be off. In f32 that is much, for a beta near 1. */
static ref_bounded correction_of(const ref_variant *v, double beta, int64_t number) {
  const bool *has = v->rules->has;
  if (has[REF_NO_CORRECTION]) return (ref_bounded){1, 0};
  const double value = 1 - pow(beta, (double)(number + has[REF_STEP_AHEAD] - has[REF_STEP_BEHIND]));
  return (ref_bounded){value, has[REF_BETAS_F32] ? 0x1p-23 / value : 0};
}

void ref_variant_adam(const ref_variant *v, const ref_adam_step *step, double p, double grad,
                      double m, double second, ref_bounded results[3]) {
  const bool *has = v->rules->has;
  const double beta1 = has[REF_BETAS_F32] ? (float)step->beta1 : step->beta1;
  const double beta2 = has[REF_BETAS_F32] ? (float)step->beta2 : step->beta2;
  const double decay = has[REF_NO_DECAY] ? 0 : step->weight_decay;
  const double added = has[REF_L2_DECAY] ? decay * p : 0;
  const double g = grad + added;
  const double g_size = fabs(grad) + fabs(added); /* by which its error goes */
  const ref_bounded new_m = {beta1 * m + (1 - beta1) * g, FEW_PLACES * (fabs(m) + g_size)};
  const ref_bounded new_v = {beta2 * second + (1 - beta2) * g * g,
                             FEW_PLACES * (second + (1 - beta2) * g_size * g_size)};
  const ref_bounded c1 = correction_of(v, beta1, step->number);
  const ref_bounded c2 = correction_of(v, beta2, step->number);
  double root = sqrt(new_v.value / c2.value) + step->epsilon;
  if (has[REF_EPSILON_IN_ROOT]) root = sqrt(new_v.value / c2.value + step->epsilon);
  if (has[REF_EPSILON_EARLY]) root = (sqrt(new_v.value) + step->epsilon) / sqrt(c2.value);
  const double move = step->lr * new_m.value / c1.value / root;
  const double v_share = new_v.value > 0 ? new_v.bound / new_v.value : 0;
  const double move_bound = step->lr * new_m.bound / c1.value / root +
                            fabs(move) * (2 * FEW_PLACES + v_share + c1.bound + c2.bound);
  const double kept = has[REF_L2_DECAY] ? 1 : 1 - step->lr * decay;
  results[0] = (ref_bounded){has[REF_LATE_DECAY] ? (p - move) * kept : p * kept - move,
                             FEW_PLACES * fabs(p) + move_bound};
  results[1] = new_m;
  results[2] = new_v;
  const ref_variant in_bf16 = {v->rules, .dtype = FP8D_BF16};
  for (int i = 1; i < 3 && has[REF_MOMENTS_BF16]; i++) results[i] = rounded(&in_bf16, results[i]);
}
