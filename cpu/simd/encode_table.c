/* f16 and bf16 to FP8 without leaving 16-bit lanes, wherever many elements meet one scale's
 * mantissa: in long or tall tiles, and for bf16 under powers of two.
 *
 * Where input and result are normal numbers, the rounding then depends on the input's mantissa
 * alone. Within a sixteenth of the mantissas the code rises at most once. So for each such bucket
 * there is a nudge that makes (bits + nudge) >> shift rise at that very place, and the 16 nudges
 * fit one byte lookup. A step with a subnormal input or result takes the usual way. */
#include <stddef.h>

#include "cpu/simd/encoder.h"

enum {
  BUCKET_BITS = 4,
  BUCKETS = 1 << BUCKET_BITS,
  SPARE_BINADES = 4,   /* below the subnormal ones, where everything becomes 0 */
  TABLE_ELEMENTS = 512 /* from this many on, a table repays its making */
};

/* The lookup gives a code that is raised by the spare binades. Each word holds its value in every
 * half or byte, so that one load fills a vector. */
typedef struct table {
  uint8_t nudges[BUCKETS];
  uint32_t down;        /* halves, taken from the nudged bits */
  uint32_t up;          /* bytes, added after the shift: f16 has too few binades to only go down */
  uint32_t first_exact; /* bytes: the least raised code, but for 0, that is right; plus 127 */
} table;

_Static_assert(sizeof(table) <= sizeof((cpu_scale_cache){0}.tiles[0]),
               "a cache holds a table a tile");

CPU_SPECIALIZED int mantissa_bits(fp8d_dtype from) { return from == FP8D_BF16 ? 7 : 10; }

CPU_SPECIALIZED int shift_of(fp8d_dtype from, const encoder *to) {
  return mantissa_bits(from) - to->format.mantissa_bits;
}

/* The f32 bits of each product, rounded to a multiple of `step`. */
CPU_SPECIALIZED vi32 round_product(vi32 x, float factor, int32_t step) {
  const vi32 product = (vi32)((vf32)x * factor);
  return (product + v_min_i32(product & step, v_all(1)) + (step / 2 - 1)) & -step;
}

/* The nudges leave out the scale's own bits and just under half a step. What is left of them is
 * at most 0.18 of a binade, which fits a byte for f16 too. */
CPU_SPECIALIZED void find_nudges(fp8d_dtype from, const encoder *to, float scale, table *into) {
  const int unused = 23 - mantissa_bits(from);
  const int32_t unit = 1 << unused;
  const int32_t bucket = 1 << (23 - BUCKET_BITS);
  const int32_t step = 1 << (23 - to->format.mantissa_bits);
  const int32_t one = (int32_t)fp8_bits(1);
  const int32_t fraction = (int32_t)(fp8_bits(scale) & MANTISSA);
  const float factor = fp8_from_bits(one | fraction);
  EACH(part, BUCKETS / LANES) {
    const vi32 first = (v_lane_numbers() + part * LANES) * bucket + one;
    const vi32 last = first + (bucket - unit);
    /* The code of `last` begins at the input nearest to this edge, or at the next. */
    const vf32 edge = (vf32)(round_product(last, factor, step) - step / 2) / factor;
    const vi32 nearest = v_max_i32(((vi32)edge + unit / 2) & -unit, first);
    vi32 nudge = v_all(0);
    EACH(i, 2) {
      const vi32 x = v_min_i32(nearest + i * unit, last);
      nudge = v_max_i32(nudge, round_product(x, factor, step) - x);
    }
    nudge = (nudge - ((fraction & -unit) + step / 2 - unit)) >> unused;
    const vi32 bytes = v_order_bytes(v_pack_lanes(nudge));
    memcpy(into->nudges + part * LANES, &bytes, LANES);
  }
}

