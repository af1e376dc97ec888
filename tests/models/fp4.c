/* FP4 checkpoints: four layouts that are read, and the two that convert writes. */
#include "fixture.h"

#define M LAYER "self_attn.o_proj"
#define W M ".weight"
#define Q LAYER "self_attn.q_proj.weight"
#define K LAYER "self_attn.k_proj.weight"
#define EXPERTS LAYER "mlp.experts."
#define SECTION(text) "{\"model_type\":\"llama\",\"quantization_config\":{" text "}}"
#define COMPRESSED(preset)                                                                         \
  SECTION("\"quant_method\":\"compressed-tensors\",\"quantization_status\":\"compressed\","        \
          "\"config_groups\":{\"" preset "\":[\"Linear\"]}")

/* The byte of the codes for 6 and -1, and the e4m3fn for 2. */
enum { PAIR = 0xA7, NV_TWO = 0x40 };

/* In each, the scales multiply to 1/2. */
static const struct {
  const char *config;
  spec tensors[5];
} layouts[] = {
    {COMPRESSED("NVFP4A16"),
     {{W "_packed", "U8", {4, 16}, PAIR},
      {W "_scale", "F8_E4M3", {4, 2}, NV_TWO},
      {W "_global_scale", "F32", {1}, 4}}},
    {COMPRESSED("MXFP4A16"), {{W "_packed", "U8", {4, 16}, PAIR}, {W "_scale", "U8", {4, 1}, 126}}},
    {SECTION("\"quant_method\":\"modelopt\",\"quant_algo\":\"NVFP4\",\"group_size\":16"),
     {{W, "U8", {4, 16}, PAIR},
      {W "_scale", "F8_E4M3", {4, 2}, NV_TWO},
      {W "_scale_2", "F32", {0}, 0.25F},
      {M ".input_scale", "F32", {0}, 3}}},
};

START_TEST(each_layout_is_read_and_written_again) {
  make_model("in", layouts[_i].config, layouts[_i].tensors);
  SUCCEEDS("verify", "in");
  ASSERT_CONTAINS(fp8.out, "1 FP4 weight");
  SUCCEEDS("dequantize", "in", "plain");
  ASSERT_TYPE("plain", W, "BF16[4,32]");
  ASSERT_TYPE("plain", W "_scale", "absent");
  ck_assert(value_at("plain", W, 126) == 3 && value_at("plain", W, 127) == -0.5F);
  SUCCEEDS("convert", "plain", "again", "--like", "in");
  SUCCEEDS("verify", "again");
  SUCCEEDS("compare", "in", "again", "--max-error", "1e-6");
  for (const spec *s = layouts[_i].tensors; s->name; s++) {
    char type[64];
    snprintf(type, sizeof type, "%s", type_of("in", s->name));
    ASSERT_TYPE("again", s->name, type);
  }
  SUCCEEDS("convert", "in", "fp8");
  SUCCEEDS("compare", "plain", "fp8", "--max-error", "0.01");
}
END_TEST

START_TEST(gpt_oss_is_transposed_on_the_way) {
  make_model("in",
             "{\"model_type\":\"gpt_oss\",\"quantization_config\":{\"quant_method\":\"mxfp4\"}}",
             SPECS({EXPERTS "down_proj_blocks", "U8", {2, 3, 2, 16}, PAIR},
                   {EXPERTS "down_proj_scales", "U8", {2, 3, 2}, 127}));
  poke("in", EXPERTS "down_proj_scales", 9, 129); /* expert 1, row 1, the second tile */
  SUCCEEDS("verify", "in");
  SUCCEEDS("dequantize", "in", "plain");
  ASSERT_TYPE("plain", EXPERTS "down_proj", "BF16[2,64,3]");
  float *values = read_values("plain", EXPERTS "down_proj", 192 + 32 * 3, 6);
  for (int i = 0; i < 6; i++) ck_assert(values[i] == ((const float[]){6, 24, 6, -1, -4, -1})[i]);
  free(values);
  SUCCEEDS("compare", "plain", "in", "--max-error", "0");
  SUCCEEDS("convert", "plain", "again", "--like", "in");
  SUCCEEDS("compare", "in", "again", "--max-error", "0");
  ck_assert(value_at("again", EXPERTS "down_proj_scales", 9) == 129);
  poke("plain", EXPERTS "down_proj", 200, 5);
  FAILS("down_proj.1: its relative RMS error", "compare", "in", "plain", "--max-error", "0");
}
END_TEST

