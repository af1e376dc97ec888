/* An optimizer's weights and moments, to and from each form that they are stored in. They are taken
 * a unit at a time: the fewest elements that are whole blocks and whole groups. */
#pragma once

#include "cpu/simd/stochastic.h"

enum {
  UNIT = BLOCK > FP8_MOMENT_GROUP ? BLOCK : FP8_MOMENT_GROUP,
  VECTORS = UNIT / LANES, /* of f32, in a unit */
  GROUPS = UNIT / FP8_MOMENT_GROUP,
  GROUP_VECTORS = FP8_MOMENT_GROUP / LANES
};

/* The order of a unit's elements in its vectors. Where every array has 16-bit elements, zips widen
 * them and packs undo that, so nothing need move between segments. */
typedef enum order { AS_IN_MEMORY, AS_ZIPPED } order;

CPU_SPECIALIZED vi32 before_zips(order in, vi32 words) {
  return in == AS_ZIPPED ? words : v_spread_u16(words);
}
CPU_SPECIALIZED vi32 after_packs(order in, vi32 words) {
  return in == AS_ZIPPED ? words : v_order_u16(words);
}

CPU_SPECIALIZED void load_zipped_bf16(const char *array, int64_t at, vf32 *values) {
  EACH(i, VECTORS) values[i] = v_widen_bf16(v_load(array + at * 2 + i / 2 * VECTOR_BYTES), i % 2);
}

CPU_SPECIALIZED void load_as(fp8d_dtype dtype, const char *array, int64_t at, vf32 *values) {
  EACH(i, VECTORS) values[i] = v_load_floats(dtype, array, at + i * LANES);
}

CPU_SPECIALIZED void load_floats(fp8d_dtype dtype, const char *array, int64_t at, vf32 *values) {
  CPU_BY_FLOAT(dtype, load_as, array, at, values);
}

/* No value is NaN. */
CPU_SPECIALIZED void store_as(fp8d_dtype dtype, char *array, int64_t at, const vf32 *values) {
  EACH(block, VECTORS / 4) {
    vi32 out[4];
    v_round_block(dtype, values + 4 * block, out);
    v_write(array + (at + block * BLOCK) * float_bytes(dtype), out, (int)float_bytes(dtype),
            CACHED);
  }
}

CPU_SPECIALIZED void store_floats(fp8d_dtype dtype, char *array, int64_t at, const vf32 *values) {
  CPU_BY_FLOAT(dtype, store_as, array, at, values);
}

/* fp8_join_master, on words. A negative remainder borrows one from its weight. */
CPU_SPECIALIZED void join_masters(order in, const cpu_state_span *span, int64_t at, vf32 *masters) {
  EACH(i, VECTORS / 2) {
    const int64_t offset = at * 2 + i * VECTOR_BYTES;
    const vu16 weights = (vu16)before_zips(in, v_load(span->weights + offset));
    /* Doubling drops the sign. The sum then puts 0 at the top, next to Inf and NaN. */
    const vi16 has_remainder = (vi16)(weights + weights + 0x7FFF) < 0x7EFF;
    const vi16 low = (vi16)before_zips(in, v_load(span->remainders + offset)) & has_remainder;
    const vu16 high = weights + (vu16)(low >> 15);
    masters[2 * i] = (vf32)v_zip_low_u16((vi32)low, (vi32)high);
    masters[2 * i + 1] = (vf32)v_zip_high_u16((vi32)low, (vi32)high);
  }
}

/* fp8_split_master, for masters that are not NaN. */
CPU_SPECIALIZED void split_masters(order in, const cpu_state_span *span, int64_t at,
                                   const vf32 *masters) {
  EACH(i, VECTORS / 2) {
    const int64_t offset = at * 2 + i * VECTOR_BYTES;
    const vu32 first = (vu32)masters[2 * i];
    const vu32 second = (vu32)masters[2 * i + 1];
    const vu16 low = (vu16)v_pack_u16((vi32)(first & 0xFFFF), (vi32)(second & 0xFFFF));
    const vu16 high = (vu16)v_pack_u16((vi32)(first >> 16), (vi32)(second >> 16));
    v_store(span->weights + offset, after_packs(in, (vi32)(high + (low >> 15))));
    v_store(span->remainders + offset, after_packs(in, (vi32)low));
  }
}

CPU_SPECIALIZED void yield_to_copy(fp8d_dtype dtype, const char *copy, int64_t at, vf32 *masters) {
  EACH(i, VECTORS) {
    const vf32 copies = v_load_floats(dtype, copy, at + i * LANES);
    masters[i] =
        (vf32)v_select(v_differ(dtype, masters[i], copies), (vi32)copies, (vi32)masters[i]);
  }
}

CPU_SPECIALIZED void load_masters(order in, const cpu_state_span *span, int64_t at, vf32 *masters) {
  if (span->remainders) {
    join_masters(in, span, at, masters);
    return;
  }
  load_floats(span->weight_dtype, span->weights, at, masters);
  if (span->copy && span->copy_dtype == FP8D_BF16)
    yield_to_copy(FP8D_BF16, span->copy, at, masters);
  else if (span->copy)
    yield_to_copy(FP8D_F16, span->copy, at, masters);
}

CPU_SPECIALIZED void store_masters(order in, const cpu_state_span *span, int64_t at,
                                   const vf32 *masters) {
  if (span->remainders)
    split_masters(in, span, at, masters);
  else
    store_floats(span->weight_dtype, span->weights, at, masters);
}

/* An e5m2 code is the upper byte of an f16. An e4m3fn code, moved to the lowest exponent bits of an
 * f16, is a 256th of its value, subnormal or not; only its NaN comes out wrong. Where 256 times the
 * scale overflows, the values are not finite, and so are left to the portable kernel. */
