#include "models/skip_list.h"

#include <stdlib.h>
#include <string.h>

static bool is_regex(const model_skip_list *list, const char *text) {
  return strncmp(text, "re:", 3) == 0 || (list->by_prefix && strpbrk(text, "\\^$|?*+()[{"));
}

static fp8d_status add_entry(model_skip_list *list, const char *text, fp8d_error *error) {
  if (json_object_get(list->places, text)) return FP8D_OK;
  const json_int_t place = (json_int_t)list->count;
  model_skip_entry *entry = &list->entries[list->count++];
  entry->text = text;
  if (json_object_set_new_nocheck(list->places, text, json_integer(place)) != 0)
    return fp8_fail_memory(error);
  if (!is_regex(list, text)) {
    json_t *same = json_object_get(list->unwrapped, model_unwrapped(text));
    if (!same &&
        json_object_set_new_nocheck(list->unwrapped, model_unwrapped(text), same = json_array()))
      return fp8_fail_memory(error);
    return json_array_append_new(same, json_integer(place)) ? fp8_fail_memory(error) : FP8D_OK;
  }
  list->regex_count++;
  if (strncmp(text, "re:", 3) == 0) return model_pattern_compile(text, &entry->regex, error);
  /* Some tools write wildcards here, and a name may hold any character. */
  if (model_regex_compile(&entry->regex, NULL, "%s", text) == FP8D_OK) return FP8D_OK;
  return model_pattern_compile(text, &entry->regex, error);
}

fp8d_status model_skip_list_init(model_skip_list *list, const json_t *names, bool by_prefix,
                                 fp8d_error *error) {
  *list = (model_skip_list){.by_prefix = by_prefix,
                            .places = json_object(),
                            .unwrapped = json_object(),
                            .entries = calloc(json_array_size(names) + 1, sizeof *list->entries)};
  if (!list->places || !list->unwrapped || !list->entries) return fp8_fail_memory(error);
  for (int regexes = 1; regexes >= 0; regexes--) {
    for (size_t i = 0; i < json_array_size(names); i++) {
      const char *text = json_string_value(json_array_get(names, i));
      if (!text) return fp8_fail(error, FP8D_BAD_FILE, "entry %zu is not a string", i);
      if (is_regex(list, text) == regexes) FP8_TRY(add_entry(list, text, error));
    }
  }
  return FP8D_OK;
}

void model_skip_list_free(model_skip_list *list) {
  for (size_t i = 0; i < list->regex_count; i++) model_regex_free(list->entries[i].regex);
  free(list->entries);
  json_decref(list->places);
  json_decref(list->unwrapped);
  *list = (model_skip_list){0};
}

static void use(model_skip_list *list, const json_t *place, const char **found) {
  if (!place) return;
  model_skip_entry *entry = &list->entries[json_integer_value(place)];
  entry->used = true;
  *found = entry->text;
}

const char *model_skip_list_match(model_skip_list *list, const char *module) {
  const char *found = NULL;
  if (list->count == 0) return NULL;
  char wrapped[2 * FP8D_MAX_NAME];
  snprintf(wrapped, sizeof wrapped, "model.%s", module);
  for (model_skip_entry *entry = list->entries; entry < list->entries + list->regex_count;
       entry++) {
    if (!model_regex_matches(entry->regex, module) && !model_regex_matches(entry->regex, wrapped))
      continue;
    entry->used = true;
    found = entry->text;
  }

  const char *bare = model_unwrapped(module);
  const size_t length = strnlen(bare, FP8D_MAX_NAME);
  for (size_t end = list->by_prefix ? 1 : length; end <= length; end++) {
    const json_t *same = json_object_getn(list->unwrapped, bare, end);
    for (size_t i = 0; i < json_array_size(same); i++) use(list, json_array_get(same, i), &found);
  }
  const size_t whole = list->by_prefix ? strnlen(module, FP8D_MAX_NAME) : 0;
  for (size_t start = 0; start < whole; start++) {
    use(list, json_object_getn(list->places, module + start, whole - start), &found);
    if (start > 0 && module[start - 1] != '.' && module[start] != '.') continue;
    for (size_t end = start + 1; end <= whole; end++)
      use(list, json_object_getn(list->places, module + start, end - start), &found);
  }
  return found;
}

bool model_skip_list_has(const model_skip_list *list, const char *module) {
  for (size_t i = 0; i < list->regex_count; i++)
    if (model_regex_matches(list->entries[i].regex, module)) return true;
  return json_object_get(list->places, module) != NULL;
}

bool model_is_class_name(const char *entry) {
  return entry[0] >= 'A' && entry[0] <= 'Z' && !strchr(entry, '.');
}
