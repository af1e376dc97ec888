/* Reading f16 on the host. CUDA kernels use the hardware's conversion. */
#pragma once

#include "core/formats.h"

#define FP8_F16_INF 0x7C00

static inline float fp8_from_f16(uint32_t half) {
  const uint32_t moved = (half & 0x7FFF) << 13;
  const uint32_t magnitude =
      moved >= FP8_F16_INF << 13 ? moved | FP8_F32_INF : fp8_bits(fp8_from_bits(moved) * 0x1p112F);
  return fp8_from_bits(magnitude | (half & 0x8000) << 16);
}
