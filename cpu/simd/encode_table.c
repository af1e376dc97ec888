/* f16 and bf16 to FP8 by a table lookup, in 16-bit lanes.
 *
 * The entry point, cpu_encode_by_table, is at the end, and encoder.h has its contract. Inf and NaN
 * come out wrong here: encode.c sees them in the peak, and does such a span again.
 *
 * The general loop (encode.c) widens to f32 to multiply by the scale, so a vector holds half as
 * many elements. This one does without that product. The bits of a float are close to its
 * logarithm, so adding the bits of the scale comes close to it, and a shift then gives the code:
 *
 *   code = (bits of |x| + correction - subtrahend) >> shift
 *
 * `shift` is x's mantissa bits less the format's. `subtrahend` holds the exponent biases, the
 * scale, and just under half a code for rounding. `correction` makes the result exact. As long as x
 * and the result are normal numbers, it depends only on the mantissas of x and of the scale. Sort
 * x's mantissas into 16 buckets by their top four bits: within a bucket the code rises at most
 * once, so one correction can put that rise at the right input. The 16 corrections are one byte
 * shuffle.
 *
 * An example: bf16 to e4m3 (shift 4), under a scale of 1.5. Bucket 3 holds the mantissas 24 to 31.
 * Its correction is 14. The biases are 127 for x, 127 for the scale and 7 for the code, and the
 * scale's bits are 16320, so the subtrahend is (127 + 127 - 7) * 128 - 16320 - 7 = 15289.
 *
 *   x        bits   x * 1.5  rounds to  by the table
 *   1.20313  16282  1.80469  1.75       (16282 + 14 - 15289) >> 4 = 1007 >> 4 = 0x3E
 *   1.21094  16283  1.81641  1.875      (16283 + 14 - 15289) >> 4 = 1008 >> 4 = 0x3F
 *
 * Subnormal inputs and results do not follow the formula. To notice them, it is evaluated with
 * EXTRA_BINADES more exponents at the bottom, which takes 4 * 128 from the example's subtrahend.
 * Such an "extended code" of 0 means that the true code is 0, and from `first_exact` up it is
 * exact. A step with one in between is a miss, and is done again in f32 a little later.
 *
 * A table serves one mantissa of the scale, so it pays where many elements share that: in tiles
 * with thousands of elements in a row, and in tiles of many rows. */
#include <stddef.h>

#include "cpu/simd/encoder.h"

enum {
  BUCKET_BITS = 4,
  BUCKETS = 1 << BUCKET_BITS,
  EXTRA_BINADES = 4,          /* enough that whatever lies below them rounds to 0 in every format */
  ZERO_LAST = 127,            /* see zero_last */
  MOST_WAITING = 16,          /* misses that are done again together */
  TABLE_ELEMENTS = 64 * BLOCK /* from this many on, a table repays its making */
};

/* Each uint32_t repeats its value in all its 16-bit words or bytes, so one load fills a vector. */
typedef struct table {
  uint8_t corrections[BUCKETS];
  uint32_t subtrahend; /* words */
  /* Bytes, added after the shift. f16 has so few exponents that a large scale would make the
   * subtrahend negative, which a saturating subtraction cannot take. This is the rest. */
  uint32_t addend;
  uint32_t first_exact; /* bytes, in the form that zero_last gives */
} table;

_Static_assert((int)BUCKETS == SEGMENT_BYTES, "one byte shuffle looks up a correction");
_Static_assert(BUCKETS % LANES == 0, "find_corrections takes whole vectors of buckets");
_Static_assert(sizeof(table) <= CPU_CACHE_TILE_BYTES, "the cache has room for each tile's table");

CPU_SPECIALIZED int mantissa_bits(fp8d_dtype from) { return from == FP8D_BF16 ? 7 : 10; }

CPU_SPECIALIZED int shift_of(fp8d_dtype from, const encoder *to) {
  return mantissa_bits(from) - to->format.mantissa_bits;
}

/* ---- Making a table -------------------------------------------------------------------------- */

/* The f32 bits of each product, rounded to a multiple of `code_ulp` with ties to even. */
CPU_SPECIALIZED vi32 round_product(vi32 x, float factor, int32_t code_ulp) {
  const vi32 product = (vi32)((vf32)x * factor);
  return (product + v_min_i32(product & code_ulp, v_all(1)) + (code_ulp / 2 - 1)) & -code_ulp;
}

