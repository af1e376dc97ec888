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
      model_preset_named(cli_text(c, "scheme", MODEL_DEFAULT_PRESET)), cli_has(c, "pow2"),
      .audience = cli_audience(c), .no_search = cli_has(c, "no-search")};
  if (!c->arguments[1] && !cli_has(c, "dry-run")) return cli_usage(c, "OUT is missing");
  static const char *const choices[] = {"scheme",  "scheme-for", "pow2",
                                        "include", "exclude",    "skip"};
  for (size_t i = 0; cli_has(c, "like") && i < sizeof choices / sizeof *choices; i++)
    if (cli_has(c, choices[i]))
      return cli_usage(c, "with --like the reference decides, so it takes no --%s", choices[i]);
  if (cli_number(c, "max-error", 0) < 0) return cli_usage(c, "--max-error must not be negative");
  if (cli_number(c, "max-error", 0) > 1)
    return cli_usage(c, "--max-error is a fraction: 3%% is 0.03");
  if (cli_has(c, "dry-run") && (cli_has(c, "report") || cli_has(c, "max-error")))
    return cli_usage(c, "--dry-run measures no error, so it takes no --report or --max-error");
  if (model_ends_with(cli_text(c, "report", ""), ".json"))
    return cli_usage(c, "--report writes HTML; for JSON, pass --json and redirect the output");
  FP8_TRY(read_patterns(c, "include", &options->include));
  FP8_TRY(read_patterns(c, "scheme-for", &options->scheme_for));
  FP8_TRY(read_patterns(c, "skip", &options->skip));
  return read_patterns(c, "exclude", &options->exclude);
}

/* A report that cannot be written should not wait for the end of a long run to say so. */
static fp8d_status check_report(cli *c, const char *report, const char *source) {
  /* In the Hugging Face cache, a file of the source is a link that leads out of it. */
  char *copy = fp8_arena_copy(&c->arena, report, strlen(report) + 1, 1);
  if (!copy) return fp8_fail_memory(&c->error);
  if (model_path_lies_in(report, source) || model_path_lies_in(dirname(copy), source))
    return fp8_fail(&c->error, FP8D_INVALID, "%s is inside the source, which is never written",
                    report);
  if (model_path_lies_in(report, c->arguments[1]))
    return model_ends_with(report, ".html") && !model_path_lies_in(c->arguments[1], report)
               ? FP8D_OK
               : cli_usage(c, "a report inside OUT must be named *.html");
  file_output *output;
  FP8_TRY(file_output_open(report, 0, &output, &c->error));
  file_output_close(output);
  return FP8D_OK;
}

static fp8d_status save_report(cli *c, const model_outcome *outcome) {
  const char *report = cli_text(c, "report", NULL);
  if (!report) return FP8D_OK;
  if (model_path_lies_in(report, c->arguments[1])) {
    if (!outcome->written) return FP8D_OK;
    FP8_TRY(model_disk_make_parents(report, &c->error));
  }
  return model_report_page_save(outcome->plan, cli_number(c, "max-error", -1), report, &c->error);
}

static fp8d_status carry_out(cli *c, model_rewrite *plan, model_build *build) {
  const int64_t start = fp8_now_ns();
  FP8_TRY(cli_build_model(c, plan, build));
  fp8d_error excess;
  const fp8d_status verdict =
      model_rewrite_check_error(plan, cli_number(c, "max-error", INFINITY), &excess);
  if (verdict == FP8D_OK) FP8_TRY(model_build_publish(build, &c->error));
  const model_outcome outcome = {plan,
                                 c->arguments[0],
                                 c->arguments[1],
                                 .written = verdict == FP8D_OK,
                                 .resumed_shards = build->resumed_shards,
                                 .seconds = (double)(fp8_now_ns() - start) / 1e9};
  FP8_TRY(cli_print_conversion(c, &outcome));
  FP8_TRY(save_report(c, &outcome));
  if (verdict != FP8D_OK) c->error = excess;
  return verdict;
}

static fp8d_status show_plan(cli *c, const model_rewrite *plan) {
  fp8d_error why;
  FP8_TRY(cli_print_conversion(
      c, &(model_outcome){plan, c->arguments[0], c->arguments[1], .dry_run = true}));
  cli_print_warnings(&plan->warnings);
  if (model_rewrite_require_work(plan, NULL) != FP8D_OK)
    cli_warn("a real run would stop: no weight would be quantized");
  if (c->arguments[1] && model_staging_check(c->arguments[1], plan->model->path, &why) != FP8D_OK)
    cli_warn("a real run would stop: %s", why.message);
  return FP8D_OK;
}

