#include <stdio.h>
#include <stdlib.h>

#include "files/store/listing.h"
#include "files/store/record.h"
#include "files/store/transfer.h"
#include "files/writer.h"

/* A header is at most eleven times as long as the listing, and must stay under 100 MB. */
enum { LARGEST_NAMED_LISTING = 8 << 20 };

typedef struct saver {
  const store_runner *runner;
  fp8d_error *error;
  store_listing listing;
  bool is_packed;
  json_t *taken; /* names as keys: those that no scale's entry may have */
  char *records; /* their text */
  size_t records_size;
  file_writer *writer;
  const file_entry *packed_records, *packed_data;
  int64_t packed_bytes;
  store_tensor *items; /* if packed, their entries' offsets count from the first's */
  size_t count;
} saver;

static bool shows_all(const json_t *view, const json_t *storage) {
  return json_equal(json_object_get(view, "dtype"), json_object_get(storage, "dtype")) &&
         json_equal(json_object_get(view, "shape"), json_object_get(storage, "shape"));
}

/* The index of the storage's first view of all of it, or -1. */
static int64_t whole_view(const json_t *storage) {
  size_t i;
  const json_t *view;
  json_array_foreach(json_object_get(storage, "views"), i, view) {
    if (shows_all(view, storage)) return (int64_t)i;
  }
  return -1;
}

