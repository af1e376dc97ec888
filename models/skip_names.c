#include "models/skip_names.h"

#include <stdlib.h>

#include "models/experts.h"

#define LAYER_MARK "(*)" /* which no quoted name holds */

static void add_to(model_skip_names *names, json_t *set, const char *text) {
  names->failed |= !text || (*text && file_name_set(set, text, json_null()) != 0);
}

/* `before`, `literal` as a regular expression, and `after`; NULL if memory ran out. */
static const char *regex_of(const model_skip_names *names, const char *before, const char *literal,
                            const char *after) {
  char *quoted = before && literal ? model_regex_quote(literal) : NULL;
  const char *regex =
      quoted ? model_text(names->loader->model, "%s%s%s", before, quoted, after) : NULL;
  free(quoted);
  return regex;
}

void model_skip_names_init(model_skip_names *names, const model_loader *loader) {
  *names = (model_skip_names){loader, json_object(), json_object()};
  const json_t *prefixes = loader->architecture.prefixes;
  const char *wrappers = "(model\\.|language_model\\.";
  for (size_t i = 0; wrappers && i < json_array_size(prefixes); i++) {
    const char *prefix = json_string_value(json_array_get(prefixes, i));
    if (!model_has_word("model language_model", prefix, strlen(prefix)))
      wrappers = regex_of(names, model_text(loader->model, "%s|", wrappers), prefix, "\\.");
  }
  names->wrappers = wrappers ? model_text(loader->model, "%s)*", wrappers) : NULL;
  names->failed = !names->exact || !names->regexes || !names->wrappers;
}

void model_skip_names_free(model_skip_names *names) {
  json_decref(names->exact);
  json_decref(names->regexes);
}

/* Adds a layer's number to those of an expression, in which LAYER_MARK stands for them. */
static void add_layer(model_skip_names *names, const char *regex, const char *number,
                      size_t digits) {
  json_t *numbers = regex ? file_name_get(names->regexes, regex) : NULL;
  if (regex && !numbers && file_name_set(names->regexes, regex, json_object()) == 0)
    numbers = file_name_get(names->regexes, regex);
  names->failed |= json_object_setn_new(numbers, number, digits, json_null()) != 0;
}

/* The first `length` bytes of `module` under any prefixes; with `below`, also all that is in it.
 * The same module of all layers takes one expression, since loaders try each on every module. */
static void add_wrapped(model_skip_names *names, const char *module, size_t length, bool below) {
  model_checkpoint *model = names->loader->model;
  const char *root = model_text(model, "%.*s", (int)length, module), *end = below ? "(\\.|$)" : "$";
  const char *bare = root ? model_architecture_unwrap(&names->loader->architecture, root) : NULL;
  const size_t layer = bare ? model_layer_length(bare) : 0;
  if (layer == 0) {
    add_to(names, names->regexes, regex_of(names, names->wrappers, bare, end));
    return;
  }
  size_t start = layer;
  while (start > 0 && bare[start - 1] != '.') start--;
  const char *head =
      regex_of(names, names->wrappers, model_text(model, "%.*s", (int)start, bare), LAYER_MARK);
  add_layer(names, regex_of(names, head, bare + layer, end), bare + start, layer - start);
}

/* The experts of a layer are kept together, and loaders split or stack them as they like. */
static void add_experts(model_skip_names *names, const char *module) {
  const size_t length = model_experts_length(module);
  add_wrapped(names, module, length ? length : strlen(module), true);
  if (length)
    add_to(names, names->exact, model_text(names->loader->model, "%.*s", (int)length, module));
}

void model_skip_names_add_weight(model_skip_names *names, const model_member *member) {
  const model_weight *weight = model_loader_weight(names->loader, member);
  const bool is_expert =
      model_is_stack(names->loader, member) || model_expert_number(member->name) >= 0;
  if (model_member_is_matrix(member) || is_expert) add_to(names, names->exact, member->module);
  if (is_expert) add_experts(names, weight->module);
  const char *mamba = strstr(member->module, ".mamba."); /* which vLLM calls its mixer */
  if (mamba && model_kind_is_linear(weight->kind))
    add_to(names, names->exact,
           model_text(names->loader->model, "%.*s.mixer.%s", (int)(mamba - member->module),
                      member->module, mamba + strlen(".mamba.")));
  for (size_t i = 0; i < weight->module_count; i++) {
    const char *module = weight->modules[i];
    if (is_expert)
      add_experts(names, module);
    else if (weight->kind != MODEL_KIND_OTHER)
      add_wrapped(names, module, strlen(module), false);
  }
}

