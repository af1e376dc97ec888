/* Adam and SGD, a step of elements at a time. Nothing is stored until a step is known to hold no
 * NaN. The portable kernels take one that does, and the last few elements. */
#include "cpu/simd/state.h"

CPU_SPECIALIZED void prefetch_step(const char *array, int64_t at, int64_t element_bytes) {
  enum { AHEAD = 512 }; /* in elements */
  if (!array) return;
  EACH(i, 4) if (i < element_bytes) prefetch(array, (at + AHEAD) * element_bytes + i * LINE, LINE);
}

CPU_SPECIALIZED void prefetch_state(const cpu_state_span *span, int64_t at, int64_t moment_bytes) {
  prefetch_step(span->weights, at, float_bytes(span->weight_dtype));
  prefetch_step(span->grad, at, float_bytes(span->grad_dtype));
  prefetch_step(span->remainders ? span->remainders : span->copy, at, 2);
  prefetch_step(span->m, at, moment_bytes);
  prefetch_step(span->v, at, moment_bytes);
}

/* fp8_decay_of. */
CPU_SPECIALIZED vf32 decay_of(float decay, vf32 weights) {
  const vi32 is_infinite = v_magnitude(weights) == v_all(FP8_F32_INF);
  return (vf32)(~is_infinite & (vi32)(decay * weights));
}

/* A NaN moment makes its weight NaN, so the weights tell for all of the state. */
CPU_SPECIALIZED bool has_nan(const vf32 *weights) {
  vi32 found = {0};
  EACH(i, VECTORS) found |= weights[i] != weights[i]; /* NOLINT(misc-redundant-expression) */
  return v_any(found);
}

/* A step's new moments. For a stochastic form, `rounded` has each in the low bits of its lane. */
typedef struct moments {
  vf32 m[VECTORS], v[VECTORS];
  vi32 rounded_m[VECTORS], rounded_v[VECTORS];
  uint8_t m_bytes[GROUPS], v_bytes[GROUPS];
} moments;

CPU_SPECIALIZED void update_moments(fp8d_dtype dtype, const fp8_adam_rule *rule,
                                    const cpu_state_span *span, int64_t at, const vf32 *weights,
                                    moments *next) {
  vf32 grads[VECTORS];
  load_floats(span->grad_dtype, span->grad, at, grads);
  EACH(i, VECTORS) grads[i] = grads[i] * rule->unscale * rule->clip;
  if (rule->l2_decay) EACH(i, VECTORS) grads[i] += decay_of(rule->decay, weights[i]);
  if (dtype == FP8D_E4M3FN) {
    load_codes(FP8D_E4M3FN, span->m, span->m_scales, at, next->m);
    load_codes(FP8D_E5M2, span->v, span->v_scales, at, next->v);
  } else {
    load_as(dtype, span->m, at, next->m);
    load_as(dtype, span->v, at, next->v);
  }
  EACH(i, VECTORS) {
    next->m[i] = rule->first.keep * next->m[i] + rule->first.take * grads[i];
    next->v[i] = rule->second.keep * next->v[i] + rule->second.take * grads[i] * grads[i];
  }
}

/* Returns false if a group has an infinite moment. */
CPU_SPECIALIZED bool find_scales(moments *next) {
  bool finite = true;
  EACH(group, GROUPS) {
    next->m_bytes[group] = group_byte(FP8D_E4M3FN, next->m + group * GROUP_VECTORS);
    next->v_bytes[group] = group_byte(FP8D_E5M2, next->v + group * GROUP_VECTORS);
    finite &= next->m_bytes[group] != 0xFF && next->v_bytes[group] != 0xFF;
  }
  return finite;
}

CPU_SPECIALIZED void round_moments(fp8d_dtype dtype, const cpu_state_span *span, int64_t at, int i,
                                   moments *next) {
  const vu32 m_noise = noise_at(span, at + i * LANES, false);
  const vu32 v_noise = noise_at(span, at + i * LANES, true);
  if (dtype == FP8D_BF16) {
    next->rounded_m[i] = (vi32)(((vu32)next->m[i] + m_noise) >> 16);
    next->rounded_v[i] = (vi32)(((vu32)next->v[i] + v_noise) >> 16);
  } else {
    next->rounded_m[i] = first_moment_code(next->m[i], next->m_bytes[i / GROUP_VECTORS], m_noise);
    next->rounded_v[i] = second_moment_code(next->v[i], next->v_bytes[i / GROUP_VECTORS], v_noise);
  }
}

CPU_SPECIALIZED void store_words(char *array, int64_t at, const vi32 *words) {
  EACH(i, VECTORS / 2)
  v_store(array + at * 2 + i * VECTOR_BYTES,
          v_order_u16(v_pack_u16(words[2 * i], words[2 * i + 1])));
}

CPU_SPECIALIZED void store_codes(const cpu_state_span *span, int64_t at, const moments *next) {
  EACH(block, BLOCKS) {
    vi32 m[4];
    EACH(i, 4) m[i] = (vi32)next->m[4 * block + i];
    const vi32 signs = v_pack_block(m) & v_all_bytes(0x80);
    v_store(span->m + at + block * BLOCK,
            v_order_bytes(v_pack_block(next->rounded_m + 4 * block) | signs));
    v_store(span->v + at + block * BLOCK, v_order_bytes(v_pack_block(next->rounded_v + 4 * block)));
  }
  EACH(group, GROUPS) {
    span->m_scales[at / FP8_MOMENT_GROUP + group] = next->m_bytes[group];
    span->v_scales[at / FP8_MOMENT_GROUP + group] = next->v_bytes[group];
  }
}

