#include "models/architectures/architecture.h"

#include <string.h>

#include "models/architectures/table.h"
#include "models/document.h"

typedef struct search {
  model_architecture *architecture;
  const json_t *config;
  fp8d_error *error;
} search;

static const char *text_at(const json_t *array, size_t index) {
  return json_string_value(json_array_get(array, index));
}

static bool has_text(const json_t *array, const char *text) {
  for (size_t i = 0; i < json_array_size(array); i++)
    if (strcmp(text_at(array, i), text) == 0) return true;
  return false;
}

/* Gives a row that lasts as long as the architecture. */
static fp8d_status find_row(const search *s, const char *key, const char *name, json_t **row) {
  FP8_TRY(model_table_find(key, name, row, s->error));
  if (*row && json_array_append_new(s->architecture->rows, *row)) return fp8_fail_memory(s->error);
  return FP8D_OK;
}

static fp8d_status add_kinds(const search *s, const json_t *row) {
  static const char *const keys[] = {
      [MODEL_KIND_OTHER] = "other",       [MODEL_KIND_EXPERTS] = "experts",
      [MODEL_KIND_TIED] = "tied",         [MODEL_KIND_F32] = "f32",
      [MODEL_KIND_SUBCLASS] = "subclass", [MODEL_KIND_EXPOSED] = "exposed",
      [MODEL_KIND_LINEAR] = "linear"};
  json_t *kinds = s->architecture->kinds;
  for (model_kind kind = MODEL_KIND_OTHER; kind <= MODEL_KIND_LINEAR; kind++) {
    const json_t *endings = json_object_get(row, keys[kind]);
    for (size_t i = 0; i < json_array_size(endings); i++) {
      const json_t *earlier = json_object_get(kinds, text_at(endings, i));
      if (earlier && json_integer_value(earlier) <= kind) continue;
      if (json_object_set_new(kinds, text_at(endings, i), json_integer(kind)))
        return fp8_fail_memory(s->error);
    }
  }
  return FP8D_OK;
}

static void add_expert_facts(model_facts *facts, const json_t *row) {
  const json_t *names = json_object_get(row, "facts");
  facts->has_stacks |= json_object_get(row, "experts") != NULL;
  facts->linear_experts |= has_text(names, "linear_experts");
  facts->transposed_experts |= has_text(names, "transposed_experts");
  facts->unsplittable_experts |= has_text(names, "unsplittable_experts");
  facts->no_block_experts |= has_text(names, "no_block_experts");
  facts->vllm_splits_experts |= has_text(names, "vllm_splits_experts");
}

/* `entry` is an array: the place where a list of rules holds, or null, and the list's name. */
static fp8d_status add_rules(const search *s, model_renaming *renaming, const json_t *entry,
                             const char *outer_place) {
  json_t *row;
  FP8_TRY(find_row(s, "rules", text_at(entry, 1), &row));
  const char *place = text_at(entry, 0);
  if (outer_place) {
    json_t *joined = json_sprintf("%s%s%s", outer_place, place && *place ? "." : "", place ?: "");
    if (json_array_append_new(s->architecture->rows, joined)) return fp8_fail_memory(s->error);
    place = json_string_value(joined);
  }
  return model_renaming_add(renaming, row, place, s->error);
}

/* A part is a nested config, such as the language model of LLaVA. The row describes the default
 * one; if this config names another type, that type's own row is added at the part's place. */
static fp8d_status add_part(const search *s, const char *key, const json_t *part) {
  model_architecture *architecture = s->architecture;
  const char *usual = text_at(part, 0), *place = text_at(part, 1);
  if ((strstr(key, "vis") || strstr(key, "audio")) &&
      json_array_append(architecture->towers, json_array_get(part, 1)))
    return fp8_fail_memory(s->error);
  if (strcmp(key, "text_config") == 0) architecture->language_model = place;
  const char *type = model_document_text(json_object_get(s->config, key), "model_type", usual);
  if (strcmp(type, usual) == 0) return FP8D_OK;
  json_t *row;
  FP8_TRY(find_row(s, "type", type, &row));
  FP8_TRY(add_kinds(s, row));
  add_expert_facts(&architecture->facts, row);
  const json_t *entries = json_array_get(json_object_get(row, "renamings"), 0);
  for (size_t k = 0; k < architecture->renaming_count; k++)
    for (size_t i = 0; i < json_array_size(entries); i++)
      FP8_TRY(add_rules(s, &architecture->renamings[k], json_array_get(entries, i), place));
  return FP8D_OK;
}

static bool is_in_replaced_part(const search *s, json_t *parts, const char *place) {
  const char *key;
  json_t *part;
  json_object_foreach(parts, key, part) {
    const char *type = model_document_text(json_object_get(s->config, key), "model_type", NULL);
    if (place && type && strcmp(type, text_at(part, 0)) != 0 &&
        model_name_below(place, text_at(part, 1)))
      return true;
  }
  return false;
}

