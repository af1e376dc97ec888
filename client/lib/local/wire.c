#include "client/lib/local/wire.h"

enum { INLINE_BYTES = 16 << 10, SMALLEST_STAGING = 256 << 10, LARGEST_KEPT_STAGING = 256 << 20 };

typedef struct flight {
  uint8_t *frames; /* the batch's, after that of an AddRegion if its staging region is new */
  size_t size;
  client_local_staging *staging; /* or NULL */
  bool awaits_region;            /* the AddRegion's answer */
  fp8d_error *region_error;      /* if that was a refusal */
} flight;

static int idle_staging_index(const client_local_wire *wire) {
  for (int i = 0; i < CLIENT_LOCAL_STAGINGS; i++)
    if (!wire->stagings[i].is_busy) return i;
  return -1;
}

/* A kept plan has its memory in the daemon, since staging regions come and go. A client that makes
 * one call at a time always finds the first region idle; small batches behind it spare the others.
 */
static bool travels_inline(const client_local_wire *wire, const client_batch *batch) {
  if (batch->message.plan || batch->message.keep_plan) return true;
  /* The daemon may have to pin a new staging region, which can wait for the GPU. */
  if (batch->message.order) return true;
  return batch->layout.size <= INLINE_BYTES && wire->stagings[0].is_busy;
}

bool client_local_wire_has_room(const client_local_wire *wire, const client_batch *batch) {
  return batch->layout.size <= INLINE_BYTES || idle_staging_index(wire) >= 0;
}

static void unmap_staging(client_local_wire *wire, client_local_staging *staging) {
  if (staging->region.data) client_local_region_unmap(wire->memory, &staging->region);
  *staging = (client_local_staging){0};
}

/* Gives the batch a staging region, and `addition` a size if the daemon lacks that. */
static fp8d_status take_staging(client_local_wire *wire, client_batch *batch,
                                Fp8d__V1__AddRegion *addition, fp8d_error *error) {
  const int index = idle_staging_index(wire);
  client_local_staging *staging = &wire->stagings[index];
  client_local_region *region = &staging->region;
  const size_t needed = batch->layout.size;
  if (region->size < needed) {
    const size_t spare = needed < LARGEST_KEPT_STAGING / 2 ? needed / 2 : 0;
    unmap_staging(wire, staging);
    FP8_TRY(
        client_local_region_map(wire->memory, needed + spare + SMALLEST_STAGING, region, error));
  }
  batch->message.region = (uint32_t)index + 1;
  batch->message.n_inputs = batch->message.n_outputs = 0;
  if (!region->number) {
    addition->offset = region->offset;
    addition->size = region->size;
    addition->number = batch->message.region;
  }
  for (size_t i = 0; i < batch->layout.inputs.count; i++) {
    const proto_extent *in = &batch->layout.inputs.items[i];
    memcpy(region->data + in->offset, in->data, in->size);
  }
  ((flight *)batch->state)->staging = staging;
  return FP8D_OK;
}

static fp8d_status pack_frames(client_batch *batch, Fp8d__V1__AddRegion *addition,
                               fp8d_error *error) {
  flight *own = batch->state;
  const Fp8d__V1__Request request = proto_batch_request(&batch->message);
  FP8_TRY(proto_frame_pack(&request.base, &batch->arena, &own->frames, &own->size, error));
  if (!addition->size) return FP8D_OK;
  const Fp8d__V1__Request first = proto_add_region_request(addition);
  const size_t first_size = proto_frame_size(&first.base);
  uint8_t *both = fp8_arena_alloc(&batch->arena, 1, first_size + own->size);
  own->region_error = fp8_arena_alloc(&batch->arena, 1, sizeof *own->region_error);
  if (!both || !own->region_error) return fp8_fail_memory(error);
  proto_frame_write(&first.base, both);
  memcpy(both + first_size, own->frames, own->size);
  own->frames = both;
  own->size += first_size;
  own->awaits_region = true;
  own->region_error->status = FP8D_OK;
  own->staging->region.number = addition->number;
  return FP8D_OK;
}

