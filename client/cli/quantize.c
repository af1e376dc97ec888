#include <math.h>
#include <stdio.h>

#include "client/cli/rewrite.h"

static const char *scaling_of(const cli *c) {
  const fp8_scheme scheme = cli_scheme(c);
  return fp8_scheme_scaling(&scheme);
}

static fp8d_dtype format_of(const cli *c) {
  return cli_dtype(c, "format", fp8d_default_format(c->client));
}

static fp8d_status check_fp4_options(cli *c) {
  fp8_scheme scheme = cli_scheme(c);
  const bool is_fp4 = fp8_is_fp4(scheme.format);
  if (!is_fp4 && fp8_scheme_is_nv(&scheme))
    return cli_usage(c, "--scaling %s needs --format e2m1", scaling_of(c));
  if (!is_fp4) return scheme.search ? cli_usage(c, "--search is for --format e2m1 only") : FP8D_OK;
  fp8d_error why;
  if (fp8_scheme_check(&scheme, &why) != FP8D_OK) return cli_usage(c, "%s", why.message);
  if (scheme.no_saturate) return cli_usage(c, "e2m1 has no Inf or NaN, so it always saturates");
  if (scheme.pow2 && fp8_scheme_is_nv(&scheme)) return cli_usage(c, "nv scales take no --pow2");
  if (scheme.search && scheme.mx_floor)
    return cli_usage(c, "--search chooses the scales, so it cannot go with --mx-floor");
  return FP8D_OK;
}

static fp8d_status check_options(cli *c) {
  const float scale = (float)cli_number(c, "scale", 1);
  if (cli_has(c, "scale") && strcmp(scaling_of(c), "tensor") != 0)
    return cli_usage(c, "--scale is for --scaling tensor only");
  if (cli_has(c, "scale") && cli_has(c, "pow2"))
    return cli_usage(c, "--pow2 rounds a derived scale, so it cannot go with --scale");
  if (scale <= 0 || !isfinite(scale) || !isfinite(1 / scale))
    return cli_usage(c, "--scale must be positive, and it and its inverse must fit f32");
  if (cli_has(c, "mx-floor") && strcmp(scaling_of(c), "mx") != 0)
    return cli_usage(c, "--mx-floor is for --scaling mx only");
  return check_fp4_options(c);
}

static fp8d_status plan(cli_rewrite *r) {
  cli *c = r->c;
  model_quantize_options options = {.scheme = cli_scheme(c),
                                    .given_scale = (float)cli_number(c, "scale", 0),
                                    .default_dtype = fp8d_default_dtype(c->client),
                                    .requantize = cli_has(c, "requantize"),
                                    .require_finite = cli_has(c, "require-finite")};
  options.scheme.format = format_of(c);
  FP8_TRY(model_file_plan_quantize(&r->file, &options, &c->error));
  cli_warn_of_f64(&r->file.in, "copied");
  if (r->file.odd_tensors)
    cli_warn("%lld tensor%s copied, first '%s': e2m1 needs an even last dimension",
             (long long)r->file.odd_tensors, cli_plural(r->file.odd_tensors), r->file.first_odd);
  return FP8D_OK;
}

static fp8d_stats total_stats(const cli_rewrite *r) {
  fp8d_stats total = {0};
  for (size_t i = 0; i < r->file.in.count; i++) fp8_stats_add(&total, &r->file.jobs[i].stats);
  return total;
}

static void print(const cli_rewrite *r) {
  char how[64];
  snprintf(how, sizeof how, " to %s with %s scaling", fp8d_dtype_name(format_of(r->c)),
           scaling_of(r->c));
  cli_print_rewrite(r, "Quantized", how);
  const fp8d_stats total = total_stats(r);
  printf("  error   relative RMS %.3g%%, SNR %.1f dB, largest %.3g; %.0f clipped, %.0f flushed\n",
         100 * pipeline_stats_relative_rms(&total), pipeline_stats_snr_db(&total), total.max_error,
         total.clipped, total.flushed);
  if (r->file.changed < 2 || total.error_squares == 0) return;
  const pipeline_job *worst = r->file.jobs;
  for (const pipeline_job *job = r->file.jobs; job < r->file.jobs + r->file.in.count; job++)
    if (pipeline_stats_relative_rms(&job->stats) > pipeline_stats_relative_rms(&worst->stats))
      worst = job;
  printf("  worst   relative RMS %.3g%% in %s\n", 100 * pipeline_stats_relative_rms(&worst->stats),
         cli_safe(worst->x.data->name).text);
}

