#include "conformance/judge/judge.h"

#include "conformance/judge/describe.h"
#include "conformance/judge/failures.h"
#include "conformance/judge/shrink.h"
#include "conformance/judge/survey.h"
#include "conformance/reference/dialects.h"

enum {
  REGULAR = 1 << JUDGE_REGULAR,
  EVEN = REGULAR | 1 << JUDGE_WIDE, /* those whose shape is no challenge */
  RAGGED = 1 << JUDGE_RAGGED,
  LARGE = 1 << JUDGE_LARGE,
  ANY = EVEN | RAGGED | LARGE
};

typedef struct inquiry {
  judge_trial *trial;
  const judge_subject *subject;
  ref_rules held, found;
  const char *dialect; /* that gives every answer, or NULL */
  json_t *causes;
  unsigned unexplained; /* the roles of the cases that `found` does not account for */
} inquiry;

static judge_evidence evidence_of(const inquiry *in, unsigned roles) {
  return (judge_evidence){&in->trial->question, in->trial->cases, roles};
}

static bool explains(const inquiry *in, unsigned roles, const ref_rules *rules) {
  const judge_evidence evidence = evidence_of(in, roles);
  return judge_explains(&evidence, rules);
}

static int64_t mismatches_of(const inquiry *in, unsigned roles, const ref_rules *rules) {
  const judge_evidence evidence = evidence_of(in, roles);
  int64_t count = 0;
  for (const judge_case *c = evidence.cases; c; c = c->next)
    if (judge_is_evidence(&evidence, c))
      count += judge_count_mismatches(c, evidence.question, rules, NULL);
  return count;
}

/* How many cases have that outcome, and one of the roles. */
static int count_cases(const inquiry *in, judge_outcome outcome, unsigned roles) {
  int count = 0;
  for (const judge_case *c = in->trial->cases; c; c = c->next)
    count += c->outcome == outcome && roles >> c->role & 1;
  return count;
}

/* ---- Finding the rules ----------------------------------------------------------------------- */

static void search(inquiry *in, unsigned roles) {
  const judge_evidence evidence = evidence_of(in, roles);
  in->found = judge_search(&evidence, &in->held, &in->found);
}

static void find_dialect(inquiry *in) {
  in->dialect = explains(in, ANY, &ref_our_rules) ? "fp8d" : NULL;
  if (in->dialect) in->found = ref_our_rules;
  for (const ref_dialect *each = ref_dialects; each->name && !in->dialect; each++) {
    ref_rules rules;
    if (judge_rules_of(&in->trial->question, each->name, NULL, &rules, NULL) ||
        !explains(in, ANY, &rules))
      continue;
    in->dialect = each->name;
    in->found = rules;
  }
}

typedef struct scale_tally {
  int64_t all, wrong;
} scale_tally;

static bool count_scale(void *context, const judge_point *point) {
  scale_tally *tally = context;
  tally->all += point->is_scale;
  tally->wrong += point->is_scale && !point->matches;
  return true;
}

static bool misses_ordinary_scales(const inquiry *in) {
  scale_tally tally = {0};
  for (const judge_case *c = in->trial->cases; c; c = c->next)
    if (c->outcome == JUDGE_ANSWERED && c->is_plain && c->role == JUDGE_REGULAR)
      judge_walk(c, &in->trial->question, &in->found, count_scale, &tally);
  return 4 * tally.wrong > tally.all;
}

static void find_rules(inquiry *in) {
  in->found = in->held;
  if (explains(in, ANY, &in->held)) return;
  find_dialect(in);
  if (in->dialect) {
    search(in, ANY); /* which leaves out what these cases cannot show */
    return;
  }
  search(in, count_cases(in, JUDGE_ANSWERED, REGULAR) ? REGULAR : ANY);
  if (explains(in, REGULAR, &in->found) && !explains(in, EVEN, &in->found)) search(in, EVEN);
  /* Among many wrong answers, some fit any guess by chance. Under scales that are not understood, a
   * guess about the codes means nothing: a scale that is too small looks like truncation. */
  if (misses_ordinary_scales(in) ||
      2 * mismatches_of(in, EVEN, &in->found) > mismatches_of(in, EVEN, &in->held))
    in->found = in->held;
}

