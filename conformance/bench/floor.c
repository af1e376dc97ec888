#include "conformance/bench/floor.h"

#include <stdlib.h>

#include "cpu/cpu.h"
#include "cpu/pool.h"

struct bench_floor {
  cpu_pool *pool;
  bench_floor_loop *loop;
  int pieces;
  const bench_pass *pass;
  int way;
};

fp8d_status bench_floor_open(int threads, bench_floor **floor, fp8d_error *error) {
  cpu_tuning tuning;
  FP8_TRY(cpu_tune(threads, &tuning, error));
  bench_floor *made = malloc(sizeof *made);
  cpu_pool *pool = made ? cpu_pool_new(tuning.threads) : NULL;
  if (!pool) {
    free(made);
    return fp8_fail_memory(error);
  }
  *made =
      (bench_floor){.pool = pool, .loop = bench_floor_loop_scalar, .pieces = 16 * tuning.threads};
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

void bench_floor_run(bench_floor *floor, const bench_pass *pass, int way) {
  floor->pass = pass;
  floor->way = way;
  cpu_pool_run(floor->pool, floor->pieces, run_piece, floor);
}
