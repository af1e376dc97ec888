#include "server/batch.h"

#include <stdlib.h>

#include "server/log.h"
#include "server/pool.h"

enum { SMALL_MEMORY = 32 << 10, LARGE_ARENA = 16 << 20, CACHE_LINE = 64 };

/* Whichever of the submitter and the engine moves on from SUBMITTING second reports the end. */
enum { FRESH, ADMITTED, SUBMITTING, RUNNING, ENDED };

server_batch *server_batch_new(server_session *session) {
  server_batch *batch = server_pool_take_batch(server_service_pool(session->service));
  if (!batch) return NULL;
  const fp8_arena arena = batch->arena;
  *batch = (server_batch){.session = session, .arena = arena};
  return batch;
}

static void record(const server_batch *batch) {
  const server_session *session = batch->session;
  const fp8d_error *error = &batch->job.error;
  const bool abandoned = batch->stage == ADMITTED && error->status == FP8D_OK;
  if (batch->stage == FRESH && error->status == FP8D_OK) return;
  server_service_count(session->service, session->via, abandoned ? FP8D_CANCELLED : error->status,
                       batch->received, batch->sent);
  if (error->status == FP8D_OK) return;
  const bool for_operator = error->status == FP8D_LIMIT || error->status == FP8D_NO_MEMORY ||
                            error->status == FP8D_IO || error->status == FP8D_INTERNAL;
  server_log_fields(for_operator ? SERVER_LOG_WARNING : SERVER_LOG_DEBUG, "request_failed",
                    (const char *const[]){"tenant", session->tenant, "status",
                                          fp8d_status_name(error->status), "reason", error->message,
                                          NULL});
}

void server_batch_free(server_batch *batch) {
  server_pool *pool = server_service_pool(batch->session->service);
  record(batch);
  free(batch->job.report);
  if (batch->memory) server_pool_put_block(pool, batch->memory, batch->memory_size);
  server_session_give(batch->session, SERVER_LIMIT_IN_FLIGHT, batch->taken + batch->planned);
  server_pool_put_batch(pool, batch, batch->taken - batch->memory_size > LARGE_ARENA);
}

static fp8d_status reserve(void *context, uint64_t bytes, fp8d_error *error) {
  server_batch *batch = context;
  FP8_TRY(server_session_take(batch->session, SERVER_LIMIT_IN_FLIGHT, bytes, error));
  batch->taken += bytes;
  return FP8D_OK;
}

/* The engine's arena holds the plan, so it has a count of its own. */
static fp8d_status reserve_for_plan(void *context, uint64_t bytes, fp8d_error *error) {
  server_batch *batch = context;
  FP8_TRY(server_session_take(batch->session, SERVER_LIMIT_IN_FLIGHT, bytes, error));
  batch->planned += bytes;
  return FP8D_OK;
}

fp8d_status server_batch_unpack(server_batch *batch, const ProtobufCMessageDescriptor *type,
                                const void *bytes, size_t size, void *message_pointer) {
  const server_options *options = server_service_options(batch->session->service);
  fp8d_error *error = &batch->job.error;
  if (size > (size_t)options->limits[SERVER_LIMIT_MESSAGE])
    return server_refuse_past(options, SERVER_LIMIT_MESSAGE, error);
  const proto_decoder decoder = {.reserve = reserve, .context = batch};
  return proto_message_unpack_for(&decoder, type, bytes, size, &batch->arena, message_pointer,
                                  error);
}

/* The memory may have been another tenant's, and all that the inputs do not fill can be read. */
static void clear_gaps(char *memory, uint64_t size, const proto_extents *inputs) {
  uint64_t end = 0;
  for (size_t i = 0; i < inputs->count; i++) {
    memset(memory + end, 0, inputs->items[i].offset - end);
    end = inputs->items[i].offset + inputs->items[i].size;
  }
  memset(memory + end, 0, size - end);
}

static fp8d_status provide_memory(void *context, uint64_t size, const proto_extents *inputs,
                                  char **data, fp8d_error *error) {
  server_batch *batch = context;
  FP8_TRY(reserve(batch, size, error));
  bool zeroed = false;
  if (size <= SMALL_MEMORY) {
    *data = fp8_arena_alloc(&batch->arena, 1, size + CACHE_LINE);
    if (*data) *data += -(uintptr_t)*data % CACHE_LINE;
  } else {
    *data = server_pool_take_block(server_service_pool(batch->session->service), size, &zeroed);
    batch->memory = *data;
    batch->memory_size = size;
  }
  if (!*data) return fp8_fail_memory(error);
  if (!zeroed) clear_gaps(*data, size, inputs);
  return FP8D_OK;
}

fp8d_status server_batch_admit(server_batch *batch, const Fp8d__V1__Batch *message) {
  const int64_t *limits = server_service_options(batch->session->service)->limits;
  const proto_decoder decoder = {.max_tensors = limits[SERVER_LIMIT_TENSORS],
                                 .max_rank = limits[SERVER_LIMIT_RANK],
                                 .max_name = limits[SERVER_LIMIT_NAME],
                                 .reserve = reserve,
                                 .region = batch->region,
                                 .memory = provide_memory,
                                 .context = batch};
  engine_job *job = &batch->job;
  proto_decoded *decoded = &batch->decoded;
  FP8_TRY(server_service_health(batch->session->service, &job->error));
  FP8_TRY(proto_decode_batch(message, &decoder, &batch->arena, decoded, &job->error));
  FP8_TRY(fp8_batch_check(decoded->ops, decoded->count, &batch->summary, &job->error));
  if (!message->n_outputs)
    FP8_TRY(
        proto_check_inputs_unwritten(decoded->ops, decoded->count, &decoded->inputs, &job->error));
  job->ops = decoded->ops;
  job->count = decoded->count;
  job->summary = &batch->summary;
  job->deadline_ns = decoded->deadline_ns;
  batch->inputs = proto_cursor_of(&decoded->inputs);
  batch->outputs = proto_cursor_of(&decoded->outputs);
  proto_cursor_write(&batch->inputs, message->data.data, message->data.len);
  batch->stage = ADMITTED;
  return FP8D_OK;
}

static void on_job_done(engine_job *job) {
  server_batch *batch = job->context;
  if (atomic_exchange(&batch->stage, ENDED) == RUNNING) batch->done(batch);
}

/* Every transport's batches reach the engine here. */
bool server_batch_submit(server_batch *batch) {
  if (batch->inputs.left && batch->job.error.status == FP8D_OK)
    fp8_error_set(&batch->job.error, FP8D_INVALID, "the batch's input ended early");
  if (batch->job.error.status != FP8D_OK) return true;
  batch->received = batch->decoded.inputs.bytes;
  batch->job.done = on_job_done;
  batch->job.reserve = reserve_for_plan;
  batch->job.context = batch;
  batch->stage = SUBMITTING;
  engine_job_submit(batch->session->link, &batch->job);
  int expected = SUBMITTING;
  return !atomic_compare_exchange_strong(&batch->stage, &expected, RUNNING);
}

void server_batch_cancel(server_batch *batch) {
  if (batch->stage == RUNNING) engine_job_cancel(batch->session->link, &batch->job);
}

void server_batch_result(server_batch *batch, proto_result *result) {
  if (batch->job.error.status != FP8D_OK || batch->stage != ENDED) batch->outputs.left = 0;
  batch->sent = batch->outputs.left;
  proto_encode_result(&batch->job.error, batch->job.report, result);
}
