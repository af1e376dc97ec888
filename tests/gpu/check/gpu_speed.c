/* Times each case by events, in turns with a copy of as many bytes. Prints a table, and writes it
 * as JSON. A missed target is reported, not an error. */
#include <cuda_runtime_api.h>
#include <getopt.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/gpu/check/speed_cases.h"

enum { WARM_UPS = 2, MAX_RUNS = 11, PATTERN_BYTES = 8 << 20 };

static fp8d_error error;
static int runs = MAX_RUNS;
static cudaEvent_t began, ended, downloaded;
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
  speed_memory memory = {.bytes = small ? 1 << 18 : 1 << 30,
                         .cols = small ? 512 : 8192,
                         .list_length = small ? 10 : 1000};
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

static void start_clock(void) { need_cuda(cudaEventRecord(began, NULL)); }

static double stop_clock(void) {
  float ms = 0;
  need_cuda(cudaEventRecord(ended, NULL));
  need_cuda(cudaEventSynchronize(ended));
  need_cuda(cudaEventElapsedTime(&ms, began, ended));
  return ms * 1e-3;
}

/* In bytes a second. Over the bus, a bf16 tensor goes up while its codes come down. */
static double time_copy(const speed_memory *memory, char *pinned, speed_group group) {
  const size_t up = (size_t)memory->host_bytes;
  start_clock();
  if (group != SPEED_HOST) {
    need_cuda(cudaMemcpyAsync(memory->device[2], memory->device[0], (size_t)memory->bytes,
                              cudaMemcpyDefault, NULL));
    return 2.0 * (double)memory->bytes / stop_clock();
  }
  need_cuda(cudaMemcpyAsync(memory->device[2], pinned, up, cudaMemcpyDefault, NULL));
  need_cuda(
      cudaMemcpyAsync(pinned + up, memory->device[1], up / 2, cudaMemcpyDefault, download_stream));
  need_cuda(cudaEventRecord(downloaded, download_stream));
  need_cuda(cudaStreamWaitEvent(NULL, downloaded, 0));
  return 1.5 * (double)up / stop_clock();
}

static int compare(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values) {
  qsort(values, (size_t)runs, sizeof *values, compare);
  return values[runs / 2];
}

typedef struct figures {
  double seconds, rate, copy_rate;
} figures;

/* The copy between two runs also pushes the input out of the cache. */
static figures measure(fp8d_client *client, const speed_case *test, const speed_memory *memory,
                       char *pinned) {
  fp8_arena arena = {0};
  fp8d_op op;
  const int64_t elements = speed_build(test, memory, &arena, &op);
  if (elements == 0) fail(test->name, "out of memory");
  /* Other cases leave any bits there, and NaN would take other paths than real moments do. */
  for (int i = 3; test->kind == FP8D_OP_ADAM && i < SPEED_BUFFERS; i++)
    need_cuda(cudaMemsetAsync(memory->device[i], 0, (size_t)memory->bytes, NULL));
  double seconds[MAX_RUNS];
  double copy_rates[MAX_RUNS];
  for (int run = runs > 1 ? -WARM_UPS : 0; run < runs; run++) {
    copy_rates[fp8_max(run, 0)] = time_copy(memory, pinned, test->group);
    start_clock();
    need(fp8d_run(client, &op, 1, NULL, &error), test->name);
    seconds[fp8_max(run, 0)] = stop_clock();
  }
  fp8_arena_free(&arena);
  const double time = median(seconds);
  return (figures){time, (double)elements * test->traffic / time, median(copy_rates)};
}

static void measure_all(const char *address, bool small, figures *results) {
  const fp8d_connect_options options = {.size = sizeof options, .device = "cuda:0"};
  fp8d_client *client = NULL;
  need(fp8d_connect(address, &options, &client, &error), address);
  const speed_memory memory = prepare(client, small);
  void *pinned = NULL;
  need_cuda(cudaHostAlloc(&pinned, (size_t)memory.host_bytes * 3 / 2, cudaHostAllocDefault));
  for (size_t i = 0; i < speed_case_count; i++)
    results[i] = measure(client, &speed_cases[i], &memory, pinned);
  need_cuda(cudaFreeHost(pinned));
  fp8d_close(client);
}

static void print_cell(bool known, double value, const char *unit) {
  if (known)
    printf(" %8.*f%s", *unit == 'x' ? 2 : 0, value, unit);
  else
    printf(" %9s", "-");
}

static json_t *number_if(bool known, double value) { return known ? json_real(value) : NULL; }

static json_t *report(const speed_case *test, figures own, figures served, double torch_seconds) {
  const double share = own.rate / own.copy_rate;
  const double gain = torch_seconds / own.seconds;
  const bool met = share >= test->copy_share && (torch_seconds == 0 || gain >= test->torch_gain);
  const char *verdict = met ? "met" : "missed";
  if (test->copy_share == 0) verdict = "-";
  printf("%-24s %8.0f", test->name, own.rate * 1e-9);
  print_cell(true, 100 * share, "%");
  print_cell(test->copy_share > 0, 100 * test->copy_share, "%");
  print_cell(torch_seconds > 0, gain, "x");
  print_cell(served.seconds > 0, served.seconds > 0 ? 100 * served.rate / served.copy_rate : 0,
             "%");
  printf("  %s\n", verdict);
  return json_pack("{ss sf sf sf so* so* so* so* ss}", "name", test->name, "seconds", own.seconds,
                   "bytes_per_second", own.rate, "copy_bytes_per_second", own.copy_rate,
                   "target_share_of_copy", number_if(test->copy_share > 0, test->copy_share),
                   "torch_seconds", number_if(torch_seconds > 0, torch_seconds),
                   "target_gain_over_torch", number_if(test->torch_gain > 0, test->torch_gain),
                   "daemon_seconds", number_if(served.seconds > 0, served.seconds), "target",
                   verdict);
}

static void report_all(const figures *own, const figures *served, const char *torch_path,
                       const char *json_path) {
  json_error_t problem;
  json_t *torch = torch_path ? json_load_file(torch_path, 0, &problem) : json_object();
  if (!torch) fail(torch_path, problem.text);
  json_t *rows = json_array();
  printf("%-24s %8s %9s %9s %9s %9s\n", "case", "GB/s", "of copy", "target", "PyTorch", "daemon");
  for (size_t i = 0; i < speed_case_count; i++) {
    const double torch_seconds = json_number_value(json_object_get(torch, speed_cases[i].name));
    json_array_append_new(rows, report(&speed_cases[i], own[i], served[i], torch_seconds));
  }
  if (json_path && json_dump_file(rows, json_path, JSON_INDENT(2) | JSON_REAL_PRECISION(5)) != 0)
    fail(json_path, "cannot be written");
  json_decref(rows);
  json_decref(torch);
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
  need_cuda(cudaEventCreateWithFlags(&began, cudaEventDefault));
  need_cuda(cudaEventCreateWithFlags(&ended, cudaEventDefault));
  need_cuda(cudaEventCreateWithFlags(&downloaded, cudaEventDisableTiming));
  need_cuda(cudaStreamCreateWithPriority(&download_stream, cudaStreamNonBlocking, 0));

  figures *results = calloc(2 * speed_case_count, sizeof *results);
  if (!results) fail("starting", "out of memory");
  measure_all("embedded", given[SMALL], results);
  if (given[SERVER]) measure_all(given[SERVER], given[SMALL], results + speed_case_count);
  report_all(results, results + speed_case_count, given[TORCH], given[JSON]);
  free(results);
  return 0;
}
