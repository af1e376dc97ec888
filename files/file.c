#include "files/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "files/formats.h"
#include "files/io.h"
#include "files/order.h"

/* What a file is that starts with no plausible header length. */
static const char *describe_foreign(const char *start) {
  static const struct {
    const char *magic, *description;
  } kinds[] = {
      {"version https://git-lfs", "a Git LFS pointer, not the data: run 'git lfs pull'"},
      {"GGUF", "a GGUF file: use the model's safetensors"},
      {"PK\3\4", "a zip archive, such as a PyTorch pickle (.bin, .pt) or a .npz: save it as "
                 "safetensors or .npy"},
      {"\x1F\x8B", "compressed with gzip: unpack it first"},
      {"\x89HDF", "an HDF5 file: save it as safetensors or .npy"},
      {"<!", "a web page, perhaps from a failed download"},
      {"<html", "a web page, perhaps from a failed download"},
      {"{\n", "JSON text, not a tensor file"},
      {"{\"", "JSON text, not a tensor file"},
  };
  for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
    if (strncmp(start, kinds[i].magic, strlen(kinds[i].magic)) == 0) return kinds[i].description;
  if (start[0] == '\x80' && start[1] >= 2 && start[1] <= 5)
    return "a Python pickle (.bin, .pt): save it as safetensors";
  return NULL;
}

static fp8d_status parse(file_reader *file, const file_open_options *options, fp8d_error *error) {
  const int64_t size = file->identity.st_size;
  char start[32] = {0};
  FP8_TRY(file_read_at(file->fd, 0, start, fp8_min(size, sizeof start - 1), error));
  file->is_npy = strncmp(start, FILE_NPY_MAGIC, strlen(FILE_NPY_MAGIC)) == 0;
  if (file->is_npy) return file_npy_parse(file, options, error);
  if (size < 8)
    return fp8_fail(error, FP8D_BAD_FILE, "%s; it may be a half-finished download or copy",
                    size ? "truncated: it is too short for a header" : "the file is empty");
  uint64_t length;
  memcpy(&length, start, sizeof length);
  if (length == 0)
    return fp8_fail(error, FP8D_BAD_FILE,
                    "it starts with zeros; it may be a half-finished download");
  if (length <= FILE_MAX_HEADER) return file_safetensors_parse(file, (int64_t)length, error);
  const char *kind = describe_foreign(start);
  if (kind) return fp8_fail(error, FP8D_BAD_FILE, "it is %s", kind);
  if (start[8] != '{') return fp8_fail(error, FP8D_BAD_FILE, "it is neither safetensors nor .npy");
  return fp8_fail(error, FP8D_LIMIT, "a header of %" PRIu64 " bytes is past the limit of %d",
                  length, FILE_MAX_HEADER);
}

static fp8d_status check_version(const file_reader *file, fp8d_error *error) {
  const char *text = file_meta(file, FILE_VERSION_KEY);
  if (!text) return FP8D_OK;
  char *end;
  const long version = strtol(text, &end, 10);
  if (!*end && version >= 1 && version <= FILE_VERSION) return FP8D_OK;
  return fp8_fail(error, FP8D_UNSUPPORTED,
                  "it has format version %s, but fp8d " FP8D_VERSION
                  " reads up to version %d: use a newer fp8d",
                  text, FILE_VERSION);
}

static fp8d_status load(file_reader *file, const char *path, const file_open_options *options,
                        fp8d_error *error) {
  /* Without O_NONBLOCK, a pipe that has no writer would block before it can be refused. */
  file->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file->fd < 0 && errno == ENOENT) return fp8_fail(error, FP8D_NOT_FOUND, "no such file");
  if (file->fd < 0 || fstat(file->fd, &file->identity) != 0)
    return fp8_fail(error, FP8D_IO, "cannot open: %s", strerror(errno));
  if (S_ISDIR(file->identity.st_mode)) return fp8_fail(error, FP8D_IO, "it is a directory");
  if (!S_ISREG(file->identity.st_mode))
    return fp8_fail(error, FP8D_IO, "it is not a regular file: save it to one first");
  posix_fadvise(file->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
  file->path = file_join(&file->arena, "", 0, path);
  file->metadata = json_object();
  if (!file->path || !file->metadata) return fp8_fail_memory(error);
  file->may_be_cut = options->may_be_cut;
  FP8_TRY(parse(file, options, error));
  return check_version(file, error);
}

static fp8d_status open_alone(const char *path, const file_open_options *options,
                              file_reader **file, fp8d_error *error) {
  *file = calloc(1, sizeof **file);
  if (!*file) return fp8_fail_memory(error);
  const fp8d_status status = load(*file, path, options, error);
  if (status != FP8D_OK) fp8_error_prefix(error, "%s", path);
  return status;
}

