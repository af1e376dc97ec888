/* Collects the entries of a skip list. vLLM matches them against the names in the files, which it
 * maps to its own. transformers matches them against the names of the modules that it builds, and
 * those differ from class to class. */
#pragma once

#include "models/loader.h"

typedef struct model_skip_names {
  const model_loader *loader;
  json_t *exact;   /* an object whose keys are names, in their order */
  json_t *regexes; /* likewise of regular expressions, without "re:"; a value may hold layers'
                      numbers */
  bool failed;     /* memory ran out */

  const char *wrappers; /* private: an expression for any of the prefixes that loaders add */
} model_skip_names;

/* Free it in any case. */
void model_skip_names_init(model_skip_names *names, const model_loader *loader);
void model_skip_names_free(model_skip_names *names);

/* Adds a tensor that stays unquantized. */
void model_skip_names_add_weight(model_skip_names *names, const model_member *member);

/* Adds the tower that the tensor lies in, with all else in it: loaders rename inside of towers. */
void model_skip_names_add_tower(model_skip_names *names, const model_member *member);

/* Adds an entry as a user, or the table, spells it: "re:" and an expression, or a name in which #
 * stands for any number. */
void model_skip_names_add(model_skip_names *names, const char *entry);

/* A new array for compressed-tensors' `ignore`, or NULL. */
json_t *model_skip_names_ignore(const model_skip_names *names);

/* A new array for `ignored_layers`, which vLLM matches exactly; or NULL. */
json_t *model_skip_names_exact(const model_skip_names *names);

/* A new array for `modules_to_not_convert`, or NULL. There a name also matches as a prefix or a
 * suffix, so one that would catch a module of the array `quantized` is anchored. */
json_t *model_skip_names_anchored(const model_skip_names *names, const json_t *quantized);
