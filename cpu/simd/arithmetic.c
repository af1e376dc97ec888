/* Products, sums and reconciling. The portable kernels take the last few elements. */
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

CPU_SPECIALIZED void reconcile_vector(fp8d_dtype dtype, const char *x, const char *copy, char *out,
                                      int64_t at) {
  const vf32 copies = v_load_floats(dtype, copy, at);
  const vi32 edited = v_differ(dtype, v_load_floats(FP8D_F32, x, at), copies);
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

void TIERED(cpu_add_arithmetic)(cpu_kernels *table) {
  table->multiply = multiply;
  table->sum = sum;
  table->reconcile = reconcile;
}
