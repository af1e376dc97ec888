/* Kept plans give what their batches give, on every transport. */
#include <math.h>

#include "each.h"

static fp8d_plan *plan_of(const fp8d_op *ops, size_t count) {
  fp8d_plan *plan;
  ASSERT_OK(fp8d_plan_create(test_client, ops, count, &plan, &test_error));
  return plan;
}

#define PLAN(...) plan_of(ARRAY_OF(fp8d_op, __VA_ARGS__))
#define RUN_PLAN(plan) fp8d_plan_run(plan, NULL, &test_error)

/* A few bytes that the daemon keeps, a long list, and a tensor that is cut into many launches. */
static const struct {
  size_t tensors;
  int64_t elements;
} sizes[] = {{3, 100}, {5000, 64}, {2, 5 << 20}};
enum { SIZES = sizeof sizes / sizeof *sizes };

START_TEST(each_run_gives_the_batchs_bytes_for_the_new_data) {
  const int transport = _i % TRANSPORTS;
  const size_t count = sizes[_i / TRANSPORTS % SIZES].tensors;
  const int64_t elements = sizes[_i / TRANSPORTS % SIZES].elements;
  const bool is_shared = _i >= TRANSPORTS * SIZES;
  const int64_t total = (int64_t)count * elements;
  /* The values, then the norm, the scales and the codes. */
  const size_t outputs = (1 + count) * sizeof(float) + (size_t)total;
  open_transport(transport);
  void *memory = is_shared ? NULL : malloc(total * sizeof(float) + outputs);
  if (is_shared)
    ASSERT_OK(
        fp8d_alloc(test_client, FP8D_HOST, total * sizeof(float) + outputs, &memory, &test_error));
  float *values = memory;
  float *norm = values + total;
  uint8_t *codes = (uint8_t *)(norm + 1 + count);
  fp8d_tensor *x = calloc(2 * count, sizeof *x);
  for (size_t i = 0; i < count; i++) {
    x[i] = HOST(F32, values + i * elements, elements);
    x[count + i] = HOST(E4M3FN, codes + i * elements, elements);
  }
  const fp8d_tensor flag = {.dtype = FP8D_I32, .place = FP8D_TEMP};
  const fp8d_op ops[] = {
      OP(L2NORM, .x = {x, count}, .total = LIST(HOST(F32, norm, 1)), .flag = {&flag, 1}),
      OP(QUANTIZE, .x = {x, count}, .out = {x + count, count}, .skip = {&flag, 1},
         .scale_inv = LIST(HOST(F32, norm + 1, (int64_t)count)))};
  fp8d_plan *plan = plan_of(ops, 2);
  char *wanted = malloc(outputs);
  for (uint64_t run = 0, seed = 1; run < 3; run++) {
    float *fresh = test_floats(&seed, total, 8.0F / (float)(1 + run));
    memcpy(values, fresh, total * sizeof(float));
    free(fresh);
    /* The flag that this raises must be clear again in the next run. */
    if (run == 1) values[total - 1] = INFINITY;
    memset(norm, 0, outputs);
    ASSERT_OK(test_run_batch(ops, 2));
    memcpy(wanted, norm, outputs);
    memset(norm, 0, outputs);
    ASSERT_OK(RUN_PLAN(plan));
    ASSERT_SAME_BYTES(norm, wanted, outputs);
    ck_assert_int_eq(norm[1] == 0, run == 1);
  }
  free(wanted);
  free(x);
  if (!is_shared) free(memory);
  close_transport(transport);
}
END_TEST

START_TEST(runs_in_flight_have_their_own_scalars) {
  enum { RUNS = 12 };
  open_transport(_i);
  float value = 1;
  ASSERT_OK(BATCH(OP(CREATE, .out = LIST(NEW(F32, "w", 1))),
                  OP(WRITE, .x = LIST(HOST(F32, &value, 1)), .out = LIST(NAMED("w")))));
  fp8d_plan *plans[] = {
      PLAN(OP(SCALE, .x = LIST(NAMED("w")), .out = LIST(NAMED("w")), .factor = 100)),
      PLAN(OP(SCALE, .x = LIST(HOST(F32, &value, 1)), .out = LIST(HOST(F32, &value, 1)),
              .factor = 100))};
  for (int i = 0; i < 2; i++) {
    fp8d_request *requests[RUNS];
    for (int run = 0; run < RUNS; run++) {
      ASSERT_OK(fp8d_plan_set(plans[i], 0, "factor", run % 3 + 1, &test_error));
      ASSERT_OK(fp8d_plan_submit(plans[i], NULL, &requests[run], &test_error));
      if (run == 0) ck_assert(fp8d_poll(requests[0], TEST_PATIENCE_MS));
    }
    for (int run = 0; run < RUNS; run++) ASSERT_OK(fp8d_wait(requests[run], &test_error));
  }
  ck_assert_float_eq(value, 6 * 6 * 6 * 6);
  ASSERT_OK(fp8d_plan_set(plans[1], 0, "factor", 0, &test_error));
  ASSERT_OK(RUN_PLAN(plans[1]));
  ck_assert_float_eq(value, 0);
  ASSERT_OK(RUN(READ, .x = LIST(NAMED("w")), .out = LIST(HOST(F32, &value, 1))));
  ck_assert_float_eq(value, 6 * 6 * 6 * 6);
  close_transport(_i);
}
END_TEST

