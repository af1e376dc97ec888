/* The engine and the embedded client on a GPU. */
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "engine/engine.h"
#include "tests/gpu/simulated/scenarios.h"
#include "tests/simulator/runtime/runtime.h"

static const float three_four[] = {3, 4};

/* Tensors of two elements each have a norm of 5 times the root of their count. */
static sim_counts cost_of_norm(fp8d_client *client, fp8d_tensor x, int root) {
  const size_t count = (size_t)root * root;
  fp8d_tensor *list = calloc(count, sizeof *list);
  for (size_t i = 0; i < count; i++) list[i] = x;
  const sim_counts before = sim_read_counts();
  float norm = 0;
  ASSERT_OK(gpu_norm(client, list, count, &norm));
  ck_assert_float_eq(norm, 5.0F * root);
  free(list);
  const sim_counts after = sim_read_counts();
  return (sim_counts){.launches = after.launches - before.launches,
                      .copies = after.copies - before.copies,
                      .allocations = after.allocations - before.allocations};
}

START_TEST(a_longer_list_takes_no_more_launches_and_no_allocation) {
  fp8d_client *client = gpu_connect("embedded", "cuda:0");
  const fp8d_tensor x = _i ? fp8_vector(FP8D_F32, 2, three_four)
                           : gpu_vector(FP8D_F32, 2, gpu_copy_of(three_four, sizeof three_four));
  const sim_counts few = cost_of_norm(client, x, 10);
  cost_of_norm(client, x, 50);
  const sim_counts many = cost_of_norm(client, x, 50);
  ck_assert_int_gt(few.launches, 0);
  ck_assert_int_eq(many.launches, few.launches);
  ck_assert_int_eq(many.copies, few.copies);
  ck_assert_int_eq(many.allocations, 0);
  fp8d_close(client);
}
END_TEST

START_TEST(a_plan_keeps_its_scratch_on_the_gpu_until_it_is_freed) {
  fp8d_client *client = gpu_connect("embedded", "cuda:0");
  float *values = gpu_copy_of(three_four, sizeof three_four);
  float norm = 0;
  const fp8d_tensor x = gpu_vector(FP8D_F32, 2, values);
  const fp8d_tensor total = fp8_vector(FP8D_F32, 1, &norm);
  const fp8d_op ops[] = {FP8D_OP(FP8D_OP_SCALE, .x = {&x, 1}, .out = {&x, 1}, .factor = 1),
                         FP8D_OP(FP8D_OP_L2NORM, .x = {&x, 1}, .total = {&total, 1})};
  fp8d_plan *plan;
  ASSERT_OK(fp8d_plan_create(client, ops, 2, &plan, &test_error));
  for (int run = 0; run < 3; run++) {
    ASSERT_OK(fp8d_plan_run(plan, NULL, &test_error));
    ck_assert_float_eq(norm, 5 << run);
    ASSERT_OK(fp8d_plan_set(plan, 0, "factor", 2, &test_error));
  }
  fp8d_close(client);
  cuda_free(values);
  ck_assert_int_eq(sim_read_counts().live, 0);
}
END_TEST

static bool runs_on_gpu(fp8d_client *client, fp8d_tensor x) {
  const int64_t before = sim_read_counts().launches;
  float norm;
  ASSERT_OK(gpu_norm(client, &x, 1, &norm));
  return sim_read_counts().launches > before;
}

START_TEST(auto_routes_by_place_operation_and_size) {
  static float zeros[256];
  setenv("FP8D_ROUTE", "l2norm=1K,amax=1", 1);
  fp8d_client *client = gpu_connect("embedded", "auto");
  ck_assert(!runs_on_gpu(client, fp8_vector(FP8D_F32, 255, zeros)));
  ck_assert(runs_on_gpu(client, fp8_vector(FP8D_F32, 256, zeros)));
  ck_assert(runs_on_gpu(client, gpu_vector(FP8D_F32, 1, gpu_copy_of(zeros, 4))));
  fp8d_close(client);
  setenv("FP8D_ROUTE", "none", 1);
  client = gpu_connect("embedded", "auto");
  ck_assert(!runs_on_gpu(client, fp8_vector(FP8D_F32, 256, zeros)));
  fp8d_close(client);
}
END_TEST

START_TEST(auto_uses_the_cpu_when_the_gpu_answers_wrongly) {
  sim_corrupt_download(1);
  setenv("FP8D_ROUTE", "l2norm=1", 1);
  fp8d_client *client = gpu_connect("embedded", "auto");
  ck_assert(!runs_on_gpu(client, fp8_vector(FP8D_F32, 2, three_four)));
  fp8d_close(client);
}
END_TEST

