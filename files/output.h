/* A file that appears at its path only when it is complete and flushed. Until then it has no name
 * (or, where the file system cannot do that, a hidden one beside the path), and whatever was at
 * the path stays as it is. */
#pragma once

#include "core/error.h"

typedef struct file_output file_output;

/* Reserves `bytes`, which may be 0, so that a full disk shows at once. A symbolic link at `path` is
 * followed; what is there must be a regular file, and passes on its permissions. */
fp8d_status file_output_open(const char *path, int64_t bytes, file_output **output,
                             fp8d_error *error);

/* Before the first write: a new file loses these permissions. One that replaces another keeps that
 * one's, as with cp. */
void file_output_deny(file_output *output, unsigned permissions);

/* Safe from several threads. A large write starts on its way to the disk at once. */
fp8d_status file_output_write(file_output *output, int64_t offset, const void *data, int64_t bytes,
                              fp8d_error *error);

/* Before the first write: has committing fill in the checksum whose digits are at `offset` (see
 * files/checksum.h). Each of the reserved bytes must then be written once. */
void file_output_keep_checksum(file_output *output, int64_t offset);

fp8d_status file_output_commit(file_output *output, fp8d_error *error);
/* Commits a file and the companion that it is read with. Whenever the process ends, the first path
 * holds either nothing or the file that belongs to the companion. */
fp8d_status file_output_commit_pair(file_output *output, file_output *companion, fp8d_error *error);

/* Discards the file unless it was committed. NULL is allowed. */
void file_output_close(file_output *output);

/* All of the above for content that is in memory. */
fp8d_status file_output_save(const char *path, const void *data, int64_t bytes, fp8d_error *error);

/* Removes the hidden files of all open outputs. For a signal handler that ends the process. */
void file_output_abandon_all(void);
