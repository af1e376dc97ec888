#pragma once

#include <errno.h>
#include <string.h>

#include "core/error.h"

/* Fails with what errno says about `path`. */
static inline fp8d_status server_fail_on(const char *path, fp8d_error *error) {
  return fp8_fail(error, FP8D_IO, "%s: %s", path, strerror(errno));
}