START_TEST(comfyui_swaps_the_halves_and_swizzles) {
  static const char marker[] = "{\"format\":\"nvfp4\"}";
  make_file("in.safetensors",
            SPECS({W, "U8", {40, 16}, PAIR}, {W "_scale", _i ? "U8" : "F8_E4M3", {128, 4}, NV_TWO},
                  {W "_scale_2", "F32", {0}, 0.25F},
                  {M ".comfy_quant", "U8", {sizeof marker - 1}, .text = marker}),
            0);
  poke("in.safetensors", W "_scale", 1 * 16 + 1 * 4 + 1, NV_TWO + 8); /* row 33, the second tile */
  SUCCEEDS("dequantize", "in.safetensors", "out.safetensors");
  float *values = read_values("out.safetensors", W, 33 * 32 + 14, 4);
  for (int i = 0; i < 4; i++) ck_assert(values[i] == ((const float[]){-0.5F, 3, -1, 6})[i]);
  free(values);
  ASSERT_TYPE("out.safetensors", M ".comfy_quant", "absent");
  ck_assert_int_eq(TEST_RUN(&fp8, "fp8", "inspect", "in.safetensors"), 0);
  ASSERT_CONTAINS(fp8.out, "[40,32]");
}
END_TEST

START_TEST(one_shard_is_not_taken_for_a_file_of_weights) {
  make_model("in", layouts[_i].config, layouts[_i].tensors);
  FAILS("pass its directory", "quantize", "in/model.safetensors", "out.safetensors");
  FAILS("pass its directory", "dequantize", "in/model.safetensors", "out.safetensors");
}
END_TEST

START_TEST(a_layout_that_loads_only_in_bf16_is_not_given_to_f32) {
  make_model("reference", layouts[0].config, layouts[0].tensors);
  make_model("in", LLAMA, SPECS({W, "F32", {4, 32}}));
  FAILS("save the model in bf16", "convert", "in", "out", "--like", "reference");
  SUCCEEDS("convert", "in", "out", "--like", "reference", "--loader", "vllm");
}
END_TEST

START_TEST(bytes_that_nothing_calls_fp4_are_refused) {
  make_model("in", LLAMA, layouts[2].tensors);
  FAILS("not known to be FP4", "dequantize", "in", "out");
}
END_TEST

static const struct {
  const char *name;
  int64_t index;
  float value;
  const char *problem;
} flaws[] = {{W "_scale", 3, 0x7F, "weight_scale: a scale is NaN"},
             {W "_scale", 3, 0xC0, "weight_scale: a scale is zero or negative"},
             {W "_scale", 3, 0, "weight_scale: a scale is zero or negative"},
             {W "_global_scale", 0, 0, "weight_global_scale: a scale is zero"}};

START_TEST(verify_finds_a_bad_scale) {
  make_model("in", layouts[0].config, layouts[0].tensors);
  poke("in", flaws[_i].name, flaws[_i].index, flaws[_i].value);
  FAILS("problem", "verify", "in");
  ASSERT_CONTAINS(fp8.out, flaws[_i].problem);
}
END_TEST

START_TEST(a_missing_tensor_scale_is_named) {
  make_model("in", layouts[0].config, SPECS(layouts[0].tensors[0], layouts[0].tensors[1]));
  FAILS("its tensor scale is missing", "dequantize", "in", "out");
}
END_TEST