START_TEST(large_allocations_are_pinned) {
  fp8d_client *client = gpu_connect("embedded", "cuda:0");
  void *data = NULL;
  ASSERT_OK(fp8d_alloc(client, FP8D_HOST, 2 << 20, &data, &test_error));
  ck_assert(runs_on_gpu(client, fp8_vector(FP8D_F32, 1 << 16, data)));
  ck_assert_int_eq(sim_read_counts().pinned_bytes, 4 << 16);
  fp8d_close(client);
  ck_assert_int_eq(sim_read_counts().live, 0);
}
END_TEST

START_TEST(a_call_waits_for_the_callers_stream) {
  fp8d_client *client = gpu_connect("embedded", "cuda:0");
  gpu_assert_waits_for_stream(client);
  fp8d_close(client);
}
END_TEST

START_TEST(a_call_does_not_run_after_its_stream_failed) {
  fp8d_client *client = gpu_connect("embedded", "cuda:0");
  gpu_assert_needs_stream_to_finish(client);
  fp8d_close(client);
}
END_TEST

START_TEST(a_fault_is_not_blamed_on_a_pointer) {
  fp8d_client *client = gpu_connect("embedded", "cuda:0");
  const fp8d_tensor x = gpu_vector(FP8D_F32, 2, gpu_copy_of(three_four, sizeof three_four));
  float norm;
  sim_poison();
  for (int call = 0; call < 2; call++)
    ASSERT_FAILS(gpu_norm(client, &x, 1, &norm), FP8D_DEVICE_FAULT, "the GPU faulted");
  fp8d_close(client);
}
END_TEST

START_TEST(reserved_addresses_with_no_memory_are_refused) {
  fp8d_client *client = gpu_connect("embedded", "cuda:0");
  void *segment = NULL;
  ck_assert_int_eq(cudaMallocAsync(&segment, 4 * sizeof(float), NULL), cudaSuccess);
  ASSERT_OK(cuda_upload(segment, three_four, sizeof three_four, &test_error));
  sim_unmap_end(segment, 2 * sizeof(float));
  float norm = 0;
  fp8d_tensor x[2] = {gpu_vector(FP8D_F32, 2, segment)};
  for (int first = 1; first <= 2; first++) {
    x[1] = gpu_vector(FP8D_F32, 2, (float *)segment + first);
    ASSERT_FAILS(gpu_norm(client, x, 2, &norm), FP8D_INVALID, "not all mapped");
  }
  ASSERT_OK(gpu_norm(client, x, 1, &norm));
  ck_assert_float_eq(norm, 5);
  fp8d_close(client);
}
END_TEST

START_TEST(registered_host_memory_is_device_memory_only_at_its_device_address) {
  static float values[] = {3, 4};
  fp8d_client *client = gpu_connect("embedded", "cuda:0");
  ck_assert_int_eq(cudaHostRegister(values, sizeof values, 0), cudaSuccess);
  const fp8d_tensor x = gpu_vector(FP8D_F32, 2, values);
  float norm = 0;
  ASSERT_OK(gpu_norm(client, &x, 1, &norm));
  ck_assert_float_eq(norm, 5);
  setenv("FP8D_SIM_ALIASES", "1", 1);
  ASSERT_FAILS(gpu_norm(client, &x, 1, &norm), FP8D_INVALID, "not all mapped");
  fp8d_close(client);
}
END_TEST

START_TEST(a_kernel_first_used_on_a_full_gpu_runs) {
  fp8d_client *client = gpu_connect("embedded", "cuda:0");
  float value = 3;
  const fp8d_tensor x = fp8_vector(FP8D_F32, 1, &value);
  sim_limit_free_memory(0);
  ASSERT_OK(fp8d_run(client, &FP8D_OP(FP8D_OP_SCALE, .x = {&x, 1}, .out = {&x, 1}, .factor = 2), 1,
                     NULL, &test_error));
  ck_assert_float_eq(value, 6);
  fp8d_close(client);
}
END_TEST

START_TEST(bad_pointers_are_refused_and_the_gpu_goes_on) {
  setenv("FP8D_SIM_DEVICES", "01", 1);
  fp8d_client *client = gpu_connect("embedded", "cuda:0");
  float *good = gpu_copy_of(three_four, sizeof three_four);
  void *foreign = NULL;
  void *freed = NULL;
  ASSERT_OK(cuda_alloc(1, 8, &foreign, &test_error));
  ASSERT_OK(cuda_alloc(0, 8, &freed, &test_error));
  cuda_free(freed);
  void *const pointers[] = {(void *)three_four, freed, good + 1, foreign};
  const char *const messages[] = {"is not device memory", "has been freed", "past the end",
                                  "memory of cuda:1, but this engine serves cuda:0"};
  float norm = 0;
  fp8d_tensor x[2] = {gpu_vector(FP8D_F32, 2, good)};
  for (int i = 0; i < 4; i++) {
    x[1] = gpu_vector(FP8D_F32, 2, pointers[i]);
    ASSERT_FAILS(gpu_norm(client, x, 2, &norm), FP8D_INVALID, messages[i]);
    ASSERT_CONTAINS(test_error.message, "x[1]");
  }
  ASSERT_OK(gpu_norm(client, x, 1, &norm));
  ck_assert_float_eq(norm, 5);
  fp8d_close(client);
}
END_TEST

