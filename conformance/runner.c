/* Runs cases on a target, and shrinks those that fail. */
#include <fenv.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "conformance/stage.h"
#include "core/clock.h"

/* Bound the search for a smaller failing case. */
#define SHRINK_TRIES 600
#define SHRINK_ELEMENTS ((int64_t)1 << 27)

typedef struct runner {
  const conf_options *options;
  conf_summary *summary;
  conf_stage stage;
  conf_fixture fixture;
  bool stopped;
  bool is_unsupported; /* of the case that was tried last */
} runner;

/* Sets `failure` to "" if the case passes. */
static fp8d_status try_case(runner *r, const conf_case *spec, conf_case_text *failure,
                            fp8d_error *error) {
  const conf_target *target = r->stage.target;
  fp8d_op *ops;
  size_t count;
  FP8_TRY(conf_fixture_build(&r->fixture, spec, error));
  FP8_TRY(conf_stage_set(&r->stage, &r->fixture, &ops, &count, error));
  fp8d_error refusal = {0};
  const fp8d_status status = target->run(target->context, ops, count, &refusal);
  if (status == FP8D_UNAVAILABLE || status == FP8D_DENIED || status == FP8D_DEVICE_FAULT ||
      status == FP8D_CANCELLED)
    return fp8_fail(error, status, "%s: %s", conf_case_name(spec).text, refusal.message);
  FP8_TRY(conf_stage_fetch(&r->stage, error));
  r->is_unsupported = status == FP8D_UNSUPPORTED && target->may_lack;
  if (status == FP8D_OK) return conf_stage_compare(&r->stage, &r->fixture, failure, error);
  snprintf(failure->text, sizeof failure->text, "%.20s: %.360s", fp8d_status_name(status),
           refusal.message);
  return FP8D_OK;
}

static bool same_case(const conf_case *a, const conf_case *b) {
  return strcmp(conf_case_describe(a).text, conf_case_describe(b).text) == 0;
}

/* Keeps every simplification with which the case still fails, until none is left. */
static fp8d_status shrink(runner *r, conf_case *spec, conf_case_text *failure, fp8d_error *error) {
  int64_t tries = 0, elements = 0;
  for (bool shrunk = true; shrunk;) {
    shrunk = false;
    conf_case simpler = *spec;
    for (int way = 0; conf_case_simplify(&simpler, way); simpler = *spec) {
      if (tries >= SHRINK_TRIES || elements >= SHRINK_ELEMENTS) return FP8D_OK;
      conf_case_text found = {""};
      if (!same_case(&simpler, spec)) {
        FP8_TRY(try_case(r, &simpler, &found, error));
        tries++;
        elements += r->fixture.elements;
      }
      if (!found.text[0] || r->is_unsupported) {
        way++;
        continue;
      }
      *spec = simpler;
      *failure = found;
      shrunk = true;
    }
  }
  return FP8D_OK;
}

static fp8d_status run_case(void *context, const conf_case *spec, fp8d_error *error) {
  runner *r = context;
  const conf_options *options = r->options;
  const conf_case_text name = conf_case_name(spec);
  const int64_t start = fp8_now_ns();
  conf_case_text failure;
  FP8_TRY(try_case(r, spec, &failure, error));
  conf_case_result result = {name.text, .elements = r->fixture.elements,
                             .seconds = (double)(fp8_now_ns() - start) * 1e-9};
  char minimal[2 * sizeof failure + 2];
  if (r->is_unsupported) {
    result.skipped = failure.text;
  } else if (failure.text[0]) {
    conf_case smallest = *spec;
    conf_case_text its_failure = failure;
    FP8_TRY(shrink(r, &smallest, &its_failure, error));
    snprintf(minimal, sizeof minimal, "%s: %s", conf_case_describe(&smallest).text,
             its_failure.text);
    result.failure = failure.text;
    result.minimal = minimal;
  }
  r->summary->passed += !result.failure && !result.skipped;
  r->summary->skipped += !!result.skipped;
  r->summary->failed += !!result.failure;
  r->summary->elements += result.skipped ? 0 : result.elements;
  if (options->report) options->report(options->context, &result);
  r->stopped = options->max_failures > 0 && r->summary->failed >= options->max_failures;
  return r->stopped ? FP8D_CANCELLED : FP8D_OK;
}

fp8d_status conf_run(const conf_target *target, const conf_options *options, conf_summary *summary,
                     fp8d_error *error) {
  runner r = {options, summary, .stage = {target}};
  *summary = (conf_summary){0};
  fenv_t callers;
  fegetenv(&callers);
  fesetenv(FE_DFL_ENV);
  const fp8d_status status = conf_cases_visit(options, run_case, &r, error);
  fesetenv(&callers);
  conf_stage_free(&r.stage);
  conf_fixture_free(&r.fixture);
  return r.stopped ? FP8D_OK : status;
}

typedef struct check {
  const conf_options *options;
  fp8d_error *error;
} check;

static void note_failure(void *context, const conf_case_result *result) {
  const check *c = context;
  if (c->options->report) c->options->report(c->options->context, result);
  if (result->failure)
    fp8_error_set(c->error, FP8D_INTERNAL, "%s fails with seed %" PRIu64 "; at its smallest, %s",
                  result->name, c->options->seed, result->minimal);
}

fp8d_status conf_check(const conf_target *target, const conf_options *options, fp8d_error *error) {
  check c = {options, error};
  conf_options until_failure = *options;
  until_failure.max_failures = 1;
  until_failure.report = note_failure;
  until_failure.context = &c;
  conf_summary summary;
  FP8_TRY(conf_run(target, &until_failure, &summary, error));
  return summary.failed ? FP8D_INTERNAL : FP8D_OK;
}
