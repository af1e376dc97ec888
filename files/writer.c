#include "files/writer.h"

#include <stdlib.h>
#include <unistd.h>

#include "files/checksum.h"
#include "files/formats.h"
#include "files/order.h"
#include "files/output.h"

struct file_writer {
  const char *paths[2]; /* the second is for the scales of a .npy */
  file_output *outputs[2];
  file_entry **entries;
  size_t count, capacity;
  int64_t bytes;
  bool has_checksum;
  unsigned denied; /* permissions */
  fp8_arena arena;
};

typedef struct header {
  char *text;
  size_t size;
} header;

fp8d_status file_writer_new(const char *path, file_writer **writer, fp8d_error *error) {
  file_writer *w = *writer = calloc(1, sizeof *w);
  if (!w) return fp8_fail_memory(error);
  const bool is_npy = path[file_npy_stem_length(path)];
  w->paths[0] = file_join(&w->arena, "", 0, path);
  if (is_npy) w->paths[1] = file_npy_sibling_path(&w->arena, path);
  if (w->paths[0] && (w->paths[1] || !is_npy)) return FP8D_OK;
  file_writer_close(w);
  *writer = NULL;
  return fp8_fail_memory(error);
}

void file_writer_close(file_writer *writer) {
  if (!writer) return;
  for (int i = 0; i < 2; i++) file_output_close(writer->outputs[i]);
  fp8_arena_free(&writer->arena);
  free((void *)writer->entries);
  free(writer);
}

/* `draft.name` is already in the arena, or NULL. */
static fp8d_status add(file_writer *writer, file_entry draft, const file_entry **entry,
                       fp8d_error *error) {
  if (writer->count == writer->capacity) {
    const size_t capacity = 2 * writer->capacity + 64;
    file_entry **entries = reallocarray((void *)writer->entries, capacity, sizeof(file_entry *));
    if (!entries) return fp8_fail_memory(error);
    writer->entries = entries;
    writer->capacity = capacity;
  }
  if (!draft.type || draft.rank < 0 || draft.rank > FILE_MAX_RANK)
    return fp8_fail(error, FP8D_INVALID, "%s: a tensor has no valid type or rank",
                    writer->paths[0]);
  FP8_TRY(file_entry_measure(&draft, error));
  draft.shape = fp8_arena_copy(&writer->arena, draft.shape, (size_t)draft.rank, sizeof(int64_t));
  file_entry *added = fp8_arena_copy(&writer->arena, &draft, 1, sizeof draft);
  if (!draft.name || !draft.shape || !added) return fp8_fail_memory(error);
  *entry = writer->entries[writer->count++] = added;
  return FP8D_OK;
}

fp8d_status file_writer_add(file_writer *writer, const char *name, const fp8_dtype_info *type,
                            int32_t rank, const int64_t *shape, const file_entry **entry,
                            fp8d_error *error) {
  const file_entry draft = {
      .name = file_join(&writer->arena, "", 0, name), .type = type, .rank = rank, .shape = shape};
  return add(writer, draft, entry, error);
}

fp8d_status file_writer_add_like(file_writer *writer, const file_entry *like, fp8d_dtype dtype,
                                 const file_entry **entry, fp8d_error *error) {
  return file_writer_add(writer, like->name, dtype ? fp8_dtype_info_of(dtype) : like->type,
                         like->rank, like->shape, entry, error);
}

static fp8d_status add_scales(file_writer *writer, const file_entry *x, const char *suffix,
                              fp8d_tile tile, fp8d_dtype dtype, const file_entry **entry,
                              fp8d_error *error) {
  int64_t shape[FILE_MAX_RANK];
  const file_entry draft = {.name = file_join(&writer->arena, x->name, strlen(x->name), suffix),
                            .type = fp8_dtype_info_of(dtype),
                            .rank = file_entry_scale_shape(x, tile, shape),
                            .shape = shape};
  return add(writer, draft, entry, error);
}

fp8d_status file_writer_add_quantized(file_writer *writer, const file_entry *x,
                                      const fp8_scheme *scheme, const char *suffix,
                                      file_tensor *quantized, fp8d_error *error) {
  quantized->scheme = *scheme;
  FP8_TRY(file_writer_add_like(writer, x, scheme->format, &quantized->data, error));
  FP8_TRY(
      add_scales(writer, x, suffix, scheme->tile, scheme->scale_dtype, &quantized->scale, error));
  if (!fp8_scheme_is_nv(scheme)) return FP8D_OK;
  return add_scales(writer, x, FILE_GLOBAL_SCALE_SUFFIX, (fp8d_tile)FP8D_TILE_TENSOR, FP8D_F32,
                    &quantized->global, error);
}

