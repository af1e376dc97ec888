#include "server/stream.h"

#include <inttypes.h>

/* A launch blocks its thread once the driver's queue for the stream is full, at about a thousand.
 * That thread serves other clients, so the launches that may wait for a client are estimated, and
 * kept below that. */
enum { PENDING_LAUNCHES = 768, LAUNCHES_PER_OP = 6, TENSORS_PER_LAUNCH = 32 };

static server_mark *mark_at(server_stream *stream, uint64_t count) {
  return &stream->marks[count % SERVER_STREAM_DEPTH];
}

fp8d_status server_stream_open(server_stream *stream, server_service *service, engine_link *link,
                               const Fp8d__V1__OpenQueue *request, proto_mapping region,
                               uint8_t event[CUDA_HANDLE_BYTES], fp8d_error *error) {
  const size_t bytes = sizeof(cuda_progress);
  FP8_TRY(proto_message_check(&request->base, error));
  if (stream->receiver) return fp8_fail(error, FP8D_EXISTS, "this link has a queue already");
  if (region.place != FP8D_HOST || request->offset % bytes || region.size < bytes ||
      request->offset > region.size - bytes)
    return fp8_fail(error, FP8D_INVALID,
                    "a queue's counters must lie in a host region, at a multiple of %zu", bytes);
  fp8_backend *gpu = engine_gpu(server_service_engine(service));
  if (!gpu) return fp8_fail(error, FP8D_UNSUPPORTED, "the daemon has no GPU");
  stream->progress = (cuda_progress *)(region.data + request->offset);
  FP8_TRY(cuda_receiver_open(gpu, stream->progress, event, &stream->receiver, error));
  stream->service = service;
  stream->link = link;
  stream->region = request->region;
  return FP8D_OK;
}

void server_stream_close(server_stream *stream, bool is_client_connected) {
  if (!stream->receiver) return;
  for (int i = 0; i < SERVER_STREAM_DEPTH; i++) cuda_event_free(stream->marks[i].event);
  cuda_receiver_close(stream->receiver, is_client_connected);
}

/* Counts the batches whose kernels have ended. A fault ends them all. */
static fp8d_status catch_up(server_stream *stream, fp8d_error *error) {
  fp8d_status status = FP8D_OK;
  for (; stream->finished < stream->marked; stream->finished++) {
    const server_mark *mark = mark_at(stream, stream->finished);
    bool is_done = false;
    status = mark->is_recorded ? cuda_event_poll(mark->event, &is_done, error)
                               : cuda_receiver_poll(stream->receiver, &is_done, error);
    if (!is_done && status != FP8D_DEVICE_FAULT) break;
    stream->pending_launches -= mark->launches;
  }
  return status;
}

static void retire_finished(server_stream *stream) {
  for (; stream->retired < stream->finished; stream->retired++) {
    server_plan *plan = mark_at(stream, stream->retired)->plan;
    if (plan) server_plan_let_go(plan);
  }
}

fp8d_status server_stream_admit(server_stream *stream, uint64_t number, engine_job *job) {
  const fp8_batch_summary *summary = job->summary;
  if (!stream->receiver)
    return fp8_fail(&job->error, FP8D_INVALID, "an ordered batch needs open_queue first");
  if (number <= stream->number || number - stream->number > PROTO_ORDER_STEP)
    return fp8_fail(&job->error, FP8D_INVALID, "order %" PRIu64 " cannot follow %" PRIu64, number,
                    stream->number);
  if (!(summary->has[FP8D_DEVICE] || summary->uses_state) ||
      !engine_can_order(job->ops, job->count))
    return fp8_fail(&job->error, FP8D_INVALID,
                    "this batch cannot be ordered: it must compute on the GPU, with aligned "
                    "tensors, and use the host's only for small inputs");
  stream->number = number;
  stream->launches =
      (int64_t)(job->count * LAUNCHES_PER_OP + summary->tensors / TENSORS_PER_LAUNCH);
  stream->is_admitted = true;
  stream->has_begun = false;
  job->queue = cuda_receiver_queue(stream->receiver);
  job->is_ordered = true;
  return FP8D_OK;
}

/* A batch that is too long by itself goes once nothing is left for it to wait for. */
static bool has_room(const server_stream *stream) {
  const uint64_t pending = stream->marked - stream->finished;
  if (stream->pending_launches + stream->launches <= PENDING_LAUNCHES)
    return pending < SERVER_STREAM_DEPTH;
  return !pending && cuda_counter_has_passed(stream->progress->reached, (uint32_t)stream->number);
}

bool server_stream_begin(server_stream *stream, engine_job *job) {
  if (catch_up(stream, &job->error) != FP8D_OK) return true;
  if (!has_room(stream)) return false;
  stream->has_begun =
      cuda_receiver_await(stream->receiver, (uint32_t)stream->number, &job->error) == FP8D_OK;
  return true;
}

static bool mark_end(server_stream *stream, engine_job *job, server_plan *plan) {
  fp8d_error failure;
  const bool is_queued =
      cuda_receiver_finish(stream->receiver, (uint32_t)stream->number, &failure) == FP8D_OK;
  if (!is_queued) {
    job->error = failure;
    job->error.outcome = FP8D_OUTCOME_UNKNOWN;
  }
  server_mark *mark = mark_at(stream, stream->marked++);
  mark->is_recorded = cuda_event_set(&job->queue, &mark->event, NULL) == FP8D_OK;
  mark->launches = stream->launches;
  mark->number = (uint32_t)stream->number;
  mark->change = job->change;
  if (stream->has_stopped_waiting && job->change) engine_link_spoil(stream->link, job->change);
  mark->plan = plan;
  if (plan) plan->holders++;
  stream->pending_launches += stream->launches;
  return is_queued;
}

bool server_stream_end(server_stream *stream, engine_job *job, server_plan *plan) {
  stream->is_admitted = false;
  retire_finished(stream);
  const bool is_queued = stream->has_begun && mark_end(stream, job, plan);
  if (job->error.status == FP8D_DEVICE_FAULT) server_service_lose_gpu(stream->service, &job->error);
  return is_queued;
}

bool server_stream_is_idle(server_stream *stream) {
  if (stream->is_admitted) return false;
  fp8d_error error;
  if (catch_up(stream, &error) == FP8D_DEVICE_FAULT)
    server_service_lose_gpu(stream->service, &error);
  retire_finished(stream);
  return stream->finished == stream->marked;
}

static void spoil_unreached_changes(server_stream *stream) {
  const uint32_t reached = stream->progress->reached;
  for (uint64_t count = stream->finished; count < stream->marked; count++) {
    const server_mark *mark = mark_at(stream, count);
    if (!mark->change || cuda_counter_has_passed(reached, mark->number)) continue;
    engine_link_spoil(stream->link, mark->change);
    return;
  }
}

void server_stream_stop_waiting(server_stream *stream) {
  spoil_unreached_changes(stream);
  stream->has_stopped_waiting = true;
  stream->progress->is_abandoned = true;
  stream->progress->reached = (uint32_t)stream->number;
}