static double total_error(void) {
  return figure(json_object_get(printed(), "total"), "relative_rms");
}

START_TEST(convert_searches_and_shares_the_tensor_scale) {
  make_llama("in");
  for (int i = 0; i < 16; i++) poke("in", K, i, 0); /* a scale of zero is right there */
  poke("in", K, 100, 3);
  SUCCEEDS("convert", "in", "embedded", "--scheme", "nvfp4");
  use_transport(_i);
  SUCCEEDS("convert", "in", "plain", "--scheme", "nvfp4", "--no-search", "--json");
  const double plain = total_error();
  SUCCEEDS("convert", "in", "out", "--scheme", "nvfp4", "--json");
  const double searched = total_error();
  ck_assert(searched < 0.9 * plain);
  assert_same_files("embedded", "out");
  ck_assert(value_at("out", Q "_global_scale", 0) == 1536 / 3.0F);
  ck_assert(value_at("plain", Q "_global_scale", 0) == 2688 / 3.0F);
  ASSERT_TYPE("out", Q "_scale", "F8_E4M3[128,8]");
  SUCCEEDS("verify", "out");
  SUCCEEDS("compare", "in", "out", "--json");
  ck_assert_double_eq_tol(
      figure(json_object_get(json_object_get(printed(), "tensors"), W), "relative_rms"), searched,
      0.01);
  poke("out", Q "_global_scale", 0, 500);
  FAILS("problem", "verify", "out");
  ASSERT_CONTAINS(fp8.out, "has another tensor scale");
}
END_TEST

static void make_mixture(float expert) {
  make_model("in", "{\"model_type\":\"qwen3_moe\",\"tie_word_embeddings\":true}",
             SPECS({W, "BF16", {64, 64}}, {EXPERTS "0.gate_proj.weight", "BF16", {64, 64}, expert},
                   {EXPERTS "0.up_proj.weight", "BF16", {64, 64}},
                   {EXPERTS "0.down_proj.weight", "BF16", {64, 64}}));
}

START_TEST(experts_have_a_tensor_scale_only_for_vllm) {
  make_mixture(0);
  SUCCEEDS("convert", "in", "out", "--scheme", "nvfp4");
  ASSERT_CONTAINS(fp8.err, "its tensor scale is 1");
  ck_assert(value_at("out", EXPERTS "0.up_proj.weight_global_scale", 0) == 1);
  ck_assert(value_at("out", W "_global_scale", 0) > 1000);
  SUCCEEDS("verify", "out");
  SUCCEEDS("convert", "in", "served", "--scheme", "nvfp4", "--loader", "vllm");
  SUCCEEDS("verify", "served", "--loader", "vllm");
  FAILS("problem", "verify", "served");
  ASSERT_CONTAINS(fp8.out, "transformers ignores the tensor scales of experts");
  FAILS("for vLLM alone", "convert", "in", "again", "--like", "served");
  SUCCEEDS("convert", "in", "again", "--like", "served", "--loader", "vllm");
  SUCCEEDS("compare", "served", "again", "--max-error", "0");
  SUCCEEDS("convert", "in", "alike", "--like", "out");
  SUCCEEDS("verify", "alike");
  SUCCEEDS("compare", "out", "alike", "--max-error", "0");
}
END_TEST

START_TEST(experts_too_small_for_a_tensor_scale_of_one_are_refused) {
  make_mixture(1e-4F);
  FAILS("without a tensor scale", "convert", "in", "out", "--scheme", "nvfp4");
  ASSERT_NO_OUTPUT();
  SUCCEEDS("convert", "in", "out", "--scheme", "nvfp4", "--scheme-for", "experts=mxfp4");
}
END_TEST