START_TEST(the_callers_device_stays_current_and_no_other_gets_a_context) {
  setenv("FP8D_SIM_DEVICES", "012", 1);
  if (_i) ck_assert_int_eq(cudaSetDevice(2), cudaSuccess);
  fp8d_client *client = gpu_connect("embedded", "cuda:1");
  void *data = NULL;
  ASSERT_OK(fp8d_alloc(client, FP8D_DEVICE, 64, &data, &test_error));
  ck_assert(runs_on_gpu(client, gpu_vector(FP8D_F32, 16, data)));
  fp8d_close(client);
  int current = -1;
  ck_assert_int_eq(cudaGetDevice(&current), cudaSuccess);
  ck_assert_int_eq(current, _i ? 2 : 0);
  ck_assert_int_eq(sim_read_counts().contexts, _i ? 6 : 2);
}
END_TEST

enum { LINKS = 6 };

/* Jobs of several tenants that all become ready at once. */
typedef struct crowd {
  engine_instance *engine;
  engine_link *links[LINKS];
  engine_job jobs[LINKS];
  fp8d_op ops[LINKS][2];
  fp8d_tensor x[LINKS], flag[LINKS];
  float values[LINKS];
  int32_t flags[LINKS];
  atomic_bool go;
  bool going;
  atomic_int faults;
  sem_t done;
} crowd;

/* The engine asks in the order of submission, so the first job decides for the round. */
static bool is_ready(engine_job *job) {
  crowd *all = job->context;
  if (job == all->jobs) all->going = all->go;
  return all->going;
}

static void note_done(engine_job *job) { sem_post(&((crowd *)job->context)->done); }

static void note_fault(void *context, const fp8d_error *error) {
  ((crowd *)context)->faults += error->status == FP8D_DEVICE_FAULT;
}

static void open_crowd(crowd *all) {
  const engine_options options = {
      .device = "cuda:0", .threads = 1, .on_fault = note_fault, .context = all};
  ASSERT_OK(engine_open(&options, &all->engine, &test_error));
  sem_init(&all->done, 0, 0);
  for (int i = 0; i < LINKS; i++) {
    const char tenant[] = {(char)('a' + i), 0};
    ASSERT_OK(engine_link_open(all->engine, tenant, &all->links[i], &test_error));
    all->values[i] = (float)i;
    all->x[i] = fp8_vector(FP8D_F32, 1, &all->values[i]);
    all->flag[i] = fp8_vector(FP8D_I32, 1, &all->flags[i]);
    all->ops[i][0] =
        FP8D_OP(FP8D_OP_SCALE, .x = {&all->x[i], 1}, .out = {&all->x[i], 1},
                .flag = {&all->flag[i], 1}, .factor = (float)i, .options = FP8D_ALLOW_ZERO);
    all->jobs[i] = (engine_job){
        .ops = all->ops[i], .count = 1, .ready = is_ready, .done = note_done, .context = all};
  }
}

static engine_counters run_and_close_crowd(crowd *all) {
  for (int i = 0; i < LINKS; i++) engine_job_submit(all->links[i], &all->jobs[i]);
  all->go = true;
  for (int i = 0; i < LINKS; i++) sem_wait(&all->done);
  engine_counters counters;
  engine_read_counters(all->engine, &counters);
  for (int i = 0; i < LINKS; i++) engine_link_close(all->links[i]);
  engine_close(all->engine);
  ck_assert_int_eq(sim_read_counts().live, 0);
  return counters;
}

START_TEST(links_share_a_launch_but_not_their_troubles) {
  enum { OVERFLOWS = 2, TOO_LARGE = 4 };
  static crowd all;
  open_crowd(&all);
  all.values[OVERFLOWS] = __builtin_inff();
  const fp8d_tensor huge = {.dtype = FP8D_U8, .rank = 1, .place = FP8D_TEMP, .shape = {1 << 30}};
  all.ops[TOO_LARGE][1] = FP8D_OP(FP8D_OP_ZERO, .x = {&huge, 1});
  all.jobs[TOO_LARGE].count = 2;
  sim_limit_free_memory(1 << 20);
  const engine_counters counters = run_and_close_crowd(&all);
  ck_assert_uint_eq(counters.launch_batches.count, 1);
  ck_assert_uint_eq(counters.launch_batches.sum, LINKS - 1);
  for (int i = 0; i < LINKS; i++) {
    ck_assert_int_eq(all.jobs[i].error.status, i == TOO_LARGE ? FP8D_NO_MEMORY : FP8D_OK);
    ck_assert_int_eq(all.flags[i], i == OVERFLOWS);
    if (i != OVERFLOWS) ck_assert_float_eq(all.values[i], i == TOO_LARGE ? i : i * i);
  }
}
END_TEST

