/* The local transport. Tensors in shared memory are named; others pass through staging regions. */
#include <stdlib.h>

#include "client/lib/local/device_regions.h"
#include "client/lib/local/memory.h"
#include "client/lib/pieces.h"
#include "proto/envelope.h"

enum {
  DEPTH = 3, /* one piece is copied in, one runs and one is copied out */
  PIECE_BYTES = 4 << 20,
  LARGEST_WHOLE = 16 << 20, /* of staged bytes, for a call that can be cut */
  SMALLEST_STAGING = 256 << 10,
  LARGEST_KEPT_STAGING = 256 << 20,
  SHARING_MS = 60000 /* for fp8d_alloc, which has no deadline of its own */
};

/* A batch between `send` and `receive`. */
typedef struct slot {
  client_call *batch;
  fp8_arena arena;
  proto_layout layout;
  client_local_region *staging;
  fp8d_error result;
} slot;

typedef struct local {
  client_transport transport;
  client_local_memory memory;
  client_device_regions devices;
  proto_locator locator;
  slot slots[DEPTH];
  size_t sent, answered, received; /* batches of this call */
  client_local_link link;
} local;

static fp8d_status connect_and_share(local *self, const client_call *call, fp8d_error *error) {
  FP8_TRY(client_local_link_connect(&self->link, call, error));
  FP8_TRY(client_device_regions_reshare(&self->devices, error));
  return client_local_memory_reshare(&self->memory, call, error);
}

static uint32_t find_region(void *context, const fp8d_tensor *tensor, uint64_t *offset) {
  local *self = context;
  if (tensor->place == FP8D_DEVICE)
    return client_device_regions_find(&self->devices, tensor, offset);
  return client_local_memory_find(&self->memory, tensor, offset);
}

/* Calls `attempt` on a connected link. A daemon that went away while the link was idle is only
 * noticed then; if no batch has reached it, the attempt starts over with its successor. */
static fp8d_status on_live_link(local *self, client_call *call,
                                fp8d_status (*attempt)(local *, client_call *, void *,
                                                       fp8d_error *),
                                void *argument, fp8d_error *error) {
  self->sent = self->answered = self->received = 0;
  if (self->link.fd >= 0) {
    const fp8d_status status = attempt(self, call, argument, error);
    if (status != FP8D_UNAVAILABLE || self->sent || self->link.fd >= 0) return status;
  }
  FP8_TRY(connect_and_share(self, call, error));
  return attempt(self, call, argument, error);
}

static void await_answer(local *self) {
  slot *oldest = &self->slots[self->answered++ % DEPTH];
  oldest->result.status = client_local_link_receive(&self->link, oldest->batch,
                                                    &oldest->batch->report, &oldest->result);
}

static void drop_staging(local *self, slot *own) {
  if (own->staging) client_local_region_free(&self->memory, own->staging);
  own->staging = NULL;
}

static fp8d_status provide_staging(local *self, slot *own, fp8d_error *error) {
  const size_t needed = own->layout.size;
  if (own->staging && own->staging->number && own->staging->size >= needed) return FP8D_OK;
  while (self->answered < self->sent) await_answer(self);
  drop_staging(self, own);
  const size_t spare = needed < LARGEST_KEPT_STAGING / 2 ? needed / 2 : 0;
  return client_local_region_new(&self->memory, needed + spare + SMALLEST_STAGING, own->batch,
                                 &own->staging, error);
}

static fp8d_status lay_out(local *self, client_call *batch, slot *own, fp8d_error *error) {
  own->batch = batch;
  fp8_arena_reset(&own->arena);
  return proto_layout_batch(batch->ops, batch->count, &self->locator, &own->arena, &own->layout,
                            error);
}

static fp8d_status send_laid_out(local *self, slot *own, fp8d_error *error) {
  const client_call *batch = own->batch;
  Fp8d__V1__Batch message;
  FP8_TRY(proto_encode_batch(batch->ops, batch->count, &self->locator, &own->layout,
                             batch->deadline_ns, &own->arena, &message, error));
  message.n_inputs = message.n_outputs = 0;
  if (own->layout.size) {
    FP8_TRY(provide_staging(self, own, error));
    message.region = own->staging->number;
    for (size_t i = 0; i < own->layout.inputs.count; i++) {
      const proto_extent *in = &own->layout.inputs.items[i];
      memcpy(own->staging->data + in->offset, in->data, in->size);
    }
  }
  const Fp8d__V1__Request request = proto_batch_request(&message);
  FP8_TRY(client_local_link_send(&self->link, &request, -1, batch, error));
  self->sent++;
  return FP8D_OK;
}

