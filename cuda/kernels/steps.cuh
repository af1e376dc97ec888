/* The packs that a thread has in flight at once. A type of this kind has `index(k)` for each pack,
 * and `masks`: their masks, a byte each. */
#pragma once

#include "cuda/kernels/packs.cuh"

template <class Packs> static KERNEL_DEVICE uint32_t mask_of(const Packs &packs, int k) {
  return (uint32_t)(packs.masks >> (8 * k)) & whole_pack;
}

/* Whether each pack is an aligned vector or is missing. Then they load with no branch between. */
template <int count, class Packs>
static KERNEL_DEVICE bool all_vectors(const Packs &packs, const void *data, int size,
                                      int alignment) {
  using Masks = decltype(packs.masks);
  uint32_t addresses = 0;
  KERNEL_UNROLL
  for (int k = 0; k < count; k++)
    addresses |= (uint32_t)(uintptr_t)data + (uint32_t)packs.index(k) * size;
  return addresses % alignment == 0 &&
         packs.masks == (packs.masks & ~(Masks)0 / whole_pack) * whole_pack;
}

template <class Packs, int count>
static KERNEL_DEVICE void load_x(const kernel_job &job, const Packs &packs, RawPack (&raw)[count]) {
  forget_job();
  const bool wide = job.x_dtype == FP8D_F32;
  if (!all_vectors<count>(packs, job.x, wide ? 4 : 2, 16)) {
    KERNEL_UNROLL
    for (int k = 0; k < count; k++)
      raw[k] = load_raw(job.x, job.x_dtype, packs.index(k), mask_of(packs, k));
    return;
  }
  KERNEL_UNROLL
  for (int k = 0; k < count; k++) {
    const auto *pack = (const uint4 *)((const char *)job.x + packs.index(k) * (wide ? 4 : 2));
    raw[k] = {};
    if (mask_of(packs, k)) raw[k].low = *global(pack);
    if (mask_of(packs, k) && wide) raw[k].high = *global(pack + 1);
  }
}

template <class Packs, int count>
static KERNEL_DEVICE void load_codes(const void *data, const Packs &packs, uint2 (&bytes)[count]) {
  forget_job();
  if (!all_vectors<count>(packs, data, 1, 8)) {
    KERNEL_UNROLL
    for (int k = 0; k < count; k++) bytes[k] = load_bytes(data, packs.index(k), mask_of(packs, k));
    return;
  }
  KERNEL_UNROLL
  for (int k = 0; k < count; k++) {
    bytes[k] = {};
    if (mask_of(packs, k)) bytes[k] = *global((const uint2 *)((const char *)data + packs.index(k)));
  }
}

/* KERNEL_DEPTH packs, each `apart` elements after the one before. */
struct Step {
  int64_t start;
  int apart;
  uint32_t masks = 0xFFFFFFFFU;

  /* The elements [from, to) exist, counted from `first`. */
  KERNEL_DEVICE Step(int64_t first, int distance, int from, int to)
      : start(first), apart(distance) {
    if (from <= 0 && to >= (KERNEL_DEPTH - 1) * apart + KERNEL_PACK) return;
    masks = 0;
    KERNEL_ROLLED
    for (int k = 0; k < KERNEL_DEPTH && to > 0; k++, from -= apart, to -= apart)
      masks |= mask_between(from, to) << (8 * k);
  }

  KERNEL_DEVICE int64_t index(int k) const { return start + (int64_t)k * apart; }
  KERNEL_DEVICE uint32_t mask(int k) const { return mask_of(*this, k); }
};

/* The block covers what it can of the elements [0, end) from `origin` on, which may be a little
 * less than 0. Neighbouring threads take neighbouring packs. */
static KERNEL_DEVICE Step flat_step(int64_t origin, int64_t end) {
  const int own = thread_index() * KERNEL_PACK;
  return {origin + own, KERNEL_THREADS * KERNEL_PACK, (origin < 0 ? -(int)origin : 0) - own,
          (int)fp8_min(end - origin, KERNEL_STEP_ELEMENTS) - own};
}

static KERNEL_DEVICE Step step_of(const kernel_job &job, int64_t item) {
  return flat_step(item * KERNEL_STEP_ELEMENTS - job.lead, job.count);
}

/* Calls `body(index, mask)` for this thread's packs in turn. All threads take the same turns, so
 * with `missing_too` they can work together. */
template <class Body>
static KERNEL_DEVICE void for_each_own_pack(const kernel_job &job, const Run &run, Body body,
                                            bool missing_too = false) {
  for (int64_t item = run.begin; item < run.end; item++) {
    const Step step = step_of(job, item);
    KERNEL_ROLLED
    for (int k = 0; k < KERNEL_DEPTH; k++)
      if (missing_too || step.mask(k)) body(step.index(k), step.mask(k));
  }
}
