#include "client/lib/remote/remote.h"

#include <stdlib.h>

/* The answers that the link's buffers hold for sure while nobody reads them. Past that, the daemon
 * would find the link stalled. */
enum { BUFFERED_BYTES = 64 << 10 };

enum { FAREWELL_MS = 1000 };

static size_t batches_in_flight(const client_remote *remote) {
  return remote->window.queued - remote->window.retired;
}

bool client_remote_is_idle(const client_remote *remote) {
  return !remote->pieces.call && !batches_in_flight(remote);
}

fp8d_status client_remote_connect(client_remote *remote, const client_call *call,
                                  fp8d_error *error) {
  client_kept_lose_all(&remote->plans);
  remote->laid_out = 0;
  fp8d_error failure; /* also written for a region that the daemon refuses, which is no failure */
  const fp8d_status status = remote->wire->connect(remote, call, &failure);
  if (status != FP8D_OK) *error = failure;
  return status;
}

static client_batch *begin_batch(client_remote *remote, client_call *call) {
  client_window *window = &remote->window;
  /* Starting over keeps a client that makes one call at a time in one batch's warm memory. */
  if (!batches_in_flight(remote))
    window->queued = window->sent = window->answered = window->retired = 0;
  client_batch *batch = client_batch_at(window, window->queued);
  fp8_arena arena = batch->arena;
  fp8_arena_reset(&arena);
  memset(batch, 0, offsetof(client_batch, error.message));
  batch->arena = arena;
  batch->call = call;
  batch->updates_in_place = call->summary.in_place;
  remote->laid_out = 0;
  return batch;
}

/* Whether the batch can follow those in flight at once. */
static bool can_follow(client_remote *remote, const client_batch *batch) {
  const client_wire *wire = remote->wire;
  client_window *window = &remote->window;
  uint64_t bytes = batch->layout.size;
  for (size_t number = window->retired; number < window->queued; number++) {
    const proto_layout *earlier = &client_batch_at(window, number)->layout;
    if (proto_extents_overlap(&earlier->outputs, &batch->layout.inputs)) return false;
    bytes += earlier->size;
    if (!batch->is_piece && bytes > wire->pieces * (uint64_t)wire->piece_bytes) return false;
  }
  return !wire->has_room || wire->has_room(remote, batch);
}

/* Queues a batch that is laid out and encoded. */
static fp8d_status send_batch(client_remote *remote, client_batch *batch, fp8d_error *error) {
  batch->message.id = batch->call->id;
  batch->message.detour = (Fp8d__V1__Detour)batch->call->detour;
  if (batch->is_piece) batch->call->detour = 0; /* a call counts once */
  batch->message.release_plans = remote->plans.releases;
  batch->message.n_release_plans = remote->plans.release_count;
  FP8_TRY(client_standing_present(&remote->standing, batch, error));
  FP8_TRY(remote->wire->prepare(remote, batch, error));
  remote->plans.release_count = 0;
  remote->laid_out = 0;
  remote->window.queued++;
  remote->wire->send(remote);
  return FP8D_OK;
}

/* ---- A call in pieces ------------------------------------------------------------------------ */

/* Cuts, lays out and encodes the next piece. Leaves `*batch` NULL if there is none now. */
static fp8d_status make_piece(client_remote *remote, client_batch **batch, fp8d_error *error) {
  client_pieces *pieces = &remote->pieces;
  client_call *call = pieces->call;
  if (remote->laid_out == call->id) {
    *batch = client_batch_at(&remote->window, remote->window.queued);
    return FP8D_OK;
  }
  if (!client_pieces_has_next(pieces, batches_in_flight(remote) == 0)) return FP8D_OK;
  client_batch *made = begin_batch(remote, call);
  made->is_piece = true;
  FP8_TRY(client_pieces_cut(pieces, remote->wire->piece_bytes, &made->arena, &made->piece, error));
  const fp8d_op *op = &made->piece.op;
  FP8_TRY(proto_layout_batch(op, 1, remote->locator, &made->arena, &made->layout, error));
  FP8_TRY(proto_encode_batch(op, 1, remote->locator, &made->layout,
                             made->updates_in_place ? 0 : call->deadline_ns, &made->arena,
                             &made->message, error));
  proto_encode_whole_call(&pieces->sizes, &made->message);
  remote->laid_out = call->id;
  *batch = made;
  return FP8D_OK;
}

static fp8d_status send_pieces(client_remote *remote, fp8d_error *error) {
  const client_call *call = remote->pieces.call;
  while (batches_in_flight(remote) < remote->wire->pieces) {
    client_batch *batch = NULL;
    FP8_TRY(make_piece(remote, &batch, error));
    if (!batch || !can_follow(remote, batch)) break;
    if (!call->summary.in_place) FP8_TRY(client_call_check(call, error));
    FP8_TRY(send_batch(remote, batch, error));
    if (remote->window.answered > remote->window.retired) break; /* perhaps with a failure */
  }
  return FP8D_OK;
}

