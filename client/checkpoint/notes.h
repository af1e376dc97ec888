/* Lines for the user that do not stop the work: warnings, and the problems that verify finds. */
#pragma once

#include <jansson.h>

#include "core/error.h"

/* A zeroed list is empty. Lines are escaped like error messages. */
typedef struct fp8_notes {
  json_t *lines; /* an array of strings, or NULL */
  size_t count;  /* also of lines that memory could not hold */
} fp8_notes;

__attribute__((format(printf, 2, 3))) void fp8_note(fp8_notes *notes, const char *format, ...);
/* A new reference to an array, for a JSON report. */
json_t *fp8_notes_json(const fp8_notes *notes);
void fp8_notes_free(fp8_notes *notes);

/* Counts the tensors that one warning is about, so that it is given once. */
typedef struct fp8_tally {
  const char *first;
  size_t count;
} fp8_tally;

static inline void fp8_tally_add(fp8_tally *tally, const char *name) {
  if (tally->count++ == 0) tally->first = name;
}

/* "NAME and 3 more: TEXT", unless the tally is empty. */
void fp8_note_tally(fp8_notes *notes, const fp8_tally *tally, const char *text);
