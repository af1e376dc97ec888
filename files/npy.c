/* The .npy header: a Python dictionary of descr, fortran_order and shape.
 *
 * NumPy has no FP8 types, so those are written as bytes, with a Python comment after the dictionary
 * that NumPy skips:   # fp8d F8_E4M3 {"fp8d.version":"1","fp8d.scaling":"row"} */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "files/formats.h"
#include "files/io.h"

#define COMMENT "# fp8d "
#define BLANKS " \t\r\n"

enum { MAX_HEADER = 1 << 20, MAX_COMMENT = 4096, ALIGNMENT = 64, WORD = 32 };

typedef struct header {
  char descr[WORD], stored_type[WORD];
  bool fortran_order;
  int32_t rank;
  int64_t shape[FILE_MAX_RANK];
} header;

size_t file_npy_stem_length(const char *path) {
  const size_t length = strlen(path);
  return length >= 4 && strcmp(path + length - 4, ".npy") == 0 ? length - 4 : length;
}

char *file_npy_sibling_path(fp8_arena *arena, const char *path) {
  return file_join(arena, path, file_npy_stem_length(path), FILE_SCALE_SUFFIX ".npy");
}

static bool take(const char **at, const char *token) {
  *at += strspn(*at, BLANKS);
  const bool found = strncmp(*at, token, strlen(token)) == 0;
  if (found) *at += strlen(token);
  return found;
}

static bool take_until(const char **at, char stop, char word[WORD]) {
  const char *end = strchr(*at, stop);
  if (!end || end - *at >= WORD) return false;
  *(char *)mempcpy(word, *at, (size_t)(end - *at)) = 0;
  *at = end + 1;
  return true;
}

static bool take_string(const char **at, char word[WORD]) {
  return (take(at, "'") || take(at, "\"")) && take_until(at, (*at)[-1], word);
}

static bool take_shape(const char **at, header *h) {
  if (!take(at, "(")) return false;
  for (h->rank = 0; !take(at, ")");) {
    char *end;
    if (h->rank == FILE_MAX_RANK) return false;
    h->shape[h->rank++] = strtoll(*at, &end, 10);
    if (end == *at) return false;
    *at = end + (*end == 'L'); /* from Python 2 */
    if (!take(at, ",")) return take(at, ")");
  }
  return true;
}

static bool take_flag(const char **at, bool *flag) {
  *flag = take(at, "True");
  return *flag || take(at, "False");
}

static bool take_dictionary(const char **at, header *h) {
  unsigned seen = 0;
  if (!take(at, "{")) return false;
  for (bool more = true; !take(at, "}"); more = take(at, ",")) {
    char key[WORD];
    if (!more || !take_string(at, key) || !take(at, ":")) return false;
    if (strcmp(key, "descr") == 0 && take_string(at, h->descr))
      seen |= 1;
    else if (strcmp(key, "fortran_order") == 0 && take_flag(at, &h->fortran_order))
      seen |= 2;
    else if (strcmp(key, "shape") == 0 && take_shape(at, h))
      seen |= 4;
    else
      return false;
  }
  return seen == 7;
}

static bool take_comment(const char *at, header *h, json_t *metadata) {
  if (!take(&at, COMMENT)) return !*at || *at == '#';
  json_t *stored = take_until(&at, ' ', h->stored_type) ? json_loads(at, 0, NULL) : NULL;
  const char *key;
  json_t *value;
  json_object_foreach(stored, key, value) {
    if (json_is_string(value)) json_object_set(metadata, key, value);
  }
  const bool parsed = json_is_object(stored);
  json_decref(stored);
  return parsed;
}

static fp8d_status read_header(file_reader *file, header *h, int64_t *data_start,
                               fp8d_error *error) {
  unsigned char start[12] = {0};
  const int64_t size = file->identity.st_size;
  FP8_TRY(file_read_at(file->fd, 0, start, fp8_min(size, sizeof start), error));
  if (size >= 8 && (start[6] < 1 || start[6] > 3))
    return fp8_fail(error, FP8D_UNSUPPORTED, ".npy version %d.%d is unknown: 1 to 3 are read",
                    start[6], start[7]);
  const size_t width = start[6] == 1 ? 2 : 4;
  uint32_t length = 0;
  memcpy(&length, start + 8, width);
  *data_start = 8 + (int64_t)width + length;
  if (*data_start > size) return file_check_file_size(file, *data_start, error);
  if (length > MAX_HEADER)
    return fp8_fail(error, FP8D_LIMIT, "the .npy header is past the limit of 1 MiB");
  char *text = fp8_arena_alloc(&file->arena, length + 1, 1);
  if (!text) return fp8_fail_memory(error);
  FP8_TRY(file_read_at(file->fd, *data_start - length, text, length, error));
  text[length] = 0;
  const char *at = text;
  if (take_dictionary(&at, h) && take_comment(at, h, file->metadata)) return FP8D_OK;
  if (*at == '[' && !*h->descr)
    return fp8_fail(error, FP8D_UNSUPPORTED, "it holds a structured array, not a tensor");
  return fp8_fail(error, FP8D_BAD_FILE, "the .npy header is malformed at byte %" PRId64,
                  *data_start - length + (at - text));
}

