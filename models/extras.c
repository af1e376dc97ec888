#include "models/extras.h"

#include <string.h>
#include <sys/stat.h>

#include "models/disk.h"
#include "models/pattern.h"

enum { LARGEST_FILE = 256 << 20, DEEPEST = 8 };

typedef struct walk {
  model_extras *extras;
  const char *directory;
  const json_t *taken;
} walk;

/* A loader could take these for the model, or they describe the source's own quantization. */
static bool is_stale(const char *path) {
  static const char *const endings[] = {
      ".bin",        ".pt",         ".pth",   ".ckpt",      ".gguf",   ".h5",
      ".msgpack",    ".ot",         ".onnx",  ".onnx_data", ".tflite", ".mlmodel",
      ".index.json", ".incomplete", ".aria2", ".partial",   ".part"};
  for (size_t i = 0; i < sizeof endings / sizeof *endings; i++)
    if (model_ends_with(path, endings[i])) return true;
  if (strchr(path, '/')) return false; /* sentence-transformers keeps small layers in folders */
  return model_ends_with(path, ".safetensors") || strcmp(path, "hf_quant_config.json") == 0 ||
         strcmp(path, "recipe.yaml") == 0;
}

static fp8d_status add(json_t *list, const char *path, fp8d_error *error) {
  return json_array_append_new(list, json_string_nocheck(path)) ? fp8_fail_memory(error) : FP8D_OK;
}

static fp8d_status visit_directory(const walk *state, const char *path, int depth,
                                   fp8d_error *error);

static fp8d_status visit(const walk *state, const char *path, int depth, fp8d_error *error) {
  if (json_object_get(state->taken, path)) return FP8D_OK;
  const model_path full = model_path_of(state->directory, path);
  struct stat about;
  if (lstat(full.text, &about) == 0 && S_ISDIR(about.st_mode) && depth < DEEPEST)
    return visit_directory(state, path, depth + 1, error);
  if (is_stale(path) || stat(full.text, &about) != 0 || !S_ISREG(about.st_mode) ||
      about.st_size > LARGEST_FILE)
    return add(state->extras->left_out, path, error);
  state->extras->bytes += about.st_size;
  return add(state->extras->copied, path, error);
}

static fp8d_status visit_directory(const walk *state, const char *path, int depth,
                                   fp8d_error *error) {
  model_listing listing;
  if (model_listing_read(&listing, model_path_of(state->directory, path).text, error) != FP8D_OK)
    return depth ? add(state->extras->left_out, path, error) : FP8D_IO;
  fp8d_status status = FP8D_OK;
  for (int i = 0; i < listing.count && status == FP8D_OK; i++) {
    const char *name = model_listing_name(&listing, i);
    if (name[0] != '.' && strcmp(name, "__pycache__") != 0)
      status = visit(state, model_path_of(path, name).text, depth, error);
  }
  model_listing_free(&listing);
  return status;
}

fp8d_status model_extras_find(model_extras *extras, const char *directory, const json_t *taken,
                              fp8d_error *error) {
  *extras = (model_extras){json_array(), json_array()};
  return visit_directory(&(walk){extras, directory, taken}, "", 0, error);
}

fp8d_status model_extras_copy(const model_extras *extras, const char *from, const char *to,
                              fp8d_error *error) {
  for (size_t i = 0; i < json_array_size(extras->copied); i++) {
    const char *name = json_string_value(json_array_get(extras->copied, i));
    const model_path target = model_path_of(to, name);
    FP8_TRY(model_disk_make_parents(target.text, error));
    FP8_TRY(model_disk_copy(model_path_of(from, name).text, target.text, error));
  }
  return FP8D_OK;
}

void model_extras_free(model_extras *extras) {
  json_decref(extras->copied);
  json_decref(extras->left_out);
}
