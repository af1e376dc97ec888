/* OUT appears whole or not at all, and an interrupted run resumes. */
#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fixture.h"

#define FIRST_SHARD "model-00001-of-00003.safetensors"
#define Q LAYER "self_attn.q_proj.weight"

/* A limit on file size stands in for a full disk: the last shard, of 96 KiB, does not fit. */
static void convert_onto_a_full_disk(void) {
  struct rlimit unlimited, small;
  ck_assert_int_eq(getrlimit(RLIMIT_FSIZE, &unlimited), 0);
  small = (struct rlimit){80 << 10, unlimited.rlim_max};
  setrlimit(RLIMIT_FSIZE, &small);
  TEST_RUN(&fp8, "fp8", "convert", "in", "out", "--scheme", "tensor");
  setrlimit(RLIMIT_FSIZE, &unlimited);
  ck_assert_int_eq(fp8.status, 1);
  ASSERT_CONTAINS(fp8.err, "the same command resumes");
  ck_assert(!model_disk_exists("out"));
}

static void assert_resumes_like_a_fresh_run(int shards, const char *scheme, const char *exclude) {
  SUCCEEDS("convert", "in", "out", "--scheme", scheme, "--exclude", exclude, "--json");
  const json_t *resumed = printed();
  ck_assert_int_eq(figure(resumed, "resumed_shards"), shards);
  SUCCEEDS("convert", "in", "fresh", "--scheme", scheme, "--exclude", exclude, "--json");
  ck_assert(json_equal(json_object_get(resumed, "tensors"), json_object_get(printed(), "tensors")));
  assert_same_files("out", "fresh");
  ck_assert(!model_disk_exists("out.partial"));
}

START_TEST(a_full_disk_resumes_with_the_same_bytes_and_report) {
  make_llama("in");
  convert_onto_a_full_disk();
  use_transport(_i);
  assert_resumes_like_a_fresh_run(2, "tensor", "nothing");
}
END_TEST

START_TEST(other_options_start_afresh) {
  make_llama("in");
  convert_onto_a_full_disk();
  assert_resumes_like_a_fresh_run(0, _i ? "tensor" : "dynamic", _i ? "o_proj" : "nothing");
}
END_TEST

START_TEST(a_changed_source_starts_afresh_even_with_its_old_date) {
  make_llama("in");
  convert_onto_a_full_disk();
  struct stat before, after;
  ck_assert_int_eq(stat("in/" FIRST_SHARD, &before), 0);
  do { /* until the file system's clock has moved */
    poke("in", Q, 0, 100);
    utimensat(AT_FDCWD, "in/" FIRST_SHARD, (struct timespec[]){before.st_atim, before.st_mtim}, 0);
    ck_assert_int_eq(stat("in/" FIRST_SHARD, &after), 0);
  } while (after.st_ctim.tv_sec == before.st_ctim.tv_sec &&
           after.st_ctim.tv_nsec == before.st_ctim.tv_nsec);
  assert_resumes_like_a_fresh_run(0, "tensor", "nothing");
}
END_TEST

/* The shard that is written again shares a scale with weights of one that is not. */
START_TEST(a_damaged_shard_is_written_again) {
  make_llama("in");
  poke("in", LAYER "self_attn.v_proj.weight", 0, 100);
  convert_onto_a_full_disk();
  ck_assert_int_eq(truncate("out.partial/model/" FIRST_SHARD, 100), 0);
  assert_resumes_like_a_fresh_run(1, "tensor", "nothing");
}
END_TEST

static void make_slow_model(void) {
  make_model("in", LLAMA,
             SPECS({Q, "BF16", {128, 128}},
                   {LAYER "fc.weight", "BF16", {4096, 8192}, .shard = 1, .sparse = true}));
}

START_TEST(a_killed_run_resumes) {
  make_slow_model();
  do { /* again, should the run have been quicker than the kill */
    ASSERT_OK(model_disk_remove_tree("out", &test_error));
    TEST_START(&fp8, "fp8", "convert", "in", "out", "--threads", "1");
    struct stat receipt;
    while (!model_disk_exists("out") &&
           (stat("out.partial/receipts/0", &receipt) != 0 || receipt.st_size == 0))
      usleep(200);
    kill(fp8.pid, _i ? SIGINT : SIGKILL);
    test_finish(&fp8);
  } while (model_disk_exists("out") || (model_disk_exists("out.partial/receipts/1") &&
                                        model_disk_remove_tree("out.partial", NULL) == FP8D_OK));
  assert_resumes_like_a_fresh_run(1, "dynamic", "nothing");
}
END_TEST

START_TEST(of_two_runs_at_once_one_wins) {
  static test_process other;
  make_slow_model();
  TEST_START(&other, "fp8", "convert", "in", "out", "--scheme", "block");
  FP8("convert", "in", "out", "--scheme", "mx");
  ck_assert_int_eq(test_finish(&other) + fp8.status, 1);
  const char *winner = other.status == 0 ? "block" : "mx";
  SUCCEEDS("convert", "in", "alone", "--scheme", winner);
  assert_same_files("out", "alone");
}
END_TEST

START_TEST(a_run_in_progress_is_left_alone) {
  make_llama("in");
  convert_onto_a_full_disk();
  const int lock = open("out.partial/fp8-resume", O_RDWR | O_CLOEXEC);
  ck_assert_int_eq(flock(lock, LOCK_EX), 0);
  FAILS("another run is writing", "convert", "in", "out", "--scheme", "mx");
  close(lock);
  assert_resumes_like_a_fresh_run(2, "tensor", "nothing");
}
END_TEST

START_TEST(nothing_that_exists_is_harmed) {
  make_llama("in");
  make_llama("twin");
  ck_assert_int_eq(symlink("in", "alias"), 0);
  FAILS("twin already exists", "convert", "in", "twin");
  FAILS("already exists", "convert", "in", "twin/config.json");
  FAILS("inside the source", "convert", "in", "in");
  FAILS("inside the source", "convert", "in", "alias/deep/fp8");
  write_text("blob", "linked");
  ck_assert_int_eq(symlink("../blob", "twin/README.md"), 0);
  FAILS("inside the source", "convert", "twin", "fp8", "--report", "twin/README.md");
  ck_assert_int_eq(unlink("twin/README.md"), 0);
  write_text("out.partial/model/notes.txt", "mine");
  FAILS("out.partial is in the way", "convert", "in", "out");
  ck_assert(model_disk_exists("out.partial/model/notes.txt"));

  ck_assert_int_eq(mkdir("empty", 0777), 0);
  SUCCEEDS("convert", "in/", "empty/");
  SUCCEEDS("convert", "alias", "new/parents/out");
  assert_same_files("empty", "new/parents/out");
  assert_same_files("in", "twin");
}
END_TEST

TEST_CASES(resume) {
  tcase_add_loop_test(cases, a_full_disk_resumes_with_the_same_bytes_and_report, 0, 2);
  tcase_add_loop_test(cases, other_options_start_afresh, 0, 2);
  tcase_add_test(cases, a_changed_source_starts_afresh_even_with_its_old_date);
  tcase_add_test(cases, a_damaged_shard_is_written_again);
  tcase_add_loop_test(cases, a_killed_run_resumes, 0, 2);
  tcase_add_test(cases, of_two_runs_at_once_one_wins);
  tcase_add_test(cases, a_run_in_progress_is_left_alone);
  tcase_add_test(cases, nothing_that_exists_is_harmed);
}
