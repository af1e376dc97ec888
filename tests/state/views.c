#include "tests/support/batch.h"

START_TEST(storage_lives_until_its_last_view_goes) {
  float values[] = {1, 2, 3, 4, 5, 6};
  ASSERT_OK(BATCH(OP(CREATE, .out = LIST(NEW(F32, "all", 3, 2))),
                  OP(WRITE, .x = LIST(HOST(F32, values, 6)), .out = LIST(NAMED("all"))),
                  OP(VIEW, .x = LIST(test_shard(NAMED("all"), 2, 4)),
                     .out = LIST(NEW(DTYPE_UNSET, "rows", 2, 2))),
                  OP(FREE, .x = LIST(NAMED("all"))),
                  OP(READ, .x = LIST(NAMED("rows")), .transposed = LIST(HOST(F32, values, 2, 2)))));
  ck_assert(values[0] == 3 && values[1] == 5 && values[2] == 4 && values[3] == 6);
  ASSERT_CONTAINS(test_report(FP8D_OP(FP8D_OP_STATUS)), "\"data_bytes\":24");
  ASSERT_OK(RUN(FREE, .x = LIST(NAMED("rows"))));
  ASSERT_CONTAINS(test_report(FP8D_OP(FP8D_OP_STATUS)), "\"data_bytes\":0");
}
END_TEST

START_TEST(a_bitcast_changes_the_last_dimension) {
  const float one = 1;
  uint8_t bytes[4] = {0};
  ASSERT_OK(
      BATCH(OP(CREATE, .out = LIST(NEW(F32, "f", 2, 3),
                                   (fp8d_tensor){FP8D_F32, 0, FP8D_RESIDENT, .name = "s"})),
            OP(WRITE, .x = LIST(HOST(F32, &one, 1)), .out = LIST(test_shard(NAMED("f"), 5, 1))),
            OP(BITCAST, .x = LIST(NAMED("f")), .out = LIST(NEW(E5M2, "b", 0))),
            OP(READ, .x = LIST(test_shard(NAMED("b"), 20, 4)), .out = LIST(HOST(E5M2, bytes, 4)))));
  ck_assert_mem_eq(bytes, "\0\0\x80\x3F", 4);
  ASSERT_CONTAINS(test_report(OP(DESCRIBE, .x = LIST(NAMED("b")))),
                  "\"shape\":[2,12],\"scaled\":false");
  ASSERT_OK(RUN(BITCAST, .x = LIST(NAMED("b")), .out = LIST(NEW(BF16, "h", 0))));
  ASSERT_CONTAINS(test_report(OP(DESCRIBE, .x = LIST(NAMED("h")))), "\"shape\":[2,6]");
  ASSERT_FAILS(RUN(BITCAST, .x = LIST(NAMED("b")), .out = LIST(NEW(F64, "d", 0))), FP8D_INVALID,
               "rows of 12 bytes are no whole number of f64");
  ASSERT_FAILS(RUN(BITCAST, .x = LIST(NAMED("s")), .out = LIST(NEW(U8, "d", 0))), FP8D_INVALID,
               "a scalar has no last dimension");
  float floats[24] = {0};
  ASSERT_FAILS(RUN(READ, .x = LIST(NAMED("b")), .out = LIST(HOST(F32, floats, 24))), FP8D_INVALID,
               "with its scales");
  ASSERT_FAILS(RUN(VIEW, .x = LIST(NAMED("f")), .out = LIST(NEW(F32, "d", 7))), FP8D_INVALID,
               "24 bytes cannot be viewed as f32 [7]");
}
END_TEST

static const struct {
  fp8d_tile tile;
  int64_t first, rows, cols;
  bool lines_up;
} views_of_256_by_256[] = {
    {FP8D_TILE_TENSOR, 3, 5, 7, true},          {FP8D_TILE_ROW, 512, 3, 256, true},
    {FP8D_TILE_ROW, 0, 512, 128, false},        {FP8D_TILE_ROW, 1, 1, 256, false},
    {FP8D_TILE_GROUP, 0, 512, 128, true},       {FP8D_TILE_GROUP, 128, 1, 384, true},
    {FP8D_TILE_GROUP, 0, 1024, 64, false},      {FP8D_TILE_COLUMN, 768, 9, 256, true},
    {FP8D_TILE_COLUMN, 0, 128, 512, false},     {FP8D_TILE_BLOCK, 128 * 256, 128, 256, true},
    {FP8D_TILE_BLOCK, 3 * 256, 100, 256, true}, {FP8D_TILE_BLOCK, 64 * 256, 128, 256, false},
};

START_TEST(a_view_must_line_up_with_the_tiles) {
  const __typeof__(*views_of_256_by_256) *view = &views_of_256_by_256[_i];
  ASSERT_OK(RUN(CREATE, .out = LIST(NEW(E4M3FN, "w", 256, 256)), .tile = view->tile));
  const fp8d_status status =
      RUN(VIEW, .x = LIST(test_shard(NAMED("w"), view->first, view->rows * view->cols)),
          .out = LIST(NEW(E4M3FN, "v", view->rows, view->cols)));
  if (view->lines_up)
    ASSERT_OK(status);
  else
    ASSERT_FAILS(status, FP8D_INVALID, "would not line up");
}
END_TEST

TEST_CASES(views) {
  tcase_add_checked_fixture(cases, test_connect_embedded, test_disconnect);
  tcase_add_test(cases, storage_lives_until_its_last_view_goes);
  tcase_add_test(cases, a_bitcast_changes_the_last_dimension);
  tcase_add_loop_test(cases, a_view_must_line_up_with_the_tiles, 0,
                      sizeof views_of_256_by_256 / sizeof *views_of_256_by_256);
}
