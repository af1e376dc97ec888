/* Sums in two stages. First a block sums each chunk of a grain, in an order fixed by the index
 * within the chunk. Then one block per job adds up each grain's chunks, and adds the grains to the
 * output one after another. So neither cuts, nor other jobs, nor alignment change a bit. */
#include "cuda/kernels/aligned.cuh"
#include "cuda/kernels/codes.cuh"
#include "cuda/kernels/fp4.cuh"
#include "cuda/kernels/watch.cuh"

namespace {

enum Field { sum_squares, error_squares, max_error, clipped, flushed, nonfinite };
static_assert(nonfinite + 1 == KERNEL_STATS_SUMS &&
                  offsetof(fp8d_stats, max_error) == 8 * max_error,
              "the fields of fp8d_stats");

struct ByField {
  int field;
  KERNEL_DEVICE double operator()(double a, double b) const {
    return field == max_error ? Larger()(a, b) : a + b;
  }
};

/* Calls `add(begin, end, sums)` for the elements of every chunk, and stores each chunk's sums. */
template <int fields, class Add>
KERNEL_DEVICE void sum_chunks(const kernel_work &work, const kernel_job &job, const Run &run,
                              Add add) {
  for (int64_t item = run.begin; item < run.end;) {
    /* Worked out for each grain, which is cheaper than the registers to keep them. */
    const kernel_grains grains = kernel_grains_of(&job);
    const int64_t grain = grains.first + item / grains.chunks;
    int64_t chunk = item % grains.chunks;
    const int64_t start = fp8_max(kernel_grain_start(&grains, grain) - job.first, 0);
    const int64_t stop = fp8_min(kernel_grain_start(&grains, grain + 1) - job.first, job.count);
    for (; chunk < grains.chunks && item < run.end; chunk++, item++) {
      const int64_t begin = start + chunk * grains.chunk;
      const int64_t end = fp8_min(begin + grains.chunk, stop);
      double sums[fields] = {};
      add(begin, end, sums);
      double *partials = work.partials + (run.base + item - work.begin) * fields;
      KERNEL_UNROLL
      for (int field = 0; field < fields; field++) {
        const double all = team_reduce(sums[field], KERNEL_THREADS, ByField{field});
        if (thread_index() == 0) *global(partials + field) = all;
      }
    }
  }
}

/* The grains must be added one after another, so that chain of additions is the least time that
 * the second stage can take. The first warp does nothing else: while it adds one round of grains,
 * each thread of the other warps gathers a grain of the next. */
constexpr int round_grains = KERNEL_THREADS - warp_lanes;

template <int fields> struct GrainSums { double at[2][fields][round_grains]; };

/* Adds up a grain's chunks, which lie `fields` apart. All loads of a batch are in flight at once.
 */
template <int fields>
KERNEL_DEVICE double grain_sum(const double *partials, int64_t chunks, ByField add) {
  constexpr int batch = FP8_GRAIN / KERNEL_CHUNK;
  double sum = 0;
  KERNEL_ROLLED
  for (int64_t left = chunks; left > 0; left -= batch, partials += (int64_t)batch * fields) {
    double parts[batch];
    KERNEL_UNROLL
    for (int i = 0; i < batch; i++)
      parts[i] = i < left ? *global(partials + (int64_t)i * fields) : 0;
    KERNEL_UNROLL
    for (const double part : parts) sum = add(sum, part);
  }
  return sum;
}

template <int fields>
KERNEL_DEVICE void add_run(const kernel_work &work, const kernel_job &job, const Run &run) {
  KERNEL_SHARED(GrainSums<fields>, grains);
  const int64_t chunks = kernel_grains_of(&job).chunks;
  const int64_t count = (run.end - run.begin) / chunks;
  const double *partials = work.partials + (run.base + run.begin - work.begin) * fields;
  const int own = thread_index(); /* the first threads each add a field */
  const int gathered = own - warp_lanes;
  double total = own < fields ? *global(job.tiling.sums + own) : 0;
  for (int64_t first = 0, turn = 0; first < count; first += round_grains, turn ^= 1) {
    const int round = (int)fp8_min(count - first, round_grains);
    auto &sums = grains.at[turn];
    /* Past the last grain are zeros, so the additions go in whole batches. */
    KERNEL_ROLLED
    for (int field = 0; gathered >= 0 && field < fields; field++)
      sums[field][gathered] =
          gathered < round
              ? grain_sum<fields>(partials + (first + gathered) * chunks * fields + field, chunks,
                                  {field})
              : 0;
    __syncthreads();
    KERNEL_ROLLED
    for (int batch = 0; own < fields && batch < round; batch += warp_lanes) {
      KERNEL_UNROLL
      for (int i = 0; i < warp_lanes; i++)
        total = ByField{fields == 1 ? 0 : own}(total, sums[own][batch + i]);
    }
  }
  if (own < fields) *global(job.tiling.sums + own) = total;
}

/* Here a block's share counts jobs, not items. */
template <int fields> KERNEL_DEVICE void add_grains(const kernel_work &work) {
  const int64_t first = entry_holding(work, work.begin) + blockIdx.x * work.share;
  const int64_t last = fp8_min(first + work.share - 1, entry_holding(work, work.end - 1));
  for (int64_t entry = first; entry <= last; entry++)
    visit(run_of(work, (uint32_t)entry, work.begin, work.end),
          [&](const kernel_job &job, const Run &run) { add_run<fields>(work, job, run); });
}

/* `stored` is the multiplier, or its inverse if the job derived it. The inverse of that is the
 * multiplier exactly wherever a derived scale can clip, which is for mx. */
KERNEL_DEVICE void tally(const kernel_job &job, float x, float code, float stored, double *sums) {
  const fp8_format format = fp8_format_of((fp8d_dtype)job.out_dtype);
  const float inverse = 1.0F / stored;
  const float scale = job.derives ? fminf(inverse, FLT_MAX) : stored;
  const float back = code * (job.derives ? stored : inverse);
  if (!fp8_is_finite(x) || !fp8_is_finite(back)) {
    sums[nonfinite]++;
    return;
  }
  const double error = fabsf(x - back);
  sums[sum_squares] += (double)x * x;
  sums[error_squares] += error * error;
  sums[max_error] = Larger()(sums[max_error], error);
  if (fp8_round_magnitude(fp8_bits(x * scale) & FP8_F32_ABS, format) > format.max_code)
    sums[clipped]++;
  if (x != 0 && code == 0) sums[flushed]++;
}

KERNEL_DEVICE void tally_pack(const kernel_job &job, int64_t index, uint32_t mask, double *sums) {
  const RawPack raw = load_raw(job.x, job.x_dtype, index, mask);
  const uint2 bytes = load_bytes(job.out, index, mask);
  const PackScales scales(job, load_scale(job, 0), index, mask);
  const Floats stored = scales.apply(job, index, mask, floats_from([](int) { return 1.0F; }));
  const Floats values = floats_of(raw, job.x_dtype);
  const Floats codes = decode(bytes, job.out_dtype);
  KERNEL_UNROLL
  for (int i = 0; i < KERNEL_PACK; i++)
    if (mask >> i & 1) tally(job, values.at[i], codes.at[i], stored.at[i], sums);
}

/* Pairs of elements share a tile, and the codes follow from x and the scales. */
KERNEL_DEVICE void tally_fp4_pack(const kernel_job &job, int64_t index, uint32_t mask,
                                  double *sums) {
  const fp8_fp4_rule rule = fp4_rule_of(job);
  Floats values = floats_of(load_raw(job.x, job.x_dtype, index, mask), job.x_dtype);
  fp8d_stats stats = {};
  KERNEL_ROLLED
  for (int i = 0; mask >> i & 1; i += 2) {
    const int64_t tile = job.layout == KERNEL_ONE_TILE ? 0 : locate(job, index + i).tile;
    const uint32_t byte = job.derives ? load_scale_byte(job, tile) : 0;
    const float scale = job.derives ? fp8_fp4_scale(rule, byte) : load_given_scale(job, tile);
    const float inverse = job.derives ? fp8_fp4_inverse(rule, byte) : 1.0F / scale;
    fp8_fp4_tally(values.at[0], scale, inverse, &stats);
    fp8_fp4_tally(values.at[1], scale, inverse, &stats);
    values = shift_in(shift_in(values, 0), 0);
  }
  sums[sum_squares] += stats.sum_squares;
  sums[error_squares] += stats.error_squares;
  sums[max_error] = Larger()(sums[max_error], stats.max_error);
  sums[clipped] += stats.clipped;
  sums[flushed] += stats.flushed;
  sums[nonfinite] += stats.nonfinite;
}

KERNEL_DEVICE void add_pack(const kernel_job &job, Floats values, uint32_t mask, float unscale,
                            double &sum) {
  const bool squares = job.options & FP8D_SQUARES;
  if (job.scale) values = masked(times(values, unscale), mask);
  KERNEL_UNROLL
  for (const double value : values.at) sum = fma(value, squares ? value : 1.0, sum);
}

/* This thread's part of the elements [begin, end). */
KERNEL_DEVICE double sum_steps(const kernel_job &job, int64_t begin, int64_t end, float unscale) {
  double sum = 0;
  for (int64_t at = begin; at < end; at += KERNEL_STEP_ELEMENTS) {
    const Step step = flat_step(at, end);
    RawPack raw[KERNEL_DEPTH];
    load_x(job, step, raw);
    KERNEL_UNROLL
    for (int k = 0; k < KERNEL_DEPTH && step.mask(k); k++)
      add_pack(job, floats_of(raw[k], job.x_dtype), step.mask(k), unscale, sum);
  }
  return sum;
}

/* The same additions in the same order, for the aligned case. */
template <int dtype>
KERNEL_DEVICE double sum_wide_steps(const kernel_job &job, int64_t begin, int64_t end,
                                    float unscale) {
  double sum = 0;
  for (int64_t at = begin; at < end; at += KERNEL_WIDE_STEP_ELEMENTS) {
    const AlignedPacks packs = wide_step(at, end);
    uint4 raw[KERNEL_WIDE_DEPTH];
    packs.load(job.x, raw);
    KERNEL_UNROLL
    for (int k = 0; k < KERNEL_WIDE_DEPTH; k++)
      if (packs.has(k)) add_pack(job, floats_of({raw[k], {}}, dtype), whole_pack, unscale, sum);
  }
  return sum;
}

} // namespace

