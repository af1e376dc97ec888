/* What each command gives, mostly on the worked values of docs/numerics.md. */
#include <math.h>
#include <stdlib.h>

#include "tests/cli/run.h"

#define VECTOR(name, ...)                                                                          \
  {                                                                                                \
    name, FP8D_F32, 1, {sizeof((float[]){__VA_ARGS__}) / sizeof(float)}, (float[]) { __VA_ARGS__ } \
  }

static float first_float(const char *path, const char *name, const char *description) {
  return *(float *)test_expect(path, name, description);
}

START_TEST(quantize_saturates_unless_told_not_to) {
  TEST_SAVE("in", VECTOR("w", 448, 464, 465, -1000, INFINITY, NAN, 1.0625F, 1e-9F));
  const json_t *report = FP8_JSON("quantize in out --scale 1 --json");
  ck_assert_mem_eq(test_expect("out", "w", "e4m3fn[8]"), "\x7E\x7E\x7E\xFE\x7E\x7F\x38\0", 8);
  ck_assert(json_is_true(json_object_get(report, "overflow")));
  ck_assert(json_number_at(report, "clipped") == 2 && json_number_at(report, "flushed") == 1);
  ck_assert(json_number_at(report, "tensors/w/max_error") == 552);
  ck_assert_str_eq(fp8.err, "fp8: warning: Inf or NaN in tensor 'w'\n");
  FP8("quantize in out --scale=1 --no-saturate");
  ck_assert_mem_eq(test_expect("out", "w", "e4m3fn[8]"), "\x7E\x7E\x7F\x7F\x7F\x7F\x38\0", 8);
  FP8_FAILS(1, "in: w: it holds NaN or Inf", "quantize in strict --require-finite");
}
END_TEST

START_TEST(quantize_takes_the_rules_for_scales) {
  TEST_SAVE("in", VECTOR("three", 3), VECTOR("large", 957));
  FP8("quantize in out --pow2");
  ck_assert(first_float("out", "three_scale_inv", "f32[]") == 1.0F / 128);
  for (int floor_rule = 0; floor_rule < 2; floor_rule++) {
    FP8("quantize in out --scaling mx %s", floor_rule ? "--mx-floor" : "");
    ck_assert_int_eq(*(uint8_t *)test_expect("out", "large_scale_inv", "e8m0[1,1]"),
                     129 - floor_rule);
    FP8("dequantize out back");
    ck_assert(first_float("back", "large", "f32[1]") == (floor_rule ? 896 : 960));
  }
}
END_TEST

START_TEST(a_round_trip_restores_dtypes_and_metadata) {
  test_raw_safetensors("in",
                       "{'__metadata__':{'note':'kept'},"
                       "'bytes':{'dtype':'U8','shape':[3],'data_offsets':[0,3]},"
                       "'f':{'dtype':'F32','shape':[1,1,1,1,1,1,1,1,1,1],'data_offsets':[3,7]},"
                       "'h\\u0000':{'dtype':'F16','shape':[],'data_offsets':[7,9]},"
                       "'none':{'dtype':'BF16','shape':[2,0],'data_offsets':[9,9]}} ",
                       "abc\0\0\xE0\x40\0\xC7", 9);
  ASSERT_CONTAINS(FP8("quantize in out --scaling row"),
                  "3 tensors to e4m3fn with row scaling, copied 1");
  ck_assert(first_float("out", "f_scale_inv", "f32[1,1,1,1,1,1,1,1,1,1]") == 1.0F / 64);
  ck_assert(first_float("out", "none_scale_inv", "f32[2,1]") == 1);
  const file_reader *out = test_open("out");
  ck_assert_int_eq(test_entry(out, "f_scale_inv")->offset % 4, 0);
  ck_assert_str_eq(file_meta(out, "fp8d.version"), "1");
  ck_assert_str_eq(file_meta(out, "fp8d.scaling"), "row");

  FP8("dequantize out back");
  ck_assert_mem_eq(test_expect("back", "h\xC0\x80", "f16[]"), "\0\xC7", 2);
  ck_assert_mem_eq(test_expect("back", "bytes", "u8[3]"), "abc", 3);
  test_expect("back", "none", "bf16[2,0]");
  ck_assert_str_eq(file_meta(test_open("back"), "note"), "kept");
  ck_assert_uint_eq(json_object_size(test_open("back")->metadata), 2);
  ASSERT_CONTAINS(FP8("compare in back --max-error 0"), "4 tensors: no value differs");
  FP8("dequantize out back --dtype bf16");
  test_expect("back", "h\xC0\x80", "bf16[]");
}
END_TEST

