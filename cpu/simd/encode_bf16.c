/* bf16 to FP8 under any scales, with the exponents handled in 16-bit lanes.
 *
 * The general loop (encode.c) finds each product's binade in 32-bit lanes. For bf16 it shows in the
 * input, before that is widened. Call the input that scales to the format's least normal number the
 * tile's `threshold`. Then
 *
 *   binades = whole binades from the threshold up to |x|, or 0 below it
 *   steps   = |x| / 2^binades * scale, rounded, in units of the least subnormal number
 *   code    = binades * codes in a binade + steps
 *
 * The first is a subtraction of bits, and so is the division. It changes no rounding, so the result
 * is exact, subnormal or not. For 0.8671875 to e4m3 under a scale of 1.5:
 *
 *   threshold   2^-6 / 1.5                         the bits 0x3C2A
 *   binades     (0x3F5E - 0x3C2A) >> 7             6
 *   steps       0.8671875 / 2^6 * 1.5 / 2^-9       10.4, so 10
 *   code        6 * 8 + 10                         0x3A, which is 1.25
 *
 * The threshold need not be exact. A product that close to a power of two rounds to it from either
 * binade: as 16 steps of the lower one, or as 8 of the upper. */
#include "cpu/simd/encoder.h"

enum { BATCH = 256 }; /* tiles whose constants are worked out together */

_Static_assert(BATCH % LANES == 0 && BATCH * LEAST_TILE % STEP == 0, "a batch is whole steps");

typedef struct tile_constants {
  _Alignas(LINE) float factors[BATCH]; /* the scale over the least subnormal number */
  uint32_t thresholds[BATCH];          /* as bf16, in both words */
} tile_constants;

CPU_SPECIALIZED void set_constants(const encoder *to, vf32 scales, int64_t tile,
                                   tile_constants *into) {
  const vf32 least = (vf32)to->least_normal;
  const vi32 thresholds = (vi32)(least / scales);
  v_store(into->factors + tile, (vi32)(scales * ((float)(1 << to->format.mantissa_bits) / least)));
  v_store(into->thresholds + tile, (thresholds & ~0xFFFF) | thresholds >> 16);
}

CPU_SPECIALIZED void find_constants(const encoder *to, const char *scales, int64_t tiles,
                                    tile_constants *into) {
  int64_t tile = 0;
  for (; tile + LANES <= tiles; tile += LANES)
    set_constants(to, v_load_floats(FP8D_F32, scales, tile), tile, into);
  if (tile == tiles) return;
  vf32 rest = v_all_f32(cpu_get_f32(scales, tile));
  for (int i = 1; tile + i < tiles; i++)
    rest = (vf32)v_select(v_lane_numbers() == i, v_all(cpu_get_i32(scales, tile + i)), (vi32)rest);
  set_constants(to, rest, tile, into);
}

/* A vector of magnitudes as codes, one in each word. */
CPU_SPECIALIZED vi32 round_words(const encoder *to, vi32 magnitudes, vi32 threshold, vf32 factor) {
  const vi32 binades = v_minus_u16(magnitudes, threshold) & v_all_u16(0x7F80);
  const vi32 lowered = (vi32)((vu16)magnitudes - (vu16)binades);
  const vi32 steps = v_pack_i16(v_round_to_i32(v_widen_bf16(lowered, false) * factor),
                                v_round_to_i32(v_widen_bf16(lowered, true) * factor));
  return (vi32)((vu16)v_high_product_u16(binades, v_all_u16(0x10000 >> to->shift)) + (vu16)steps);
}

/* Casts `count` elements from `first` on. `by` starts at their first tile. */
CPU_SPECIALIZED void encode_batch(const encoder *to, const cpu_span *span, int64_t first,
                                  int64_t count, const tile_constants *by, vi32 *peak) {
  const store_mode stores = store_mode_of(span);
  tile_counter counter = start_tiles(span);
  for (int64_t at = first; at < first + count; at += STEP) {
    const char *x = span->x + at * 2;
    prefetch(x, span->ahead, STEP * 2);
    vi32 codes[BLOCKS];
    vi32 signs[BLOCKS];
    EACH(i, BLOCKS) {
      vi32 words[2];
      signs[i] = load_16_bit_block(x + i * BLOCK * 2, /*spread=*/false, words, peak);
      EACH(j, 2) {
        const int64_t tile = next_tile(&counter, i * BLOCK + j * BLOCK / 2);
        words[j] =
            round_words(to, words[j], v_all(by->thresholds[tile]), v_all_f32(by->factors[tile]));
      }
      codes[i] = v_pack_u8(words[0], words[1]);
    }
    finish_codes(to, /*shuffled=*/true, codes, signs);
    v_write(span->out + at, codes, BLOCKS, stores);
  }
}

CPU_SPECIALIZED void encode_batches(const cpu_span span, uint32_t *peak) {
  const encoder to = encoder_of(&span);
  tile_constants constants;
  vi32 highest = {0};
  for (int64_t tile = 0; tile * span.width < span.count; tile += BATCH) {
    const int64_t count = fp8_min(span.count - tile * span.width, BATCH * span.width);
    find_constants(&to, span.scales + tile * 4, tiles_in(count, span.width), &constants);
    encode_batch(&to, &span, tile * span.width, count, &constants, &highest);
  }
  if (peak) *peak = v_highest_16_bit(FP8D_BF16, highest);
}

bool TIERED(cpu_encode_bf16)(const cpu_span *span, uint32_t *peak) {
  PRECONDITION(is_regular(span) && span->from == FP8D_BF16 && span->width > 1);
  if (!TIERED(cpu_scales_in_range)(span, 0)) return false;
  if (span->scanned) {
    encode_batches(*span, NULL); /* a copy of the loop that does not search for the peak */
  } else {
    encode_batches(*span, peak);
  }
  return true;
}
