/* How the reference finds an element in the lists of an operation, and the tile it belongs to. */
#pragma once

#include "conformance/reference/numbers.h"
#include "conformance/reference/reference.h"

/* Elements by index. A view of an absent list has no tensor. */
typedef struct ref_view {
  const fp8d_tensor *tensor;
  fp8d_dtype dtype;
  char *data;
  int64_t size;  /* of an element */
  int64_t first; /* the index of the element at `data` */
  int64_t end;   /* one past the last index */
} ref_view;

/* Tensor i by position in its whole shape. */
ref_view ref_view_of(fp8d_list list, size_t i);
/* Tensor i of a "like x" list, by position in x. */
ref_view ref_view_like(fp8d_list list, size_t i, ref_view x);
/* The value for tensor i of a "scalars", "packed" or "one" list, at index 0. */
ref_view ref_view_scalar(fp8d_list list, size_t i);
/* The scales for tensor i of a "tiled" list, by tile. */
ref_view ref_view_tiled(fp8d_list list, size_t i, fp8d_tile tile);

static inline char *ref_view_at(ref_view view, int64_t index) {
  return view.data + (index - view.first) * view.size;
}

static inline float ref_view_get(ref_view view, int64_t index) {
  return ref_read_float(view.dtype, ref_view_at(view, index));
}

static inline void ref_view_set(ref_view view, int64_t index, float value) {
  if (view.tensor) ref_write_float(view.dtype, ref_view_at(view, index), value);
}

/* ref_view_scalar's value, or `absent`. */
double ref_scalar(fp8d_list list, size_t i, double absent);
void ref_raise(fp8d_list list, size_t i, double value);
void ref_raise_flag(const fp8d_op *op);

/* Stores a sum whose terms have magnitudes that add up to `magnitude`, if the view has a tensor. */
void ref_store_sum(const ref_sum_judge *judge, ref_view view, int64_t index, double exact,
                   double magnitude);

typedef struct ref_tiling {
  int64_t matrices, rows, cols;
  int64_t tile_rows, tile_cols;
  int64_t down, across, tiles; /* down and across one matrix, and in all */
} ref_tiling;

ref_tiling ref_tiling_of(const fp8d_tensor *x, fp8d_tile tile);

/* Neighbouring elements of one tile. */
typedef struct ref_span {
  int64_t first, end, tile;
} ref_span;

/* The span that starts at `first` and stops at `end` at the latest; empty if they are equal. */
ref_span ref_span_at(const ref_tiling *tiling, int64_t first, int64_t end);

#define REF_EACH_SPAN(span, tiling, x)                                                             \
  for (ref_span span = ref_span_at(tiling, (x).first, (x).end); (span).first < (x).end;            \
       (span) = ref_span_at(tiling, (span).end, (x).end))

/* Copies what `from` holds of a stack of rows x cols matrices to its place in their transposes. */
void ref_transpose(ref_view from, ref_view to, int64_t rows, int64_t cols);

/* The 16 random bits of the element at `position` in tensor i of an operation that has a seed. */
uint32_t ref_noise(const fp8d_op *op, size_t i, uint64_t step, int64_t position);
/* `value` as one of its two neighbours in a format of any largest value, by 16 bits of noise. */
float ref_round_stochastic(float value, uint32_t noise, int mantissa_bits, float least_normal);
float ref_round_to_format(float value, uint32_t noise, const ref_format *format);

/* The operations; those with `i` handle one tensor of x. */
fp8d_status ref_quantize(const fp8d_op *op, size_t i, const ref_sum_judge *judge,
                         fp8d_error *error);
void ref_dequantize(const fp8d_op *op, size_t i);
/* `scale_inv` may be absent. */
void ref_reconcile(ref_view x, ref_view scale_inv, fp8d_tile tile, ref_view weight, ref_view out);
float ref_clip_factor(const fp8d_op *op);
/* Updates the weights and moments, and nothing else. */
void ref_adam_step(const fp8d_op *op, size_t i);
void ref_sgd(const fp8d_op *op, size_t i);
void ref_store_inverse(ref_view scale_inv, int64_t index, float scale);
void ref_amax(const fp8d_op *op, size_t i);
void ref_compute_scale(const fp8d_op *op, size_t i);
void ref_update_scales(const fp8d_op *op);
void ref_norm_or_mean(const fp8d_op *op, const ref_sum_judge *judge);
void ref_sum(const fp8d_op *op, size_t i, const ref_sum_judge *judge);
void ref_finish_sums(const fp8d_op *op, const ref_sum_judge *judge);
/* Adds what it loses to `stats`. */
fp8d_status ref_quantize_fp4(const fp8d_op *op, size_t i, ref_view x, fp8d_stats *stats,
                             fp8d_error *error);
void ref_dequantize_fp4(const fp8d_op *op, size_t i);
void ref_compute_nv_scales(const fp8d_op *op, size_t i);
/* Either way. */
void ref_swizzle(const fp8d_op *op, size_t i);
/* An operation with FP8D_SWIZZLE, which `run` does without that option. */
typedef fp8d_status ref_runner(const fp8d_op *op, const ref_sum_judge *judge, fp8d_error *error);
fp8d_status ref_run_swizzled(ref_runner *run, const fp8d_op *op, const ref_sum_judge *judge,
                             fp8d_error *error);
