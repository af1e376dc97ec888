/* Device tensors that a daemon cannot open, and a daemon that loses its GPU. */
#include <stdlib.h>

#include "client/lib/local/memory.h"
#include "tests/gpu/simulated/scenarios.h"
#include "tests/simulator/runtime/runtime.h"

static test_daemon server;

/* The variable is for the daemon alone. */
static void start_server(const char *device, const char *variable, const char *value) {
  if (variable) setenv(variable, value, 1);
  GPU_DAEMON(&server, "--device", device, "--metrics", "127.0.0.1:0");
  if (variable) unsetenv(variable);
}

static const float three_four[] = {3, 4};

static fp8d_tensor three_four_at(void *data) {
  ASSERT_OK(cuda_upload(data, three_four, sizeof three_four, &test_error));
  return gpu_vector(FP8D_F32, 2, data);
}

/* The copies that this process makes to get the norm of `count` tensors of 3 and 4. */
static int64_t copies_for_norm(fp8d_client *client, const fp8d_tensor *x, size_t count) {
  const int64_t before = sim_read_counts().copies;
  float norm = 0;
  ASSERT_OK(gpu_norm(client, x, count, &norm));
  ck_assert_float_eq_tol(norm * norm, 25.0F * (float)count, 1e-3F);
  return sim_read_counts().copies - before;
}

static const struct {
  const char *reason, *device, *variable, *value;
  bool over_grpc;
} unreachable[] = {
    {"no_gpu", "cpu"},
    {"other_gpu", "cuda:0", "FP8D_SIM_DEVICES", "1"},
    {"ipc_refused", "cuda:0", "FP8D_SIM_NO_IPC", "1"},
    {"grpc", "cuda:0", .over_grpc = true},
};

/* In the metrics, the report and the words of `fp8 status`. */
static void assert_one_detour(const char *reason) {
  static test_process status;
  char text[128];
  snprintf(text, sizeof text, "fp8d_through_host_total{reason=\"%s\"}", reason);
  ck_assert_double_eq(test_daemon_metric(&server, text), 1);
  ck_assert_int_eq(TEST_RUN(&status, "fp8", "status", "--server", server.local), 0);
  snprintf(text, sizeof text, "Via host    %s 1\n", reason);
  for (char *mark = text; (mark = strchr(mark, '_'));) *mark = ' ';
  ASSERT_CONTAINS(status.out, text);
}

START_TEST(memory_that_a_daemon_cannot_reach_is_staged) {
  if (unreachable[_i].over_grpc)
    GPU_DAEMON(&server, "--device", unreachable[_i].device, "--listen", "127.0.0.1:0", "--metrics",
               "127.0.0.1:0");
  else
    start_server(unreachable[_i].device, unreachable[_i].variable, unreachable[_i].value);
  fp8d_client *client = gpu_connect(unreachable[_i].over_grpc ? server.grpc : server.local, NULL);
  void *data = NULL;
  ASSERT_OK(fp8d_alloc(client, FP8D_DEVICE, 8, &data, &test_error));
  const fp8d_tensor x = three_four_at(data);
  ck_assert_int_eq(copies_for_norm(client, &x, 1), 1);
  assert_one_detour(unreachable[_i].reason);
  gpu_assert_conformance(client, FP8D_DEVICE, NULL, _i, test_full() ? 4 : 16);
  fp8d_close(client);
  test_daemon_stop(&server);
  ck_assert_int_eq(sim_read_counts().live, 0);
}
END_TEST

/* Both calls travel in pieces, each far below the route's size. */
START_TEST(the_route_follows_the_whole_call_and_the_result_says_so) {
  enum { BELOW = 17 << 20, ABOVE = 18 << 20 };
  GPU_DAEMON(&server, "--route", "copy=18M", "--listen", "127.0.0.1:0");
  fp8d_client *client = gpu_connect(_i ? server.grpc : server.local, NULL);
  char *bytes = calloc(2, ABOVE);
  for (int64_t size = BELOW; size <= ABOVE; size += ABOVE - BELOW) {
    const fp8d_tensor x = fp8_vector(FP8D_U8, size, bytes);
    const fp8d_tensor out = fp8_vector(FP8D_U8, size, bytes + ABOVE);
    fp8d_place ran_on = FP8D_TEMP;
    const fp8d_call_options options = {sizeof options, .ran_on = &ran_on};
    bytes[size - 1] = 7;
    ASSERT_OK(fp8d_run(client, &FP8D_OP(FP8D_OP_COPY, .x = {&x, 1}, .out = {&out, 1}), 1, &options,
                       &test_error));
    ck_assert_int_eq(ran_on, size == ABOVE ? FP8D_DEVICE : FP8D_HOST);
    ck_assert_int_eq(bytes[ABOVE + size - 1], 7);
  }
  free(bytes);
  fp8d_close(client);
  test_daemon_stop(&server);
}
END_TEST

