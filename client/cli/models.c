/* Opening and writing models, and the forms of `fp8 dequantize` and `fp8 compare` that take them.
 */
#include "client/cli/models.h"

#include <sys/resource.h>

#include "client/checkpoint/roles.h"
#include "client/checkpoint/shard.h"
#include "client/cli/sources.h"

fp8d_status cli_open_model(cli *c, const char *path, fp8_model *model) {
  struct rlimit files; /* every shard stays open, and some models have a thousand */
  if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  return fp8_model_open(model, path, &c->error);
}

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

bool cli_is_model(const cli *c, const char *path) {
  if (fp8_disk_is_directory(path)) return true;
  struct stat about;
  fp8_file *file;
  if (cli_has(c, "input-scaling") || stat(path, &about) != 0 || !S_ISREG(about.st_mode) ||
      fp8_file_open(path, &(fp8_open_options){.headers_only = true}, &file, NULL) != FP8D_OK)
    return false;
  const bool is_model = fp8_file_is_comfyui(file);
  fp8_file_close(file);
  return is_model;
}

static fp8d_status print_dequantized(cli *c, const fp8_rewrite *plan, const fp8_build *build) {
  const size_t widened = plan->counts[FP8_FATE_WIDEN];
  if (c->json)
    return cli_print_json(
        c, json_pack("{so so ss so sI sI sI sI sI sI so}", "input", cli_json_text(c->arguments[0]),
                     "output", cli_json_text(c->arguments[1]), "dtype",
                     fp8d_dtype_name(plan->wide_dtype), "quant_method",
                     cli_json_text(plan->model->layout.method_name), "dequantized",
                     (json_int_t)widened, "kept", (json_int_t)plan->counts[FP8_FATE_KEEP],
                     "dropped", (json_int_t)plan->counts[FP8_FATE_DROP], "input_bytes",
                     (json_int_t)plan->input_bytes, "output_bytes", (json_int_t)plan->output_bytes,
                     "resumed_shards", (json_int_t)build->resumed_shards, "warnings",
                     fp8_notes_json(&plan->warnings)));
  if (!cli_has(c, "quiet"))
    printf("Wrote %s: %zu tensor%s dequantized to %s, %zu kept, %s -> %s\n",
           cli_safe(c->arguments[1]).text, widened, cli_plural((int64_t)widened),
           fp8d_dtype_name(plan->wide_dtype), plan->counts[FP8_FATE_KEEP],
           cli_size(plan->input_bytes).text, cli_size(plan->output_bytes).text);
  return FP8D_OK;
}

fp8d_status cli_dequantize_model(cli *c) {
  if (cli_has(c, "input-scaling"))
    return cli_usage(c, "--input-scaling is for tensor files; a model's config gives its scaling");
  fp8_model model;
  fp8_rewrite plan = {0};
  fp8_build build = {0};
  fp8d_status status = cli_open_model(c, c->arguments[0], &model);
  if (status == FP8D_OK)
    status =
        fp8_rewrite_plan_dequantize(&plan, &model, cli_dtype(c, "dtype", FP8D_BF16), &c->error);
  if (status == FP8D_OK) status = cli_build_model(c, &plan, &build);
  if (status == FP8D_OK && !model.is_file) status = fp8_build_publish(&build, &c->error);
  if (status == FP8D_OK) status = print_dequantized(c, &plan, &build);
  fp8_build_close(&build);
  fp8_rewrite_free(&plan);
  fp8_model_close(&model);
  return status;
}

/* The values of a model, without the tensors that only serve its quantization; or of a file. */
static fp8d_status open_side(cli *c, const char *path, fp8_model *model, cli_input *input) {
  if (!cli_is_model(c, path)) return cli_open_input(c, path, input);
  FP8_TRY(cli_open_model(c, path, model));
  FP8_TRY(fp8_roles_require_readable(model, &c->error));
  input->sources = fp8_arena_alloc(&c->arena, model->count, sizeof *input->sources);
  if (!input->sources) return fp8_fail_memory(&c->error);
  for (const fp8_member *m = model->tensors; m < model->tensors + model->count; m++)
    if (m->role != FP8_ROLE_SCALE && m->role != FP8_ROLE_AUXILIARY)
      input->sources[input->count++] = m->source;
  return FP8D_OK;
}

fp8d_status cli_compare_models(cli *c) {
  fp8_model models[2] = {0};
  cli_input in[2] = {0};
  fp8d_status status = FP8D_OK;
  for (int i = 0; i < 2 && status == FP8D_OK; i++)
    status = open_side(c, c->arguments[i], &models[i], &in[i]);
  if (status == FP8D_OK)
    status = cli_compare_sources(c, in[0].sources, in[0].count, in[1].sources, in[1].count);
  for (int i = 0; i < 2; i++) {
    fp8_model_close(&models[i]);
    fp8_file_close(in[i].file);
  }
  return status;
}
