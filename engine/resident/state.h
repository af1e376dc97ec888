/* A tenant's resident tensors and recipes, as the scheduler sees them. */
#pragma once

#include <jansson.h>

#include "core/backend.h"
#include "core/plan.h"
#include "engine/resident/budget.h"
#include "engine/resident/claim.h"
#include "engine/resident/quota.h"

typedef struct resident_state resident_state;

/* Storage comes from `backend`. NULL if memory runs out. */
resident_state *resident_state_new(fp8_backend *backend, resident_quota quota);
void resident_state_free(resident_state *state);

fp8_backend *resident_state_backend(const resident_state *state);

typedef fp8d_status resident_upload(void *to, const void *from, size_t bytes, fp8d_error *error);

/* Gives state that is on the host, or is empty, to a GPU. No batch may be using it. After a failure
 * it is where it was. */
fp8d_status resident_state_move(resident_state *state, fp8_backend *to, resident_upload *upload,
                                fp8d_error *error);

/* The changes that `writer` has signed, from `first_change` on, will be made from wrong inputs. The
 * storage that they write can from now on only be freed. Where several have signed one storage, any
 * such change counts. */
void resident_state_spoil(resident_state *state, const void *writer, int64_t first_change);

/* These never wait for a batch that is being planned. */
int64_t resident_state_last_change(resident_state *state, resident_change_kind kind);
bool resident_state_has_leased_names(resident_state *state);
bool resident_state_is_empty(resident_state *state);
int64_t resident_state_bytes(resident_state *state);

/* Adds the tenant's counts and bytes to a status report. */
void resident_state_add_status(resident_state *state, json_t *status);

/* Plans a checked batch whose temporaries are bound, as one transaction: either every operation
 * is in `plan`, its names have changed and `*claim` is set, or nothing has changed. Errors name the
 * operation. FP8D_OP_STATUS is passed over. `*report` takes the last FP8D_OP_DESCRIBE's JSON, to
 * free(). `budget` is charged for what does not grow with the batch's own size. Names
 * that are made with FP8D_LEASED belong to `lease`. */
fp8d_status resident_state_plan(resident_state *state, const fp8d_op *ops, size_t count,
                                uint64_t lease, fp8_plan *plan, resident_budget *budget,
                                resident_claim **claim, char **report, fp8d_error *error);
