/* The transport to an engine in this process. */
#include <stdlib.h>

#include "client/lib/transport.h"
#include "cuda/gpu.h"
#include "engine/engine.h"

/* Each call in flight is looked at in every step, so there are not too many. */
enum { MAX_IN_FLIGHT = 64 };

typedef struct flight {
  engine_job job;
  client_call *call;
  cuda_event *event; /* the work on the caller's stream that it waits for, or NULL */
} flight;

typedef struct embedded {
  client_transport transport;
  engine_instance *engine;
  engine_link *link;
  flight *flights[MAX_IN_FLIGHT]; /* oldest first */
  size_t flight_count;
} embedded;

static bool is_ready(engine_job *job) {
  bool done = false;
  const flight *own = job->context;
  return cuda_event_poll(own->event, &done, &job->error) != FP8D_OK || done;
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

static fp8d_status prepare(const embedded *self, client_call *call, fp8d_error *error) {
  flight *own = call->state = fp8_arena_alloc(call->arena, 1, sizeof *own);
  if (call->kept && !*call->kept) *call->kept = engine_plan_new();
  if (!own || (call->kept && !*call->kept)) return fp8_fail_memory(error);
  *own = (flight){.job = {.ops = call->ops,
                          .count = call->count,
                          .summary = &call->summary,
                          .plan = call->kept ? *call->kept : NULL,
                          .deadline_ns = call->deadline_ns,
                          .is_attended = call->is_blocking,
                          .context = own},
                  .call = call};
  fp8_backend *gpu = engine_gpu(self->engine);
  const void *device_data =
      gpu && call->summary.has[FP8D_DEVICE] ? first_device_pointer(call) : NULL;
  if (!device_data) return FP8D_OK;
  own->job.ready = is_ready;
  FP8_TRY(cuda_check_tensors(gpu, call->ops, call->count, error));
  return cuda_event_record(gpu, device_data, call->stream, &own->event, error);
}

static void complete(embedded *self, const flight *own) {
  size_t index = 0;
  while (self->flights[index] != own) index++;
  for (self->flight_count--; index < self->flight_count; index++)
    self->flights[index] = self->flights[index + 1];
  if (own->event) cuda_event_free(own->event);
  client_call *call = own->call;
  if (own->job.error.status) call->error = own->job.error;
  call->report = own->job.report;
  call->ran_on = own->job.ran_on;
  call->is_done = true;
}

static void advance(client_transport *transport, int64_t wait_ms) {
  embedded *self = (embedded *)transport;
  for (; self->flight_count && engine_job_wait(self->link, &self->flights[0]->job, wait_ms);
       wait_ms = 0)
    complete(self, self->flights[0]);
}

static bool start(client_transport *transport, client_call *call, bool may_wait) {
  (void)may_wait;
  embedded *self = (embedded *)transport;
  if (self->flight_count == MAX_IN_FLIGHT) return false;
  call->is_done = prepare(self, call, &call->error) != FP8D_OK;
  if (call->is_done) return true;
  flight *own = self->flights[self->flight_count++] = call->state;
  engine_job_submit(self->link, &own->job);
  if (own->job.queued.finished) complete(self, own);
  return true;
}

static void stop(client_transport *transport, client_call *call, fp8d_status why) {
  embedded *self = (embedded *)transport;
  flight *own = call->state;
  if (engine_job_stop(self->link, &own->job, why)) complete(self, own);
}

static void forget(client_transport *transport, void *kept) {
  (void)transport;
  engine_plan_free(kept);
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
  static const client_transport_methods methods = {.start = start,
                                                   .advance = advance,
                                                   .stop = stop,
                                                   .forget = forget,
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
