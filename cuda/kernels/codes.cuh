/* Packs of floats to FP8 codes and back, by the hardware where it has the format. */
#pragma once

#include "cuda/kernels/packs.cuh"

template <bool e5m2> static FP8_DEVICE uint2 encode_in_hardware(const Floats &values) {
  const uint4 pairs =
      words_from([&](int i) { return fp8_to_fp8x2(values.at[2 * i], values.at[2 * i + 1], e5m2); });
  return {pairs.x | pairs.y << 16, pairs.z | pairs.w << 16};
}

static FP8_DEVICE uint2 encode(const Floats &values, const fp8_job &job) {
  const bool saturate = !(job.options & FP8D_NO_SATURATE);
  if (has_hardware_fp8() && saturate) {
    if (job.out_dtype == FP8D_E4M3FN) return encode_in_hardware<false>(values);
    if (job.out_dtype == FP8D_E5M2) return encode_in_hardware<true>(values);
  }
  const fp8_format format = fp8_format_of((fp8d_dtype)job.out_dtype);
  uint32_t words[2] = {};
  FP8_UNROLL
  for (int i = 0; i < FP8_PACK; i++)
    words[i / 4] |= (uint32_t)fp8_encode(values.at[i], format, saturate) << (i % 4 * 8);
  return {words[0], words[1]};
}

static FP8_DEVICE Floats decode(uint2 codes, int dtype) {
  const uint32_t words[] = {codes.x, codes.y};
  const auto from = [&](int i) { return words[i / 4] >> (i % 4 * 8); };
  if (has_hardware_fp8() && dtype == FP8D_E4M3FN) {
    const uint4 halves = words_from([&](int i) { return fp8_e4m3x2_to_f16x2(from(2 * i)); });
    return floats_of({halves, {}}, FP8D_F16);
  }
  /* e5m2 is the upper byte of an f16. */
  if (dtype == FP8D_E5M2) return floats_from([&](int i) { return fp8_from_f16(from(i) << 8); });
  const fp8_format format = fp8_format_of((fp8d_dtype)dtype);
  return floats_from([&](int i) { return fp8_decode((uint8_t)from(i), format); });
}
