/* Writing safetensors and .npy files: add every tensor, begin, write the data in any order, commit.
 * Nothing is at the path before the commit; see files/output.h. */
#pragma once

#include "files/tensor.h"

typedef struct file_writer file_writer;

/* A path that ends in ".npy" takes one tensor T, and perhaps T_scale_inv for the sibling file. Any
 * other gets safetensors. Touches no file yet. */
fp8d_status file_writer_new(const char *path, file_writer **writer, fp8d_error *error);

/* Discards the file unless it was committed, and frees the entries. NULL is allowed. */
void file_writer_close(file_writer *writer);

/* Adds a tensor; the name and shape are copied. `*entry` lasts as long as the writer. */
fp8d_status file_writer_add(file_writer *writer, const char *name, const fp8_dtype_info *type,
                            int32_t rank, const int64_t *shape, const file_entry **entry,
                            fp8d_error *error);

/* Adds one with the name and shape of `like`, and with its type if `dtype` is unset. */
fp8d_status file_writer_add_like(file_writer *writer, const file_entry *like, fp8d_dtype dtype,
                                 const file_entry **entry, fp8d_error *error);

/* Adds the codes and scales of `x` quantized by `scheme`, named as x and as x with `suffix`. */
fp8d_status file_writer_add_quantized(file_writer *writer, const file_entry *x,
                                      const fp8_scheme *scheme, const char *suffix,
                                      file_tensor *quantized, fp8d_error *error);

/* Refuses if a file of this writer would replace one of `input`, also through links. A new file
 * gives the group and others no permission that `input` denies them. */
fp8d_status file_writer_protect(file_writer *writer, const file_reader *input, fp8d_error *error);

/* Refuses duplicate names, lays the tensors out with the widest type first, reserves the space and
 * writes the header. `metadata` is an object of strings or NULL; "format" defaults to "pt". */
fp8d_status file_writer_begin(file_writer *writer, const json_t *metadata, fp8d_error *error);

/* Likewise for safetensors with metadata, to which it adds the file's checksum. Every byte of the
 * data must then be written once. */
fp8d_status file_writer_begin_with_checksum(file_writer *writer, const json_t *metadata,
                                            fp8d_error *error);

/* The size that a safetensors file would have if it began now. Touches no file. */
fp8d_status file_writer_measure(file_writer *writer, const json_t *metadata, int64_t *bytes,
                                fp8d_error *error);

/* Writes from byte `offset` of the entry's data. Safe from several threads. */
fp8d_status file_entry_write(const file_entry *entry, int64_t offset, const void *data,
                             int64_t bytes, fp8d_error *error);

fp8d_status file_writer_commit(file_writer *writer, fp8d_error *error);

/* The size of the files with their headers, once the writer has begun. */
int64_t file_writer_bytes(const file_writer *writer);
