/* fp8 judge */
#include <stdlib.h>

#include "client/cli/print.h"
#include "client/cli/question.h"
#include "conformance/judge/by_files.h"
#include "conformance/judge/report.h"
#include "files/output.h"

typedef struct server {
  cli *c;
  const judge_question *question;
} server;

static fp8d_status run_op(void *context, const fp8d_op *op, fp8d_error *error) {
  const cli *c = context;
  const fp8d_call_options options = {.size = sizeof options, .timeout_ms = cli_timeout_ms(c)};
  return fp8d_run(c->client, op, 1, &options, error);
}

static fp8d_status ask_server(void *context, judge_case *one, fp8d_error *error) {
  const server *to = context;
  return judge_answer_by_op(one, to->question, run_op, to->c, error);
}

static fp8d_status check_rules(cli *c, const judge_trial *trial) {
  ref_rules rules;
  const fp8d_status status =
      judge_rules_of(&trial->question, trial->dialect, trial->accepted, &rules, &c->error);
  c->wrong_usage = status != FP8D_OK;
  return status;
}

static fp8d_status judge_server(cli *c, judge_trial *trial, json_t **report) {
  if (!cli_has(c, "server"))
    return cli_usage(c, "give the files CASES and ANSWERS, or the --server that is to be judged");
  FP8_TRY(cli_make_cases(c, trial));
  FP8_TRY(check_rules(c, trial));
  FP8_TRY(cli_connect(c));
  const judge_subject subject = {ask_server, &(server){c, &trial->question}};
  return judge_run(trial, &subject, report, &c->error);
}

static fp8d_status judge_files(cli *c, judge_trial *trial, json_t **report) {
  const char *needless = cli_has(c, "server") ? "server"
                         : cli_has(c, "seed") ? "seed"
                                              : cli_question_option(c);
  if (needless)
    return cli_usage(c, "--%s does not go with CASES, which says what is judged", needless);
  if (c->argument_count == 1 && !judge_is_directory(c->arguments[0]))
    return cli_usage(c, "give ANSWERS too, unless CASES is a directory that holds them");
  FP8_TRY(judge_read_cases(trial, c->arguments[0], &c->error));
  FP8_TRY(check_rules(c, trial));
  judge_source answers;
  FP8_TRY(judge_source_open(c->arguments[c->argument_count - 1], &answers, &c->error));
  const judge_subject subject = {judge_read_answer, &answers, .is_recorded = true};
  const fp8d_status status = judge_run(trial, &subject, report, &c->error);
  file_close(answers.file);
  return status;
}

static fp8d_status save(cli *c, const char *option, judge_printer *print, const json_t *report) {
  if (!cli_has(c, option)) return FP8D_OK;
  char *text = judge_render(print, report);
  const fp8d_status status =
      text ? file_output_save(cli_text(c, option, ""), text, (int64_t)strlen(text), &c->error)
           : fp8_fail_memory(&c->error);
  free(text);
  return status;
}

static fp8d_status show(cli *c, json_t *report) {
  if (c->json)
    FP8_TRY(cli_print_json(c, json_incref(report)));
  else
    judge_print_text(stdout, report);
  FP8_TRY(save(c, "junit", judge_print_junit, report));
  FP8_TRY(save(c, "report", judge_print_page, report));
  /* The report has said why, so the message stays empty. */
  return json_is_true(json_object_get(report, "ok")) ? FP8D_OK
                                                     : fp8_fail(&c->error, FP8D_INVALID, "%s", "");
}

/* A report must not take the place of what it is about. */
static fp8d_status protect_inputs(cli *c, const char *option) {
  struct stat output, input;
  if (stat(cli_text(c, option, ""), &output) != 0) return FP8D_OK;
  for (size_t i = 0; i < c->argument_count; i++)
    if (stat(c->arguments[i], &input) == 0 && input.st_dev == output.st_dev &&
        input.st_ino == output.st_ino)
      return cli_usage(c, "--%s would replace %s", option, c->arguments[i]);
  return FP8D_OK;
}

static fp8d_status run(cli *c) {
  FP8_TRY(protect_inputs(c, "junit"));
  FP8_TRY(protect_inputs(c, "report"));
  judge_trial trial = {.dialect = cli_text(c, "dialect", NULL),
                       .accepted = cli_text(c, "accept", NULL)};
  json_t *report = NULL;
  fp8d_status status = (c->argument_count ? judge_files : judge_server)(c, &trial, &report);
  if (status == FP8D_OK) status = show(c, report);
  json_decref(report);
  fp8_arena_free(&trial.arena);
  return status;
}

CLI_COMMAND(
    judge, .name = "judge", .arguments = "[CASES] [ANSWERS]", .section = CLI_SERVICE,
    .summary = "Judge another FP8 implementation, and name the causes of its differences",
    .description =
        "Checks the ANSWERS to the CASES of fp8 vectors --op, or asks the --server itself. A "
        "server "
        "needs only the unary gRPC method Run, and what it does not support is skipped.\n"
        "If answers differ, it tries the known ways to differ, and reports those that explain "
        "every "
        "mismatch. It tells another library's dialect from a fault. The exit status is 0 only if "
        "the answers follow the rules that they are held to.",
    .shared = CLI_CLIENT | CLI_JSON, .run = run,
    .options = CLI_OPTIONS(
        CLI_QUESTION_OPTIONS("The operation that a server is judged on (default: quantize)"),
        {"seed", CLI_INTEGER, "N", "Picks the cases' data (default: 0)"},
        {"dialect", CLI_TEXT, "NAME",
         "Hold it to this library's rules, such as torchao (default: fp8d)"},
        {"accept", CLI_TEXT, "CAUSES",
         "And to these causes of a report, such as pow2,amax-floor=1e-4"},
        {"junit", CLI_PATH, "FILE", "Also write the results as JUnit XML"},
        {"report", CLI_PATH, "FILE", "Also write a page with plots of where the errors lie"}),
    .examples = CLI_EXAMPLES(
        {"fp8 judge cases.safetensors answers.safetensors", "Check a simulator's answers"},
        {"fp8 judge --server 127.0.0.1:7100 --scaling row", "Judge a server's cast by row"}));
