/* Times each case by events, in turns with a copy, and small calls by the host's clock. A missed
 * target is reported, not an error. */
#include <cuda_runtime_api.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "tests/gpu/check/speed_report.h"

enum { WARM_UPS = 2, MAX_RUNS = 11, BURST_CALLS = 100, PATTERN_BYTES = 8 << 20 };

static fp8d_error error;
static int runs = MAX_RUNS;
static cudaEvent_t downloaded;
static cudaStream_t download_stream;

static void fail(const char *what, const char *why) {
  fprintf(stderr, "gpu_speed: %s: %s\n", what, why);
  exit(1);
}

static void need(fp8d_status status, const char *what) {
  if (status != FP8D_OK) fail(what, error.message);
}

static void need_cuda(cudaError_t result) {
  if (result != cudaSuccess) fail("CUDA", cudaGetErrorString(result));
}

static char *allocate(fp8d_client *client, fp8d_place place, int64_t bytes) {
  void *data = NULL;
  need(fp8d_alloc(client, place, (size_t)bytes, &data, &error), "allocating");
  return data;
}

/* Zeros can run faster than real data. `mask` and `set` shape each pair of bytes. */
static void fill(char *to, int64_t bytes, uint16_t mask, uint16_t set) {
  static uint16_t pattern[PATTERN_BYTES / 2];
  const int64_t length = fp8_min(bytes, PATTERN_BYTES);
  uint32_t state = 1;
  for (int64_t i = 0; i < length / 2; i++) {
    state = state * 1664525U + 1013904223U;
    pattern[i] = (uint16_t)(state >> 16 & mask) | set;
  }
  for (int64_t at = 0; at < bytes; at += length)
    need_cuda(cudaMemcpyAsync(to + at, pattern, (size_t)length, cudaMemcpyDefault, NULL));
  need_cuda(cudaStreamSynchronize(NULL));
}

static speed_memory prepare(fp8d_client *client, bool small) {
  speed_memory memory = {.bytes = small ? 1 << 18 : 1 << 30, .list_length = small ? 10 : 1000};
  memory.host_bytes = memory.bytes / 2;
  for (int i = 0; i < SPEED_BUFFERS; i++)
    memory.device[i] = allocate(client, FP8D_DEVICE, memory.bytes);
  for (int i = 0; i < 2; i++) memory.host[i] = allocate(client, FP8D_HOST, memory.host_bytes);
  memory.scalars = allocate(client, FP8D_DEVICE, SPEED_SCALAR_BYTES);
  const float one = 1;
  need_cuda(cudaMemcpyAsync(memory.scalars, &one, sizeof one, cudaMemcpyDefault, NULL));
  fill(memory.device[0], memory.bytes, 0x83FF, 0x3C00);
  fill(memory.device[1], memory.bytes, 0xBFBF, 0x0101);
  fill(memory.host[0], memory.host_bytes, 0x83FF, 0x3C00);
  return memory;
}

/* Two events on the default stream. */
typedef struct stopwatch {
  cudaEvent_t began, ended;
} stopwatch;

static stopwatch copy_watch, call_watch;

static stopwatch new_stopwatch(void) {
  stopwatch watch;
  need_cuda(cudaEventCreateWithFlags(&watch.began, cudaEventDefault));
  need_cuda(cudaEventCreateWithFlags(&watch.ended, cudaEventDefault));
  return watch;
}

static void mark(cudaEvent_t event) { need_cuda(cudaEventRecord(event, NULL)); }

static double wait_for_seconds(stopwatch watch) {
  float ms = 0;
  need_cuda(cudaEventSynchronize(watch.ended));
  need_cuda(cudaEventElapsedTime(&ms, watch.began, watch.ended));
  return ms * 1e-3;
}

/* Returns the bytes that it moves. Over the bus, a bf16 tensor goes up while its codes come down.
 */
static double queue_copy(const speed_memory *memory, char *pinned, speed_group group) {
  const size_t up = (size_t)memory->host_bytes;
  if (group != SPEED_HOST) {
    need_cuda(cudaMemcpyAsync(memory->device[2], memory->device[0], (size_t)memory->bytes,
                              cudaMemcpyDefault, NULL));
    return 2.0 * (double)memory->bytes;
  }
  need_cuda(cudaMemcpyAsync(memory->device[2], pinned, up, cudaMemcpyDefault, NULL));
  need_cuda(
      cudaMemcpyAsync(pinned + up, memory->device[1], up / 2, cudaMemcpyDefault, download_stream));
  need_cuda(cudaEventRecord(downloaded, download_stream));
  need_cuda(cudaStreamWaitEvent(NULL, downloaded, 0));
  return 1.5 * (double)up;
}

static int compare(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values) {
  qsort(values, (size_t)runs, sizeof *values, compare);
  return values[runs / 2];
}

/* A case as an ordered call, ready to be made. */
typedef struct call {
  const char *name;
  fp8d_client *client;
  fp8_arena arena;
  fp8d_op op;
  fp8d_plan *plan; /* or NULL */
  int64_t elements;
} call;

