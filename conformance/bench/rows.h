/* The benchmark's rows: what each one runs, and what it is set against. */
#pragma once

#include "conformance/bench/floor.h"
#include "core/arena.h"

/* Host memory that all rows share. */
typedef struct bench_workspace {
  int64_t rows, cols;
  char *input, *output; /* 4 bytes for each element */
  char *codes, *transposed;
  char *scales;  /* room for any scaling's */
  char *scalars; /* BENCH_SCALAR_BYTES */
  fp8_arena arena;
  bool failed; /* the arena ran out of memory */
} bench_workspace;

#define BENCH_SCALAR_BYTES 256

/* Operations whose `size` is 0 are not there. */
typedef struct bench_trial {
  fp8d_op prepare; /* runs once, first */
  fp8d_op timed;
  bool is_kept; /* it runs as a plan */
  fp8d_op base; /* stands in for the floor */
  bench_pass passes[2];
  int pass_count;
} bench_trial;

typedef enum bench_values {
  BENCH_WEIGHTS,  /* Gaussian, with a deviation of 0.02 */
  BENCH_GRADIENTS /* with a heavy tail, so that many become subnormal or zero in FP8 */
} bench_values;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the table lists them in this order. */
typedef struct bench_row {
  const char *operation;
  /* Finds `input` filled with `dtype`, and `scalars` with an f32 scale that suits it. */
  void (*build)(const struct bench_row *row, bench_workspace *space, bench_trial *trial);
  fp8d_dtype dtype;
  const char *variant; /* the next part of its name, or NULL */
  const char *setting; /* the last part, which says what differs from the usual input; or NULL */
  bench_values values;
  int64_t cols;     /* if not 0, the matrix has this width in place of the chosen one */
  int64_t elements; /* if not 0, it has these */
} bench_row;

/* Ends with a zeroed row. */
extern const bench_row bench_rows[];
