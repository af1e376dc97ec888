/* Paths, small files and directories. Whatever is written here is flushed before the call ends. */
#pragma once

#include <limits.h>

#include "core/error.h"

typedef struct model_path {
  char text[PATH_MAX + 1]; /* a path that is cut here is still too long for the system */
} model_path;

/* "DIRECTORY/NAME" */
model_path model_path_of(const char *directory, const char *name);

/* realpath for a path whose last parts may not exist yet. */
fp8d_status model_path_resolve(const char *path, model_path *resolved, fp8d_error *error);
/* Whether `path` is `directory` or below it, once links are followed. */
bool model_path_lies_in(const char *path, const char *directory);

/* "cannot VERB PATH: " and the text of errno, as FP8D_IO or FP8D_NOT_FOUND. */
fp8d_status model_disk_fail(fp8d_error *error, const char *verb, const char *path);

/* True also for a link that leads nowhere. */
bool model_disk_exists(const char *path);
bool model_disk_is_directory(const char *path);

/* A regular file's content with a NUL after it, to free(). */
fp8d_status model_disk_read(const char *path, size_t limit, char **text, size_t *size,
                            fp8d_error *error);
fp8d_status model_disk_write(const char *path, const void *data, size_t size, fp8d_error *error);
fp8d_status model_disk_copy(const char *from, const char *to, fp8d_error *error);

/* Creates the directories that lead to `path`. */
fp8d_status model_disk_make_parents(const char *path, fp8d_error *error);
/* Flushes the entries of a directory and of those below it. */
void model_disk_sync_tree(const char *path);
void model_disk_sync_directory(const char *path);
/* Never follows a link. A missing path is no error. */
fp8d_status model_disk_remove_tree(const char *path, fp8d_error *error);

/* The names in a directory, in byte order, without "." and "..". */
typedef struct model_listing {
  struct dirent **entries;
  int count;
} model_listing;

fp8d_status model_listing_read(model_listing *listing, const char *path, fp8d_error *error);
const char *model_listing_name(const model_listing *listing, int index);
void model_listing_free(model_listing *listing);
