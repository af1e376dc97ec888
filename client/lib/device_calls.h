/* Device tensors for an engine in another process. Memory that it can open is used in place; all
 * other memory is staged, so the same call works on every link. */
#pragma once

#include "client/lib/device_staging.h"
#include "cuda/gpu.h"

typedef struct fp8_device_hold {
  fp8_cuda_allocation allocation;
  bool shared; /* the answer */
} fp8_device_hold;

/* Waits for the call's stream, and runs it. What it opens is closed again before it returns. */
fp8d_status fp8_device_run(fp8_transport *transport, fp8_device_staging *staging, fp8_call *call,
                           fp8d_error *error);

/* For any transport. */
fp8d_status fp8_device_alloc(fp8_transport *transport, size_t bytes, void **data,
                             fp8d_error *error);
void fp8_device_free(fp8_transport *transport, void *data, size_t bytes);

/* For a transport with `hold_device`. */
fp8d_status fp8_device_register(fp8_transport *transport, const void *data, fp8d_error *error);
