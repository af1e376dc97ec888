/* cuda/gpu.h in a build without nvcc. */
#include "cuda/gpu.h"

static fp8d_status absent(fp8d_error *error) {
  return fp8_fail(error, FP8D_UNAVAILABLE, "this build has no CUDA back end (nvcc was not used)");
}

fp8d_status fp8_cuda_open(int ordinal, fp8_backend **backend, fp8d_error *error) {
  (void)ordinal, (void)backend;
  return absent(error);
}

fp8d_status fp8_cuda_event_record(fp8_backend *backend, const void *device_data, void *stream,
                                  fp8_cuda_event **event, fp8d_error *error) {
  (void)backend, (void)device_data, (void)stream, (void)event;
  return absent(error);
}

bool fp8_cuda_event_done(fp8_cuda_event *event) {
  (void)event;
  return true;
}

void fp8_cuda_event_free(fp8_cuda_event *event) { (void)event; }
