/* The simulator is only worth its verdicts if it can fail. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "tests/simulator/device/checks/broken.h"
#include "tests/simulator/device/checks/fixture.h"
#include "tests/simulator/device/device.h"
#include "tests/support/test.h"

/* A kernel without a barrier may never end. Unless 0, this much processor time counts as that. */
static struct itimerval patience;

/* Whether `body` returns true in a process of its own, whose errors go to the file "errors". */
static bool succeeds_apart(bool (*body)(int), int argument) {
  const pid_t child = fork();
  if (child == 0) {
    setitimer(ITIMER_VIRTUAL, &patience, NULL);
    dup2(creat("errors", 0600), STDERR_FILENO);
    _exit(!body(argument));
  }
  int status = 0;
  ck_assert_int_eq(waitpid(child, &status, 0), child);
  return status == 0;
}

static bool matches_the_cpu(int seed) {
  static const fp8d_op_kind kinds[] = {FP8D_OP_QUANTIZE, FP8D_OP_TRANSPOSE, FP8D_OP_AMAX};
  static const fixture_model columns = {FP8D_OP_AMAX, 40, 1024, 40, 1};
  test_fixture *fixture = seed == 0
                              ? fixture_of_model(&columns, 4, seed)
                              : fixture_new(kinds[(seed - 1) % 3], FIXTURE_TASKS, 20000, seed - 1);
  const bool matches = !fixture_difference(fixture);
  fixture_free(fixture);
  return matches;
}

static int barriers_in_the_sources(void) {
  int count = 0;
  for (char files[] = KERNEL_SOURCES, *file = strtok(files, ":"); file; file = strtok(NULL, ":")) {
    char *text = test_read_file(file, NULL);
    for (const char *at = text; (at = strstr(at, "__syncthreads();")); at++) count++;
    free(text);
  }
  return count;
}

START_TEST(no_barrier_can_be_removed_unnoticed) {
  enum { SEEDS = 10 };
  for (int seed = 0; seed < SEEDS; seed++) ck_assert(matches_the_cpu(seed));
  const clock_t so_far = clock();
  patience.it_value = (struct timeval){so_far / CLOCKS_PER_SEC, so_far % CLOCKS_PER_SEC};
  int index = 0;
  for (const char *barrier; (barrier = sim_device_barrier(index)); index++) {
    sim_device_remove_barrier(barrier);
    int seed = 0;
    while (seed < SEEDS && succeeds_apart(matches_the_cpu, seed)) seed++;
    ck_assert_msg(seed < SEEDS, "nothing misses the barrier at %s", barrier);
  }
  ck_assert_int_eq(index, barriers_in_the_sources());
  sim_device_remove_barrier(NULL);
  for (int seed = 0; seed < SEEDS; seed++) ck_assert(succeeds_apart(matches_the_cpu, seed));
}
END_TEST

#define MESSAGE(name, message) message,
static const char *const messages[] = {BROKEN_KERNELS(MESSAGE)};

static bool survives_broken_kernel(int index) {
  run_broken_kernel(index);
  return true;
}

START_TEST(a_broken_rule_is_named) {
  ck_assert(!succeeds_apart(survives_broken_kernel, _i));
  char *errors = test_read_file("errors", NULL);
  ASSERT_CONTAINS(errors, messages[_i]);
  free(errors);
}
END_TEST

START_TEST(shared_memory_starts_as_poison) {
  ck_assert_float_gt(least_fresh_shared_float(), 1e30F);
}
END_TEST

TEST_CASES(catches) {
  tcase_add_test(cases, no_barrier_can_be_removed_unnoticed);
  tcase_add_loop_test(cases, a_broken_rule_is_named, 0, sizeof messages / sizeof *messages);
  tcase_add_test(cases, shared_memory_starts_as_poison);
}
