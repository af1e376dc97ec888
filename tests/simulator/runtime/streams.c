/* Streams, events, and the deferred work in them. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/clock.h"
#include "tests/simulator/device/device.h"
#include "tests/simulator/runtime/internal.h"

/* Reached once that many items of the stream have run. */
typedef struct point {
  cudaStream_t stream;
  int64_t items;
} point;

typedef struct work {
  struct work *next;
  point after;
  sim_kernel *kernel;
  cudaEvent_t stamped;
  /* A copy, or without `from` a fill. */
  char *to;
  const char *from;
  char *snapshot; /* of a pageable source */
  size_t to_pitch, from_pitch, width, height;
  int value;
  bool download;
} work;

/* Neither is ever freed, since work may refer to them, and so that a late use is seen. */
struct CUstream_st {
  cudaStream_t next;
  work *first, *last;
  int64_t queued, done;
  int ordinal;
  bool held, destroyed;
};

struct CUevent_st {
  cudaEvent_t next;
  point recorded;
  int64_t time_ns;
  int ordinal;
  bool timed, destroyed;
};

static cudaStream_t streams;
static cudaEvent_t events;
static cudaStream_t default_streams[SIM_MAX_DEVICES][2];

static void *must(void *allocated) {
  if (!allocated) sim_abort("the host is out of memory");
  return allocated;
}

static cudaStream_t new_stream(void) {
  cudaStream_t stream = must(calloc(1, sizeof *stream));
  stream->next = streams;
  stream->ordinal = sim_current_device();
  return streams = stream;
}

static cudaStream_t resolve(cudaStream_t stream) {
  if ((uintptr_t)stream <= 2) {
    cudaStream_t *implicit = &default_streams[sim_current_device()][(uintptr_t)stream / 2];
    if (!*implicit) *implicit = new_stream();
    return *implicit;
  }
  if (stream->destroyed) sim_abort("a destroyed stream is used");
  return stream;
}

static bool reached(point place) { return !place.stream || place.stream->done >= place.items; }
static point end_of(cudaStream_t stream) { return (point){stream, stream->queued}; }

static void perform(const work *item) {
  if (item->kernel) {
    const char *poison = getenv("FP8D_SIM_POISON");
    if (sim.poison_next || (poison && access(poison, F_OK) == 0))
      sim.fault = cudaErrorIllegalAddress;
    else
      sim_kernel_run(item->kernel, sim_random());
  }
  if (item->stamped) item->stamped->time_ns = fp8_now_ns();
  for (size_t row = 0; row < item->height; row++) {
    char *to = item->to + row * item->to_pitch;
    if (item->from)
      memcpy(to, item->from + row * item->from_pitch, item->width);
    else
      memset(to, item->value, item->width);
  }
  if (item->download && --sim.corrupt_in == 0) item->to[0] ^= 1;
}

/* Runs the next item of a random stream that can go on. Returns false if none can. */
static bool step(void) {
  cudaStream_t chosen = NULL;
  uint64_t ready = 0;
  int busy = 0;
  for (cudaStream_t stream = streams; stream; stream = stream->next) {
    if (!stream->first) continue;
    busy++;
    if (!sim.fault && (stream->held || !reached(stream->first->after))) continue;
    if (sim_random() % ++ready == 0) chosen = stream;
  }
  if (!chosen) return false;
  sim.counts.overlaps += busy >= 3;
  work *item = chosen->first;
  chosen->first = item->next;
  if (!sim.fault) perform(item);
  chosen->done++;
  if (item->kernel) sim_kernel_free(item->kernel);
  free(item->snapshot);
  free(item);
  return true;
}

static void run_some(uint64_t steps) {
  sim_expose_memory(true);
  while ((steps-- > 0 || sim.fault) && step()) continue;
  sim_expose_memory(false);
}

/* Runs no more than it takes, so that work which nobody waits for stays undone. */
static cudaError_t await(point place) {
  while (!reached(place)) {
    sim_expose_memory(true);
    while ((!reached(place) || sim.fault) && step()) continue;
    sim_expose_memory(false);
    if (!reached(place)) pthread_cond_wait(&sim.released, &sim.lock);
  }
  return sim.fault;
}

