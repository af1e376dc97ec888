/* Adam and SGD in plain C. */
#include "cpu/kernels.h"
#include "cpu/values.h"

static float load_master(const cpu_state_span *span, int64_t i) {
  if (span->remainders)
    return fp8_join_master(cpu_get_u16(span->weights, i),
                           (int16_t)cpu_get_u16(span->remainders, i));
  const float master = cpu_get_float(span->weight_dtype, span->weights, i);
  if (!span->copy) return master;
  const float copy = cpu_get_float(span->copy_dtype, span->copy, i);
  return cpu_rounds_to(span->copy_dtype, master, copy) ? master : copy;
}

static void store_master(const cpu_state_span *span, int64_t i, float master) {
  if (span->remainders) {
    const uint32_t halves = fp8_split_master(master);
    cpu_put_u16(span->weights, i, halves >> 16);
    cpu_put_u16(span->remainders, i, (uint16_t)halves);
  } else {
    cpu_put_float(span->weight_dtype, span->weights, i, master);
  }
}

/* One of the two moments of a group. */
typedef struct moment {
  fp8d_dtype dtype;
  char *data;
  uint8_t *scale; /* for FP8 */
} moment;

static float load_moment(moment from, int64_t i) {
  if (!from.scale) return cpu_get_float(from.dtype, from.data, i);
  return fp8_decode((uint8_t)from.data[i], fp8_format_of(from.dtype)) *
         fp8_decode_e8m0(*from.scale);
}

static void store_codes(moment to, const float *values, const uint16_t *noise) {
  const fp8_format format = fp8_format_of(to.dtype);
  int64_t amax = 0;
  for (int i = 0; i < FP8_MOMENT_GROUP; i++) amax = fp8_max(amax, cpu_magnitude(values[i]));
  *to.scale = fp8_mx_byte(fp8_from_bits((uint32_t)amax), format.max, false);
  const float scale = fp8_mx_scale(*to.scale);
  for (int i = 0; i < FP8_MOMENT_GROUP; i++) {
    const float scaled =
        to.dtype == FP8D_E5M2 ? fp8_scale_second_moment(values[i], scale) : values[i] * scale;
    to.data[i] = (char)fp8_encode_stochastic(scaled, noise[i], format, true);
  }
}

static void store_moment(moment to, const float *values, const cpu_state_span *group) {
  if (!group->noise) {
    for (int64_t i = 0; i < group->count; i++) cpu_put_float(to.dtype, to.data, i, values[i]);
  } else if (to.scale) {
    store_codes(to, values, group->noise);
  } else {
    for (int64_t i = 0; i < group->count; i++)
      cpu_put_u16(to.data, i, fp8_bf16_stochastic(values[i], group->noise[i]));
  }
}

static void adam_group(const fp8_adam_rule *rule, const cpu_state_span *group) {
  if (!group->m || !group->v) __builtin_unreachable(); /* only SGD's spans lack moments */
  const moment first = {group->m_dtype, group->m, group->m_scales};
  const moment second = {group->v_scales ? FP8D_E5M2 : group->m_dtype, group->v, group->v_scales};
  float m[FP8_MOMENT_GROUP] = {0};
  float v[FP8_MOMENT_GROUP] = {0};
  for (int64_t i = 0; i < group->count; i++) {
    float master = load_master(group, i);
    m[i] = load_moment(first, i);
    v[i] = load_moment(second, i);
    fp8_adam_update(rule, cpu_get_float(group->grad_dtype, group->grad, i), &master, &m[i], &v[i]);
    store_master(group, i, master);
  }
  store_moment(first, m, group);
  store_moment(second, v, group);
}

void cpu_portable_adam(const fp8_adam_rule *rule, const cpu_state_span *span) {
  for (int64_t at = 0; at < span->count; at += FP8_MOMENT_GROUP) {
    const cpu_state_span group =
        cpu_state_part(span, at, fp8_min(FP8_MOMENT_GROUP, span->count - at));
    adam_group(rule, &group);
  }
}

void cpu_portable_sgd(const fp8_sgd_rule *rule, const cpu_state_span *span) {
  for (int64_t i = 0; i < span->count; i++) {
    float weight = cpu_get_float(span->weight_dtype, span->weights, i);
    float m = span->m ? cpu_get_float(span->m_dtype, span->m, i) : 0;
    fp8_sgd_update(rule, cpu_get_float(span->grad_dtype, span->grad, i), &weight, &m);
    cpu_put_float(span->weight_dtype, span->weights, i, weight);
    if (span->m) cpu_put_float(span->m_dtype, span->m, i, m);
  }
}
