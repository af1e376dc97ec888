/* What casts to and from FP8 share. Their loops take whole blocks of finite values. They notice
 * anything else, and then the portable kernel does the span again. */
#pragma once

#include "cpu/simd/vector.h"

/* The loops change scales at multiples of this many elements, or at every one. */
#define SCALE_STEP 32

/* From this many elements on, a tile repays a loop set up for its scale alone. */
#define LONG_TILE 1024

/* What an encoding reports to; zeros for a decoding. */
typedef struct reports {
  fp8_findings *findings;
  fp8d_stats *stats;
} reports;

/* Returns false, and reports nothing, if the portable kernel must do these blocks. */
typedef bool block_cast(const fp8_span *span, reports to);

/* Casts a span of any length and tile width. */
void TIERED(fp8_cast_span)(const fp8_span *span, block_cast *cast, reports to);

/* Whether the scales of a span, if it has no scale per element, all lie within 2^-100 to 2^100 and
 * agree in the bits of `same`. No product with an FP8 value is then subnormal or infinite. */
bool TIERED(fp8_scales_are_tame)(const fp8_span *span, uint32_t same);

#define MANTISSA 0x7FFFFFU

typedef enum scale_pattern { ONE_SCALE, SCALE_PER_TILE, SCALE_PER_ELEMENT } scale_pattern;

typedef struct scale_reader {
  const char *next;
  int64_t left, width; /* in elements */
  float scale;
} scale_reader;

FP8_SPECIALIZED scale_reader start_scales(const fp8_span *span) {
  return (scale_reader){span->scales, span->width, span->width, fp8_get_f32(span->scales, 0)};
}

/* The one scale of the elements from `offset` in a block on. Ask for a block's parts in order. */
FP8_SPECIALIZED float next_scale(scale_reader *reader, scale_pattern pattern, int offset) {
  if (pattern == ONE_SCALE || offset % SCALE_STEP != 0) return reader->scale;
  reader->scale = fp8_get_f32(reader->next, 0);
  reader->left -= SCALE_STEP;
  if (reader->left == 0) {
    reader->next += 4;
    reader->left = reader->width;
  }
  return reader->scale;
}

/* The scales of the next block. */
FP8_SPECIALIZED void next_scales(scale_reader *reader, scale_pattern pattern, vf32 scales[4]) {
  EACH(i, 4) {
    scales[i] = pattern == SCALE_PER_ELEMENT ? v_load_floats(FP8D_F32, reader->next, i * LANES)
                                             : v_all_f32(next_scale(reader, pattern, i * LANES));
  }
  if (pattern == SCALE_PER_ELEMENT) reader->next += BLOCK * 4;
}
