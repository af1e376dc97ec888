/* Reading other tools' checkpoints: dequantize, compare and verify. */
#include <math.h>

#include "fixture.h"

#define W LAYER "fc.weight"
#define CODES(name)                                                                                \
  { name, "F8_E4M3", {256, 256}, CODE_OF_ONE }
#define CHANNELS(rest) COMPRESSED_CONFIG("\"strategy\":\"channel\"", rest)

static const struct {
  const char *config;
  spec scale;
  float last; /* what is stored as the last scale; it means 4, and the others 2 */
  int64_t scales;
} layouts[] = {
    {CHANNELS(""), {W "_scale", "BF16", {256, 1}, 2}, 4, 256},
    {CHANNELS(""), {W "_scale", "F32", {256}, 2}, 4, 256},
    {COMPRESSED_CONFIG("\"strategy\":\"tensor\"", ""), {W "_scale", "BF16", {1}, 2}, 4, 1},
    {COMPRESSED_CONFIG("\"strategy\":\"block\",\"block_structure\":\"64x128\"", ""),
     {W "_scale", "F32", {4, 2}, 2},
     4,
     8},
    {COMPRESSED_CONFIG("\"strategy\":\"group\",\"group_size\":32", ""),
     {W "_scale", "U8", {256, 8}, 128},
     129,
     2048},
    {FP8_CONFIG(BLOCKS), {W "_scale_inv", "F32", {2, 2}, 2, .shard = 1}, 4, 4},
    {FP8_CONFIG(BLOCKS ",\"scale_fmt\":\"ue8m0\""),
     {W "_scale_inv", "F8_E8M0", {2, 2}, 128},
     129,
     4},
    {FP8_CONFIG(",\"activation_scheme\":\"static\""), {W "_scale", "F32", {0}, 2}, 4, 1},
    {FP8_CONFIG(",\"weight_block_size\":null"), {W "_scale_inv", "F32", {1}, 2}, 4, 1},
    {"{\"text_config\":" FP8_CONFIG(BLOCKS) "}", {W "_scale_inv", "BF16", {2, 2}, 2}, 4, 4},
};

START_TEST(each_layout_is_verified_and_restored) {
  make_model("in", layouts[_i].config,
             SPECS(CODES(W), layouts[_i].scale, {LAYER "fc.input_scale", "F32", {1}}));
  poke("in", layouts[_i].scale.name, layouts[_i].scales - 1, layouts[_i].last);
  SUCCEEDS("verify", "in");
  SUCCEEDS("dequantize", "in", "out");
  ASSERT_TYPE("out", W, "BF16[256,256]");
  ck_assert(value_at("out", W, 0) == (layouts[_i].scales == 1 ? 4 : 2));
  ck_assert(value_at("out", W, 256 * 256 - 1) == 4);
  ASSERT_TYPE("out", layouts[_i].scale.name, "absent");
  ASSERT_TYPE("out", LAYER "fc.input_scale", "absent");
  ck_assert_ptr_null(strstr(json_at("out/config.json", ""), "quantization_config"));
  SUCCEEDS("compare", "in", "out", "--max-error", "0");
}
END_TEST

START_TEST(compare_sees_activation_scales_that_differ) {
  const char *config = FP8_CONFIG(",\"activation_scheme\":\"static\"");
  const spec scale = {W "_scale", "F32", {0}, 2};
  make_model("a", config, SPECS(CODES(W), scale, {LAYER "fc.input_scale", "F32", {1}, 2}));
  make_model("b", config, SPECS(CODES(W), scale, {LAYER "fc.input_scale", "BF16", {0}, 3}));
  SUCCEEDS("compare", "a", "a", "--max-error", "0");
  FAILS("input_scale: its relative RMS error 0.5 is past", "compare", "a", "b", "--max-error",
        "0.4");
}
END_TEST

START_TEST(a_stack_may_have_one_scale_for_each_expert) {
  static const char stack[] = LAYER "mlp.experts.down_proj",
                    scale[] = LAYER "mlp.experts.down_proj_scale_inv";
  make_model("in", FP8_CONFIG(""),
             SPECS({stack, "F8_E4M3", {2, 2, 8}, CODE_OF_ONE}, {scale, "F32", {2}, 2}));
  poke("in", scale, 1, 4);
  SUCCEEDS("dequantize", "in", "out");
  ck_assert(value_at("out", stack, 15) == 2 && value_at("out", stack, 16) == 4);
}
END_TEST

