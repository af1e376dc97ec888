#include "models/selection.h"

#include <stdlib.h>

#include "models/candidate.h"
#include "models/experts.h"
#include "models/mixture.h"
#include "models/user_patterns.h"

static fp8d_status refuse_unknown(const model_selection *s, const model_member *member) {
  return fp8_fail(
      s->error, FP8D_UNSUPPORTED,
      "%s: transformers %s has no model_type \"%s\", so this may or may not be a Linear "
      "weight; pass --include %s if it is one, or --exclude %s",
      member->name, s->loader->architecture.table_version, s->plan->model->model_type,
      model_last_part(member->module), model_last_part(member->module));
}

static fp8d_status decide_included(const model_selection *s, const model_member *member,
                                   model_step *step) {
  const model_weight *weight = model_loader_weight(s->loader, member);
  if (model_member_is_matrix(member) && weight->kind == MODEL_KIND_OTHER)
    *step =
        model_keep_unwillingly("--include names it, but loaders read scales only in Linear layers");
  else if (model_loader_is_tied(s->loader, weight))
    *step = model_keep_unwillingly("--include names it, but it is tied to another weight");
  else
    FP8_TRY(model_candidate_decide(s, member, step));
  if (step->action == MODEL_ACTION_QUANTIZE && weight->rule) step->reason = "included by --include";
  return FP8D_OK;
}

static fp8d_status decide(const model_selection *s, model_user_patterns *patterns,
                          const model_member *member, model_step *step) {
  const model_wish wish = model_user_patterns_match(patterns, member);
  const model_weight *weight = model_loader_weight(s->loader, member);
  const bool is_matrix = model_member_is_matrix(member);
  if (!is_matrix && !model_is_stack(s->loader, member))
    *step =
        (model_step){MODEL_ACTION_KEEP, "not a Linear weight", model_kind_is_linear(weight->kind)};
  else if (wish >= MODEL_WISH_EXCLUDE)
    *step = model_keep(wish == MODEL_WISH_SKIP ? "named by --skip" : "excluded by --exclude");
  else if (wish == MODEL_WISH_INCLUDE)
    return decide_included(s, member, step);
  else if (weight->rule)
    *step = model_keep(weight->rule->reason);
  else if (is_matrix && weight->kind == MODEL_KIND_OTHER)
    *step = model_keep("its module is no Linear");
  else if (weight->kind == MODEL_KIND_TIED)
    *step = model_keep("it may be tied to another weight");
  else if (weight->kind == MODEL_KIND_F32)
    *step = model_keep("transformers keeps it in f32");
  else if (!is_matrix || weight->kind != MODEL_KIND_UNKNOWN || model_fused_name(member->module) ||
           model_expert_number(member->name) >= 0 || model_is_mistral_format(s->plan->model))
    return model_candidate_decide(s, member, step);
  else if (s->loader->architecture.is_known)
    *step =
        model_keep_unwillingly("transformers has no such module; if it is a Linear, --include it");
  else
    return refuse_unknown(s, member);
  return FP8D_OK;
}

const char *model_partner_key(const model_loader *loader, const model_member *member) {
  const size_t experts = model_experts_length(member->name);
  if (experts) return model_text(loader->model, "%.*s", (int)experts, member->name);
  if (!model_is_stack(loader, member)) return model_fused_key(loader->model, member->name);
  return model_text(loader->model, "%.*sexperts",
                    (int)(model_last_part(member->module) - member->module), member->module);
}

/* A kept weight keeps its partners too. `blockers` maps a key to the first such weight. */
static fp8d_status keep_groups_whole(const model_selection *s, json_t *blockers) {
  model_checkpoint *model = s->plan->model;
  for (int spread = 0; spread <= 1; spread++) {
    for (size_t i = 0; i < model->count; i++) {
      model_step *step = &s->plan->steps[i];
      if (spread ? step->action != MODEL_ACTION_QUANTIZE : !step->in_skip_list) continue;
      const char *key = model_partner_key(s->loader, &model->tensors[i]);
      if (!key) return fp8_fail_memory(s->error);
      const json_t *blocker = json_object_get(blockers, key);
      if (!spread && *key && !blocker &&
          json_object_set_new_nocheck(blockers, key, json_string_nocheck(model->tensors[i].name)))
        return fp8_fail_memory(s->error);
      if (!spread || !blocker) continue;
      *step =
          model_keep_unwillingly(model_text(model, "fused with %s", json_string_value(blocker)));
      if (!step->reason) return fp8_fail_memory(s->error);
    }
  }
  return FP8D_OK;
}

/* One warning for each reason. `names` maps a reason to the array of its tensors. */
static fp8d_status warn(const model_selection *s, json_t *names) {
  model_rewrite *plan = s->plan;
  for (size_t i = 0; i < plan->model->count; i++) {
    const char *reason = plan->steps[i].reason;
    if (!plan->steps[i].warns) continue;
    if (strncmp(reason, "fused with", strlen("fused with")) == 0)
      reason = "loaders fuse it with a weight that is kept";
    if (!json_object_get(names, reason)) json_object_set_new_nocheck(names, reason, json_array());
    if (json_array_append_new(json_object_get(names, reason),
                              json_string_nocheck(plan->model->tensors[i].name)))
      return fp8_fail_memory(s->error);
  }
  const char *reason;
  json_t *list;
  json_object_foreach(names, reason, list) {
    const model_tally tally = {json_string_value(json_array_get(list, 0)), json_array_size(list)};
    const char *text = model_text(plan->model, "left unquantized: %s", reason);
    if (!text) return fp8_fail_memory(s->error);
    model_note_tally(&plan->warnings, &tally, text);
  }
  return FP8D_OK;
}

