/* Scales, and casts to and from FP8. */
#include <float.h>
#include <stdlib.h>

#include "conformance/reference/operands.h"
#include "core/error.h"

static float divide_capped(float maximum, float amax) {
  const float scale = maximum / amax;
  return isinf(scale) ? FLT_MAX : scale;
}

static float plain_scale(const fp8d_op *op, float maximum, float amax) {
  if (amax < op->epsilon) amax = op->epsilon;
  if (amax == 0 || !isfinite(amax)) return 1;
  const float scale = divide_capped(maximum, amax);
  return op->options & FP8D_POW2 ? ref_float(ref_bits(scale) >> 23 << 23) : scale;
}

static float scale_from_amax(const fp8d_op *op, bool mx, float maximum, float amax) {
  return mx ? ref_mx_scale(maximum, amax, op->options & FP8D_MX_FLOOR)
            : plain_scale(op, maximum, amax);
}

void ref_store_inverse(ref_view scale_inv, int64_t index, float scale) {
  if (scale_inv.dtype == FP8D_E8M0)
    *(uint8_t *)ref_view_at(scale_inv, index) = isnan(scale) ? 0xFF : 127 - ilogbf(scale);
  else
    ref_view_set(scale_inv, index, 1 / scale);
}

void ref_compute_scale(const fp8d_op *op, size_t i) {
  if (op->global_amax.count) {
    ref_compute_nv_scales(op, i);
    return;
  }
  const ref_view x = ref_view_of(op->x, i), scale_out = ref_view_like(op->scale_out, i, x),
                 scale_inv = ref_view_like(op->scale_inv, i, x);
  for (int64_t at = x.first; at < x.end; at++) {
    float scale = ref_view_get(x, at);
    if (!(op->options & FP8D_FROM_SCALE)) {
      const float largest = op->format == FP8D_E2M1 ? 6 : 0;
      const float maximum = op->maximum ?: largest ?: ref_format_of(op->format)->max;
      scale = scale_from_amax(op, scale_inv.dtype == FP8D_E8M0, maximum, scale);
    }
    ref_view_set(scale_out, at, scale);
    ref_store_inverse(scale_inv, at, scale);
  }
}

void ref_update_scales(const fp8d_op *op) {
  const ref_view history = ref_view_of(op->x, 0), scale = ref_view_of(op->scale, 0),
                 maxima = ref_view_of(op->maxima, 0);
  const int64_t length = history.tensor->shape[0], slots = history.tensor->shape[1];
  for (int64_t slot = 0; slot < slots; slot++) {
    const float newest = ref_view_get(history, slot);
    if (newest == 0) continue;
    float amax = newest;
    for (int64_t row = 1; row < length; row++) {
      const int64_t at = row * slots + slot;
      const float held = ref_view_get(history, at);
      if (held > amax && !(op->options & FP8D_MOST_RECENT)) amax = held;
      ref_view_set(history, at, row + 1 < length ? ref_view_get(history, at + slots) : newest);
    }
    ref_view_set(history, slot, 0);
    const float maximum =
        maxima.tensor ? ref_view_get(maxima, slot) : ref_format_of(op->format)->max;
    if (isfinite(amax))
      ref_view_set(scale, slot, divide_capped((float)ldexp(maximum, -op->margin), amax));
  }
}

static float larger_magnitude(float amax, float value, uint32_t options) {
  if (options & FP8D_NAN_IS_INF && isnan(value)) return INFINITY;
  if (options & FP8D_FINITE && isinf(value)) return amax;
  return fabsf(value) > amax ? fabsf(value) : amax;
}

void ref_amax(const fp8d_op *op, size_t i) {
  const ref_view x = ref_view_of(op->x, i), out = ref_view_tiled(op->amax, i, op->tile);
  const ref_tiling tiling = ref_tiling_of(x.tensor, op->tile);
  bool finite = true;
  REF_EACH_SPAN(span, &tiling, x) {
    float amax = ref_view_get(out, span.tile);
    for (int64_t at = span.first; at < span.end; at++) {
      const float value = ref_view_get(x, at);
      amax = larger_magnitude(amax, value, op->options);
      if (!isfinite(value)) finite = false;
    }
    ref_view_set(out, span.tile, amax);
  }
  if (!finite) ref_raise_flag(op);
}

