/* fp8 selftest: holds an engine, here or in a daemon, to the reference. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/cli/cases.h"
#include "client/cli/tensors.h"
#include "conformance/case.h"
#include "core/tensor.h"
#include "files/markup.h"
#include "files/output.h"

typedef struct selftest {
  cli *c;
  conf_summary summary;
  pipeline_devices devices; /* that ran the cases */
  json_t *failures;
  FILE *junit_cases; /* NULL without --junit */
  double seconds;
  struct group {
    char name[32];
    int64_t cases, failed, skipped;
    double seconds;
  } group;
} selftest;

static fp8d_status run_batch(void *context, const fp8d_op *ops, size_t count, fp8d_error *error) {
  selftest *t = context;
  fp8d_place ran_on = FP8D_HOST;
  const fp8d_call_options options = {
      .size = sizeof options, .timeout_ms = cli_timeout_ms(t->c), .ran_on = &ran_on};
  FP8_TRY(fp8d_run(t->c->client, ops, count, &options, error));
  t->devices.gpu |= ran_on == FP8D_DEVICE;
  t->devices.cpu |= ran_on == FP8D_HOST;
  return FP8D_OK;
}

static fp8d_place place_of(const cli *c) {
  return strcmp(cli_text(c, "memory", ""), "device") == 0 ? FP8D_DEVICE : FP8D_HOST;
}

static fp8d_status allocate(void *context, size_t bytes, void **data, fp8d_error *error) {
  const cli *c = ((selftest *)context)->c;
  return fp8d_alloc(c->client, place_of(c), bytes, data, error);
}

static void release(void *context, void *data) {
  fp8d_free(((selftest *)context)->c->client, data);
}

static fp8d_status copy(void *context, void *to, const void *from, size_t bytes, bool to_device,
                        fp8d_error *error) {
  fp8d_tensor x = fp8_vector(FP8D_U8, (int64_t)bytes, from);
  fp8d_tensor out = fp8_vector(FP8D_U8, (int64_t)bytes, to);
  (to_device ? &out : &x)->place = FP8D_DEVICE;
  return run_batch(context, &FP8D_OP(FP8D_OP_COPY, .x = {&x, 1}, .out = {&out, 1}), 1, error);
}

static fp8d_status upload(void *context, void *to, const void *from, size_t bytes,
                          fp8d_error *error) {
  return copy(context, to, from, bytes, true, error);
}

static fp8d_status download(void *context, void *to, const void *from, size_t bytes,
                            fp8d_error *error) {
  return copy(context, to, from, bytes, false, error);
}

static conf_target target_of(selftest *t) {
  const cli *c = t->c;
  conf_target target = {.run = run_batch, .place = place_of(c), .context = t};
  /* An embedded engine is of this very version, and must have everything. */
  target.may_lack = strcmp(cli_address(c), "embedded") != 0;
  if (strcmp(cli_text(c, "memory", "private"), "private") == 0) return target;
  target.alloc = allocate;
  target.free = release;
  if (target.place == FP8D_HOST) return target;
  target.upload = upload;
  target.download = download;
  return target;
}

/* `verdict` is the element that a case with a `failure` gets. */
static void add_junit_case(const selftest *t, const conf_case_result *result, const char *verdict) {
  FILE *to = t->junit_cases;
  if (!to) return;
  fprintf(to, "  <testcase classname=\"%.*s\" name=\"%s\" time=\"%.6f\">",
          (int)strcspn(result->name, "/"), result->name, result->name, result->seconds);
  if (result->skipped) fputs("<skipped/>", to);
  if (result->failure) {
    fprintf(to, "<%s message=\"", verdict);
    file_put_markup_text(to, result->failure);
    fputs("\">", to);
    file_put_markup_text(to, result->minimal);
    fprintf(to, "</%s>", verdict);
  }
  fputs("</testcase>\n", to);
}

static void end_group(selftest *t) {
  const struct group *group = &t->group;
  if (group->cases && !t->c->json) {
    printf("%-12s %6" PRId64 " passed %6" PRId64 " failed %10s", group->name,
           group->cases - group->failed - group->skipped, group->failed,
           cli_duration(group->seconds).text);
    printf(group->skipped ? "  and %" PRId64 " skipped\n" : "\n", group->skipped);
    fflush(stdout);
  }
  t->group = (struct group){0};
}

