/* Daemons and clients that die, hang or run out of time. */
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "raw.h"
#include "work.h"

static void freeze_server(void) {
  kill(server.process.pid, SIGSTOP);
  ck_assert_int_eq(waitpid(server.process.pid, NULL, WUNTRACED), server.process.pid);
}

START_TEST(no_daemon_is_a_clear_error) {
  fp8d_client *client;
  ASSERT_FAILS(fp8d_connect("local", NULL, &client, &test_error), FP8D_UNAVAILABLE,
               "fp8d.sock: no fp8d is running there");
  START_SERVER(NULL);
  freeze_server();
  const fp8d_connect_options options = {sizeof options, .timeout_ms = 30};
  ASSERT_FAILS(fp8d_connect("local", &options, &client, &test_error), FP8D_UNAVAILABLE,
               "no answer in 30 ms");
  test_daemon_kill(&server);
  ASSERT_FAILS(fp8d_connect("local", NULL, &client, &test_error), FP8D_UNAVAILABLE, "no fp8d");
}
END_TEST

START_TEST(a_client_outlives_its_daemon_and_repeats_nothing) {
  START_SERVER(NULL);
  fp8d_client *client = connect_server();
  const long_batch *batch = long_batch_new(client, ENDLESS);
  assert_serves(client);
  fp8d_request *request = long_batch_begin(client, batch);
  test_daemon_kill(&server);
  ASSERT_FAILS(fp8d_wait(request, &test_error), FP8D_UNAVAILABLE, "closed the connection");
  ck_assert_int_eq(test_error.outcome, FP8D_OUTCOME_UNKNOWN);
  ASSERT_FAILS(copy_bytes(client, batch->to.data, "x", 1), FP8D_UNAVAILABLE, "no fp8d");
  ck_assert_int_eq(test_error.outcome, FP8D_NOT_RUN);

  /* The second time, the daemon is replaced while the client is idle. */
  for (char round = 1; round <= 2; round++) {
    if (round == 2) test_daemon_kill(&server);
    START_SERVER(NULL);
    *(char *)batch->from.data = round;
    ASSERT_OK(copy_bytes(client, batch->to.data, batch->from.data, 1 << 20));
    ck_assert_int_eq(*(char *)batch->to.data, round);
    ck_assert_double_eq(test_daemon_metric(&server, "fp8d_operations_total{kind=\"copy\"}"), 1);
    ck_assert_double_eq(test_daemon_metric(&server, "fp8d_regions"), 4);
    assert_serves(client);
  }
  fp8d_close(client);
  test_daemon_stop(&server);
}
END_TEST

START_TEST(memory_that_a_new_daemon_refuses_is_staged) {
  START_SERVER(NULL);
  fp8d_client *client = connect_server();
  char *data = shared_bytes(client, 8 << 20);
  test_daemon_stop(&server);
  START_SERVER("--max-shared", "4M");
  data[0] = 'x';
  ASSERT_OK(copy_bytes(client, data + 1, data, 1));
  ck_assert_str_eq(data, "xx");
  fp8d_close(client);
  test_daemon_stop(&server);
}
END_TEST

/* Whenever the kill comes, a step that is said not to have run has not, and none runs twice. */
START_TEST(outcomes_are_true_wherever_the_daemon_is_killed) {
  START_SERVER(NULL);
  fp8d_client *client = connect_server();
  int64_t *steps = shared_bytes(client, sizeof *steps);
  const fp8d_tensor x = fp8_vector(FP8D_I64, 1, steps);
  uint64_t seed = 11;
  for (int round = 0; round < 8; round++) {
    const useconds_t delay = test_random(&seed) % 5000;
    const pid_t killer = fork();
    if (!killer) _exit(usleep(delay) || kill(server.process.pid, round % 2 ? SIGKILL : SIGTERM));
    int64_t sure = *steps;
    while (fp8d_run(client, &FP8D_OP(FP8D_OP_ADVANCE, .x = {&x, 1}), 1, NULL, &test_error) ==
           FP8D_OK)
      sure++;
    ck_assert_int_eq(test_error.status, FP8D_UNAVAILABLE);
    waitpid(killer, NULL, 0);
    ck_assert_int_eq(test_finish(&server.process), round % 2 ? 128 + SIGKILL : 0);
    const bool in_doubt = test_error.outcome == FP8D_OUTCOME_UNKNOWN;
    ck_assert(*steps == sure || (in_doubt && *steps == sure + 1));
    ck_assert_msg(round % 2 || !in_doubt, "a drain left a doubt: %s", test_error.message);
    START_SERVER(NULL);
  }
  fp8d_close(client);
  test_daemon_stop(&server);
}
END_TEST

START_TEST(a_deadline_or_cancel_stops_long_work) {
  START_SERVER(NULL);
  fp8d_client *client = connect_server();
  const long_batch *batch = long_batch_new(client, ENDLESS);
  const fp8d_call_options options = {sizeof options, .timeout_ms = 50};
  ASSERT_FAILS(fp8d_run(client, batch->ops, 2, &options, &test_error), FP8D_DEADLINE, "deadline");
  fp8d_request *request = long_batch_begin(client, batch);
  assert_serves(NULL);
  ck_assert(!fp8d_poll(request, 0));
  fp8d_cancel(request);
  ASSERT_FAILS(fp8d_wait(request, &test_error), FP8D_CANCELLED, "cancelled");
  ck_assert_int_eq(test_error.outcome, FP8D_OUTCOME_UNKNOWN);
  ck_assert_double_eq(test_daemon_metric(&server, "fp8d_waiting_batches"), 0);
  assert_serves(client);
  fp8d_close(client);
  test_daemon_stop(&server);
}
END_TEST

