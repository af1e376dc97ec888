#include "tests/gpu/runtime/ordered_support.h"

#include <jansson.h>

cudaStream_t gpu_new_stream(void) {
  cudaStream_t stream = NULL;
  ASSERT_CUDA(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0));
  return stream;
}

cudaGraphExec_t gpu_end_capture(cudaStream_t stream) {
  cudaGraph_t graph = NULL;
  cudaGraphExec_t executable = NULL;
  ASSERT_CUDA(cudaStreamEndCapture(stream, &graph));
  ASSERT_CUDA(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  ASSERT_CUDA(cudaGraphDestroy(graph));
  return executable;
}

void gpu_copy_after(cudaStream_t stream, void *to, const void *from, size_t bytes) {
  ASSERT_CUDA(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
  ASSERT_CUDA(cudaStreamSynchronize(stream));
}

float gpu_float_after(cudaStream_t stream, const float *value) {
  float copy = 0;
  gpu_copy_after(stream, &copy, value, sizeof copy);
  return copy;
}

int64_t gpu_ordered_batches(void) {
  json_t *status = json_loads(test_report(FP8D_OP(FP8D_OP_STATUS)), 0, NULL);
  const int64_t count = json_integer_value(json_object_get(status, "ordered"));
  json_decref(status);
  return count;
}
