/* Reading safetensors and .npy files. Opening reads the header; data is read piece by piece and
 * never mapped, so a file that shrinks gives an error, not a signal. */
#pragma once

#include <sys/stat.h>

#include "core/arena.h"
#include "files/entry.h"

#define FILE_MAX_HEADER 100000000 /* bytes */

/* A file whose metadata has a later version is refused. */
#define FILE_VERSION_KEY "fp8d.version"
#define FILE_VERSION 1

/* The name of the scaling that `fp8 quantize` used. */
#define FILE_SCALING_KEY "fp8d.scaling"

/* The scales of T are the tensor T_scale_inv; those of T.npy are in T_scale_inv.npy. */
#define FILE_SCALE_SUFFIX "_scale_inv"

typedef struct file_open_options {
  fp8d_dtype npy_format; /* the FP8 format of a .npy of bytes ('|u1' or '<V1') */
  bool headers_only;     /* data will not be read */
} file_open_options;

typedef struct file_reader {
  const char *path;
  bool is_npy; /* its tensor has the file's name without ".npy"; FP8 brings its scales along */
  file_entry *entries; /* in the order of their data */
  size_t count;
  const file_entry **by_name;  /* the same, sorted */
  struct file_reader *sibling; /* the scales of a .npy */
  json_t *metadata;            /* an object of strings, perhaps empty */
  struct stat identity;

  /* The rest is private to this folder. */
  int fd;
  int swap_bytes; /* the width of a big-endian number, or 0 */
  fp8_arena arena;
} file_reader;

/* Tells the kind of file by its content. `options` may be NULL. Errors start with the path. */
fp8d_status file_open(const char *path, const file_open_options *options, file_reader **file,
                      fp8d_error *error);
void file_close(file_reader *file); /* NULL is allowed */

/* The entry named `name`, or `name` followed by `suffix`; NULL if there is none. */
const file_entry *file_find(const file_reader *file, const char *name);
const file_entry *file_find_suffixed(const file_reader *file, const char *name, const char *suffix);

/* A value of the metadata, or NULL. */
const char *file_meta(const file_reader *file, const char *key);

/* Reads whole elements, row-major and little-endian, from byte `offset` of the entry's data. Safe
 * from several threads. */
fp8d_status file_entry_read(const file_entry *entry, int64_t offset, void *data, int64_t bytes,
                            fp8d_error *error);
