/* The case list on each CPU tier, through an embedded client. */
#include <fenv.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/client_target.h"
#include "tests/support/test.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

enum { SCALAR, NEON, AVX2, AVX512, TIERS };
static const char *const tiers[TIERS] = {"scalar", "neon", "avx2", "avx512"};

static bool processor_has(int tier) {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (tier == AVX2) return __builtin_cpu_supports("avx2");
  if (tier == AVX512) return __builtin_cpu_supports("avx512bw");
#elif defined(__aarch64__)
  if (tier == NEON) return true;
#endif
  return tier == SCALAR;
}

static fp8d_client *connect_to(int tier) {
  setenv("FP8D_ISA", tiers[tier], 1);
  const fp8d_connect_options options = {.size = sizeof options, .threads = 3, .device = "cpu"};
  fp8d_client *client;
  ASSERT_OK(fp8d_connect("embedded", &options, &client, &test_error));
  char *report;
  const fp8d_call_options call = {.size = sizeof call, .report = &report};
  ASSERT_OK(fp8d_run(client, &FP8D_OP(FP8D_OP_STATUS), 1, &call, &test_error));
  json_t *status = json_loads(report, 0, NULL);
  ASSERT_CONTAINS(json_string_value(json_object_get(status, "cpu")), tiers[tier]);
  json_decref(status);
  free(report);
  return client;
}

START_TEST(tier_matches_the_reference) {
  fp8d_client *client = connect_to(_i);
  const conf_target target = test_client_target(client, false);
  const conf_options options = {.level = test_full() ? CONF_LEVEL_FULL : CONF_LEVEL_STANDARD};
  ASSERT_OK(conf_check(&target, &options, &test_error));
  fp8d_close(client);
}
END_TEST

static void disturb_environment(void) {
  fesetround(FE_UPWARD);
#ifdef __x86_64__
  enum { FLUSH_TO_ZERO = 0x8000, DENORMALS_ARE_ZERO = 0x40 };
  _mm_setcsr(_mm_getcsr() | FLUSH_TO_ZERO | DENORMALS_ARE_ZERO);
#endif
}

static fp8d_status run_disturbed(void *client, const fp8d_op *ops, size_t count,
                                 fp8d_error *error) {
  disturb_environment();
  const fp8d_status status = fp8d_run(client, ops, count, NULL, error);
  const int rounding = fegetround();
  fesetenv(FE_DFL_ENV);
  return rounding == FE_UPWARD ? status : fp8_fail(error, FP8D_INTERNAL, "the mode was changed");
}

/* Threads inherit the environment, so it is also disturbed while they start. */
START_TEST(results_ignore_the_callers_rounding_mode) {
  disturb_environment();
  fp8d_client *client = connect_to(_i);
  conf_target target = test_client_target(client, true);
  target.run = run_disturbed;
  const conf_options options = {.seed = 1, .level = CONF_LEVEL_QUICK};
  ASSERT_OK(conf_check(&target, &options, &test_error));
  fp8d_close(client);
}
END_TEST

typedef struct squatter {
  fp8d_client *client;
  char name[FP8D_MAX_NAME];
} squatter;

/* Takes the name that the first case is about to create. */
static fp8d_status take_name_and_run(void *context, const fp8d_op *ops, size_t count,
                                     fp8d_error *error) {
  squatter *s = context;
  if (!s->name[0]) {
    snprintf(s->name, sizeof s->name, "%s", ops->recipe ? ops->recipe : ops->out.tensors->name);
    const fp8d_tensor own = {FP8D_I32, .place = FP8D_RESIDENT, .name = s->name};
    const fp8d_tensor value = {FP8D_I32, .data = &(int32_t){77}};
    const fp8d_op put[] = {FP8D_OP(FP8D_OP_CREATE, .out = {&own, 1}),
                           FP8D_OP(FP8D_OP_WRITE, .x = {&value, 1}, .out = {&own, 1})};
    ASSERT_OK(fp8d_run(s->client, put, 2, NULL, &test_error));
  }
  return fp8d_run(s->client, ops, count, NULL, error);
}

START_TEST(a_name_that_is_taken_is_left_alone) {
  squatter s = {connect_to(SCALAR)};
  const conf_options options = {.filter = _i ? "recipes/" : "resident/"};
  ASSERT_FAILS(conf_check(&(conf_target){take_name_and_run, .context = &s}, &options, &test_error),
               FP8D_INTERNAL, "exists");
  int32_t value = 0;
  const fp8d_tensor own = {.place = FP8D_RESIDENT, .name = s.name},
                    out = {FP8D_I32, .data = &value};
  ASSERT_OK(fp8d_run(s.client, &FP8D_OP(FP8D_OP_READ, .x = {&own, 1}, .out = {&out, 1}), 1, NULL,
                     &test_error));
  ck_assert_int_eq(value, 77);
  fp8d_close(s.client);
}
END_TEST

TEST_CASES(tiers) {
  tcase_add_loop_test(cases, a_name_that_is_taken_is_left_alone, 0, 2);
  for (int tier = 0; tier < TIERS; tier++) {
    if (!processor_has(tier)) {
      test_skip(tiers[tier], "this processor lacks its instructions");
      continue;
    }
    tcase_add_loop_test(cases, tier_matches_the_reference, tier, tier + 1);
    tcase_add_loop_test(cases, results_ignore_the_callers_rounding_mode, tier, tier + 1);
  }
}
