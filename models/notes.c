#include "models/notes.h"

#include <stdarg.h>

void model_note(model_notes *notes, const char *format, ...) {
  char plain[2048], escaped[sizeof plain];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(plain, sizeof plain, format, arguments);
  va_end(arguments);
  if (!notes->lines) notes->lines = json_array();
  json_array_append_new(notes->lines, json_string(fp8_escape(escaped, sizeof escaped, plain)));
  notes->count++;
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
