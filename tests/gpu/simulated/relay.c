/* Ordered calls through a daemon, while a stream stands still or a process dies. */
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/gpu/runtime/ordered_support.h"
#include "tests/gpu/simulated/scenarios.h"
#include "tests/simulator/runtime/runtime.h"

static test_daemon server;
static cudaStream_t stream;

static void start_server(void) {
  GPU_DAEMON(&server, "--device", "cuda:0", "--metrics", "127.0.0.1:0");
}

static void join(void) {
  test_client = gpu_connect(server.local, NULL);
  stream = gpu_new_stream();
}

static void start(void) {
  start_server();
  join();
}

static void stop(void) {
  test_disconnect();
  test_daemon_await_metric(&server, "fp8d_regions", 0);
  test_daemon_stop(&server);
}

#define DOUBLING(at)                                                                               \
  OP(SCALE, .x = LIST(DEVICE(F32, at, 1)), .out = LIST(DEVICE(F32, at, 1)), .factor = 2)

/* Holds the stream, and has it set x to 5 when it goes on. */
static void hold_before_five(float *x) {
  sim_hold_stream(stream, true);
  ASSERT_CUDA(cudaMemcpyAsync(x, &(float){5}, sizeof *x, cudaMemcpyDefault, stream));
}

static float released(const float *x) {
  sim_hold_stream(stream, false);
  return gpu_float_after(stream, x);
}

static float now_at(const float *x) { return gpu_float_after(cudaStreamPerThread, x); }

START_TEST(an_ordered_call_makes_no_host_wait_and_opens_memory_once) {
  start();
  float *x = COPY_OF(float, 1, 0);
  uint8_t *code = COPY_OF(uint8_t, 0);
  fp8d_plan *plan;
  ASSERT_OK(fp8d_plan_create(test_client, &DOUBLING(x), 1, &plan, &test_error));
  ASSERT_OK(RUN(RECIPE_CREATE, .recipe = "r", .slots = 1, .history = 1));
  hold_before_five(x);
  sim_forbid_host_waits(true);
  for (int i = 0; i < 2; i++) {
    ASSERT_OK(QUEUE(stream, DOUBLING(x)));
    ASSERT_OK(fp8d_plan_run(plan, ORDERED(stream), &test_error));
  }
  /* Neither this nor the batch that has the daemon drop the plan waits for its kernels. */
  fp8d_plan_free(plan);
  ASSERT_OK(
      QUEUE(stream, OP(QUANTIZE, .x = LIST(DEVICE(F32, x, 1)), .out = LIST(DEVICE(E4M3FN, code, 1)),
                       .scale_inv = LIST(DEVICE(F32, x + 1, 1)), .recipe = "r")));
  ASSERT_OK(QUEUE(stream, OP(RECIPE_UPDATE, .recipe = "r")));
  ASSERT_OK(QUEUE(stream, OP(SCALE, .x = LIST(HOST(F32, &(float){7}, 1), DEVICE(F32, x, 0)),
                             .out = LIST(DEVICE(F32, x, 1), DEVICE(F32, x, 0)), .factor = 3)));
  sim_forbid_host_waits(false);
  ck_assert_int_eq(sim_read_counts().exports, 2);
  ck_assert_double_eq(test_daemon_metric(&server, "fp8d_ordered_total"), 7);
  ck_assert_float_eq(now_at(x), 1);

  ck_assert_float_eq(released(x), 21);
  float scale = 0;
  ASSERT_OK(RUN(COPY, .x = LIST(PART("r", SCALE)), .out = LIST(HOST(F32, &scale, 1))));
  ck_assert_float_eq(scale, 448.0F / 80);
  static test_process status;
  ck_assert_int_eq(TEST_RUN(&status, "fp8", "status", "--server", server.local), 0);
  ASSERT_CONTAINS(status.out, "Ordered     7 of them");
  stop();
}
END_TEST

