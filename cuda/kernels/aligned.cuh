/* What the aligned kernels share. They take the case that models have: x is bf16 or f16, and each
 * pack is an aligned vector within one row, or is missing altogether. So a pack stays in four
 * registers as it was loaded, and what is the same for all packs is decided once.
 *
 * The main path is for finite values. A thread that meets Inf or NaN reads its packs again, one by
 * one, and applies the rules of the general kernels. */
#pragma once

#include "cuda/kernels/codes.cuh"
#include "cuda/kernels/watch.cuh"

template <class Vector> constexpr int element_bytes = sizeof(Vector) / KERNEL_PACK;

/* A thread's packs: number k starts at element `start` + k * `apart`, if bit k of `exist` is set.
 */
struct AlignedPacks {
  int64_t start;
  uint32_t apart, exist;

  KERNEL_DEVICE bool has(int k) const { return exist >> k & 1; }
  KERNEL_DEVICE int64_t index(int k) const { return start + (int64_t)k * apart; }
  KERNEL_DEVICE AlignedPacks only(int k) const { return {start, apart, exist & 1U << k}; }

  /* A Vector is uint4 for x, and uint2 for codes. A missing pack is zeros. */
  template <class Vector, int count>
  KERNEL_DEVICE void load(const void *data, Vector (&raw)[count]) const {
    const Vector *pack = (const Vector *)((const char *)data + start * element_bytes<Vector>);
    const uint32_t step = opaque(apart / KERNEL_PACK);
    KERNEL_UNROLL
    for (int k = 0; k < count; k++, pack += step) raw[k] = has(k) ? *global(pack) : Vector{};
  }

  /* Stores `make(k)` for each pack that exists. */
  template <int count, class Make> KERNEL_DEVICE void store(void *data, Make make) const {
    using Vector = decltype(make(0));
    auto *pack = (Vector *)((char *)data + start * element_bytes<Vector>);
    const uint32_t step = opaque(apart / KERNEL_PACK);
    KERNEL_UNROLL
    for (int k = 0; k < count; k++, pack += step)
      if (has(k)) *global(pack) = make(k);
  }

  /* Calls `body(index, values)` for each pack that exists, which it loads anew. */
  template <class Body> KERNEL_DEVICE void read_again(const kernel_job &job, Body body) const {
    KERNEL_ROLLED
    for (int k = 0; exist >> k; k++) {
      if (!has(k)) continue;
      const uint4 raw = *global((const uint4 *)((const uint16_t *)job.x + index(k)));
      body(index(k), floats_of({raw, {}}, job.x_dtype));
    }
  }
};

/* The packs from `start` on that lie within `left` elements. `apart` is a power of two. */
static KERNEL_DEVICE AlignedPacks packs_within(int64_t start, int left, int apart) {
  return {start, (uint32_t)apart, mask_between(0, (left + apart - 1) >> __popc(apart - 1))};
}

/* The block covers what it can of the elements [origin, end), in the order of two flat steps. */
static KERNEL_DEVICE AlignedPacks wide_step(int64_t origin, int64_t end) {
  const int own = thread_index() * KERNEL_PACK;
  return packs_within(origin + own, (int)fp8_min(end - origin, KERNEL_WIDE_STEP_ELEMENTS) - own,
                      KERNEL_THREADS * KERNEL_PACK);
}

/* The largest magnitude at each of the eight places of some packs. In both dtypes, magnitudes order
 * as their bits do, with Inf and then NaN at the top. So integers compare them, two at a time. */
template <int count> static KERNEL_DEVICE uint4 largest_by_place(const uint4 *raw) {
  constexpr uint32_t magnitudes = 0x7FFF7FFFU;
  uint4 top = {raw->x & magnitudes, raw->y & magnitudes, raw->z & magnitudes, raw->w & magnitudes};
  KERNEL_UNROLL
  for (int k = 1; k < count; k++)
    top = {__vmaxu2(top.x, raw[k].x & magnitudes), __vmaxu2(top.y, raw[k].y & magnitudes),
           __vmaxu2(top.z, raw[k].z & magnitudes), __vmaxu2(top.w, raw[k].w & magnitudes)};
  return top;
}

/* The largest of eight such magnitudes: Inf or NaN if any is. */
static KERNEL_DEVICE float largest_of(const kernel_job &job, uint4 top) {
  const uint32_t pair = __vmaxu2(__vmaxu2(top.x, top.y), __vmaxu2(top.z, top.w));
  const auto bits = (uint32_t)max((int)(pair & 0xFFFF), (int)(pair >> 16));
  return job.x_dtype == FP8D_BF16 ? __uint_as_float(bits << 16) : fp8_from_f16(bits);
}

/* Shows packs of one tile to the watch, and returns the amax that they give the tile. */
template <int count>
static KERNEL_DEVICE float see_aligned(const kernel_job &job, const AlignedPacks &packs,
                                       const uint4 *raw, Watch &watch) {
  float amax = largest_of(job, largest_by_place<count>(raw));
  if (amax < infinity()) {
    watch.amax = fmaxf(watch.amax, amax);
    return amax;
  }
  amax = 0;
  packs.read_again(job, [&](int64_t, const Floats &values) {
    amax = fmaxf(amax, watch.see_for_tile(values, job.options));
  });
  return amax;
}

template <int dtype, class Body>
static KERNEL_DEVICE void with_cast_from(const kernel_job &job, Body body) {
  with_encoder(job, [&](auto encoder) {
    body([&](uint4 raw, const auto &scale) {
      /* Or the compiler widens all packs ahead of the branches, in twice the registers. */
      raw = {opaque(raw.x), opaque(raw.y), opaque(raw.z), opaque(raw.w)};
      return encoder(times(floats_of({raw, {}}, dtype), scale));
    });
  });
}

/* Calls `body(cast)`, where `cast(raw, scale)` gives the codes of a pack times a float, or Floats.
 * `body` is compiled for each dtype and encoder, so no branch is left in the cast. */
template <class Body> static KERNEL_DEVICE void with_cast(const kernel_job &job, Body body) {
  if (job.x_dtype == FP8D_BF16)
    with_cast_from<FP8D_BF16>(job, body);
  else
    with_cast_from<FP8D_F16>(job, body);
}

/* Corrects the codes that this thread has stored, for FP8D_KEEP_INF. Returns whether it had to
 * look. */
static KERNEL_DEVICE bool restore_infinities(const kernel_job &job, const AlignedPacks &packs,
                                             const Watch &watch) {
  if (watch.all_finite() || !(job.options & FP8D_KEEP_INF)) return false;
  packs.read_again(job, [&](int64_t index, const Floats &values) {
    uint2 *codes = global((uint2 *)((uint8_t *)job.out + index));
    *codes = keep_infinities(*codes, values, job);
  });
  return true;
}

/* Stores the codes of packs that share a scale, and that the watch has seen. */
template <int count>
static KERNEL_DEVICE void cast_aligned(const kernel_job &job, const AlignedPacks &packs,
                                       const uint4 (&raw)[count], float scale, const Watch &watch) {
  with_cast(job, [&](auto cast) {
    packs.store<count>(job.out, [&](int k) { return cast(raw[k], scale); });
  });
  restore_infinities(job, packs, watch);
}
