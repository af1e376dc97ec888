/* Converting like a reference, and from one quantized layout to another. */
#include <math.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fixture.h"

#define DOWN LAYER "mlp.down_proj.weight"
#define OUTPUT LAYER "self_attn.o_proj.weight"
#define EXPERTS LAYER "mlp.experts."

static const char *const schemes[] = {"dynamic", "tensor", "block", "mx"};

START_TEST(each_layout_converts_to_each_other_as_through_f32) {
  make_llama("in");
  SUCCEEDS("convert", "in", "from", "--scheme", schemes[_i / 4]);
  SUCCEEDS("convert", "from", "direct", "--scheme", schemes[_i % 4]);
  SUCCEEDS("dequantize", "from", "wide", "--dtype", "f32");
  SUCCEEDS("convert", "wide", "detour", "--scheme", schemes[_i % 4]);
  SUCCEEDS("verify", "direct");
  SUCCEEDS("compare", "direct", "detour", "--max-error", _i % 4 == 2 ? "0.004" : "0");
}
END_TEST

START_TEST(like_our_own_output_gives_the_same_model) {
  make_llama("in");
  SUCCEEDS("convert", "in", "reference", "--scheme", schemes[_i], "--exclude", "o_proj", "--pow2");
  SUCCEEDS("convert", "in", "out", "--like", "reference");
  assert_same_files("reference/config.json", "out/config.json");
  ASSERT_TYPE("out", OUTPUT, "BF16[128,128]");
  /* Of compressed-tensors' configs, only that of mx says that its scales are powers of two. */
  SUCCEEDS("compare", "reference", "out", "--max-error", _i >= 2 ? "0" : "0.05");
}
END_TEST

static const char mixed[] =
    "{\"model_type\":\"llama\",\"quantization_config\":{\"quant_method\":\"compressed-tensors\","
    "\"quantization_status\":\"compressed\",\"kv_cache_scheme\":{\"num_bits\":8},\"ignore\":[\"lm_"
    "head\"],\"config_groups\":{"
    "\"a\":{\"targets\":[\"re:.*o_proj$\"],\"input_activations\":{\"dynamic\":false},"
    "\"weights\":{\"type\":\"float\",\"strategy\":\"tensor\"}},"
    "\"b\":{\"targets\":[\"Linear\"],\"weights\":{\"type\":\"float\",\"strategy\":\"channel\"}}}}}";

/* The scales come first, so that the rest can be cut off. */
static void make_mixed_pair(const char *scale_dtype) {
  make_model("in", LLAMA,
             SPECS({OUTPUT, "BF16", {128, 128}}, {DOWN, "BF16", {128, 256}, .shard = 1}));
  make_model("reference", mixed,
             SPECS({LAYER "self_attn.o_proj.input_scale", "F32", {1}, 5},
                   {LAYER "self_attn.k_scale", "F32", {0}, 7}, {OUTPUT "_scale", scale_dtype, {0}},
                   {DOWN "_scale", scale_dtype, {128, 1}}, {OUTPUT, "F8_E4M3", {128, 128}},
                   {DOWN, "F8_E4M3", {128, 256}}));
}

static void cut_by(const char *path, off_t bytes) {
  struct stat about;
  ck_assert_int_eq(stat(path, &about), 0);
  ck_assert_int_eq(truncate(path, about.st_size - bytes), 0);
}

START_TEST(mixed_schemes_and_calibrated_scales_are_carried_over) {
  static const char *const dtypes[] = {"F32", "BF16", "F16"};
  use_transport(_i);
  make_mixed_pair(dtypes[_i]);
  cut_by("reference/model.safetensors", 128 * (128 + 256) + 200);
  SUCCEEDS("convert", "in", "out", "--like", "reference", "--json");
  const double reported = figure(json_object_get(printed(), "total"), "relative_rms");
  ck_assert(figure(json_object_get(printed(), "total"), "clipped") == 0);
  ASSERT_CONTAINS(type_of("out", OUTPUT "_scale"), dtypes[_i]);
  ASSERT_CONTAINS(type_of("out", OUTPUT "_scale"), "[]");
  ASSERT_CONTAINS(type_of("out", DOWN "_scale"), "[128,1]");
  ck_assert(value_at("out", LAYER "self_attn.o_proj.input_scale", 0) == 5);
  ck_assert(value_at("out", LAYER "self_attn.k_scale", 0) == 7);
  ASSERT_CONTAINS(json_at("out/config.json", "quantization_config"), "kv_cache_scheme");
  SUCCEEDS("verify", "out");
  /* The codes were made for the scales as they are stored. */
  SUCCEEDS("compare", "in", "out", "--json");
  ck_assert_double_eq_tol(figure(printed(), "relative_rms"), reported, 1e-6);
  ck_assert_double_lt(reported, 0.03);
}
END_TEST

