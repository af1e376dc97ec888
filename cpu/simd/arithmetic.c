/* Products, sums and Adam. The portable kernels take the last few elements. */
#include "cpu/simd/vector.h"

static cpu_span tail_of(const cpu_span *span) {
  return cpu_span_part(span, span->count - span->count % BLOCK, span->count % BLOCK);
}

CPU_SPECIALIZED bool multiply_loop(fp8d_dtype to, fp8d_dtype from, const cpu_span span,
                                   float factor) {
  const store_mode stores = store_mode_of(&span);
  vi32 peak = {0};
  for (int64_t at = 0; at + BLOCK <= span.count; at += BLOCK) {
    prefetch(span.x + at * float_bytes(from), span.ahead, BLOCK * float_bytes(from));
    vf32 block[4];
    EACH(i, 4) {
      const vf32 x = v_load_floats(from, span.x, at + i * LANES);
      peak = v_max_i32(peak, v_magnitude(x));
      block[i] = x * factor;
      if (to == FP8D_BF16) { /* v_pack_bf16 needs the low word of a NaN cleared */
        const vi32 is_nan = block[i] != block[i]; /* NOLINT(misc-redundant-expression) */
        block[i] = (vf32)((vi32)block[i] & ~(is_nan & 0xFFFF));
      }
    }
    vi32 out[4];
    v_round_block(to, block, out);
    v_write(span.out + at * float_bytes(to), out, (int)float_bytes(to), stores);
  }
  return v_highest(peak) >= FP8_F32_INF;
}

/* From bf16 to bf16, the pack undoes the zips that widen, so nothing moves between segments. The
 * search for Inf and NaN is on words, twice as many at a time. */
static bool multiply_bf16(const cpu_span *given, float factor) {
  const cpu_span span = *given;
  const store_mode stores = store_mode_of(&span);
  vi32 peak = {0};
  for (int64_t at = 0; at + BLOCK <= span.count; at += BLOCK) {
    prefetch(span.x + at * 2, span.ahead, BLOCK * 2);
    vi32 out[2];
    EACH(i, 2) {
      const vi32 x = v_load(span.x + at * 2 + i * VECTOR_BYTES);
      peak = v_max_u16(peak, x & v_all_u16(0x7FFF));
      out[i] = v_pack_bf16(v_widen_bf16(x, false) * factor, v_widen_bf16(x, true) * factor);
    }
    v_write(span.out + at * 2, out, 2, stores);
  }
  return v_highest_16_bit(FP8D_BF16, peak) >= FP8_F32_INF;
}

CPU_SPECIALIZED bool multiply_from(fp8d_dtype from, const cpu_span *span, float factor) {
  if (from == FP8D_BF16 && span->to == FP8D_BF16) return multiply_bf16(span, factor);
  return CPU_BY_FLOAT(span->to, multiply_loop, from, *span, factor);
}

static bool multiply(const cpu_span *span, float factor) {
  /* A NaN factor passes its payload on to the products, and v_pack_bf16 needs a low word of 0. */
  if (cpu_magnitude(factor) > FP8_F32_INF) factor = fp8_from_bits(FP8_F32_NAN);
  const bool nonfinite = CPU_BY_FLOAT(span->from, multiply_from, span, factor);
  if (span->count % BLOCK == 0) return nonfinite;
  const cpu_span tail = tail_of(span);
  return cpu_portable.multiply(&tail, factor) || nonfinite;
}

/* f32 adds twice as many terms at a time as f64, but its error grows with their number. So a lane
 * sums only eight, four such sums are added in pairs, and the rest is f64. A term meets at most ten
 * roundings of 2^-24, which is within 6e-7. */
CPU_SPECIALIZED double quick_sum(fp8d_dtype from, const cpu_span span, float factor, bool squares) {
  PRECONDITION(span.count % BLOCK == 0);
  vf64 total = {0};
  for (int64_t at = 0; at < span.count;) {
    vf32 sums[4] = {{0}};
    for (const int64_t end = fp8_min(span.count, at + 8 * BLOCK); at < end; at += BLOCK) {
      prefetch(span.x + at * float_bytes(from), span.ahead, BLOCK * float_bytes(from));
      EACH(i, 4) {
        const vf32 term = v_load_floats(from, span.x, at + i * LANES) * factor;
        sums[i] = v_fma(term, squares ? term : v_all_f32(1), sums[i]);
      }
    }
    total = v_add_widened(total, (sums[0] + sums[1]) + (sums[2] + sums[3]));
  }
  return v_total(total);
}

