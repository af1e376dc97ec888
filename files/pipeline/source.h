/* Values in a file, and how the scales of FP8 ones cover their codes. */
#pragma once

#include "files/file.h"

/* A float tensor, or FP8 codes times their scales. */
typedef struct pipeline_source {
  const file_entry *data;
  /* For FP8, from any file and of any shape with one element per tile: F32, F16, BF16, or E8M0,
   * which may be stored as U8. */
  const file_entry *scale;
  fp8d_tile tile;
} pipeline_source;

/* E8M0 for the types that hold its bytes, else F32. */
static inline fp8d_dtype pipeline_scale_dtype(const file_entry *scale) {
  return scale->dtype == FP8D_E8M0 || scale->dtype == FP8D_U8 ? FP8D_E8M0 : FP8D_F32;
}

/* Whether its values can be read. No message here names the tensor. */
fp8d_status pipeline_source_check(const pipeline_source *source, fp8d_error *error);

/* Sets the tile, and fails if the scales' shape does not fit it. For a stack of matrices,
 * FP8D_TILE_TENSOR also takes one scale for each. */
fp8d_status pipeline_source_set_tile(pipeline_source *source, fp8d_tile tile, fp8d_error *error);

typedef enum pipeline_inference {
  PIPELINE_INFER_CERTAIN, /* a scale for each tensor, matrix or row: blocks could be of any size */
  PIPELINE_INFER_USUAL    /* any of the six scalings */
} pipeline_inference;

/* Sets the tile from the scales' shape, and gives the name of the scaling or NULL. A flat scale
 * that fits both rows and columns gives NULL, with pipeline_source_is_ambiguous. */
const char *pipeline_source_infer_tile(pipeline_source *source, pipeline_inference inference);
bool pipeline_source_is_ambiguous(const pipeline_source *source);
