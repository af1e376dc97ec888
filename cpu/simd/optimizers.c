/* Adam and SGD, a unit at a time. Nothing of a unit is stored until its new weights are known not
 * to be NaN. The portable kernels take the other units, and the last few elements.
 *
 * That one test covers most of what is rare. A NaN moment makes its weight NaN; so does a negative
 * second moment, and so does decaying an infinite weight, which the portable kernels leave as it
 * is. */
#include "cpu/simd/state.h"

CPU_SPECIALIZED void prefetch_unit(const char *array, int64_t at, int64_t element_bytes) {
  enum { AHEAD = 768 }; /* in elements */
  EACH(i, 4 * UNIT / LINE)
  if (i * LINE < UNIT * element_bytes)
    prefetch(array, (at + AHEAD) * element_bytes + i * LINE, LINE);
}

CPU_SPECIALIZED void prefetch_weights(const cpu_state_span *span, int64_t at) {
  prefetch_unit(span->weights, at, float_bytes(span->weight_dtype));
  prefetch_unit(span->grad, at, float_bytes(span->grad_dtype));
  if (span->remainders) prefetch_unit(span->remainders, at, 2);
  if (span->copy) prefetch_unit(span->copy, at, 2);
}

/* It may also say so of huge weights, whose sum is not a number. */
CPU_SPECIALIZED bool has_nan(const vf32 *weights) {
  vf32 sum = weights[0];
  EACH(i, VECTORS - 1) sum += weights[i + 1];
  return v_any(sum != sum); /* NOLINT(misc-redundant-expression) */
}

/* A unit whose step has begun. */
typedef struct pending {
  vf32 m[VECTORS], v[VECTORS];
  vf32 over[VECTORS], under[VECTORS]; /* the fraction that is its update */
  uint32_t exponents[GROUPS];
} pending;

/* `dtype` is that of m. */
CPU_SPECIALIZED void begin_adam(fp8d_dtype dtype, order in, const fp8_adam_rule *rule,
                                const cpu_state_span *span, int64_t at, pending *unit) {
  vf32 grads[VECTORS];
  vf32 m[VECTORS];
  vf32 v[VECTORS];
  if (in == AS_ZIPPED)
    load_zipped_bf16(span->grad, at, grads);
  else
    load_floats(span->grad_dtype, span->grad, at, grads);
  EACH(i, VECTORS) grads[i] = grads[i] * rule->unscale * rule->clip;
  if (__builtin_expect(rule->l2_decay, false)) {
    vf32 weights[VECTORS];
    load_masters(in, span, at, weights);
    EACH(i, VECTORS) grads[i] += rule->decay * weights[i];
  }
  if (dtype == FP8D_E4M3FN) {
    load_codes(FP8D_E4M3FN, span->m, span->m_scales, at, m);
    load_codes(FP8D_E5M2, span->v, span->v_scales, at, v);
  } else if (in == AS_ZIPPED) {
    load_zipped_bf16(span->m, at, m);
    load_zipped_bf16(span->v, at, v);
  } else {
    load_as(dtype, span->m, at, m);
    load_as(dtype, span->v, at, v);
  }
  EACH(i, VECTORS) {
    unit->v[i] = v[i] = rule->second.keep * v[i] + rule->second.take * grads[i] * grads[i];
    unit->m[i] = m[i] = rule->first.keep * m[i] + rule->first.take * grads[i];
  }
  /* The divider is slow, and corrections become 1 as training goes on. */
  if (rule->second.correction != 1) EACH(i, VECTORS) v[i] /= rule->second.correction;
  if (rule->first.correction != 1) EACH(i, VECTORS) m[i] /= rule->first.correction;
  EACH(i, VECTORS) {
    unit->over[i] = m[i];
    unit->under[i] = v[i];
  }
}

CPU_SPECIALIZED void find_exponents(pending *unit) {
  EACH(i, GROUPS) {
    unit->exponents[i] = group_exponents(unit->m + i * GROUP_VECTORS, unit->v + i * GROUP_VECTORS);
  }
}

/* Returns false if it leaves the unit to the portable kernel. */
CPU_SPECIALIZED bool finish_weights(fp8d_dtype dtype, order in, const fp8_adam_rule *rule,
                                    const cpu_state_span *span, int64_t at, const pending *unit) {
  vf32 weights[VECTORS];
  load_masters(in, span, at, weights);
  if (__builtin_expect(rule->l2_decay, false))
    EACH(i, VECTORS) weights[i] -= rule->lr * unit->over[i];
  else
    EACH(i, VECTORS) weights[i] -= rule->lr * (unit->over[i] + rule->decay * weights[i]);
  bool is_rare = has_nan(weights);
  if (dtype == FP8D_E4M3FN) {
    is_rare |= has_nan_code(span->m, at);
    /* Whether either exponent is 255 or more. */
    EACH(i, GROUPS) is_rare |= ((unit->exponents[i] + 0x00010001) & 0xFF00FF00) != 0;
  }
  if (__builtin_expect(is_rare, false)) return false;
  store_masters(in, span, at, weights);
  return true;
}

