/* Cutting jobs into windows that fit a buffer. */
#pragma once

#include "files/pipeline/job.h"

/* Batches are about this large, so that their data is still in the cache for the next stage. Only
 * a window that would otherwise be read twice takes more. */
#define PIPELINE_BATCH_BYTES ((int64_t)8 << 20)

/* What a batch needs beside the data of one window: results and alignment. */
#define PIPELINE_BATCH_SLACK ((int64_t)128 << 10)

/* The most scales that two passes work on at a time. */
#define PIPELINE_SECTION_TILES FP8_GRAIN

typedef enum pipeline_window_step {
  /* These need no engine. Their ranges count bytes. */
  PIPELINE_STEP_COPY,
  PIPELINE_STEP_COMPARE_BYTES,
  PIPELINE_STEP_EMPTY_SCALES, /* the scales of a tensor with no elements */

  PIPELINE_STEP_QUANTIZE,   /* whole tiles, in one pass */
  PIPELINE_STEP_FIND_AMAX,  /* the first of two passes over a section of tiles */
  PIPELINE_STEP_FROM_AMAX,  /* the second, or with a given amax */
  PIPELINE_STEP_FROM_SCALE, /* with a given scale */
  PIPELINE_STEP_DEQUANTIZE,
  PIPELINE_STEP_SCALE,
  PIPELINE_STEP_AMAX,
  PIPELINE_STEP_SUM,
  PIPELINE_STEP_COMPARE
} pipeline_window_step;

/* The tensors of a window. Those of a source are its data, its scales, its codes as F32, and
 * the global_scale_inv of nv. The amax of an nv output is that of the whole tensor. */
typedef enum pipeline_window_part {
  PIPELINE_WINDOW_X,
  PIPELINE_WINDOW_X_SCALE,
  PIPELINE_WINDOW_X_WIDE,
  PIPELINE_WINDOW_X_GLOBAL,
  PIPELINE_WINDOW_Y,
  PIPELINE_WINDOW_Y_SCALE,
  PIPELINE_WINDOW_Y_WIDE,
  PIPELINE_WINDOW_Y_GLOBAL,
  PIPELINE_WINDOW_OUT,
  PIPELINE_WINDOW_OUT_SCALE,
  PIPELINE_WINDOW_AMAX,
  PIPELINE_WINDOW_MULTIPLIER,
  PIPELINE_WINDOW_PARTS
} pipeline_window_part;

typedef struct pipeline_window {
  pipeline_job *job;
  pipeline_window_step step;
  fp8_range range;
  int64_t section_tile; /* of two passes: the section's first tile */
  bool opens_section;
  int64_t progress;
  fp8d_tensor parts[PIPELINE_WINDOW_PARTS]; /* zeroed if unused; a batch gives them memory */

  /* What it adds to its job's results. */
  bool nonfinite;
  float amax;
  double sum;
  int64_t differing, overflowed;
  fp8d_stats stats;
} pipeline_window;

static inline bool pipeline_step_needs_engine(pipeline_window_step step) {
  return step >= PIPELINE_STEP_QUANTIZE;
}

/* Set the first three fields, and zero the rest. */
typedef struct pipeline_window_cursor {
  pipeline_job *next_job, *end_job;
  int64_t buffer_bytes;

  pipeline_job *job; /* NULL between jobs */
  pipeline_window_step step;
  fp8_grid grid;
  int64_t size, longest, position; /* in the unit of the step's ranges */
  bool two_passes;
  fp8_range rows, cols; /* of the section; with one pass, everything */
} pipeline_window_cursor;

/* Gives the next window, or false after the last. */
bool pipeline_next_window(pipeline_window_cursor *cursor, pipeline_window *window);
