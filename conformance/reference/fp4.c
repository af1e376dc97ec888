/* e2m1: its casts, its mx and nv scales, and their search. */
#include <float.h>
#include <stdlib.h>

#include "conformance/reference/operands.h"
#include "core/error.h"

static const float magnitudes[8] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};

static int encode(float value) {
  if (isnan(value)) return 0;
  int code = 0;
  for (; code < 7; code++) {
    const float midpoint = (magnitudes[code] + magnitudes[code + 1]) / 2;
    if (fabsf(value) < midpoint || (fabsf(value) == midpoint && code % 2 == 0)) break;
  }
  return signbit(value) ? code + 8 : code;
}

static float decode(int code) { return code < 8 ? magnitudes[code] : -magnitudes[code - 8]; }

static int code_at(ref_view codes, int64_t at) {
  return (uint8_t)codes.data[(at - codes.first) / 2] >> at % 2 * 4 & 15;
}

static void set_code(ref_view codes, int64_t at, int code) {
  const int other = code_at(codes, at ^ 1);
  codes.data[(at - codes.first) / 2] = (char)(at % 2 ? code << 4 | other : other << 4 | code);
}

void ref_dequantize_fp4(const fp8d_op *op, size_t i) {
  const ref_view x = ref_view_of(op->x, i), out = ref_view_like(op->out, i, x);
  const ref_view scale_inv = ref_view_tiled(op->scale_inv, i, op->tile);
  const ref_tiling tiling = ref_tiling_of(x.tensor, op->tile);
  const float global = (float)ref_scalar(op->global_scale_inv, i, 1);
  REF_EACH_SPAN(span, &tiling, x) {
    const float factor = ref_view_get(scale_inv, span.tile) * global;
    for (int64_t at = span.first; at < span.end; at++)
      ref_view_set(out, at, decode(code_at(x, at)) * factor);
  }
}

/* The scale of a whole nv tensor, whose inverse it also stores. */
static float settle_global_scale(const fp8d_op *op, size_t i, float own_amax) {
  const float amax = (float)ref_scalar(op->global_amax, i, own_amax);
  const float maximum = op->options & FP8D_SEARCH ? 6 * 256 : 6 * 448;
  const float scale = amax > 0 && isfinite(amax) ? fminf(maximum / amax, FLT_MAX) : 1;
  ref_view_set(ref_view_scalar(op->global_scale_inv, i), 0, 1 / scale);
  return scale;
}

/* What a tile's byte stands for. */
typedef struct tile_scale {
  int byte;
  float scale, inverse;
} tile_scale;

static tile_scale nv_scale(int byte, float global) {
  const float inverse = ref_format_of(FP8D_E4M3FN)->values[byte] * (1 / global);
  const float scale = 1 / inverse;
  return (tile_scale){byte, isinf(scale) ? FLT_MAX : scale, inverse};
}

static tile_scale mx_scale(int byte) {
  return (tile_scale){byte, 1 / ref_ref.e8m0[byte], ref_ref.e8m0[byte]};
}

static tile_scale plain_nv_scale(float amax, float global) {
  const float scaled = isfinite(amax) ? fabsf(amax) * (global * (1.0F / 6)) : NAN;
  return nv_scale(ref_encode(ref_format_of(FP8D_E4M3FN), scaled, true), global);
}

void ref_compute_nv_scales(const fp8d_op *op, size_t i) {
  const ref_view x = ref_view_of(op->x, i), scale_inv = ref_view_like(op->scale_inv, i, x);
  const float global = settle_global_scale(op, i, 0);
  for (int64_t at = x.first; at < x.end; at++) {
    const tile_scale found = plain_nv_scale(ref_view_get(x, at), global);
    ref_view_set(ref_view_like(op->scale_out, i, x), at, found.scale);
    *(uint8_t *)ref_view_at(scale_inv, at) = (uint8_t)found.byte;
  }
}

/* One tensor on its way to e2m1. */
typedef struct cast {
  const fp8d_op *op;
  size_t index;
  ref_view x, out;
  ref_tiling tiling;
  bool is_nv;
  float global;
  float *amaxes; /* by tile, with NaN as Inf */
} cast;

