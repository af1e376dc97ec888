/* The address "local" on a node with a daemon for each GPU. */
#include <stdlib.h>
#include <sys/stat.h>

#include "tests/gpu/runtime/ordered_support.h"
#include "tests/simulator/runtime/runtime.h"

enum { DAEMONS = 3 };

static test_daemon servers[DAEMONS];

/* This process numbers the GPUs backwards, and its last has no daemon. */
static test_daemon *daemon_of(int ordinal) { return &servers[DAEMONS - 1 - ordinal]; }

static void start_server(int gpu) {
  char device[32];
  char socket[128];
  snprintf(device, sizeof device, "cuda:%d", gpu);
  snprintf(socket, sizeof socket, "%s/fp8d@%d.sock", getenv("FP8D_SOCKET_DIR"), gpu);
  setenv("FP8D_SIM_DEVICES", "012", 1);
  GPU_DAEMON(&servers[gpu], "--device", device, "--socket", socket, "--metrics", "127.0.0.1:0");
  setenv("FP8D_SIM_DEVICES", "2103", 1);
}

static void start(void) {
  for (int gpu = 0; gpu < DAEMONS; gpu++) start_server(gpu);
  test_client = gpu_connect("local", NULL);
}

static void stop(void) {
  test_disconnect();
  for (int gpu = 0; gpu < DAEMONS; gpu++) test_daemon_stop(&servers[gpu]);
}

static float *one_on(int ordinal) {
  ASSERT_CUDA(cudaSetDevice(ordinal));
  return COPY_OF(float, 1);
}

static fp8d_status twice(float *x) {
  return QUEUE(
      NULL, OP(SCALE, .x = LIST(DEVICE(F32, x, 1)), .out = LIST(DEVICE(F32, x, 1)), .factor = 2));
}

static fp8d_status cast_by_recipe(float *x) {
  return RUN(QUANTIZE, .x = LIST(DEVICE(F32, x, 1)), .out = LIST(HOST(E4M3FN, &(uint8_t){0}, 1)),
             .scale_inv = LIST(HOST(F32, &(float){0}, 1)), .recipe = "r");
}

static fp8d_status create_recipe(void) {
  return RUN(RECIPE_CREATE, .recipe = "r", .slots = 1, .history = 1);
}

START_TEST(each_call_goes_to_the_daemon_of_its_tensors) {
  start();
  for (int ordinal = 0; ordinal <= DAEMONS; ordinal++) {
    float *x = one_on(ordinal);
    for (int i = 0; i <= ordinal; i++) ASSERT_OK(twice(x));
    ck_assert_float_eq(gpu_float_after(NULL, x), (float)(2 << ordinal));
    if (ordinal < DAEMONS)
      ck_assert_double_eq(test_daemon_metric(daemon_of(ordinal), "fp8d_ordered_total"),
                          ordinal + 1);
  }
  ck_assert_double_eq(
      test_daemon_metric(&servers[0], "fp8d_through_host_total{reason=\"other_gpu\"}"),
      DAEMONS + 1);
  stop();
}
END_TEST

START_TEST(memory_is_shared_with_the_daemon_of_its_gpu) {
  start();
  float *own = one_on(0);
  ASSERT_OK(fp8d_register(test_client, own, &test_error));
  void *data = NULL;
  ASSERT_CUDA(cudaSetDevice(1));
  ASSERT_OK(fp8d_alloc(test_client, FP8D_DEVICE, 64, &data, &test_error));
  ck_assert_double_eq(test_daemon_metric(daemon_of(0), "fp8d_shared_bytes"), sizeof *own);
  ck_assert_double_eq(test_daemon_metric(daemon_of(1), "fp8d_shared_bytes"), 64);
  fp8d_unregister(test_client, own);
  ck_assert_double_eq(test_daemon_metric(daemon_of(0), "fp8d_shared_bytes"), 0);
  stop();
}
END_TEST

