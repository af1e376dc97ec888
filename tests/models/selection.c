/* Which weights convert quantizes, and the skip lists that it writes. */
#include "fixture.h"
#include "models/pattern.h"

#define MATRIX(name)                                                                               \
  {                                                                                                \
    name ".weight", "BF16", { 16, 128 }                                                            \
  }
#define EXPERT(number, name) LAYER "mlp.experts." #number "." name

static const struct {
  const char *model_type, *module, *reason; /* NULL if it is quantized */
} modules[] = {
    {"llama", "lm_head", "output head"},
    {"llava", "language_model.lm_head", "output head"},
    {"gpt_neox", "embed_out", "output head"},
    {"internlm2", "output", "output head"},
    {"internlm2", LAYER "mlp.down_proj"},
    {"llama", "score", "output head"},
    {"bert", "classifier", "output head"},
    {"llama", "model.embed_tokens", "embedding"},
    {"gptj", "transformer.wte", "embedding"},
    {"gpt2", "wpe", "embedding"},
    {"t5", "shared", "embedding"},
    {"t5", "encoder.block.0.layer.0.SelfAttention.relative_attention_bias", "embedding"},
    {"bert", "bert.embeddings.position_embeddings", "embedding"},
    {"cohere", LAYER "self_attn.q_norm", "normalization"},
    {"gpt2", "h.0.attn.c_attn", "its module is no Linear"},
    {"ctrl", "transformer.w", "its module is no Linear"},
    {"t5", "encoder.block.0.layer.1.DenseReluDense.wo", "transformers keeps it in f32"},
    {"zamba2", LAYER "shared_transformer.self_attn.q_proj", "it may be tied to another weight"},
    {"vit", "vit.encoder.layer.0.attention.attention.query"},
    {"llama", LAYER "adapter", "transformers has no such module; if it is a Linear, --include it"},
    {"gpt_bigcode", "transformer.h.0.attn.c_attn"},
    {"mixtral", LAYER "block_sparse_moe.gate", "router"},
    {"jamba", LAYER "feed_forward.router", "router"},
    {"qwen2_moe", LAYER "mlp.shared_expert_gate", "router"},
    {"qwen2_moe", LAYER "mlp.shared_expert.gate_proj"},
    {"deepseek_v3", LAYER "mlp.shared_experts.up_proj"},
    {"phi3", LAYER "mlp.gate_up_proj"},
    {"bert", "bert.encoder.layer.0.attention.output.dense"},
    {"opt", "model.decoder.layers.0.fc1"},
    {"qwen2_vl", "visual.blocks.0.attn.qkv", "vision or audio tower"},
    {"llava", "vision_tower.vision_model.encoder.layers.0.mlp.fc1", "vision or audio tower"},
    {"qwen2_audio", "audio_tower.layers.0.fc1", "vision or audio tower"},
    {"llava", "multi_modal_projector.linear_1", "projector of a tower"},
    {"llava", "language_model.model.layers.0.mlp.up_proj"},
};

static void assert_reason(const char *tensor, const char *reason) {
  ck_assert_str_eq(json_string_value(json_object_get(printed_tensor(tensor), "reason")), reason);
}

START_TEST(real_module_names_are_known) {
  for (size_t i = 0; i < sizeof modules / sizeof *modules; i++) {
    char config[64], name[128];
    snprintf(config, sizeof config, "{\"model_type\":\"%s\"}", modules[i].model_type);
    snprintf(name, sizeof name, "%s.weight", modules[i].module);
    make_model("in", config, SPECS({name, "BF16", {4, 4}}));
    SUCCEEDS("convert", "in", "--dry-run", "--json");
    assert_reason(name, modules[i].reason ? modules[i].reason : "Linear weight");
  }
}
END_TEST

START_TEST(patterns_match_whole_parts) {
  static const struct {
    const char *pattern, *name;
    bool matches;
  } pairs[] = {
      {"layers.1", "model.layers.1.mlp", true},
      {"layers.1", "model.layers.11.mlp", false},
      {"mlp.gate", "a.mlp.gate", true},
      {"mlp.gate", "a.mlp.gate_proj", false},
      {"*down*", "a.mlp.down_proj", true},
      {"layers.?.mlp", "model.layers.7.mlp.fc1", true},
      {"layers.1.", "model.layers.1.mlp", true},
      {"a+b", "x.a+b", true},
      {"re:.*\\d\\d", "model.layers.11", true},
      {"re:layers", "model.layers", false},
      {"re:(a|aa)+$", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaab", false},
  };
  for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++) {
    model_regex *regex;
    ASSERT_OK(model_pattern_compile(pairs[i].pattern, &regex, &test_error));
    ck_assert_msg(model_regex_matches(regex, pairs[i].name) == pairs[i].matches, "%s",
                  pairs[i].pattern);
    model_regex_free(regex);
  }
}
END_TEST

START_TEST(only_linear_weights_are_quantized_and_a_tied_head_is_listed) {
  make_model("in", LLAMA,
             SPECS(MATRIX("model.embed_tokens"), MATRIX(LAYER "fc"),
                   {LAYER "fc.bias", "BF16", {16}}, {LAYER "conv.weight", "BF16", {4, 4, 128}},
                   {LAYER "A_log", "F32", {4, 128}}, {LAYER "wide.weight", "F64", {4, 128}},
                   {"step", "I64"}));
  SUCCEEDS("convert", "in", "out", "--json");
  ck_assert_int_eq(figure(printed(), "quantized"), 1);
  assert_reason(LAYER "conv.weight", "not a Linear weight");
  ck_assert_str_eq(
      json_at("out/config.json", "quantization_config.ignore"),
      "[\"model.embed_tokens\",\"" LAYER "wide\",\"lm_head\",\"qa_outputs\",\"score\","
      "\"re:(model\\\\.|language_model\\\\.|transformer\\\\.)*layers\\\\.(0)\\\\.wide$\"]");
  SUCCEEDS("verify", "out");
}
END_TEST

