#include "models/open.h"

#include <stdio.h>
#include <unistd.h>

#include "models/discover.h"
#include "models/document.h"
#include "models/hub.h"
#include "models/index.h"
#include "models/roles.h"

static json_t *weight_map(const model_checkpoint *model) {
  return json_object_get(model->index, "weight_map");
}

static void note_missing(model_checkpoint *model, const fp8d_error *what) {
  if (model->missing.count == 0) model->absence = *what;
  model_note(&model->missing, "%s", what->message);
}

static fp8d_status open_shard(model_checkpoint *model, const char *name, fp8d_error *error) {
  const model_path path = model_path_of(model->is_file ? "" : model->path, name);
  if (!model->is_file && access(path.text, F_OK) != 0) {
    fp8d_error what;
    fp8_error_set(&what, FP8D_NOT_FOUND, "%s is missing: %s", path.text,
                  model_absence_advice(model->path, name));
    note_missing(model, &what);
    return FP8D_OK;
  }
  model_shard *shard = &model->shards[model->shard_count];
  *shard = (model_shard){.name = model_text(model, "%s", name)};
  if (!shard->name) return fp8_fail_memory(error);
  FP8_TRY(file_open(path.text, &(file_open_options){.may_be_cut = model->may_be_cut}, &shard->file,
                    error));
  model->shard_count++;
  return FP8D_OK;
}

static fp8d_status open_shards(model_checkpoint *model, const json_t *names, fp8d_error *error) {
  model->shards = fp8_arena_alloc(&model->arena, json_array_size(names), sizeof *model->shards);
  if (!names || !model->shards) return fp8_fail_memory(error);
  for (size_t i = 0; i < json_array_size(names); i++)
    FP8_TRY(open_shard(model, json_string_value(json_array_get(names, i)), error));
  return FP8D_OK;
}

/* Saving a sharded model again as one file leaves its old index behind. */
static bool index_is_stale(const model_checkpoint *model, const json_t *names) {
  for (size_t i = 0; i < json_array_size(names); i++)
    if (model_disk_exists(
            model_path_of(model->path, json_string_value(json_array_get(names, i))).text))
      return false;
  return model_disk_exists(model_path_of(model->path, MODEL_SINGLE_NAME).text);
}

/* Saving into the same directory with another shard size leaves both. */
static fp8d_status require_one_model(const model_checkpoint *model, const json_t *names,
                                     fp8d_error *error) {
  for (size_t i = 0; i < json_array_size(names); i++)
    if (strcmp(json_string_value(json_array_get(names, i)), MODEL_SINGLE_NAME) == 0) return FP8D_OK;
  if (!model_disk_exists(model_path_of(model->path, MODEL_SINGLE_NAME).text)) return FP8D_OK;
  return fp8_fail(
      error, FP8D_BAD_FILE,
      "%s has both " MODEL_SINGLE_NAME
      ", which transformers loads, and the shards of %s, which vLLM loads; remove the older",
      model->path, model->index_name);
}

static fp8d_status read_index(model_checkpoint *model, const char *name, json_t **names,
                              fp8d_error *error) {
  const model_path path = model_path_of(model->path, name);
  FP8_TRY(model_document_read(path.text, &model->index, error));
  const fp8d_status status = model_index_check(model->index, error);
  if (status != FP8D_OK) {
    fp8_error_prefix(error, "%s", path.text);
    return status;
  }
  if (!(model->index_name = model_text(model, "%s", name))) return fp8_fail_memory(error);
  *names = model_index_shards(model->index);
  if (!index_is_stale(model, *names)) return require_one_model(model, *names, error);
  model_note(&model->misfiled, "%s names no file that exists; " MODEL_SINGLE_NAME " is used", name);
  json_decref(model->index);
  json_decref(*names);
  model->index = NULL;
  *names = json_pack("[s]", MODEL_SINGLE_NAME);
  return FP8D_OK;
}

static fp8d_status read_if_there(const model_checkpoint *model, const char *name, json_t **root,
                                 fp8d_error *error) {
  const model_path path = model_path_of(model->path, name);
  return model_disk_exists(path.text) ? model_document_read(path.text, root, error) : FP8D_OK;
}

/* `weights` is the name of the index, or of the only shard. */
static fp8d_status read_configs(model_checkpoint *model, const char *weights, fp8d_error *error) {
  if (strncmp(weights, "consolidated", strlen("consolidated")) == 0 &&
      model_disk_exists(model_path_of(model->path, MODEL_MISTRAL_CONFIG_NAME).text))
    model->config_name = MODEL_MISTRAL_CONFIG_NAME;
  FP8_TRY(read_if_there(model, model->config_name, &model->config, error));
  return read_if_there(model, MODEL_SIDE_CONFIG_NAME, &model->side_config, error);
}

static fp8d_status open_files(model_checkpoint *model, fp8d_error *error) {
  model_discovery found = {0};
  if (!model->is_file) {
    FP8_TRY(model_discover(model->path, &found, error));
    FP8_TRY(read_configs(model, found.name, error));
  }
  json_t *names = NULL;
  fp8d_status status = FP8D_OK;
  if (found.is_index)
    status = read_index(model, found.name, &names, error);
  else
    names = json_pack("[o]", json_string_nocheck(model->is_file ? model->path : found.name));
  if (status == FP8D_OK) status = open_shards(model, names, error);
  json_decref(names);
  return status;
}

static const model_shard *shard_named(const model_checkpoint *model, const char *name) {
  for (size_t i = 0; i < model->shard_count; i++)
    if (strcmp(model->shards[i].name, name) == 0) return &model->shards[i];
  return NULL;
}

