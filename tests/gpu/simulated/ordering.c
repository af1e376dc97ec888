/* What ordered calls ask of the runtime, and that the simulator sees it when they go wrong. */
#include "tests/gpu/runtime/ordered_support.h"
#include "tests/gpu/simulated/scenarios.h"
#include "tests/simulator/runtime/runtime.h"

static cudaStream_t stream;
static float *x, *total;

static fp8d_status queue_norm(cudaStream_t on) {
  return QUEUE(on, OP(L2NORM, .x = LIST(DEVICE(F32, x, 1), DEVICE(F32, x + 1, 1)),
                      .total = LIST(DEVICE(F32, total, 1))));
}

/* With the GPU open. */
static void start(void) {
  test_client = gpu_connect("embedded", "auto");
  stream = gpu_new_stream();
  x = COPY_OF(float, 3, 4);
  total = COPY_OF(float, 0);
  ASSERT_OK(QUEUE(stream, OP(ZERO, .x = LIST(DEVICE(F32, total, 1)))));
}

static void stop(void) {
  ASSERT_CUDA(cudaStreamSynchronize(stream));
  test_disconnect();
  cuda_free(x);
  cuda_free(total);
  ASSERT_CUDA(cudaStreamDestroy(stream));
  ck_assert_int_eq(sim_read_counts().live, 0);
}

START_TEST(a_small_quantize_takes_six_calls_at_most_and_no_wait) {
  start();
  const fp8d_tile tiles[] = {FP8D_TILE_TENSOR, FP8D_TILE_ROW};
  uint8_t *codes = COPY_OF(uint8_t, 0, 0);
  const fp8d_op op =
      OP(QUANTIZE, .x = LIST(DEVICE(F32, x, 1, 2)), .tile = tiles[_i],
         .out = LIST(DEVICE(E4M3FN, codes, 1, 2)), .scale_inv = LIST(DEVICE(F32, total, 1, 1)));
  sim_hold_stream(stream, true);
  const sim_counts before = sim_read_counts();
  ASSERT_OK(QUEUE(stream, op));
  const sim_counts after = sim_read_counts();
  sim_hold_stream(stream, false);
  ck_assert_int_le(after.traced - before.traced, 6);
  ck_assert_int_eq(after.host_waits, before.host_waits);
  ck_assert_int_eq(after.launches - before.launches, 1);
  ck_assert_float_eq(gpu_float_after(stream, total), 1.0F / 112);
  cuda_free(codes);
  stop();
}
END_TEST

START_TEST(a_plan_uploads_its_table_again_only_for_new_scalars) {
  start();
  const fp8d_list both = LIST(DEVICE(F32, x, 1), DEVICE(F32, x + 1, 1));
  fp8d_plan *plan;
  ASSERT_OK(fp8d_plan_create(test_client, &OP(SCALE, .x = both, .out = both, .factor = 2), 1, &plan,
                             &test_error));
  const int64_t launches[] = {2, 1, 2, 1};
  for (int run = 0; run < 4; run++) {
    if (run == 2) ASSERT_OK(fp8d_plan_set(plan, 0, "factor", 5, &test_error));
    const sim_counts before = sim_read_counts();
    ASSERT_OK(fp8d_plan_run(plan, ORDERED(stream), &test_error));
    const sim_counts after = sim_read_counts();
    ck_assert_int_eq(after.launches - before.launches, launches[run]);
    if (run)
      ck_assert(after.allocations == before.allocations && after.host_waits == before.host_waits);
  }
  fp8d_plan_free(plan); /* while its kernels may still be queued */
  ck_assert_float_eq(gpu_float_after(stream, x + 1), 400);
  stop();
}
END_TEST

/* Two streams cast by one slot, with an update in between, and the host then reads the scale. */
static bool recipe_is_used_in_order(int dropped_wait) {
  start();
  ASSERT_OK(RUN(RECIPE_CREATE, .recipe = "r", .slots = 1, .history = 2));
  cudaStream_t other = gpu_new_stream();
  uint8_t *codes = COPY_OF(uint8_t, 0);
  const fp8d_list out = LIST(DEVICE(E4M3FN, codes, 1)), scale = LIST(DEVICE(F32, total, 1));
  bool is_right = true;
  for (uint64_t seed = 0; seed < 8; seed++) {
    sim_seed(seed);
    ASSERT_OK(RUN(RECIPE_RESET, .recipe = "r"));
    ASSERT_OK(QUEUE(stream, OP(QUANTIZE, .x = LIST(DEVICE(F32, x + 1, 1)), .out = out,
                               .scale_out = scale, .recipe = "r")));
    if (dropped_wait) sim_drop_waits(1, 1);
    sim_forbid_host_waits(true);
    ASSERT_OK(QUEUE(other, OP(RECIPE_UPDATE, .recipe = "r")));
    sim_forbid_host_waits(false);
    sim_drop_waits(0, 0);
    float earned = 0;
    ASSERT_OK(RUN(COPY, .x = LIST(PART("r", SCALE)), .out = LIST(HOST(F32, &earned, 1))));
    is_right &= earned == 112;
  }
  return is_right;
}

