#include <sys/socket.h>
#include <unistd.h>

#include "proto/envelope.h"
#include "server/calls.h"

/* Copying more than this into a reply would hold up the loop. */
enum { LARGEST_INLINE_OUTPUT = 1 << 20 };

static server_local_call *call_at(server_connection *connection, unsigned index) {
  return &connection->calls[(connection->first_call + index) % SERVER_CALL_DEPTH];
}

static void end_call(server_local_call *call) {
  server_batch *batch = call->batch;
  if (batch->job.is_ordered)
    call->is_queued = server_stream_end(&call->connection->stream, &batch->job, batch->plan);
  call->ended = true;
}

static void note_end(server_work *work) {
  server_local_call *call = work->context;
  end_call(call);
  call->connection->on_progress(call->connection);
}

static void on_batch_done(server_batch *batch) {
  server_local_call *call = batch->context;
  server_service_post(batch->session->service, &call->on_end);
}

static fp8d_status find_region(void *batch, uint32_t number, proto_mapping *mapping,
                               fp8d_error *error) {
  const server_local_call *call = ((server_batch *)batch)->context;
  return server_regions_find(&call->connection->regions, number, mapping, error);
}

static server_local_call *add_call(server_connection *connection) {
  server_batch *batch = server_batch_new(&connection->session);
  if (!batch) {
    connection->fault = "out of memory";
    return NULL;
  }
  server_local_call *call = call_at(connection, connection->call_count++);
  *call = (server_local_call){connection, batch, .on_end = {.on_loop = note_end, .context = call}};
  call->is_alone = connection->call_count == 1;
  batch->done = on_batch_done;
  batch->region = find_region;
  batch->plans = &connection->plans;
  batch->context = call;
  return call;
}

static bool begin_ordered(engine_job *job) {
  const server_local_call *call = ((server_batch *)job->context)->context;
  return server_stream_begin(&call->connection->stream, job);
}

static fp8d_status order(server_batch *batch, uint64_t number) {
  const server_local_call *call = batch->context;
  server_stream *stream = &call->connection->stream;
  engine_job *job = &batch->job;
  if (!call->is_alone)
    return fp8_fail(&job->error, FP8D_INVALID,
                    "an ordered batch must wait for the answers to earlier requests");
  FP8_TRY(server_stream_admit(stream, number, job));
  if (!server_stream_begin(stream, job)) job->ready = begin_ordered;
  return job->error.status;
}

static fp8d_status admit(server_batch *batch, const Fp8d__V1__Batch *message) {
  if (message->streamed)
    return fp8_fail(&batch->job.error, FP8D_UNSUPPORTED, "the local socket takes no chunks");
  FP8_TRY(server_batch_admit(batch, message));
  if (batch->outputs.left <= LARGEST_INLINE_OUTPUT)
    return message->order && !batch->loss ? order(batch, message->order) : FP8D_OK;
  return fp8_fail(&batch->job.error, FP8D_LIMIT,
                  "past the local socket's limit of %d bytes of inline output: use a region",
                  LARGEST_INLINE_OUTPUT);
}

/* Unpacks the frame and starts it if it is a batch, on the loop or in a work item. */
static void read_request(server_work *work) {
  server_connection *connection = work->context;
  server_batch *batch = connection->busy_call->batch;
  const uint8_t *bytes;
  size_t size;
  proto_frames_peek(&connection->frames, &bytes, &size);
  const fp8d_status status =
      server_batch_unpack(batch, &fp8d__v1__request__descriptor, bytes, size, &connection->request);
  proto_frames_pop(&connection->frames);
  server_session_give(&connection->session, SERVER_LIMIT_IN_FLIGHT, connection->frame_budget);
  connection->frame_budget = 0;
  const Fp8d__V1__Request *request = connection->request;
  connection->still_runs = false;
  if (status != FP8D_OK) {
    connection->request = NULL;
  } else if (proto_message_check(&request->base, &batch->job.error) != FP8D_OK) {
    /* Even a refused region takes its descriptor, or the next one would get it. */
    if (request->body_case != FP8D__V1__REQUEST__BODY_ADD_REGION) connection->request = NULL;
  } else if (request->body_case == FP8D__V1__REQUEST__BODY_BATCH) {
    connection->request = NULL;
    connection->still_runs = admit(batch, request->batch) == FP8D_OK && !server_batch_submit(batch);
  }
}

/* The region that a request releases or replaces, or 0. */
static uint32_t region_to_go(const Fp8d__V1__Request *request) {
  if (request->body_case == FP8D__V1__REQUEST__BODY_RELEASE_REGION)
    return request->release_region->region;
  return request->body_case == FP8D__V1__REQUEST__BODY_ADD_REGION ? request->add_region->number : 0;
}