/* One lane works on one bucket, with inputs from 1 to 2 as the bits of f32. It finds the first
 * input that has the bucket's highest code. The distance from that input to its rounded product is
 * what must be added for the code to rise just there.
 *
 * The part of that distance that all buckets share, the scale's mantissa and just under half a code
 * for rounding, goes into the subtrahend. The rest is the error of taking a product for a sum of
 * bits. That is at most 3 - 2 * sqrt(2), or 0.18 of a binade, so it fits a byte even in f16's
 * units.
 *
 * In the example, the mantissas are 112 for 1.875, 27 for the input and 64 for the scale, and just
 * under half a code is 7. So the correction is 112 - 27 - (64 + 7) = 14. */
CPU_SPECIALIZED void find_corrections(fp8d_dtype from, const encoder *to, float scale,
                                      table *into) {
  const int unused_bits = 23 - mantissa_bits(from);
  const int32_t input_ulp = 1 << unused_bits;
  const int32_t bucket = 1 << (23 - BUCKET_BITS);
  const int32_t code_ulp = 1 << (23 - to->format.mantissa_bits);
  const int32_t one = (int32_t)fp8_bits(1);
  const int32_t fraction = (int32_t)(fp8_bits(scale) & MANTISSA);
  const float factor = fp8_from_bits(one | fraction);
  EACH(part, BUCKETS / LANES) {
    const vi32 first = (v_lane_numbers() + part * LANES) * bucket + one;
    const vi32 last = first + (bucket - input_ulp);
    /* `edge` is the real number whose product lies halfway between the highest code and the one
     * below. The rise is at the input nearest to it, or at the next. One before the rise has the
     * lower code, and one after it a larger input, so the rise has the larger distance. A bucket
     * with only one code has its edge before `first`. */
    const vf32 edge = (vf32)(round_product(last, factor, code_ulp) - code_ulp / 2) / factor;
    const vi32 nearest = v_max_i32(((vi32)edge + input_ulp / 2) & -input_ulp, first);
    vi32 distance = v_all(0);
    EACH(i, 2) {
      const vi32 x = v_min_i32(nearest + i * input_ulp, last);
      distance = v_max_i32(distance, round_product(x, factor, code_ulp) - x);
    }
    const int32_t shared = (fraction & -input_ulp) + code_ulp / 2 - input_ulp;
    const vi32 bytes = v_order_bytes(v_pack_lanes((distance - shared) >> unused_bits));
    memcpy(into->corrections + part * LANES, &bytes, LANES);
  }
}

/* Returns false if the scale is so large that no input would be exact. */
CPU_SPECIALIZED bool make_table(fp8d_dtype from, const encoder *to, float scale, table *into) {
  const int bits = mantissa_bits(from);
  const int shift = shift_of(from, to);
  /* A sum of bits carries the biases of x and of the scale, and should carry the code's. */
  const int biases = (from == FP8D_BF16 ? 127 : 15) + 127 - to->format.bias - EXTRA_BINADES;
  const int32_t subtrahend =
      (biases << bits) - (int32_t)(fp8_bits(scale) >> (23 - bits)) - (1 << (shift - 1)) + 1;
  find_corrections(from, to, scale, into);
  const int64_t addend = fp8_max(0, -(subtrahend >> shift));
  /* The least normal result, or the code after that of the least normal input. */
  const int64_t first_exact =
      fp8_max((EXTRA_BINADES + 1) << to->format.mantissa_bits,
              (((1 << bits) + into->corrections[0] - subtrahend) >> shift) + 1);
  /* The shuffle also looks up the upper byte of each bucket number, which is 0. So each word gets
   * corrections[0] << 8 too much, and the subtrahend takes that away again. */
  into->subtrahend =
      fp8_min(subtrahend + (addend << shift) + (into->corrections[0] << 8), 0xFFFF) * 0x00010001U;
  into->addend = (uint8_t)addend * 0x01010101U;
  into->first_exact = (uint8_t)(first_exact + ZERO_LAST) * 0x01010101U;
  return first_exact <= UINT8_MAX;
}

/* ---- Casting with a table -------------------------------------------------------------------- */

/* A table in registers. */
typedef struct lookup {
  vi32 corrections, subtrahend, addend, first_exact;
} lookup;