static fp8d_status find_type(const header *h, fp8d_dtype word, const fp8_dtype_info **type,
                             fp8d_error *error) {
  const char *code = h->descr + (*h->descr && strchr("<>|=", *h->descr));
  const bool is_void = strcmp(code, "V1") == 0;
  *type = fp8_dtype_by_npy(code);
  if (is_void || strcmp(code, "u1") == 0) {
    const fp8_dtype_info *meant =
        *h->stored_type ? fp8_dtype_by_safetensors(h->stored_type) : fp8_dtype_info_of(word);
    if (meant && meant->bits == 8) *type = meant;
  }
  if (*type) return FP8D_OK;
  if (is_void)
    return fp8_fail(error, FP8D_INVALID,
                    "dtype '%s' does not say which FP8 format it is: name it with --input-format",
                    h->descr);
  return fp8_fail(error, FP8D_UNSUPPORTED, "dtype '%s'%s is not a tensor type", h->descr,
                  *code == 'O' ? " (pickled objects)" : "");
}

static bool order_matters(const file_entry *entry) {
  int long_axes = 0;
  for (int i = 0; i < entry->rank; i++) long_axes += entry->shape[i] > 1;
  return long_axes > 1 && entry->elements > 0;
}

fp8d_status file_npy_parse(file_reader *file, const file_open_options *options, fp8d_error *error) {
  header h = {0};
  file_entry *entry = file->entries = calloc(1, sizeof *entry);
  if (!entry) return fp8_fail_memory(error);
  FP8_TRY(read_header(file, &h, &entry->offset, error));
  FP8_TRY(find_type(&h, options->npy_format, &entry->type, error));
  const char *base = basename(file->path);
  entry->name = file_join(&file->arena, base, file_npy_stem_length(base), "");
  entry->shape = fp8_arena_copy(&file->arena, h.shape, (size_t)h.rank, sizeof *h.shape);
  if (!entry->name || !entry->shape) return fp8_fail_memory(error);
  entry->rank = h.rank;
  entry->file = file;
  file->count = 1;
  FP8_TRY(file_entry_measure(entry, error));
  FP8_TRY(file_check_file_size(file, entry->offset + entry->bytes, error));
  if (*h.descr == '>') file->swap_bytes = entry->type->bits / (h.descr[1] == 'c' ? 16 : 8);
  if (!h.fortran_order || !order_matters(entry) || options->headers_only) return FP8D_OK;
  int reordered;
  FP8_TRY(file_reorder_columns(file->fd, entry, &reordered, error));
  close(file->fd);
  file->fd = reordered;
  entry->offset = 0;
  return FP8D_OK;
}

/* Only our own short keys go in the comment: NumPy refuses a header of over 10,000 bytes. */
static char *dump_own_keys(const json_t *metadata) {
  json_t *own = json_object();
  const char *key;
  json_t *value;
  json_object_foreach((json_t *)metadata, key, value) {
    if (strncmp(key, "fp8d.", 5) == 0 && strlen(key) < WORD && json_string_length(value) < WORD &&
        json_object_size(own) < 8)
      json_object_set(own, key, value);
  }
  char *text = json_dumps(own, JSON_COMPACT | JSON_ENSURE_ASCII);
  json_decref(own);
  return text;
}

fp8d_status file_npy_print(FILE *out, const file_entry *entry, const json_t *metadata,
                           fp8d_error *error) {
  const bool as_bytes = fp8_is_fp8(entry->dtype) || entry->dtype == FP8D_E8M0;
  if (!as_bytes && !entry->type->npy)
    return fp8_fail(error, FP8D_UNSUPPORTED, "a .npy cannot hold %s", entry->type->safetensors);
  char *keys = dump_own_keys(metadata);
  if (!keys) return fp8_fail_memory(error);
  char text[2 * MAX_COMMENT];
  int length = snprintf(text, 64, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                        entry->type->bits == 8 ? '|' : '<', as_bytes ? "u1" : entry->type->npy);
  for (int i = 0; i < entry->rank; i++)
    length += snprintf(text + length, 32, "%s%" PRId64, i ? ", " : "", entry->shape[i]);
  length += snprintf(text + length, 8, "%s), }", entry->rank == 1 ? "," : "");
  if (as_bytes)
    length +=
        snprintf(text + length, MAX_COMMENT, " " COMMENT "%s %s", entry->type->safetensors, keys);
  free(keys);
  const int padded = (int)fp8_ceil_div(10 + length + 1, ALIGNMENT) * ALIGNMENT - 10;
  fprintf(out, FILE_NPY_MAGIC "%c%c%c%c%-*s\n", 1, 0, padded & 0xFF, padded >> 8, padded - 1, text);
  return FP8D_OK;
}