START_TEST(a_reference_that_does_not_fit_is_refused) {
  make_mixed_pair("F32");
  ck_assert_int_eq(FP8("convert", "in", "out", "--like", "reference", "--scheme", "mx"), 2);
  FAILS("has no quantization_config", "convert", "in", "out", "--like", "in");
  make_model("wider", LLAMA, SPECS({OUTPUT, "BF16", {128, 256}}));
  FAILS("has shape [128,256], but the reference's", "convert", "wider", "out", "--like",
        "reference");
  make_model("less", LLAMA, SPECS({OUTPUT, "BF16", {128, 128}}));
  FAILS("the reference has " DOWN, "convert", "less", "out", "--like", "reference");
  make_model("deeper", LLAMA,
             SPECS({OUTPUT, "BF16", {128, 128}}, {DOWN, "BF16", {128, 256}},
                   {"model.layers.1.self_attn.k_proj.weight", "BF16", {4, 4}}));
  FAILS("no scales for that layer's KV cache", "convert", "deeper", "out", "--like", "reference");
  write_text("less/config.json", TYPE("qwen2"));
  FAILS("is \"qwen2\"", "convert", "less", "out", "--like", "reference");
  cut_by("reference/model.safetensors", 128 * (128 + 256) + 129 * 4 + 2);
  FAILS("k_scale, which must be carried over", "convert", "in", "out", "--like", "reference");
  ASSERT_NO_OUTPUT();
}
END_TEST

START_TEST(a_new_head_is_kept_and_skipped) {
  make_mixed_pair("F32");
  make_model("tuned", LLAMA,
             SPECS({OUTPUT, "BF16", {128, 128}}, {DOWN, "BF16", {128, 256}},
                   {"score.weight", "BF16", {2, 128}}));
  SUCCEEDS("convert", "tuned", "out", "--like", "reference");
  ASSERT_CONTAINS(fp8.err, "score.weight: not in the reference");
  ASSERT_CONTAINS(json_at("out/config.json", "quantization_config.ignore"),
                  "[\"lm_head\",\"score\"");
}
END_TEST

START_TEST(a_head_that_is_tied_only_here_stays_unquantized) {
  const spec head = {"lm_head.weight", "BF16", {4, 8}}, down = {DOWN, "BF16", {4, 8}};
  make_model("vendor", "{\"model_type\":\"llama\",\"tie_word_embeddings\":false}",
             SPECS(down, head));
  SUCCEEDS("convert", "vendor", "reference", "--include", "lm_head");
  make_model("in", "{\"model_type\":\"llama\",\"tie_word_embeddings\":true}",
             _i ? SPECS(down, head) : SPECS(down));
  SUCCEEDS("convert", "in", "out", "--like", "reference");
  ASSERT_TYPE("out", "lm_head.weight", _i ? "BF16[4,8]" : "absent");
  ASSERT_CONTAINS(json_at("out/config.json", "quantization_config.ignore"), "\"lm_head\"");
}
END_TEST

START_TEST(names_are_spelled_as_in_the_reference) {
  make_model("vendor", TYPE("llava"), SPECS({"language_model." DOWN, "BF16", {4, 8}}));
  SUCCEEDS("convert", "vendor", "reference");
  make_model("in", TYPE("llava"),
             SPECS({"model.language_model.layers.0.mlp.down_proj.weight", "BF16", {4, 8}}));
  SUCCEEDS("convert", "in", "out", "--like", "reference");
  ASSERT_TYPE("out", "language_model." DOWN, "F8_E4M3[4,8]");
}
END_TEST

#define MOE_CONFIG(rest)                                                                           \
  "{\"model_type\":\"qwen3_moe\",\"quantization_config\":{\"quant_method\":\"fp8\"" rest "}}"