START_TEST(compare_works_across_layouts) {
  use_transport(_i);
  make_llama("in");
  SUCCEEDS("convert", "in", "mx", "--scheme", "mx");
  SUCCEEDS("convert", "in", "block", "--scheme", "block", "--json");
  const double reported = figure(printed_tensor(LAYER "mlp.up_proj.weight"), "relative_rms");
  SUCCEEDS("compare", "in", "block", "--json");
  const json_t *tensors = json_object_get(printed(), "tensors");
  ck_assert_double_eq_tol(
      figure(json_object_get(tensors, LAYER "mlp.up_proj.weight"), "relative_rms"), reported, 1e-7);
  SUCCEEDS("compare", "mx", "block", "--max-error", "0.06");

  make_model("one", LLAMA, SPECS({W, "BF16", {256, 256}}));
  SUCCEEDS("quantize", "one/model.safetensors", "block.safetensors", "--scaling", "block");
  SUCCEEDS("convert", "one", "one-block", "--scheme", "block");
  SUCCEEDS("compare", "block.safetensors", "one-block", "--max-error", "0");
  SUCCEEDS("verify", "block.safetensors");
}
END_TEST

#define SCALE                                                                                      \
  { W "_scale_inv", "F32", {2, 2}, 3 }
static const struct {
  const char *config;
  spec specs[6];
  const char *problem;
} broken[] = {
    {FP8_CONFIG(BLOCKS), {CODES(W)}, W ": it is FP8, but its scale is missing"},
    {FP8_CONFIG(BLOCKS),
     {CODES(W), SCALE, {"x.weight_scale_inv", "F32", {1}}},
     "x.weight_scale_inv: an orphan"},
    {FP8_CONFIG(BLOCKS),
     {CODES(W), {W "_scale_inv", "F32", {4, 1}, 1}},
     "shape [4,1], but 128x128 blocks need [2,2]"},
    {FP8_CONFIG(BLOCKS), {CODES(W), {W "_scale_inv", "I32", {2, 2}, 1}}, "scale has dtype i32"},
    {FP8_CONFIG(BLOCKS), {CODES(W), {W "_scale_inv", "F32", {2, 2}, NAN}}, "a scale is NaN or Inf"},
    {FP8_CONFIG(BLOCKS), {CODES(W), {W "_scale_inv", "BF16", {2, 2}, -1}}, "zero or negative"},
    {FP8_CONFIG(BLOCKS),
     {CODES(W), {W "_scale_inv", "F8_E8M0", {2, 2}, 255}},
     "a scale is NaN or Inf"},
    {FP8_CONFIG(BLOCKS), {{W, "F8_E4M3", {256, 256}, 0xFF}, SCALE}, W ": it holds NaN codes"},
    {FP8_CONFIG(BLOCKS),
     {CODES(W), SCALE, {"norm.weight", "F32", {4}, INFINITY}},
     "norm.weight: it holds NaN or Inf"},
    {FP8_CONFIG(BLOCKS ",\"scale_fmt\":\"ue8m0\""), {CODES(W), SCALE}, "not a power of two"},
    {FP8_CONFIG(BLOCKS ",\"activation_scheme\":\"static\""),
     {CODES(W), SCALE},
     "input_scale is missing"},
    {FP8_CONFIG(BLOCKS ",\"modules_to_not_convert\":[\"model.layers.0\"]"),
     {CODES(W), SCALE},
     "fc.weight: it is FP8, but the skip list's entry \"model.layers.0\" matches it"},
    {CHANNELS(",\"ignore\":[\"re:.*\\\\d+\\\\.fc$\"]"),
     {CODES(W), {W "_scale", "F32", {256, 1}, 1}},
     "matches it"},
    {CHANNELS(""),
     {CODES(W), {W "_scale_inv", "F32", {256, 1}, 1}},
     "loaders look for " W "_scale"},
    {CHANNELS(""),
     {{"lm_head.weight", "BF16", {4, 4}}},
     "lm_head.weight: it is bf16, but its module is not in the skip list"},
    {FP8_CONFIG(",\"ignored_layers\":[\"a.k_proj\"]"),
     {CODES("a.q_proj.weight"),
      {"a.q_proj.weight_scale", "F32", {1}, 1},
      {"a.k_proj.weight", "BF16", {4, 4}}},
     "loaders fuse them"},
    {LLAMA, {CODES(W), {W "_scale", "F32", {1}, 1}}, "config.json has no quantization_config"},
};

START_TEST(verify_finds_each_problem_and_no_other) {
  use_transport(_i);
  for (size_t i = 0; i < sizeof broken / sizeof *broken; i++) {
    make_model("in", broken[i].config, broken[i].specs);
    FAILS("in has 1 problem\n", "verify", "in");
    ASSERT_CONTAINS(fp8.out, broken[i].problem);
  }
  FAILS("1 problem", "verify", "in", "--json");
  ck_assert(json_is_false(json_object_get(printed(), "ok")));
  ck_assert_uint_eq(json_array_size(json_object_get(printed(), "problems")), 1);
}
END_TEST

