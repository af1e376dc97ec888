/* Wherever operands lie, and however they are cut into staging buffers, the bytes are the same. */
#include "tests/gpu/workload.h"

START_TEST(every_home_gives_the_same_bytes) {
  fp8_backend *backend = gpu_open();
  workload *work = workload_new(_i, backend);
  for (workload_home home = HOME_HOST; home < HOME_COUNT; home++)
    workload_assert_right(work, home, backend);
  workload_free(work);
  backend->methods->close(backend);
}
END_TEST

TEST_CASES(staging) {
  if (gpu_present("staging"))
    tcase_add_loop_test(cases, every_home_gives_the_same_bytes, 0, WORKLOAD_COUNT);
}
