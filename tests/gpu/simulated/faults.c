/* GPUs that are missing, wrong or failing. */
#include <stdlib.h>

#include "tests/gpu/simulated/scenarios.h"
#include "tests/simulator/runtime/runtime.h"

static const struct {
  const char *variable, *value;
  int ordinal;
  const char *message;
} absences[] = {
    {"FP8D_SIM_DEVICES", "no-driver", 0, "no NVIDIA driver is installed"},
    {"FP8D_SIM_DEVICES", "", 0, "the NVIDIA driver sees no GPU"},
    {"FP8D_SIM_DEVICES", "01", 2, "there is no cuda:2: this process sees 2 GPUs"},
    {"FP8D_SIM_MAJOR", "7", 0, "has compute capability 7.0, but 8.0 or later is needed"},
};

START_TEST(a_gpu_that_cannot_be_used_says_why) {
  setenv(absences[_i].variable, absences[_i].value, 1);
  fp8_backend *backend = NULL;
  ASSERT_FAILS(cuda_open(absences[_i].ordinal, NULL, &backend, &test_error), FP8D_UNAVAILABLE,
               absences[_i].message);
}
END_TEST

START_TEST(each_wrong_answer_keeps_a_gpu_from_being_used) {
  enum { QUESTIONS = 13 };
  for (int64_t question = 1; question <= QUESTIONS; question++) {
    sim_corrupt_download(question);
    fp8_backend *backend = NULL;
    ASSERT_FAILS(cuda_open(0, NULL, &backend, &test_error), FP8D_UNAVAILABLE,
                 "cuda:0 (Simulated GPU, sm_90) cannot be used: it differs from the CPU in");
    ck_assert_int_eq(sim_read_counts().live, 0);
  }
}
END_TEST

START_TEST(opening_survives_each_call_failing) {
  int64_t nth = 0;
  do {
    nth++;
    gpu_fail_call(nth);
    fp8_backend *backend = NULL;
    if (cuda_open(0, NULL, &backend, &test_error) == FP8D_OK)
      backend->methods->close(backend);
    else
      ck_assert_ptr_nonnull(sim_failed_call());
    ck_assert_msg(sim_read_counts().live == 0, "a leak after failing %s", sim_failed_call());
  } while (sim_failed_call());
  ck_assert_int_gt(nth, 100);
}
END_TEST

static const struct {
  workload_kind kind;
  workload_home home;
  bool through_client;
} failing_runs[] = {
    {WORKLOAD_LIST, HOME_HOST, false},  {WORKLOAD_SHARD, HOME_ODD_DEVICE, false},
    {WORKLOAD_SUM, HOME_PINNED, false}, {WORKLOAD_WIDE, HOME_HOST, false},
    {WORKLOAD_LIST, HOME_DEVICE, true},
};

START_TEST(running_survives_each_call_failing) {
  fp8_backend *backend = gpu_open();
  fp8d_client *client = failing_runs[_i].through_client ? gpu_connect("embedded", "cuda:0") : NULL;
  workload *work = workload_new(failing_runs[_i].kind, backend);
  gpu_fail_each_call(work, failing_runs[_i].home, backend, client);
  workload_free(work);
  fp8d_close(client);
  backend->methods->close(backend);
  ck_assert_int_eq(sim_read_counts().live, 0);
}
END_TEST

START_TEST(a_poisoned_context_loses_the_gpu_for_good) {
  fp8_backend *backend = gpu_open();
  workload *work = workload_new(WORKLOAD_SUM, backend);
  placed_workload placed = workload_place(work, HOME_HOST, backend);
  sim_poison();
  ASSERT_FAILS(workload_launch(&placed, &test_error), FP8D_DEVICE_FAULT, "illegal memory access");
  ASSERT_FAILS(workload_launch(&placed, &test_error), FP8D_DEVICE_FAULT, "faulted earlier");
  void *data = NULL;
  ASSERT_FAILS(backend->methods->alloc(backend, 1, &data, &test_error), FP8D_DEVICE_FAULT, "GPU");
  ck_assert(!workload_collect(&placed));
  workload_free(work);
  backend->methods->close(backend);
  ck_assert_int_eq(sim_read_counts().live, 0);
}
END_TEST

TEST_CASES(faults) {
  tcase_add_loop_test(cases, a_gpu_that_cannot_be_used_says_why, 0,
                      sizeof absences / sizeof *absences);
  tcase_add_test(cases, each_wrong_answer_keeps_a_gpu_from_being_used);
  tcase_add_test(cases, opening_survives_each_call_failing);
  tcase_add_loop_test(cases, running_survives_each_call_failing, 0,
                      sizeof failing_runs / sizeof *failing_runs);
  tcase_add_test(cases, a_poisoned_context_loses_the_gpu_for_good);
}