fp8d_status file_writer_protect(file_writer *writer, const file_reader *input, fp8d_error *error) {
  writer->denied |= ~input->identity.st_mode & (S_IRWXG | S_IRWXO);
  for (int i = 0; i < 2; i++) {
    struct stat old;
    if (!writer->paths[i] || stat(writer->paths[i], &old) != 0) continue;
    for (const file_reader *file = input; file; file = file->sibling)
      if (old.st_dev == file->identity.st_dev && old.st_ino == file->identity.st_ino)
        return fp8_fail(error, FP8D_INVALID,
                        "%s: the output is the same file as the input %s: choose another path",
                        writer->paths[i], file->path);
  }
  return FP8D_OK;
}

static fp8d_status check_names(file_writer *writer, fp8d_error *error) {
  const file_entry **sorted =
      fp8_arena_copy(&writer->arena, writer->entries, writer->count, sizeof(file_entry *));
  if (!sorted) return fp8_fail_memory(error);
  const char *twice = file_sort_by_name(sorted, writer->count);
  if (twice) return fp8_fail(error, FP8D_INVALID, "two tensors would be named '%s'", twice);
  for (size_t i = 0; !writer->paths[1] && i < writer->count; i++)
    if (strcmp(sorted[i]->name, "__metadata__") == 0)
      return fp8_fail(error, FP8D_INVALID, "a tensor cannot be named __metadata__");
  if (!writer->paths[1]) return FP8D_OK;
  if (writer->count && fp8_is_fp4(writer->entries[0]->dtype))
    return fp8_fail(error, FP8D_UNSUPPORTED, "a .npy cannot hold e2m1: write safetensors");
  if (writer->count == 1 && fp8_is_fp8(writer->entries[0]->dtype) &&
      access(writer->paths[1], F_OK) == 0)
    return fp8_fail(error, FP8D_EXISTS,
                    "these codes have no scales, but would be read with those in %s: remove that",
                    writer->paths[1]);
  if (writer->count == 1) return FP8D_OK;
  if (writer->count == 2) {
    const char *name = writer->entries[0]->name;
    const char *second = writer->entries[1]->name;
    if (strncmp(second, name, strlen(name)) == 0 &&
        strcmp(second + strlen(name), FILE_SCALE_SUFFIX) == 0)
      return FP8D_OK;
  }
  return fp8_fail(error, FP8D_INVALID, "a .npy holds one tensor, not %zu: write safetensors",
                  writer->count);
}

/* With the widest type first, every tensor is aligned. Within a type, the order of adding stays. */
static fp8d_status sort_by_width(file_writer *writer, fp8d_error *error) {
  file_entry **added =
      fp8_arena_copy(&writer->arena, writer->entries, writer->count, sizeof(file_entry *));
  if (!added) return fp8_fail_memory(error);
  size_t placed = 0;
  for (int bits = 64; bits >= 8; bits /= 2)
    for (size_t i = 0; i < writer->count; i++)
      if (fp8_max(added[i]->type->bits, 8) == bits) writer->entries[placed++] = added[i];
  return FP8D_OK;
}

static fp8d_status print_header(const file_writer *writer, file_entry *const *entries, size_t count,
                                const json_t *metadata, header *h, fp8d_error *error) {
  FILE *out = open_memstream(&h->text, &h->size);
  if (!out) return fp8_fail_memory(error);
  fp8d_status status = FP8D_OK;
  if (writer->paths[1] && count == 1)
    status = file_npy_print(out, entries[0], metadata, error);
  else if (!file_safetensors_print(out, entries, count, metadata))
    status = fp8_fail_memory(error);
  const bool failed = ferror(out);
  if (fclose(out) != 0 || failed) return fp8_fail_memory(error);
  if (status != FP8D_OK || writer->paths[1]) return status;
  const uint64_t length = h->size - 8;
  memcpy(h->text, &length, sizeof length);
  if (length <= FILE_MAX_HEADER) return FP8D_OK;
  return fp8_fail(error, FP8D_LIMIT, "its header would be past the limit of %d bytes",
                  FILE_MAX_HEADER);
}

