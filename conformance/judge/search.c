/* A descent: it makes the one change to the rules that mends the most, until none mends anything.
 * It starts from the held rules, then from each dialect, and at last tries changes in pairs, since
 * some deviations show only together. */
#include "conformance/judge/search.h"

#include <stdio.h>
#include <stdlib.h>

#include "conformance/reference/dialects.h"

/* Points that may be visited, which takes a few seconds. */
#define EFFORT ((int64_t)150 * 1000 * 1000)

enum {
  SCALE_COST = 16, /* a wrong scale counts as this many wrong codes */
  MOST_EPSILONS = 48,
  MOST_MOVES = REF_DEVIATION_COUNT + 4 * MOST_EPSILONS,
  MOST_CASES = 1024
};

/* Sets a deviation, or clears it if it is set. */
typedef struct move {
  ref_deviation deviation;
  float epsilon;
} move;

typedef struct search {
  const judge_evidence *evidence;
  const judge_case *cases[MOST_CASES];
  int case_count;
  move moves[MOST_MOVES];
  int move_count;
  int64_t effort;
  int64_t first_cost;  /* a first guess that fits, such as a dialect, keeps its own deviations */
  int64_t cost, limit; /* of the guess that is being tried */
} search;

typedef struct guess {
  ref_rules rules;
  int64_t cost;
} guess;

static bool add_cost(void *context, const judge_point *point) {
  search *s = context;
  s->effort++;
  if (!point->matches) s->cost += point->is_scale ? SCALE_COST : 1;
  return s->cost < s->limit;
}

/* Stops at `limit`. The case that took it there moves to the front, where it will likely refute the
 * next guess sooner. */
static int64_t cost_of(search *s, const ref_rules *rules, int64_t limit) {
  s->cost = 0;
  s->limit = limit;
  for (int i = 0; i < s->case_count; i++) {
    const judge_case *c = s->cases[i];
    if (s->evidence->question->operation == JUDGE_NORM) s->effort += c->rows * c->cols;
    if (judge_walk(c, s->evidence->question, rules, add_cost, s)) continue;
    memmove(s->cases + 1, s->cases, (size_t)i * sizeof(judge_case *));
    s->cases[0] = c;
    break;
  }
  return s->cost;
}

static bool matches(void *context, const judge_point *point) {
  (void)context;
  return point->matches;
}

bool judge_explains(const judge_evidence *evidence, const ref_rules *rules) {
  for (const judge_case *c = evidence->cases; c; c = c->next)
    if (judge_is_evidence(evidence, c) && !judge_walk(c, evidence->question, rules, matches, NULL))
      return false;
  return true;
}

/* ---- The moves ------------------------------------------------------------------------------- */

/* The answer's scale_inv where fp8d's own is least, which is where a floor shows. */
typedef struct least_scale {
  const judge_question *question;
  double wanted, got;
} least_scale;

static bool note_least_scale(void *context, const judge_point *point) {
  least_scale *least = context;
  const judge_question *q = least->question;
  const bool is_update = q->operation == JUDGE_UPDATE;
  if (point->output != (fp8_scheme_is_nv(&q->scheme) ? 2 : 1)) return true;
  const double wanted = is_update ? 1 / point->wanted : point->wanted;
  const double got = is_update ? 1 / point->got : point->got;
  if (wanted < least->wanted && got > 0 && isfinite(got)) *least = (least_scale){q, wanted, got};
  return true;
}

static void add_epsilon(search *s, ref_deviation deviation, float epsilon) {
  for (int i = 0; i < s->move_count; i++)
    if (s->moves[i].deviation == deviation && s->moves[i].epsilon == epsilon) return;
  if (epsilon > 0 && isfinite(epsilon)) s->moves[s->move_count++] = (move){deviation, epsilon};
}

/* People choose round numbers, so those near the estimate come first. */
static void add_epsilons_near(search *s, ref_deviation deviation, double estimate, bool is_rough) {
  for (int digits = 1; digits <= 3; digits++) {
    char text[32];
    snprintf(text, sizeof text, "%.*g", digits, estimate);
    add_epsilon(s, deviation, strtof(text, NULL));
  }
  add_epsilon(s, deviation, (float)exp2(rint(log2(estimate))));
  add_epsilon(s, deviation, (float)estimate);
  add_epsilon(s, deviation, nextafterf((float)estimate, 0));
  add_epsilon(s, deviation, nextafterf((float)estimate, INFINITY));
  /* Under a scale that is a power of two, the floor may be up to twice or half the estimate. */
  if (is_rough) add_epsilon(s, deviation, (float)pow(10, rint(log10(estimate))));
}