static void build_call(fp8d_client *client, const speed_case *test, const speed_memory *memory,
                       bool is_kept, call *built) {
  *built = (call){test->name, client};
  built->elements = speed_build(test, memory, &built->arena, &built->op);
  if (built->elements == 0) fail(test->name, "out of memory");
  if (is_kept) need(fp8d_plan_create(client, &built->op, 1, &built->plan, &error), test->name);
}

static void make_call(const call *built) {
  const fp8d_call_options options = {.size = sizeof options, .ordered = 1};
  need(built->plan ? fp8d_plan_run(built->plan, &options, &error)
                   : fp8d_run(built->client, &built->op, 1, &options, &error),
       built->name);
}

static void free_call(call *built) {
  fp8d_plan_free(built->plan);
  fp8_arena_free(&built->arena);
}

static int first_run(void) { return runs > 1 ? -WARM_UPS : 0; }

/* The copy before each call pushes the input out of the cache. The call is queued while the copy
 * still runs, so its events time the GPU's work and not the host's. */
static speed_figures measure(fp8d_client *client, const speed_case *test,
                             const speed_memory *memory, char *pinned) {
  call built;
  build_call(client, test, memory, test->group == SPEED_LIST, &built);
  /* Other cases leave any bits there, and NaN would take other paths than real moments do. */
  for (int i = 3; test->kind == FP8D_OP_ADAM && i < SPEED_BUFFERS; i++)
    need_cuda(cudaMemsetAsync(memory->device[i], 0, (size_t)memory->bytes, NULL));
  double seconds[MAX_RUNS];
  double copy_rates[MAX_RUNS];
  for (int run = first_run(); run < runs; run++) {
    mark(copy_watch.began);
    const double copied = queue_copy(memory, pinned, test->group);
    mark(copy_watch.ended);
    /* A call on host tensors would not wait for the stream. */
    if (test->group == SPEED_HOST) need_cuda(cudaStreamSynchronize(NULL));
    mark(call_watch.began);
    make_call(&built);
    mark(call_watch.ended);
    seconds[fp8_max(run, 0)] = wait_for_seconds(call_watch);
    copy_rates[fp8_max(run, 0)] = copied / wait_for_seconds(copy_watch);
  }
  free_call(&built);
  return (speed_figures){(double)built.elements, median(seconds), median(copy_rates)};
}

static double host_clock(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* For one small call. A burst is too short to fill the driver's queue, which would make it wait. */
static double measure_host_time(fp8d_client *client, const speed_memory *memory, bool is_kept) {
  call built;
  build_call(client, &speed_small_call, memory, is_kept, &built);
  double seconds[MAX_RUNS];
  for (int run = first_run(); run < runs; run++) {
    const double began = host_clock();
    for (int i = 0; i < BURST_CALLS; i++) make_call(&built);
    seconds[fp8_max(run, 0)] = (host_clock() - began) / BURST_CALLS;
    need_cuda(cudaStreamSynchronize(NULL));
  }
  free_call(&built);
  return median(seconds);
}

static void measure_all(const char *address, bool small, speed_results *results) {
  const fp8d_connect_options options = {.size = sizeof options, .device = "cuda:0"};
  fp8d_client *client = NULL;
  need(fp8d_connect(address, &options, &client, &error), address);
  const speed_memory memory = prepare(client, small);
  void *pinned = NULL;
  need_cuda(cudaHostAlloc(&pinned, (size_t)memory.host_bytes * 3 / 2, cudaHostAllocDefault));
  for (size_t i = 0; i < speed_case_count; i++)
    results->cases[i] = measure(client, &speed_cases[i], &memory, pinned);
  results->call_seconds = measure_host_time(client, &memory, false);
  results->plan_seconds = measure_host_time(client, &memory, true);
  need_cuda(cudaFreeHost(pinned));
  fp8d_close(client);
}

int main(int argc, char **argv) {
  enum { SERVER, TORCH, JSON, SMALL, OPTIONS };
  const struct option options[] = {{"server", required_argument, NULL, SERVER},
                                   {"torch", required_argument, NULL, TORCH},
                                   {"json", required_argument, NULL, JSON},
                                   {"small", no_argument, NULL, SMALL},
                                   {NULL}};
  const char *given[OPTIONS] = {NULL};
  for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
    if (option >= OPTIONS)
      fail("usage", "[--server ADDRESS] [--torch FILE] [--json FILE] [--small]");
    given[option] = optarg ? optarg : "";
  }
  if (given[SMALL]) runs = 1;
  copy_watch = new_stopwatch();
  call_watch = new_stopwatch();
  need_cuda(cudaEventCreateWithFlags(&downloaded, cudaEventDisableTiming));
  need_cuda(cudaStreamCreateWithPriority(&download_stream, cudaStreamNonBlocking, 0));

  speed_figures *figures = calloc(2 * speed_case_count, sizeof *figures);
  if (!figures) fail("starting", "out of memory");
  speed_results embedded = {figures};
  speed_results served = {figures + speed_case_count};
  measure_all("embedded", given[SMALL], &embedded);
  if (given[SERVER]) measure_all(given[SERVER], given[SMALL], &served);
  const bool is_reported = speed_report(&embedded, &served, given[TORCH], given[JSON]);
  free(figures);
  return !is_reported;
}
