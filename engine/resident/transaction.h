/* Planning one batch against a tenant's state. Names and layouts change as it goes, so that later
 * operations see them, and every change is logged so that a refusal can undo it. Data changes only
 * when the plan runs. */
#pragma once

#include "core/plan.h"
#include "engine/resident/budget.h"
#include "engine/resident/storage.h"

enum { RESIDENT_MAX_GROUPS = 32 };

typedef struct resident_transaction {
  resident_state *state;
  fp8_plan *plan;
  resident_budget *budget;
  struct resident_claim *claim;
  fp8d_error *error;
  uint64_t lease, lease_of_names; /* the batch's; and that, or 0, for the operation at hand */
  resident_name *touched;
  char *report;
  const fp8d_op *reporter; /* the last FP8D_OP_DESCRIBE; the others are only checked */

  struct resident_group *groups[RESIDENT_MAX_GROUPS];
  size_t group_count;
  int64_t groups_serial;
} resident_transaction;

/* ---- claim.c --------------------------------------------------------------------------------- */

typedef enum resident_intent {
  RESIDENT_TO_READ,
  RESIDENT_TO_WRITE,
  RESIDENT_TO_FILL
} resident_intent;

fp8d_status resident_claim_begin(resident_transaction *t);
fp8d_status resident_claim_hold(resident_transaction *t, resident_storage *storage,
                                resident_intent intent);
/* Stores `value` at `place`, and takes it over even on failure. What was there is freed when the
 * batch ends, after all earlier users. */
fp8d_status resident_claim_replace(resident_transaction *t, void *place, void *value,
                                   void (*destroy)(void *value));
/* Adds to `*count`, until the batch is refused. */
fp8d_status resident_claim_count(resident_transaction *t, int64_t *count, int64_t more);
/* The batch counts as a change of that kind. */
void resident_claim_note(struct resident_claim *claim, resident_change_kind kind);
void resident_claim_commit(struct resident_claim *claim);
void resident_claim_undo(struct resident_claim *claim);

/* ---- names.c --------------------------------------------------------------------------------- */

/* Of a tensor or recipe; NULL if there is none. */
resident_view *resident_find(resident_transaction *t, const char *name);
fp8d_status resident_find_tensor(resident_transaction *t, const char *name, resident_view **view);
fp8d_status resident_find_recipe(resident_transaction *t, const char *name,
                                 resident_storage **recipe);
fp8d_status resident_name_add(resident_transaction *t, const char *name, const resident_view *like);
/* For FP8D_EXIST_OK: fails unless the name that exists is what the operation would have made. */
fp8d_status resident_accept_existing(resident_transaction *t, const char *name,
                                     const resident_view *old, bool is_alike);
/* Names new storage, to be filled by this batch, and takes over the caller's reference. */
fp8d_status resident_name_storage(resident_transaction *t, const char *name,
                                  resident_storage *storage);
fp8d_status resident_name_remove(resident_transaction *t,
                                 const char *name); /* one that was found */
/* In the order of their bytes. */
typedef void resident_visitor(void *context, const char *name, const resident_view *view);
void resident_names_visit(resident_state *state, resident_visitor *visit, void *context);
/* The first name that follows `after`, which may be NULL; NULL if there is none. */
const resident_name *resident_name_after(resident_state *state, const char *after);
void resident_names_prune(resident_transaction *t);
void resident_names_free(resident_state *state);

/* ---- bind.c ---------------------------------------------------------------------------------- */

/* An operation with pointers for its resident tensors. */
typedef struct resident_bound {
  fp8d_op op;
  const fp8d_op *given;
  /* By role and index: the view whose data a tensor is, or NULL. NULL for a role without any. */
  resident_view **views[FP8_ROLE_COUNT];
} resident_bound;

/* Also holds their storage, as the operation reads or writes it. */
fp8d_status resident_bind(resident_transaction *t, const fp8d_op *op, resident_bound *bound);

static inline resident_view *resident_scaled_view(const resident_bound *bound, fp8_role role,
                                                  size_t index) {
  resident_view *view = bound->views[role] ? bound->views[role][index] : NULL;
  return view && view->scaled ? view : NULL;
}

