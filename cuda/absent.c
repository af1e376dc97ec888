/* cuda/gpu.h and cuda/relay.h in a build without nvcc. */
#include "cuda/relay.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

static fp8d_status absent(fp8d_error *error) {
  return fp8_fail(error, FP8D_UNAVAILABLE, "this build has no CUDA back end (nvcc was not used)");
}

fp8d_status cuda_open(int ordinal, const fp8d_allocator *allocator, fp8_backend **backend,
                      fp8d_error *error) {
  return absent(error);
}
int cuda_ordinal(fp8_backend *backend) { return 0; }
fp8d_status cuda_check_tensors(const fp8d_op *ops, size_t count, int *ordinal, fp8d_error *error) {
  return absent(error);
}

bool cuda_queue_takes(const fp8d_op *ops, size_t count) { return false; }
fp8d_status cuda_queue_look(cuda_queue *queue, fp8d_error *error) { return absent(error); }
fp8d_status cuda_queue_alloc(const cuda_queue *queue, size_t bytes, void **data,
                             fp8d_error *error) {
  return absent(error);
}
void cuda_queue_free(const cuda_queue *queue, void *data) {}
fp8d_status cuda_queue_launch(const cuda_queue *queue, const fp8_task *tasks, size_t count,
                              fp8d_error *error) {
  return absent(error);
}
fp8d_status cuda_queue_relaunch(const cuda_queue *queue, const fp8_task *tasks, size_t count,
                                uint64_t version, cuda_kept_launch **kept, fp8d_error *error) {
  return absent(error);
}
void cuda_kept_launch_free(fp8_backend *gpu, cuda_kept_launch *kept) {}

bool cuda_is_captured(void *stream) { return false; }
fp8d_status cuda_fail_in_capture(fp8d_error *error) { return absent(error); }
void cuda_synchronize(fp8_backend *gpu) {}
fp8d_status cuda_event_record(int ordinal, void *stream, cuda_event **event, fp8d_error *error) {
  return absent(error);
}
fp8d_status cuda_event_set(const cuda_queue *queue, cuda_event **event, fp8d_error *error) {
  return absent(error);
}
fp8d_status cuda_event_follow(const cuda_queue *queue, const cuda_event *event, fp8d_error *error) {
  return absent(error);
}
fp8d_status cuda_event_poll(cuda_event *event, bool *done, fp8d_error *error) {
  *done = false;
  return absent(error);
}
void cuda_event_wait(cuda_event *event) {}
void cuda_event_free(cuda_event *event) {}

fp8d_status cuda_find_device(const uint8_t uuid[16], int *ordinal, size_t *bytes,
                             fp8d_error *error) {
  return absent(error);
}

int cuda_device_in_use(void) { return -1; }

fp8d_status cuda_alloc(int ordinal, size_t bytes, void **data, fp8d_error *error) {
  return absent(error);
}

void cuda_free(void *data) {}

fp8d_status cuda_zero(int ordinal, void *data, size_t bytes, fp8d_error *error) {
  return absent(error);
}

fp8d_status cuda_upload(void *to, const void *from, size_t bytes, fp8d_error *error) {
  return absent(error);
}

fp8d_status cuda_download(void *to, const void *from, size_t bytes, fp8d_error *error) {
  return absent(error);
}

fp8d_status cuda_locate(const void *data, size_t bytes, cuda_allocation *allocation,
                        fp8d_error *error) {
  return absent(error);
}

fp8d_status cuda_export(const cuda_allocation *allocation, uint8_t handle[CUDA_HANDLE_BYTES],
                        fp8d_error *error) {
  return absent(error);
}

fp8d_status cuda_import(fp8_backend *backend, const uint8_t handle[CUDA_HANDLE_BYTES], void **base,
                        size_t *bytes, fp8d_error *error) {
  return absent(error);
}

void cuda_unimport(fp8_backend *backend, void *base) {}

fp8d_status cuda_sender_open(int ordinal, void *page, size_t bytes, cuda_sender **sender,
                             fp8d_error *error) {
  return absent(error);
}
void cuda_sender_close(cuda_sender *sender, bool stranded) {}
fp8d_status cuda_sender_attach(cuda_sender *sender, const uint8_t event[CUDA_HANDLE_BYTES],
                               fp8d_error *error) {
  return absent(error);
}
void cuda_sender_detach(cuda_sender *sender) {}
fp8d_status cuda_sender_check(const cuda_sender *sender, void *stream, fp8d_error *error) {
  return absent(error);
}
fp8d_status cuda_sender_signal(cuda_sender *sender, void *stream, cuda_progress *progress,
                               uint32_t number, fp8d_error *error) {
  return absent(error);
}
fp8d_status cuda_sender_follow(const cuda_sender *sender, void *stream, fp8d_error *error) {
  return absent(error);
}
fp8d_status cuda_receiver_open(fp8_backend *gpu, cuda_progress *progress,
                               uint8_t event[CUDA_HANDLE_BYTES], cuda_receiver **receiver,
                               fp8d_error *error) {
  return absent(error);
}
void cuda_receiver_close(cuda_receiver *receiver, bool may_be_in_use) {}
cuda_queue cuda_receiver_queue(const cuda_receiver *receiver) { return (cuda_queue){0}; }
fp8d_status cuda_receiver_await(const cuda_receiver *receiver, uint32_t number, fp8d_error *error) {
  return absent(error);
}
fp8d_status cuda_receiver_finish(const cuda_receiver *receiver, uint32_t number,
                                 fp8d_error *error) {
  return absent(error);
}
fp8d_status cuda_receiver_poll(const cuda_receiver *receiver, bool *is_idle, fp8d_error *error) {
  return absent(error);
}

/* NOLINTEND(misc-unused-parameters) */
