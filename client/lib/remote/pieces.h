/* A call of any size as bounded, self-contained batches, with the very results of one batch.
 *
 * The call is compiled on the client, and each step is cut by the slicer. A grain, or a tensor to
 * be transposed, is never cut, whatever its size. */
#pragma once

#include "client/lib/remote/piece.h"
#include "client/lib/transport.h"
#include "core/plan.h"

typedef struct client_pieces {
  client_call *call; /* NULL between calls */
  fp8_input_sizes sizes;
  bool may_have_run; /* some piece may have taken effect */

  fp8_arena arena;
  fp8_plan plan;
  size_t next_step;
  bool is_cutting, merges; /* of the step before that one */
  fp8_slicer slicer;
} client_pieces;

/* Validates a call on host tensors that uses no state. It must be ended either way. */
fp8d_status client_pieces_begin(client_pieces *pieces, client_call *call, fp8d_error *error);
void client_pieces_end(client_pieces *pieces);

/* Whether another piece can be cut now. Some steps wait until all earlier pieces are merged, which
 * `is_idle` says. So with `is_idle`, false means that the call is complete. */
bool client_pieces_has_next(client_pieces *pieces, bool is_idle);

/* Makes that piece, of about `bytes`, in `arena`. */
static inline fp8d_status client_pieces_cut(client_pieces *pieces, int64_t bytes, fp8_arena *arena,
                                            client_piece *piece, fp8d_error *error) {
  return client_piece_cut(piece, &pieces->slicer, bytes, arena, error);
}
