/* fp8 verify */
#include "models/verify.h"
#include "client/cli/models.h"
#include "models/rewrite.h"

enum { PROBLEMS_SHOWN = 50 };

static fp8d_status examine(cli *c, model_checkpoint *model, model_verdict *verdict) {
  model_verify_headers(model, verdict);
  FP8_TRY(model_verify_loaders(model, cli_audience(c), verdict, &c->error));
  pipeline_runner *pipeline;
  FP8_TRY(cli_open_pipeline(c, &pipeline));
  cli_progress_start(c, model_verify_work(model));
  const fp8d_status status = model_verify_data(model, pipeline, verdict, &c->error);
  cli_progress_end();
  pipeline_close(pipeline);
  return status;
}

static void print_text(const cli *c, const model_checkpoint *model, const model_verdict *verdict) {
  const size_t problems = json_array_size(verdict->problems.lines);
  const char *formats =
      model_formats_name(verdict->fp4_tensors<verdict->quantized, verdict->fp4_tensors> 0);
  cli_print_warnings(&verdict->warnings);
  for (size_t i = 0; i < problems && i < PROBLEMS_SHOWN; i++)
    puts(json_string_value(json_array_get(verdict->problems.lines, i)));
  if (problems > PROBLEMS_SHOWN)
    printf("and %zu more, which --json lists\n", problems - PROBLEMS_SHOWN);
  if (verdict->problems.count == 0 && !cli_has(c, "quiet"))
    printf("%s is sound: %zu %s weight%s in %zu shard%s, quant_method %s\n",
           cli_safe(model->path).text, verdict->quantized, formats,
           cli_plural((int64_t)verdict->quantized), model->shard_count,
           cli_plural((int64_t)model->shard_count), cli_safe(model->layout.method_name).text);
}

static fp8d_status conclude(cli *c, const model_checkpoint *model, const model_verdict *verdict) {
  const size_t problems = verdict->problems.count;
  if (c->json)
    FP8_TRY(cli_print_json(
        c, json_pack("{so sb so sI sI sI sI so so}", "model", cli_json_text(model->path), "ok",
                     problems == 0, "quant_method", cli_json_text(model->layout.method_name),
                     "shards", (json_int_t)model->shard_count, "tensors", (json_int_t)model->count,
                     "fp8_tensors", (json_int_t)(verdict->quantized - verdict->fp4_tensors),
                     "fp4_tensors", (json_int_t)verdict->fp4_tensors, "problems",
                     model_notes_json(&verdict->problems), "warnings",
                     model_notes_json(&verdict->warnings))));
  else
    print_text(c, model, verdict);
  if (problems == 0) return FP8D_OK;
  return fp8_fail(&c->error, FP8D_BAD_FILE, "%s has %zu problem%s", model->path, problems,
                  cli_plural((int64_t)problems));
}

static fp8d_status run(cli *c) {
  model_checkpoint model;
  model_verdict verdict = {0};
  fp8d_status status = cli_open_model(c, c->arguments[0], &model);
  if (status == FP8D_OK) status = examine(c, &model, &verdict);
  if (status == FP8D_OK) status = conclude(c, &model, &verdict);
  model_verdict_free(&verdict);
  model_close(&model);
  return status;
}

CLI_COMMAND(
    verify, .name = "verify", .arguments = "MODEL", .section = CLI_MODELS,
    .summary = "Check an FP8 or FP4 checkpoint from any tool",
    .description =
        "Reads a model directory or one safetensors file, and lists missing and orphan scales, "
        "scales of a wrong shape or value, NaN codes, faults of the index and the skip list, fused "
        "weights that are only partly quantized, and all that transformers is known to misread. "
        "Any such "
        "problem gives exit status 1.",
    .shared = CLI_CLIENT | CLI_JSON | CLI_PROGRESS, .run = run,
    .options = CLI_OPTIONS({"loader", CLI_CHOICE, MODEL_AUDIENCE_NAMES,
                            "Accept what only other loaders misread (default: all)"}),
    .examples = CLI_EXAMPLES({"fp8 verify llama-fp8", "Check a checkpoint before serving it"}));
