#include "client/cli/models.h"

#include "client/checkpoint/shard.h"

void cli_print_warnings(const fp8_notes *warnings) {
  for (size_t i = 0; i < json_array_size(warnings->lines); i++)
    cli_warn("%s", json_string_value(json_array_get(warnings->lines, i)));
}

fp8d_status cli_build_model(cli *c, fp8_rewrite *plan, fp8_build *build) {
  const fp8_model *model = plan->model;
  const char *out = c->arguments[1];
  FP8_TRY(fp8_rewrite_require_work(plan, &c->error));
  fp8_pipeline *pipeline;
  FP8_TRY(cli_open_pipeline(c, &pipeline));
  fp8d_status status = model->is_file ? FP8D_OK : fp8_build_open(build, plan, out, &c->error);
  if (status == FP8D_OK) {
    cli_print_warnings(&plan->warnings);
    cli_progress_start(c, model->is_file ? fp8_shard_work(plan, model->shards) : build->work_bytes);
    status = model->is_file ? fp8_shard_write(plan, model->shards, out, pipeline, &c->error)
                            : fp8_build_write(build, pipeline, &c->error);
    cli_progress_end();
  }
  fp8_pipeline_close(pipeline);
  return status;
}
