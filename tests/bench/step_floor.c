/* The floor of a clipped step on bf16 parameters, for bench_adamw.py. */
#include "conformance/bench/floor.h"

/* Reads the gradients for their norm; then reads them again, and rewrites the parameters, their
 * remainders and both moments. `arrays` has those five. The threads stay from call to call. */
FP8D_API bool fp8_step_floor(int threads, int way, char *const *arrays, int64_t count,
                             int moment_bytes);

bool fp8_step_floor(int threads, int way, char *const *arrays, int64_t count, int moment_bytes) {
  static bench_floor *floor;
  if (!floor && bench_floor_open(threads, &floor, NULL) != FP8D_OK) return false;
  bench_pass pass = {.read = {arrays[0], 2}, .count = count};
  bench_floor_run(floor, &pass, bench_floor_way(way));
  for (int i = 0; i < 4; i++)
    pass.updated[i] = (struct bench_array){arrays[i + 1], i < 2 ? 2 : moment_bytes};
  bench_floor_run(floor, &pass, bench_floor_way(way));
  return true;
}
