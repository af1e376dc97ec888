#include "models/selection.h"

#include <stdlib.h>

#include "models/experts.h"
#include "models/objections.h"
#include "models/user_patterns.h"

typedef struct selection {
  model_rewrite *plan;
  const model_loader *loader;
  model_storage storage;
  model_user_patterns patterns;
  fp8d_error *error;
} selection;

/* A weight as it would be stored. That of a stack is the first of its matrices. */
typedef struct candidate {
  const model_member *member;
  model_weight weight;
  int64_t shape[2];
  bool is_expert;
} candidate;

static const char unread_experts[] = "no loader is known to read these experts in FP8";

static model_step keep(const char *reason) { return (model_step){MODEL_ACTION_KEEP, reason, true}; }

/* The user would have expected it to be quantized, and gets a warning. */
static model_step keep_unwillingly(const char *reason) {
  return (model_step){MODEL_ACTION_KEEP, reason, true, .warns = true};
}

/* vLLM gives each part of a joined matrix its own blocks, and each half of an expert too. */
static bool must_fill_blocks(const candidate *c) {
  const char *fused = model_fused_name(c->weight.module);
  return c->is_expert || (fused && !model_ends_with(fused, model_last_part(c->weight.module)));
}

/* Why no loader could take the weight in this scheme, or NULL. */
static const char *obstacle(const selection *s, const candidate *c) {
  const file_entry *data = c->member->source.data;
  const model_preset *preset = s->plan->preset;
  const int64_t block_rows = preset->scheme.tile.rows;
  if (c->shape[1] % preset->multiple != 0)
    return preset->multiple == 32 ? "mx loaders need K to be a multiple of 32"
                                  : "block loaders need K to be a multiple of 128";
  if (block_rows > 1 && c->shape[0] % block_rows != 0 && must_fill_blocks(c))
    return "loaders join it with others, and need its N to be a multiple of 128";
  if (block_rows > 1 && model_ends_with(data->name, "mamba.in_proj.weight"))
    return "vLLM splits it inside of its blocks";
  if (block_rows <= 1 && model_member_bands(s->plan->model, c->member))
    return "vLLM reads this fused weight only in blocks";
  return NULL;
}

static fp8d_status describe_candidate(const selection *s, const model_member *member,
                                      const model_stack *stack, candidate *c) {
  const file_entry *data = member->source.data;
  const int64_t bands = fp8_max(model_member_bands(s->plan->model, member), 1);
  *c = (candidate){member,
                   *model_loader_weight(s->loader, member),
                   {data->shape[0] / bands, data->shape[1]},
                   model_expert_number(member->name) >= 0};
  if (!stack->prefix) return FP8D_OK;
  int naming;
  FP8_TRY(model_stack_naming(s->loader, member, stack, &naming, s->error));
  const char *name = model_stack_matrix_name(s->plan->model, stack, 0, (int)fp8_max(naming, 0));
  if (!name) return fp8_fail_memory(s->error);
  *c = (candidate){member, .shape = {stack->rows, stack->cols}, .is_expert = true};
  FP8_TRY(model_loader_describe(s->loader, name, &c->weight, s->error));
  if (naming < 0) c->weight.conversion = MODEL_CONVERSION_NONE;
  return FP8D_OK;
}

/* Experts are most of a model, so where some loaders read them and some do not, the user chooses.
 */
static fp8d_status refuse_experts(const selection *s, const model_member *member, const char *why,
                                  const char *way_out) {
  return fp8_fail(
      s->error, FP8D_UNSUPPORTED,
      "%s: %s; pass %s to quantize the experts for that loader alone, or --exclude '%s' to "
      "keep them unquantized",
      member->name, why, way_out, model_experts_length(member->name) ? "experts" : "re:.*moe\\.");
}

