/* What builders make scenes from. None of it fails: a lack of memory jumps out of the builder. */
#pragma once

#include "conformance/reference/numbers.h"
#include "conformance/scene.h"

#define FP8_NO_LIST ((fp8d_list){0})

static inline bool fp8_has(const fp8_scene *scene, int extras) { return scene->spec.with & extras; }

static inline const fp8_scaling *fp8_scaling_of(const fp8_scene *scene) {
  return &fp8_case_scalings[scene->spec.scaling];
}

/* A seeded number from 0 to `limit` - 1. */
static inline int64_t fp8_pick(fp8_scene *scene, int64_t limit) {
  return (int64_t)(fp8_case_random(&scene->random) % (uint64_t)limit);
}

/* ---- Lists. New ones hold stale bytes, which a result must replace. -------------------------- */

/* Room for `count` descriptors. */
fp8d_tensor *fp8_new_descriptors(fp8_scene *scene, size_t count);
/* A tensor of the shape and shard of `like`, as a list. */
fp8d_list fp8_new_tensor(fp8_scene *scene, fp8d_tensor like, fp8d_dtype dtype);
fp8d_list fp8_new_vector(fp8_scene *scene, fp8d_dtype dtype, int64_t elements);
fp8d_list fp8_new_value(fp8_scene *scene, fp8d_dtype dtype, double value);

/* Descriptors with the case's shapes and no memory. With a `shard_unit`, FP8_WITH_SHARD cuts them
 * at multiples of it, or of a row for FP8_WHOLE_ROWS. */
enum { FP8_NO_SHARDS = 0, FP8_ANY_SHARDS = 1, FP8_WHOLE_ROWS = -1 };
fp8d_list fp8_case_shapes(fp8_scene *scene, int shard_unit);

/* In these, `dtype` may be FP8_MIXED. */
fp8d_list fp8_new_like(fp8_scene *scene, fp8d_list x, int dtype);
/* Filled and planted as the case says. */
fp8d_list fp8_new_inputs(fp8_scene *scene, fp8d_list shapes, int dtype);
/* Like x, but flat if the case says so. */
fp8d_list fp8_new_outputs(fp8_scene *scene, fp8d_list x, int dtype);

/* In the case's form; FP8_SHARED only if `may_share`. */
fp8d_list fp8_new_scalars(fp8_scene *scene, size_t count, fp8d_dtype dtype, bool may_share);
fp8d_list fp8_new_tiled(fp8_scene *scene, fp8d_list x, fp8d_tile tile, fp8d_dtype dtype,
                        bool may_share);
/* Whole tensors with the last two dimensions of `list` swapped. */
fp8d_list fp8_new_transposed(fp8_scene *scene, fp8d_list list);

/* The case's optional lists, which are empty unless it has them. */
fp8d_list fp8_new_flag(fp8_scene *scene);
fp8d_list fp8_new_unscale(fp8_scene *scene);
fp8d_list fp8_new_amax(fp8_scene *scene, size_t count);

/* The shard `range` of one tensor, as a list. */
fp8d_list fp8_shard_of(fp8_scene *scene, const fp8d_tensor *tensor, fp8_range range);

/* A resident tensor with a name of its own, as a list. A batch must create the name before it uses
 * it, and free it again: then it is refused whole if the name is taken, and leaves nothing. */
fp8d_list fp8_new_resident(fp8_scene *scene, fp8d_tensor like);
/* Another part of the same name. */
fp8d_list fp8_part_of(fp8_scene *scene, fp8d_list resident, fp8d_part part);
/* Hides the tensors from the target, so that the reference can keep its idea of state in them. */
fp8d_list fp8_as_model(fp8_scene *scene, fp8d_list list, double value);

/* Makes the tensors temporaries. */
fp8d_list fp8_as_temps(fp8_scene *scene, fp8d_list list);
/* Adds a copy of temporaries to memory that is compared. */
void fp8_add_witness(fp8_scene *scene, fp8d_list temps);

/* ---- Content. Each returns its list. --------------------------------------------------------- */

fp8d_list fp8_fill_with(fp8_scene *scene, fp8d_list list, fp8_fill fill);
fp8d_list fp8_fill_value(fp8d_list list, double value);
/* Clears the sign bits of F32 tensors. */
fp8d_list fp8_make_positive(fp8d_list list);
/* The case's `scale` in F32 or E8M0 tensors. */
fp8d_list fp8_fill_scales(fp8_scene *scene, fp8d_list list, bool powers_of_two);
/* Puts the case's `plant` at its spot in the whole list. */
fp8d_list fp8_plant_in(const fp8_scene *scene, fp8d_list list);

/* Leaves the tensor of a training step as it is, or makes it idle or a spike. */
void fp8_disturb(fp8_scene *scene, const fp8d_tensor *x, int step);

static inline char *fp8_element_of(const fp8d_tensor *tensor, int64_t index) {
  return (char *)tensor->data + index * fp8_dtype_bytes(tensor->dtype);
}

/* ---- Operations ------------------------------------------------------------------------------ */

void fp8_add_for(fp8_scene *scene, fp8_side side, fp8d_op op);
/* For both sides, and with the case's skip unless it has its own. */
void fp8_add(fp8_scene *scene, fp8d_op op);

/* The target runs `op`; the reference gets there by `model`, which needs no state. */
void fp8_add_modelled(fp8_scene *scene, fp8d_op op, fp8d_op model);

/* Completes a cast of op->x, with the scales and optional lists that the case names. */
void fp8_complete_cast(fp8_scene *scene, fp8d_op *op);
/* An Adam step on gradients `grad`, without unscale and total. */
fp8d_op fp8_adam_of(fp8_scene *scene, fp8d_list grad);
/* How x may be sharded for the case's cast. */
int fp8_cast_shard_unit(const fp8_scene *scene);

#define FP8_BUILDERS(X)                                                                            \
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
  X(FP8_CASE_WORKED, worked)                                                                       \
  X(FP8_CASE_ALL_CASTS, all_casts)                                                                 \
  X(FP8_CASE_SHARDED, sharded)                                                                     \
  X(FP8_CASE_DELAYED, delayed)                                                                     \
  X(FP8_CASE_REALIGNED, realigned)                                                                 \
  X(FP8_CASE_OPTIMIZER, optimizer)                                                                 \
  X(FP8_CASE_CLIP_CHAIN, clip_chain)                                                               \
  X(FP8_CASE_ROUND_TRIP, round_trip)                                                               \
  X(FP8_CASE_SPLIT_NORM, split_norm)                                                               \
  X(FP8_CASE_RESIDENT, resident)                                                                   \
  X(FP8_CASE_RECIPE, recipe)

#define X(kind, name) void fp8_build_##name(fp8_scene *scene);
FP8_BUILDERS(X)
#undef X

/* The variants of FP8_CASE_WORKED. */
extern const int fp8_worked_count;
