/* What convert and verify know of the loaders. tests/architectures holds them against the real one.
 */
#include "fixture.h"

#define MATRIX(name)                                                                               \
  {                                                                                                \
    name ".weight", "BF16", { 128, 128 }                                                           \
  }
#define CLASS(type, name) "{\"model_type\":\"" type "\",\"architectures\":[\"" name "\"]}"
#define SETTING(key) json_at("out/config.json", "quantization_config." key)

static void assert_verify_finds(const char *problem) {
  FAILS("1 problem", "verify", "out");
  ASSERT_CONTAINS(fp8.out, problem);
  SUCCEEDS("verify", "out", "--loader", "vllm");
}

START_TEST(a_tied_head_of_any_name_is_skipped) {
  make_model("in", CLASS("albert", "AlbertForMaskedLM"),
             SPECS(MATRIX("albert.embeddings.word_embeddings"), MATRIX("predictions.dense")));
  SUCCEEDS("convert", "in", "out");
  ASSERT_CONTAINS(SETTING("ignore"), "\"predictions.decoder\"");
  ASSERT_CONTAINS(SETTING("ignore"), "\"pooler\"");
  ck_assert_ptr_null(strstr(SETTING("ignore"), "predictions.dense"));
  SUCCEEDS("verify", "out");
  ck_assert_str_eq(fp8.err, "");
  set_json("out/config.json", "quantization_config.ignore", "[\"lm_head\"]");
  assert_verify_finds("predictions.decoder is tied to another weight");
}
END_TEST

START_TEST(a_kept_module_is_skipped_under_the_name_that_it_gets) {
  make_model("in", CLASS("fuyu", "FuyuForCausalLM"),
             SPECS(MATRIX("vision_embed_tokens"), MATRIX("language_model.lm_head"),
                   MATRIX("language_model.model.layers.0.self_attn.dense")));
  SUCCEEDS("convert", "in", "out");
  SUCCEEDS("verify", "out");
  set_json("out/config.json", "quantization_config.ignore",
           "[\"vision_embed_tokens\",\"lm_head\"]");
  assert_verify_finds("the skip list lacks model.vision_embed_tokens");
}
END_TEST

START_TEST(the_rules_of_a_nested_config_are_those_of_its_own_type) {
  make_model("in", "{\"model_type\":\"llava\",\"text_config\":" TYPE("mixtral") "}",
             SPECS(MATRIX("language_model.model.layers.0.block_sparse_moe.experts.0.w1")));
  FAILS("cannot apply mx scales to experts", "convert", "in", "out", "--scheme", "mx");
}
END_TEST

START_TEST(an_encoder_decoder_is_widened_as_it_loads) {
  make_model("in", CLASS("t5", "T5ForConditionalGeneration"),
             SPECS(MATRIX("encoder.block.0.layer.0.SelfAttention.q")));
  SUCCEEDS("convert", "in", "out");
  ck_assert_str_eq(SETTING("dequantize"), "true");
  SUCCEEDS("verify", "out");
  set_json("out/config.json", "quantization_config.dequantize", NULL);
  assert_verify_finds("`generate` of an encoder-decoder fails");
}
END_TEST

static const struct {
  const char *config, *scheme, *objection;
  spec weight;
} misread[] = {
    {TYPE("nomic_bert"),
     "block",
     "rearranges it without its scales",
     {"encoder.layers.0.attn.Wqkv.weight", "BF16", {384, 128}}},
    {TYPE("nomic_bert"),
     "tensor",
     "rearranges it without its scales",
     {"encoder.layers.0.attn.Wqkv.weight", "BF16", {384, 128}}},
    {TYPE("deepseek_v3"),
     "block",
     "no whole number of blocks",
     {LAYER "self_attn.kv_a_proj_with_mqa.weight", "BF16", {576, 128}}},
};

START_TEST(what_transformers_misreads_is_quantized_only_for_vllm) {
  const spec weight = misread[_i].weight;
  make_model("in", misread[_i].config, SPECS(weight, MATRIX(LAYER "mlp.fc2")));
  SUCCEEDS("convert", "in", "safe", "--scheme", misread[_i].scheme);
  ASSERT_CONTAINS(fp8.err, misread[_i].objection);
  ASSERT_CONTAINS(type_of("safe", weight.name), "BF16");
  SUCCEEDS("verify", "safe");
  SUCCEEDS("convert", "in", "out", "--scheme", misread[_i].scheme, "--loader", "vllm");
  ASSERT_CONTAINS(type_of("out", weight.name), "F8_E4M3");
  assert_verify_finds(misread[_i].objection);
}
END_TEST

