/* A delayed slot that has no history casts by the tensor's own amax. */
#include <math.h>

#include "tests/support/batch.h"

#ifndef MODEL_DEVICE
#define MODEL_DEVICE "cpu"
#endif

static void connect_with_a_recipe(void) {
  const fp8d_connect_options options = {.size = sizeof options, .device = MODEL_DEVICE};
  ASSERT_OK(fp8d_connect("embedded", &options, &test_client, &test_error));
  ASSERT_OK(RUN(RECIPE_CREATE, .recipe = "r", .slots = 2, .history = 4));
}

/* The scale that a slot gives one value. */
static float scale_for(float value, int64_t slot) {
  uint8_t code;
  float scale = 0;
  ASSERT_OK(RUN(QUANTIZE, .x = LIST(HOST(F32, &value, 1)), .out = LIST(HOST(E4M3FN, &code, 1)),
                .scale_out = LIST(HOST(F32, &scale, 1)), .recipe = "r", .slot = slot));
  return scale;
}

START_TEST(each_cast_has_its_own_scale_until_the_slot_is_updated) {
  ck_assert(scale_for(0x1p-12F, 0) == 448 * 0x1p12F);
  ck_assert(scale_for(-1792, 0) == 0.25F);
  ASSERT_OK(RUN(RECIPE_UPDATE, .recipe = "r"));
  ck_assert(scale_for(7, 0) == 0.25F);
  ck_assert(scale_for(7, 1) == 64); /* that slot was idle */
  ASSERT_OK(RUN(RECIPE_RESET, .recipe = "r"));
  ck_assert(scale_for(7, 0) == 64);
}
END_TEST

START_TEST(an_overflow_does_not_start_a_history) {
  scale_for(INFINITY, 0);
  ASSERT_OK(RUN(RECIPE_UPDATE, .recipe = "r"));
  ck_assert(scale_for(7, 0) == 64);
  ASSERT_OK(RUN(RECIPE_UPDATE, .recipe = "r"));
  ck_assert(scale_for(INFINITY, 0) == 64);
  ASSERT_OK(RUN(RECIPE_UPDATE, .recipe = "r"));
  ck_assert(scale_for(14, 0) == 64);
}
END_TEST

START_TEST(a_scale_that_was_earned_or_set_holds) {
  const float scales[] = {1, 3};
  ASSERT_OK(RUN(COPY, .x = LIST(HOST(F32, scales, 2)), .out = LIST(PART("r", SCALE))));
  ck_assert(scale_for(7, 1) == 3);
  ck_assert(scale_for(448, 0) == 1);
  ASSERT_OK(RUN(RECIPE_UPDATE, .recipe = "r"));
  ck_assert(scale_for(7, 0) == 1);
}
END_TEST

/* With beta 0 and no epsilon, a step moves each weight by lr against its gradient's sign. */
START_TEST(adam_casts_by_the_new_weights) {
  const bool transposes = _i % 2;
  const int32_t skip = _i / 2;
  const float given[] = {2, 1};
  ASSERT_OK(RUN(COPY, .x = LIST(HOST(F32, given, 2)), .out = LIST(PART("r", SCALE))));
  float weights[2] = {0}, m[2] = {0}, v[2] = {0}, grad[2] = {-1, -1}, scales[2] = {0};
  uint8_t codes[2] = {0}, transposed[2] = {0};
  int64_t steps[2] = {0};
#define BOTH(type, array) LIST(HOST(type, array, 1), HOST(type, (array) + 1, 1))
  ASSERT_OK(RUN(
      ADAM, .x = BOTH(F32, weights), .grad = BOTH(F32, grad), .m = BOTH(F32, m), .v = BOTH(F32, v),
      .step = BOTH(I64, steps), .out = BOTH(E4M3FN, codes), .scale_out = BOTH(F32, scales),
      .transposed = transposes ? BOTH(E4M3FN, transposed) : (fp8d_list){0},
      .skip = LIST(HOST(I32, &skip, 1)), .lr = 0.5F, .options = FP8D_ALLOW_ZERO, .recipe = "r"));
  ck_assert(scales[0] == (skip ? 0 : 2) && scales[1] == (skip ? 0 : 896));
  ck_assert_mem_eq(codes, skip ? "\0\0" : "\x38\x7E", 2);
  if (transposes) ck_assert_mem_eq(transposed, codes, 2);
}
END_TEST

START_TEST(a_shard_needs_a_slot_with_a_scale) {
  const float x[] = {1, 7};
  uint8_t code;
  float scale = 0;
  const fp8d_op cast = OP(QUANTIZE, .x = LIST(test_shard(HOST(F32, x, 2), 0, 1)),
                          .out = LIST(HOST(E4M3FN, &code, 1)),
                          .scale_out = LIST(HOST(F32, &scale, 1)), .recipe = "r");
  ASSERT_FAILS(BATCH(cast), FP8D_INVALID, "no scale for it yet");
  ASSERT_FAILS(BATCH(OP(RECIPE_UPDATE, .recipe = "r"), OP(FREE, .x = LIST(NAMED("none")))),
               FP8D_NOT_FOUND, "none");
  ASSERT_FAILS(BATCH(cast), FP8D_INVALID, "no scale for it yet");
  ASSERT_OK(
      BATCH(OP(AMAX, .x = LIST(HOST(F32, x, 2)), .amax = LIST(test_shard(PART("r", AMAX), 0, 1))),
            OP(RECIPE_UPDATE, .recipe = "r"), cast));
  ck_assert(scale == 64);
}
END_TEST

START_TEST(the_caller_must_take_the_scale) {
  const float x = 1;
  uint8_t code;
  ASSERT_FAILS(RUN(QUANTIZE, .x = LIST(HOST(F32, &x, 1)), .out = LIST(HOST(E4M3FN, &code, 1)),
                   .recipe = "r"),
               FP8D_INVALID, "needs scale_inv");
}
END_TEST

TEST_CASES(first_cast) {
  tcase_add_checked_fixture(cases, connect_with_a_recipe, test_disconnect);
  tcase_add_test(cases, each_cast_has_its_own_scale_until_the_slot_is_updated);
  tcase_add_test(cases, an_overflow_does_not_start_a_history);
  tcase_add_test(cases, a_scale_that_was_earned_or_set_holds);
  tcase_add_loop_test(cases, adam_casts_by_the_new_weights, 0, 4);
  tcase_add_test(cases, a_shard_needs_a_slot_with_a_scale);
  tcase_add_test(cases, the_caller_must_take_the_scale);
}