START_TEST(only_the_tensors_that_cannot_be_shared_are_staged) {
  enum { COUNT = 40 };
  start_server("cuda:0", NULL, NULL);
  fp8d_client *client = gpu_connect(server.local, NULL);
  fp8d_tensor x[COUNT];
  for (int i = 0; i < COUNT; i++) x[i] = three_four_at(gpu_copy_of(three_four, 8));
  uint64_t seed = 3;
  for (int i = 0; i < COUNT; i += 2) x[i] = x[test_random(&seed) % COUNT];
  ck_assert_int_eq(copies_for_norm(client, x, COUNT), 0);

  void *pooled = NULL;
  ck_assert_int_eq(cudaMallocAsync(&pooled, 8, NULL), cudaSuccess);
  ASSERT_OK(fp8d_register(client, pooled, &test_error));
  x[7] = three_four_at(pooled);
  x[9] = fp8_vector(FP8D_F32, 2, three_four);
  ck_assert_int_eq(copies_for_norm(client, x, COUNT), 1);
  ck_assert_double_eq(test_daemon_metric(&server, "fp8d_regions"), 1); /* for host tensors */
  assert_one_detour("not_shareable");
  fp8d_close(client);
  test_daemon_stop(&server);
}
END_TEST

/* The call is large enough to travel in pieces, and still counts once. */
START_TEST(an_allocation_past_the_daemons_limit_is_staged) {
  enum { BYTES = 80 << 20, USED = 17 << 20 };
  GPU_DAEMON(&server, "--route", "none", "--max-shared", "64M", "--metrics", "127.0.0.1:0");
  fp8d_client *client = gpu_connect(server.local, NULL);
  void *data = NULL;
  ck_assert_int_eq(cudaMalloc(&data, BYTES), cudaSuccess);
  const fp8d_tensor x = gpu_vector(FP8D_U8, USED, data);
  ASSERT_OK(fp8d_run(client, &FP8D_OP(FP8D_OP_ZERO, .x = {&x, 1}), 1, NULL, &test_error));
  ck_assert_double_gt(test_daemon_metric(&server, "fp8d_operations_total{kind=\"zero\"}"), 1);
  assert_one_detour("limit");
  fp8d_close(client);
  test_daemon_stop(&server);
}
END_TEST

START_TEST(devices_are_matched_by_uuid) {
  start_server("cuda:0", "FP8D_SIM_DEVICES", "10");
  setenv("FP8D_SIM_DEVICES", "01", 1);
  fp8d_client *client = gpu_connect(server.local, NULL);
  void *data = NULL;
  ASSERT_OK(fp8d_alloc(client, FP8D_DEVICE, 8, &data, &test_error));
  const fp8d_tensor x[] = {three_four_at(data), three_four_at(gpu_copy_of(three_four, 8))};
  ck_assert_int_eq(copies_for_norm(client, &x[0], 1), 0);
  ck_assert_int_eq(copies_for_norm(client, &x[1], 1), 1);
  float norm;
  ASSERT_FAILS(gpu_norm(client, x, 2, &norm), FP8D_INVALID,
               "x[1]: it is on cuda:0, but earlier tensors are on cuda:1");
  fp8d_close(client);
  test_daemon_stop(&server);
}
END_TEST

START_TEST(a_served_call_waits_for_the_callers_stream) {
  start_server(_i ? "cpu" : "cuda:0", NULL, NULL);
  fp8d_client *client = gpu_connect(server.local, NULL);
  gpu_assert_waits_for_stream(client);
  fp8d_close(client);
  test_daemon_stop(&server);
}
END_TEST

START_TEST(a_served_call_does_not_run_after_its_stream_failed) {
  start_server("cuda:0", NULL, NULL);
  fp8d_client *client = gpu_connect(server.local, NULL);
  gpu_assert_needs_stream_to_finish(client);
  fp8d_close(client);
  test_daemon_stop(&server);
}
END_TEST

