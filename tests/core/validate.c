#include <math.h>

#include "core/ops.h"
#include "tests/support/batch.h"

static float a[64], b[64], c[64];
static int32_t flag;

/* The first operation is good, so a refusal shows that nothing ran before validation ended. */
static void assert_refused(fp8d_op op, fp8d_status status, const char *complaint) {
  float witness = 1;
  ASSERT_FAILS(BATCH(OP(ZERO, .x = LIST(HOST(F32, &witness, 1))), op), status, complaint);
  ASSERT_CONTAINS(test_error.message, "operation 1 (");
  ck_assert(witness == 1 && test_error.outcome == FP8D_NOT_RUN);
}

#define REFUSED(complaint, ...) assert_refused(OP(__VA_ARGS__), FP8D_INVALID, complaint)

START_TEST(wrong_lists_are_refused) {
  const fp8d_list x = LIST(HOST(F32, a, 4, 8));
  const fp8d_list codes = LIST(HOST(E4M3FN, b, 4, 8));
  const fp8d_list one = LIST(HOST(F32, c, 1));
  REFUSED("(scale): out has 2 tensors, but x has 1", SCALE, .factor = 2, .x = x,
          .out = LIST(HOST(F32, b, 32), HOST(F32, c, 32)));
  REFUSED("the list out is missing", SCALE, .factor = 2, .x = x);
  REFUSED("it takes no list grad", ZERO, .x = x, .grad = x);
  REFUSED("x is NULL", ZERO, .x = {NULL, 1});
  REFUSED("x[1]: its dtype is i32, but this list takes f32, f16, bf16", L2NORM,
          .x = LIST(HOST(F32, a, 1), HOST(I32, b, 1)));
  REFUSED("out[0]: it has shape [8,4], but needs [4,8]", SCALE, .factor = 2, .x = x,
          .out = LIST(HOST(F32, b, 8, 4)));
  REFUSED("scale_inv[0]: it has shape [4,2], but 128x128 tiles of [576,256] need [5,2]", DEQUANTIZE,
          .x = LIST(HOST(E5M2, a, 576, 256)), .out = LIST(HOST(F32, b, 576, 256)),
          .scale_inv = LIST(HOST(F32, c, 4, 2)), .tile = FP8D_TILE_BLOCK);
  REFUSED("needs scale or scale_inv", QUANTIZE, .x = x, .out = codes);
  REFUSED("each[0]: it has 3 elements, but needs 1", L2NORM, .x = x, .each = LIST(HOST(F32, b, 3)));
  REFUSED("flag[0]: its dtype is f32", L2NORM, .x = x, .flag = one);
  REFUSED("out[0]: its dtype is f16, but must be f32", COPY, .x = x, .out = LIST(HOST(F16, b, 32)));
  REFUSED("cuts a tile", QUANTIZE, .x = LIST(test_shard(x.tensors[0], 0, 9)),
          .out = LIST(HOST(E4M3FN, b, 9)), .scale_inv = LIST(HOST(F32, c, 4)),
          .tile = FP8D_TILE_ROW);
  REFUSED("must hold scales 0 to 1", AMAX, .x = LIST(test_shard(x.tensors[0], 0, 9)),
          .amax = LIST(test_shard(HOST(F32, c, 4, 1), 1, 3)), .tile = FP8D_TILE_ROW);
}
END_TEST

#define ADAM_ON(weights, first, second, count)                                                     \
  ADAM, .beta2 = 0.9, .adam_epsilon = 1, .step = LIST(HOST(I64, c, 1)),                            \
        .x = LIST(HOST(weights, a, count)), .grad = LIST(HOST(F32, b, count)),                     \
        .m = LIST(HOST(first, c, count)), .v = LIST(HOST(second, c, count))
#define ADAM_REFUSED(words, ...) REFUSED(words, __VA_ARGS__)

START_TEST(state_that_does_not_fit_together_is_refused) {
  const fp8d_list seed = LIST(HOST(I64, c, 1)), scales = LIST(HOST(E8M0, c, 1));
  ADAM_REFUSED("x[0]: its dtype is f16, but must be bf16", ADAM_ON(F16, F32, F32, 32),
               .remainder = LIST(HOST(I16, c, 32)));
  ADAM_REFUSED("need f32 master weights", ADAM_ON(BF16, F32, F32, 32),
               .out = LIST(HOST(F16, c, 32)));
  ADAM_REFUSED("v[0]: its dtype is f32, but must be bf16", ADAM_ON(F32, BF16, F32, 32));
  ADAM_REFUSED("FP8 moments need", ADAM_ON(F32, E4M3FN, E5M2, 32), .seed = seed);
  ADAM_REFUSED("whole groups of 32", ADAM_ON(F32, E4M3FN, E5M2, 33), .seed = seed,
               .m_scale_inv = scales, .v_scale_inv = scales);
  ADAM_REFUSED("only FP8 moments have scales", ADAM_ON(F32, BF16, BF16, 32), .m_scale_inv = scales);
  ADAM_REFUSED("seed has no effect", ADAM_ON(F32, F32, F32, 32), .seed = seed);
  ADAM_REFUSED("numbering[0]: it has 1 elements, but needs 3", ADAM_ON(F32, BF16, BF16, 32),
               .seed = seed, .numbering = seed);
  REFUSED("momentum has no effect without the list m", SGD, .x = LIST(HOST(F32, a, 4)),
          .grad = LIST(HOST(F32, b, 4)), .momentum = 0.9F);
}
END_TEST

