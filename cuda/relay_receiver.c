/* The daemon's side of relay.h. */
#include <stdlib.h>

#include "cuda/device.h"
#include "cuda/relay.h"

_Static_assert(sizeof(cudaIpcEventHandle_t) == CUDA_HANDLE_BYTES, "handles are on the wire");

struct cuda_receiver {
  cuda_backend *gpu;
  cuda_progress *progress; /* as the GPU addresses it */
  cudaStream_t stream;
  cudaEvent_t finished;
};

/* By default, cudaMallocAsync may reuse memory that another stream has yet to free, and makes its
 * stream wait for that one. One client would then wait for another. */
static fp8d_status keep_streams_apart(int ordinal, fp8d_error *error) {
  cudaMemPool_t pool;
  FP8_TRY(CUDA_CALL(error, cudaDeviceGetDefaultMemPool, &pool, ordinal));
  return CUDA_CALL(error, cudaMemPoolSetAttribute, pool, cudaMemPoolReuseAllowInternalDependencies,
                   &(int){0});
}

static fp8d_status set_up(cuda_receiver *receiver, cuda_progress *progress,
                          cudaIpcEventHandle_t *handle, fp8d_error *error) {
  FP8_TRY(CUDA_CALL(error, cudaHostGetDevicePointer, (void **)&receiver->progress, progress, 0));
  FP8_TRY(keep_streams_apart(receiver->gpu->ordinal, error));
  FP8_TRY(
      CUDA_CALL(error, cudaStreamCreateWithPriority, &receiver->stream, cudaStreamNonBlocking, 0));
  FP8_TRY(CUDA_CALL(error, cudaEventCreateWithFlags, &receiver->finished,
                    cudaEventInterprocess | cudaEventDisableTiming));
  return CUDA_CALL(error, cudaIpcGetEventHandle, handle, receiver->finished);
}

fp8d_status cuda_receiver_open(fp8_backend *gpu, cuda_progress *progress,
                               uint8_t event[CUDA_HANDLE_BYTES], cuda_receiver **receiver,
                               fp8d_error *error) {
  cuda_receiver *made = malloc(sizeof *made);
  if (!made) return fp8_fail_memory(error);
  *made = (cuda_receiver){cuda_of(gpu)};
  cudaIpcEventHandle_t handle = {{0}};
  cuda_visit visit;
  fp8d_status status = cuda_device_enter(made->gpu->ordinal, &visit, error);
  if (!status) status = set_up(made, progress, &handle, error);
  cuda_device_leave(&visit);
  memcpy(event, &handle, sizeof handle);
  if (status)
    cuda_receiver_close(made, false);
  else
    *receiver = made;
  return status;
}

void cuda_receiver_close(cuda_receiver *receiver, bool may_be_in_use) {
  cuda_visit visit;
  cuda_device_enter(receiver->gpu->ordinal, &visit, NULL);
  if (receiver->finished && !may_be_in_use) CUDA_CALL(NULL, cudaEventDestroy, receiver->finished);
  if (receiver->stream) CUDA_CALL(NULL, cudaStreamDestroy, receiver->stream);
  cuda_device_leave(&visit);
  free(receiver);
}

cuda_queue cuda_receiver_queue(const cuda_receiver *receiver) {
  return (cuda_queue){&receiver->gpu->backend, receiver->stream};
}

static fp8d_status enter(const cuda_receiver *receiver, cuda_visit *visit, fp8d_error *error) {
  return cuda_device_enter_to_queue(receiver->gpu->ordinal, receiver->gpu->context, visit, error);
}

fp8d_status cuda_receiver_await(const cuda_receiver *receiver, uint32_t number, fp8d_error *error) {
  cuda_visit visit;
  FP8_TRY(enter(receiver, &visit, error));
  const fp8d_status status = CUDA_CALL(error, cuda_driver_await_counter, receiver->stream,
                                       (void *)&receiver->progress->reached, number);
  cuda_device_leave(&visit);
  return status;
}

fp8d_status cuda_receiver_finish(const cuda_receiver *receiver, uint32_t number,
                                 fp8d_error *error) {
  cuda_visit visit;
  FP8_TRY(enter(receiver, &visit, error));
  fp8d_status status = CUDA_CALL(error, cuda_driver_write_counter, receiver->stream,
                                 (void *)&receiver->progress->finished, number);
  if (!status) status = CUDA_CALL(error, cudaEventRecord, receiver->finished, receiver->stream);
  cuda_device_leave(&visit);
  return status;
}

fp8d_status cuda_receiver_poll(const cuda_receiver *receiver, bool *is_idle, fp8d_error *error) {
  cuda_visit visit;
  *is_idle = false;
  FP8_TRY(enter(receiver, &visit, error));
  const cudaError_t result = cudaStreamQuery(receiver->stream);
  cuda_device_leave(&visit);
  *is_idle = result == cudaSuccess;
  return result == cudaErrorNotReady ? FP8D_OK
                                     : cuda_driver_status(result, "cudaStreamQuery", error);
}
