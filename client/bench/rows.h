/* The benchmark's rows: what each one runs, and what it is set against. */
#pragma once

#include "client/bench/floor.h"
#include "core/arena.h"

/* Host memory that all rows share. */
typedef struct fp8_workspace {
  int64_t rows, cols;
  char *input, *output; /* 4 bytes for each element */
  char *codes, *transposed;
  char *scales;  /* room for any scaling's */
  char *scalars; /* FP8_SCALAR_BYTES */
  fp8_arena arena;
  bool failed; /* the arena ran out of memory */
} fp8_workspace;

#define FP8_SCALAR_BYTES 256

/* Operations whose `size` is 0 are not there. */
typedef struct fp8_trial {
  fp8d_op prepare; /* runs once, first */
  fp8d_op timed;
  fp8d_op base; /* stands in for the floor */
  fp8_pass passes[2];
  int pass_count;
} fp8_trial;

typedef struct fp8_row {
  const char *operation;
  /* Finds `input` filled with `dtype`, and `scalars` with an f32 scale that suits it. */
  void (*build)(const struct fp8_row *row, fp8_workspace *space, fp8_trial *trial);
  fp8d_dtype dtype;
  const char *variant; /* the last part of its name, or NULL */
} fp8_row;

/* Ends with a zeroed row. */
extern const fp8_row fp8_bench_rows[];
