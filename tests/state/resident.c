#include <stdio.h>

#include "tests/support/batch.h"

START_TEST(a_new_tensor_is_zeros_with_a_scale_of_one) {
  ASSERT_OK(RUN(CREATE, .out = LIST(NEW(E5M2, "w", 2, 3)), .tile = FP8D_TILE_ROW));
  float values[6] = {9, 9, 9, 9, 9, 9};
  float inverse[2] = {0};
  ASSERT_OK(RUN(READ, .x = LIST(NAMED("w")), .out = LIST(HOST(F32, values, 2, 3)),
                .scale_inv = LIST(HOST(F32, inverse, 2, 1))));
  ASSERT_SAME_BYTES(values, (float[6]){0}, sizeof values);
  ck_assert(inverse[0] == 1 && inverse[1] == 1);
}
END_TEST

START_TEST(a_write_rescales_the_tiles_that_it_touches) {
  float values[] = {1, 2, 4, 8};
  ASSERT_OK(BATCH(OP(CREATE, .out = LIST(NEW(E4M3FN, "w", 2, 2)), .tile = FP8D_TILE_ROW,
                     .options = FP8D_NO_SATURATE),
                  OP(WRITE, .x = LIST(HOST(F32, values, 2, 2)), .out = LIST(NAMED("w")))));
  const float large[] = {64, 128};
  ASSERT_OK(RUN(WRITE, .x = LIST(HOST(F32, large, 1)), .out = LIST(test_shard(NAMED("w"), 0, 1))));
  ASSERT_OK(RUN(WRITE, .x = LIST(HOST(F32, large, 2)), .out = LIST(test_shard(NAMED("w"), 2, 2))));
  uint8_t codes[4] = {0};
  float scale[2] = {0};
  ASSERT_OK(RUN(READ, .x = LIST(NAMED("w")), .out = LIST(HOST(E4M3FN, codes, 4)),
                .scale_out = LIST(HOST(F32, scale, 2))));
  ck_assert_mem_eq(codes, "\x7E\x56\x76\x7E", 4);
  ck_assert(scale[0] == 7 && scale[1] == 3.5F);
}
END_TEST

START_TEST(codes_come_with_their_scales) {
  const uint8_t codes[] = {0x38, 0x40};
  const uint8_t exponent = 130;
  float values[2] = {0};
  float scale = 0;
  ASSERT_OK(
      BATCH(OP(CREATE, .out = LIST(NEW(E4M3FN, "w", 2)), .tile = FP8D_TILE_MX, .options = FP8D_MX),
            OP(WRITE, .x = LIST(HOST(E4M3FN, codes, 2)), .out = LIST(NAMED("w")),
               .scale_inv = LIST(HOST(E8M0, &exponent, 1))),
            OP(READ, .x = LIST(NAMED("w")), .out = LIST(HOST(F32, values, 2)),
               .scale_out = LIST(HOST(F32, &scale, 1)))));
  ck_assert(values[0] == 8 && values[1] == 16 && scale == 0.125F);
}
END_TEST

START_TEST(a_refused_batch_changes_no_name_and_no_byte) {
  float values[] = {1, 2};
  ASSERT_OK(BATCH(OP(CREATE, .out = LIST(NEW(F32, "old", 2), NEW(E4M3FN, "q", 2, 2))),
                  OP(WRITE, .x = LIST(HOST(F32, values, 2)), .out = LIST(NAMED("old")))));
  char *before = strdup(strstr(test_report(FP8D_OP(FP8D_OP_STATUS)), "\"resident\""));
  ASSERT_FAILS(BATCH(OP(ZERO, .x = LIST(NAMED("old"))), OP(FREE, .x = LIST(NAMED("old"))),
                     OP(CREATE, .out = LIST(NEW(I32, "old", 7), NEW(F32, "new", 1))),
                     OP(SET_LAYOUT, .x = LIST(NAMED("q")), .options = FP8D_KEEP_TRANSPOSE),
                     OP(ZERO, .x = LIST(NAMED("new"), NAMED("nowhere")))),
               FP8D_NOT_FOUND, "operation 4 (zero): x[1] 'nowhere': there is no tensor");
  ck_assert_int_eq(test_error.outcome, FP8D_NOT_RUN);
  ck_assert_str_eq(strstr(test_report(FP8D_OP(FP8D_OP_STATUS)), "\"resident\""), before);
  free(before);
  values[1] = 0;
  ASSERT_OK(RUN(READ, .x = LIST(NAMED("old")), .out = LIST(HOST(F32, values, 2))));
  ck_assert(values[1] == 2);
  ASSERT_FAILS(RUN(FREE, .x = LIST(NAMED("new"))), FP8D_NOT_FOUND, "'new'");
}
END_TEST

