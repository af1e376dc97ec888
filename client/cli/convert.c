/* fp8 convert */
#include <libgen.h>
#include <math.h>

#include "client/cli/models.h"
#include "core/clock.h"
#include "files/output.h"
#include "models/report_page.h"

static fp8d_status read_patterns(cli *c, const char *option, const char *const **list) {
  size_t count = 0;
  while (cli_each(c, option, count)) count++;
  const char **patterns = fp8_arena_alloc(&c->arena, count + 1, sizeof *patterns);
  if (!patterns) return fp8_fail_memory(&c->error);
  for (size_t i = 0; i <= count; i++) patterns[i] = cli_each(c, option, i);
  for (size_t i = 0; i < count; i++) {
    model_regex *regex;
    fp8d_error why;
    if (!*patterns[i]) return cli_usage(c, "--%s needs a pattern", option);
    if (model_pattern_compile(patterns[i], &regex, &why) != FP8D_OK)
      return cli_usage(c, "--%s %s", option, why.message);
    model_regex_free(regex);
  }
  *list = patterns;
  return FP8D_OK;
}

static fp8d_status read_options(cli *c, model_convert_options *options) {
  *options = (model_convert_options){
      model_preset_named(cli_text(c, "scheme", MODEL_DEFAULT_PRESET)), cli_has(c, "pow2")};
  if (cli_number(c, "max-error", 0) < 0) return cli_usage(c, "--max-error must not be negative");
  if (cli_number(c, "max-error", 0) > 1)
    return cli_usage(c, "--max-error is a fraction: 3%% is 0.03");
  if (cli_has(c, "dry-run") && (cli_has(c, "report") || cli_has(c, "max-error")))
    return cli_usage(c, "--dry-run measures no error, so it takes no --report or --max-error");
  FP8_TRY(read_patterns(c, "include", &options->include));
  return read_patterns(c, "exclude", &options->exclude);
}

/* A report that cannot be written should not wait for the end of a long run to say so. */
static fp8d_status check_report(cli *c, const char *report) {
  /* In the Hugging Face cache, a file of the source is a link that leads out of it. */
  char *copy = fp8_arena_copy(&c->arena, report, strlen(report) + 1, 1);
  if (!copy) return fp8_fail_memory(&c->error);
  if (model_path_lies_in(report, c->arguments[0]) ||
      model_path_lies_in(dirname(copy), c->arguments[0]))
    return fp8_fail(&c->error, FP8D_INVALID, "%s is inside the source, which is never written",
                    report);
  if (model_path_lies_in(report, c->arguments[1]))
    return model_ends_with(report, ".html") && !model_path_lies_in(c->arguments[1], report)
               ? FP8D_OK
               : cli_usage(c, "a report inside OUT must be named *.html");
  if (model_ends_with(report, ".json"))
    return cli_usage(c, "--report writes HTML; for JSON, pass --json and redirect the output");
  file_output *output;
  FP8_TRY(file_output_open(report, 0, &output, &c->error));
  file_output_close(output);
  return FP8D_OK;
}

static fp8d_status save_report(cli *c, const cli_conversion *conversion) {
  const char *report = cli_text(c, "report", NULL);
  if (!report) return FP8D_OK;
  if (model_path_lies_in(report, c->arguments[1])) {
    if (!conversion->written) return FP8D_OK;
    FP8_TRY(model_disk_make_parents(report, &c->error));
  }
  return model_report_page_save(conversion->plan, cli_number(c, "max-error", -1), report,
                                &c->error);
}