static cudaError_t enqueue(cudaStream_t stream, work content) {
  work *item = must(malloc(sizeof *item));
  *item = content;
  *(stream->first ? &stream->last->next : &stream->first) = item;
  stream->last = item;
  stream->queued++;
  if (sim_random() % 16 == 0) run_some(4); /* a device may also be early */
  return cudaSuccess;
}

void sim_check_unused(const sim_memory *memory) {
  for (cudaStream_t stream = streams; stream; stream = stream->next)
    for (const work *item = stream->first; item; item = item->next)
      if (sim_memory_at(item->to) == memory || sim_memory_at(item->from) == memory)
        sim_abort("memory is released while a queued copy uses it");
}

void sim_hold_stream(cudaStream_t stream, bool held) {
  pthread_mutex_lock(&sim.lock);
  resolve(stream)->held = held;
  pthread_cond_broadcast(&sim.released);
  pthread_mutex_unlock(&sim.lock);
}

/* As the real runtime does by default, on first use and into free device memory. */
static cudaError_t load(const char *name) {
  enum { MAX_KERNELS = 64 };
  static const char *loaded[SIM_MAX_DEVICES][MAX_KERNELS];
  const char **names = loaded[sim_current_device()];
  int index = 0;
  while (index < MAX_KERNELS && names[index] && strcmp(names[index], name) != 0) index++;
  if (index == MAX_KERNELS) sim_abort("there are too many kernels");
  if (names[index]) return cudaSuccess;
  if (sim.counts.device_bytes >= sim.memory_limit) return cudaErrorMemoryAllocation;
  names[index] = name;
  return cudaSuccess;
}

int sim_runtime_load(const char *name) { SIM_CALL(load(name)); }

int sim_runtime_launch(void *stream, sim_kernel *kernel) {
  cudaError_t result = sim_begin("cudaLaunchKernel");
  if (!result && resolve(stream)->ordinal != sim_current_device())
    result = cudaErrorInvalidResourceHandle;
  if (!result) result = load(sim_kernel_name(kernel));
  if (result) {
    sim_kernel_free(kernel);
    return sim_end(result);
  }
  sim.counts.launches++;
  return sim_end(enqueue(resolve(stream), (work){.kernel = kernel}));
}

static bool overruns(const sim_memory *memory, const char *data, size_t pitch, const work *copy) {
  const size_t span = (copy->height - 1) * pitch + copy->width;
  return memory && span > memory->bytes - (size_t)(data - memory->base);
}

/* As in the real runtime, a pageable source is read, and a pageable target written, by the time
 * that the call returns. */
static cudaError_t enqueue_copy(cudaStream_t stream, work copy) {
  const sim_memory *target = sim_memory_at(copy.to);
  const sim_memory *source = sim_memory_at(copy.from);
  if (copy.width > copy.to_pitch || copy.width > copy.from_pitch ||
      overruns(target, copy.to, copy.to_pitch, &copy) ||
      overruns(source, copy.from, copy.from_pitch, &copy))
    return cudaErrorInvalidValue;
  sim.counts.copies++;
  if ((target && target->kind == SIM_REGISTERED) || (source && source->kind == SIM_REGISTERED))
    sim.counts.pinned_bytes += (int64_t)(copy.width * copy.height);
  copy.download = sim_is_on_device(source) && !sim_is_on_device(target);
  if (copy.from && !source) {
    copy.snapshot = must(malloc(copy.width * copy.height));
    for (size_t row = 0; row < copy.height; row++)
      memcpy(copy.snapshot + row * copy.width, copy.from + row * copy.from_pitch, copy.width);
    copy.from = copy.snapshot;
    copy.from_pitch = copy.width;
  }
  enqueue(stream, copy);
  return target ? cudaSuccess : await(end_of(stream));
}

static work copy_of(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
                    size_t height) {
  return (work){.to = to,
                .from = from,
                .to_pitch = to_pitch,
                .from_pitch = from_pitch,
                .width = width,
                .height = height};
}