/* Sets offsets from the start of the data. */
static fp8d_status place(file_entry *const *entries, size_t count, const char *path, int64_t *bytes,
                         fp8d_error *error) {
  *bytes = 0;
  for (size_t i = 0; i < count; i++) {
    entries[i]->offset = *bytes;
    *bytes += entries[i]->bytes;
    if (*bytes > INT64_MAX / 4)
      return fp8_fail(error, FP8D_LIMIT, "%s: it would be too large", path);
  }
  return FP8D_OK;
}

fp8d_status file_writer_measure(file_writer *writer, const json_t *metadata, int64_t *bytes,
                                fp8d_error *error) {
  FP8_TRY(check_names(writer, error));
  FP8_TRY(sort_by_width(writer, error));
  FP8_TRY(place(writer->entries, writer->count, writer->paths[0], bytes, error));
  header h = {0};
  const fp8d_status status =
      print_header(writer, writer->entries, writer->count, metadata, &h, error);
  free(h.text);
  *bytes += (int64_t)h.size;
  return status;
}

/* File number `index` takes `count` entries from that index on. */
static fp8d_status begin_file(file_writer *writer, size_t index, size_t count,
                              const json_t *metadata, fp8d_error *error) {
  file_entry *const *entries = count ? writer->entries + index : NULL;
  const char *path = writer->paths[index];
  file_output **output = &writer->outputs[index];
  int64_t bytes;
  FP8_TRY(place(entries, count, path, &bytes, error));
  header h = {0};
  fp8d_status status = print_header(writer, entries, count, metadata, &h, error);
  const int64_t start = (int64_t)h.size;
  if (status != FP8D_OK) fp8_error_prefix(error, "%s", path);
  if (status == FP8D_OK) status = file_output_open(path, start + bytes, output, error);
  if (status == FP8D_OK) file_output_deny(*output, writer->denied);
  if (status == FP8D_OK && writer->has_checksum)
    file_output_keep_checksum(*output, file_checksum_find(h.text, h.size));
  if (status == FP8D_OK) status = file_output_write(*output, 0, h.text, start, error);
  free(h.text);
  for (size_t i = 0; i < count; i++) {
    entries[i]->offset += start;
    entries[i]->output = *output;
  }
  writer->bytes += start + bytes;
  return status;
}

fp8d_status file_writer_begin(file_writer *writer, const json_t *metadata, fp8d_error *error) {
  const fp8d_status status = check_names(writer, error);
  if (status != FP8D_OK) {
    fp8_error_prefix(error, "%s", writer->paths[0]);
    return status;
  }
  if (writer->paths[1]) {
    for (size_t i = 0; i < writer->count; i++) FP8_TRY(begin_file(writer, i, 1, metadata, error));
    return FP8D_OK;
  }
  FP8_TRY(sort_by_width(writer, error));
  return begin_file(writer, 0, writer->count, metadata, error);
}

fp8d_status file_writer_begin_with_checksum(file_writer *writer, const json_t *metadata,
                                            fp8d_error *error) {
  /* It comes first, since a reader looks for it only near the start. */
  json_t *all = json_pack("{ss}", FILE_CHECKSUM_KEY, FILE_CHECKSUM_BLANK);
  writer->has_checksum = true;
  const fp8d_status status = all && json_object_update(all, (json_t *)metadata) == 0
                                 ? file_writer_begin(writer, all, error)
                                 : fp8_fail_memory(error);
  json_decref(all);
  return status;
}

fp8d_status file_entry_write(const file_entry *entry, int64_t offset, const void *data,
                             int64_t bytes, fp8d_error *error) {
  if (!entry->output || offset < 0 || bytes < 0 || offset > entry->bytes - bytes)
    return fp8_fail(error, FP8D_INTERNAL, "%s: a write lies outside it", entry->name);
  if (entry->order != FILE_ORDER_ROWS)
    return file_order_write(entry, (fp8_range){offset, bytes}, data, error);
  return file_output_write(entry->output, entry->offset + offset, data, bytes, error);
}

fp8d_status file_writer_commit(file_writer *writer, fp8d_error *error) {
  if (writer->outputs[1])
    return file_output_commit_pair(writer->outputs[0], writer->outputs[1], error);
  return file_output_commit(writer->outputs[0], error);
}

int64_t file_writer_bytes(const file_writer *writer) { return writer->bytes; }
