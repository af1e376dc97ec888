/* Stochastic rounding of packs. */
#pragma once

#include "core/stochastic.h"
#include "cuda/kernels/codes.cuh"

struct Noise {
  uint32_t at[KERNEL_PACK];

  /* For the pack at `position`, whose elements before `least` do not exist. */
  KERNEL_DEVICE Noise(uint64_t key, const fp8d_numbering &numbering, int64_t position,
                      int64_t least) {
    fp8_numbered_run run = fp8_number_at(numbering, fp8_max(position, least));
    KERNEL_UNROLL
    for (int i = 0; i < KERNEL_PACK; i++) {
      at[i] = fp8_noise(key, run.element);
      if (position + i < least) continue;
      run.element++;
      if (--run.length) continue;
      run.element += (uint64_t)numbering.stride - (uint64_t)numbering.run;
      run.length = numbering.run;
    }
  }
};

template <class Byte> static KERNEL_DEVICE uint2 bytes_from(Byte byte) {
  return {collect(words_from([&](int i) { return (uint32_t)byte(i); }), 0),
          collect(words_from([&](int i) { return (uint32_t)byte(4 + i); }), 0)};
}

/* As a pack of any dtype of 2 bytes. */
template <class Half> static KERNEL_DEVICE RawPack halves_from(Half half) {
  return {
      words_from([&](int i) { return (uint32_t)half(2 * i) | (uint32_t)half(2 * i + 1) << 16; }),
      {}};
}