CPU_SPECIALIZED lookup lookup_of(const char *kept) {
  return (lookup){v_load_to_segments(kept),
                  v_all(cpu_get_i32(kept + offsetof(table, subtrahend), 0)),
                  v_all(cpu_get_i32(kept + offsetof(table, addend), 0)),
                  v_all(cpu_get_i32(kept + offsetof(table, first_exact), 0))};
}

CPU_SPECIALIZED vi32 look_up_block(fp8d_dtype from, const encoder *to, const lookup *by,
                                   const vi32 magnitudes[2]) {
  vi32 words[2];
  EACH(i, 2) {
    const vu16 buckets = (vu16)magnitudes[i] >> (mantissa_bits(from) - BUCKET_BITS) & (BUCKETS - 1);
    const vu16 corrected = (vu16)magnitudes[i] + (vu16)v_look_up(by->corrections, (vi32)buckets);
    words[i] = v_minus_u16((vi32)corrected, by->subtrahend);
  }
  const vi32 extended = pack_codes(words, shift_of(from, to));
  if (from == FP8D_BF16) return extended;
  /* The addend must not lift a zero. Saturated to a byte, a magnitude is 0 there, and 255 for a
   * normal x. */
  return v_min_u8(v_plus_u8(extended, by->addend), v_pack_u8(magnitudes[0], magnitudes[1]));
}

/* As signed bytes the results sort 1, 2, ..., 255, 0, so one comparison finds the codes that are
 * small but not 0. */
CPU_SPECIALIZED vi32 zero_last(vi32 extended) { return (vi32)((vu8)extended + ZERO_LAST); }

/* By the general loop's arithmetic. Not inlined, so that the lookups keep the registers. */
static __attribute__((noinline)) void redo_steps(const cpu_span *given, const int64_t *missed,
                                                 int64_t count) {
  const cpu_span span = *given;
  const encoder to = encoder_of(&span);
  const store_mode stores = store_mode_of(&span);
  const bool is_bf16 = span.from == FP8D_BF16;
  for (const int64_t *at = missed; at < missed + count; at++) {
    const vf32 scale = v_all_f32(cpu_get_f32(span.scales, *at / span.width));
    vi32 codes[BLOCKS];
    vi32 signs[BLOCKS];
    EACH(i, BLOCKS) {
      const char *x = span.x + (*at + i * BLOCK) * 2;
      vf32 values[4];
      vi32 peak = {0};
      const block in =
          is_bf16 ? load_block(FP8D_BF16, true, x, &peak) : load_block(FP8D_F16, false, x, &peak);
      codes[i] = round_block(&to, &in, (const vf32[]){scale, scale, scale, scale}, values);
      signs[i] = in.signs;
    }
    finish_codes(&to, /*shuffled=*/is_bf16, codes, signs);
    v_write(span.out + *at, codes, BLOCKS, stores);
  }
}

/* Past this, misses cost more than lookups save against the loop that would take over. */
CPU_SPECIALIZED bool misses_too_often(fp8d_dtype from, int64_t misses, int64_t elements) {
  return misses * (from == FP8D_BF16 ? 6 : 3) * STEP > elements;
}

/* Returns how many elements it has cast: all, unless there are too many misses.
 *
 * Misses come at random: among f16 weights of about 0.02, one step in seven has a subnormal one. A
 * branch for them would be mispredicted. So every step is written to the end of a list, and only a
 * miss makes the list longer. */
