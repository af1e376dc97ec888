/* What the loops from FP8 to floats share. */
#pragma once

#include "cpu/simd/cast.h"

/* Finds Inf and NaN among codes without a branch: it maps them to the largest bytes, keeps a
 * running maximum, and looks at that once at the end. In e4m3fn and e5m2 they are the largest
 * magnitudes, so the sign is masked off. The fnuz formats have the one NaN 0x80, which ^ 0x7F makes
 * 0xFF. */
typedef struct finite_check {
  vi32 mask, flip;
  vi32 last_finite, highest;
} finite_check;

CPU_SPECIALIZED finite_check start_finite_check(fp8d_dtype dtype) {
  const fp8_format format = fp8_format_of(dtype);
  const vi32 last_finite = v_all_bytes(format.unsigned_zero ? 0xFE : format.max_code);
  return (finite_check){.mask = v_all_bytes(format.unsigned_zero ? 0xFF : 0x7F),
                        .flip = v_all_bytes(format.unsigned_zero ? 0x7F : 0),
                        .last_finite = last_finite,
                        .highest = last_finite};
}

CPU_SPECIALIZED vi32 load_codes(finite_check *check, const char *from) {
  const vi32 codes = v_load(from);
  check->highest = v_max_u8(check->highest, (codes & check->mask) ^ check->flip);
  return codes;
}

CPU_SPECIALIZED bool all_were_finite(const finite_check *check) {
  return v_count_equal_bytes(check->highest, check->last_finite) == VECTOR_BYTES;
}

/* Regular spans to bf16, under scales that pass cpu_scales_in_range. Both return whether all codes
 * are finite. The first is for one tile, or tiles of whole steps. */
bool TIERED(cpu_decode_with_table_per_tile)(const cpu_span *given);
/* For tiles whose scales share a mantissa. */
bool TIERED(cpu_decode_with_one_table)(const cpu_span *given);
