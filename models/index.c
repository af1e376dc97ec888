#include "models/index.h"

#include <stdlib.h>
#include <string.h>

static bool stays_inside(const char *name) {
  for (size_t length;; name += length + 1) {
    length = strcspn(name, "/");
    if (length <= 2 && strspn(name, ".") == length) return false;
    if (!name[length]) return true;
  }
}

fp8d_status model_index_check(json_t *index, fp8d_error *error) {
  json_t *map = json_object_get(index, "weight_map"), *file;
  if (json_object_size(map) == 0)
    return fp8_fail(error, FP8D_BAD_FILE, "the weight_map is missing or empty");
  const char *tensor;
  json_object_foreach(map, tensor, file) {
    const char *name = json_string_value(file);
    if (!name || name[0] == '\1')
      return fp8_fail(error, FP8D_BAD_FILE, "the entry of %s is not a file name", tensor);
    while (strncmp(name, "./", 2) == 0) name += 2;
    if (!stays_inside(name))
      return fp8_fail(error, FP8D_BAD_FILE,
                      "\"%s\" is outside the model's directory, or not a plain path inside it",
                      json_string_value(file));
    if (name != json_string_value(file) && json_string_set(file, name) != 0)
      return fp8_fail_memory(error);
  }
  return FP8D_OK;
}

static int by_text(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static json_t *sorted_copy(json_t *map) {
  const char **names = calloc(json_object_size(map) + 1, sizeof *names), *name;
  if (!names) return NULL;
  size_t count = 0;
  json_t *file, *sorted = json_object();
  json_object_foreach(map, name, file) names[count++] = name;
  qsort(names, count, sizeof *names, by_text);
  for (size_t i = 0; i < count; i++)
    json_object_set_nocheck(sorted, names[i], json_object_get(map, names[i]));
  free(names);
  if (json_object_size(sorted) == count) return sorted;
  json_decref(sorted);
  return NULL;
}

json_t *model_index_shards(const json_t *index) {
  json_t *seen = json_object(), *file;
  const char *name;
  bool failed = false;
  json_object_foreach(json_object_get(index, "weight_map"), name, file) {
    failed |= json_object_set(seen, json_string_value(file), file) != 0;
  }
  json_t *sorted = failed ? NULL : sorted_copy(seen), *names = json_array();
  json_object_foreach(sorted, name, file) json_array_append(names, file);
  failed |= json_array_size(names) != json_object_size(seen);
  json_decref(sorted);
  json_decref(seen);
  if (!failed) return names;
  json_decref(names);
  return NULL;
}

json_t *model_index_make(const json_t *source, json_t *weight_map, int64_t total_size) {
  json_t *metadata = json_object();
  json_t *inherited = json_object_get(source, "metadata");
  if ((json_is_object(inherited) && json_object_update(metadata, inherited) != 0) ||
      json_object_set_new(metadata, "total_size", json_integer(total_size)) != 0) {
    json_decref(metadata);
    return NULL;
  }
  return json_pack("{so so}", "metadata", metadata, "weight_map", sorted_copy(weight_map));
}
