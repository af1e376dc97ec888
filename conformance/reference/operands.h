/* How the reference finds an element in the lists of an operation, and the tile it belongs to. */
#pragma once

#include "conformance/reference/numbers.h"
#include "conformance/reference/reference.h"

/* Elements by index. A view of an absent list has no tensor. */
typedef struct fp8_view {
  const fp8d_tensor *tensor;
  fp8d_dtype dtype;
  char *data;
  int64_t size;  /* of an element */
  int64_t first; /* the index of the element at `data` */
  int64_t end;   /* one past the last index */
} fp8_view;

/* Tensor i by position in its whole shape. */
fp8_view fp8_view_of(fp8d_list list, size_t i);
/* Tensor i of a "like x" list, by position in x. */
fp8_view fp8_view_like(fp8d_list list, size_t i, fp8_view x);
/* The value for tensor i of a "scalars", "packed" or "one" list, at index 0. */
fp8_view fp8_view_scalar(fp8d_list list, size_t i);
/* The scales for tensor i of a "tiled" list, by tile. */
fp8_view fp8_view_tiled(fp8d_list list, size_t i, fp8d_tile tile);

static inline char *fp8_view_at(fp8_view view, int64_t index) {
  return view.data + (index - view.first) * view.size;
}

static inline float fp8_view_get(fp8_view view, int64_t index) {
  return fp8_ref_read_float(view.dtype, fp8_view_at(view, index));
}

static inline void fp8_view_set(fp8_view view, int64_t index, float value) {
  if (view.tensor) fp8_ref_write_float(view.dtype, fp8_view_at(view, index), value);
}

/* fp8_view_scalar's value, or `absent`. */
double fp8_ref_scalar(fp8d_list list, size_t i, double absent);
void fp8_ref_raise(fp8d_list list, size_t i, double value);
void fp8_ref_raise_flag(const fp8d_op *op);

/* Stores a sum whose terms have magnitudes that add up to `magnitude`, if the view has a tensor. */
void fp8_ref_store_sum(const fp8_sum_judge *judge, fp8_view view, int64_t index, double exact,
                       double magnitude);

typedef struct fp8_tiling {
  int64_t matrices, rows, cols;
  int64_t tile_rows, tile_cols;
  int64_t down, across, tiles; /* down and across one matrix, and in all */
} fp8_tiling;

fp8_tiling fp8_tiling_of(const fp8d_tensor *x, fp8d_tile tile);

/* Neighbouring elements of one tile. */
typedef struct fp8_span {
  int64_t first, end, tile;
} fp8_span;

/* The span that starts at `first` and stops at `end` at the latest; empty if they are equal. */
fp8_span fp8_span_at(const fp8_tiling *tiling, int64_t first, int64_t end);

#define FP8_EACH_SPAN(span, tiling, x)                                                             \
  for (fp8_span span = fp8_span_at(tiling, (x).first, (x).end); (span).first < (x).end;            \
       (span) = fp8_span_at(tiling, (span).end, (x).end))

/* Copies what `from` holds of a stack of rows x cols matrices to its place in their transposes. */
void fp8_ref_transpose(fp8_view from, fp8_view to, int64_t rows, int64_t cols);

/* The operations; those with `i` handle one tensor of x. */
fp8d_status fp8_ref_quantize(const fp8d_op *op, size_t i, const fp8_sum_judge *judge,
                             fp8d_error *error);
void fp8_ref_dequantize(const fp8d_op *op, size_t i);
/* `scale_inv` may be absent. */
void fp8_ref_reconcile(fp8_view x, fp8_view scale_inv, fp8d_tile tile, fp8_view weight,
                       fp8_view out);
void fp8_ref_amax(const fp8d_op *op, size_t i);
void fp8_ref_compute_scale(const fp8d_op *op, size_t i);
void fp8_ref_update_scales(const fp8d_op *op);
void fp8_ref_norm_or_mean(const fp8d_op *op, const fp8_sum_judge *judge);
void fp8_ref_sum(const fp8d_op *op, size_t i, const fp8_sum_judge *judge);
void fp8_ref_finish_sums(const fp8d_op *op, const fp8_sum_judge *judge);