fp8d_status client_local_wire_prepare(client_local_wire *wire, client_batch *batch,
                                      fp8d_error *error) {
  flight *own = batch->state = fp8_arena_alloc(&batch->arena, 1, sizeof *own);
  if (!own) return fp8_fail_memory(error);
  *own = (flight){0};
  if (batch->call->is_queued)
    FP8_TRY(
        client_ordering_signal(wire->ordering, batch->call->stream, &batch->message.order, error));
  Fp8d__V1__AddRegion addition = FP8D__V1__ADD_REGION__INIT;
  batch->streams_outputs = !batch->layout.size || travels_inline(wire, batch);
  if (batch->streams_outputs) {
    proto_cursor inputs = proto_cursor_of(&batch->layout.inputs);
    FP8_TRY(proto_take_inline(&inputs, SIZE_MAX, &batch->arena, &batch->message.data, error));
  } else {
    FP8_TRY(take_staging(wire, batch, &addition, error));
  }
  FP8_TRY(pack_frames(batch, &addition, error));
  if (own->staging) own->staging->is_busy = true;
  return FP8D_OK;
}

static void abandon_link(client_local_wire *wire, fp8d_error cause) {
  client_local_link_close(wire->link);
  client_local_wire_reset(wire);
  cause.outcome = FP8D_OUTCOME_UNKNOWN;
  client_window_fail(wire->window, &cause);
}

/* While a batch is unanswered the daemon may write the caller's memory. It closes its end only once
 * it has let go of that, so a link with such a batch waits for it. */
static void fail_link(client_local_wire *wire, fp8d_error cause) {
  if (wire->window->answered < wire->window->sent) client_local_link_await_close(wire->link);
  abandon_link(wire, cause);
}

static bool cut_off_outputs(client_local_wire *wire, bool for_real) {
  client_window *window = wire->window;
  for (size_t number = window->answered; number < window->queued; number++) {
    const client_batch *batch = client_batch_at(window, number);
    if (batch->is_withdrawn || !batch->layout.writes_shared) continue;
    const fp8d_op *ops = batch->is_piece ? &batch->piece.op : batch->call->ops;
    const size_t count = batch->is_piece ? 1 : batch->call->count;
    if (!client_local_memory_cut_off(wire->memory, ops, count, for_real)) return false;
  }
  return true;
}

/* Gives up on a daemon that does not answer the batches that are to stop, if nothing that it may
 * still do to them can be seen: they write only staging regions, which are never used again, and
 * buffers, which can be made private. */
static void give_up_if_due(client_local_wire *wire) {
  client_window *window = wire->window;
  fp8d_status why = FP8D_OK;
  for (size_t number = window->answered; number < window->queued; number++) {
    const client_batch *batch = client_batch_at(window, number);
    if (batch->is_withdrawn) continue;
    if (!batch->stop || fp8_now_ns() < batch->stopped_ns + CLIENT_GRACE_NS) return;
    if (batch->message.order || batch->call->summary.uses_state) return;
    if (!why) why = batch->stop;
  }
  if (!why || !cut_off_outputs(wire, false)) return;
  /* Some buffers may be private even after a failure, so no answer counts from here on. */
  if (!cut_off_outputs(wire, true)) client_local_link_await_close(wire->link);
  fp8d_error cause;
  fp8_fail_stopped(&cause, why);
  abandon_link(wire, cause);
}

/* Returns false if there is nothing to write. */
static bool choose_next_write(client_local_wire *wire) {
  client_window *window = wire->window;
  client_local_write *unsent = &wire->link->unsent;
  proto_cancel cancel;
  if (client_window_next_cancel(window, &cancel)) {
    *unsent = (client_local_write){wire->cancel_frame, proto_frame_size(&cancel.request.base), -1};
    proto_frame_write(&cancel.request.base, wire->cancel_frame);
    wire->writes = CLIENT_WRITES_CANCEL;
  } else if (window->sent < window->queued) {
    const flight *own = client_batch_at(window, window->sent)->state;
    *unsent =
        (client_local_write){own->frames, own->size, own->awaits_region ? wire->memory->fd : -1};
    wire->writes = CLIENT_WRITES_BATCH;
  }
  return wire->writes != CLIENT_WRITES_NOTHING;
}

