/* Sums in two stages. First a block sums each chunk of a grain, in an order fixed by the index
 * within the chunk. Then one block per job adds up each grain's chunks, and adds the grains to the
 * output one after another. So neither cuts, nor other jobs, nor alignment change a bit. */
#include "cuda/kernels/codes.cuh"
#include "cuda/kernels/tiles.cuh"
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

/* Calls `add(step, sums)` for every step of every chunk, and stores each chunk's sums. */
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
      for (int64_t at = begin; at < end; at += KERNEL_STEP_ELEMENTS) add(flat_step(at, end), sums);
      double *partials = work.partials + (run.base + item - work.begin) * fields;
      KERNEL_UNROLL
      for (int field = 0; field < fields; field++) {
        const double all = team_reduce(sums[field], KERNEL_THREADS, ByField{field});
        if (thread_index() == 0) *global(partials + field) = all;
      }
    }
  }
}

template <int fields> struct GrainSums {
  double at[2][KERNEL_THREADS][fields]; /* one round is added while the next is gathered */
};

template <int fields>
KERNEL_DEVICE void add_run(const kernel_work &work, const kernel_job &job, const Run &run) {
  KERNEL_SHARED(GrainSums<fields>, grains);
  const int64_t chunks = kernel_grains_of(&job).chunks;
  const int64_t count = (run.end - run.begin) / chunks;
  const double *partials = global(work.partials + (run.base + run.begin - work.begin) * fields);
  const int own = thread_index(); /* a grain of each round, and for the first threads a field */
  double total = own < fields ? *global(job.tiling.sums + own) : 0;
  for (int64_t first = 0; first < count; first += KERNEL_THREADS) {
    const int round = (int)fp8_min(count - first, KERNEL_THREADS);
    auto &sums = grains.at[first / KERNEL_THREADS % 2];
    for (int field = 0; own < round && field < fields; field++) {
      double sum = 0;
      for (int64_t chunk = 0; chunk < chunks; chunk++)
        sum = ByField{field}(sum, partials[((first + own) * chunks + chunk) * fields + field]);
      sums[own][field] = sum;
    }
    __syncthreads();
    for (int grain = 0; own < fields && grain < round; grain++)
      total = ByField{fields == 1 ? 0 : own}(total, sums[grain][own]);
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

} // namespace

KERNEL_KERNEL(sum, 3) {
  for_each_run(work, [&](const kernel_job &job, const Run &run) {
    const float unscale = value_or((const float *)job.scale, 1);
    const bool squares = job.options & FP8D_SQUARES;
    sum_chunks<1>(work, job, run, [&](const Step &step, double *sum) {
      RawPack raw[KERNEL_DEPTH];
      load_x(job, step, raw);
      KERNEL_UNROLL
      for (int k = 0; k < KERNEL_DEPTH && step.mask(k); k++) {
        Floats values = floats_of(raw[k], job.x_dtype);
        if (job.scale) values = masked(times(values, unscale), step.mask(k));
        KERNEL_UNROLL
        for (const double value : values.at) *sum = fma(value, squares ? value : 1.0, *sum);
      }
      /* In f64, finite values cannot add up to anything else. */
      if (job.flag && !(fabs(*sum) <= DBL_MAX)) atomicExch(global(job.flag), 1);
    });
  });
}

/* Compares x with the codes and scales that an earlier pass wrote. */
KERNEL_KERNEL(stats, 2) {
  for_each_run(work, [&](const kernel_job &job, const Run &run) {
    sum_chunks<KERNEL_STATS_SUMS>(work, job, run, [&](const Step &step, double *sums) {
      KERNEL_ROLLED
      for (int k = 0; k < KERNEL_DEPTH && step.mask(k); k++)
        tally_pack(job, step.index(k), step.mask(k), sums);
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
