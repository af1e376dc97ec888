#include "models/model.h"

#include <stdio.h>
#include <stdlib.h>

#include "models/discover.h"
#include "models/document.h"
#include "models/rules.h"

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

bool model_is_mistral_format(const model_checkpoint *model) {
  return strcmp(model->config_name, MODEL_MISTRAL_CONFIG_NAME) == 0;
}

const char *model_fused_key(model_checkpoint *model, const char *name) {
  if (!model_ends_with(name, ".weight")) return "";
  const char *module = model_text(model, "%.*s", (int)(strlen(name) - strlen(".weight")), name);
  if (!module) return NULL;
  const char *fused = model_fused_name(module);
  if (!fused) return "";
  return model_text(model, "%.*s%s", (int)(model_last_part(module) - module), module, fused);
}

bool model_member_is_matrix(const model_member *member) {
  return member->source.data->rank == 2 && model_ends_with(member->name, ".weight");
}

int64_t model_member_bands(const model_checkpoint *model, const model_member *member) {
  const char *layout = model_document_text(model->config, "attention_projection_layout", "");
  const int64_t bands = json_integer_value(json_object_get(model->config, "num_key_value_heads"));
  const bool has_bands = strcmp(layout, "fused_qkv") == 0 && model_member_is_matrix(member) &&
                         model_ends_with(member->module, "self_attn.qkv_proj") && bands > 0 &&
                         member->source.data->elements > 0 &&
                         member->source.data->shape[0] % bands == 0;
  return has_bands ? bands : 0;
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
  json_decref(model->side_config);
  json_decref(model->index);
  json_decref(model->places);
  fp8_arena_free(&model->arena);
}
