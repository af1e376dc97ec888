#include "models/rewrite.h"

#include <stdlib.h>

#include "files/pipeline/job.h"

const char *model_action_name(model_action action) {
  static const char *const names[] = {"keep", "quantize", "dequantize", "drop"};
  return names[action];
}

fp8_scheme model_rewrite_scheme(const model_rewrite *plan, const model_preset *preset) {
  fp8_scheme scheme = preset->scheme;
  scheme.pow2 = plan->pow2 && !fp8_is_fp4(scheme.format);
  scheme.search = plan->search && fp8_is_fp4(scheme.format);
  return scheme;
}

bool model_rewrite_has_other_scheme(const model_rewrite *plan, size_t index) {
  const model_preset *preset = plan->steps[index].preset;
  return preset && preset != plan->preset && preset != model_preset_for_experts(plan->preset);
}

bool model_rewrite_is_mixed(const model_rewrite *plan) {
  for (size_t i = 0; i < plan->model->count; i++)
    if (model_rewrite_has_other_scheme(plan, i)) return true;
  return false;
}

const char *model_formats_name(bool has_fp8, bool has_fp4) {
  return !has_fp4 ? "FP8" : has_fp8 ? "FP8 and FP4" : "FP4";
}

const char *model_rewrite_formats(const model_rewrite *plan) {
  bool has_fp8 = false, has_fp4 = false;
  for (size_t i = 0; i < plan->model->count; i++)
    for (const model_piece *piece = plan->steps[i].pieces; piece; piece = piece->next) {
      has_fp8 |= fp8_is_fp8(piece->output->scheme.format);
      has_fp4 |= fp8_is_fp4(piece->output->scheme.format);
    }
  return model_formats_name(has_fp8, has_fp4);
}

/* One that warns, or else one of a numbered layer, which tells more than the embedding would. */
static const model_step *most_telling_step(const model_rewrite *plan) {
  const model_step *found = NULL;
  for (size_t i = 0; i < plan->model->count; i++) {
    const model_step *step = &plan->steps[i];
    if (step->warns) return step;
    if (!found && step->in_skip_list && model_layer_length(plan->model->tensors[i].name))
      found = step;
  }
  return found;
}

fp8d_status model_rewrite_require_work(const model_rewrite *plan, fp8d_error *error) {
  const model_checkpoint *model = plan->model;
  if (plan->scheme_name && plan->counts[MODEL_ACTION_QUANTIZE] == 0) {
    const model_step *step = most_telling_step(plan);
    if (step)
      return fp8_fail(error, FP8D_UNSUPPORTED,
                      "no weight would be quantized (%s: %s); see --dry-run",
                      model->tensors[step - plan->steps].name, step->reason);
    return fp8_fail(error, FP8D_UNSUPPORTED, "%s has no Linear weight to quantize", model->path);
  }
  const model_method method = model->layout.method;
  if (!plan->scheme_name && plan->counts[MODEL_ACTION_WIDEN] == 0 &&
      (method == MODEL_METHOD_NONE || method == MODEL_METHOD_OTHER))
    return fp8_fail(error, FP8D_UNSUPPORTED, "%s has no FP8 or FP4 tensor to dequantize",
                    model->path);
  return FP8D_OK;
}

void model_rewrite_free(model_rewrite *plan) {
  free(plan->steps);
  free(plan->stats);
  free(plan->config_text);
  free(plan->side_config_text);
  free(plan->index_text);
  json_decref(plan->stacks);
  model_extras_free(&plan->extras);
  model_notes_free(&plan->warnings);
}

static int by_error(const void *a, const void *b, void *stats) {
  const size_t i = *(const size_t *)a, j = *(const size_t *)b;
  const double first = pipeline_stats_relative_rms((const fp8d_stats *)stats + i);
  const double second = pipeline_stats_relative_rms((const fp8d_stats *)stats + j);
  if (first != second) return first > second ? -1 : 1;
  return (i > j) - (i < j);
}

size_t *model_rewrite_worst_first(const model_rewrite *plan) {
  size_t *order = calloc(plan->counts[MODEL_ACTION_QUANTIZE] + 1, sizeof *order), count = 0;
  if (!order) return NULL;
  for (size_t i = 0; i < plan->model->count; i++)
    if (plan->steps[i].action == MODEL_ACTION_QUANTIZE) order[count++] = i;
  qsort_r(order, count, sizeof *order, by_error, plan->stats);
  return order;
}

fp8d_stats model_rewrite_total(const model_rewrite *plan) {
  fp8d_stats total = {0};
  for (size_t i = 0; i < plan->model->count; i++)
    if (plan->steps[i].action == MODEL_ACTION_QUANTIZE) fp8_stats_add(&total, &plan->stats[i]);
  return total;
}

/* Without a tensor scale, small weights have subnormal scales, or none. */
static fp8d_status check_unit_globals(const model_rewrite *plan, fp8d_error *error) {
  for (size_t i = 0; i < plan->model->count; i++) {
    const model_piece *piece = plan->steps[i].pieces;
    const double relative = pipeline_stats_relative_rms(&plan->stats[i]);
    if (piece && piece->output->has_unit_global && relative > MODEL_UNIT_GLOBAL_LIMIT)
      return fp8_fail(
          error, FP8D_LIMIT,
          "%s: its error is %.0f%% without a tensor scale, which transformers ignores in "
          "experts; pass --loader vllm, or --scheme-for experts=mxfp4",
          plan->model->tensors[i].name, 100 * relative);
  }
  return FP8D_OK;
}

fp8d_status model_rewrite_check_error(const model_rewrite *plan, double limit, fp8d_error *error) {
  FP8_TRY(check_unit_globals(plan, error));
  size_t over = 0, worst = 0;
  double largest = limit;
  for (size_t i = 0; i < plan->model->count; i++) {
    const double relative = pipeline_stats_relative_rms(&plan->stats[i]);
    over += relative > limit;
    if (relative <= largest) continue;
    largest = relative;
    worst = i;
  }
  if (over == 0) return FP8D_OK;
  return fp8_fail(
      error, FP8D_LIMIT,
      "%s: its relative RMS error of %.4g is past --max-error %g (%zu tensor%s in all), "
      "so no model was written",
      plan->model->tensors[worst].name, largest, limit, over, over == 1 ? "" : "s");
}