/* Adds an entry, named `base` and `suffix` unless something else is, and records its name. */
static fp8d_status add_named(saver *s, json_t *record, const char *key, const char *base,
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

static fp8d_status add_packed(saver *s, const fp8d_tensor *like, const file_entry **entry) {
  const file_entry placed =
      store_packed_entry(&(file_entry){STORE_PACKED_DATA}, s->packed_bytes, like);
  s->packed_bytes += placed.bytes;
  *entry = fp8_arena_copy(&s->listing.arena, &placed, 1, sizeof placed);
  return *entry ? FP8D_OK : fp8_fail_memory(s->error);
}

/* `listed` is the first of the record's names. */
static fp8d_status add_item(saver *s, json_t *record, const store_listed *listed) {
  const int64_t whole = whole_view(record);
  store_tensor *added = &s->items[s->count++];
  *added = (store_tensor){listed[fp8_max(whole, 0)].name, store_is_recipe(record)};
  const char *suffixes[STORE_ARRAYS] = {whole < 0 ? "_storage" : "", "_scale", FILE_SCALE_SUFFIX,
                                        FILE_GLOBAL_SCALE_SUFFIX};
  if (added->is_recipe) suffixes[STORE_DATA] = "_amax_history";
  fp8d_tensor arrays[STORE_ARRAYS];
  FP8_TRY(store_read_arrays(record, arrays, s->error));
  for (int i = 0; i < STORE_ARRAYS; i++)
    if (arrays[i].dtype)
      FP8_TRY(s->is_packed ? add_packed(s, &arrays[i], &added->entries[i])
                           : add_named(s, record, store_array_keys[i], added->name, suffixes[i],
                                       &arrays[i], &added->entries[i]));
  return FP8D_OK;
}

/* Prints the records of the recipes, or of the storages: as lines, or as the members of a list. */
static fp8d_status add_items(saver *s, bool of_recipes, FILE *out) {
  store_listing *listing = &s->listing;
  for (const size_t first = listing->next; listing->next < listing->count;) {
    const store_listed *listed = &listing->names[listing->next];
    if (of_recipes && listed->storage) break;
    if (!s->is_packed && listing->next > first) fputc(',', out);
    json_t *record = store_listing_take(listing);
    fp8d_status status = record ? add_item(s, record, listed) : fp8_fail_memory(s->error);
    if (!status && json_dumpf(record, out, JSON_COMPACT) != 0) status = fp8_fail_memory(s->error);
    json_decref(record);
    FP8_TRY(status);
    if (s->is_packed) fputc('\n', out);
  }
  return FP8D_OK;
}

static fp8d_status print_records(saver *s, FILE *out) {
  if (!s->is_packed) fputs("{\"recipes\":[", out);
  FP8_TRY(add_items(s, true, out));
  if (!s->is_packed) fputs("],\"storages\":[", out);
  FP8_TRY(add_items(s, false, out));
  if (!s->is_packed) fputs("]}", out);
  return ferror(out) ? fp8_fail_memory(s->error) : FP8D_OK;
}

static fp8d_status lay_out(saver *s) {
  const store_listing *listing = &s->listing;
  s->is_packed = listing->bytes > LARGEST_NAMED_LISTING;
  s->items = calloc(listing->count + 1, sizeof *s->items);
  s->taken = json_pack("{sb}", "__metadata__", true);
  if (!s->items || !s->taken) return fp8_fail_memory(s->error);
  for (size_t i = 0; !s->is_packed && i < listing->count; i++)
    if (json_object_set_new(s->taken, listing->names[i].name, json_true()))
      return fp8_fail_memory(s->error);
  FILE *out = open_memstream(&s->records, &s->records_size);
  if (!out) return fp8_fail_memory(s->error);
  const fp8d_status status = print_records(s, out);
  if ((fclose(out) != 0 || !s->records) && !status) return fp8_fail_memory(s->error);
  if (status || !s->is_packed) return status;
  const fp8_dtype_info *bytes = fp8_dtype_info_of(FP8D_U8);
  FP8_TRY(file_writer_add(s->writer, STORE_PACKED_RECORDS, bytes, 1,
                          &(int64_t){(int64_t)s->records_size}, &s->packed_records, s->error));
  return file_writer_add(s->writer, STORE_PACKED_DATA, bytes, 1, &s->packed_bytes, &s->packed_data,
                         s->error);
}

static fp8d_status begin_file(saver *s, const json_t *more) {
  json_t *metadata =
      json_pack("{so ss*}", FILE_VERSION_KEY, json_sprintf("%d", FILE_VERSION_OF_STATE),
                STORE_STATE_KEY, s->is_packed ? NULL : s->records);
  const bool whole = metadata && (s->is_packed || json_object_get(metadata, STORE_STATE_KEY)) &&
                     (!more || json_object_update(metadata, (json_t *)more) == 0);
  const fp8d_status status = whole ? file_writer_begin_with_checksum(s->writer, metadata, s->error)
                                   : fp8_fail_memory(s->error);
  json_decref(metadata);
  if (status || !s->is_packed) return status;
  return file_entry_write(s->packed_records, 0, s->records, (int64_t)s->records_size, s->error);
}

static fp8d_status copy_item(const saver *s, const store_tensor *saved, store_transfer *transfer) {
  file_entry placed[STORE_ARRAYS];
  store_tensor stored = *saved;
  for (int i = 0; i < STORE_ARRAYS; i++) {
    if (!saved->entries[i]) continue;
    placed[i] = *saved->entries[i];
    stored.entries[i] = &placed[i];
    if (!s->is_packed) continue;
    placed[i].offset += s->packed_data->offset;
    placed[i].output = s->packed_data->output;
  }
  return store_transfer_stored(transfer, &stored);
}

static fp8d_status copy_items(const saver *s) {
  store_transfer transfer = {s->runner, s->error};
  fp8d_status status = FP8D_OK;
  for (size_t i = 0; !status && i < s->count; i++) status = copy_item(s, &s->items[i], &transfer);
  if (!status) status = store_transfer_flush(&transfer);
  store_transfer_free(&transfer);
  return status;
}

fp8d_status store_save(const store_runner *runner, const char *path, const char *const *names,
                       size_t count, const json_t *metadata, fp8d_error *error) {
  const size_t length = strlen(path);
  if (length >= 4 && strcmp(path + length - 4, ".npy") == 0)
    return fp8_fail(error, FP8D_INVALID, "%s: state is saved as safetensors, not .npy", path);
  FP8_TRY(runner->run(runner->context, &FP8D_OP(FP8D_OP_PAUSE), 1, NULL, error));
  saver s = {runner, error};
  fp8d_status status = store_listing_read(&s.listing, runner, names, count, error);
  if (!status) status = file_writer_new(path, &s.writer, error);
  if (!status) status = lay_out(&s);
  if (!status) status = begin_file(&s, metadata);
  if (!status) status = copy_items(&s);
  /* Writers go on while the file is flushed. */
  fp8d_error ignored;
  const fp8d_status resumed =
      runner->run(runner->context, &FP8D_OP(FP8D_OP_RESUME), 1, NULL, status ? &ignored : error);
  if (!status) status = resumed;
  if (!status) status = file_writer_commit(s.writer, error);
  file_writer_close(s.writer);
  free(s.items);
  free(s.records);
  json_decref(s.taken);
  store_listing_free(&s.listing);
  return status;
}
