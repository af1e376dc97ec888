/* One batch's hold on the state: the storage that it uses, and its place in each one's queue. */
#pragma once

#include "core/error.h"

typedef struct resident_claim resident_claim;

typedef enum resident_change_kind {
  RESIDENT_ANY_CHANGE,
  RESIDENT_LASTING_CHANGE, /* to something that is not leased */
  RESIDENT_LEASED_NAME_FREED,
  RESIDENT_CHANGE_KINDS
} resident_change_kind;

/* Whether the batch changes names or resident bytes, and so must run to its end. */
bool resident_claim_writes(const resident_claim *claim);
/* The number of the change that it makes, or 0. */
int64_t resident_claim_change(const resident_claim *claim);
/* Whether planning has already changed names or layouts, so that it counts as started. */
bool resident_claim_committed(const resident_claim *claim);
/* Whether every earlier claim that conflicts with this one is released. It is called with the
 * engine locked, so it never waits for planning. */
bool resident_claim_ready(resident_claim *claim);
/* Notes on the storage that the claim writes who has queued those writes: see resident_state_spoil.
 */
void resident_claim_sign(const resident_claim *claim, const void *writer);
/* Fails if a ready claim holds storage that an earlier batch left unfilled or spoiled. */
fp8d_status resident_claim_check(const resident_claim *claim, fp8d_error *error);
/* `completed` is false if a committed plan failed partway: storage that it was to fill must then
 * never be readable, since it may hold another tenant's bytes. */
void resident_claim_release(resident_claim *claim, bool completed);