void client_local_wire_send(client_local_wire *wire) {
  client_window *window = wire->window;
  while (!wire->is_write_closed && (wire->writes || choose_next_write(wire))) {
    /* A daemon that is shutting down stops reading, but still answers what it has. */
    wire->is_write_closed = client_local_link_write(wire->link, NULL) != FP8D_OK;
    if (wire->is_write_closed) wire->link->unsent.size = 0;
    if (wire->is_write_closed || wire->link->unsent.size) break;
    window->sent += wire->writes == CLIENT_WRITES_BATCH;
    wire->writes = CLIENT_WRITES_NOTHING;
  }
  if (window->answered < window->sent || window->sent == window->queued) return;
  fp8d_error cause;
  const fp8d_status stop = client_batch_at(window, window->sent)->stop;
  if (wire->is_write_closed)
    client_local_link_fail_lost(wire->link, &cause);
  else if (stop)
    fp8_fail_stopped(&cause, stop);
  else
    return;
  fail_link(wire, cause);
}

/* Returns false if the result does not fit the batch. */
static bool take_outputs(const client_batch *batch, const Fp8d__V1__Result *result) {
  const flight *own = batch->state;
  const proto_extents *outputs = &batch->layout.outputs;
  if (!batch->call || (!own->staging && result->data.len != outputs->bytes)) return false;
  if (!own->staging) {
    proto_cursor cursor = proto_cursor_of(outputs);
    proto_cursor_write(&cursor, result->data.data, result->data.len);
    return true;
  }
  for (const proto_extent *out = outputs->items; out != outputs->items + outputs->count; out++)
    memcpy(out->data, own->staging->region.data + out->offset, out->size);
  return true;
}

static void release_staging(client_local_wire *wire, client_batch *batch) {
  const flight *own = batch->state;
  client_local_staging *staging = own->staging;
  staging->is_busy = false;
  if (own->region_error && own->region_error->status) {
    batch->error = *own->region_error;
    unmap_staging(wire, staging);
  } else if (staging->region.size > LARGEST_KEPT_STAGING &&
             wire->window->answered == wire->window->queued) {
    client_local_unshare(wire->link, staging->region.number);
    unmap_staging(wire, staging);
  }
}

/* Returns false if the response makes no sense here. */
static bool take_response(client_local_wire *wire, const Fp8d__V1__Response *response) {
  client_window *window = wire->window;
  if (response->body_case == FP8D__V1__RESPONSE__BODY_WITHDRAWN) {
    client_window_withdraw(window, response->withdrawn->id);
    return true;
  }
  if (response->body_case != FP8D__V1__RESPONSE__BODY_RESULT) return false;
  const Fp8d__V1__Result *result = response->result;
  client_batch *batch = client_batch_at(window, window->answered);
  flight *own = batch->state;
  if (own->awaits_region) {
    own->awaits_region = false;
    proto_decode_result(result, NULL, own->region_error);
    return true;
  }
  if (!result->error && !take_outputs(batch, result)) return false;
  client_batch_take_result(batch, result);
  if (batch->message.order && result->queued)
    client_ordering_follow(wire->ordering, batch->call->stream, &batch->error);
  window->answered++;
  if (own->staging) release_staging(wire, batch);
  return true;
}

void client_local_wire_receive(client_local_wire *wire, int64_t wait_ms) {
  client_window *window = wire->window;
  client_local_wire_send(wire);
  if (window->answered == window->queued) return;
  fp8d_error error;
  fp8d_status status = client_local_link_read(wire->link, wait_ms, &error);
  /* A frame that is too large is refused before all of it is written. That answer waits. */
  while (status == FP8D_OK && window->answered < window->sent) {
    const Fp8d__V1__Response *response;
    status = client_local_link_next(wire->link, &response, &error);
    if (status != FP8D_OK || !response) break;
    if (!take_response(wire, response)) status = client_local_link_fail_foreign(wire->link, &error);
  }
  if (status != FP8D_OK) {
    fail_link(wire, error);
  } else if (window->answered < window->queued) {
    client_local_wire_send(wire);
    give_up_if_due(wire);
  }
}

void client_local_wire_reset(client_local_wire *wire) {
  for (int i = 0; i < CLIENT_LOCAL_STAGINGS; i++) unmap_staging(wire, &wire->stagings[i]);
  wire->writes = CLIENT_WRITES_NOTHING;
  wire->is_write_closed = false;
}
