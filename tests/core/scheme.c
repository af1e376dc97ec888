#include "core/scheme.h"

#include <stdio.h>

#include "tests/support/batch.h"

static fp8_scheme scheme_named(const char *scaling) {
  fp8_scheme scheme = {.format = FP8D_E5M2};
  ASSERT_OK(fp8_scheme_set_scaling(&scheme, scaling, &test_error));
  return scheme;
}

/* `wanted` is like "f32[3,2] 24", with the size in bytes last. */
static void expect_part(const char *scaling, fp8d_tensor x, fp8_scheme_part which,
                        const char *wanted) {
  const fp8_scheme scheme = scheme_named(scaling);
  const fp8d_tensor part = fp8_part_of(&scheme, &x, which);
  char found[256];
  snprintf(found, sizeof found, "%s%s %lld", fp8d_dtype_name(part.dtype), fp8_shape_of(&part).text,
           (long long)fp8_tensor_bytes(&part));
  ck_assert_str_eq(found, wanted);
}

START_TEST(parts_have_their_dtypes_shapes_and_sizes) {
  const fp8d_tensor x = HOST(BF16, "", 300, 200);
  expect_part("block", x, FP8_PART_CODES, "e5m2[300,200] 60000");
  expect_part("block", x, FP8_PART_TRANSPOSED, "e5m2[200,300] 60000");
  expect_part("block", x, FP8_PART_SCALE_INV, "f32[3,2] 24");
  expect_part("mx", x, FP8_PART_SCALE, "f32[300,7] 8400");
  expect_part("mx", x, FP8_PART_SCALE_INV, "e8m0[300,7] 2100");
  expect_part("mx", x, FP8_PART_TRANSPOSED_SCALE_INV, "e8m0[7,300] 2100");
  expect_part("tensor", x, FP8_PART_TRANSPOSED_SCALE_INV, "f32[] 4");
  expect_part("row", HOST(F32, "", 3, 0), FP8_PART_SCALE_INV, "f32[3,1] 12");
}
END_TEST

START_TEST(a_shard_has_shards_of_its_parts) {
  const fp8d_tensor rows = test_shard(HOST(BF16, "", 300, 200), 128 * 200, 10 * 200);
  expect_part("block", rows, FP8_PART_CODES, "e5m2[300,200] 2000");
  expect_part("block", rows, FP8_PART_SCALE_INV, "f32[3,2] 8");
  expect_part("block", rows, FP8_PART_TRANSPOSED, "e5m2[200,300] 60000");
  const fp8_scheme block = scheme_named("block");
  ck_assert_int_eq(fp8_part_of(&block, &rows, FP8_PART_SCALE).first, 2);
  const fp8_scheme whole = scheme_named("tensor");
  ck_assert(!fp8_part_of(&whole, &rows, FP8_PART_SCALE).is_shard);
}
END_TEST

START_TEST(a_scaling_keeps_its_name) {
  for (const fp8_scaling *scaling = fp8_scalings; scaling->name; scaling++) {
    const fp8_scheme scheme = scheme_named(scaling->name);
    ck_assert_str_eq(fp8_scheme_scaling(&scheme), scaling->name);
  }
  ck_assert_ptr_null(fp8_scheme_scaling(&(fp8_scheme){FP8D_TILE_MX, FP8D_E5M2, FP8D_F32}));
}
END_TEST

static const fp8_scheme schemes[] = {
    {FP8D_TILE_ROW, FP8D_E4M3FN, FP8D_F32},
    {FP8D_TILE_ROW, FP8D_E4M3FN, FP8D_F32, .epsilon = 0.5F},
    {FP8D_TILE_ROW, FP8D_E4M3FN, FP8D_F32, .pow2 = true},
    {FP8D_TILE_ROW, FP8D_E4M3FN, FP8D_F32, .no_saturate = true},
    {FP8D_TILE_ROW, FP8D_E4M3FN, FP8D_E8M0},
    {FP8D_TILE_ROW, FP8D_E4M3FN, FP8D_E8M0, .mx_floor = true},
    {{3, 7}, FP8D_E4M3FN, FP8D_F32},
    {FP8D_TILE_ROW, FP8D_E5M2, FP8D_F32},
};
enum { SCHEMES = sizeof schemes / sizeof *schemes };

START_TEST(a_scheme_comes_back_from_an_operation) {
  const fp8_scheme *scheme = &schemes[_i];
  const uint32_t stale = FP8D_POW2 | FP8D_MX | FP8D_MX_FLOOR | FP8D_NO_SATURATE;
  fp8d_op create = FP8D_OP(FP8D_OP_CREATE, .options = FP8D_KEEP_TRANSPOSE | stale);
  fp8_scheme_to_op(scheme, &create);
  ck_assert(create.options & FP8D_KEEP_TRANSPOSE);
  const fp8_scheme created = fp8_scheme_of_op(&create, &(fp8d_tensor){0});

  const fp8d_tensor scale_inv = {.dtype = scheme->scale_dtype};
  fp8d_op quantize = FP8D_OP(FP8D_OP_QUANTIZE, .scale_inv = {&scale_inv, 1});
  fp8_scheme_to_op(scheme, &quantize);
  ck_assert(!(quantize.options & FP8D_MX));
  const fp8_scheme quantized = fp8_scheme_of_op(&quantize, &(fp8d_tensor){.dtype = scheme->format});
  for (int other = 0; other < SCHEMES; other++) {
    ck_assert_int_eq(fp8_same_scheme(&created, &schemes[other]), other == _i);
    ck_assert_int_eq(fp8_same_scheme(&quantized, &schemes[other]), other == _i);
  }
}
END_TEST

TEST_CASES(scheme) {
  tcase_add_test(cases, parts_have_their_dtypes_shapes_and_sizes);
  tcase_add_test(cases, a_shard_has_shards_of_its_parts);
  tcase_add_test(cases, a_scaling_keeps_its_name);
  tcase_add_loop_test(cases, a_scheme_comes_back_from_an_operation, 0, SCHEMES);
}
