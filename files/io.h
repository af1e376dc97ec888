/* pread and pwrite that do not stop short. */
#pragma once

#include "core/error.h"

/* The error names no path. The end of the file is one: its size was checked when it was opened. */
fp8d_status file_read_at(int fd, int64_t offset, void *data, int64_t bytes, fp8d_error *error);

/* Sets errno if it returns false. */
bool file_write_at(int fd, int64_t offset, const void *data, int64_t bytes);
