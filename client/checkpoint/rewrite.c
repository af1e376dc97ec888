#include "client/checkpoint/rewrite.h"

#include <stdlib.h>

#include "client/checkpoint/discover.h"
#include "client/checkpoint/document.h"
#include "client/checkpoint/index.h"
#include "client/checkpoint/roles.h"
#include "client/checkpoint/selection.h"
#include "client/checkpoint/shard.h"

const char *fp8_fate_name(fp8_fate fate) {
  static const char *const names[] = {"keep", "quantize", "dequantize", "drop"};
  return names[fate];
}

static fp8_step step_by_role(fp8_member_role role) {
  switch (role) {
  case FP8_ROLE_CODES: return (fp8_step){FP8_FATE_WIDEN, "FP8"};
  case FP8_ROLE_SCALE: return (fp8_step){FP8_FATE_DROP, "applied to its weight"};
  case FP8_ROLE_ORPHAN: return (fp8_step){FP8_FATE_DROP, "a scale without an FP8 weight"};
  case FP8_ROLE_AUXILIARY: return (fp8_step){FP8_FATE_DROP, "of use only with FP8"};
  default: return (fp8_step){FP8_FATE_KEEP, "not FP8"};
  }
}

static fp8d_status start(fp8_rewrite *plan, fp8d_error *error) {
  const fp8_model *model = plan->model;
  FP8_TRY(fp8_model_require_whole(model, error));
  plan->steps = calloc(model->count + 1, sizeof *plan->steps);
  plan->stats = calloc(model->count + 1, sizeof *plan->stats);
  if (!plan->steps || !plan->stats) return fp8_fail_memory(error);
  fp8_tally orphans = {0};
  for (size_t i = 0; i < model->count; i++) {
    const fp8_member *member = &model->tensors[i];
    plan->steps[i] = step_by_role(member->role);
    if (member->role == FP8_ROLE_ORPHAN) fp8_tally_add(&orphans, member->name);
  }
  if (model->misfiled.count)
    fp8_note(&plan->warnings, "%s%s", json_string_value(json_array_get(model->misfiled.lines, 0)),
             model->misfiled.count > 1 ? " (`fp8 verify` lists more like it)" : "");
  fp8_note_tally(&plan->warnings, &orphans, "dropped: a scale without an FP8 weight");
  return FP8D_OK;
}

/* Takes `section`, the new quantization_config or NULL. */
static fp8d_status print_config(fp8_rewrite *plan, json_t *section, fp8d_error *error) {
  json_t *config = json_deep_copy(plan->model->config);
  fp8_layout_erase(config);
  if (!section || json_object_set_new(config, "quantization_config", section) == 0)
    plan->config_text = fp8_document_print(config);
  json_decref(config);
  return plan->config_text ? FP8D_OK : fp8_fail_memory(error);
}

static fp8d_status measure_shards(fp8_rewrite *plan, json_t *weight_map, fp8d_error *error) {
  const fp8_model *model = plan->model;
  int64_t tensor_bytes = 0;
  for (size_t i = 0; i < model->shard_count; i++) {
    plan->input_bytes += model->shards[i].file->identity.st_size;
    FP8_TRY(fp8_shard_measure(plan, &model->shards[i], weight_map, &tensor_bytes, error));
  }
  if (!model->index) return FP8D_OK;
  json_t *index = fp8_index_make(model->index, weight_map, tensor_bytes);
  plan->index_text = fp8_document_print(index);
  json_decref(index);
  return plan->index_text ? FP8D_OK : fp8_fail_memory(error);
}

static fp8d_status find_extras(fp8_rewrite *plan, json_t *taken, fp8d_error *error) {
  const fp8_model *model = plan->model;
  int failed = json_object_set_new(taken, FP8_CONFIG_NAME, json_null());
  if (model->index) failed |= json_object_set_new_nocheck(taken, model->index_name, json_null());
  for (size_t i = 0; i < model->shard_count; i++)
    failed |= json_object_set_new_nocheck(taken, model->shards[i].name, json_null());
  if (failed) return fp8_fail_memory(error);
  FP8_TRY(fp8_extras_find(&plan->extras, model->path, taken, error));
  const json_t *left_out = plan->extras.left_out;
  fp8_note_tally(
      &plan->warnings,
      &(fp8_tally){json_string_value(json_array_get(left_out, 0)), json_array_size(left_out)},
      "not copied: other weights, a large or unreadable file, or an old recipe");
  return FP8D_OK;
}