cudaError_t cudaMemcpy2DAsync(void *dst, size_t dpitch, const void *src, size_t spitch,
                              size_t width, size_t height, enum cudaMemcpyKind kind,
                              cudaStream_t stream) {
  (void)kind;
  SIM_CALL(enqueue_copy(resolve(stream), copy_of(dst, dpitch, src, spitch, width, height)));
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
  (void)kind;
  SIM_CALL(enqueue_copy(resolve(stream), copy_of(dst, count, src, count, count, 1)));
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
  work fill = copy_of(devPtr, count, NULL, count, count, 1);
  fill.value = value;
  SIM_CALL(enqueue_copy(resolve(stream), fill));
}

static cudaError_t create_stream(cudaStream_t *stream, unsigned flags) {
  if (flags != cudaStreamNonBlocking) sim_abort("a stream would wait for the default stream");
  *stream = new_stream();
  sim.counts.live++;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned flags, int priority) {
  (void)priority;
  SIM_CALL(create_stream(pStream, flags));
}

static cudaError_t destroy(bool *destroyed) {
  if (*destroyed) sim_abort("a stream or event is destroyed twice");
  *destroyed = true;
  sim.counts.live--;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { SIM_RELEASE(destroy(&stream->destroyed)); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { SIM_CALL(await(end_of(resolve(stream)))); }

static cudaError_t set_capture(cudaStream_t stream, bool strict) {
  sim.captured = stream;
  sim.capture_is_strict = strict;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
  SIM_CALL(set_capture(stream, mode != cudaStreamCaptureModeRelaxed));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
  *pGraph = NULL;
  SIM_CALL(stream == sim.captured ? set_capture(NULL, false) : cudaErrorIllegalState);
}

static cudaError_t capture_status(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
  const bool legacy = stream == NULL || stream == cudaStreamLegacy;
  if (legacy && sim.captured == cudaStreamPerThread) return cudaErrorStreamCaptureImplicit;
  *status = !legacy && stream == sim.captured ? cudaStreamCaptureStatusActive
                                              : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream,
                                  enum cudaStreamCaptureStatus *pCaptureStatus) {
  SIM_CALL(capture_status(stream, pCaptureStatus));
}

static cudaError_t create_event(cudaEvent_t *event, unsigned flags) {
  *event = must(malloc(sizeof **event));
  **event = (struct CUevent_st){
      .next = events, .ordinal = sim_current_device(), .timed = !(flags & cudaEventDisableTiming)};
  events = *event;
  sim.counts.live++;
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
  SIM_CALL(create_event(event, flags));
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { SIM_RELEASE(destroy(&event->destroyed)); }

static point point_of(cudaEvent_t event) {
  if (event->destroyed) sim_abort("a destroyed event is used");
  sim_current_device();
  return event->recorded;
}

static cudaError_t record(cudaEvent_t event, cudaStream_t stream) {
  point_of(event);
  if (sim.captured && stream == resolve(sim.captured)) sim_abort("an event is captured in a graph");
  if (event->ordinal != stream->ordinal) return cudaErrorInvalidResourceHandle;
  if (event->timed && reached(end_of(stream)))
    event->time_ns = fp8_now_ns();
  else if (event->timed)
    enqueue(stream, (work){.stamped = event});
  event->recorded = end_of(stream);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  SIM_CALL(record(event, resolve(stream)));
}

static cudaError_t wait_for(cudaStream_t stream, point place) {
  const int64_t past_first = ++sim.counts.waits - sim.first_dropped_wait;
  if (sim.dropped_wait_period && past_first >= 0 && past_first % sim.dropped_wait_period == 0)
    return cudaSuccess;
  return enqueue(stream, (work){.after = place});
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  (void)flags;
  SIM_CALL(wait_for(resolve(stream), point_of(event)));
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) { SIM_CALL(await(point_of(event))); }

static cudaError_t query(point place) {
  if (!reached(place)) run_some(sim_random() % 4);
  if (sim.fault) return sim.fault;
  return reached(place) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventQuery(cudaEvent_t event) { SIM_CALL(query(point_of(event))); }

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
  *ms = (float)(end->time_ns - start->time_ns) * 1e-6F;
  SIM_CALL(reached(point_of(start)) && reached(point_of(end)) ? cudaSuccess : cudaErrorNotReady);
}
