/* Claims. Each storage queues its holds in the order of planning, which is one order for the whole
 * tenant, so batches that wait for each other cannot form a cycle. */
#include "engine/resident/claim.h"

#include "engine/resident/transaction.h"

typedef struct resident_hold {
  resident_storage *storage;
  resident_intent intent;
  int64_t version_before; /* these two are put back if the batch is refused */
  bool was_fresh;
  struct resident_hold *earlier, *later; /* on the storage */
  struct resident_hold *next;            /* in the claim */
} resident_hold;

typedef struct change {
  void **place;
  void *before;
  void (*destroy)(void *value);
  struct change *older;
} change;

typedef struct addition {
  int64_t *count, more;
  struct addition *older;
} addition;

struct resident_claim {
  resident_state *state;
  int64_t serial;
  resident_hold *holds;
  resident_hold *unready; /* the holds before it are known to be free */
  change *changes;
  addition *additions;
  bool writes, makes[RESIDENT_CHANGE_KINDS];
};

fp8d_status resident_claim_begin(resident_transaction *t) {
  t->claim = fp8_arena_alloc(t->plan->arena, 1, sizeof *t->claim);
  if (!t->claim) return fp8_fail_memory(t->error);
  *t->claim = (resident_claim){.state = t->state, .serial = ++t->state->serial};
  t->groups_serial = ++t->state->serial;
  return FP8D_OK;
}

fp8d_status resident_claim_hold(resident_transaction *t, resident_storage *storage,
                                resident_intent intent) {
  resident_claim *claim = t->claim;
  claim->writes |= intent != RESIDENT_TO_READ;
  claim->makes[RESIDENT_LASTING_CHANGE] |= intent != RESIDENT_TO_READ && !storage->is_leased;
  if (storage->claim_serial != claim->serial) {
    resident_hold *hold = fp8_arena_alloc(t->plan->arena, 1, sizeof *hold);
    if (!hold) return fp8_fail_memory(t->error);
    *hold = (resident_hold){.storage = storage,
                            .version_before = storage->version,
                            .was_fresh = storage->is_fresh,
                            .next = claim->holds};
    claim->holds = storage->claim_hold = hold;
    storage->claim_serial = claim->serial;
    storage->references++;
  }
  if (intent > storage->claim_hold->intent) storage->claim_hold->intent = intent;
  if (intent != RESIDENT_TO_READ) storage->version = claim->serial;
  return FP8D_OK;
}

fp8d_status resident_claim_replace(resident_transaction *t, void *place, void *value,
                                   void (*destroy)(void *value)) {
  change *made = fp8_arena_alloc(t->plan->arena, 1, sizeof *made);
  if (!made) {
    destroy(value);
    return fp8_fail_memory(t->error);
  }
  *made = (change){place, NULL, destroy, t->claim->changes};
  memcpy(&made->before, place, sizeof value);
  memcpy(place, &value, sizeof value);
  t->claim->changes = made;
  t->claim->writes = true;
  return FP8D_OK;
}

fp8d_status resident_claim_count(resident_transaction *t, int64_t *count, int64_t more) {
  addition *made = fp8_arena_alloc(t->plan->arena, 1, sizeof *made);
  if (!made) return fp8_fail_memory(t->error);
  *made = (addition){count, more, t->claim->additions};
  t->claim->additions = made;
  *count += more;
  return FP8D_OK;
}

void resident_claim_note(resident_claim *claim, resident_change_kind kind) {
  claim->writes = claim->makes[kind] = true;
}

static void release_storage(const resident_claim *claim) {
  for (const resident_hold *hold = claim->holds; hold; hold = hold->next)
    resident_storage_release(hold->storage);
}

