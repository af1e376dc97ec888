/* One piece of a primitive: an operation on some slices of its tensors. */
#pragma once

#include "client/lib/remote/merge.h"
#include "core/slicer.h"

typedef struct client_piece {
  fp8d_op op;
  client_merge *merges;
  size_t merge_count;
} client_piece;

/* Whether the primitive's pieces have outputs to merge. */
bool client_piece_merges(const fp8d_op *primitive);

/* Makes `piece` of about `bytes` from a slicer that has work. It lasts as long as `arena`. */
fp8d_status client_piece_cut(client_piece *piece, fp8_slicer *slicer, int64_t bytes,
                             fp8_arena *arena, fp8d_error *error);
