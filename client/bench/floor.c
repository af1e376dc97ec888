#include "client/bench/floor.h"

#include <stdlib.h>

#include "cpu/cpu.h"
#include "cpu/pool.h"

struct fp8_floor {
  fp8_pool *pool;
  fp8_floor_loop *loop;
  int pieces;
  const fp8_pass *pass;
  int way;
};

fp8d_status fp8_floor_open(int threads, fp8_floor **floor, fp8d_error *error) {
  fp8_cpu_tuning tuning;
  FP8_TRY(fp8_cpu_tune(threads, &tuning, error));
  fp8_floor *made = malloc(sizeof *made);
  fp8_pool *pool = made ? fp8_pool_new(tuning.threads) : NULL;
  if (!pool) {
    free(made);
    return fp8_fail_memory(error);
  }
  *made = (fp8_floor){.pool = pool, .loop = fp8_floor_loop_scalar, .pieces = 16 * tuning.threads};
#if defined(__x86_64__)
  if (strcmp(tuning.tier, "avx2") == 0) made->loop = fp8_floor_loop_avx2;
  if (strcmp(tuning.tier, "avx512") == 0) made->loop = fp8_floor_loop_avx512;
#endif
  *floor = made;
  return FP8D_OK;
}

void fp8_floor_close(fp8_floor *floor) {
  if (floor) fp8_pool_free(floor->pool);
  free(floor);
}

static void run_piece(void *context, int piece) {
  const fp8_floor *floor = context;
  const int64_t steps = floor->pass->count / FP8_FLOOR_STEP;
  floor->loop(floor->pass, floor->way, steps * piece / floor->pieces * FP8_FLOOR_STEP,
              steps * (piece + 1) / floor->pieces * FP8_FLOOR_STEP);
}

void fp8_floor_run(fp8_floor *floor, const fp8_pass *pass, int way) {
  floor->pass = pass;
  floor->way = way;
  fp8_pool_run(floor->pool, floor->pieces, run_piece, floor);
}
