#include "models/discover.h"

#include <stdio.h>
#include <string.h>

#include "models/pattern.h"

static const char unfinished[] = "the download is unfinished; complete it first";
static const char pickled[] = "a PyTorch pickle, which is never loaded here; save the model as "
                              "safetensors, as with save_pretrained";

/* What a directory without safetensors may hold instead, the most telling first. */
static const struct {
  const char *ending, *meaning;
} strangers[] = {
    {".incomplete", unfinished},
    {".part", unfinished},
    {".aria2", unfinished},
    {".crdownload", unfinished},
    {".gguf", "a GGUF file; use the safetensors model that it was made from"},
    {".bin", pickled},
    {".pt", pickled},
    {".pth", pickled},
    {".ckpt", pickled},
    {"model_index.json", "this is a diffusers pipeline, which is not supported"},
    {"snapshots", "this is a Hugging Face cache entry; name one of the directories in it"},
};

/* The number of names with this ending; `*name` takes `preferred` if it is one, else the first. */
static int find(const model_listing *listing, const char *ending, const char *preferred,
                const char **name) {
  int count = 0;
  for (int i = 0; i < listing->count; i++) {
    const char *entry = model_listing_name(listing, i);
    if (entry[0] == '.' || !model_ends_with(entry, ending)) continue;
    if (count++ == 0) *name = entry;
    if (strcmp(entry, preferred) != 0) continue;
    *name = entry;
    return 1;
  }
  return count;
}

static bool is_one_of_several(const char *name) {
  return strstr(name, "-of-") && !strstr(name, "-of-00001.") && !strstr(name, "-of-000001.");
}

static fp8d_status choose(const char *directory, const model_listing *listing,
                          model_discovery *found, fp8d_error *error) {
  const char *name = NULL;
  int count = find(listing, ".safetensors.index.json", MODEL_INDEX_NAME, &name);
  found->is_index = count > 0;
  /* Mistral ships its own format beside that of transformers. */
  if (count == 1 && strncmp(name, "consolidated", strlen("consolidated")) == 0 &&
      model_disk_exists(model_path_of(directory, MODEL_SINGLE_NAME).text))
    found->is_index = false;
  if (!found->is_index) count = find(listing, ".safetensors", MODEL_SINGLE_NAME, &name);
  if (count > 0 && !found->is_index && is_one_of_several(name))
    return fp8_fail(error, FP8D_NOT_FOUND, "%s has %s but no " MODEL_INDEX_NAME ": %s", directory,
                    name, unfinished);
  if (count > 1)
    return fp8_fail(error, FP8D_INVALID, "%s has %d files such as %s, and none is named %s",
                    directory, count, name, found->is_index ? MODEL_INDEX_NAME : MODEL_SINGLE_NAME);
  if (count == 1) {
    snprintf(found->name, sizeof found->name, "%s", name);
    return FP8D_OK;
  }
  for (size_t i = 0; i < sizeof strangers / sizeof *strangers; i++)
    if (find(listing, strangers[i].ending, "pytorch_model.bin", &name) &&
        strcmp(name, "training_args.bin") != 0)
      return fp8_fail(error, FP8D_NOT_FOUND, "%s has no safetensors file, only %s: %s", directory,
                      name, strangers[i].meaning);
  const bool started = model_disk_exists(model_path_of(directory, MODEL_CONFIG_NAME).text);
  return fp8_fail(error, FP8D_NOT_FOUND, "%s has no safetensors file: %s", directory,
                  started ? "the download may be unfinished" : "it is not a model directory");
}

fp8d_status model_discover(const char *directory, model_discovery *found, fp8d_error *error) {
  model_listing listing;
  FP8_TRY(model_listing_read(&listing, directory, error));
  const fp8d_status status = choose(directory, &listing, found, error);
  model_listing_free(&listing);
  return status;
}

const char *model_absence_advice(const char *directory, const char *name) {
  if (model_disk_exists(model_path_of(directory, name).text))
    return "it is a link to nothing, as after an unfinished download or a copy out of a cache";
  return unfinished;
}
