/* What casts to and from FP8 share. Their loops are fast because they handle only the usual case:
 * whole steps of finite values, in regular tiles. cast.c cuts or pads any span to that shape. A
 * loop that meets Inf or NaN says so at its end, and the portable kernel does the span again. */
#pragma once

#include "cpu/simd/vector.h"

/* The loops change scales at multiples of this many elements, or at every one. */
#define LEAST_TILE 32

/* From this many elements on, a tile repays a loop set up for its scale alone. */
#define LONG_TILE 1024

_Static_assert(STEP % LEAST_TILE == 0, "scales change at the same places in every step");
_Static_assert(LEAST_TILE % (BLOCK / 2) == 0, "a vector of 16-bit floats has one scale");

/* Whether the loops can take the span as it is. */
CPU_SPECIALIZED bool is_regular(const cpu_span *span) {
  return span->count > 0 && span->count % STEP == 0 &&
         (span->width >= span->count || span->width == 1 ||
          (span->width % LEAST_TILE == 0 && span->width < LONG_TILE));
}

/* What an encoding reports to; zeros for a decoding. */
typedef struct reports {
  cpu_findings *findings;
  fp8d_stats *stats;
} reports;

/* Casts a regular span. Returns false, and reports nothing, if the portable kernel must do it. */
typedef bool step_cast(const cpu_span *span, reports to);

/* Casts a span of any length and tile width. */
void TIERED(cpu_cast_span)(const cpu_span *span, step_cast *cast, reports to);

/* Whether all scales of a span lie from 2^-90 to 2^90, and agree in the bits of the mask `same`.
 * Their products with FP8 values are then normal numbers, far from the ends of f32's range, so a
 * loop may multiply by adding exponents. */
bool TIERED(cpu_scales_in_range)(const cpu_span *span, uint32_t same);

#define MANTISSA 0x7FFFFFU

/* The upper 16 bits of the scale, in every word. */
CPU_SPECIALIZED vi32 truncated_to_bf16(float scale) {
  return v_look_up((vi32)v_all_f32(scale), v_all_u16(0x0302));
}

typedef enum scale_pattern { ONE_SCALE, SCALE_PER_TILE, SCALE_PER_ELEMENT } scale_pattern;

CPU_SPECIALIZED int64_t tiles_in(int64_t count, int64_t width) {
  return width >= count ? 1 : fp8_ceil_div(count, width);
}

/* Follows the tiles along a span, with neither a division nor a branch in the loop. `next` is a
 * 32.32 fixed-point index that grows every LEAST_TILE elements. For tiles of 96, `increment` is a
 * third, rounded up, so the integer part goes 0, 0, 0, 1, 1, 1, 2. */
typedef struct tile_counter {
  uint64_t next, increment;
  int64_t tile;
} tile_counter;

CPU_SPECIALIZED tile_counter start_tiles(const cpu_span *span) {
  if (span->width >= span->count) return (tile_counter){0};
  return (tile_counter){.increment = UINT32_MAX / (uint32_t)fp8_max(span->width / LEAST_TILE, 1) +
                                     UINT64_C(1)};
}

/* The tile of the vector that starts `place` elements into a step. Ask for every vector, in order.
 * `place` is a constant once the loops are unrolled, so the test is free. */
CPU_SPECIALIZED int64_t next_tile(tile_counter *counter, int place) {
  if (place % LEAST_TILE != 0) return counter->tile;
  counter->tile = (int64_t)(counter->next >> 32);
  counter->next += counter->increment;
  return counter->tile;
}

typedef struct scale_reader {
  const char *scales;
  tile_counter tiles;
  float scale; /* the first */
} scale_reader;

CPU_SPECIALIZED scale_reader start_scales(const cpu_span *span, scale_pattern pattern) {
  return (scale_reader){span->scales,
                        pattern == SCALE_PER_TILE ? start_tiles(span) : (tile_counter){0},
                        cpu_get_f32(span->scales, 0)};
}

/* The scale of the vector that starts `offset` elements into block number `index` of a step. */
CPU_SPECIALIZED float next_scale(scale_reader *reader, scale_pattern pattern, int index,
                                 int offset) {
  if (pattern == ONE_SCALE) return reader->scale;
  return cpu_get_f32(reader->scales, next_tile(&reader->tiles, index * BLOCK + offset));
}

/* The scales of block number `index` of a step. */
CPU_SPECIALIZED void next_scales(scale_reader *reader, scale_pattern pattern, int index,
                                 vf32 scales[4]) {
  EACH(i, 4) {
    scales[i] = pattern == SCALE_PER_ELEMENT
                    ? v_load_floats(FP8D_F32, reader->scales, i * LANES)
                    : v_all_f32(next_scale(reader, pattern, index, i * LANES));
  }
  if (pattern == SCALE_PER_ELEMENT) reader->scales += BLOCK * 4;
}
