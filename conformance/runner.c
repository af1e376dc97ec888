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
  const fp8_conformance_options *options;
  fp8_conformance_summary *summary;
  fp8_stage stage;
  fp8_scene scene;
  bool stopped;
} runner;

/* Sets `failure` to "" if the case passes. */
static fp8d_status try_case(runner *r, const fp8_case *spec, fp8_case_text *failure,
                            fp8d_error *error) {
  const fp8_target *target = r->stage.target;
  fp8d_op *ops;
  size_t count;
  FP8_TRY(fp8_scene_build(&r->scene, spec, error));
  FP8_TRY(fp8_stage_set(&r->stage, &r->scene, &ops, &count, error));
  fp8d_error refusal = {0};
  const fp8d_status status = target->run(target->context, ops, count, &refusal);
  if (status == FP8D_UNAVAILABLE || status == FP8D_DENIED || status == FP8D_DEVICE_FAULT ||
      status == FP8D_CANCELLED)
    return fp8_fail(error, status, "%s: %s", fp8_case_name(spec).text, refusal.message);
  FP8_TRY(fp8_stage_fetch(&r->stage, error));
  if (status == FP8D_OK) return fp8_stage_compare(&r->stage, &r->scene, failure, error);
  snprintf(failure->text, sizeof failure->text, "%.20s: %.360s", fp8d_status_name(status),
           refusal.message);
  return FP8D_OK;
}

static bool same_case(const fp8_case *a, const fp8_case *b) {
  return strcmp(fp8_case_describe(a).text, fp8_case_describe(b).text) == 0;
}

/* Keeps every simplification with which the case still fails, until none is left. */
static fp8d_status shrink(runner *r, fp8_case *spec, fp8_case_text *failure, fp8d_error *error) {
  int64_t tries = 0, elements = 0;
  for (bool shrunk = true; shrunk;) {
    shrunk = false;
    fp8_case simpler = *spec;
    for (int way = 0; fp8_case_simplify(&simpler, way); simpler = *spec) {
      if (tries >= SHRINK_TRIES || elements >= SHRINK_ELEMENTS) return FP8D_OK;
      fp8_case_text found = {""};
      if (!same_case(&simpler, spec)) {
        FP8_TRY(try_case(r, &simpler, &found, error));
        tries++;
        elements += r->scene.elements;
      }
      if (!found.text[0]) {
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

static fp8d_status run_case(void *context, const fp8_case *spec, fp8d_error *error) {
  runner *r = context;
  const fp8_conformance_options *options = r->options;
  const fp8_case_text name = fp8_case_name(spec);
  const int64_t start = fp8_now_ns();
  fp8_case_text failure;
  FP8_TRY(try_case(r, spec, &failure, error));
  fp8_case_result result = {name.text, .elements = r->scene.elements,
                            .seconds = (double)(fp8_now_ns() - start) * 1e-9};
  char minimal[2 * sizeof failure + 2];
  if (failure.text[0]) {
    fp8_case smallest = *spec;
    fp8_case_text its_failure = failure;
    FP8_TRY(shrink(r, &smallest, &its_failure, error));
    snprintf(minimal, sizeof minimal, "%s: %s", fp8_case_describe(&smallest).text,
             its_failure.text);
    result.failure = failure.text;
    result.minimal = minimal;
  }
  r->summary->passed += !result.failure;
  r->summary->failed += !!result.failure;
  r->summary->elements += result.elements;
  if (options->report) options->report(options->context, &result);
  r->stopped = options->max_failures > 0 && r->summary->failed >= options->max_failures;
  return r->stopped ? FP8D_CANCELLED : FP8D_OK;
}

fp8d_status fp8_conformance_run(const fp8_target *target, const fp8_conformance_options *options,
                                fp8_conformance_summary *summary, fp8d_error *error) {
  runner r = {options, summary, .stage = {target}};
  *summary = (fp8_conformance_summary){0};
  fenv_t callers;
  fegetenv(&callers);
  fesetenv(FE_DFL_ENV);
  const fp8d_status status = fp8_cases_visit(options, run_case, &r, error);
  fesetenv(&callers);
  fp8_stage_free(&r.stage);
  fp8_scene_free(&r.scene);
  return r.stopped ? FP8D_OK : status;
}

typedef struct check {
  const fp8_conformance_options *options;
  fp8d_error *error;
} check;

static void note_failure(void *context, const fp8_case_result *result) {
  const check *c = context;
  if (c->options->report) c->options->report(c->options->context, result);
  if (result->failure)
    fp8_error_set(c->error, FP8D_INTERNAL, "%s fails with seed %" PRIu64 "; at its smallest, %s",
                  result->name, c->options->seed, result->minimal);
}

fp8d_status fp8_conformance_check(const fp8_target *target, const fp8_conformance_options *options,
                                  fp8d_error *error) {
  check c = {options, error};
  fp8_conformance_options until_failure = *options;
  until_failure.max_failures = 1;
  until_failure.report = note_failure;
  until_failure.context = &c;
  fp8_conformance_summary summary;
  FP8_TRY(fp8_conformance_run(target, &until_failure, &summary, error));
  return summary.failed ? FP8D_INTERNAL : FP8D_OK;
}
