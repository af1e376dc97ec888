#include "conformance/judge/effects.h"

#include <stdlib.h>

/* Two walks of a case: the first records its points, and the second compares with them. */
typedef struct comparison {
  const judge_case *c;
  judge_point *recorded;
  size_t count, capacity;
  judge_effects *effects;
  double plain[2], changed[2]; /* elements, by is_scale */
} comparison;

static bool record(void *context, const judge_point *point) {
  comparison *both = context;
  if (both->count == both->capacity) {
    const size_t capacity = 2 * both->capacity + 1024;
    judge_point *grown = reallocarray(both->recorded, capacity, sizeof *grown);
    if (!grown) return false;
    both->recorded = grown;
    both->capacity = capacity;
  }
  both->recorded[both->count++] = *point;
  return true;
}

static void compare_plain(comparison *both, const judge_point *with, const judge_point *without) {
  /* Two results that an answer matches alike are the same within their bounds. */
  const bool is_wider = with->wanted == without->wanted && with->matches && !without->matches;
  const bool is_changed =
      is_wider || (with->wanted != without->wanted && !(with->matches && without->matches));
  both->plain[with->is_scale] += (double)with->count;
  if (is_changed) both->changed[with->is_scale] += (double)with->count;
  const double back = is_wider ? with->got_back : with->back;
  const double change = with->is_scale ? 0 : fabs(back - without->back) / without->size;
  if (isfinite(change)) both->effects->largest_change = fmax(both->effects->largest_change, change);
}

static bool compare(void *context, const judge_point *with) {
  comparison *both = context;
  const judge_point *without = &both->recorded[both->count++];
  judge_effects *effects = both->effects;
  if (with->matches && !without->matches) {
    effects->mended += with->count;
    if (!effects->example_case) {
      effects->example_case = both->c;
      effects->example = *without;
    }
  }
  if (without->matches && !with->matches) effects->broken += with->count;
  if (both->c->is_plain) compare_plain(both, with, without);
  if (with->is_scale) return true;
  effects->clips |= with->is_clipped && !without->is_clipped;
  effects->gives_nonfinite |=
      isfinite(with->input) && !isfinite(with->back) && isfinite(without->back);
  effects->hides_nonfinite |=
      !isfinite(with->input) && isfinite(with->back) && !isfinite(without->back);
  return true;
}

fp8d_status judge_measure_effects(const judge_evidence *evidence, const ref_rules *with,
                                  const ref_rules *without, judge_effects *effects,
                                  fp8d_error *error) {
  *effects = (judge_effects){0};
  comparison both = {.effects = effects};
  bool has_memory = true;
  for (both.c = evidence->cases; both.c && has_memory; both.c = both.c->next) {
    if (!judge_is_evidence(evidence, both.c)) continue;
    both.count = 0;
    has_memory = judge_walk(both.c, evidence->question, without, record, &both);
    both.count = 0;
    if (has_memory) judge_walk(both.c, evidence->question, with, compare, &both);
  }
  free(both.recorded);
  effects->results_changed = both.changed[false] / fmax(both.plain[false], 1);
  effects->scales_changed = both.changed[true] / fmax(both.plain[true], 1);
  return has_memory ? FP8D_OK : fp8_fail_memory(error);
}
