/* The builder of each kind of case, and what builders take from each other. */
#pragma once

#include "conformance/cases/build.h"

/* Leaves the tensor of a training step as it is, or makes it idle or a spike. */
void conf_disturb(conf_fixture *fixture, const fp8d_tensor *x, int step);

/* Completes a cast of op->x, with the scales and optional lists that the case names. */
void conf_complete_cast(conf_fixture *fixture, fp8d_op *op);
/* Gives a cast its stats, if the case has them. */
void conf_complete_stats(conf_fixture *fixture, fp8d_op *op);
/* The scale_inv of codes x. */
fp8d_list conf_new_inverses(conf_fixture *fixture, fp8d_list x, const conf_scaling *scaling);
/* An Adam step on gradients `grad`, without unscale and total. */
fp8d_op conf_adam_of(conf_fixture *fixture, fp8d_list grad);
/* How x may be sharded for the case's cast. */
int conf_cast_shard_unit(const conf_fixture *fixture);

#define CONF_BUILDERS(X)                                                                           \
  X(FP8D_OP_QUANTIZE, quantize)                                                                    \
  X(FP8D_OP_DEQUANTIZE, dequantize)                                                                \
  X(FP8D_OP_AMAX, amax)                                                                            \
  X(FP8D_OP_L2NORM, norm)                                                                          \
  X(FP8D_OP_SCALE, scale)                                                                          \
  X(FP8D_OP_MEAN, mean)                                                                            \
  X(FP8D_OP_CLIP, clip)                                                                            \
  X(FP8D_OP_COMPUTE_SCALE, compute_scale)                                                          \
  X(FP8D_OP_CONVERT, convert)                                                                      \
  X(FP8D_OP_TRANSPOSE, transpose)                                                                  \
  X(FP8D_OP_COPY, copy)                                                                            \
  X(FP8D_OP_ZERO, zero)                                                                            \
  X(FP8D_OP_SUM, sum)                                                                              \
  X(FP8D_OP_FINISH_SUMS, finish_sums)                                                              \
  X(FP8D_OP_ADAM, adam)                                                                            \
  X(FP8D_OP_ADVANCE, advance)                                                                      \
  X(FP8D_OP_UPDATE_SCALES, update_scales)                                                          \
  X(FP8D_OP_RECONCILE, reconcile)                                                                  \
  X(FP8D_OP_SGD, sgd)                                                                              \
  X(FP8D_OP_SWIZZLE, swizzle)                                                                      \
  X(CONF_CASE_TO_FP4, to_fp4)                                                                      \
  X(CONF_CASE_FROM_FP4, from_fp4)                                                                  \
  X(CONF_CASE_FP4_SHARDS, fp4_shards)                                                              \
  X(CONF_CASE_FP4_RESIDENT, fp4_resident)                                                          \
  X(CONF_CASE_SWIZZLED_MX, swizzled_mx)                                                            \
  X(CONF_CASE_COMPACT_ADAM, compact_adam)                                                          \
  X(CONF_CASE_WORKED, worked)                                                                      \
  X(CONF_CASE_ALL_CASTS, all_casts)                                                                \
  X(CONF_CASE_SHARDED, sharded)                                                                    \
  X(CONF_CASE_DELAYED, delayed)                                                                    \
  X(CONF_CASE_REALIGNED, realigned)                                                                \
  X(CONF_CASE_OPTIMIZER, optimizer)                                                                \
  X(CONF_CASE_CLIP_CHAIN, clip_chain)                                                              \
  X(CONF_CASE_ROUND_TRIP, round_trip)                                                              \
  X(CONF_CASE_SPLIT_NORM, split_norm)                                                              \
  X(CONF_CASE_RESIDENT, resident)                                                                  \
  X(CONF_CASE_RECIPE, recipe)

#define X(kind, name) void conf_build_##name(conf_fixture *fixture);
CONF_BUILDERS(X)
#undef X

/* The variants of CONF_CASE_WORKED. */
extern const int conf_worked_count;