void resident_claim_undo(resident_claim *claim) {
  for (const addition *made = claim->additions; made; made = made->older)
    *made->count -= made->more;
  for (const resident_hold *hold = claim->holds; hold; hold = hold->next) {
    hold->storage->version = hold->version_before;
    hold->storage->is_fresh = hold->was_fresh;
  }
  for (const change *made = claim->changes; made; made = made->older) {
    void *value;
    memcpy(&value, made->place, sizeof value);
    memcpy(made->place, &made->before, sizeof value);
    made->destroy(value);
  }
  release_storage(claim);
}

void resident_claim_commit(resident_claim *claim) {
  claim->makes[RESIDENT_ANY_CHANGE] = claim->writes;
  for (int kind = 0; kind < RESIDENT_CHANGE_KINDS; kind++)
    if (claim->makes[kind]) claim->state->last_changes[kind] = claim->serial;
  pthread_mutex_lock(&claim->state->holding);
  for (resident_hold *hold = claim->holds; hold; hold = hold->next) {
    hold->earlier = hold->storage->last_hold;
    if (hold->earlier) hold->earlier->later = hold;
    hold->storage->last_hold = hold;
  }
  claim->unready = claim->holds;
  pthread_mutex_unlock(&claim->state->holding);
}

bool resident_claim_writes(const resident_claim *claim) { return claim->writes; }
int64_t resident_claim_change(const resident_claim *claim) {
  return claim->writes ? claim->serial : 0;
}
bool resident_claim_committed(const resident_claim *claim) { return claim->changes != NULL; }

static bool must_wait(const resident_hold *hold) {
  for (const resident_hold *other = hold->earlier; other; other = other->earlier)
    if (hold->intent != RESIDENT_TO_READ || other->intent != RESIDENT_TO_READ) return true;
  return false;
}

bool resident_claim_ready(resident_claim *claim) {
  pthread_mutex_lock(&claim->state->holding);
  while (claim->unready && !must_wait(claim->unready)) claim->unready = claim->unready->next;
  pthread_mutex_unlock(&claim->state->holding);
  return claim->unready == NULL;
}

void resident_claim_sign(const resident_claim *claim, const void *writer) {
  pthread_mutex_lock(&claim->state->holding);
  for (const resident_hold *hold = claim->holds; hold; hold = hold->next) {
    resident_storage *storage = hold->storage;
    if (hold->intent == RESIDENT_TO_READ) continue;
    storage->has_had_other_writers |= storage->ordered_writer && storage->ordered_writer != writer;
    storage->ordered_writer = writer;
    storage->ordered_change = claim->serial;
  }
  pthread_mutex_unlock(&claim->state->holding);
}

fp8d_status resident_claim_check(const resident_claim *claim, fp8d_error *error) {
  bool unfilled = false;
  bool is_spoiled = false;
  pthread_mutex_lock(&claim->state->holding);
  for (const resident_hold *hold = claim->holds; hold; hold = hold->next) {
    unfilled |= hold->storage->unfilled;
    is_spoiled |= hold->storage->is_spoiled;
  }
  pthread_mutex_unlock(&claim->state->holding);
  if (is_spoiled)
    return fp8_fail(error, FP8D_INVALID,
                    "the batch uses a tensor or recipe that a client was writing from its GPU when "
                    "it died or stalled, so its values are unknown: free it, and create it again");
  if (!unfilled) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID,
                  "the batch uses a tensor or recipe whose creation failed halfway: free it");
}

void resident_claim_release(resident_claim *claim, bool completed) {
  pthread_mutex_lock(&claim->state->holding);
  for (const resident_hold *hold = claim->holds; hold; hold = hold->next) {
    if (hold->earlier) hold->earlier->later = hold->later;
    *(hold->later ? &hold->later->earlier : &hold->storage->last_hold) = hold->earlier;
    hold->storage->unfilled |= !completed && hold->intent == RESIDENT_TO_FILL;
  }
  pthread_mutex_unlock(&claim->state->holding);
  for (const change *made = claim->changes; made; made = made->older) made->destroy(made->before);
  release_storage(claim);
}