/* For a stack that transformers would not put together again from its matrices. */
static fp8d_status decide_unmerged(const selection *s, const candidate *c, const model_stack *stack,
                                   model_step *step) {
  static const char why[] =
      "on a CPU, transformers reads the experts of this model only unquantized";
  const model_architecture *architecture = &s->loader->architecture;
  const model_weight *weight = model_loader_weight(s->loader, c->member);
  const bool vllm_reads = architecture->facts.vllm_splits_experts || !architecture->is_known;
  const model_storage blocks = {.method = MODEL_METHOD_FP8};
  const bool gpu_reads_blocks = !stack->is_transposed && !weight->conversion &&
                         model_ends_with(weight->target, model_last_part(weight->name)) &&
                         model_objection_to_weight(s->loader, &blocks, weight, 3, c->shape).is_cpu_only;
  const bool gpu_reads = gpu_reads_blocks && s->storage.method == MODEL_METHOD_FP8;
  const model_audience audience = s->storage.audience;
  if ((audience == MODEL_FOR_VLLM && vllm_reads) ||
      (audience == MODEL_FOR_TRANSFORMERS_GPU && gpu_reads))
    *step = (model_step){MODEL_ACTION_QUANTIZE, "stack of experts",
                         .splits = audience == MODEL_FOR_VLLM};
  else if (!vllm_reads && !gpu_reads)
    *step = keep_unwillingly(gpu_reads_blocks ? "these experts are known to load in FP8 only with --scheme block --loader transformers-gpu" : unread_experts);
  else
    return refuse_experts(
        s, c->member,
        architecture->is_known ? why : "the model's own code may need its experts as stacks",
        vllm_reads ? "--loader vllm" : "--loader transformers-gpu");
  return FP8D_OK;
}

static fp8d_status decide_by_objection(const selection *s, const candidate *c, bool is_stack,
                                       model_step *step) {
  model_objection objection =
      model_objection_to_weight(s->loader, &s->storage, &c->weight, 2, c->shape);
  if (model_member_bands(s->plan->model, c->member))
    objection.text = NULL; /* only vLLM has those */
  const char *way_out = model_objection_way_out(objection);
  if (objection.text && c->is_expert) return refuse_experts(s, c->member, objection.text, way_out);
  if (objection.text)
    *step = keep_unwillingly(
        model_text(s->plan->model, "%s; %s quantizes it", objection.text, way_out));
  else
    *step = (model_step){MODEL_ACTION_QUANTIZE, is_stack ? "stack of experts" : "Linear weight",
                         .splits = is_stack};
  return step->reason ? FP8D_OK : fp8_fail_memory(s->error);
}

static fp8d_status decide_wanted(const selection *s, const model_member *member, model_step *step) {
  const file_entry *data = member->source.data;
  const bool is_stack = model_is_stack(s->loader, member);
  const bool has_linear_experts =
      s->loader->architecture.facts.linear_experts && s->plan->preset->format;
  model_stack stack;
  FP8_TRY(model_stack_find(s->loader, member, &stack, s->error));
  candidate c;
  FP8_TRY(describe_candidate(s, member, &stack, &c));
  const char *why = obstacle(s, &c);
  if (!fp8_is_float(data->dtype) && !fp8_is_fp8(data->dtype))
    *step = keep("not f32, f16 or bf16");
  else if (data->elements == 0)
    *step = keep("empty");
  else if (is_stack && !stack.prefix)
    *step = keep_unwillingly(unread_experts);
  else if (why)
    *step = keep_unwillingly(why);
  else if (is_stack && c.weight.conversion != MODEL_CONVERSION_MERGE && !has_linear_experts)
    return decide_unmerged(s, &c, &stack, step);
  else
    return decide_by_objection(s, &c, is_stack, step);
  return FP8D_OK;
}

static fp8d_status refuse_unknown(const selection *s, const model_member *member) {
  return fp8_fail(
      s->error, FP8D_UNSUPPORTED,
      "%s: transformers %s has no model_type \"%s\", so this may or may not be a Linear "
      "weight; pass --include %s if it is one, or --exclude %s",
      member->name, s->loader->architecture.table_version, s->plan->model->model_type,
      model_last_part(member->module), model_last_part(member->module));
}

static fp8d_status decide_included(const selection *s, const model_member *member,
                                   model_step *step) {
  const model_weight *weight = model_loader_weight(s->loader, member);
  if (model_member_is_matrix(member) && weight->kind == MODEL_KIND_OTHER)
    *step = keep_unwillingly("--include names it, but loaders read FP8 only in Linear layers");
  else if (model_loader_is_tied(s->loader, weight))
    *step = keep_unwillingly("--include names it, but it is tied to another weight");
  else
    FP8_TRY(decide_wanted(s, member, step));
  if (step->action == MODEL_ACTION_QUANTIZE && weight->rule) step->reason = "included by --include";
  return FP8D_OK;
}

