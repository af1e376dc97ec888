#include "conformance/judge/shrink.h"

#include "conformance/judge/points.h"

/* These bound the calls of the subject, and the memory that they take. */
enum { MOST_TRIES = 300, MOST_ELEMENTS = 1 << 23 };

typedef struct shrinker {
  judge_case *c;
  const judge_question *question;
  const ref_rules *rules;
  const judge_subject *subject;
  fp8_arena *arena;
  int64_t tries, elements;
} shrinker;

static bool goes_on(const shrinker *s) {
  return s->tries < MOST_TRIES && s->elements < MOST_ELEMENTS;
}

/* Keeps the part if its answer is wrong too. In `zeroed`, its first input is set to zero. */
static fp8d_status try_part(shrinker *s, fp8_range rows, fp8_range cols, fp8_range zeroed,
                            bool *is_kept, fp8d_error *error) {
  judge_case part;
  s->tries++;
  s->elements += rows.count * cols.count;
  FP8_TRY(judge_case_crop(s->c, s->question, rows, cols, s->arena, &part, error));
  for (int64_t i = 0; i < zeroed.count; i++) judge_set_bits(part.inputs, zeroed.first + i, 0);
  FP8_TRY(judge_ask(s->subject, &part, s->question, s->arena, error));
  *is_kept =
      part.outcome == JUDGE_ANSWERED && judge_count_mismatches(&part, s->question, s->rules, NULL);
  if (*is_kept) *s->c = part;
  return FP8D_OK;
}

/* A dimension is cut between tiles, and within the limits. */
static int64_t unit_of(const shrinker *s, bool is_rows) {
  const judge_question *q = s->question;
  if (!is_rows)
    return fp8_max(fp8_max(q->scheme.tile.cols, q->col_multiple), 1 + fp8_is_fp4(q->scheme.format));
  if (q->operation == JUDGE_UPDATE) return s->c->rows;
  return judge_has_tiles(q) ? fp8_max(q->scheme.tile.rows, q->row_multiple) : 1;
}

/* Tries to drop a half of one dimension from either end, then a quarter, and so on. */
static fp8d_status crop(shrinker *s, bool is_rows, fp8d_error *error) {
  const int64_t unit = unit_of(s, is_rows);
  for (int64_t dropped = INT64_MAX; goes_on(s);) {
    const int64_t length = is_rows ? s->c->rows : s->c->cols;
    const int64_t units = fp8_ceil_div(length, unit);
    dropped = fp8_min(dropped, units / 2);
    if (dropped == 0) break;
    const fp8_range whole = {0, is_rows ? s->c->cols : s->c->rows};
    const fp8_range parts[] = {{0, (units - dropped) * unit},
                               {dropped * unit, length - dropped * unit}};
    bool is_kept = false;
    for (int i = 0; i < 2 && !is_kept; i++)
      FP8_TRY(try_part(s, is_rows ? parts[i] : whole, is_rows ? whole : parts[i], (fp8_range){0},
                       &is_kept, error));
    if (!is_kept) dropped /= 2;
  }
  return FP8D_OK;
}

static bool is_zero(const judge_tensor *tensor, fp8_range range) {
  for (int64_t i = 0; i < range.count; i++)
    if (judge_bits_at(tensor, range.first + i)) return false;
  return true;
}

static fp8d_status clear(shrinker *s, fp8d_error *error) {
  const int64_t count = fp8_tensor_elements(&s->c->inputs[0].tensor);
  for (int64_t size = count / 2; size > 0; size /= 2) {
    for (int64_t first = 0; first < count && goes_on(s); first += size) {
      const fp8_range zeroed = {first, fp8_min(size, count - first)};
      bool is_kept;
      if (!is_zero(s->c->inputs, zeroed))
        FP8_TRY(try_part(s, (fp8_range){0, s->c->rows}, (fp8_range){0, s->c->cols}, zeroed,
                         &is_kept, error));
    }
  }
  return FP8D_OK;
}

fp8d_status judge_shrink(judge_case *c, const judge_question *question, const ref_rules *rules,
                         const judge_subject *subject, fp8_arena *arena, fp8d_error *error) {
  if (subject->is_recorded || c->role == JUDGE_LARGE) return FP8D_OK;
  shrinker s = {c, question, rules, subject, arena};
  FP8_TRY(crop(&s, true, error));
  FP8_TRY(crop(&s, false, error));
  return clear(&s, error);
}
