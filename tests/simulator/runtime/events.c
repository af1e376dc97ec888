/* Events, and streams' waits for them. */
#include <stdlib.h>

#include "core/clock.h"
#include "tests/simulator/runtime/streams.h"

static cudaEvent_t events;

cudaEvent_t sim_new_event(bool timed) {
  cudaEvent_t event = sim_must(malloc(sizeof *event));
  *event = (struct CUevent_st){.next = events, .ordinal = sim_current_device(), .timed = timed};
  sim.counts.live++;
  return events = event;
}

static cudaError_t create_event(cudaEvent_t *event, unsigned flags) {
  const bool timed = !(flags & cudaEventDisableTiming);
  if (timed && flags & cudaEventInterprocess) return cudaErrorInvalidValue;
  *event = sim_new_event(timed);
  if (flags & cudaEventInterprocess) sim_share_event(*event);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
  SIM_CALL(create_event(event, flags));
}

static cudaError_t destroy(cudaEvent_t event) {
  if (event->destroyed) sim_abort("an event is destroyed twice");
  if (event->shared) sim_unshare_event(event);
  event->destroyed = true;
  sim.counts.live--;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { SIM_RELEASE(destroy(event)); }

static sim_point point_of(cudaEvent_t event) {
  if (event->destroyed) sim_abort("a destroyed event is used");
  sim_current_device();
  return event->shared ? (sim_point){.count = sim_last_record_of(event)} : event->recorded;
}

static cudaError_t record(cudaEvent_t event, cudaStream_t stream) {
  point_of(event);
  if (stream->graph) sim_abort("an event is captured in a graph");
  if (event->ordinal != stream->ordinal) return cudaErrorInvalidResourceHandle;
  if (event->shared) sim_record_shared(event, stream);
  if (event->timed && sim_has_reached(sim_end_of(stream)))
    event->time_ns = fp8_now_ns();
  else if (event->timed)
    sim_enqueue(stream, (sim_work){.stamped = event});
  event->recorded = sim_end_of(stream);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  SIM_CALL(record(event, sim_resolve(stream)));
}

static cudaError_t record_outside(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  if (flags != cudaEventRecordExternal) return record(event, stream);
  if (!stream->graph) return cudaErrorIllegalState;
  return sim_enqueue(stream, (sim_work){.recorded = event});
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  SIM_CALL(record_outside(event, sim_resolve(stream), flags));
}

static bool drops_wait(void) {
  const int64_t past_first = ++sim.counts.waits - sim.first_dropped_wait;
  return sim.dropped_wait_period && past_first >= 0 && past_first % sim.dropped_wait_period == 0;
}

static cudaError_t wait_for(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  const sim_point place = point_of(event);
  const bool is_external = flags == cudaEventWaitExternal;
  if (is_external != (stream->graph != NULL))
    return is_external ? cudaErrorIllegalState : cudaErrorStreamCaptureIsolation;
  if (drops_wait()) return cudaSuccess;
  return sim_enqueue(stream,
                     is_external ? (sim_work){.awaited = event} : (sim_work){.after = place});
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  SIM_CALL(wait_for(sim_resolve(stream), event, flags));
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) { SIM_CALL(sim_await(point_of(event))); }

cudaError_t cudaEventQuery(cudaEvent_t event) { SIM_CALL(sim_query(point_of(event))); }

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
  *ms = (float)(end->time_ns - start->time_ns) * 1e-6F;
  SIM_CALL(sim_has_reached(point_of(start)) && sim_has_reached(point_of(end)) ? cudaSuccess
                                                                              : cudaErrorNotReady);
}