/* Calls `each` for every index of a list, and names the tensor at which it fails. */
typedef fp8d_status resident_each(resident_transaction *t, const resident_bound *bound,
                                  size_t index);
fp8d_status resident_for_each(resident_transaction *t, const resident_bound *bound, fp8_role role,
                              resident_each *each);

/* Fails unless `role` has as many tensors as x. */
fp8d_status resident_check_paired(const fp8d_op *op, fp8_role role, fp8d_error *error);
/* Fails unless the descriptor names a whole tensor: no shard, no part. */
fp8d_status resident_check_whole(const fp8d_tensor *tensor, fp8d_error *error);

/* ---- groups.c: like work on many tensors, gathered into few operations ----------------------- */

/* Work of a later phase may read what an earlier one wrote. */
typedef enum resident_phase {
  RESIDENT_WIDEN, /* the tiles that a partial write touches, to floats */
  RESIDENT_MERGE, /* the new values into those */
  RESIDENT_FIRST,
  RESIDENT_SECOND,
  RESIDENT_LAST
} resident_phase;

/* `single` has at most one tensor in each list, which is copied. */
fp8d_status resident_group_add(resident_transaction *t, resident_phase phase,
                               const fp8d_op *single);
fp8d_status resident_group_copy(resident_transaction *t, const fp8d_tensor *from,
                                const fp8d_tensor *to);
/* Sets every element of a tensor of scales to a positive `value`, a power of two for E8M0. */
fp8d_status resident_group_fill(resident_transaction *t, const fp8d_tensor *tensor, float value);
/* Call before adding work that writes `storage`: one operation cannot write its transpose twice. */
fp8d_status resident_group_writes(resident_transaction *t, resident_storage *storage);
fp8d_status resident_groups_flush(resident_transaction *t);

/* ---- cast.c: FP8 tensors, one at a time, into groups ----------------------------------------- */

/* Quantizes the floats of `request.x` into `request.out`, a pointer into `view`. It takes the
 * request's scale, global_amax, amax, stats, flag, skip and recipe, and all else from the storage.
 * A tile that is written in part is quantized anew from its old and new values. */
fp8d_status resident_cast_into(resident_transaction *t, const resident_view *view, fp8d_op request);
fp8d_status resident_cast_from(resident_transaction *t, const resident_view *view,
                               const fp8d_tensor *codes, const fp8d_tensor *out, fp8d_list skip);
/* Fails unless a write to `shard`, from resident_storage_shard, may change its scales. */
fp8d_status resident_check_written_whole(const resident_storage *storage, const fp8d_tensor *shard,
                                         fp8d_error *error);
/* Brings a kept transpose up to date after `written` has changed. */
fp8d_status resident_refresh_transpose(resident_transaction *t, const resident_storage *storage,
                                       const fp8d_tensor *written);
fp8d_status resident_refresh_transposed_scales(resident_transaction *t,
                                               const resident_storage *storage);

/* ---- recipes.c ------------------------------------------------------------------------------- */

fp8d_status resident_recipe_check_slots(const char *name, const resident_storage *recipe,
                                        int64_t first, int64_t count, fp8d_error *error);
fp8d_status resident_recipe_check_format(const char *name, const resident_storage *recipe,
                                         int64_t slot, fp8d_dtype format, fp8d_error *error);
/* Fails if the operation has a rule for deriving scales that the recipe would ignore. */
fp8d_status resident_recipe_check_rule(const fp8d_op *op, const resident_storage *recipe,
                                       fp8d_error *error);
/* Replaces the recipe of a quantize or Adam step by what it stands for. */
fp8d_status resident_recipe_apply(resident_transaction *t, fp8d_op *op);

/* ---- The operations -------------------------------------------------------------------------- */

typedef fp8d_status resident_planner(resident_transaction *t, const fp8d_op *op);

resident_planner resident_plan_compute;
resident_planner resident_plan_create, resident_plan_free, resident_plan_clone,
    resident_plan_set_layout;
resident_planner resident_plan_write, resident_plan_read;
resident_planner resident_plan_view, resident_plan_end_lease;
resident_planner resident_plan_describe;
resident_planner resident_plan_recipe_create, resident_plan_recipe_update,
    resident_plan_recipe_reset, resident_plan_recipe_free;
