#include "client/cli/rewrite.h"

#include <stdio.h>

#include "core/clock.h"

static fp8d_status prepare(cli_rewrite *r) {
  cli *c = r->c;
  const model_input_options options = cli_input_options(c);
  FP8_TRY(cli_check_output_name(c, c->arguments[1]));
  FP8_TRY(model_file_open(&r->file, c->arguments[0], c->arguments[1], &options, &c->error));
  FP8_TRY(cli_run(c, &FP8D_OP(FP8D_OP_STATUS), 1, &r->status));
  return cli_open_pipeline(c, &r->pipeline);
}

static fp8d_status write_output(cli_rewrite *r) {
  model_file_rewrite *file = &r->file;
  cli_progress_start(r->c, pipeline_jobs_bytes(file->jobs, file->in.count));
  FP8_TRY(model_file_write(file, r->pipeline, &r->c->error));
  for (const pipeline_job *job = file->jobs; job < file->jobs + file->in.count; job++)
    cli_nonfinite_add(&r->nonfinite, job->x.data->name, job->nonfinite, job->overflowed);
  return FP8D_OK;
}

static cli_long_text devices_used(const cli_rewrite *r) {
  return cli_devices_text(r->status, pipeline_devices_used(r->pipeline), true);
}

static fp8d_status report(const cli_rewrite *r, const cli_rewrite_steps *steps) {
  cli *c = r->c;
  cli_progress_end();
  cli_nonfinite_warn(&r->nonfinite);
  if (!c->json) {
    if (!cli_has(c, "quiet")) steps->print(r);
    return FP8D_OK;
  }
  /* clang-format off */
  json_t *json = json_pack("{so so sI sI sI sf so so}",
                           "input", cli_json_text(c->arguments[0]),
                           "output", cli_json_text(c->arguments[1]),
                           "input_bytes", (json_int_t)r->file.input_bytes,
                           "output_bytes", (json_int_t)file_writer_bytes(r->file.writer),
                           "copied", (json_int_t)(r->file.in.count - r->file.changed),
                           "seconds", r->seconds,
                           "device", cli_json_text(devices_used(r).text),
                           "server", cli_json_text(cli_address(c)));
  /* clang-format on */
  cli_nonfinite_add_json(&r->nonfinite, json);
  steps->add_json(r, json);
  return cli_print_json(c, json);
}

fp8d_status cli_rewrite_file(cli *c, const cli_rewrite_steps *steps) {
  cli_rewrite r = {.c = c};
  const int64_t started = fp8_now_ns();
  fp8d_status status = prepare(&r);
  if (status == FP8D_OK) status = steps->plan(&r);
  if (status == FP8D_OK) status = write_output(&r);
  r.seconds = (double)(fp8_now_ns() - started + 1) / 1e9;
  if (status == FP8D_OK) status = report(&r, steps);
  pipeline_close(r.pipeline);
  json_decref(r.status);
  model_file_close(&r.file);
  return status;
}

void cli_print_rewrite(const cli_rewrite *r, const char *verb, const char *how) {
  const int64_t output_bytes = file_writer_bytes(r->file.writer);
  printf("%s %zu tensor%s%s", verb, r->file.changed, cli_plural((int64_t)r->file.changed), how);
  if (r->file.changed < r->file.in.count)
    printf(", copied %zu", r->file.in.count - r->file.changed);
  printf("\n  output  %s\n", cli_safe(r->c->arguments[1]).text);
  printf("  size    %s -> %s (%.1f%%)\n", cli_size(r->file.input_bytes).text,
         cli_size(output_bytes).text, 100 * (double)output_bytes / (double)r->file.input_bytes);
  printf("  speed   %s, %s/s\n", cli_duration(r->seconds).text,
         cli_size((int64_t)((double)r->file.input_bytes / r->seconds)).text);
  printf("  device  %s, %s\n", devices_used(r).text, cli_safe(cli_address(r->c)).text);
  cli_nonfinite_print(&r->nonfinite);
}
