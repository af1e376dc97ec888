#include "models/planner.h"

#include <stdlib.h>

#include "models/discover.h"
#include "models/document.h"
#include "models/index.h"
#include "models/outputs.h"
#include "models/roles.h"
#include "models/selection.h"
#include "models/shard.h"
#include "models/source_check.h"

static model_step step_by_role(model_member_role role) {
  switch (role) {
  case MODEL_ROLE_CODES: return (model_step){MODEL_ACTION_WIDEN, "quantized"};
  case MODEL_ROLE_SCALE: return (model_step){MODEL_ACTION_DROP, "applied to its weight"};
  case MODEL_ROLE_ORPHAN:
    return (model_step){MODEL_ACTION_DROP, "a scale without a quantized weight"};
  case MODEL_ROLE_AUXILIARY:
    return (model_step){MODEL_ACTION_DROP, "of use only with the source's quantization"};
  default: return (model_step){MODEL_ACTION_KEEP, "not quantized"};
  }
}

static fp8d_status start(model_rewrite *plan, fp8d_error *error) {
  const model_checkpoint *model = plan->model;
  FP8_TRY(model_roles_require_readable(model, error));
  plan->steps = calloc(model->count + 1, sizeof *plan->steps);
  plan->stats = calloc(model->count + 1, sizeof *plan->stats);
  plan->stacks = json_object();
  if (!plan->steps || !plan->stats || !plan->stacks) return fp8_fail_memory(error);
  model_tally orphans = {0}, calibrated = {0};
  for (size_t i = 0; i < model->count; i++) {
    const model_member *member = &model->tensors[i];
    plan->steps[i] = step_by_role(member->role);
    if (member->role == MODEL_ROLE_ORPHAN) model_tally_add(&orphans, member->name);
    if (member->role == MODEL_ROLE_AUXILIARY && plan->preset)
      model_tally_add(&calibrated, member->name);
  }
  for (size_t i = 0; i < json_array_size(model->misfiled.lines); i++)
    model_note(&plan->warnings, "%s", json_string_value(json_array_get(model->misfiled.lines, i)));
  model_note_tally(&plan->warnings, &orphans, "dropped: a scale without a quantized weight");
  model_note_tally(
      &plan->warnings, &calibrated,
      "dropped: calibrated for the source's quantization; --like carries such scales over");
  return FP8D_OK;
}

static fp8d_status print_document(const json_t *root, char **text, fp8d_error *error) {
  return !root || (*text = model_document_print(root)) ? FP8D_OK : fp8_fail_memory(error);
}

static fp8d_status quantize_config(model_rewrite *plan, const model_loader *loader,
                                   const model_convert_options *options, json_t *config,
                                   fp8d_error *error) {
  json_t *added = NULL;
  if (plan->preset) {
    FP8_TRY(model_selection_config(plan, loader, options, &added, error));
    return json_object_set_new(config, "quantization_config", added) ? fp8_fail_memory(error)
                                                                     : FP8D_OK;
  }
  fp8d_status status = model_like_config(plan, loader, config, &added, error);
  if (status == FP8D_OK) status = print_document(added, &plan->side_config_text, error);
  json_decref(added);
  return status;
}

/* `options` is NULL when dequantizing. */
static fp8d_status print_configs(model_rewrite *plan, const model_loader *loader,
                                 const model_convert_options *options, fp8d_error *error) {
  if (!plan->model->config) return FP8D_OK;
  json_t *config = json_deep_copy(plan->model->config);
  if (!config) return fp8_fail_memory(error);
  model_layout_erase(config);
  fp8d_status status = options ? quantize_config(plan, loader, options, config, error) : FP8D_OK;
  if (status == FP8D_OK) status = print_document(config, &plan->config_text, error);
  json_decref(config);
  return status;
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
  int failed = json_object_set_new(taken, model->config_name, json_null()) |
               json_object_set_new(taken, MODEL_SIDE_CONFIG_NAME, json_null());
  if (model->index) failed |= json_object_set_new_nocheck(taken, model->index_name, json_null());
  for (size_t i = 0; i < model->shard_count; i++)
    failed |= json_object_set_new_nocheck(taken, model->shards[i].name, json_null());
  if (failed) return fp8_fail_memory(error);
  return model_extras_find(&plan->extras, model->path, taken, model->places, &plan->warnings,
                           error);
}