/* The round has three launches: the first link's, the second's, and that of all the others. */
START_TEST(a_refused_launch_fails_only_its_own_batches) {
  enum { BEFORE, REFUSED };
  static crowd all;
  open_crowd(&all);
  all.values[BEFORE] = 9;
  all.ops[BEFORE][0] = FP8D_OP(FP8D_OP_ZERO, .x = {&all.x[BEFORE], 1});
  /* Only a grain that outgrows the staging buffer needs more memory during a launch. */
  enum { ROWS = 128, COLS = 8192 };
  static float wide[ROWS][COLS], scales[COLS / ROWS];
  static uint8_t codes[ROWS][COLS];
  const fp8d_tensor tensors[] = {
      {.dtype = FP8D_F32, .rank = 2, .shape = {ROWS, COLS}, .data = wide},
      {.dtype = FP8D_E4M3FN, .rank = 2, .shape = {ROWS, COLS}, .data = codes},
      {.dtype = FP8D_F32, .rank = 2, .shape = {1, COLS / ROWS}, .data = scales}};
  all.ops[REFUSED][0] = FP8D_OP(FP8D_OP_QUANTIZE, .x = {&tensors[0], 1}, .out = {&tensors[1], 1},
                                .scale_inv = {&tensors[2], 1}, .tile = FP8D_TILE_BLOCK);
  sim_limit_free_memory(0);
  sim_refuse("cudaHostAlloc", cudaErrorMemoryAllocation);
  run_and_close_crowd(&all);
  for (int i = 0; i < LINKS; i++) {
    ck_assert_int_eq(all.jobs[i].error.status, i == REFUSED ? FP8D_NO_MEMORY : FP8D_OK);
    ck_assert_float_eq(all.values[i], i * i);
  }
}
END_TEST

START_TEST(a_refused_wait_for_an_event_loses_no_result) {
  static crowd all;
  open_crowd(&all);
  sim_refuse("cudaEventSynchronize", cudaErrorInvalidValue);
  run_and_close_crowd(&all);
  for (int i = 0; i < LINKS; i++) {
    ck_assert_int_eq(all.jobs[i].error.status, FP8D_OK);
    ck_assert_float_eq(all.values[i], i * i);
  }
}
END_TEST

START_TEST(a_fault_fails_every_call_and_is_reported_once) {
  static crowd all;
  open_crowd(&all);
  sim_poison();
  run_and_close_crowd(&all);
  for (int i = 0; i < LINKS; i++) ck_assert_int_eq(all.jobs[i].error.status, FP8D_DEVICE_FAULT);
  ck_assert_int_eq(all.faults, 1);
}
END_TEST

TEST_CASES(engine) {
  tcase_add_loop_test(cases, a_longer_list_takes_no_more_launches_and_no_allocation, 0, 2);
  tcase_add_test(cases, a_plan_keeps_its_scratch_on_the_gpu_until_it_is_freed);
  tcase_add_test(cases, auto_routes_by_place_operation_and_size);
  tcase_add_test(cases, auto_uses_the_cpu_when_the_gpu_answers_wrongly);
  tcase_add_test(cases, large_allocations_are_pinned);
  tcase_add_test(cases, a_call_waits_for_the_callers_stream);
  tcase_add_test(cases, a_call_does_not_run_after_its_stream_failed);
  tcase_add_test(cases, a_fault_is_not_blamed_on_a_pointer);
  tcase_add_test(cases, reserved_addresses_with_no_memory_are_refused);
  tcase_add_test(cases, registered_host_memory_is_device_memory_only_at_its_device_address);
  tcase_add_test(cases, a_kernel_first_used_on_a_full_gpu_runs);
  tcase_add_test(cases, bad_pointers_are_refused_and_the_gpu_goes_on);
  tcase_add_loop_test(cases, the_callers_device_stays_current_and_no_other_gets_a_context, 0, 2);
  tcase_add_test(cases, links_share_a_launch_but_not_their_troubles);
  tcase_add_test(cases, a_refused_launch_fails_only_its_own_batches);
  tcase_add_test(cases, a_refused_wait_for_an_event_loses_no_result);
  tcase_add_test(cases, a_fault_fails_every_call_and_is_reported_once);
}
