/* The one namespace of a tenant's tensors and recipes. A removed name keeps its node until the
 * transaction ends, so that undoing needs no memory. */
#include <search.h>
#include <stdlib.h>

#include "engine/resident/transaction.h"

static int compare_names(const void *a, const void *b) {
  return strcmp(((const fp8_name *)a)->text, ((const fp8_name *)b)->text);
}

static fp8_name *find_node(fp8_state *state, const char *text) {
  fp8_name **node = tfind(&(fp8_name){text}, &state->names, compare_names);
  return node ? *node : NULL;
}

static fp8d_status find_view(fp8_transaction *t, const char *text, bool recipe, fp8_view **view) {
  const char *const kinds[] = {"tensor", "recipe"};
  if (!text) return fp8_fail(t->error, FP8D_INVALID, "it needs the name of a recipe");
  const fp8_name *name = find_node(t->state, text);
  if (!name || !name->view)
    return fp8_fail(t->error, FP8D_NOT_FOUND, "there is no %s named '%s'", kinds[recipe], text);
  if (fp8_is_recipe(name->view->storage) != recipe)
    return fp8_fail(t->error, FP8D_INVALID, "'%s' is a %s, not a %s", text, kinds[!recipe],
                    kinds[recipe]);
  *view = name->view;
  return FP8D_OK;
}

fp8d_status fp8_find_tensor(fp8_transaction *t, const char *name, fp8_view **view) {
  return find_view(t, name, false, view);
}

fp8d_status fp8_find_recipe(fp8_transaction *t, const char *name, fp8_storage **recipe) {
  fp8_view *view;
  FP8_TRY(find_view(t, name, true, &view));
  *recipe = view->storage;
  return FP8D_OK;
}

static fp8_name *add_node(fp8_state *state, const char *text) {
  const size_t size = strlen(text) + 1;
  fp8_name *name = calloc(1, sizeof *name + size);
  if (!name) return NULL;
  name->text = memcpy(name + 1, text, size);
  if (tsearch(name, &state->names, compare_names)) return name;
  free(name);
  return NULL;
}

static void touch(fp8_transaction *t, fp8_name *name) {
  if (name->touched) return;
  name->touched = true;
  name->next_touched = t->touched;
  t->touched = name;
}

fp8d_status fp8_name_add(fp8_transaction *t, const char *name, const fp8_view *like) {
  fp8_name *node = find_node(t->state, name);
  if (node && node->view)
    return fp8_fail(t->error, FP8D_EXISTS, "the name '%s' is taken: free it first", name);
  if (!node) node = add_node(t->state, name);
  if (!node) return fp8_fail_memory(t->error);
  touch(t, node);
  fp8_view *view;
  FP8_TRY(fp8_view_new(like, name, &view, t->error));
  t->state->name_bytes += view->name_bytes;
  return fp8_claim_replace(t, &node->view, view, fp8_view_free);
}

fp8d_status fp8_name_storage(fp8_transaction *t, const char *name, fp8_storage *storage) {
  fp8d_status status = fp8_claim_hold(t, storage, FP8_TO_FILL);
  if (!status) status = fp8_name_add(t, name, &storage->whole);
  fp8_storage_release(storage);
  return status;
}

fp8d_status fp8_name_remove(fp8_transaction *t, const char *name) {
  fp8_name *node = find_node(t->state, name);
  touch(t, node);
  t->state->name_bytes -= node->view->name_bytes;
  return fp8_claim_replace(t, &node->view, NULL, fp8_view_free);
}

typedef struct walk {
  fp8_visitor *visit;
  void *context;
} walk;

static void visit_node(const void *node, VISIT moment, void *context) {
  const walk *self = context;
  const fp8_name *name = *(fp8_name *const *)node;
  if ((moment == postorder || moment == leaf) && name->view)
    self->visit(self->context, name->text, name->view);
}

void fp8_names_visit(fp8_state *state, fp8_visitor *visit, void *context) {
  twalk_r(state->names, visit_node, &(walk){visit, context});
}

void fp8_names_prune(fp8_transaction *t) {
  for (fp8_name *name = t->touched, *next; name; name = next) {
    next = name->next_touched;
    name->touched = false;
    if (name->view) continue;
    tdelete(name, &t->state->names, compare_names);
    free(name);
  }
}

static void free_node(void *node) {
  fp8_view_free(((fp8_name *)node)->view);
  free(node);
}

void fp8_names_free(fp8_state *state) { tdestroy(state->names, free_node); }
