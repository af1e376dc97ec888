/* The plan and the error figures of a conversion, as JSON. */
#pragma once

#include "models/rewrite.h"

/* How a conversion went. */
typedef struct model_outcome {
  const model_rewrite *plan;
  const char *input, *output; /* as the user named them; a dry run may have no output */
  bool dry_run, written;
  size_t resumed_shards;
  double seconds;
} model_outcome;

/* A new object, or NULL if memory ran out. */
json_t *model_report_json(const model_outcome *outcome);

/* A new array with an object for each piece of the plan, for a caller that holds the tensors:
 *
 *   source              the index of its source tensor
 *   from, to            its slices, if any: matrix, transposed, first and rows
 *   data, scale         of its output: name, dtype and shape
 *   packed, global      likewise, for FP4
 *   tile, stack_tile    of the piece, and of its whole output
 *   pow2, search, bands, scale_is_elsewhere, global_divides    as in model_output
 *   unit_global_limit   if its tensor scale is 1, the relative RMS error that its source may have
 *   shares_with         a number that is the same for the pieces that have one scale
 *   bytes               in place of a source, the content of a tensor of the reference */
fp8d_status model_pieces_json(const model_rewrite *plan, json_t **pieces, fp8d_error *error);