/* The length of the name of the outermost tower that holds `module`, or 0. */
static size_t tower_length(const model_loader *loader, const char *module) {
  char root[FP8D_MAX_NAME];
  for (size_t length = 0; module[length] && length < sizeof root;) {
    length += 1 + strcspn(module + length + 1, ".");
    snprintf(root, sizeof root, "%.*s", (int)length, module);
    const model_rule *rule = model_rules_match(&loader->rules, root);
    if (rule && rule->kind == MODEL_RULE_TOWER) return length;
  }
  return 0;
}

void model_skip_names_add_tower(model_skip_names *names, const model_member *member) {
  const model_weight *weight = model_loader_weight(names->loader, member);
  if (model_member_is_matrix(member)) add_to(names, names->exact, member->module);
  for (size_t i = 0; i <= weight->module_count; i++) {
    const char *module = i ? weight->modules[i - 1] : weight->module;
    const size_t length = tower_length(names->loader, module);
    if (length)
      add_wrapped(names, module, length, true);
    else
      model_skip_names_add_weight(names, member);
  }
}

void model_skip_names_add(model_skip_names *names, const char *entry) {
  if (strncmp(entry, "re:", 3) == 0) {
    /* In a list of the method `fp8`, only its brackets may show that it is an expression. */
    add_to(names, names->regexes, model_text(names->loader->model, "(%s)", entry + 3));
  } else if (!strchr(entry, '#')) {
    add_to(names, names->exact, entry);
  } else {
    const char *regex = regex_of(names, "", entry, "$");
    for (const char *mark; regex && (mark = strchr(regex, '#'));)
      regex = model_text(names->loader->model, "%.*s\\d+%s", (int)(mark - regex), regex, mark + 1);
    add_to(names, names->regexes, regex);
  }
}

/* A new string of `prefix` and `key`, with any `numbers` in the place of its mark. */
static json_t *entry_of(const char *prefix, const char *key, json_t *numbers) {
  if (!json_is_object(numbers)) return json_sprintf("%s%s", prefix, key);
  const char *mark = strstr(key, LAYER_MARK), *number, *separator = "(";
  json_t *value;
  char *text = NULL;
  size_t size;
  FILE *out = open_memstream(&text, &size);
  if (!out) return NULL;
  fprintf(out, "%s%.*s", prefix, (int)(mark - key), key);
  json_object_foreach(numbers, number, value) {
    fprintf(out, "%s%s", separator, number);
    separator = "|";
  }
  fprintf(out, ")%s", mark + strlen(LAYER_MARK));
  json_t *entry = ferror(out) | fclose(out) ? NULL : json_string(text);
  free(text);
  return entry;
}

/* Takes `array`, and gives it back with the keys of `set` after `prefix`; or NULL. */
static json_t *with_keys(json_t *array, json_t *set, const char *prefix) {
  const char *key;
  json_t *value;
  json_object_foreach(set, key, value) {
    if (json_array_append_new(array, entry_of(prefix, key, value)) == 0) continue;
    json_decref(array);
    return NULL;
  }
  return array;
}

json_t *model_skip_names_exact(const model_skip_names *names) {
  return names->failed ? NULL : with_keys(json_array(), names->exact, "");
}

json_t *model_skip_names_ignore(const model_skip_names *names) {
  return with_keys(model_skip_names_exact(names), names->regexes, "re:");
}

json_t *model_skip_names_anchored(const model_skip_names *names, const json_t *quantized) {
  model_skip_list list;
  json_t *exact = model_skip_names_exact(names), *anchored = json_array();
  bool failed = model_skip_list_init(&list, exact, true, NULL) != FP8D_OK || !exact;
  for (size_t i = 0; !failed && i < json_array_size(quantized); i++)
    model_skip_list_match(&list, json_string_value(json_array_get(quantized, i)));
  for (size_t i = 0; !failed && i < list.count; i++) {
    const model_skip_entry *entry = &list.entries[i];
    const char *text =
        entry->used || entry->regex ? regex_of(names, "", entry->text, "$") : entry->text;
    failed = json_array_append_new(anchored, json_string(text)) != 0;
  }
  model_skip_list_free(&list);
  json_decref(exact);
  if (!failed) return with_keys(anchored, names->regexes, "");
  json_decref(anchored);
  return NULL;
}
