/* The cases of scale updates, norms and Adam. */
#include "conformance/judge/maker.h"

enum { REGULAR_LENGTH = 512 };

static const int64_t ragged_lengths[] = {1, 37, 1001};
enum { RAGGED = sizeof ragged_lengths / sizeof *ragged_lengths };

/* ---- Scale updates --------------------------------------------------------------------------- */

typedef enum history_kind { ACTIVE, IDLE, SMALL, OVERFLOWED, HISTORY_KINDS } history_kind;

static void add_history(judge_maker *maker, const char *group, int number, judge_case spec,
                        history_kind kind) {
  const judge_case *c = judge_add_case(maker, group, number, spec);
  for (int64_t slot = 0; c && slot < c->cols; slot++) {
    const double size = kind == SMALL ? exp2(-(double)(slot % 145)) : 1;
    for (int64_t row = 0; row < c->rows; row++) {
      double amax = size * exp2(2 * judge_gaussian(maker));
      if (kind == IDLE && (row == 0 || slot % 2)) amax = 0;
      if (kind == OVERFLOWED && row == slot % c->rows) amax = INFINITY;
      judge_store(&c->inputs[0], row * c->cols + slot, amax);
    }
    judge_store(&c->inputs[1], slot, 1 + 100 * judge_uniform(maker));
  }
}

void judge_make_update_cases(judge_maker *maker) {
  static const char *const groups[HISTORY_KINDS] = {"active", "idle", "small", "inf"};
  static const judge_values values[HISTORY_KINDS] = {JUDGE_USUAL, JUDGE_FINITE, JUDGE_FINITE,
                                                     JUDGE_ALL};
  static const int64_t lengths[] = {4, 16, 1};
  judge_case spec = {.dtype = FP8D_F32, .cols = REGULAR_LENGTH};
  for (history_kind kind = 0; kind < HISTORY_KINDS; kind++) {
    for (int i = 0; i < (int)(sizeof lengths / sizeof *lengths); i++) {
      spec.rows = lengths[i];
      spec.values = values[kind];
      spec.is_plain = kind == ACTIVE;
      add_history(maker, groups[kind], i, spec, kind);
    }
  }
  const int64_t few_slots = fp8_max(32, maker->question->col_multiple);
  add_history(maker, "long", 0,
              (judge_case){"", JUDGE_WIDE, FP8D_F32, JUDGE_LONGEST_HISTORY, few_slots}, ACTIVE);
  for (int i = 0; i < RAGGED; i++)
    add_history(maker, "ragged", i, (judge_case){"", JUDGE_RAGGED, FP8D_F32, 5, ragged_lengths[i]},
                ACTIVE);
}

/* ---- Norms ----------------------------------------------------------------------------------- */

/* Gaussian values of that size, but for one `special` if that is not 0. */
static void add_norm(judge_maker *maker, const char *group, int number, judge_case spec,
                     double size, double special) {
  const judge_case *c = judge_add_case(maker, group, number, spec);
  if (!c) return;
  const int64_t count = c->rows * c->cols;
  for (int64_t i = 0; i < count; i++) judge_store(c->inputs, i, size * judge_gaussian(maker));
  if (special != 0) judge_store(c->inputs, judge_random(maker, (uint32_t)count), special);
}

/* Tensors of one to four blocks, of which the first has two. */
static void add_list(judge_maker *maker, int number, fp8d_dtype dtype, int64_t tensors) {
  const judge_case *c =
      judge_add_case(maker, "list", number,
                     (judge_case){"", JUDGE_WIDE, dtype, tensors, 4 * (int64_t)JUDGE_NORM_BLOCK});
  for (int64_t row = 0; c && row < tensors; row++)
    for (int64_t i = 0; i < ((row + 1) % 4 + 1) * JUDGE_NORM_BLOCK; i++)
      judge_store(c->inputs, row * c->cols + i, judge_gaussian(maker) / 16);
}

