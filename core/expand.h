/* Tools for rewriting an operation as primitives. What they allocate lives as long as the plan. */
#pragma once

#include "core/op_rules.h"
#include "core/plan.h"

struct fp8_expansion {
  fp8_plan *plan;
  fp8d_error *error;
};

/* Appends a primitive as it is. */
fp8d_status fp8_emit(fp8_expansion *to, const fp8d_op *primitive);
fp8d_status fp8_emit_zero(fp8_expansion *to, const fp8d_op *parent, fp8d_list list);

/* A new operation on `x` that is skipped whenever `parent` is. */
static inline fp8d_op fp8_child_op(const fp8d_op *parent, fp8d_op_kind kind, fp8d_list x) {
  return FP8D_OP(kind, .x = x, .skip = parent->skip);
}

/* Sets `list` to `count` descriptors for the caller to fill, and returns them, or NULL. */
fp8d_tensor *fp8_new_list(fp8_expansion *to, size_t count, fp8d_list *list);

/* Sets `list` to one new vector of zeros in scratch memory. Filling scratch is never skipped: a
 * skip in shared memory can change between two steps, and the later would read another batch's
 * bytes. */
fp8d_status fp8_new_zeros(fp8_expansion *to, fp8d_dtype dtype, int64_t elements, fp8d_list *list);

/* The operation on just those tensors of x for which `wanted` gives `answer`. */
fp8d_status fp8_select(fp8_expansion *to, const fp8d_op *op,
                       bool (*wanted)(const fp8d_op *op, size_t index), bool answer,
                       fp8d_op *selection);

/* Tiled tensors of the operation, one for each of x and narrowed to its tiles. */
fp8d_status fp8_tiles_of(fp8_expansion *to, const fp8d_op *op, fp8_role role, fp8d_list *list);
/* Such F32 tensors in new scratch memory; with `zeroed`, of zeros. */
fp8d_status fp8_new_tiles(fp8_expansion *to, const fp8d_op *op, bool zeroed, fp8d_list *list);

/* For a quantize with FP8_FROM_SLOTS. Each adds the steps that settle its scales, and changes it
 * into a cast by given ones. The second is for a cast that Adam's kernel has already made by the
 * slots' own scales: it then skips all but the slots that have no history. */
fp8d_status fp8_emit_slot_scales(fp8_expansion *to, fp8d_op *cast);
fp8d_status fp8_emit_first_scales(fp8_expansion *to, fp8d_op *cast);
void fp8_forget_slots(fp8d_op *op);

/* For an `op` with FP8D_SWIZZLE: gives it scales in scratch memory, row by row, and gives `move`
 * the lists between the two orders. */
fp8d_status fp8_use_scratch_scales(fp8_expansion *to, fp8d_op *op, fp8d_op *move);

/* Adds the steps that find the tensor scales of nv, and leaves `quantize` with a global_amax and no
 * global_scale_inv. */
fp8d_status fp8_emit_global_scales(fp8_expansion *to, fp8d_op *quantize);

/* The parts of a quantize that Adam uses too. `amax` is tiled, with one tensor for each of x; if it
 * is empty, the first pass finds it. */
fp8d_status fp8_emit_given_scales(fp8_expansion *to, const fp8d_op *quantize);
fp8d_status fp8_emit_two_passes(fp8_expansion *to, const fp8d_op *quantize, fp8d_list amax);
fp8d_status fp8_emit_transposed_scales(fp8_expansion *to, const fp8d_op *quantize);
