/* Writes the skip lists so that each loader matches exactly what was kept. */
#include <stdlib.h>

#include "models/selection.h"

/* An ordered set of strings. */
typedef struct name_set {
  json_t *names, *seen;
  bool failed;
} name_set;

static void add(name_set *set, const char *name) {
  if (json_object_get(set->seen, name)) return;
  set->failed |= json_object_set_new_nocheck(set->seen, name, json_null()) ||
                 json_array_append_new(set->names, file_name_json(name));
}

/* A new string of `before`, `literal` as a regular expression, and `after`. */
static char *regex_of(const char *before, const char *literal, const char *after) {
  char *quoted = literal ? model_regex_quote(literal) : NULL, *regex = NULL;
  if (quoted && asprintf(&regex, "%s%s%s", before, quoted, after) < 0) regex = NULL;
  free(quoted);
  return regex;
}

/* compressed-tensors sees the loader's names, not the file's. This one holds under any wrappers. */
static void add_subtree(name_set *set, const char *root) {
  char *regex =
      regex_of("re:" MODEL_WRAPPERS_REGEX, root ? model_unwrapped(root) : NULL, "(\\.|$)");
  if (regex) add(set, regex);
  set->failed |= !regex;
  free(regex);
}

static bool in_tower(const model_rules *rules, const char *module) {
  const model_rule *rule = model_rules_match(rules, module);
  return rule && rule->kind == MODEL_RULE_TOWER;
}

/* Loaders also rename what lies inside a tower, so it is named by its root. */
static void add_tower(name_set *set, const model_rules *rules, const char *module) {
  char *root = strdup(module);
  for (char *dot = root; dot && (dot = strchr(dot + 1, '.'));) {
    *dot = '\0';
    if (in_tower(rules, root)) break;
    *dot = '.';
  }
  add_subtree(set, root);
  free(root);
}

/* The experts of a layer are kept together, and loaders split or stack them as they like. */
static void add_experts(name_set *set, const model_member *member) {
  const size_t length = model_experts_length(member->name);
  char *root = length ? strndup(member->name, length) : strdup(member->module);
  add_subtree(set, root);
  free(root);
}

static void add_for_renaming_loaders(name_set *set, const model_rewrite *plan,
                                     const model_rules *rules) {
  const model_checkpoint *model = plan->model;
  bool multimodal = false, towers_whole = true;
  for (size_t i = 0; i < model->count; i++) {
    if (!in_tower(rules, model->tensors[i].module)) continue;
    multimodal = true;
    towers_whole &= plan->steps[i].action != MODEL_ACTION_QUANTIZE;
  }
  for (size_t i = 0; i < model->count; i++) {
    const model_member *member = &model->tensors[i];
    if (!plan->steps[i].in_skip_list) continue;
    if (towers_whole && in_tower(rules, member->module))
      add_tower(set, rules, member->module);
    else if (model_experts_length(member->name) || !model_member_is_matrix(member))
      add_experts(set, member);
    else if (multimodal)
      add_subtree(set, member->module);
  }
}

static void add_kept(name_set *set, const model_rewrite *plan) {
  const model_checkpoint *model = plan->model;
  const char *head = model_tied_head(model->model_type);
  bool has_head = false;
  for (size_t i = 0; i < model->count; i++) {
    const model_member *member = &model->tensors[i];
    if (plan->steps[i].in_skip_list && *member->module) add(set, member->module);
    has_head |=
        model_member_is_matrix(member) && strcmp(model_unwrapped(member->module), head) == 0;
  }
  if (!has_head) add(set, head);
}

/* A copy of `names` in which an entry that would catch a quantized module, as `mlp.gate` catches
 * `mlp.gate_proj`, is anchored at its end. */
static json_t *anchored(const json_t *names, const model_rewrite *plan) {
  model_skip_list list;
  json_t *copy = json_array();
  bool failed = model_skip_list_init(&list, names, true, NULL) != FP8D_OK;
  for (size_t i = 0; !failed && i < plan->model->count; i++)
    if (plan->steps[i].action == MODEL_ACTION_QUANTIZE)
      model_skip_list_match(&list, plan->model->tensors[i].module);
  for (size_t i = 0; !failed && i < list.count; i++) {
    const model_skip_entry *entry = &list.entries[i];
    const bool needs_regex = entry->used || entry->regex;
    char *regex = needs_regex ? regex_of("", entry->text, "$") : NULL;
    failed = json_array_append_new(copy, json_string(needs_regex ? regex : entry->text)) != 0;
    free(regex);
  }
  model_skip_list_free(&list);
  if (!failed) return copy;
  json_decref(copy);
  return NULL;
}

json_t *model_selection_config(const model_rewrite *plan, const model_rules *rules) {
  name_set set = {json_array(), json_object()};
  add_kept(&set, plan);
  if (plan->preset->format) add_for_renaming_loaders(&set, plan, rules);
  json_t *prefixes = plan->preset->format ? NULL : anchored(set.names, plan);
  json_t *config =
      set.failed ? NULL : model_preset_config(plan->preset, plan->scheme.pow2, set.names, prefixes);
  json_decref(prefixes);
  json_decref(set.names);
  json_decref(set.seen);
  return config;
}