static void go_on_with_pieces(client_remote *remote) {
  client_pieces *pieces = &remote->pieces;
  client_call *call = pieces->call;
  if (!call) return;
  if (!call->error.status) send_pieces(remote, &call->error);
  if (batches_in_flight(remote)) return;
  if (call->error.status && pieces->may_have_run) call->error.outcome = FP8D_OUTCOME_UNKNOWN;
  client_pieces_end(pieces);
  call->is_done = true;
}

static void retire_piece(client_pieces *pieces, const client_batch *batch) {
  client_call *call = batch->call;
  free(batch->report);
  if (!batch->error.status) client_merge_all(batch->piece.merges, batch->piece.merge_count);
  if (!batch->error.status || batch->error.outcome == FP8D_OUTCOME_UNKNOWN)
    pieces->may_have_run = true;
  if (batch->error.status && !call->error.status) call->error = batch->error;
  call->ran_on = batch->ran_on;
}

/* ---- A call that travels whole --------------------------------------------------------------- */

static void end_call(client_batch *batch) {
  client_call *call = batch->call;
  if (batch->error.status) call->error = batch->error;
  if (batch->message.keep_plan && !batch->error.status) client_kept_note_stored(*call->kept);
  call->report = batch->report;
  call->ran_on = batch->ran_on;
  call->is_done = true;
  batch->call = NULL;
  batch->report = NULL;
  batch->layout.outputs.count = 0; /* the caller's memory may go now */
}

static void retire_answered(client_remote *remote) {
  client_window *window = &remote->window;
  for (; window->retired < window->answered; window->retired++) {
    client_batch *batch = client_batch_at(window, window->retired);
    if (batch->error.status == FP8D_CANCELLED && batch->stop == FP8D_DEADLINE) {
      const fp8d_outcome outcome = batch->error.outcome;
      fp8_fail_stopped(&batch->error, FP8D_DEADLINE);
      batch->error.outcome = outcome;
    }
    client_standing_follow(&remote->standing, batch);
    if (batch->is_piece)
      retire_piece(&remote->pieces, batch);
    else if (batch->call)
      end_call(batch);
  }
  for (size_t number = window->answered; number < window->queued; number++) {
    client_batch *batch = client_batch_at(window, number);
    if (!batch->is_withdrawn || !batch->call) continue;
    fp8_fail_stopped(&batch->error, batch->stop);
    end_call(batch);
  }
}

/* Whether the link would stall unless someone goes on reading or writing it. */
static bool may_stall(client_remote *remote, const client_call *call) {
  client_window *window = &remote->window;
  uint64_t bytes = 0;
  for (size_t number = window->answered; number < window->queued; number++) {
    const client_batch *batch = client_batch_at(window, number);
    if (batch->streams_outputs) bytes += batch->layout.outputs.bytes;
  }
  return window->sent < window->queued || call->summary.describes || bytes > BUFFERED_BYTES;
}

static fp8d_status lay_out(client_remote *remote, client_call *call, client_batch **batch,
                           fp8d_error *error) {
  *batch = client_batch_at(&remote->window, remote->window.queued);
  if (remote->laid_out == call->id) return FP8D_OK;
  *batch = begin_batch(remote, call);
  const proto_layout *kept = call->kept ? client_kept_layout(&remote->plans, *call->kept) : NULL;
  if (kept)
    (*batch)->layout = *kept;
  else
    FP8_TRY(proto_layout_batch(call->ops, call->count, remote->locator, &(*batch)->arena,
                               &(*batch)->layout, error));
  remote->laid_out = call->id;
  return FP8D_OK;
}

static fp8d_status encode(client_remote *remote, client_batch *batch, fp8d_error *error) {
  const client_call *call = batch->call;
  if (call->kept && client_kept_layout(&remote->plans, *call->kept))
    return client_kept_encode_run(*call->kept, call, &batch->arena, &batch->message, error);
  FP8_TRY(proto_encode_batch(call->ops, call->count, remote->locator, &batch->layout,
                             call->deadline_ns, &batch->arena, &batch->message, error));
  /* With none in flight, no run still uses what is kept of the plan. */
  if (call->kept && !batches_in_flight(remote) && !remote->wire->keeps_no_plans)
    client_kept_offer(&remote->plans, call, &batch->layout, &batch->message);
  return FP8D_OK;
}

