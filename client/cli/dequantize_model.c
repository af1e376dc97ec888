/* `fp8 dequantize` of a whole model. */
#include "client/cli/models.h"
#include "client/cli/nonfinite.h"
#include "models/open.h"

static cli_nonfinite nonfinite_of(const model_rewrite *plan) {
  cli_nonfinite met = {0};
  for (size_t i = 0; i < plan->model->count; i++)
    cli_nonfinite_add(&met, plan->model->tensors[i].name, plan->stats[i].nonfinite > 0,
                      (int64_t)plan->stats[i].clipped);
  return met;
}

static json_t *report_json(const cli *c, const model_rewrite *plan, const model_build *build) {
  /* clang-format off */
  return json_pack("{so so ss so sI sI sI sI sI sI so}",
                   "input", cli_json_text(c->arguments[0]),
                   "output", cli_json_text(c->arguments[1]),
                   "dtype", fp8d_dtype_name(plan->wide_dtype),
                   "quant_method", cli_json_text(plan->model->layout.method_name),
                   "dequantized", (json_int_t)plan->counts[MODEL_ACTION_WIDEN],
                   "kept", (json_int_t)plan->counts[MODEL_ACTION_KEEP],
                   "dropped", (json_int_t)plan->counts[MODEL_ACTION_DROP],
                   "input_bytes", (json_int_t)plan->input_bytes,
                   "output_bytes", (json_int_t)plan->output_bytes,
                   "resumed_shards", (json_int_t)build->resumed_shards,
                   "warnings", model_notes_json(&plan->warnings));
  /* clang-format on */
}

static fp8d_status report(cli *c, const model_rewrite *plan, const model_build *build) {
  const cli_nonfinite met = nonfinite_of(plan);
  cli_nonfinite_warn(&met);
  if (c->json) {
    json_t *json = report_json(c, plan, build);
    cli_nonfinite_add_json(&met, json);
    return cli_print_json(c, json);
  }
  if (cli_has(c, "quiet")) return FP8D_OK;
  const size_t widened = plan->counts[MODEL_ACTION_WIDEN];
  printf("Wrote %s: %zu tensor%s dequantized to %s, %zu kept, %s -> %s\n",
         cli_safe(c->arguments[1]).text, widened, cli_plural((int64_t)widened),
         fp8d_dtype_name(plan->wide_dtype), plan->counts[MODEL_ACTION_KEEP],
         cli_size(plan->input_bytes).text, cli_size(plan->output_bytes).text);
  cli_nonfinite_print(&met);
  return FP8D_OK;
}

fp8d_status cli_dequantize_model(cli *c) {
  FP8_TRY(cli_check_input_scaling(c, 1));
  const char *out = c->arguments[1];
  FP8_TRY(cli_check_output_name(c, out));
  if (model_is_directory_or_id(c->arguments[0]) &&
      (model_ends_with(out, ".safetensors") || model_ends_with(out, ".npy")))
    return cli_usage(c, "%s is a model directory, so OUT is one too, not a file such as %s",
                     c->arguments[0], out);
  model_checkpoint model;
  model_rewrite plan = {0};
  model_build build = {0};
  fp8d_status status = cli_open_model(c, c->arguments[0], &model);
  if (status == FP8D_OK)
    status =
        model_plan_dequantize(&plan, &model, cli_dtype(c, "dtype", FP8D_DTYPE_UNSET), &c->error);
  if (status == FP8D_OK) status = cli_build_model(c, &plan, &build);
  if (status == FP8D_OK) status = model_build_publish(&build, &c->error);
  if (status == FP8D_OK) status = report(c, &plan, &build);
  model_build_close(&build);
  model_rewrite_free(&plan);
  model_close(&model);
  return status;
}
