/* The element-wise operations, and the choice among all. */
#include "conformance/reference/operands.h"
#include "core/error.h"

static void multiply(const fp8d_op *op, ref_view x, float factor, ref_view out) {
  bool finite = true;
  for (int64_t at = x.first; at < x.end; at++) {
    const float value = ref_view_get(x, at);
    if (!isfinite(value)) finite = false;
    ref_view_set(out, at, value * factor);
  }
  if (!finite) ref_raise_flag(op);
}

static void advance(char *address) {
  uint64_t count;
  memcpy(&count, address, sizeof count);
  count++;
  memcpy(address, &count, sizeof count);
}

static fp8d_status adam(const fp8d_op *op, size_t i, fp8d_error *error) {
  const ref_view weights = ref_view_of(op->x, i), out = ref_view_like(op->out, i, weights);
  if (op->options & FP8D_RECONCILE && out.tensor && !ref_is_fp8(out.dtype))
    ref_reconcile(weights, (ref_view){0}, op->tile, out, weights);
  ref_adam_step(op, i);
  if (!(op->options & FP8D_KEEP_STEP)) advance(ref_view_at(ref_view_scalar(op->step, i), 0));
  if (ref_is_fp8(out.dtype)) return ref_quantize(op, i, NULL, error);
  float amax = 0;
  for (int64_t at = weights.first; at < weights.end; at++) {
    const float weight = ref_view_get(weights, at);
    if (fabsf(weight) > amax && !(op->options & FP8D_FINITE && isinf(weight))) amax = fabsf(weight);
    ref_view_set(out, at, weight);
  }
  ref_raise(op->amax, i, amax);
  return FP8D_OK;
}

static size_t bytes_of(ref_view view) {
  return (size_t)(view.end - view.first) * fp8d_dtype_bits(view.dtype) / 8;
}

static void clear(ref_view view) {
  if (view.end > view.first) memset(view.data, 0, bytes_of(view));
}

static fp8d_status run_tensor(const fp8d_op *op, size_t i, const ref_sum_judge *judge,
                              fp8d_error *error) {
  const ref_view x = ref_view_of(op->x, i), out = ref_view_like(op->out, i, x);
  const ref_tiling matrix = ref_tiling_of(x.tensor, (fp8d_tile){1, 1});
  switch (op->kind) {
  case FP8D_OP_QUANTIZE:
  case FP8D_OP_CONVERT: return ref_quantize(op, i, judge, error);
  case FP8D_OP_ADAM: return adam(op, i, error);
  case FP8D_OP_DEQUANTIZE: ref_dequantize(op, i); break;
  case FP8D_OP_RECONCILE:
    ref_reconcile(x, ref_view_tiled(op->scale_inv, i, op->tile), op->tile,
                  ref_view_like(op->weight, i, x), out);
    break;
  case FP8D_OP_SGD: ref_sgd(op, i); break;
  case FP8D_OP_SWIZZLE:
  case FP8D_OP_UNSWIZZLE: ref_swizzle(op, i); break;
  case FP8D_OP_AMAX: ref_amax(op, i); break;
  case FP8D_OP_SCALE: multiply(op, x, (float)ref_scalar(op->scale, i, op->factor), out); break;
  case FP8D_OP_CLIP: multiply(op, x, ref_clip_factor(op), x); break;
  case FP8D_OP_COMPUTE_SCALE: ref_compute_scale(op, i); break;
  case FP8D_OP_SUM: ref_sum(op, i, judge); break;
  case FP8D_OP_FINISH_SUMS: ref_finish_sums(op, judge); break;
  case FP8D_OP_UPDATE_SCALES: ref_update_scales(op); break;
  case FP8D_OP_ZERO: clear(x); break;
  case FP8D_OP_TRANSPOSE:
    ref_transpose(x, ref_view_of(op->transposed, i), matrix.rows, matrix.cols);
    break;
  case FP8D_OP_COPY:
    if (x.end > x.first) memcpy(out.data, x.data, bytes_of(x));
    break;
  case FP8D_OP_ADVANCE:
    for (int64_t at = x.first; at < x.end; at++) advance(ref_view_at(x, at));
    break;
  default: break;
  }
  return FP8D_OK;
}

fp8d_status ref_run(const fp8d_op *op, const ref_sum_judge *judge, fp8d_error *error) {
  if (op->kind < FP8D_OP_QUANTIZE || op->kind > FP8D_OP_UNSWIZZLE || op->recipe)
    return fp8_fail(error, FP8D_UNSUPPORTED, "the reference holds no resident tensors or recipes");
  ref_prepare();
  if (ref_scalar(op->skip, 0, 0) != 0) return FP8D_OK;
  if (op->options & FP8D_SWIZZLE) return ref_run_swizzled(ref_run, op, judge, error);
  if (op->kind == FP8D_OP_L2NORM || op->kind == FP8D_OP_MEAN) {
    ref_norm_or_mean(op, judge);
    return FP8D_OK;
  }
  if (op->kind == FP8D_OP_AMAX && !(op->options & FP8D_ACCUMULATE))
    for (size_t i = 0; i < op->amax.count; i++) clear(ref_view_of(op->amax, i));
  for (size_t i = 0; i < op->x.count; i++) FP8_TRY(run_tensor(op, i, judge, error));
  return FP8D_OK;
}
