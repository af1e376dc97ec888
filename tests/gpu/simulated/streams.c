/* The order of stream work, and what the back end asks of the runtime. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/gpu/simulated/scenarios.h"
#include "tests/simulator/runtime/runtime.h"

static fp8_backend *backend;
static workload *work;

static void start(workload_kind kind) {
  backend = gpu_open();
  work = workload_new(kind, backend);
}

static void stop(void) {
  workload_free(work);
  backend->methods->close(backend);
  ck_assert_int_eq(sim_read_counts().live, 0);
}

START_TEST(any_stream_order_gives_the_same_bytes) {
  start(_i);
  const uint64_t seeds = (_i == WORKLOAD_SLICED ? 3 : 24) * (test_full() ? 10 : 1);
  for (uint64_t seed = 0; seed < seeds; seed++) {
    sim_seed(seed);
    workload_assert_right(work, HOME_HOST + seed % (HOME_COUNT - HOME_HOST), backend);
  }
  stop();
}
END_TEST

/* Each staging buffer waits twice: its kernels for the upload, then its download for the kernels.
 */
static bool is_right_without_wait(int first) {
  if (first) sim_drop_waits(first, 2);
  for (uint64_t seed = 0; seed < 8; seed++) {
    sim_seed(seed);
    placed_workload placed = workload_place(work, HOME_HOST, backend);
    if (workload_launch(&placed, NULL) != FP8D_OK || !workload_collect(&placed)) return false;
  }
  return true;
}

START_TEST(a_removed_event_wait_is_caught) {
  start(WORKLOAD_SUM);
  ck_assert(gpu_survives(is_right_without_wait, 0));
  ck_assert(!gpu_survives(is_right_without_wait, 1));
  ck_assert(!gpu_survives(is_right_without_wait, 2));
  stop();
}
END_TEST

static bool reads_device_memory(int value) { return *(volatile int *)gpu_copy_of(&value, 4) || 1; }

START_TEST(host_code_cannot_read_device_memory) {
  ck_assert(!gpu_survives(reads_device_memory, 7));
}
END_TEST

static bool allocates_in_a_capture(int mode) {
  void *data = NULL;
  return cudaStreamBeginCapture(cudaStreamPerThread, mode) == cudaSuccess &&
         cudaMalloc(&data, 1) == cudaSuccess;
}

START_TEST(a_call_that_ruins_a_capture_is_caught) {
  ck_assert(gpu_survives(allocates_in_a_capture, cudaStreamCaptureModeRelaxed));
  ck_assert(!gpu_survives(allocates_in_a_capture, cudaStreamCaptureModeGlobal));
}
END_TEST

START_TEST(uploads_kernels_and_downloads_overlap) {
  start(WORKLOAD_SLICED);
  const sim_counts before = sim_read_counts();
  workload_assert_right(work, HOME_PINNED, backend);
  const sim_counts after = sim_read_counts();
  ck_assert_int_gt(after.overlaps, before.overlaps);
  /* All of the bulk is copied from where it lies. */
  ck_assert_int_ge(after.pinned_bytes - before.pinned_bytes, (int64_t)work->bytes);
  stop();
}
END_TEST

START_TEST(the_steady_state_allocates_nothing) {
  start(WORKLOAD_WIDE);
  workload_assert_right(work, HOME_HOST, backend);
  const int64_t before = sim_read_counts().allocations;
  workload_assert_right(work, HOME_HOST, backend);
  ck_assert_int_eq(sim_read_counts().allocations, before);
  stop();
}
END_TEST

START_TEST(a_tensor_larger_than_free_memory_streams_through) {
  start(_i);
  sim_limit_free_memory(0);
  workload_assert_right(work, HOME_HOST, backend);
  stop();
}
END_TEST

START_TEST(idle_blocks_go_back_when_the_device_runs_out) {
  const size_t mib = 1 << 20;
  backend = gpu_open();
  const fp8_backend_methods *methods = backend->methods;
  const fp8_memory_use before = methods->memory_use(backend);
  sim_limit_free_memory(10 * (int64_t)mib);
  void *first = NULL;
  void *second = NULL;
  ASSERT_OK(methods->alloc(backend, 6 * mib, &first, &test_error));
  ASSERT_FAILS(methods->alloc(backend, 7 * mib, &second, &test_error), FP8D_NO_MEMORY, "7340032");
  ASSERT_FAILS(methods->alloc(backend, SIZE_MAX, &second, &test_error), FP8D_NO_MEMORY, "GPU");
  methods->free(backend, first, 6 * mib);
  ck_assert_int_eq(methods->memory_use(backend).pooled, 6 * mib);
  ASSERT_OK(methods->alloc(backend, 7 * mib, &second, &test_error));
  ck_assert_int_eq(methods->memory_use(backend).pooled, 0);
  ck_assert_int_eq(methods->memory_use(backend).used - before.used, 7 * mib);
  methods->free(backend, second, 7 * mib);
  methods->close(backend);
}
END_TEST

START_TEST(a_reused_block_is_large_enough_and_wastes_little) {
  backend = gpu_open();
  uint64_t seed = 5;
  for (int i = 0; i < 2000; i++) {
    const size_t bytes = test_random(&seed) % (2U << i % 20);
    void *data = NULL;
    cuda_allocation allocation;
    ASSERT_OK(backend->methods->alloc(backend, bytes, &data, &test_error));
    ASSERT_OK(cuda_locate(data, bytes, &allocation, &test_error));
    ck_assert_uint_le(allocation.bytes, bytes + bytes / 16 + 512);
    backend->methods->free(backend, data, bytes);
  }
  backend->methods->close(backend);
}
END_TEST

/* The stand-in never touches what it pins, so addresses alone will do. */
START_TEST(pinning_stops_at_a_quarter_of_the_hosts_memory) {
  const size_t fifth = (size_t)sysconf(_SC_PHYS_PAGES) / 5 * (size_t)getpagesize();
  char *first = mmap(NULL, 2 * fifth, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ck_assert_ptr_ne(first, MAP_FAILED);
  backend = gpu_open();
  const int64_t live = sim_read_counts().live;
  backend->methods->pin(backend, first, fifth);
  backend->methods->pin(backend, first + fifth, fifth);
  backend->methods->unpin(backend, first + fifth);
  ck_assert_int_eq(sim_read_counts().live, live + 1);
  backend->methods->unpin(backend, first);
  ck_assert_int_eq(sim_read_counts().live, live);
  backend->methods->pin(backend, first + fifth, fifth);
  ck_assert_int_eq(sim_read_counts().live, live + 1);
  backend->methods->unpin(backend, first + fifth);
  backend->methods->close(backend);
}
END_TEST

TEST_CASES(streams) {
  tcase_add_test(cases, pinning_stops_at_a_quarter_of_the_hosts_memory);
  tcase_add_loop_test(cases, any_stream_order_gives_the_same_bytes, 0, WORKLOAD_WIDE);
  tcase_add_test(cases, a_removed_event_wait_is_caught);
  tcase_add_test(cases, host_code_cannot_read_device_memory);
  tcase_add_test(cases, a_call_that_ruins_a_capture_is_caught);
  tcase_add_test(cases, uploads_kernels_and_downloads_overlap);
  tcase_add_test(cases, the_steady_state_allocates_nothing);
  tcase_add_loop_test(cases, a_tensor_larger_than_free_memory_streams_through, WORKLOAD_SLICED,
                      WORKLOAD_COUNT);
  tcase_add_test(cases, idle_blocks_go_back_when_the_device_runs_out);
  tcase_add_test(cases, a_reused_block_is_large_enough_and_wastes_little);
}