KERNEL_KERNEL(sum, 3) {
  for_each_run(work, [&](const kernel_job &job, const Run &run) {
    const float unscale = value_or((const float *)job.scale, 1);
    sum_chunks<1>(work, job, run, [&](int64_t begin, int64_t end, double *sum) {
      const bool is_aligned = (uintptr_t)job.x % 16 == 0 && (begin | end) % KERNEL_PACK == 0;
      if (is_aligned && job.x_dtype == FP8D_BF16)
        *sum = sum_wide_steps<FP8D_BF16>(job, begin, end, unscale);
      else if (is_aligned && job.x_dtype == FP8D_F16)
        *sum = sum_wide_steps<FP8D_F16>(job, begin, end, unscale);
      else
        *sum = sum_steps(job, begin, end, unscale);
      /* In f64, finite values cannot add up to anything else. */
      if (job.flag && !(fabs(*sum) <= DBL_MAX)) atomicExch(global(job.flag), 1);
    });
  });
}

/* Compares x with the codes and scales that an earlier pass wrote. */
KERNEL_KERNEL(stats, 2) {
  for_each_run(work, [&](const kernel_job &job, const Run &run) {
    sum_chunks<KERNEL_STATS_SUMS>(work, job, run, [&](int64_t begin, int64_t end, double *sums) {
      for (int64_t at = begin; at < end; at += KERNEL_STEP_ELEMENTS) {
        const Step step = flat_step(at, end);
        KERNEL_ROLLED
        for (int k = 0; k < KERNEL_DEPTH && step.mask(k); k++) {
          if (job.out_dtype == FP8D_E2M1)
            tally_fp4_pack(job, step.index(k), step.mask(k), sums);
          else
            tally_pack(job, step.index(k), step.mask(k), sums);
        }
      }
    });
  });
}