static void dequantize(ref_view x, ref_view scale_inv, fp8d_tile tile, ref_view out) {
  const ref_tiling tiling = ref_tiling_of(x.tensor, tile);
  REF_EACH_SPAN(span, &tiling, x) {
    const float factor = ref_view_get(scale_inv, span.tile);
    for (int64_t at = span.first; at < span.end; at++)
      ref_view_set(out, at, ref_view_get(x, at) * factor);
  }
}

void ref_dequantize(const fp8d_op *op, size_t i) {
  const ref_view x = ref_view_of(op->x, i);
  if (x.dtype == FP8D_E2M1)
    ref_dequantize_fp4(op, i);
  else
    dequantize(x, ref_view_tiled(op->scale_inv, i, op->tile), op->tile,
               ref_view_like(op->out, i, x));
}

void ref_reconcile(ref_view x, ref_view scale_inv, fp8d_tile tile, ref_view weight, ref_view out) {
  const ref_tiling tiling = ref_tiling_of(x.tensor, tile);
  REF_EACH_SPAN(span, &tiling, x) {
    const float factor = scale_inv.tensor ? ref_view_get(scale_inv, span.tile) : 1;
    for (int64_t at = span.first; at < span.end; at++) {
      char rounded[sizeof(float)];
      ref_write_float(weight.dtype, rounded, ref_view_get(x, at) * factor);
      const float held = ref_view_get(weight, at);
      if (ref_read_float(weight.dtype, rounded) != held) ref_view_set(out, at, held);
    }
  }
}

/* One tensor on its way to FP8. */
typedef struct cast {
  const fp8d_op *op;
  size_t index;
  ref_view x, out;
  ref_tiling tiling;
  const ref_format *format;
  struct tile {
    float amax, scale;
    bool touched;
  } * tiles;
} cast;

static void measure_tiles(const cast *c, bool mx) {
  const ref_view x = c->x;
  float whole = 0;
  bool finite = true;
  REF_EACH_SPAN(span, &c->tiling, x) {
    struct tile *tile = &c->tiles[span.tile];
    for (int64_t at = span.first; at < span.end; at++) {
      const float value = ref_view_get(x, at);
      tile->amax = larger_magnitude(tile->amax, value, mx ? FP8D_NAN_IS_INF : FP8D_FINITE);
      whole = larger_magnitude(whole, value, c->op->options & FP8D_FINITE);
      if (!isfinite(value)) finite = false;
    }
  }
  ref_raise(c->op->amax, c->index, whole);
  if (!finite) ref_raise_flag(c->op);
}

static void choose_scales(const cast *c) {
  const fp8d_op *op = c->op;
  const ref_view given = ref_view_tiled(op->scale, c->index, op->tile),
                 scale_out = ref_view_tiled(op->scale_out, c->index, op->tile),
                 scale_inv = ref_view_tiled(op->scale_inv, c->index, op->tile),
                 transposed = ref_view_tiled(op->transposed_scale_inv, c->index, op->tile);
  const bool mx = scale_inv.dtype == FP8D_E8M0;
  if (!given.tensor || op->amax.count || op->flag.count) measure_tiles(c, mx);
  REF_EACH_SPAN(span, &c->tiling, c->x) c->tiles[span.tile].touched = true;
  const int64_t down = c->tiling.down, across = c->tiling.across;
  for (int64_t t = 0; t < c->tiling.tiles; t++) {
    struct tile *tile = &c->tiles[t];
    if (c->x.tensor->is_shard && !tile->touched) continue;
    tile->scale =
        given.tensor ? ref_view_get(given, t) : scale_from_amax(op, mx, c->format->max, tile->amax);
    ref_view_set(scale_out, t, tile->scale);
    ref_store_inverse(scale_inv, t, tile->scale);
    ref_store_inverse(transposed,
                      (t / across / down * across + t % across) * down + t / across % down,
                      tile->scale);
  }
}

static void encode_elements(const cast *c) {
  const ref_view x = c->x;
  const ref_format *format = c->format;
  const bool saturate = !(c->op->options & FP8D_NO_SATURATE);
  const bool keep_inf = !c->op->scale.count || c->op->options & FP8D_KEEP_INF;
  REF_EACH_SPAN(span, &c->tiling, x) {
    const float scale = c->tiles[span.tile].scale;
    uint8_t *code = (uint8_t *)ref_view_at(c->out, span.first);
    for (int64_t at = span.first; at < span.end; at++) {
      const float value = ref_view_get(x, at);
      float scaled = value * scale;
      if (c->op->seed.count)
        scaled = ref_round_to_format(scaled, ref_noise(c->op, c->index, 0, at), format);
      *code++ = ref_encode(format, scaled, saturate && !(keep_inf && isinf(value)));
    }
  }
}

