#include <unistd.h>

#include "proto/envelope.h"
#include "server/connection.h"

/* Copying more than this into a reply would hold up the loop. */
enum { LARGEST_INLINE_OUTPUT = 1 << 20 };

static fp8_local_call *call_at(fp8_connection *connection, unsigned index) {
  return &connection->calls[(connection->first_call + index) % FP8_CALL_DEPTH];
}

static void note_end(fp8_chore *chore) {
  fp8_local_call *call = chore->context;
  call->ended = true;
  fp8_connection_advance(call->connection);
}

static void on_batch_done(fp8_batch *batch) {
  fp8_local_call *call = batch->context;
  fp8_service_post(batch->session->service, &call->on_end);
}

static fp8d_status find_region(void *batch, uint32_t number, fp8_mapping *mapping,
                               fp8d_error *error) {
  const fp8_local_call *call = ((fp8_batch *)batch)->context;
  return fp8_regions_find(&call->connection->regions, number, mapping, error);
}

static fp8_local_call *add_call(fp8_connection *connection) {
  fp8_batch *batch = fp8_batch_new(&connection->session);
  if (!batch) {
    fp8_connection_drop(connection, "out of memory");
    return NULL;
  }
  fp8_local_call *call = call_at(connection, connection->call_count++);
  *call = (fp8_local_call){connection, batch, .on_end = {.on_loop = note_end, .context = call}};
  batch->done = on_batch_done;
  batch->region = find_region;
  batch->context = call;
  return call;
}

static fp8d_status admit(fp8_batch *batch, const Fp8d__V1__Batch *message) {
  if (message->streamed)
    return fp8_fail(&batch->job.error, FP8D_UNSUPPORTED, "the local socket takes no chunks");
  FP8_TRY(fp8_batch_admit(batch, message));
  if (batch->outputs.left <= LARGEST_INLINE_OUTPUT) return FP8D_OK;
  return fp8_fail(&batch->job.error, FP8D_LIMIT,
                  "past the local socket's limit of %d bytes of inline output: use a region",
                  LARGEST_INLINE_OUTPUT);
}

/* Unpacks the frame and starts it if it is a batch, on the loop or in a chore. */
static void read_request(fp8_chore *chore) {
  fp8_connection *connection = chore->context;
  fp8_batch *batch = connection->busy_call->batch;
  const uint8_t *bytes;
  size_t size;
  fp8_frames_peek(&connection->frames, &bytes, &size);
  const fp8d_status status =
      fp8_batch_unpack(batch, &fp8d__v1__request__descriptor, bytes, size, &connection->request);
  fp8_frames_pop(&connection->frames);
  fp8_session_give(&connection->session, FP8_LIMIT_IN_FLIGHT, connection->frame_budget);
  connection->frame_budget = 0;
  const Fp8d__V1__Request *request = connection->request;
  connection->still_runs = false;
  if (status != FP8D_OK) {
    connection->request = NULL;
  } else if (fp8_message_check(&request->base, &batch->job.error) != FP8D_OK) {
    /* Even a refused region takes its descriptor, or the next one would get it. */
    if (request->body_case != FP8D__V1__REQUEST__BODY_ADD_REGION) connection->request = NULL;
  } else if (request->body_case == FP8D__V1__REQUEST__BODY_BATCH) {
    connection->request = NULL;
    connection->still_runs = admit(batch, request->batch) == FP8D_OK && !fp8_batch_submit(batch);
  }
}

static void change_regions(fp8_chore *chore) {
  fp8_connection *connection = chore->context;
  fp8_local_call *call = connection->busy_call;
  const Fp8d__V1__Request *request = connection->request;
  fp8d_error *error = &call->batch->job.error;
  if (request->body_case == FP8D__V1__REQUEST__BODY_RELEASE_REGION) {
    fp8_regions_release(&connection->regions, request->release_region, error);
    return;
  }
  if (request->body_case == FP8D__V1__REQUEST__BODY_ADD_DEVICE_REGION) {
    fp8_regions_add_device(&connection->regions, request->add_device_region, &call->region, error);
    return;
  }
  const int fd = connection->fd_count ? connection->fds[0] : -1;
  if (fd >= 0) memmove(connection->fds, connection->fds + 1, --connection->fd_count * sizeof fd);
  if (!error->status)
    fp8_regions_add(&connection->regions, request->add_region, fd, &call->region, error);
  if (fd >= 0) close(fd);
}

static void after_region_change(fp8_chore *chore) {
  fp8_connection *connection = chore->context;
  connection->busy_call->ended = true;
  connection->busy_call = NULL;
  fp8_connection_advance(connection);
}

void fp8_calls_take_turn(fp8_connection *connection) {
  if (!connection->waits_for_turn || connection->call_count > 1) return;
  connection->waits_for_turn = false;
  connection->chore = (fp8_chore){change_regions, after_region_change, connection};
  fp8_service_post(connection->session.service, &connection->chore);
}