KERNEL_KERNEL(add_sums, 3) { add_grains<1>(work); }
KERNEL_KERNEL(add_stats, 3) { add_grains<KERNEL_STATS_SUMS>(work); }

KERNEL_KERNEL(finish_sums, 3) {
  for_each_run(work, [](const kernel_job &job, const Run &) {
    const kernel_finish &finish = job.finish;
    const auto result = [&](double sum, double count) {
      return (float)(finish.counts ? sum / count : sqrt(sum));
    };
    double all = 0;
    double elements = 0;
    for (int64_t i = thread_index(); i < job.count; i += KERNEL_THREADS) {
      const double sum = *global((const double *)job.x + i);
      const double count = finish.counts ? (double)*global(finish.counts + i) : 0;
      if (finish.each) *global(finish.each + i) = result(sum, count);
      all += sum;
      elements += count;
    }
    all = team_reduce(all, KERNEL_THREADS, Plus());
    elements = team_reduce(elements, KERNEL_THREADS, Plus());
    if (thread_index() != 0) return;
    const float total = result(all, elements);
    if (finish.total) *global(finish.total) = total;
    if (finish.sum) *global(finish.sum) = all;
    if (job.flag && !finish.counts && !fp8_is_finite(total)) atomicExch(global(job.flag), 1);
  });
}
