#include <float.h>
#include <math.h>

#include "tests/support/batch.h"

enum { SLOTS = 4, LENGTH = 16 };

typedef struct slot {
  float history[LENGTH];
  float scale;
} slot;

static void update_model(slot *state, float maximum, bool most_recent) {
  const float newest = state->history[0];
  if (newest == 0) return;
  float largest = newest;
  for (int i = 1; i < LENGTH && !most_recent; i++) largest = fmaxf(largest, state->history[i]);
  memmove(state->history + 1, state->history + 2, (LENGTH - 2) * sizeof(float));
  state->history[0] = 0;
  state->history[LENGTH - 1] = newest;
  if (isfinite(largest)) state->scale = fminf(maximum / 2 / largest, FLT_MAX);
}

static float next_value(uint64_t *seed) {
  switch (test_random(seed) % 64) {
  case 0: return INFINITY;
  case 1: return 1e-40F;
  case 2:
  case 3: return -1e6F;
  default: return test_random(seed) % 4 ? (float)(test_random(seed) % 1000) / 64 : 0;
  }
}

START_TEST(two_thousand_hybrid_steps_follow_the_rules) {
  const bool most_recent = _i;
  ASSERT_OK(RUN(RECIPE_CREATE, .recipe = "r", .slots = SLOTS, .backward_slots = 2,
                .history = LENGTH, .margin = 1, .options = most_recent ? FP8D_MOST_RECENT : 0));
  ASSERT_OK(
      RUN(CREATE, .out = LIST(NEW(E5M2, "g", 1), NEW(E5M2, "h", 1)), .recipe = "r", .slot = 2));
  slot model[SLOTS] = {{.scale = 1}, {.scale = 1}, {.scale = 1}, {.scale = 1}};
  uint64_t seed = 7;
  for (int step = 0; step < 2000; step++) {
    float x[SLOTS] = {0};
    float inverse[SLOTS] = {0};
    float scales[SLOTS] = {0};
    float history[LENGTH][SLOTS] = {{0}};
    uint8_t codes[2] = {0};
    for (int i = 0; i < SLOTS; i++) x[i] = next_value(&seed);
    ASSERT_OK(BATCH(
        OP(QUANTIZE, .x = LIST(HOST(F32, x, 1), HOST(F32, x + 1, 1)),
           .out = LIST(HOST(E4M3FN, codes, 1), HOST(E4M3FN, codes + 1, 1)),
           .scale_inv = LIST(HOST(F32, inverse, 2)), .recipe = "r"),
        OP(WRITE, .x = LIST(HOST(F32, x + 2, 1), HOST(F32, x + 3, 1)),
           .out = LIST(NAMED("g"), NAMED("h"))),
        OP(RECIPE_UPDATE, .recipe = "r"),
        OP(READ, .x = LIST(NAMED("g"), NAMED("h")), .scale_inv = LIST(HOST(F32, inverse + 2, 2))),
        OP(COPY, .x = LIST(PART("r", SCALE), PART("r", HISTORY)),
           .out = LIST(HOST(F32, scales, SLOTS), HOST(F32, history, LENGTH, SLOTS)))));
    bool same = true;
    for (int i = 0; i < SLOTS; i++) {
      /* What is stored keeps the scale that it was cast with, not the updated one. */
      const bool first = model[i].history[LENGTH - 1] == 0 && isfinite(x[i]) && x[i] != 0;
      const float own = fminf((i < 2 ? 448.0F : 57344.0F) / fabsf(x[i]), FLT_MAX);
      same &= inverse[i] == 1 / (first ? own : model[i].scale);
      model[i].history[0] = fabsf(x[i]);
      update_model(&model[i], i < 2 ? 448 : 57344, most_recent);
      same &= scales[i] == model[i].scale;
      for (int age = 0; age < LENGTH; age++) same &= history[age][i] == model[i].history[age];
    }
    ck_assert_msg(same, "step %d", step);
  }
}
END_TEST

