/* A task is one primitive's work on one range of one tensor: all that a kernel sees.
 *
 *   kernel         roles (optional ones may be NULL)
 *   QUANTIZE       x out [amax flag stats transposed], and either scale [seed], or scale_inv
 *                  [scale_out]. Without scale, the range holds whole tiles of at most
 *                  FP8_FUSED_TILE elements.
 *                  nv scales need global_amax.
 *   DEQUANTIZE     x out scale_inv [global_scale_inv]
 *   AMAX           x amax [flag]; always raises
 *   SUM            x each [unscale flag]; the flag is for Inf or NaN after unscaling
 *   FINISH_SUMS    x [counts each total sum flag]
 *   SCALE          x out [scale flag]
 *   CLIP           x total
 *   COMPUTE_SCALE  x [scale_out scale_inv maxima global_amax]
 *   ADAM           x grad m v step [unscale total lr_tensor amax out remainder m_scale_inv
 *                  v_scale_inv seed numbering]; an FP8 out has one scale. It takes step number
 *                  *step + 1, and does not write the step.
 *   SGD            x grad [m unscale]
 *   RECONCILE      x weight out [scale_inv]
 *   ADVANCE, ZERO  x
 *   COPY           x out
 *   TRANSPOSE      x transposed
 *   SWIZZLE        x swizzled, and likewise UNSWIZZLE
 *   UPDATE_SCALES  x scale [maxima]; x is grid.rows x grid.cols
 *
 * Every kernel first reads `skip`, if there is one; a primitive may have one for each tensor.
 * Outputs that are raised or added to are never cleared by a kernel. Tasks of one launch may share
 * what they raise (amax, flag), and nothing else that they write.
 *
 * A sum must have the same bits however its tensor is cut. So a kernel sums each grain by itself,
 * from 0 and in an order that depends only on the grain's extent, and then adds the grains to the
 * output one after another. */
#pragma once

#include "core/ops.h"

#define FP8_FUSED_TILE ((int64_t)1 << 16)

typedef struct fp8_task {
  const fp8d_op *op;  /* for the kind and parameters; kernels do not read its lists */
  fp8_range range;    /* never empty, unless the operation is indivisible */
  uint32_t traffic;   /* the bytes read plus written for each element of x, rounded up */
  uint32_t on_device; /* bit per role */
  uint8_t dtype[FP8_ROLE_COUNT];
  /* x's shape by the operation's tile. Where neither tiles nor a transpose need the shape, it is
   * one row that is one tile. */
  fp8_grid grid;
  /* At any alignment. Like x: the element at range.first. Tiled: the first scale of
   * fp8_tile_span(grid, range). Transposed or swizzled: the start of the whole tensor. Else: the
   * value. */
  void *data[FP8_ROLE_COUNT];
} fp8_task;

/* What all tasks of a primitive share, worked out once for a long list. */
typedef struct fp8_task_maker {
  const fp8d_op *op;
  bool indivisible, tiled;
  size_t count;
  struct fp8_task_list {
    const fp8d_tensor *tensors;
    size_t step;          /* 1 with a tensor for each of x, else 0 */
    int64_t stride;       /* the bytes from one of x to the next within a packed tensor */
    uint8_t role, passes; /* how often each element of x moves one of this list */
    bool tiled;
  } lists[FP8_ROLE_COUNT];
} fp8_task_maker;

void fp8_task_maker_init(fp8_task_maker *maker, const fp8d_op *primitive);

/* The task for all of x's tensor `index`. Returns false if it has nothing to do. */
bool fp8_task_make(const fp8_task_maker *maker, size_t index, fp8_task *task);
bool fp8_task_of(const fp8d_op *primitive, size_t index, fp8_task *task);

/* Narrows a task to `range`, which starts and ends between grains or at the task's own ends. */
void fp8_task_narrow(fp8_task *task, fp8_range range);

/* Whether the kernel derives scales, and so needs whole tiles. */
static inline bool fp8_task_is_fused(const fp8_task *task) {
  return task->op->kind == FP8D_OP_QUANTIZE && !task->data[FP8_SCALE];
}

/* Whether an Inf in x gets the code of a cast that does not saturate. An mx scale is NaN then. */
static inline bool fp8_task_keeps_inf(const fp8_task *task) {
  return fp8_task_is_fused(task) || task->op->options & FP8D_KEEP_INF;
}

/* The role that the task adds to, grain by grain, or FP8_ROLE_COUNT. */
static inline fp8_role fp8_task_sums(const fp8_task *task) {
  if (task->op->kind == FP8D_OP_SUM) return FP8_EACH;
  return task->data[FP8_STATS] ? FP8_STATS : FP8_ROLE_COUNT;
}

/* A quick test, which spares small tensors two divisions. It may miss a task that is. */
static inline bool fp8_task_is_one_grain(const fp8_task *task) {
  return task->range.first + task->range.count <= FP8_GRAIN / 2 && !fp8_task_is_fused(task);
}

static inline bool fp8_task_may_be_cut(const fp8_task *task) {
  const fp8_op_info *info = fp8_op_info_of(task->op->kind);
  return !info->indivisible && !info->never_cut;
}

/* The end of the grain that holds `position`, or of the task if that comes first. */
int64_t fp8_task_next_cut(const fp8_task *task, int64_t position);

/* The bytes from task->data[operand->role] on that the task may touch. */
int64_t fp8_task_extent(const fp8_task *task, const fp8_operand *operand);