START_TEST(bad_requests_name_their_cause) {
  float values[4] = {0};
  const fp8d_list w = LIST(NAMED("w"));
  const fp8d_list four = LIST(HOST(F32, values, 4));
  ASSERT_OK(RUN(CREATE, .out = LIST(NEW(E4M3FN, "w", 2, 2), NEW(F32, "p", 4))));
  ASSERT_FAILS(RUN(CREATE, .out = LIST(NEW(F32, "w", 1))), FP8D_EXISTS, "'w' is taken");
  ASSERT_FAILS(RUN(CREATE, .out = four), FP8D_INVALID, "must be a resident tensor");
  ASSERT_FAILS(RUN(CREATE, .out = LIST(NEW(F32, "\xFF", 1))), FP8D_INVALID, "'\\xFF' is not UTF-8");
  ASSERT_FAILS(RUN(CREATE, .out = LIST(NEW(E5M2, "e", 1)), .epsilon = -1), FP8D_INVALID, "epsilon");
  ASSERT_FAILS(RUN(SET_LAYOUT, .x = LIST(NAMED("p")), .options = FP8D_KEEP_TRANSPOSE), FP8D_INVALID,
               "only an FP8 tensor");
  ASSERT_FAILS(RUN(WRITE, .x = LIST(HOST(F32, values, 3)), .out = w), FP8D_INVALID, "needs [2,2]");
  ASSERT_FAILS(RUN(WRITE, .x = LIST(HOST(E5M2, values, 4)), .out = w), FP8D_INVALID, "e5m2 data");
  ASSERT_FAILS(RUN(WRITE, .x = four, .out = LIST(NAMED("w"), NAMED("p"))), FP8D_INVALID,
               "out has 2 tensors, but x has 1");
  ASSERT_FAILS(
      RUN(WRITE, .x = LIST(*four.tensors, *four.tensors), .out = LIST(NAMED("w"), NAMED("w"))),
      FP8D_INVALID, "overlaps");
  ASSERT_FAILS(RUN(WRITE, .x = four, .out = LIST(test_shard(NAMED("w"), 1, 4))), FP8D_INVALID,
               "outside its shape");
  ASSERT_FAILS(RUN(ZERO, .x = LIST(PART("w", SCALE_INV))), FP8D_INVALID, "only together with");
  ASSERT_FAILS(RUN(ZERO, .x = LIST(NEW(F16, "p", 4))), FP8D_INVALID, "it is f32 [4], not f16 [4]");
  ASSERT_FAILS(RUN(READ, .x = LIST(NAMED("p")), .scale_inv = four), FP8D_INVALID, "no scales");
  ASSERT_FAILS(RUN(QUANTIZE, .x = four, .out = w, .scale_inv = LIST(HOST(F32, values, 1))),
               FP8D_INVALID, "keeps its own");
  ASSERT_FAILS(RUN(L2NORM, .x = w), FP8D_INVALID, "its dtype is e4m3fn");
}
END_TEST

START_TEST(a_write_checks_a_flag_that_it_does_not_need) {
  const uint8_t byte = 1;
  const fp8d_list x = LIST(HOST(U8, &byte, 1));
  ASSERT_OK(RUN(CREATE, .out = LIST(NEW(U8, "b", 1))));
  ASSERT_FAILS(RUN(WRITE, .x = x, .out = LIST(NAMED("b")), .flag = LIST(HOST(I32, NULL, 0))),
               FP8D_INVALID, "one i32");
  ASSERT_FAILS(RUN(WRITE, .flag = x), FP8D_INVALID, "one i32");
}
END_TEST

START_TEST(a_flag_inside_an_fp8_tensor_reaches_its_transpose) {
  const float infinity = 1.0F / 0.0F;
  uint8_t transposed[4] = {0};
  ASSERT_OK(
      BATCH(OP(CREATE, .out = LIST(NEW(E4M3FN, "w", 2, 2)), .options = FP8D_KEEP_TRANSPOSE),
            OP(CREATE, .out = LIST(NEW(F32, "p", 1))),
            OP(VIEW, .x = LIST(NAMED("w")), .out = LIST(NEW(I32, "flag", 1))),
            OP(WRITE, .x = LIST(HOST(F32, &infinity, 1)), .out = LIST(NAMED("p")),
               .flag = LIST(NAMED("flag"))),
            OP(READ, .x = LIST(NAMED("w")), .transposed = LIST(HOST(E4M3FN, transposed, 2, 2)))));
  ck_assert_mem_eq(transposed, "\1\0\0\0", 4);
}
END_TEST

