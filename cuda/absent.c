/* cuda/gpu.h in a build without nvcc. */
#include "cuda/gpu.h"

static fp8d_status absent(fp8d_error *error) {
  return fp8_fail(error, FP8D_UNAVAILABLE, "this build has no CUDA back end (nvcc was not used)");
}

fp8d_status cuda_open(int ordinal, fp8_backend **backend, fp8d_error *error) {
  (void)ordinal, (void)backend;
  return absent(error);
}

fp8d_status cuda_event_record(fp8_backend *backend, const void *device_data, void *stream,
                              cuda_event **event, fp8d_error *error) {
  (void)backend, (void)device_data, (void)stream, (void)event;
  return absent(error);
}

fp8d_status cuda_event_poll(cuda_event *event, bool *done, fp8d_error *error) {
  (void)event;
  *done = false;
  return absent(error);
}

void cuda_event_free(cuda_event *event) { (void)event; }

fp8d_status cuda_check_tensors(fp8_backend *backend, const fp8d_op *ops, size_t count,
                               fp8d_error *error) {
  (void)backend, (void)ops, (void)count;
  return absent(error);
}

fp8d_status cuda_find_device(const uint8_t uuid[16], int *ordinal, fp8d_error *error) {
  (void)uuid, (void)ordinal;
  return absent(error);
}

fp8d_status cuda_alloc(int ordinal, size_t bytes, void **data, fp8d_error *error) {
  (void)ordinal, (void)bytes, (void)data;
  return absent(error);
}

void cuda_free(void *data) { (void)data; }

fp8d_status cuda_upload(void *to, const void *from, size_t bytes, fp8d_error *error) {
  (void)to, (void)from, (void)bytes;
  return absent(error);
}

fp8d_status cuda_download(void *to, const void *from, size_t bytes, fp8d_error *error) {
  (void)to, (void)from, (void)bytes;
  return absent(error);
}

fp8d_status cuda_locate(const void *data, size_t bytes, cuda_allocation *allocation,
                        fp8d_error *error) {
  (void)data, (void)bytes, (void)allocation;
  return absent(error);
}

fp8d_status cuda_export(const cuda_allocation *allocation, uint8_t handle[CUDA_HANDLE_BYTES],
                        fp8d_error *error) {
  (void)allocation, (void)handle;
  return absent(error);
}

fp8d_status cuda_import(fp8_backend *backend, const uint8_t handle[CUDA_HANDLE_BYTES], void **base,
                        size_t *bytes, fp8d_error *error) {
  (void)backend, (void)handle, (void)base, (void)bytes;
  return absent(error);
}

void cuda_unimport(fp8_backend *backend, void *base) { (void)backend, (void)base; }
