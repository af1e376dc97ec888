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
  const fp8_view x = fp8_view_of(op->x, i);
  const float unscale = (float)fp8_ref_scalar(op->unscale, 0, 1);
  sum result = {0};
  for (int64_t at = x.first; at < x.end; at++) {
    const float value = fp8_view_get(x, at) * unscale;
    const double term = squares ? (double)value * value : value;
    add(&result, (sum){term, fabs(term), 1});
  }
  /* Finite f32 terms cannot overflow an f64. */
  if (!isfinite(result.magnitude)) fp8_ref_raise_flag(op);
  return result;
}

static void store_finished(const fp8_sum_judge *judge, fp8_view to, int64_t index, sum of,
                           bool root) {
  if (root)
    fp8_ref_store_sum(judge, to, index, sqrt(of.value), sqrt(of.value));
  else
    fp8_ref_store_sum(judge, to, index, of.value / of.count, of.magnitude / of.count);
}

static void store_total(const fp8d_op *op, const fp8_sum_judge *judge, sum total, bool root) {
  store_finished(judge, fp8_view_scalar(op->total, 0), 0, total, root);
  fp8_ref_store_sum(judge, fp8_view_scalar(op->sum, 0), 0, total.value, total.magnitude);
  if (root && !isfinite((float)sqrt(total.value))) fp8_ref_raise_flag(op);
}

void fp8_ref_norm_or_mean(const fp8d_op *op, const fp8_sum_judge *judge) {
  const bool norm = op->kind == FP8D_OP_L2NORM;
  sum total = {0};
  for (size_t i = 0; i < op->x.count; i++) {
    const sum part = sum_tensor(op, i, norm);
    store_finished(judge, fp8_view_scalar(op->each, i), 0, part, norm);
    add(&total, part);
  }
  store_total(op, judge, total, norm);
}

void fp8_ref_sum(const fp8d_op *op, size_t i, const fp8_sum_judge *judge) {
  const double held = fp8_ref_scalar(op->each, i, 0);
  const sum part = sum_tensor(op, i, op->options & FP8D_SQUARES);
  fp8_ref_store_sum(judge, fp8_view_scalar(op->each, i), 0, held + part.value,
                    fabs(held) + part.magnitude);
}

void fp8_ref_finish_sums(const fp8d_op *op, const fp8_sum_judge *judge) {
  const fp8_view x = fp8_view_of(op->x, 0), counts = fp8_view_like(op->counts, 0, x),
                 each = fp8_view_like(op->each, 0, x);
  sum total = {0};
  for (int64_t at = x.first; at < x.end; at++) {
    sum part = {fp8_ref_read(FP8D_F64, fp8_view_at(x, at))};
    part.magnitude = fabs(part.value);
    if (counts.tensor) part.count = fp8_ref_read(FP8D_I64, fp8_view_at(counts, at));
    store_finished(judge, each, at, part, !counts.tensor);
    add(&total, part);
  }
  store_total(op, judge, total, !counts.tensor);
}
