#include "files/store/listing.h"

#include <stdlib.h>

#include "files/store/record.h"

typedef struct reader {
  store_listing *listing;
  json_t *wanted; /* from each name to whether it was found; NULL for all */
} reader;

static bool keep(store_listing *listing, const json_t *item) {
  if (listing->count == listing->capacity) {
    const size_t capacity = 2 * listing->capacity + 64;
    store_listed *names = reallocarray(listing->names, capacity, sizeof *names);
    if (!names) return false;
    listing->names = names;
    listing->capacity = capacity;
  }
  char *text = json_dumps(item, JSON_COMPACT);
  if (!text) return false;
  store_listed *kept = &listing->names[listing->count++];
  *kept =
      (store_listed){file_join(&listing->arena, "", 0, store_text_at(item, "name")),
                     file_join(&listing->arena, "", 0, text),
                     json_integer_value(json_object_get(json_object_get(item, "storage"), "id"))};
  free(text);
  return kept->name && kept->text;
}

/* Every recipe is kept for now, since a later page may hold a tensor that is bound to it. */
static bool take_page(const reader *r, const json_t *page) {
  size_t i;
  const json_t *item;
  json_array_foreach(json_object_get(page, "recipes"), i, item) {
    if (!keep(r->listing, item)) return false;
  }
  json_array_foreach(json_object_get(page, "tensors"), i, item) {
    if (r->wanted && !json_object_get(r->wanted, store_text_at(item, "name"))) continue;
    const json_t *scaling = json_object_get(json_object_get(item, "storage"), "scaling");
    const char *recipe = store_text_at(scaling, "recipe");
    if (r->wanted && recipe && json_object_set_new(r->wanted, recipe, json_false())) return false;
    if (!keep(r->listing, item)) return false;
  }
  return true;
}

static fp8d_status read_pages(const reader *r, const store_runner *runner, fp8d_error *error) {
  char after[FP8D_MAX_NAME + 1] = "";
  do {
    char *text = NULL;
    const fp8d_op op =
        FP8D_OP(FP8D_OP_DESCRIBE, .after = *after ? after : NULL, .limit = STORE_PAGE);
    FP8_TRY(runner->run(runner->context, &op, 1, &text, error));
    json_t *page = text ? json_loads(text, 0, NULL) : NULL;
    free(text);
    const bool is_taken = page && take_page(r, page);
    const char *next = store_text_at(page, "next");
    snprintf(after, sizeof after, "%s", next ? next : "");
    json_decref(page);
    if (!is_taken) return fp8_fail_memory(error);
  } while (*after);
  return FP8D_OK;
}

static fp8d_status keep_wanted(const reader *r, const char *const *names, size_t count,
                               fp8d_error *error) {
  store_listing *listing = r->listing;
  size_t kept = 0;
  for (size_t i = 0; i < listing->count; i++) {
    void *place = json_object_iter_at(r->wanted, listing->names[i].name);
    if (!place) continue;
    json_object_iter_set(r->wanted, place, json_true());
    listing->names[kept++] = listing->names[i];
  }
  listing->count = kept;
  for (size_t i = 0; i < count; i++)
    if (!json_is_true(json_object_get(r->wanted, names[i])))
      return fp8_fail(error, FP8D_NOT_FOUND, "there is no tensor or recipe named '%s'", names[i]);
  return FP8D_OK;
}

static fp8d_status read_wanted(const reader *r, const store_runner *runner,
                               const char *const *names, size_t count, fp8d_error *error) {
  for (size_t i = 0; i < count; i++) {
    FP8_TRY(fp8_name_check(names[i], error));
    if (json_object_set_new(r->wanted, names[i], json_false())) return fp8_fail_memory(error);
  }
  FP8_TRY(read_pages(r, runner, error));
  return keep_wanted(r, names, count, error);
}

static int compare_listed(const void *left, const void *right) {
  const store_listed *a = left, *b = right;
  if (a->storage != b->storage) return a->storage < b->storage ? -1 : 1;
  return strcmp(a->name, b->name);
}

fp8d_status store_listing_read(store_listing *listing, const store_runner *runner,
                               const char *const *names, size_t count, fp8d_error *error) {
  const reader r = {listing, names ? json_object() : NULL};
  if (names && !r.wanted) return fp8_fail_memory(error);
  const fp8d_status status =
      names ? read_wanted(&r, runner, names, count, error) : read_pages(&r, runner, error);
  json_decref(r.wanted);
  FP8_TRY(status);
  if (listing->count) qsort(listing->names, listing->count, sizeof *listing->names, compare_listed);
  for (size_t i = 0; i < listing->count; i++) listing->bytes += strlen(listing->names[i].text);
  return FP8D_OK;
}

void store_listing_free(store_listing *listing) {
  fp8_arena_free(&listing->arena);
  free(listing->names);
}

/* Turns a tensor of the report inside out: it becomes a view in the record of its storage. */
static bool add_view(json_t *views, json_t *tensor) {
  json_object_del(tensor, "storage");
  json_object_del(tensor, "scaled");
  return json_array_append_new(views, tensor) == 0;
}

static json_t *take_storage(store_listing *listing, json_t *first) {
  const int64_t id = listing->names[listing->next - 1].storage;
  json_t *storage = json_incref(json_object_get(first, "storage"));
  json_t *views = json_array();
  bool is_whole = add_view(views, first);
  while (is_whole && listing->next < listing->count && listing->names[listing->next].storage == id)
    is_whole = add_view(views, json_loads(listing->names[listing->next++].text, 0, NULL));
  if (json_object_set_new(storage, "views", views) == 0 && is_whole) return storage;
  json_decref(storage);
  return NULL;
}

json_t *store_listing_take(store_listing *listing) {
  const store_listed *listed = &listing->names[listing->next++];
  json_t *record = json_loads(listed->text, 0, NULL);
  if (record && listed->storage) record = take_storage(listing, record);
  const char *const passing[] = {"id", "version", "bytes", "transpose_bytes"};
  for (size_t i = 0; i < sizeof passing / sizeof *passing; i++) json_object_del(record, passing[i]);
  return record;
}
