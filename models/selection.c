#include "models/selection.h"

#include <stdlib.h>

typedef struct user_pattern {
  const char *text;
  model_regex *regex;
  bool includes, used;
} user_pattern;

typedef struct selection {
  model_rewrite *plan;
  const model_rules *rules;
  user_pattern *patterns; /* the excluding ones last, so that they win */
  size_t pattern_count;
  model_tally odd_experts, stacked_experts, odd_width, ragged, stacks, forced, fused;
} selection;

static size_t length_of(const char *const *list) {
  size_t count = 0;
  while (list && list[count]) count++;
  return count;
}

static fp8d_status compile_patterns(selection *s, const model_convert_options *options,
                                    fp8d_error *error) {
  const size_t includes = length_of(options->include);
  const size_t total = includes + length_of(options->exclude);
  if (!(s->patterns = calloc(total + 1, sizeof *s->patterns))) return fp8_fail_memory(error);
  for (; s->pattern_count < total; s->pattern_count++) {
    const size_t i = s->pattern_count;
    const char *text = i < includes ? options->include[i] : options->exclude[i - includes];
    s->patterns[i] = (user_pattern){.text = text, .includes = i < includes};
    FP8_TRY(model_pattern_compile(text, &s->patterns[i].regex, error));
  }
  return FP8D_OK;
}

static const user_pattern *match_patterns(selection *s, const model_member *member) {
  const user_pattern *last = NULL;
  for (user_pattern *pattern = s->patterns; pattern < s->patterns + s->pattern_count; pattern++) {
    if (!model_regex_matches(pattern->regex, member->module) &&
        !model_regex_matches(pattern->regex, member->name))
      continue;
    pattern->used = true;
    last = pattern;
  }
  return last;
}

/* Experts in any form but one Linear weight each. */
static bool is_expert_stack(const model_member *member) {
  const file_entry *data = member->source.data;
  if (data->rank < 2 || model_member_is_matrix(member) || model_ends_with(member->name, "bias"))
    return false;
  return model_experts_length(member->name) || (data->rank == 3 && strstr(member->name, "moe"));
}

/* Why the scheme cannot take a weight whatever the user says, or NULL. */
static const char *obstacle(selection *s, const model_member *member) {
  const file_entry *data = member->source.data;
  const model_preset *preset = s->plan->preset;
  if (!fp8_is_float(data->dtype) && !fp8_is_fp8(data->dtype)) return "not f32, f16 or bf16";
  if (data->elements == 0) return "empty";
  if (is_expert_stack(member)) {
    if (data->rank != 3 || !model_is_known_stack(s->plan->model->model_type, member->name)) {
      model_tally_add(&s->odd_experts, member->name);
      return "experts in a layout that is not understood";
    }
    if (preset->format) {
      model_tally_add(&s->stacked_experts, member->name);
      return "stacked experts need --scheme block";
    }
  }
  if (data->shape[data->rank - 1] % preset->multiple == 0) return NULL;
  model_tally_add(&s->odd_width, member->name);
  return preset->multiple == 32 ? "K is not a multiple of 32" : "K is not a multiple of 128";
}

static model_step decide(selection *s, const model_member *member) {
  const user_pattern *pattern = match_patterns(s, member);
  const model_rule *rule = model_rules_match(s->rules, member->module);
  const bool stack = is_expert_stack(member);
  if (!model_member_is_matrix(member) && !stack)
    return (model_step){MODEL_ACTION_KEEP, "not a Linear weight"};
  if (pattern && !pattern->includes)
    return (model_step){MODEL_ACTION_KEEP, "excluded by --exclude", true};
  if (rule && !pattern) return (model_step){MODEL_ACTION_KEEP, rule->reason, true};
  const char *why = obstacle(s, member);
  if (why) return (model_step){MODEL_ACTION_KEEP, why, true};
  if (rule && rule->kind == MODEL_RULE_NOT_LINEAR) model_tally_add(&s->forced, member->name);
  if (rule) return (model_step){MODEL_ACTION_QUANTIZE, "included by --include"};
  return (model_step){MODEL_ACTION_QUANTIZE, stack ? "stack of experts" : "Linear weight"};
}

const char *model_fused_key(model_checkpoint *model, const model_member *member, bool one_matrix) {
  const size_t experts = one_matrix ? 0 : model_experts_length(member->name);
  if (experts) return model_text(model, "%.*s", (int)experts, member->name);
  const char *fused = model_fused_name(member->module);
  if (!fused) return "";
  return model_text(model, "%.*s%s", (int)(model_last_part(member->module) - member->module),
                    member->module, fused);
}