START_TEST(the_simulator_catches_a_daemon_that_does_not_wait) {
  if (_i) setenv("FP8D_SIM_NO_WAITS", "1", 1);
  start();
  float *x = COPY_OF(float, 1);
  hold_before_five(x);
  ASSERT_OK(QUEUE(stream, DOUBLING(x)));
  for (int polls = 0; now_at(x) == 1 && (_i || polls < 50); polls++) usleep(1000);
  ck_assert_float_eq(released(x), _i ? 5 : 10);
  stop();
}
END_TEST

static void pause_server(void) {
  kill(server.process.pid, SIGSTOP);
  ck_assert_int_eq(waitpid(server.process.pid, NULL, WUNTRACED), server.process.pid);
}

START_TEST(the_simulator_catches_a_client_that_does_not_wait) {
  start();
  float *x = COPY_OF(float, 1, 0);
  hold_before_five(x);
  if (_i) sim_drop_waits(1, 1);
  ASSERT_OK(QUEUE(stream, DOUBLING(x)));
  ASSERT_CUDA(cudaMemcpyAsync(x + 1, x, sizeof *x, cudaMemcpyDefault, stream));
  pause_server();
  sim_hold_stream(stream, false);
  for (int polls = 0; polls < 100 && cudaStreamQuery(stream) != cudaSuccess; polls++) continue;
  kill(server.process.pid, SIGCONT);
  ck_assert_float_eq(gpu_float_after(stream, x + 1), _i ? 5 : 10);
  stop();
}
END_TEST

START_TEST(an_idle_stream_does_not_start_the_call_of_a_busy_one) {
  start();
  float *x = COPY_OF(float, 1, 1);
  hold_before_five(x);
  ASSERT_OK(QUEUE(stream, DOUBLING(x)));
  ASSERT_OK(QUEUE(gpu_new_stream(), DOUBLING(x + 1)));
  usleep(50000);
  ck_assert_float_eq(released(x), 10);
  stop();
}
END_TEST

/* 0 waits for room behind many small calls, and 1 is too long by itself. */
START_TEST(a_client_runs_only_so_far_ahead_of_its_stream) {
  enum { OPS = 200 };
  start();
  float *x = COPY_OF(float, 1, 1);
  hold_before_five(x);
  fp8d_op ops[OPS];
  const fp8d_op zeroing = OP(ZERO, .x = LIST(DEVICE(F32, x + 1, 1)));
  for (int i = 0; i < OPS; i++) ops[i] = zeroing;
  for (int i = 0; !_i && i < 128; i++) ASSERT_OK(QUEUE(stream, zeroing));
  ops[0] = DOUBLING(x);
  fp8d_call_options options = {sizeof options, .timeout_ms = 50, .stream = stream, .ordered = 1};
  ASSERT_FAILS(fp8d_run(test_client, ops, _i ? OPS : 1, &options, &test_error), FP8D_DEADLINE,
               "deadline");
  ck_assert_int_eq(test_error.outcome, FP8D_NOT_RUN);
  sim_hold_stream(stream, false);
  ASSERT_OK(fp8d_run(test_client, ops, _i ? OPS : 1, ORDERED(stream), &test_error));
  ck_assert_float_eq(released(x), 10);
  stop();
}
END_TEST

static void queue_on_state_and_stall(int ready) {
  join();
  float *x = COPY_OF(float, 1);
  hold_before_five(x);
  ASSERT_OK(RUN(RECIPE_CREATE, .recipe = "r", .slots = 1, .history = 1));
  ASSERT_OK(QUEUE(stream, DOUBLING(x)));
  ASSERT_OK(QUEUE(stream, OP(RECIPE_UPDATE, .recipe = "r")));
  ck_assert_int_eq(write(ready, "", 1), 1);
  sleep(TEST_PATIENCE_MS / 1000);
  _exit(1);
}

