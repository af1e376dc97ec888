/* Packs: eight neighbouring elements, which a thread moves in one or two accesses.
 *
 * A mask has a bit for each element of the pack that exists. The others are never touched in
 * memory, and load as 0. Loading is apart from decoding so that many loads can be in flight. */
#pragma once

#include "cuda/kernels/block.cuh"

constexpr uint32_t whole_pack = (1U << KERNEL_PACK) - 1;

/* As in memory. `high` is only for 4-byte elements. */
struct RawPack {
  uint4 low, high;
};

struct Floats {
  float at[KERNEL_PACK];
};

static KERNEL_DEVICE float value_or(const float *value, float otherwise) {
  return value ? *global(value) : otherwise;
}

/* The mask of elements [from, to), where either may lie outside the pack. */
static KERNEL_DEVICE uint32_t mask_between(int from, int to) {
  return (whole_pack << min(max(from, 0), KERNEL_PACK)) &
         ~(whole_pack << min(max(to, 0), KERNEL_PACK)) & whole_pack;
}

static KERNEL_DEVICE bool is_vector(const void *address, uintptr_t alignment, uint32_t mask) {
  return mask == whole_pack && (uintptr_t)address % alignment == 0;
}

/* One word of a pack that cannot move as a vector, element by element. */
template <class T> static KERNEL_DEVICE uint32_t gather(const T *pack, uint32_t mask, int word) {
  constexpr int per_word = 4 / sizeof(T);
  uint32_t bits = 0;
  KERNEL_UNROLL
  for (int i = 0; i < per_word; i++)
    if (mask >> (word * per_word + i) & 1)
      bits |= (uint32_t)*global(pack + word * per_word + i) << (8 * sizeof(T) * i);
  return bits;
}

template <class T>
static KERNEL_DEVICE void scatter(T *pack, uint32_t mask, int word, uint32_t bits) {
  constexpr int per_word = 4 / sizeof(T);
  KERNEL_UNROLL
  for (int i = 0; i < per_word; i++)
    if (mask >> (word * per_word + i) & 1)
      *global(pack + word * per_word + i) = (T)(bits >> (8 * sizeof(T) * i));
}

template <class T> static KERNEL_DEVICE uint4 gather_four(const T *pack, uint32_t mask, int word) {
  return {gather(pack, mask, word), gather(pack, mask, word + 1), gather(pack, mask, word + 2),
          gather(pack, mask, word + 3)};
}

template <class T>
static KERNEL_DEVICE void scatter_four(T *pack, uint32_t mask, int word, uint4 bits) {
  scatter(pack, mask, word, bits.x);
  scatter(pack, mask, word + 1, bits.y);
  scatter(pack, mask, word + 2, bits.z);
  scatter(pack, mask, word + 3, bits.w);
}

static KERNEL_DEVICE uint2 load_bytes(const void *data, int64_t index, uint32_t mask) {
  const uint8_t *pack = (const uint8_t *)data + index;
  if (is_vector(pack, 8, mask)) return *global((const uint2 *)pack);
  if (!mask) return {};
  return {gather(pack, mask, 0), gather(pack, mask, 1)};
}

static KERNEL_DEVICE void store_bytes(void *data, int64_t index, uint32_t mask, uint2 bytes) {
  uint8_t *pack = (uint8_t *)data + index;
  if (is_vector(pack, 8, mask)) {
    *global((uint2 *)pack) = bytes;
  } else if (mask) {
    scatter(pack, mask, 0, bytes.x);
    scatter(pack, mask, 1, bytes.y);
  }
}

/* Of F32, or of any dtype of 2 bytes. */
static KERNEL_DEVICE RawPack load_raw(const void *data, int dtype, int64_t index, uint32_t mask) {
  const bool wide = dtype == FP8D_F32;
  const char *pack = (const char *)data + index * (wide ? 4 : 2);
  RawPack raw = {};
  if (is_vector(pack, 16, mask)) {
    raw.low = *global((const uint4 *)pack);
    if (wide) raw.high = *global((const uint4 *)pack + 1);
  } else if (mask && wide) {
    raw.low = gather_four((const uint32_t *)pack, mask, 0);
    raw.high = gather_four((const uint32_t *)pack, mask, 4);
  } else if (mask) {
    raw.low = gather_four((const uint16_t *)pack, mask, 0);
  }
  return raw;
}

