/* An embedded client opens the GPUs that its tensors are on, and takes memory where it is told. */
#include "tests/gpu/runtime/ordered_support.h"
#include "tests/simulator/runtime/runtime.h"

static void start(void) {
  setenv("FP8D_SIM_DEVICES", "012", 1);
  test_client = gpu_connect("embedded", "auto");
}

/* Leaves that GPU current. */
static float *three_four_on(int ordinal) {
  ASSERT_CUDA(cudaSetDevice(ordinal));
  return COPY_OF(float, 3, 4);
}

static float norm_of(fp8d_tensor x) {
  float norm = 0;
  ASSERT_OK(gpu_norm(test_client, &x, 1, &norm));
  return norm;
}

START_TEST(a_cpu_job_never_starts_cuda) {
  enum { SIDE = 4096 }; /* which a daemon's route would send to the GPU */
  start();
  void *matrices;
  ASSERT_OK(fp8d_alloc(test_client, FP8D_HOST, 2 * SIDE * SIDE, &matrices, &test_error));
  ASSERT_OK(RUN(TRANSPOSE, .x = LIST(HOST(E4M3FN, matrices, SIDE, SIDE)),
                .transposed = LIST(HOST(E4M3FN, (char *)matrices + SIDE * SIDE, SIDE, SIDE))));
  ASSERT_OK(RUN(CREATE, .out = LIST(NEW(F32, "kept", 2))));
  ASSERT_OK(RUN(RECIPE_CREATE, .recipe = "r", .slots = 1, .history = 2));
  ASSERT_OK(QUEUE(NULL, OP(RECIPE_UPDATE, .recipe = "r")));
  ASSERT_CONTAINS(test_report(FP8D_OP(FP8D_OP_STATUS)), "no call has needed one");
  test_disconnect();
  ck_assert_int_eq(sim_read_counts().traced, 0);
}
END_TEST

START_TEST(one_client_serves_the_gpus_of_its_tensors_and_no_other) {
  start();
  float *second = three_four_on(1);
  cudaStream_t on_second = gpu_new_stream();
  float *third = three_four_on(2);
  for (int round = 0; round < 2; round++) {
    ck_assert_float_eq(norm_of(DEVICE(F32, third, 2)), 5);
    const fp8d_list x = LIST(DEVICE(F32, second, 2));
    ASSERT_OK(QUEUE(on_second, OP(SCALE, .x = x, .out = x, .factor = 2)));
  }
  int current = -1;
  ASSERT_CUDA(cudaGetDevice(&current));
  ck_assert_int_eq(current, 2);
  ck_assert_float_eq(gpu_float_after(on_second, second), 12);
  ASSERT_FAILS(RUN(ZERO, .x = LIST(DEVICE(F32, second, 2), DEVICE(F32, third, 2))), FP8D_INVALID,
               "other tensors are on cuda:1");
  ASSERT_FAILS(QUEUE(on_second, OP(ZERO, .x = LIST(DEVICE(F32, third, 2)))), FP8D_INVALID,
               "not one of cuda:2");
  void *own;
  cuda_allocation allocation;
  ASSERT_OK(fp8d_alloc(test_client, FP8D_DEVICE, 64, &own, &test_error));
  ASSERT_OK(cuda_locate(own, 64, &allocation, &test_error));
  ck_assert_int_eq(allocation.ordinal, 2);
  test_disconnect();
  ck_assert_int_eq(sim_read_counts().contexts, 6);
}
END_TEST

static fp8d_status read_part(float *to) {
  return RUN(READ, .x = LIST(NAMED("part")), .out = LIST(DEVICE(F32, to, 1, 2)));
}

static void create_state(void) {
  const float values[] = {1, 2, 7, 448};
  ASSERT_OK(BATCH(
      OP(CREATE, .out = LIST(NEW(E4M3FN, "whole", 2, 2))),
      OP(WRITE, .x = LIST(HOST(F32, values, 2, 2)), .out = LIST(NAMED("whole"))),
      OP(VIEW, .x = LIST(test_shard(NAMED("whole"), 2, 2)), .out = LIST(NEW(E4M3FN, "part", 1, 2))),
      OP(RECIPE_CREATE, .recipe = "r", .slots = 1, .history = 2)));
}

