/* The rules by which transformers turns the names in a checkpoint into those of its own modules. */
#pragma once

#include <jansson.h>

#include "core/arena.h"
#include "models/pattern.h"

/* What happens to a tensor's values on the way. */
typedef enum model_conversion {
  MODEL_CONVERSION_NONE,        /* it is at most renamed */
  MODEL_CONVERSION_MERGE,       /* one expert's weight, which joins a stack */
  MODEL_CONVERSION_WEIGHT_ROWS, /* split or joined by rows, under a rule that knows of scales */
  MODEL_CONVERSION_MODULE_ROWS, /* the same, under a rule for each tensor of the module alike */
  MODEL_CONVERSION_TRANSPOSE,
  MODEL_CONVERSION_OTHER
} model_conversion;

/* The rules of one model class, in their order. A zeroed list is empty. */
typedef struct model_renaming {
  struct model_renaming_rule *rules;
  size_t count;
  /* An array of names such as "mlp.gate_proj.weight", or NULL. For each, a rule splits a weight.
   * transformers fails unless a module with that ending holds its scale. */
  json_t *splits;
  bool is_opaque; /* transformers also has a rule that only Python can follow */
} model_renaming;

/* Appends the rules of a row of the table, to hold below the module `place`, or everywhere if that
 * is NULL. Both must outlast the renaming. */
fp8d_status model_renaming_add(model_renaming *renaming, const json_t *row, const char *place,
                               fp8d_error *error);
void model_renaming_free(model_renaming *renaming);

enum { MODEL_MAX_TARGETS = 4 };

typedef struct model_renamed {
  const char *name; /* after the rules that only rename */
  model_conversion conversion;
  const char *targets[MODEL_MAX_TARGETS]; /* the parameters that it ends up in */
  size_t target_count;
} model_renamed;

/* `prefixes` is an array of the names under which a class may hold its base model. */
fp8d_status model_renaming_apply(const model_renaming *renaming, const json_t *prefixes,
                                 const char *name, fp8_arena *arena, model_renamed *renamed,
                                 fp8d_error *error);
