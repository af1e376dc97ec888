/* The report of FP8D_OP_DESCRIBE; docs/state.md lists its fields. */
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>

#include "engine/resident/transaction.h"

/* A name costs a few bytes to repeat, and its record hundreds. */
enum { MAX_REPEATS = 4096 };

/* Records are kept as text, which takes a tenth of the memory of their JSON objects. */
typedef struct record {
  struct record *next;
  char text[];
} record;

typedef struct records {
  record *first, *last;
} records;

typedef struct listing {
  resident_transaction *t;
  bool reports;
  records tensors, recipes;
  const char *next; /* the last name of a page that others follow, or NULL */
  size_t bytes;     /* of all records, with a comma each */
  fp8d_status status;
} listing;

static json_t *shape_json(const fp8d_tensor *tensor) {
  json_t *shape = json_array();
  for (int i = 0; shape && i < tensor->rank; i++) {
    if (json_array_append_new(shape, json_integer(tensor->shape[i])) == 0) continue;
    json_decref(shape);
    shape = NULL;
  }
  return shape;
}

static json_int_t bytes_of(const resident_buffer *buffer) {
  return buffer ? fp8_tensor_bytes(&buffer->tensor) : 0;
}

/* JSON has no infinity, and any epsilon this large acts alike. */
static double finite_epsilon(float epsilon) { return fp8_is_finite(epsilon) ? epsilon : 1e39; }

/* clang-format off */
static json_t *scaling_json(const resident_storage *storage) {
  const resident_settings *settings = &storage->settings;
  const fp8_scheme *scheme = &settings->scheme;
  return json_pack("{ss? s[II] ss ss ss sb sb sb sb sf ss? sI}",
      "name", fp8_scheme_scaling(scheme),
      "tile", (json_int_t)scheme->tile.rows, (json_int_t)scheme->tile.cols,
      "scale_dtype", fp8d_dtype_name(scheme->scale_dtype),
      "nominal_dtype", fp8d_dtype_name(settings->nominal),
      "heuristic", storage->transposed ? "performance" : "memory",
      "pow2", scheme->pow2,
      "mx_floor", scheme->mx_floor,
      "search", scheme->search,
      "saturate", !scheme->no_saturate,
      "epsilon", finite_epsilon(scheme->epsilon),
      "recipe", settings->recipe,
      "slot", (json_int_t)settings->slot);
}

static json_t *tensor_json(const char *name, const resident_view *view) {
  const resident_storage *storage = view->storage;
  const fp8d_tensor *whole = &storage->data->tensor;
  return json_pack("{ss ss so sb sI s{sI sI ss so sI sI so}}",
      "name", name,
      "dtype", fp8d_dtype_name(view->tensor.dtype),
      "shape", shape_json(&view->tensor),
      "scaled", view->scaled,
      "offset", (json_int_t)((char *)view->tensor.data - (char *)whole->data),
      "storage",
        "id", (json_int_t)storage->id,
        "version", (json_int_t)storage->version,
        "dtype", fp8d_dtype_name(whole->dtype),
        "shape", shape_json(whole),
        "bytes", bytes_of(storage->data) + bytes_of(storage->scale) + bytes_of(storage->scale_inv) +
                 bytes_of(storage->global_scale_inv),
        "transpose_bytes", bytes_of(storage->transposed) + bytes_of(storage->transposed_scale_inv),
        "scaling", storage->whole.scaled ? scaling_json(storage) : json_null());
}

static json_t *recipe_json(const char *name, const resident_storage *storage) {
  const resident_recipe *recipe = &storage->recipe;
  return json_pack("{ss sI sI sI sI ss ss ss si sb sf sI}",
      "name", name,
      "version", (json_int_t)storage->version,
      "slots", (json_int_t)recipe->slots,
      "backward_slots", (json_int_t)recipe->backward_slots,
      "history", (json_int_t)recipe->history,
      "format", fp8d_dtype_name(recipe->format),
      "backward_format", fp8d_dtype_name(recipe->backward_format),
      "algorithm", recipe->options & FP8D_MOST_RECENT ? "most_recent" : "max",
      "margin", recipe->margin,
      "pow2", (recipe->options & FP8D_POW2) != 0,
      "epsilon", finite_epsilon(recipe->epsilon),
      "bytes", bytes_of(storage->data) + bytes_of(storage->scale) + bytes_of(storage->maxima));
}
/* clang-format on */