START_TEST(names_are_looked_up_in_each_run) {
  open_transport(_i);
  float norm = -1;
  fp8d_plan *plan = PLAN(OP(L2NORM, .x = LIST(NAMED("w")), .total = LIST(HOST(F32, &norm, 1))));
  const float values[] = {3, 4, 12};
  for (int count = 2; count <= 3; count++) {
    ASSERT_FAILS(RUN_PLAN(plan), FP8D_NOT_FOUND, "'w'");
    ASSERT_OK(BATCH(OP(CREATE, .out = LIST(NEW(F32, "w", count))),
                    OP(WRITE, .x = LIST(HOST(F32, values, count)), .out = LIST(NAMED("w")))));
    ASSERT_OK(RUN_PLAN(plan));
    ck_assert_float_eq(norm, count == 2 ? 5 : 13);
    ASSERT_OK(RUN(FREE, .x = LIST(NAMED("w"))));
  }
  close_transport(_i);
}
END_TEST

START_TEST(mistakes_are_refused_when_they_are_made) {
  open_transport(_i);
  float values[] = {3, 4, 10};
  const fp8d_list x = LIST(HOST(F32, values, 2));
  const fp8d_op overlapping = OP(COPY, .x = x, .out = LIST(HOST(F32, values + 1, 2)));
  fp8d_plan *plan;
  ASSERT_FAILS(fp8d_plan_create(test_client, &overlapping, 1, &plan, &test_error), FP8D_INVALID,
               "overlap");
  plan = PLAN(OP(CLIP, .x = x, .total = LIST(HOST(F32, values + 2, 1)), .max_norm = 5));
  ASSERT_FAILS(fp8d_plan_set(plan, 1, "max_norm", 1, &test_error), FP8D_INVALID, "no operation 1");
  ASSERT_FAILS(fp8d_plan_set(plan, 0, "max_norm", -1, &test_error), FP8D_INVALID, "0 or more");
  ASSERT_FAILS(fp8d_plan_set(plan, 0, "lr", 1, &test_error), FP8D_INVALID, "takes no lr");
  ASSERT_FAILS(fp8d_plan_set(plan, 0, "epsilon", 1, &test_error), FP8D_INVALID, "a new plan");
  ASSERT_OK(RUN_PLAN(plan));
  ck_assert_float_eq_tol(values[1], 2, 1e-5F);
  close_transport(_i);
}
END_TEST

START_TEST(a_client_may_have_more_plans_than_a_daemon_keeps) {
  enum { PLANS = 300 };
  static int64_t counters[PLANS];
  fp8d_plan *plans[PLANS];
  open_transport(_i);
  for (int i = 0; i < PLANS; i++)
    plans[i] = PLAN(OP(ADVANCE, .x = LIST(HOST(I64, &counters[i], 1))));
  for (int round = 1; round <= 4; round++) {
    /* The later plans take over the numbers of the earlier ones. */
    for (int i = 0; round == 3 && i < PLANS / 2; i++) fp8d_plan_free(plans[i]);
    for (int i = round < 3 ? 0 : PLANS / 2; i < PLANS; i++) {
      ASSERT_OK(RUN_PLAN(plans[i]));
      ck_assert_int_eq(counters[i], round);
    }
  }
  close_transport(_i);
}
END_TEST

START_TEST(the_daemon_keeps_a_plan_until_it_is_freed_or_restarts) {
  open_transport(_i);
  int64_t *counter;
  ASSERT_OK(fp8d_alloc(test_client, FP8D_HOST, sizeof *counter, (void **)&counter, &test_error));
  fp8d_plan *plan = PLAN(OP(ADVANCE, .x = LIST(HOST(I64, counter, 1))));
  for (int run = 1; run <= 4; run++) {
    if (run == 3) restart_server();
    ASSERT_OK(RUN_PLAN(plan));
    ck_assert_int_eq(*counter, run);
    ck_assert_double_gt(test_daemon_metric(&server, "fp8d_in_flight_bytes"), 0);
  }
  fp8d_plan_free(plan);
  ASSERT_OK(BATCH(FP8D_OP(FP8D_OP_STATUS)));
  test_daemon_await_metric(&server, "fp8d_in_flight_bytes", 0);
  close_transport(_i);
}
END_TEST

START_TEST(a_daemon_drops_a_plan_whose_memory_is_freed) {
  enum { BYTES = 4 << 20 };
  open_transport(LOCAL);
  void *data;
  ASSERT_OK(fp8d_alloc(test_client, FP8D_HOST, BYTES, &data, &test_error));
  fp8d_plan *plan = PLAN(OP(ZERO, .x = LIST(HOST(U8, data, BYTES))));
  ASSERT_OK(RUN_PLAN(plan));
  fp8d_free(test_client, data);
  ASSERT_FAILS(RUN_PLAN(plan), FP8D_NOT_FOUND, "memory that it uses is freed");
  close_transport(LOCAL);
}
END_TEST

TEST_CASES(plans) {
  tcase_add_loop_test(cases, each_run_gives_the_batchs_bytes_for_the_new_data, 0,
                      2 * SIZES * TRANSPORTS);
  tcase_add_loop_test(cases, runs_in_flight_have_their_own_scalars, 0, TRANSPORTS);
  tcase_add_loop_test(cases, names_are_looked_up_in_each_run, 0, TRANSPORTS);
  tcase_add_loop_test(cases, mistakes_are_refused_when_they_are_made, 0, TRANSPORTS);
  tcase_add_loop_test(cases, a_client_may_have_more_plans_than_a_daemon_keeps, 0, TRANSPORTS);
  tcase_add_loop_test(cases, the_daemon_keeps_a_plan_until_it_is_freed_or_restarts, LOCAL,
                      TRANSPORTS);
  tcase_add_test(cases, a_daemon_drops_a_plan_whose_memory_is_freed);
}
