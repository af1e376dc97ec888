#include "models/model.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

char *model_text(model_checkpoint *model, const char *format, ...) {
  char *text;
  va_list arguments;
  va_start(arguments, format);
  const int length = vasprintf(&text, format, arguments);
  va_end(arguments);
  if (length < 0) return NULL;
  char *kept = fp8_arena_copy(&model->arena, text, (size_t)length + 1, 1);
  free(text);
  return kept;
}

model_member *model_find(const model_checkpoint *model, const char *name, const char *suffix) {
  char *whole;
  if (asprintf(&whole, "%s%s", name, suffix) < 0) return NULL;
  const json_t *place = json_object_get(model->places, whole);
  free(whole);
  return place ? &model->tensors[json_integer_value(place)] : NULL;
}

static int by_name(const void *a, const void *b, void *tensors) {
  const model_member *members = tensors;
  return strverscmp(members[*(const size_t *)a].name, members[*(const size_t *)b].name);
}

void model_sort(const model_checkpoint *model, size_t *indices, size_t count) {
  qsort_r(indices, count, sizeof *indices, by_name, model->tensors);
}

bool model_member_is_matrix(const model_member *member) {
  return member->source.data->rank == 2 && model_ends_with(member->name, ".weight");
}

bool model_member_must_be_finite(const model_member *member) {
  return fp8_is_float(member->source.data->dtype) &&
         (model_ends_with(member->name, "weight") || model_ends_with(member->name, "_proj"));
}

fp8d_status model_require_whole(const model_checkpoint *model, fp8d_error *error) {
  if (model->missing.count == 0) return FP8D_OK;
  if (error) *error = model->absence;
  return model->absence.status;
}

void model_close(model_checkpoint *model) {
  for (size_t i = 0; i < model->shard_count; i++) file_close(model->shards[i].file);
  model_layout_free(&model->layout);
  model_notes_free(&model->missing);
  model_notes_free(&model->misfiled);
  json_decref(model->config);
  json_decref(model->index);
  json_decref(model->places);
  fp8_arena_free(&model->arena);
}
