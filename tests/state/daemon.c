/* State behind a daemon: on both transports, from several clients, and across restarts. */
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/batch.h"
#include "tests/support/daemon.h"

static test_daemon served;

static void start_with_state(void) {
  TEST_DAEMON(&served, "--device", "cpu", "--state-dir", "state");
  test_connect(served.local);
}

static void stop(void) {
  test_disconnect();
  test_daemon_stop(&served);
}

static float first_of(const char *name) {
  float value = 0;
  ASSERT_OK(RUN(READ, .x = LIST(test_shard(NAMED(name), 0, 1)), .out = LIST(HOST(F32, &value, 1))));
  return value;
}

static void set_first(const char *name, float value) {
  ASSERT_OK(
      RUN(WRITE, .x = LIST(HOST(F32, &value, 1)), .out = LIST(test_shard(NAMED(name), 0, 1))));
}

START_TEST(a_large_tensor_and_its_transpose_travel_on_each_transport) {
  enum { ROWS = 1500, COLS = 1100 };
  TEST_DAEMON(&served, "--device", "cpu", "--listen", "127.0.0.1:0");
  uint64_t seed = 3;
  float *x = test_floats(&seed, ROWS * COLS, 5);
  static uint8_t codes[2][ROWS * COLS];
  static float inverse[2][ROWS];
  test_connect_embedded();
  ASSERT_OK(RUN(QUANTIZE, .x = LIST(HOST(F32, x, ROWS, COLS)),
                .out = LIST(HOST(E4M3FN, codes[1], ROWS, COLS)),
                .transposed = LIST(HOST(E4M3FN, codes[0], COLS, ROWS)),
                .scale_inv = LIST(HOST(F32, inverse[0], ROWS)), .tile = FP8D_TILE_ROW));
  test_disconnect();

  test_connect(_i ? served.grpc : served.local);
  ASSERT_OK(BATCH(OP(CREATE, .out = LIST(NEW(E4M3FN, "w", ROWS, COLS)), .tile = FP8D_TILE_ROW,
                     .options = FP8D_KEEP_TRANSPOSE),
                  OP(WRITE, .x = LIST(HOST(F32, x, ROWS, COLS)), .out = LIST(NAMED("w")))));
  ASSERT_OK(fp8d_save(test_client, "w.safetensors", NULL, 0, NULL, &test_error));
  ASSERT_OK(RUN(FREE, .x = LIST(NAMED("w"))));
  ASSERT_OK(fp8d_load(test_client, "w.safetensors", NULL, &test_error));
  ASSERT_OK(RUN(READ, .x = LIST(NAMED("w")), .transposed = LIST(HOST(E4M3FN, codes[1], COLS, ROWS)),
                .transposed_scale_inv = LIST(HOST(F32, inverse[1], 1, ROWS))));
  ck_assert(memcmp(codes[0], codes[1], sizeof codes[0]) == 0);
  ck_assert_mem_eq(inverse[0], inverse[1], sizeof inverse[0]);
  free(x);
  stop();
}
END_TEST

enum { WRITERS = 4, ROUNDS = 20, COUNTERS = 400000 };

/* Each batch is sliced, so only serialization keeps the counters equal to each other. */
static void *advance_counters(void *unused) {
  fp8d_client *client;
  ASSERT_OK(fp8d_connect(served.local, TEST_PATIENTLY, &client, &test_error));
  for (int round = 0; round < ROUNDS; round++) {
    int64_t ends[2] = {0};
    const fp8d_op ops[] = {
        OP(ADVANCE, .x = LIST(NAMED("n"))),
        OP(READ, .x = LIST(test_shard(NAMED("n"), 0, 1), test_shard(NAMED("n"), COUNTERS - 1, 1)),
           .out = LIST(HOST(I64, ends, 1), HOST(I64, ends + 1, 1)))};
    ASSERT_OK(fp8d_run(client, ops, 2, NULL, &test_error));
    ck_assert_int_eq(ends[0], ends[1]);
  }
  fp8d_close(client);
  return unused;
}

START_TEST(clients_that_write_one_tensor_take_turns) {
  start_with_state();
  ASSERT_OK(RUN(CREATE, .out = LIST(NEW(I64, "n", COUNTERS))));
  pthread_t threads[WRITERS];
  for (int i = 0; i < WRITERS; i++) pthread_create(&threads[i], NULL, advance_counters, NULL);
  for (int i = 0; i < WRITERS; i++) pthread_join(threads[i], NULL);
  int64_t count;
  ASSERT_OK(RUN(READ, .x = LIST(test_shard(NAMED("n"), COUNTERS / 2, 1)),
                .out = LIST(HOST(I64, &count, 1))));
  ck_assert_int_eq(count, WRITERS * ROUNDS);
  stop();
}
END_TEST

