/* The rules for clipping, Adam and SGD, written once for the CPU and the GPU. */
#pragma once

#include <math.h>

#include "core/formats.h"

FP8_INLINE float fp8_clip_factor(float norm, float max_norm) {
  const float factor = max_norm / (norm + 1e-6F);
  return factor > 1.0F ? 1.0F : factor;
}

/* One of Adam's two moments: beta, 1 - beta and 1 - beta^step, each rounded once. */
typedef struct fp8_moment {
  float keep, take, correction;
} fp8_moment;

FP8_INLINE fp8_moment fp8_moment_at(double beta, int64_t step) {
  double power = 1;
  double square = beta;
  for (; step > 0; step >>= 1) {
    if (step & 1) power *= square;
    square *= square;
  }
  const fp8_moment moment = {(float)beta, (float)(1 - beta), (float)(1 - power)};
  return moment;
}

/* The f32 master weight of a bf16 weight and its remainder. A weight that a program has set to 0 or
 * Inf still has its old remainder, and their sum could be NaN. So those have none. */
FP8_INLINE float fp8_join_master(uint16_t weight, int16_t remainder) {
  const uint32_t bits = (uint32_t)weight << 16;
  const bool has_remainder = (bits & FP8_F32_ABS) - 1 < FP8_F32_INF - 1;
  return fp8_from_bits(bits + (has_remainder ? (uint32_t)remainder : 0));
}

/* The bf16 weight in the upper half, and the remainder in the lower. Ties round away from zero, as
 * a remainder can be -2^15 but not 2^15. */
FP8_INLINE uint32_t fp8_split_master(float master) {
  const uint32_t bits = fp8_bits(master);
  if ((bits & FP8_F32_ABS) > FP8_F32_INF) return FP8_F32_NAN;
  return bits + ((bits & 0x8000) << 1);
}

/* FP8 moments have an mx scale for each group of this many elements. */
#define FP8_MOMENT_GROUP 32

/* The least normal e5m2. A scaled second moment that is positive stays at or above it: were it
 * rounded to 0, the next step would divide the first moment by next to nothing. */
#define FP8_LEAST_SECOND_MOMENT 0x1p-14F

FP8_INLINE float fp8_scale_second_moment(float v, float scale) {
  const float scaled = v * scale;
  return v > 0 && scaled < FP8_LEAST_SECOND_MOMENT ? FP8_LEAST_SECOND_MOMENT : scaled;
}

/* What one step of Adam needs beside its tensors. */
typedef struct fp8_adam_rule {
  fp8_moment first, second;
  float unscale, clip, lr, epsilon, decay;
  bool l2_decay;
} fp8_adam_rule;

/* 0 for an infinite weight, such as one of an attention mask, which would otherwise become NaN. */
FP8_INLINE float fp8_decay_of(float decay, float weight) {
  return (fp8_bits(weight) & FP8_F32_ABS) == FP8_F32_INF ? 0 : decay * weight;
}

FP8_INLINE void fp8_adam_update(const fp8_adam_rule *rule, float grad, float *weight, float *m,
                                float *v) {
  const float decay = fp8_decay_of(rule->decay, *weight);
  grad = grad * rule->unscale * rule->clip;
  if (rule->l2_decay) grad += decay;
  *m = rule->first.keep * *m + rule->first.take * grad;
  *v = rule->second.keep * *v + rule->second.take * grad * grad;
  float update =
      *m / rule->first.correction / (sqrtf(*v / rule->second.correction) + rule->epsilon);
  if (!rule->l2_decay) update += decay;
  *weight -= rule->lr * update;
}

typedef struct fp8_sgd_rule {
  float unscale, lr, decay, momentum, dampening;
  bool l2_decay, has_momentum, nesterov;
} fp8_sgd_rule;

FP8_INLINE fp8_sgd_rule fp8_sgd_rule_of(const fp8d_op *op, float unscale, bool has_momentum) {
  const fp8_sgd_rule rule = {unscale,          op->lr,
                             op->weight_decay, op->momentum,
                             op->dampening,    (op->options & FP8D_L2_DECAY) != 0,
                             has_momentum,     (op->options & FP8D_NESTEROV) != 0};
  return rule;
}

FP8_INLINE void fp8_sgd_update(const fp8_sgd_rule *rule, float grad, float *weight, float *m) {
  const float decay = fp8_decay_of(rule->decay, *weight);
  grad *= rule->unscale;
  if (rule->l2_decay) grad += decay;
  if (rule->has_momentum) {
    *m = rule->momentum * *m + (1 - rule->dampening) * grad;
    grad = rule->nesterov ? grad + rule->momentum * *m : *m;
  }
  if (!rule->l2_decay) grad += decay;
  *weight -= rule->lr * grad;
}
