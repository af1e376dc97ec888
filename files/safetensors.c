/* The safetensors header. Jansson parses one member of it at a time: a whole header of 100 MB would
 * take over a gigabyte as a tree, and Jansson refuses keys that hold a NUL. */
#include <inttypes.h>
#include <stdlib.h>

#include "files/formats.h"
#include "files/io.h"

enum { MAX_ENTRY_TEXT = 1 << 20, MAX_METADATA_KEYS = 1 << 20 };

typedef struct parser {
  file_reader *file;
  const char *start, *at, *end; /* a NUL follows the end */
  size_t capacity;              /* of file->entries */
  bool has_metadata;
  fp8d_error *error;
} parser;

static char peek(parser *p) {
  p->at += strspn(p->at, " \t\r\n");
  return *p->at;
}

static bool take(parser *p, char wanted) {
  const bool found = peek(p) == wanted;
  p->at += found;
  return found;
}

static fp8d_status fail_syntax(const parser *p, const char *fault) {
  return fp8_fail(p->error, FP8D_BAD_FILE, "the header is not valid JSON at byte %td: %s",
                  8 + (p->at - p->start), fault);
}

static fp8d_status take_value(parser *p, json_t **value) {
  const bool is_string = peek(p) == '"';
  const int64_t length = is_string ? p->end - p->at : fp8_min(p->end - p->at, MAX_ENTRY_TEXT);
  json_error_t fault;
  *value = json_loadb(
      p->at, (size_t)length,
      JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &fault);
  p->at += fault.position;
  if (*value) return FP8D_OK;
  if (!is_string && fault.position >= MAX_ENTRY_TEXT)
    return fp8_fail(p->error, FP8D_LIMIT, "an entry of the header is past the limit of 1 MiB");
  return fail_syntax(p, fault.text);
}

/* Calls `member` with each key, for it to take the value. */
static fp8d_status take_object(parser *p, fp8d_status (*member)(parser *, const json_t *key)) {
  if (!take(p, '{')) return fail_syntax(p, "'{' expected");
  if (take(p, '}')) return FP8D_OK;
  do {
    if (peek(p) != '"') return fail_syntax(p, "a name expected");
    json_t *key;
    FP8_TRY(take_value(p, &key));
    const fp8d_status status = take(p, ':') ? member(p, key) : fail_syntax(p, "':' expected");
    json_decref(key);
    FP8_TRY(status);
  } while (take(p, ','));
  return take(p, '}') ? FP8D_OK : fail_syntax(p, "',' or '}' expected");
}

static fp8d_status take_metadata_value(parser *p, const json_t *key) {
  if (peek(p) != '"')
    return fp8_fail(p->error, FP8D_BAD_FILE, "__metadata__: the value of '%s' is not a string",
                    json_string_value(key));
  if (json_object_size(p->file->metadata) == MAX_METADATA_KEYS)
    return fp8_fail(p->error, FP8D_LIMIT, "__metadata__ is past the limit of 2^20 keys");
  json_t *value;
  FP8_TRY(take_value(p, &value));
  return json_object_setn_new(p->file->metadata, json_string_value(key), json_string_length(key),
                              value) == 0
             ? FP8D_OK
             : fp8_fail_memory(p->error);
}

static fp8d_status take_metadata(parser *p) {
  if (p->has_metadata) return fp8_fail(p->error, FP8D_BAD_FILE, "duplicate __metadata__");
  p->has_metadata = true;
  if (peek(p) == '{') return take_object(p, take_metadata_value);
  if (strncmp(p->at, "null", 4) != 0)
    return fp8_fail(p->error, FP8D_BAD_FILE, "__metadata__ is not an object");
  p->at += 4;
  return FP8D_OK;
}

static char *copy_name(fp8_arena *arena, const json_t *key) {
  const char *text = json_string_value(key);
  const size_t length = json_string_length(key);
  char *name = fp8_arena_alloc(arena, strlen(text) == length ? 1 : 2, length + 1);
  if (!name) return NULL;
  char *to = name;
  for (size_t i = 0; i < length; i++)
    to = text[i] ? mempcpy(to, &text[i], 1) : mempcpy(to, "\xC0\x80", 2);
  *to = 0;
  return name;
}

static bool get_integers(const json_t *array, int64_t *integers) {
  for (size_t i = 0; i < json_array_size(array); i++) {
    if (!json_is_integer(json_array_get(array, i))) return false;
    integers[i] = json_integer_value(json_array_get(array, i));
  }
  return json_is_array(array);
}

static fp8d_status fill_entry(parser *p, const json_t *fields, file_entry *entry) {
  const json_t *dtype = json_object_get(fields, "dtype");
  const char *type = json_string_value(dtype);
  if (!type) return fp8_fail(p->error, FP8D_BAD_FILE, "it has no dtype");
  entry->type = strlen(type) == json_string_length(dtype) ? fp8_dtype_by_safetensors(type) : NULL;
  if (!entry->type) return fp8_fail(p->error, FP8D_BAD_FILE, "unknown dtype '%s'", type);

  const json_t *dimensions = json_object_get(fields, "shape");
  entry->rank = (int32_t)json_array_size(dimensions);
  if (entry->rank > FILE_MAX_RANK)
    return fp8_fail(p->error, FP8D_LIMIT, "rank %d is past the limit of %d", entry->rank,
                    FILE_MAX_RANK);
  int64_t *shape = fp8_arena_alloc(&p->file->arena, (size_t)entry->rank, sizeof *shape);
  if (!shape) return fp8_fail_memory(p->error);
  if (!get_integers(dimensions, shape))
    return fp8_fail(p->error, FP8D_BAD_FILE, "its shape is not a list of integers");
  entry->shape = shape;
  FP8_TRY(file_entry_measure(entry, p->error));

  const json_t *offsets = json_object_get(fields, "data_offsets");
  int64_t range[2] = {0, 0};
  if (json_array_size(offsets) != 2 || !get_integers(offsets, range) || range[0] < 0 ||
      range[1] < range[0])
    return fp8_fail(p->error, FP8D_BAD_FILE, "its data_offsets are not a start and an end");
  entry->offset = range[0];
  if (range[1] - range[0] == entry->bytes) return FP8D_OK;
  return fp8_fail(p->error, FP8D_BAD_FILE,
                  "shape %s of %s needs %" PRId64 " bytes, but its data_offsets span %" PRId64,
                  file_entry_shape(entry).text, type, entry->bytes, range[1] - range[0]);
}