CPU_SPECIALIZED void load_codes(fp8d_dtype dtype, const char *codes, const uint8_t *scales,
                                int64_t at, vf32 *values) {
  EACH(i, VECTORS / 2) {
    const float scale =
        fp8_decode_e8m0(scales[(uint64_t)at / FP8_MOMENT_GROUP + 2 * i / GROUP_VECTORS]);
    const vu16 bytes = (vu16)v_load_i8(codes + at + 2 * i * LANES);
    const vu16 words = dtype == FP8D_E5M2 ? bytes << 8 : bytes << 7 & 0xBFFF;
    EACH(half, 2)
    values[2 * i + half] =
        v_widen_f16((vi32)words, half) * (dtype == FP8D_E5M2 ? scale : scale * 256);
  }
}

CPU_SPECIALIZED bool has_nan_code(const char *e4m3fn, int64_t at) {
  vi32 found = {0};
  EACH(i, UNIT / BLOCK) {
    const vi32 codes = v_load(e4m3fn + at + i * BLOCK);
    found |= v_equal_bytes(codes | v_all_bytes(0x80), v_all_bytes(0xFF));
  }
  return v_any(found);
}

/* The biased exponents of the least 1.75 * 2^e that hold a group's moments: that of m in the upper
 * word, and of v in the lower. Both formats' largest values have this mantissa, and adding what it
 * lacks carries from any larger one. Inf and NaN give 255 or more. */
CPU_SPECIALIZED uint32_t group_exponents(const vf32 *m, const vf32 *v) {
  vi32 m_peak = v_magnitude(m[0]);
  vi32 v_peak = (vi32)v[0];
  EACH(i, GROUP_VECTORS - 1) {
    m_peak = v_max_i32(m_peak, v_magnitude(m[i + 1]));
    v_peak = v_max_i32(v_peak, (vi32)v[i + 1]);
  }
  vi32 both = (vi32)(((vu32)m_peak + 0x1FFFFF) >> 23 << 16 | ((vu32)v_peak + 0x1FFFFF) >> 23);
  EACH(i, VECTOR_BYTES / SEGMENT_BYTES - 1) both = v_max_u16(both, v_rotate_segments(both));
  EACH(i, 2) both = v_max_u16(v_zip_low_lanes(both, both), v_zip_high_lanes(both, both));
  return (uint32_t)both[0];
}

/* fp8_mx_byte, from such an exponent. */
CPU_SPECIALIZED uint32_t byte_of(fp8d_dtype dtype, uint32_t exponent) {
  const uint32_t of_largest = (fp8_bits(fp8_format_of(dtype).max) >> 23) - 127;
  return exponent > of_largest ? exponent - of_largest : 0;
}

CPU_SPECIALIZED vi32 first_moment_code(vf32 m, float scale, vu32 noise) {
  return v_round_stochastic((vi32)((vf32)v_magnitude(m) * scale), noise,
                            fp8_format_of(FP8D_E4M3FN));
}

/* fp8_scale_second_moment leaves no subnormal value, so its floor can be applied to the code. */
CPU_SPECIALIZED vi32 second_moment_code(vf32 v, float scale, vu32 noise) {
  const fp8_format format = fp8_format_of(FP8D_E5M2);
  const vi32 code = (v_normal_code((vi32)(v * scale), format) + (vi32)noise) >> 16;
  return v_max_i32(code, ((vi32)v > 0) & 1 << format.mantissa_bits);
}

/* The values are finite, and `exponents` are their groups'. */
CPU_SPECIALIZED void store_codes(const cpu_state_span *span, int64_t at, bool is_second,
                                 const vf32 *values, const uint32_t *exponents) {
  vi32 codes[VECTORS];
  vi32 bits[VECTORS];
  EACH(group, GROUPS) {
    const uint32_t byte = is_second ? byte_of(FP8D_E5M2, exponents[group] & 0xFFFF)
                                    : byte_of(FP8D_E4M3FN, exponents[group] >> 16);
    const float scale = fp8_from_bits((254 - byte) << 23);
    (is_second ? span->v_scales : span->m_scales)[(uint64_t)at / FP8_MOMENT_GROUP + group] =
        (uint8_t)byte;
    EACH(k, GROUP_VECTORS) {
      const int i = group * GROUP_VECTORS + k;
      const vu32 noise = v_load_u16(span->noise + at + i * LANES);
      bits[i] = (vi32)values[i];
      codes[i] = is_second ? second_moment_code(values[i], scale, noise)
                           : first_moment_code(values[i], scale, noise);
    }
  }
  EACH(block, VECTORS / 4) {
    vi32 bytes = v_pack_block(codes + 4 * block);
    if (!is_second) bytes |= v_pack_block(bits + 4 * block) & v_all_bytes(0x80);
    v_store((is_second ? span->v : span->m) + at + block * BLOCK, v_order_bytes(bytes));
  }
}

/* fp8_bf16_stochastic, for values that are not NaN. */
CPU_SPECIALIZED void store_noisy_bf16(order in, char *array, const uint16_t *noise, int64_t at,
                                      const vf32 *values) {
  EACH(i, VECTORS / 2) {
    const int64_t first = at + 2 * i * LANES;
    const vi32 words = before_zips(in, v_load(noise + first));
    const vu32 low = (vu32)values[2 * i] + (vu32)v_zip_low_u16(words, v_all(0));
    const vu32 high = (vu32)values[2 * i + 1] + (vu32)v_zip_high_u16(words, v_all(0));
    v_store(array + first * 2, after_packs(in, v_pack_u16((vi32)(low >> 16), (vi32)(high >> 16))));
  }
}
