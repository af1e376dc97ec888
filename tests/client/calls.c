#include <pthread.h>
#include <semaphore.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/batch.h"

static fp8d_request *submit(fp8d_op op, const fp8d_call_options *options) {
  fp8d_request *request;
  ASSERT_OK(fp8d_submit(test_client, &op, 1, options, &request, &test_error));
  return request;
}

START_TEST(requests_and_calls_take_effect_in_order) {
  enum { COUNT = 50 };
  int64_t counter = 0;
  int64_t seen[COUNT];
  fp8d_request *requests[COUNT];
  for (int i = 0; i < COUNT; i++) {
    requests[i] = submit(
        OP(COPY, .x = LIST(HOST(I64, &counter, 1)), .out = LIST(HOST(I64, &seen[i], 1))), NULL);
    if (i % 5 == 4) ASSERT_OK(RUN(ADVANCE, .x = LIST(HOST(I64, &counter, 1))));
  }
  fp8d_request *last = submit(OP(ADVANCE, .x = LIST(HOST(I64, &counter, 1))), NULL);
  test_disconnect();
  ck_assert(fp8d_poll(last, 0) && counter == COUNT / 5 + 1);
  ASSERT_OK(fp8d_wait(last, &test_error));
  for (int i = 0; i < COUNT; i++) {
    ASSERT_OK(fp8d_wait(requests[i], &test_error));
    ck_assert_int_eq(seen[i], i / 5);
  }
}
END_TEST

static int wait_for_release(void *semaphore) {
  sem_wait(semaphore);
  sem_post(semaphore);
  return 0;
}

START_TEST(a_call_that_waits_in_line_can_time_out_or_be_cancelled) {
  sem_t release;
  sem_init(&release, 0, 0);
  int64_t counter = 0;
  const fp8d_op advance = OP(ADVANCE, .x = LIST(HOST(I64, &counter, 1)));
  fp8d_request *first =
      submit(advance, &(fp8d_call_options){sizeof(fp8d_call_options),
                                           .interrupted = wait_for_release, .context = &release});
  const fp8d_call_options hurry = {sizeof hurry, .timeout_ms = 5};
  fp8d_request *cancelled = submit(advance, NULL);
  fp8d_request *unwatched = submit(advance, NULL);
  fp8d_request *late = submit(advance, &hurry);
  fp8d_request *patient = submit(advance, NULL);
  ck_assert(!fp8d_poll(cancelled, 1));
  fp8d_cancel(cancelled);
  fp8d_cancel(unwatched);
  ck_assert(fp8d_poll(cancelled, 0));
  ASSERT_FAILS(fp8d_wait(cancelled, &test_error), FP8D_CANCELLED, "cancelled");
  ck_assert_int_eq(test_error.outcome, FP8D_NOT_RUN);
  ASSERT_FAILS(fp8d_wait(late, &test_error), FP8D_DEADLINE, "deadline");
  ASSERT_FAILS(fp8d_run(test_client, &advance, 1, &hurry, &test_error), FP8D_DEADLINE, "deadline");
  ck_assert(!fp8d_poll(first, 1) && !fp8d_poll(patient, 1));
  sem_post(&release);
  ASSERT_OK(fp8d_wait(first, &test_error));
  ASSERT_OK(fp8d_wait(patient, &test_error));
  ASSERT_FAILS(fp8d_wait(unwatched, &test_error), FP8D_CANCELLED, "cancelled");
  ck_assert(counter == 2 && test_error.outcome == FP8D_NOT_RUN);
}
END_TEST

/* The worker and the waiter race for each request. */
START_TEST(a_cancelled_request_runs_once_or_not_at_all) {
  enum { ROUNDS = 300, DEPTH = 4 };
  int64_t counter = 0;
  int64_t succeeded = 0;
  for (int round = 0; round < ROUNDS; round++) {
    fp8d_request *requests[DEPTH];
    for (int i = 0; i < DEPTH; i++)
      requests[i] = submit(OP(ADVANCE, .x = LIST(HOST(I64, &counter, 1))), NULL);
    for (int i = DEPTH; i-- > 0;) {
      fp8d_cancel(requests[i]);
      const fp8d_status status = fp8d_wait(requests[i], &test_error);
      ck_assert(status == FP8D_OK || status == FP8D_CANCELLED);
      succeeded += status == FP8D_OK;
    }
    ck_assert_int_eq(counter, succeeded);
  }
}
END_TEST

