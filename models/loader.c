#include "models/loader.h"

#include <stdlib.h>

const char *model_audience_name(model_audience audience) {
  static const char *const names[] = {"all", "vllm", "transformers-gpu"};
  return names[audience];
}

bool model_audience_named(const char *name, model_audience *audience) {
  for (*audience = MODEL_FOR_ALL; *audience <= MODEL_FOR_TRANSFORMERS_GPU; ++*audience)
    if (strcmp(name, model_audience_name(*audience)) == 0) return true;
  return false;
}

/* "M" for "M.weight". A stack, which is a parameter of another name, is its own module. */
static const char *module_of(model_checkpoint *model, const char *parameter) {
  if (!model_ends_with(parameter, ".weight")) return parameter;
  return model_text(model, "%.*s", (int)(strlen(parameter) - strlen(".weight")), parameter);
}

static fp8d_status add_modules(const model_loader *loader, const model_renamed *renamed,
                               model_weight *weight, fp8d_error *error) {
  for (size_t k = 0; k < renamed->target_count; k++) {
    const char *module = module_of(loader->model, renamed->targets[k]);
    if (!module) return fp8_fail_memory(error);
    size_t i = 0;
    while (i < weight->module_count && strcmp(weight->modules[i], module) != 0) i++;
    if (i == weight->module_count) weight->modules[weight->module_count++] = module;
  }
  return FP8D_OK;
}

static model_kind kind_of(const model_loader *loader, const model_weight *weight) {
  if (weight->conversion == MODEL_CONVERSION_MERGE) return MODEL_KIND_LINEAR;
  const model_kind kind = model_architecture_kind(&loader->architecture, weight->modules[0]);
  const bool is_bare = !model_ends_with(weight->target, ".weight");
  return is_bare && kind != MODEL_KIND_EXPERTS ? MODEL_KIND_OTHER : kind;
}

static const model_rule *rule_of(const model_loader *loader, const model_weight *weight) {
  const model_architecture *architecture = &loader->architecture;
  const model_rule *rule = model_rules_match(&loader->rules, weight->module);
  if (!rule && weight->conversion != MODEL_CONVERSION_MERGE)
    rule = model_rules_match(&loader->rules, weight->modules[0]);
  const char *bare = model_architecture_unwrap(architecture, weight->modules[0]);
  for (size_t i = 0; !architecture->facts.no_towers && i < json_array_size(architecture->towers);
       i++)
    if (model_name_below(bare, json_string_value(json_array_get(architecture->towers, i))))
      return model_tower_rule;
  return rule;
}

fp8d_status model_loader_describe(const model_loader *loader, const char *name,
                                  model_weight *weight, fp8d_error *error) {
  const model_architecture *architecture = &loader->architecture;
  fp8_arena *arena = &loader->model->arena;
  const char *modules[MODEL_MAX_RENAMINGS * MODEL_MAX_TARGETS];
  *weight = (model_weight){name, module_of(loader->model, name), .modules = modules};
  for (size_t i = 0; i < architecture->renaming_count; i++) {
    const size_t k = (architecture->own_renaming + i) % architecture->renaming_count;
    model_renamed renamed;
    FP8_TRY(model_renaming_apply(&architecture->renamings[k], architecture->prefixes, name, arena,
                                 &renamed, error));
    FP8_TRY(add_modules(loader, &renamed, weight, error));
    if (i == 0) weight->own_module_count = weight->module_count;
    if (i == 0) weight->target = renamed.targets[0];
    if (!weight->conversion) weight->conversion = renamed.conversion;
  }
  weight->modules = fp8_arena_copy(arena, modules, weight->module_count, sizeof *modules);
  if (!weight->module || !weight->modules) return fp8_fail_memory(error);
  weight->kind = kind_of(loader, weight);
  weight->rule = rule_of(loader, weight);
  return FP8D_OK;
}

/* As CLIP's image classifier, which has the config of a whole CLIP. */
static bool is_only_towers(const model_loader *loader) {
  for (size_t i = 0; i < loader->model->count; i++)
    if (model_kind_is_linear(loader->weights[i].kind) && !loader->weights[i].rule) return false;
  return loader->architecture.own_class && loader->model->shard_count > 0;
}

static fp8d_status lift_tower_rules(model_loader *loader, fp8d_error *error) {
  loader->architecture.facts.no_towers = true;
  model_rules_free(&loader->rules);
  FP8_TRY(model_rules_init(&loader->rules, false, error));
  for (model_weight *w = loader->weights; w < loader->weights + loader->model->count; w++)
    if (w->name) w->rule = rule_of(loader, w);
  return FP8D_OK;
}

fp8d_status model_loader_open(model_loader *loader, model_checkpoint *model, fp8d_error *error) {
  *loader = (model_loader){model, .weights = calloc(model->count + 1, sizeof *loader->weights)};
  if (!loader->weights) return fp8_fail_memory(error);
  FP8_TRY(model_architecture_find(&loader->architecture, model->config, error));
  FP8_TRY(model_rules_init(&loader->rules, !loader->architecture.facts.no_towers, error));
  for (size_t i = 0; i < model->count; i++) {
    const model_member *member = &model->tensors[i];
    const bool has_values = member->role == MODEL_ROLE_PLAIN || member->role == MODEL_ROLE_CODES;
    if (has_values && member->source.data->rank >= 2)
      FP8_TRY(model_loader_describe(loader, member->name, &loader->weights[i], error));
  }
  return is_only_towers(loader) ? lift_tower_rules(loader, error) : FP8D_OK;
}

void model_loader_close(model_loader *loader) {
  model_architecture_free(&loader->architecture);
  model_rules_free(&loader->rules);
  free(loader->weights);
}

const char *model_loader_identity(const model_loader *loader, const char *name) {
  const model_architecture *architecture = &loader->architecture;
  model_renamed renamed;
  if (model_renaming_apply(&architecture->renamings[architecture->own_renaming],
                           architecture->prefixes, name, &loader->model->arena, &renamed, NULL))
    return NULL;
  return model_architecture_unwrap(architecture, renamed.name);
}

/* A head that the files hold, and that the config says nothing about, is a tensor of its own. */
bool model_loader_is_tied(const model_loader *loader, const model_weight *weight) {
  const json_t *ties = json_object_get(loader->model->config, "tie_word_embeddings");
  if (weight->kind != MODEL_KIND_TIED || json_is_false(ties)) return false;
  return json_is_true(ties) || !weight->rule || weight->rule->kind != MODEL_RULE_HEAD;
}
