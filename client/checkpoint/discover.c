#include "client/checkpoint/discover.h"

#include <stdio.h>
#include <string.h>

#include "client/checkpoint/pattern.h"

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
    {"snapshots", "this is a Hugging Face cache entry; name one of the directories in it"},
};

/* The number of names with this ending; `*name` takes `preferred` if it is one, else the first. */
static int find(const fp8_listing *listing, const char *ending, const char *preferred,
                const char **name) {
  int count = 0;
  for (int i = 0; i < listing->count; i++) {
    const char *entry = fp8_listing_name(listing, i);
    if (entry[0] == '.' || !fp8_ends_with(entry, ending)) continue;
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

static fp8d_status choose(const char *directory, const fp8_listing *listing, fp8_discovery *found,
                          fp8d_error *error) {
  const char *name = NULL;
  int count = find(listing, ".safetensors.index.json", FP8_INDEX_NAME, &name);
  found->is_index = count > 0;
  if (count == 0) count = find(listing, ".safetensors", FP8_SINGLE_NAME, &name);
  if (count > 0 && !found->is_index && is_one_of_several(name))
    return fp8_fail(error, FP8D_NOT_FOUND, "%s has %s but no " FP8_INDEX_NAME ": %s", directory,
                    name, unfinished);
  if (count > 1)
    return fp8_fail(error, FP8D_INVALID, "%s has %d files such as %s, and none is named %s",
                    directory, count, name, found->is_index ? FP8_INDEX_NAME : FP8_SINGLE_NAME);
  if (count == 1) {
    snprintf(found->name, sizeof found->name, "%s", name);
    return FP8D_OK;
  }
  for (size_t i = 0; i < sizeof strangers / sizeof *strangers; i++)
    if (find(listing, strangers[i].ending, "pytorch_model.bin", &name) &&
        strcmp(name, "training_args.bin") != 0)
      return fp8_fail(error, FP8D_NOT_FOUND, "%s has no safetensors file, only %s: %s", directory,
                      name, strangers[i].meaning);
  const bool started = fp8_disk_exists(fp8_path_of(directory, FP8_CONFIG_NAME).text);
  return fp8_fail(error, FP8D_NOT_FOUND, "%s has no safetensors file: %s", directory,
                  started ? "the download may be unfinished" : "it is not a model directory");
}

fp8d_status fp8_discover(const char *directory, fp8_discovery *found, fp8d_error *error) {
  fp8_listing listing;
  FP8_TRY(fp8_listing_read(&listing, directory, error));
  const fp8d_status status = choose(directory, &listing, found, error);
  fp8_listing_free(&listing);
  return status;
}

const char *fp8_absence_advice(const char *directory, const char *name) {
  if (fp8_disk_exists(fp8_path_of(directory, name).text))
    return "it is a link to nothing, as after an unfinished download or a copy out of a cache";
  return unfinished;
}
