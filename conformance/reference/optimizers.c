/* Adam and SGD. */
#include <float.h>

#include "conformance/reference/operands.h"

enum { GROUP = 32 };

float ref_clip_factor(const fp8d_op *op) {
  if (!op->total.count) return 1;
  const float ratio = op->max_norm / ((float)ref_scalar(op->total, 0, 0) + 1e-6F);
  return ratio > 1 ? 1 : ratio;
}

static float bias_correction(double beta, int64_t step) {
  double power = 1;
  for (; step > 0; step /= 2) {
    if (step % 2) power *= beta;
    beta *= beta;
  }
  return (float)(1 - power);
}

static float get_master(ref_view weights, ref_view remainders, int64_t at) {
  const float weight = ref_view_get(weights, at);
  if (!remainders.tensor || weight == 0 || !isfinite(weight)) return weight;
  int16_t remainder;
  memcpy(&remainder, ref_view_at(remainders, at), sizeof remainder);
  return ref_float((uint32_t)((int64_t)ref_bits(weight) + remainder));
}

static void set_master(ref_view weights, ref_view remainders, int64_t at, float master) {
  if (!remainders.tensor) {
    ref_view_set(weights, at, master);
    return;
  }
  const int64_t bits = isnan(master) ? 0x7FC00000 : ref_bits(master);
  const uint16_t weight = (uint16_t)((bits + 32768) / 65536);
  const int16_t remainder = (int16_t)(bits - (int64_t)weight * 65536);
  memcpy(ref_view_at(weights, at), &weight, sizeof weight);
  memcpy(ref_view_at(remainders, at), &remainder, sizeof remainder);
}

/* One moment of the elements [first, first + count), which are a group if it has scales. */
typedef struct moment {
  ref_view stored, scales;
  int64_t first, count;
  float values[GROUP];
  uint32_t noise[GROUP];
} moment;

static int64_t group_of(const moment *it) {
  return it->scales.first + (it->first - it->stored.first) / GROUP;
}

static float get_moment(const moment *it, int64_t at) {
  const float value = ref_view_get(it->stored, at);
  return it->scales.tensor ? value * ref_view_get(it->scales, group_of(it)) : value;
}

static void set_codes(const moment *it) {
  const ref_format *format = ref_format_of(it->stored.dtype);
  float amax = 0;
  for (int k = 0; k < GROUP; k++)
    amax = fmaxf(amax, isnan(it->values[k]) ? INFINITY : fabsf(it->values[k]));
  const float scale = ref_mx_scale(format->max, amax, false);
  ref_store_inverse(it->scales, group_of(it), scale);
  for (int k = 0; k < GROUP; k++) {
    float scaled = it->values[k] * scale;
    if (it->stored.dtype == FP8D_E5M2 && it->values[k] > 0 && scaled < 0x1p-14F) scaled = 0x1p-14F;
    *(uint8_t *)ref_view_at(it->stored, it->first + k) =
        ref_encode(format, ref_round_to_format(scaled, it->noise[k], format), true);
  }
}

static void set_moment(const moment *it, bool stochastic) {
  if (it->scales.tensor) {
    set_codes(it);
    return;
  }
  for (int k = 0; k < it->count; k++) {
    const float value = it->values[k];
    ref_view_set(it->stored, it->first + k,
                 stochastic ? ref_round_stochastic(value, it->noise[k], 7, FLT_MIN) : value);
  }
}

void ref_adam_step(const fp8d_op *op, size_t i) {
  const ref_view weights = ref_view_of(op->x, i), grad = ref_view_like(op->grad, i, weights),
                 remainders = ref_view_like(op->remainder, i, weights);
  moment first = {ref_view_like(op->m, i, weights), ref_view_of(op->m_scale_inv, i)};
  moment second = {ref_view_like(op->v, i, weights), ref_view_of(op->v_scale_inv, i)};
  const int64_t step = (int64_t)ref_scalar(op->step, i, 0) + 1;
  const float unscale = (float)ref_scalar(op->unscale, 0, 1), clip = ref_clip_factor(op);
  const float lr = (float)ref_scalar(op->lr_tensor, 0, op->lr);
  const float beta1 = (float)op->beta1, rest1 = (float)(1 - op->beta1);
  const float beta2 = (float)op->beta2, rest2 = (float)(1 - op->beta2);
  const float c1 = bias_correction(op->beta1, step), c2 = bias_correction(op->beta2, step);
  const bool l2 = op->options & FP8D_L2_DECAY;
  for (int64_t start = weights.first; start < weights.end; start += GROUP) {
    first.first = second.first = start;
    first.count = second.count = weights.end - start < GROUP ? weights.end - start : GROUP;
    for (int k = 0; k < first.count; k++) {
      const int64_t at = start + k;
      const float p = get_master(weights, remainders, at);
      float g = ref_view_get(grad, at) * unscale * clip;
      const float decay = isinf(p) ? 0 : op->weight_decay * p;
      if (l2) g += decay;
      const float m = first.values[k] = beta1 * get_moment(&first, at) + rest1 * g;
      const float v = second.values[k] = beta2 * get_moment(&second, at) + rest2 * g * g;
      float u = (m / c1) / (sqrtf(v / c2) + op->adam_epsilon);
      if (!l2) u += decay;
      set_master(weights, remainders, at, p - lr * u);
      first.noise[k] = second.noise[k] = op->seed.count ? ref_noise(op, i, (uint64_t)step, at) : 0;
    }
    set_moment(&first, op->seed.count);
    set_moment(&second, op->seed.count);
  }
}

void ref_sgd(const fp8d_op *op, size_t i) {
  const ref_view weights = ref_view_of(op->x, i), grad = ref_view_like(op->grad, i, weights),
                 momenta = ref_view_like(op->m, i, weights);
  const float unscale = (float)ref_scalar(op->unscale, 0, 1);
  const bool l2 = op->options & FP8D_L2_DECAY;
  for (int64_t at = weights.first; at < weights.end; at++) {
    const float p = ref_view_get(weights, at), decay = isinf(p) ? 0 : op->weight_decay * p;
    float g = ref_view_get(grad, at) * unscale;
    if (l2) g += decay;
    float u = g;
    if (momenta.tensor) {
      const float m = op->momentum * ref_view_get(momenta, at) + (1 - op->dampening) * g;
      ref_view_set(momenta, at, m);
      u = op->options & FP8D_NESTEROV ? g + op->momentum * m : m;
    }
    if (!l2) u += decay;
    ref_view_set(weights, at, p - op->lr * u);
  }
}
