/* The client's side of relay.h. */
#include <stdlib.h>

#include "cuda/driver.h"
#include "cuda/relay.h"

struct cuda_sender {
  int ordinal;
  cuda_context context;
  char *page, *page_on_device;
  cudaEvent_t signalled; /* behind the last signal */
  cudaEvent_t finished;  /* the daemon's, or NULL */
};

static fp8d_status set_up(cuda_sender *sender, size_t bytes, fp8d_error *error) {
  sender->context = cuda_driver_context_of(cudaStreamLegacy);
  FP8_TRY(CUDA_CALL(error, cudaHostRegister, sender->page, bytes, cudaHostRegisterMapped));
  fp8d_status status =
      CUDA_CALL(error, cudaHostGetDevicePointer, (void **)&sender->page_on_device, sender->page, 0);
  if (!status)
    status = CUDA_CALL(error, cudaEventCreateWithFlags, &sender->signalled, cudaEventDisableTiming);
  if (status) CUDA_CALL(NULL, cudaHostUnregister, sender->page);
  return status;
}

fp8d_status cuda_sender_open(int ordinal, void *page, size_t bytes, cuda_sender **sender,
                             fp8d_error *error) {
  cuda_sender *made = malloc(sizeof *made);
  if (!made) return fp8_fail_memory(error);
  *made = (cuda_sender){.ordinal = ordinal, .page = page};
  cuda_visit visit;
  fp8d_status status = cuda_device_enter(ordinal, &visit, error);
  if (!status) status = set_up(made, bytes, error);
  cuda_device_leave(&visit);
  if (status)
    free(made);
  else
    *sender = made;
  return status;
}

void cuda_sender_close(cuda_sender *sender, bool stranded) {
  cuda_visit visit;
  cuda_device_enter(sender->ordinal, &visit, NULL);
  if (!stranded) {
    CUDA_CALL(NULL, cudaEventSynchronize, sender->signalled);
    CUDA_CALL(NULL, cudaHostUnregister, sender->page);
  }
  CUDA_CALL(NULL, cudaEventDestroy, sender->signalled);
  cuda_device_leave(&visit);
  free(sender);
}

fp8d_status cuda_sender_attach(cuda_sender *sender, const uint8_t event[CUDA_HANDLE_BYTES],
                               fp8d_error *error) {
  cudaIpcEventHandle_t handle;
  memcpy(&handle, event, sizeof handle);
  cuda_visit visit;
  FP8_TRY(cuda_device_enter(sender->ordinal, &visit, error));
  const fp8d_status status = CUDA_CALL(error, cudaIpcOpenEventHandle, &sender->finished, handle);
  cuda_device_leave(&visit);
  if (status) sender->finished = NULL;
  return status;
}

void cuda_sender_detach(cuda_sender *sender) {
  if (!sender->finished) return;
  cuda_visit visit;
  cuda_device_enter(sender->ordinal, &visit, NULL);
  CUDA_CALL(NULL, cudaEventDestroy, sender->finished);
  cuda_device_leave(&visit);
  sender->finished = NULL;
}

static fp8d_status enter(const cuda_sender *sender, cuda_visit *visit, fp8d_error *error) {
  return cuda_device_enter_to_queue(sender->ordinal, sender->context, visit, error);
}

fp8d_status cuda_sender_check(const cuda_sender *sender, void *stream, fp8d_error *error) {
  cuda_visit visit;
  FP8_TRY(enter(sender, &visit, error));
  const fp8d_status status = cuda_driver_context_of(stream) == sender->context
                                 ? cuda_refuse_capture(stream, error)
                                 : cuda_fail_foreign_stream(sender->ordinal, error);
  cuda_device_leave(&visit);
  return status;
}

/* Without the first wait, an idle stream could write 6 while another has yet to write 5. The daemon
 * would then start call 5 too early. */
static fp8d_status write_in_turn(const cuda_sender *sender, cudaStream_t stream, void *counter,
                                 uint32_t number, fp8d_error *error) {
  FP8_TRY(CUDA_CALL(error, cudaStreamWaitEvent, stream, sender->signalled, 0));
  FP8_TRY(CUDA_CALL(error, cuda_driver_write_counter, stream, counter, number));
  const fp8d_status status = CUDA_CALL(error, cudaEventRecord, sender->signalled, stream);
  /* No later signal could wait for this one. */
  if (status) CUDA_CALL(NULL, cudaStreamSynchronize, stream);
  return status;
}

fp8d_status cuda_sender_signal(cuda_sender *sender, void *stream, cuda_progress *progress,
                               uint32_t number, fp8d_error *error) {
  void *counter = sender->page_on_device + ((char *)&progress->reached - sender->page);
  cuda_visit visit;
  FP8_TRY(enter(sender, &visit, error));
  const fp8d_status status = write_in_turn(sender, stream, counter, number, error);
  cuda_device_leave(&visit);
  return status;
}

fp8d_status cuda_sender_follow(const cuda_sender *sender, void *stream, fp8d_error *error) {
  cuda_visit visit;
  FP8_TRY(enter(sender, &visit, error));
  const fp8d_status status = CUDA_CALL(error, cudaStreamWaitEvent, stream, sender->finished, 0);
  cuda_device_leave(&visit);
  return status;
}
