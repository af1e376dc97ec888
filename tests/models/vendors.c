/* The layouts that vendors publish beside `fp8` and compressed-tensors. */
#include <math.h>

#include "fixture.h"

#define M LAYER "self_attn.o_proj"
#define W M ".weight"
#define CODES                                                                                      \
  { W, "F8_E4M3", {256, 256}, CODE_OF_ONE }
#define MODELOPT(rest)                                                                             \
  "{\"model_type\":\"llama\",\"quantization_config\":{\"quant_method\":\"modelopt\"" rest "}}"
#define ALGORITHM(name) ",\"quant_algo\":\"" name "\""

/* The last scale is 4 and covers `span` elements of the last row; all others are 2. */
static const struct {
  const char *config, *side_config;
  spec scale;
  int64_t scales, span;
} layouts[] = {
    {MODELOPT(ALGORITHM("FP8_PER_CHANNEL_PER_TOKEN")),
     NULL,
     {W "_scale", "F32", {256}, 2},
     256,
     256},
    {MODELOPT(ALGORITHM("FP8_PB_WO")), NULL, {W "_scale", "F32", {2, 1, 2, 1}, 2}, 4, 128},
    {LLAMA,
     "{\"quantization\":{\"quant_algo\":\"MXFP8\"}}",
     {W "_scale", "U8", {256, 8}, 128},
     2048,
     32},
    {MODELOPT(ALGORITHM("MIXED_PRECISION") ",\"quantized_layers\":{\"" LAYER
                                           "self_attn\":{\"quant_algo\":\"FP8_PB_WO\"}}"),
     NULL,
     {W "_scale", "F32", {2, 2}, 2},
     4,
     128},
    {"{\"model_type\":\"llama\",\"quantization_config\":{\"quant_method\":\"fp8\"" BLOCKS "}}",
     NULL,
     {M ".qscale_weight", "BF16", {2, 2}, 2},
     4,
     128},
};

START_TEST(each_layout_is_read_and_written_again) {
  make_model("in", layouts[_i].config, SPECS(CODES, layouts[_i].scale));
  if (layouts[_i].side_config) write_text("in/hf_quant_config.json", layouts[_i].side_config);
  poke("in", layouts[_i].scale.name, layouts[_i].scales - 1,
       layouts[_i].scale.value == 2 ? 4 : 129);
  SUCCEEDS("verify", "in");
  SUCCEEDS("dequantize", "in", "plain");
  ck_assert(!model_disk_exists("plain/hf_quant_config.json"));
  const int64_t edge = 256 * 256 - layouts[_i].span;
  ck_assert(value_at("plain", W, edge) == 4 && value_at("plain", W, edge - 1) == 2);
  SUCCEEDS("convert", "in", "ours");
  SUCCEEDS("compare", "plain", "ours", "--max-error", "1e-6");
  SUCCEEDS("convert", "plain", "again", "--like", "in");
  ck_assert(model_disk_exists("again/hf_quant_config.json") == (layouts[_i].side_config != NULL));
  SUCCEEDS("compare", "in", "again", "--max-error", "0.008");
}
END_TEST

START_TEST(mistrals_own_format_is_read_and_written) {
  write_text("in/params.json", "{\"dim\":4,\"quantization\":{\"qformat_weight\":\"fp8_e4m3\"}}");
  make_file("in/consolidated.safetensors",
            SPECS({"layers.0.attention.wo.weight", "F8_E4M3", {4, 32}, CODE_OF_ONE},
                  {"layers.0.attention.wo.qscale_weight", "BF16", {0}, 3},
                  {"layers.0.attention.wo.qscale_act", "BF16", {0}, 5}),
            0);
  SUCCEEDS("verify", "in");
  SUCCEEDS("dequantize", "in", "plain");
  ck_assert_str_eq(json_at("plain/params.json", ""), "{\"dim\":4}");
  ck_assert(value_at("plain", "layers.0.attention.wo.weight", 9) == 3);
  SUCCEEDS("convert", "plain", "again", "--like", "in");
  ck_assert(value_at("again", "layers.0.attention.wo.qscale_act", 0) == 5);
  SUCCEEDS("convert", "in", "rows");
  ASSERT_TYPE("rows", "layers.0.attention.wo.qscale_weight", "F32[4,1]");
  SUCCEEDS("verify", "rows");
  FAILS("no loader reads mx", "convert", "in", "out", "--scheme", "mx");
}
END_TEST

START_TEST(blocks_start_anew_in_each_band_of_a_fused_weight) {
  static const char qkv[] = LAYER "self_attn.qkv_proj.weight",
                    scale[] = LAYER "self_attn.qkv_proj.weight_scale_inv";
  make_model("in",
             "{\"attention_projection_layout\":\"fused_qkv\",\"num_key_value_heads\":2,"
             "\"quantization_config\":{\"quant_method\":\"fp8\"" BLOCKS "}}",
             SPECS({qkv, "F8_E4M3", {384, 128}, CODE_OF_ONE}, {scale, "F32", {4, 1}, 2}));
  poke("in", scale, 2, 448);
  SUCCEEDS("dequantize", "in", "plain");
  ck_assert(value_at("plain", qkv, 192 * 128 - 1) == 2 && value_at("plain", qkv, 192 * 128) == 448);
  ck_assert(value_at("plain", qkv, 320 * 128) == 2);
  SUCCEEDS("convert", "plain", "out", "--scheme", "block");
  ASSERT_TYPE("out", scale, "F32[4,1]");
  ck_assert(value_at("out", scale, 2) == 1);
  FAILS("only in blocks", "convert", "plain", "rows");
}
END_TEST

