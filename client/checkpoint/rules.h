/* What is known about model architectures, as tables: which weights stay as they are, which ones
 * loaders fuse, and how experts are stored. */
#pragma once

#include "client/checkpoint/pattern.h"

typedef enum fp8_rule_kind {
  FP8_RULE_SENSITIVE,  /* a Linear weight that is safer left alone */
  FP8_RULE_NOT_LINEAR, /* a matrix that loaders do not quantize */
  FP8_RULE_TOWER       /* everything below a module that serves another modality */
} fp8_rule_kind;

typedef struct fp8_rule {
  fp8_rule_kind kind;
  const char *reason;
  const char *modules;     /* a regular expression for whole dotted parts of a module's name */
  const char *model_types; /* names between spaces; NULL for every model */
} fp8_rule;

enum { FP8_MAX_RULES = 16 };

/* The rules that hold for one model. */
typedef struct fp8_rules {
  fp8_regex *compiled[FP8_MAX_RULES];
} fp8_rules;

/* Free them in any case. */
fp8d_status fp8_rules_init(fp8_rules *rules, const char *model_type, fp8d_error *error);
void fp8_rules_free(fp8_rules *rules);

/* The first rule that keeps a module's weight unquantized, or NULL. */
const fp8_rule *fp8_rules_match(const fp8_rules *rules, const char *module);

/* If a loader joins `module` with siblings into one matrix, a name that those share; else NULL. */
const char *fp8_fused_name(const char *module);

/* The length of "….experts" at the start of an expert's tensor name, or 0 for another tensor. */
size_t fp8_experts_length(const char *name);
/* Whether `name` is a stack of experts that this model type stores as [experts, N, K]. */
bool fp8_is_known_stack(const char *model_type, const char *name);

/* The head that a model of this type ties to its embedding, and so leaves out of its files. */
const char *fp8_tied_head(const char *model_type);