/* What follows read_request, on the loop. */
static void act_on_request(fp8_connection *connection) {
  fp8_local_call *call = connection->busy_call;
  connection->busy_call = NULL;
  if (!connection->request) {
    if (!connection->still_runs) call->ended = true;
    return;
  }
  switch (connection->request->body_case) {
  case FP8D__V1__REQUEST__BODY_CANCEL:
    connection->call_count--;
    fp8_batch_free(call->batch);
    fp8_calls_cancel(connection);
    break;
  case FP8D__V1__REQUEST__BODY_ADD_REGION:
  case FP8D__V1__REQUEST__BODY_ADD_DEVICE_REGION:
  case FP8D__V1__REQUEST__BODY_RELEASE_REGION:
    connection->busy_call = call;
    connection->waits_for_turn = true;
    break;
  default:
    fp8_error_set(&call->batch->job.error, FP8D_INVALID, "the request is empty or a chunk");
    call->ended = true;
  }
}

static void after_slow_read(fp8_chore *chore) {
  fp8_connection *connection = chore->context;
  act_on_request(connection);
  if (connection->closing) fp8_calls_cancel(connection);
  fp8_connection_advance(connection);
}

static void start_request(fp8_connection *connection, size_t size) {
  connection->busy_call = add_call(connection);
  if (!connection->busy_call) return;
  connection->reading_since = 0;
  connection->chore = (fp8_chore){read_request, after_slow_read, connection};
  if (size > FP8_QUICK_MESSAGE) {
    fp8_service_post(connection->session.service, &connection->chore);
    return;
  }
  read_request(&connection->chore);
  act_on_request(connection);
}

static fp8d_status accept_large(fp8_connection *connection, size_t size, fp8d_error *error) {
  const fp8_options *options = fp8_service_options(connection->session.service);
  const fp8d_status status =
      size > (size_t)options->limits[FP8_LIMIT_MESSAGE]
          ? fp8_refuse_past(options, FP8_LIMIT_MESSAGE, error)
          : fp8_session_take(&connection->session, FP8_LIMIT_IN_FLIGHT, size, error);
  if (status != FP8D_OK) {
    fp8_frames_skip(&connection->frames);
    return status;
  }
  if (!fp8_frames_accept(&connection->frames)) {
    fp8_session_give(&connection->session, FP8_LIMIT_IN_FLIGHT, size);
    return fp8_fail_memory(error);
  }
  connection->frame_budget = size;
  return FP8D_OK;
}

/* A frame that is refused is answered from its header alone, and its bytes are passed over. */
static void start_large_frame(fp8_connection *connection, size_t size) {
  fp8d_error error;
  if (accept_large(connection, size, &error) == FP8D_OK) return;
  fp8_local_call *call = add_call(connection);
  if (!call) return;
  call->batch->job.error = error;
  call->ended = true;
}

bool fp8_calls_take_next(fp8_connection *connection) {
  const uint8_t *bytes;
  size_t size;
  switch (fp8_frames_peek(&connection->frames, &bytes, &size)) {
  case FP8_FRAME_INCOMPLETE: return false;
  case FP8_FRAME_READY: start_request(connection, size); break;
  case FP8_FRAME_LARGE: start_large_frame(connection, size); break;
  case FP8_FRAME_FOREIGN: fp8_connection_drop(connection, "it does not speak fp8d's framing");
  }
  return true;
}

void fp8_calls_cancel(fp8_connection *connection) {
  /* The newest first, so that none starts in the place of one that was just cancelled. */
  for (unsigned i = connection->call_count; i-- > 0;)
    if (call_at(connection, i) != connection->busy_call)
      fp8_batch_cancel(call_at(connection, i)->batch);
}

bool fp8_calls_can_answer(fp8_connection *connection) {
  const fp8_local_call *call = call_at(connection, 0);
  return connection->call_count && call->ended && call != connection->busy_call;
}

bool fp8_calls_answer(fp8_connection *connection) {
  const fp8_local_call *call = call_at(connection, 0);
  fp8_batch *batch = call->batch;
  fp8_result result;
  fp8_batch_result(batch, &result);
  result.message.region = call->region;
  if (fp8_take_inline(&batch->outputs, LARGEST_INLINE_OUTPUT, &batch->arena, &result.message.data,
                      NULL) != FP8D_OK)
    return false;
  return fp8_frame_result(&result.message, &batch->arena, &connection->reply,
                          &connection->reply_left, NULL) == FP8D_OK;
}

void fp8_calls_retire(fp8_connection *connection) {
  fp8_batch_free(call_at(connection, 0)->batch);
  connection->first_call++;
  connection->call_count--;
  connection->reply_left = connection->writing_since = 0;
}