START_TEST(exclude_keeps_a_fused_group_whole_and_beats_include) {
  make_llama("in");
  SUCCEEDS("convert", "in", "out", "--json", "--exclude", "k_proj", "--exclude", "typo",
           "--exclude", "re:.*down", "--include", "down_proj");
  assert_reason(LAYER "self_attn.q_proj.weight", "fused with " LAYER "self_attn.k_proj.weight");
  assert_reason(LAYER "mlp.down_proj.weight", "excluded by --exclude");
  ASSERT_CONTAINS(fp8.err, "--exclude typo matches no tensor");
  ASSERT_TYPE("out", LAYER "self_attn.v_proj.weight", "BF16[64,128]");
  ASSERT_TYPE("out", LAYER "self_attn.o_proj.weight", "F8_E4M3[128,128]");
  SUCCEEDS("verify", "out");
}
END_TEST

START_TEST(include_overrides_a_rule) {
  make_model("in", LLAMA, SPECS(MATRIX("lm_head"), MATRIX(LAYER "fc")));
  SUCCEEDS("convert", "in", "out", "--include", "lm_head");
  ASSERT_TYPE("out", "lm_head.weight", "F8_E4M3[16,128]");
  ck_assert_str_eq(json_at("out/config.json", "quantization_config.ignore"),
                   "[\"qa_outputs\",\"score\"]");
}
END_TEST

START_TEST(an_odd_width_stays_unquantized_with_a_warning) {
  make_model("in", LLAMA,
             SPECS(MATRIX(LAYER "fc"), {LAYER "fc1.weight", "BF16", {128, 144}},
                   {LAYER "fc2.weight", "BF16", {1, 1}}));
  SUCCEEDS("convert", "in", "out", "--scheme", _i ? "mx" : "block");
  ASSERT_CONTAINS(fp8.err, LAYER "fc1.weight and 1 more: left unquantized");
  ASSERT_TYPE("out", LAYER "fc1.weight", "BF16[128,144]");
  ASSERT_TYPE("out", LAYER "fc2.weight", "BF16[1,1]");
  SUCCEEDS("verify", "out");
}
END_TEST

START_TEST(the_experts_of_a_layer_go_together) {
  make_model("in", LLAMA,
             SPECS(MATRIX(EXPERT(0, "w1")), MATRIX(EXPERT(0, "w2")), MATRIX(EXPERT(0, "w3")),
                   MATRIX(EXPERT(1, "w1")), MATRIX(EXPERT(1, "w2")), MATRIX(EXPERT(1, "w3")),
                   MATRIX("model.layers.1.mlp.experts.0.w1")));
  SUCCEEDS("convert", "in", "out", "--exclude", "experts.1.w2", "--json");
  ck_assert_int_eq(figure(printed(), "quantized"), 1);
}
END_TEST

START_TEST(a_router_does_not_catch_gate_proj) {
  make_model("in", LLAMA,
             SPECS(MATRIX(LAYER "mlp.gate"), {LAYER "mlp.gate_proj.weight", "BF16", {128, 128}}));
  SUCCEEDS("convert", "in", "out", "--scheme", "block");
  ASSERT_TYPE("out", LAYER "mlp.gate_proj.weight", "F8_E4M3[128,128]");
  ASSERT_CONTAINS(json_at("out/config.json", "quantization_config.ignored_layers"),
                  "[\"" LAYER "mlp.gate\",\"lm_head\",");
  ASSERT_CONTAINS(json_at("out/config.json", "quantization_config.modules_to_not_convert"),
                  "[\"model\\\\.layers\\\\.0\\\\.mlp\\\\.gate$\",\"lm_head\",");
  SUCCEEDS("verify", "out");
  ck_assert_str_eq(fp8.err, "");
}
END_TEST

START_TEST(a_model_with_nothing_to_quantize_is_refused) {
  make_model("in", "{\"model_type\":\"gpt2\"}", SPECS(MATRIX("wte"), MATRIX("h.0.attn.c_attn")));
  FAILS("h.0.attn.c_attn.weight: its module is no Linear", "convert", "in", "out");
  ASSERT_NO_OUTPUT();
}
END_TEST

TEST_CASES(selection) {
  tcase_add_test(cases, real_module_names_are_known);
  tcase_add_test(cases, patterns_match_whole_parts);
  tcase_add_test(cases, only_linear_weights_are_quantized_and_a_tied_head_is_listed);
  tcase_add_test(cases, exclude_keeps_a_fused_group_whole_and_beats_include);
  tcase_add_test(cases, include_overrides_a_rule);
  tcase_add_loop_test(cases, an_odd_width_stays_unquantized_with_a_warning, 0, 2);
  tcase_add_test(cases, the_experts_of_a_layer_go_together);
  tcase_add_test(cases, a_router_does_not_catch_gate_proj);
  tcase_add_test(cases, a_model_with_nothing_to_quantize_is_refused);
}
