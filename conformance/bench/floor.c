#include "conformance/bench/floor.h"

#include <stdlib.h>

#include "cpu/cpu.h"
#include "cpu/pool.h"

struct bench_floor {
  cpu_pool *pool;
  bench_floor_loop *loop;
  int threads, pieces;
  const bench_pass *pass;
  bench_way way;
};

bench_way bench_floor_way(int number) {
  static const int aheads[] = {0, 1024, 4096, 8192};
  return (bench_way){number % 2, aheads[number / 2 % 4], 1 << number / 8};
}

fp8d_status bench_floor_open(int threads, bench_floor **floor, fp8d_error *error) {
  cpu_tuning tuning;
  FP8_TRY(cpu_tune(threads, &tuning, error));
  bench_floor *made = malloc(sizeof *made);
  cpu_pool *pool = made ? cpu_pool_new(tuning.threads) : NULL;
  if (!pool) {
    free(made);
    return fp8_fail_memory(error);
  }
  *made = (bench_floor){.pool = pool, .loop = bench_floor_loop_scalar, .threads = tuning.threads};
#if defined(__x86_64__)
  if (strcmp(tuning.tier, "avx2") == 0) made->loop = bench_floor_loop_avx2;
  if (strcmp(tuning.tier, "avx512") == 0) made->loop = bench_floor_loop_avx512;
#endif
  *floor = made;
  return FP8D_OK;
}

void bench_floor_close(bench_floor *floor) {
  if (floor) cpu_pool_free(floor->pool);
  free(floor);
}

static void run_piece(void *context, int piece) {
  const bench_floor *floor = context;
  const int64_t steps = floor->pass->count / BENCH_FLOOR_STEP;
  floor->loop(floor->pass, floor->way, steps * piece / floor->pieces * BENCH_FLOOR_STEP,
              steps * (piece + 1) / floor->pieces * BENCH_FLOOR_STEP);
}

void bench_floor_run(bench_floor *floor, const bench_pass *pass, bench_way way) {
  floor->pass = pass;
  floor->way = way;
  /* Enough that threads end together, but none too small to repay its handing over. */
  floor->pieces =
      floor->threads == 1 ? 1 : (int)fp8_min(16 * floor->threads, (pass->count >> 16) + 1);
  cpu_pool_run(floor->pool, floor->pieces, run_piece, floor);
}
