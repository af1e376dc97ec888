#include "client/cli/models.h"
#include "client/cli/rewrite.h"

static fp8d_status plan(cli_rewrite *r) {
  cli *c = r->c;
  FP8_TRY(model_file_plan_dequantize(&r->file, cli_dtype(c, "dtype", FP8D_DTYPE_UNSET),
                                     fp8d_default_dtype(c->client), &c->error));
  if (r->file.changed == 0) cli_warn("%s holds no FP8 tensor", c->arguments[0]);
  return FP8D_OK;
}

static void print(const cli_rewrite *r) { cli_print_rewrite(r, "Dequantized", ""); }

static void add_json(const cli_rewrite *r, json_t *report) {
  json_t *tensors = json_object();
  for (const pipeline_job *job = r->file.jobs; job < r->file.jobs + r->file.in.count; job++)
    if (job->kind == PIPELINE_JOB_DEQUANTIZE)
      file_name_set(tensors, job->out.data->name,
                    json_pack("{ss sI}", "dtype", fp8d_dtype_name(job->out.data->dtype),
                              "overflowed", (json_int_t)job->overflowed));
  json_object_set_new(report, "tensors", tensors);
}

static fp8d_status run(cli *c) {
  const model_input_options options = cli_input_options(c);
  if (model_input_is_model(c->arguments[0], &options)) return cli_dequantize_model(c);
  return cli_rewrite_file(c, &(cli_rewrite_steps){plan, print, add_json});
}

CLI_COMMAND(dequantize, .name = "dequantize", .arguments = "IN OUT", .section = CLI_FILES,
            .run = run, .summary = "Turn FP8 and FP4 tensors back into floats",
            .description =
                "Each quantized tensor T is multiplied by its scales, T_scale_inv or T_scale, "
                "which are left out of OUT; other tensors are copied. IN may also be a "
                "model directory.",
            .shared = CLI_READS_FP8 | CLI_JSON | CLI_PROGRESS | CLI_CLIENT,
            .options = CLI_OPTIONS({"dtype", CLI_CHOICE, cli_choices.floats,
                                    "The dtype to write (default: the recorded one, else "
                                    "FP8D_DEFAULT_DTYPE, else f32; bf16 for a model directory)"}),
            .examples = CLI_EXAMPLES({"fp8 dequantize fp8.safetensors restored.safetensors",
                                      "Back to the original dtypes"},
                                     {"fp8 dequantize codes.npy values.npy --dtype f32",
                                      "With the scales in codes_scale_inv.npy"}));