static void add_json(const cli_rewrite *r, json_t *report) {
  const fp8d_stats total = total_stats(r);
  json_object_update_new(report, json_pack("{ss ss}", "format", fp8d_dtype_name(format_of(r->c)),
                                           "scaling", scaling_of(r->c)));
  json_object_update_new(report, pipeline_stats_json(&total));
  json_t *tensors = json_object();
  for (const pipeline_job *job = r->file.jobs; job < r->file.jobs + r->file.in.count; job++)
    if (job->kind == PIPELINE_JOB_QUANTIZE)
      file_name_set(tensors, job->x.data->name, pipeline_stats_json(&job->stats));
  json_object_set_new(report, "tensors", tensors);
}

static fp8d_status run(cli *c) {
  FP8_TRY(check_options(c));
  return cli_rewrite_file(c, &(cli_rewrite_steps){plan, print, add_json});
}

CLI_COMMAND(
    quantize, .name = "quantize", .arguments = "IN OUT", .section = CLI_FILES, .run = run,
    .summary = "Turn a file's float tensors into FP8 or FP4",
    .description =
        "Each f32, f16 or bf16 tensor T becomes the codes T and their scales T_scale_inv, with "
        "T_global_scale_inv for nv; other "
        "tensors are copied. Beside OUT.npy, the scales go to OUT_scale_inv.npy. OUT appears only "
        "when it is complete.\n"
        "For a model directory that vLLM or transformers should load, use 'fp8 convert'.",
    .shared = CLI_READS_FP8 | CLI_JSON | CLI_PROGRESS | CLI_CLIENT,
    .options = CLI_OPTIONS(
        {"format", CLI_CHOICE, cli_choices.all_formats,
         "The format of the codes (default: FP8D_DEFAULT_FORMAT, else e4m3fn)"},
        {"scaling", CLI_CHOICE, cli_choices.scalings,
         "What shares a scale: the tensor (default), a row, a column, 128 values of a row, a "
         "128x128 block, or 32 values of a row with an E8M0 scale (mx). e2m1 takes mx; nv (its "
         "default), 16 values of a row with an E4M3 scale; or nv2d, 16x16"},
        {"search", CLI_SWITCH, NULL, "For e2m1: give each tile the scale with the least error"},
        {"pow2", CLI_SWITCH, NULL, "Round scales down to a power of two"},
        {"scale", CLI_NUMBER, "X", "Multiply by X, instead of deriving the tensor's scale"},
        {"no-saturate", CLI_SWITCH, NULL, "Let overflow give Inf or NaN, not the largest value"},
        {"mx-floor", CLI_SWITCH, NULL, "Choose mx scales by the OCP rule, which may clip"},
        {"requantize", CLI_SWITCH, NULL,
         "Convert quantized tensors to this format and scaling too"},
        {"require-finite", CLI_SWITCH, NULL, "Fail if a tensor holds Inf or NaN"}),
    .examples = CLI_EXAMPLES(
        {"fp8 quantize model.safetensors fp8.safetensors --scaling block",
         "One scale for each 128x128 block"},
        {"fp8 quantize grads.npy codes.npy --format e5m2 --server local",
         "Through the daemon; it also writes codes_scale_inv.npy"},
        {"fp8 quantize model.safetensors fp4.safetensors --format e2m1 --scaling nv --search",
         "NVFP4"},
        {"fp8 quantize fp8.safetensors fnuz.safetensors --requantize --format e4m3fnuz",
         "From one FP8 format to another"}));