START_TEST(wrong_descriptors_and_parameters_are_refused) {
  const fp8d_list x = LIST(HOST(F32, a, 4));
  REFUSED("negative dimension", ZERO, .x = LIST(HOST(F32, a, 2, -1)));
  REFUSED("pointer is NULL", ZERO, .x = LIST(HOST(F32, NULL, 1)));
  REFUSED("lies outside", ZERO, .x = LIST(test_shard(x.tensors[0], INT64_MAX, 2)));
  REFUSED("dtype 99 is unknown", ZERO, .x = LIST((fp8d_tensor){99}));
  REFUSED("epsilon is -1", COMPUTE_SCALE, .x = x, .epsilon = -1);
  REFUSED("epsilon is nan", COMPUTE_SCALE, .x = x, .epsilon = NAN);
  REFUSED("no FP8 format", COMPUTE_SCALE, .x = x, .format = FP8D_F16);
  REFUSED("max_norm", CLIP, .x = x, .total = LIST(HOST(F32, b, 1)), .max_norm = -1);
  REFUSED("it takes no pow2", ZERO, .options = FP8D_POW2);
  REFUSED("tile is negative", AMAX, .tile = {1, -1});
  assert_refused(OP(ZERO, .x = LIST(HOST(F32, a, 1LL << 32, 1LL << 32))), FP8D_LIMIT, "2^48");
  assert_refused(OP(ZERO, .x = LIST((fp8d_tensor){FP8D_F32, 9})), FP8D_LIMIT, "rank limit of 8");
  assert_refused(OP(ZERO, .x = {x.tensors, FP8_MAX_TENSORS}), FP8D_LIMIT, "tensors per batch");
  assert_refused(FP8D_OP(31), FP8D_UNSUPPORTED, "kind 31");
}
END_TEST

START_TEST(only_exact_sharing_may_overlap) {
  const fp8d_list x = LIST(HOST(F32, a, 8), HOST(F32, a + 8, 8));
  ASSERT_OK(RUN(SCALE, .x = x, .out = x, .factor = 2));
  ASSERT_OK(RUN(L2NORM, .x = LIST(HOST(F32, a, 8), HOST(F32, a + 1, 8))));
  ASSERT_OK(RUN(AMAX, .x = x, .amax = LIST(HOST(F32, b, 1), HOST(F32, b, 1))));
  REFUSED("out[1] overlaps out[0]", SCALE, .factor = 2, .x = x,
          .out = LIST(HOST(F32, b, 8), HOST(F32, b + 7, 8)));
  REFUSED("overlaps", SCALE, .factor = 2, .x = x, .out = LIST(x.tensors[1], x.tensors[0]));
  REFUSED("overlaps", SCALE, .factor = 2, .x = {x.tensors, 1}, .out = LIST(HOST(F16, a, 8)));
  REFUSED("overlaps", SCALE, .factor = 2, .x = LIST(x.tensors[0], x.tensors[0]),
          .out = LIST(x.tensors[0], HOST(F32, b, 8)));
  REFUSED("overlaps", AMAX, .x = x, .amax = LIST(HOST(F32, &flag, 1)),
          .flag = LIST(HOST(I32, &flag, 1)));
}
END_TEST

START_TEST(overlaps_are_found_in_any_order) {
  enum { COUNT = 24 };
  static uint8_t memory[4096];
  uint64_t seed = 5;
  int refused = 0;
  for (int round = 0; round < 500; round++) {
    fp8d_tensor tensors[COUNT];
    uint8_t used[sizeof memory] = {0};
    bool overlap = false;
    for (int i = 0; i < COUNT; i++) {
      const uint64_t start = test_random(&seed) % 4000;
      tensors[i] = HOST(U8, memory + start, (int64_t)(test_random(&seed) % 14));
      for (int64_t j = 0; j < tensors[i].shape[0]; j++) overlap |= used[start + (uint64_t)j]++ > 0;
    }
    ck_assert_int_eq(RUN(ZERO, .x = {tensors, COUNT}), overlap ? FP8D_INVALID : FP8D_OK);
    refused += overlap;
  }
  ck_assert(refused > 100 && refused < 400);
}
END_TEST

TEST_CASES(validate) {
  tcase_add_checked_fixture(cases, test_connect_embedded, test_disconnect);
  tcase_add_test(cases, wrong_lists_are_refused);
  tcase_add_test(cases, state_that_does_not_fit_together_is_refused);
  tcase_add_test(cases, wrong_descriptors_and_parameters_are_refused);
  tcase_add_test(cases, only_exact_sharing_may_overlap);
  tcase_add_test(cases, overlaps_are_found_in_any_order);
}
