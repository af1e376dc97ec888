/* Writes the config of a conversion, with skip lists that match exactly what was kept. */
#include "models/document.h"
#include "models/mixture.h"
#include "models/selection.h"
#include "models/skip_names.h"

static bool is_quantized(const model_rewrite *plan, size_t index) {
  return plan->steps[index].action == MODEL_ACTION_QUANTIZE;
}

static bool has_rule(const model_weight *weight, model_rule_kind kind) {
  return weight->rule && weight->rule->kind == kind;
}

static void add_kept(model_skip_names *names, const model_rewrite *plan) {
  const model_weight *weights = names->loader->weights;
  bool towers_are_whole = true;
  for (size_t i = 0; i < plan->model->count; i++)
    towers_are_whole &= !has_rule(&weights[i], MODEL_RULE_TOWER) || !is_quantized(plan, i);
  for (size_t i = 0; i < plan->model->count; i++) {
    if (!plan->steps[i].in_skip_list) continue;
    if (towers_are_whole && has_rule(&weights[i], MODEL_RULE_TOWER))
      model_skip_names_add_tower(names, &plan->model->tensors[i]);
    else
      model_skip_names_add_weight(names, &plan->model->tensors[i]);
  }
}

/* The quantized modules by all their names: in the array `names`, and unwrapped in the set `bare`.
 */
static bool list_quantized(const model_rewrite *plan, const model_loader *loader, json_t *names,
                           json_t *bare) {
  for (size_t i = 0; i < plan->model->count; i++) {
    const model_weight *weight = &loader->weights[i];
    for (size_t k = 0; is_quantized(plan, i) && k <= weight->module_count; k++) {
      const char *module = k ? weight->modules[k - 1] : weight->module;
      const char *key = model_architecture_unwrap(&loader->architecture, module);
      if (json_array_append_new(names, json_string_nocheck(module)) ||
          json_object_set_new_nocheck(bare, key, json_null()))
        return false;
    }
  }
  return true;
}

/* Linear layers that a loader builds although the files have no weight for them: a tied head, or
 * the new head of another class. */
static void add_absent(model_skip_names *names, const json_t *quantized) {
  const model_architecture *architecture = &names->loader->architecture;
  if (!architecture->is_known && !json_object_get(quantized, "lm_head"))
    model_skip_names_add(names, "lm_head");
  for (size_t i = 0; i < json_array_size(architecture->optional); i++) {
    const char *module = json_string_value(json_array_get(architecture->optional, i));
    if (!json_object_get(quantized, model_architecture_unwrap(architecture, module)))
      model_skip_names_add(names, module);
  }
}

/* Only the model's own code knows what it calls a head that is tied to its embedding. */
static fp8d_status require_head_name(const model_loader *loader, const char *const *skip,
                                     fp8d_error *error) {
  const model_checkpoint *model = loader->model;
  const char *class_name =
      json_string_value(json_array_get(json_object_get(model->config, "architectures"), 0));
  const bool is_known =
      loader->architecture.is_known && !json_object_get(model->config, "auto_map");
  if (is_known || (skip && *skip) || model_is_mistral_format(model) ||
      (class_name && model_ends_with(class_name, "Model") && !strstr(class_name, "Head")))
    return FP8D_OK;
  const char *embedding = NULL;
  for (const model_weight *w = loader->weights; w < loader->weights + model->count; w++) {
    if (has_rule(w, MODEL_RULE_HEAD) || (w->name && model_ends_with(w->module, "embed_tokens")))
      return FP8D_OK; /* where the embedding has Llama's name, so has the head */
    if (has_rule(w, MODEL_RULE_EMBEDDING) && !embedding) embedding = w->name;
  }
  if (!embedding) return FP8D_OK;
  return fp8_fail(error, FP8D_UNSUPPORTED,
                  "the model has its own code, or is newer than transformers %s, and its head may "
                  "be tied to %s; pass "
                  "--skip with the name of that module in the model's code, as in --skip lm_head",
                  loader->architecture.table_version, embedding);
}

/* vLLM matches a skip list against the names that it maps Mistral's to, and knows of itself which
 * of its modules are no Linear. */
static fp8d_status require_no_skips(const model_rewrite *plan, const model_loader *loader,
                                    fp8d_error *error) {
  if (!model_is_mistral_format(plan->model)) return FP8D_OK;
  for (size_t i = 0; i < plan->model->count; i++) {
    const model_weight *weight = &loader->weights[i];
    const model_preset *preset = plan->steps[i].preset;
    if (preset && preset->scheme.scale_dtype != FP8D_F32)
      return fp8_fail(error, FP8D_UNSUPPORTED, "no loader reads %s in Mistral's own format",
                      preset->name);
    if (preset && preset != plan->preset && !model_experts_length(weight->name))
      return fp8_fail(error, FP8D_UNSUPPORTED, "Mistral's own format takes no --scheme-for");
    if (plan->steps[i].in_skip_list && (!weight->rule || plan->steps[i].warns))
      return fp8_fail(error, FP8D_UNSUPPORTED,
                      "%s would be kept (%s), which Mistral's own format cannot say; convert the "
                      "model in the format of transformers",
                      weight->name, plan->steps[i].reason);
  }
  return FP8D_OK;
}

static json_t *section_of(const model_rewrite *plan, const model_skip_names *names,
                          const json_t *quantized, model_audience audience) {
  model_preset_settings settings = {.pow2 = plan->pow2,
                                    .loader = audience ? model_audience_name(audience) : NULL};
  if (plan->preset->format) {
    model_mixture_groups(plan, names->loader, &settings);
    settings.widens_on_load = plan->widens_on_load;
    settings.skip_list = model_skip_names_ignore(names);
  } else {
    settings.skip_list = model_skip_names_exact(names);
    settings.anchored_skip_list = model_skip_names_anchored(names, quantized);
  }
  return model_preset_config(plan->preset, &settings);
}

fp8d_status model_selection_config(const model_rewrite *plan, const model_loader *loader,
                                   const model_convert_options *options, json_t **section,
                                   fp8d_error *error) {
  FP8_TRY(require_head_name(loader, options->skip, error));
  FP8_TRY(require_no_skips(plan, loader, error));
  model_skip_names names;
  model_skip_names_init(&names, loader);
  json_t *quantized = json_array(), *bare = json_object();
  names.failed |= !quantized || !bare || !list_quantized(plan, loader, quantized, bare);
  add_kept(&names, plan);
  add_absent(&names, bare);
  for (const char *const *entry = options->skip; entry && *entry; entry++)
    model_skip_names_add(&names, *entry);
  *section = section_of(plan, &names, quantized, options->audience);
  json_decref(quantized);
  json_decref(bare);
  model_skip_names_free(&names);
  return *section ? FP8D_OK : fp8_fail_memory(error);
}
