/* What clients and operators find after a crash, a damaged file, or a client's end. */
#include <glob.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "served.h"

#define SNAPSHOT() BATCH(FP8D_OP(FP8D_OP_SNAPSHOT))
#define STATUS() test_report(FP8D_OP(FP8D_OP_STATUS))

static void crash(void) {
  test_daemon_kill(&kept);
  START_KEPT(NULL);
}

START_TEST(a_client_whose_changes_are_lost_is_told_once_and_others_are_not) {
  START_KEPT(NULL);
  fp8d_client *saved = test_client = connect_kept(_i);
  ASSERT_OK(create_counter("n", 0));
  fp8d_client *ahead = test_client = connect_kept(_i);
  ASSERT_OK(create_counter("own", FP8D_LEASED));
  ASSERT_OK(create_counter("spare", 0));
  ASSERT_OK(SNAPSHOT());
  ASSERT_OK(advance_counter("n"));
  crash();

  test_client = saved;
  ck_assert_int_eq(read_counter("n"), 0);
  ASSERT_CONTAINS(STATUS(), "\"unclean_stop\":true");
  /* The loss outlasts later snapshots and restarts, and calls whose result nobody looks at. */
  for (int i = 0; i < 5; i++) ASSERT_OK(advance_counter("n"));
  test_daemon_stop(&kept);
  ASSERT_CONTAINS(kept.process.err, "unclean_stop");
  ASSERT_CONTAINS(kept.process.err, "age_seconds");
  START_KEPT(NULL);
  test_client = ahead;
  ASSERT_CONTAINS(STATUS(), "\"unclean_stop\":false");
  ASSERT_OK(RUN(FREE, .x = LIST(NAMED("spare"))));
  ASSERT_FAILS(advance_counter("n"), FP8D_STATE_LOST, "snapshot that lacks them");
  ck_assert_int_eq(test_error.outcome, FP8D_NOT_RUN);
  ck_assert_int_eq(read_counter("n"), 5);
  ck_assert_int_eq(advance_counter("own"), FP8D_NOT_FOUND);
  fp8d_close(saved);
  stop_kept();
}
END_TEST

START_TEST(a_daemon_without_a_state_directory_tells_of_the_loss_too) {
  TEST_DAEMON(&kept, "--device", "cpu");
  test_client = connect_kept(false);
  ASSERT_OK(create_counter("n", 0));
  test_daemon_stop(&kept);
  TEST_DAEMON(&kept, "--device", "cpu");
  ASSERT_FAILS(create_counter("n", FP8D_EXIST_OK), FP8D_STATE_LOST, "no --state-dir");
  ASSERT_OK(create_counter("n", FP8D_EXIST_OK));
  stop_kept();
}
END_TEST

START_TEST(clean_restarts_lose_nothing_not_even_a_lease) {
  START_KEPT(NULL);
  test_client = connect_kept(_i);
  ASSERT_OK(
      BATCH(OP(RECIPE_CREATE, .recipe = "r", .slots = 1, .options = FP8D_LEASED),
            OP(CREATE, .out = LIST(NEW(E4M3FN, "w", 4)), .recipe = "r", .options = FP8D_LEASED)));
  ASSERT_OK(create_counter("n", FP8D_LEASED));
  for (int round = 0; round < 3; round++) {
    if (round != 1) ASSERT_OK(advance_counter("n"));
    test_daemon_stop(&kept);
    START_KEPT(NULL);
  }
  ck_assert_int_eq(read_counter("n"), 2);
  test_disconnect();
  ck_assert_double_eq(test_daemon_metric(&kept, "fp8d_resident_bytes"), 0);
  test_daemon_stop(&kept);
}
END_TEST

START_TEST(changes_are_saved_in_time_also_after_a_full_disk) {
  START_KEPT("--save-seconds", "1");
  struct rlimit size;
  ck_assert_int_eq(prlimit(kept.process.pid, RLIMIT_FSIZE, NULL, &size), 0);
  prlimit(kept.process.pid, RLIMIT_FSIZE, &(struct rlimit){1 << 20, size.rlim_max}, NULL);
  test_client = connect_kept(false);
  ASSERT_OK(RUN(CREATE, .out = LIST(NEW(I64, "n", 1 << 18))));
  ASSERT_OK(advance_counter("n"));
  test_daemon_await_log(&kept, "snapshot_failed", 1);
  while (!strstr(STATUS(), "File too large")) usleep(1000);
  prlimit(kept.process.pid, RLIMIT_FSIZE, &size, NULL);
  test_daemon_await_log(&kept, "snapshot_written", 1);
  crash();
  ck_assert_int_eq(read_counter("n"), 1);
  stop_kept();
}
END_TEST

