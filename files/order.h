/* Reading and writing the elements of a matrix that does not lie row by row in its file. */
#pragma once

#include "files/entry.h"

/* `bytes` is a range of the entry in row-major order. Swizzled entries are only read. */
fp8d_status file_order_read(const file_entry *entry, fp8_range bytes, void *data,
                            fp8d_error *error);
fp8d_status file_order_write(const file_entry *entry, fp8_range bytes, const void *data,
                             fp8d_error *error);
