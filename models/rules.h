/* What is known about model architectures, as tables: which weights stay as they are, which ones
 * loaders fuse, and how experts are stored. */
#pragma once

#include "models/pattern.h"

typedef enum model_rule_kind {
  MODEL_RULE_SENSITIVE,  /* a Linear weight that is safer left alone */
  MODEL_RULE_NOT_LINEAR, /* a matrix that loaders do not quantize */
  MODEL_RULE_TOWER       /* everything below a module that serves another modality */
} model_rule_kind;

typedef struct model_rule {
  model_rule_kind kind;
  const char *reason;
  const char *modules;     /* a regular expression for whole dotted parts of a module's name */
  const char *model_types; /* names between spaces; NULL for every model */
} model_rule;

enum { MODEL_MAX_RULES = 16 };

/* The rules that hold for one model. */
typedef struct model_rules {
  model_regex *compiled[MODEL_MAX_RULES];
} model_rules;

/* Free them in any case. */
fp8d_status model_rules_init(model_rules *rules, const char *model_type, fp8d_error *error);
void model_rules_free(model_rules *rules);

/* The first rule that keeps a module's weight unquantized, or NULL. */
const model_rule *model_rules_match(const model_rules *rules, const char *module);

/* If a loader joins `module` with siblings into one matrix, a name that those share; else NULL. */
const char *model_fused_name(const char *module);

/* The length of "….experts" at the start of an expert's tensor name, or 0 for another tensor. */
size_t model_experts_length(const char *name);
/* Whether `name` is a stack of experts that this model type stores as [experts, N, K]. */
bool model_is_known_stack(const char *model_type, const char *name);

/* The head that a model of this type ties to its embedding, and so leaves out of its files. */
const char *model_tied_head(const char *model_type);
