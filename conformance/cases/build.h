/* What builders make fixtures from. None of it fails: a lack of memory jumps out of the builder. */
#pragma once

#include "conformance/cases/fill.h"

#define CONF_NO_LIST ((fp8d_list){0})

static inline bool conf_has(const conf_fixture *fixture, int extras) {
  return fixture->spec.with & extras;
}

static inline const conf_scaling *conf_scaling_of(const conf_fixture *fixture) {
  return &conf_case_scalings[fixture->spec.scaling];
}

/* ---- Lists. New ones hold stale bytes, which a result must replace. -------------------------- */

/* Room for `count` descriptors. */
fp8d_tensor *conf_new_descriptors(conf_fixture *fixture, size_t count);
/* A tensor of the shape and shard of `like`, as a list. */
fp8d_list conf_new_tensor(conf_fixture *fixture, fp8d_tensor like, fp8d_dtype dtype);
fp8d_list conf_new_vector(conf_fixture *fixture, fp8d_dtype dtype, int64_t elements);
fp8d_list conf_new_value(conf_fixture *fixture, fp8d_dtype dtype, double value);

/* Descriptors with the case's shapes and no memory. With a `shard_unit`, CONF_WITH_SHARD cuts them
 * at multiples of it, or of a row for CONF_WHOLE_ROWS. */
enum { CONF_NO_SHARDS = 0, CONF_ANY_SHARDS = 1, CONF_WHOLE_ROWS = -1 };
fp8d_list conf_case_shapes(conf_fixture *fixture, int shard_unit);
void conf_cut_shard(conf_fixture *fixture, fp8d_tensor *tensor, int64_t unit);

/* In these, `dtype` may be CONF_MIXED. */
fp8d_list conf_new_like(conf_fixture *fixture, fp8d_list x, int dtype);
/* Filled and planted as the case says. */
fp8d_list conf_new_inputs(conf_fixture *fixture, fp8d_list shapes, int dtype);
/* Like x, but flat if the case says so. */
fp8d_list conf_new_outputs(conf_fixture *fixture, fp8d_list x, int dtype);

/* In the case's form; CONF_SHARED only if `may_share`. */
fp8d_list conf_new_scalars(conf_fixture *fixture, size_t count, fp8d_dtype dtype, bool may_share);
fp8d_list conf_new_tiled(conf_fixture *fixture, fp8d_list x, fp8d_tile tile, fp8d_dtype dtype,
                         bool may_share);
/* Whole tensors with the last two dimensions of `list` swapped. */
fp8d_list conf_new_transposed(conf_fixture *fixture, fp8d_list list);

/* The case's optional lists, which are empty unless it has them. */
fp8d_list conf_new_flag(conf_fixture *fixture);
fp8d_list conf_new_unscale(conf_fixture *fixture);
fp8d_list conf_new_seeds(conf_fixture *fixture, size_t count);
fp8d_list conf_new_amax(conf_fixture *fixture, size_t count);

/* The shard `range` of one tensor, as a list. */
fp8d_list conf_shard_of(conf_fixture *fixture, const fp8d_tensor *tensor, fp8_range range);

/* A resident tensor with a name of its own, as a list. A batch must create the name before it uses
 * it, and free it again: then it is refused whole if the name is taken, and leaves nothing. */
fp8d_list conf_new_resident(conf_fixture *fixture, fp8d_tensor like);
/* Another part of the same name. */
fp8d_list conf_part_of(conf_fixture *fixture, fp8d_list resident, fp8d_part part);
/* Hides the tensors from the target, so that the reference can keep its idea of state in them. */
fp8d_list conf_as_model(conf_fixture *fixture, fp8d_list list, double value);

/* Makes the tensors temporaries. */
fp8d_list conf_as_temps(conf_fixture *fixture, fp8d_list list);
/* Adds a copy of temporaries to memory that is compared. */
void conf_add_witness(conf_fixture *fixture, fp8d_list temps);

/* ---- Operations ------------------------------------------------------------------------------ */

void conf_add_for(conf_fixture *fixture, conf_side side, fp8d_op op);
/* For both sides, and with the case's skip unless it has its own. */
void conf_add(conf_fixture *fixture, fp8d_op op);

/* The target runs `op`; the reference gets there by `model`, which needs no state. */
void conf_add_modelled(conf_fixture *fixture, fp8d_op op, fp8d_op model);
