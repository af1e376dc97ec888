/* What a caller brings: pointers to check, and a stream to wait for. */
#include <stdlib.h>

#include "core/validate.h"
#include "cuda/device.h"

struct cuda_event {
  cudaEvent_t event;
  int ordinal;
};

/* `range` is the one found last: the tensors of a list mostly share a few allocations. */
static fp8d_status check_memory(const cuda_backend *gpu, const void *data, size_t bytes,
                                cuda_memory_range *range, fp8d_error *error) {
  if (cuda_range_holds(range, data, bytes)) return FP8D_OK;
  *range = cuda_driver_range_of(data);
  if (cuda_driver_is_fatal(range->failure))
    return cuda_driver_status(range->failure, "cuPointerGetAttributes", error);
  if (range->kind == CUDA_MEMORY_UNKNOWN)
    return fp8_fail(error, FP8D_INVALID, "%p is not device memory, or has been freed", data);
  if (gpu && range->kind == CUDA_MEMORY_DEVICE && range->ordinal != gpu->ordinal)
    return fp8_fail(error, FP8D_INVALID, "%p is memory of cuda:%d, but this engine serves cuda:%d",
                    data, range->ordinal, gpu->ordinal);
  if (range->bytes && !cuda_range_holds(range, data, bytes))
    return fp8_fail(error, FP8D_INVALID, "%zu bytes at %p run past the end of their allocation",
                    bytes, data);
  return FP8D_OK;
}

fp8d_status cuda_locate(const void *data, size_t bytes, cuda_allocation *allocation,
                        fp8d_error *error) {
  FP8_TRY(cuda_driver_start(NULL, error));
  cuda_memory_range range = {CUDA_MEMORY_UNKNOWN};
  FP8_TRY(check_memory(NULL, data, bytes, &range, error));
  *allocation =
      (cuda_allocation){range.base, range.bytes, range.ordinal, range.shareable && range.bytes};
  return FP8D_OK;
}

/* A kernel that strays poisons the context, where a copy would only be refused. */
static fp8d_status check_operand(const cuda_backend *gpu, const char *data, size_t bytes,
                                 cuda_memory_range *range, fp8d_error *error) {
  FP8_TRY(check_memory(gpu, data, bytes, range, error));
  if (cuda_driver_reaches(range, data) && cuda_driver_reaches(range, data + bytes - 1))
    return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID, "%zu bytes at %p are not all mapped on the GPU", bytes,
                  (const void *)data);
}

static fp8d_status check_op(const cuda_backend *gpu, const fp8d_op *op, fp8d_error *error) {
  for (fp8_role role = 0; role < FP8_ROLE_COUNT; role++) {
    const fp8d_list *list = fp8_op_list(op, role);
    cuda_memory_range range = {CUDA_MEMORY_UNKNOWN};
    for (size_t i = 0; i < list->count; i++) {
      const fp8d_tensor *tensor = &list->tensors[i];
      const size_t bytes = tensor->place == FP8D_DEVICE ? (size_t)fp8_tensor_bytes(tensor) : 0;
      if (bytes == 0) continue;
      const fp8d_status status = check_operand(gpu, tensor->data, bytes, &range, error);
      if (status == FP8D_INVALID) fp8_error_prefix(error, "%s[%zu]", fp8_role_name(role), i);
      FP8_TRY(status);
    }
  }
  return FP8D_OK;
}

fp8d_status cuda_check_tensors(fp8_backend *backend, const fp8d_op *ops, size_t count,
                               fp8d_error *error) {
  const cuda_backend *gpu = cuda_of(backend);
  cuda_visit visit;
  FP8_TRY(cuda_device_enter(gpu->ordinal, &visit, error));
  fp8d_status status = FP8D_OK;
  for (size_t i = 0; i < count && status == FP8D_OK; i++) {
    status = check_op(gpu, &ops[i], error);
    if (status == FP8D_INVALID) fp8_error_name_op(error, ops, i);
  }
  cuda_device_leave(&visit);
  return status;
}

static fp8d_status record(cuda_event *mark, cudaStream_t stream, fp8d_error *error) {
  /* This may not be the caller's thread. The legacy stream waits for every thread's own. */
  if (stream == cudaStreamPerThread) stream = cudaStreamLegacy;
  enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  const cudaError_t asked = cudaStreamIsCapturing(stream, &capture);
  /* The legacy stream answers so while a stream that it would wait for is being captured. */
  if (asked == cudaErrorStreamCaptureImplicit ||
      (asked == cudaSuccess && capture != cudaStreamCaptureStatusNone))
    return fp8_fail(error, FP8D_UNSUPPORTED, "a call cannot be captured in a CUDA graph");
  FP8_TRY(cuda_driver_status(asked, "cudaStreamIsCapturing", error));
  FP8_TRY(CUDA_CALL(error, cudaEventCreateWithFlags, &mark->event, cudaEventDisableTiming));
  const cudaError_t result = cudaEventRecord(mark->event, stream);
  if (result == cudaSuccess) return FP8D_OK;
  const fp8d_status status = cuda_driver_status(result, "cudaEventRecord", error);
  CUDA_CALL(NULL, cudaEventDestroy, mark->event);
  if (result != cudaErrorInvalidResourceHandle) return status;
  return fp8_fail(error, FP8D_INVALID, "the stream is not one of cuda:%d, which holds the tensors",
                  mark->ordinal);
}

fp8d_status cuda_event_record(fp8_backend *backend, const void *device_data, void *stream,
                              cuda_event **event, fp8d_error *error) {
  FP8_TRY(cuda_driver_start(NULL, error));
  const cuda_backend *gpu = cuda_of(backend);
  cuda_memory_range range = {CUDA_MEMORY_UNKNOWN};
  if (device_data || !gpu) FP8_TRY(check_memory(gpu, device_data, 0, &range, error));
  cuda_event *mark = calloc(1, sizeof *mark);
  if (!mark) return fp8_fail_memory(error);
  mark->ordinal = gpu ? gpu->ordinal : range.ordinal;
  cuda_visit visit;
  fp8d_status status = cuda_device_enter(mark->ordinal, &visit, error);
  if (status == FP8D_OK) {
    status = record(mark, stream, error);
    cuda_device_leave(&visit);
  }
  if (status == FP8D_OK)
    *event = mark;
  else
    free(mark);
  return status;
}

fp8d_status cuda_event_poll(cuda_event *event, bool *done, fp8d_error *error) {
  cuda_visit visit;
  *done = false;
  FP8_TRY(cuda_device_enter(event->ordinal, &visit, error));
  const cudaError_t result = cudaEventQuery(event->event);
  cuda_device_leave(&visit);
  *done = result == cudaSuccess;
  return result == cudaErrorNotReady ? FP8D_OK
                                     : cuda_driver_status(result, "cudaEventQuery", error);
}

void cuda_event_free(cuda_event *event) {
  if (!event) return;
  cuda_visit visit;
  cuda_device_enter(event->ordinal, &visit, NULL);
  CUDA_CALL(NULL, cudaEventDestroy, event->event);
  cuda_device_leave(&visit);
  free(event);
}
