/* Streams, and the deferred work in them. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/clock.h"
#include "tests/simulator/runtime/streams.h"

/* Another process wakes nobody here, so what depends on one is polled. */
enum { POLL_NS = 200000 };

static cudaStream_t streams;
static cudaStream_t default_streams[SIM_MAX_DEVICES][2];
static int64_t unwritten_counters;
static bool has_runner;

void *sim_must(void *allocated) {
  if (!allocated) sim_abort("the host is out of memory");
  return allocated;
}

static cudaStream_t new_stream(void) {
  cudaStream_t stream = sim_must(calloc(1, sizeof *stream));
  stream->next = streams;
  stream->ordinal = sim_current_device();
  return streams = stream;
}

cudaStream_t sim_resolve(cudaStream_t stream) {
  if ((uintptr_t)stream <= 2) {
    cudaStream_t *implicit = &default_streams[sim_current_device()][(uintptr_t)stream / 2];
    if (!*implicit) *implicit = new_stream();
    return *implicit;
  }
  if (stream->destroyed) sim_abort("a destroyed stream is used");
  return stream;
}

int sim_device_of(cudaStream_t stream) { return sim_resolve(stream)->ordinal; }

bool sim_has_reached(sim_point place) {
  const sim_count count = place.count;
  if (count.counter && (int32_t)(*count.counter - count.value) < 0) return false;
  return !place.stream || place.stream->done >= place.items;
}

static void perform(const sim_work *item) {
  if (item->kernel) {
    const char *poison = getenv("FP8D_SIM_POISON");
    if (sim.poison_next || (poison && access(poison, F_OK) == 0))
      sim.fault = cudaErrorIllegalAddress;
    else
      sim_kernel_run(item->kernel, sim_random());
  }
  if (item->written.counter) *item->written.counter = item->written.value;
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
    if (!sim.fault && (stream->held || !sim_has_reached(stream->first->after))) continue;
    if (sim_random() % ++ready == 0) chosen = stream;
  }
  if (!chosen) return false;
  sim.counts.overlaps += busy >= 3;
  sim_work *item = chosen->first;
  chosen->first = item->next;
  if (!sim.fault) perform(item);
  chosen->done++;
  unwritten_counters -= item->written.counter != NULL;
  if (item->kernel && !item->is_replayed) sim_kernel_free(item->kernel);
  if (item->released) sim_release_pooled(item->released);
  free(item->snapshot);
  free(item);
  return true;
}

static void run_some(uint64_t steps) {
  sim_expose_memory(true);
  while ((steps-- > 0 || sim.fault) && step()) continue;
  sim_expose_memory(false);
}

static void pause_briefly(void) {
  struct timespec until;
  clock_gettime(CLOCK_REALTIME, &until);
  until = fp8_timespec(until.tv_sec * INT64_C(1000000000) + until.tv_nsec + POLL_NS);
  pthread_cond_timedwait(&sim.released, &sim.lock, &until);
}

/* Another process may wait for a counter, so the work before one runs though nobody here asks. */
static void *run_for_others(void *unused) {
  pthread_mutex_lock(&sim.lock);
  while (unwritten_counters) {
    sim_expose_memory(true);
    while (unwritten_counters && step()) continue;
    sim_expose_memory(false);
    pause_briefly();
  }
  has_runner = false;
  pthread_mutex_unlock(&sim.lock);
  return unused;
}

static void note_counter_to_write(void) {
  unwritten_counters++;
  if (has_runner) return;
  pthread_t runner;
  if (pthread_create(&runner, NULL, run_for_others, NULL) != 0) sim_abort("no thread can start");
  pthread_detach(runner);
  has_runner = true;
}

/* Runs no more than it takes, so that work which nobody waits for stays undone. */
cudaError_t sim_await(sim_point place) {
  sim_note_host_wait();
  while (!sim_has_reached(place)) {
    sim_expose_memory(true);
    while ((!sim_has_reached(place) || sim.fault) && step()) continue;
    sim_expose_memory(false);
    if (sim.fault) break;
    if (!sim_has_reached(place)) pause_briefly();
  }
  return sim.fault;
}

cudaError_t sim_enqueue(cudaStream_t stream, sim_work content) {
  if (stream->graph) {
    sim_graph_add(stream->graph, content);
    return cudaSuccess;
  }
  sim_work *item = sim_must(malloc(sizeof *item));
  *item = content;
  *(stream->first ? &stream->last->next : &stream->first) = item;
  stream->last = item;
  stream->queued++;
  if (item->written.counter) note_counter_to_write();
  if (sim_random() % 16 == 0) run_some(4); /* a device may also be early */
  return cudaSuccess;
}

