/* Conventions of names, which hold across architectures: which weights are better left unquantized,
 * and which ones vLLM joins. What a loader builds is in models/architectures/. */
#pragma once

#include "models/pattern.h"

typedef enum model_rule_kind {
  MODEL_RULE_TOWER, /* everything below a module that serves another modality */
  MODEL_RULE_HEAD,
  MODEL_RULE_EMBEDDING,
  MODEL_RULE_ROUTER,
  MODEL_RULE_SENSITIVE /* any other weight that is safer left alone */
} model_rule_kind;

typedef struct model_rule {
  model_rule_kind kind;
  const char *reason;
  const char *modules; /* a regular expression for whole dotted parts of a module's name */
} model_rule;

extern const model_rule *const model_tower_rule;

enum { MODEL_MAX_RULES = 16 };

typedef struct model_rules {
  model_regex *compiled[MODEL_MAX_RULES];
} model_rules;

/* Free them in any case. */
fp8d_status model_rules_init(model_rules *rules, bool has_towers, fp8d_error *error);
void model_rules_free(model_rules *rules);

/* The first rule that keeps a module's weight unquantized, or NULL. */
const model_rule *model_rules_match(const model_rules *rules, const char *module);

/* If vLLM joins `module` with siblings into one matrix, the last parts of their names in the order
 * of joining, between spaces; else NULL. */
const char *model_fused_name(const char *module);

/* The length of "….experts" at the start of an expert's tensor name, or 0 for another tensor. */
size_t model_experts_length(const char *name);
/* 3 for "….experts.3.…" and for "….experts.expert_3.…"; else -1. */
int64_t model_expert_number(const char *name);
