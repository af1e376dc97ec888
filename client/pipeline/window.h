/* Cutting jobs into windows that fit a buffer. */
#pragma once

#include "client/pipeline/pipeline.h"

/* Batches are about this large, so that their data is still in the cache for the next stage. Only
 * a window that would otherwise be read twice takes more. */
#define FP8_BATCH_BYTES ((int64_t)8 << 20)

/* What a batch needs beside the data of one window: results and alignment. */
#define FP8_BATCH_SLACK ((int64_t)128 << 10)

/* The most scales that two passes work on at a time. */
#define FP8_SECTION_TILES FP8_GRAIN

typedef enum fp8_window_step {
  /* These need no engine. Their ranges count bytes. */
  FP8_STEP_COPY,
  FP8_STEP_COMPARE_BYTES,
  FP8_STEP_EMPTY_SCALES, /* the scales of a tensor with no elements */

  FP8_STEP_QUANTIZE,   /* whole tiles, in one pass */
  FP8_STEP_FIND_AMAX,  /* the first of two passes over a section of tiles */
  FP8_STEP_FROM_AMAX,  /* the second, or with a given amax */
  FP8_STEP_FROM_SCALE, /* with a given scale */
  FP8_STEP_DEQUANTIZE,
  FP8_STEP_SCALE,
  FP8_STEP_AMAX,
  FP8_STEP_SUM,
  FP8_STEP_COMPARE
} fp8_window_step;

/* The tensors of a window. Those of a source are its data, its scales, and its FP8 data as F32. */
typedef enum fp8_window_part {
  FP8_WINDOW_X,
  FP8_WINDOW_X_SCALE,
  FP8_WINDOW_X_WIDE,
  FP8_WINDOW_Y,
  FP8_WINDOW_Y_SCALE,
  FP8_WINDOW_Y_WIDE,
  FP8_WINDOW_OUT,
  FP8_WINDOW_OUT_SCALE,
  FP8_WINDOW_AMAX,
  FP8_WINDOW_MULTIPLIER,
  FP8_WINDOW_PARTS
} fp8_window_part;

typedef struct fp8_window {
  fp8_file_job *job;
  fp8_window_step step;
  fp8_range range;
  int64_t section_tile; /* of two passes: the section's first tile */
  bool opens_section;
  int64_t progress;
  fp8d_tensor parts[FP8_WINDOW_PARTS]; /* zeroed if unused; a batch gives them memory */

  /* What it adds to its job's results. */
  bool nonfinite;
  float amax;
  double sum;
  int64_t differing, overflowed;
  fp8d_stats stats;
} fp8_window;

static inline bool fp8_step_needs_engine(fp8_window_step step) { return step >= FP8_STEP_QUANTIZE; }

fp8d_status fp8_job_check(const fp8_file_job *job, fp8d_error *error);

/* Set the first three fields, and zero the rest. */
typedef struct fp8_window_cursor {
  fp8_file_job *next_job, *end_job;
  int64_t buffer_bytes;

  fp8_file_job *job; /* NULL between jobs */
  fp8_window_step step;
  fp8_grid grid;
  int64_t size, longest, position; /* in the unit of the step's ranges */
  bool two_passes;
  fp8_range rows, cols; /* of the section; with one pass, everything */
} fp8_window_cursor;

/* Gives the next window, or false after the last. */
bool fp8_next_window(fp8_window_cursor *cursor, fp8_window *window);
