#include <stdio.h>
#include <stdlib.h>

#include "files/store/record.h"
#include "files/store/transfer.h"
#include "files/writer.h"

typedef struct saver {
  const store_runner *runner;
  fp8d_error *error;
  json_t *report;   /* of all that the tenant has */
  json_t *wanted;   /* names as keys, or NULL for all */
  json_t *taken;    /* names as keys: those that no scale's entry may have */
  json_t *manifest; /* {"storages": [...], "recipes": [...]} */
  file_writer *writer;
  store_tensor *items;
  size_t count;
} saver;

static const char *text_at(const json_t *object, const char *key) {
  return json_string_value(json_object_get(object, key));
}

static fp8d_status describe(const saver *s, const fp8d_op *op, json_t **report) {
  char *text = NULL;
  FP8_TRY(s->runner->run(s->runner->context, op, 1, &text, s->error));
  *report = text ? json_loads(text, 0, NULL) : NULL;
  free(text);
  return *report ? FP8D_OK : fp8_fail_memory(s->error);
}

static bool is_wanted(const saver *s, const json_t *item) {
  return !s->wanted || json_object_get(s->wanted, text_at(item, "name"));
}

/* Adds an entry, named `base` and `suffix` unless something else is, and records its name. */
static fp8d_status add_entry(saver *s, json_t *record, const char *key, const char *base,
                             const char *suffix, const fp8d_tensor *like,
                             const file_entry **entry) {
  char name[FP8D_MAX_NAME + 64];
  const int length = snprintf(name, sizeof name, "%s%s", base, suffix);
  const bool own_name = !*suffix && strcmp(base, "__metadata__") != 0;
  for (int number = 2; !own_name && json_object_get(s->taken, name); number++)
    snprintf(name + length, sizeof name - (size_t)length, "#%d", number);
  if (json_object_set_new(s->taken, name, json_true()) ||
      json_object_set_new(record, key, json_string(name)))
    return fp8_fail_memory(s->error);
  return file_writer_add(s->writer, name, fp8_dtype_info_of(like->dtype), like->rank, like->shape,
                         entry, s->error);
}

static store_tensor *next_item(saver *s, const char *name, json_t *record) {
  const char *const passing[] = {"id", "version", "bytes", "transpose_bytes"};
  for (size_t i = 0; i < sizeof passing / sizeof *passing; i++) json_object_del(record, passing[i]);
  s->items[s->count].name = name;
  return &s->items[s->count++];
}

static fp8d_status add_recipe(saver *s, json_t *recipe) {
  store_tensor *item = next_item(s, text_at(recipe, "name"), recipe);
  item->is_recipe = true;
  const int64_t slots = json_integer_value(json_object_get(recipe, "slots"));
  const int64_t length = fp8_max(json_integer_value(json_object_get(recipe, "history")), 1);
  const fp8d_tensor history = {.dtype = FP8D_F32, .rank = 2, .shape = {length, slots}};
  const fp8d_tensor scale = fp8_vector(FP8D_F32, slots, NULL);
  FP8_TRY(add_entry(s, recipe, "data", item->name, "_amax_history", &history, &item->data));
  FP8_TRY(add_entry(s, recipe, "scale", item->name, "_scale", &scale, &item->scale));
  return json_array_append(json_object_get(s->manifest, "recipes"), recipe)
             ? fp8_fail_memory(s->error)
             : FP8D_OK;
}

static bool shows_all(const json_t *view, const json_t *storage) {
  return json_equal(json_object_get(view, "dtype"), json_object_get(storage, "dtype")) &&
         json_equal(json_object_get(view, "shape"), json_object_get(storage, "shape"));
}

static fp8d_status add_storage(saver *s, json_t *storage) {
  const json_t *views = json_object_get(storage, "views");
  const json_t *whole = NULL;
  for (size_t i = json_array_size(views); i-- > 0;)
    if (shows_all(json_array_get(views, i), storage)) whole = json_array_get(views, i);
  store_tensor *item =
      next_item(s, text_at(whole ? whole : json_array_get(views, 0), "name"), storage);
  fp8d_tensor data = {0};
  FP8_TRY(store_read_shape(storage, &data, s->error));
  FP8_TRY(add_entry(s, storage, "data", item->name, whole ? "" : "_storage", &data, &item->data));
  if (!store_has_scheme(storage)) return FP8D_OK;

  fp8_scheme scheme;
  FP8_TRY(store_read_scheme(storage, &scheme, s->error));
  const fp8d_tensor scale = fp8_part_of(&scheme, &data, FP8_PART_SCALE);
  const fp8d_tensor scale_inv = fp8_part_of(&scheme, &data, FP8_PART_SCALE_INV);
  FP8_TRY(add_entry(s, storage, "scale", item->name, "_scale", &scale, &item->scale));
  return add_entry(s, storage, "scale_inv", item->name, FILE_SCALE_SUFFIX, &scale_inv,
                   &item->scale_inv);
}

/* Turns a tensor of the report inside out: its storage goes to the manifest, with it as a view. */
static bool file_view(saver *s, json_t *tensor, json_t *by_id) {
  json_t *described = json_object_get(tensor, "storage");
  const char *recipe = text_at(json_object_get(described, "scaling"), "recipe");
  if (recipe && s->wanted && json_object_set_new(s->wanted, recipe, json_true())) return false;
  char id[32];
  snprintf(id, sizeof id, "%lld", json_integer_value(json_object_get(described, "id")));
  if (!json_object_get(by_id, id) &&
      (json_object_set(by_id, id, described) ||
       json_object_set_new(described, "views", json_array()) ||
       json_array_append(json_object_get(s->manifest, "storages"), described)))
    return false;
  json_object_del(tensor, "storage");
  json_object_del(tensor, "scaled");
  return json_array_append(json_object_get(json_object_get(by_id, id), "views"), tensor) == 0;
}