static void add_losses(const cast *c, fp8d_stats *stats) {
  REF_EACH_SPAN(span, &c->tiling, c->x) {
    const float scale = c->tiles[span.tile].scale, scale_inv = 1 / scale;
    for (int64_t at = span.first; at < span.end; at++) {
      const float value = ref_view_get(c->x, at), decoded = ref_view_get(c->out, at);
      const float back = decoded * scale_inv, error = value - back;
      if (!isfinite(value) || !isfinite(back)) {
        stats->nonfinite++;
        continue;
      }
      stats->sum_squares += (double)value * value;
      stats->error_squares += (double)error * error;
      if (fabsf(error) > stats->max_error) stats->max_error = fabsf(error);
      stats->clipped += ref_overflows(c->format, value * scale);
      stats->flushed += value != 0 && decoded == 0;
    }
  }
}

static void store_stats(const fp8d_op *op, size_t i, fp8d_stats stats, const ref_sum_judge *judge) {
  const ref_view out = ref_view_of(op->stats, 0);
  const int64_t first = out.first + (int64_t)(i * sizeof(fp8d_stats) / sizeof(double));
  fp8d_stats held = {0};
  if (op->options & FP8D_ACCUMULATE) memcpy(&held, ref_view_at(out, first), sizeof held);
  stats =
      (fp8d_stats){held.sum_squares + stats.sum_squares,  held.error_squares + stats.error_squares,
                   fmax(held.max_error, stats.max_error), held.clipped + stats.clipped,
                   held.flushed + stats.flushed,          held.nonfinite + stats.nonfinite};
  memcpy(ref_view_at(out, first), &stats, sizeof stats);
  ref_store_sum(judge, out, first, stats.sum_squares, stats.sum_squares);
  ref_store_sum(judge, out, first + 1, stats.error_squares, stats.error_squares);
}

static fp8d_status quantize_fp8(const fp8d_op *op, size_t i, ref_view x, fp8d_stats *stats,
                                fp8d_error *error) {
  cast c = {op, i, x, ref_view_like(op->out, i, x), ref_tiling_of(x.tensor, op->tile)};
  c.format = ref_format_of(c.out.dtype);
  c.tiles = calloc((size_t)c.tiling.tiles + 1, sizeof *c.tiles);
  if (!c.tiles) return fp8_fail_memory(error);
  choose_scales(&c);
  encode_elements(&c);
  if (op->stats.count) add_losses(&c, stats);
  const ref_tiling matrix = ref_tiling_of(x.tensor, (fp8d_tile){1, 1});
  ref_transpose(c.out, ref_view_of(op->transposed, i), matrix.rows, matrix.cols);
  free(c.tiles);
  return FP8D_OK;
}

static fp8d_status quantize(const fp8d_op *op, size_t i, ref_view x, const ref_sum_judge *judge,
                            fp8d_error *error) {
  fp8d_stats stats = {0};
  FP8_TRY(op->out.tensors[i].dtype == FP8D_E2M1 ? ref_quantize_fp4(op, i, x, &stats, error)
                                                : quantize_fp8(op, i, x, &stats, error));
  if (op->stats.count) store_stats(op, i, stats, judge);
  return FP8D_OK;
}

fp8d_status ref_quantize(const fp8d_op *op, size_t i, const ref_sum_judge *judge,
                         fp8d_error *error) {
  const ref_view x = ref_view_of(op->x, i);
  if (op->kind != FP8D_OP_CONVERT) return quantize(op, i, x, judge, error);
  ref_view wide = {x.tensor, FP8D_F32, NULL, sizeof(float), x.first, x.end};
  wide.data = calloc((size_t)(x.end - x.first) + 1, (size_t)wide.size);
  if (!wide.data) return fp8_fail_memory(error);
  dequantize(x, ref_view_tiled(op->unscale, i, op->x_tile), op->x_tile, wide);
  const fp8d_status status = quantize(op, i, wide, judge, error);
  free(wide.data);
  return status;
}
