#include "tests/support/batch.h"

static const fp8d_tile tiles[] = {FP8D_TILE_ROW, FP8D_TILE_GROUP, FP8D_TILE_BLOCK,
                                  FP8D_TILE_MX,  {3, 100},        {1, 7}};

START_TEST(grains_advance_and_never_cut_a_tile) {
  uint64_t seed = (uint64_t)_i;
  for (int round = 0; round < 200; round++) {
    const int64_t cols = 1 + (int64_t)(test_random(&seed) % (round % 4 || _i == 0 ? 5000 : 900000));
    const fp8d_tensor x =
        HOST(U8, "", 1 + round % 3, 1 + (int64_t)(test_random(&seed) % 300), cols);
    const fp8_grid grid = fp8_grid_of(&x, tiles[_i]);
    const int64_t elements = fp8_tensor_elements(&x);
    int64_t next_tile = 0;
    bool sound = true;
    for (int64_t at = 0, end; at < elements; at = end) {
      end = fp8_min(fp8_grain_end(&grid, true, at), elements);
      const fp8d_tensor grain = test_shard(x, at, end - at);
      const fp8_range span = fp8_tensor_tiles(&grain, tiles[_i]);
      sound &= end > at && span.first == next_tile && fp8_holds_whole_tiles(&grain, tiles[_i]) &&
               fp8_grain_end(&grid, true, end - 1) == fp8_grain_end(&grid, true, at);
      next_tile += span.count;
    }
    ck_assert_msg(sound, "%s", fp8_shape_of(&x).text);
    ck_assert_int_eq(next_tile, fp8_tensor_tiles(&x, tiles[_i]).count);
  }
}
END_TEST

static void assert_scale_shape(fp8d_tensor x, const char *scaling, const char *wanted) {
  fp8d_tile tile;
  fp8d_tensor scales;
  ASSERT_OK(fp8d_scaling_from_name(scaling, &tile, NULL, &test_error));
  ASSERT_OK(fp8d_scale_shape(&x, tile, &scales, &test_error));
  const fp8_shape_text shape = fp8_shape_of(&scales);
  ck_assert_str_eq(shape.text, wanted);
}

START_TEST(scale_shapes_follow_the_tile) {
  assert_scale_shape(HOST(F32, NULL, 2, 576, 250), "tensor", "[]");
  assert_scale_shape(HOST(F32, NULL, 2, 576, 250), "row", "[2,576,1]");
  assert_scale_shape(HOST(F32, NULL, 2, 576, 250), "column", "[2,1,250]");
  assert_scale_shape(HOST(F32, NULL, 2, 576, 250), "group", "[2,576,2]");
  assert_scale_shape(HOST(F32, NULL, 2, 576, 250), "block", "[2,5,2]");
  assert_scale_shape(HOST(F32, NULL, 33), "mx", "[1,2]");
  assert_scale_shape(HOST(F32, NULL, 3, 0), "row", "[3,1]");
  assert_scale_shape((fp8d_tensor){0}, "block", "[1,1]");
}
END_TEST

TEST_CASES(grid) {
  tcase_add_loop_test(cases, grains_advance_and_never_cut_a_tile, 0, sizeof tiles / sizeof *tiles);
  tcase_add_test(cases, scale_shapes_follow_the_tile);
}
