/* One piece of a primitive: which ranges of which tensors it holds, and the batch that says so. */
#pragma once

#include "client/lib/transport.h"
#include "core/task.h"

/* Where the next piece of a primitive starts. Set `primitive` and zero the rest. */
typedef struct client_cutter {
  const fp8d_op *primitive;
  size_t index; /* of the tensor in x */
  bool started; /* `task` and `position` belong to that tensor */
  fp8_task task;
  int64_t position;
} client_cutter;

/* A raised or added output of one entry, which the piece works on a private copy of. */
typedef struct client_merge {
  fp8d_tensor target;
  void *copy;
  const fp8_operand *operand;
} client_merge;

/* The smallest run of addresses that holds all of an operand's tensors. */
typedef struct client_hull {
  uintptr_t begin, end;
  bool written;
} client_hull;

/* A zeroed piece is ready for use, and can be cut again once it has been received. */
typedef struct client_piece {
  fp8_arena arena;
  const fp8d_op *primitive;
  fp8d_op op;
  client_call batch;
  client_merge *merges;
  size_t merge_count;
  client_hull hulls[FP8_ROLE_COUNT];
  size_t hull_count;
} client_piece;

/* Makes `piece` of about `bytes` from the cutter on. Past the end, piece->batch.count is 0. */
fp8d_status client_piece_cut(client_piece *piece, client_cutter *cutter, int64_t bytes,
                             fp8d_error *error);

/* Whether one of the pieces may write what the other uses. */
bool client_pieces_conflict(const client_piece *a, const client_piece *b);

/* Whether the primitive's tensors must stay whole, because each has a transposed output. */
static inline bool client_is_uncut(const fp8d_op *primitive) { return primitive->transposed.count; }

/* Gives the private copies their first values, once no earlier piece conflicts. */
void client_piece_seed(const client_piece *piece);
/* Raises or adds the private copies into the caller's outputs. */
void client_piece_merge(const client_piece *piece);
