#include "models/selection.h"
#include "models/verify.h"

static void add_all(model_notes *to, const model_notes *from) {
  for (size_t i = 0; i < json_array_size(from->lines); i++)
    model_note(to, "%s", json_string_value(json_array_get(from->lines, i)));
}

static void check_index(const model_checkpoint *model, model_verdict *verdict) {
  add_all(&verdict->problems, &model->missing);
  add_all(&verdict->problems, &model->misfiled);
  const json_t *stated = json_object_get(json_object_get(model->index, "metadata"), "total_size");
  long long bytes = 0;
  for (size_t i = 0; i < model->count; i++) bytes += model->tensors[i].source.data->bytes;
  if (json_is_integer(stated) && json_integer_value(stated) != bytes && !model->missing.count)
    model_note(&verdict->warnings, "%s: total_size is %lld, but the tensors take %lld bytes",
               model->index_name, (long long)json_integer_value(stated), bytes);
}

/* The name under which this layout's loaders look for the scale, if they agree on one. */
static const char *expected_suffix(const model_checkpoint *model, const model_member *codes) {
  if (model->layout.method == MODEL_METHOD_COMPRESSED_TENSORS) return "_scale";
  if (model->layout.method == MODEL_METHOD_FP8 && codes->source.scheme.tile.rows == 128 &&
      model_member_is_matrix(codes) && !model_ends_with(codes->source.scale->name, ".scale"))
    return "_scale_inv";
  return NULL;
}

static void check_codes(model_checkpoint *model, const model_member *codes, model_notes *problems) {
  if (codes->fault) {
    model_note(problems, "%s: %s", codes->name, codes->fault);
    return;
  }
  const char *suffix = expected_suffix(model, codes);
  if (suffix && !model_find(model, codes->name, suffix))
    model_note(problems, "%s: its scale is %s, but %s loaders look for %s%s", codes->name,
               codes->source.scale->name, model->layout.method_name, codes->name, suffix);
  const model_layout_group *group = model_layout_group_of(&model->layout, codes->module);
  if (!model_member_is_matrix(codes)) return;
  if (model->layout.method == MODEL_METHOD_COMPRESSED_TENSORS && !(group && group->is_fp8))
    model_note(problems, "%s: it is FP8, but no FP8 group of the config targets it", codes->name);
  if (group && group->static_inputs && !model_find(model, codes->module, ".input_scale") &&
      !model_find(model, codes->module, ".activation_scale"))
    model_note(problems, "%s: activations are static, but its input_scale is missing", codes->name);
}

/* Loaders of `fp8` leave heads and routers alone by themselves. What may not be a Linear weight
 * cannot be judged. */
static bool loaders_expect_fp8(model_checkpoint *model, const model_rules *rules,
                               const model_member *member) {
  const model_layout_group *group = model_layout_group_of(&model->layout, member->module);
  if (!group || !group->is_fp8 || !model_member_is_matrix(member)) return false;
  return !model_rules_match(rules, member->module) ||
         (model->layout.method == MODEL_METHOD_COMPRESSED_TENSORS &&
          strcmp(model_unwrapped(member->module), "lm_head") == 0);
}

static void check_tensors(model_checkpoint *model, const model_rules *rules,
                          model_verdict *verdict) {
  model_notes *problems = &verdict->problems;
  model_tally packed = {0};
  for (const model_member *m = model->tensors; m < model->tensors + model->count; m++) {
    const char *entry = model_layout_skips(&model->layout, m->module);
    const char *by_name = model_layout_skips(&model->layout, m->name);
    const bool is_fp8 = m->role == MODEL_ROLE_CODES;
    verdict->fp8_tensors += is_fp8;
    if (is_fp8 && entry)
      model_note(problems, "%s: it is FP8, but the skip list's entry \"%s\" matches it", m->name,
                 entry);
    if (m->role == MODEL_ROLE_CODES) check_codes(model, m, problems);
    if (m->role == MODEL_ROLE_ORPHAN)
      model_note(problems, "%s: an orphan scale, with no FP8 weight that uses it", m->name);
    if (m->role == MODEL_ROLE_PACKED) model_tally_add(&packed, m->name);
    if (m->role == MODEL_ROLE_PLAIN && !entry && loaders_expect_fp8(model, rules, m))
      model_note(problems, "%s: it is %s, but its module is not in the skip list%s", m->name,
                 m->source.data->type->name, by_name ? ", only the tensor" : "");
  }
  model_note_tally(&verdict->warnings, &packed, "packed, not FP8, and so not checked");
}

