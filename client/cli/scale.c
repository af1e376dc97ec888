#include <math.h>
#include <stdio.h>

#include "client/cli/rewrite.h"
#include "core/rules.h"

/* The factor that clips the norm of all tensors that are to be scaled. */
static fp8d_status find_clip_factor(const cli_rewrite *r, float *factor) {
  cli *c = r->c;
  pipeline_job *sums = fp8_arena_alloc(&c->arena, r->in.count, sizeof *sums);
  if (!sums) return fp8_fail_memory(&c->error);
  size_t count = 0;
  for (const pipeline_job *job = r->jobs; job < r->jobs + r->in.count; job++)
    if (job->kind == PIPELINE_JOB_SCALE)
      sums[count++] = (pipeline_job){
          .kind = PIPELINE_JOB_SUM_SQUARES, .x = job->x, .factor = 1, .require_finite = true};
  FP8_TRY(cli_run_jobs(c, sums, count));
  double total = 0;
  for (size_t i = 0; i < count; i++) total += sums[i].sum;
  const float norm = (float)sqrt(total);
  if (isinf(norm))
    return fp8_fail(&c->error, FP8D_INVALID, "%s: its norm is past f32", r->in.file->path);
  *factor = fp8_clip_factor(norm, (float)cli_number(c, "max-norm", 0));
  return FP8D_OK;
}

static fp8d_status plan(cli_rewrite *r) {
  cli *c = r->c;
  for (pipeline_job *job = r->jobs; job < r->jobs + r->in.count; job++) {
    const file_entry *data = job->x.data;
    if (fp8_is_fp8(data->dtype))
      return fp8_fail(&c->error, FP8D_INVALID, "%s: %s is FP8: run 'fp8 dequantize' first",
                      r->in.file->path, data->name);
    if (!fp8_is_float(data->dtype)) {
      FP8_TRY(cli_refuse_plain_npy(c, r->in.file, "f32, f16 or bf16"));
      continue;
    }
    job->kind = PIPELINE_JOB_SCALE;
    FP8_TRY(file_writer_add_like(r->writer, data, cli_dtype(c, "dtype", data->dtype), &job->out,
                                 &c->error));
  }
  cli_warn_of_f64(&r->in, "copied");
  float factor = (float)cli_number(c, "factor", 1);
  if (cli_has(c, "max-norm")) FP8_TRY(find_clip_factor(r, &factor));
  for (size_t i = 0; i < r->in.count; i++) r->jobs[i].factor = factor;
  return FP8D_OK;
}

static double factor_of(const cli_rewrite *r) {
  return r->in.count ? r->jobs->factor : cli_number(r->c, "factor", 1);
}

static void print(const cli_rewrite *r) {
  char how[32];
  snprintf(how, sizeof how, " by %.7g", factor_of(r));
  cli_print_rewrite(r, "Multiplied", how);
}

static void add_json(const cli_rewrite *r, json_t *report) {
  json_object_update_new(
      report, json_pack("{sI sf}", "scaled", (json_int_t)r->changed, "factor", factor_of(r)));
}

static fp8d_status run(cli *c) {
  if (cli_has(c, "factor") && cli_has(c, "max-norm"))
    return cli_usage(c, "give --factor or --max-norm, not both");
  if (!cli_has(c, "factor") && !cli_has(c, "max-norm") && !cli_has(c, "dtype"))
    return cli_usage(c, "give --factor, --max-norm or --dtype");
  if (isinf((float)cli_number(c, "factor", 1))) return cli_usage(c, "--factor must fit f32");
  if (cli_number(c, "max-norm", 1) < 0) return cli_usage(c, "--max-norm must not be negative");
  return cli_rewrite_file(c, &(cli_rewrite_steps){plan, print, add_json});
}

CLI_COMMAND(
    scale, .name = "scale", .arguments = "IN OUT", .section = CLI_FILES, .run = run,
    .summary = "Multiply, clip or cast a file's float tensors",
    .description = "Each f32, f16 or bf16 tensor is multiplied in f32 and rounded to the nearest "
                   "value of its dtype; other tensors are copied.",
    .shared = CLI_JSON | CLI_PROGRESS | CLI_CLIENT,
    .options = CLI_OPTIONS(
        {"factor", CLI_NUMBER, "X", "The multiplier (default: 1)"},
        {"max-norm", CLI_NUMBER, "X", "Clip the norm of all tensors together to X"},
        {"dtype", CLI_CHOICE, CLI_FLOATS, "The dtype to write (default: each tensor's own)"}),
    .examples =
        CLI_EXAMPLES({"fp8 scale model.safetensors half.safetensors --factor 0.5 --dtype f32",
                      "Halve every value, and widen it"},
                     {"fp8 scale grads.npy clipped.npy --max-norm 1", "Clip by the global norm"}));
