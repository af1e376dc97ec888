/* Gives a model the quantization config of its reference. */
#include "models/like.h"
#include "models/skip_names.h"

/* Takes `entries`, and appends them to the section's list of that name, if it has one. */
static bool extend(json_t *section, const char *key, bool creates, json_t *entries) {
  json_t *list = json_object_get(section, key);
  if (section && !json_is_array(list) && creates && json_array_size(entries))
    return json_object_set_new(section, key, entries) == 0;
  const bool extended = entries && (!json_is_array(list) || json_array_extend(list, entries) == 0);
  json_decref(entries);
  return extended;
}

static bool extend_skip_lists(json_t *section, model_method method, const model_skip_names *names) {
  if (method == MODEL_METHOD_COMPRESSED_TENSORS)
    return extend(section, "ignore", true, model_skip_names_ignore(names));
  const bool is_fp8 = method == MODEL_METHOD_FP8;
  /* Without a list of its own, transformers finds the head by itself, and must not lose that. */
  const bool has_list = json_array_size(json_object_get(section, "ignored_layers")) ||
                        json_array_size(json_object_get(section, "modules_to_not_convert"));
  return extend(section, "ignore", false, model_skip_names_exact(names)) &&
         extend(section, "exclude_modules", false, model_skip_names_exact(names)) &&
         extend(section, "ignored_layers", false, model_skip_names_exact(names)) &&
         extend(section, "modules_to_not_convert", is_fp8 && !has_list,
                model_skip_names_exact(names));
}

static bool has_tensor(const model_loader *ours, const model_loader *theirs,
                       const model_member *tensor) {
  const char *wanted =
      model_architecture_unwrap(&theirs->architecture, model_loader_weight(theirs, tensor)->target);
  for (const model_weight *w = ours->weights; w < ours->weights + ours->model->count; w++)
    if (w->kind == MODEL_KIND_TIED &&
        strcmp(model_architecture_unwrap(&ours->architecture, w->target), wanted) == 0)
      return true;
  return false;
}

fp8d_status model_like_config(const model_rewrite *plan, const model_loader *loader, json_t *config,
                              json_t **side_config, fp8d_error *error) {
  model_checkpoint *reference = &plan->reference->model;
  model_skip_names names;
  model_skip_names_init(&names, loader);
  for (size_t i = 0; i < plan->model->count; i++) {
    const model_member *member = &plan->model->tensors[i];
    if (!plan->steps[i].in_skip_list || model_layout_skips(&reference->layout, member->module))
      continue;
    model_skip_names_add_weight(&names, member);
    if (reference->layout.method == MODEL_METHOD_FP8) model_skip_names_add(&names, "lm_head");
  }
  /* A head that is tied here, and so in no file, may be FP8 and a tensor of its own there. */
  for (const model_member *t = reference->tensors; t < reference->tensors + reference->count; t++) {
    const bool is_head = model_loader_weight(&plan->reference->loader, t)->kind == MODEL_KIND_TIED;
    if (is_head && t->source.scale && !has_tensor(loader, &plan->reference->loader, t))
      model_skip_names_add(&names, t->module);
  }
  *side_config = json_deep_copy(reference->side_config);
  const model_method method = reference->layout.method;
  const bool done = (*side_config || !reference->side_config) &&
                    model_layout_copy(config, reference->config) &&
                    extend_skip_lists(model_layout_section(config, NULL), method, &names) &&
                    extend_skip_lists(model_layout_section(NULL, *side_config), method, &names);
  model_skip_names_free(&names);
  return done ? FP8D_OK : fp8_fail_memory(error);
}