/* Returns false if the scale is too large for a table. */
CPU_SPECIALIZED bool make_table(fp8d_dtype from, const encoder *to, float scale, table *into) {
  const int bits = mantissa_bits(from);
  const int shift = shift_of(from, to);
  const int binades = (from == FP8D_BF16 ? 127 : 15) + 127 - to->format.bias - SPARE_BINADES;
  const int32_t down =
      (binades << bits) - (int32_t)(fp8_bits(scale) >> (23 - bits)) - (1 << (shift - 1)) + 1;
  find_nudges(from, to, scale, into);
  const int64_t up = fp8_max(0, -(down >> shift));
  const int64_t first_exact = fp8_max((SPARE_BINADES + 1) << to->format.mantissa_bits,
                                      (((1 << bits) + into->nudges[0] - down) >> shift) + 1);
  /* The lookup also puts the first nudge in the upper byte of every half. */
  into->down = fp8_min(down + (up << shift) + (into->nudges[0] << 8), 0xFFFF) * 0x00010001U;
  into->up = (uint8_t)up * 0x01010101U;
  into->first_exact = (uint8_t)(first_exact + 127) * 0x01010101U;
  return first_exact <= UINT8_MAX;
}

/* A table in registers. */
typedef struct lookup {
  vi32 nudges, down, up, first_exact;
} lookup;

CPU_SPECIALIZED lookup lookup_of(const char *kept) {
  return (lookup){v_load_to_quarters(kept), v_all(cpu_get_i32(kept + offsetof(table, down), 0)),
                  v_all(cpu_get_i32(kept + offsetof(table, up), 0)),
                  v_all(cpu_get_i32(kept + offsetof(table, first_exact), 0))};
}

/* Raised codes. With a scale for each tile, `by->down` is that of a scale of no bits. */
CPU_SPECIALIZED vi32 look_up_block(fp8d_dtype from, const encoder *to, const lookup *by,
                                   const vi32 magnitudes[2], scale_reader *reader,
                                   scale_pattern pattern) {
  vi32 halves[2];
  EACH(i, 2) {
    const vu16 buckets = (vu16)magnitudes[i] >> (mantissa_bits(from) - BUCKET_BITS) & (BUCKETS - 1);
    const vu16 nudged = (vu16)magnitudes[i] + (vu16)v_look_up(by->nudges, (vi32)buckets);
    vu16 down = (vu16)by->down;
    if (pattern != ONE_SCALE)
      down -= (vu16)upper_halves(next_scale(reader, pattern, i * BLOCK / 2));
    halves[i] = v_minus_u16((vi32)nudged, (vi32)down);
  }
  const vi32 raised = pack_codes(halves, shift_of(from, to));
  if (from == FP8D_BF16) return raised;
  return v_min_u8(v_plus_u8(raised, by->up), v_pack_u8(magnitudes[0], magnitudes[1])); /* zeros */
}

/* The usual way, with the codes in the order of a lookup's. */
CPU_SPECIALIZED void round_step(fp8d_dtype from, const encoder *to, const char *x,
                                scale_reader reader, scale_pattern pattern, vi32 codes[BLOCKS]) {
  EACH(i, BLOCKS) {
    vf32 scales[4];
    vf32 values[4];
    vi32 peak = {0};
    next_scales(&reader, pattern, scales);
    const block in = load_block(from, from == FP8D_BF16, x + i * BLOCK * 2, &peak);
    codes[i] = round_block(to, &in, scales, values);
    if (from != FP8D_BF16) codes[i] = v_spread_halves(v_order_bytes(codes[i]));
  }
}

typedef struct progress {
  vi32 peak;
  int64_t at, misses;
} progress;

/* Past one step in twelve, misses cost more than lookups save. Small f16 weights get there. */
CPU_SPECIALIZED bool misses_too_often(const progress *now) {
  return (now->misses - 2) * 12 * STEP > now->at;
}

/* Returns false if it gives up. */
CPU_SPECIALIZED bool encode_until(fp8d_dtype from, const encoder *to, const cpu_span *span,
                                  way_out way, lookup by, scale_reader reader,
                                  scale_pattern pattern, int64_t end, progress *now) {
  const vi32 spare_codes = v_all_bytes(SPARE_BINADES << to->format.mantissa_bits);
  do {
    const char *x = span->x + now->at * 2;
    const scale_reader before = reader;
    prefetch(x, span->ahead, STEP * 2);
    vi32 codes[BLOCKS];
    vi32 signs[BLOCKS];
    vi32 least = {0};
    EACH(i, BLOCKS) {
      vi32 magnitudes[2];
      signs[i] = load_halves(x + i * BLOCK * 2, false, magnitudes, &now->peak);
      const vi32 raised = look_up_block(from, to, &by, magnitudes, &reader, pattern);
      codes[i] = v_minus_u8(raised, spare_codes);
      /* Adding 127 makes 1 the least signed byte, and 0 the largest. */
      const vi32 turned = (vi32)((vu8)raised + 127);
      least = i == 0 ? turned : v_min_i8(least, turned);
    }
    if (__builtin_expect(v_any_less_i8(least, by.first_exact), false)) {
      now->misses++;
      if (misses_too_often(now)) return false;
      __asm__("" : "+r"(x)); /* loading again beats keeping the input in registers */
      round_step(from, to, x, before, pattern, codes);
    }
    finish_codes(to, true, codes, signs);
    v_write(span->out + now->at, codes, BLOCKS, way);
    now->at += STEP;
  } while (now->at < end);
  return true;
}

