#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/parameters.h"
#include "files/checksum.h"
#include "files/store/record.h"
#include "files/store/transfer.h"

/* A name that loading gives, and the batch that gives it. */
typedef struct made {
  const char *name;
  bool is_recipe;
  size_t batch;
  const struct made *older;
} made;

typedef struct loader {
  const file_reader *file;
  json_t *delayed; /* the names of the recipes that have a history, as keys */
  fp8d_error *error;
  store_transfer transfer;
  const file_entry *packed; /* the data of all records, or NULL if each array has an entry */
  int64_t packed_offset;    /* of the next array */
  uint64_t lease;           /* of the batch at hand */
  fp8_arena arena;
  const made *newest;
  /* Storage is made under these names, which go again. They are random, so
   * that no name of the tenant or of the file is the same. */
  char whole[32], bytes[32];
} loader;

static fp8d_status choose_passing_names(loader *l) {
  unsigned long long random[2];
  if (getentropy(random, sizeof random) != 0)
    return fp8_fail(l->error, FP8D_IO, "the system gives no random numbers: %s", strerror(errno));
  snprintf(l->whole, sizeof l->whole, "\x01%016llx", random[0]);
  snprintf(l->bytes, sizeof l->bytes, "\x01%016llx", random[1]);
  return FP8D_OK;
}

static fp8d_status find_entry(loader *l, const json_t *record, const char *key,
                              const fp8d_tensor *array, file_entry *entry) {
  const char *name = STORE_PACKED_DATA;
  if (l->packed) {
    *entry = store_packed_entry(l->packed, l->packed_offset, array);
    l->packed_offset += entry->bytes;
    if (l->packed_offset <= l->packed->bytes) return FP8D_OK;
  } else {
    FP8_TRY(store_unpack(l->error, record, "{ss}", key, &name));
    const file_entry *found = file_find(l->file, name);
    if (found) *entry = *found;
    if (found && found->dtype == array->dtype && found->elements == fp8_tensor_elements(array))
      return FP8D_OK;
  }
  return fp8_fail(l->error, FP8D_BAD_FILE, "%s: it is missing, or not %lld values of %s", name,
                  (long long)fp8_tensor_elements(array), fp8d_dtype_name(array->dtype));
}

/* Makes room for that many operations in one batch, which has the lease of the record's name. */
static fp8d_status begin_name(loader *l, const json_t *record, size_t ops) {
  const store_runner *runner = l->transfer.runner;
  const char *text = runner->use_lease ? store_text_at(record, "lease") : NULL;
  const uint64_t lease = text ? strtoull(text, NULL, 16) : 0;
  if (lease == l->lease) return store_transfer_reserve(&l->transfer, ops, 0);
  FP8_TRY(store_transfer_flush(&l->transfer));
  l->lease = lease;
  if (runner->use_lease) runner->use_lease(runner->context, lease);
  return FP8D_OK;
}

static fp8d_status add_naming(loader *l, fp8d_op op) {
  if (l->lease) op.options |= FP8D_LEASED;
  return store_transfer_add(&l->transfer, &op);
}

static fp8d_status add(loader *l, const fp8d_op *op, const char *name, bool is_recipe) {
  FP8_TRY(fp8_name_check(name, l->error));
  const made named = {file_join(&l->arena, "", 0, name), is_recipe, l->transfer.batches_run,
                      l->newest};
  const made *kept = named.name ? fp8_arena_copy(&l->arena, &named, 1, sizeof named) : NULL;
  if (!kept) return fp8_fail_memory(l->error);
  l->newest = kept;
  return add_naming(l, *op);
}

static fp8d_status create_recipe(loader *l, const json_t *record) {
  fp8d_op op = FP8D_OP(FP8D_OP_RECIPE_CREATE);
  const char *formats[2];
  const char *algorithm;
  json_int_t slots[3];
  int pow2;
  double epsilon;
  FP8_TRY(store_unpack(l->error, record, "{ss sI sI sI ss ss ss si sb sF}", "name", &op.recipe,
                       "slots", &slots[0], "backward_slots", &slots[1], "history", &slots[2],
                       "format", &formats[0], "backward_format", &formats[1], "algorithm",
                       &algorithm, "margin", &op.margin, "pow2", &pow2, "epsilon", &epsilon));
  op.slots = slots[0];
  op.backward_slots = slots[1];
  op.history = slots[2];
  op.epsilon = (float)epsilon;
  op.options = (pow2 ? FP8D_POW2 : 0) | (strcmp(algorithm, "max") != 0 ? FP8D_MOST_RECENT : 0);
  FP8_TRY(store_read_dtype(formats[0], &op.format, l->error));
  FP8_TRY(store_read_dtype(formats[1], &op.backward_format, l->error));

  if (op.history && json_object_set_new(l->delayed, op.recipe, json_true()))
    return fp8_fail_memory(l->error);
  fp8_op_drop_ignored(&op);
  FP8_TRY(begin_name(l, record, 1));
  return add(l, &op, op.recipe, true);
}

