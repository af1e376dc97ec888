#include "models/extras.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "files/file.h"
#include "models/hub.h"
#include "models/pattern.h"

enum { LARGEST_FILE = 256 << 20, DEEPEST = 8 };

typedef enum cause {
  WEIGHTS,
  CHECKPOINT,
  RECIPE,
  OUTSIDE,
  FOLDER,
  LARGE,
  UNREADABLE,
  CAUSES
} cause;

static const char *const cause_texts[CAUSES] = {
    [WEIGHTS] = "other weights, or a pickle",
    [CHECKPOINT] = "another checkpoint of the model",
    [RECIPE] = "about the source's own quantization",
    [OUTSIDE] = "a link that leads out of the model",
    [FOLDER] = "a link to a directory, or one that lies too deep",
    [LARGE] = "larger than 256 MiB",
    [UNREADABLE] = "unfinished, unreadable or no regular file"};

typedef struct walk {
  model_extras *extras;
  const char *directory;
  const json_t *taken, *tensors;
  json_t *by_cause[CAUSES]; /* arrays of paths */
} walk;

static bool has_ending(const char *path, const char *endings) {
  const char *dot = strrchr(path, '.');
  return dot && model_has_word(endings, dot + 1, strlen(dot + 1));
}

/* A loader could take these for the model. Safetensors in a folder may be a part of it, such as a
 * layer of sentence-transformers or a speech tokenizer. */
static bool is_other_weights(const char *path) {
  return has_ending(path, "bin pt pth ckpt gguf h5 msgpack ot onnx onnx_data tflite mlmodel") ||
         model_ends_with(path, ".bin.index.json") ||
         (!strchr(path, '/') &&
          (has_ending(path, "safetensors") || model_ends_with(path, ".index.json")));
}

/* Whether most of the file's tensors are also the model's. */
static bool repeats_the_model(const walk *state, const char *path) {
  file_reader *file;
  if (!has_ending(path, "safetensors") || file_open(path, NULL, &file, NULL) != FP8D_OK)
    return false;
  size_t shared = 0;
  for (size_t i = 0; i < file->count; i++)
    shared += json_object_get(state->tensors, file->entries[i].name) != NULL;
  const bool repeats = 2 * shared > file->count;
  file_close(file);
  return repeats;
}

/* Trainer and DeepSpeed name their folders so. Meta and OpenAI ship theirs as `original`. */
static bool is_checkpoint(const walk *state, const char *path, const model_listing *listing) {
  const char *slash = strrchr(path, '/'), *folder = slash ? slash + 1 : path;
  if (strncmp(folder, "checkpoint-", 11) == 0 || strncmp(folder, "global_step", 11) == 0 ||
      strcmp(folder, "original") == 0)
    return true;
  const model_path full = model_path_of(state->directory, path);
  for (int i = 0; i < listing->count; i++) {
    const char *name = model_listing_name(listing, i);
    if (json_object_get(state->taken, model_path_of(path, name).text)) return false;
    if (strcmp(name, "trainer_state.json") == 0 ||
        repeats_the_model(state, model_path_of(full.text, name).text))
      return true;
  }
  return false;
}

static fp8d_status add(json_t *list, const char *path, fp8d_error *error) {
  return json_array_append_new(list, json_string_nocheck(path)) ? fp8_fail_memory(error) : FP8D_OK;
}

static fp8d_status leave_out(const walk *state, const char *path, cause why, fp8d_error *error) {
  FP8_TRY(add(state->by_cause[why], path, error));
  return add(state->extras->left_out, path, error);
}

static fp8d_status visit_directory(const walk *state, const char *path, int depth,
                                   fp8d_error *error);

static fp8d_status visit(const walk *state, const char *path, int depth, fp8d_error *error) {
  if (json_object_get(state->taken, path)) return FP8D_OK;
  const model_path full = model_path_of(state->directory, path);
  struct stat about;
  if (lstat(full.text, &about) == 0 && S_ISDIR(about.st_mode) && depth < DEEPEST)
    return visit_directory(state, path, depth + 1, error);
  if (is_other_weights(path)) return leave_out(state, path, WEIGHTS, error);
  if (strcmp(path, "recipe.yaml") == 0) return leave_out(state, path, RECIPE, error);
  const bool exists = stat(full.text, &about) == 0;
  if (exists && S_ISDIR(about.st_mode)) return leave_out(state, path, FOLDER, error);
  if (!exists || !S_ISREG(about.st_mode) || has_ending(path, "incomplete aria2 partial part"))
    return leave_out(state, path, UNREADABLE, error);
  if (!model_owns_file(state->directory, path)) return leave_out(state, path, OUTSIDE, error);
  if (about.st_size > LARGEST_FILE && !has_ending(path, "safetensors"))
    return leave_out(state, path, LARGE, error);
  state->extras->bytes += about.st_size;
  return add(state->extras->copied, path, error);
}

static fp8d_status visit_directory(const walk *state, const char *path, int depth,
                                   fp8d_error *error) {
  model_listing listing;
  if (model_listing_read(&listing, model_path_of(state->directory, path).text, error) != FP8D_OK)
    return depth && errno != ENOMEM ? leave_out(state, path, UNREADABLE, error) : FP8D_IO;
  const bool stays = depth > 0 && is_checkpoint(state, path, &listing);
  fp8d_status status = stays ? leave_out(state, path, CHECKPOINT, error) : FP8D_OK;
  for (int i = 0; !stays && i < listing.count && status == FP8D_OK; i++) {
    const char *name = model_listing_name(&listing, i);
    if (name[0] != '.' && strcmp(name, "__pycache__") != 0)
      status = visit(state, model_path_of(path, name).text, depth, error);
  }
  model_listing_free(&listing);
  return status;
}

fp8d_status model_extras_find(model_extras *extras, const char *directory, const json_t *taken,
                              const json_t *tensors, model_notes *warnings, fp8d_error *error) {
  *extras = (model_extras){json_array(), json_array()};
  walk state = {extras, directory, taken, tensors};
  for (cause why = 0; why < CAUSES; why++) state.by_cause[why] = json_array();
  const fp8d_status status = visit_directory(&state, "", 0, error);
  for (cause why = 0; why < CAUSES; why++) {
    model_note_names(warnings, state.by_cause[why], "not copied: %s", cause_texts[why]);
    json_decref(state.by_cause[why]);
  }
  return status;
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