static fp8d_status finish(fp8_rewrite *plan, fp8d_error *error) {
  for (size_t i = 0; i < plan->model->count; i++) plan->counts[plan->steps[i].fate]++;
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

static fp8d_status fail_already_fp8(const fp8_model *model, const char *what, fp8d_error *error) {
  return fp8_fail(error, FP8D_INVALID, "%s is already FP8; first run `fp8 dequantize %s DIR`", what,
                  model->path);
}

static fp8d_status refuse_quantized_config(const fp8_model *model, fp8d_error *error) {
  bool is_fp8 = false;
  for (size_t i = 0; i < model->count; i++) {
    if (model->tensors[i].role == FP8_ROLE_PACKED)
      return fp8_member_require_readable(&model->tensors[i], error);
    is_fp8 |= model->tensors[i].role == FP8_ROLE_CODES;
  }
  if (model->layout.method == FP8_METHOD_NONE) return FP8D_OK;
  if (is_fp8) return fail_already_fp8(model, model->path, error);
  return fp8_fail(error, FP8D_INVALID,
                  "%s is already quantized (%s), says its config; dequantize it first, with %s",
                  model->path, model->layout.method_name,
                  model->layout.method == FP8_METHOD_OTHER ? "the tool that made it"
                                                           : "`fp8 dequantize`");
}

/* Loaders ignore the scale of a skipped module, so one that is FP8 in the source is widened. */
static fp8d_status widen_kept_codes(fp8_rewrite *plan, fp8d_error *error) {
  const fp8_model *model = plan->model;
  fp8_tally widened = {0};
  plan->wide_dtype = FP8D_DTYPE_UNSET;
  for (size_t i = 0; i < model->count; i++) {
    const fp8_member *member = &model->tensors[i];
    const bool chosen = plan->steps[i].fate == FP8_FATE_QUANTIZE;
    if (member->role != FP8_ROLE_CODES) {
      if (chosen) plan->wide_dtype = member->source.data->dtype;
      continue;
    }
    if (chosen) return fail_already_fp8(model, member->name, error);
    plan->steps[i].fate = FP8_FATE_WIDEN;
    fp8_tally_add(&widened, member->name);
  }
  if (widened.count && !plan->wide_dtype) return fail_already_fp8(model, widened.first, error);
  fp8_note_tally(&plan->warnings, &widened, "FP8 in the source, but a skipped layer: widened");
  return fp8_roles_require_readable(model, error);
}

static fp8d_status select_and_describe(fp8_rewrite *plan, const fp8_rules *rules,
                                       const fp8_convert_options *options, fp8d_error *error) {
  FP8_TRY(fp8_select_weights(plan, rules, options, error));
  FP8_TRY(widen_kept_codes(plan, error));
  json_t *section = fp8_selection_config(plan, rules);
  return section ? print_config(plan, section, error) : fp8_fail_memory(error);
}

fp8d_status fp8_rewrite_plan_convert(fp8_rewrite *plan, fp8_model *model,
                                     const fp8_convert_options *options, fp8d_error *error) {
  *plan = (fp8_rewrite){model, options->scheme, options->pow2};
  if (model->is_file)
    return fp8_fail(error, FP8D_INVALID,
                    "%s is a file: name its model's directory, or use `fp8 quantize`", model->path);
  FP8_TRY(start(plan, error));
  FP8_TRY(refuse_quantized_config(model, error));
  if (!model->config)
    return fp8_fail(error, FP8D_NOT_FOUND,
                    "%s has no " FP8_CONFIG_NAME "; for a bare file, use `fp8 quantize`",
                    model->path);
  fp8_rules rules;
  fp8d_status status = fp8_rules_init(&rules, model->model_type, error);
  if (status == FP8D_OK) status = select_and_describe(plan, &rules, options, error);
  fp8_rules_free(&rules);
  return status == FP8D_OK ? finish(plan, error) : status;
}

fp8d_status fp8_rewrite_plan_dequantize(fp8_rewrite *plan, fp8_model *model, fp8d_dtype dtype,
                                        fp8d_error *error) {
  *plan = (fp8_rewrite){.model = model, .wide_dtype = dtype};
  FP8_TRY(fp8_roles_require_readable(model, error));
  FP8_TRY(start(plan, error));
  if (model->config) FP8_TRY(print_config(plan, NULL, error));
  return finish(plan, error);
}

fp8d_status fp8_rewrite_require_work(const fp8_rewrite *plan, fp8d_error *error) {
  const fp8_model *model = plan->model;
  if (plan->scheme && plan->counts[FP8_FATE_QUANTIZE] == 0) {
    /* A weight of a numbered layer tells more than the embedding would. */
    for (size_t i = 0; i < model->count; i++)
      if (plan->steps[i].in_skip_list && strpbrk(model->tensors[i].name, "0123456789"))
        return fp8_fail(error, FP8D_UNSUPPORTED,
                        "no weight would be quantized (%s: %s); see --dry-run",
                        model->tensors[i].name, plan->steps[i].reason);
    return fp8_fail(error, FP8D_UNSUPPORTED, "%s has no Linear weight to quantize", model->path);
  }
  const fp8_method method = model->layout.method;
  if (!plan->scheme && plan->counts[FP8_FATE_WIDEN] == 0 &&
      (method == FP8_METHOD_NONE || method == FP8_METHOD_OTHER))
    return fp8_fail(error, FP8D_UNSUPPORTED, "%s has no FP8 tensor to dequantize", model->path);
  return FP8D_OK;
}

void fp8_rewrite_free(fp8_rewrite *plan) {
  free(plan->steps);
  free(plan->stats);
  free(plan->config_text);
  free(plan->index_text);
  fp8_extras_free(&plan->extras);
  fp8_notes_free(&plan->warnings);
}

static int by_error(const void *a, const void *b, void *stats) {
  const size_t i = *(const size_t *)a, j = *(const size_t *)b;
  const double first = fp8_stats_relative_rms((const fp8d_stats *)stats + i);
  const double second = fp8_stats_relative_rms((const fp8d_stats *)stats + j);
  if (first != second) return first > second ? -1 : 1;
  return (i > j) - (i < j);
}

size_t *fp8_rewrite_worst_first(const fp8_rewrite *plan) {
  size_t *order = calloc(plan->counts[FP8_FATE_QUANTIZE] + 1, sizeof *order), count = 0;
  if (!order) return NULL;
  for (size_t i = 0; i < plan->model->count; i++)
    if (plan->steps[i].fate == FP8_FATE_QUANTIZE) order[count++] = i;
  qsort_r(order, count, sizeof *order, by_error, plan->stats);
  return order;
}

fp8d_stats fp8_rewrite_total(const fp8_rewrite *plan) {
  fp8d_stats total = {0};
  for (size_t i = 0; i < plan->model->count; i++)
    if (plan->steps[i].fate == FP8_FATE_QUANTIZE) fp8_stats_add(&total, &plan->stats[i]);
  return total;
}