/* Sets the parameters that create an FP8 storage. */
static fp8d_status read_settings(loader *l, const json_t *record, fp8d_op *create) {
  fp8_scheme scheme;
  FP8_TRY(store_read_scheme(record, &scheme, l->error));
  const json_t *scaling = json_object_get(record, "scaling");
  const char *nominal, *heuristic;
  json_int_t slot;
  FP8_TRY(store_unpack(l->error, scaling, "{ss ss sI}", "nominal_dtype", &nominal, "heuristic",
                       &heuristic, "slot", &slot));
  FP8_TRY(store_read_dtype(nominal, &create->dtype, l->error));
  create->slot = slot;
  create->recipe = json_string_value(json_object_get(scaling, "recipe"));
  create->options = strcmp(heuristic, "performance") == 0 ? FP8D_KEEP_TRANSPOSE : 0;
  /* Format version 1 may hold settings that have no effect, which creating refuses. */
  if (create->recipe && json_object_get(l->delayed, create->recipe)) {
    scheme.pow2 = false;
    scheme.epsilon = 0;
  }
  fp8_scheme_to_op(&scheme, create);
  fp8_op_drop_ignored(create);
  return FP8D_OK;
}

/* Names one view of the storage that `source` is in, by way of its bytes. */
static fp8d_status create_view(loader *l, const json_t *record, const char *source, int64_t bytes) {
  fp8d_tensor view = store_resident(NULL, FP8D_PART_DATA);
  json_int_t offset;
  FP8_TRY(store_unpack(l->error, record, "{ss sI}", "name", &view.name, "offset", &offset));
  FP8_TRY(store_read_shape(record, &view, l->error));
  const fp8d_tensor storage = store_resident(source, FP8D_PART_STORAGE);
  const fp8d_tensor all = {FP8D_U8, 1, FP8D_RESIDENT, .name = l->bytes, .shape = {bytes}};
  const fp8d_tensor own = fp8_tensor_narrow(&all, (fp8_range){offset, fp8_tensor_bytes(&view)});
  FP8_TRY(add_naming(l, FP8D_OP(FP8D_OP_VIEW, .x = {&storage, 1}, .out = {&all, 1})));
  FP8_TRY(add(l, &FP8D_OP(FP8D_OP_VIEW, .x = {&own, 1}, .out = {&view, 1}), view.name, false));
  return store_transfer_add(&l->transfer, &FP8D_OP(FP8D_OP_FREE, .x = {&all, 1}));
}

/* A client fills the storage under a leased name, and gives it its own names only then. So however
 * the load ends, no name is left with part of its values. A daemon that restores has no client yet,
 * and its tenant may have no room for a longer name. */
static fp8d_status create_storage(loader *l, const json_t *record, const store_tensor *item) {
  const bool names_last = !l->transfer.runner->use_lease;
  fp8d_tensor whole = store_resident(l->whole, FP8D_PART_DATA);
  fp8d_op create = FP8D_OP(FP8D_OP_CREATE, .out = {&whole, 1});
  const json_t *views = json_object_get(record, "views");
  const int64_t bytes = item->entries[STORE_DATA]->bytes;
  FP8_TRY(store_read_shape(record, &whole, l->error));
  if (store_has_scheme(record))
    FP8_TRY(read_settings(l, record, &create));
  else if (fp8_is_format(whole.dtype))
    create.options = FP8D_NO_SCALES;
  if (names_last) create.options |= FP8D_LEASED;

  FP8_TRY(begin_name(l, json_array_get(views, 0), 5));
  FP8_TRY(add_naming(l, create));
  if (names_last) {
    store_tensor hidden = *item;
    hidden.name = l->whole;
    FP8_TRY(store_transfer_stored(&l->transfer, &hidden));
    FP8_TRY(store_transfer_reserve(&l->transfer, 4, 0));
  }
  FP8_TRY(create_view(l, json_array_get(views, 0), l->whole, bytes));
  FP8_TRY(store_transfer_add(&l->transfer, &FP8D_OP(FP8D_OP_FREE, .x = {&whole, 1})));
  for (size_t i = 1; i < json_array_size(views); i++) {
    FP8_TRY(begin_name(l, json_array_get(views, i), 3));
    FP8_TRY(create_view(l, json_array_get(views, i), item->name, bytes));
  }
  return names_last ? FP8D_OK : store_transfer_stored(&l->transfer, item);
}

static fp8d_status load_record(loader *l, const json_t *record) {
  store_tensor item = {.is_recipe = store_is_recipe(record)};
  const json_t *named =
      item.is_recipe ? record : json_array_get(json_object_get(record, "views"), 0);
  FP8_TRY(store_unpack(l->error, named, "{ss}", "name", &item.name));
  fp8d_tensor arrays[STORE_ARRAYS];
  file_entry entries[STORE_ARRAYS] = {0};
  FP8_TRY(store_read_arrays(record, arrays, l->error));
  for (int i = 0; i < STORE_ARRAYS; i++) {
    if (!arrays[i].dtype) continue;
    FP8_TRY(find_entry(l, record, store_array_keys[i], &arrays[i], &entries[i]));
    item.entries[i] = &entries[i];
  }
  if (!item.is_recipe) return create_storage(l, record, &item);
  /* One that fits a window is made and filled in one batch. */
  FP8_TRY(store_transfer_reserve(&l->transfer, 3,
                                 entries[STORE_DATA].bytes + entries[STORE_SCALE].bytes));
  FP8_TRY(create_recipe(l, record));
  return store_transfer_stored(&l->transfer, &item);
}

