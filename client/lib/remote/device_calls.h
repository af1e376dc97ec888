/* Device tensors for an engine in another process. Memory that it can open is used in place; all
 * other memory is staged, so the same call works on every link. */
#pragma once

#include "client/lib/remote/device_staging.h"
#include "cuda/gpu.h"
#include "proto/codec.h"

typedef struct client_device_hold {
  cuda_allocation allocation;
  bool lingers; /* it is held for this call, needs no release, and may stay open afterwards */
  Fp8d__V1__Detour detour; /* the answer: why it is not shared, or 0 */
} client_device_hold;

/* Whether a call has device tensors, or may be queued on its stream without. */
bool client_is_device_call(const client_call *call);

/* Runs such a call in its stream's order. Unless it is `ordered`, what it opens is closed again
 * before it returns. */
fp8d_status client_device_run(client_transport *transport, client_device_staging *staging,
                              client_call *call, fp8d_error *error);

/* For any transport. */
fp8d_status client_device_alloc(client_transport *transport, size_t bytes, void **data,
                                fp8d_error *error);
void client_device_free(client_transport *transport, void *data, size_t bytes);

/* For a transport with `hold_device`. */
fp8d_status client_device_register(client_transport *transport, const void *data,
                                   fp8d_error *error);