START_TEST(comfyui_scales_by_tensor_are_read) {
  const char *scale = _i ? "net.fc.scale_weight" : "net.fc.weight_scale";
  const spec marker =
      _i ? (spec){"scaled_fp8", "F8_E4M3", {2}}
         : (spec){"net.fc.comfy_quant", "U8", {26}, .text = "{\"format\":\"float8_e4m3fn\"}"};
  make_file(
      "in.safetensors",
      SPECS({"net.fc.weight", "F8_E4M3", {4, 4}, CODE_OF_ONE}, {scale, "F32", {0}, 3}, marker), 0);
  SUCCEEDS("verify", "in.safetensors");
  SUCCEEDS("dequantize", "in.safetensors", "out.safetensors");
  ck_assert(value_at("out.safetensors", "net.fc.weight", 9) == 3);
  ASSERT_TYPE("out.safetensors", scale, "absent");
  ASSERT_TYPE("out.safetensors", marker.name, "absent");
  SUCCEEDS("compare", "in.safetensors", "out.safetensors", "--max-error", "0");
  FAILS("same file", "dequantize", "in.safetensors", "in.safetensors");
  FAILS("is a ComfyUI file", "convert", "in.safetensors", "out");
}
END_TEST

START_TEST(comfyui_mx_scales_are_swizzled_and_padded) {
  enum { ROWS = 200, COLS = 6 * 32, ROW = 128 + 37, GROUP = 5 };
  make_file("in.safetensors",
            SPECS({"fc.weight", "F8_E4M3", {ROWS, COLS}, CODE_OF_ONE},
                  {"fc.weight_scale", "U8", {256, 8}, 127},
                  {"fc.comfy_quant", "U8", {18}, .text = "{\"format\":\"mxfp8\"}"}),
            0);
  /* In the fourth block of 512: line 37 % 32, its second quarter, and there the second byte. */
  FILE *file = fopen("in.safetensors", "r+b");
  fseek(file, -18 - 2048 + 3 * 512 + 5 * 16 + 4 + 1, SEEK_END);
  fputc(130, file);
  fclose(file);
  if (_i)
    SUCCEEDS("dequantize", "in.safetensors", "out.safetensors", "--input-scaling", "mx");
  else
    SUCCEEDS("dequantize", "in.safetensors", "out.safetensors");
  float *values = read_values("out.safetensors", "fc.weight", 0, (int64_t)ROWS * COLS);
  int64_t wrong = 0;
  for (int i = 0; i < ROWS * COLS; i++) wrong += values[i] != (i / 32 == ROW * 6 + GROUP ? 8 : 1);
  free(values);
  ck_assert_int_eq(wrong, 0);
}
END_TEST

START_TEST(scales_of_rows_by_groups_by_one_need_no_config) {
  make_file("in.safetensors",
            SPECS({"fc.weight", "F8_E4M3", {2, 256}, CODE_OF_ONE},
                  {"fc.scale_weight", "F32", {2, 4, 1}, 2}),
            0);
  poke("in.safetensors", "fc.scale_weight", 5, 4);
  SUCCEEDS("dequantize", "in.safetensors", "out.safetensors");
  ck_assert(value_at("out.safetensors", "fc.weight", 319) == 2 &&
            value_at("out.safetensors", "fc.weight", 320) == 4);
}
END_TEST

#define ROWS(weights, rest) COMPRESSED_CONFIG("\"strategy\":\"channel\"" weights, rest)
#define TRANSFORM(place)                                                                           \
  ",\"transform_config\":{\"config_groups\":{\"r\":{\"apply\":[{\"location\":\"" place "\"}]}}}"

static const struct {
  const char *config, *refusal; /* NULL if it is read */
  spec beside;
} settings[] = {
    {ROWS("", TRANSFORM("input")), "transform_config rotates"},
    {ROWS("", TRANSFORM("weight_output") ",\"novelty\":null,\"sparsity_config\":{}")},
    {ROWS("", ",\"novelty\":1"), "sets \"novelty\""},
    {ROWS(",\"actorder\":\"group\"", ""), "sets \"actorder\""},
    {MODELOPT(ALGORITHM("FP8_NEW")), "quant_algo \"FP8_NEW\""},
    {ROWS("", ""), "pre_quant_scale is not supported", {M ".pre_quant_scale", "F32", {256}}},
};

START_TEST(what_changes_the_meaning_of_weights_is_refused) {
  make_model("in", settings[_i].config,
             SPECS(CODES, {W "_scale", "F32", {256, 1}, 2}, settings[_i].beside));
  if (!settings[_i].refusal) {
    SUCCEEDS("dequantize", "in", "out");
    return;
  }
  FAILS(settings[_i].refusal, "dequantize", "in", "out");
  FAILS(settings[_i].refusal, "convert", "in", "out");
  FAILS(settings[_i].refusal, "compare", "in", "in");
  make_llama("llama");
  FAILS(settings[_i].refusal, "convert", "llama", "out", "--like", "in");
  ASSERT_NO_OUTPUT();
}
END_TEST

TEST_CASES(vendors) {
  tcase_add_loop_test(cases, each_layout_is_read_and_written_again, 0,
                      sizeof layouts / sizeof *layouts);
  tcase_add_test(cases, mistrals_own_format_is_read_and_written);
  tcase_add_test(cases, blocks_start_anew_in_each_band_of_a_fused_weight);
  tcase_add_loop_test(cases, comfyui_scales_by_tensor_are_read, 0, 2);
  tcase_add_loop_test(cases, comfyui_mx_scales_are_swizzled_and_padded, 0, 2);
  tcase_add_test(cases, scales_of_rows_by_groups_by_one_need_no_config);
  tcase_add_loop_test(cases, what_changes_the_meaning_of_weights_is_refused, 0,
                      sizeof settings / sizeof *settings);
}