static fp8d_status open_queue(server_local_call *call, const Fp8d__V1__OpenQueue *request,
                              fp8d_error *error) {
  server_connection *connection = call->connection;
  proto_mapping region;
  FP8_TRY(server_regions_find(&connection->regions, request->region, &region, error));
  uint8_t *event = fp8_arena_alloc(&call->batch->arena, 1, CUDA_HANDLE_BYTES);
  if (!event) return fp8_fail_memory(error);
  FP8_TRY(server_stream_open(&connection->stream, connection->session.service,
                             connection->session.link, request, region, event, error));
  call->event = (ProtobufCBinaryData){CUDA_HANDLE_BYTES, event};
  return FP8D_OK;
}

static void change_regions(server_work *work) {
  server_connection *connection = work->context;
  server_local_call *call = connection->busy_call;
  const Fp8d__V1__Request *request = connection->request;
  fp8d_error *error = &call->batch->job.error;
  const uint32_t leaving = region_to_go(request);
  if (leaving && leaving == connection->stream.region)
    fp8_error_set(error, FP8D_INVALID, "region %u holds the counters of the link's queue", leaving);
  else
    server_plans_drop_users_of(&connection->plans, leaving);
  if (request->body_case == FP8D__V1__REQUEST__BODY_OPEN_QUEUE) {
    open_queue(call, request->open_queue, error);
    return;
  }
  if (request->body_case == FP8D__V1__REQUEST__BODY_RELEASE_REGION) {
    if (!error->status)
      server_regions_release(&connection->regions, request->release_region, error);
    return;
  }
  if (request->body_case == FP8D__V1__REQUEST__BODY_ADD_DEVICE_REGION) {
    server_regions_add_device(&connection->regions, request->add_device_region, &call->region,
                              error);
    return;
  }
  const int fd = connection->fd_count ? connection->fds[0] : -1;
  if (fd >= 0) memmove(connection->fds, connection->fds + 1, --connection->fd_count * sizeof fd);
  if (!error->status)
    server_regions_add(&connection->regions, request->add_region, fd, &call->region, error);
  if (fd >= 0) close(fd);
}

static void after_region_change(server_work *work) {
  server_connection *connection = work->context;
  connection->busy_call->ended = true;
  connection->busy_call = NULL;
  connection->on_progress(connection);
}

/* Kernels that outlast their batch use only device memory. */
static bool is_device_region(const server_connection *connection, uint32_t number) {
  proto_mapping region;
  return server_regions_find(&connection->regions, number, &region, NULL) == FP8D_OK &&
         region.place == FP8D_DEVICE;
}

void server_calls_change_regions(server_connection *connection) {
  if (!connection->waits_for_region) return;
  const uint32_t leaving = region_to_go(connection->request);
  for (unsigned i = 0; i < connection->call_count; i++)
    if (server_uses_region(call_at(connection, i)->batch->regions, leaving)) return;
  connection->waits_for_stream =
      is_device_region(connection, leaving) && !server_stream_is_idle(&connection->stream);
  if (connection->waits_for_stream) return;
  connection->waits_for_region = false;
  connection->work = (server_work){change_regions, after_region_change, connection};
  server_service_post(connection->session.service, &connection->work);
}

/* So small a frame goes whole or not at all. If it cannot, the batch's result tells the same. */
static void tell_withdrawn(const server_connection *connection, uint64_t id) {
  proto_cancel notice;
  uint8_t frame[32];
  proto_cancel_init(&notice, id);
  proto_frame_write(&notice.response.base, frame);
  if (!connection->reply_left)
    send(connection->fd, frame, proto_frame_size(&notice.response.base), MSG_NOSIGNAL);
}

static void cancel_by_id(server_connection *connection, uint64_t id) {
  for (unsigned i = connection->call_count; i-- > 0;) {
    server_batch *batch = call_at(connection, i)->batch;
    if (batch->id == id && server_batch_cancel(batch)) tell_withdrawn(connection, id);
  }
}

/* What follows read_request, on the loop. */
static void act_on_request(server_connection *connection) {
  server_local_call *call = connection->busy_call;
  connection->busy_call = NULL;
  if (!connection->request) {
    if (!connection->still_runs) end_call(call);
    return;
  }
  switch (connection->request->body_case) {
  case FP8D__V1__REQUEST__BODY_CANCEL:
    connection->call_count--;
    server_batch_free(call->batch);
    server_calls_cancel(connection);
    break;
  case FP8D__V1__REQUEST__BODY_CANCEL_BATCH:
    connection->call_count--;
    cancel_by_id(connection, connection->request->cancel_batch->id);
    server_batch_free(call->batch);
    break;
  case FP8D__V1__REQUEST__BODY_ADD_REGION:
  case FP8D__V1__REQUEST__BODY_ADD_DEVICE_REGION:
  case FP8D__V1__REQUEST__BODY_RELEASE_REGION:
  case FP8D__V1__REQUEST__BODY_OPEN_QUEUE:
    connection->busy_call = call;
    connection->waits_for_region = true;
    break;
  default:
    fp8_error_set(&call->batch->job.error, FP8D_INVALID, "the request is empty or a chunk");
    call->ended = true;
  }
}