START_TEST(resident_state_moves_to_the_first_gpu_that_uses_it) {
  start();
  create_state();
  float *third = three_four_on(2), *second = three_four_on(1);
  ASSERT_OK(read_part(second));
  ck_assert_float_eq(gpu_float_after(NULL, second), 7);
  ASSERT_FAILS(read_part(third), FP8D_INVALID, "resident state is on cuda:1");
  ASSERT_OK(
      BATCH(OP(FREE, .x = LIST(NAMED("whole"), NAMED("part"))), OP(RECIPE_FREE, .recipe = "r")));
  create_state();
  ASSERT_OK(
      BATCH(OP(FREE, .x = LIST(NAMED("whole"), NAMED("part"))), OP(RECIPE_FREE, .recipe = "r")));
  ASSERT_OK(BATCH(OP(CREATE, .out = LIST(NEW(F32, "new", 2))),
                  OP(WRITE, .x = LIST(DEVICE(F32, third, 2)), .out = LIST(NAMED("new")))));
  ck_assert_float_eq(norm_of(NAMED("new")), 5);
  test_disconnect();
  cuda_free(second);
  cuda_free(third);
  ck_assert_int_eq(sim_read_counts().live, 0);
}
END_TEST

START_TEST(state_that_does_not_fit_the_gpu_stays_whole_on_the_host) {
  start();
  create_state();
  float *x = three_four_on(0);
  ck_assert_float_eq(norm_of(DEVICE(F32, x, 2)), 5);
  ASSERT_OK(RUN(CREATE, .out = LIST(NEW(F32, "very large", 1 << 20))));
  sim_limit_free_memory(1 << 20);
  ASSERT_FAILS(read_part(x), FP8D_NO_MEMORY, "out of memory");
  ck_assert_int_eq(test_error.outcome, FP8D_NOT_RUN);
  float part[2] = {0};
  ASSERT_OK(RUN(READ, .x = LIST(NAMED("part")), .out = LIST(HOST(F32, part, 1, 2))));
  ck_assert_float_eq(part[1], 448);
  ASSERT_OK(RUN(FREE, .x = LIST(NAMED("very large"))));
  ASSERT_OK(read_part(x));
  ck_assert_float_eq(gpu_float_after(NULL, x), 7);
  test_disconnect();
}
END_TEST

typedef struct ledger {
  int held, on_stream;
  cudaStream_t stream;
  bool is_full;
} ledger;

static void *lend(void *context, int device, size_t bytes, void *stream) {
  ledger *book = context;
  void *data = NULL;
  ck_assert_int_eq(device, 1);
  if (book->is_full) return NULL;
  ASSERT_CUDA(cudaMallocAsync(&data, bytes, stream));
  book->held++;
  book->on_stream += stream == book->stream;
  return data;
}

static void take_back(void *context, int device, void *data, void *stream) {
  ck_assert_int_eq(device, 1);
  ((ledger *)context)->held--;
  ASSERT_CUDA(cudaFreeAsync(data, stream));
}

START_TEST(all_device_memory_comes_from_the_callers_allocator) {
  setenv("FP8D_SIM_DEVICES", "01", 1);
  float *x = three_four_on(1), *total = COPY_OF(float, 0);
  ledger book = {.stream = gpu_new_stream()};
  const fp8d_connect_options options = {sizeof options, .allocator = {lend, take_back, &book}};
  ASSERT_OK(fp8d_connect("embedded", &options, &test_client, &test_error));
  sim_refuse("cudaMalloc", cudaErrorNotSupported);
  const fp8d_op norm =
      OP(L2NORM, .x = LIST(DEVICE(F32, x, 2)), .total = LIST(DEVICE(F32, total, 1)));
  ASSERT_OK(QUEUE(book.stream, norm));
  ck_assert_int_gt(book.on_stream, 0);
  ck_assert_float_eq(gpu_float_after(book.stream, total), 5);

  const int held = book.held;
  ASSERT_OK(BATCH(OP(CREATE, .out = LIST(NEW(F32, "kept", 2))),
                  OP(WRITE, .x = LIST(DEVICE(F32, x, 2)), .out = LIST(NAMED("kept")))));
  ck_assert_int_eq(book.held, held + 1);
  book.is_full = true;
  ASSERT_FAILS(QUEUE(book.stream, norm), FP8D_NO_MEMORY, "out of memory");
  test_disconnect();
  ck_assert_int_eq(book.held, 0);
}
END_TEST

TEST_CASES(opening) {
  tcase_add_test(cases, a_cpu_job_never_starts_cuda);
  tcase_add_test(cases, one_client_serves_the_gpus_of_its_tensors_and_no_other);
  tcase_add_test(cases, resident_state_moves_to_the_first_gpu_that_uses_it);
  tcase_add_test(cases, state_that_does_not_fit_the_gpu_stays_whole_on_the_host);
  tcase_add_test(cases, all_device_memory_comes_from_the_callers_allocator);
}
