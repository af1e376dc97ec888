#include "files/reader.h"

#include <inttypes.h>

fp8d_status file_check_file_size(const file_reader *file, int64_t needed, fp8d_error *error) {
  const int64_t size = file->identity.st_size;
  if (size < needed && !file->may_be_cut)
    return fp8_fail(error, FP8D_BAD_FILE,
                    "truncated: it has %" PRId64 " of %" PRId64
                    " bytes; it may be a half-finished download or copy",
                    size, needed);
  if (size > needed)
    return fp8_fail(error, FP8D_BAD_FILE, "%" PRId64 " trailing bytes belong to no tensor",
                    size - needed);
  return FP8D_OK;
}
