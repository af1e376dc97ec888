/* FP8 to floats. This is the general loop; decode_table.c is faster for most casts to bf16.
 *
 * A code that is shifted to line up with an f16's mantissa is an f16 of the same value, but for a
 * power of two from the difference of the biases. That holds for subnormal codes too, so the
 * processor's f16 conversion does all the work. For e4m3, 1.0 is 0x38. Shifted by 7 it is 0x1C00,
 * the f16 2^-8, and the factor 2^8 makes it 1 again. */
#include "cpu/simd/decoder.h"

typedef struct f16_mapping {
  vi32 place;     /* words: the shift, as a multiplier */
  vi32 kept;      /* words: clears the copies of the sign below the top bit */
  float factor;   /* from that f16 to the code's value */
  bool too_large; /* e5m2fnuz: the bias is 16, and its top exponent would read as Inf or NaN */
} f16_mapping;

CPU_SPECIALIZED f16_mapping f16_mapping_of(fp8d_dtype dtype) {
  const fp8_format format = fp8_format_of(dtype);
  const int shift = 10 - format.mantissa_bits;
  return (f16_mapping){.place = v_all_u16(1 << shift),
                       .kept = v_all_u16(0x8000 | 0x7F << shift),
                       .factor = (float)(1 << fp8_max(0, 15 - format.bias)),
                       .too_large = format.bias > 15};
}

/* A step's values, divided by `factor`, as f16. */
CPU_SPECIALIZED void step_to_f16(const f16_mapping *from, const char *codes,
                                 vi32 words[2 * BLOCKS]) {
  EACH(i, 2 * BLOCKS)
  words[i] = v_low_product_u16(v_load_i8(codes + i * BLOCK / 2), from->place) & from->kept;
  if (__builtin_expect(!from->too_large, true)) return;
  /* Halves each f16: by one less in the exponent, or by half its bits if the result is subnormal.
   */
  EACH(i, 2 * BLOCKS) {
    const vi32 half = (vi32)((vu16)words[i] >> 1 & 0x3FFF);
    words[i] = v_minus_u16(words[i], v_min_u16(half, v_all_u16(0x400)));
  }
}

/* y = x * factor as bf16, where `factor` is a power of two. The last place of
 * c = y * 2^16 - y is worth one of bf16, so y * 2^16 - c is y rounded to its top 8 bits, ties to
 * even. It takes fewer instructions than v_to_bf16, but c must not overflow, nor y be subnormal. */
CPU_SPECIALIZED void round_by_splitting(const vf32 x[4], float factor, const vi32 signs[2],
                                        vi32 out[2]) {
  vi32 rounded[4];
  EACH(i, 4) rounded[i] = (vi32)v_fma(x[i], v_all_f32(65536 * factor), x[i] * (-65535 * factor));
  /* The difference makes a negative zero positive. */
  EACH(i, 2)
  out[i] = v_upper_words(rounded[2 * i], rounded[2 * i + 1]) | (signs[i] & v_all_u16(0x8000));
}

/* Returns whether all codes are finite. */
CPU_SPECIALIZED bool decode_loop(fp8d_dtype to, const cpu_span span, scale_pattern pattern,
                                 bool by_splitting) {
  PRECONDITION(is_regular(&span));
  PRECONDITION(!by_splitting || (to == FP8D_BF16 && TIERED(cpu_scales_in_range)(&span, 0)));
  const int size = (int)float_bytes(to);
  const f16_mapping from = f16_mapping_of(span.from);
  const store_mode stores = store_mode_of(&span);
  scale_reader reader = start_scales(&span, pattern);
  finite_check check = start_finite_check(span.from);
  for (int64_t at = 0; at < span.count; at += STEP) {
    vi32 words[2 * BLOCKS];
    vi32 out[4 * BLOCKS];
    prefetch(span.x + at, span.ahead, STEP);
    step_to_f16(&from, span.x + at, words);
    EACH(block, BLOCKS) {
      vf32 products[4];
      load_codes(&check, span.x + at + block * BLOCK);
      next_scales(&reader, pattern, block, products);
      EACH(i, 4) {
        const vf32 values = v_widen_f16(words[2 * block + i / 2], i % 2);
        products[i] *= by_splitting ? values : values * from.factor;
      }
      if (by_splitting) {
        round_by_splitting(products, from.factor, words + 2 * block, out + block * size);
      } else {
        v_round_block(to, products, out + block * size);
      }
    }
    v_write(span.out + at * size, out, BLOCKS * size, stores);
  }
  return all_were_finite(&check);
}

/* The rows of a tall tile share their scales, so the cache keeps the answer. */
static bool scales_in_range(const cpu_span *span) {
  cpu_scale_cache *cache = span->cache;
  if (!cache) return TIERED(cpu_scales_in_range)(span, 0);
  if (cache->state == CPU_CACHE_EMPTY)
    cache->state = TIERED(cpu_scales_in_range)(span, 0) ? CPU_CACHE_READY : CPU_CACHE_USELESS;
  return cache->state == CPU_CACHE_READY;
}

static bool decode_steps(const cpu_span *span, reports to) {
  (void)to;
  const bool one_tile = span->width >= span->count;
  if (span->to == FP8D_BF16 && span->width == 1) {
    if (scales_in_range(span)) return decode_loop(FP8D_BF16, *span, SCALE_PER_ELEMENT, true);
  } else if (span->to == FP8D_BF16) {
    if (!one_tile && TIERED(cpu_scales_in_range)(span, MANTISSA))
      return TIERED(cpu_decode_with_one_table)(span);
    if ((one_tile || span->width % STEP == 0) && scales_in_range(span))
      return TIERED(cpu_decode_with_table_per_tile)(span);
  }
  return span->width == 1 ? CPU_BY_FLOAT(span->to, decode_loop, *span, SCALE_PER_ELEMENT, false)
                          : CPU_BY_FLOAT(span->to, decode_loop, *span, SCALE_PER_TILE, false);
}

static void decode(const cpu_span *span) {
  TIERED(cpu_cast_span)(span, decode_steps, (reports){0});
}

void TIERED(cpu_add_decode)(cpu_kernels *kernels) { kernels->decode = decode; }
