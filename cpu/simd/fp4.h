/* What the kernels of e2m1 share. They work on a group at a time: as many units as a vector has
 * lanes, so that one vector holds a number for each unit. */
#pragma once

#include "cpu/simd/vector.h"

enum { UNIT = FP8_FP4_UNIT, GROUP = UNIT * LANES };

uint32_t TIERED(cpu_fp4_raise_peaks)(const cpu_span *span, uint32_t *peaks);
void TIERED(cpu_fp4_choose_scales)(const fp8_fp4_rule *rule, bool search, const cpu_span *span,
                                   const uint32_t *peaks, cpu_fp4_scales *chosen);

/* A cast reads each span twice. So that memory is never idle, each pass fetches one half of the
 * next span. `offset` is the pass's place in x, from which it reads `bytes`. */
CPU_SPECIALIZED void fetch_next_span(const cpu_span *span, fp8d_dtype dtype, int pass,
                                     int64_t offset, int bytes) {
  prefetch(span->x + (pass * span->count * float_bytes(dtype) + offset) / 2, span->ahead,
           bytes / 2);
}

/* The value of each magnitude's code: see fp8_e2m1_residue. */
CPU_SPECIALIZED vf32 v_round_to_e2m1(vf32 magnitudes) {
  const vi32 held = v_min_i32((vi32)magnitudes, (vi32)v_all_f32(6));
  const vi32 binade = v_max_i32(held & (int32_t)FP8_F32_INF, (vi32)v_all_f32(1));
  const vf32 anchor = (vf32)(binade + (22 << 23));
  return (vf32)held + anchor - anchor;
}