static fp8d_status check_whole_model(const model_selection *s) {
  const model_checkpoint *model = s->plan->model;
  bool *is_quantized = calloc(model->count + 1, sizeof *is_quantized), has_work = false;
  if (!is_quantized) return fp8_fail_memory(s->error);
  for (size_t i = 0; i < model->count; i++)
    has_work |= is_quantized[i] = s->plan->steps[i].action == MODEL_ACTION_QUANTIZE;
  const model_objection objection = model_objection_to_model(s->loader, &s->storage, is_quantized);
  free(is_quantized);
  if (!objection.text || !has_work) return FP8D_OK;
  return fp8_fail(s->error, FP8D_UNSUPPORTED,
                  "%s: %s (as of %s); %s writes it all the same, for loaders without that fault",
                  model->path, objection.text, s->loader->architecture.table_version,
                  model_objection_way_out(objection));
}

static fp8d_status decide_all(const model_selection *all, model_user_patterns *patterns,
                              json_t *scratch) {
  model_rewrite *plan = all->plan;
  plan->widens_on_load = all->storage.widens_on_load;
  for (size_t i = 0; i < plan->model->count; i++) {
    const model_member *member = &plan->model->tensors[i];
    model_step *step = &plan->steps[i];
    if (step->action == MODEL_ACTION_DROP) continue;
    model_selection s = *all;
    s.preset = model_user_patterns_preset(patterns, member) ?: plan->preset;
    if (model_is_of_experts(s.loader, member)) s.preset = model_preset_for_experts(s.preset);
    s.storage.scheme = model_rewrite_scheme(plan, s.preset);
    FP8_TRY(decide(&s, patterns, member, step));
    if (step->action == MODEL_ACTION_QUANTIZE) step->preset = s.preset;
  }
  json_object_clear(scratch);
  return keep_groups_whole(all, scratch);
}

/* What transformers must do to load the weights depends on their presets, and that in turn decides
 * on a few weights. So with --scheme-for, all are decided once more. */
static fp8d_status decide_mixed(model_selection *s, model_user_patterns *patterns, bool includes,
                                json_t *scratch) {
  const model_mixture modules = model_mixture_of(s->plan, s->loader, model_is_merged_expert, false);
  const model_preset *usual = modules.count ? *modules.presets : s->plan->preset;
  s->storage.scheme = usual->scheme;
  s->storage.widens_on_load = model_must_widen_on_load(s->loader, &usual->scheme, includes);
  if (modules.count <= 1) return decide_all(s, patterns, scratch);

  /* With `dequantize`, transformers would read them all by one scheme. */
  s->storage.scheme = (fp8_scheme){0};
  s->storage.widens_on_load = false;
  bool loads = !model_must_widen_on_load(s->loader, &s->storage.scheme, includes);
  bool needs_bf16 = false;
  for (size_t i = 0; i < modules.count; i++) {
    const fp8_scheme *scheme = &modules.presets[i]->scheme;
    loads &= !fp8_is_fp4(scheme->format) || model_may_stay_packed(s->plan->model);
    needs_bf16 |= model_widens_to_bf16(scheme);
  }
  const char *unless = loads ? ", unless it is bf16" : "";
  loads &= !needs_bf16 || s->plan->wide_dtype == FP8D_BF16;
  if (loads || s->storage.audience == MODEL_FOR_VLLM) return decide_all(s, patterns, scratch);
  return fp8_fail(
      s->error, FP8D_UNSUPPORTED,
      "%s: transformers is not known to load this model with both %s and %s in its Linear "
      "layers%s; --loader vllm writes it all the same",
      s->plan->model->path, modules.presets[0]->name, modules.presets[1]->name, unless);
}

static fp8d_status select_with(model_selection *s, model_user_patterns *patterns,
                               const model_convert_options *options, json_t *scratch) {
  model_rewrite *plan = s->plan;
  const bool includes = options->include && *options->include;
  const bool mixes = options->scheme_for && *options->scheme_for;
  if (plan->pow2 && !mixes && fp8_scheme_is_nv(&plan->preset->scheme))
    return fp8_fail(s->error, FP8D_INVALID, "nvfp4 takes no --pow2; mxfp4 has such scales");
  s->storage.widens_on_load = model_must_widen_on_load(s->loader, &s->storage.scheme, includes);
  FP8_TRY(decide_all(s, patterns, scratch));
  if (mixes) FP8_TRY(decide_mixed(s, patterns, includes, scratch));
  if (mixes) FP8_TRY(model_mixture_check(plan, s->loader, s->error));
  const model_mixture experts = model_mixture_of(plan, s->loader, model_is_of_experts, true);
  s->storage.has_fp4_experts = experts.count && fp8_is_fp4(experts.presets[0]->scheme.format);
  json_object_clear(scratch);
  if (!s->plan->has_some_layers) FP8_TRY(check_whole_model(s));
  model_user_patterns_warn(patterns, &plan->warnings);
  return warn(s, scratch);
}

fp8d_status model_select_weights(model_rewrite *plan, const model_loader *loader,
                                 const model_convert_options *options, fp8d_error *error) {
  const model_storage storage = {options->audience, model_preset_method(plan->preset),
                                 .scheme = plan->preset->scheme};
  model_selection s = {plan, loader, plan->preset, storage, error};
  model_user_patterns patterns;
  json_t *scratch = json_object();
  fp8d_status status = model_user_patterns_init(&patterns, options, error);
  if (status == FP8D_OK)
    status = scratch ? select_with(&s, &patterns, options, scratch) : fp8_fail_memory(error);
  model_user_patterns_free(&patterns);
  json_decref(scratch);
  return status;
}
