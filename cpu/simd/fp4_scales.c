/* The scales of e2m1 tiles, with or without a search. Every lane is one unit, so nothing here adds
 * across lanes, and a unit's sum has the order of the portable kernel's. */
#include "cpu/simd/fp4.h"
#include "cpu/simd/scales.h"

/* Each round of unzipping halves the lanes that a unit takes. */
CPU_SPECIALIZED uint32_t raise_peaks_of(fp8d_dtype dtype, const cpu_span *span, uint32_t *peaks) {
  PRECONDITION(span->count % GROUP == 0);
  const int vectors = dtype == FP8D_F32 ? UNIT : UNIT / 2;
  const int rounds = __builtin_ctz(vectors);
  const char *x = span->x;
  vi32 highest = {0};
  for (int64_t unit = 0, end = span->count / UNIT; unit < end; unit += LANES) {
    vi32 v[UNIT];
    fetch_next_span(span, dtype, 0, unit / LANES * vectors * VECTOR_BYTES, vectors * VECTOR_BYTES);
    EACH(i, vectors) v[i] = load_packed(dtype, x + (unit / LANES * vectors + i) * VECTOR_BYTES);
    EACH(round, rounds) {
      const int left = vectors / 2 >> round;
      EACH(i, left) {
        v[i] = max_packed(dtype, v_unzip_lanes(v[2 * i], v[2 * i + 1], false),
                          v_unzip_lanes(v[2 * i], v[2 * i + 1], true));
      }
    }
    const vi32 found = peaks_as_f32(dtype, v[0]);
    highest = v_max_i32(highest, found);
    v_store(peaks + unit, v_max_i32(v_load(peaks + unit), found));
  }
  return v_highest(highest);
}

uint32_t TIERED(cpu_fp4_raise_peaks)(const cpu_span *span, uint32_t *peaks) {
  return CPU_BY_FLOAT(span->from, raise_peaks_of, span, peaks);
}

/* Swaps the two units of each mx tile. */
CPU_SPECIALIZED vi32 swap_neighbours(vi32 v) { return (vi32)((vu64)v << 32 | (vu64)v >> 32); }

/* fp8_fp4_byte of finite amaxes, lane by lane. */
CPU_SPECIALIZED vi32 plain_bytes(fp8_fp4_rule rule, vi32 amaxes) {
  if (!rule.is_nv)
    return mx_bytes(&(cpu_scale_rule){.maximum = 6, .mx_floor = rule.mx_floor}, (vf32)amaxes);
  const vi32 bits = v_min_i32((vi32)((vf32)amaxes * rule.amax_factor), (vi32)v_all_f32(448));
  const vi32 subnormal = (vi32)((vf32)bits + 0x1p14F) - (vi32)v_all_f32(0x1p14F);
  const vi32 normal = (bits + (0x7FFFF - (120 << 23)) + (bits >> 20 & 1)) >> 20;
  return v_select(bits < (vi32)v_all_f32(0x1p-6F), subnormal, normal);
}

/* The values of e4m3fn bytes without a sign. */
CPU_SPECIALIZED vf32 nv_values(vi32 bytes) {
  const vf32 subnormal = __builtin_convertvector(bytes, vf32) * 0x1p-9F;
  return (vf32)v_select(bytes < 8, (vi32)subnormal, (bytes << 20) + (120 << 23));
}

CPU_SPECIALIZED vf32 inverses_of(fp8_fp4_rule rule, vi32 bytes) {
  if (rule.is_nv) return nv_values(bytes) * rule.global_inverse;
  return (vf32)v_max_i32(bytes << 23, v_all(1 << 22));
}

CPU_SPECIALIZED vf32 scales_of(fp8_fp4_rule rule, vi32 bytes) {
  if (!rule.is_nv) return (vf32)mx_scales(bytes);
  return (vf32)v_min_i32((vi32)(1.0F / inverses_of(rule, bytes)), (vi32)v_all_f32(FLT_MAX));
}

