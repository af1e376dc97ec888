#include "conformance/judge/failures.h"

#include <inttypes.h>
#include <stdio.h>

enum { LARGEST_MULTIPLE = 512 };

typedef struct hint {
  char text[160];
} hint;

/* Whether these limits leave out every case that has failed, and none that was answered. */
static bool limits_fit(const judge_case *cases, const judge_question *limited) {
  bool has_answer = false;
  for (const judge_case *c = cases; c; c = c->next) {
    if (c->outcome != JUDGE_ANSWERED && c->outcome != JUDGE_FAILED) continue;
    judge_case copy = *c;
    if (judge_case_skip_if_outside(&copy, limited) != (c->outcome == JUDGE_FAILED)) return false;
    has_answer |= c->outcome == JUDGE_ANSWERED;
  }
  return has_answer;
}

static bool find_shape_limit(const judge_case *cases, judge_question *limited) {
  const int64_t least_cols = limited->col_multiple;
  for (; limited->row_multiple <= LARGEST_MULTIPLE; limited->row_multiple *= 2)
    for (limited->col_multiple = LARGEST_MULTIPLE; limited->col_multiple >= least_cols;
         limited->col_multiple /= 2)
      if (limits_fit(cases, limited)) return true;
  return false;
}

static hint hint_for(const judge_case *cases, const judge_case *failed,
                     const judge_question *question) {
  if (failed->role == JUDGE_LARGE)
    return (hint){"; that is the tensor of over 2^31 elements, so it may have 32-bit offsets"};
  judge_question limited = *question;
  limited.values = JUDGE_FINITE;
  if (limits_fit(cases, &limited))
    return (hint){
        "; each of these has Inf or NaN, so if that is a limit, ask for the values \"finite\""};
  limited = *question;
  limited.dtypes = 0;
  for (const judge_case *c = cases; c; c = c->next)
    limited.dtypes |= (uint64_t)(c->outcome == JUDGE_ANSWERED) << c->dtype;
  if (limited.dtypes && !fp8_is_in_set(failed->dtype, limited.dtypes))
    return (hint){
        "; it answers none of that dtype, so if that is a limit, give the dtypes that it takes"};
  limited = *question;
  hint result = {""};
  if (find_shape_limit(cases, &limited))
    snprintf(
        result.text, sizeof result.text,
        "; each of these has a ragged shape, so if that is a limit, ask for multiples of %" PRId64
        " row%s and %" PRId64 " columns",
        limited.row_multiple, limited.row_multiple == 1 ? "" : "s", limited.col_multiple);
  return result;
}

json_t *judge_describe_failures(const judge_case *cases, const judge_question *question) {
  const judge_case *first = NULL;
  int count = 0;
  for (const judge_case *c = cases; c; c = c->next)
    if (c->outcome == JUDGE_FAILED && count++ == 0) first = c;
  if (!first) return json_null();
  char reason[4 * sizeof first->reason];
  json_t *text = json_sprintf("gives no usable answer in %d case%s, first in %s, of shape [%" PRId64
                              ",%" PRId64 "]%s",
                              count, count == 1 ? "" : "s", first->name, first->rows, first->cols,
                              hint_for(cases, first, question).text);
  return json_pack("{ss so sb ss}", "name", "fails", "text", text, "is_fault", true, "example",
                   fp8_escape(reason, sizeof reason, first->reason));
}
