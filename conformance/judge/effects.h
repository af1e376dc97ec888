/* What one deviation does to the results. */
#pragma once

#include "conformance/judge/search.h"

typedef struct judge_effects {
  int64_t mended, broken; /* answers that match only with it, and only without it */
  /* Among the cases of plain values: */
  double results_changed, scales_changed; /* shares */
  double largest_change;                  /* of a result, over the point's `size` */
  /* Among all cases, it has an input that */
  bool clips;           /* is clipped, but would not be otherwise */
  bool gives_nonfinite; /* is finite, and comes back as NaN or Inf */
  bool hides_nonfinite; /* is NaN or Inf, and comes back finite */
  /* The answer that is mended first, with what would be wanted otherwise. */
  const judge_case *example_case;
  judge_point example;
} judge_effects;

/* Compares the rules `with` it to those `without`. */
fp8d_status judge_measure_effects(const judge_evidence *evidence, const ref_rules *with,
                                  const ref_rules *without, judge_effects *effects,
                                  fp8d_error *error);
