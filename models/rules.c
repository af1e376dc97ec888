#include "models/rules.h"

#include <string.h>

#define COUNT(table) (sizeof(table) / sizeof *(table))

/* A rule that ends in $ is about the module itself; the others also cover all below it. */
static const model_rule table[] = {
    {MODEL_RULE_TOWER, "vision or audio tower",
     "visual|vision|audio|vpm|apm|vit|img_processor|image_encoder|speech_encoder|codec_model|"
     "(vision|audio)_(tower|model|encoder|backbone)|embed_(vision|audio)"},
    {MODEL_RULE_TOWER, "projector of a tower",
     "\\w*projector|connector|merger|resampler|aligner|qformer|vision_language_adapter|"
     "(vision|visual|audio|language)_(projection\\w*|proj|adapter)|^mlp1"},
    {MODEL_RULE_SENSITIVE, "output head",
     "\\w*lm_head\\w*|\\w*classifier|shared_head|embed_out|output_layer|qa_outputs|pooler|v_head|"
     "^(output|head|cls|score|proj_out|decoder$|output_projection|vocab_\\w+)|transformer\\.ff_"
     "out"},
    {MODEL_RULE_NOT_LINEAR, "embedding",
     "\\w*embed\\w*|(\\w+_)?(emb|tokens?|codebook)$|(wte|wpe|shared|\\w*relative_attention_bias)$"},
    {MODEL_RULE_NOT_LINEAR, "embedding", "w$", "ctrl"},
    {MODEL_RULE_NOT_LINEAR, "normalization", "(\\w*[Nn]orm\\d*|ln(_\\w+)?)$"},
    {MODEL_RULE_NOT_LINEAR, "Conv1D, not a Linear weight", "(c_attn|q_attn|c_proj|c_fc)$",
     "gpt2 gpt-sw3 openai-gpt imagegpt decision_transformer clvp"},
    {MODEL_RULE_SENSITIVE, "router",
     "\\w*router\\w*|(gate|gate\\.wg|shared_expert_gate|moe_gate)$"},
    {MODEL_RULE_SENSITIVE, "state-space or indexer parameter",
     "(x_proj|dt_proj|in_proj_(a|b|ba)|indexer\\.weights_proj)$"},
    {MODEL_RULE_SENSITIVE, "multi-token prediction input", "(eh_proj|mtp\\.fc)$"},
    {MODEL_RULE_SENSITIVE, "transformers keeps it in f32", "DenseReluDense\\.wo$"},
};
_Static_assert(COUNT(table) <= MODEL_MAX_RULES, "raise FP8_MAX_RULES");

static const char *const fused[] = {
    "q_proj k_proj v_proj",        "gate_proj up_proj", "w1 w3",
    "q_a_proj kv_a_proj_with_mqa", "query key value",   "wq wk wv",
    "in_proj_qkv in_proj_z",
};

/* These store a stack of experts as [experts, K, N], or interleave its gate and up halves. */
static const char other_stacks[] = "llama4 llama4_text gpt_oss qwen3_vl_moe qwen3_vl_moe_text aria";

static const struct {
  const char *model_types, *head;
} tied_heads[] = {
    {"bert", "cls.predictions.decoder"},
    {"roberta xlm-roberta camembert", "lm_head.decoder"},
    {"distilbert", "vocab_projector"},
    {"modernbert", "decoder"},
    {"whisper", "proj_out"},
    {"biogpt", "output_projection"},
};

static bool has_word(const char *words, const char *word) {
  for (size_t length; *words; words += length + (words[length] == ' ')) {
    length = strcspn(words, " ");
    if (strncmp(words, word, length) == 0 && word[length] == '\0') return true;
  }
  return false;
}

fp8d_status model_rules_init(model_rules *rules, const char *model_type, fp8d_error *error) {
  *rules = (model_rules){0};
  for (size_t i = 0; i < COUNT(table); i++)
    if (!table[i].model_types || has_word(table[i].model_types, model_type))
      FP8_TRY(
          model_regex_compile(&rules->compiled[i], error, "(.*\\.)?(%s)(\\.|$)", table[i].modules));
  return FP8D_OK;
}

void model_rules_free(model_rules *rules) {
  for (size_t i = 0; i < COUNT(table); i++) model_regex_free(rules->compiled[i]);
}

const model_rule *model_rules_match(const model_rules *rules, const char *module) {
  for (size_t i = 0; i < COUNT(table); i++)
    if (rules->compiled[i] && model_regex_matches(rules->compiled[i], model_unwrapped(module)))
      return &table[i];
  return NULL;
}

const char *model_fused_name(const char *module) {
  for (size_t i = 0; i < COUNT(fused); i++)
    if (has_word(fused[i], model_last_part(module))) return fused[i];
  return NULL;
}

size_t model_experts_length(const char *name) {
  static const char part[] = "experts.";
  for (const char *at = name; (at = strstr(at, part)); at++)
    if (at == name || at[-1] == '.') return (size_t)(at - name) + strlen("experts");
  return 0;
}

bool model_is_known_stack(const char *model_type, const char *name) {
  const size_t length = model_experts_length(name);
  return length && !has_word(other_stacks, model_type) &&
         has_word("gate_up_proj gate_proj up_proj down_proj", name + length + 1);
}

const char *model_tied_head(const char *model_type) {
  for (size_t i = 0; i < COUNT(tied_heads); i++)
    if (has_word(tied_heads[i].model_types, model_type)) return tied_heads[i].head;
  return "lm_head";
}
