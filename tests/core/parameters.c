/* An operation refuses a parameter that it lacks or would ignore, before anything runs. */
#include "core/ops.h"
#include "tests/support/batch.h"

static float weights[2], grad[2], m[2], v[2], scalars[2];
static uint8_t codes[2], exponent;
static int64_t steps;

#define X .x = LIST(HOST(F32, weights, 2))
#define SCALAR(index) LIST(HOST(F32, scalars + (index), 1))
#define CODES .out = LIST(HOST(E4M3FN, codes, 2))
#define STATE                                                                                      \
  X, .grad = LIST(HOST(F32, grad, 2)), .m = LIST(HOST(F32, m, 2)), .v = LIST(HOST(F32, v, 2)),     \
     .step = LIST(HOST(I64, &steps, 1)), .lr = 0.1F, .beta1 = 0.9
#define STEP STATE, .beta2 = 0.99, .adam_epsilon = 1e-8F

static void assert_refused(fp8d_op op, const char *complaint) {
  weights[0] = weights[1] = grad[1] = scalars[0] = 1;
  ASSERT_FAILS(test_run_batch(&op, 1), FP8D_INVALID, complaint);
  ck_assert(weights[0] == 1 && weights[1] == 1 && steps == 0);
}

#define REFUSED(complaint, ...) assert_refused(OP(__VA_ARGS__), complaint)

START_TEST(a_needed_parameter_cannot_be_left_out) {
  REFUSED("it needs factor", SCALE, X, .out = LIST(HOST(F32, weights, 2)));
  REFUSED("it needs max_norm", CLIP, X, .total = SCALAR(0));
  REFUSED("it needs max_norm", ADAM, STEP, .total = SCALAR(0));
  REFUSED("it needs adam_epsilon", ADAM, STATE, .beta2 = 0.99);
  REFUSED("it needs beta2", ADAM, STATE, .adam_epsilon = 1e-8F);
}
END_TEST

START_TEST(a_zero_that_is_meant_is_taken) {
  weights[0] = weights[1] = 3;
  ASSERT_OK(RUN(SCALE, X, .out = LIST(HOST(F32, weights, 2)), .options = FP8D_ALLOW_ZERO));
  ck_assert(weights[0] == 0 && weights[1] == 0);
}
END_TEST

START_TEST(a_setting_that_the_other_arguments_undo_is_refused) {
  const fp8d_list mx = LIST(HOST(E8M0, &exponent, 1));
  REFUSED("max_norm has no effect without the norm in total", ADAM, STEP, .max_norm = 1);
  REFUSED("lr has no effect with lr_tensor", ADAM, STEP, .lr_tensor = SCALAR(0));
  REFUSED("Adam's own is adam_epsilon", ADAM, STATE, .beta2 = 0.99, .epsilon = 1e-8F);
  REFUSED("tile has no effect without an FP8 out", ADAM, STEP, .tile = FP8D_TILE_ROW);
  REFUSED("reconcile has no effect", ADAM, STEP, .options = FP8D_RECONCILE);
  REFUSED("factor has no effect", SCALE, X, .out = LIST(HOST(F32, m, 2)), .scale = SCALAR(0),
          .factor = 2);
  REFUSED("pow2 has no effect with a given scale", QUANTIZE, X, CODES, .scale = SCALAR(0),
          .options = FP8D_POW2);
  REFUSED("mx_floor has no effect without mx", QUANTIZE, X, CODES, .scale_inv = SCALAR(1),
          .options = FP8D_MX_FLOOR);
  REFUSED("epsilon has no effect on mx", QUANTIZE, X, CODES, .scale_inv = mx, .tile = FP8D_TILE_MX,
          .epsilon = 1);
  REFUSED("slot has no effect without a recipe", QUANTIZE, X, CODES, .scale_inv = SCALAR(1),
          .slot = 1);
  REFUSED("format has no effect with a maximum", COMPUTE_SCALE, X, .format = FP8D_E5M2,
          .maximum = 9);
  REFUSED("margin has no effect on current scaling", RECIPE_CREATE, .recipe = "r", .slots = 1,
          .margin = 1);
  REFUSED("tile has no effect on a tensor that has no scales", CREATE,
          .out = LIST(NEW(F32, "w", 2)), .tile = FP8D_TILE_ROW);
}
END_TEST

START_TEST(a_format_may_only_repeat_the_tensors) {
  REFUSED("it takes no format", QUANTIZE, X, CODES, .scale_inv = SCALAR(1), .format = FP8D_E5M2);
  ASSERT_OK(
      RUN(QUANTIZE, X, CODES, .scale_inv = SCALAR(1), .format = FP8D_E4M3FN, .dtype = FP8D_F32));
}
END_TEST

START_TEST(every_kind_refuses_every_setting_outside_its_row) {
  for (int kind = 0; kind < FP8_KIND_LIMIT; kind++) {
    const fp8_op_info *info = fp8_op_info_of(kind);
    for (int bit = 0; info && bit < 32 + FP8_PARAMETER_COUNT; bit++) {
      const fp8_settings setting = (fp8_settings)1 << bit;
      if (setting == FP8D_ALLOW_ZERO || fp8_settings_taken(kind, setting)) continue;
      fp8d_op op = FP8D_OP(kind, .options = (uint32_t)setting |
                                            (fp8_settings_needed(kind) ? FP8D_ALLOW_ZERO : 0));
      if (setting == FP8_SETTING(RECIPE))
        op.recipe = "r";
      else if (setting == FP8_SETTING(AFTER))
        op.after = "a";
      else if (bit >= 32)
        ((char *)&op)[fp8_parameter_table[bit - 32].offset] = 1;
      ASSERT_FAILS(test_run_batch(&op, 1), FP8D_INVALID, "it takes no ");
      ASSERT_CONTAINS(test_error.message, fp8_setting_name(setting));
    }
  }
}
END_TEST

TEST_CASES(parameters) {
  tcase_add_checked_fixture(cases, test_connect_embedded, test_disconnect);
  tcase_add_test(cases, a_needed_parameter_cannot_be_left_out);
  tcase_add_test(cases, a_zero_that_is_meant_is_taken);
  tcase_add_test(cases, a_setting_that_the_other_arguments_undo_is_refused);
  tcase_add_test(cases, a_format_may_only_repeat_the_tensors);
  tcase_add_test(cases, every_kind_refuses_every_setting_outside_its_row);
}
