#include "tests/gpu/simulated/scenarios.h"

#include <sys/wait.h>
#include <unistd.h>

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

void gpu_assert_needs_stream_to_finish(fp8d_client *client) {
  const fp8d_tensor x = gpu_vector(FP8D_F32, 1, gpu_copy_of(&(float){7}, sizeof(float)));
  float norm = 0;
  sim_refuse("cudaEventQuery", cudaErrorInvalidValue);
  ASSERT_FAILS(gpu_norm(client, &x, 1, &norm), FP8D_UNAVAILABLE, "cudaEventQuery");
  ck_assert_int_eq(test_error.outcome, FP8D_NOT_RUN);
  sim_refuse("cudaEventQuery", cudaErrorIllegalAddress);
  ASSERT_FAILS(gpu_norm(client, &x, 1, &norm), FP8D_DEVICE_FAULT, "illegal memory access");
  ck_assert_int_eq(test_error.outcome, FP8D_NOT_RUN);
  ck_assert_float_eq(norm, 0);
}

void gpu_fail_call(int64_t nth) {
  sim_fail_call(nth, nth % 2 ? cudaErrorMemoryAllocation : cudaErrorInvalidValue);
}

void gpu_fail_each_call(workload *work, workload_home home, fp8_backend *backend,
                        fp8d_client *client) {
  int refused = 0;
  for (int64_t nth = 1;; nth++) {
    placed_workload placed = workload_place(work, home, backend);
    gpu_fail_call(nth);
    const fp8d_status status = client ? fp8d_run(client, placed.ops, work->count, NULL, &test_error)
                                      : workload_launch(&placed, &test_error);
    const char *call = sim_failed_call();
    sim_fail_call(0, cudaSuccess);
    const bool right = workload_collect(&placed);
    ck_assert_msg(status || right, "wrong after failing call %d, %s", (int)nth, call);
    ck_assert_msg(!status || call, "%s", test_error.message);
    ck_assert(status == FP8D_OK || status == FP8D_NO_MEMORY || status == FP8D_UNAVAILABLE);
    refused += status != FP8D_OK;
    if (!call) break;
  }
  ck_assert_int_gt(refused, 3);
}

bool gpu_survives(bool (*action)(int), int argument) {
  const pid_t child = fork();
  if (child == 0) {
    close(STDERR_FILENO);
    _exit(!action(argument));
  }
  int status = 0;
  ck_assert_int_eq(waitpid(child, &status, 0), child);
  return status == 0;
}
