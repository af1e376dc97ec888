/* Times operations through any client, each beside what bounds its speed. */
#pragma once

#include "core/error.h"

typedef struct fp8_bench_result {
  const char *name;    /* "quantize/bf16/row" */
  const char *against; /* "floor", or "one tensor" for a list of small ones */
  int64_t elements;
  int64_t bytes;                /* that cannot avoid being read or written */
  double seconds, base_seconds; /* the medians of the operation, and of what it is set against */
} fp8_bench_result;

typedef struct fp8_bench_options {
  int64_t rows, cols; /* of the matrix */
  int threads;        /* for the floor; 0 for all */
  int runs;
  int64_t timeout_ms; /* for each call */
  const char *filter; /* comma-separated parts of names, of which a row needs one; NULL for all */
  void (*report)(void *context, const fp8_bench_result *result);
  void *context;
} fp8_bench_options;

#define FP8_BENCH_MAX_RUNS 1000
#define FP8_BENCH_MIN_ELEMENTS 4096
#define FP8_BENCH_MAX_ELEMENTS ((int64_t)1 << 32)

/* Checks the sizes, and that the filter chooses a row. */
fp8d_status fp8_bench_check(const fp8_bench_options *options, fp8d_error *error);

fp8d_status fp8_bench_run(fp8d_client *client, const fp8_bench_options *options, fp8d_error *error);