/* ---- Naming the causes ----------------------------------------------------------------------- */

static fp8d_status add_cause(inquiry *in, json_t *cause, fp8d_error *error) {
  return json_array_append_new(in->causes, cause) == 0 ? FP8D_OK : fp8_fail_memory(error);
}

static bool is_replaced(const ref_rules *rules, ref_deviation deviation) {
  for (ref_deviation other = 0; other < REF_DEVIATION_COUNT; other++)
    if (rules->has[other] && ref_same_step(other, deviation)) return true;
  return false;
}

static fp8d_status add_deviations(inquiry *in, fp8d_error *error) {
  const judge_evidence evidence = evidence_of(in, ANY);
  const bool is_whole = explains(in, EVEN, &in->found);
  for (ref_deviation each = 0; each < REF_DEVIATION_COUNT; each++) {
    const bool is_lacking = in->held.has[each] && !is_replaced(&in->found, each);
    const bool is_other =
        !in->held.has[each] || (ref_needs_epsilon(each) && in->held.epsilon != in->found.epsilon);
    if (!is_lacking && !(in->found.has[each] && is_other)) continue;
    const ref_rules without = judge_without(&in->found, each, &in->held);
    judge_effects effects;
    FP8_TRY(judge_measure_effects(&evidence, &in->found, &without, &effects, error));
    /* As a part of an explanation, only a guess that spoils next to nothing is believed. */
    if (!is_whole && 20 * effects.broken > effects.mended) {
      in->found = without;
      continue;
    }
    const float epsilon = (is_lacking ? &in->held : &in->found)->epsilon;
    FP8_TRY(add_cause(
        in, judge_describe_deviation(each, epsilon, is_lacking, &effects, evidence.question),
        error));
  }
  return FP8D_OK;
}

static json_t *fault(const char *name, json_t *text) {
  return json_pack("{ss so sb}", "name", name, "text", text, "is_fault", true);
}

/* These two are known by which cases are wrong, and not by how. */
static fp8d_status add_faults_of_shape(inquiry *in, fp8d_error *error) {
  const bool is_even_right =
      count_cases(in, JUDGE_ANSWERED, EVEN) && explains(in, EVEN, &in->found);
  in->unexplained = is_even_right ? 0 : ANY;
  if (is_even_right && !explains(in, RAGGED, &in->found))
    FP8_TRY(add_cause(
        in,
        fault("ragged-edge", json_string("is wrong at a ragged edge: only shapes that end within a "
                                         "tile or a block of its own go wrong")),
        error));
  if (is_even_right && !explains(in, LARGE, &in->found))
    FP8_TRY(add_cause(
        in,
        fault(
            "offsets-32",
            json_string(
                "seems to have 32-bit offsets: only the tensor of over 2^31 elements goes wrong")),
        error));
  return FP8D_OK;
}

static fp8d_status add_failures(inquiry *in, fp8d_error *error) {
  json_t *cause = judge_describe_failures(in->trial->cases, &in->trial->question);
  return json_is_null(cause) ? FP8D_OK : add_cause(in, cause, error);
}

/* Asks a case again. If the answer is another, there is no use in shrinking it. */
static fp8d_status check_repeats(inquiry *in, const judge_case *c, bool *repeats,
                                 fp8d_error *error) {
  judge_trial *trial = in->trial;
  *repeats = true;
  if (in->subject->is_recorded || c->role == JUDGE_LARGE) return FP8D_OK;
  judge_case again;
  FP8_TRY(judge_case_crop(c, &trial->question, (fp8_range){0, c->rows}, (fp8_range){0, c->cols},
                          &trial->arena, &again, error));
  FP8_TRY(judge_ask(in->subject, &again, &trial->question, &trial->arena, error));
  for (int i = 0; i < c->output_count; i++) {
    const fp8d_tensor *first = &c->outputs[i].tensor;
    *repeats &=
        memcmp(first->data, again.outputs[i].tensor.data, (size_t)fp8_tensor_bytes(first)) == 0;
  }
  if (*repeats) return FP8D_OK;
  return add_cause(in,
                   fault("varies", json_sprintf("gives another answer when case %s is repeated, as "
                                                "after a race or a read of unset memory",
                                                c->name)),
                   error);
}

