/* The one validation of batches, in two levels. */
#pragma once

#include "core/ops.h"

/* What a batch holds, for routing and admission. */
typedef struct fp8_batch_summary {
  size_t tensors;
  int64_t bytes[4]; /* by fp8d_place; residents count only if their descriptors have a dtype */
  bool has[4];      /* by fp8d_place */
  bool uses_state;
  bool changes_state;   /* it may */
  bool relies_on_state; /* its effect or result depends on how old the state is */
  bool leases;          /* it makes names with FP8D_LEASED */
  bool describes;       /* its report may be of any size */
  bool in_place;        /* it updates bulk data, so stopping halfway would lose the old values */
} fp8_batch_summary;

/* Checks what needs no state: kinds, limits, options, lists that do not belong, and each descriptor
 * by itself. After it, the size and access of every host and device tensor is known. */
fp8d_status fp8_batch_check(const fp8d_op *ops, size_t count, fp8_batch_summary *summary,
                            fp8d_error *error);

/* Checks an operation that computes, whose descriptors passed and are all host or device pointers:
 * parameters, list lengths, dtypes, shapes and overlaps. */
fp8d_status fp8_op_validate(const fp8d_op *op, fp8_arena *arena, fp8d_error *error);

/* The part of fp8_op_validate that keeps outputs apart from every other operand. */
fp8d_status fp8_op_check_overlaps(const fp8d_op *op, fp8_arena *arena, fp8d_error *error);

/* Gives an operation of a checked batch the scalars of `from`, or refuses them and leaves it. */
fp8d_status fp8_op_set_scalars(fp8d_op *op, const fp8d_op *from, fp8d_error *error);

/* Checks that `tensor` is "like x". The message lacks its subject. */
fp8d_status fp8_check_like(const fp8d_tensor *tensor, const fp8d_tensor *x, fp8d_error *error);

/* Puts "scale[3]: " before the message, with the name of a resident tensor. */
void fp8_error_name_tensor(fp8d_error *error, const fp8d_op *op, fp8_role role, size_t index);

/* Puts "operation 2 (quantize): " before the message. */
void fp8_error_name_op(fp8d_error *error, const fp8d_op *ops, size_t index);