/* Returns false if the call has to wait. A failure is in the call. */
static bool send_call(client_remote *remote, client_call *call, bool may_wait) {
  const client_wire *wire = remote->wire;
  const bool can_be_cut = !call->summary.uses_state && !call->summary.has[FP8D_DEVICE];
  const bool is_surely_large =
      !remote->locator && call->summary.bytes[FP8D_HOST] > wire->largest_whole;
  client_batch *batch = NULL;
  if (!is_surely_large || !can_be_cut) {
    if (lay_out(remote, call, &batch, &call->error) != FP8D_OK) return true;
  }
  const bool is_large = !batch || batch->layout.size > (uint64_t)wire->largest_whole;
  if (is_large && (!may_wait || batches_in_flight(remote))) return false;
  if (!batch || (is_large && can_be_cut)) {
    remote->laid_out = 0;
    call->needs_attention = true;
    client_pieces_begin(&remote->pieces, call, &call->error);
    go_on_with_pieces(remote);
    return true;
  }
  if (!can_follow(remote, batch)) return false;
  if (encode(remote, batch, &call->error) == FP8D_OK &&
      send_batch(remote, batch, &call->error) == FP8D_OK)
    call->needs_attention = may_stall(remote, call);
  return true;
}

/* As the transport's `start`, on the link as it is. */
static bool start_on_link(client_remote *remote, client_call *call, bool may_wait) {
  if (!send_call(remote, call, may_wait)) return false;
  if (call->error.status && !remote->pieces.call) call->is_done = true;
  if (remote->window.answered > remote->window.retired) {
    retire_answered(remote);
    go_on_with_pieces(remote);
  }
  return true;
}

bool client_remote_start(client_transport *transport, client_call *call, bool may_wait) {
  client_remote *remote = (client_remote *)transport;
  const client_window *window = &remote->window;
  if (remote->pieces.call || window->sent < window->queued ||
      batches_in_flight(remote) == CLIENT_WINDOW)
    return false;
  if (batches_in_flight(remote)) return start_on_link(remote, call, may_wait);

  /* A daemon that went away while the link was idle is often noticed only by sending. If no batch
   * has reached it, the call starts over with its successor. */
  if (remote->wire->is_connected(remote)) {
    if (!start_on_link(remote, call, may_wait)) return false;
    const bool is_lost = call->is_done && call->error.status == FP8D_UNAVAILABLE &&
                         call->error.outcome == FP8D_NOT_RUN;
    if (!is_lost) return true;
    call->error.status = FP8D_OK;
    call->is_done = false;
  }
  if (!may_wait) return false;
  call->is_done = client_remote_connect(remote, call, &call->error) != FP8D_OK;
  return call->is_done || start_on_link(remote, call, true);
}

void client_remote_advance(client_transport *transport, int64_t wait_ms) {
  client_remote *remote = (client_remote *)transport;
  if (remote->window.answered < remote->window.queued) remote->wire->receive(remote, wait_ms);
  retire_answered(remote);
  go_on_with_pieces(remote);
}

void client_remote_stop(client_transport *transport, client_call *call, fp8d_status why) {
  client_remote *remote = (client_remote *)transport;
  client_window *window = &remote->window;
  /* Stopping an update in place halfway would lose the old values. */
  if (remote->pieces.call == call && call->summary.in_place) return;
  if (remote->pieces.call == call && !call->error.status) fp8_fail_stopped(&call->error, why);
  for (size_t number = window->answered; number < window->queued; number++) {
    client_batch *batch = client_batch_at(window, number);
    if (batch->call != call) continue;
    batch->stop = why;
    batch->stopped_ns = fp8_now_ns();
    batch->is_cancel_due = true;
  }
}

void client_remote_forget(client_transport *transport, void *kept) {
  (void)transport;
  client_kept_free(kept);
}

/* The batch has no memory of the caller's, so the link may be closed before its answer. */
void client_remote_end_lease(client_remote *remote) {
  if (!remote->standing.lease) return;
  client_transport *transport = &remote->transport;
  const fp8d_op op = FP8D_OP(FP8D_OP_END_LEASE);
  client_call call = {.ops = &op, .count = 1, .id = UINT64_MAX, .is_blocking = true};
  call.deadline_ns = fp8_now_ns() + FAREWELL_MS * 1000000LL;
  fp8_batch_check(&op, 1, &call.summary, NULL);
  bool has_started = false;
  while (!call.is_done && fp8_now_ns() < call.deadline_ns) {
    if (!has_started) has_started = client_remote_start(transport, &call, true);
    if (!call.is_done) client_remote_advance(transport, CLIENT_CHECK_INTERVAL_MS);
  }
  free(call.report);
  fp8d_error cause;
  fp8_fail_stopped(&cause, FP8D_DEADLINE);
  if (batches_in_flight(remote)) remote->wire->abandon(remote, cause);
  retire_answered(remote);
}

void client_remote_destroy(client_remote *remote) {
  for (int i = 0; i < CLIENT_WINDOW; i++) fp8_arena_free(&remote->window.batches[i].arena);
}