static void make_expert_form(const char *directory, int form) {
  const spec *const forms[] = {
      SPECS({EXPERTS "gate_up_proj", "BF16", {2, 512, 128}},
            {EXPERTS "down_proj", "BF16", {2, 128, 256}}),
      SPECS({EXPERTS "gate_up_proj", "BF16", {2, 128, 512}},
            {EXPERTS "down_proj", "BF16", {2, 256, 128}}),
      SPECS({EXPERTS "0.gate_proj.weight", "BF16", {256, 128}},
            {EXPERTS "0.up_proj.weight", "BF16", {256, 128}},
            {EXPERTS "0.down_proj.weight", "BF16", {128, 256}},
            {EXPERTS "1.gate_proj.weight", "BF16", {256, 128}, .shard = 1},
            {EXPERTS "1.up_proj.weight", "BF16", {256, 128}, .shard = 1},
            {EXPERTS "1.down_proj.weight", "BF16", {128, 256}, .shard = 1})};
  make_model(directory, TYPE("qwen3_moe"), forms[form]);
}

/* Each of three forms of the source meets each of three stacks, and matrices as the way back. */
START_TEST(experts_take_the_form_of_the_reference) {
  const spec *const references[] = {SPECS({EXPERTS "gate_up_proj", "F8_E4M3", {2, 512, 128}},
                                          {EXPERTS "gate_up_proj_scale_inv", "F32", {2, 4, 1}},
                                          {EXPERTS "down_proj", "F8_E4M3", {2, 128, 256}},
                                          {EXPERTS "down_proj_scale_inv", "F32", {2, 1, 2}}),
                                    SPECS({EXPERTS "gate_up_proj", "F8_E4M3", {2, 128, 512}},
                                          {EXPERTS "gate_up_proj_scale_inv", "BF16", {2, 1, 4}},
                                          {EXPERTS "down_proj", "F8_E4M3", {2, 256, 128}},
                                          {EXPERTS "down_proj_scale_inv", "BF16", {2, 2, 1}}),
                                    SPECS({EXPERTS "gate_up_proj", "F8_E4M3", {2, 512, 128}},
                                          {EXPERTS "gate_up_proj_scale_inv", "F32", {2, 1, 1}},
                                          {EXPERTS "down_proj", "F8_E4M3", {2, 128, 256}},
                                          {EXPERTS "down_proj_scale_inv", "F32", {2, 1, 1}})};
  make_expert_form("in", _i / 3);
  if (_i / 3 == 2) poke("in", EXPERTS "1.up_proj.weight", 9, 0.5F);
  make_model("reference", _i % 3 == 2 ? MOE_CONFIG("") : MOE_CONFIG(BLOCKS), references[_i % 3]);
  SUCCEEDS("convert", "in", "out", "--like", "reference");
  ASSERT_TYPE("out", EXPERTS "down_proj",
              _i % 3 == 1 ? "F8_E4M3[2,256,128]" : "F8_E4M3[2,128,256]");
  SUCCEEDS("convert", "in", "split");
  SUCCEEDS("compare", "split", "out", "--max-error", "0.05");
  SUCCEEDS("convert", "out", "again", "--like", "split");
  SUCCEEDS("compare", "in", "again", "--max-error", "0.05");
}
END_TEST

START_TEST(the_pieces_of_a_table_get_one_scale) {
  make_model("in", TYPE("own"),
             SPECS({"t.shard_0.weight", "BF16", {4, 8}},
                   {"t.shard_1.weight", "BF16", {4, 8}, 896, .shard = 1}));
  make_model("reference",
             "{\"model_type\":\"own\",\"quantization_config\":{\"quant_method\":\"fp8\"" BLOCKS
             "}}",
             SPECS({"t.shard_0.weight", "F8_E4M3", {4, 8}}, {"t.shard_1.weight", "F8_E4M3", {4, 8}},
                   {"t.weight_scale", "BF16", {1}}));
  SUCCEEDS("convert", "in", "out", "--like", "reference");
  ck_assert(value_at("out", "t.weight_scale", 0) == 2 &&
            value_at("out", "t.shard_1.weight", 3) == 448);
}
END_TEST

TEST_CASES(like) {
  tcase_add_loop_test(cases, each_layout_converts_to_each_other_as_through_f32, 0, 16);
  tcase_add_loop_test(cases, like_our_own_output_gives_the_same_model, 0, 4);
  tcase_add_loop_test(cases, mixed_schemes_and_calibrated_scales_are_carried_over, 0, TRANSPORTS);
  tcase_add_test(cases, a_reference_that_does_not_fit_is_refused);
  tcase_add_test(cases, a_new_head_is_kept_and_skipped);
  tcase_add_loop_test(cases, a_head_that_is_tied_only_here_stays_unquantized, 0, 2);
  tcase_add_test(cases, names_are_spelled_as_in_the_reference);
  tcase_add_loop_test(cases, experts_take_the_form_of_the_reference, 0, 9);
  tcase_add_test(cases, the_pieces_of_a_table_get_one_scale);
}
