#include "models/mixture.h"

#include "models/experts.h"
#include "models/objections.h"
#include "models/skip_names.h"

static bool has(const model_mixture *mixture, const model_preset *preset) {
  for (size_t i = 0; i < mixture->count; i++)
    if (mixture->presets[i] == preset) return true;
  return false;
}

model_mixture model_mixture_of(const model_rewrite *plan, const model_loader *loader,
                               model_mixture_filter *filter, bool wanted) {
  model_mixture mixture = {0};
  for (size_t i = 0; i < plan->model->count; i++) {
    const model_preset *preset = plan->steps[i].preset;
    if (preset && !has(&mixture, preset) && filter(loader, &plan->model->tensors[i]) == wanted)
      mixture.presets[mixture.count++] = preset;
  }
  return mixture;
}

/* `firsts` maps a key to the index of the first weight that has it. */
static fp8d_status check_partners(const model_rewrite *plan, const model_loader *loader,
                                  json_t *firsts, fp8d_error *error) {
  const model_member *tensors = plan->model->tensors;
  for (size_t i = 0; i < plan->model->count; i++) {
    if (!plan->steps[i].preset) continue;
    const bool is_expert = model_is_of_experts(loader, &tensors[i]);
    const char *key = is_expert ? "experts" : model_fused_key(plan->model, tensors[i].name);
    if (!key) return fp8_fail_memory(error);
    const json_t *place = json_object_get(firsts, key);
    if (*key && !place && json_object_set_new_nocheck(firsts, key, json_integer((json_int_t)i)))
      return fp8_fail_memory(error);
    const size_t first = place ? (size_t)json_integer_value(place) : i;
    if (plan->steps[first].preset != plan->steps[i].preset)
      return fp8_fail(error, FP8D_INVALID,
                      "%s would be %s and %s %s, but %s: give --scheme-for a pattern for both",
                      tensors[first].name, plan->steps[first].preset->name, tensors[i].name,
                      plan->steps[i].preset->name,
                      is_expert ? "all experts take one scheme" : "loaders fuse them");
  }
  return FP8D_OK;
}

fp8d_status model_mixture_check(const model_rewrite *plan, const model_loader *loader,
                                fp8d_error *error) {
  json_t *firsts = json_object();
  const fp8d_status status = check_partners(plan, loader, firsts, error);
  json_decref(firsts);
  return status;
}

/* The modules that have this preset and are no experts, by all their names. */
static json_t *targets_of(const model_rewrite *plan, const model_loader *loader,
                          const model_preset *preset) {
  model_skip_names names;
  model_skip_names_init(&names, loader);
  for (size_t i = 0; i < plan->model->count; i++) {
    const model_member *member = &plan->model->tensors[i];
    if (plan->steps[i].preset != preset || model_is_of_experts(loader, member)) continue;
    model_skip_names_add_weight(&names, member);
  }
  json_t *targets = model_skip_names_ignore(&names);
  model_skip_names_free(&names);
  return targets;
}

/* With no quantized experts, transformers still takes some group for theirs. One of FP8, which
 * applies to no module, then keeps it from losing weights. */
static bool needs_idle_group(const model_rewrite *plan, const model_loader *loader) {
  bool has_fp4 = false, has_endangered = false;
  for (size_t i = 0; i < plan->model->count; i++)
    has_fp4 |= plan->steps[i].preset && fp8_is_fp4(plan->steps[i].preset->scheme.format);
  for (size_t i = 0; has_fp4 && !has_endangered && i < plan->model->count; i++)
    has_endangered =
        !plan->steps[i].preset && model_is_lost_beside_fp4(loader, &plan->model->tensors[i]);
  return has_endangered;
}

/* transformers gives the experts the first group whose expressions mention them, so theirs comes
 * before any that may name shared experts. Names come before the class, or compressed-tensors would
 * warn that they match nothing. */
void model_mixture_groups(const model_rewrite *plan, const model_loader *loader,
                          model_preset_settings *settings) {
  model_mixture experts = model_mixture_of(plan, loader, model_is_of_experts, true);
  const model_mixture others = model_mixture_of(plan, loader, model_is_of_experts, false);
  const model_preset *usual = others.count ? *others.presets : *experts.presets;
  if (!usual || has(&others, plan->preset)) usual = plan->preset;
  const bool is_idle = !experts.count && needs_idle_group(plan, loader);
  if (is_idle) experts.presets[experts.count++] = model_preset_named("dynamic");
  model_preset_group *group = settings->groups;
  const model_preset_group all_others = {usual, json_pack("[s]", "Linear")};
  if (others.count <= 1) *group++ = all_others;
  if (experts.count && (*experts.presets != usual || others.count > 1))
    *group++ = (model_preset_group){*experts.presets, json_pack("[s]", "re:(.*\\.)?experts\\.")};
  for (size_t i = 0; i < others.count; i++)
    if (others.presets[i] != usual)
      *group++ =
          (model_preset_group){others.presets[i], targets_of(plan, loader, others.presets[i])};
  if (others.count > 1) *group++ = all_others;
  settings->group_count = (size_t)(group - settings->groups);
}
