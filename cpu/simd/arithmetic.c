/* Products, sums and Adam. The portable kernels take the last few elements. */
#include "cpu/simd/vector.h"

static fp8_span tail_of(const fp8_span *span) {
  return fp8_span_part(span, span->count - span->count % BLOCK, span->count % BLOCK);
}

FP8_SPECIALIZED bool multiply_loop(fp8d_dtype to, fp8d_dtype from, const fp8_span span,
                                   float factor) {
  const bool stream = may_stream(&span);
  vi32 peak = {0};
  for (int64_t at = 0; at + BLOCK <= span.count; at += BLOCK) {
    prefetch(span.x + at * float_bytes(from), span.ahead, BLOCK * float_bytes(from));
    vf32 block[4];
    EACH(i, 4) {
      const vf32 x = v_load_floats(from, span.x, at + i * LANES);
      peak = v_max_i32(peak, v_magnitude(x));
      block[i] = x * factor;
      if (to == FP8D_BF16) {
        const vi32 is_nan = block[i] != block[i]; /* NOLINT(misc-redundant-expression) */
        block[i] = (vf32)((vi32)block[i] & ~(is_nan & 0xFFFF));
      }
    }
    v_write_block(to, span.out + at * float_bytes(to), block, stream);
  }
  return v_highest(peak) >= FP8_F32_INF;
}

/* From bf16 to bf16, zipping and packing undo each other, and the search stays in 16-bit lanes. */
static bool multiply_bf16(const fp8_span *given, float factor) {
  const fp8_span span = *given;
  const bool stream = may_stream(&span);
  vi32 peak = {0};
  for (int64_t at = 0; at + BLOCK <= span.count; at += BLOCK) {
    prefetch(span.x + at * 2, span.ahead, BLOCK * 2);
    EACH(i, 2) {
      const vi32 x = v_load(span.x + at * 2 + i * VECTOR_BYTES);
      peak = v_max_u16(peak, x & v_all_halves(0x7FFF));
      v_write(span.out + at * 2 + i * VECTOR_BYTES,
              v_pack_bf16(v_widen_bf16(x, false) * factor, v_widen_bf16(x, true) * factor), stream);
    }
  }
  return v_highest_bf16(peak) >= FP8_F32_INF;
}

FP8_SPECIALIZED bool multiply_from(fp8d_dtype from, const fp8_span *span, float factor) {
  if (from == FP8D_BF16 && span->to == FP8D_BF16) return multiply_bf16(span, factor);
  return FP8_BY_FLOAT(span->to, multiply_loop, from, *span, factor);
}

static bool multiply(const fp8_span *span, float factor) {
  if (fp8_magnitude(factor) > FP8_F32_INF)
    factor = fp8_from_bits(FP8_F32_NAN); /* see v_pack_bf16 */
  const bool nonfinite = FP8_BY_FLOAT(span->from, multiply_from, span, factor);
  if (span->count % BLOCK == 0) return nonfinite;
  const fp8_span tail = tail_of(span);
  return fp8_portable.multiply(&tail, factor) || nonfinite;
}

