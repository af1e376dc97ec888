/* Buffers and comparisons for tests that set a tier's kernels against the portable ones. */
#pragma once

#include <math.h>

#include "cpu/values.h"
#include "tests/cpu/support.h"

enum { ALL = 65536 };

extern const fp8d_dtype floats[3], formats[4];
extern char input[ALL * 4], wanted[ALL * 4], got[ALL * 4];

/* Check records every assertion that passes, which is too slow for loops over elements. */
#define REQUIRE(condition, ...)                                                                    \
  do {                                                                                             \
    if (!(condition)) ck_abort_msg(__VA_ARGS__);                                                   \
  } while (0)

/* Every 16-bit pattern; for f32 as the upper half, over a lower one at or beside a tie. */
void fill_with_all(fp8d_dtype dtype, uint64_t *seed);

/* How many scales to try; the first few are extreme ones. */
int scale_count(int tier);
float scale_number(int index, uint64_t *seed);

bool is_close(double a, double b);
/* Compares `got` with `wanted`. */
void expect_same_floats(fp8d_dtype dtype, int64_t count);
/* Encodes into both. */
void expect_same_codes(const cpu_kernels *tier, cpu_span span, bool with_stats);
