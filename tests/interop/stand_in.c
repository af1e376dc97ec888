/* What stand_in_torch.py needs of the simulator, and the part of PyTorch's C interface from which
 * the binding takes device memory. Any failure of the simulated runtime aborts. */
#include <stdatomic.h>
#include <stdlib.h>

#include "tests/simulator/runtime/runtime.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): a declaration cannot have them */
#define EXPORT(declaration)                                                                        \
  __attribute__((visibility("default"))) declaration;                                              \
  declaration
/* NOLINTEND(bugprone-macro-parentheses) */

enum { UINT8 = 0, CUDA = 1 };

typedef struct tensor {
  void *data, *stream;
} tensor;

static _Thread_local void *current_stream;
static atomic_int live_tensors, made_tensors;
static atomic_bool is_full;
static void *_Atomic latest_stream;

static void must(cudaError_t result) {
  if (result != cudaSuccess) abort();
}

EXPORT(int32_t aoti_torch_dtype_uint8(void)) { return UINT8; }
EXPORT(int32_t aoti_torch_device_type_cuda(void)) { return CUDA; }

/* The guard is the stream to go back to. */
EXPORT(int32_t aoti_torch_create_cuda_stream_guard(void *stream, int32_t device, void **guard)) {
  int current;
  must(cudaGetDevice(&current));
  *guard = current_stream;
  current_stream = stream;
  return device != current;
}

EXPORT(int32_t aoti_torch_delete_cuda_stream_guard(void *guard)) {
  current_stream = guard;
  return 0;
}

EXPORT(int32_t aoti_torch_empty_strided(int64_t rank, const int64_t *shape, const int64_t *strides,
                                        int32_t dtype, int32_t device_type, int32_t device,
                                        tensor **result)) {
  (void)device;
  if (is_full || rank != 1 || *strides != 1 || dtype != UINT8 || device_type != CUDA) return 1;
  tensor *made = malloc(sizeof *made);
  if (!made) return 1;
  latest_stream = made->stream = current_stream;
  must(cudaMallocAsync(&made->data, (size_t)*shape, made->stream));
  live_tensors++;
  made_tensors++;
  *result = made;
  return 0;
}

EXPORT(int32_t aoti_torch_get_data_ptr(const tensor *self, void **data)) {
  *data = self->data;
  return 0;
}

EXPORT(int32_t aoti_torch_delete_tensor_object(tensor *self)) {
  must(cudaFreeAsync(self->data, self->stream));
  live_tensors--;
  free(self);
  return 0;
}

EXPORT(int stand_in_live(void)) { return live_tensors; }
EXPORT(int stand_in_made(void)) { return made_tensors; }
EXPORT(void *stand_in_latest_stream(void)) { return latest_stream; }
EXPORT(void stand_in_set_full(bool full)) { is_full = full; }
EXPORT(int stand_in_contexts(void)) { return (int)sim_read_counts().contexts; }

/* While the stream is held, its work does not run, and a wait for the GPU aborts. */
EXPORT(void stand_in_hold(void *stream, bool held)) {
  sim_hold_stream(stream, held);
  sim_forbid_host_waits(held);
}

EXPORT(void *stand_in_new_stream(void)) {
  cudaStream_t stream;
  must(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0));
  return stream;
}

EXPORT(void *stand_in_new_memory(int device, size_t bytes)) {
  void *data;
  must(cudaSetDevice(device));
  must(cudaMalloc(&data, bytes));
  must(cudaSetDevice(0));
  return data;
}

EXPORT(void stand_in_copy(void *to, const void *from, size_t bytes, int device, void *stream)) {
  must(cudaSetDevice(device));
  must(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
  must(cudaStreamSynchronize(stream));
  must(cudaSetDevice(0));
}

EXPORT(void stand_in_begin_capture(void *stream)) {
  must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
}

EXPORT(void *stand_in_end_capture(void *stream)) {
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  must(cudaStreamEndCapture(stream, &graph));
  must(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  return executable;
}

EXPORT(void stand_in_replay(void *graph, void *stream)) { must(cudaGraphLaunch(graph, stream)); }
