#include "client/cli/rewrite.h"

#include <stdio.h>

#include "core/clock.h"
#include "models/disk.h"

static bool is_about_quantization(const char *key) {
  return strcmp(key, FILE_VERSION_KEY) == 0 || strcmp(key, CLI_SCALING_KEY) == 0 ||
         strcmp(key, CLI_DTYPE_KEY) == 0 ||
         strncmp(key, CLI_DTYPE_KEY ".", sizeof CLI_DTYPE_KEY) == 0;
}

static fp8d_status prepare(cli_rewrite *r) {
  cli *c = r->c;
  if (model_disk_is_directory(c->arguments[0]))
    return fp8_fail(
        &c->error, FP8D_INVALID,
        "%s: it is a directory: name a file in it, or quantize a whole model with 'fp8 convert'",
        c->arguments[0]);
  FP8_TRY(cli_new_writer(c, c->arguments[1], &r->writer));
  FP8_TRY(cli_open_input(c, c->arguments[0], &r->in));
  FP8_TRY(file_writer_protect(r->writer, r->in.file, &c->error));
  r->input_bytes = r->in.file->identity.st_size;
  if (r->in.file->sibling) r->input_bytes += r->in.file->sibling->identity.st_size;
  r->jobs = fp8_arena_alloc(&c->arena, r->in.count, sizeof *r->jobs);
  r->metadata = json_object();
  if (!r->jobs || !r->metadata) return fp8_fail_memory(&c->error);
  for (size_t i = 0; i < r->in.count; i++)
    r->jobs[i] = (pipeline_job){.kind = PIPELINE_JOB_COPY, .x = r->in.sources[i]};
  const char *key;
  size_t length;
  json_t *value;
  json_object_keylen_foreach(r->in.file->metadata, key, length, value) {
    if (!is_about_quantization(key) && json_object_setn(r->metadata, key, length, value) != 0)
      return fp8_fail_memory(&c->error);
  }
  return cli_device(c, &r->device);
}

static fp8d_status write_output(cli_rewrite *r) {
  cli *c = r->c;
  for (pipeline_job *job = r->jobs; job < r->jobs + r->in.count; job++) {
    if (job->kind == PIPELINE_JOB_COPY)
      FP8_TRY(file_writer_add_like(r->writer, job->x.data, FP8D_DTYPE_UNSET, &job->out, &c->error));
    else
      r->changed++;
  }
  FP8_TRY(file_writer_begin(r->writer, r->metadata, &c->error));
  FP8_TRY(cli_run_jobs(c, r->jobs, r->in.count));
  for (const pipeline_job *job = r->jobs; job < r->jobs + r->in.count; job++)
    cli_nonfinite_add(&r->nonfinite, job->x.data->name, job->nonfinite, job->overflowed);
  return file_writer_commit(r->writer, &c->error);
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
                           "input_bytes", (json_int_t)r->input_bytes,
                           "output_bytes", (json_int_t)file_writer_bytes(r->writer),
                           "copied", (json_int_t)(r->in.count - r->changed),
                           "seconds", r->seconds,
                           "device", cli_json_text(r->device.text),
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
  json_decref(r.metadata);
  file_writer_close(r.writer);
  file_close(r.in.file);
  return status;
}

void cli_print_rewrite(const cli_rewrite *r, const char *verb, const char *how) {
  const int64_t output_bytes = file_writer_bytes(r->writer);
  printf("%s %zu tensor%s%s", verb, r->changed, cli_plural((int64_t)r->changed), how);
  if (r->changed < r->in.count) printf(", copied %zu", r->in.count - r->changed);
  printf("\n  output  %s\n", cli_safe(r->c->arguments[1]).text);
  printf("  size    %s -> %s (%.1f%%)\n", cli_size(r->input_bytes).text,
         cli_size(output_bytes).text, 100 * (double)output_bytes / (double)r->input_bytes);
  printf("  speed   %s, %s/s\n", cli_duration(r->seconds).text,
         cli_size((int64_t)((double)r->input_bytes / r->seconds)).text);
  printf("  device  %s, %s\n", r->device.text, cli_safe(cli_address(r->c)).text);
  cli_nonfinite_print(&r->nonfinite);
}
