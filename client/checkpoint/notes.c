#include "client/checkpoint/notes.h"

#include <stdarg.h>

void fp8_note(fp8_notes *notes, const char *format, ...) {
  char plain[2048], escaped[sizeof plain];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(plain, sizeof plain, format, arguments);
  va_end(arguments);
  if (!notes->lines) notes->lines = json_array();
  json_array_append_new(notes->lines, json_string(fp8_escape(escaped, sizeof escaped, plain)));
  notes->count++;
}

json_t *fp8_notes_json(const fp8_notes *notes) {
  return notes->lines ? json_incref(notes->lines) : json_array();
}

void fp8_notes_free(fp8_notes *notes) {
  json_decref(notes->lines);
  *notes = (fp8_notes){0};
}

void fp8_note_tally(fp8_notes *notes, const fp8_tally *tally, const char *text) {
  if (tally->count == 1) fp8_note(notes, "%s: %s", tally->first, text);
  if (tally->count > 1)
    fp8_note(notes, "%s and %zu more: %s", tally->first, tally->count - 1, text);
}
