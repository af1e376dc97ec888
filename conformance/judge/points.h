/* Sets each element of an answer beside what some rules expect there. */
#pragma once

#include "conformance/judge/case.h"

typedef struct judge_point {
  int output;    /* which of the case's */
  bool is_scale; /* a derived one, on which the codes depend */
  int64_t index;
  int64_t count; /* of the elements that it stands for */
  double got, wanted;
  bool matches;

  /* The rest is only set for what is no derived scale. */
  double input;    /* the number that the element stands for, before the operation */
  double got_back; /* and after it, by the answer */
  double back;     /* and after it, by the rules */
  double size;     /* against which a difference is measured: the tile's amax, or the result */
  double scaled;   /* where it lies in the format's range, or else the result */
  bool is_clipped; /* by the rules */
} judge_point;

/* Returns false to stop the walk. */
typedef bool judge_visitor(void *context, const judge_point *point);

/* Visits the points of an answered and indexed case, in an order that the rules do not change.
 * Returns false if the visitor has stopped it. */
bool judge_walk(const judge_case *c, const judge_question *question, const ref_rules *rules,
                judge_visitor *visit, void *context);

/* How many elements of the answer differ from the rules'. `first` takes one of them, or is NULL. */
int64_t judge_count_mismatches(const judge_case *c, const judge_question *question,
                               const ref_rules *rules, judge_point *first);