/* Sums in f32 first, where each term meets at most ten roundings: within 6e-7. */
FP8_SPECIALIZED double quick_sum(fp8d_dtype from, const fp8_span span, float factor, bool squares) {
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

FP8_SPECIALIZED double wide_sum(fp8d_dtype from, const fp8_span span, float factor, bool squares) {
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

FP8_SPECIALIZED double sum_of(fp8d_dtype from, const fp8_span *span, float factor, bool squares) {
  enum { CHUNK = 4096 }; /* still in the cache if it has to be summed again */
  const int64_t whole = span->count - span->count % BLOCK;
  double total = 0;
  for (int64_t at = 0; at < whole; at += CHUNK) {
    const fp8_span chunk = fp8_span_part(span, at, fp8_min(CHUNK, whole - at));
    const double quick =
        squares ? quick_sum(from, chunk, factor, true) : quick_sum(from, chunk, factor, false);
    total += is_safe_in_f32(quick) ? quick : wide_sum(from, chunk, factor, squares);
  }
  if (whole == span->count) return total;
  const fp8_span tail = tail_of(span);
  return total + fp8_portable.sum(&tail, factor, squares);
}

static double sum(const fp8_span *span, float factor, bool squares) {
  return FP8_BY_FLOAT(span->from, sum_of, span, factor, squares);
}

/* Adam's four divisions and roots would outlast its memory traffic, but two are by constants. With
 * the nearest reciprocal, one step of correction by the exact remainder gives the very same
 * quotient (Markstein), as long as nothing underflows or overflows. */
FP8_SPECIALIZED vf32 divide(vf32 a, float divisor) {
  const float reciprocal = 1.0F / divisor;
  const vf32 guess = a * reciprocal;
  const vf32 excess = v_fma(guess, v_all_f32(divisor), -a);
  return v_fma(excess, v_all_f32(-reciprocal), guess);
}

/* Whether each lane of both is 0, or far enough from the ends of the range for `divide`. */
FP8_SPECIALIZED bool can_divide(vf32 a, vf32 b) {
  const vu32 first = (vu32)v_magnitude(a);
  const vu32 second = (vu32)v_magnitude(b);
  /* Adding this makes 0 the largest i32, and keeps the order of the rest. */
  const uint32_t turn = INT32_MAX;
  const vi32 least = v_min_i32((vi32)(first + turn), (vi32)(second + turn));
  const vi32 most = v_max_i32((vi32)first, (vi32)second);
  return !v_any((least < (int32_t)(fp8_bits(0x1p-96F) + turn)) |
                (most > (int32_t)fp8_bits(0x1p96F)));
}

FP8_SPECIALIZED void adam_vector(fp8d_dtype grad_dtype, const fp8_adam_rule *rule,
                                 const fp8_adam_span *span, int64_t at) {
  const vf32 weights = v_load_floats(FP8D_F32, span->weights, at);
  const vf32 decay = rule->decay * weights;
  vf32 grad = v_load_floats(grad_dtype, span->grad, at) * rule->unscale * rule->clip;
  if (rule->l2_decay) grad += decay;
  const vf32 m = rule->first.keep * v_load_floats(FP8D_F32, span->m, at) + rule->first.take * grad;
  const vf32 v =
      rule->second.keep * v_load_floats(FP8D_F32, span->v, at) + rule->second.take * grad * grad;
  vf32 mean = divide(m, rule->first.correction);
  vf32 variance = divide(v, rule->second.correction);
  if (__builtin_expect(!can_divide(m, v), false)) {
    mean = m / rule->first.correction;
    variance = v / rule->second.correction;
  }
  vf32 update = mean / (v_sqrt(variance) + rule->epsilon);
  if (!rule->l2_decay) update += decay;
  v_store(span->m + at * 4, (vi32)m);
  v_store(span->v + at * 4, (vi32)v);
  v_store(span->weights + at * 4, (vi32)(weights - rule->lr * update));
}

FP8_SPECIALIZED void adam_loop(fp8d_dtype grad_dtype, const fp8_adam_rule rule,
                               const fp8_adam_span span) {
  enum { STEP = LINE / 4, AHEAD = 512 }; /* in elements */
  const int64_t grad_bytes = float_bytes(grad_dtype);
  int64_t at = 0;
  for (; at + STEP <= span.count; at += STEP) {
    prefetch(span.weights, (at + AHEAD) * 4, LINE);
    prefetch(span.m, (at + AHEAD) * 4, LINE);
    prefetch(span.v, (at + AHEAD) * 4, LINE);
    prefetch(span.grad, (at + AHEAD) * grad_bytes, LINE);
    EACH(i, STEP / LANES) adam_vector(grad_dtype, &rule, &span, at + i * LANES);
  }
  if (at == span.count) return;
  const fp8_adam_span tail = fp8_adam_part(&span, at, span.count - at);
  fp8_portable.adam(&rule, &tail);
}

static void adam(const fp8_adam_rule *rule, const fp8_adam_span *span) {
  const float first = rule->first.correction;
  const float second = rule->second.correction;
  if (first >= 0x1p-24F && first <= 1 && second >= 0x1p-24F && second <= 1) {
    FP8_BY_FLOAT(span->grad_dtype, adam_loop, *rule, *span);
  } else {
    fp8_portable.adam(rule, span);
  }
}

void TIERED(fp8_add_arithmetic)(fp8_kernels *table) {
  table->multiply = multiply;
  table->sum = sum;
  table->adam = adam;
}