START_TEST(zero_and_ragged_tiles_get_sound_scales) {
  float *lone = test_zeros(576 * 256 * 4);
  float *experts = test_zeros(2 * 64 * 128 * 4);
  lone[300] = 1;
  for (int i = 0; i < 2 * 64 * 128; i++) experts[i] = i < 64 * 128 ? 7 : 7000;
  TEST_SAVE("in", {"square", FP8D_F32, 2, {256, 256}, lone},
            {"tall", FP8D_F32, 2, {576, 256}, lone}, {"one", FP8D_F32, 2, {1, 1}, experts},
            {"experts", FP8D_F32, 3, {2, 64, 128}, experts});
  FP8("quantize in out --scaling block");
  ck_assert_mem_eq(test_expect("out", "square_scale_inv", "f32[2,2]"),
                   ((float[]){1.0F / 448, 1, 1, 1}), 16);
  test_expect("out", "tall_scale_inv", "f32[5,2]");
  test_expect("out", "one_scale_inv", "f32[1,1]");
  const float *scales = test_expect("out", "experts_scale_inv", "f32[2,1,1]");
  ck_assert_float_eq_tol(scales[1] / scales[0], 1000, 1e-3);
  FP8("dequantize out back");
  ck_assert_mem_eq(test_expect("back", "tall", "f32[576,256]"), lone, 576 * 256 * 4);
  FP8("quantize in out --scaling row");
  ck_assert(first_float("out", "square_scale_inv", "f32[256,1]") == 1);
  FP8("compare in out --max-error 1e-6");
}
END_TEST

START_TEST(requantize_is_dequantize_then_quantize) {
  FP8("sample x.npy");
  FP8("quantize x.npy a.npy --format e5m2 --scaling block");
  FP8("quantize a.npy direct.npy --requantize --format e4m3fnuz --scaling mx");
  FP8("dequantize a.npy wide.npy");
  FP8("quantize wide.npy stepwise.npy --format e4m3fnuz --scaling mx");
  expect_same_files("direct.npy", "stepwise.npy");
  expect_same_files("direct_scale_inv.npy", "stepwise_scale_inv.npy");
  test_expect("direct.npy", "direct_scale_inv", "e8m0[1024,12]");
}
END_TEST

START_TEST(defaults_come_from_the_environment) {
  TEST_SAVE("in", VECTOR("w", 1));
  TEST_SAVE("foreign", {"w", FP8D_E4M3FN, 2, {2, 1}, "\x38\x38"}, VECTOR("w_scale", 2, 4));
  setenv("FP8D_DEFAULT_FORMAT", "e5m2", 1);
  setenv("FP8D_DEFAULT_DTYPE", "f16", 1);
  FP8("quantize in out");
  test_expect("out", "w", "e5m2[1]");
  FP8("dequantize foreign out");
  ck_assert_mem_eq(test_expect("out", "w", "f16[2,1]"), "\0\x40\0\x44", 4);
}
END_TEST

START_TEST(norm_measures_floats_and_fp8) {
  TEST_SAVE("in", VECTOR("a", 3, -4), {"b", FP8D_F16, 1, {0}, ""}, {"count", FP8D_I8, 1, {1}, "x"},
            {"c", FP8D_E4M3FN, 1, {1}, "\x38"}, VECTOR("c_scale_inv", 12));
  ck_assert_str_eq(FP8("norm in --json"), "{\"norm\": 13.0, \"tensors\": {\"a\": 5.0, \"b\": 0.0, "
                                          "\"c\": 12.0}, \"overflow\": false}\n");
  ck_assert_str_eq(FP8("norm in --unscale 0.5"),
                   "tensor  norm\na        2.5\nb          0\nc          6\ntotal    6.5\n");
  ck_assert(json_number_at(FP8_JSON("norm in --amax --json"), "tensors/a") == 4);
  ck_assert(json_number_at(FP8_JSON("norm in --mean --json"), "mean") == (float)(11.0 / 3));
  ASSERT_CONTAINS(fp8.out, "\"b\": \"nan\"");
}
END_TEST

