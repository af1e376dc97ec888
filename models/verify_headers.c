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
  if (model_ends_with(codes->source.scale->name, ".qscale_weight") ||
      strncmp(codes->source.scale->name, codes->module, strlen(codes->module)) != 0)
    return NULL;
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
  const int32_t bits = codes->source.data->type->bits;
  const bool is_targeted = group && group->bits == bits &&
                           (bits == 8 || group->tile.cols == codes->source.scheme.tile.cols);
  if (model->layout.method == MODEL_METHOD_COMPRESSED_TENSORS && !is_targeted)
    model_note(problems, "%s: it is FP%d, but no such group of the config targets it", codes->name,
               bits);
  if (group && group->static_inputs && !model_find(model, codes->module, ".input_scale") &&
      !model_find(model, codes->module, ".activation_scale") &&
      !model_find(model, codes->module, ".input_global_scale") &&
      !model_find(model, codes->module, ".qscale_act"))
    model_note(problems, "%s: activations are static, but its input_scale is missing", codes->name);
}

static void check_kv_scales(model_checkpoint *model, const model_member *keys,
                            model_notes *problems) {
  char attention[FP8D_MAX_NAME];
  snprintf(attention, sizeof attention, "%.*s", (int)(model_last_part(keys->module) - keys->module),
           keys->module);
  if (!model_find(model, attention, "k_scale") && !model_find(model, attention, "kv_scale") &&
      !model_find(model, keys->module, ".output_scale") &&
      !model_find(model, keys->module, ".k_scale"))
    model_note(problems, "%sk_scale is missing, although the config has a kv_cache_scheme",
               attention);
}

static void check_tensors(model_checkpoint *model, model_verdict *verdict) {
  model_tally packed = {0};
  for (const model_member *m = model->tensors; m < model->tensors + model->count; m++) {
    verdict->quantized += m->role == MODEL_ROLE_CODES;
    verdict->fp4_tensors += m->role == MODEL_ROLE_CODES && fp8_is_fp4(m->source.data->dtype);
    if (m->role == MODEL_ROLE_CODES) check_codes(model, m, &verdict->problems);
    if (m->role == MODEL_ROLE_CODES && model->layout.has_kv_scales &&
        model_ends_with(m->name, "k_proj.weight"))
      check_kv_scales(model, m, &verdict->problems);
    if (m->role == MODEL_ROLE_ORPHAN)
      model_note(&verdict->problems, "%s: an orphan scale, with no quantized weight that uses it",
                 m->name);
    if (m->role == MODEL_ROLE_PACKED) model_tally_add(&packed, m->name);
  }
  model_note_tally(&verdict->warnings, &packed, "packed, not FP8 or FP4, and so not checked");
}

/* ModelOpt's layout, and that of `fp8` with one weight_scale for each tensor. */
static bool is_only_for_servers(const model_checkpoint *model) {
  for (size_t i = 0; model->layout.method == MODEL_METHOD_FP8 && i < model->count; i++)
    if (model->tensors[i].role == MODEL_ROLE_CODES &&
        model_find(model, model->tensors[i].name, "_scale"))
      return true;
  return model->layout.method == MODEL_METHOD_MODELOPT;
}

static void check_config(const model_checkpoint *model, model_verdict *verdict) {
  const model_layout *layout = &model->layout;
  if (verdict->quantized == 0) model_note(&verdict->warnings, "there is no FP8 or FP4 tensor");
  if (is_only_for_servers(model))
    model_note(&verdict->warnings, "this layout is for servers such as vLLM: transformers ignores "
                                   "its scales, but reads what `fp8 convert` makes of it");
  if (layout->method == MODEL_METHOD_OTHER)
    model_note(&verdict->warnings,
               "the quant_method \"%s\" is not known, so its settings are not checked",
               layout->method_name);
  else if (layout->unreadable.status != FP8D_OK)
    model_note(&verdict->warnings, "not all settings are checked: %s", layout->unreadable.message);
  if (verdict->quantized && layout->method == MODEL_METHOD_NONE && !model->is_file)
    model_note(&verdict->problems, "there are quantized tensors, but %s",
               model->config ? "config.json has no quantization_config" : "no config.json");
}

void model_verify_headers(model_checkpoint *model, model_verdict *verdict) {
  check_index(model, verdict);
  check_tensors(model, verdict);
  check_config(model, verdict);
}

void model_verdict_free(model_verdict *verdict) {
  model_notes_free(&verdict->problems);
  model_notes_free(&verdict->warnings);
}
