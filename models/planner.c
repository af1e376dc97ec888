#include "models/planner.h"

#include <stdlib.h>

#include "models/discover.h"
#include "models/document.h"
#include "models/index.h"
#include "models/roles.h"
#include "models/selection.h"
#include "models/shard.h"

static model_step step_by_role(model_member_role role) {
  switch (role) {
  case MODEL_ROLE_CODES: return (model_step){MODEL_ACTION_WIDEN, "FP8"};
  case MODEL_ROLE_SCALE: return (model_step){MODEL_ACTION_DROP, "applied to its weight"};
  case MODEL_ROLE_ORPHAN: return (model_step){MODEL_ACTION_DROP, "a scale without an FP8 weight"};
  case MODEL_ROLE_AUXILIARY: return (model_step){MODEL_ACTION_DROP, "of use only with FP8"};
  default: return (model_step){MODEL_ACTION_KEEP, "not FP8"};
  }
}

static fp8d_status start(model_rewrite *plan, fp8d_error *error) {
  const model_checkpoint *model = plan->model;
  FP8_TRY(model_require_whole(model, error));
  plan->steps = calloc(model->count + 1, sizeof *plan->steps);
  plan->stats = calloc(model->count + 1, sizeof *plan->stats);
  if (!plan->steps || !plan->stats) return fp8_fail_memory(error);
  model_tally orphans = {0};
  for (size_t i = 0; i < model->count; i++) {
    const model_member *member = &model->tensors[i];
    plan->steps[i] = step_by_role(member->role);
    if (member->role == MODEL_ROLE_ORPHAN) model_tally_add(&orphans, member->name);
  }
  if (model->misfiled.count)
    model_note(&plan->warnings, "%s%s", json_string_value(json_array_get(model->misfiled.lines, 0)),
               model->misfiled.count > 1 ? " (`fp8 verify` lists more like it)" : "");
  model_note_tally(&plan->warnings, &orphans, "dropped: a scale without an FP8 weight");
  return FP8D_OK;
}

/* Takes `section`, the new quantization_config or NULL. */
static fp8d_status print_config(model_rewrite *plan, json_t *section, fp8d_error *error) {
  json_t *config = json_deep_copy(plan->model->config);
  model_layout_erase(config);
  if (!section || json_object_set_new(config, "quantization_config", section) == 0)
    plan->config_text = model_document_print(config);
  json_decref(config);
  return plan->config_text ? FP8D_OK : fp8_fail_memory(error);
}

static fp8d_status measure_shards(model_rewrite *plan, json_t *weight_map, fp8d_error *error) {
  const model_checkpoint *model = plan->model;
  int64_t tensor_bytes = 0;
  for (size_t i = 0; i < model->shard_count; i++) {
    plan->input_bytes += model->shards[i].file->identity.st_size;
    FP8_TRY(model_shard_measure(plan, &model->shards[i], weight_map, &tensor_bytes, error));
  }
  if (!model->index) return FP8D_OK;
  json_t *index = model_index_make(model->index, weight_map, tensor_bytes);
  plan->index_text = model_document_print(index);
  json_decref(index);
  return plan->index_text ? FP8D_OK : fp8_fail_memory(error);
}

static fp8d_status find_extras(model_rewrite *plan, json_t *taken, fp8d_error *error) {
  const model_checkpoint *model = plan->model;
  int failed = json_object_set_new(taken, MODEL_CONFIG_NAME, json_null());
  if (model->index) failed |= json_object_set_new_nocheck(taken, model->index_name, json_null());
  for (size_t i = 0; i < model->shard_count; i++)
    failed |= json_object_set_new_nocheck(taken, model->shards[i].name, json_null());
  if (failed) return fp8_fail_memory(error);
  FP8_TRY(model_extras_find(&plan->extras, model->path, taken, error));
  const json_t *left_out = plan->extras.left_out;
  model_note_tally(
      &plan->warnings,
      &(model_tally){json_string_value(json_array_get(left_out, 0)), json_array_size(left_out)},
      "not copied: other weights, a large or unreadable file, or an old recipe");
  return FP8D_OK;
}

static fp8d_status finish(model_rewrite *plan, fp8d_error *error) {
  for (size_t i = 0; i < plan->model->count; i++) plan->counts[plan->steps[i].action]++;
  json_t *scratch = json_object();
  fp8d_status status = measure_shards(plan, scratch, error);
  json_object_clear(scratch);
  if (status == FP8D_OK && !plan->model->is_file) status = find_extras(plan, scratch, error);
  json_decref(scratch);
  plan->input_bytes += plan->extras.bytes;
  plan->output_bytes += plan->extras.bytes;
  if (plan->config_text) plan->output_bytes += (int64_t)strlen(plan->config_text);
  if (plan->index_text) plan->output_bytes += (int64_t)strlen(plan->index_text);
  return status;
}

