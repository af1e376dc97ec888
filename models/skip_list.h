/* The modules that a quantization_config says are not quantized, matched as loaders match them. */
#pragma once

#include <jansson.h>

#include "models/pattern.h"

typedef struct model_skip_entry {
  const char *text;
  model_regex *regex;
  bool used; /* it has matched something */
} model_skip_entry;

typedef struct model_skip_list {
  /* compressed-tensors takes whole names and "re:". The loaders of `fp8` checkpoints between them
   * take any ending, and any text that starts at a dot, so `mlp.gate` catches
   * `layers.0.mlp.gate_proj`. */
  bool by_prefix;
  json_t *places, *unwrapped; /* from an entry, and from it without its wrappers, to its index */
  model_skip_entry *entries;
  size_t count, regex_count; /* the regular expressions come first */
} model_skip_list;

/* `names` is an array of strings, or NULL, that must outlive the list. Free the list in any case.
 */
fp8d_status model_skip_list_init(model_skip_list *list, const json_t *names, bool by_prefix,
                                 fp8d_error *error);
void model_skip_list_free(model_skip_list *list);

/* An entry that matches `module`, or NULL. Marks every such entry as used. */
const char *model_skip_list_match(model_skip_list *list, const char *module);

/* Whether an entry is the whole name, or an expression that matches it as it is. */
bool model_skip_list_has(const model_skip_list *list, const char *module);

/* An entry such as "Linear", which names a Python class that a checkpoint does not record. */
bool model_is_class_name(const char *entry);