START_TEST(transformers_must_not_take_kept_experts_for_fp4) {
  make_mixture(0);
  SUCCEEDS("convert", "in", "out", "--scheme", "mxfp4", "--exclude", "experts");
  SUCCEEDS("verify", "out");
  set_json("out/config.json", "quantization_config.config_groups.group_1", NULL);
  FAILS("problem", "verify", "out");
  ASSERT_CONTAINS(fp8.out, "cannot load the unquantized " EXPERTS "0.");
  make_model("two", TYPE("qwen3_moe"),
             SPECS({EXPERTS "0.down_proj.weight", "BF16", {64, 64}},
                   {"model.layers.1.mlp.experts.0.down_proj.weight", "BF16", {64, 64}}));
  FAILS("--loader vllm", "convert", "two", "some", "--scheme", "mxfp4", "--exclude", "layers.1");
}
END_TEST

START_TEST(a_scheme_is_chosen_by_pattern) {
  make_mixture(0);
  SUCCEEDS("convert", "in", "out", "--scheme-for", "experts=mxfp4", "--scheme-for", "typo=mx");
  ASSERT_CONTAINS(fp8.out, "in FP8 and FP4");
  ASSERT_CONTAINS(fp8.err, "--scheme-for typo matches no tensor");
  ASSERT_TYPE("out", W, "F8_E4M3[64,64]");
  ASSERT_TYPE("out", EXPERTS "0.up_proj.weight_scale", "U8[64,2]");
  ck_assert_str_eq(json_at("out/config.json", "quantization_config.format"), "\"mixed-precision\"");
  SUCCEEDS("verify", "out");
  SUCCEEDS("compare", "in", "out", "--max-error", "0.15");
}
END_TEST

START_TEST(schemes_that_no_loader_could_mix_are_refused) {
  make_llama("llama");
  make_mixture(0);
  FAILS("loaders fuse them", "convert", "llama", "out", "--scheme-for", "q_proj=nvfp4");
  FAILS("all experts take one scheme", "convert", "in", "out", "--scheme-for", "down_proj=nvfp4");
  set_json("llama/config.json", "model_type", "\"nanochat\"");
  FAILS("is not known to load", "convert", "llama", "out", "--scheme-for", "o_proj=nvfp4");
  FAILS("holds no other scheme", "convert", "llama", "out", "--scheme-for", "mlp=block");
  FAILS("it takes PATTERN=", "convert", "llama", "out", "--scheme-for", "mlp=int4");
  FAILS("takes no --pow2", "convert", "llama", "out", "--scheme", "nvfp4", "--pow2");
  ASSERT_NO_OUTPUT();
}
END_TEST

TEST_CASES(fp4) {
  tcase_add_loop_test(cases, each_layout_is_read_and_written_again, 0,
                      sizeof layouts / sizeof *layouts);
  tcase_add_test(cases, gpt_oss_is_transposed_on_the_way);
  tcase_add_loop_test(cases, comfyui_swaps_the_halves_and_swizzles, 0, 2);
  tcase_add_loop_test(cases, one_shard_is_not_taken_for_a_file_of_weights, 0,
                      sizeof layouts / sizeof *layouts);
  tcase_add_test(cases, a_layout_that_loads_only_in_bf16_is_not_given_to_f32);
  tcase_add_test(cases, bytes_that_nothing_calls_fp4_are_refused);
  tcase_add_loop_test(cases, verify_finds_a_bad_scale, 0, sizeof flaws / sizeof *flaws);
  tcase_add_test(cases, a_missing_tensor_scale_is_named);
  tcase_add_loop_test(cases, convert_searches_and_shares_the_tensor_scale, 0, TRANSPORTS);
  tcase_add_test(cases, experts_have_a_tensor_scale_only_for_vllm);
  tcase_add_test(cases, experts_too_small_for_a_tensor_scale_of_one_are_refused);
  tcase_add_test(cases, transformers_must_not_take_kept_experts_for_fp4);
  tcase_add_test(cases, a_scheme_is_chosen_by_pattern);
  tcase_add_test(cases, schemes_that_no_loader_could_mix_are_refused);
}
