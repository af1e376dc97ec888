/* Casts to and from e2m1, and their error figures. */
#include "cpu/simd/fp4.h"

/* The two elements of a byte of codes, in one lane of three vectors. */
typedef struct pairs {
  vf32 evens, odds; /* their magnitudes */
  vi32 signs;       /* in the top bit of each word */
} pairs;

CPU_SPECIALIZED pairs load_pairs(fp8d_dtype dtype, const char *x, int64_t index) {
  if (dtype == FP8D_BF16) {
    const vi32 words = v_load(x + index * 2);
    return (pairs){(vf32)((vu32)(words & 0x7FFF) << 16), (vf32)(words & 0x7FFF0000), words};
  }
  const vi32 first = (vi32)v_load_floats(dtype, x, index);
  const vi32 second = (vi32)v_load_floats(dtype, x, index + LANES);
  const vi32 evens = v_unzip_lanes(first, second, false), odds = v_unzip_lanes(first, second, true);
  return (pairs){(vf32)v_magnitude((vf32)evens), (vf32)v_magnitude((vf32)odds),
                 (vi32)((vu32)evens >> 16) | (odds & ~0xFFFF)};
}

/* The scales of the pairs from element `index` of a group on. */
CPU_SPECIALIZED vf32 scales_of_pairs(const float *group, int index) {
#if VECTOR_BYTES == 64
  return (vf32)v_pick_lanes(v_load(group), v_lane_numbers() / (UNIT / 2) + index / UNIT);
#else
  return v_all_f32(group[index / UNIT]);
#endif
}

/* fp8_e2m1_magnitude, lane by lane, with the anchor's bits left above the code. */
CPU_SPECIALIZED vi32 anchored_codes(vf32 values) {
  const vf32 anchor = v_all_f32(FP8_INTEGER_ANCHOR);
  const vi32 steep = (vi32)v_fma(values, v_all_f32(2), anchor);
  const vi32 middle = (vi32)(values + (anchor + 2));
  const vi32 flat = (vi32)v_fma(values, v_all_f32(0.5F), anchor + 4);
  return v_min_i32(v_min_i32(steep, middle), v_min_i32(flat, (vi32)(anchor + 7)));
}

/* A byte of codes in each lane. */
CPU_SPECIALIZED vi32 encode_pairs(pairs p, vf32 scales) {
  const vi32 evens = anchored_codes(p.evens * scales), odds = anchored_codes(p.odds * scales);
  const vi32 words = (evens & 7) | (vi32)((vu32)odds << 16) | ((p.signs >> 12) & 0x00080008);
  return v_dot_i16(words, v_all(0x00100001));
}

CPU_SPECIALIZED void encode_from(fp8d_dtype dtype, const cpu_span span, const float *scales) {
  const store_mode stores = store_mode_of(&span);
  for (int64_t first = 0; first < span.count; first += GROUP, scales += LANES) {
    EACH(half, 2) {
      const int64_t at = first + half * 2 * BLOCK;
      fetch_next_span(&span, dtype, 1, at * float_bytes(dtype),
                      2 * BLOCK * (int)float_bytes(dtype));
      vi32 lanes[4];
      EACH(i, 4) {
        lanes[i] = encode_pairs(load_pairs(dtype, span.x, at + i * 2 * LANES),
                                scales_of_pairs(scales, (4 * half + i) * 2 * LANES));
      }
      const vi32 codes =
          v_order_bytes(v_pack_u8(v_pack_i16(lanes[0], lanes[1]), v_pack_i16(lanes[2], lanes[3])));
      v_write(span.out + at / 2, &codes, 1, stores);
    }
  }
}

/* A byte of codes in each word, for a block of bf16 in packed order.
 *
 * A power of two only moves the exponent. So a value's bits, less those of a quarter of the
 * inverse, tell its place in steps of 32, four to a binade. The code counts the midpoints that it
 * has passed. Ties go up at 0.75, 1.75 and 3.5, which the place tells if it is rounded down, and
 * they go down at 0.25, 1.25, 2.5 and 5, for which it is rounded up. */
CPU_SPECIALIZED vi32 encode_by_exponent(const char *x, const uint32_t *quarters) {
  vi32 words[2], downs[2], ups[2];
  EACH(i, 2) {
    words[i] = v_load(x + i * VECTOR_BYTES);
    const vu16 above =
        (vu16)v_minus_u16(words[i] & 0x7FFF7FFF, v_all(quarters[i * 2 * LANES / UNIT]));
    downs[i] = (vi32)(above >> 5);
    ups[i] = (vi32)((above + 31) >> 5);
  }
  const vi32 down = v_pack_u8(downs[0], downs[1]), up = v_pack_u8(ups[0], ups[1]);
  const vi32 codes = v_look_up(v_all_segments(0, 0x01010000, 0x02010101, 0x03020202),
                               v_min_u8(down, v_all_bytes(15))) +
                     v_look_up(v_all_segments(0x01010100, 0x02020201, 0x03030302, 0x03030303),
                               v_minus_u8(up, v_all_bytes(9))) +
                     v_min_u8(up, v_all_bytes(1));
  const vi32 with_signs = codes | (v_pack_i8(words[0], words[1]) >> 4 & 0x08080808);
  return (with_signs | with_signs >> 4) & 0x00FF00FF;
}