static fp8d_status plan_files(model_rewrite *plan, fp8d_error *error) {
  json_t *scratch = json_object();
  fp8d_status status = measure_shards(plan, scratch, error);
  json_object_clear(scratch);
  if (status == FP8D_OK && !plan->model->is_file) status = find_extras(plan, scratch, error);
  json_decref(scratch);
  plan->input_bytes += plan->extras.bytes;
  plan->output_bytes += plan->extras.bytes;
  const char *texts[] = {plan->config_text, plan->side_config_text, plan->index_text};
  for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
    if (texts[i]) plan->output_bytes += (int64_t)strlen(texts[i]);
  return status;
}

/* Codes that are not quantized anew become what most of the other weights are. */
static fp8d_dtype usual_dtype(const model_checkpoint *model) {
  const file_entry *largest = NULL;
  for (size_t i = 0; i < model->count; i++) {
    const model_member *member = &model->tensors[i];
    if (member->role == MODEL_ROLE_PLAIN && model_member_must_be_finite(member) &&
        (!largest || member->source.data->elements > largest->elements))
      largest = member->source.data;
  }
  return largest ? largest->dtype : FP8D_BF16;
}

static fp8d_status plan_tensors(model_rewrite *plan, const model_loader *loader,
                                const model_convert_options *options, fp8d_error *error) {
  if (plan->preset) FP8_TRY(model_select_weights(plan, loader, options, error));
  const model_audience audience = options ? options->audience : MODEL_FOR_ALL;
  FP8_TRY(plan->reference ? model_like_follow(plan, loader, audience, error)
                          : model_outputs_follow_steps(plan, loader, audience, error));
  for (size_t i = 0; i < plan->model->count; i++) {
    model_step *step = &plan->steps[i];
    if (step->action == MODEL_ACTION_KEEP && plan->model->tensors[i].role == MODEL_ROLE_CODES)
      step->action = MODEL_ACTION_WIDEN;
    plan->counts[step->action]++;
  }
  return model_outputs_finish(plan, error);
}

static fp8d_status plan_all(model_rewrite *plan, const model_convert_options *options,
                            fp8d_error *error) {
  FP8_TRY(start(plan, error));
  model_loader loader;
  fp8d_status status = model_loader_open(&loader, plan->model, error);
  if (status == FP8D_OK) status = plan_tensors(plan, &loader, options, error);
  if (status == FP8D_OK && !plan->has_some_layers)
    status = print_configs(plan, &loader, options, error);
  model_loader_close(&loader);
  return status == FP8D_OK && !plan->has_some_layers ? plan_files(plan, error) : status;
}

static model_rewrite conversion_of(model_checkpoint *model, const model_convert_options *options) {
  model_rewrite plan = {model, .reference = options->reference, .scheme_name = "like",
                        .search = !options->no_search, .wide_dtype = usual_dtype(model)};
  if (options->reference) return plan;
  plan.preset = options->preset;
  plan.scheme_name = options->preset->name;
  plan.pow2 = options->pow2;
  return plan;
}

fp8d_status model_plan_convert(model_rewrite *plan, model_checkpoint *model,
                               const model_convert_options *options, fp8d_error *error) {
  *plan = conversion_of(model, options);
  FP8_TRY(model_require_whole(model, error));
  FP8_TRY(model_check_convertible(model, error));
  FP8_TRY(model_check_links(model, error));
  return plan_all(plan, options, error);
}

fp8d_status model_plan_layers(model_rewrite *plan, model_checkpoint *model,
                              const model_convert_options *options, fp8d_error *error) {
  *plan = conversion_of(model, options);
  plan->has_some_layers = true;
  return plan_all(plan, options, error);
}

fp8d_status model_plan_dequantize(model_rewrite *plan, model_checkpoint *model, fp8d_dtype dtype,
                                  fp8d_error *error) {
  *plan = (model_rewrite){.model = model, .wide_dtype = dtype ? dtype : FP8D_BF16};
  FP8_TRY(model_check_links(model, error));
  return plan_all(plan, NULL, error);
}
