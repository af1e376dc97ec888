#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/parameters.h"
#include "files/store/record.h"
#include "files/store/transfer.h"

/* A name that loading gives, and the batch that gives it. */
typedef struct made {
  const char *name;
  bool is_recipe;
  size_t batch;
} made;

typedef struct loader {
  const file_reader *file;
  json_t *delayed; /* the names of the delayed recipes, as keys */
  fp8d_error *error;
  store_transfer transfer;
  store_tensor *items;
  size_t item_count;
  made *names;
  size_t name_count;
  /* Storage is made under these names, which go again within the same batch. They are random, so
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

static fp8d_status find_entry(loader *l, const json_t *record, const char *key, fp8d_dtype dtype,
                              int64_t elements, const file_entry **entry) {
  const char *name;
  FP8_TRY(store_unpack(l->error, record, "{ss}", key, &name));
  *entry = file_find(l->file, name);
  if (*entry && dtype && (*entry)->dtype == dtype && (*entry)->elements == elements) return FP8D_OK;
  return fp8_fail(l->error, FP8D_BAD_FILE, "%s: it is missing, or not %lld values of %s", name,
                  (long long)elements, fp8d_dtype_name(dtype));
}

static fp8d_status add(loader *l, const fp8d_op *op, const char *name, bool is_recipe) {
  FP8_TRY(fp8_name_check(name, l->error));
  l->names[l->name_count++] = (made){name, is_recipe, l->transfer.batches_run};
  return store_transfer_add(&l->transfer, op);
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

  store_tensor *item = &l->items[l->item_count++];
  *item = (store_tensor){op.recipe, true};
  int64_t values;
  if (__builtin_mul_overflow(fp8_max(op.history, 1), op.slots, &values)) values = -1;
  FP8_TRY(find_entry(l, record, "data", FP8D_F32, values, &item->data));
  FP8_TRY(find_entry(l, record, "scale", FP8D_F32, op.slots, &item->scale));
  if (op.history && json_object_set_new(l->delayed, op.recipe, json_true()))
    return fp8_fail_memory(l->error);
  fp8_op_drop_ignored(&op);
  FP8_TRY(store_transfer_reserve(&l->transfer, 1, 0));
  return add(l, &op, op.recipe, true);
}

static fp8d_status find_part(loader *l, const json_t *record, const char *key,
                             const fp8d_tensor *part, const file_entry **entry) {
  return find_entry(l, record, key, part->dtype, fp8_tensor_elements(part), entry);
}

/* Sets the parameters that create an FP8 storage, and finds the entries of its scales. */
static fp8d_status read_settings(loader *l, const json_t *record, fp8d_op *create,
                                 store_tensor *item) {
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
  const fp8d_tensor scale = fp8_part_of(&scheme, create->out.tensors, FP8_PART_SCALE);
  const fp8d_tensor scale_inv = fp8_part_of(&scheme, create->out.tensors, FP8_PART_SCALE_INV);
  FP8_TRY(find_part(l, record, "scale", &scale, &item->scale));
  return find_part(l, record, "scale_inv", &scale_inv, &item->scale_inv);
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
  FP8_TRY(store_transfer_add(&l->transfer,
                             &FP8D_OP(FP8D_OP_VIEW, .x = {&storage, 1}, .out = {&all, 1})));
  FP8_TRY(add(l, &FP8D_OP(FP8D_OP_VIEW, .x = {&own, 1}, .out = {&view, 1}), view.name, false));
  return store_transfer_add(&l->transfer, &FP8D_OP(FP8D_OP_FREE, .x = {&all, 1}));
}

static fp8d_status create_storage(loader *l, const json_t *record) {
  fp8d_tensor whole = store_resident(l->whole, FP8D_PART_DATA);
  fp8d_op create = FP8D_OP(FP8D_OP_CREATE, .out = {&whole, 1});
  store_tensor *item = &l->items[l->item_count++];
  const json_t *views = json_object_get(record, "views");
  FP8_TRY(store_unpack(l->error, views, "[{ss}]", "name", &item->name));
  FP8_TRY(store_read_shape(record, &whole, l->error));
  FP8_TRY(find_part(l, record, "data", &whole, &item->data));
  if (store_has_scheme(record))
    FP8_TRY(read_settings(l, record, &create, item));
  else if (fp8_is_fp8(whole.dtype))
    create.options = FP8D_NO_SCALES;

  FP8_TRY(store_transfer_reserve(&l->transfer, 5, 0));
  FP8_TRY(store_transfer_add(&l->transfer, &create));
  FP8_TRY(create_view(l, json_array_get(views, 0), l->whole, item->data->bytes));
  FP8_TRY(store_transfer_add(&l->transfer, &FP8D_OP(FP8D_OP_FREE, .x = {&whole, 1})));
  for (size_t i = 1; i < json_array_size(views); i++) {
    FP8_TRY(store_transfer_reserve(&l->transfer, 3, 0));
    FP8_TRY(create_view(l, json_array_get(views, i), item->name, item->data->bytes));
  }
  return FP8D_OK;
}

static fp8d_status load(loader *l, const json_t *manifest) {
  const json_t *recipes = json_object_get(manifest, "recipes");
  const json_t *storages = json_object_get(manifest, "storages");
  if (!json_is_array(recipes) || !json_is_array(storages))
    return fp8_fail(l->error, FP8D_BAD_FILE, STORE_STATE_KEY " is damaged");
  size_t most = json_array_size(recipes) + json_array_size(storages) + 1;
  for (size_t i = 0; i < json_array_size(storages); i++)
    most += json_array_size(json_object_get(json_array_get(storages, i), "views"));
  l->items = calloc(most, sizeof *l->items);
  l->names = calloc(most, sizeof *l->names);
  if (!l->items || !l->names) return fp8_fail_memory(l->error);
  FP8_TRY(choose_passing_names(l));

  for (size_t i = 0; i < json_array_size(recipes); i++)
    FP8_TRY(create_recipe(l, json_array_get(recipes, i)));
  for (size_t i = 0; i < json_array_size(storages); i++)
    FP8_TRY(create_storage(l, json_array_get(storages, i)));
  for (size_t i = 0; i < l->item_count; i++)
    FP8_TRY(store_transfer_stored(&l->transfer, &l->items[i]));
  return store_transfer_flush(&l->transfer);
}

/* Frees what the batches that ran have named, last first, since tensors hold on to recipes. */
static void undo(loader *l) {
  fp8d_error ignored;
  store_transfer frees = {l->transfer.runner, &ignored};
  for (size_t i = l->name_count; i-- > 0;) {
    const made *name = &l->names[i];
    const fp8d_tensor tensor = store_resident(name->name, FP8D_PART_DATA);
    if (name->batch >= l->transfer.batches_run) continue;
    store_transfer_reserve(&frees, 1, 0);
    store_transfer_add(&frees, name->is_recipe ? &FP8D_OP(FP8D_OP_RECIPE_FREE, .recipe = name->name)
                                               : &FP8D_OP(FP8D_OP_FREE, .x = {&tensor, 1}));
  }
  store_transfer_flush(&frees);
}

fp8d_status store_load(const store_runner *runner, const file_reader *file, fp8d_error *error) {
  const char *text = file_meta(file, STORE_STATE_KEY);
  if (!text)
    return fp8_fail(error, FP8D_BAD_FILE,
                    "%s: it holds no saved state; `fp8 tensor put` loads ordinary files",
                    file->path);
  json_t *manifest = json_loads(text, 0, NULL);
  loader l = {file, json_object(), error, {runner, error}};
  const fp8d_status status = load(&l, manifest);
  if (status) {
    undo(&l);
    fp8_error_prefix(error, "%s", file->path);
  }
  fp8_arena_free(&l.transfer.arena);
  free(l.items);
  free(l.names);
  json_decref(l.delayed);
  json_decref(manifest);
  return status;
}