/* The stall limit is beyond the test's patience, so only the death can end the wait. */
START_TEST(a_client_that_stalls_and_dies_holds_up_nobody) {
  GPU_DAEMON(&server, "--device", "cuda:0", "--metrics", "127.0.0.1:0", "--max-stall-ms", "900000");
  int ready[2];
  ck_assert_int_eq(pipe(ready), 0);
  const pid_t child = fork();
  if (child == 0) queue_on_state_and_stall(ready[1]);
  close(ready[1]);
  ck_assert_int_eq(read(ready[0], &(char){0}, 1), 1);

  join();
  float *x = COPY_OF(float, 1);
  ASSERT_OK(QUEUE(stream, DOUBLING(x)));
  ck_assert_float_eq(gpu_float_after(stream, x), 2);
  ASSERT_OK(fp8d_run(test_client, &DOUBLING(x), 1, NULL, &test_error));

  /* Only its own tenant's state is behind it. */
  float scale = 0;
  const fp8d_op reading = OP(COPY, .x = LIST(PART("r", SCALE)), .out = LIST(HOST(F32, &scale, 1)));
  const fp8d_call_options briefly = {sizeof briefly, .timeout_ms = 50};
  ASSERT_FAILS(fp8d_run(test_client, &reading, 1, &briefly, &test_error), FP8D_DEADLINE,
               "deadline");
  kill(child, SIGKILL);
  waitpid(child, NULL, 0);
  ASSERT_OK(fp8d_run(test_client, &reading, 1, NULL, &test_error));
  ck_assert_float_eq(scale, 1);
  stop();
  ASSERT_CONTAINS(server.process.err, "stream_abandoned");
}
END_TEST

#define DOUBLING_INTO(name, at)                                                                    \
  OP(SCALE, .x = LIST(DEVICE(F32, at, 1)), .out = LIST(NAMED(name)), .factor = 2)
#define READING(name, at) OP(COPY, .x = LIST(NAMED(name)), .out = LIST(HOST(F32, at, 1)))

static void write_two_and_stall_between(int ready) {
  join();
  float *x = COPY_OF(float, 1);
  ASSERT_OK(QUEUE(stream, DOUBLING_INTO("early", x)));
  ASSERT_CUDA(cudaStreamSynchronize(stream));
  hold_before_five(x);
  ASSERT_OK(QUEUE(stream, DOUBLING_INTO("late", x)));
  ck_assert_int_eq(write(ready, "", 1), 1);
  sleep(TEST_PATIENCE_MS / 1000);
  _exit(1);
}

/* "late" gets 2 where its client meant 10. */
START_TEST(state_that_a_dead_client_was_writing_is_never_read) {
  start_server();
  int ready[2];
  int created[2];
  ck_assert(pipe(ready) == 0 && pipe(created) == 0);
  const pid_t child = fork();
  if (child == 0 && read(created[0], &(char){0}, 1) == 1) write_two_and_stall_between(ready[1]);
  close(ready[1]);
  join();
  ASSERT_OK(
      RUN(CREATE, .out = LIST(NEW(F32, "early", 1), NEW(F32, "late", 1), NEW(F32, "mine", 1))));
  ck_assert_int_eq(write(created[1], "", 1), 1);
  ck_assert_int_eq(read(ready[0], &(char){0}, 1), 1);
  float *x = COPY_OF(float, 3);
  ASSERT_OK(QUEUE(stream, DOUBLING_INTO("mine", x)));
  kill(child, SIGKILL);
  waitpid(child, NULL, 0);

  float value = 0;
  ASSERT_FAILS(fp8d_run(test_client, &READING("late", &value), 1, NULL, &test_error), FP8D_INVALID,
               "values are unknown");
  const fp8d_op on_gpu = OP(COPY, .x = LIST(NAMED("late")), .out = LIST(DEVICE(F32, x, 1)));
  ASSERT_FAILS(QUEUE(stream, on_gpu), FP8D_INVALID, "values are unknown");
  ASSERT_OK(fp8d_run(test_client, &READING("early", &value), 1, NULL, &test_error));
  ck_assert_float_eq(value, 2);
  ASSERT_OK(fp8d_run(test_client, &READING("mine", &value), 1, NULL, &test_error));
  ck_assert_float_eq(value, 6);
  ASSERT_OK(RUN(FREE, .x = LIST(NAMED("late"))));
  stop();
}
END_TEST