static fp8d_status carry_out(cli *c, model_rewrite *plan, model_build *build) {
  const int64_t start = fp8_now_ns();
  FP8_TRY(cli_build_model(c, plan, build));
  fp8d_error excess;
  const fp8d_status verdict =
      model_rewrite_check_error(plan, cli_number(c, "max-error", INFINITY), &excess);
  if (verdict == FP8D_OK) FP8_TRY(model_build_publish(build, &c->error));
  const cli_conversion conversion = {.plan = plan,
                                     .written = verdict == FP8D_OK,
                                     .resumed_shards = build->resumed_shards,
                                     .seconds = (double)(fp8_now_ns() - start) / 1e9};
  FP8_TRY(cli_print_conversion(c, &conversion));
  FP8_TRY(save_report(c, &conversion));
  if (verdict != FP8D_OK) c->error = excess;
  return verdict;
}

static fp8d_status show_plan(cli *c, const model_rewrite *plan) {
  fp8d_error why;
  FP8_TRY(cli_print_conversion(c, &(cli_conversion){.plan = plan, .dry_run = true}));
  cli_print_warnings(&plan->warnings);
  if (model_rewrite_require_work(plan, NULL) != FP8D_OK)
    cli_warn("a real run would stop: no weight would be quantized");
  if (model_staging_check(c->arguments[1], c->arguments[0], &why) != FP8D_OK)
    cli_warn("a real run would stop: %s", why.message);
  return FP8D_OK;
}

static fp8d_status run(cli *c) {
  model_convert_options options;
  FP8_TRY(read_options(c, &options));
  if (cli_has(c, "report")) FP8_TRY(check_report(c, cli_text(c, "report", "")));
  model_checkpoint model;
  model_rewrite plan = {0};
  model_build build = {0};
  fp8d_status status = cli_open_model(c, c->arguments[0], &model);
  if (status == FP8D_OK) status = model_plan_convert(&plan, &model, &options, &c->error);
  if (status == FP8D_OK)
    status = cli_has(c, "dry-run") ? show_plan(c, &plan) : carry_out(c, &plan, &build);
  model_build_close(&build);
  model_rewrite_free(&plan);
  model_close(&model);
  return status;
}

CLI_COMMAND(
    convert, .name = "convert", .arguments = "MODEL OUT", .section = CLI_MODELS,
    .summary = "Write an FP8 checkpoint of a Hugging Face model directory",
    .description =
        "Quantizes the Linear weights to e4m3fn in a layout for vLLM and transformers, and reports "
        "the error of each. Heads, embeddings, routers and vision or audio towers stay as they "
        "are.\nOUT appears only when it is complete. After a kill or a full disk, the same command "
        "resumes from the shards in OUT.partial.\nA PATTERN is whole dotted parts of a name, with "
        "* "
        "and ? as wildcards, or re: and a Python regular expression.\n" MODEL_REPORT_CAVEAT,
    .shared = CLI_CLIENT | CLI_JSON | CLI_PROGRESS, .run = run,
    .options = CLI_OPTIONS(
        {"scheme", CLI_CHOICE, "dynamic|block|tensor|mx",
         "One scale per row, 128x128 block, tensor, or 32 values (default: dynamic)"},
        {"pow2", CLI_SWITCH, NULL, "Use powers of two as scales; for block, sets scale_fmt ue8m0"},
        {"include", CLI_TEXT, "PATTERN", "Quantize these although a rule skips them; repeatable"},
        {"exclude", CLI_TEXT, "PATTERN", "Keep these as they are; repeatable, and beats --include"},
        {"dry-run", CLI_SWITCH, NULL, "Read only headers; show each tensor's action and the size"},
        {"report", CLI_PATH, "FILE", "Also write the error report as one HTML page"},
        {"max-error", CLI_NUMBER, "X", "Fail if a tensor's relative RMS error is past X, as 0.03"}),
    .examples = CLI_EXAMPLES({"fp8 convert llama llama-fp8", "Convert with one scale per row"},
                             {"fp8 convert llama llama-fp8 --scheme block --dry-run",
                              "See what blocks would cover"},
                             {"fp8 convert llama llama-fp8 --exclude layers.0 --report error.html",
                              "Keep the first layer, and plot the error"}));
