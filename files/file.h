/* Reading safetensors and .npy files. Opening reads the header; data is read piece by piece and
 * never mapped, so a file that shrinks gives an error, not a signal. */
#pragma once

#include <sys/stat.h>

#include "core/arena.h"
#include "files/entry.h"

#define FP8_MAX_HEADER 100000000 /* bytes */

/* A file whose metadata has a later version is refused. */
#define FP8_VERSION_KEY "fp8d.version"
#define FP8_FILE_VERSION 1

/* The name of the scaling that `fp8 quantize` used. */
#define FP8_SCALING_KEY "fp8d.scaling"

/* The scales of T are the tensor T_scale_inv; those of T.npy are in T_scale_inv.npy. */
#define FP8_SCALE_SUFFIX "_scale_inv"

typedef struct fp8_open_options {
  fp8d_dtype npy_format; /* the FP8 format of a .npy of bytes ('|u1' or '<V1') */
  bool headers_only;     /* data will not be read */
} fp8_open_options;

typedef struct fp8_file {
  const char *path;
  bool is_npy; /* its tensor has the file's name without ".npy"; FP8 brings its scales along */
  fp8_entry *entries; /* in the order of their data */
  size_t count;
  const fp8_entry **by_name; /* the same, sorted */
  struct fp8_file *sibling;  /* the scales of a .npy */
  json_t *metadata;          /* an object of strings, perhaps empty */
  struct stat identity;

  /* The rest is private to this folder. */
  int fd;
  int swap_bytes; /* the width of a big-endian number, or 0 */
  fp8_arena arena;
} fp8_file;

/* Tells the kind of file by its content. `options` may be NULL. Errors start with the path. */
fp8d_status fp8_file_open(const char *path, const fp8_open_options *options, fp8_file **file,
                          fp8d_error *error);
void fp8_file_close(fp8_file *file); /* NULL is allowed */

/* The entry named `name`, or `name` followed by `suffix`; NULL if there is none. */
const fp8_entry *fp8_file_find(const fp8_file *file, const char *name);
const fp8_entry *fp8_file_find_suffixed(const fp8_file *file, const char *name, const char *suffix);

/* A value of the metadata, or NULL. */
const char *fp8_file_meta(const fp8_file *file, const char *key);

/* Reads whole elements, row-major and little-endian, from byte `offset` of the entry's data. Safe
 * from several threads. */
fp8d_status fp8_entry_read(const fp8_entry *entry, int64_t offset, void *data, int64_t bytes,
                           fp8d_error *error);
