#include "client/cli/models.h"
#include "client/cli/rewrite.h"

static fp8d_status plan(cli_rewrite *r) {
  cli *c = r->c;
  bool has_fp8 = false;
  for (pipeline_job *job = r->jobs; job < r->jobs + r->in.count; job++) {
    const file_entry *data = job->x.data;
    if (!fp8_is_fp8(data->dtype)) {
      FP8_TRY(cli_refuse_plain_npy(c, r->in.file, "FP8"));
      continue;
    }
    if (!job->x.scale)
      return fp8_fail(&c->error, FP8D_BAD_FILE, "%s: %s is FP8, but its scale %s%s is missing",
                      r->in.file->path, data->name, data->name,
                      r->in.file->is_npy ? FILE_SCALE_SUFFIX ".npy" : FILE_SCALE_SUFFIX);
    fp8d_dtype dtype = cli_dtype(c, "dtype", cli_original_dtype(c, r->in.file, data));
    if (!dtype) dtype = fp8d_default_dtype(c->client);
    has_fp8 = true;
    job->kind = PIPELINE_JOB_DEQUANTIZE;
    FP8_TRY(file_writer_add_like(r->writer, data, dtype, &job->out, &c->error));
  }
  if (!has_fp8) cli_warn("%s holds no FP8 tensor", r->in.file->path);
  return FP8D_OK;
}

static void print(const cli_rewrite *r) { cli_print_rewrite(r, "Dequantized", ""); }

static void add_json(const cli_rewrite *r, json_t *report) {
  json_t *tensors = json_object();
  for (const pipeline_job *job = r->jobs; job < r->jobs + r->in.count; job++)
    if (job->kind == PIPELINE_JOB_DEQUANTIZE)
      file_name_set(tensors, job->out->name,
                    json_pack("{ss sI}", "dtype", fp8d_dtype_name(job->out->dtype), "overflowed",
                              (json_int_t)job->overflowed));
  json_object_set_new(report, "tensors", tensors);
}

static fp8d_status run(cli *c) {
  if (cli_is_model(c, c->arguments[0])) return cli_dequantize_model(c);
  return cli_rewrite_file(c, &(cli_rewrite_steps){plan, print, add_json});
}

CLI_COMMAND(dequantize, .name = "dequantize", .arguments = "IN OUT", .section = CLI_FILES,
            .run = run, .summary = "Turn FP8 tensors back into floats",
            .description = "Each FP8 tensor T is multiplied by its scales, T_scale_inv or T_scale, "
                           "which are left out of OUT; other tensors are copied. IN may also be a "
                           "model directory.",
            .shared = CLI_READS_FP8 | CLI_JSON | CLI_PROGRESS | CLI_CLIENT,
            .options = CLI_OPTIONS({"dtype", CLI_CHOICE, CLI_FLOATS,
                                    "The dtype to write (default: the recorded one, else "
                                    "FP8D_DEFAULT_DTYPE, else f32; bf16 for a model directory)"}),
            .examples = CLI_EXAMPLES({"fp8 dequantize fp8.safetensors restored.safetensors",
                                      "Back to the original dtypes"},
                                     {"fp8 dequantize codes.npy values.npy --dtype f32",
                                      "With the scales in codes_scale_inv.npy"}));