START_TEST(a_client_survives_each_call_failing) {
  start_server(_i ? "cpu" : "cuda:0", NULL, NULL);
  fp8d_client *client = gpu_connect(server.local, NULL);
  fp8_backend *backend = gpu_open();
  workload *work = workload_new(WORKLOAD_SHARD, backend);
  gpu_fail_each_call(work, HOME_DEVICE, backend, client);
  workload_free(work);
  backend->methods->close(backend);
  fp8d_close(client);
  test_daemon_stop(&server);
  ck_assert_int_eq(sim_read_counts().live, 0);
}
END_TEST

static fp8d_status add_region(client_local_link *link, uint8_t *handle, size_t bytes,
                              uint32_t *number) {
  Fp8d__V1__AddDeviceRegion addition = FP8D__V1__ADD_DEVICE_REGION__INIT;
  addition.handle = (ProtobufCBinaryData){bytes, handle};
  Fp8d__V1__Request request = FP8D__V1__REQUEST__INIT;
  request.body_case = FP8D__V1__REQUEST__BODY_ADD_DEVICE_REGION;
  request.add_device_region = &addition;
  const Fp8d__V1__Result *result;
  FP8_TRY(client_local_link_ask(link, &request, -1, &(client_call){0}, &result, &test_error));
  *number = result->region;
  return FP8D_OK;
}

static uint32_t claim_offset_256(void *number, const fp8d_tensor *tensor, uint64_t *offset) {
  (void)tensor;
  *offset = 256;
  return *(uint32_t *)number;
}

static fp8d_status zero_in_region(client_local_link *link, uint32_t number, int64_t bytes,
                                  uint64_t order) {
  const fp8d_tensor x = gpu_vector(FP8D_U8, bytes, link);
  const proto_locator locator = {claim_offset_256, &number};
  const client_call call = {0};
  fp8_arena arena = {0};
  Fp8d__V1__Batch batch;
  ASSERT_OK(proto_encode_batch(&FP8D_OP(FP8D_OP_ZERO, .x = {&x, 1}), 1, &locator,
                               &(proto_layout){0}, 0, &arena, &batch, &test_error));
  batch.order = order;
  Fp8d__V1__Request request = FP8D__V1__REQUEST__INIT;
  request.body_case = FP8D__V1__REQUEST__BODY_BATCH;
  request.batch = &batch;
  const Fp8d__V1__Result *result;
  const fp8d_status status = client_local_link_ask(link, &request, -1, &call, &result, &test_error);
  fp8_arena_free(&arena);
  return status;
}

static fp8d_status open_queue(client_local_link *link, uint32_t region, uint64_t offset) {
  Fp8d__V1__OpenQueue opening = FP8D__V1__OPEN_QUEUE__INIT;
  opening.region = region;
  opening.offset = offset;
  Fp8d__V1__Request request = FP8D__V1__REQUEST__INIT;
  request.body_case = FP8D__V1__REQUEST__BODY_OPEN_QUEUE;
  request.open_queue = &opening;
  const Fp8d__V1__Result *result;
  return client_local_link_ask(link, &request, -1, &(client_call){0}, &result, &test_error);
}

/* libfp8d itself waits for the kernels before it releases their memory. */
static void assert_queue_is_guarded(client_local_link *link, uint32_t device_region) {
  static client_local_memory memory = {.fd = -1};
  _Atomic uint32_t *counters;
  memory.link = link;
  ASSERT_OK(client_local_memory_alloc_apart(&memory, 16, &(client_call){0}, (void **)&counters,
                                            &test_error));
  const client_local_region *page = memory.regions[0];
  ASSERT_FAILS(zero_in_region(link, device_region, 8, 1), FP8D_INVALID, "needs open_queue");
  ASSERT_FAILS(open_queue(link, 99, 0), FP8D_NOT_FOUND, "no region 99");
  ASSERT_FAILS(open_queue(link, device_region, 0), FP8D_INVALID, "in a host region");
  ASSERT_FAILS(open_queue(link, page->number, 4), FP8D_INVALID, "multiple of 16");
  ASSERT_FAILS(open_queue(link, page->number, page->size), FP8D_INVALID, "in a host region");
  ASSERT_OK(open_queue(link, page->number, 0));
  ASSERT_FAILS(open_queue(link, page->number, 0), FP8D_EXISTS, "already");
  ASSERT_FAILS(zero_in_region(link, page->number, 8, 1), FP8D_INVALID, "cannot be ordered");
  ASSERT_FAILS(zero_in_region(link, device_region, 8, 1 << 21), FP8D_INVALID, "cannot follow 0");
  ASSERT_OK(zero_in_region(link, device_region, 8, 3));
  ASSERT_FAILS(zero_in_region(link, device_region, 8, 3), FP8D_INVALID, "cannot follow 3");
  client_local_unshare(link, page->number);
  ck_assert_double_eq(test_daemon_metric(&server, "fp8d_regions"), 2);

  link->connect_ms = 100; /* and then it gives up, and closes the link */
  client_local_unshare(link, device_region);
  ck_assert_int_eq(link->fd, -1);
  ck_assert_double_eq(test_daemon_metric(&server, "fp8d_regions"), 2);
  counters[0] = 3;
  test_daemon_await_metric(&server, "fp8d_regions", 0);
  ck_assert_int_eq(counters[1], 3);
}