static void after_slow_read(server_work *work) {
  server_connection *connection = work->context;
  act_on_request(connection);
  if (connection->closing) server_calls_cancel(connection);
  connection->on_progress(connection);
}

static void start_request(server_connection *connection, size_t size) {
  connection->busy_call = add_call(connection);
  if (!connection->busy_call) return;
  connection->reading_since = 0;
  connection->work = (server_work){read_request, after_slow_read, connection};
  if (size > SERVER_QUICK_MESSAGE) {
    server_service_post(connection->session.service, &connection->work);
    return;
  }
  read_request(&connection->work);
  act_on_request(connection);
}

static fp8d_status accept_large(server_connection *connection, size_t size, fp8d_error *error) {
  const server_options *options = server_service_options(connection->session.service);
  const fp8d_status status = size > (size_t)options->limits[SERVER_LIMIT_MESSAGE]
                                 ? server_refuse_past(options, SERVER_LIMIT_MESSAGE, error)
                                 : server_session_check_room(&connection->session, size, error);
  if (status != FP8D_OK) {
    proto_frames_skip(&connection->frames);
    return status;
  }
  return proto_frames_accept(&connection->frames) ? FP8D_OK : fp8_fail_memory(error);
}

/* A frame that is refused is answered at once, and the rest of its bytes are passed over. */
static void refuse_frame(server_connection *connection, const fp8d_error *error) {
  server_local_call *call = add_call(connection);
  if (!call) return;
  call->batch->job.error = *error;
  call->ended = true;
}

static void start_large_frame(server_connection *connection, size_t size) {
  fp8d_error error;
  if (accept_large(connection, size, &error) != FP8D_OK) refuse_frame(connection, &error);
}

/* A large frame is charged as it arrives. Returns false if that has refused it. */
static bool pay_for_frame(server_connection *connection) {
  proto_frames *frames = &connection->frames;
  const uint64_t due =
      frames->large ? frames->size - frames->missing - connection->frame_budget : 0;
  fp8d_error error;
  if (!due || !server_session_take(&connection->session, SERVER_LIMIT_IN_FLIGHT, due, &error)) {
    connection->frame_budget += due;
    return true;
  }
  proto_frames_drop(frames);
  server_session_give(&connection->session, SERVER_LIMIT_IN_FLIGHT, connection->frame_budget);
  connection->frame_budget = 0;
  refuse_frame(connection, &error);
  return false;
}

bool server_calls_take_next(server_connection *connection) {
  const uint8_t *bytes;
  size_t size;
  if (!pay_for_frame(connection)) return true;
  switch (proto_frames_peek(&connection->frames, &bytes, &size)) {
  case PROTO_FRAME_INCOMPLETE: return false;
  case PROTO_FRAME_READY: start_request(connection, size); break;
  case PROTO_FRAME_LARGE: start_large_frame(connection, size); break;
  case PROTO_FRAME_FOREIGN: connection->fault = "it does not speak fp8d's framing";
  }
  return true;
}

void server_calls_cancel(server_connection *connection) {
  /* The newest first, so that none starts in the place of one that was just cancelled. */
  for (unsigned i = connection->call_count; i-- > 0;)
    if (call_at(connection, i) != connection->busy_call)
      server_batch_cancel(call_at(connection, i)->batch);
}

bool server_calls_can_answer(server_connection *connection) {
  const server_local_call *call = call_at(connection, 0);
  return connection->call_count && call->ended && call != connection->busy_call;
}

bool server_calls_answer(server_connection *connection) {
  const server_local_call *call = call_at(connection, 0);
  server_batch *batch = call->batch;
  proto_result result;
  server_batch_result(batch, &result);
  result.message.region = call->region;
  result.message.event = call->event;
  result.message.queued = call->is_queued;
  if (proto_take_inline(&batch->outputs, LARGEST_INLINE_OUTPUT, &batch->arena, &result.message.data,
                        NULL) != FP8D_OK)
    return false;
  return proto_frame_result(&result.message, &batch->arena, &connection->reply,
                            &connection->reply_left, NULL) == FP8D_OK;
}

void server_calls_retire(server_connection *connection) {
  server_batch_free(call_at(connection, 0)->batch);
  connection->first_call++;
  connection->call_count--;
  connection->reply_left = connection->writing_since = 0;
}