START_TEST(norm_reports_overflow) {
  TEST_SAVE("in", VECTOR("w", 1e20F, 1, 1));
  ck_assert(json_number_at(FP8_JSON("norm in --json"), "norm") == 1e20F);
  ASSERT_CONTAINS(fp8.out, "\"overflow\": false");
  ASSERT_CONTAINS(FP8("norm in --json --unscale 1e20"), "\"inf\"}, \"overflow\": true");
  TEST_SAVE("in", VECTOR("w", 3e38F, 3e38F));
  ASSERT_CONTAINS(FP8("norm in --json"), "\"inf\"}, \"overflow\": true");
  TEST_SAVE("in", VECTOR("a", 1), VECTOR("w", 2, NAN));
  ASSERT_CONTAINS(FP8("norm in --json"), "\"a\": 1.0, \"w\": \"nan\"}, \"overflow\": true");
  ASSERT_CONTAINS(FP8("norm in --amax"), "a          1\nw          2  overflow\n");
}
END_TEST

START_TEST(scale_multiplies_casts_and_clips) {
  TEST_SAVE("in", VECTOR("a", 3, 4), VECTOR("b", 12), {"count", FP8D_I8, 1, {1}, "x"});
  FP8("scale in out --factor -0.5 --dtype bf16");
  ck_assert_mem_eq(test_expect("out", "a", "bf16[2]"), "\xC0\xBF\0\xC0", 4);
  ck_assert_mem_eq(test_expect("out", "count", "i8[1]"), "x", 1);
  FP8("scale in out --max-norm 6.5");
  ck_assert_float_eq_tol(first_float("out", "b", "f32[1]"), 6, 1e-5);
  ck_assert(json_number_at(FP8_JSON("scale in out --max-norm 14 --json"), "factor") == 1);
}
END_TEST

START_TEST(scales_that_could_be_misread_are_refused) {
  TEST_SAVE("square", {"w", FP8D_E4M3FN, 2, {2, 2}, "8888"}, VECTOR("w_scale", 1, 2));
  FP8_FAILS(1, "by row or by column", "dequantize square out");
  FP8("dequantize square out --input-scaling row");
  ck_assert(((float *)test_expect("out", "w", "f32[2,2]"))[2] == 2);
  FP8("dequantize square out --input-scaling column");
  ck_assert(((float *)test_expect("out", "w", "f32[2,2]"))[2] == 1);
  TEST_SAVE("stack", {"w", FP8D_E4M3FN, 3, {2, 2, 2}, "88888888"},
            {"w_scale", FP8D_F32, 2, {2, 2}, (float[]){1, 2, 3, 4}});
  FP8_FAILS(1, "by row or by column", "dequantize stack out");
  FP8("dequantize stack out --input-scaling column");
  const float *values = test_expect("out", "w", "f32[2,2,2]");
  const float by_column[] = {1, 2, 1, 2, 3, 4, 3, 4};
  for (int i = 0; i < 8; i++) ck_assert(values[i] == by_column[i]);
  TEST_SAVE("flat", {"w", FP8D_E4M3FN, 2, {256, 4}, test_zeros(1024)}, VECTOR("w_scale", 1, 2));
  FP8_FAILS(1, "fits no scaling", "dequantize flat out");
  TEST_SAVE("comfy", {"m.weight", FP8D_E4M3FN, 2, {2, 2}, "8888"}, VECTOR("m.scale_weight", 2));
  FP8_FAILS(1, "m.weight is already FP8", "quantize comfy again");
}
END_TEST