START_TEST(the_daemon_checks_handles_and_offsets_itself) {
  start_server("cuda:0", NULL, NULL);
  static client_local_link link = {.fd = -1, .connect_ms = 60000};
  ASSERT_OK(proto_socket_address(NULL, &link.address, &test_error));
  ASSERT_OK(client_local_link_connect(&link, &(client_call){0}, &test_error));
  uint8_t handle[CUDA_HANDLE_BYTES] = {0};
  uint32_t number = 0;
  ASSERT_FAILS(add_region(&link, handle, 63, &number), FP8D_INVALID, "64 bytes");
  ASSERT_FAILS(add_region(&link, handle, 64, &number), FP8D_UNSUPPORTED, "cannot open");

  void *data = NULL;
  cuda_allocation allocation;
  ASSERT_OK(cuda_alloc(0, 1024, &data, &test_error));
  ASSERT_OK(cuda_locate(data, 1, &allocation, &test_error));
  ASSERT_OK(cuda_export(&allocation, handle, &test_error));
  ASSERT_OK(add_region(&link, handle, sizeof handle, &number));
  ASSERT_FAILS(zero_in_region(&link, number, 769, 0), FP8D_INVALID, "outside");
  ASSERT_OK(zero_in_region(&link, number, 768, 0));

  assert_queue_is_guarded(&link, number);
  cuda_free(data);
  test_daemon_stop(&server);
}
END_TEST

START_TEST(a_daemon_that_loses_its_gpu_says_so_and_exits) {
  start_server("cuda:0", "FP8D_SIM_POISON", "poison");
  fp8d_client *client = gpu_connect(server.local, NULL);
  const fp8d_tensor x = three_four_at(gpu_copy_of(three_four, 8));
  copies_for_norm(client, &x, 1);
  test_write_file("poison", "", 0);
  float norm;
  ASSERT_FAILS(gpu_norm(client, &x, 1, &norm), FP8D_DEVICE_FAULT, "illegal memory access");
  ck_assert_int_eq(test_error.outcome, FP8D_OUTCOME_UNKNOWN);
  ck_assert_int_eq(test_finish(&server.process), 1);
  ASSERT_CONTAINS(server.process.err, "the daemon has lost its GPU");
  fp8d_close(client);
}
END_TEST

TEST_CASES(daemon) {
  tcase_add_loop_test(cases, memory_that_a_daemon_cannot_reach_is_staged, 0,
                      sizeof unreachable / sizeof *unreachable);
  tcase_add_test(cases, only_the_tensors_that_cannot_be_shared_are_staged);
  tcase_add_test(cases, an_allocation_past_the_daemons_limit_is_staged);
  tcase_add_test(cases, devices_are_matched_by_uuid);
  tcase_add_loop_test(cases, a_served_call_waits_for_the_callers_stream, 0, 2);
  tcase_add_test(cases, a_served_call_does_not_run_after_its_stream_failed);
  tcase_add_loop_test(cases, the_route_follows_the_whole_call_and_the_result_says_so, 0, 2);
  tcase_add_loop_test(cases, a_client_survives_each_call_failing, 0, 2);
  tcase_add_test(cases, the_daemon_checks_handles_and_offsets_itself);
  tcase_add_test(cases, a_daemon_that_loses_its_gpu_says_so_and_exits);
}