static void *advance_often(void *counter) {
  for (int i = 0; i < 300; i++) {
    const fp8d_op op = OP(ADVANCE, .x = LIST(HOST(I64, counter, 1)));
    void *memory;
    ASSERT_OK(fp8d_alloc(test_client, FP8D_HOST, 100, &memory, &test_error));
    ASSERT_OK(i % 2 ? BATCH(op) : fp8d_wait(submit(op, NULL), &test_error));
    if (i % 3) fp8d_free(test_client, memory);
  }
  return NULL;
}

START_TEST(threads_can_share_a_client) {
  int64_t counter = 0;
  pthread_t threads[4];
  for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, advance_often, &counter);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
  ck_assert_int_eq(counter, 1200);
}
END_TEST

START_TEST(a_child_is_told_to_connect_again) {
  const pid_t child = fork();
  if (child == 0)
    _exit(BATCH(FP8D_OP(FP8D_OP_STATUS)) == FP8D_INVALID && strstr(test_error.message, "fork") ? 7
                                                                                               : 1);
  int status;
  waitpid(child, &status, 0);
  ck_assert_int_eq(WEXITSTATUS(status), 7);
  ASSERT_OK(BATCH(FP8D_OP(FP8D_OP_STATUS)));
}
END_TEST

START_TEST(a_child_leaves_the_parents_requests_alone) {
  fp8d_request *request = submit(FP8D_OP(FP8D_OP_STATUS), NULL);
  const pid_t child = fork();
  if (child == 0) {
    fp8d_cancel(request);
    _exit(fp8d_poll(request, 0) && fp8d_wait(request, NULL) == FP8D_INVALID ? 7 : 1);
  }
  int status;
  waitpid(child, &status, 0);
  ck_assert_int_eq(WEXITSTATUS(status), 7);
  ASSERT_OK(fp8d_wait(request, &test_error));
}
END_TEST

START_TEST(a_request_that_was_never_given_out_is_done_and_invalid) {
  fp8d_cancel(NULL);
  ck_assert(fp8d_poll(NULL, 0));
  ASSERT_FAILS(fp8d_wait(NULL, &test_error), FP8D_INVALID, "NULL");
}
END_TEST

START_TEST(structs_of_older_and_newer_headers_work) {
  int64_t counter = 0;
  struct {
    fp8d_op op;
    int64_t later_field;
  } newer[2] = {{OP(ADVANCE, .x = LIST(HOST(I64, &counter, 1)))}};
  newer[0].op.size = sizeof *newer;
  newer[1] = newer[0];
  ASSERT_OK(test_run_batch(&newer->op, 2));
  newer[1].later_field = 1;
  ASSERT_FAILS(test_run_batch(&newer->op, 2), FP8D_UNSUPPORTED, "newer than libfp8d");
  newer->op.size = offsetof(fp8d_op, recipe);
  newer->op.recipe = "not part of the struct";
  ASSERT_OK(test_run_batch(&newer->op, 1));
  newer->op.size = 0;
  ASSERT_FAILS(test_run_batch(&newer->op, 1), FP8D_INVALID, "sizeof(fp8d_op)");
  ck_assert_int_eq(counter, 3);
}
END_TEST

START_TEST(wrong_addresses_and_devices_are_refused) {
  fp8d_client *other;
  ASSERT_FAILS(fp8d_connect("locl", NULL, &other, &test_error), FP8D_INVALID, "is no address");
  fp8d_connect_options options = {.size = sizeof options, .device = "gpu"};
  ASSERT_FAILS(fp8d_connect(NULL, &options, &other, &test_error), FP8D_INVALID, "unknown device");
  options.device = "cuda:999";
  ASSERT_FAILS(fp8d_connect(NULL, &options, &other, &test_error), FP8D_UNAVAILABLE, "cuda:999");
  setenv("FP8D_ROUTE", "quantize=1T", 1);
  ASSERT_FAILS(fp8d_connect(NULL, NULL, &other, &test_error), FP8D_INVALID, "the route");
  ck_assert_ptr_null(other);
}
END_TEST

TEST_CASES(calls) {
  tcase_add_checked_fixture(cases, test_connect_embedded, test_disconnect);
  tcase_add_test(cases, requests_and_calls_take_effect_in_order);
  tcase_add_test(cases, a_call_that_waits_in_line_can_time_out_or_be_cancelled);
  tcase_add_test(cases, a_cancelled_request_runs_once_or_not_at_all);
  tcase_add_test(cases, threads_can_share_a_client);
  tcase_add_test(cases, a_child_is_told_to_connect_again);
  tcase_add_test(cases, a_child_leaves_the_parents_requests_alone);
  tcase_add_test(cases, a_request_that_was_never_given_out_is_done_and_invalid);
  tcase_add_test(cases, structs_of_older_and_newer_headers_work);
  tcase_add_test(cases, wrong_addresses_and_devices_are_refused);
}