START_TEST(thousands_of_slots_are_set_updated_and_reset) {
  enum { MANY = 5000 };
  static float amax[MANY];
  static float scales[MANY];
  for (int i = 0; i < MANY; i++) amax[i] = (float)i;
  const fp8d_op read = OP(COPY, .x = LIST(PART("r", SCALE)), .out = LIST(HOST(F32, scales, MANY)));
  ASSERT_OK(BATCH(OP(RECIPE_CREATE, .recipe = "r", .slots = MANY, .history = 1024),
                  OP(COPY, .x = LIST(HOST(F32, amax, MANY)), .out = LIST(PART("r", AMAX))),
                  OP(RECIPE_UPDATE, .recipe = "r"), read));
  for (int i = 0; i < MANY; i++) ck_assert(scales[i] == (i ? 448 / amax[i] : 1));
  ASSERT_OK(BATCH(OP(RECIPE_RESET, .recipe = "r"), OP(RECIPE_UPDATE, .recipe = "r"), read));
  for (int i = 0; i < MANY; i++) ck_assert(scales[i] == 1);
}
END_TEST

START_TEST(current_scaling_uses_each_cast_s_own_amax) {
  const float x[] = {3, 0.001F};
  float inverse[2] = {0};
  float scales[2] = {0};
  uint8_t codes[2] = {0};
  ASSERT_OK(BATCH(OP(RECIPE_CREATE, .recipe = "r", .slots = 2, .epsilon = 1, .options = FP8D_POW2),
                  OP(QUANTIZE, .x = LIST(HOST(F32, x, 1), HOST(F32, x + 1, 1)),
                     .out = LIST(HOST(E4M3FN, codes, 1), HOST(E4M3FN, codes + 1, 1)),
                     .scale_inv = LIST(HOST(F32, inverse, 2)), .recipe = "r"),
                  OP(RECIPE_UPDATE, .recipe = "r"),
                  OP(COPY, .x = LIST(PART("r", SCALE)), .out = LIST(HOST(F32, scales, 2)))));
  ck_assert(inverse[0] == 1.0F / 128 && inverse[1] == 1.0F / 256);
  ck_assert(scales[0] == 128 && scales[1] == 256);
}
END_TEST

START_TEST(bad_recipes_name_their_cause) {
  ASSERT_OK(BATCH(OP(RECIPE_CREATE, .recipe = "r", .slots = 2, .backward_slots = 1, .history = 4),
                  OP(CREATE, .out = LIST(NEW(E4M3FN, "w", 4)), .recipe = "r")));
  const fp8d_list other = LIST(NEW(E4M3FN, "v", 4));
  ASSERT_FAILS(RUN(CREATE, .out = other, .recipe = "r", .slot = 1), FP8D_INVALID, "is for e5m2");
  ASSERT_FAILS(RUN(CREATE, .out = other, .recipe = "r", .slot = 2), FP8D_INVALID, "has 2 slots");
  ASSERT_FAILS(RUN(CREATE, .out = other, .recipe = "r", .tile = FP8D_TILE_ROW), FP8D_INVALID,
               "needs tensor scaling");
  ASSERT_FAILS(RUN(RECIPE_CREATE, .recipe = "s"), FP8D_INVALID, "slots must be");
  ASSERT_FAILS(RUN(RECIPE_CREATE, .recipe = "s", .slots = 1, .epsilon = -1), FP8D_INVALID,
               "epsilon");
  ASSERT_FAILS(RUN(RECIPE_CREATE, .recipe = "s", .slots = 1LL << 40, .history = 1LL << 40),
               FP8D_LIMIT, "2^48");
  ASSERT_FAILS(RUN(RECIPE_UPDATE, .recipe = "w"), FP8D_INVALID, "is a tensor, not a recipe");
  ASSERT_FAILS(RUN(RECIPE_UPDATE, .recipe = "s"), FP8D_NOT_FOUND, "no recipe named 's'");
  ASSERT_FAILS(RUN(RECIPE_FREE, .recipe = "r"), FP8D_INVALID, "'w' is bound to it");
  ASSERT_OK(BATCH(OP(FREE, .x = LIST(NAMED("w"))), OP(RECIPE_FREE, .recipe = "r")));
}
END_TEST

TEST_CASES(recipes) {
  tcase_add_checked_fixture(cases, test_connect_embedded, test_disconnect);
  tcase_add_loop_test(cases, two_thousand_hybrid_steps_follow_the_rules, 0, 2);
  tcase_add_test(cases, thousands_of_slots_are_set_updated_and_reset);
  tcase_add_test(cases, current_scaling_uses_each_cast_s_own_amax);
  tcase_add_test(cases, bad_recipes_name_their_cause);
}