static KERNEL_DEVICE void store_raw(void *data, int dtype, int64_t index, uint32_t mask,
                                    const RawPack &raw) {
  const bool wide = dtype == FP8D_F32;
  char *pack = (char *)data + index * (wide ? 4 : 2);
  if (is_vector(pack, 16, mask)) {
    *global((uint4 *)pack) = raw.low;
    if (wide) *global((uint4 *)pack + 1) = raw.high;
  } else if (mask && wide) {
    scatter_four((uint32_t *)pack, mask, 0, raw.low);
    scatter_four((uint32_t *)pack, mask, 4, raw.high);
  } else if (mask) {
    scatter_four((uint16_t *)pack, mask, 0, raw.low);
  }
}

template <class Element> static KERNEL_DEVICE Floats floats_from(Element element) {
  return {{element(0), element(1), element(2), element(3), element(4), element(5), element(6),
           element(7)}};
}

static KERNEL_DEVICE Floats floats_of(const RawPack &raw, int dtype) {
  const uint32_t words[] = {raw.low.x,  raw.low.y,  raw.low.z,  raw.low.w,
                            raw.high.x, raw.high.y, raw.high.z, raw.high.w};
  if (dtype == FP8D_BF16)
    return floats_from([&](int i) {
      return __uint_as_float(i % 2 ? words[i / 2] & 0xFFFF0000U : words[i / 2] << 16);
    });
  if (dtype == FP8D_F16)
    return floats_from([&](int i) { return fp8_from_f16(words[i / 2] >> (i % 2 * 16)); });
  return floats_from([&](int i) { return __uint_as_float(words[i]); });
}

static KERNEL_DEVICE Floats times(const Floats &values, float factor) {
  return floats_from([&](int i) { return values.at[i] * factor; });
}

static KERNEL_DEVICE Floats times(const Floats &values, const Floats &factors) {
  return floats_from([&](int i) { return values.at[i] * factors.at[i]; });
}

/* For rolled loops over a pack: a run-time index would move it out of registers. */
static KERNEL_DEVICE Floats shift_in(const Floats &values, float last) {
  const float *at = values.at;
  return {{at[1], at[2], at[3], at[4], at[5], at[6], at[7], last}};
}

/* Puts 0 back where arithmetic has made something of an element that does not exist. */
static KERNEL_DEVICE Floats masked(const Floats &values, uint32_t mask) {
  if (mask == whole_pack) return values;
  return floats_from([&](int i) { return mask >> i & 1 ? values.at[i] : 0.0F; });
}

template <class Word> static KERNEL_DEVICE uint4 words_from(Word word) {
  return {word(0), word(1), word(2), word(3)};
}

/* Rounds to `dtype`. */
static KERNEL_DEVICE RawPack raw_of(const Floats &values, int dtype) {
  const float *at = values.at;
  RawPack raw;
  raw.high = words_from([&](int i) { return __float_as_uint(at[4 + i]); });
  if (dtype == FP8D_BF16)
    raw.low = words_from([&](int i) { return kernel_to_bf16x2(at[2 * i], at[2 * i + 1]); });
  else if (dtype == FP8D_F16)
    raw.low = words_from([&](int i) { return kernel_to_f16x2(at[2 * i], at[2 * i + 1]); });
  else
    raw.low = words_from([&](int i) { return __float_as_uint(at[i]); });
  return raw;
}

static KERNEL_DEVICE void store_floats(void *data, int dtype, int64_t index, uint32_t mask,
                                       const Floats &values) {
  store_raw(data, dtype, index, mask, raw_of(values, dtype));
}
