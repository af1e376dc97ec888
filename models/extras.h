/* The files of a model other than its shards, index and config: tokenizer, code, licence. */
#pragma once

#include "models/notes.h"

typedef struct model_extras {
  json_t *copied;   /* an array of paths inside the model's directory */
  json_t *left_out; /* likewise */
  int64_t bytes;    /* of `copied` */
} model_extras;

/* `taken` is an object whose keys are the paths to pass over, and `tensors` one whose keys are the
 * names of the model's tensors. What is left out gets a warning for each cause. Free the result in
 * any case. */
fp8d_status model_extras_find(model_extras *extras, const char *directory, const json_t *taken,
                              const json_t *tensors, model_notes *warnings, fp8d_error *error);
fp8d_status model_extras_copy(const model_extras *extras, const char *from, const char *to,
                              fp8d_error *error);
void model_extras_free(model_extras *extras);
