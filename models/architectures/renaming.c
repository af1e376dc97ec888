#include "models/architectures/renaming.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/tensor.h"

/* A rule of the table is an array: its kind, its expression, and one or more replacements. */
enum { RULE_KIND, RULE_EXPRESSION, RULE_REPLACEMENTS };

typedef struct model_renaming_rule {
  const json_t *fields;
  const char *place;
  model_regex *regex;
  model_conversion conversion;
} rule;

static const char *field(const json_t *fields, size_t index) {
  return json_string_value(json_array_get(fields, index));
}

static model_conversion conversion_named(const char *name) {
  static const char *const names[] = {"rename", "merge", "weight_rows", "module_rows", "transpose"};
  model_conversion conversion = MODEL_CONVERSION_NONE;
  while (conversion < MODEL_CONVERSION_OTHER && strcmp(name, names[conversion]) != 0) conversion++;
  return conversion;
}

fp8d_status model_renaming_add(model_renaming *renaming, const json_t *row, const char *place,
                               fp8d_error *error) {
  const json_t *list = json_object_get(row, "list");
  rule *rules =
      reallocarray(renaming->rules, renaming->count + json_array_size(list) + 1, sizeof *rules);
  if (!rules) return fp8_fail_memory(error);
  renaming->rules = rules;
  if (!renaming->splits) renaming->splits = json_array();
  if (json_array_extend(renaming->splits, json_object_get(row, "splits")))
    return fp8_fail_memory(error);
  for (size_t i = 0; i < json_array_size(list); i++) {
    const json_t *fields = json_array_get(list, i);
    if (strcmp(field(fields, RULE_KIND), "opaque") == 0) {
      renaming->is_opaque = true;
      continue;
    }
    rule *next = &rules[renaming->count];
    *next = (rule){fields, place, .conversion = conversion_named(field(fields, RULE_KIND))};
    FP8_TRY(model_regex_compile(&next->regex, error, ".*?\\K%s", field(fields, RULE_EXPRESSION)));
    renaming->count++;
  }
  return FP8D_OK;
}

void model_renaming_free(model_renaming *renaming) {
  for (size_t i = 0; i < renaming->count; i++) model_regex_free(renaming->rules[i].regex);
  free(renaming->rules);
  json_decref(renaming->splits);
}

/* The part of `name` that a rule sees, or NULL if the name lies outside of the rule's place. */
static const char *scope_of(const rule *r, const json_t *prefixes, const char *name) {
  if (!r->place) return name;
  for (size_t i = 0; i < json_array_size(prefixes); i++) {
    const char *rest = model_name_below(name, field(prefixes, i));
    if (rest && (rest = model_name_below(rest, r->place))) return rest;
  }
  return model_name_below(name, r->place);
}

/* `name` with the rule's latest match, which was in `scope`, replaced; NULL if memory ran out. */
static const char *replace(const rule *r, size_t target, const char *name, const char *scope,
                           fp8_arena *arena) {
  const fp8_range match = model_regex_group(r->regex, 0);
  const char *head = field(r->fields, RULE_REPLACEMENTS + target), *mark = strstr(head, "\\1");
  const fp8_range group = mark ? model_regex_group(r->regex, 1) : (fp8_range){0};
  return model_format(arena, "%.*s%.*s%.*s%s%s", (int)(scope - name + match.first), name,
                      (int)(mark ? (size_t)(mark - head) : strlen(head)), head, (int)group.count,
                      scope + group.first, mark ? mark + 2 : "", scope + match.first + match.count);
}

/* All rules that rename apply in turn, and then the first of the others that matches. */
fp8d_status model_renaming_apply(const model_renaming *renaming, const json_t *prefixes,
                                 const char *name, fp8_arena *arena, model_renamed *renamed,
                                 fp8d_error *error) {
  for (size_t i = 0; i < renaming->count; i++) {
    const rule *r = &renaming->rules[i];
    const char *scope = r->conversion ? NULL : scope_of(r, prefixes, name);
    if (!scope || !model_regex_matches(r->regex, scope)) continue;
    if (!(name = replace(r, 0, name, scope, arena))) return fp8_fail_memory(error);
  }
  *renamed = (model_renamed){name, .targets = {name}, .target_count = 1};
  for (size_t i = 0; i < renaming->count && !renamed->conversion; i++) {
    const rule *r = &renaming->rules[i];
    const char *scope = r->conversion ? scope_of(r, prefixes, name) : NULL;
    if (!scope || !model_regex_matches(r->regex, scope)) continue;
    renamed->conversion = r->conversion;
    renamed->target_count =
        (size_t)fp8_min((int64_t)json_array_size(r->fields) - RULE_REPLACEMENTS, MODEL_MAX_TARGETS);
    for (size_t k = 0; k < renamed->target_count; k++)
      if (!(renamed->targets[k] = replace(r, k, name, scope, arena))) return fp8_fail_memory(error);
  }
  return FP8D_OK;
}
