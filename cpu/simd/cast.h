/* What casts to and from FP8 share. Their loops take whole steps of finite values. They notice
 * anything else, and then the portable kernel does the span again. */
#pragma once

#include "cpu/simd/vector.h"

/* The loops change scales at multiples of this many elements, or at every one. */
#define LEAST_TILE 32

/* From this many elements on, a tile repays a loop set up for its scale alone. */
#define LONG_TILE 1024

/* What an encoding reports to; zeros for a decoding. */
typedef struct reports {
  cpu_findings *findings;
  fp8d_stats *stats;
} reports;

/* Returns false, and reports nothing, if the portable kernel must do these steps. */
typedef bool step_cast(const cpu_span *span, reports to);

/* Casts a span of any length and tile width. */
void TIERED(cpu_cast_span)(const cpu_span *span, step_cast *cast, reports to);

/* Whether the scales of a span all lie within 2^-90 to 2^90 and agree in the bits of `same`. No
 * product with an FP8 value then comes near the ends of f32's range. */
bool TIERED(cpu_scales_are_tame)(const cpu_span *span, uint32_t same);

#define MANTISSA 0x7FFFFFU

/* A scale cut down to bf16, in every half. */
CPU_SPECIALIZED vi32 upper_halves(float scale) {
  return v_look_up((vi32)v_all_f32(scale), v_all_halves(0x0302));
}

typedef enum scale_pattern { ONE_SCALE, SCALE_PER_TILE, SCALE_PER_ELEMENT } scale_pattern;

/* Counts tiles in units of 2^-32, which spares a loop both division and branch. */
typedef struct scale_reader {
  const char *scales;
  uint64_t tile, pace;
  float scale;
} scale_reader;

CPU_SPECIALIZED scale_reader start_scales(const cpu_span *span, scale_pattern pattern) {
  const bool moves = pattern == SCALE_PER_TILE && span->width < span->count;
  const uint64_t pace = moves ? UINT32_MAX / (uint32_t)(span->width / LEAST_TILE) + UINT64_C(1) : 0;
  return (scale_reader){span->scales, 0, pace, cpu_get_f32(span->scales, 0)};
}

/* The one scale of the elements from `offset` in a block on. Ask for a block's parts in order. */
CPU_SPECIALIZED float next_scale(scale_reader *reader, scale_pattern pattern, int offset) {
  if (pattern == ONE_SCALE || offset % LEAST_TILE != 0) return reader->scale;
  reader->scale = cpu_get_f32(reader->scales, (int64_t)(reader->tile >> 32));
  reader->tile += reader->pace;
  return reader->scale;
}

/* The scales of the next block. */
CPU_SPECIALIZED void next_scales(scale_reader *reader, scale_pattern pattern, vf32 scales[4]) {
  EACH(i, 4) {
    scales[i] = pattern == SCALE_PER_ELEMENT ? v_load_floats(FP8D_F32, reader->scales, i * LANES)
                                             : v_all_f32(next_scale(reader, pattern, i * LANES));
  }
  if (pattern == SCALE_PER_ELEMENT) reader->scales += BLOCK * 4;
}
