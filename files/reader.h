/* An open file, as the parser of its format fills it in, and the conventions of its content. */
#pragma once

#include <sys/stat.h>

#include "files/entry.h"

#define FILE_MAX_HEADER 100000000 /* bytes */

/* A file whose metadata has a later version than the newest is refused. Each kind of file is
 * written with the version that last changed it, so that older releases read what they can. */
#define FILE_VERSION_KEY "fp8d.version"
#define FILE_VERSION_OF_TENSORS 1
#define FILE_VERSION_OF_STATE 2
#define FILE_VERSION FILE_VERSION_OF_STATE

/* The name of the scaling that `fp8 quantize` used. */
#define FILE_SCALING_KEY "fp8d.scaling"

/* The float dtype that its FP8 tensors were made from. One that had another has a key of its own:
 * this one, a dot, and its name. */
#define FILE_DTYPE_KEY "fp8d.dtype"

/* The scales of T are the tensor T_scale_inv; those of T.npy are in T_scale_inv.npy. */
#define FILE_SCALE_SUFFIX "_scale_inv"
#define FILE_GLOBAL_SCALE_SUFFIX "_global_scale_inv" /* of nv */

typedef struct file_open_options {
  fp8d_dtype npy_format; /* the FP8 format of a .npy of bytes ('|u1' or '<V1') */
  bool headers_only;     /* data will not be read */
  bool may_be_cut;       /* data may be missing from the end, and only reading that fails */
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
  bool may_be_cut;
  int swap_bytes; /* the width of a big-endian number, or 0 */
  fp8_arena arena;
} file_reader;

/* Fails unless the file is `needed` bytes long. */
fp8d_status file_check_file_size(const file_reader *file, int64_t needed, fp8d_error *error);