static fp8d_status list_names(saver *s, const char *const *names, size_t count) {
  size_t i;
  json_t *item;
  const char *const lists[] = {"tensors", "recipes"};
  for (int list = 0; list < 2; list++) {
    json_array_foreach(json_object_get(s->report, lists[list]), i, item) {
      if (json_object_set_new(s->taken, text_at(item, "name"), json_true()))
        return fp8_fail_memory(s->error);
    }
  }
  for (i = 0; names && i < count; i++) {
    FP8_TRY(fp8_name_check(names[i], s->error));
    if (!json_object_get(s->taken, names[i]))
      return fp8_fail(s->error, FP8D_NOT_FOUND, "there is no tensor or recipe named '%s'",
                      names[i]);
    if (json_object_set_new(s->wanted, names[i], json_true())) return fp8_fail_memory(s->error);
  }
  return json_object_set_new(s->taken, "__metadata__", json_true()) ? fp8_fail_memory(s->error)
                                                                    : FP8D_OK;
}

static fp8d_status lay_out(saver *s) {
  size_t i;
  json_t *item;
  json_t *by_id = json_object();
  bool filed = by_id != NULL;
  json_array_foreach(json_object_get(s->report, "tensors"), i, item) {
    if (filed && is_wanted(s, item)) filed = file_view(s, item, by_id);
  }
  json_decref(by_id);
  const size_t most = json_object_size(s->taken);
  s->items = calloc(most, sizeof *s->items);
  if (!filed || !s->items) return fp8_fail_memory(s->error);
  json_array_foreach(json_object_get(s->report, "recipes"), i, item) {
    if (is_wanted(s, item)) FP8_TRY(add_recipe(s, item));
  }
  json_array_foreach(json_object_get(s->manifest, "storages"), i, item) {
    FP8_TRY(add_storage(s, item));
  }
  return FP8D_OK;
}

static fp8d_status begin_file(saver *s, const json_t *more) {
  char *text = json_dumps(s->manifest, JSON_COMPACT);
  json_t *metadata = json_pack("{ss so}", STORE_STATE_KEY, text, FILE_VERSION_KEY,
                               json_sprintf("%d", FILE_VERSION));
  free(text);
  const bool whole = metadata && (!more || json_object_update(metadata, (json_t *)more) == 0);
  const fp8d_status status =
      whole ? file_writer_begin(s->writer, metadata, s->error) : fp8_fail_memory(s->error);
  json_decref(metadata);
  return status;
}

static fp8d_status read_version(const saver *s, const store_tensor *item, json_int_t *version) {
  const fp8d_tensor tensor = store_resident(item->name, FP8D_PART_DATA);
  json_t *report;
  FP8_TRY(describe(s,
                   item->is_recipe ? &FP8D_OP(FP8D_OP_DESCRIBE, .recipe = item->name)
                                   : &FP8D_OP(FP8D_OP_DESCRIBE, .x = {&tensor, 1}),
                   &report));
  const json_t *now =
      json_array_get(json_object_get(report, item->is_recipe ? "recipes" : "tensors"), 0);
  if (!item->is_recipe) now = json_object_get(now, "storage");
  *version = json_integer_value(json_object_get(now, "version"));
  json_decref(report);
  return FP8D_OK;
}

/* What is read in several batches is whole only if nothing wrote it in between. */
static fp8d_status copy_large(const saver *s, const store_tensor *item, store_transfer *transfer) {
  for (int attempt = 0; attempt < 3; attempt++) {
    json_int_t before;
    json_int_t after;
    FP8_TRY(read_version(s, item, &before));
    FP8_TRY(store_transfer_stored(transfer, item));
    FP8_TRY(store_transfer_flush(transfer));
    FP8_TRY(read_version(s, item, &after));
    if (before == after) return FP8D_OK;
  }
  return fp8_fail(s->error, FP8D_UNAVAILABLE,
                  "'%s' kept changing while it was saved: save it between writes", item->name);
}

static fp8d_status copy_items(const saver *s, store_transfer *transfer) {
  for (const store_tensor *item = s->items; item < s->items + s->count; item++)
    FP8_TRY(store_stored_bytes(item) <= STORE_WINDOW ? store_transfer_stored(transfer, item)
                                                     : copy_large(s, item, transfer));
  return store_transfer_flush(transfer);
}

fp8d_status store_save(const store_runner *runner, const char *path, const char *const *names,
                       size_t count, const json_t *metadata, fp8d_error *error) {
  const size_t length = strlen(path);
  if (length >= 4 && strcmp(path + length - 4, ".npy") == 0)
    return fp8_fail(error, FP8D_INVALID, "%s: state is saved as safetensors, not .npy", path);
  saver s = {runner, error, .wanted = names ? json_object() : NULL, .taken = json_object(),
             .manifest = json_pack("{s[] s[]}", "recipes", "storages")};
  store_transfer transfer = {runner, error};
  fp8d_status status = s.taken && s.manifest && (s.wanted || !names)
                           ? describe(&s, &FP8D_OP(FP8D_OP_DESCRIBE), &s.report)
                           : fp8_fail_memory(error);
  if (!status) status = list_names(&s, names, count);
  if (!status) status = file_writer_new(path, &s.writer, error);
  if (!status) status = lay_out(&s);
  if (!status) status = begin_file(&s, metadata);
  if (!status) status = copy_items(&s, &transfer);
  if (!status) status = file_writer_commit(s.writer, error);
  fp8_arena_free(&transfer.arena);
  file_writer_close(s.writer);
  free(s.items);
  json_decref(s.manifest);
  json_decref(s.taken);
  json_decref(s.wanted);
  json_decref(s.report);
  return status;
}
