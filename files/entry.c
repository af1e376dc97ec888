#include "files/entry.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

fp8d_status file_entry_measure(file_entry *entry, fp8d_error *error) {
  int64_t product = 1;
  bool empty = false;
  for (int i = 0; i < entry->rank; i++) {
    if (entry->shape[i] < 0)
      return fp8_fail(error, FP8D_BAD_FILE, "shape %s has a negative dimension",
                      file_entry_shape(entry).text);
    empty |= entry->shape[i] == 0;
    if (__builtin_mul_overflow(product, fp8_max(entry->shape[i], 1), &product) ||
        product > FP8_MAX_ELEMENTS)
      return fp8_fail(error, FP8D_LIMIT, "shape %s is past the limit of 2^48 elements",
                      file_entry_shape(entry).text);
  }
  entry->dtype = entry->type->dtype;
  entry->elements = empty ? 0 : product;
  entry->bytes = file_entry_byte_range(entry, (fp8_range){0, entry->elements}).count;
  if (entry->elements * entry->type->bits % 8 == 0) return FP8D_OK;
  return fp8_fail(error, FP8D_BAD_FILE, "shape %s of %s does not fill whole bytes",
                  file_entry_shape(entry).text, entry->type->safetensors);
}

fp8d_tensor file_entry_tensor(const file_entry *entry) {
  const int32_t folded = (int32_t)fp8_max(0, entry->rank - FP8D_MAX_RANK);
  fp8d_tensor tensor = {.dtype = entry->dtype, .rank = entry->rank - folded};
  for (int i = 0; i < tensor.rank; i++) tensor.shape[i] = entry->shape[folded + i];
  for (int i = 0; i < folded; i++) tensor.shape[0] *= entry->shape[i];
  return tensor;
}

int32_t file_entry_scale_shape(const file_entry *entry, fp8d_tile tile,
                               int64_t shape[FILE_MAX_RANK]) {
  const fp8d_tensor tensor = file_entry_tensor(entry);
  fp8d_tensor scales;
  fp8_scale_shape(&tensor, tile, &scales);
  if (scales.rank == 0) return 0;
  const int32_t rank = (int32_t)fp8_max(entry->rank, 2);
  for (int i = 0; i < rank - 2; i++) shape[i] = entry->shape[i];
  shape[rank - 2] = scales.shape[scales.rank - 2];
  shape[rank - 1] = scales.shape[scales.rank - 1];
  return rank;
}

bool file_entry_same_shape(const file_entry *a, const file_entry *b) {
  for (int i = 0; a->rank == b->rank && i < a->rank; i++)
    if (a->shape[i] != b->shape[i]) return false;
  return a->rank == b->rank;
}

fp8_shape_text file_dimensions_text(int32_t rank, const int64_t *shape) {
  fp8_shape_text out = {"["};
  size_t used = 1;
  int i = 0;
  for (; i < rank && used + 28 < sizeof out.text; i++)
    used += (size_t)snprintf(out.text + used, 22, "%s%" PRId64, i ? "," : "", shape[i]);
  snprintf(out.text + used, sizeof out.text - used, "%s]", i < rank ? ",..." : "");
  return out;
}

json_t *file_name_json(const char *name) {
  json_t *string = json_string(name);
  char *text = string ? NULL : strdup(name);
  if (!text) return string;
  size_t length = 0;
  for (size_t left = strlen(name), step; left > 0; name += step, left -= step) {
    for (step = 1; step <= 4 && step <= left && !fp8_is_utf8(name, step);) step++;
    if (step <= 4 && step <= left) {
      memcpy(text + length, name, step);
      length += step;
    } else {
      step = strncmp(name, "\xC0\x80", 2) == 0 ? 2 : 1;
      text[length++] = step == 2 ? 0 : '?';
    }
  }
  string = json_stringn(text, length);
  free(text);
  return string;
}

int file_name_set(json_t *object, const char *name, json_t *value) {
  json_t *key = file_name_json(name);
  const int result =
      json_object_setn_new(object, json_string_value(key), json_string_length(key), value);
  json_decref(key);
  return result;
}

json_t *file_name_get(const json_t *object, const char *name) {
  json_t *key = file_name_json(name);
  json_t *value = json_object_getn(object, json_string_value(key), json_string_length(key));
  json_decref(key);
  return value;
}

char *file_join(fp8_arena *arena, const char *head, size_t length, const char *tail) {
  const size_t tail_size = strlen(tail) + 1;
  char *text = fp8_arena_alloc(arena, length + tail_size, 1);
  if (text) memcpy(mempcpy(text, head, length), tail, tail_size);
  return text;
}

static int compare_names(const void *a, const void *b) {
  return strcmp((*(const file_entry *const *)a)->name, (*(const file_entry *const *)b)->name);
}

const char *file_sort_by_name(const file_entry **entries, size_t count) {
  if (count > 1) qsort((void *)entries, count, sizeof(const file_entry *), compare_names);
  for (size_t i = 1; i < count; i++)
    if (compare_names(&entries[i - 1], &entries[i]) == 0) return entries[i]->name;
  return NULL;
}