START_TEST(status_shows_what_a_kept_transpose_costs) {
  ASSERT_OK(RUN(CREATE, .out = LIST(NEW(E4M3FN, "w", 100, 10)), .tile = FP8D_TILE_ROW));
  ASSERT_CONTAINS(test_report(FP8D_OP(FP8D_OP_STATUS)),
                  "\"data_bytes\":1800,\"transpose_bytes\":0");
  uint8_t codes[1000] = {0};
  ASSERT_OK(RUN(READ, .x = LIST(NAMED("w")), .transposed = LIST(HOST(E4M3FN, codes, 10, 100))));
  ASSERT_CONTAINS(test_report(FP8D_OP(FP8D_OP_STATUS)), "\"transpose_bytes\":0");
  ASSERT_OK(RUN(SET_LAYOUT, .x = LIST(NAMED("w")), .options = FP8D_KEEP_TRANSPOSE));
  ASSERT_CONTAINS(test_report(FP8D_OP(FP8D_OP_STATUS)), "\"transpose_bytes\":1400");
  ASSERT_CONTAINS(test_report(FP8D_OP(FP8D_OP_DESCRIBE)), "\"heuristic\":\"performance\"");
  ASSERT_OK(RUN(SET_LAYOUT, .x = LIST(NAMED("w"))));
  ASSERT_CONTAINS(test_report(FP8D_OP(FP8D_OP_STATUS)), "\"transpose_bytes\":0");
  ASSERT_OK(RUN(FREE, .x = LIST(NAMED("w"))));
  ASSERT_CONTAINS(test_report(FP8D_OP(FP8D_OP_STATUS)), "\"tensors\":0,\"recipes\":0,\"bytes\":0");
}
END_TEST

START_TEST(defaults_come_from_the_environment) {
  test_disconnect();
  setenv("FP8D_DEFAULT_FORMAT", "f32", 1);
  ASSERT_FAILS(fp8d_connect(NULL, NULL, &test_client, &test_error), FP8D_INVALID,
               "FP8D_DEFAULT_FORMAT");
  setenv("FP8D_DEFAULT_FORMAT", "e5m2fnuz", 1);
  setenv("FP8D_DEFAULT_DTYPE", "bf16", 1);
  test_connect_embedded();
  ASSERT_OK(RUN(CREATE, .out = LIST(NEW(DTYPE_UNSET, "w", 3))));
  const char *report = test_report(OP(DESCRIBE, .x = LIST(NAMED("w"))));
  ASSERT_CONTAINS(report, "\"dtype\":\"e5m2fnuz\",\"shape\":[3]");
  ASSERT_CONTAINS(report, "\"nominal_dtype\":\"bf16\"");
}
END_TEST

START_TEST(a_conversion_takes_each_side_s_scaling) {
  float values[] = {1, -2, 3, 96};
  ASSERT_OK(BATCH(OP(CREATE, .out = LIST(NEW(E4M3FN, "from", 2, 2)), .options = FP8D_POW2),
                  OP(CREATE, .out = LIST(NEW(E5M2, "to", 2, 2)), .tile = FP8D_TILE_COLUMN,
                     .options = FP8D_POW2),
                  OP(QUANTIZE, .x = LIST(HOST(F32, values, 2, 2)), .out = LIST(NAMED("from"))),
                  OP(CONVERT, .x = LIST(NAMED("from")), .out = LIST(NAMED("to")))));
  float back[4] = {0};
  float scale[2] = {0};
  ASSERT_OK(BATCH(OP(DEQUANTIZE, .x = LIST(NAMED("to")), .out = LIST(HOST(F32, back, 2, 2))),
                  OP(COPY, .x = LIST(PART("to", SCALE)), .out = LIST(HOST(F32, scale, 1, 2)))));
  ASSERT_SAME_BYTES(back, values, sizeof values);
  ck_assert(scale[0] == 16384 && scale[1] == 512);
}
END_TEST