/* An entry may also name a parent of modules, or a tied head that the files leave out. */
static void mark_other_modules(model_checkpoint *model) {
  model_layout_skips(&model->layout, "lm_head");
  model_layout_skips(&model->layout, model_tied_head(model->model_type));
  if (model->layout.method != MODEL_METHOD_COMPRESSED_TENSORS) return;
  for (size_t i = 0; i < model->count; i++) {
    char parent[FP8D_MAX_NAME];
    snprintf(parent, sizeof parent, "%s", model->tensors[i].module);
    for (char *dot; (dot = strrchr(parent, '.'));) {
      *dot = '\0';
      model_layout_skips(&model->layout, parent);
    }
  }
}

static void check_skip_lists(model_checkpoint *model, model_verdict *verdict) {
  if (model->missing.count) return; /* an entry may be for a tensor that is missing */
  mark_other_modules(model);
  const model_skip_list *lists = model->layout.skips;
  for (int k = 0; k < 2; k++) {
    for (const model_skip_entry *e = lists[k].entries; e && e < lists[k].entries + lists[k].count;
         e++) {
      const bool reported = k == 1 && json_object_get(lists[0].places, e->text);
      if (!e->used && !reported && !model_is_class_name(e->text))
        model_note(&verdict->problems, "the skip list's entry \"%s\" matches no tensor", e->text);
    }
  }
}

/* `firsts` maps a group's key to its first weight, or to null once the group is reported. */
static fp8d_status check_groups(model_checkpoint *model, json_t *firsts, model_verdict *verdict,
                                fp8d_error *error) {
  for (size_t i = 0; i < model->count; i++) {
    const model_member *member = &model->tensors[i];
    if (!model_member_is_matrix(member)) continue;
    const char *key = model_fused_key(model, member, false);
    if (!key) return fp8_fail_memory(error);
    const json_t *place = json_object_get(firsts, key);
    if (!*key || json_is_null(place)) continue;
    const model_member *first = place ? &model->tensors[json_integer_value(place)] : member;
    const file_entry *a = first->source.data, *b = member->source.data;
    const bool mixed = fp8_is_fp8(a->dtype) != fp8_is_fp8(b->dtype);
    if (mixed)
      model_note(&verdict->problems, "%s is %s and %s is %s, but loaders fuse them", a->name,
                 a->type->name, b->name, b->type->name);
    if ((mixed || !place) &&
        json_object_set_new_nocheck(firsts, key, mixed ? json_null() : json_integer((json_int_t)i)))
      return fp8_fail_memory(error);
  }
  return FP8D_OK;
}

static void check_config(const model_checkpoint *model, model_verdict *verdict) {
  const model_layout *layout = &model->layout;
  if (verdict->fp8_tensors == 0) model_note(&verdict->warnings, "there is no FP8 tensor");
  if (layout->method == MODEL_METHOD_OTHER)
    model_note(&verdict->warnings,
               "the quant_method \"%s\" is not known, so its settings are not checked",
               layout->method_name);
  if (verdict->fp8_tensors && layout->method == MODEL_METHOD_NONE && !model->is_file)
    model_note(&verdict->problems, "there are FP8 tensors, but %s",
               model->config ? "config.json has no quantization_config" : "no config.json");
}

fp8d_status model_verify_headers(model_checkpoint *model, model_verdict *verdict,
                                 fp8d_error *error) {
  model_rules rules;
  json_t *firsts = json_object();
  fp8d_status status = model_rules_init(&rules, model->model_type, error);
  if (status == FP8D_OK) {
    check_index(model, verdict);
    check_tensors(model, &rules, verdict);
    check_skip_lists(model, verdict);
    check_config(model, verdict);
    if (!model->is_file) status = check_groups(model, firsts, verdict, error);
  }
  json_decref(firsts);
  model_rules_free(&rules);
  return status;
}

void model_verdict_free(model_verdict *verdict) {
  model_notes_free(&verdict->problems);
  model_notes_free(&verdict->warnings);
}