void sim_check_unused(const sim_memory *memory) {
  for (cudaStream_t stream = streams; stream; stream = stream->next)
    for (const sim_work *item = stream->first; item; item = item->next)
      if (sim_memory_at(item->to) == memory || sim_memory_at(item->from) == memory ||
          sim_memory_at((void *)item->written.counter) == memory ||
          sim_memory_at((void *)item->after.count.counter) == memory)
        sim_abort("memory is released while a queued copy uses it");
}

void sim_hold_stream(cudaStream_t stream, bool held) {
  pthread_mutex_lock(&sim.lock);
  sim_resolve(stream)->held = held;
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
  if (!result && sim_resolve(stream)->ordinal != sim_current_device())
    result = cudaErrorInvalidResourceHandle;
  if (!result) result = load(sim_kernel_name(kernel));
  if (result) {
    sim_kernel_free(kernel);
    return sim_end(result);
  }
  sim.counts.launches++;
  return sim_end(sim_enqueue(sim_resolve(stream), (sim_work){.kernel = kernel}));
}

static bool overruns(const sim_memory *memory, const char *data, size_t pitch,
                     const sim_work *copy) {
  const size_t span = (copy->height - 1) * pitch + copy->width;
  return memory && span > memory->bytes - (size_t)(data - memory->base);
}

/* As in the real runtime, a pageable source is read, and a pageable target written, by the time
 * that the call returns. */
static cudaError_t enqueue_copy(cudaStream_t stream, sim_work copy) {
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
  if (stream->graph && !target) sim_abort("a graph captures a copy to pageable memory");
  if (copy.from && !source && !stream->graph) { /* a graph reads it at each replay */
    copy.snapshot = sim_must(malloc(copy.width * copy.height));
    for (size_t row = 0; row < copy.height; row++)
      memcpy(copy.snapshot + row * copy.width, copy.from + row * copy.from_pitch, copy.width);
    copy.from = copy.snapshot;
    copy.from_pitch = copy.width;
  }
  sim_enqueue(stream, copy);
  return target ? cudaSuccess : sim_await(sim_end_of(stream));
}

static sim_work copy_of(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                        size_t width, size_t height) {
  return (sim_work){.to = to,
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
  SIM_CALL(enqueue_copy(sim_resolve(stream), copy_of(dst, dpitch, src, spitch, width, height)));
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
  (void)kind;
  SIM_CALL(enqueue_copy(sim_resolve(stream), copy_of(dst, count, src, count, count, 1)));
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
  sim_work fill = copy_of(devPtr, count, NULL, count, count, 1);
  fill.value = value;
  SIM_CALL(enqueue_copy(sim_resolve(stream), fill));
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

static cudaError_t destroy(cudaStream_t stream) {
  if (stream->destroyed) sim_abort("a stream is destroyed twice");
  stream->destroyed = true;
  sim.counts.live--;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { SIM_RELEASE(destroy(stream)); }

static cudaError_t synchronize(cudaStream_t stream) {
  if (stream->graph) sim_abort("the host waits for a stream that is being captured");
  return sim_await(sim_end_of(stream));
}

static cudaError_t synchronize_device(void) {
  for (cudaStream_t stream = streams; stream; stream = stream->next)
    if (stream->ordinal == sim_current_device()) synchronize(stream);
  return sim.fault;
}

cudaError_t cudaDeviceSynchronize(void) { SIM_CALL(synchronize_device()); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  SIM_CALL(synchronize(sim_resolve(stream)));
}

/* Memory that a graph allocates is the graph's, and holds rubbish again after each replay. */
static cudaError_t free_in_order(void *data, cudaStream_t stream) {
  sim_memory *memory = sim_memory_at(data);
  if (!memory || memory->base != data || memory->kind != SIM_POOLED)
    sim_abort("memory is released that was not allocated that way");
  sim_work fill = copy_of(data, memory->bytes, NULL, memory->bytes, memory->bytes, 1);
  fill.value = 0xCD;
  fill.released = memory;
  return sim_enqueue(stream, fill);
}

cudaError_t cudaFreeAsync(void *devPtr, cudaStream_t hStream) {
  SIM_RELEASE(free_in_order(devPtr, sim_resolve(hStream)));
}

cudaError_t sim_query(sim_point place) {
  sim_note_host_wait();
  if (!sim_has_reached(place)) run_some(sim_random() % 4);
  if (sim.fault) return sim.fault;
  return sim_has_reached(place) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  SIM_CALL(sim_query(sim_end_of(sim_resolve(stream))));
}
