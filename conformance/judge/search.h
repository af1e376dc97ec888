/* Looks for the rules by which some answers were computed. */
#pragma once

#include "conformance/judge/points.h"

/* The answered cases of a list whose roles are in a set, with bit r for role r. */
typedef struct judge_evidence {
  const judge_question *question;
  const judge_case *cases;
  unsigned roles;
} judge_evidence;

static inline bool judge_is_evidence(const judge_evidence *evidence, const judge_case *c) {
  return c->outcome == JUDGE_ANSWERED && evidence->roles >> c->role & 1;
}

/* Whether the rules give every answer. */
bool judge_explains(const judge_evidence *evidence, const ref_rules *rules);

/* The rules that it finds to give the most answers, with no needless change from `held`. `start` is
 * the first guess. The effort is bounded, and the result depends on the answers alone. */
ref_rules judge_search(const judge_evidence *evidence, const ref_rules *held,
                       const ref_rules *start);

/* `rules` with the step of a deviation as `held` has it. */
ref_rules judge_without(const ref_rules *rules, ref_deviation deviation, const ref_rules *held);