static void report_failure(const selftest *t, const conf_case_result *result) {
  json_array_append_new(t->failures, json_pack("{ss so so}", "name", result->name, "failure",
                                               cli_json_text(result->failure), "minimal",
                                               cli_json_text(result->minimal)));
  if (t->c->json) return;
  printf("FAILED %s\n  %s\n", result->name, cli_safe(result->failure).text);
  printf("  minimal: %s\n", cli_safe(result->minimal).text);
  printf("  repeat with: --level %s --seed %" PRId64 " --filter '%s'\n", cli_level(t->c),
         cli_integer(t->c, "seed", 0), result->name);
}

static void report(void *context, const conf_case_result *result) {
  selftest *t = context;
  char group[sizeof t->group.name] = "";
  snprintf(group, sizeof group, "%.*s", (int)strcspn(result->name, "/"), result->name);
  if (strcmp(group, t->group.name) != 0) end_group(t);
  memcpy(t->group.name, group, sizeof group);
  t->group.cases++;
  t->group.failed += !!result->failure;
  t->group.skipped += !!result->skipped;
  t->group.seconds += result->seconds;
  t->seconds += result->seconds;
  add_junit_case(t, result, "failure");
  if (result->failure) report_failure(t, result);
}

static fp8d_status run_cases(selftest *t) {
  cli *c = t->c;
  conf_options options = cli_case_options(c, NULL);
  options.max_failures = (int)fp8_min(cli_integer(c, "max-failures", 10), INT32_MAX);
  options.report = report;
  options.context = t;
  const conf_target target = target_of(t);
  const fp8d_status status = conf_run(&target, &options, &t->summary, &c->error);
  end_group(t);
  return status;
}

static fp8d_status save_junit(const selftest *t, file_output *output, const char *cases, bool broke,
                              fp8d_error *error) {
  char *text;
  const int length = asprintf(
      &text,
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
      "<testsuite name=\"fp8 selftest\" tests=\"%" PRId64 "\" failures=\"%" PRId64
      "\" errors=\"%d\" time=\"%.3f\">\n"
      "  <properties><property name=\"seed\" value=\"%" PRId64 "\"/>"
      "<property name=\"level\" value=\"%s\"/></properties>\n%s</testsuite>\n",
      t->summary.passed + t->summary.failed + t->summary.skipped + broke, t->summary.failed, broke,
      t->seconds, cli_integer(t->c, "seed", 0), cli_level(t->c), cases);
  if (length < 0) return fp8_fail_memory(error);
  const fp8d_status status = file_output_write(output, 0, text, length, error);
  free(text);
  return status == FP8D_OK ? file_output_commit(output, error) : status;
}

/* The file is opened first, so that a bad path costs no run, and is written also if the run breaks
 * off, so that the results so far are kept. */
static fp8d_status run_with_junit(selftest *t, const char *path) {
  fp8d_error *error = &t->c->error;
  file_output *output;
  FP8_TRY(file_output_open(path, 0, &output, error));
  char *cases = NULL;
  size_t size;
  t->junit_cases = open_memstream(&cases, &size);
  fp8d_status status = t->junit_cases ? run_cases(t) : fp8_fail_memory(error);
  if (status != FP8D_OK) add_junit_case(t, &(conf_case_result){"run", error->message, ""}, "error");
  if (t->junit_cases && fclose(t->junit_cases) != 0) status = fp8_fail_memory(error);
  if (status == FP8D_OK)
    status = save_junit(t, output, cases, false, error);
  else if (cases && t->summary.passed + t->summary.failed > 0)
    save_junit(t, output, cases, true, NULL);
  free(cases);
  file_output_close(output);
  return status;
}

