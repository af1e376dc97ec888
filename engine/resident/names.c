/* The one namespace of a tenant's tensors and recipes. A removed name keeps its node until the
 * transaction ends, so that undoing needs no memory. */
#include <search.h>
#include <stdlib.h>

#include "engine/resident/transaction.h"

static int compare_names(const void *a, const void *b) {
  return strcmp(((const resident_name *)a)->text, ((const resident_name *)b)->text);
}

static resident_name *find_node(resident_state *state, const char *text) {
  resident_name **node = tfind(&(resident_name){text}, &state->names, compare_names);
  return node ? *node : NULL;
}

resident_view *resident_find(resident_transaction *t, const char *name) {
  const resident_name *node = find_node(t->state, name);
  return node ? node->view : NULL;
}

static fp8d_status find_view(resident_transaction *t, const char *text, bool recipe,
                             resident_view **view) {
  const char *const kinds[] = {"tensor", "recipe"};
  if (!text) return fp8_fail(t->error, FP8D_INVALID, "it needs the name of a recipe");
  const resident_name *name = find_node(t->state, text);
  if (!name || !name->view)
    return fp8_fail(t->error, FP8D_NOT_FOUND, "there is no %s named '%s'", kinds[recipe], text);
  if (resident_is_recipe(name->view->storage) != recipe)
    return fp8_fail(t->error, FP8D_INVALID, "'%s' is a %s, not a %s", text, kinds[!recipe],
                    kinds[recipe]);
  *view = name->view;
  return FP8D_OK;
}

fp8d_status resident_find_tensor(resident_transaction *t, const char *name, resident_view **view) {
  return find_view(t, name, false, view);
}

fp8d_status resident_find_recipe(resident_transaction *t, const char *name,
                                 resident_storage **recipe) {
  resident_view *view;
  FP8_TRY(find_view(t, name, true, &view));
  *recipe = view->storage;
  return FP8D_OK;
}

static resident_name *add_node(resident_state *state, const char *text) {
  const size_t size = strlen(text) + 1;
  resident_name *name = calloc(1, sizeof *name + size);
  if (!name) return NULL;
  name->text = memcpy(name + 1, text, size);
  if (tsearch(name, &state->names, compare_names)) return name;
  free(name);
  return NULL;
}

static void touch(resident_transaction *t, resident_name *name) {
  if (name->touched) return;
  name->touched = true;
  name->next_touched = t->touched;
  t->touched = name;
}

/* A tensor that is bound to a recipe keeps that from being freed. */
static fp8d_status count_name(resident_transaction *t, const resident_view *view, int64_t more) {
  t->state->name_bytes += more * view->name_bytes;
  if (!view->lease) resident_claim_note(t->claim, RESIDENT_LASTING_CHANGE);
  if (view->lease && more < 0) resident_claim_note(t->claim, RESIDENT_LEASED_NAME_FREED);
  const char *name = view->storage->settings.recipe;
  if (!name) return FP8D_OK;
  resident_view *recipe;
  FP8_TRY(find_view(t, name, true, &recipe));
  if (recipe->lease && recipe->lease != view->lease)
    return fp8_fail(t->error, FP8D_INVALID,
                    "recipe '%s' is leased, so its tensors must be leased by the same client",
                    name);
  return resident_claim_count(t, &recipe->storage->bound_names, more);
}

fp8d_status resident_name_add(resident_transaction *t, const char *name,
                              const resident_view *like) {
  resident_name *node = find_node(t->state, name);
  if (node && node->view)
    return fp8_fail(t->error, FP8D_EXISTS, "the name '%s' is taken: free it first", name);
  if (!node) node = add_node(t->state, name);
  if (!node) return fp8_fail_memory(t->error);
  touch(t, node);
  resident_view *view;
  FP8_TRY(resident_view_new(like, name, t->lease_of_names, &view, t->error));
  FP8_TRY(resident_claim_replace(t, &node->view, view, resident_view_free));
  if (!view->lease) view->storage->is_leased = false;
  return count_name(t, view, 1);
}

fp8d_status resident_accept_existing(resident_transaction *t, const char *name,
                                     const resident_view *old, bool is_alike) {
  /* The caller relies on the name as if it had made it, and must hear if a crash loses it. */
  resident_claim_note(t->claim, old->lease ? RESIDENT_ANY_CHANGE : RESIDENT_LASTING_CHANGE);
  if (is_alike && old->lease == t->lease_of_names) return FP8D_OK;
  return fp8_fail(t->error, FP8D_EXISTS, "the name '%s' is taken, and has %s", name,
                  is_alike ? "another owner" : "another dtype, shape or settings");
}

fp8d_status resident_name_storage(resident_transaction *t, const char *name,
                                  resident_storage *storage) {
  storage->is_leased = t->lease_of_names != 0;
  fp8d_status status = resident_claim_hold(t, storage, RESIDENT_TO_FILL);
  if (!status) status = resident_name_add(t, name, &storage->whole);
  resident_storage_release(storage);
  return status;
}

fp8d_status resident_name_remove(resident_transaction *t, const char *name) {
  resident_name *node = find_node(t->state, name);
  touch(t, node);
  FP8_TRY(count_name(t, node->view, -1));
  return resident_claim_replace(t, &node->view, NULL, resident_view_free);
}

typedef struct walk {
  resident_visitor *visit;
  void *context;
} walk;

/* twalk passes no context, and twalk_r needs glibc 2.30. */
static _Thread_local walk this_walk;

static void visit_node(const void *node, VISIT moment, int depth) {
  (void)depth;
  const resident_name *name = *(resident_name *const *)node;
  if ((moment == postorder || moment == leaf) && name->view)
    this_walk.visit(this_walk.context, name->text, name->view);
}

void resident_names_visit(resident_state *state, resident_visitor *visit, void *context) {
  this_walk = (walk){visit, context};
  twalk(state->names, visit_node);
}

/* A key that matches no name, and on its way down the tree passes the next one last. */
typedef struct successor_search {
  const char *after;
  const resident_name *found;
} successor_search;

static int compare_to_successor(const void *key, const void *node) {
  successor_search *search = (successor_search *)key;
  const resident_name *name = node;
  if (strcmp(search->after, name->text) >= 0) return 1;
  search->found = name;
  return -1;
}

const resident_name *resident_name_after(resident_state *state, const char *after) {
  for (;;) {
    successor_search search = {after ? after : ""};
    tfind(&search, &state->names, compare_to_successor);
    if (!search.found || search.found->view) return search.found;
    after = search.found->text;
  }
}

void resident_names_prune(resident_transaction *t) {
  for (resident_name *name = t->touched, *next; name; name = next) {
    next = name->next_touched;
    name->touched = false;
    if (name->view) continue;
    tdelete(name, &t->state->names, compare_names);
    free(name);
  }
}

static void free_node(void *node) {
  resident_view_free(((resident_name *)node)->view);
  free(node);
}

void resident_names_free(resident_state *state) { tdestroy(state->names, free_node); }
