#include "client/lib/remote/pieces.h"

fp8d_status client_pieces_begin(client_pieces *pieces, client_call *call, fp8d_error *error) {
  *pieces = (client_pieces){call, fp8_input_sizes_of(call->ops, call->count)};
  pieces->plan.arena = &pieces->arena;
  return fp8_plan_compile(&pieces->plan, call->ops, call->count, &call->summary, error);
}

void client_pieces_end(client_pieces *pieces) {
  fp8_arena_free(&pieces->arena);
  pieces->call = NULL;
}

/* A skip is settled here, so that neither skipped work nor the old content of its outputs travels.
 */
static bool settle_skip(fp8d_op *step) {
  int32_t skip = 0;
  if (step->skip.count) memcpy(&skip, step->skip.tensors->data, sizeof skip);
  step->skip = (fp8d_list){0};
  return skip != 0;
}

bool client_pieces_has_next(client_pieces *pieces, bool is_idle) {
  while (!pieces->is_cutting || !fp8_slicer_has_work(&pieces->slicer)) {
    if (pieces->next_step == pieces->plan.count) return false;
    fp8d_op *step = &pieces->plan.steps[pieces->next_step];
    /* The client reads skips and writes merged outputs itself, which no layout shows. */
    const bool merges = client_piece_merges(step);
    if (!is_idle && (merges || pieces->merges || step->skip.count)) return false;
    pieces->next_step++;
    pieces->merges = merges;
    pieces->is_cutting = !settle_skip(step);
    fp8_slicer_start(&pieces->slicer, step);
  }
  return true;
}
