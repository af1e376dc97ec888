/* Reading safetensors and .npy files. Opening reads the header; data is read piece by piece and
 * never mapped, so a file that shrinks gives an error, not a signal. */
#pragma once

#include "files/reader.h"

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
