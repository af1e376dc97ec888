#include <math.h>
#include <stdio.h>

#include "client/cli/rewrite.h"

static fp8d_status plan(cli_rewrite *r) {
  cli *c = r->c;
  FP8_TRY(model_file_plan_scale(&r->file, (float)cli_number(c, "factor", 1),
                                cli_dtype(c, "dtype", FP8D_DTYPE_UNSET), &c->error));
  cli_warn_of_f64(&r->file.in, "copied");
  if (!cli_has(c, "max-norm")) return FP8D_OK;
  cli_progress_start(c, pipeline_jobs_bytes(r->file.jobs, r->file.in.count));
  return model_file_clip(&r->file, (float)cli_number(c, "max-norm", 0), r->pipeline, &c->error);
}

static double factor_of(const cli_rewrite *r) {
  return r->file.in.count ? r->file.jobs->factor : cli_number(r->c, "factor", 1);
}

static void print(const cli_rewrite *r) {
  char how[32];
  snprintf(how, sizeof how, " by %.7g", factor_of(r));
  cli_print_rewrite(r, "Multiplied", how);
}

static void add_json(const cli_rewrite *r, json_t *report) {
  json_object_update_new(
      report, json_pack("{sI sf}", "scaled", (json_int_t)r->file.changed, "factor", factor_of(r)));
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
    .options = CLI_OPTIONS({"factor", CLI_NUMBER, "X", "The multiplier (default: 1)"},
                           {"max-norm", CLI_NUMBER, "X",
                            "Clip the norm of all tensors together to X"},
                           {"dtype", CLI_CHOICE, cli_choices.floats,
                            "The dtype to write (default: each tensor's own)"}),
    .examples =
        CLI_EXAMPLES({"fp8 scale model.safetensors half.safetensors --factor 0.5 --dtype f32",
                      "Halve every value, and widen it"},
                     {"fp8 scale grads.npy clipped.npy --max-norm 1", "Clip by the global norm"}));
