#include "server/batch.h"

#include <stdlib.h>

#include "server/log.h"
#include "server/pool.h"

enum { SMALL_MEMORY = 32 << 10, LARGE_ARENA = 16 << 20, HUGE_PAGE = 2 << 20, CACHE_LINE = 64 };

/* The job may end before engine_job_submit returns. Whichever thread comes second reports the end.
 */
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
                            error->status == FP8D_IO || error->status == FP8D_INTERNAL ||
                            error->status == FP8D_STATE_LOST;
  server_log_fields(for_operator ? SERVER_LOG_WARNING : SERVER_LOG_DEBUG, "request_failed",
                    (const char *const[]){"tenant", session->tenant, "status",
                                          fp8d_status_name(error->status), "reason", error->message,
                                          NULL});
}

void server_batch_free(server_batch *batch) {
  server_pool *pool = server_service_pool(batch->session->service);
  record(batch);
  free(batch->job.report);
  const bool has_large_arena = batch->taken + batch->unpaid - batch->block_size > LARGE_ARENA;
  if (batch->block_size) server_pool_put_block(pool, batch->image, batch->block_size);
  if (batch->job.filled_plan)
    batch->plan->taken += batch->planned;
  else
    batch->taken += batch->planned;
  server_session_give(batch->session, SERVER_LIMIT_IN_FLIGHT, batch->taken);
  if (batch->plan) server_plan_let_go(batch->plan);
  server_pool_put_batch(pool, batch, has_large_arena);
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

static fp8d_status pay_up_to(server_batch *batch, uint64_t end, fp8d_error *error) {
  const uint64_t unpaid = end < batch->image_size ? batch->image_size - end : 0;
  if (unpaid >= batch->unpaid) return FP8D_OK;
  FP8_TRY(reserve(batch, batch->unpaid - unpaid, error));
  batch->unpaid = unpaid;
  return FP8D_OK;
}

static fp8d_status provide_memory(void *context, uint64_t size, const proto_extents *inputs,
                                  char **data, fp8d_error *error) {
  server_batch *batch = context;
  if (batch->keeps_plan && size > PROTO_PLAN_MEMORY)
    return fp8_fail(error, FP8D_LIMIT, "past the limit of %d bytes of memory in a plan",
                    PROTO_PLAN_MEMORY);
  const bool is_small = size <= SMALL_MEMORY || batch->keeps_plan;
  const bool pays_later = batch->is_streamed && !is_small && !batch->plan;
  FP8_TRY(pays_later ? server_session_check_room(batch->session, size, error)
                     : reserve(batch, size, error));
  bool zeroed = false;
  if (is_small) {
    *data = fp8_arena_alloc(&batch->arena, 1, size + CACHE_LINE);
    if (*data) *data += -(uintptr_t)*data % CACHE_LINE;
  } else {
    *data = server_pool_take_block(server_service_pool(batch->session->service), size, &zeroed);
    if (*data) batch->block_size = size;
  }
  if (!*data) return fp8_fail_memory(error);
  batch->image = *data;
  batch->image_size = size;
  if (pays_later) batch->unpaid = size;
  if (zeroed) return FP8D_OK;
  clear_gaps(*data, size, inputs);
  return pay_up_to(batch, size, error); /* a block that was used before is memory already */
}

fp8d_status server_batch_pay_for_input(server_batch *batch, uint64_t bytes) {
  if (!batch->unpaid || !bytes) return FP8D_OK;
  proto_cursor ahead = batch->inputs;
  char *end = batch->image;
  for (size_t size; (size = proto_cursor_next(&ahead, bytes, &end)); bytes -= size) {
    end += size;
    if (size == bytes) break;
  }
  return pay_up_to(batch, (uint64_t)(end - batch->image) + HUGE_PAGE, &batch->job.error);
}

static fp8d_status use_region(void *context, uint32_t number, proto_mapping *mapping,
                              fp8d_error *error) {
  server_batch *batch = context;
  server_region_use *use = fp8_arena_alloc(&batch->arena, 1, sizeof *use);
  if (!use) return fp8_fail_memory(error);
  *use = (server_region_use){number, batch->regions};
  batch->regions = use;
  return batch->region(batch, number, mapping, error);
}

static fp8d_status decode(server_batch *batch, const Fp8d__V1__Batch *message, fp8d_error *error) {
  const int64_t *limits = server_service_options(batch->session->service)->limits;
  const proto_decoder decoder = {.max_tensors = limits[SERVER_LIMIT_TENSORS],
                                 .max_rank = limits[SERVER_LIMIT_RANK],
                                 .max_name = limits[SERVER_LIMIT_NAME],
                                 .reserve = reserve,
                                 .region = batch->region ? use_region : NULL,
                                 .memory = provide_memory,
                                 .context = batch};
  proto_decoded *decoded = &batch->decoded;
  FP8_TRY(proto_decode_batch(message, &decoder, &batch->arena, decoded, error));
  FP8_TRY(fp8_batch_check(decoded->ops, decoded->count, &batch->summary, error));
  if (message->n_outputs) return FP8D_OK;
  return proto_check_inputs_unwritten(decoded->ops, decoded->count, &decoded->inputs, error);
}

/* Moves all that is decoded to a new plan, of which the batch is then the first run. */
static fp8d_status keep_as_plan(server_batch *batch, uint32_t number, fp8d_error *error) {
  FP8_TRY(reserve(batch, batch->arena.left, error));
  FP8_TRY(server_plans_add(batch->plans, number, batch->session, &batch->plan, error));
  server_plan *plan = batch->plan;
  plan->taken = batch->taken;
  plan->arena = batch->arena;
  plan->decoded = batch->decoded;
  plan->summary = batch->summary;
  plan->regions = batch->regions;
  plan->memory = batch->image;
  plan->memory_size = batch->image_size;
  batch->taken = 0;
  batch->arena = (fp8_arena){0};
  batch->keeps_plan = false;
  return FP8D_OK;
}

static fp8d_status decode_run(server_batch *batch, const Fp8d__V1__Batch *message,
                              fp8d_error *error) {
  FP8_TRY(server_plans_find(batch->plans, message->plan, &batch->plan, error));
  batch->decoded = batch->plan->decoded;
  batch->summary = batch->plan->summary;
  batch->regions = batch->plan->regions;
  FP8_TRY(reserve(batch, message->n_operations * sizeof(fp8d_op), error));
  return proto_decode_plan_run(message, &batch->arena, &batch->decoded, error);
}

static fp8d_status point_at_image(server_batch *batch, proto_extents *extents, fp8d_error *error) {
  const size_t count = extents->count;
  FP8_TRY(reserve(batch, count * sizeof *extents->items, error));
  extents->items = fp8_arena_copy(&batch->arena, extents->items, count, sizeof *extents->items);
  if (!extents->items) return fp8_fail_memory(error);
  for (size_t i = 0; i < count; i++)
    extents->items[i].data = batch->image + extents->items[i].offset;
  return FP8D_OK;
}

static void lend_image_to_plan(engine_job *job) {
  const server_batch *batch = job->context;
  memcpy(batch->plan->memory, batch->image, batch->image_size);
}

/* A plan's operations point into its own memory, and several runs may be in flight. So each has an
 * image of that memory, which is copied there when the run starts, and back when it ends. */
static fp8d_status give_run_an_image(server_batch *batch, fp8d_error *error) {
  proto_decoded *decoded = &batch->decoded;
  char *image;
  FP8_TRY(provide_memory(batch, batch->plan->memory_size, &decoded->inputs, &image, error));
  batch->job.on_start = lend_image_to_plan;
  FP8_TRY(point_at_image(batch, &decoded->inputs, error));
  return point_at_image(batch, &decoded->outputs, error);
}

/* A client that has lost changes must not go on with leased names from before them. So its batch
 * frees those in place of running, and then fails. */
static fp8d_status check_standing(server_batch *batch, const Fp8d__V1__Batch *message) {
  static const fp8d_op END_LEASE = {sizeof END_LEASE, FP8D_OP_END_LEASE};
  server_session *session = batch->session;
  engine_job *job = &batch->job;
  const fp8d_status status =
      server_ledger_admit(server_service_ledger(session->service), session->tenant,
                          &session->standing, message, &batch->summary, &batch->run, &job->error);
  if (status != FP8D_STATE_LOST || !message->lease) return status;
  batch->loss = fp8_arena_copy(&batch->arena, &job->error, 1, sizeof job->error);
  if (!batch->loss) return fp8_fail_memory(&job->error);
  *job = (engine_job){&END_LEASE, 1, .lease = message->lease};
  return FP8D_OK;
}

fp8d_status server_batch_admit(server_batch *batch, const Fp8d__V1__Batch *message) {
  engine_job *job = &batch->job;
  fp8d_error *error = &job->error;
  const proto_decoded *decoded = &batch->decoded;
  batch->id = message->id;
  batch->keeps_plan = message->keep_plan != 0;
  batch->is_streamed = message->streamed != 0;
  FP8_TRY(server_service_health(batch->session->service, error));
  if (!batch->plans && (message->plan || message->keep_plan || message->n_release_plans))
    return fp8_fail(error, FP8D_INVALID, "Run keeps no plans; use Link");
  if (message->order && !batch->region)
    return fp8_fail(error, FP8D_UNSUPPORTED, "only the local socket takes ordered batches");
  if ((unsigned)message->detour >= PROTO_DETOUR_COUNT)
    return fp8_fail(error, FP8D_UNSUPPORTED, "this daemon knows no detour %d", message->detour);
  if (message->detour) server_service_count_detour(batch->session->service, message->detour);
  for (size_t i = 0; i < message->n_release_plans; i++)
    server_plans_drop(batch->plans, message->release_plans[i]);
  FP8_TRY(message->plan ? decode_run(batch, message, error) : decode(batch, message, error));
  if (message->keep_plan) FP8_TRY(keep_as_plan(batch, message->keep_plan, error));
  if (batch->plan && batch->plan->memory_size) FP8_TRY(give_run_an_image(batch, error));

  job->ops = decoded->ops;
  job->count = decoded->count;
  job->summary = &batch->summary;
  job->plan = batch->plan ? batch->plan->compiled : NULL;
  job->whole_call = decoded->whole_call;
  job->deadline_ns = decoded->deadline_ns;
  job->lease = message->lease;
  job->patience_ns =
      server_service_options(batch->session->service)->limits[SERVER_LIMIT_STALL_MS] * 1000000;
  FP8_TRY(check_standing(batch, message));
  batch->inputs = proto_cursor_of(&decoded->inputs);
  batch->outputs = proto_cursor_of(&decoded->outputs);
  FP8_TRY(server_batch_pay_for_input(batch, message->data.len));
  proto_cursor_write(&batch->inputs, message->data.data, message->data.len);
  batch->stage = ADMITTED;
  return FP8D_OK;
}

static void on_job_done(engine_job *job) {
  server_batch *batch = job->context;
  if (batch->loss && job->error.status == FP8D_OK) job->error = *batch->loss;
  if (job->on_start && job->error.status == FP8D_OK)
    memcpy(batch->image, batch->plan->memory, batch->image_size);
  if (atomic_exchange(&batch->stage, ENDED) == RUNNING) batch->done(batch);
}

/* Every transport's batches reach the engine here. Returns whether it has already ended. */
bool server_batch_submit(server_batch *batch) {
  if (batch->inputs.left && batch->job.error.status == FP8D_OK)
    fp8_error_set(&batch->job.error, FP8D_INVALID, "the batch's input ended early");
  if (batch->job.error.status || pay_up_to(batch, batch->image_size, &batch->job.error))
    return true;
  batch->received = batch->decoded.inputs.bytes;
  batch->job.done = on_job_done;
  batch->job.reserve = reserve_for_plan;
  batch->job.context = batch;
  batch->stage = SUBMITTING;
  engine_job_submit(batch->session->link, &batch->job);
  int expected = SUBMITTING;
  return !atomic_compare_exchange_strong(&batch->stage, &expected, RUNNING);
}

bool server_batch_cancel(server_batch *batch) {
  const bool is_withdrawn =
      batch->stage == RUNNING && engine_job_stop(batch->session->link, &batch->job, FP8D_CANCELLED);
  if (is_withdrawn) on_job_done(&batch->job);
  return is_withdrawn;
}

void server_batch_result(server_batch *batch, proto_result *result) {
  if (batch->job.error.status != FP8D_OK || batch->stage != ENDED) batch->outputs.left = 0;
  batch->sent = batch->outputs.left;
  proto_encode_result(&batch->job.error, batch->job.report, result);
  result->message.on_gpu = batch->job.ran_on == FP8D_DEVICE;
  if (batch->job.error.status || !batch->job.change || !batch->run) return;
  batch->mark = (Fp8d__V1__Mark)FP8D__V1__MARK__INIT;
  batch->mark.run = batch->run;
  batch->mark.change = (uint64_t)batch->job.change;
  result->message.mark = &batch->mark;
}