void judge_make_norm_cases(judge_maker *maker, fp8d_dtype dtype) {
  const double largest = judge_largest(dtype);
  judge_case spec = {.dtype = dtype, .cols = REGULAR_LENGTH, .is_plain = true};
  for (int i = 0; i < 8; i++) {
    spec.rows = 1 + i % 4;
    add_norm(maker, "gradients", i, spec, exp2(-i), 0);
  }
  add_list(maker, 0, dtype, 5);
  if (maker->question->dtypes >> dtype == 1) add_list(maker, 1, dtype, JUDGE_LONGEST_LIST);
  /* A running sum in f32 drops what is under half of its last place. */
  const judge_case *lengthy =
      judge_add_case(maker, "long", 0, (judge_case){.dtype = dtype, .rows = 1, .cols = 1 << 16});
  for (int64_t i = 0; lengthy && i < lengthy->cols; i++) judge_store(lengthy->inputs, i, 0.1);
  spec = (judge_case){.dtype = dtype, .rows = 2, .cols = REGULAR_LENGTH, .values = JUDGE_FINITE};
  add_norm(maker, "huge", 0, spec, 4 * sqrt(largest), 0);
  add_norm(maker, "tiny", 0, spec, sqrt((double)judge_least_normal(dtype)) / 0x1p6, 0);
  add_norm(maker, "tiny", 1, spec, judge_least_normal(dtype), 0);
  add_norm(maker, "zeros", 0, spec, 0, 0);
  spec.values = JUDGE_ALL;
  add_norm(maker, "inf", 0, spec, 1, -INFINITY);
  add_norm(maker, "nan", 0, spec, 1, NAN);
  for (int i = 0; i < RAGGED; i++)
    add_norm(maker, "ragged", i, (judge_case){"", JUDGE_RAGGED, dtype, 3, ragged_lengths[i]}, 1, 0);
}

/* ---- Adam ------------------------------------------------------------------------------------ */

/* Gradients range from far below epsilon to far above it, and to `largest`. */
static const judge_case *add_step(judge_maker *maker, const char *group, int number,
                                  judge_case spec, double largest) {
  const judge_case *c = judge_add_case(maker, group, number, spec);
  for (int64_t i = 0; c && i < c->cols; i++) {
    const double size = largest * exp2(-24 * judge_uniform(maker));
    const double history = c->step > 1 ? size : 0;
    judge_store(&c->inputs[0], i, 0.05 * judge_gaussian(maker));
    judge_store(&c->inputs[1], i, i % 16 == 15 ? 0 : size * judge_gaussian(maker));
    judge_store(&c->inputs[2], i, history * 0.3 * judge_gaussian(maker));
    judge_store(&c->inputs[3], i, history * size * judge_uniform(maker));
  }
  return c;
}

void judge_make_adam_cases(judge_maker *maker, fp8d_dtype dtype) {
  static const int64_t steps[] = {1, 2, 7, 10, 1000};
  for (int i = 0; i < (int)(sizeof steps / sizeof *steps); i++)
    add_step(maker, "step", i,
             (judge_case){"", JUDGE_REGULAR, dtype, 1, REGULAR_LENGTH, steps[i], .is_plain = true},
             1);
  judge_case spec = {"", JUDGE_REGULAR, dtype, 1, REGULAR_LENGTH, 3, JUDGE_FINITE};
  add_step(maker, "huge", 0, spec, 0x1p14);
  spec.values = JUDGE_ALL;
  const judge_case *with_nan = add_step(maker, "nan", 0, spec, 1);
  if (with_nan) judge_store(&with_nan->inputs[1], REGULAR_LENGTH / 3, NAN);
  for (int i = 0; i < RAGGED; i++)
    add_step(maker, "ragged", i, (judge_case){"", JUDGE_RAGGED, dtype, 1, ragged_lengths[i], 3}, 1);
}
