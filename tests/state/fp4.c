/* Resident tensors of e2m1, and what e2m1 refuses. */
#include "tests/support/batch.h"

static const float values[32] = {3, -1, 0.4F, 0.1F, [16] = 0.5F, 0.3F, -0.2F, 0.05F};

static void assert_holds_worked_bytes(const char *name) {
  uint8_t codes[16] = {0}, scales[2] = {0};
  float global = 0, back[32] = {0};
  ASSERT_OK(BATCH(OP(READ, .x = LIST(NAMED(name)), .out = LIST(HOST(E2M1, codes, 32)),
                     .scale_inv = LIST(HOST(E4M3FN, scales, 1, 2)),
                     .global_scale_inv = LIST(HOST(F32, &global, 1))),
                  OP(DEQUANTIZE, .x = LIST(NAMED(name)), .out = LIST(HOST(F32, back, 32)))));
  ck_assert_mem_eq(codes, "\xC7\x02\0\0\0\0\0\0\x67\x1C\0\0\0\0\0\0", 16);
  ck_assert_mem_eq(scales, "\x7E\x69", 2);
  ck_assert(global == 1 / 896.0F && back[1] == -2 * (448 * global));
}

START_TEST(nvfp4_is_kept_cloned_and_saved) {
  ASSERT_OK(BATCH(OP(CREATE, .out = LIST(NEW(E2M1, "w", 32), NEW(E2M1, "q", 32)),
                     .tile = FP8D_TILE_NV, .options = FP8D_NV),
                  OP(WRITE, .x = LIST(HOST(F32, values, 32)), .out = LIST(NAMED("w"))),
                  OP(QUANTIZE, .x = LIST(HOST(F32, values, 32)), .out = LIST(NAMED("q"))),
                  OP(CLONE, .x = LIST(NAMED("w")), .out = LIST(NAMED("copy")))));
  ASSERT_OK(fp8d_save(test_client, "state.safetensors", NULL, 0, NULL, &test_error));
  test_disconnect();
  test_connect_embedded();
  ASSERT_OK(fp8d_load(test_client, "state.safetensors", NULL, &test_error));
  assert_holds_worked_bytes("w");
  assert_holds_worked_bytes("q");
  assert_holds_worked_bytes("copy");
  ASSERT_FAILS(
      RUN(WRITE, .x = LIST(HOST(F32, values, 16)), .out = LIST(test_shard(NAMED("w"), 0, 16))),
      FP8D_INVALID, "whole");
}
END_TEST

START_TEST(a_write_to_mxfp4_rescales_only_its_tiles) {
  uint8_t scales[2] = {0};
  float back[64] = {0};
  ASSERT_OK(BATCH(
      OP(CREATE, .out = LIST(NEW(E2M1, "w", 2, 32)), .tile = FP8D_TILE_MX, .options = FP8D_MX),
      OP(WRITE, .x = LIST(HOST(F32, values, 32)), .out = LIST(test_shard(NAMED("w"), 0, 32))),
      OP(WRITE, .x = LIST(HOST(F32, ((const float[]){48, -4}), 2)),
         .out = LIST(test_shard(NAMED("w"), 34, 2))),
      OP(READ, .x = LIST(NAMED("w")), .out = LIST(HOST(F32, back, 2, 32)),
         .scale_inv = LIST(HOST(E8M0, scales, 2, 1)))));
  ck_assert(scales[0] == 126 && scales[1] == 130);
  ck_assert(back[0] == 3 && back[1] == -1 && back[34] == 48 && back[35] == -4);
}
END_TEST

START_TEST(what_has_no_meaning_is_refused) {
  uint8_t codes[32], scales[2];
  float global, amax = 1;
  const fp8d_list x = LIST(HOST(F32, values, 32)), out = LIST(HOST(E2M1, codes, 32));
  const fp8d_list nv = LIST(HOST(E4M3FN, scales, 1, 2)), one = LIST(HOST(F32, &global, 1));
  ASSERT_FAILS(RUN(QUANTIZE, .x = x, .out = out, .scale_inv = nv, .tile = FP8D_TILE_NV),
               FP8D_INVALID, "need global_scale_inv");
  ASSERT_FAILS(RUN(QUANTIZE, .x = x, .out = out, .scale_inv = one), FP8D_INVALID, "e2m1");
  ASSERT_FAILS(RUN(QUANTIZE, .x = x, .out = LIST(HOST(E4M3FN, codes, 32)), .scale_inv = nv,
                   .global_scale_inv = one, .tile = FP8D_TILE_NV),
               FP8D_INVALID, "e2m1");
  ASSERT_FAILS(RUN(QUANTIZE, .x = x, .out = out, .scale_inv = nv, .global_scale_inv = one,
                   .tile = FP8D_TILE_NV2D, .options = FP8D_SEARCH),
               FP8D_INVALID, "search");
  ASSERT_FAILS(RUN(QUANTIZE, .x = x, .out = out, .scale_inv = LIST(HOST(E8M0, scales, 1, 1)),
                   .global_amax = LIST(HOST(F32, &amax, 1)), .tile = FP8D_TILE_MX),
               FP8D_INVALID, "without nv scales");
  ASSERT_FAILS(RUN(QUANTIZE, .x = LIST(HOST(F32, values, 2, 3)), .out = LIST(HOST(E2M1, codes, 6)),
                   .scale_inv = LIST(HOST(E8M0, scales, 2, 1)), .tile = FP8D_TILE_MX),
               FP8D_INVALID, "even");
  ASSERT_FAILS(RUN(QUANTIZE, .x = LIST(test_shard(*x.tensors, 0, 16)),
                   .out = LIST(test_shard(*out.tensors, 0, 16)), .scale_inv = nv,
                   .global_scale_inv = one, .tile = FP8D_TILE_NV),
               FP8D_INVALID, "shard");
}
END_TEST

TEST_CASES(fp4) {
  tcase_add_checked_fixture(cases, test_connect_embedded, test_disconnect);
  tcase_add_test(cases, nvfp4_is_kept_cloned_and_saved);
  tcase_add_test(cases, a_write_to_mxfp4_rescales_only_its_tiles);
  tcase_add_test(cases, what_has_no_meaning_is_refused);
}
