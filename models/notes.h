/* Lines for the user that do not stop the work: warnings, and the problems that verify finds. */
#pragma once

#include <jansson.h>

#include "core/error.h"

/* A zeroed list is empty. Lines are escaped like error messages. */
typedef struct model_notes {
  json_t *lines; /* an array of strings, or NULL */
  size_t count;  /* also of lines that memory could not hold */
} model_notes;

__attribute__((format(printf, 2, 3))) void model_note(model_notes *notes, const char *format, ...);
/* "A, B, C: TEXT" with all of an array of names, unless it is empty. */
__attribute__((format(printf, 3, 4))) void model_note_names(model_notes *notes, const json_t *names,
                                                            const char *format, ...);
/* A new reference to an array, for a JSON report. */
json_t *model_notes_json(const model_notes *notes);
void model_notes_free(model_notes *notes);

/* Counts the tensors that one warning is about, so that it is given once. */
typedef struct model_tally {
  const char *first;
  size_t count;
} model_tally;

static inline void model_tally_add(model_tally *tally, const char *name) {
  if (tally->count++ == 0) tally->first = name;
}

/* "NAME and 3 more: TEXT", unless the tally is empty. */
void model_note_tally(model_notes *notes, const model_tally *tally, const char *text);