static fp8d_status send_piece(void *context, client_call *batch, fp8d_error *error) {
  local *self = context;
  slot *own = &self->slots[self->sent % DEPTH];
  FP8_TRY(lay_out(self, batch, own, error));
  return send_laid_out(self, own, error);
}

static fp8d_status receive(void *context, client_call *batch, fp8d_error *error) {
  (void)batch;
  local *self = context;
  if (self->answered == self->received) await_answer(self);
  const slot *own = &self->slots[self->received++ % DEPTH];
  if (own->result.status != FP8D_OK) {
    *error = own->result;
    return error->status;
  }
  const proto_extents *outputs = &own->layout.outputs;
  for (size_t i = 0; i < outputs->count; i++) {
    const proto_extent *out = &outputs->items[i];
    memcpy(out->data, own->staging->data + out->offset, out->size);
  }
  return FP8D_OK;
}

static fp8d_status attempt_call(local *self, client_call *call, void *unused, fp8d_error *error) {
  (void)unused;
  slot *first = &self->slots[0];
  FP8_TRY(lay_out(self, call, first, error));
  if (first->layout.size > LARGEST_WHOLE && !call->summary.uses_state &&
      !call->summary.has[FP8D_DEVICE]) {
    const client_wire wire = {send_piece, receive, self, PIECE_BYTES, DEPTH};
    return client_run_in_pieces(&wire, call, error);
  }
  FP8_TRY(send_laid_out(self, first, error));
  return receive(self, call, error);
}

static fp8d_status run(client_transport *transport, client_call *call, fp8d_error *error) {
  local *self = (local *)transport;
  const fp8d_status status = on_live_link(self, call, attempt_call, NULL, error);
  for (slot *own = self->slots; own < self->slots + DEPTH; own++)
    if (own->staging && own->staging->size > LARGEST_KEPT_STAGING) drop_staging(self, own);
  return status;
}

typedef struct allocation {
  size_t bytes;
  void **data;
} allocation;

static fp8d_status attempt_alloc(local *self, client_call *call, void *argument,
                                 fp8d_error *error) {
  const allocation *wanted = argument;
  return client_local_memory_alloc(&self->memory, wanted->bytes, call, wanted->data, error);
}

static fp8d_status alloc(client_transport *transport, size_t bytes, void **data,
                         fp8d_error *error) {
  allocation wanted = {bytes, data};
  client_call call = {.deadline_ns = fp8_now_ns() + SHARING_MS * 1000000LL};
  return on_live_link((local *)transport, &call, attempt_alloc, &wanted, error);
}

static void free_shared(client_transport *transport, void *data, size_t bytes) {
  (void)bytes;
  client_local_memory_free(&((local *)transport)->memory, data);
}

static fp8d_status attempt_hold(local *self, client_call *call, void *hold, fp8d_error *error) {
  (void)call;
  return client_device_regions_hold(&self->devices, hold, error);
}

static fp8d_status hold_device(client_transport *transport, client_device_hold *hold,
                               client_call *call, fp8d_error *error) {
  return on_live_link((local *)transport, call, attempt_hold, hold, error);
}

static void release_device(client_transport *transport, const void *data) {
  client_device_regions_release(&((local *)transport)->devices, data);
}

static int device_ordinal(client_transport *transport) {
  return client_device_regions_ordinal(&((local *)transport)->devices);
}

static void close_local(client_transport *transport) {
  local *self = (local *)transport;
  client_device_regions_close(&self->devices);
  client_local_link_close(&self->link);
  client_local_memory_close(&self->memory);
  fp8_arena_free(&self->link.arena);
  for (int i = 0; i < DEPTH; i++) fp8_arena_free(&self->slots[i].arena);
  free(self);
}

static const client_transport_methods methods = {.run = run,
                                                 .alloc = alloc,
                                                 .free = free_shared,
                                                 .hold_device = hold_device,
                                                 .release_device = release_device,
                                                 .device_ordinal = device_ordinal,
                                                 .close = close_local};

fp8d_status client_local_open(const char *path, const fp8d_connect_options *options,
                              client_transport **transport, fp8d_error *error) {
  local *self = calloc(1, sizeof *self);
  if (!self) return fp8_fail_memory(error);
  self->transport.methods = &methods;
  self->memory = (client_local_memory){.link = &self->link, .fd = -1};
  self->locator = (proto_locator){find_region, self};
  self->devices.link = &self->link;
  self->link.fd = -1;
  self->link.is_default = !path;
  self->link.connect_ms = options->timeout_ms;
  const client_call unhurried = {0};
  fp8d_status status = proto_socket_address(path, &self->link.address, error);
  if (status == FP8D_OK) status = client_local_link_connect(&self->link, &unhurried, error);
  if (status == FP8D_OK)
    *transport = &self->transport;
  else
    close_local(&self->transport);
  return status;
}
