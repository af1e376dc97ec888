#include "files/output.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/clock.h"
#include "files/checksum.h"
#include "files/io.h"

enum { WRITE_BACK_BYTES = 256 << 10, MAX_HIDDEN = 64, NAME_ATTEMPTS = 100 };

struct file_output {
  int fd;
  bool replaces;
  char *path;      /* as the caller gave it */
  char *target;    /* with links followed */
  char *directory; /* of the target */
  char hidden[PATH_MAX + 64];
  int64_t bytes, checksum_offset; /* the second is 0 if it has no checksum */
  atomic_uint checksum;
};

/* The outputs that have a hidden name, for file_output_abandon_all. */
static _Atomic(file_output *) named[MAX_HIDDEN];

static void swap_named(file_output *from, file_output *to) {
  for (int i = 0; i < MAX_HIDDEN; i++) {
    file_output *expected = from;
    if (atomic_compare_exchange_strong(&named[i], &expected, to)) return;
  }
}

void file_output_abandon_all(void) {
  for (int i = 0; i < MAX_HIDDEN; i++) {
    const file_output *output = atomic_exchange(&named[i], NULL);
    if (output) unlink(output->hidden);
  }
}

static fp8d_status fail(const file_output *output, const char *action, fp8d_error *error) {
  return fp8_fail(error, FP8D_IO, "%s: cannot %s: %s", output->path, action, strerror(errno));
}

static void forget_name(file_output *output) {
  swap_named(output, NULL);
  *output->hidden = 0;
}

