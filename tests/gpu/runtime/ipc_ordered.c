/* Ordered calls through the local socket. They join the cases of ../ipc.c. */
#include "tests/gpu/runtime/ordered_support.h"
#ifdef SIMULATED_GPU
#include "tests/simulator/runtime/runtime.h"
#endif

enum { ALLOCATION = 2 << 20 };

static test_daemon server;
static cudaStream_t stream;

static void start_server(void) {
  GPU_DAEMON(&server, "--device", "cuda:0", "--metrics", "127.0.0.1:0");
}

static void start(void) {
  start_server();
  test_client = gpu_connect(server.local, NULL);
  stream = gpu_new_stream();
}

static void stop(void) {
  test_disconnect();
  test_daemon_await_metric(&server, "fp8d_regions", 0);
  test_daemon_stop(&server);
}

static fp8d_status multiply(cudaStream_t on, float *x, float factor) {
  return QUEUE(on, OP(SCALE, .x = LIST(DEVICE(F32, x, 1)), .out = LIST(DEVICE(F32, x, 1)),
                      .factor = factor));
}

static fp8d_status finish(fp8d_status status) {
  ASSERT_CUDA(cudaStreamSynchronize(stream));
  return status;
}

static fp8d_status run_directly(void *client, const fp8d_op *ops, size_t count, fp8d_error *error) {
  return finish(fp8d_run(client, ops, count, ORDERED(stream), error));
}

static fp8d_status run_as_plan(void *client, const fp8d_op *ops, size_t count, fp8d_error *error) {
  fp8d_plan *plan;
  FP8_TRY(fp8d_plan_create(client, ops, count, &plan, error));
  const fp8d_status status = fp8d_plan_run(plan, ORDERED(stream), error);
  fp8d_plan_free(plan);
  return finish(status);
}

static fp8d_status alloc_shared(void *client, size_t bytes, void **data, fp8d_error *error) {
  return fp8d_alloc(client, FP8D_DEVICE, bytes, data, error);
}

static void free_shared(void *client, void *data) { fp8d_free(client, data); }

START_TEST(ordered_calls_through_a_daemon_conform) {
  start();
  conf_target target = gpu_device_target(test_client);
  target.run = _i ? run_as_plan : run_directly;
  target.alloc = alloc_shared;
  target.free = free_shared;
  gpu_assert_target_conforms(target, NULL, _i, test_full() ? 2 : 32);
  ck_assert_int_gt(gpu_ordered_batches(), 20);
  stop();
}
END_TEST

/* Each call reads what the caller's stream wrote, and the stream then reads the call's result. */
START_TEST(calls_and_the_callers_own_work_alternate_on_two_streams) {
  enum { CALLS = 300 };
  start();
  const cudaStream_t streams[] = {stream, gpu_new_stream()};
  float *values[] = {COPY_OF(float, 1, 0), COPY_OF(float, 3, 0)};
  for (int i = 0; i < CALLS; i++) {
    float *own = values[i % 2];
    ASSERT_CUDA(cudaMemcpyAsync(own + 1, own, sizeof *own, cudaMemcpyDefault, streams[i % 2]));
    ASSERT_OK(multiply(streams[i % 2], own + 1, i % 4 < 2 ? 2 : 1));
    ASSERT_CUDA(cudaMemcpyAsync(own, own + 1, sizeof *own, cudaMemcpyDefault, streams[i % 2]));
  }
  ck_assert_float_eq(gpu_float_after(streams[0], values[0]), 0x1p75F);
  ck_assert_float_eq(gpu_float_after(streams[1], values[1]), 3 * 0x1p75F);
  ck_assert_int_eq(gpu_ordered_batches(), CALLS);
  ck_assert_double_eq(test_daemon_metric(&server, "fp8d_ordered_total"), CALLS);
  stop();
}
END_TEST

static double shared_bytes(void) { return test_daemon_metric(&server, "fp8d_shared_bytes"); }

/* What NVIDIA leaves undefined, and the manual relies on. */
START_TEST(memory_may_be_freed_while_it_lingers_in_the_daemon) {
#ifdef SIMULATED_GPU
  sim_allow_freeing_open_memory();
#endif
  start();
  ASSERT_OK(multiply(stream, COPY_OF(float, 1), 2));
  const double before = shared_bytes();
  for (int round = 1; round <= 4; round++) {
    float *x = NULL;
    ASSERT_CUDA(cudaMalloc((void **)&x, ALLOCATION));
    gpu_copy_after(stream, x, &(float){(float)round}, sizeof *x);
    ASSERT_OK(multiply(stream, x, 2));
    ck_assert_float_eq(gpu_float_after(stream, x), 2.0F * (float)round);
    ck_assert_double_ge(shared_bytes(), before + ALLOCATION);
    ASSERT_CUDA(cudaFree(x));
  }
  test_daemon_await_metric(&server, "fp8d_shared_bytes", before);
  stop();
}
END_TEST

START_TEST(a_plan_follows_its_memory_and_the_next_daemon) {
  start();
  float *x = COPY_OF(float, 1);
  fp8d_plan *plan;
  const fp8d_op twice =
      OP(SCALE, .x = LIST(DEVICE(F32, x, 1)), .out = LIST(DEVICE(F32, x, 1)), .factor = 2);
  ASSERT_OK(fp8d_plan_create(test_client, &twice, 1, &plan, &test_error));
  ASSERT_OK(fp8d_plan_run(plan, ORDERED(stream), &test_error));
  ASSERT_OK(fp8d_plan_set(plan, 0, "factor", 3, &test_error));
  ASSERT_OK(fp8d_plan_run(plan, ORDERED(stream), &test_error));
  ck_assert_float_eq(gpu_float_after(stream, x), 6);
  ck_assert_double_gt(test_daemon_metric(&server, "fp8d_in_flight_bytes"), 0); /* it is kept */

  /* A run that waits closes the memory, and the daemon's plan goes with that. */
  ASSERT_OK(fp8d_plan_run(plan, NULL, &test_error));
  ASSERT_OK(fp8d_plan_run(plan, ORDERED(stream), &test_error));
  ck_assert_float_eq(gpu_float_after(stream, x), 54);

  test_daemon_stop(&server);
  start_server();
  ASSERT_OK(fp8d_plan_run(plan, ORDERED(stream), &test_error));
  ck_assert_float_eq(gpu_float_after(stream, x), 162);
  ck_assert_int_eq(gpu_ordered_batches(), 1);
  stop();
}
END_TEST

START_TEST(a_graph_cannot_capture_a_call_through_a_daemon) {
  start();
  float *x = COPY_OF(float, 1);
  for (int round = 0; round < 2; round++) {
    ASSERT_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    ASSERT_FAILS(multiply(stream, x, 2), FP8D_UNSUPPORTED, "only an ordered call of an embedded");
    ASSERT_CUDA(cudaGraphExecDestroy(gpu_end_capture(stream)));
    ASSERT_OK(multiply(stream, x, 2));
  }
  ck_assert_float_eq(gpu_float_after(stream, x), 4);
  stop();
}
END_TEST

TEST_CASES(ipc) {
  if (!gpu_present("ipc")) return;
  tcase_add_loop_test(cases, ordered_calls_through_a_daemon_conform, 0, 2);
  tcase_add_test(cases, calls_and_the_callers_own_work_alternate_on_two_streams);
  tcase_add_test(cases, memory_may_be_freed_while_it_lingers_in_the_daemon);
  tcase_add_test(cases, a_plan_follows_its_memory_and_the_next_daemon);
  tcase_add_test(cases, a_graph_cannot_capture_a_call_through_a_daemon);
}