static fp8d_status decide(selection *s, const model_member *member, model_step *step) {
  const model_wish wish = model_user_patterns_match(&s->patterns, member);
  const model_weight *weight = model_loader_weight(s->loader, member);
  const bool is_matrix = model_member_is_matrix(member);
  if (!is_matrix && !model_is_stack(s->loader, member))
    *step =
        (model_step){MODEL_ACTION_KEEP, "not a Linear weight", model_kind_is_linear(weight->kind)};
  else if (wish >= MODEL_WISH_EXCLUDE)
    *step = keep(wish == MODEL_WISH_SKIP ? "named by --skip" : "excluded by --exclude");
  else if (wish == MODEL_WISH_INCLUDE)
    return decide_included(s, member, step);
  else if (weight->rule)
    *step = keep(weight->rule->reason);
  else if (is_matrix && weight->kind == MODEL_KIND_OTHER)
    *step = keep("its module is no Linear");
  else if (weight->kind == MODEL_KIND_TIED)
    *step = keep("it may be tied to another weight");
  else if (weight->kind == MODEL_KIND_F32)
    *step = keep("transformers keeps it in f32");
  else if (!is_matrix || weight->kind != MODEL_KIND_UNKNOWN || model_fused_name(member->module) ||
           model_expert_number(member->name) >= 0 || model_is_mistral_format(s->plan->model))
    return decide_wanted(s, member, step);
  else if (s->loader->architecture.is_known)
    *step = keep_unwillingly("transformers has no such module; if it is a Linear, --include it");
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
static fp8d_status keep_groups_whole(const selection *s, json_t *blockers) {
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
      *step = keep_unwillingly(model_text(model, "fused with %s", json_string_value(blocker)));
      if (!step->reason) return fp8_fail_memory(s->error);
    }
  }
  return FP8D_OK;
}

/* One warning for each reason. `names` maps a reason to the array of its tensors. */
static fp8d_status warn(const selection *s, json_t *names) {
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
  model_user_patterns_warn(&s->patterns, &plan->warnings);
  return FP8D_OK;
}

static fp8d_status check_whole_model(const selection *s) {
  const model_checkpoint *model = s->plan->model;
  bool *is_quantized = calloc(model->count + 1, sizeof *is_quantized), has_work = false;
  if (!is_quantized) return fp8_fail_memory(s->error);
  for (size_t i = 0; i < model->count; i++)
    has_work |= is_quantized[i] = s->plan->steps[i].action == MODEL_ACTION_QUANTIZE;
  const model_objection objection = model_objection_to_model(s->loader, &s->storage, is_quantized);
  free(is_quantized);
  if (!objection.text || !has_work) return FP8D_OK;
  return fp8_fail(s->error, FP8D_UNSUPPORTED, "%s: %s (version %s); %s writes it all the same",
                  model->path, objection.text, s->loader->architecture.table_version,
                  model_objection_way_out(objection));
}

static fp8d_status select_with(selection *s, json_t *scratch) {
  model_rewrite *plan = s->plan;
  for (size_t i = 0; i < plan->model->count; i++)
    if (plan->steps[i].action != MODEL_ACTION_DROP)
      FP8_TRY(decide(s, &plan->model->tensors[i], &plan->steps[i]));
  FP8_TRY(keep_groups_whole(s, scratch));
  json_object_clear(scratch);
  if (!s->plan->has_some_layers) FP8_TRY(check_whole_model(s));
  return warn(s, scratch);
}

fp8d_status model_select_weights(model_rewrite *plan, const model_loader *loader,
                                 const model_convert_options *options, fp8d_error *error) {
  plan->widens_on_load =
      model_must_widen_on_load(loader, &plan->scheme, options->include && *options->include);
  const model_storage storage = {options->audience, model_preset_method(plan->preset),
                                 plan->widens_on_load, plan->scheme};
  selection s = {plan, loader, storage, .error = error};
  json_t *scratch = json_object();
  fp8d_status status = model_user_patterns_init(&s.patterns, options, error);
  if (status == FP8D_OK) status = scratch ? select_with(&s, scratch) : fp8_fail_memory(error);
  model_user_patterns_free(&s.patterns);
  json_decref(scratch);
  return status;
}
