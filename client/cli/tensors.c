#include "client/cli/tensors.h"

#include <stdio.h>

#include "models/pattern.h"

static bool show_progress(void *context, int64_t bytes, const pipeline_job *job) {
  (void)context;
  cli_progress_add(bytes, job->x.data->name);
  return true;
}

fp8d_status cli_open_pipeline(cli *c, pipeline_runner **pipeline) {
  FP8_TRY(cli_connect(c));
  const pipeline_options options = {.timeout_ms = cli_timeout_ms(c), .progress = show_progress};
  return pipeline_open(c->client, &options, pipeline, &c->error);
}

fp8d_status cli_run_jobs(cli *c, pipeline_job *jobs, size_t count) {
  pipeline_runner *pipeline;
  FP8_TRY(cli_open_pipeline(c, &pipeline));
  cli_progress_start(c, pipeline_jobs_bytes(jobs, count));
  const fp8d_status status = pipeline_run(pipeline, jobs, count, &c->error);
  pipeline_close(pipeline);
  return status;
}

fp8d_status cli_check_output_name(cli *c, const char *path) {
  static const char *const others[] = {".npz", ".pt", ".pth", ".gguf", ".onnx"};
  if (strcmp(path, "-") == 0) return cli_usage(c, "OUT must be a file, not standard output");
  for (size_t i = 0; i < sizeof others / sizeof *others; i++)
    if (model_ends_with(path, others[i]))
      return cli_usage(c, "%s: only safetensors and .npy are written, not %s", path, others[i]);
  return FP8D_OK;
}

fp8d_status cli_new_writer(cli *c, const char *path, file_writer **writer) {
  FP8_TRY(cli_check_output_name(c, path));
  return file_writer_new(path, writer, &c->error);
}

fp8d_status cli_device(cli *c, cli_long_text *device) {
  json_t *status;
  FP8_TRY(cli_run(c, &FP8D_OP(FP8D_OP_STATUS), 1, &status));
  const char *name = "unknown";
  const char *description = "";
  json_unpack(status, "{s?s s?s}", "device", &name, "description", &description);
  char text[256];
  snprintf(text, sizeof text, "%s (%s)", name, description);
  json_decref(status);
  *device = cli_safe(text);
  return FP8D_OK;
}

json_t *cli_json_stats(const fp8d_stats *stats) {
  /* clang-format off */
  return json_pack("{so so so sI sI sI}",
                   "relative_rms", cli_json_number(pipeline_stats_relative_rms(stats)),
                   "snr_db", cli_json_number(pipeline_stats_snr_db(stats)),
                   "max_error", cli_json_number(stats->max_error),
                   "clipped", (json_int_t)stats->clipped,
                   "flushed", (json_int_t)stats->flushed,
                   "nonfinite", (json_int_t)stats->nonfinite);
  /* clang-format on */
}