static void measure(cast *c) {
  float amax = 0, finite_amax = 0;
  REF_EACH_SPAN(span, &c->tiling, c->x) {
    for (int64_t at = span.first; at < span.end; at++) {
      const float magnitude = fabsf(ref_view_get(c->x, at));
      if (magnitude > amax) amax = magnitude;
      if (magnitude > finite_amax && isfinite(magnitude)) finite_amax = magnitude;
      if (magnitude > c->amaxes[span.tile]) c->amaxes[span.tile] = magnitude;
      if (isnan(magnitude)) c->amaxes[span.tile] = INFINITY;
      if (!isfinite(magnitude)) ref_raise_flag(c->op);
    }
  }
  ref_raise(c->op->amax, c->index, amax);
  if (c->is_nv) c->global = settle_global_scale(c->op, c->index, finite_amax);
}

/* Of a tile that is one span. Each 16 elements are summed by themselves. */
static float search_error(const cast *c, ref_span tile, float scale, float unit) {
  float sums[2] = {0, 0};
  for (int64_t at = tile.first; at < tile.end; at++) {
    const float scaled = ref_view_get(c->x, at) * scale;
    const float residue = scaled - decode(encode(scaled));
    sums[(at - tile.first) / 16] += residue * residue;
  }
  return (sums[0] + sums[1]) * (unit * unit);
}

static tile_scale search(const cast *c, ref_span tile, int plain) {
  const int highest = c->is_nv ? plain + 6 : plain, lowest = c->is_nv ? plain - 2 : plain - 1;
  tile_scale best = {-1};
  float least = 0;
  for (int byte = highest; byte >= lowest; byte--) {
    if (c->is_nv ? byte < 1 || byte > 0x7E : byte < 0) continue;
    const tile_scale candidate = c->is_nv ? nv_scale(byte, c->global) : mx_scale(byte);
    const float unit =
        c->is_nv ? ref_format_of(FP8D_E4M3FN)->values[byte] : (float)ldexp(1, byte - plain);
    const float error = search_error(c, tile, candidate.scale, unit);
    if (best.byte >= 0 && error >= least) continue;
    best = candidate;
    least = error;
  }
  return best;
}

static tile_scale settle_scale(const cast *c, ref_span span) {
  const fp8d_op *op = c->op;
  const ref_view scale_inv = ref_view_tiled(op->scale_inv, c->index, op->tile);
  if (op->scale.count) {
    const float given = ref_view_get(ref_view_tiled(op->scale, c->index, op->tile), span.tile);
    ref_view_set(scale_inv, span.tile, 1 / given);
    return (tile_scale){0, given, 1 / given};
  }
  const float amax = c->amaxes[span.tile];
  const float power = ref_mx_scale(6, amax, op->options & FP8D_MX_FLOOR);
  tile_scale found = c->is_nv ? plain_nv_scale(amax, c->global)
                              : mx_scale(isnan(power) ? 0xFF : 127 - ilogbf(power));
  if (op->options & FP8D_SEARCH && amax > 0 && isfinite(amax)) found = search(c, span, found.byte);
  *(uint8_t *)ref_view_at(scale_inv, span.tile) = (uint8_t)found.byte;
  return found;
}

static void add_loss(float value, tile_scale by, int code, fp8d_stats *stats) {
  const float back = decode(code) * by.inverse, error = value - back;
  if (!isfinite(value) || !isfinite(back)) {
    stats->nonfinite++;
    return;
  }
  stats->sum_squares += (double)value * value;
  stats->error_squares += (double)error * error;
  if (fabsf(error) > stats->max_error) stats->max_error = fabsf(error);
  stats->clipped += back != 0 && fabsf(value * by.scale) >= 7;
  stats->flushed += value != 0 && back == 0;
}

fp8d_status ref_quantize_fp4(const fp8d_op *op, size_t i, ref_view x, fp8d_stats *stats,
                             fp8d_error *error) {
  cast c = {op,
            i,
            x,
            ref_view_like(op->out, i, x),
            ref_tiling_of(x.tensor, op->tile),
            op->global_amax.count || op->global_scale_inv.count};
  c.amaxes = calloc((size_t)c.tiling.tiles + 1, sizeof *c.amaxes);
  if (!c.amaxes) return fp8_fail_memory(error);
  measure(&c);
  if (x.first == x.end && !x.tensor->is_shard && c.tiling.tiles) settle_scale(&c, (ref_span){0});
  REF_EACH_SPAN(span, &c.tiling, x) {
    const tile_scale by = settle_scale(&c, span);
    for (int64_t at = span.first; at < span.end; at++) {
      const int code = encode(ref_view_get(x, at) * by.scale);
      set_code(c.out, at, code);
      add_loss(ref_view_get(x, at), by, code, stats);
    }
  }
  free(c.amaxes);
  return FP8D_OK;
}
