#include "client/lib/remote/device_staging.h"

#include <stdlib.h>

#include "cuda/gpu.h"
#include "proto/layout.h"

#define KEPT_BYTES ((size_t)256 << 20)

fp8d_tensor *client_walk_next(client_tensor_walk *walk) {
  for (; walk->list < walk->count * FP8_ROLE_COUNT; walk->list++, walk->index = 0) {
    const fp8d_list *list =
        fp8_op_list(&walk->ops[walk->list / FP8_ROLE_COUNT], walk->list % FP8_ROLE_COUNT);
    if (walk->index < list->count) return (fp8d_tensor *)&list->tensors[walk->index++];
  }
  return NULL;
}

fp8d_status client_run_to_end(client_transport *transport, client_call *call, fp8d_error *error) {
  const client_transport_methods *methods = transport->methods;
  /* Batches whose calls have ended may still fill the link. */
  while (!methods->start(transport, call, true))
    methods->advance(transport, CLIENT_CHECK_INTERVAL_MS);
  for (fp8d_status why = FP8D_OK; !call->is_done;) {
    if (!why && (why = client_call_check(call, NULL))) methods->stop(transport, call, why);
    methods->advance(transport, CLIENT_CHECK_INTERVAL_MS);
  }
  if (call->error.status) *error = call->error;
  return call->error.status;
}

/* A merged extent may span allocations, which one copy cannot. */
static fp8d_status copy_extents(const proto_extents *extents, char *memory, bool to_device,
                                fp8d_error *error) {
  for (size_t i = 0; i < extents->count; i++) {
    const proto_extent *extent = &extents->items[i];
    for (size_t at = 0, bytes; at < extent->size; at += bytes) {
      char *device = extent->data + at;
      char *host = memory + extent->offset + at;
      cuda_allocation around;
      FP8_TRY(cuda_locate(device, 1, &around, error));
      bytes = extent->size - at;
      if (around.bytes) bytes = fp8_min((int64_t)bytes, around.base + around.bytes - device);
      FP8_TRY(to_device ? cuda_upload(device, host, bytes, error)
                        : cuda_download(host, device, bytes, error));
    }
  }
  return FP8D_OK;
}

static fp8d_status reserve(client_device_staging *staging, size_t bytes, fp8d_error *error) {
  if (bytes <= staging->bytes) return FP8D_OK;
  free(staging->memory);
  staging->memory = malloc(bytes);
  staging->bytes = staging->memory ? bytes : 0;
  if (staging->memory) return FP8D_OK;
  return fp8_fail(error, FP8D_NO_MEMORY, "out of memory for a copy of %zu bytes of device tensors",
                  bytes);
}

static fp8d_status run_laid_out(client_device_staging *staging, client_transport *transport,
                                client_call *call, const fp8d_op *marked,
                                const proto_layout *layout, fp8d_error *error) {
  FP8_TRY(reserve(staging, layout->size, error));
  FP8_TRY(copy_extents(&layout->inputs, staging->memory, false, error));
  client_tensor_walk marks = {marked, call->count};
  client_tensor_walk walk = {call->ops, call->count};
  for (fp8d_tensor *tensor; (tensor = client_walk_next(&walk));) {
    if (client_walk_next(&marks)->place != FP8D_HOST || tensor->place != FP8D_DEVICE) continue;
    tensor->place = FP8D_HOST;
    tensor->data = fp8_tensor_bytes(tensor)
                       ? staging->memory + proto_layout_offset(layout, tensor->data)
                       : NULL;
  }
  FP8_TRY(fp8_batch_check(call->ops, call->count, &call->summary, error));
  FP8_TRY(client_run_to_end(transport, call, error));
  const fp8d_status status = copy_extents(&layout->outputs, staging->memory, true, error);
  if (status != FP8D_OK) error->outcome = FP8D_OUTCOME_UNKNOWN;
  return status;
}

fp8d_status client_run_staged(client_device_staging *staging, client_transport *transport,
                              client_call *call, const fp8d_op *marked, fp8d_error *error) {
  proto_layout layout;
  FP8_TRY(proto_layout_batch(marked, call->count, NULL, &staging->arena, &layout, error));
  client_call staged = *call;
  staged.ops = fp8_ops_copy(call->ops, call->count, &staging->arena);
  if (!staged.ops) return fp8_fail_memory(error);
  const fp8d_status status = run_laid_out(staging, transport, &staged, marked, &layout, error);
  call->report = staged.report;
  call->ran_on = staged.ran_on;
  if (staging->bytes > KEPT_BYTES) {
    free(staging->memory);
    staging->memory = NULL;
    staging->bytes = 0;
  }
  return status;
}

void client_device_staging_free(client_device_staging *staging) {
  fp8_arena_free(&staging->arena);
  free(staging->memory);
}
