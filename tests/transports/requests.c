/* Submitted calls: several in flight, in order, and with no thread where none is needed. */
#include <pthread.h>
#include <signal.h>

#include "client/lib/client.h"
#include "each.h"

/* Reads a quarter of a terabyte of resident data, which outlasts any test. */
static fp8d_request *submit_endless(void) {
  enum { READS = 4096 };
  static fp8d_tensor reads[READS];
  static float norm;
  ASSERT_OK(RUN(CREATE, .out = LIST(NEW(F32, "long", 16 << 20))));
  for (int i = 0; i < READS; i++) reads[i] = NAMED("long");
  return submit(OP(L2NORM, .x = {reads, READS}, .total = LIST(HOST(F32, &norm, 1))));
}

static void cancel_and_wait(fp8d_request *request) {
  fp8d_cancel(request);
  ASSERT_FAILS(fp8d_wait(request, &test_error), FP8D_CANCELLED, "cancelled");
}

static void await_in_daemon(int transport, int batches) {
  if (transport != EMBEDDED) test_daemon_await_metric(&server, "fp8d_waiting_batches", batches);
}

START_TEST(requests_wait_in_the_daemon_and_not_in_a_thread) {
  enum { BEHIND = 12 };
  static int64_t counters[BEHIND][1000];
  fp8d_request *requests[BEHIND];
  open_transport(_i);
  fp8d_request *endless = submit_endless();
  for (int i = 0; i < BEHIND; i++) {
    await_in_daemon(_i, 1 + i);
    requests[i] = submit(OP(ADVANCE, .x = LIST(HOST(I64, counters[i], i < 2 ? 1000 : 1))));
  }
  await_in_daemon(_i, 1 + BEHIND);
  ck_assert(!fp8d_poll(requests[0], 1));
  cancel_and_wait(endless);
  for (int i = 0; i < BEHIND; i++) {
    ASSERT_OK(fp8d_wait(requests[i], &test_error));
    ck_assert_int_eq(counters[i][0], 1);
  }
  /* gRPC may still be busy with one message when the next is submitted. */
  if (_i != GRPC) ck_assert(!test_client->queue.has_helper);
  close_transport(_i);
}
END_TEST

START_TEST(a_request_behind_another_can_end_ahead_of_it) {
  int64_t counters[3] = {0};
  open_transport(_i);
  fp8d_request *endless = submit_endless();
  fp8d_request *cancelled = submit(OP(ADVANCE, .x = LIST(HOST(I64, &counters[0], 1))));
  fp8d_request *patient = submit(OP(ADVANCE, .x = LIST(HOST(I64, &counters[1], 1))));
  await_in_daemon(_i, 3);
  cancel_and_wait(cancelled);
  ck_assert_int_eq(test_error.outcome, FP8D_NOT_RUN);
  const fp8d_op late = OP(ADVANCE, .x = LIST(HOST(I64, &counters[2], 1)));
  const fp8d_call_options hurry = {sizeof hurry, .timeout_ms = 20};
  ASSERT_FAILS(fp8d_run(test_client, &late, 1, &hurry, &test_error), FP8D_DEADLINE, "deadline");
  ck_assert_int_eq(test_error.outcome, FP8D_NOT_RUN);
  ck_assert(!fp8d_poll(endless, 0) && !fp8d_poll(patient, 0));
  cancel_and_wait(endless);
  ASSERT_OK(fp8d_wait(patient, &test_error));
  void *data;
  ASSERT_OK(fp8d_alloc(test_client, FP8D_HOST, 1, &data, &test_error));
  ck_assert(counters[0] == 0 && counters[1] == 1 && counters[2] == 0);
  close_transport(_i);
}
END_TEST

/* Random copies within one buffer, whole or in pieces, against the same done one by one. */
START_TEST(a_request_sees_what_earlier_ones_wrote) {
  enum { HALF = 9 << 20, COPIES = 120 };
  static const int64_t lengths[] = {1, 100, 5000, 70000, 1 << 20, HALF};
  uint64_t seed = 7;
  uint8_t *got = (uint8_t *)test_floats(&seed, HALF / 2, 1);
  uint8_t *wanted = memcpy(malloc(2 * HALF), got, 2 * HALF);
  fp8d_request *requests[COPIES];
  open_transport(_i);
  for (int i = 0; i < COPIES; i++) {
    const int64_t length = lengths[test_random(&seed) % (i % 20 ? 5 : 6)];
    const int64_t reach = fp8_min(HALF - length, 20000) + 1;
    const int64_t side = (int64_t)(test_random(&seed) % 2);
    const int64_t from = side * HALF + (int64_t)(test_random(&seed) % reach);
    const int64_t to = (1 - side) * HALF + (int64_t)(test_random(&seed) % reach);
    memcpy(wanted + to, wanted + from, length);
    requests[i] = submit(
        OP(COPY, .x = LIST(HOST(U8, got + from, length)), .out = LIST(HOST(U8, got + to, length))));
  }
  for (int i = COPIES; i-- > 0;) ASSERT_OK(fp8d_wait(requests[i], &test_error));
  ASSERT_SAME_BYTES(got, wanted, 2 * HALF);
  free(got);
  free(wanted);
  close_transport(_i);
}
END_TEST

