#include "files/io.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

fp8d_status file_read_at(int fd, int64_t offset, void *data, int64_t bytes, fp8d_error *error) {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t got = pread(fd, (char *)data + done, (size_t)(bytes - done), offset + done);
    if (got == 0) return fp8_fail(error, FP8D_IO, "the file became shorter while it was read");
    if (got < 0 && errno != EINTR)
      return fp8_fail(error, FP8D_IO, "cannot read: %s", strerror(errno));
    if (got > 0) done += got;
  }
  return FP8D_OK;
}

bool file_write_at(int fd, int64_t offset, const void *data, int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t put =
        pwrite(fd, (const char *)data + done, (size_t)(bytes - done), offset + done);
    if (put == 0) errno = ENOSPC;
    if (put <= 0 && errno != EINTR) return false;
    if (put > 0) done += put;
  }
  return true;
}
