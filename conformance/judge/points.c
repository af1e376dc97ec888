#include "conformance/judge/points.h"

typedef struct walk {
  const judge_case *c;
  const judge_question *question;
  ref_variant variant;
  judge_visitor *visit;
  void *context;
} walk;

static bool is_same(double a, double b) {
  return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

/* Each returns what the visitor does. */
static bool visit_exact(const walk *w, judge_point point) {
  point.matches |= is_same(point.got, point.wanted);
  return w->visit(w->context, &point);
}

static bool visit_scale(const walk *w, int output, int64_t index, float wanted) {
  const float got = judge_value_at(&w->c->outputs[output], index);
  return visit_exact(w, (judge_point){output, true, index, 1, got, wanted});
}

static bool visit_result(const walk *w, int output, int64_t index, double input,
                         ref_bounded wanted) {
  const double got = judge_value_at(&w->c->outputs[output], index);
  const bool is_near = isfinite(wanted.value) && fabs(got - wanted.value) <= wanted.bound;
  return visit_exact(w, (judge_point){output, false, index, 1, got, wanted.value, is_near, input,
                                      got, wanted.value, fabs(wanted.value), wanted.value});
}

/* ---- Tiles ----------------------------------------------------------------------------------- */

typedef struct witnesses {
  const judge_witness *first, *end;
} witnesses;

static int64_t tiles_of(const walk *w) {
  const fp8_grid grid = judge_grid_of(w->c, w->question->scheme.tile);
  return fp8_ceil_div(w->c->rows, grid.tile_rows) * grid.tiles_across;
}

static witnesses witnesses_of(const judge_case *c, int64_t first_tile, int64_t last_tile) {
  return (witnesses){c->witnesses + (first_tile ? c->tile_ends[first_tile - 1] : 0),
                     c->witnesses + c->tile_ends[last_tile]};
}

/* Where the implementation keeps the code of an element. */
static int64_t place_of_code(const walk *w, int64_t index) {
  return index ^ (fp8_is_fp4(w->variant.format) && w->variant.rules->has[REF_SWAPS_HALVES]);
}

static ref_extremes extremes_of(const walk *w, witnesses all) {
  ref_extremes found = {0};
  for (const judge_witness *each = all.first; each < all.end; each++)
    ref_extremes_add(&found,
                     ref_read_input(&w->variant, judge_value_at(w->c->inputs, each->index)));
  return found;
}

static ref_scale scale_of(const walk *w, int64_t tile, ref_extremes of, ref_scale global) {
  const ref_variant *v = &w->variant;
  if (v->scope == REF_IN_PLAIN) return ref_plain_scale(v, of);
  if (v->scope == REF_IN_MX) return ref_mx_tile_scale(v, of);
  if (v->scope == REF_IN_NV) return ref_nv_tile_scale(v, of, global);
  return ref_given_scale(v, w->question->has_scales ? judge_value_at(&w->c->inputs[1], tile) : 1);
}

static bool walk_cast_tile(const walk *w, int64_t tile, ref_scale global, double got_global) {
  const judge_case *c = w->c;
  const witnesses all = witnesses_of(c, tile, tile);
  const ref_extremes extremes = extremes_of(w, all);
  const ref_scale scale = scale_of(w, tile, extremes, global);
  const bool derives = c->output_count > 1;
  if (derives && !visit_scale(w, 1, tile, scale.stored)) return false;
  const double inverse = (double)scale.stored * global.stored;
  const double got_inverse = derives ? judge_value_at(&c->outputs[1], tile) * got_global : inverse;
  /* Then every code stands for the same. */
  const bool is_free = is_same(inverse, got_inverse) &&
                       (isnan(inverse) || (inverse == 0 && fp8_is_fp4(w->variant.format)));
  for (const judge_witness *each = all.first; each < all.end; each++) {
    const float x = judge_value_at(c->inputs, each->index);
    const ref_code code = ref_cast(&w->variant, ref_read_input(&w->variant, x), scale);
    const float got = judge_value_at(c->outputs, place_of_code(w, each->index));
    /* e2m1 has no code for the NaN that a spoiled scale makes. */
    const bool is_undefined = derives && fp8_is_fp4(w->variant.format) && isnan(code.scaled);
    if (!visit_exact(w, (judge_point){0, false, each->index, each->count, got, code.value,
                                      is_free || is_undefined, x, got * got_inverse,
                                      code.value * inverse, extremes.finite_amax, code.scaled,
                                      code.is_clipped}))
      return false;
  }
  return true;
}

static bool walk_cast(const walk *w) {
  const int64_t tiles = tiles_of(w);
  ref_scale global = {1, false, 1};
  double got_global = 1;
  if (w->variant.scope == REF_IN_NV) {
    global = ref_plain_scale(&w->variant, extremes_of(w, witnesses_of(w->c, 0, tiles - 1)));
    got_global = judge_value_at(&w->c->outputs[2], 0);
    if (!visit_scale(w, 2, 0, global.stored)) return false;
  }
  for (int64_t tile = 0; tile < tiles; tile++)
    if (!walk_cast_tile(w, tile, global, got_global)) return false;
  return true;
}

static bool walk_dequantize(const walk *w) {
  const judge_case *c = w->c;
  const fp8d_dtype format = w->variant.format;
  const float global = c->input_count > 2 ? judge_value_at(&c->inputs[2], 0) : 1;
  const bool is_mx = fp8_scheme_is_mx(&w->question->scheme);
  const int64_t tiles = tiles_of(w);
  for (int64_t tile = 0; tile < tiles; tile++) {
    const float scale_inv = c->input_count > 1 ? judge_value_at(&c->inputs[1], tile) : 1;
    const double inverse = (double)scale_inv * global;
    const double size = ref_code_value(format, ref_last_code(format)) * inverse;
    const witnesses all = witnesses_of(c, tile, tile);
    for (const judge_witness *each = all.first; each < all.end; each++) {
      const int code = (int)judge_bits_at(c->inputs, place_of_code(w, each->index));
      const float wanted = ref_restore(&w->variant, code, scale_inv, is_mx, global);
      const float got = judge_value_at(c->outputs, each->index);
      const float value = judge_value_at(c->inputs, each->index);
      if (!visit_exact(w, (judge_point){0, false, each->index, each->count, got, wanted, false,
                                        value * inverse, got, wanted, size, value}))
        return false;
    }
  }
  return true;
}

/* ---- The other operations -------------------------------------------------------------------- */

static bool walk_update(const walk *w) {
  const judge_case *c = w->c;
  const int length = (int)c->rows;
  for (int64_t slot = 0; slot < c->cols; slot++) {
    float history[JUDGE_LONGEST_HISTORY];
    for (int row = 0; row < length; row++)
      history[row] = judge_value_at(c->inputs, row * c->cols + slot);
    const float old_scale = judge_value_at(&c->inputs[1], slot);
    float scale = old_scale;
    ref_update_slot(&w->variant, history, length, &scale);
    if (!visit_result(w, 1, slot, old_scale, (ref_bounded){scale})) return false;
    for (int row = 0; row < length && !c->outputs[0].is_absent; row++)
      if (!visit_result(w, 0, row * c->cols + slot, history[row], (ref_bounded){history[row]}))
        return false;
  }
  return true;
}

static bool walk_norm(const walk *w) {
  const judge_case *c = w->c;
  const ref_variant ours = {&ref_our_rules, REF_IN_NORM, .dtype = c->dtype};
  const char *data = c->inputs[0].tensor.data;
  return visit_result(w, 0, 0, ref_variant_norm(&ours, data, c->rows, c->cols).value,
                      ref_variant_norm(&w->variant, data, c->rows, c->cols));
}

static bool walk_adam(const walk *w) {
  const judge_tensor *in = w->c->inputs;
  const ref_adam_step step = judge_adam_step(w->c);
  for (int64_t i = 0; i < w->c->cols; i++) {
    const double old[] = {judge_value_at(&in[0], i), judge_value_at(&in[2], i),
                          judge_value_at(&in[3], i)};
    ref_bounded results[3];
    ref_variant_adam(&w->variant, &step, old[0], judge_value_at(&in[1], i), old[1], old[2],
                     results);
    for (int output = 0; output < 3; output++)
      if (!visit_result(w, output, i, old[output], results[output])) return false;
  }
  return true;
}

bool judge_walk(const judge_case *c, const judge_question *question, const ref_rules *rules,
                judge_visitor *visit, void *context) {
  static bool (*const walks[])(const walk *) = {walk_cast,   walk_cast, walk_dequantize,
                                                walk_update, walk_norm, walk_adam};
  const walk w = {c,
                  question,
                  {rules, judge_scope(question), question->scheme.format, c->dtype},
                  visit,
                  context};
  return walks[question->operation](&w);
}

typedef struct tally {
  int64_t mismatches;
  judge_point *first;
} tally;

static bool count_mismatch(void *context, const judge_point *point) {
  tally *so_far = context;
  if (point->matches) return true;
  if (so_far->first && !so_far->mismatches) *so_far->first = *point;
  so_far->mismatches += point->count;
  return true;
}

int64_t judge_count_mismatches(const judge_case *c, const judge_question *question,
                               const ref_rules *rules, judge_point *first) {
  tally all = {0, first};
  judge_walk(c, question, rules, count_mismatch, &all);
  return all.mismatches;
}
