/* What the threads of a block do together. Every thread must reach these calls. */
#pragma once

#include "cuda/kernels/platform.cuh"

constexpr unsigned all_lanes = 0xFFFFFFFFU;
constexpr int warp_lanes = 32;
constexpr int block_warps = KERNEL_THREADS / warp_lanes;

static KERNEL_DEVICE int thread_index() { return (int)threadIdx.x; }

/* Has the compiler read the job's fields anew from here on. It would otherwise keep all of them in
 * registers for the whole of a loop, and spill. */
static KERNEL_DEVICE void forget_job() { asm volatile("" ::: "memory"); }

/* The job's items [begin, end), the first of which is number `base` + `begin` of the pass. */
struct Run {
  const kernel_job *job;
  int64_t base, begin, end;
};

static KERNEL_DEVICE uint32_t entry_holding(const kernel_work &work, int64_t item) {
  return work.jobs ? kernel_entry_of(global(work.entries), work.entry_count, item) : 0;
}

/* The part of the pass's items [begin, end) that belongs to an entry. */
static KERNEL_DEVICE Run run_of(const kernel_work &work, uint32_t entry, int64_t begin,
                                int64_t end) {
  if (!work.jobs) return {&work.only, 0, begin, end};
  const kernel_entry *entries = global(work.entries);
  const int64_t base = kernel_entry_begin(entries, entry);
  return {&work.jobs[kernel_entry_job(entries[entry])], base, fp8_max(begin - base, 0),
          fp8_min(end, kernel_entry_end(entries[entry])) - base};
}

/* Calls `body` with copies of a run and its job in shared memory, unless the job is skipped. There
 * they take no registers, and the compiler knows that no store to a tensor changes them. */
template <class Body> static KERNEL_DEVICE void visit(const Run &run, Body body) {
  union Words {
    kernel_job job;
    uint64_t at[sizeof(kernel_job) / 8];
  };
  KERNEL_SHARED(Words, words);
  KERNEL_SHARED(Run, own);
  if (thread_index() < (int)(sizeof words / 8))
    words.at[thread_index()] = ((const Words *)run.job)->at[thread_index()];
  if (thread_index() == 0) own = run;
  __syncthreads();
  /* One answer for the block: were its threads to disagree, the next barrier could hang. */
  if (!words.job.skip || !__syncthreads_or(*global(words.job.skip))) body(words.job, own);
  __syncthreads();
}

/* Calls `body` for each job that has items in this block's share. */
template <class Body> static KERNEL_DEVICE void for_each_run(const kernel_work &work, Body body) {
  const int64_t begin = work.begin + blockIdx.x * work.share;
  const int64_t end = fp8_min(begin + work.share, work.end);
  for (uint32_t entry = entry_holding(work, begin);; entry++) {
    visit(run_of(work, entry, begin, end), body);
    if (!work.jobs || kernel_entry_end(*global(work.entries + entry)) >= end) return;
  }
}

struct Larger {
  template <class T> KERNEL_DEVICE T operator()(T a, T b) const { return a > b ? a : b; }
};

struct Plus {
  template <class T> KERNEL_DEVICE T operator()(T a, T b) const { return a + b; }
};

/* Combines the values of each team of `team` neighbouring lanes, a power of two. */
template <class T, class Combine>
static KERNEL_DEVICE T warp_reduce(T value, int team, Combine combine) {
  KERNEL_UNROLL
  for (int distance = 1; distance < warp_lanes; distance *= 2)
    if (distance < team) value = combine(value, __shfl_xor_sync(all_lanes, value, distance));
  return value;
}

/* Likewise for teams up to a block, in a fixed order. Each thread gets its team's result. */
template <class T, class Combine>
static KERNEL_DEVICE T team_reduce(T value, int team, Combine combine) {
  struct PerWarp {
    T values[block_warps];
  };
  KERNEL_SHARED(PerWarp, warps);
  value = warp_reduce(value, team, combine);
  if (team <= warp_lanes) return value;
  if (thread_index() % warp_lanes == 0) warps.values[thread_index() / warp_lanes] = value;
  __syncthreads();
  const int first = (thread_index() & -team) / warp_lanes;
  value = warps.values[first];
  for (int warp = 1; warp < team / warp_lanes; warp++)
    value = combine(value, warps.values[first + warp]);
  __syncthreads();
  return value;
}
