/* Named tensors in one safetensors file, or in a directory with a file of raw bytes for each. */
#pragma once

#include "files/file.h"
#include "files/writer.h"

/* Whether `path` is a directory, or ends in a slash. */
bool judge_is_directory(const char *path);

typedef struct judge_source {
  const char *path;
  file_reader *file; /* NULL for a directory */
} judge_source;

/* file_close(source->file) ends it. */
fp8d_status judge_source_open(const char *path, judge_source *source, fp8d_error *error);

/* Fills `tensor`, from "NAME" or "NAME.bin". FP8D_NOT_FOUND if there is none, and FP8D_INVALID if
 * it has another size, or another dtype than this one or U8. */
fp8d_status judge_source_read(const judge_source *source, const char *name,
                              const fp8d_tensor *tensor, fp8d_error *error);

/* Writes the file `name` and `suffix` of a directory. */
fp8d_status judge_save_in(const char *directory, const char *name, const char *suffix,
                          const void *data, int64_t bytes, fp8d_error *error);
