#include "tests/gpu/simulated/held_stream.h"

#include "tests/simulator/runtime/runtime.h"

void gpu_assert_waits_for_stream(fp8d_client *client) {
  const float stale = 1;
  const float fresh = 7;
  float seen = 0;
  const fp8d_tensor out = fp8_vector(FP8D_F32, 1, &seen);
  fp8d_tensor x = fp8_vector(FP8D_F32, 1, gpu_copy_of(&stale, sizeof stale));
  x.place = FP8D_DEVICE;
  const fp8d_op copy = FP8D_OP(FP8D_OP_COPY, .x = {&x, 1}, .out = {&out, 1});

  cudaStream_t stream = NULL;
  ck_assert_int_eq(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0), cudaSuccess);
  sim_hold_stream(stream, true);
  ck_assert_int_eq(cudaMemcpyAsync(x.data, &fresh, 4, cudaMemcpyDefault, stream), cudaSuccess);

  fp8d_call_options options = {.size = sizeof options, .stream = stream, .timeout_ms = 30};
  ASSERT_FAILS(fp8d_run(client, &copy, 1, &options, &test_error), FP8D_DEADLINE, "deadline");
  ck_assert_int_eq(test_error.outcome, FP8D_NOT_RUN);
  ASSERT_OK(fp8d_run(client, &copy, 1, NULL, &test_error));
  ck_assert_float_eq(seen, stale);

  options.timeout_ms = 0;
  fp8d_request *request = NULL;
  ASSERT_OK(fp8d_submit(client, &copy, 1, &options, &request, &test_error));
  ck_assert(!fp8d_poll(request, 50));
  sim_hold_stream(stream, false);
  ASSERT_OK(fp8d_wait(request, &test_error));
  ck_assert_float_eq(seen, fresh);
}