static fp8d_status conclude(const selftest *t, json_t *status_report) {
  cli *c = t->c;
  const conf_summary *summary = &t->summary;
  const json_int_t seed = cli_integer(c, "seed", 0);
  if (c->json)
    FP8_TRY(cli_print_json(
        c, json_pack(
               "{so so ss sI sI sI sI sI sf sO}", "server", cli_json_text(cli_address(c)), "device",
               cli_json_text(cli_devices_text(status_report, t->devices, false).text), "level",
               cli_level(c), "seed", seed, "passed", (json_int_t)summary->passed, "failed",
               (json_int_t)summary->failed, "skipped", (json_int_t)summary->skipped, "elements",
               (json_int_t)summary->elements, "seconds", t->seconds, "failures", t->failures)));
  else
    printf("Ran on %s\n", cli_devices_text(status_report, t->devices, true).text);
  if (summary->failed)
    return fp8_fail(&c->error, FP8D_INTERNAL, "%" PRId64 " of %" PRId64 " cases run have failed",
                    summary->failed, summary->passed + summary->failed);
  if (!summary->passed)
    return fp8_fail(&c->error, FP8D_UNSUPPORTED, "the server supports none of the cases");
  if (summary->skipped && !c->json)
    printf("Skipped: %" PRId64 " that the server does not support\n", summary->skipped);
  if (!c->json)
    printf("Passed: %" PRId64 " case%s, %" PRId64 " elements, %s\n", summary->passed,
           cli_plural(summary->passed), summary->elements, cli_duration(t->seconds).text);
  return FP8D_OK;
}

static fp8d_status print_case(void *context, const conf_case *spec, fp8d_error *error) {
  json_t *names = context;
  if (!names) puts(conf_case_describe(spec).text);
  if (names && json_array_append_new(names, json_string(conf_case_name(spec).text)) != 0)
    return fp8_fail_memory(error);
  return FP8D_OK;
}

static fp8d_status list_cases(cli *c) {
  const conf_options options = cli_case_options(c, NULL);
  json_t *names = c->json ? json_array() : NULL;
  if (c->json && !names) return fp8_fail_memory(&c->error);
  fp8d_status status = conf_cases_visit(&options, print_case, names, &c->error);
  if (status == FP8D_OK && names) status = cli_print_json(c, json_pack("{sO}", "cases", names));
  json_decref(names);
  return status;
}

static fp8d_status run(cli *c) {
  if (cli_has(c, "list")) return list_cases(c);
  json_t *status_report = NULL;
  FP8_TRY(cli_connect(c));
  const fp8d_status asked = cli_run(c, &FP8D_OP(FP8D_OP_STATUS), 1, &status_report);
  if (asked != FP8D_UNSUPPORTED) FP8_TRY(asked);
  if (!c->json)
    printf("Testing %s at level %s with seed %" PRId64 "\n", cli_safe(cli_address(c)).text,
           cli_level(c), cli_integer(c, "seed", 0));
  fflush(stdout);
  selftest t = {.c = c, .failures = json_array()};
  const char *junit = cli_text(c, "junit", NULL);
  fp8d_status status = junit ? run_with_junit(&t, junit) : run_cases(&t);
  if (status == FP8D_OK) status = conclude(&t, status_report);
  json_decref(t.failures);
  json_decref(status_report);
  return status;
}

CLI_COMMAND(
    selftest, .name = "selftest", .arguments = "", .section = CLI_SERVICE,
    .summary = "Check an engine's results against the reference",
    .description = "Runs every operation that computes, with every format and scaling, on seeded "
                   "and exhaustive inputs. Results must match bit for bit, and sums within their "
                   "bound. A case that fails is shrunk, and printed with the options that repeat "
                   "it. Resident tensors and recipes are tested under names of their own, and none "
                   "stays in a daemon.\n"
                   "The full level adds all 2^32 f32 inputs and tensors of over 2^31 elements. It "
                   "takes minutes and 13 GiB of memory.",
    .shared = CLI_CLIENT | CLI_JSON, .run = run,
    .options = CLI_OPTIONS(
        CLI_CASE_OPTIONS("all"),
        {"memory", CLI_CHOICE, "private|shared|device", "Where tensors lie (default: private)"},
        {"max-failures", CLI_INTEGER, "N", "Stop after so many; 0 never stops (default: 10)"},
        {"junit", CLI_PATH, "FILE", "Also write the results as JUnit XML"},
        {"list", CLI_SWITCH, NULL, "Print the cases and run none"}),
    .examples = CLI_EXAMPLES(
        {"fp8 selftest --level quick", "Check this machine"},
        {"fp8 selftest --server local --junit results.xml", "Check a daemon, for a CI system"},
        {"fp8 selftest --device cuda:0 --memory device", "Check the kernels of a GPU"},
        {"fp8 selftest --seed 7 --filter /adam/,/mx/", "Try other cases of Adam and of mx"}));
