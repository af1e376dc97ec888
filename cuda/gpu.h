/* The CUDA back end, and what clients and the daemon need to share device memory. In a build
 * without nvcc, or a run without a driver, all that can fail is FP8D_UNAVAILABLE and says which. */
#pragma once

#include "core/backend.h"

fp8d_status fp8_cuda_open(int ordinal, fp8_backend **backend, fp8d_error *error);

/* A point in a caller's stream. */
typedef struct fp8_cuda_event fp8_cuda_event;

/* Marks the work queued so far on `stream` of the device that holds `device_data`. If `backend` is
 * not NULL, memory of another GPU is refused. */
fp8d_status fp8_cuda_event_record(fp8_backend *backend, const void *device_data, void *stream,
                                  fp8_cuda_event **event, fp8d_error *error);
/* Never blocks. Also true after a fault, which the next launch reports. */
bool fp8_cuda_event_done(fp8_cuda_event *event);
void fp8_cuda_event_free(fp8_cuda_event *event);
