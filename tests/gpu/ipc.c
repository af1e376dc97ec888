/* Device tensors through the local socket. */
#include <sys/wait.h>
#include <unistd.h>

#include "tests/gpu/workload.h"

enum { ALLOCATION = 2 << 20 };

static test_daemon server;

static void start_server(void) {
  GPU_DAEMON(&server, "--device", "cuda:0", "--metrics", "127.0.0.1:0");
}

static void act_as_client(int number) {
  fp8d_client *client = gpu_connect(server.local, NULL);
  fp8_backend *backend = gpu_open();
  for (workload_kind kind = 0; kind <= WORKLOAD_SUM; kind++) {
    workload *work = workload_new(kind, backend);
    workload_assert_served(work, HOME_DEVICE, client);
    workload_assert_served(work, HOME_ODD_DEVICE, client);
    workload_free(work);
  }
  gpu_assert_conformance(client, FP8D_DEVICE, NULL, number, test_full() ? 2 : 64);
  backend->methods->close(backend);
  fp8d_close(client);
}

START_TEST(two_processes_share_their_tensors_at_once) {
  start_server();
  pid_t children[2];
  for (int i = 0; i < 2; i++) {
    children[i] = fork();
    if (children[i] != 0) continue;
    act_as_client(i);
    _exit(0);
  }
  for (int i = 0; i < 2; i++) {
    int status = -1;
    waitpid(children[i], &status, 0);
    if (status != 0) _exit(1); /* the child's message stands */
  }
  test_daemon_await_metric(&server, "fp8d_regions", 0);
  test_daemon_stop(&server);
}
END_TEST

static double shared_bytes(void) { return test_daemon_metric(&server, "fp8d_shared_bytes"); }

/* Doubles two values in place, in the middle of an allocation. No host memory takes part. */
static void assert_doubles(fp8d_client *client, char *allocation) {
  float values[] = {3, 4};
  const fp8d_tensor x = gpu_vector(FP8D_F32, 2, allocation + ALLOCATION / 2);
  ASSERT_OK(cuda_upload(x.data, values, sizeof values, &test_error));
  ASSERT_OK(fp8d_run(client, &FP8D_OP(FP8D_OP_SCALE, .x = {&x, 1}, .out = {&x, 1}, .factor = 2), 1,
                     NULL, &test_error));
  ASSERT_OK(cuda_download(values, x.data, sizeof values, &test_error));
  ck_assert(values[0] == 6 && values[1] == 8);
}

/* Staging would show as a region of shared host memory. */
START_TEST(an_allocation_is_open_only_during_a_call_unless_it_is_registered) {
  start_server();
  fp8d_client *client = gpu_connect(server.local, NULL);
  void *allocation = NULL;
  ASSERT_OK(cuda_alloc(-1, ALLOCATION, &allocation, &test_error));
  assert_doubles(client, allocation);
  ck_assert_double_eq(shared_bytes(), 0);

  ASSERT_OK(fp8d_register(client, (char *)allocation + 100, &test_error));
  assert_doubles(client, allocation);
  ck_assert_double_eq(shared_bytes(), ALLOCATION);
  fp8d_unregister(client, (char *)allocation + 100);
  ck_assert_double_eq(shared_bytes(), 0);

  ASSERT_OK(fp8d_register(client, allocation, &test_error));
  fp8d_close(client);
  ck_assert_double_eq(shared_bytes(), 0);
  cuda_free(allocation);
  test_daemon_stop(&server);
}
END_TEST

START_TEST(allocated_memory_outlives_the_daemon) {
  start_server();
  fp8d_client *client = gpu_connect(server.local, NULL);
  void *allocation = NULL;
  ASSERT_OK(fp8d_alloc(client, FP8D_DEVICE, ALLOCATION, &allocation, &test_error));
  ck_assert_double_eq(shared_bytes(), ALLOCATION);
  assert_doubles(client, allocation);
  test_daemon_kill(&server);

  start_server();
  assert_doubles(client, allocation);
  ck_assert_double_eq(shared_bytes(), ALLOCATION);
  fp8d_free(client, allocation);
  ck_assert_double_eq(shared_bytes(), ALLOCATION); /* for the next fp8d_alloc */
  fp8d_close(client);
  ck_assert_double_eq(shared_bytes(), 0);
  test_daemon_stop(&server);
}
END_TEST

TEST_CASES(ipc) {
  if (!gpu_present("ipc")) return;
  tcase_add_test(cases, two_processes_share_their_tensors_at_once);
  tcase_add_test(cases, an_allocation_is_open_only_during_a_call_unless_it_is_registered);
  tcase_add_test(cases, allocated_memory_outlives_the_daemon);
}
