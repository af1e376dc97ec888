/* Scales between their rows and the order of core/swizzle.h. */
#include "core/swizzle.h"
#include "cuda/kernels/block.cuh"

/* Neighbouring threads take neighbouring words of the swizzled side, padding included. */
KERNEL_KERNEL(swizzle, 4) {
  for_each_run(work, [](const kernel_job &job, const Run &run) {
    const kernel_swizzling &s = job.swizzling;
    const int64_t across = fp8_ceil_div(s.cols, FP8_SWIZZLE_COLS);
    const int64_t down = fp8_ceil_div(s.rows * s.repeat, FP8_SWIZZLE_ROWS);
    const int64_t blocks = job.count / (s.rows * s.cols) * down * across;
    for (int64_t item = run.begin; item < run.end; item++) {
      const int64_t word = item * KERNEL_THREADS + thread_index();
      const int64_t block = word / FP8_SWIZZLE_ROWS, band = block / across;
      if (block >= blocks) return;
      const int64_t row = band % down * FP8_SWIZZLE_ROWS + word % 4 * 32 + word / 4 % 32;
      const int64_t col = (block - band * across) * FP8_SWIZZLE_COLS;
      const int64_t first = (band / down * s.rows + row / s.repeat) * s.cols + col;
      const int64_t held = row < s.rows * s.repeat ? s.cols - col : 0;
      auto *plain = (uint8_t *)job.x;
      uint8_t *swizzled = (uint8_t *)job.out + word * FP8_SWIZZLE_COLS;
      KERNEL_UNROLL
      for (int i = 0; i < FP8_SWIZZLE_COLS; i++) {
        if (!s.is_undone)
          *global(swizzled + i) = i < held ? *global(plain + first + i) : 0;
        else if (i < held && row % s.repeat == 0)
          *global(plain + first + i) = *global(swizzled + i);
      }
    }
  });
}
