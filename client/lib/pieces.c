#include "client/lib/pieces.h"

#include <stdlib.h>

#include "client/lib/pieces_cut.h"
#include "core/plan.h"

typedef struct pipeline {
  const client_wire *wire;
  const client_call *call;
  client_piece pieces[CLIENT_MAX_DEPTH];
  size_t sent, received; /* counts, which number the pieces round the ring */
  bool changed;          /* a piece may have taken effect */
} pipeline;

static client_piece *piece_at(pipeline *line, size_t number) {
  return &line->pieces[number % (size_t)fp8_max(line->wire->depth, 1)];
}

static fp8d_status receive_oldest(pipeline *line, fp8d_error *error) {
  client_piece *piece = piece_at(line, line->received++);
  const fp8d_status status = line->wire->receive(line->wire->context, &piece->batch, error);
  free(piece->batch.report);
  if (status == FP8D_OK) client_piece_merge(piece);
  if (status == FP8D_OK || error->outcome == FP8D_OUTCOME_UNKNOWN) line->changed = true;
  return status;
}

static fp8d_status receive_until(pipeline *line, size_t count, fp8d_error *error) {
  while (line->received < count) FP8_TRY(receive_oldest(line, error));
  return FP8D_OK;
}

static fp8d_status send_piece(pipeline *line, client_piece *piece, fp8d_error *error) {
  for (size_t number = line->received; number < line->sent; number++)
    if (client_pieces_conflict(piece_at(line, number), piece))
      FP8_TRY(receive_until(line, number + 1, error));
  client_piece_seed(piece);
  /* Stopping an update in place halfway would lose the old values. */
  if (!line->call->summary.in_place) {
    piece->batch.deadline_ns = line->call->deadline_ns;
    piece->batch.interrupted = line->call->interrupted;
    piece->batch.context = line->call->context;
    FP8_TRY(client_call_check(&piece->batch, error));
  }
  const fp8d_status status = line->wire->send(line->wire->context, &piece->batch, error);
  if (status == FP8D_OK) line->sent++;
  if (status != FP8D_OK && error->outcome == FP8D_OUTCOME_UNKNOWN) line->changed = true;
  return status;
}

static fp8d_status run_primitive(pipeline *line, fp8d_op *primitive, fp8d_error *error) {
  if (primitive->skip.count) {
    /* Settled here, so that neither skipped work nor the old content of its outputs travels. */
    int32_t skip = 0;
    FP8_TRY(receive_until(line, line->sent, error));
    memcpy(&skip, primitive->skip.tensors->data, sizeof skip);
    if (skip) return FP8D_OK;
    primitive->skip = (fp8d_list){0};
  }
  client_cutter cutter = {primitive};
  for (;;) {
    if (line->sent - line->received == (size_t)line->wire->depth)
      FP8_TRY(receive_oldest(line, error));
    client_piece *piece = piece_at(line, line->sent);
    FP8_TRY(client_piece_cut(piece, &cutter, line->wire->piece_bytes, error));
    if (!piece->batch.count) return FP8D_OK;
    FP8_TRY(send_piece(line, piece, error));
  }
}

static fp8d_status make_plan(fp8_plan *plan, const client_call *call, fp8d_error *error) {
  const fp8d_op *ops = NULL;
  FP8_TRY(fp8_plan_bind_temps(plan, call->ops, call->count, &ops, error));
  for (size_t i = 0; i < call->count; i++) {
    const fp8d_status status = fp8_plan_add(plan, &ops[i], error);
    if (status == FP8D_OK) continue;
    fp8_error_name_op(error, ops, i);
    return status;
  }
  return FP8D_OK;
}

static fp8d_status run_plan(pipeline *line, const fp8_plan *plan, fp8d_error *error) {
  FP8_TRY(client_call_check(line->call, error));
  for (size_t i = 0; i < plan->count; i++) FP8_TRY(run_primitive(line, &plan->steps[i], error));
  return receive_until(line, line->sent, error);
}

fp8d_status client_run_in_pieces(const client_wire *wire, client_call *call, fp8d_error *error) {
  fp8_arena arena = {0};
  fp8_plan plan = {.arena = &arena};
  pipeline line = {.wire = wire, .call = call};
  fp8d_status status = make_plan(&plan, call, error);
  if (status == FP8D_OK) status = run_plan(&line, &plan, error);
  for (fp8d_error later; line.received < line.sent;) receive_oldest(&line, &later);
  if (status != FP8D_OK && line.changed) error->outcome = FP8D_OUTCOME_UNKNOWN;
  for (int i = 0; i < CLIENT_MAX_DEPTH; i++) fp8_arena_free(&line.pieces[i].arena);
  fp8_arena_free(&arena);
  return status;
}
