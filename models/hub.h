/* The Hugging Face cache. A model in it is a snapshot, REPOSITORY/snapshots/COMMIT, of links to the
 * files in REPOSITORY/blobs. Those may in turn be links into the cache's own folder `blobs`. */
#pragma once

#include "models/disk.h"

/* The snapshot of the main branch, if `path` is the id of a model in the cache and no file has that
 * name, or if it is a repository's folder in a cache. */
bool model_hub_find(const char *path, model_path *snapshot);

/* Whether `path` is spelled like "org/model", and there is no directory "org". */
bool model_hub_is_id(const char *path);

/* Whether the file `name` of a model belongs to it, once links are followed: it lies in the model's
 * directory, outside of hidden folders, or in the cache's store for that model. */
bool model_owns_file(const char *directory, const char *name);
