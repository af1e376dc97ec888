/* FP8 to floats. A code is the upper bits of an f16 but for its bias, so the processor's own
 * conversion widens it, subnormal or not. */
#include "cpu/simd/decoder.h"

typedef struct widener {
  vi32 place, kept; /* a multiplier and a mask, from a signed byte to an f16 */
  float factor;     /* from that f16 to the code's value */
  bool too_large;   /* the format has numbers where f16 has Inf */
} widener;

CPU_SPECIALIZED widener widener_of(fp8d_dtype dtype) {
  const fp8_format format = fp8_format_of(dtype);
  const int shift = 10 - format.mantissa_bits;
  return (widener){.place = v_all_halves(1 << shift),
                   .kept = v_all_halves(0x8000 | 0x7F << shift),
                   .factor = (float)(1 << fp8_max(0, 15 - format.bias)),
                   .too_large = format.bias > 15};
}

/* A step's values, over `factor`. */
CPU_SPECIALIZED void widen_step(const widener *from, const char *codes, vi32 halves[2 * BLOCKS]) {
  EACH(i, 2 * BLOCKS)
  halves[i] = v_low_product_u16(v_load_i8(codes + i * BLOCK / 2), from->place) & from->kept;
  if (__builtin_expect(!from->too_large, true)) return;
  EACH(i, 2 * BLOCKS) {
    const vi32 half = (vi32)((vu16)halves[i] >> 1 & 0x3FFF);
    halves[i] = v_minus_u16(halves[i], v_min_u16(half, v_all_halves(0x400)));
  }
}

/* x * factor as bf16. Veltkamp's split rounds to nearest even, far from the ends of f32's range. */
CPU_SPECIALIZED void round_tame_block(const vf32 x[4], float factor, vi32 out[2]) {
  vi32 rounded[4];
  EACH(i, 4) {
    const vf32 large = x[i] * (factor * 65537);
    rounded[i] = (vi32)((vu32)(large - v_fma(x[i], v_all_f32(-factor), large)) >> 16);
  }
  EACH(i, 2) out[i] = v_order_halves(v_pack_u16(rounded[2 * i], rounded[2 * i + 1]));
}

/* Returns whether all codes are finite. `tame` is for bf16 under tame scales. */
CPU_SPECIALIZED bool decode_loop(fp8d_dtype to, const cpu_span span, scale_pattern pattern,
                                 bool tame) {
  const int size = (int)float_bytes(to);
  const widener from = widener_of(span.from);
  const way_out way = way_out_of(&span);
  scale_reader reader = start_scales(&span, pattern);
  code_watch watch = watch_codes(span.from);
  for (int64_t at = 0; at < span.count; at += STEP) {
    vi32 halves[2 * BLOCKS];
    vi32 out[4 * BLOCKS];
    prefetch(span.x + at, span.ahead, STEP);
    widen_step(&from, span.x + at, halves);
    EACH(block, BLOCKS) {
      vf32 products[4];
      load_codes(&watch, span.x + at + block * BLOCK);
      next_scales(&reader, pattern, products);
      EACH(i, 4) {
        const vf32 values = v_widen_f16(halves[2 * block + i / 2], i % 2);
        products[i] *= tame ? values : values * from.factor;
      }
      if (tame) {
        round_tame_block(products, from.factor, out + block * size);
      } else {
        v_round_block(to, products, out + block * size);
      }
    }
    v_write(span.out + at * size, out, BLOCKS * size, way);
  }
  return all_were_finite(&watch);
}

static bool has_tame_scales(const cpu_span *span) {
  cpu_scale_cache *cache = span->cache;
  if (!cache) return TIERED(cpu_scales_are_tame)(span, 0);
  if (cache->state == CPU_CACHE_EMPTY)
    cache->state = TIERED(cpu_scales_are_tame)(span, 0) ? CPU_CACHE_READY : CPU_CACHE_USELESS;
  return cache->state == CPU_CACHE_READY;
}

static bool decode_steps(const cpu_span *span, reports to) {
  (void)to;
  const bool one_tile = span->width >= span->count;
  if (span->to == FP8D_BF16 && span->width == 1) {
    if (has_tame_scales(span)) return decode_loop(FP8D_BF16, *span, SCALE_PER_ELEMENT, true);
  } else if (span->to == FP8D_BF16) {
    if (!one_tile && TIERED(cpu_scales_are_tame)(span, MANTISSA))
      return TIERED(cpu_decode_with_one_table)(span);
    if ((one_tile || span->width % STEP == 0) && has_tame_scales(span))
      return TIERED(cpu_decode_with_table_per_tile)(span);
  }
  return span->width == 1 ? CPU_BY_FLOAT(span->to, decode_loop, *span, SCALE_PER_ELEMENT, false)
                          : CPU_BY_FLOAT(span->to, decode_loop, *span, SCALE_PER_TILE, false);
}

static void decode(const cpu_span *span) {
  TIERED(cpu_cast_span)(span, decode_steps, (reports){0});
}

void TIERED(cpu_add_decode)(cpu_kernels *kernels) { kernels->decode = decode; }