START_TEST(a_name_that_was_found_to_exist_counts_as_a_change) {
  START_KEPT(NULL);
  test_client = connect_kept(false);
  ASSERT_OK(create_counter("n", 0));
  test_disconnect();
  test_client = connect_kept(false);
  ASSERT_OK(create_counter("n", FP8D_EXIST_OK));
  crash();
  ck_assert_int_eq(advance_counter("n"), FP8D_STATE_LOST);
  stop_kept();
}
END_TEST

START_TEST(a_crash_does_not_bring_back_leased_names_that_were_freed) {
  START_KEPT("--save-seconds", "3600");
  test_client = connect_kept(false);
  ASSERT_OK(create_counter("own", FP8D_LEASED));
  ASSERT_OK(SNAPSHOT());
  test_disconnect();
  test_daemon_await_log(&kept, "snapshot_written", 2);
  crash();
  ck_assert_double_eq(test_daemon_metric(&kept, "fp8d_resident_bytes"), 0);
  test_daemon_stop(&kept);
}
END_TEST

static int die_midway(void *unused) {
  (void)unused;
  if (test_daemon_metric(&kept, "fp8d_resident_bytes") > 0) raise(SIGKILL);
  return 0;
}

START_TEST(a_killed_load_leaves_no_tensor_half_filled) {
  START_KEPT(NULL);
  test_client = connect_kept(false);
  ASSERT_OK(RUN(CREATE, .out = LIST(NEW(I64, "w", 4 << 20))));
  ASSERT_OK(fp8d_save(test_client, "saved", NULL, 0, NULL, &test_error));
  ASSERT_OK(RUN(FREE, .x = LIST(NAMED("w"))));
  const pid_t child = fork();
  if (child == 0) {
    const fp8d_call_options options = {sizeof options, .interrupted = die_midway};
    _exit(fp8d_load(connect_kept(false), "saved", &options, NULL));
  }
  int status = 0;
  ck_assert(waitpid(child, &status, 0) == child && WIFSIGNALED(status));
  ck_assert_int_eq(RUN(DESCRIBE, .x = LIST(NAMED("w"))), FP8D_NOT_FOUND);
  test_daemon_await_metric(&kept, "fp8d_resident_bytes", 0);
  stop_kept();
}
END_TEST

/* The damage is a cut, a changed byte of data, and a changed letter of the tenant's name. */
START_TEST(a_damaged_snapshot_locks_out_its_tenant_alone_and_is_kept) {
  START_KEPT(NULL);
  for (int over_grpc = 0; over_grpc < 2; over_grpc++) {
    test_client = connect_kept(over_grpc);
    ASSERT_OK(create_counter("n", 0));
    test_disconnect();
  }
  test_daemon_stop(&kept);
  glob_t files;
  struct stat info;
  ck_assert_int_eq(glob("state/tenant-uid*", 0, NULL, &files), 0);
  ck_assert(stat(files.gl_pathv[0], &info) == 0 && !(info.st_mode & 077));
  size_t size, size_after;
  char *content = test_read_file(files.gl_pathv[0], &size);
  if (_i == 0) size--;
  if (_i == 1) content[size - 1] ^= 1;
  if (_i == 2) *(char *)memmem(content, size, "uid:", 4) = 'x';
  test_write_file(files.gl_pathv[0], content, size);

  START_KEPT(NULL);
  ck_assert_double_eq(test_daemon_metric(&kept, "fp8d_unrestored_files"), 1);
  test_client = connect_kept(true);
  ASSERT_OK(advance_counter("n"));
  test_disconnect();
  test_client = connect_kept(false);
  ASSERT_FAILS(create_counter("n", 0), FP8D_BAD_FILE, _i ? "checksum" : "truncated");
  ASSERT_FAILS(SNAPSHOT(), FP8D_BAD_FILE, "locked");
  ASSERT_CONTAINS(STATUS(), "\"locked_out\":\"state/tenant-uid");
  ASSERT_OK(RUN(ZERO, .x = LIST(HOST(U8, (char[]){1}, 1))));
  stop_kept();
  char *after = test_read_file(files.gl_pathv[0], &size_after);
  ck_assert(size_after == size && memcmp(after, content, size) == 0);
  free(after);
  free(content);
  globfree(&files);
}
END_TEST

