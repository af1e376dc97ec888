/* Transposes, alone or with a cast. Each panel is one patch. */
#include "cuda/kernels/codes.cuh"
#include "cuda/kernels/patches.cuh"
#include "cuda/kernels/watch.cuh"

/* Quantizes with given scales to both `out` and `transposed`. */
KERNEL_KERNEL(cast_transpose, 2) {
  for_each_run(work, [](const kernel_job &job, const Run &run) {
    const uint32_t first_scale = load_scale(job, 0);
    Watch watch;
    for (int64_t item = run.begin; item < run.end; item++) {
      const Square square = square_of(job, panel_of(job, item));
      RawPack raw[KERNEL_PACK];
      uint2 codes[KERNEL_PACK];
      load_x(job, square, raw);
      KERNEL_UNROLL
      for (int k = 0; k < KERNEL_PACK; k++) {
        codes[k] = {};
        if (!square.mask(k)) continue;
        const PackScales scales(job, first_scale, square.index(k), square.mask(k));
        const Floats values = floats_of(raw[k], job.x_dtype);
        watch.see(values);
        codes[k] = encode(values, scales.apply(job, square.index(k), square.mask(k), values),
                          watch.all_finite(), job);
        store_bytes(job.out, square.index(k), square.mask(k), codes[k]);
      }
      store_transposed(job, panel_of(job, item), codes);
    }
    watch.report(job);
  });
}

/* Reads `out`, which is what an earlier pass has cast, or else x. */
KERNEL_KERNEL(transpose_bytes, 3) {
  for_each_run(work, [](const kernel_job &job, const Run &run) {
    for (int64_t item = run.begin; item < run.end; item++) {
      const Rectangle patch = panel_of(job, item);
      const Square square = square_of(job, patch);
      uint2 rows[KERNEL_PACK];
      load_codes(job.out, square, rows);
      store_transposed(job, patch, rows);
    }
  });
}

KERNEL_KERNEL(transpose_words, 2) {
  struct Words {
    uint32_t at[KERNEL_WORD_PATCH]
               [KERNEL_WORD_PATCH + 1]; /* padded, so a column meets every bank */
  };
  KERNEL_SHARED(Words, words);
  constexpr int lines = KERNEL_THREADS / KERNEL_WORD_PATCH;
  const int along = thread_index() % KERNEL_WORD_PATCH;
  const int first_line = thread_index() / KERNEL_WORD_PATCH;
  for_each_run(work, [&](const kernel_job &job, const Run &run) {
    for (int64_t item = run.begin; item < run.end; item++) {
      const Rectangle patch = panel_of(job, item);
      const auto exists = [&](int down, int across) {
        return down < patch.rows && across < patch.cols &&
               holds(job, patch.index(job, down, across));
      };
      uint32_t held[KERNEL_WORD_PATCH / lines] = {};
      KERNEL_UNROLL
      for (int k = 0; k < KERNEL_WORD_PATCH / lines; k++)
        if (const int down = first_line + k * lines; exists(down, along))
          held[k] = *global((const uint32_t *)job.x + patch.index(job, down, along));
      KERNEL_UNROLL
      for (int k = 0; k < KERNEL_WORD_PATCH / lines; k++)
        words.at[first_line + k * lines][along] = held[k];
      __syncthreads();
      for (int across = first_line; across < patch.cols; across += lines)
        if (exists(along, across))
          *global((uint32_t *)job.tiling.transposed + patch.transposed_index(job, along, across)) =
              words.at[along][across];
      __syncthreads();
    }
  });
}
