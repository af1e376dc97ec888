/* Brings ragged spans and odd tiles into the shape that the cast loops take. */
#include "cpu/simd/cast.h"

static void cast_portably(const cpu_span *span, reports to) {
  if (to.findings) {
    cpu_portable.encode(span, to.findings, to.stats);
  } else {
    cpu_portable.decode(span);
  }
}

/* Casts up to a step from `first` on, whatever its tiles: as a copy that is padded with zeros, and
 * has a scale for each element. */
static void cast_padded(const cpu_span *span, int64_t first, step_cast *cast, reports to) {
  cpu_span part = cpu_span_part(span, first, fp8_min(STEP, span->count - first));
  float scales[STEP];
  const char *scale = part.scales;
  for (int64_t i = 0, left = span->width - first % span->width; i < STEP; i++) {
    scales[i] = cpu_get_f32(scale, 0);
    if (--left > 0 || i + 1 >= part.count) continue;
    scale += 4;
    left = span->width;
  }
  part.scales = (const char *)scales;
  part.width = 1;
  vi32 x[4 * BLOCKS] = {{0}};
  vi32 out[4 * BLOCKS];
  memcpy(x, part.x, part.count * fp8_dtype_bytes(part.from));
  cpu_span padded = part;
  padded.x = (const char *)x;
  padded.out = (char *)out;
  padded.count = STEP;
  padded.stream = false;
  if (cast(&padded, to)) {
    memcpy(part.out, out, part.count * fp8_dtype_bytes(part.to));
  } else {
    cast_portably(&part, to);
  }
}

/* For a span that is regular but for its length. */
CPU_SPECIALIZED void cast_regular(const cpu_span *span, step_cast *cast, reports to) {
  if (span->count % STEP == 0) { /* copying a span that was just written would stall */
    if (span->count > 0 && !cast(span, to)) cast_portably(span, to);
    return;
  }
  cpu_span steps = *span;
  steps.count -= span->count % STEP;
  if (steps.count > 0 && !cast(&steps, to)) cast_portably(&steps, to);
  cast_padded(span, steps.count, cast, to);
}

void TIERED(cpu_cast_span)(const cpu_span *span, step_cast *cast, reports to) {
  const bool aligned = span->width % LEAST_TILE == 0;
  if (span->width >= span->count || span->width == 1 || (aligned && span->width < LONG_TILE)) {
    cast_regular(span, cast, to);
  } else if (span->width < STEP) {
    for (int64_t first = 0; first < span->count; first += STEP) cast_padded(span, first, cast, to);
  } else {
    for (int64_t first = 0; first < span->count; first += span->width) {
      cpu_span tile = cpu_span_part(span, first, fp8_min(span->width, span->count - first));
      /* A cache line that gets both streamed and plain stores is slower than with either. */
      tile.stream &= span->width % STEP == 0;
      cast_regular(&tile, cast, to);
    }
  }
}

bool TIERED(cpu_scales_in_range)(const cpu_span *span, uint32_t same) {
  const uint32_t least = fp8_bits(0x1p-90F);
  const uint32_t range = fp8_bits(0x1p90F) - least;
  const uint32_t first = cpu_get_i32(span->scales, 0);
  const int64_t tiles = tiles_in(span->count, span->width);
  /* The difference is unsigned, so a scale below `least` wraps around and fails the same test. */
  int64_t tile = 0;
  for (; tile + LANES <= tiles; tile += LANES) {
    const vu32 bits = (vu32)v_load(span->scales + tile * 4);
    if (v_any((((bits ^ first) & same) != 0) | (bits - least >= range))) return false;
  }
  for (; tile < tiles; tile++) {
    const uint32_t bits = cpu_get_i32(span->scales, tile);
    if ((bits ^ first) & same || bits - least >= range) return false;
  }
  return true;
}