/* `dtype` is that of m. Returns false if it leaves the step to the portable kernel. */
CPU_SPECIALIZED bool adam_step(fp8d_dtype dtype, bool stochastic, const fp8_adam_rule *rule,
                               const cpu_state_span *span, int64_t at) {
  vf32 weights[VECTORS];
  vf32 updates[VECTORS];
  moments next;
  load_masters(span, at, weights);
  update_moments(dtype, rule, span, at, weights, &next);
  /* The divider is slow, and corrections become 1 as training goes on. */
  EACH(i, VECTORS) updates[i] = next.v[i];
  if (rule->second.correction != 1) EACH(i, VECTORS) updates[i] /= rule->second.correction;
  if (dtype == FP8D_E4M3FN && !find_scales(&next)) return false;
  /* The roundings keep the other units busy while the divider works. */
  EACH(i, VECTORS) {
    const vf32 mean = rule->first.correction != 1 ? next.m[i] / rule->first.correction : next.m[i];
    updates[i] = mean / (v_sqrt(updates[i]) + rule->epsilon);
    if (stochastic) round_moments(dtype, span, at, i, &next);
  }
  if (!rule->l2_decay) EACH(i, VECTORS) updates[i] += decay_of(rule->decay, weights[i]);
  EACH(i, VECTORS) weights[i] -= rule->lr * updates[i];
  if (__builtin_expect(has_nan(weights), false)) return false;

  store_masters(span, at, weights);
  if (dtype == FP8D_E4M3FN) {
    store_codes(span, at, &next);
  } else if (stochastic) {
    store_words(span->m, at, next.rounded_m);
    store_words(span->v, at, next.rounded_v);
  } else {
    store_as(dtype, span->m, at, next.m);
    store_as(dtype, span->v, at, next.v);
  }
  return true;
}

CPU_SPECIALIZED void adam_loop(fp8d_dtype dtype, bool stochastic, const fp8_adam_rule *given_rule,
                               const cpu_state_span *given) {
  const fp8_adam_rule rule = *given_rule;
  const cpu_state_span span = *given;
  for (int64_t at = 0; at < span.count; at += STEP) {
    prefetch_state(&span, at, dtype == FP8D_E4M3FN ? 1 : float_bytes(dtype));
    if (at + STEP <= span.count && adam_step(dtype, stochastic, &rule, &span, at)) continue;
    const cpu_state_span part = cpu_state_part(given, at, fp8_min(STEP, span.count - at));
    cpu_portable.adam(given_rule, &part);
  }
}

static void adam(const fp8_adam_rule *rule, const cpu_state_span *span) {
  if (span->m_dtype == FP8D_F32)
    adam_loop(FP8D_F32, false, rule, span);
  else if (span->m_dtype == FP8D_E4M3FN)
    adam_loop(FP8D_E4M3FN, true, rule, span);
  else if (span->noise)
    adam_loop(FP8D_BF16, true, rule, span);
  else
    adam_loop(FP8D_BF16, false, rule, span);
}

CPU_SPECIALIZED bool sgd_step(const fp8_sgd_rule *rule, const cpu_state_span *span, int64_t at) {
  vf32 weights[VECTORS];
  vf32 grads[VECTORS];
  vf32 m[VECTORS] = {{0}};
  load_floats(span->weight_dtype, span->weights, at, weights);
  load_floats(span->grad_dtype, span->grad, at, grads);
  if (rule->has_momentum) load_floats(span->m_dtype, span->m, at, m);
  EACH(i, VECTORS) {
    const vf32 decay = decay_of(rule->decay, weights[i]);
    vf32 grad = grads[i] * rule->unscale;
    if (rule->l2_decay) grad += decay;
    if (rule->has_momentum) {
      m[i] = rule->momentum * m[i] + (1 - rule->dampening) * grad;
      grad = rule->nesterov ? grad + rule->momentum * m[i] : m[i];
    }
    if (!rule->l2_decay) grad += decay;
    weights[i] -= rule->lr * grad;
  }
  if (__builtin_expect(has_nan(weights), false)) return false;
  store_floats(span->weight_dtype, span->weights, at, weights);
  if (rule->has_momentum) store_floats(span->m_dtype, span->m, at, m);
  return true;
}

static void sgd(const fp8_sgd_rule *given_rule, const cpu_state_span *given) {
  const fp8_sgd_rule rule = *given_rule;
  const cpu_state_span span = *given;
  for (int64_t at = 0; at < span.count; at += STEP) {
    prefetch_state(&span, at, float_bytes(span.m_dtype));
    if (at + STEP <= span.count && sgd_step(&rule, &span, at)) continue;
    const cpu_state_span part = cpu_state_part(given, at, fp8_min(STEP, span.count - at));
    cpu_portable.sgd(given_rule, &part);
  }
}

void TIERED(cpu_add_optimizers)(cpu_kernels *table) {
  table->adam = adam;
  table->sgd = sgd;
}