static fp8d_status load_list(loader *l, const json_t *records) {
  if (!json_is_array(records))
    return fp8_fail(l->error, FP8D_BAD_FILE, STORE_STATE_KEY " is damaged");
  for (size_t i = 0; i < json_array_size(records); i++)
    FP8_TRY(load_record(l, json_array_get(records, i)));
  return FP8D_OK;
}

static fp8d_status load_named(loader *l, const char *text) {
  json_t *manifest = json_loads(text, 0, NULL);
  fp8d_status status = load_list(l, json_object_get(manifest, "recipes"));
  if (!status) status = load_list(l, json_object_get(manifest, "storages"));
  json_decref(manifest);
  return status;
}

static fp8d_status load_packed(loader *l, const file_entry *records) {
  char *text = fp8_arena_alloc(&l->arena, (size_t)records->bytes, 1);
  if (!text) return fp8_fail_memory(l->error);
  FP8_TRY(file_entry_read(records, 0, text, records->bytes, l->error));
  for (const char *line = text, *end = text + records->bytes; line < end;) {
    const char *newline = memchr(line, '\n', (size_t)(end - line));
    json_t *record = newline ? json_loadb(line, (size_t)(newline - line), 0, NULL) : NULL;
    if (!record) return fp8_fail(l->error, FP8D_BAD_FILE, STORE_PACKED_RECORDS " is damaged");
    const fp8d_status status = load_record(l, record);
    json_decref(record);
    FP8_TRY(status);
    line = newline + 1;
  }
  return FP8D_OK;
}

static fp8d_status load(loader *l) {
  const char *text = file_meta(l->file, STORE_STATE_KEY);
  const file_entry *records = file_find(l->file, STORE_PACKED_RECORDS);
  if (!text) l->packed = file_find(l->file, STORE_PACKED_DATA);
  if (!text && !(records && l->packed))
    return fp8_fail(l->error, FP8D_BAD_FILE,
                    "it holds no saved state; `fp8 tensor put` loads ordinary files");
  FP8_TRY(file_checksum_verify(l->file, l->error));
  FP8_TRY(choose_passing_names(l));
  FP8_TRY(text ? load_named(l, text) : load_packed(l, records));
  return store_transfer_flush(&l->transfer);
}

/* Frees what the batches that ran have named, last first, since tensors hold on to recipes.
 * Returns false if some may remain. */
static bool undo(loader *l) {
  fp8d_error ignored;
  store_transfer frees = {l->transfer.runner, &ignored};
  const fp8d_tensor unfinished = store_resident(l->whole, FP8D_PART_DATA);
  if (l->transfer.batches_run)
    frees.runner->run(frees.runner->context, &FP8D_OP(FP8D_OP_FREE, .x = {&unfinished, 1}), 1, NULL,
                      &ignored);
  bool is_undone = true;
  for (const made *name = l->newest; name; name = name->older) {
    const fp8d_tensor tensor = store_resident(name->name, FP8D_PART_DATA);
    if (name->batch >= l->transfer.batches_run) continue;
    is_undone &= store_transfer_reserve(&frees, 1, 0) == FP8D_OK;
    store_transfer_add(&frees, name->is_recipe ? &FP8D_OP(FP8D_OP_RECIPE_FREE, .recipe = name->name)
                                               : &FP8D_OP(FP8D_OP_FREE, .x = {&tensor, 1}));
  }
  is_undone &= store_transfer_flush(&frees) == FP8D_OK;
  store_transfer_free(&frees);
  return is_undone;
}

/* The operation that met a taken name is the loader's own, and means nothing to its caller. */
static void keep_only_cause(fp8d_error *error) {
  const char *cause = error->status == FP8D_EXISTS ? strstr(error->message, "the name '") : NULL;
  if (cause) memmove(error->message, cause, strlen(cause) + 1);
}

fp8d_status store_load(const store_runner *runner, const file_reader *file, fp8d_error *error) {
  loader l = {file, json_object(), error, {runner, error}};
  const fp8d_status status = load(&l);
  if (status) {
    keep_only_cause(error);
    if (!undo(&l)) {
      fp8_error_prefix(error, "some of its names stay loaded");
      error->outcome = FP8D_OUTCOME_UNKNOWN;
    }
    fp8_error_prefix(error, "%s", file->path);
  }
  store_transfer_free(&l.transfer);
  fp8_arena_free(&l.arena);
  json_decref(l.delayed);
  return status;
}
