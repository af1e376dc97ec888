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

fp8_scheme cli_scheme(const cli *c) {
  fp8_scheme scheme = {.format = cli_dtype(c, "format", FP8D_DTYPE_UNSET),
                       .epsilon = (float)cli_number(c, "epsilon", 0),
                       .pow2 = cli_has(c, "pow2"),
                       .mx_floor = cli_has(c, "mx-floor"),
                       .search = cli_has(c, "search"),
                       .no_saturate = cli_has(c, "no-saturate")};
  /* The parser has checked the name. */
  fp8_scheme_set_scaling(&scheme,
                         cli_text(c, "scaling", fp8_is_fp4(scheme.format) ? "nv" : "tensor"), NULL);
  return scheme;
}

static cli_long_text device_text(const char *name, const char *description, bool with_name) {
  cli_long_text out;
  if (with_name)
    snprintf(out.text, sizeof out.text, "%s (%s)", name, description);
  else
    snprintf(out.text, sizeof out.text, "%s", description);
  return out;
}

cli_long_text cli_devices_text(json_t *status, pipeline_devices used, bool with_names) {
  const char *cpu = "unknown";
  const char *gpu = "unknown";
  const char *gpu_name = "gpu";
  json_unpack(status, "{s?s}", "cpu", &cpu);
  json_unpack(json_object_get(status, "gpu"), "{s?s s?s}", "name", &gpu_name, "description", &gpu);
  const cli_long_text on_cpu = device_text("cpu", cpu, with_names);
  const cli_long_text on_gpu = device_text(gpu_name, gpu, with_names);
  if (!used.gpu) return cli_safe(on_cpu.text);
  if (!used.cpu) return cli_safe(on_gpu.text);
  char both[2 * sizeof(cli_long_text) + 8];
  snprintf(both, sizeof both, "%s and %s", on_gpu.text, on_cpu.text);
  return cli_safe(both);
}
