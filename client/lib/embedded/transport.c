/* The transport to an engine in this process. */
#include <stdlib.h>

#include "client/lib/transport.h"
#include "engine/engine.h"

/* Each call in flight is looked at in every step, so there are not too many. */
enum { MAX_IN_FLIGHT = 64 };

typedef struct flight {
  engine_job job;
  client_call *call;
  cuda_event *event; /* the work on the caller's stream that it waits for, or NULL */
  bool must_wait;    /* for those in flight, before it can start */
} flight;

typedef struct embedded {
  client_transport transport;
  engine_instance *engine;
  engine_link *link;
  flight *flights[MAX_IN_FLIGHT]; /* oldest first */
  size_t flight_count;
  bool has_ordered; /* so kernels of calls that have ended may still be queued */
} embedded;

static bool is_ready(engine_job *job) {
  bool done = false;
  const flight *own = job->context;
  return cuda_event_poll(own->event, &done, &job->error) != FP8D_OK || done;
}

/* Sets the GPU of a job's device tensors, or else the thread's current one, and opens it if need
 * be. It leaves it NULL, and the job `must_wait`, while that would disturb the calls in flight. */
static fp8d_status find_gpu(const embedded *self, flight *own, fp8d_error *error) {
  engine_job *job = &own->job;
  const bool with_state = job->summary->uses_state;
  int ordinal;
  FP8_TRY(engine_locate(self->engine, job->ops, job->count, &ordinal, error));
  job->queue.gpu = engine_link_gpu(self->link, ordinal, with_state);
  own->must_wait = !job->queue.gpu && self->flight_count;
  if (job->queue.gpu || own->must_wait) return FP8D_OK;
  FP8_TRY(engine_link_open_gpu(self->link, ordinal, with_state, error));
  job->queue.gpu = engine_link_gpu(self->link, ordinal, with_state);
  return FP8D_OK;
}

/* A graph has temporaries and tables of its own, so it never depends on a plan. */
static fp8d_status order(engine_job *job, fp8d_error *error) {
  if (job->plan || job->summary->uses_state) FP8_TRY(cuda_queue_look(&job->queue, error));
  if (job->queue.is_captured) job->plan = NULL;
  job->is_ordered = true;
  return FP8D_OK;
}

static bool can_order(const client_call *call) {
  return call->is_ordered && call->is_blocking && engine_can_order(call->ops, call->count);
}

/* A job with no device tensor runs where the state is. A graph can only hold work on a GPU, so in a
 * capture the state moves there first. */
static fp8d_status place_by_state(const embedded *self, flight *own, fp8d_error *error) {
  engine_job *job = &own->job;
  const client_call *call = own->call;
  job->queue.gpu = engine_link_state_gpu(self->link);
  const bool is_captured =
      call->is_ordered && engine_may_use_gpu(self->engine) && cuda_is_captured(call->stream);
  if (!is_captured) {
    /* With no tensor to tell, the stream may be another GPU's. The call then waits. */
    if (job->queue.gpu && can_order(call)) order(job, NULL);
    return FP8D_OK;
  }
  if (!can_order(call)) return cuda_fail_in_capture(error);
  if (!job->queue.gpu) FP8_TRY(find_gpu(self, own, error));
  return own->must_wait ? FP8D_OK : order(job, error);
}

/* Says where and when the job runs. */
static fp8d_status place(const embedded *self, flight *own, fp8d_error *error) {
  engine_job *job = &own->job;
  const client_call *call = own->call;
  const bool may_order = call->is_ordered && call->is_blocking;
  /* An earlier run has checked the tensors, which must last as long as the plan. */
  if (may_order && job->plan && (job->queue.gpu = engine_plan_ordered_on(job->plan)))
    return order(job, error);
  if (!call->summary.has[FP8D_DEVICE])
    return call->summary.uses_state ? place_by_state(self, own, error) : FP8D_OK;
  FP8_TRY(find_gpu(self, own, error));
  if (own->must_wait) return FP8D_OK;
  if (can_order(call)) return order(job, error);
  job->ready = is_ready;
  return cuda_event_record(cuda_ordinal(job->queue.gpu), call->stream, &own->event, error);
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
                          .lease = 1, /* the engine ends with its one client */
                          .queue.stream = call->stream,
                          .is_attended = call->is_blocking,
                          .context = own},
                  .call = call};
  return place(self, own, error);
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
  flight *own = call->state;
  if (own->must_wait) return false;
  self->has_ordered |= own->job.is_ordered;
  self->flights[self->flight_count++] = own;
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
  const embedded *self = (embedded *)transport;
  fp8_backend *gpu = engine_gpu(self->engine);
  cuda_allocation allocation;
  if (cuda_locate(data, bytes, &allocation, NULL) == FP8D_OK)
    gpu = engine_link_gpu(self->link, allocation.ordinal, false);
  if (self->has_ordered) cuda_synchronize(gpu);
  gpu->methods->free(gpu, data, bytes);
}

static fp8d_status alloc_device(client_transport *transport, size_t bytes, void **data,
                                fp8d_error *error) {
  embedded *self = (embedded *)transport;
  flight probe = {.job.summary = &(fp8_batch_summary){0}};
  FP8_TRY(find_gpu(self, &probe, error));
  fp8_backend *gpu = probe.job.queue.gpu;
  FP8_TRY(gpu->methods->alloc(gpu, bytes, data, error));
  fp8d_tensor memory = fp8_vector(FP8D_U8, (int64_t)bytes, *data);
  memory.place = FP8D_DEVICE;
  engine_job job = {.ops = &FP8D_OP(FP8D_OP_ZERO, .x = {&memory, 1}), .count = 1, .queue = {gpu}};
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
  const engine_options engine = {.device = options->device,
                                 .threads = options->threads,
                                 .opens_gpus_on_need = true,
                                 .allocator = options->allocator,
                                 .route = getenv("FP8D_ROUTE")};
  fp8d_status status = engine_open(&engine, &self->engine, error);
  if (!status) status = engine_link_open(self->engine, "embedded", &self->link, error);
  if (status)
    close_embedded(&self->transport);
  else
    *transport = &self->transport;
  return status;
}