static fp8d_status take_member(parser *p, const json_t *key) {
  file_reader *file = p->file;
  const char *name = copy_name(&file->arena, key);
  if (!name) return fp8_fail_memory(p->error);
  if (strcmp(name, "__metadata__") == 0) return take_metadata(p);
  if (file->count == p->capacity) {
    p->capacity = 2 * p->capacity + 64;
    file_entry *entries = reallocarray(file->entries, p->capacity, sizeof *entries);
    if (!entries) return fp8_fail_memory(p->error);
    file->entries = entries;
  }
  json_t *fields;
  FP8_TRY(take_value(p, &fields));
  file_entry *entry = &file->entries[file->count++];
  *entry = (file_entry){.name = name, .file = file};
  const fp8d_status status = fill_entry(p, fields, entry);
  json_decref(fields);
  if (status != FP8D_OK) fp8_error_prefix(p->error, "%s", name);
  return status;
}

static int compare_places(const void *left, const void *right) {
  const file_entry *a = left;
  const file_entry *b = right;
  if (a->offset != b->offset) return a->offset < b->offset ? -1 : 1;
  if (a->bytes != b->bytes) return a->bytes < b->bytes ? -1 : 1;
  return strcmp(a->name, b->name);
}

/* The tensors must tile the data. Their offsets then count from the start of the file. */
static fp8d_status place_entries(file_reader *file, int64_t data_start, fp8d_error *error) {
  if (file->count > 1) qsort(file->entries, file->count, sizeof *file->entries, compare_places);
  int64_t end = 0;
  for (size_t i = 0; i < file->count; i++) {
    file_entry *entry = &file->entries[i];
    if (entry->offset > end)
      return fp8_fail(error, FP8D_BAD_FILE, "%s: a hole of %" PRId64 " bytes lies before its data",
                      entry->name, entry->offset - end);
    if (entry->offset < end)
      return fp8_fail(error, FP8D_BAD_FILE, "%s: its data overlaps that of '%s'", entry->name,
                      entry[-1].name);
    end += entry->bytes;
    entry->offset += data_start;
    if (end > INT64_MAX / 2) break; /* no file is that long */
  }
  return file_check_file_size(file, data_start + end, error);
}

fp8d_status file_safetensors_parse(file_reader *file, int64_t header_bytes, fp8d_error *error) {
  if (file->identity.st_size < 8 + header_bytes)
    return fp8_fail(error, FP8D_BAD_FILE,
                    "truncated: it ends within its header of %" PRId64
                    " bytes; it may be a half-finished download",
                    header_bytes);
  char *text = calloc((size_t)header_bytes + 1, 1);
  if (!text) return fp8_fail_memory(error);
  parser p = {.file = file, .start = text, .at = text, .end = text + header_bytes, .error = error};
  fp8d_status status = file_read_at(file->fd, 8, text, header_bytes, error);
  if (status == FP8D_OK) status = take_object(&p, take_member);
  if (status == FP8D_OK && (peek(&p) || p.at != p.end))
    status = fail_syntax(&p, "text follows the object");
  free(text);
  return status == FP8D_OK ? place_entries(file, 8 + header_bytes, error) : status;
}

static bool print_entry(FILE *out, const file_entry *entry) {
  json_t *name = file_name_json(entry->name);
  const bool printed = name && json_dumpf(name, out, JSON_ENCODE_ANY) == 0;
  json_decref(name);
  fprintf(out, ":{\"dtype\":\"%s\",\"shape\":[", entry->type->safetensors);
  for (int i = 0; i < entry->rank; i++) fprintf(out, "%s%" PRId64, i ? "," : "", entry->shape[i]);
  fprintf(out, "],\"data_offsets\":[%" PRId64 ",%" PRId64 "]}", entry->offset,
          entry->offset + entry->bytes);
  return printed;
}

bool file_safetensors_print(FILE *out, file_entry *const *entries, size_t count,
                            const json_t *metadata) {
  fprintf(out, "%8s{\"__metadata__\":{", "");
  const bool has_keys = json_object_size(metadata) > 0;
  if (!json_object_get(metadata, "format"))
    fprintf(out, "\"format\":\"pt\"%s", has_keys ? "," : "");
  bool printed = !has_keys || json_dumpf(metadata, out, JSON_COMPACT | JSON_EMBED) == 0;
  fputc('}', out);
  for (size_t i = 0; printed && i < count; i++) {
    fputc(',', out);
    printed = print_entry(out, entries[i]);
  }
  fputc('}', out);
  fprintf(out, "%*s", (int)(-ftell(out) & 7), "");
  return printed;
}