/* A kept weight keeps its partners too. `blockers` maps a key to the first such weight. */
static fp8d_status keep_groups_whole(selection *s, json_t *blockers, fp8d_error *error) {
  model_checkpoint *model = s->plan->model;
  for (int spread = 0; spread <= 1; spread++) {
    for (size_t i = 0; i < model->count; i++) {
      model_step *step = &s->plan->steps[i];
      if (spread ? step->action != MODEL_ACTION_QUANTIZE : !step->in_skip_list) continue;
      const char *key = model_fused_key(model, &model->tensors[i], false);
      if (!key) return fp8_fail_memory(error);
      const json_t *blocker = json_object_get(blockers, key);
      if (!spread && *key && !blocker &&
          json_object_set_new_nocheck(blockers, key, json_string_nocheck(model->tensors[i].name)))
        return fp8_fail_memory(error);
      if (!spread || !blocker) continue;
      const char *why = model_text(model, "fused with %s", json_string_value(blocker));
      if (!why) return fp8_fail_memory(error);
      *step = (model_step){MODEL_ACTION_KEEP, why, true};
      model_tally_add(&s->fused, model->tensors[i].name);
    }
  }
  return FP8D_OK;
}

/* `firsts` maps a key to the first weight of its ring. */
static fp8d_status link_shared_scales(model_rewrite *plan, json_t *firsts, fp8d_error *error) {
  for (size_t i = 0; i < plan->model->count; i++) {
    model_step *step = &plan->steps[i];
    if (step->action != MODEL_ACTION_QUANTIZE) continue;
    const char *key = model_fused_key(plan->model, &plan->model->tensors[i], true);
    if (!key) return fp8_fail_memory(error);
    const json_t *place = json_object_get(firsts, key);
    if (place) {
      model_step *first = &plan->steps[json_integer_value(place)];
      step->next_shared = first->next_shared ? first->next_shared : first;
      first->next_shared = step;
    } else if (*key && json_object_set_new_nocheck(firsts, key, json_integer((json_int_t)i))) {
      return fp8_fail_memory(error);
    }
  }
  return FP8D_OK;
}

static void warn(selection *s) {
  model_rewrite *plan = s->plan;
  const int64_t rows = plan->scheme.tile.rows;
  for (size_t i = 0; rows > 1 && i < plan->model->count; i++) {
    const file_entry *data = plan->model->tensors[i].source.data;
    if (plan->steps[i].action != MODEL_ACTION_QUANTIZE) continue;
    const int64_t height = data->shape[data->rank - 2];
    if (data->rank > 2) model_tally_add(&s->stacks, data->name);
    if (height > rows && height % rows != 0) model_tally_add(&s->ragged, data->name);
  }
  model_notes *notes = &plan->warnings;
  model_note_tally(notes, &s->odd_experts,
                   "left unquantized: this layout of experts is not understood");
  model_note_tally(notes, &s->stacked_experts,
                   "left unquantized: only --scheme block has a layout for stacked experts");
  model_note_tally(notes, &s->odd_width,
                   plan->preset->multiple == 32
                       ? "left unquantized: mx loaders need K to be a multiple of 32"
                       : "left unquantized: block loaders need K to be a multiple of 128");
  model_note_tally(notes, &s->fused,
                   "left unquantized: loaders fuse it with a weight that is kept");
  model_note_tally(notes, &s->forced,
                   "quantized as asked, but loaders expect FP8 only in Linear layers");
  model_note_tally(
      notes, &s->ragged,
      "N is not a multiple of 128; transformers misreads or refuses such blocks on a CPU");
  model_note_tally(notes, &s->stacks,
                   "transformers applies the scales of stacked experts only on a GPU with FP8");
  for (const user_pattern *p = s->patterns; p < s->patterns + s->pattern_count; p++)
    if (!p->used)
      model_note(notes, "--%s %s matches no tensor", p->includes ? "include" : "exclude", p->text);
}

static fp8d_status select_with(selection *s, json_t *scratch, fp8d_error *error) {
  model_rewrite *plan = s->plan;
  for (size_t i = 0; i < plan->model->count; i++) {
    const model_member *member = &plan->model->tensors[i];
    if (plan->steps[i].action != MODEL_ACTION_DROP) plan->steps[i] = decide(s, member);
  }
  FP8_TRY(keep_groups_whole(s, scratch, error));
  json_object_clear(scratch);
  if (fp8_tile_is_tensor(plan->scheme.tile)) FP8_TRY(link_shared_scales(plan, scratch, error));
  warn(s);
  return FP8D_OK;
}

fp8d_status model_select_weights(model_rewrite *plan, const model_rules *rules,
                                 const model_convert_options *options, fp8d_error *error) {
  selection s = {plan, rules};
  json_t *scratch = json_object();
  fp8d_status status = scratch ? compile_patterns(&s, options, error) : fp8_fail_memory(error);
  if (status == FP8D_OK) status = select_with(&s, scratch, error);
  for (size_t i = 0; i < s.pattern_count; i++) model_regex_free(s.patterns[i].regex);
  free(s.patterns);
  json_decref(scratch);
  return status;
}
