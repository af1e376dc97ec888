/* Times operations through any client, each beside what bounds its speed. */
#pragma once

#include "core/error.h"

typedef struct bench_result {
  const char *name;    /* "quantize/bf16/row" */
  const char *against; /* "floor", or "one tensor" for a list of small ones */
  int64_t elements;
  int64_t bytes;                /* that cannot avoid being read or written */
  double seconds, base_seconds; /* the medians of the operation, and of what it is set against */
  fp8d_place ran_on;
} bench_result;

typedef struct bench_options {
  int64_t rows, cols; /* of the matrix */
  int threads;        /* for the floor; 0 for all */
  int runs;
  int64_t timeout_ms; /* for each call */
  const char *filter; /* comma-separated parts of names, of which a row needs one; NULL for all */
  void (*report)(void *context, const bench_result *result);
  void *context;
} bench_options;

#define BENCH_MAX_RUNS 1000
#define BENCH_MIN_ELEMENTS 4096
#define BENCH_MAX_ELEMENTS ((int64_t)1 << 32)

/* Checks the sizes, and that the filter chooses a row. */
fp8d_status bench_check(const bench_options *options, fp8d_error *error);

fp8d_status bench_run(fp8d_client *client, const bench_options *options, fp8d_error *error);
