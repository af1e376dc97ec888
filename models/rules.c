#include "models/rules.h"

#include <stdlib.h>
#include <string.h>

#define COUNT(table) (sizeof(table) / sizeof *(table))

/* A rule that ends in $ is about the module itself; the others also cover all below it. */
static const model_rule table[] = {
    {MODEL_RULE_TOWER, "vision or audio tower",
     "visual|vision|audio|vpm|apm|vit|img_processor|image_encoder|speech_encoder|codec_model|"
     "(vision|audio)_(tower|model|encoder|backbone)|embed_(vision|audio)|"
     "(image|video)_tower"},
    {MODEL_RULE_TOWER, "projector of a tower",
     "\\w*projector|connector|merger|resampler|aligner|qformer|vision_language_adapter|"
     "(vision|visual|audio|language)_(projection\\w*|proj|adapter)|^mlp1"},
    {MODEL_RULE_HEAD, "output head",
     "\\w*lm_head\\w*|\\w*classifier|shared_head|embed_out|output_layer|qa_outputs|pooler|v_head|"
     "^(output|head|cls|score|proj_out|decoder$|output_projection|vocab_\\w+)|transformer\\.ff_"
     "out"},
    {MODEL_RULE_EMBEDDING, "embedding",
     "\\w*embed\\w*|(\\w+_)?(emb|tokens?|codebook)$|(wte|wpe|shared|\\w*relative_attention_bias)$"},
    {MODEL_RULE_SENSITIVE, "normalization", "(\\w*[Nn]orm\\d*|ln(_\\w+)?)$"},
    {MODEL_RULE_ROUTER, "router", "\\w*router\\w*|(gate|gate\\.wg|shared_expert_gate|moe_gate)$"},
    {MODEL_RULE_SENSITIVE, "state-space or indexer parameter",
     "(x_proj|dt_proj|in_proj_(a|b|ba)|indexer\\.weights_proj)$"},
    {MODEL_RULE_SENSITIVE, "multi-token prediction input", "(eh_proj|mtp\\.fc)$"},
};
_Static_assert(COUNT(table) <= MODEL_MAX_RULES, "raise MODEL_MAX_RULES");

const model_rule *const model_tower_rule = table;

static const char *const fused[] = {
    "q_proj k_proj v_proj",        "gate_proj up_proj", "w1 w3",
    "q_a_proj kv_a_proj_with_mqa", "query key value",   "wq wk wv",
    "in_proj_qkv in_proj_z",
};

fp8d_status model_rules_init(model_rules *rules, bool has_towers, fp8d_error *error) {
  *rules = (model_rules){0};
  for (size_t i = 0; i < COUNT(table); i++)
    if (has_towers || table[i].kind != MODEL_RULE_TOWER)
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
  const char *last = model_last_part(module);
  for (size_t i = 0; i < COUNT(fused); i++)
    if (model_has_word(fused[i], last, strlen(last))) return fused[i];
  return NULL;
}

size_t model_experts_length(const char *name) {
  static const char part[] = "experts.";
  for (const char *at = name; (at = strstr(at, part)); at++)
    if (at == name || at[-1] == '.') return (size_t)(at - name) + strlen("experts");
  return 0;
}

int64_t model_expert_number(const char *name) {
  enum { MOST_DIGITS = 6 };
  const size_t length = model_experts_length(name);
  if (!length) return -1;
  const char *part = name + length + 1;
  if (strncmp(part, "expert_", strlen("expert_")) == 0) part += strlen("expert_");
  const size_t digits = strspn(part, "0123456789");
  return digits && digits <= MOST_DIGITS && part[digits] == '.' ? strtoll(part, NULL, 10) : -1;
}
