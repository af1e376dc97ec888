/* The transport to an engine in this process. */
#include <stdlib.h>

#include "client/lib/transport.h"
#include "cuda/gpu.h"
#include "engine/engine.h"

typedef struct embedded {
  client_transport transport;
  engine_instance *engine;
  engine_link *link;
  const client_call *call; /* the one in flight, */
  cuda_event *event;       /* and what it waits for */
} embedded;

static bool is_ready(engine_job *job) {
  bool done = false;
  const embedded *self = job->context;
  return cuda_event_poll(self->event, &done, &job->error) != FP8D_OK || done;
}

static bool is_interrupted(engine_job *job) {
  const client_call *call = ((embedded *)job->context)->call;
  return call->interrupted(call->context);
}

static const void *first_device_pointer(const client_call *call) {
  for (const fp8d_op *op = call->ops; op < call->ops + call->count; op++) {
    for (fp8_role role = 0; role < FP8_ROLE_COUNT; role++) {
      const fp8d_list *list = fp8_op_list(op, role);
      for (const fp8d_tensor *tensor = list->tensors; tensor != list->tensors + list->count;
           tensor++)
        if (tensor->place == FP8D_DEVICE && fp8_tensor_bytes(tensor)) return tensor->data;
    }
  }
  return NULL;
}

static fp8d_status run(client_transport *transport, client_call *call, fp8d_error *error) {
  embedded *self = (embedded *)transport;
  fp8_backend *gpu = engine_gpu(self->engine);
  const void *device_data =
      gpu && call->summary.has[FP8D_DEVICE] ? first_device_pointer(call) : NULL;
  if (device_data) {
    FP8_TRY(cuda_check_tensors(gpu, call->ops, call->count, error));
    FP8_TRY(cuda_event_record(gpu, device_data, call->stream, &self->event, error));
  }
  self->call = call;
  engine_job job = {.ops = call->ops,
                    .count = call->count,
                    .summary = &call->summary,
                    .deadline_ns = call->deadline_ns,
                    .ready = device_data ? is_ready : NULL,
                    .interrupted = call->interrupted ? is_interrupted : NULL,
                    .context = self};
  const fp8d_status status = engine_job_run(self->link, &job);
  if (device_data) cuda_event_free(self->event);
  if (status) *error = job.error;
  call->report = job.report;
  return status;
}

static void free_device(client_transport *transport, void *data, size_t bytes) {
  fp8_backend *gpu = engine_gpu(((embedded *)transport)->engine);
  gpu->methods->free(gpu, data, bytes);
}

static fp8d_status alloc_device(client_transport *transport, size_t bytes, void **data,
                                fp8d_error *error) {
  embedded *self = (embedded *)transport;
  fp8_backend *gpu = engine_gpu(self->engine);
  if (!gpu) return fp8_fail(error, FP8D_UNAVAILABLE, "device memory needs a GPU, and none is open");
  FP8_TRY(gpu->methods->alloc(gpu, bytes, data, error));
  fp8d_tensor memory = fp8_vector(FP8D_U8, (int64_t)bytes, *data);
  memory.place = FP8D_DEVICE;
  engine_job job = {.ops = &FP8D_OP(FP8D_OP_ZERO, .x = {&memory, 1}), .count = 1};
  if (engine_job_run(self->link, &job) == FP8D_OK) return FP8D_OK;
  free_device(transport, *data, bytes);
  *error = job.error;
  return error->status;
}

static void pin(client_transport *transport, void *data, size_t bytes) {
  fp8_backend *gpu = engine_gpu(((embedded *)transport)->engine);
  if (gpu) gpu->methods->pin(gpu, data, bytes);
}

static void unpin(client_transport *transport, void *data) {
  fp8_backend *gpu = engine_gpu(((embedded *)transport)->engine);
  if (gpu) gpu->methods->unpin(gpu, data);
}

static void close_embedded(client_transport *transport) {
  embedded *self = (embedded *)transport;
  if (self->link) engine_link_close(self->link);
  if (self->engine) engine_close(self->engine);
  free(self);
}

fp8d_status client_embedded_open(const fp8d_connect_options *options, client_transport **transport,
                                 fp8d_error *error) {
  static const client_transport_methods methods = {.run = run,
                                                   .alloc_device = alloc_device,
                                                   .free_device = free_device,
                                                   .pin = pin,
                                                   .unpin = unpin,
                                                   .close = close_embedded};
  embedded *self = calloc(1, sizeof *self);
  if (!self) return fp8_fail_memory(error);
  self->transport.methods = &methods;
  const engine_options engine = {
      .device = options->device, .threads = options->threads, .route = getenv("FP8D_ROUTE")};
  fp8d_status status = engine_open(&engine, &self->engine, error);
  if (!status) status = engine_link_open(self->engine, "embedded", &self->link, error);
  if (status)
    close_embedded(&self->transport);
  else
    *transport = &self->transport;
  return status;
}