/* Links the open file under a hidden name, or creates it there if none is open. */
static bool take_hidden_name(file_output *output) {
  char self[32];
  snprintf(self, sizeof self, "/proc/self/fd/%d", output->fd);
  const bool exists = output->fd >= 0;
  for (int attempt = 0; attempt < NAME_ATTEMPTS; attempt++) {
    snprintf(output->hidden, sizeof output->hidden, "%s/.fp8-%d-%" PRIx64 ".tmp", output->directory,
             (int)getpid(), (uint64_t)fp8_now_ns());
    swap_named(NULL, output);
    if (!exists) output->fd = open(output->hidden, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (exists ? linkat(AT_FDCWD, self, AT_FDCWD, output->hidden, AT_SYMLINK_FOLLOW) == 0
               : output->fd >= 0)
      return true;
    forget_name(output);
    if (errno != EEXIST) break;
  }
  return false;
}

static fp8d_status create(file_output *output, const char *path, int64_t bytes, fp8d_error *error) {
  struct stat old;
  const bool replaces = stat(path, &old) == 0;
  const int cause = replaces ? 0 : errno;
  if (!*path) return fp8_fail(error, FP8D_INVALID, "the output's path is empty");
  if (cause && cause != ENOENT)
    return fp8_fail(error, FP8D_IO, "%s: cannot create: %s", path, strerror(cause));
  if (replaces && !S_ISREG(old.st_mode))
    return fp8_fail(error, FP8D_IO, "%s: the output is %s", path,
                    S_ISDIR(old.st_mode) ? "a directory" : "not a regular file");
  output->path = strdup(path);
  if (!output->path) return fp8_fail_memory(error);
  output->target = replaces ? realpath(path, NULL) : strdup(path);
  if (!output->target) return fail(output, "create", error);
  const char *slash = strrchr(output->target, '/');
  output->directory =
      slash ? strndup(output->target, (size_t)(slash - output->target) + 1) : strdup(".");
  if (!output->directory) return fp8_fail_memory(error);

  /* A file without a name can get one only through /proc. */
  if (access("/proc/self/fd", X_OK) == 0)
    output->fd = open(output->directory, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (output->fd < 0 && !take_hidden_name(output)) return fail(output, "create", error);
  output->replaces = replaces;
  if (replaces) fchmod(output->fd, old.st_mode & 0777);
  if (bytes > 0 && fallocate(output->fd, 0, 0, bytes) != 0 &&
      (errno == ENOSPC || errno == EDQUOT || errno == EFBIG))
    return fp8_fail(error, FP8D_IO, "%s: cannot write %" PRId64 " bytes: %s", path, bytes,
                    strerror(errno));
  return FP8D_OK;
}

fp8d_status file_output_open(const char *path, int64_t bytes, file_output **output,
                             fp8d_error *error) {
  *output = calloc(1, sizeof **output);
  if (!*output) return fp8_fail_memory(error);
  (*output)->fd = -1;
  (*output)->bytes = bytes;
  const fp8d_status status = create(*output, path, bytes, error);
  if (status != FP8D_OK) {
    file_output_close(*output);
    *output = NULL;
  }
  return status;
}

void file_output_deny(file_output *output, unsigned permissions) {
  struct stat now;
  if (!output->replaces && fstat(output->fd, &now) == 0 && now.st_mode & permissions)
    fchmod(output->fd, now.st_mode & 0777 & ~permissions);
}

fp8d_status file_output_write(file_output *output, int64_t offset, const void *data, int64_t bytes,
                              fp8d_error *error) {
  if (!file_write_at(output->fd, offset, data, bytes)) return fail(output, "write", error);
  if (bytes >= WRITE_BACK_BYTES) sync_file_range(output->fd, offset, bytes, SYNC_FILE_RANGE_WRITE);
  if (output->checksum_offset)
    output->checksum ^= file_checksum_of_piece(data, bytes, output->bytes - offset - bytes);
  return FP8D_OK;
}

void file_output_keep_checksum(file_output *output, int64_t offset) {
  output->checksum_offset = offset;
}

/* All that may fail for lack of space. Afterwards the file is on the disk, under its hidden name.
 */
static fp8d_status prepare_commit(file_output *output, fp8d_error *error) {
  char digits[FILE_CHECKSUM_DIGITS + 1];
  snprintf(digits, sizeof digits, "%08x", (unsigned)output->checksum);
  if (output->checksum_offset &&
      !file_write_at(output->fd, output->checksum_offset, digits, FILE_CHECKSUM_DIGITS))
    return fail(output, "write", error);
  if (fsync(output->fd) != 0 && errno != EINVAL) return fail(output, "write", error);
  return *output->hidden || take_hidden_name(output) ? FP8D_OK : fail(output, "create", error);
}

/* The change is made by now, so a directory that cannot be flushed is no failure. */
static void flush_directory(const file_output *output) {
  const int directory = open(output->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (directory < 0) return;
  fsync(directory);
  close(directory);
}

static fp8d_status put_in_place(file_output *output, fp8d_error *error) {
  if (rename(output->hidden, output->target) != 0) return fail(output, "create", error);
  forget_name(output);
  flush_directory(output);
  return FP8D_OK;
}

fp8d_status file_output_commit(file_output *output, fp8d_error *error) {
  FP8_TRY(prepare_commit(output, error));
  return put_in_place(output, error);
}

static bool is_in_place(const file_output *output) {
  struct stat own, there;
  return fstat(output->fd, &own) == 0 && stat(output->target, &there) == 0 &&
         own.st_ino == there.st_ino;
}

/* The old file steps aside first, and comes back if its companion stays. */
static fp8d_status replace_pair(file_output *output, file_output *companion, fp8d_error *error) {
  char aside[sizeof output->hidden + 8];
  snprintf(aside, sizeof aside, "%s.old", output->hidden);
  const bool had_one = rename(output->target, aside) == 0;
  if (!had_one && errno != ENOENT) return fail(output, "replace", error);
  flush_directory(output);
  const fp8d_status status = put_in_place(companion, error);
  if (had_one && status) rename(aside, output->target);
  if (had_one && !status) unlink(aside);
  FP8_TRY(status);
  FP8_TRY(put_in_place(output, error));
  if (is_in_place(companion)) return FP8D_OK;
  if (is_in_place(output)) unlink(output->target);
  return fp8_fail(error, FP8D_IO, "%s: another process has written it meanwhile", companion->path);
}

fp8d_status file_output_commit_pair(file_output *output, file_output *companion,
                                    fp8d_error *error) {
  FP8_TRY(prepare_commit(output, error));
  FP8_TRY(prepare_commit(companion, error));
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  const fp8d_status status = replace_pair(output, companion, error);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return status;
}

void file_output_close(file_output *output) {
  if (!output) return;
  if (output->fd >= 0) close(output->fd);
  if (*output->hidden) unlink(output->hidden);
  forget_name(output);
  free(output->path);
  free(output->target);
  free(output->directory);
  free(output);
}

fp8d_status file_output_save(const char *path, const void *data, int64_t bytes, fp8d_error *error) {
  file_output *output;
  FP8_TRY(file_output_open(path, bytes, &output, error));
  fp8d_status status = file_output_write(output, 0, data, bytes, error);
  if (status == FP8D_OK) status = file_output_commit(output, error);
  file_output_close(output);
  return status;
}
