/* What each file format gives the reader and the writer. Errors name no path. */
#pragma once

#include <stdio.h>

#include "files/reader.h"

#define FILE_NPY_MAGIC "\x93NUMPY"

/* Each sets the entries and metadata of a file whose path, fd and identity are set. */
fp8d_status file_safetensors_parse(file_reader *file, int64_t header_bytes, fp8d_error *error);
fp8d_status file_npy_parse(file_reader *file, const file_open_options *options, fp8d_error *error);

/* Each prints all that comes before the data. The entries' offsets count from the data's start;
 * the first 8 bytes of safetensors, its length, are left as spaces. */
bool file_safetensors_print(FILE *out, file_entry *const *entries, size_t count,
                            const json_t *metadata);
fp8d_status file_npy_print(FILE *out, const file_entry *entry, const json_t *metadata,
                           fp8d_error *error);

/* Copies a column-major tensor at `entry->offset` of `fd` to a new file without a name, row-major
 * and from offset 0. */
fp8d_status file_reorder_columns(int fd, const file_entry *entry, int *reordered,
                                 fp8d_error *error);

/* The length of `path` without ".npy". */
size_t file_npy_stem_length(const char *path);
/* Where the scales of the .npy at `path` are, or NULL if memory runs out. */
char *file_npy_sibling_path(fp8_arena *arena, const char *path);