START_TEST(requests_get_on_while_nobody_waits) {
  enum { LARGE = 24 << 20, CHAIN = 40 };
  char *bytes = calloc(2, LARGE);
  int64_t counter = 0;
  fp8d_request *requests[1 + CHAIN];
  open_transport(_i);
  bytes[LARGE - 1] = 7;
  requests[0] = submit(
      OP(COPY, .x = LIST(HOST(U8, bytes, LARGE)), .out = LIST(HOST(U8, bytes + LARGE, LARGE))));
  for (int i = 1; i <= CHAIN; i++)
    requests[i] = submit(OP(ADVANCE, .x = LIST(HOST(I64, &counter, 1))));
  test_daemon_await_metric(&server, "fp8d_operations_total{kind=\"advance\"}", CHAIN);
  for (int i = 0; i <= CHAIN; i++) ASSERT_OK(fp8d_wait(requests[i], &test_error));
  ck_assert(counter == CHAIN && bytes[2 * LARGE - 1] == 7);
  free(bytes);
  close_transport(_i);
}
END_TEST

START_TEST(submitting_does_not_wait_for_a_frozen_daemon) {
  enum { BYTES = 1 << 20, COPIES = 20 };
  static char from[BYTES] = "new", to[COPIES][BYTES];
  fp8d_request *requests[COPIES];
  open_transport(_i);
  kill(server.process.pid, SIGSTOP);
  for (int i = 0; i < COPIES; i++)
    requests[i] =
        submit(OP(COPY, .x = LIST(HOST(U8, from, BYTES)), .out = LIST(HOST(U8, to[i], BYTES))));
  ck_assert(!fp8d_poll(requests[0], 5));
  cancel_and_wait(requests[COPIES - 1]);
  kill(server.process.pid, SIGCONT);
  for (int i = 0; i < COPIES - 1; i++) {
    ASSERT_OK(fp8d_wait(requests[i], &test_error));
    ck_assert_str_eq(to[i], "new");
  }
  close_transport(_i);
}
END_TEST

START_TEST(a_lost_daemon_fails_all_in_flight_and_repeats_none) {
  int64_t counter = 0;
  const fp8d_op advance = OP(ADVANCE, .x = LIST(HOST(I64, &counter, 1)));
  open_transport(_i);
  fp8d_request *requests[] = {submit_endless(), submit(advance)};
  await_in_daemon(_i, 2);
  test_daemon_kill(&server);
  for (int i = 0; i < 2; i++) {
    ck_assert_int_eq(fp8d_wait(requests[i], &test_error), FP8D_UNAVAILABLE);
    ck_assert_int_eq(test_error.outcome, FP8D_OUTCOME_UNKNOWN);
  }
  char address[sizeof server.grpc];
  memcpy(address, server.grpc, sizeof address);
  TEST_DAEMON(&server, "--device", "cpu", "--listen", address, "--metrics", "127.0.0.1:0");
  ASSERT_OK(fp8d_wait(submit(advance), &test_error));
  ck_assert_int_eq(counter, 1);
  close_transport(_i);
}
END_TEST

static void *advance_and_cancel(void *counter) {
  const fp8d_op op = OP(ADVANCE, .x = LIST(HOST(I64, counter, 1)));
  int64_t succeeded = 0;
  for (int i = 0; i < 150; i++) {
    fp8d_request *request = submit(op);
    if (i % 3 == 0) fp8d_cancel(request);
    if (i % 4 == 0) ASSERT_OK(BATCH(op));
    const fp8d_status status = fp8d_wait(request, &test_error);
    ck_assert(!status || (status == FP8D_CANCELLED && test_error.outcome == FP8D_NOT_RUN));
    succeeded += (status == FP8D_OK) + (i % 4 == 0);
    ck_assert_int_eq(*(int64_t *)counter, succeeded);
  }
  return NULL;
}

START_TEST(threads_share_a_link) {
  int64_t counters[4] = {0};
  pthread_t threads[4];
  open_transport(_i);
  for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, advance_and_cancel, &counters[i]);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
  close_transport(_i);
}
END_TEST

TEST_CASES(requests) {
  tcase_add_loop_test(cases, requests_wait_in_the_daemon_and_not_in_a_thread, 0, TRANSPORTS);
  tcase_add_loop_test(cases, a_request_behind_another_can_end_ahead_of_it, 0, TRANSPORTS);
  tcase_add_loop_test(cases, a_request_sees_what_earlier_ones_wrote, 0, TRANSPORTS);
  tcase_add_loop_test(cases, requests_get_on_while_nobody_waits, LOCAL, TRANSPORTS);
  tcase_add_loop_test(cases, submitting_does_not_wait_for_a_frozen_daemon, LOCAL, TRANSPORTS);
  tcase_add_loop_test(cases, a_lost_daemon_fails_all_in_flight_and_repeats_none, LOCAL, TRANSPORTS);
  tcase_add_loop_test(cases, threads_share_a_link, 0, TRANSPORTS);
}