static fp8d_status fail_already_fp8(const model_checkpoint *model, const char *what,
                                    fp8d_error *error) {
  return fp8_fail(error, FP8D_INVALID, "%s is already FP8; first run `fp8 dequantize %s DIR`", what,
                  model->path);
}

static fp8d_status refuse_quantized_config(const model_checkpoint *model, fp8d_error *error) {
  bool is_fp8 = false;
  for (size_t i = 0; i < model->count; i++) {
    if (model->tensors[i].role == MODEL_ROLE_PACKED)
      return model_member_require_readable(&model->tensors[i], error);
    is_fp8 |= model->tensors[i].role == MODEL_ROLE_CODES;
  }
  if (model->layout.method == MODEL_METHOD_NONE) return FP8D_OK;
  if (is_fp8) return fail_already_fp8(model, model->path, error);
  return fp8_fail(error, FP8D_INVALID,
                  "%s is already quantized (%s), says its config; dequantize it first, with %s",
                  model->path, model->layout.method_name,
                  model->layout.method == MODEL_METHOD_OTHER ? "the tool that made it"
                                                             : "`fp8 dequantize`");
}

/* Loaders ignore the scale of a skipped module, so one that is FP8 in the source is widened. */
static fp8d_status widen_kept_codes(model_rewrite *plan, fp8d_error *error) {
  const model_checkpoint *model = plan->model;
  model_tally widened = {0};
  plan->wide_dtype = FP8D_DTYPE_UNSET;
  for (size_t i = 0; i < model->count; i++) {
    const model_member *member = &model->tensors[i];
    const bool chosen = plan->steps[i].action == MODEL_ACTION_QUANTIZE;
    if (member->role != MODEL_ROLE_CODES) {
      if (chosen) plan->wide_dtype = member->source.data->dtype;
      continue;
    }
    if (chosen) return fail_already_fp8(model, member->name, error);
    plan->steps[i].action = MODEL_ACTION_WIDEN;
    model_tally_add(&widened, member->name);
  }
  if (widened.count && !plan->wide_dtype) return fail_already_fp8(model, widened.first, error);
  model_note_tally(&plan->warnings, &widened, "FP8 in the source, but a skipped layer: widened");
  return model_roles_require_readable(model, error);
}

static fp8d_status select_and_describe(model_rewrite *plan, const model_rules *rules,
                                       const model_convert_options *options, fp8d_error *error) {
  FP8_TRY(model_select_weights(plan, rules, options, error));
  FP8_TRY(widen_kept_codes(plan, error));
  json_t *section = model_selection_config(plan, rules);
  return section ? print_config(plan, section, error) : fp8_fail_memory(error);
}

fp8d_status model_plan_convert(model_rewrite *plan, model_checkpoint *model,
                               const model_convert_options *options, fp8d_error *error) {
  *plan = (model_rewrite){model, options->preset, options->preset->scheme};
  plan->scheme.pow2 = options->pow2;
  if (model->is_file)
    return fp8_fail(error, FP8D_INVALID,
                    "%s is a file: name its model's directory, or use `fp8 quantize`", model->path);
  FP8_TRY(start(plan, error));
  FP8_TRY(refuse_quantized_config(model, error));
  if (!model->config)
    return fp8_fail(error, FP8D_NOT_FOUND,
                    "%s has no " MODEL_CONFIG_NAME "; for a bare file, use `fp8 quantize`",
                    model->path);
  model_rules rules;
  fp8d_status status = model_rules_init(&rules, model->model_type, error);
  if (status == FP8D_OK) status = select_and_describe(plan, &rules, options, error);
  model_rules_free(&rules);
  return status == FP8D_OK ? finish(plan, error) : status;
}

fp8d_status model_plan_dequantize(model_rewrite *plan, model_checkpoint *model, fp8d_dtype dtype,
                                  fp8d_error *error) {
  *plan = (model_rewrite){.model = model, .wide_dtype = dtype ? dtype : FP8D_BF16};
  FP8_TRY(model_roles_require_readable(model, error));
  FP8_TRY(start(plan, error));
  if (model->config) FP8_TRY(print_config(plan, NULL, error));
  return finish(plan, error);
}