/* All in f64, for terms whose sum overflows or underflows in f32. */
CPU_SPECIALIZED double wide_sum(fp8d_dtype from, const cpu_span span, float factor, bool squares) {
  PRECONDITION(span.count % (2 * LANES) == 0);
  const vf64 ones = (vf64){0} + 1;
  vf64 sums[4] = {{0}};
  for (int64_t at = 0; at < span.count; at += 2 * LANES) {
    EACH(i, 4) {
      const vf32 terms = v_load_floats(from, span.x, at + i / 2 * LANES) * factor;
      const vf64 wide = i % 2 ? v_high_to_f64(terms) : v_low_to_f64(terms);
      sums[i] = v_fma_f64(wide, squares ? wide : ones, sums[i]);
    }
  }
  return v_total((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

CPU_SPECIALIZED double sum_of(fp8d_dtype from, const cpu_span *span, float factor, bool squares) {
  enum { CHUNK = 4096 }; /* still in the cache if it has to be summed again */
  const int64_t whole = span->count - span->count % BLOCK;
  double total = 0;
  for (int64_t at = 0; at < whole; at += CHUNK) {
    const cpu_span chunk = cpu_span_part(span, at, fp8_min(CHUNK, whole - at));
    const double quick =
        squares ? quick_sum(from, chunk, factor, true) : quick_sum(from, chunk, factor, false);
    total += is_safe_in_f32(quick) ? quick : wide_sum(from, chunk, factor, squares);
  }
  if (whole == span->count) return total;
  const cpu_span tail = tail_of(span);
  return total + cpu_portable.sum(&tail, factor, squares);
}

static double sum(const cpu_span *span, float factor, bool squares) {
  return CPU_BY_FLOAT(span->from, sum_of, span, factor, squares);
}

/* A mask of the lanes in which `values`, rounded to `dtype`, do not equal `copies`. */
CPU_SPECIALIZED vi32 differ(fp8d_dtype dtype, vf32 values, vf32 copies) {
  if (dtype == FP8D_F32) return values != copies;
  if (dtype == FP8D_F16) return v_widen_f16(v_to_f16(values, values), false) != copies;
  const vu32 bits = (vu32)values;
  const vf32 rounded = (vf32)((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000);
  /* Rounding can turn a NaN into a zero, so NaN is tested apart. */
  return (rounded != copies) | (values != values); /* NOLINT(misc-redundant-expression) */
}

CPU_SPECIALIZED void reconcile_vector(fp8d_dtype dtype, const char *x, const char *copy, char *out,
                                      int64_t at) {
  const vf32 copies = v_load_floats(dtype, copy, at);
  const vi32 edited = differ(dtype, v_load_floats(FP8D_F32, x, at), copies);
  if (__builtin_expect(v_any(edited), false))
    v_store(out + at * 4, v_select(edited, (vi32)copies, v_load(out + at * 4)));
}

CPU_SPECIALIZED void reconcile_with(fp8d_dtype dtype, const cpu_span span, const char *copy) {
  for (int64_t at = 0; at + BLOCK <= span.count; at += BLOCK)
    EACH(i, 4) reconcile_vector(dtype, span.x, copy, span.out, at + i * LANES);
}

static void reconcile(const cpu_span *span, const char *copy, fp8d_dtype dtype) {
  CPU_BY_FLOAT(dtype, reconcile_with, *span, copy);
  const cpu_span tail = tail_of(span);
  cpu_portable.reconcile(&tail, copy + (span->count - tail.count) * float_bytes(dtype), dtype);
}

/* 0 for an infinite weight, such as one of an attention mask, which would otherwise become NaN. */
CPU_SPECIALIZED vf32 decay_of(const cpu_adam_rule *rule, vf32 weights) {
  const vi32 is_infinite = v_magnitude(weights) == v_all(FP8_F32_INF);
  return (vf32)(~is_infinite & (vi32)(rule->decay * weights));
}

CPU_SPECIALIZED void update_moments(fp8d_dtype grad_dtype, const cpu_adam_rule *rule,
                                    const cpu_adam_span *span, int64_t at) {
  if (span->copy && span->copy_dtype == FP8D_BF16)
    reconcile_vector(FP8D_BF16, span->weights, span->copy, span->weights, at);
  else if (span->copy)
    reconcile_vector(FP8D_F16, span->weights, span->copy, span->weights, at);
  vf32 grad = v_load_floats(grad_dtype, span->grad, at) * rule->unscale * rule->clip;
  if (rule->l2_decay) grad += decay_of(rule, v_load_floats(FP8D_F32, span->weights, at));
  const vf32 m = v_load_floats(FP8D_F32, span->m, at);
  const vf32 v = v_load_floats(FP8D_F32, span->v, at);
  v_store(span->m + at * 4, (vi32)(rule->first.keep * m + rule->first.take * grad));
  v_store(span->v + at * 4, (vi32)(rule->second.keep * v + rule->second.take * grad * grad));
}

/* The mean and the deviation that the new moments stand for. */
typedef struct estimate {
  vf32 mean, deviation;
} estimate;

CPU_SPECIALIZED estimate estimate_at(const cpu_adam_rule *rule, const cpu_adam_span *span,
                                     int64_t at) {
  vf32 m = v_load_floats(FP8D_F32, span->m, at);
  vf32 v = v_load_floats(FP8D_F32, span->v, at);
  /* The divider bounds the speed, and corrections become 1 as training goes on. */
  if (rule->first.correction != 1) m /= rule->first.correction;
  if (rule->second.correction != 1) v /= rule->second.correction;
  return (estimate){m, v_sqrt(v)};
}

CPU_SPECIALIZED void update_weights(const cpu_adam_rule *rule, const cpu_adam_span *span,
                                    int64_t at, estimate from) {
  const vf32 weights = v_load_floats(FP8D_F32, span->weights, at);
  vf32 update = from.mean / (from.deviation + rule->epsilon);
  if (!rule->l2_decay) update += decay_of(rule, weights);
  v_store(span->weights + at * 4, (vi32)(weights - rule->lr * update));
}

/* A software pipeline. One vector's divisions and square root depend on each other, in a chain too
 * long for the processor to overlap with the next vector's. So round n updates the moments of
 * vector n, takes the estimate of vector n - 2, and updates the weights of vector n - 4. */
CPU_SPECIALIZED void adam_loop(fp8d_dtype grad_dtype, const cpu_adam_rule rule,
                               const cpu_adam_span span) {
  enum { AHEAD = 512, LAG = 2 * LANES }; /* in elements */
  const int64_t whole = span.count - span.count % LANES;
  estimate older = {{0}, {0}};
  estimate newer = older;
  for (int64_t at = 0; at < whole + 2 * LAG; at += LANES) {
    if (at % (LINE / 4) == 0) {
      prefetch(span.weights, (at + AHEAD) * 4, LINE);
      prefetch(span.m, (at + AHEAD) * 4, LINE);
      prefetch(span.v, (at + AHEAD) * 4, LINE);
      prefetch(span.grad, (at + AHEAD) * float_bytes(grad_dtype), LINE);
      if (span.copy) prefetch(span.copy, (at + AHEAD) * 2, LINE);
    }
    if (at >= 2 * LAG) update_weights(&rule, &span, at - 2 * LAG, older);
    older = newer;
    if (at >= LAG && at - LAG < whole) newer = estimate_at(&rule, &span, at - LAG);
    if (at < whole) update_moments(grad_dtype, &rule, &span, at);
  }
  if (whole == span.count) return;
  const cpu_adam_span tail = cpu_adam_part(&span, whole, span.count - whole);
  cpu_portable.adam(&rule, &tail);
}

static void adam(const cpu_adam_rule *rule, const cpu_adam_span *span) {
  CPU_BY_FLOAT(span->grad_dtype, adam_loop, *rule, *span);
}

void TIERED(cpu_add_arithmetic)(cpu_kernels *table) {
  table->multiply = multiply;
  table->sum = sum;
  table->adam = adam;
  table->reconcile = reconcile;
}
