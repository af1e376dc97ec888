/* Casts to and from e2m1. A thread holds one unit (core/fp4.h) in its registers, and neighbouring
 * threads hold the other units of its tile. So x is read once, with or without a search. */
#include "cuda/kernels/fp4.cuh"
#include "cuda/kernels/watch.cuh"

namespace {

constexpr int unit_packs = FP8_FP4_UNIT / KERNEL_PACK;

struct Unit {
  int64_t start, tile; /* from the job's first element and scale */
  uint32_t bytes;      /* a bit for each byte of its codes that the job has */
  uint32_t masks;      /* of its packs, as in a Step */

  KERNEL_DEVICE int64_t index(int k) const { return start + (int64_t)k * KERNEL_PACK; }
};

KERNEL_DEVICE Unit unit_of(const kernel_job &job, int64_t item) {
  const kernel_panels &panels = job.tiling.panels;
  const fp8_grid &grid = job.tiling.grid;
  const int team_bits = kernel_fp4_team_bits(&job);
  const int part = thread_index() & ((1 << team_bits) - 1);
  const int64_t panel = (item * KERNEL_THREADS + thread_index()) >> team_bits;
  const int64_t bands = divide(panel, panels.by_across);
  const int64_t band = panels.first_down + bands;
  const int64_t across = panels.first_across + panel - bands * panels.across;
  int64_t row = band;
  int64_t col = across * panels.cols;
  bool exists = true;
  if (panels.rows > 1) {
    const int64_t matrix = divide(band, panels.by_down);
    const int64_t in_matrix = (band - matrix * panels.down) * panels.rows + part;
    exists = in_matrix < grid.rows;
    row = matrix * grid.rows + in_matrix;
  } else {
    col += (int64_t)part * FP8_FP4_UNIT;
  }
  const int64_t start = row * grid.cols + col - job.first;
  const int from = (int)fp8_min(fp8_max(-start, 0), FP8_FP4_UNIT);
  const int to =
      exists ? (int)fp8_max(fp8_min(fp8_min(grid.cols - col, job.count - start), FP8_FP4_UNIT), 0)
             : 0;
  return {start, grid.tiles_down ? band * grid.tiles_across + across - job.tiling.span.first : 0,
          mask_between(from / 2, to / 2),
          mask_between(from, to) | mask_between(from - KERNEL_PACK, to - KERNEL_PACK) << 8};
}

struct Values {
  Floats packs[unit_packs];

  KERNEL_DEVICE Values(const kernel_job &job, const Unit &unit) {
    RawPack raw[unit_packs];
    load_x(job, unit, raw);
    KERNEL_UNROLL
    for (int k = 0; k < unit_packs; k++) packs[k] = floats_of(raw[k], job.x_dtype);
  }

  /* Shows them to the watch, and returns their amax with NaN as Inf. */
  KERNEL_DEVICE float show(Watch &watch) const {
    Watch own;
    KERNEL_UNROLL
    for (const Floats &pack : packs) own.see(pack);
    watch.see(own);
    return own.all_finite() ? own.amax : infinity();
  }