/* Of two copies of a tensor, the one that the index names counts. */
static bool is_superseded(model_checkpoint *model, const model_shard *shard, const char *name) {
  if (!model->index) return false;
  const char *listed = json_string_value(file_name_get(weight_map(model), name));
  if (listed && strcmp(listed, shard->name) == 0) return false;
  const model_shard *other = listed ? shard_named(model, listed) : NULL;
  const bool superseded = other && file_find(other->file, name);
  if (listed)
    model_note(&model->misfiled, "%s: %s in %s, but the index says %s", name,
               superseded ? "also" : "found", shard->name, listed);
  else
    model_note(&model->misfiled, "%s: found in %s, but not in the index", name, shard->name);
  return superseded;
}

static fp8d_status add_member(model_checkpoint *model, const file_entry *entry, fp8d_error *error) {
  if (json_object_get(model->places, entry->name))
    return fp8_fail(error, FP8D_BAD_FILE, "%s is in two shards, and the index names neither",
                    entry->name);
  const char *dot = strrchr(entry->name, '.');
  const char *module = model_text(model, "%.*s", dot ? (int)(dot - entry->name) : 0, entry->name);
  if (!module || json_object_set_new_nocheck(model->places, entry->name,
                                             json_integer((json_int_t)model->count)))
    return fp8_fail_memory(error);
  model->tensors[model->count++] = (model_member){{entry}, .name = entry->name, .module = module};
  return FP8D_OK;
}

static fp8d_status reserve_members(model_checkpoint *model, size_t count, fp8d_error *error) {
  model->tensors = fp8_arena_alloc(&model->arena, count, sizeof *model->tensors);
  model->places = json_object();
  return model->tensors && model->places ? FP8D_OK : fp8_fail_memory(error);
}

static fp8d_status list_members(model_checkpoint *model, fp8d_error *error) {
  size_t total = 0;
  for (size_t i = 0; i < model->shard_count; i++) total += model->shards[i].file->count;
  FP8_TRY(reserve_members(model, total, error));
  for (model_shard *shard = model->shards; shard < model->shards + model->shard_count; shard++) {
    shard->first = model->count;
    for (size_t i = 0; i < shard->file->count; i++)
      if (!is_superseded(model, shard, shard->file->entries[i].name))
        FP8_TRY(add_member(model, &shard->file->entries[i], error));
    shard->count = model->count - shard->first;
  }
  return FP8D_OK;
}

static void find_missing_tensors(model_checkpoint *model) {
  const char *name;
  json_t *file;
  json_object_foreach(weight_map(model), name, file) {
    if (json_object_get(model->places, name) || !shard_named(model, json_string_value(file)))
      continue;
    fp8d_error what;
    fp8_error_set(&what, FP8D_BAD_FILE, "%s: the index places it in %s, but no shard has it", name,
                  json_string_value(file));
    note_missing(model, &what);
  }
}

bool model_is_directory_or_id(const char *path) {
  model_path snapshot;
  const bool is_file_name = model_ends_with(path, ".safetensors") || model_ends_with(path, ".npy");
  return model_disk_is_directory(path) || model_hub_find(path, &snapshot) ||
         (model_hub_is_id(path) && !is_file_name);
}

/* A download may have been limited to some files, such as the config. */
static void advise_download(fp8d_error *error, const char *id) {
  fp8_error_set(
      error, FP8D_NOT_FOUND,
      "%s is no directory, and its safetensors are not in the Hugging Face cache; if it is a "
      "model of the Hub, run `hf download %s`, which pip installs with huggingface_hub",
      id, id);
}

static fp8d_status open_path(model_checkpoint *model, const char *path, fp8d_error *error) {
  model_path snapshot;
  const bool is_cached = model_hub_find(path, &snapshot);
  const bool is_id = !model_disk_exists(path) && model_is_directory_or_id(path);
  model->config_name = MODEL_CONFIG_NAME;
  model->path = is_cached ? model_text(model, "%s", snapshot.text) : path;
  if (!model->path) return fp8_fail_memory(error);
  model->is_file = !model_disk_is_directory(model->path);
  const fp8d_status status = open_files(model, error);
  if (status == FP8D_NOT_FOUND && is_id) advise_download(error, path);
  FP8_TRY(status);
  if (model->missing.count && is_id) advise_download(&model->absence, path);
  model->model_type = model_document_text(model->config, "model_type", "");
  const fp8d_status read =
      model_layout_read(&model->layout, model->config, model->side_config, error);
  if (read != FP8D_OK) fp8_error_prefix(error, "%s", model->config_name);
  FP8_TRY(read);
  FP8_TRY(list_members(model, error));
  find_missing_tensors(model);
  return model_roles_assign(model, error);
}

fp8d_status model_open(model_checkpoint *model, const char *path, fp8d_error *error) {
  *model = (model_checkpoint){0};
  return open_path(model, path, error);
}

fp8d_status model_open_reference(model_checkpoint *model, const char *path, fp8d_error *error) {
  *model = (model_checkpoint){.may_be_cut = true};
  return open_path(model, path, error);
}

fp8d_status model_open_entries(model_checkpoint *model, json_t *config, const file_entry *entries,
                               size_t count, fp8d_error *error) {
  *model = (model_checkpoint){.path = "the model",
                              .config = json_incref(config),
                              .config_name = MODEL_CONFIG_NAME,
                              .model_type = model_document_text(config, "model_type", "")};
  FP8_TRY(model_layout_read(&model->layout, NULL, NULL, error));
  FP8_TRY(reserve_members(model, count, error));
  for (size_t i = 0; i < count; i++) FP8_TRY(add_member(model, &entries[i], error));
  return FP8D_OK;
}