CPU_SPECIALIZED void finish_moment(fp8d_dtype dtype, order in, bool stochastic, bool is_second,
                                   const cpu_state_span *span, int64_t at, const pending *unit) {
  const vf32 *values = is_second ? unit->v : unit->m;
  if (dtype == FP8D_E4M3FN)
    store_codes(span, at, is_second, values, unit->exponents);
  else if (stochastic)
    store_noisy_bf16(in, is_second ? span->v : span->m, span->noise, at, values);
  else
    store_as(dtype, is_second ? span->v : span->m, at, values);
}

/* A software pipeline: each round begins one unit and finishes the one before. A unit's divisions
 * and square roots take half of the round and depend on each other, and the processor looks less
 * than a round ahead. So they are spread out among the other unit's work, which then runs beside
 * them. */
CPU_SPECIALIZED void adam_loop(fp8d_dtype dtype, bool stochastic, bool is_usual,
                               const fp8_adam_rule *given_rule, const cpu_state_span *given) {
  fp8_adam_rule rule = *given_rule;
  cpu_state_span span = *given;
  /* The caller has found all this to hold. Saying it again lets the compiler drop other forms. */
  if (is_usual) {
    span.grad_dtype = span.weight_dtype = FP8D_BF16;
    span.copy = NULL;
    rule.l2_decay = false;
    if (!span.remainders) return;
  }
  const order in = is_usual && dtype == FP8D_BF16 && stochastic ? AS_ZIPPED : AS_IN_MEMORY;
  const int64_t moment_bytes = dtype == FP8D_E4M3FN ? 1 : float_bytes(dtype);
  const int64_t whole = span.count - span.count % UNIT;
  if (dtype == FP8D_E4M3FN) /* a line of scales lasts for a span, so these are for a later one */
    EACH(i, 2) prefetch((const char *)(i ? span.v_scales : span.m_scales), 2 * LINE, LINE);
  pending units[2] = {{{{0}}}};
  pending *begun = &units[0];
  pending *before = &units[1];
  for (int64_t at = 0; at <= whole; at += UNIT) {
    if (at < whole) {
      prefetch_weights(&span, at);
      prefetch_unit(span.m, at, moment_bytes);
      prefetch_unit(span.v, at, moment_bytes);
      begin_adam(dtype, in, &rule, &span, at, begun);
    }
    const bool finishes = at > 0 && finish_weights(dtype, in, &rule, &span, at - UNIT, before);
    EACH(i, VECTORS) begun->under[i] = v_sqrt(begun->under[i]);
    if (dtype == FP8D_E4M3FN) find_exponents(begun);
    if (finishes) finish_moment(dtype, in, stochastic, false, &span, at - UNIT, before);
    EACH(i, VECTORS) begun->over[i] /= begun->under[i] + rule.epsilon;
    if (finishes) finish_moment(dtype, in, stochastic, true, &span, at - UNIT, before);
    if (__builtin_expect(!finishes && at > 0, false)) {
      const cpu_state_span unit = cpu_state_part(given, at - UNIT, UNIT);
      cpu_portable.adam(given_rule, &unit);
    }
    pending *const finished = before;
    before = begun;
    begun = finished;
  }
  if (whole == span.count) return;
  const cpu_state_span tail = cpu_state_part(given, whole, span.count - whole);
  cpu_portable.adam(given_rule, &tail);
}

/* AdamW on bf16 weights and gradients has a loop of its own. */
CPU_SPECIALIZED void adam_on(fp8d_dtype dtype, bool stochastic, const fp8_adam_rule *rule,
                             const cpu_state_span *span) {
  if (span->remainders && span->grad_dtype == FP8D_BF16 && !rule->l2_decay)
    adam_loop(dtype, stochastic, true, rule, span);
  else
    adam_loop(dtype, stochastic, false, rule, span);
}

static void adam(const fp8_adam_rule *rule, const cpu_state_span *span) {
  if (span->m_dtype == FP8D_F32)
    adam_on(FP8D_F32, false, rule, span);
  else if (span->m_dtype == FP8D_E4M3FN)
    adam_on(FP8D_E4M3FN, true, rule, span);
  else if (span->noise)
    adam_on(FP8D_BF16, true, rule, span);
  else
    adam_loop(FP8D_BF16, false, false, rule, span);
}

CPU_SPECIALIZED bool sgd_unit(const fp8_sgd_rule *rule, const cpu_state_span *span, int64_t at) {
  vf32 weights[VECTORS];
  vf32 grads[VECTORS];
  vf32 m[VECTORS] = {{0}};
  load_floats(span->weight_dtype, span->weights, at, weights);
  load_floats(span->grad_dtype, span->grad, at, grads);
  if (rule->has_momentum) load_floats(span->m_dtype, span->m, at, m);
  EACH(i, VECTORS) {
    const vf32 decay = rule->decay * weights[i];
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
  for (int64_t at = 0; at < span.count; at += UNIT) {
    prefetch_weights(&span, at);
    if (span.m) prefetch_unit(span.m, at, float_bytes(span.m_dtype));
    if (at + UNIT <= span.count && sgd_unit(&rule, &span, at)) continue;
    const cpu_state_span part = cpu_state_part(given, at, fp8_min(UNIT, span.count - at));
    cpu_portable.sgd(given_rule, &part);
  }
}

void TIERED(cpu_add_optimizers)(cpu_kernels *table) {
  table->adam = adam;
  table->sgd = sgd;
}