START_TEST(resident_state_is_used_in_order_from_any_stream) {
  ck_assert(gpu_survives(recipe_is_used_in_order, false));
  ck_assert(!gpu_survives(recipe_is_used_in_order, true));
}
END_TEST

static bool runs_without_a_host_wait(int ordered) {
  start();
  sim_forbid_host_waits(true);
  if (ordered) return queue_norm(stream) == FP8D_OK;
  return RUN(L2NORM, .x = LIST(DEVICE(F32, x, 2)), .total = LIST(DEVICE(F32, total, 1))) == FP8D_OK;
}

START_TEST(a_host_wait_is_caught) {
  ck_assert(gpu_survives(runs_without_a_host_wait, true));
  ck_assert(!gpu_survives(runs_without_a_host_wait, false));
}
END_TEST

/* A value goes to the device in a graph, and its place on the host is then used for another. */
START_TEST(a_stale_table_in_a_replay_is_caught) {
  start();
  float *table;
  ASSERT_CUDA(cudaHostAlloc((void **)&table, sizeof *table, cudaHostAllocDefault));
  *table = 1;
  ASSERT_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  ASSERT_CUDA(cudaMemcpyAsync(x, table, sizeof *table, cudaMemcpyDefault, stream));
  ASSERT_OK(
      QUEUE(stream, OP(COPY, .x = LIST(HOST(F32, table, 1)), .out = LIST(DEVICE(F32, x + 1, 1)))));
  cudaGraphExec_t graph = gpu_end_capture(stream);
  *table = 2;
  ASSERT_CUDA(cudaGraphLaunch(graph, stream));
  ck_assert_float_eq(gpu_float_after(stream, x), 2);
  ck_assert_float_eq(gpu_float_after(stream, x + 1), 1);
  ASSERT_CUDA(cudaGraphExecDestroy(graph));
  ASSERT_CUDA(cudaFreeHost(table));
  stop();
}
END_TEST

static fp8d_status queue_norm_as_plan(cudaStream_t on) {
  fp8d_plan *plan;
  ASSERT_OK(fp8d_plan_create(test_client,
                             &OP(L2NORM, .x = LIST(DEVICE(F32, x, 1), DEVICE(F32, x + 1, 1)),
                                 .total = LIST(DEVICE(F32, total, 1))),
                             1, &plan, &test_error));
  const fp8d_status status = fp8d_plan_run(plan, ORDERED(on), &test_error);
  fp8d_plan_free(plan);
  return status;
}

START_TEST(an_ordered_call_survives_each_call_failing) {
  start();
  int errors = 0;
  for (int64_t nth = 1, has_failed = true; has_failed; nth++) {
    gpu_copy_after(stream, total, &(float){0}, sizeof(float));
    sim_fail_call(nth, cudaErrorInvalidValue);
    const fp8d_status status = (_i ? queue_norm_as_plan : queue_norm)(stream);
    has_failed = sim_failed_call() != NULL;
    sim_fail_call(-1, cudaSuccess);
    errors += status != FP8D_OK;
    ck_assert(has_failed || status == FP8D_OK);
    if (status) ASSERT_OK(queue_norm(stream));
    ck_assert_float_eq(gpu_float_after(stream, total), 5);
  }
  ck_assert_int_gt(errors, 4);
  stop();
}
END_TEST

START_TEST(a_fault_fails_the_ordered_calls_that_follow) {
  start();
  ASSERT_CUDA(cudaStreamSynchronize(stream));
  sim_hold_stream(stream, true);
  sim_poison();
  ASSERT_OK(queue_norm(stream));
  sim_hold_stream(stream, false);
  ck_assert_int_eq(cudaStreamSynchronize(stream), cudaErrorIllegalAddress);
  ASSERT_FAILS(queue_norm(stream), FP8D_DEVICE_FAULT, "faulted");
  test_disconnect();
}
END_TEST

TEST_CASES(ordering) {
  tcase_add_loop_test(cases, a_small_quantize_takes_six_calls_at_most_and_no_wait, 0, 2);
  tcase_add_test(cases, a_plan_uploads_its_table_again_only_for_new_scalars);
  tcase_add_test(cases, resident_state_is_used_in_order_from_any_stream);
  tcase_add_test(cases, a_host_wait_is_caught);
  tcase_add_test(cases, a_stale_table_in_a_replay_is_caught);
  tcase_add_loop_test(cases, an_ordered_call_survives_each_call_failing, 0, 2);
  tcase_add_test(cases, a_fault_fails_the_ordered_calls_that_follow);
}