static fp8d_status add_type(const search *s, const json_t *row) {
  model_architecture *architecture = s->architecture;
  const json_t *facts = json_object_get(row, "facts");
  architecture->is_known = true;
  architecture->facts.bypasses_forward = has_text(facts, "bypasses_forward");
  architecture->facts.weight_buffers = has_text(facts, "weight_buffers");
  architecture->facts.no_towers = has_text(facts, "no_towers");
  add_expert_facts(&architecture->facts, row);
  architecture->optional = json_object_get(row, "optional");
  json_t *prefixes = json_object_get(row, "prefixes"), *parts = json_object_get(row, "parts");
  if (prefixes && json_array_extend(architecture->prefixes, prefixes))
    return fp8_fail_memory(s->error);
  FP8_TRY(add_kinds(s, row));

  const char *class_name = text_at(json_object_get(s->config, "architectures"), 0);
  architecture->own_class = json_object_get(json_object_get(row, "classes"), class_name ?: "");
  architecture->own_renaming =
      (size_t)json_integer_value(json_object_get(architecture->own_class, "renaming"));
  const json_t *renamings = json_object_get(row, "renamings");
  if (json_array_size(renamings) > MODEL_MAX_RENAMINGS)
    return fp8_fail(s->error, FP8D_INTERNAL, "the table has too many renamings for one type");
  if (renamings) architecture->renaming_count = json_array_size(renamings);
  for (size_t k = 0; k < json_array_size(renamings); k++) {
    const json_t *entries = json_array_get(renamings, k);
    for (size_t i = 0; i < json_array_size(entries); i++)
      if (!is_in_replaced_part(s, parts, text_at(json_array_get(entries, i), 0)))
        FP8_TRY(add_rules(s, &architecture->renamings[k], json_array_get(entries, i), NULL));
  }
  const char *key;
  json_t *part;
  json_object_foreach(parts, key, part) FP8_TRY(add_part(s, key, part));
  return FP8D_OK;
}

fp8d_status model_architecture_find(model_architecture *architecture, const json_t *config,
                                    fp8d_error *error) {
  *architecture = (model_architecture){.prefixes = json_array(),
                                       .towers = json_array(),
                                       .renaming_count = 1,
                                       .rows = json_array(),
                                       .kinds = json_object()};
  if (!architecture->prefixes || !architecture->towers || !architecture->rows ||
      !architecture->kinds)
    return fp8_fail_memory(error);
  const search s = {architecture, config, error};
  json_t *row;
  FP8_TRY(find_row(&s, NULL, NULL, &row));
  architecture->table_version = model_document_text(row, "transformers", "");
  FP8_TRY(add_kinds(&s, row));
  FP8_TRY(find_row(&s, "type", model_document_text(config, "model_type", ""), &row));
  return row ? add_type(&s, row) : FP8D_OK;
}

void model_architecture_free(model_architecture *architecture) {
  for (size_t k = 0; k < architecture->renaming_count; k++)
    model_renaming_free(&architecture->renamings[k]);
  json_decref(architecture->prefixes);
  json_decref(architecture->towers);
  json_decref(architecture->rows);
  json_decref(architecture->kinds);
}

model_kind model_architecture_kind(const model_architecture *architecture, const char *module) {
  char generic[FP8D_MAX_NAME];
  model_generic_name(module, "#", generic, sizeof generic);
  for (const char *ending = generic; ending;) {
    const json_t *kind = json_object_get(architecture->kinds, ending);
    if (kind) return (model_kind)json_integer_value(kind);
    if ((ending = strchr(ending, '.'))) ending++;
  }
  return MODEL_KIND_UNKNOWN;
}

const char *model_architecture_unwrap(const model_architecture *architecture, const char *name) {
  for (const char *before = NULL; name != before;) {
    before = name;
    name = model_unwrapped(name);
    for (size_t i = 0; i < json_array_size(architecture->prefixes); i++) {
      const char *rest = model_name_below(name, text_at(architecture->prefixes, i));
      if (rest && *rest) name = rest;
    }
  }
  return name;
}

bool model_architecture_builds(const model_architecture *architecture, const char *module) {
  return model_has_word(model_document_text(architecture->own_class, "children", ""), module,
                        strcspn(module, "."));
}

const char *model_architecture_place(const model_architecture *architecture, const char *module,
                                     fp8_arena *arena) {
  if (model_architecture_builds(architecture, module)) return module;
  for (size_t i = 0; i < json_array_size(architecture->prefixes); i++) {
    const char *prefix = text_at(architecture->prefixes, i);
    if (model_architecture_builds(architecture, prefix))
      return model_format(arena, "%s.%s", prefix, module);
    const char *rest = model_name_below(module, prefix);
    if (rest) return rest;
  }
  return module;
}
