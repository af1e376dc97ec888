/* Norms, means and their parts. */
#include "conformance/reference/operands.h"

typedef struct sum {
  double value, magnitude, count;
} sum;

static void add(sum *to, sum part) {
  to->value += part.value;
  to->magnitude += part.magnitude;
  to->count += part.count;
}

static sum sum_tensor(const fp8d_op *op, size_t i, bool squares) {
  const ref_view x = ref_view_of(op->x, i);
  const float unscale = (float)ref_scalar(op->unscale, 0, 1);
  sum result = {0};
  for (int64_t at = x.first; at < x.end; at++) {
    const float value = ref_view_get(x, at) * unscale;
    const double term = squares ? (double)value * value : value;
    add(&result, (sum){term, fabs(term), 1});
  }
  /* Finite f32 terms cannot overflow an f64. */
  if (!isfinite(result.magnitude)) ref_raise_flag(op);
  return result;
}

static void store_finished(const ref_sum_judge *judge, ref_view to, int64_t index, sum of,
                           bool root) {
  if (root)
    ref_store_sum(judge, to, index, sqrt(of.value), sqrt(of.value));
  else
    ref_store_sum(judge, to, index, of.value / of.count, of.magnitude / of.count);
}

static void store_total(const fp8d_op *op, const ref_sum_judge *judge, sum total, bool root) {
  store_finished(judge, ref_view_scalar(op->total, 0), 0, total, root);
  ref_store_sum(judge, ref_view_scalar(op->sum, 0), 0, total.value, total.magnitude);
  if (root && !isfinite((float)sqrt(total.value))) ref_raise_flag(op);
}

void ref_norm_or_mean(const fp8d_op *op, const ref_sum_judge *judge) {
  const bool norm = op->kind == FP8D_OP_L2NORM;
  sum total = {0};
  for (size_t i = 0; i < op->x.count; i++) {
    const sum part = sum_tensor(op, i, norm);
    store_finished(judge, ref_view_scalar(op->each, i), 0, part, norm);
    add(&total, part);
  }
  store_total(op, judge, total, norm);
}

void ref_sum(const fp8d_op *op, size_t i, const ref_sum_judge *judge) {
  const double held = ref_scalar(op->each, i, 0);
  const sum part = sum_tensor(op, i, op->options & FP8D_SQUARES);
  ref_store_sum(judge, ref_view_scalar(op->each, i), 0, held + part.value,
                fabs(held) + part.magnitude);
}

void ref_finish_sums(const fp8d_op *op, const ref_sum_judge *judge) {
  const ref_view x = ref_view_of(op->x, 0), counts = ref_view_like(op->counts, 0, x),
                 each = ref_view_like(op->each, 0, x);
  sum total = {0};
  for (int64_t at = x.first; at < x.end; at++) {
    sum part = {ref_read(FP8D_F64, ref_view_at(x, at))};
    part.magnitude = fabs(part.value);
    if (counts.tensor) part.count = ref_read(FP8D_I64, ref_view_at(counts, at));
    store_finished(judge, each, at, part, !counts.tensor);
    add(&total, part);
  }
  store_total(op, judge, total, !counts.tensor);
}
