/* Planning one batch against a tenant's state. Names and layouts change as it goes, so that later
 * operations see them, and every change is logged so that a refusal can undo it. Data changes only
 * when the plan runs. */
#pragma once

#include "engine/resident/storage.h"

enum { FP8_MAX_GROUPS = 32 };

typedef struct fp8_transaction {
  fp8_state *state;
  fp8_plan *plan;
  fp8_meter *meter;
  fp8_claim *claim;
  fp8d_error *error;
  fp8_name *touched;
  char *report;
  const fp8d_op *reporter; /* the last FP8D_OP_DESCRIBE; the others are only checked */

  struct fp8_group *groups[FP8_MAX_GROUPS];
  size_t group_count;
  int64_t groups_serial;
} fp8_transaction;

/* ---- claim.c --------------------------------------------------------------------------------- */

typedef enum fp8_intent { FP8_TO_READ, FP8_TO_WRITE, FP8_TO_FILL } fp8_intent;

fp8d_status fp8_claim_begin(fp8_transaction *t);
fp8d_status fp8_claim_hold(fp8_transaction *t, fp8_storage *storage, fp8_intent intent);
/* Stores `value` at `place`, and takes it over even on failure. What was there is freed when the
 * batch ends, after all earlier users. */
fp8d_status fp8_claim_replace(fp8_transaction *t, void *place, void *value,
                              void (*destroy)(void *value));
void fp8_claim_commit(fp8_claim *claim);
void fp8_claim_undo(fp8_claim *claim);

/* ---- names.c --------------------------------------------------------------------------------- */

fp8d_status fp8_find_tensor(fp8_transaction *t, const char *name, fp8_view **view);
fp8d_status fp8_find_recipe(fp8_transaction *t, const char *name, fp8_storage **recipe);
fp8d_status fp8_name_add(fp8_transaction *t, const char *name, const fp8_view *like);
/* Names new storage, to be filled by this batch, and takes over the caller's reference. */
fp8d_status fp8_name_storage(fp8_transaction *t, const char *name, fp8_storage *storage);
fp8d_status fp8_name_remove(fp8_transaction *t, const char *name); /* one that was found */
/* In the order of their bytes. */
typedef void fp8_visitor(void *context, const char *name, const fp8_view *view);
void fp8_names_visit(fp8_state *state, fp8_visitor *visit, void *context);
void fp8_names_prune(fp8_transaction *t);
void fp8_names_free(fp8_state *state);

/* ---- bind.c ---------------------------------------------------------------------------------- */

/* An operation with pointers for its resident tensors. */
typedef struct fp8_bound {
  fp8d_op op;
  const fp8d_op *given;
  /* By role and index: the view whose data a tensor is, or NULL. NULL for a role without any. */
  fp8_view **views[FP8_ROLE_COUNT];
} fp8_bound;

/* Also holds their storage, as the operation reads or writes it. */
fp8d_status fp8_bind(fp8_transaction *t, const fp8d_op *op, fp8_bound *bound);

static inline fp8_view *fp8_scaled_view(const fp8_bound *bound, fp8_role role, size_t index) {
  fp8_view *view = bound->views[role] ? bound->views[role][index] : NULL;
  return view && view->scaled ? view : NULL;
}

/* Calls `each` for every index of a list, and names the tensor at which it fails. */
typedef fp8d_status fp8_each(fp8_transaction *t, const fp8_bound *bound, size_t index);
fp8d_status fp8_for_each(fp8_transaction *t, const fp8_bound *bound, fp8_role role, fp8_each *each);

/* ---- groups.c: like work on many tensors, gathered into few operations ----------------------- */

/* Work of a later phase may read what an earlier one wrote. */
typedef enum fp8_phase {
  FP8_WIDEN, /* the tiles that a partial write touches, to floats */
  FP8_MERGE, /* the new values into those */
  FP8_FIRST,
  FP8_SECOND,
  FP8_LAST
} fp8_phase;

/* `single` has at most one tensor in each list, which is copied. */
fp8d_status fp8_group_add(fp8_transaction *t, fp8_phase phase, const fp8d_op *single);
fp8d_status fp8_group_copy(fp8_transaction *t, const fp8d_tensor *from, const fp8d_tensor *to);
/* Sets every element of an F32 or E8M0 tensor to a positive `value`, a power of two for E8M0. */
fp8d_status fp8_group_fill(fp8_transaction *t, const fp8d_tensor *tensor, float value);
/* Call before adding work that writes `storage`: one operation cannot write its transpose twice. */
fp8d_status fp8_group_writes(fp8_transaction *t, fp8_storage *storage);
fp8d_status fp8_groups_flush(fp8_transaction *t);

/* ---- cast.c: FP8 tensors, one at a time, into groups ----------------------------------------- */

/* Quantizes the floats of `request.x` into `request.out`, a pointer into `view`. It takes the
 * request's scale, amax, stats, flag, skip and recipe, and all else from the storage. A tile that
 * is written in part is quantized anew from its old and new values. */
fp8d_status fp8_cast_into(fp8_transaction *t, const fp8_view *view, fp8d_op request);
fp8d_status fp8_cast_from(fp8_transaction *t, const fp8_view *view, const fp8d_tensor *codes,
                          const fp8d_tensor *out, fp8d_list skip);
/* Brings a kept transpose up to date after `written` has changed. */
fp8d_status fp8_refresh_transpose(fp8_transaction *t, const fp8_storage *storage,
                                  const fp8d_tensor *written);
fp8d_status fp8_refresh_transposed_scales(fp8_transaction *t, const fp8_storage *storage);

/* ---- recipes.c ------------------------------------------------------------------------------- */

fp8d_status fp8_recipe_check_slots(const char *name, const fp8_storage *recipe, int64_t first,
                                   int64_t count, fp8d_error *error);
fp8d_status fp8_recipe_check_format(const char *name, const fp8_storage *recipe, int64_t slot,
                                    fp8d_dtype format, fp8d_error *error);
/* Fails if the operation has a rule for deriving scales that the recipe would ignore. */
fp8d_status fp8_recipe_check_rule(const fp8d_op *op, const fp8_storage *recipe, fp8d_error *error);
/* Replaces the recipe of a quantize or Adam step by what it stands for. */
fp8d_status fp8_recipe_apply(fp8_transaction *t, fp8d_op *op);

/* ---- The operations -------------------------------------------------------------------------- */

typedef fp8d_status fp8_planner(fp8_transaction *t, const fp8d_op *op);

fp8_planner fp8_plan_compute;
fp8_planner fp8_plan_create, fp8_plan_free, fp8_plan_clone, fp8_plan_set_layout;
fp8_planner fp8_plan_write, fp8_plan_read;
fp8_planner fp8_plan_view;
fp8_planner fp8_plan_describe;
fp8_planner fp8_plan_recipe_create, fp8_plan_recipe_update, fp8_plan_recipe_reset,
    fp8_plan_recipe_free;

/* Fails unless `role` has as many tensors as x. */
fp8d_status fp8_check_paired(const fp8d_op *op, fp8_role role, fp8d_error *error);
/* Fails unless the descriptor names a whole tensor: no shard, no part. */
fp8d_status fp8_check_whole(const fp8d_tensor *tensor, fp8d_error *error);