/* 0 lets the stream go on, and 1 never does. */
START_TEST(a_stopping_daemon_finishes_what_it_has_queued) {
  GPU_DAEMON(&server, "--device", "cuda:0", "--max-stall-ms", _i ? "500" : "900000");
  join();
  float *x = COPY_OF(float, 1);
  hold_before_five(x);
  ASSERT_OK(QUEUE(stream, DOUBLING(x)));
  kill(server.process.pid, SIGTERM);
  usleep(50000);
  if (!_i) ck_assert_float_eq(released(x), 10);
  ck_assert_int_eq(test_finish(&server.process), 0);
  ck_assert_int_eq(strstr(server.process.err, "stream_abandoned") != NULL, _i);
  /* Its results are wrong if it did not wait, and that must not go unsaid. */
  start_server();
  if (_i) ASSERT_FAILS(QUEUE(stream, DOUBLING(x)), FP8D_UNAVAILABLE, "ordered calls unfinished");
  if (!_i) ASSERT_OK(QUEUE(stream, DOUBLING(x)));
  stop();
}
END_TEST

START_TEST(the_call_after_a_daemon_died_with_queued_work_says_so) {
  start();
  float *x = NULL;
  ASSERT_OK(fp8d_alloc(test_client, FP8D_DEVICE, 4, (void **)&x, &test_error));
  hold_before_five(x);
  ASSERT_OK(QUEUE(stream, DOUBLING(x)));
  test_daemon_kill(&server);
  start_server();
  ASSERT_FAILS(QUEUE(stream, DOUBLING(x)), FP8D_UNAVAILABLE, "ordered calls unfinished");
  ck_assert_int_eq(test_error.outcome, FP8D_OUTCOME_UNKNOWN);
  ASSERT_OK(RUN(STATUS));
  sim_forbid_host_waits(true);
  stop();
}
END_TEST

START_TEST(a_fault_in_queued_kernels_ends_the_daemon) {
  setenv("FP8D_SIM_POISON", "poison", 1);
  start();
  float *x = COPY_OF(float, 1);
  hold_before_five(x);
  ASSERT_OK(QUEUE(stream, DOUBLING(x)));
  test_write_file("poison", "", 0);
  sim_hold_stream(stream, false);
  ck_assert_int_eq(test_finish(&server.process), 1);
  ASSERT_CONTAINS(server.process.err, "the daemon has lost its GPU");
  ASSERT_FAILS(RUN(STATUS), FP8D_UNAVAILABLE, "ordered calls unfinished");
}
END_TEST

START_TEST(a_client_that_cannot_open_the_event_waits_instead) {
  start();
  sim_refuse("cudaIpcOpenEventHandle", cudaErrorInvalidValue);
  float *x = COPY_OF(float, 1);
  for (int i = 0; i < 2; i++) ASSERT_OK(QUEUE(stream, DOUBLING(x)));
  ck_assert_float_eq(now_at(x), 4);
  ck_assert_int_eq(gpu_ordered_batches(), 0);
  stop();
}
END_TEST