START_TEST(verify_only_warns_of_entries_that_do_no_harm) {
  make_model("in", FP8_CONFIG(BLOCKS ",\"modules_to_not_convert\":[\"mlp.gate\",\"visual\"]"),
             SPECS(CODES(LAYER "mlp.gate_proj.weight"),
                   {LAYER "mlp.gate_proj.weight_scale_inv", "F32", {2, 2}, 1}));
  SUCCEEDS("verify", "in");
  ASSERT_CONTAINS(fp8.err, "old versions of transformers skip it, for the entry \"mlp.gate\"");
  ASSERT_CONTAINS(fp8.err, "visual: in the skip list, but it matches no tensor");
}
END_TEST

START_TEST(verify_holds_the_index_against_the_shards) {
  make_model("in", FP8_CONFIG(""),
             SPECS({"a", "F32", {1}}, {"b", "F32", {1}}, {"c", "F32", {1}, .shard = 1}));
  write_text(
      "in/model.safetensors.index.json",
      "{\"weight_map\":{\"c\":\"model-00001-of-00002.safetensors\",\"a\":\"model-00001-of-00002."
      "safetensors\",\"d\":\"model-00002-of-00002.safetensors\",\"e\":\"gone.safetensors\"}}");
  FAILS("4 problems", "verify", "in");
  ASSERT_CONTAINS(fp8.out, "in/gone.safetensors is missing");
  ASSERT_CONTAINS(fp8.out, "b: found in model-00001-of-00002.safetensors, but not in the index");
  ASSERT_CONTAINS(fp8.out, "c: found in model-00002-of-00002.safetensors, but the index says");
  ASSERT_CONTAINS(fp8.out, "d: the index places it in");
}
END_TEST

START_TEST(dequantize_tells_of_overflow_and_of_nan) {
  make_model("in", CHANNELS(""), SPECS(CODES(W), {W "_scale", "F32", {256, 1}, 2}));
  poke("in", W "_scale", 3, 1e5F);
  SUCCEEDS("dequantize", "in", "half", "--dtype", "f16");
  ASSERT_CONTAINS(fp8.out, "256 values overflowed to Inf");
  ASSERT_CONTAINS(fp8.err, "became Inf in tensor '" W "'");
  poke("in", W "_scale", 3, NAN);
  SUCCEEDS("dequantize", "in", "out", "--json");
  ASSERT_CONTAINS(fp8.out, "\"overflow\": true, \"overflowed\": 0");
  ASSERT_CONTAINS(fp8.err, "Inf or NaN in tensor '" W "'");
}
END_TEST

START_TEST(nan_in_a_widened_layer_fails_a_conversion) {
  make_model("in", LLAMA,
             SPECS({W, "BF16", {4, 4}}, {"lm_head.weight", "F8_E4M3", {4, 4}, 0x7F},
                   {"lm_head.weight_scale", "F32", {1}, 1}));
  FAILS("lm_head.weight: it holds NaN or Inf", "convert", "in", "out");
  ASSERT_NO_OUTPUT();
  make_model("huge", LLAMA,
             SPECS({W, "BF16", {4, 4}}, {"lm_head.weight", "F8_E4M3", {4, 4}, 0x7E},
                   {"lm_head.weight_scale", "F32", {1}, 1e38F}));
  FAILS("lm_head.weight: its values overflow to Inf", "convert", "huge", "out");
}
END_TEST

START_TEST(norm_and_inspect_take_a_model) {
  make_model("in", layouts[3].config, SPECS(CODES(W), layouts[3].scale));
  SUCCEEDS("norm", "in", "--json");
  ck_assert(figure(printed(), "norm") == 512);
  ck_assert_int_eq(TEST_RUN(&fp8, "fp8", "inspect", "in"), 0);
  ASSERT_CONTAINS(fp8.out, "quant_method = compressed-tensors");
  ASSERT_CONTAINS(fp8.out, "KiB  64x128\n");
}
END_TEST

TEST_CASES(layouts) {
  tcase_add_loop_test(cases, each_layout_is_verified_and_restored, 0,
                      sizeof layouts / sizeof *layouts);
  tcase_add_test(cases, compare_sees_activation_scales_that_differ);
  tcase_add_test(cases, a_stack_may_have_one_scale_for_each_expert);
  tcase_add_loop_test(cases, compare_works_across_layouts, 0, 2);
  tcase_add_loop_test(cases, verify_finds_each_problem_and_no_other, 0, 2);
  tcase_add_test(cases, verify_only_warns_of_entries_that_do_no_harm);
  tcase_add_test(cases, verify_holds_the_index_against_the_shards);
  tcase_add_test(cases, dequantize_tells_of_overflow_and_of_nan);
  tcase_add_test(cases, nan_in_a_widened_layer_fails_a_conversion);
  tcase_add_test(cases, norm_and_inspect_take_a_model);
}
