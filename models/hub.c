#include "models/hub.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char id_characters[] =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_.";

static model_path cache_directory(void) {
  static const char *const places[][2] = {{"HF_HUB_CACHE", ""},
                                          {"HUGGINGFACE_HUB_CACHE", ""},
                                          {"HF_HOME", "hub"},
                                          {"XDG_CACHE_HOME", "huggingface/hub"},
                                          {"HOME", ".cache/huggingface/hub"}};
  for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
    const char *value = getenv(places[i][0]);
    if (value && *value) return model_path_of(value, places[i][1]);
  }
  return (model_path){""};
}

static bool find_snapshot(const char *repository, model_path *snapshot) {
  char *commit;
  size_t size;
  if (model_disk_read(model_path_of(repository, "refs/main").text, NAME_MAX, &commit, &size, NULL))
    return false;
  commit[strspn(commit, "0123456789abcdef")] = '\0';
  *snapshot = model_path_of(model_path_of(repository, "snapshots").text, commit);
  const bool found = *commit && model_disk_is_directory(snapshot->text);
  free(commit);
  return found;
}

/* The length of the owner's part of an id, 0 for an id without one, or -1 for anything else. */
static int owner_length(const char *path) {
  const size_t first = strspn(path, id_characters);
  if (first == 0 || *path == '.' || strlen(path) > NAME_MAX) return -1;
  if (!path[first]) return 0;
  const char *name = path + first + 1;
  return path[first] == '/' && *name && !name[strspn(name, id_characters)] ? (int)first : -1;
}

bool model_hub_find(const char *path, model_path *snapshot) {
  if (model_disk_exists(path)) return find_snapshot(path, snapshot);
  const int owner = owner_length(path);
  if (owner < 0) return false;
  char folder[2 * NAME_MAX];
  snprintf(folder, sizeof folder, "models--%.*s%s%s", owner, path, owner ? "--" : "",
           path + owner + (owner > 0));
  return find_snapshot(model_path_of(cache_directory().text, folder).text, snapshot);
}

bool model_hub_is_id(const char *path) {
  const int owner = owner_length(path);
  model_path folder = model_path_of("", path);
  if (owner > 0) folder.text[owner] = '\0';
  return owner > 0 && !model_disk_exists(folder.text);
}

/* What follows `directory` in `path`, from its slash on; or NULL. Both are resolved. */
static const char *path_below(const char *path, const char *directory) {
  const size_t length = strlen(directory);
  return strncmp(path, directory, length) == 0 && path[length] == '/' ? path + length : NULL;
}

/* A model may also be a folder inside a snapshot. */
static bool is_blob_of(const char *target, model_path model) {
  for (char *slash; (slash = strrchr(model.text, '/'));) {
    const bool is_snapshots = strcmp(slash, "/snapshots") == 0;
    *slash = '\0';
    if (is_snapshots)
      return model_path_lies_in(target, model_path_of(model.text, "blobs").text) ||
             (strstr(model.text, "/models--") &&
              model_path_lies_in(target, model_path_of(model.text, "../blobs").text));
  }
  return false;
}

bool model_owns_file(const char *directory, const char *name) {
  model_path model, target;
  if (!realpath(directory, model.text) ||
      !realpath(model_path_of(directory, name).text, target.text))
    return false;
  const char *inside = path_below(target.text, model.text);
  if (!inside) return is_blob_of(target.text, model);
  /* .git/config may hold a token. git-annex keeps the files themselves in .git. */
  return !strstr(inside, "/.") || path_below(inside, "/.git/annex/objects");
}