/* ---- The report ------------------------------------------------------------------------------ */

/* The smallest case that the rules which were found do not account for, shrunk; or null. */
static fp8d_status find_smallest(inquiry *in, json_t **described, fp8d_error *error) {
  const judge_question *question = &in->trial->question;
  const judge_case *smallest = NULL;
  for (const judge_case *c = in->trial->cases; c; c = c->next) {
    /* An unknown fault is shown apart from any at a ragged edge, if it can be. */
    const bool is_better =
        !smallest || (smallest->role == JUDGE_RAGGED) > (c->role == JUDGE_RAGGED) ||
        (smallest->role == c->role && c->rows * c->cols < smallest->rows * smallest->cols);
    if (c->outcome == JUDGE_ANSWERED && is_better &&
        judge_count_mismatches(c, question, &in->found, NULL))
      smallest = c;
  }
  *described = json_null();
  if (!smallest) return FP8D_OK;
  judge_case shrunk = *smallest;
  bool repeats;
  FP8_TRY(check_repeats(in, smallest, &repeats, error));
  if (repeats)
    FP8_TRY(judge_shrink(&shrunk, question, &in->found, in->subject, &in->trial->arena, error));
  *described = judge_describe_case(&shrunk, question, &in->found);
  return FP8D_OK;
}

static const char *verdict_of(const inquiry *in, int64_t unexplained) {
  if (!count_cases(in, JUDGE_ANSWERED, ANY) && !count_cases(in, JUDGE_FAILED, ANY))
    return "unjudged";
  if (unexplained || count_cases(in, JUDGE_FAILED, ANY)) return "fault";
  if (in->dialect) return "dialect";
  for (size_t i = 0; i < json_array_size(in->causes); i++)
    if (json_is_true(json_object_get(json_array_get(in->causes, i), "is_fault"))) return "fault";
  if (json_array_size(in->causes)) return "dialect";
  return count_cases(in, JUDGE_ANSWERED, REGULAR) ? "right" : "unjudged";
}

static fp8d_status conclude(inquiry *in, json_t **report, fp8d_error *error) {
  judge_trial *trial = in->trial;
  find_rules(in);
  FP8_TRY(add_deviations(in, error));
  FP8_TRY(add_faults_of_shape(in, error));
  FP8_TRY(add_failures(in, error));
  json_t *smallest;
  FP8_TRY(find_smallest(in, &smallest, error));
  const int64_t unexplained = mismatches_of(in, in->unexplained, &in->found);
  const char *verdict = verdict_of(in, unexplained);
  *report =
      json_pack("{so ss ss? sb ss ss? sO sI so}", "question", judge_question_json(&trial->question),
                "held_to", trial->dialect ? trial->dialect : "fp8d", "accepted", trial->accepted,
                "ok", strcmp(verdict, "right") == 0, "verdict", verdict, "dialect", in->dialect,
                "causes", in->causes, "unexplained", (json_int_t)unexplained, "smallest", smallest);
  if (!*report) return fp8_fail_memory(error);
  return judge_survey(trial->cases, &trial->question, &in->held, &trial->arena, *report, error);
}

fp8d_status judge_run(judge_trial *trial, const judge_subject *subject, json_t **report,
                      fp8d_error *error) {
  inquiry in = {trial, subject};
  *report = NULL;
  FP8_TRY(judge_rules_of(&trial->question, trial->dialect, trial->accepted, &in.held, error));
  for (judge_case *c = trial->cases; c; c = c->next)
    if (c->outcome == JUDGE_UNASKED)
      FP8_TRY(judge_ask(subject, c, &trial->question, &trial->arena, error));
  in.causes = json_array();
  const fp8d_status status = in.causes ? conclude(&in, report, error) : fp8_fail_memory(error);
  json_decref(in.causes);
  if (status) {
    json_decref(*report);
    *report = NULL;
  }
  return status;
}