static fp8d_status run(cli *c) {
  model_convert_options options;
  FP8_TRY(read_options(c, &options));
  model_checkpoint model;
  model_reference reference = {0};
  model_rewrite plan = {0};
  model_build build = {0};
  fp8d_status status = cli_open_model(c, c->arguments[0], &model);
  if (status == FP8D_OK && cli_has(c, "report"))
    status = check_report(c, cli_text(c, "report", ""), model.path);
  if (status == FP8D_OK && cli_has(c, "like")) {
    options.reference = &reference;
    status = model_reference_open(&reference, cli_text(c, "like", ""), &c->error);
  }
  if (status == FP8D_OK) status = model_plan_convert(&plan, &model, &options, &c->error);
  if (status == FP8D_OK)
    status = cli_has(c, "dry-run") ? show_plan(c, &plan) : carry_out(c, &plan, &build);
  model_build_close(&build);
  model_rewrite_free(&plan);
  model_reference_close(&reference);
  model_close(&model);
  return status;
}

CLI_COMMAND(
    convert, .name = "convert", .arguments = "MODEL [OUT]", .section = CLI_MODELS,
    .summary = "Write an FP8 or FP4 checkpoint of a Hugging Face model",
    .description =
        "Quantizes the Linear weights to e4m3fn or e2m1 in a layout for vLLM and transformers, and "
        "reports "
        "the error of each. Heads, embeddings, routers and vision or audio towers stay as they "
        "are, and so does what a loader would misread. MODEL is a directory, or the id of a model "
        "in the Hugging Face cache. It may be quantized already.\nOUT appears only when it is "
        "complete. "
        "After a kill or a full disk, the same command "
        "resumes from the shards in OUT.partial.\nA PATTERN is whole dotted parts of a name, with "
        "* "
        "and ? as wildcards, or re: and a Python regular expression.\n" MODEL_REPORT_CAVEAT,
    .shared = CLI_CLIENT | CLI_JSON | CLI_PROGRESS, .run = run,
    .options = CLI_OPTIONS(
        {"scheme", CLI_CHOICE, MODEL_PRESET_NAMES,
         "FP8 by row, 128x128 block, tensor or 32 values; or FP4 (default: dynamic)"},
        {"scheme-for", CLI_TEXT, "PATTERN=SCHEME",
         "Give these another scheme; repeatable, and the last match counts"},
        {"no-search", CLI_SWITCH, NULL, "For FP4, take the plain scales and not the best"},
        {"pow2", CLI_SWITCH, NULL, "Use powers of two as scales; for block, sets scale_fmt ue8m0"},
        {"include", CLI_TEXT, "PATTERN", "Quantize these although a rule skips them; repeatable"},
        {"exclude", CLI_TEXT, "PATTERN", "Keep these as they are; repeatable, and beats --include"},
        {"skip", CLI_TEXT, "NAME", "Add a module's name to the config's skip list; repeatable"},
        {"loader", CLI_CHOICE, MODEL_AUDIENCE_NAMES,
         "Also quantize what only other loaders misread (default: all)"},
        {"like", CLI_PATH, "REFERENCE",
         "Take the layout of this quantized model, with its activation scales"},
        {"dry-run", CLI_SWITCH, NULL,
         "Read only headers; show the actions and the size. Needs no OUT"},
        {"report", CLI_PATH, "FILE", "Also write the error report as one HTML page"},
        {"max-error", CLI_NUMBER, "X", "Fail if a tensor's relative RMS error is past X, as 0.03"}),
    .examples =
        CLI_EXAMPLES({"fp8 convert llama llama-fp8", "Convert with one scale per row"},
                     {"fp8 convert llama --scheme block --dry-run", "See what blocks would cover"},
                     {"fp8 convert llama llama-fp4 --scheme nvfp4 --scheme-for self_attn=dynamic",
                      "NVFP4, but FP8 attention"},
                     {"fp8 convert llama llama-fp8 --exclude layers.0 --report error.html",
                      "Keep the first layer, and plot the error"}));