START_TEST(adam_keeps_a_resident_weight_and_its_transpose_in_step) {
  const float grad[] = {1, -1, 1, 1};
  int32_t skip = 0;
  ASSERT_OK(BATCH(OP(CREATE, .out = LIST(NEW(F32, "p", 2, 2), NEW(F32, "m", 4), NEW(F32, "v", 4),
                                         NEW(I64, "t", 1))),
                  OP(CREATE, .out = LIST(NEW(E4M3FN, "w", 2, 2)), .options = FP8D_KEEP_TRANSPOSE)));
  const fp8d_op adam = OP(ADAM, .x = LIST(NAMED("p")), .grad = LIST(HOST(F32, grad, 4)),
                          .m = LIST(NAMED("m")), .v = LIST(NAMED("v")), .step = LIST(NAMED("t")),
                          .out = LIST(NAMED("w")), .skip = LIST(HOST(I32, &skip, 1)), .lr = 0.5F,
                          .beta1 = 0.5, .beta2 = 0.75, .options = FP8D_ALLOW_ZERO);
  for (; skip < 2; skip++) {
    uint8_t transposed[4] = {0};
    float scale = 0;
    int64_t steps = 0;
    ASSERT_OK(
        BATCH(adam,
              OP(READ, .x = LIST(NAMED("w")), .transposed = LIST(HOST(E4M3FN, transposed, 2, 2)),
                 .scale_out = LIST(HOST(F32, &scale, 1))),
              OP(READ, .x = LIST(NAMED("t")), .out = LIST(HOST(I64, &steps, 1)))));
    ck_assert_mem_eq(transposed, "\xFE\xFE\x7E\xFE", 4);
    ck_assert(scale == 896 && steps == 1);
  }
}
END_TEST

START_TEST(a_refused_batch_changes_no_version) {
  const float x = 1;
  ASSERT_OK(BATCH(OP(CREATE, .out = LIST(NEW(E4M3FN, "w", 1))),
                  OP(RECIPE_CREATE, .recipe = "r", .slots = 1)));
  const fp8d_op write = OP(WRITE, .x = LIST(HOST(F32, &x, 1)), .out = LIST(NAMED("w")));
  char *before = strdup(test_report(FP8D_OP(FP8D_OP_DESCRIBE)));
  ASSERT_FAILS(BATCH(write, OP(RECIPE_UPDATE, .recipe = "r"), OP(FREE, .x = LIST(NAMED("none")))),
               FP8D_NOT_FOUND, "none");
  ck_assert_str_eq(test_report(FP8D_OP(FP8D_OP_DESCRIBE)), before);
  ASSERT_OK(BATCH(write));
  ck_assert_str_ne(test_report(FP8D_OP(FP8D_OP_DESCRIBE)), before);
  free(before);
}
END_TEST

START_TEST(a_cast_may_only_repeat_a_resident_tensor_s_settings) {
  const fp8d_list x = LIST(HOST(F32, (float[2]){0}, 1, 2));
  const fp8d_list w = LIST(NAMED("w"));
  ASSERT_OK(RUN(CREATE, .out = LIST(NEW(E4M3FN, "w", 1, 2)), .tile = FP8D_TILE_ROW, .epsilon = 2));
  ASSERT_FAILS(RUN(QUANTIZE, .x = x, .out = w, .options = FP8D_POW2), FP8D_INVALID,
               "pow2 has no effect");
  ASSERT_FAILS(RUN(QUANTIZE, .x = x, .out = w, .epsilon = 3), FP8D_INVALID,
               "epsilon has no effect");
  ASSERT_FAILS(RUN(DEQUANTIZE, .x = w, .out = x, .tile = FP8D_TILE_COLUMN), FP8D_INVALID,
               "tile has no effect");
  ASSERT_OK(RUN(QUANTIZE, .x = x, .out = w, .tile = FP8D_TILE_ROW, .epsilon = 2));
}
END_TEST

static long launches(void) {
  const char *key = "\"launch_tensors\":{\"count\":";
  return strtol(strstr(test_report(FP8D_OP(FP8D_OP_STATUS)), key) + strlen(key), NULL, 10);
}