CPU_SPECIALIZED void with_one_table(fp8d_dtype from, const cpu_span span, scale_pattern pattern,
                                    progress *now) {
  const encoder to = encoder_of(&span);
  const scale_reader reader = start_scales(&span, pattern);
  table only;
  if (!make_table(from, &to, reader.scale, &only)) return;
  lookup by = lookup_of((const char *)&only);
  if (pattern != ONE_SCALE) by.down = (vi32)((vu16)by.down + (vu16)upper_halves(reader.scale));
  encode_until(from, &to, &span, way_out_of(&span), by, reader, pattern, span.count, now);
}

CPU_SPECIALIZED bool fill_cache(fp8d_dtype from, const encoder *to, const cpu_span *span) {
  if (!TIERED(cpu_scales_are_tame)(span, 0)) return false;
  for (int64_t tile = 0; tile * span->width < span->count; tile++) {
    table made;
    if (!make_table(from, to, cpu_get_f32(span->scales, tile), &made)) return false;
    memcpy(span->cache->tiles[tile], &made, sizeof made);
  }
  return true;
}

/* Tall tiles repay a table each, which the first of their rows makes. */
CPU_SPECIALIZED void with_cache(fp8d_dtype from, const cpu_span *given, progress *now) {
  const cpu_span span = *given;
  const encoder to = encoder_of(&span);
  const way_out way = way_out_of(&span);
  if (span.cache->state == CPU_CACHE_EMPTY)
    span.cache->state = fill_cache(from, &to, given) ? CPU_CACHE_READY : CPU_CACHE_USELESS;
  if (span.cache->state != CPU_CACHE_READY) return;
  for (int64_t tile = 0; now->at < span.count; tile++) {
    const lookup by = lookup_of(span.cache->tiles[tile]);
    const scale_reader reader = {.scale = cpu_get_f32(span.scales, tile)};
    const int64_t end = fp8_min(span.count, now->at + span.width);
    if (!encode_until(from, &to, &span, way, by, reader, ONE_SCALE, end, now)) return;
  }
}

CPU_SPECIALIZED int64_t by_table(fp8d_dtype from, const cpu_span *span, uint32_t *peak) {
  const bool one_tile = span->width >= span->count;
  const bool fits_cache = span->count <= CPU_CACHE_TILES * span->width && span->width % STEP == 0;
  progress now = {0};
  if (span->cache && (one_tile || fits_cache)) {
    with_cache(from, span, &now);
  } else if (span->count < TABLE_ELEMENTS || (from == FP8D_F16 && !one_tile) ||
             !TIERED(cpu_scales_are_tame)(span, MANTISSA)) {
    return 0;
  } else if (one_tile) {
    with_one_table(from, *span, ONE_SCALE, &now);
  } else {
    with_one_table(FP8D_BF16, *span, SCALE_PER_TILE, &now);
  }
  *peak = v_highest_half(from, now.peak);
  return one_tile || now.at == span->count ? now.at : now.at - now.at % (2 * span->width);
}

CPU_SPECIALIZED int64_t by_dtype(const cpu_span *span, uint32_t *peak) {
  return span->from == FP8D_BF16 ? by_table(FP8D_BF16, span, peak) : by_table(FP8D_F16, span, peak);
}

int64_t TIERED(cpu_encode_by_table)(const cpu_span *span, uint32_t *peak) {
  if (span->from == FP8D_F32 || span->width == 1) return 0;
  uint32_t unread; /* so the compiler drops the search for it */
  return span->scanned ? by_dtype(span, &unread) : by_dtype(span, peak);
}
