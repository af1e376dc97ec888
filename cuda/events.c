/* Points in callers' streams. */
#include <stdlib.h>

#include "cuda/device.h"

struct cuda_event {
  cudaEvent_t event;
  int ordinal;
  /* Where it was last recorded, if that is a stream with a handle of its own and no graph has it.
   */
  void *stream;
  bool is_in_graph;
};

bool cuda_is_captured(void *stream) {
  enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  if (stream && cuda_driver_start(NULL, NULL) == FP8D_OK)
    CUDA_CALL(NULL, cudaStreamIsCapturing, stream, &capture);
  return capture != cudaStreamCaptureStatusNone;
}

fp8d_status cuda_fail_in_capture(fp8d_error *error) {
  return fp8_fail(error, FP8D_UNSUPPORTED,
                  "a CUDA graph cannot capture a call that waits: only an ordered call of an "
                  "embedded client, with all its outputs on the GPU");
}

void cuda_synchronize(fp8_backend *gpu) {
  cuda_visit visit;
  if (cuda_device_enter(cuda_of(gpu)->ordinal, &visit, NULL) == FP8D_OK)
    cuda_driver_status(cudaDeviceSynchronize(), "cudaDeviceSynchronize", NULL);
  cuda_device_leave(&visit);
}

static fp8d_status new_event(int ordinal, cuda_event **event, fp8d_error *error) {
  cuda_event *made = calloc(1, sizeof *made);
  if (!made) return fp8_fail_memory(error);
  made->ordinal = ordinal;
  const fp8d_status status =
      CUDA_CALL(error, cudaEventCreateWithFlags, &made->event, cudaEventDisableTiming);
  if (status)
    free(made);
  else
    *event = made;
  return status;
}

fp8d_status cuda_refuse_capture(cudaStream_t stream, fp8d_error *error) {
  enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  const cudaError_t asked = cudaStreamIsCapturing(stream, &capture);
  /* The legacy stream answers so while a stream that it would wait for is being captured. */
  if (asked == cudaErrorStreamCaptureImplicit ||
      (asked == cudaSuccess && capture != cudaStreamCaptureStatusNone))
    return cuda_fail_in_capture(error);
  return cuda_driver_status(asked, "cudaStreamIsCapturing", error);
}

/* Records `*event`, which it makes if that is NULL. In a graph, each replay records it. */
static fp8d_status record(int ordinal, cudaStream_t stream, bool is_captured, cuda_event **event,
                          fp8d_error *error) {
  cuda_event *mark = *event;
  if (!mark) FP8_TRY(new_event(ordinal, &mark, error));
  const cudaError_t result =
      is_captured ? cudaEventRecordWithFlags(mark->event, stream, cudaEventRecordExternal)
                  : cudaEventRecord(mark->event, stream);
  if (result == cudaSuccess) {
    mark->is_in_graph |= is_captured;
    mark->stream = stream;
    *event = mark;
    return FP8D_OK;
  }
  const fp8d_status status = cuda_driver_status(result, "cudaEventRecord", error);
  if (!*event) cuda_event_free(mark);
  return result == cudaErrorInvalidResourceHandle ? cuda_fail_foreign_stream(ordinal, error)
                                                  : status;
}

fp8d_status cuda_event_record(int ordinal, void *stream, cuda_event **event, fp8d_error *error) {
  /* This may not be the caller's thread. The legacy stream waits for every thread's own. */
  if (stream == cudaStreamPerThread) stream = cudaStreamLegacy;
  cuda_visit visit;
  *event = NULL;
  FP8_TRY(cuda_device_enter(ordinal, &visit, error));
  fp8d_status status = cuda_refuse_capture(stream, error);
  if (!status) status = record(ordinal, stream, false, event, error);
  cuda_device_leave(&visit);
  return status;
}

fp8d_status cuda_event_set(const cuda_queue *queue, cuda_event **event, fp8d_error *error) {
  const cuda_backend *gpu = cuda_of(queue->gpu);
  cuda_visit visit;
  FP8_TRY(cuda_device_enter_to_queue(gpu->ordinal, gpu->context, &visit, error));
  const fp8d_status status = record(gpu->ordinal, queue->stream, queue->is_captured, event, error);
  cuda_device_leave(&visit);
  return status;
}

fp8d_status cuda_event_follow(const cuda_queue *queue, const cuda_event *event, fp8d_error *error) {
  const bool is_same_stream =
      event->stream == queue->stream && event->stream != cudaStreamPerThread;
  if (is_same_stream && !event->is_in_graph && !queue->is_captured) return FP8D_OK;
  const cuda_backend *gpu = cuda_of(queue->gpu);
  cuda_visit visit;
  FP8_TRY(cuda_device_enter_to_queue(gpu->ordinal, gpu->context, &visit, error));
  const fp8d_status status = CUDA_CALL(error, cudaStreamWaitEvent, queue->stream, event->event,
                                       queue->is_captured ? cudaEventWaitExternal : 0);
  cuda_device_leave(&visit);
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

void cuda_event_wait(cuda_event *event) {
  if (!event) return;
  cuda_visit visit;
  cuda_device_enter(event->ordinal, &visit, NULL);
  CUDA_CALL(NULL, cudaEventSynchronize, event->event);
  cuda_device_leave(&visit);
}

void cuda_event_free(cuda_event *event) {
  if (!event) return;
  cuda_visit visit;
  cuda_device_enter(event->ordinal, &visit, NULL);
  CUDA_CALL(NULL, cudaEventDestroy, event->event);
  cuda_device_leave(&visit);
  free(event);
}