START_TEST(a_longer_list_takes_no_more_launches) {
  enum { COUNT = 200 };
  static char names[COUNT][8];
  static fp8d_tensor tensors[COUNT];
  static fp8d_tensor sources[COUNT];
  const float values[4] = {1, 2, 3, 4};
  for (int i = 0; i < COUNT; i++) {
    snprintf(names[i], sizeof names[i], "%d", i);
    tensors[i] = i % 2 ? NEW(E4M3FN, names[i], 2, 2) : NEW(E5M2, names[i], 2, 2);
    sources[i] = HOST(F32, values, 2, 2);
  }
  ASSERT_OK(
      RUN(CREATE, .out = {tensors, COUNT}, .tile = FP8D_TILE_ROW, .options = FP8D_KEEP_TRANSPOSE));
  const long start = launches();
  ASSERT_OK(RUN(WRITE, .x = {sources, 2}, .out = {tensors, 2}));
  const long few = launches() - start;
  ASSERT_OK(RUN(WRITE, .x = {sources, COUNT}, .out = {tensors, COUNT}));
  ck_assert_int_gt(few, 0);
  ck_assert_int_eq(launches() - start, 2 * few);
}
END_TEST

START_TEST(shards_of_one_tensor_are_written_among_many_scalings) {
  enum { KINDS = 33 };
  char names[KINDS][8];
  fp8d_tensor x[KINDS + 1];
  fp8d_tensor out[KINDS + 1];
  const float values[] = {448, 1, 448, 2};
  for (int i = 0; i < KINDS; i++) {
    snprintf(names[i], sizeof names[i], "%d", i);
    ASSERT_OK(RUN(CREATE, .out = LIST(NEW(E4M3FN, names[i], 2, 2)), .tile = FP8D_TILE_ROW,
                  .epsilon = (float)i, .options = FP8D_KEEP_TRANSPOSE));
    x[i] = HOST(F32, values, 2);
    out[i] = test_shard(NAMED(names[i]), 0, 2);
  }
  x[KINDS] = HOST(F32, values + 2, 2);
  out[KINDS] = test_shard(NAMED(names[KINDS - 1]), 2, 2);
  uint8_t transposed[4] = {0};
  ASSERT_OK(BATCH(OP(WRITE, .x = {x, KINDS + 1}, .out = {out, KINDS + 1}),
                  OP(READ, .x = LIST(NAMED(names[KINDS - 1])),
                     .transposed = LIST(HOST(E4M3FN, transposed, 2, 2)))));
  ck_assert_mem_eq(transposed, "\x7E\x7E\x38\x40", 4);
}
END_TEST

START_TEST(a_report_is_bounded_and_every_describe_is_checked) {
  enum { MOST = 4097 };
  static fp8d_tensor names[MOST + 1];
  for (int i = 0; i <= MOST; i++) names[i] = NAMED("w");
  ASSERT_OK(RUN(CREATE, .out = LIST(NEW(U8, "w", 1))));
  ASSERT_OK(BATCH(OP(DESCRIBE, .x = {names, MOST}), FP8D_OP(FP8D_OP_DESCRIBE)));
  ASSERT_FAILS(RUN(DESCRIBE, .x = {names, MOST + 1}), FP8D_LIMIT, "4096 repeated names");
  ASSERT_FAILS(BATCH(OP(DESCRIBE, .x = LIST(NAMED("v"))), FP8D_OP(FP8D_OP_DESCRIBE)),
               FP8D_NOT_FOUND, "'v'");
}
END_TEST

TEST_CASES(resident) {
  tcase_add_checked_fixture(cases, test_connect_embedded, test_disconnect);
  tcase_add_test(cases, a_new_tensor_is_zeros_with_a_scale_of_one);
  tcase_add_test(cases, a_write_rescales_the_tiles_that_it_touches);
  tcase_add_test(cases, codes_come_with_their_scales);
  tcase_add_test(cases, a_refused_batch_changes_no_name_and_no_byte);
  tcase_add_test(cases, a_refused_batch_changes_no_version);
  tcase_add_test(cases, a_cast_may_only_repeat_a_resident_tensor_s_settings);
  tcase_add_test(cases, bad_requests_name_their_cause);
  tcase_add_test(cases, a_write_checks_a_flag_that_it_does_not_need);
  tcase_add_test(cases, a_flag_inside_an_fp8_tensor_reaches_its_transpose);
  tcase_add_test(cases, status_shows_what_a_kept_transpose_costs);
  tcase_add_test(cases, defaults_come_from_the_environment);
  tcase_add_test(cases, a_conversion_takes_each_side_s_scaling);
  tcase_add_test(cases, adam_keeps_a_resident_weight_and_its_transpose_in_step);
  tcase_add_test(cases, shards_of_one_tensor_are_written_among_many_scalings);
  tcase_add_test(cases, a_report_is_bounded_and_every_describe_is_checked);
  tcase_add_test(cases, a_longer_list_takes_no_more_launches);
}