/* The client has leased names, and then stops itself. */
static pid_t start_lessee(bool over_grpc) {
  const pid_t child = fork();
  if (child == 0) {
    test_client = connect_kept(over_grpc);
    ASSERT_OK(create_counter("own", FP8D_LEASED));
    raise(SIGSTOP);
    _exit(advance_counter("own"));
  }
  int status = 0;
  ck_assert(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
  return child;
}

/* Only a local client is known to be dead. The other's lease must run out. */
START_TEST(leased_names_go_with_a_killed_client) {
  START_KEPT("--lease-seconds", _i ? "1" : "3600");
  const pid_t child = start_lessee(_i);
  ck_assert_double_eq(test_daemon_metric(&kept, "fp8d_resident_bytes"), 8);
  kill(child, SIGKILL);
  waitpid(child, NULL, 0);
  test_daemon_await_metric(&kept, "fp8d_resident_bytes", 0);
  test_daemon_stop(&kept);
}
END_TEST

START_TEST(a_client_whose_lease_has_run_out_is_told) {
  START_KEPT(NULL);
  const pid_t child = start_lessee(false);
  test_client = connect_kept(false);
  ASSERT_OK(SNAPSHOT());
  test_daemon_kill(&kept);
  START_KEPT("--lease-seconds", "1");
  test_daemon_await_log(&kept, "lease_ran_out", 1);
  kill(child, SIGCONT);
  int status = 0;
  ck_assert(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == FP8D_STATE_LOST);
  stop_kept();
}
END_TEST

/* With `_i`, the endless batch writes, so its tenant's last snapshot has to stand. */
START_TEST(no_batch_holds_up_a_stop) {
  enum { REPEATS = 4096 };
  START_KEPT("--max-stall-ms", "500", "--threads", "1");
  fp8d_client *other = test_client = connect_kept(true);
  ASSERT_OK(create_counter("n", 0));
  test_client = connect_kept(false);
  ASSERT_OK(RUN(CREATE, .out = LIST(NEW(F32, "x", 16 << 20))));
  static fp8d_tensor many[REPEATS * 16];
  static fp8d_op ops[REPEATS];
  const fp8d_tensor total = {FP8D_F32, 0, FP8D_TEMP};
  for (size_t i = 0; i < sizeof many / sizeof *many; i++) many[i] = NAMED("x");
  for (size_t i = 0; i < REPEATS; i++)
    ops[i] = _i && !i ? OP(ZERO, .x = {many, 1})
                      : OP(L2NORM, .x = {many + i * 16, 16}, .total = {&total, 1});
  const double launches = test_daemon_metric(&kept, "fp8d_launch_batches_count");
  fp8d_request *request;
  ASSERT_OK(fp8d_submit(test_client, ops, REPEATS, NULL, &request, &test_error));
  while (test_daemon_metric(&kept, "fp8d_launch_batches_count") == launches) usleep(1000);
  kill(kept.process.pid, SIGTERM);
  ck_assert_int_eq(test_finish(&kept.process), _i);
  ck_assert_int_eq(fp8d_wait(request, &test_error), FP8D_UNAVAILABLE);

  START_KEPT(NULL);
  ck_assert_int_eq(RUN(DESCRIBE, .x = {many, 1}), _i ? FP8D_STATE_LOST : FP8D_OK);
  test_disconnect();
  test_client = other;
  ck_assert_int_eq(read_counter("n"), 0);
  stop_kept();
}
END_TEST

TEST_CASES(recovery) {
  tcase_add_loop_test(cases, a_client_whose_changes_are_lost_is_told_once_and_others_are_not, 0, 2);
  tcase_add_test(cases, a_daemon_without_a_state_directory_tells_of_the_loss_too);
  tcase_add_loop_test(cases, clean_restarts_lose_nothing_not_even_a_lease, 0, 2);
  tcase_add_test(cases, changes_are_saved_in_time_also_after_a_full_disk);
  tcase_add_test(cases, a_name_that_was_found_to_exist_counts_as_a_change);
  tcase_add_test(cases, a_crash_does_not_bring_back_leased_names_that_were_freed);
  tcase_add_test(cases, a_killed_load_leaves_no_tensor_half_filled);
  tcase_add_loop_test(cases, a_damaged_snapshot_locks_out_its_tenant_alone_and_is_kept, 0, 3);
  tcase_add_loop_test(cases, leased_names_go_with_a_killed_client, 0, 2);
  tcase_add_test(cases, a_client_whose_lease_has_run_out_is_told);
  tcase_add_loop_test(cases, no_batch_holds_up_a_stop, 0, 2);
}
