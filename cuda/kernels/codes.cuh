/* Packs of floats to FP8 codes and back, by the hardware where it has the format. The software
 * gives the results of core/formats.h without its branches, on which a warp would split. */
#pragma once

#include "cuda/kernels/packs.cuh"

template <bool e5m2> static KERNEL_DEVICE uint2 encode_in_hardware(const Floats &values) {
  const uint4 pairs = words_from(
      [&](int i) { return kernel_to_fp8x2(values.at[2 * i], values.at[2 * i + 1], e5m2); });
  return {pairs.x | pairs.y << 16, pairs.z | pairs.w << 16};
}

/* Byte `byte` of each of four words. */
static KERNEL_DEVICE uint32_t collect(uint4 words, uint32_t byte) {
  const uint32_t pair = 0x40 + 0x11 * byte;
  return __byte_perm(__byte_perm(words.x, words.y, pair), __byte_perm(words.z, words.w, pair),
                     0x5410);
}

static KERNEL_DEVICE uint32_t encode_four(const float *values, const kernel_encoding &encoding) {
  const auto is_nan = [&](int i) { return !(fabsf(values[i]) <= encoding.nan_above); };
  const uint32_t codes = collect(
      words_from([&](int i) {
        const float magnitude = fminf(fabsf(values[i]), encoding.limit);
        const uint32_t binade = fp8_bits(fmaxf(magnitude, encoding.least_normal)) & FP8_F32_INF;
        /* Adding a number whose last place is one step of the binade leaves the rounded number of
         * steps in the low byte. */
        const uint32_t steps = fp8_bits(magnitude + fp8_from_bits(binade) * encoding.anchor);
        const uint32_t code =
            steps + ((binade - fp8_bits(encoding.least_normal)) >> encoding.dropped);
        return is_nan(i) ? encoding.nan_code : code;
      }),
      0);
  const uint32_t signs =
      collect(words_from([&](int i) { return is_nan(i) ? 0 : fp8_bits(values[i]); }), 3);
  /* The sum has the top bit set in each byte whose code is not 0. */
  return codes | (signs & ((codes + 0x7F7F7F7FU) | encoding.zero_signs) & 0x80808080U);
}

/* Calls `body(encoder)`, where `encoder(values)` gives a pack's codes in the job's format. */
template <class Body> static KERNEL_DEVICE auto with_encoder(const kernel_job &job, Body body) {
  if (has_hardware_fp8() && !(job.options & FP8D_NO_SATURATE)) {
    if (job.out_dtype == FP8D_E4M3FN)
      return body([](const Floats &values) { return encode_in_hardware<false>(values); });
    if (job.out_dtype == FP8D_E5M2)
      return body([](const Floats &values) { return encode_in_hardware<true>(values); });
  }
  return body([&](const Floats &values) {
    forget_job();
    return uint2{encode_four(values.at, job.encoding), encode_four(values.at + 4, job.encoding)};
  });
}

static KERNEL_DEVICE uint2 encode(const Floats &values, const kernel_job &job) {
  return with_encoder(job, [&](auto encoder) { return encoder(values); });
}

/* Gives each Inf of `x` the code that it has without saturation. Only e5m2 has an Inf: the code
 * after its largest. */
static KERNEL_DEVICE uint2 keep_infinities(uint2 codes, const Floats &x, const kernel_job &job) {
  uint32_t words[] = {codes.x, codes.y};
  KERNEL_UNROLL
  for (int i = 0; i < KERNEL_PACK; i++) {
    if (fp8_bits(fabsf(x.at[i])) != FP8_F32_INF) continue;
    const int shift = i % 4 * 8;
    const uint32_t code = words[i / 4] >> shift & 0xFF;
    const uint32_t kept =
        job.out_dtype == FP8D_E5M2 ? code + ((code & 0x7F) == 0x7B) : job.encoding.nan_code;
    words[i / 4] ^= (code ^ kept) << shift;
  }
  return {words[0], words[1]};
}

/* The codes of `x`, whose products with their scales are `scaled`. Finite data, which a watch has
 * found to be so, pays one branch for FP8D_KEEP_INF. */
static KERNEL_DEVICE uint2 encode(const Floats &x, const Floats &scaled, bool all_finite,
                                  const kernel_job &job) {
  const uint2 codes = encode(scaled, job);
  return all_finite || !(job.options & FP8D_KEEP_INF) ? codes : keep_infinities(codes, x, job);
}

static KERNEL_DEVICE Floats decode(uint2 codes, int dtype) {
  const uint32_t words[] = {codes.x, codes.y};
  const auto from = [&](int i) { return words[i / 4] >> (i % 4 * 8); };
  if (has_hardware_fp8() && dtype == FP8D_E4M3FN) {
    const uint4 halves = words_from([&](int i) { return kernel_e4m3x2_to_f16x2(from(2 * i)); });
    return floats_of({halves, {}}, FP8D_F16);
  }
  /* e5m2 is the upper byte of an f16. */
  if (dtype == FP8D_E5M2) return floats_from([&](int i) { return fp8_from_f16(from(i) << 8); });
  /* A code's fields at the bottom of an f32's are its value but for the bias, subnormals too. */
  const fp8_format format = fp8_format_of((fp8d_dtype)dtype);
  const int dropped = 23 - format.mantissa_bits;
  const float rebias = fp8_from_bits((uint32_t)(254 - format.bias) << 23);
  const uint32_t nan_bits = format.nan_code | 0x7F;
  return floats_from([&](int i) {
    const uint32_t fields = ((uint32_t)(int8_t)from(i) << dropped) & (1U << 31 | 0x7FU << dropped);
    const float value = fp8_from_bits(fields) * rebias;
    return (from(i) & nan_bits) == format.nan_code ? fp8_from_bits(FP8_F32_NAN) : value;
  });
}
