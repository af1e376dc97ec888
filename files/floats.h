/* The floats of files, on the host. */
#pragma once

#include "files/file.h"

/* Reads elements of an f32, f16, bf16 or FP8 entry as f32. No scale is applied. */
fp8d_status file_entry_read_f32(const file_entry *entry, fp8_range range, float *values,
                                fp8d_error *error);

/* How many elements of aligned float or FP8 data are Inf or NaN. */
int64_t file_count_nonfinite(fp8d_dtype dtype, const void *data, int64_t count);

/* The least F16 or BF16 number that is not below `scale`, which is not negative. */
float file_round_up(fp8d_dtype dtype, float scale);

/* Turns positive floats into the nearest F16 or BF16 numbers, in place. */
void file_narrow_scales(fp8d_dtype dtype, float *scales, int64_t count);
