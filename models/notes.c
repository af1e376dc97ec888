#include "models/notes.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static void add_line(model_notes *notes, const char *plain) {
  const size_t capacity = plain ? 4 * strlen(plain) + 1 : 0; /* a byte may become \xNN */
  char *escaped = plain ? malloc(capacity) : NULL;
  if (!notes->lines) notes->lines = json_array();
  if (escaped)
    json_array_append_new(notes->lines, json_string(fp8_escape(escaped, capacity, plain)));
  free(escaped);
  notes->count++;
}

void model_note(model_notes *notes, const char *format, ...) {
  char plain[2048];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(plain, sizeof plain, format, arguments);
  va_end(arguments);
  add_line(notes, plain);
}

void model_note_names(model_notes *notes, const json_t *names, const char *format, ...) {
  if (json_array_size(names) == 0) return;
  char *line = NULL;
  size_t size;
  FILE *out = open_memstream(&line, &size);
  if (out) {
    for (size_t i = 0; i < json_array_size(names); i++)
      fprintf(out, "%s%s", json_string_value(json_array_get(names, i)),
              i + 1 < json_array_size(names) ? ", " : ": ");
    va_list arguments;
    va_start(arguments, format);
    vfprintf(out, format, arguments);
    va_end(arguments);
    fclose(out);
  }
  add_line(notes, line);
  free(line);
}

json_t *model_notes_json(const model_notes *notes) {
  return notes->lines ? json_incref(notes->lines) : json_array();
}

void model_notes_free(model_notes *notes) {
  json_decref(notes->lines);
  *notes = (model_notes){0};
}

void model_note_tally(model_notes *notes, const model_tally *tally, const char *text) {
  if (tally->count == 1) model_note(notes, "%s: %s", tally->first, text);
  if (tally->count > 1)
    model_note(notes, "%s and %zu more: %s", tally->first, tally->count - 1, text);
}