static void encode_by_exponents(const cpu_span span, const uint32_t *quarters) {
  const store_mode stores = store_mode_of(&span);
  for (int64_t at = 0; at < span.count; at += 2 * BLOCK, quarters += 2 * BLOCK / UNIT) {
    const char *x = span.x + at * 2;
    fetch_next_span(&span, FP8D_BF16, 1, at * 2, 4 * BLOCK);
    const vi32 codes =
        v_order_bytes(v_pack_u8(encode_by_exponent(x, quarters),
                                encode_by_exponent(x + 2 * BLOCK, quarters + BLOCK / UNIT)));
    v_write(span.out + at / 2, &codes, 1, stores);
  }
}

static void encode(const cpu_span *span, const cpu_fp4_scales *chosen) {
  PRECONDITION(span->count % GROUP == 0);
  if (chosen->has_quarters)
    encode_by_exponents(*span, chosen->quarters);
  else
    CPU_BY_FLOAT(span->from, encode_from, *span, chosen->scales);
}

CPU_SPECIALIZED int32_t total_of(vi32 counts) {
  int32_t total = 0;
  EACH(i, LANES) total += counts[i];
  return total;
}

CPU_SPECIALIZED vf64 add_squares(vf64 sums, vf32 terms) {
  const vf64 low = v_low_to_f64(terms), high = v_high_to_f64(terms);
  return sums + v_fma_f64(low, low, high * high);
}

/* Returns false, and adds nothing, if a value comes back as Inf or NaN. */
CPU_SPECIALIZED bool measure_from(fp8d_dtype dtype, const cpu_span span, const float *inverses,
                                  fp8d_stats *stats) {
  PRECONDITION(span.count % GROUP == 0);
  vf64 squares = {0}, error_squares = {0};
  vi32 largest = {0}, clipped = {0}, flushed = {0};
  for (int64_t at = 0; at < span.count; at += LANES) {
    const vf32 values = (vf32)v_magnitude(v_load_floats(dtype, span.x, at));
    const vf32 scaled = values * cpu_get_f32(span.scales, (uint64_t)at / UNIT);
    const vf32 back = v_round_to_e2m1(scaled) * inverses[(uint64_t)at / UNIT];
    const vf32 errors = values - back;
    squares = add_squares(squares, values);
    error_squares = add_squares(error_squares, errors);
    largest = v_max_i32(largest, v_magnitude(errors));
    const vi32 vanishes = (vi32)back == 0;
    clipped -= ((vi32)scaled >= (vi32)v_all_f32(FP8_E2M1_OVERFLOW)) & ~vanishes;
    flushed -= ((vi32)values != 0) & vanishes;
  }
  if (v_highest(largest) >= FP8_F32_INF) return false;
  fp8_stats_add(stats, &(fp8d_stats){v_total(squares), v_total(error_squares),
                                     fp8_from_bits(v_highest(largest)), total_of(clipped),
                                     total_of(flushed)});
  return true;
}

static void measure(const cpu_span *span, const float *inverses, fp8d_stats *stats) {
  if (!CPU_BY_FLOAT(span->from, measure_from, *span, inverses, stats))
    cpu_portable_fp4.measure(span, inverses, stats);
}

/* Each code becomes an f16 by a table of its high byte. The low byte is 0. */
CPU_SPECIALIZED void decode_to(fp8d_dtype dtype, const cpu_span span) {
  PRECONDITION(span.count % GROUP == 0);
  const vi32 table =
      v_all_segments(0x3E3C3800, 0x46444240, (int32_t)0xBEBCB880, (int32_t)0xC6C4C2C0);
  const store_mode stores = store_mode_of(&span);
  const int size = (int)float_bytes(dtype);
  for (int64_t at = 0; at < span.count; at += BLOCK) {
    prefetch(span.x + at / 2, span.ahead, BLOCK / 2);
    const vi32 bytes = v_load_i8(span.x + at / 2) & 0x00FF00FF;
    const vi32 high = v_spread_u16(v_look_up(table, (bytes | bytes << 4) & 0x0F0F0F0F));
    const vi32 words[] = {v_zip_low_bytes(v_all(0), high), v_zip_high_bytes(v_all(0), high)};
    const char *scales = span.scales + (uint64_t)at / UNIT * 4;
    vf32 values[4];
    EACH(i, 4) values[i] = v_widen_f16(words[i / 2], i % 2) * cpu_get_f32(scales, i * LANES / UNIT);
    vi32 out[4];
    v_round_block(dtype, values, out);
    v_write(span.out + at * size, out, size, stores);
  }
}

static void decode(const cpu_span *span) { CPU_BY_FLOAT(span->to, decode_to, *span); }

void TIERED(cpu_add_fp4)(cpu_kernels *table) {
  static const cpu_fp4_kernels kernels = {.group = GROUP,
                                          .raise_peaks = TIERED(cpu_fp4_raise_peaks),
                                          .choose_scales = TIERED(cpu_fp4_choose_scales),
                                          .encode = encode,
                                          .measure = measure,
                                          .decode = decode};
  table->fp4 = &kernels;
}
