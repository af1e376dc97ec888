/* Device memory that stays open in a daemon between calls: the caller's, and fp8d_alloc's. */
#include <stdlib.h>

#include "client/lib/client.h"
#include "client/lib/local/device_pool.h"
#include "tests/gpu/runtime/ordered_support.h"
#include "tests/simulator/runtime/runtime.h"

static test_daemon server;
static cudaStream_t stream;

static double regions(void) { return test_daemon_metric(&server, "fp8d_regions"); }

static void start(void) {
  GPU_DAEMON(&server, "--device", "cuda:0", "--metrics", "127.0.0.1:0");
  test_client = gpu_connect(server.local, NULL);
  stream = gpu_new_stream();
}

static void stop(void) {
  test_disconnect();
  test_daemon_await_metric(&server, "fp8d_regions", 0);
  test_daemon_stop(&server);
}

static void queue_zeroing(float *x) {
  ASSERT_OK(QUEUE(stream, OP(ZERO, .x = LIST(DEVICE(F32, x, 1)))));
}

static float *allocated(size_t bytes) {
  void *data = NULL;
  ASSERT_OK(fp8d_alloc(test_client, FP8D_DEVICE, bytes, &data, &test_error));
  return data;
}

static bool tidy_after(int64_t ns) {
  client_queue *queue = &test_client->queue;
  client_queue_hold(queue);
  const bool keeps_more = queue->transport->methods->tidy(queue->transport, fp8_now_ns() + ns);
  client_queue_leave(queue);
  return keeps_more;
}

/* The daemon would crash if it touched the old memory. */
START_TEST(an_address_that_is_used_again_is_opened_again) {
  sim_allow_freeing_open_memory();
  start();
  float *first = COPY_OF(float, 1);
  queue_zeroing(first);
  ck_assert_float_eq(gpu_float_after(stream, first), 0);
  client_queue_hold(&test_client->queue); /* so that no tidying comes between */
  cuda_free(first);
  float *second = COPY_OF(float, 1);
  while (second != first) second = COPY_OF(float, 1); /* mmap fills its gaps in turn */
  client_queue_leave(&test_client->queue);
  queue_zeroing(second);
  ck_assert_float_eq(gpu_float_after(stream, second), 0);
  ck_assert_int_eq(sim_read_counts().exports, 2);
  ck_assert_double_eq(regions(), 2); /* with that of the counters */
  stop();
}
END_TEST

START_TEST(unused_memory_is_closed_after_a_while) {
  start();
  float *own = COPY_OF(float, 1);
  queue_zeroing(own);
  fp8d_free(test_client, allocated(64));
  allocated(128);
  ASSERT_CUDA(cudaStreamSynchronize(stream));
  ck_assert(tidy_after(0));
  ck_assert_double_eq(regions(), 4);
  ck_assert(!tidy_after(CLIENT_LINGER_NS));
  ck_assert_double_eq(regions(), 2);
  cuda_free(own);
  stop();
}
END_TEST

START_TEST(only_so_many_allocations_linger) {
  start();
  float *in_use = COPY_OF(float, 1);
  for (int i = 0; i < CLIENT_LINGERING_REGIONS + 8; i++) {
    if (i % 100 == 0) queue_zeroing(in_use);
    queue_zeroing(COPY_OF(float, 1));
  }
  ck_assert_double_eq(regions(), 1 + CLIENT_LINGERING_REGIONS);
  const int64_t exports = sim_read_counts().exports;
  queue_zeroing(in_use);
  ck_assert_int_eq(sim_read_counts().exports, exports);
  stop();
}
END_TEST

START_TEST(only_so_many_bytes_linger) {
  enum { BYTES = 3 << 20 };
  start();
  setenv("FP8D_SIM_MIB", "16", 1);
  for (int i = 0; i < 4; i++) {
    float *x = NULL;
    ASSERT_CUDA(cudaMalloc((void **)&x, BYTES));
    queue_zeroing(x);
  }
  ck_assert_double_eq(regions(), 1 + 2);
  for (int i = 0; i < 4; i++) fp8d_free(test_client, allocated((400 << 10) + 64 * (size_t)i));
  ck_assert_double_eq(regions(), 1 + 2 + 2);
  stop();
}
END_TEST

START_TEST(a_freed_block_is_reused_once_its_kernels_have_run) {
  start();
  float *first = allocated(64);
  sim_hold_stream(stream, true);
  ASSERT_OK(QUEUE(
      stream, OP(COPY, .x = LIST(HOST(F32, &(float){7}, 1)), .out = LIST(DEVICE(F32, first, 1)))));
  fp8d_free(test_client, first);
  ck_assert_ptr_ne(allocated(64), first);

  sim_hold_stream(stream, false);
  ck_assert_float_eq(gpu_float_after(stream, first), 7);
  const sim_counts before = sim_read_counts();
  for (int i = 0; i < 3; i++) {
    ck_assert_ptr_eq(allocated(64), first);
    ck_assert_float_eq(gpu_float_after(stream, first), 0);
    fp8d_free(test_client, first);
  }
  ck_assert_int_eq(sim_read_counts().allocations, before.allocations);
  ck_assert_int_eq(sim_read_counts().exports, before.exports);

  sim_limit_free_memory(64);
  allocated(128); /* in the room of the idle block */
  stop();
}
END_TEST

TEST_CASES(lingering) {
  tcase_add_test(cases, an_address_that_is_used_again_is_opened_again);
  tcase_add_test(cases, unused_memory_is_closed_after_a_while);
  tcase_add_test(cases, only_so_many_allocations_linger);
  tcase_add_test(cases, only_so_many_bytes_linger);
  tcase_add_test(cases, a_freed_block_is_reused_once_its_kernels_have_run);
}