CPU_SPECIALIZED int64_t look_up_steps(fp8d_dtype from, const encoder *to, const cpu_span *given,
                                      const char *tables, scale_pattern pattern, vi32 *peak) {
  const cpu_span span = *given;
  const store_mode stores = store_mode_of(&span);
  const vi32 extra_codes = v_all_bytes(EXTRA_BINADES << to->format.mantissa_bits);
  tile_counter counter = start_tiles(&span);
  lookup by = lookup_of(tables);
  int64_t at = 0;
  for (int64_t misses = 0; at < span.count && !misses_too_often(from, misses, at);) {
    int64_t missed[MOST_WAITING];
    int64_t waiting = 0;
    for (; at < span.count && waiting < MOST_WAITING; at += STEP) {
      const char *x = span.x + at * 2;
      prefetch(x, span.ahead, STEP * 2);
      if (pattern == SCALE_PER_TILE) {
        by = lookup_of(tables + next_tile(&counter, 0) * CPU_CACHE_TILE_BYTES);
        next_tile(&counter, LEAST_TILE); /* the same one, since tiles are whole steps */
      }
      vi32 codes[BLOCKS];
      vi32 signs[BLOCKS];
      vi32 least = {0};
      EACH(i, BLOCKS) {
        vi32 magnitudes[2];
        signs[i] = load_16_bit_block(x + i * BLOCK * 2, /*spread=*/false, magnitudes, peak);
        const vi32 extended = look_up_block(from, to, &by, magnitudes);
        codes[i] = v_minus_u8(extended, extra_codes);
        const vi32 sorted = zero_last(extended);
        least = i == 0 ? sorted : v_min_i8(least, sorted);
      }
      finish_codes(to, /*shuffled=*/true, codes, signs);
      v_write(span.out + at, codes, BLOCKS, stores);
      missed[waiting] = at;
      waiting += v_any_less_i8(least, by.first_exact);
    }
    if (waiting) redo_steps(given, missed, waiting);
    misses += waiting;
  }
  return at;
}

/* ---- Choosing the tables for a span ---------------------------------------------------------- */

CPU_SPECIALIZED bool fill_cache(fp8d_dtype from, const encoder *to, const cpu_span *span) {
  if (!TIERED(cpu_scales_in_range)(span, 0)) return false;
  for (int64_t tile = 0; tile * span->width < span->count; tile++) {
    table made;
    if (!make_table(from, to, cpu_get_f32(span->scales, tile), &made)) return false;
    memcpy(span->cache->tiles[tile], &made, sizeof made);
  }
  return true;
}

/* Tall tiles, such as 128 x 128, make their tables in their first row, and the cache keeps those
 * for the other rows. Returns the first table, or NULL if tables do not pay. */
CPU_SPECIALIZED const char *find_tables(fp8d_dtype from, const encoder *to, const cpu_span *span,
                                        table *only) {
  const bool one_tile = span->width >= span->count;
  const bool fits_cache = span->count <= CPU_CACHE_TILES * span->width && span->width % STEP == 0;
  cpu_scale_cache *cache = span->cache;
  if (cache && (one_tile || fits_cache)) {
    if (cache->state == CPU_CACHE_EMPTY)
      cache->state = fill_cache(from, to, span) ? CPU_CACHE_READY : CPU_CACHE_USELESS;
    return cache->state == CPU_CACHE_READY ? cache->tiles[0] : NULL;
  }
  return one_tile && span->count >= TABLE_ELEMENTS && TIERED(cpu_scales_in_range)(span, 0) &&
                 make_table(from, to, cpu_get_f32(span->scales, 0), only)
             ? (const char *)only
             : NULL;
}

CPU_SPECIALIZED int64_t by_table(fp8d_dtype from, const cpu_span *span, uint32_t *peak) {
  const encoder to = encoder_of(span);
  table only;
  const char *tables = find_tables(from, &to, span, &only);
  if (!tables) return 0;
  vi32 highest = {0};
  const bool one_tile = span->width >= span->count;
  const int64_t done = one_tile ? look_up_steps(from, &to, span, tables, ONE_SCALE, &highest)
                                : look_up_steps(from, &to, span, tables, SCALE_PER_TILE, &highest);
  *peak = v_highest_16_bit(from, highest);
  if (done == span->count) return done;
  if (span->cache) span->cache->state = CPU_CACHE_USELESS; /* the other rows will be no better */
  return one_tile ? done : done - done % span->width;      /* where a tile starts */
}

CPU_SPECIALIZED int64_t by_dtype(const cpu_span *span, uint32_t *peak) {
  return span->from == FP8D_BF16 ? by_table(FP8D_BF16, span, peak) : by_table(FP8D_F16, span, peak);
}

int64_t TIERED(cpu_encode_by_table)(const cpu_span *span, uint32_t *peak) {
  PRECONDITION(is_regular(span));
  if (span->from == FP8D_F32 || span->width == 1) return 0;
  const bool is_long = span->width >= span->count && span->count >= TABLE_ELEMENTS;
  if (!is_long && !span->cache) return 0;
  uint32_t unread; /* a peak that nobody reads lets the compiler drop the search for it */
  return span->scanned ? by_dtype(span, &unread) : by_dtype(span, peak);
}