START_TEST(a_type_that_transformers_cannot_load_quantized_is_refused) {
  make_model("in", TYPE("dinov2"), SPECS(MATRIX("encoder.layer.0.mlp.fc1")));
  FAILS("one of its rules that split a weight", "convert", "in", "out");
  SUCCEEDS("convert", "in", "out", "--loader", "vllm");
  assert_verify_finds("split a weight");
  make_model("swiglu", TYPE("dinov2"),
             SPECS({"encoder.layer.0.mlp.weights_in.weight", "BF16", {256, 128}}));
  SUCCEEDS("convert", "swiglu", "swiglu-fp8");
}
END_TEST

START_TEST(include_cannot_make_a_model_that_no_loader_reads) {
  make_model("in", "{\"model_type\":\"llama\",\"tie_word_embeddings\":true}",
             SPECS(MATRIX("model.embed_tokens"), MATRIX("lm_head"), MATRIX(LAYER "fc")));
  SUCCEEDS("convert", "in", "out", "--include", "embed_tokens", "--include", "lm_head");
  ASSERT_CONTAINS(fp8.err, "only in Linear layers");
  ASSERT_CONTAINS(fp8.err, "tied to another weight");
  ASSERT_TYPE("out", "model.embed_tokens.weight", "BF16[128,128]");
  ASSERT_TYPE("out", "lm_head.weight", "BF16[128,128]");
}
END_TEST

START_TEST(an_unknown_model_is_converted_where_that_is_certain) {
  make_model("plain", TYPE("own"),
             SPECS(MATRIX("model.embed_tokens"), MATRIX(LAYER "self_attn.o_proj")));
  SUCCEEDS("convert", "plain", "plain-fp8");
  make_model("in", TYPE("own"), SPECS(MATRIX("net.wte"), MATRIX("net.0.mystery")));
  FAILS("pass --include mystery if it is one, or --exclude mystery", "convert", "in", "out");
  FAILS("its head may be tied to net.wte.weight; pass --skip", "convert", "in", "out", "--include",
        "mystery");
  SUCCEEDS("convert", "in", "out", "--include", "mystery", "--skip", "unembed", "--skip",
           "re:aux.*");
  ASSERT_TYPE("out", "net.0.mystery.weight", "F8_E4M3[128,128]");
  ASSERT_CONTAINS(SETTING("ignore"), "\"unembed\"");
  ASSERT_CONTAINS(SETTING("ignore"), "\"re:(aux.*)\"");
}
END_TEST

START_TEST(a_skipped_name_that_the_files_have_is_kept) {
  make_llama("in");
  SUCCEEDS("convert", "in", "out", "--skip", "down_proj");
  ASSERT_TYPE("out", LAYER "mlp.down_proj.weight", "BF16[128,256]");
  SUCCEEDS("verify", "out");
  FAILS("for that of a class", "convert", "in", "other", "--skip", "Linear");
}
END_TEST

START_TEST(a_model_with_its_own_code_is_widened_as_it_loads) {
  make_model("in", "{\"model_type\":\"llama\",\"auto_map\":{}}", SPECS(MATRIX(LAYER "fc")));
  SUCCEEDS("convert", "in", "out");
  ck_assert_str_eq(SETTING("dequantize"), "true");
}
END_TEST

START_TEST(verify_holds_the_config_against_the_files) {
  make_model("in", CLASS("llama", "LlamaForCausalLM"), SPECS(MATRIX(LAYER "self_attn.k_proj")));
  SUCCEEDS("convert", "in", "out");
  set_json("out/config.json", "quantization_config.quantization_status", "\"frozen\"");
  assert_verify_finds("unless quantization_status is");
  set_json("out/config.json", "quantization_config.kv_cache_scheme", "{}");
  set_json("out/config.json", "tie_word_embeddings", "false");
  FAILS("3 problems", "verify", "out");
  ASSERT_CONTAINS(fp8.out, LAYER "self_attn.k_scale is missing");
  ASSERT_CONTAINS(fp8.out, "lm_head.weight is missing");
}
END_TEST

TEST_CASES(architectures) {
  tcase_add_test(cases, a_tied_head_of_any_name_is_skipped);
  tcase_add_test(cases, a_kept_module_is_skipped_under_the_name_that_it_gets);
  tcase_add_test(cases, the_rules_of_a_nested_config_are_those_of_its_own_type);
  tcase_add_test(cases, an_encoder_decoder_is_widened_as_it_loads);
  tcase_add_loop_test(cases, what_transformers_misreads_is_quantized_only_for_vllm, 0,
                      sizeof misread / sizeof *misread);
  tcase_add_test(cases, a_type_that_transformers_cannot_load_quantized_is_refused);
  tcase_add_test(cases, include_cannot_make_a_model_that_no_loader_reads);
  tcase_add_test(cases, an_unknown_model_is_converted_where_that_is_certain);
  tcase_add_test(cases, a_model_with_its_own_code_is_widened_as_it_loads);
  tcase_add_test(cases, verify_holds_the_config_against_the_files);
  tcase_add_test(cases, a_skipped_name_that_the_files_have_is_kept);
}