static void list_moves(search *s) {
  const judge_question *q = s->evidence->question;
  least_scale least = {q, INFINITY};
  for (int i = 0; i < s->case_count && judge_scope(q) & REF_IN_FLOORS; i++)
    judge_walk(s->cases[i], q, &ref_our_rules, note_least_scale, &least);
  const fp8d_dtype format = q->scheme.format;
  const double maximum =
      fp8_scheme_is_nv(&q->scheme) ? 6 * 448 : ref_code_value(format, ref_last_code(format));
  int exponent;
  const bool is_rough = frexp(least.got, &exponent) == 0.5;
  for (ref_deviation each = 0; each < REF_DEVIATION_COUNT; each++)
    if (ref_deviations[each].scope & judge_scope(q) && !ref_needs_epsilon(each))
      s->moves[s->move_count++] = (move){each};
  /* These come last, so that they lose a tie: a number that was fitted proves less. */
  for (ref_deviation each = 0; each < REF_DEVIATION_COUNT; each++) {
    if (ref_deviations[each].scope & judge_scope(q) && ref_needs_epsilon(each) &&
        least.got > 1.001 * least.wanted)
      add_epsilons_near(s, each, each == REF_INVERSE_FLOOR ? least.got : least.got * maximum,
                        is_rough);
  }
}

static ref_rules moved(ref_rules rules, move by) {
  if (rules.has[by.deviation] && (by.epsilon == 0 || by.epsilon == rules.epsilon)) {
    rules.has[by.deviation] = false;
    return rules;
  }
  ref_rules_set(&rules, by.deviation);
  if (by.epsilon != 0) rules.epsilon = by.epsilon;
  return rules;
}

/* ---- The descent ----------------------------------------------------------------------------- */

static bool goes_on(const search *s, const guess *best) {
  return best->cost > 0 && s->effort < EFFORT;
}

static void try_rules(search *s, ref_rules rules, guess *best) {
  const int64_t cost = cost_of(s, &rules, best->cost);
  if (cost < best->cost) *best = (guess){rules, cost};
}

static void try_each_move(search *s, const ref_rules from, int first, guess *best) {
  for (int i = first; i < s->move_count && goes_on(s, best); i++)
    try_rules(s, moved(from, s->moves[i]), best);
}

static guess descend(search *s, ref_rules start) {
  guess best = {start, cost_of(s, &start, INT64_MAX)};
  for (int64_t before = INT64_MAX; best.cost < before;) {
    before = best.cost;
    try_each_move(s, best.rules, 0, &best);
  }
  return best;
}

static void try_dialects(search *s, guess *best) {
  const judge_question *q = s->evidence->question;
  guess nearest = {.cost = INT64_MAX};
  for (const ref_dialect *each = ref_dialects; each->name; each++) {
    ref_rules rules;
    if (judge_rules_of(q, each->name, NULL, &rules, NULL) == FP8D_OK) try_rules(s, rules, &nearest);
  }
  if (nearest.cost == INT64_MAX) return;
  nearest = descend(s, nearest.rules);
  if (nearest.cost < best->cost) *best = nearest;
}

static void try_pairs(search *s, guess *best) {
  for (int i = 0; i < s->move_count && goes_on(s, best); i++) {
    const int64_t before = best->cost;
    try_each_move(s, moved(best->rules, s->moves[i]), i + 1, best);
    if (best->cost == before) continue;
    *best = descend(s, best->rules);
    i = -1;
  }
}

ref_rules judge_without(const ref_rules *rules, ref_deviation deviation, const ref_rules *held) {
  ref_rules result = *rules;
  for (ref_deviation other = 0; other < REF_DEVIATION_COUNT; other++)
    if (ref_same_step(other, deviation)) result.has[other] = held->has[other];
  if (ref_needs_epsilon(deviation)) result.epsilon = held->epsilon;
  return result;
}

/* Of the deviations of one step that fit as well, takes the first, which is the most usual. */
static void prefer_usual(search *s, ref_deviation deviation, guess *best) {
  for (ref_deviation earlier = 0; earlier < deviation; earlier++) {
    if (!ref_same_step(earlier, deviation) ||
        !(ref_deviations[earlier].scope & judge_scope(s->evidence->question)))
      continue;
    const ref_rules other = moved(best->rules, (move){earlier});
    if (cost_of(s, &other, best->cost + 1) > best->cost) continue;
    *best = (guess){other, s->cost};
    return;
  }
}

/* An early change may be made needless by a later one. */
static void simplify(search *s, const ref_rules *held, guess *best) {
  for (ref_deviation each = REF_DEVIATION_COUNT; each-- > 0;) {
    if (best->rules.has[each] == held->has[each]) continue;
    const ref_rules simpler = judge_without(&best->rules, each, held);
    const int64_t cost = cost_of(s, &simpler, best->cost + 1);
    if (cost <= best->cost)
      *best = (guess){simpler, cost};
    else if (best->rules.has[each] && best->cost < s->first_cost)
      prefer_usual(s, each, best);
  }
}

ref_rules judge_search(const judge_evidence *evidence, const ref_rules *held,
                       const ref_rules *start) {
  search s = {evidence};
  for (const judge_case *c = evidence->cases; c && s.case_count < MOST_CASES; c = c->next)
    if (judge_is_evidence(evidence, c)) s.cases[s.case_count++] = c;
  list_moves(&s);
  s.first_cost = cost_of(&s, start, INT64_MAX);
  guess best = descend(&s, *start);
  if (best.cost > 0) try_dialects(&s, &best);
  try_pairs(&s, &best);
  simplify(&s, held, &best);
  return best.rules;
}