/* Adds the scales beside a .npy of FP8 codes, if they are there. */
static fp8d_status adopt_sibling(file_reader *file, bool headers_only, fp8d_error *error) {
  const char *path = file_npy_sibling_path(&file->arena, file->path);
  if (!path) return fp8_fail_memory(error);
  if (access(path, F_OK) != 0) return FP8D_OK;
  const file_open_options options = {.npy_format = FP8D_E8M0, .headers_only = headers_only};
  FP8_TRY(open_alone(path, &options, &file->sibling, error));
  if (!file->sibling->is_npy) return fp8_fail(error, FP8D_BAD_FILE, "%s: it is not a .npy", path);
  /* A writer takes the old codes away before it replaces their scales. */
  struct stat now;
  if (stat(file->path, &now) != 0 || now.st_ino != file->identity.st_ino)
    return fp8_fail(error, FP8D_IO, "%s: it was replaced while it was opened", file->path);
  file_entry *entries = reallocarray(file->entries, 2, sizeof *entries);
  if (!entries) return fp8_fail_memory(error);
  entries[file->count++] = file->sibling->entries[0];
  file->entries = entries;
  return FP8D_OK;
}

static fp8d_status index_names(file_reader *file, fp8d_error *error) {
  file->by_name = fp8_arena_alloc(&file->arena, file->count, sizeof(const file_entry *));
  if (!file->by_name) return fp8_fail_memory(error);
  for (size_t i = 0; i < file->count; i++) file->by_name[i] = &file->entries[i];
  const char *twice = file_sort_by_name(file->by_name, file->count);
  if (!twice) return FP8D_OK;
  return fp8_fail(error, FP8D_BAD_FILE, "%s: duplicate tensor name '%s'", file->path, twice);
}

fp8d_status file_open(const char *path, const file_open_options *options, file_reader **file,
                      fp8d_error *error) {
  const file_open_options chosen = options ? *options : (file_open_options){0};
  fp8d_status status = open_alone(path, &chosen, file, error);
  if (status == FP8D_OK && (*file)->is_npy && fp8_is_fp8((*file)->entries[0].dtype))
    status = adopt_sibling(*file, chosen.headers_only, error);
  if (status == FP8D_OK) status = index_names(*file, error);
  if (status != FP8D_OK) {
    file_close(*file);
    *file = NULL;
  }
  return status;
}

void file_close(file_reader *file) {
  for (file_reader *sibling; file; file = sibling) {
    sibling = file->sibling;
    if (file->fd >= 0) close(file->fd);
    json_decref(file->metadata);
    fp8_arena_free(&file->arena);
    free(file->entries);
    free(file);
  }
}

const file_entry *file_find_suffixed(const file_reader *file, const char *name,
                                     const char *suffix) {
  const size_t length = strlen(name);
  for (size_t low = 0, high = file->count; low < high;) {
    const size_t middle = low + (high - low) / 2;
    const file_entry *entry = file->by_name[middle];
    int order = strncmp(entry->name, name, length);
    if (order == 0) order = strcmp(entry->name + length, suffix);
    if (order == 0) return entry;
    if (order < 0)
      low = middle + 1;
    else
      high = middle;
  }
  return NULL;
}

const file_entry *file_find(const file_reader *file, const char *name) {
  return file_find_suffixed(file, name, "");
}

const char *file_meta(const file_reader *file, const char *key) {
  return json_string_value(file_name_get(file->metadata, key));
}

static void swap_bytes(char *data, int64_t bytes, int width) {
  for (char *number = data; number + width <= data + bytes; number += width)
    for (int i = 0; i < width / 2; i++) {
      const char byte = number[i];
      number[i] = number[width - 1 - i];
      number[width - 1 - i] = byte;
    }
}

fp8d_status file_entry_read(const file_entry *entry, int64_t offset, void *data, int64_t bytes,
                            fp8d_error *error) {
  const file_reader *file = entry->file;
  if (offset < 0 || bytes < 0 || offset > entry->bytes - bytes)
    return fp8_fail(error, FP8D_INTERNAL, "%s: %s: a read lies outside it", file->path,
                    entry->name);
  const fp8d_status status =
      entry->order == FILE_ORDER_ROWS
          ? file_read_at(file->fd, entry->offset + offset, data, bytes, error)
          : file_order_read(entry, (fp8_range){offset, bytes}, data, error);
  if (status != FP8D_OK)
    fp8_error_prefix(error, "%s", file->path);
  else if (file->swap_bytes > 1)
    swap_bytes(data, bytes, file->swap_bytes);
  for (uint8_t *byte = data; entry->swaps_halves && byte < (uint8_t *)data + bytes; byte++)
    *byte = (uint8_t)(*byte << 4 | *byte >> 4);
  return status;
}