  KERNEL_DEVICE float squared_residues(float scale) const {
    float sum = 0;
    KERNEL_UNROLL
    for (const Floats &pack : packs) {
      KERNEL_UNROLL
      for (const float value : pack.at) {
        const float residue = fp8_e2m1_residue(fabsf(value) * scale);
        sum += residue * residue;
      }
    }
    return sum;
  }
};

/* The conversion instruction gives NaN the code of 6, so only the general cast takes that. */
template <bool may_have_nan> KERNEL_DEVICE uint32_t encode_pack(const Floats &scaled) {
  uint32_t codes = 0;
  KERNEL_UNROLL
  for (int i = 0; i < KERNEL_PACK; i += 2) {
    const float even = scaled.at[i], odd = scaled.at[i + 1];
    uint32_t pair;
    if (may_have_nan)
      pair = fp8_encode_e2m1(even) | fp8_encode_e2m1(odd) << 4;
    else if (has_hardware_fp4())
      pair = kernel_to_fp4x2(even, odd);
    else
      pair = fp8_encode_e2m1_number(even) | fp8_encode_e2m1_number(odd) << 4;
    codes |= pair << (4 * i);
  }
  return codes;
}

template <bool may_have_nan> KERNEL_DEVICE uint2 encode(const Values &values, float scale) {
  return {encode_pack<may_have_nan>(times(values.packs[0], scale)),
          encode_pack<may_have_nan>(times(values.packs[1], scale))};
}

/* Every thread of the warp must call this. */
KERNEL_DEVICE uint32_t best_byte(fp8_fp4_rule rule, const Values &values, uint32_t plain) {
  uint32_t best = 0;
  uint32_t least = UINT32_MAX;
  KERNEL_ROLLED
  for (int offset = fp8_search_highest(rule); offset >= fp8_search_lowest(rule); offset--) {
    const uint32_t candidate = fp8_search_candidate(rule, plain, offset);
    const float sum = values.squared_residues(fp8_fp4_scale(rule, candidate));
    const uint32_t error = __float_as_uint(warp_reduce(sum, rule.is_nv ? 1 : 2, Plus()) *
                                           fp8_search_weight(rule, candidate, offset));
    if (error >= least) continue;
    least = error;
    best = candidate;
  }
  return best;
}

template <bool search> KERNEL_DEVICE void derive_and_cast(const kernel_job &job, const Run &run) {
  const fp8_fp4_rule rule = fp4_rule_of(job);
  const int team = 1 << kernel_fp4_team_bits(&job);
  Watch watch;
  for (int64_t item = run.begin; item < run.end; item++) {
    const Unit unit = unit_of(job, item);
    const Values values(job, unit);
    const float amax = warp_reduce(values.show(watch), team, Larger());
    uint32_t byte = fp8_fp4_byte(rule, amax);
    if (search) {
      const uint32_t best = best_byte(rule, values, byte);
      if (amax != 0 && amax < infinity()) byte = best;
    }
    if (!unit.bytes) continue;
    if (thread_index() % team == 0) *global((uint8_t *)job.scale + unit.tile) = (uint8_t)byte;
    store_bytes(job.out, unit.start / 2, unit.bytes,
                amax < infinity() ? encode<false>(values, fp8_fp4_scale(rule, byte)) : uint2{});
  }
  watch.report(job);
}

} // namespace

KERNEL_KERNEL(fp4_derive, 4) {
  for_each_run(work,
               [](const kernel_job &job, const Run &run) { derive_and_cast<false>(job, run); });
}

KERNEL_KERNEL(fp4_search, 3) {
  for_each_run(work,
               [](const kernel_job &job, const Run &run) { derive_and_cast<true>(job, run); });
}

/* With given scales. */
KERNEL_KERNEL(fp4_cast, 3) {
  for_each_run(work, [](const kernel_job &job, const Run &run) {
    Watch watch;
    for (int64_t item = run.begin; item < run.end; item++) {
      const Unit unit = unit_of(job, item);
      if (!unit.bytes) continue;
      const Values values(job, unit);
      values.show(watch);
      store_bytes(job.out, unit.start / 2, unit.bytes,
                  encode<true>(values, load_given_scale(job, unit.tile)));
    }
    watch.report(job);
  });
}

KERNEL_KERNEL(fp4_dequantize, 3) {
  for_each_run(work, [](const kernel_job &job, const Run &run) {
    const fp8_fp4_rule rule = {job.tiling.global != nullptr, false, 0,
                               value_or(job.tiling.global, 1)};
    for (int64_t item = run.begin; item < run.end; item++) {
      const Unit unit = unit_of(job, item);
      if (!unit.bytes) continue;
      const uint2 codes = load_bytes(job.x, unit.start / 2, unit.bytes);
      const float inverse = job.scale_dtype == FP8D_F32
                                ? load_given_scale(job, unit.tile)
                                : fp8_fp4_inverse(rule, load_scale_byte(job, unit.tile));
      KERNEL_UNROLL
      for (int k = 0; k < unit_packs; k++) {
        const uint32_t word = k ? codes.y : codes.x;
        store_floats(
            job.out, job.out_dtype, unit.index(k), mask_of(unit, k),
            floats_from([&](int i) { return fp8_decode_e2m1(word >> (4 * i)) * inverse; }));
      }
    }
  });
}