START_TEST(compare_measures_and_judges) {
  TEST_SAVE("a", VECTOR("same", NAN, 1), VECTOR("w", 3, 4), {"n", FP8D_U8, 1, {2}, "xy"});
  TEST_SAVE("b", VECTOR("same", NAN, 1), VECTOR("w", 3, 4.5F), {"n", FP8D_U8, 1, {2}, "xy"});
  const json_t *report = FP8_JSON("compare a b --json --max-error 0.11");
  ck_assert_double_eq_tol(json_number_at(report, "tensors/w/snr_db"), 20, 1e-9);
  ck_assert(json_number_at(report, "tensors/w/differing") == 1);
  ck_assert(json_number_at(report, "tensors/same/differing") == 0);
  ck_assert(json_is_false(json_object_get(report, "identical")));
  ASSERT_CONTAINS(FP8("compare a a --json"), "\"snr_db\": \"inf\"");
  FP8_FAILS(1, "w: its relative RMS error 0.1 is past", "compare a b --max-error 0.09");
  TEST_SAVE("b", VECTOR("same", 0, 1), VECTOR("w", 3, 4), {"n", FP8D_U8, 1, {2}, "xy"});
  FP8_FAILS(1, "same: it differs in Inf, NaN", "compare a b --max-error 1");
  TEST_SAVE("b", VECTOR("same", NAN, 1), VECTOR("w", 3, 4), {"n", FP8D_U8, 1, {2}, "xz"});
  FP8_FAILS(1, "n: it differs", "compare a b --max-error 1");
  TEST_SAVE("b", VECTOR("same", 1), VECTOR("extra", 1), VECTOR("n", 1, 2));
  FP8_FAILS(1, "4 tensors could not be compared: same has shape [2] in A, but [1]", "compare a b");
  ASSERT_CONTAINS(fp8.out, "extra         is only in B\n");
  ck_assert_ptr_null(strstr(fp8.out, "no value differs"));
  TEST_SAVE("b", {"w", FP8D_E5M2, 1, {2}, "xy"});
  FP8_FAILS(1, "b: w: it is FP8, but its scale is missing", "compare a b");
}
END_TEST

START_TEST(compare_measures_fp8_with_and_without_scales) {
  /* The codes of 3 and 4, and of 3 and 4.5. */
  TEST_SAVE("a", {"w", FP8D_E4M3FN, 1, {2}, "\x44\x48"});
  TEST_SAVE("b", {"w", FP8D_E4M3FN, 1, {2}, "\x44\x49"});
  const json_t *report = FP8_JSON("compare a b --json --max-error 0.11");
  ck_assert_double_eq_tol(json_number_at(report, "snr_db"), 20, 1e-9);
  ck_assert(json_number_at(report, "max_error") == 0.5);
  FP8_FAILS(1, "w: its relative RMS error 0.1 is past", "compare a b --max-error 0.09");

  TEST_SAVE("a", {"w", FP8D_E4M3FN, 1, {2}, "\x44\x48"}, VECTOR("w_scale_inv", 2));
  TEST_SAVE("b", {"w", FP8D_E4M3FN, 1, {2}, "\x44\x48"}, VECTOR("w_scale_inv", 3));
  FP8_FAILS(1, "w: its relative RMS error 0.5 is past", "compare a b --max-error 0.4");
}
END_TEST

static const struct {
  fp8d_dtype dtype;
  const void *a, *b;
} unmeasurable[] = {{FP8D_I32, (const int32_t[]){1000, 1}, (const int32_t[]){1000, 2}},
                    {FP8D_BOOL, "\1\1", "\1\0"},
                    {FP8D_F64, (const double[]){1, 2}, (const double[]){1, 3}},
                    {FP8D_E8M0, "\x7F\x7F", "\x7F\x80"},
                    {FP8D_E4M3FN, "\x38\x38", "\x38\x7F"},
                    {FP8D_E5M2, "\x3C\x7C", "\x3C\xFC"},
                    {FP8D_F32, (const float[]){1, NAN}, (const float[]){1, 2}},
                    {FP8D_F32, (const float[]){1, 2}, (const float[]){1.5F, INFINITY}}};

START_TEST(compare_counts_a_difference_of_no_size_as_infinite) {
  TEST_SAVE("a", VECTOR("same", 1), {"w", unmeasurable[_i].dtype, 1, {2}, unmeasurable[_i].a});
  TEST_SAVE("b", VECTOR("same", 1), {"w", unmeasurable[_i].dtype, 1, {2}, unmeasurable[_i].b});
  ASSERT_CONTAINS(FP8("compare a b"), "1 differs; relative RMS inf%, SNR -inf dB");
  const json_t *total = FP8_JSON("compare a b --json");
  const json_t *reports[] = {total, json_object_get(json_object_get(total, "tensors"), "w")};
  for (int i = 0; i < 2; i++) {
    ck_assert_str_eq(json_string_value(json_object_get(reports[i], "relative_rms")), "inf");
    ck_assert_str_eq(json_string_value(json_object_get(reports[i], "snr_db")), "-inf");
    ck_assert_str_eq(json_string_value(json_object_get(reports[i], "max_error")), "inf");
  }
  FP8_FAILS(1, "w: it differs", "compare a b --max-error 1e30");
  ASSERT_CONTAINS(FP8("compare b b --max-error 0"), "no value differs");
}
END_TEST