START_TEST(state_outlives_sigterm_and_what_is_freed_stays_freed) {
  start_with_state();
  ASSERT_OK(BATCH(OP(RECIPE_CREATE, .recipe = "r", .slots = 1, .history = 2),
                  OP(CREATE, .out = LIST(NEW(E5M2, "w", 1)))));
  set_first("w", 3);
  test_process second;
  ck_assert_int_eq(TEST_RUN(&second, "fp8d", "--socket", "other", "--state-dir", "state"), 1);
  ASSERT_CONTAINS(second.err, "another daemon keeps its state here");
  stop();

  start_with_state();
  ck_assert_float_eq_tol(first_of("w"), 3, 1e-6);
  ASSERT_OK(BATCH(OP(FREE, .x = LIST(NAMED("w"))), OP(RECIPE_FREE, .recipe = "r")));
  stop();
  start_with_state();
  ASSERT_CONTAINS(test_report(FP8D_OP(FP8D_OP_STATUS)), "\"tensors\":0,\"recipes\":0");
  stop();
}
END_TEST

START_TEST(any_signal_that_ends_it_saves_first_and_any_name_comes_back) {
  const int signals[] = {SIGABRT, SIGQUIT, SIGUSR1, SIGRTMIN};
  signal(signals[_i], SIG_DFL); /* whatever started the tests may ignore it */
  start_with_state();
  ASSERT_OK(RUN(CREATE, .out = LIST(NEW(F32, "\x01loading", 1), NEW(F32, "w", 1))));
  set_first("w", 3);
  test_disconnect();
  ck_assert_int_eq(kill(served.process.pid, signals[_i]), 0);
  ck_assert_int_eq(test_finish(&served.process), 0);
  start_with_state();
  ck_assert(first_of("w") == 3 && first_of("\x01loading") == 0);
  stop();
}
END_TEST

/* With `_i`, the tenant has new state, whose file needs the same name. */
START_TEST(a_file_that_it_did_not_load_is_kept) {
  start_with_state();
  ASSERT_OK(RUN(CREATE, .out = LIST(NEW(F32, "w", 1))));
  stop();
  glob_t files, after;
  ck_assert_int_eq(glob("state/*", 0, NULL, &files), 0);
  ck_assert_int_eq(rename(files.gl_pathv[0], "backup"), 0);
  start_with_state();
  ck_assert_int_eq(link("backup", files.gl_pathv[0]), 0);
  if (_i) ASSERT_OK(RUN(CREATE, .out = LIST(NEW(F32, "new", 1))));
  stop();
  struct stat backup;
  ck_assert(stat("backup", &backup) == 0 && backup.st_nlink == 2);
  ck_assert_int_eq(glob("state/*", 0, NULL, &after), 0);
  ck_assert_uint_eq(after.gl_pathc, 1 + _i);
  globfree(&files);
  globfree(&after);
  start_with_state();
  ck_assert(first_of(_i ? "new" : "w") == 0);
  stop();
}
END_TEST

START_TEST(a_kill_during_a_snapshot_leaves_a_whole_one) {
  start_with_state();
  ASSERT_OK(RUN(CREATE, .out = LIST(NEW(F32, "a", 3 << 20), NEW(F32, "z", 1))));
  ASSERT_OK(BATCH(FP8D_OP(FP8D_OP_SNAPSHOT)));
  for (int round = 1; round <= 5; round++) {
    const float before = first_of("a");
    set_first("a", (float)round);
    set_first("z", (float)round);
    fp8d_request *request;
    ASSERT_OK(fp8d_submit(test_client, &FP8D_OP(FP8D_OP_SNAPSHOT), 1, NULL, &request, &test_error));
    fp8d_poll(request, round == 5 ? 60000 : round * round);
    test_daemon_kill(&served);
    const bool confirmed = fp8d_wait(request, NULL) == FP8D_OK;
    test_disconnect();
    start_with_state();
    const float after = first_of("a");
    ck_assert(after == (float)round || (after == before && !confirmed));
    ck_assert(first_of("z") == after);
  }
  ck_assert(first_of("a") == 5);
  stop();
}
END_TEST

START_TEST(the_c_example_shows_a_spike_clipped_once) {
  TEST_DAEMON(&served, "--device", "cpu");
  if (_i) setenv("FP8D_SERVER", served.local, 1);
  char path[4200];
  const char *bin = test_program("fp8");
  snprintf(path, sizeof path, "%.*s/../examples/delayed_scaling", (int)(strrchr(bin, '/') - bin),
           bin);
  test_process example;
  ck_assert_int_eq(TEST_RUN(&example, path), 0);
  ASSERT_CONTAINS(example.out,
                  "step 0: amax 2, scale 224, 0 clipped\nstep 1: amax 2, scale 224, 0 clipped");
  ASSERT_CONTAINS(example.out,
                  "step 3: amax 8, scale 224, 11564 clipped\nstep 4: amax 2, scale 56, 0 clipped");
  test_daemon_stop(&served);
}
END_TEST

TEST_CASES(daemon) {
  tcase_add_loop_test(cases, a_large_tensor_and_its_transpose_travel_on_each_transport, 0, 2);
  tcase_add_test(cases, clients_that_write_one_tensor_take_turns);
  tcase_add_test(cases, state_outlives_sigterm_and_what_is_freed_stays_freed);
  tcase_add_loop_test(cases, any_signal_that_ends_it_saves_first_and_any_name_comes_back, 0, 4);
  tcase_add_loop_test(cases, a_file_that_it_did_not_load_is_kept, 0, 2);
  tcase_add_test(cases, a_kill_during_a_snapshot_leaves_a_whole_one);
  tcase_add_loop_test(cases, the_c_example_shows_a_spike_clipped_once, 0, 2);
}