/* Sets vector i to the magnitudes of element i of each unit. */
CPU_SPECIALIZED void transpose_group(fp8d_dtype dtype, const char *x, vi32 columns[UNIT]) {
  EACH(i, UNIT) columns[i] = v_magnitude(v_load_floats(dtype, x, i * LANES));
  EACH(round, 4) {
    vi32 next[UNIT];
    EACH(i, UNIT / 2) {
      next[i] = v_unzip_lanes(columns[2 * i], columns[2 * i + 1], false);
      next[UNIT / 2 + i] = v_unzip_lanes(columns[2 * i], columns[2 * i + 1], true);
    }
    EACH(i, UNIT) columns[i] = next[i];
  }
}

CPU_SPECIALIZED vi32 best_bytes(fp8_fp4_rule rule, const vi32 columns[UNIT], vi32 plain) {
  vi32 best = {0};
  vi32 least = v_all(INT32_MAX);
  for (int offset = fp8_search_highest(rule); offset >= fp8_search_lowest(rule); offset--) {
    const vi32 candidates =
        v_min_i32(v_max_i32(plain + offset, v_all(rule.is_nv)),
                  v_all(rule.is_nv ? FP8_NV_LARGEST_BYTE : FP8_MX_LARGEST_BYTE));
    const vf32 scales = scales_of(rule, candidates);
    vf32 errors = {0};
    EACH(i, UNIT) {
      const vf32 scaled = (vf32)columns[i] * scales;
      const vf32 residues = scaled - v_round_to_e2m1(scaled);
      errors += residues * residues;
    }
    if (rule.is_nv)
      errors *= nv_values(candidates) * nv_values(candidates);
    else
      errors = (errors + (vf32)swap_neighbours((vi32)errors)) * fp8_search_weight(rule, 0, offset);
    best = v_select((vi32)errors < least, candidates, best);
    least = v_min_i32(least, (vi32)errors);
  }
  return best;
}

CPU_SPECIALIZED void choose_by(bool is_nv, bool search, fp8_fp4_rule rule, const cpu_span span,
                               const uint32_t *peaks, cpu_fp4_scales *chosen) {
  PRECONDITION(span.count % GROUP == 0);
  rule.is_nv = is_nv;
  vi32 are_tiny = {0}; /* a subnormal value might get a code above 0 */
  for (int64_t unit = 0; unit < span.count / UNIT; unit += LANES) {
    vi32 amaxes = v_load(peaks + unit);
    if (!is_nv) amaxes = v_max_i32(amaxes, swap_neighbours(amaxes));
    vi32 bytes = plain_bytes(rule, amaxes);
    if (search) {
      vi32 columns[UNIT];
      CPU_BY_FLOAT(span.from, transpose_group, span.x + unit * UNIT * float_bytes(span.from),
                   columns);
      bytes = best_bytes(rule, columns, bytes) & (amaxes != 0);
    }
    v_store(chosen->scales + unit, (vi32)scales_of(rule, bytes));
    v_store(chosen->inverses + unit, (vi32)inverses_of(rule, bytes));
    if (!is_nv) {
      const vi32 quarters = v_minus_u16(bytes << 7, v_all(2 << 7));
      v_store(chosen->quarters + unit, quarters | quarters << 16);
      are_tiny |= (quarters == 0) & (amaxes != 0);
    }
    const vi32 packed =
        v_order_bytes(v_pack_lanes(is_nv ? bytes : v_unzip_lanes(bytes, bytes, false)));
    memcpy(chosen->bytes + (is_nv ? unit : unit / 2), &packed, is_nv ? LANES : LANES / 2);
  }
  chosen->has_quarters = !is_nv && span.from == FP8D_BF16 && !v_any(are_tiny);
}

void TIERED(cpu_fp4_choose_scales)(const fp8_fp4_rule *rule, bool search, const cpu_span *span,
                                   const uint32_t *peaks, cpu_fp4_scales *chosen) {
  if (rule->is_nv)
    choose_by(true, search, *rule, *span, peaks, chosen);
  else
    choose_by(false, search, *rule, *span, peaks, chosen);
}