static fp8d_status keep_text(listing *list, records *among, const char *text) {
  resident_transaction *t = list->t;
  const size_t bytes = strlen(text) + 1;
  FP8_TRY(resident_budget_charge(t->budget, sizeof(record) + 2 * bytes,
                                 t->error)); /* and in the report */
  record *kept = fp8_arena_alloc(t->plan->arena, 1, sizeof *kept + bytes);
  if (!kept) return fp8_fail_memory(t->error);
  kept->next = NULL;
  memcpy(kept->text, text, bytes);
  *(among->last ? &among->last->next : &among->first) = kept;
  among->last = kept;
  list->bytes += bytes;
  return FP8D_OK;
}

static json_t *record_of(const char *name, const resident_view *view) {
  json_t *json = resident_is_recipe(view->storage) ? recipe_json(name, view->storage)
                                                   : tensor_json(name, view);
  if (!view->lease ||
      json_object_set_new(json, "lease", json_sprintf("%016" PRIx64, view->lease)) == 0)
    return json;
  json_decref(json);
  return NULL;
}

static void list_view(void *context, const char *name, const resident_view *view) {
  listing *list = context;
  if (!list->reports || list->status != FP8D_OK) return;
  const bool is_recipe = resident_is_recipe(view->storage);
  json_t *json = record_of(name, view);
  char *text = json ? json_dumps(json, JSON_COMPACT) : NULL;
  json_decref(json);
  list->status = text ? keep_text(list, is_recipe ? &list->recipes : &list->tensors, text)
                      : fp8_fail_memory(list->t->error);
  free(text);
}

/* Returns the end of the text. */
static char *join(char *to, records all) {
  for (const record *each = all.first; each; each = each->next)
    to = stpcpy(stpcpy(to, each->text), each->next ? "," : "");
  return to;
}

static fp8d_status write_report(const listing *list) {
  static const char start[] = "{\"tensors\":[", middle[] = "],\"recipes\":[", end[] = "],\"next\":";
  json_t *last = list->next ? json_string(list->next) : NULL;
  const size_t last_bytes = last ? json_dumpb(last, NULL, 0, JSON_ENCODE_ANY) : 0;
  char *text = list->next && !last_bytes
                   ? NULL
                   : malloc(list->bytes + last_bytes + sizeof start + sizeof middle + sizeof end);
  list->t->report = text;
  if (text) {
    text = join(stpcpy(text, start), list->tensors);
    text = stpcpy(join(stpcpy(text, middle), list->recipes), last ? end : "]");
    if (last) text += json_dumpb(last, text, last_bytes, JSON_ENCODE_ANY);
    memcpy(text, "}", 2);
  }
  json_decref(last);
  return text ? FP8D_OK : fp8_fail_memory(list->t->error);
}

static void list_page(listing *list, const char *after, int64_t limit) {
  resident_state *state = list->t->state;
  const resident_name *name = resident_name_after(state, after);
  for (int64_t count = 0; name && !list->status && (!limit || count < limit); count++) {
    list_view(list, name->text, name->view);
    after = name->text;
    name = resident_name_after(state, after);
  }
  if (name) list->next = after;
}

fp8d_status resident_plan_describe(resident_transaction *t, const fp8d_op *op) {
  listing list = {t, .reports = op == t->reporter};
  if (op->recipe) {
    resident_storage *recipe;
    FP8_TRY(resident_find_recipe(t, op->recipe, &recipe));
    list_view(&list, op->recipe, &recipe->whole);
  }
  for (size_t i = 0; !list.status && i < op->x.count; i++) {
    const fp8d_tensor *x = &op->x.tensors[i];
    resident_view *view;
    FP8_TRY(resident_find_tensor(t, x->name, &view));
    if ((int64_t)i >= t->state->tensors + MAX_REPEATS)
      return fp8_fail(t->error, FP8D_LIMIT, "x is past the limit of %d repeated names",
                      MAX_REPEATS);
    list_view(&list, x->name, view);
  }
  if (op->limit < 0) return fp8_fail(t->error, FP8D_INVALID, "limit is negative");
  if (list.reports && !op->recipe && !op->x.count) list_page(&list, op->after, op->limit);
  return list.status || !list.reports ? list.status : write_report(&list);
}