START_TEST(compare_reports_no_perfect_total_beside_a_missing_tensor) {
  TEST_SAVE("a", VECTOR("same", 1), VECTOR("w", 1));
  TEST_SAVE("b", VECTOR("same", 1));
  FP8_FAILS(1, "w is only in A", "compare a b --json");
  ASSERT_CONTAINS(fp8.out, "{\"relative_rms\": \"inf\", \"snr_db\": \"-inf\"");
}
END_TEST

START_TEST(inspect_aligns_and_escapes_names) {
  TEST_SAVE("in", {"权重", FP8D_E5M2, 2, {2, 1}, "ab"}, VECTOR("权重_scale_inv", 1),
            {"\033[2J", FP8D_E4M3FN, 0, {0}, "a"});
  ck_assert_str_eq(FP8("inspect in"), "in: safetensors, 3 tensors, 4 elements, 7 B\n"
                                      "  format = pt\n\n"
                                      "tensor          dtype   shape  size  scaling\n"
                                      "\\x1B[2J         e4m3fn  []      1 B  missing\n"
                                      "权重            e5m2    [2,1]   2 B  tensor\n"
                                      "权重_scale_inv  f32     [1]     4 B\n");
  ck_assert(json_number_at(FP8_JSON("inspect in --json"), "tensors/权重/bytes") == 2);
}
END_TEST

START_TEST(a_sample_follows_its_seed_and_quantizes_like_real_weights) {
  FP8("sample a");
  FP8("sample b --seed 1");
  ck_assert_double_gt(json_number_at(FP8_JSON("compare a b --json"), "relative_rms"), 0.5);
  FP8_FAILS(1, "b: it exists", "sample b");
  FP8("sample b --force");
  expect_same_files("a", "b");
  const double error = json_number_at(FP8_JSON("quantize a q --json"), "relative_rms");
  ck_assert_double_eq_tol(error, 0.026, 0.002);
  ck_assert_double_eq_tol(json_number_at(FP8_JSON("compare a q --json"), "relative_rms"), error,
                          1e-7);
  ck_assert_str_eq(FP8("quantize a q --quiet"), "");
}
END_TEST

START_TEST(scale_tells_of_overflow) {
  TEST_SAVE("in", VECTOR("fits", 65504), VECTOR("w", 1, 65520, -1e6F, 3e38F));
  ASSERT_CONTAINS(FP8("scale in out --dtype f16"), "3 values overflowed to Inf");
  ck_assert_str_eq(fp8.err, "fp8: warning: values past the range of the output's dtype became Inf "
                            "in tensor 'w'\n");
  ASSERT_CONTAINS(FP8("scale in out --factor 2 --json"), "\"overflow\": true, \"overflowed\": 1");
  ASSERT_CONTAINS(FP8("scale in out --dtype bf16 --json"),
                  "\"overflow\": false, \"overflowed\": 0");
  ck_assert_str_eq(fp8.err, "");

  float *long_one = test_zeros(1000 * 4);
  long_one[0] = long_one[500] = long_one[999] = 1e5F;
  long_one[1] = INFINITY;
  long_one[998] = NAN;
  TEST_SAVE("in", {"w", FP8D_F32, 1, {1000}, long_one});
  ck_assert(json_number_at(FP8_JSON("scale in out --dtype f16 --json"), "overflowed") == 3);
  ASSERT_CONTAINS(fp8.err, "Inf or NaN in tensor 'w'");
}
END_TEST

