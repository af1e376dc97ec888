/* Callers that use CUDA themselves: their kinds of memory, and their graph captures. */
#include "tests/gpu/runtime/ordered_support.h"

static const float three_four[] = {3, 4};
static test_daemon server;

static fp8d_client *start(bool served) {
  if (served) GPU_DAEMON(&server, "--device", "cuda:0");
  return gpu_connect(served ? server.local : "embedded", "cuda:0");
}

static void stop(fp8d_client *client, bool served) {
  fp8d_close(client);
  if (served) test_daemon_stop(&server);
}

static fp8d_status check_norm(fp8d_client *client, void *data, cudaStream_t stream) {
  float norm = 0;
  const fp8d_tensor x = gpu_vector(FP8D_F32, 2, data);
  const fp8d_tensor total = fp8_vector(FP8D_F32, 1, &norm);
  const fp8d_call_options options = {.size = sizeof options, .stream = stream};
  FP8_TRY(fp8d_run(client, &FP8D_OP(FP8D_OP_L2NORM, .x = {&x, 1}, .total = {&total, 1}), 1,
                   &options, &test_error));
  ck_assert_float_eq(norm, 5);
  return FP8D_OK;
}

START_TEST(pooled_and_pinned_memory_serve_as_device_tensors) {
  fp8d_client *client = start(_i);
  void *memories[2];
  ASSERT_CUDA(cudaMallocAsync(&memories[0], sizeof three_four, NULL));
  ASSERT_CUDA(cudaHostAlloc(&memories[1], sizeof three_four, cudaHostAllocMapped));
  for (int i = 0; i < 2; i++) {
    ASSERT_CUDA(
        cudaMemcpyAsync(memories[i], three_four, sizeof three_four, cudaMemcpyDefault, NULL));
    ASSERT_OK(check_norm(client, memories[i], NULL));
  }
  stop(client, _i);
}
END_TEST

/* Fails if anything has ruined the capture. */
static void end_capture(cudaStream_t stream) {
  cudaGraph_t graph = NULL;
  ASSERT_CUDA(cudaStreamEndCapture(stream, &graph));
}

START_TEST(a_call_that_waits_is_refused_in_a_capture_and_harmless_beside_one) {
  fp8d_client *client = start(_i);
  void *data = gpu_copy_of(three_four, sizeof three_four);
  cudaStream_t stream = NULL;
  ASSERT_CUDA(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0));
  ASSERT_OK(fp8d_register(client, data, &test_error));

  ASSERT_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  ASSERT_OK(check_norm(client, data, NULL));
  ASSERT_FAILS(check_norm(client, data, stream), FP8D_UNSUPPORTED, "CUDA graph");
  end_capture(stream);

  ASSERT_CUDA(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
  ASSERT_FAILS(check_norm(client, data, cudaStreamPerThread), FP8D_UNSUPPORTED, "CUDA graph");
  end_capture(cudaStreamPerThread);

  enum cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  ASSERT_CUDA(cudaThreadExchangeStreamCaptureMode(&mode));
  ck_assert_int_eq(mode, cudaStreamCaptureModeGlobal);
  stop(client, _i);
}
END_TEST

TEST_CASES(callers) {
  if (!gpu_present("callers")) return;
  tcase_add_loop_test(cases, pooled_and_pinned_memory_serve_as_device_tensors, 0, 2);
  tcase_add_loop_test(cases, a_call_that_waits_is_refused_in_a_capture_and_harmless_beside_one, 0,
                      2);
}