START_TEST(an_ordered_client_survives_each_call_failing) {
  start_server();
  stream = gpu_new_stream();
  int refused = 0;
  for (int64_t nth = 1;; nth++) {
    float *x = COPY_OF(float, 1);
    const int64_t live = sim_read_counts().live;
    test_client = gpu_connect(server.local, NULL);
    gpu_fail_call(nth);
    const fp8d_status status = QUEUE(stream, DOUBLING(x));
    const char *call = sim_failed_call();
    sim_fail_call(0, cudaSuccess);
    ck_assert_msg(gpu_float_after(stream, x) == (status ? 1 : 2), "wrong after %s failed", call);
    refused += status != FP8D_OK;
    test_disconnect();
    ck_assert_int_eq(sim_read_counts().live, live);
    if (!call) break;
  }
  ck_assert_int_gt(refused, 2);
  test_daemon_stop(&server);
}
END_TEST

static bool use_an_event_after_its_exporter_destroyed_it(int destroys) {
  int to_importer[2], to_exporter[2];
  cudaEvent_t event;
  cudaIpcEventHandle_t handle;
  if (pipe(to_importer) || pipe(to_exporter)) return false;
  if (fork() == 0) {
    close(to_exporter[1]);
    cudaEventCreateWithFlags(&event, cudaEventInterprocess | cudaEventDisableTiming);
    cudaIpcGetEventHandle(&handle, event);
    const bool is_open = write(to_importer[1], &handle, sizeof handle) > 0 &&
                         read(to_exporter[0], &(char){0}, 1) == 0;
    if (is_open && destroys) cudaEventDestroy(event);
    _exit(0);
  }
  if (read(to_importer[0], &handle, sizeof handle) < 0 || cudaIpcOpenEventHandle(&event, handle))
    return false;
  close(to_exporter[1]);
  wait(NULL);
  return cudaStreamWaitEvent(NULL, event, 0) == cudaSuccess;
}

START_TEST(the_simulator_keeps_the_rules_of_interprocess_events) {
  ck_assert(gpu_survives(use_an_event_after_its_exporter_destroyed_it, false));
  ck_assert(!gpu_survives(use_an_event_after_its_exporter_destroyed_it, true));
  cudaEvent_t event;
  cudaIpcEventHandle_t handle;
  ck_assert_int_eq(cudaEventCreateWithFlags(&event, cudaEventInterprocess), cudaErrorInvalidValue);
  ASSERT_CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  ck_assert_int_eq(cudaIpcGetEventHandle(&handle, event), cudaErrorInvalidResourceHandle);
  ASSERT_CUDA(cudaEventCreateWithFlags(&event, cudaEventInterprocess | cudaEventDisableTiming));
  ASSERT_CUDA(cudaIpcGetEventHandle(&handle, event));
  ck_assert_int_ne(cudaIpcOpenEventHandle(&event, handle), cudaSuccess);
}
END_TEST

TEST_CASES(relay) {
  tcase_add_test(cases, an_ordered_call_makes_no_host_wait_and_opens_memory_once);
  tcase_add_loop_test(cases, the_simulator_catches_a_daemon_that_does_not_wait, 0, 2);
  tcase_add_loop_test(cases, the_simulator_catches_a_client_that_does_not_wait, 0, 2);
  tcase_add_test(cases, an_idle_stream_does_not_start_the_call_of_a_busy_one);
  tcase_add_loop_test(cases, a_client_runs_only_so_far_ahead_of_its_stream, 0, 2);
  tcase_add_test(cases, a_client_that_stalls_and_dies_holds_up_nobody);
  tcase_add_test(cases, state_that_a_dead_client_was_writing_is_never_read);
  tcase_add_loop_test(cases, a_stopping_daemon_finishes_what_it_has_queued, 0, 2);
  tcase_add_test(cases, the_call_after_a_daemon_died_with_queued_work_says_so);
  tcase_add_test(cases, a_fault_in_queued_kernels_ends_the_daemon);
  tcase_add_test(cases, a_client_that_cannot_open_the_event_waits_instead);
  tcase_add_test(cases, an_ordered_client_survives_each_call_failing);
  tcase_add_test(cases, the_simulator_keeps_the_rules_of_interprocess_events);
}