START_TEST(dequantize_tells_of_overflow_and_of_nan) {
  static const struct {
    fp8d_dtype format;
    const char *codes; /* the largest value, a small one and NaN */
  } formats[] = {{FP8D_E4M3FN, "\x7E\x01\xFF"},
                 {FP8D_E5M2, "\x7B\x01\xFD"},
                 {FP8D_E4M3FNUZ, "\xFF\x01\x80"},
                 {FP8D_E5M2FNUZ, "\x7F\x01\x80"}};
  const fp8d_dtype format = formats[_i].format;
  TEST_SAVE("in", {"w", format, 1, {2}, formats[_i].codes}, VECTOR("w_scale_inv", 1000));
  ASSERT_CONTAINS(FP8("dequantize in out --dtype f16"), "1 value overflowed to Inf");
  ck_assert_ptr_null(strstr(fp8.err, "NaN"));
  ASSERT_CONTAINS(FP8("dequantize in out --json"), "\"overflow\": false");
  TEST_SAVE("in", {"w", format, 1, {3}, formats[_i].codes}, VECTOR("w_scale_inv", 1000));
  ck_assert(json_number_at(FP8_JSON("dequantize in out --dtype f16 --json"),
                           "tensors/w/overflowed") == 1);
  ASSERT_CONTAINS(fp8.err, "Inf or NaN in tensor 'w'");
  TEST_SAVE("in", {"w", format, 1, {2}, formats[_i].codes}, VECTOR("w_scale_inv", NAN));
  ASSERT_CONTAINS(FP8("dequantize in out --json"), "\"overflow\": true, \"overflowed\": 0");
}
END_TEST

START_TEST(scales_are_read_in_the_shapes_that_tools_write) {
  static const struct {
    int32_t rank;
    int64_t shape[3];
    float values[6];
  } layouts[] = {{3, {1, 1, 1}, {2, 2, 2, 2, 2, 2}},
                 {1, {2}, {2, 2, 2, 4, 4, 4}},
                 {3, {2, 1, 1}, {2, 2, 2, 4, 4, 4}},
                 {2, {2, 3}, {2, 4, 8, 16, 32, 64}}};
  const int64_t *shape = layouts[_i].shape;
  TEST_SAVE("in", {"w", FP8D_E4M3FN, 3, {2, 3, 1}, "888888"},
            {"w_scale",
             FP8D_F32,
             layouts[_i].rank,
             {shape[0], shape[1], shape[2]},
             (float[]){2, 4, 8, 16, 32, 64}});
  FP8("dequantize in out");
  ck_assert_mem_eq(test_expect("out", "w", "f32[2,3,1]"), layouts[_i].values, 24);
}
END_TEST

START_TEST(f64_is_not_passed_over_in_silence) {
  TEST_SAVE("in", VECTOR("layer.10", 3), VECTOR("layer.9", 4),
            {"wide", FP8D_F64, 0, {0}, &(double){12}});
  FP8("quantize in out");
  ASSERT_CONTAINS(fp8.err, "1 f64 tensor copied, first 'wide'");
  FP8("scale in out --factor 2");
  ASSERT_CONTAINS(fp8.err, "1 f64 tensor copied");
  ck_assert_str_eq(FP8("norm in"),
                   "tensor    norm\nlayer.9      4\nlayer.10     3\ntotal        5\n");
  ASSERT_CONTAINS(fp8.err, "1 f64 tensor left out");
}
END_TEST

TEST_CASES(commands) {
  tcase_add_test(cases, quantize_saturates_unless_told_not_to);
  tcase_add_test(cases, quantize_takes_the_rules_for_scales);
  tcase_add_test(cases, a_round_trip_restores_dtypes_and_metadata);
  tcase_add_test(cases, zero_and_ragged_tiles_get_sound_scales);
  tcase_add_test(cases, requantize_is_dequantize_then_quantize);
  tcase_add_test(cases, defaults_come_from_the_environment);
  tcase_add_test(cases, norm_measures_floats_and_fp8);
  tcase_add_test(cases, norm_reports_overflow);
  tcase_add_test(cases, scale_multiplies_casts_and_clips);
  tcase_add_test(cases, scales_that_could_be_misread_are_refused);
  tcase_add_test(cases, compare_measures_and_judges);
  tcase_add_test(cases, compare_measures_fp8_with_and_without_scales);
  tcase_add_loop_test(cases, compare_counts_a_difference_of_no_size_as_infinite, 0,
                      sizeof unmeasurable / sizeof *unmeasurable);
  tcase_add_test(cases, compare_reports_no_perfect_total_beside_a_missing_tensor);
  tcase_add_test(cases, inspect_aligns_and_escapes_names);
  tcase_add_test(cases, a_sample_follows_its_seed_and_quantizes_like_real_weights);
  tcase_add_test(cases, scale_tells_of_overflow);
  tcase_add_loop_test(cases, dequantize_tells_of_overflow_and_of_nan, 0, 4);
  tcase_add_loop_test(cases, scales_are_read_in_the_shapes_that_tools_write, 0, 4);
  tcase_add_test(cases, f64_is_not_passed_over_in_silence);
}
