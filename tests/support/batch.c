#include "tests/support/batch.h"

#include "tests/support/daemon.h"

fp8d_client *test_client;

fp8d_status test_run_batch(const fp8d_op *ops, size_t count) {
  return fp8d_run(test_client, ops, count, NULL, &test_error);
}

void test_connect(const char *address) {
  const fp8d_connect_options options = {
      .size = sizeof options, .threads = 2, .device = "cpu", .timeout_ms = TEST_PATIENCE_MS};
  ASSERT_OK(fp8d_connect(address, &options, &test_client, &test_error));
}

void test_disconnect(void) {
  fp8d_close(test_client);
  test_client = NULL;
}

const char *test_report(fp8d_op op) {
  static char *report;
  free(report);
  const fp8d_call_options options = {.size = sizeof options, .report = &report};
  ASSERT_OK(fp8d_run(test_client, &op, 1, &options, &test_error));
  ck_assert_ptr_nonnull(report);
  return report;
}

float *test_floats(uint64_t *seed, int64_t count, float limit) {
  float *values = calloc((size_t)count + 1, sizeof *values);
  ck_assert_ptr_nonnull(values);
  for (int64_t i = 0; i < count; i++)
    values[i] = limit * ((float)(test_random(seed) >> 40) / (1 << 23) - 1);
  return values;
}