START_TEST(a_job_on_host_tensors_does_not_start_cuda) {
  start();
  float *x = NULL;
  ASSERT_OK(fp8d_alloc(test_client, FP8D_HOST, sizeof *x, (void **)&x, &test_error));
  *x = 3;
  ASSERT_OK(QUEUE(
      NULL, OP(SCALE, .x = LIST(HOST(F32, x, 1)), .out = LIST(HOST(F32, x, 1)), .factor = 2)));
  ck_assert_float_eq(*x, 6);
  ASSERT_OK(RUN(STATUS));
  ASSERT_FAILS(create_recipe(), FP8D_INVALID, "name a daemon, as in unix:");
  stop();
  ck_assert_int_eq(sim_read_counts().traced, 0);
}
END_TEST

/* The plan and the host memory are from before the state had a home. */
START_TEST(resident_state_stays_in_one_daemon) {
  start();
  float *host = NULL;
  ASSERT_OK(fp8d_alloc(test_client, FP8D_HOST, sizeof *host, (void **)&host, &test_error));
  *host = 1;
  fp8d_plan *plan;
  const fp8d_op tripling =
      OP(SCALE, .x = LIST(HOST(F32, host, 1)), .out = LIST(HOST(F32, host, 1)), .factor = 3);
  ASSERT_OK(fp8d_plan_create(test_client, &tripling, 1, &plan, &test_error));
  ASSERT_OK(fp8d_plan_run(plan, NULL, &test_error));

  float *elsewhere = one_on(0);
  float *at_home = one_on(1);
  ASSERT_OK(create_recipe());
  ck_assert_double_gt(test_daemon_metric(daemon_of(1), "fp8d_resident_bytes"), 0);
  ASSERT_OK(cast_by_recipe(at_home));
  ASSERT_FAILS(cast_by_recipe(elsewhere), FP8D_INVALID, "resident state is in the daemon at unix:");
  ASSERT_OK(twice(elsewhere));
  ASSERT_OK(RUN(RECIPE_UPDATE, .recipe = "r"));

  for (int i = 0; i < 2; i++) ASSERT_OK(fp8d_plan_run(plan, NULL, &test_error));
  ck_assert_float_eq(*host, 27);
  fp8d_free(test_client, host);
  stop();
}
END_TEST

START_TEST(a_daemon_that_starts_later_is_found) {
  start_server(0);
  test_client = gpu_connect("local", NULL);
  float *x = one_on(1);
  ASSERT_OK(twice(x));
  start_server(1);
  start_server(2);
  ASSERT_OK(twice(x));
  ck_assert_float_eq(gpu_float_after(NULL, x), 4);
  ck_assert_double_eq(test_daemon_metric(daemon_of(1), "fp8d_ordered_total"), 1);
  stop();
}
END_TEST

START_TEST(the_users_own_daemon_comes_first_and_an_open_folder_is_refused) {
  start_server(0);
  GPU_DAEMON(&servers[1], "--device", "cpu");
  test_client = gpu_connect("local", NULL);
  ASSERT_CONTAINS(test_report(FP8D_OP(FP8D_OP_STATUS)), "\"device\":\"cpu\"");
  test_disconnect();
  test_daemon_stop(&servers[1]);
  ck_assert_int_eq(chmod(".", 0777), 0);
  ASSERT_FAILS(fp8d_connect("local", NULL, &test_client, &test_error), FP8D_DENIED,
               "change its mode");
  test_daemon_stop(&servers[0]);
}
END_TEST

TEST_CASES(node) {
  tcase_add_test(cases, each_call_goes_to_the_daemon_of_its_tensors);
  tcase_add_test(cases, memory_is_shared_with_the_daemon_of_its_gpu);
  tcase_add_test(cases, a_job_on_host_tensors_does_not_start_cuda);
  tcase_add_test(cases, resident_state_stays_in_one_daemon);
  tcase_add_test(cases, a_daemon_that_starts_later_is_found);
  tcase_add_test(cases, the_users_own_daemon_comes_first_and_an_open_folder_is_refused);
}
