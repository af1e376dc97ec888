/* Ordered calls on a stream of the test's own, and graphs of them. They use `test_client`. */
#pragma once

#include <cuda_runtime_api.h>

#include "tests/gpu/support.h"
#include "tests/support/batch.h"

#define ASSERT_CUDA(call) ck_assert_int_eq(call, cudaSuccess)

#define DEVICE(type, pointer, ...)                                                                 \
  ((fp8d_tensor){FP8D_##type, RANK_OF(__VA_ARGS__), FP8D_DEVICE, .data = (void *)(pointer),        \
                 .shape = {__VA_ARGS__}})
#define COPY_OF(type, ...) gpu_copy_of((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}))

#define ORDERED(on) (&(fp8d_call_options){sizeof(fp8d_call_options), .stream = (on), .ordered = 1})
#define QUEUE(on, ...)                                                                             \
  fp8d_run(test_client, ARRAY_OF(fp8d_op, __VA_ARGS__), ORDERED(on), &test_error)

cudaStream_t gpu_new_stream(void);

/* Ends the stream's capture. */
cudaGraphExec_t gpu_end_capture(cudaStream_t stream);

/* Copies between host and device behind the stream's work, and waits. */
void gpu_copy_after(cudaStream_t stream, void *to, const void *from, size_t bytes);
float gpu_float_after(cudaStream_t stream, const float *value);

/* How many of the client's batches were ordered. */
int64_t gpu_ordered_batches(void);
