/* What the loops from FP8 to floats share. */
#pragma once

#include "cpu/simd/cast.h"

/* Notices Inf and NaN among codes. */
typedef struct code_watch {
  vi32 mask, flip; /* these turn them into the largest bytes */
  vi32 last_finite, highest;
} code_watch;

CPU_SPECIALIZED code_watch watch_codes(fp8d_dtype dtype) {
  const fp8_format format = fp8_format_of(dtype);
  const vi32 last_finite = v_all_bytes(format.unsigned_zero ? 0xFE : format.max_code);
  return (code_watch){.mask = v_all_bytes(format.unsigned_zero ? 0xFF : 0x7F),
                      .flip = v_all_bytes(format.unsigned_zero ? 0x7F : 0),
                      .last_finite = last_finite,
                      .highest = last_finite};
}

CPU_SPECIALIZED vi32 load_codes(code_watch *watch, const char *from) {
  const vi32 codes = v_load(from);
  watch->highest = v_max_u8(watch->highest, (codes & watch->mask) ^ watch->flip);
  return codes;
}

CPU_SPECIALIZED bool all_were_finite(const code_watch *watch) {
  return v_count_equal_bytes(watch->highest, watch->last_finite) == VECTOR_BYTES;
}

/* To bf16 under tame scales: for one tile or tiles of whole steps, and for tiles whose scales share
 * a mantissa. Both return whether all codes are finite. */
bool TIERED(cpu_decode_with_table_per_tile)(const cpu_span *given);
bool TIERED(cpu_decode_with_one_table)(const cpu_span *given);
