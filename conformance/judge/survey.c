#include "conformance/judge/survey.h"

/* Magnitudes are counted by binade. The first bin also takes zero, and the last Inf and NaN. */
enum { LEAST_BINADE = -24, BINS = 44, MAP_SIDE = 32 };

typedef struct survey {
  const judge_case *c;
  int64_t elements, mismatches; /* of that case */
  int64_t in_bin[BINS], wrong_in_bin[BINS];
  double squares, errors, errors_by_rules; /* of the plain cases */
  int64_t in_cell[MAP_SIDE][MAP_SIDE], wrong_in_cell[MAP_SIDE][MAP_SIDE];
} survey;

static int bin_of(double value) {
  if (!isfinite(value)) return BINS - 1;
  return value == 0 ? 0 : (int)fp8_min(fp8_max(ilogb(value) - LEAST_BINADE, 0), BINS - 2);
}

static bool count_point(void *context, const judge_point *point) {
  survey *s = context;
  const int64_t wrong = point->matches ? 0 : point->count;
  s->elements += point->count;
  s->mismatches += wrong;
  if (point->is_scale) return true;
  s->in_bin[bin_of(point->scaled)] += point->count;
  s->wrong_in_bin[bin_of(point->scaled)] += wrong;
  if (!s->c->is_plain) return true;
  const double weight = (double)point->count / (point->size * point->size);
  if (!isfinite(weight)) return true;
  s->squares += weight * pow(point->input, 2);
  s->errors += weight * pow(point->got_back - point->input, 2);
  s->errors_by_rules += weight * pow(point->back - point->input, 2);
  return true;
}

static bool map_point(void *context, const judge_point *point) {
  survey *s = context;
  const judge_case *c = s->c;
  if (point->is_scale) return true;
  const int64_t row = point->index / c->cols * fp8_min(MAP_SIDE, c->rows) / c->rows;
  const int64_t col = point->index % c->cols * fp8_min(MAP_SIDE, c->cols) / c->cols;
  s->in_cell[row][col]++;
  s->wrong_in_cell[row][col] += !point->matches;
  return true;
}

static json_t *magnitudes_json(const survey *s) {
  json_t *bins = json_array();
  for (int bin = 0; bin < BINS; bin++)
    if (s->in_bin[bin])
      json_array_append_new(
          bins,
          json_pack("{so sI sI}", "binade",
                    bin == BINS - 1 ? json_null() : json_integer(bin + LEAST_BINADE), "elements",
                    (json_int_t)s->in_bin[bin], "mismatches", (json_int_t)s->wrong_in_bin[bin]));
  return bins;
}

/* The share of mismatches in each cell of a grid over the case. */
static fp8d_status add_map(survey *s, judge_case c, const judge_question *question,
                           const ref_rules *held, fp8_arena *arena, json_t *report,
                           fp8d_error *error) {
  FP8_TRY(judge_case_index(&c, question, true, arena, error));
  s->c = &c;
  judge_walk(&c, question, held, map_point, s);
  s->c = NULL;
  json_t *cells = json_array();
  for (int row = 0; row < fp8_min(MAP_SIDE, c.rows); row++) {
    json_t *line = json_array();
    for (int col = 0; col < fp8_min(MAP_SIDE, c.cols); col++)
      json_array_append_new(line, json_real((double)s->wrong_in_cell[row][col] /
                                            (double)fp8_max(s->in_cell[row][col], 1)));
    json_array_append_new(cells, line);
  }
  json_t *map = json_pack("{ss s[II] so}", "case", c.name, "shape", (json_int_t)c.rows,
                          (json_int_t)c.cols, "cells", cells);
  return json_object_set_new(report, "map", map) ? fp8_fail_memory(error) : FP8D_OK;
}

static void increase(json_t *counts, const char *key, int64_t by) {
  json_object_set_new(counts, key,
                      json_integer(json_integer_value(json_object_get(counts, key)) + by));
}

static const char *outcome_of(const judge_case *c, int64_t mismatches) {
  if (c->outcome == JUDGE_ANSWERED) return mismatches ? "differ" : "passed";
  return c->outcome == JUDGE_SKIPPED ? "skipped" : "failed";
}

static json_t *error_json(const survey *s, const judge_question *question) {
  if (question->operation > JUDGE_CAST || s->squares == 0) return json_null();
  const double rms = sqrt(s->errors / s->squares);
  return json_pack("{so sf}", "relative_rms", isfinite(rms) ? json_real(rms) : json_null(),
                   "by_rules", sqrt(s->errors_by_rules / s->squares));
}

fp8d_status judge_survey(const judge_case *cases, const judge_question *question,
                         const ref_rules *held, fp8_arena *arena, json_t *report,
                         fp8d_error *error) {
  survey s = {0};
  json_t *list = json_array();
  json_t *skipped = json_object();
  json_t *counts = json_pack("{si si si si si si}", "passed", 0, "differ", 0, "failed", 0,
                             "skipped", 0, "elements", 0, "mismatches", 0);
  const judge_case *worst = NULL;
  int64_t most = 0;
  for (s.c = cases; s.c; s.c = s.c->next) {
    char reason[4 * sizeof s.c->reason];
    fp8_escape(reason, sizeof reason, s.c->reason);
    s.elements = s.mismatches = 0;
    if (s.c->outcome == JUDGE_ANSWERED) judge_walk(s.c, question, held, count_point, &s);
    if (s.c->outcome == JUDGE_SKIPPED) increase(skipped, reason, 1);
    increase(counts, outcome_of(s.c, s.mismatches), 1);
    increase(counts, "elements", s.elements);
    increase(counts, "mismatches", s.mismatches);
    json_array_append_new(list,
                          json_pack("{ss ss s[II] sI ss?}", "name", s.c->name, "outcome",
                                    outcome_of(s.c, s.mismatches), "shape", (json_int_t)s.c->rows,
                                    (json_int_t)s.c->cols, "mismatches", (json_int_t)s.mismatches,
                                    "reason", *reason ? reason : NULL));
    if (s.mismatches > most) worst = s.c;
    most = fp8_max(most, s.mismatches);
  }
  json_t *parts = json_pack("{so so so so sn so}", "counts", counts, "skipped", skipped, "error",
                            error_json(&s, question), "by_magnitude", magnitudes_json(&s), "map",
                            "cases", list);
  if (json_object_update_new(report, parts) != 0) return fp8_fail_memory(error);
  const bool has_map = worst && question->operation != JUDGE_NORM;
  return has_map ? add_map(&s, *worst, question, held, arena, report, error) : FP8D_OK;
}
