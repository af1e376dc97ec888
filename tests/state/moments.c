/* A save holds one moment, whoever writes meanwhile. */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "served.h"

#define PAUSE() BATCH(FP8D_OP(FP8D_OP_PAUSE))
#define RESUME() BATCH(FP8D_OP(FP8D_OP_RESUME))

enum { COUNTERS = 700000 }; /* so that each tensor takes several batches to read */

static atomic_int steps;
static atomic_bool trains;

static void *train(void *client) {
  const fp8d_op op = OP(ADVANCE, .x = LIST(NAMED("a"), NAMED("z")));
  while (trains && fp8d_run(client, &op, 1, NULL, NULL) == FP8D_OK) steps++;
  return NULL;
}

static void assert_one_moment(void) {
  int64_t last = 0;
  ASSERT_OK(RUN(READ, .x = LIST(test_shard(NAMED("z"), COUNTERS - 1, 1)),
                .out = LIST(HOST(I64, &last, 1))));
  ck_assert_int_gt(last, 0);
  ck_assert_int_eq(read_counter("a"), last);
}

enum { SNAPSHOT, SAVE_BY_ANOTHER, SAVE_BY_THE_TRAINER, SAVE_EMBEDDED, WAYS };

START_TEST(a_save_during_training_is_one_moment) {
  START_KEPT(NULL);
  if (_i == SAVE_EMBEDDED)
    test_connect_embedded();
  else
    test_client = connect_kept(_i == SAVE_BY_ANOTHER);
  fp8d_client *trainer = _i <= SAVE_BY_ANOTHER ? connect_kept(_i == SAVE_BY_ANOTHER) : test_client;
  ASSERT_OK(RUN(CREATE, .out = LIST(NEW(I64, "a", COUNTERS), NEW(I64, "z", COUNTERS))));
  pthread_t thread;
  trains = true;
  pthread_create(&thread, NULL, train, trainer);
  while (!steps) usleep(100);
  ASSERT_OK(_i == SNAPSHOT ? BATCH(FP8D_OP(FP8D_OP_SNAPSHOT))
                           : fp8d_save(test_client, "saved", NULL, 0, NULL, &test_error));
  for (const int before = steps; steps < before + 2;) usleep(100);
  trains = false;
  pthread_join(thread, NULL);
  if (trainer != test_client) fp8d_close(trainer);
  test_disconnect();
  test_daemon_kill(&kept);

  START_KEPT(NULL);
  test_client = connect_kept(false);
  if (_i != SNAPSHOT) ASSERT_OK(fp8d_load(test_client, "saved", NULL, &test_error));
  assert_one_moment();
  stop_kept();
}
END_TEST

enum { BY_RESUME, BY_A_CHANGE, BY_CLOSING, BY_IDLING, ENDS };

START_TEST(a_pause_holds_up_only_changes_and_always_ends) {
  START_KEPT("--max-stall-ms", _i == BY_IDLING ? "300" : "600000");
  fp8d_client *writer = connect_kept(false), *reader = connect_kept(false);
  test_client = connect_kept(false);
  ASSERT_OK(create_counter("n", 0));
  ASSERT_OK(PAUSE());
  const fp8d_op advance = OP(ADVANCE, .x = LIST(NAMED("n")));
  if (_i != BY_IDLING) {
    const fp8d_call_options hasty = {sizeof hasty, .timeout_ms = 50};
    ck_assert_int_eq(fp8d_run(writer, &advance, 1, &hasty, &test_error), FP8D_DEADLINE);
    ASSERT_OK(fp8d_run(reader, &OP(DESCRIBE, .limit = 1), 1, NULL, &test_error));
  }
  fp8d_request *request;
  ASSERT_OK(fp8d_submit(writer, &advance, 1, NULL, &request, &test_error));
  if (_i == BY_RESUME) {
    ck_assert_int_eq(read_counter("n"), 0);
    ASSERT_OK(RESUME());
  }
  if (_i == BY_A_CHANGE) ASSERT_OK(create_counter("m", 0));
  if (_i == BY_CLOSING) test_disconnect();
  ASSERT_OK(fp8d_wait(request, &test_error));
  if (_i == BY_CLOSING) test_client = connect_kept(false);
  ASSERT_FAILS(RESUME(), FP8D_UNAVAILABLE, "may have changed");
  ck_assert_int_eq(read_counter("n"), 1);
  fp8d_close(writer);
  fp8d_close(reader);
  stop_kept();
}
END_TEST

TEST_CASES(moments) {
  tcase_add_loop_test(cases, a_save_during_training_is_one_moment, 0, WAYS);
  tcase_add_loop_test(cases, a_pause_holds_up_only_changes_and_always_ends, 0, ENDS);
}
