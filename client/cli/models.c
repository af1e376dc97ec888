#include "client/cli/models.h"

model_audience cli_audience(const cli *c) {
  model_audience audience;
  model_audience_named(cli_text(c, "loader", "all"), &audience);
  return audience;
}

void cli_print_warnings(const model_notes *warnings) {
  for (size_t i = 0; i < json_array_size(warnings->lines); i++)
    cli_warn("%s", json_string_value(json_array_get(warnings->lines, i)));
}

fp8d_status cli_build_model(cli *c, model_rewrite *plan, model_build *build) {
  pipeline_runner *pipeline;
  FP8_TRY(model_rewrite_require_work(plan, &c->error)); /* before a server is needed */
  FP8_TRY(cli_open_pipeline(c, &pipeline));
  fp8d_status status = model_build_open(build, plan, c->arguments[1], &c->error);
  if (status == FP8D_OK) {
    cli_print_warnings(&plan->warnings);
    cli_progress_start(c, build->work_bytes);
    status = model_build_write(build, pipeline, &c->error);
    cli_progress_end();
  }
  pipeline_close(pipeline);
  return status;
}