START_TEST(a_cancelled_call_waits_for_the_daemons_word_or_death) {
  START_SERVER(NULL);
  fp8d_client *client = connect_server();
  fp8d_request *request = long_batch_begin(client, long_batch_new(client, ENDLESS));
  freeze_server();
  fp8d_cancel(request);
  ck_assert(!fp8d_poll(request, 100));
  kill(server.process.pid, _i ? SIGKILL : SIGCONT);
  ck_assert_int_eq(fp8d_wait(request, &test_error), _i ? FP8D_UNAVAILABLE : FP8D_CANCELLED);
  fp8d_close(client);
  if (!_i) test_daemon_stop(&server);
}
END_TEST

static void work_until_killed(int kind, int ready) {
  static char own[1 << 20];
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  fp8d_client *client = connect_server();
  const long_batch *batch = long_batch_new(client, ENDLESS);
  ck_assert_int_eq(write(ready, "", 1), 1);
  for (;;) {
    if (kind == 0) fp8d_run(client, batch->ops, 2, NULL, NULL);
    if (kind == 1) copy_bytes(client, own, batch->from.data, sizeof own);
    if (kind == 2) fp8d_free(client, shared_bytes(client, 1 << 20));
  }
}

START_TEST(killed_clients_leave_nothing_behind) {
  START_SERVER(NULL);
  const int level = test_daemon_descriptors(&server);
  uint64_t seed = 13;
  for (int round = 0; round < 30; round++) {
    int ready[2];
    ck_assert_int_eq(pipe(ready), 0);
    const pid_t child = fork();
    if (!child) work_until_killed(round % 3, ready[1]);
    close(ready[1]);
    /* Every other one is surely at work, however slowly it starts. */
    if (round % 2) ck_assert_int_eq(read(ready[0], &(char){0}, 1), 1);
    usleep(test_random(&seed) % 30000);
    kill(child, SIGKILL);
    int status;
    ck_assert(waitpid(child, &status, 0) == child && status == SIGKILL);
    close(ready[0]);
  }
  await_idle();
  test_daemon_await_descriptors(&server, level);
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/maps", server.process.pid);
  char *maps = test_read_file(path, NULL);
  ck_assert_ptr_null(strstr(maps, "memfd:fp8d"));
  free(maps);
  assert_serves(NULL);
  test_daemon_stop(&server);
}
END_TEST

START_TEST(a_client_may_vanish_after_any_byte) {
  START_SERVER(NULL);
  const int level = test_daemon_descriptors(&server);
  for (size_t cut = 0, size = 1; cut <= size; cut++) {
    client_local_link *raw = raw_connect();
    uint8_t *frame;
    size = raw_frame(raw, raw_copy(400000), &frame);
    raw_write(raw, frame, cut);
    raw_close(raw);
  }
  await_idle();
  test_daemon_await_descriptors(&server, level);
  test_daemon_stop(&server);
}
END_TEST

/* The daemon keeps a batch's memory warm for a while, but not for ever. */
START_TEST(an_idle_daemon_gives_memory_back) {
  enum { HALF = 15 << 20, MIB = 1024 };
  START_SERVER(NULL);
  client_local_link *raw = raw_connect();
  Fp8d__V1__Batch *batch = raw_copy(HALF);
  batch->outputs = (uint64_t[]){0, 1};
  batch->n_outputs = 2;
  const long cold = test_daemon_resident_kib(&server);
  ASSERT_OK(raw_run(raw, batch, NULL));
  /* The peak, since the memory may be gone again before a slow test looks. */
  const long warm = test_daemon_peak_kib(&server);
  ck_assert_int_gt(warm, cold + 10 * MIB);
  for (int polls = 0; test_daemon_resident_kib(&server) > warm - 10 * MIB; polls++) {
    ck_assert_int_lt(polls, 3000);
    usleep(20000);
  }
  raw_close(raw);
  test_daemon_stop(&server);
}
END_TEST

TEST_CASES(faults) {
  tcase_add_test(cases, an_idle_daemon_gives_memory_back);
  tcase_add_test(cases, no_daemon_is_a_clear_error);
  tcase_add_test(cases, a_client_outlives_its_daemon_and_repeats_nothing);
  tcase_add_test(cases, memory_that_a_new_daemon_refuses_is_staged);
  tcase_add_test(cases, outcomes_are_true_wherever_the_daemon_is_killed);
  tcase_add_test(cases, a_deadline_or_cancel_stops_long_work);
  tcase_add_loop_test(cases, a_cancelled_call_waits_for_the_daemons_word_or_death, 0, 2);
  tcase_add_test(cases, killed_clients_leave_nothing_behind);
  tcase_add_test(cases, a_client_may_vanish_after_any_byte);
}
