/* A step of an optimizer's weights and moments, to and from each form that they are stored in. */
#pragma once

#include "cpu/simd/stochastic.h"

enum {
  VECTORS = STEP / LANES, /* of f32, in a step */
  GROUPS = STEP / FP8_MOMENT_GROUP,
  GROUP_VECTORS = FP8_MOMENT_GROUP / LANES
};

CPU_SPECIALIZED void load_as(fp8d_dtype dtype, const char *array, int64_t at, vf32 *values) {
  EACH(i, VECTORS) values[i] = v_load_floats(dtype, array, at + i * LANES);
}

CPU_SPECIALIZED void load_floats(fp8d_dtype dtype, const char *array, int64_t at, vf32 *values) {
  CPU_BY_FLOAT(dtype, load_as, array, at, values);
}

/* No value is NaN. */
CPU_SPECIALIZED void store_as(fp8d_dtype dtype, char *array, int64_t at, const vf32 *values) {
  EACH(block, BLOCKS) {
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
CPU_SPECIALIZED void join_masters(const cpu_state_span *span, int64_t at, vf32 *masters) {
  EACH(i, VECTORS / 2) {
    const int64_t offset = at * 2 + i * VECTOR_BYTES;
    const vu16 weights = (vu16)v_spread_u16(v_load(span->weights + offset));
    /* Doubling drops the sign. The sum then puts 0 at the top, next to Inf and NaN. */
    const vi16 has_remainder = (vi16)(weights + weights + 0x7FFF) < 0x7EFF;
    const vi16 low = (vi16)v_spread_u16(v_load(span->remainders + offset)) & has_remainder;
    const vu16 high = weights + (vu16)(low >> 15);
    masters[2 * i] = (vf32)v_zip_low_u16((vi32)low, (vi32)high);
    masters[2 * i + 1] = (vf32)v_zip_high_u16((vi32)low, (vi32)high);
  }
}

/* fp8_split_master, for masters that are not NaN. */
CPU_SPECIALIZED void split_masters(const cpu_state_span *span, int64_t at, const vf32 *masters) {
  EACH(i, VECTORS / 2) {
    const int64_t offset = at * 2 + i * VECTOR_BYTES;
    const vu32 first = (vu32)masters[2 * i];
    const vu32 second = (vu32)masters[2 * i + 1];
    const vu16 low = (vu16)v_pack_u16((vi32)(first & 0xFFFF), (vi32)(second & 0xFFFF));
    const vu16 high = (vu16)v_pack_u16((vi32)(first >> 16), (vi32)(second >> 16));
    v_store(span->weights + offset, v_order_u16((vi32)(high + (low >> 15))));
    v_store(span->remainders + offset, v_order_u16((vi32)low));
  }
}

CPU_SPECIALIZED void yield_to_copy(fp8d_dtype dtype, const char *copy, int64_t at, vf32 *masters) {
  EACH(i, VECTORS) {
    const vf32 copies = v_load_floats(dtype, copy, at + i * LANES);
    masters[i] =
        (vf32)v_select(v_differ(dtype, masters[i], copies), (vi32)copies, (vi32)masters[i]);
  }
}

CPU_SPECIALIZED void load_masters(const cpu_state_span *span, int64_t at, vf32 *masters) {
  if (span->remainders) {
    join_masters(span, at, masters);
    return;
  }
  load_floats(span->weight_dtype, span->weights, at, masters);
  if (span->copy && span->copy_dtype == FP8D_BF16)
    yield_to_copy(FP8D_BF16, span->copy, at, masters);
  else if (span->copy)
    yield_to_copy(FP8D_F16, span->copy, at, masters);
}

CPU_SPECIALIZED void store_masters(const cpu_state_span *span, int64_t at, const vf32 *masters) {
  if (span->remainders)
    split_masters(span, at, masters);
  else
    store_floats(span->weight_dtype, span->weights, at, masters);
}

/* An e5m2 code is the upper byte of an f16. An e4m3fn code, moved next to the lowest exponent bits
 * of an f16, is a 256th of its value, subnormal or not; and adding one to the NaN code carries into
 * the exponent's top bit, which makes it a NaN there too. */
CPU_SPECIALIZED void load_codes(fp8d_dtype dtype, const char *codes, const uint8_t *scales,
                                int64_t at, vf32 *values) {
  EACH(i, VECTORS / 2) {
    const float scale = fp8_decode_e8m0(scales[at / FP8_MOMENT_GROUP + 2 * i / GROUP_VECTORS]);
    vu16 words = (vu16)v_load_i8(codes + at + 2 * i * LANES) << (dtype == FP8D_E5M2 ? 8 : 7);
    if (dtype == FP8D_E4M3FN) {
      words &= 0xBFFF;
      words |= (words + 0x80) & 0x4000;
    }
    EACH(half, 2) {
      const vf32 decoded = v_widen_f16((vi32)words, half);
      values[2 * i + half] = (dtype == FP8D_E5M2 ? decoded : decoded * 256) * scale;
    }
  }
}

CPU_SPECIALIZED vu32 noise_at(const cpu_state_span *span, int64_t at, bool for_second) {
  const vu32 noise = (vu32)v_load(span->noise + at);
  return for_second ? noise & 0xFFFF : noise >> 16;
}

/* The mx byte of a group of moments, from the largest of its magnitudes. */
CPU_SPECIALIZED uint8_t group_byte(fp8d_dtype dtype, const vf32 *group) {
  vi32 peak = {0};
  EACH(i, GROUP_VECTORS)
  peak = v_max_i32(peak, dtype == FP8D_E5M2 ? (vi32)group[i] : v_magnitude(group[i]));
  return fp8_mx_byte(fp8_from_bits(v_highest(peak)), fp8_format_of(dtype).max, false);
}

CPU_SPECIALIZED vi32 first_moment_code(vf32 m, uint8_t byte, vu32 noise) {
  const vf32 scaled = (vf32)v_magnitude(m) * fp8_mx_scale(byte);
  return v_round_stochastic((vi32)scaled, noise, fp8_format_of(FP8D_E4M3FN));
}

/* fp8_scale_second_moment leaves no subnormal value, so its floor can be applied to the code. */
CPU_SPECIALIZED vi32 second_moment_code(vf32 v, uint8_t byte, vu32 noise) {
  const fp8_format format = fp8_format_of(FP8D_E5M2);
  const vi32 code = (v_normal_code((vi32)(v * fp8_mx_scale(byte)), format) + (vi32)noise) >> 16;
  return v_max_i32(code, ((vi32)v > 0) & 1 << format.mantissa_bits);
}
