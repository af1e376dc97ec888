/* The transport to a daemon on this machine: its socket, and the memory that both can reach. */
#include "client/lib/local/transport.h"

#include <stdlib.h>

#include "client/lib/local/device_pool.h"
#include "client/lib/local/wire.h"
#include "client/lib/remote/remote.h"

enum {
  PIECES = 3, /* one is copied in, one runs and one is copied out */
  PIECE_BYTES = 4 << 20,
  LARGEST_WHOLE = 16 << 20,
  SHARING_MS = 60000 /* for fp8d_alloc, which has no deadline of its own */
};

typedef struct local {
  client_remote remote;
  client_local_wire wire;
  client_local_memory memory;
  client_device_regions devices;
  client_device_pool pool;
  client_ordering ordering;
  int64_t checked_ns; /* when a call last looked for lingering memory that was freed */
  proto_locator locator;
  client_local_link link;
} local;

static uint32_t find_region(void *context, const fp8d_tensor *tensor, uint64_t *offset) {
  local *self = context;
  if (tensor->place == FP8D_DEVICE)
    return client_device_regions_find(&self->devices, tensor, offset);
  return client_local_memory_find(&self->memory, tensor, offset);
}

static bool is_connected(client_remote *remote) {
  const local *self = (local *)remote;
  return self->link.fd >= 0 && !self->wire.is_write_closed;
}

static fp8d_status reconnect(client_remote *remote, const client_call *call, fp8d_error *error) {
  local *self = (local *)remote;
  FP8_TRY(client_ordering_settle(&self->ordering, call, error));
  client_ordering_disconnect(&self->ordering);
  client_local_link_close(&self->link);
  client_local_wire_reset(&self->wire);
  FP8_TRY(client_local_link_connect(&self->link, call, error));
  FP8_TRY(client_device_regions_reshare(&self->devices, call, error));
  FP8_TRY(client_local_memory_reshare(&self->memory, call, error));
  const int ordinal = call->is_queued ? client_device_regions_ordinal(&self->devices) : -1;
  return ordinal < 0 ? FP8D_OK : client_ordering_open(&self->ordering, ordinal, call, error);
}

static bool has_room(client_remote *remote, const client_batch *batch) {
  return client_local_wire_has_room(&((local *)remote)->wire, batch);
}

static fp8d_status prepare(client_remote *remote, client_batch *batch, fp8d_error *error) {
  return client_local_wire_prepare(&((local *)remote)->wire, batch, error);
}

static void send_due(client_remote *remote) { client_local_wire_send(&((local *)remote)->wire); }

static void receive(client_remote *remote, int64_t wait_ms) {
  client_local_wire_receive(&((local *)remote)->wire, wait_ms);
}

static void abandon(client_remote *remote, fp8d_error cause) {
  client_local_link_close(&((local *)remote)->link);
  client_window_fail(&remote->window, &cause);
}

static const client_wire wire = {.is_connected = is_connected,
                                 .connect = reconnect,
                                 .has_room = has_room,
                                 .prepare = prepare,
                                 .send = send_due,
                                 .receive = receive,
                                 .abandon = abandon,
                                 .largest_whole = LARGEST_WHOLE,
                                 .piece_bytes = PIECE_BYTES,
                                 .pieces = PIECES};

/* The transport, with no batch unanswered. Those of withdrawn calls outlast their calls. */
static local *settled(client_transport *transport) {
  local *self = (local *)transport;
  const client_window *window = &self->remote.window;
  while (window->retired < window->queued)
    client_remote_advance(transport, CLIENT_CHECK_INTERVAL_MS);
  return self;
}

/* Calls `attempt` on a connected link. A daemon that went away while the link was idle is only
 * noticed then, and the attempt starts over with its successor. */
static fp8d_status on_live_link(local *self, client_call *call,
                                fp8d_status (*attempt)(local *, client_call *, void *,
                                                       fp8d_error *),
                                void *argument, fp8d_error *error) {
  if (is_connected(&self->remote)) {
    const fp8d_status status = attempt(self, call, argument, error);
    if (status != FP8D_UNAVAILABLE || self->link.fd >= 0 || error->outcome != FP8D_NOT_RUN)
      return status;
  }
  FP8_TRY(client_remote_connect(&self->remote, call, error));
  return attempt(self, call, argument, error);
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
  return on_live_link(settled(transport), &call, attempt_alloc, &wanted, error);
}

static void free_host(client_transport *transport, void *data, size_t bytes) {
  (void)bytes;
  client_local_memory_free(&settled(transport)->memory, data);
}

static bool is_idle(client_transport *transport) {
  return client_remote_is_idle(&((local *)transport)->remote);
}

static fp8d_status share(client_transport *transport, client_pages *pages, const client_call *call,
                         fp8d_error *error) {
  return client_local_memory_share(&((local *)transport)->memory, pages, call, error);
}

static void unshare_pages(client_transport *transport, const client_pages *pages) {
  client_local_memory_free(&((local *)transport)->memory, pages->data);
}

static fp8d_status attempt_hold(local *self, client_call *call, void *hold, fp8d_error *error) {
  return client_device_regions_hold(&self->devices, hold, call, error);
}

static fp8d_status attempt_alloc_shared(local *self, client_call *call, void *argument,
                                        fp8d_error *error) {
  (void)call;
  const allocation *wanted = argument;
  return client_device_pool_alloc(&self->pool, wanted->bytes, wanted->data, error);
}

static fp8d_status alloc_shared(client_transport *transport, size_t bytes, void **data,
                                fp8d_error *error) {
  allocation wanted = {bytes, data};
  return on_live_link(settled(transport), &(client_call){0}, attempt_alloc_shared, &wanted, error);
}

static void free_shared(client_transport *transport, void *data, size_t bytes) {
  client_device_pool_free(&settled(transport)->pool, data, bytes);
}

static fp8d_status hold_device(client_transport *transport, client_device_hold *hold,
                               client_call *call, fp8d_error *error) {
  return on_live_link(settled(transport), call, attempt_hold, hold, error);
}

static void release_device(client_transport *transport, const void *data) {
  client_device_regions_release(&settled(transport)->devices, data);
}

/* A call with no device tensor must not start CUDA, and its stream may be another GPU's. */
static fp8d_status attempt_to_queue(local *self, client_call *call, void *argument,
                                    fp8d_error *error) {
  const int ordinal = *(int *)argument;
  client_ordering *ordering = &self->ordering;
  /* `tidy` gets no turn while calls follow each other closely. */
  if (fp8_now_ns() - self->checked_ns > CLIENT_TIDY_NS) {
    FP8_TRY(client_device_regions_drop_freed(&self->devices, call, error));
    self->checked_ns = fp8_now_ns();
  }
  if (ordinal >= 0) FP8_TRY(client_ordering_open(ordering, ordinal, call, error));
  if (!ordering->progress) return FP8D_OK;
  const fp8d_status status = cuda_sender_check(ordering->sender, call->stream, error);
  call->is_queued = status == FP8D_OK;
  return status == FP8D_INVALID && ordinal < 0 ? FP8D_OK : status;
}

static fp8d_status offer_to_queue(client_transport *transport, client_call *call, int ordinal,
                                  fp8d_error *error) {
  return on_live_link(settled(transport), call, attempt_to_queue, &ordinal, error);
}

/* It never waits for the GPU, since the caller's next call would wait with it. */
static bool tidy(client_transport *transport, int64_t now_ns) {
  local *self = (local *)transport;
  if (!client_remote_is_idle(&self->remote) ||
      !client_ordering_has_finished(&self->ordering, self->ordering.queued))
    return true;
  const bool any_linger = client_device_regions_trim(&self->devices, now_ns - CLIENT_LINGER_NS);
  return client_device_pool_trim(&self->pool, now_ns - CLIENT_LINGER_NS) || any_linger;
}

bool client_local_has_memory(client_transport *transport, const void *data, fp8d_place place) {
  const local *self = (local *)transport;
  return place == FP8D_DEVICE ? client_device_regions_is_held(&self->devices, data)
                              : client_local_memory_has(&self->memory, data);
}

int client_local_ordinal(client_transport *transport) {
  return client_device_regions_ordinal(&((local *)transport)->devices);
}

const char *client_local_path(const client_transport *transport) {
  return ((const local *)transport)->link.address.sun_path;
}

static void close_local(client_transport *transport) {
  local *self = settled(transport);
  fp8d_error ignored;
  client_ordering_settle(&self->ordering, &(client_call){0}, &ignored);
  client_remote_end_lease(&self->remote);
  client_device_pool_trim(&self->pool, INT64_MAX);
  client_device_regions_close(&self->devices);
  client_ordering_disconnect(&self->ordering);
  client_ordering_close(&self->ordering);
  client_local_link_close(&self->link);
  client_local_wire_reset(&self->wire);
  client_local_memory_close(&self->memory);
  fp8_arena_free(&self->link.arena);
  client_remote_destroy(&self->remote);
  free(self);
}

static const client_transport_methods methods = {CLIENT_REMOTE_METHODS,
                                                 .alloc = alloc,
                                                 .free = free_host,
                                                 .is_idle = is_idle,
                                                 .share = share,
                                                 .unshare = unshare_pages,
                                                 .alloc_shared = alloc_shared,
                                                 .free_shared = free_shared,
                                                 .hold_device = hold_device,
                                                 .release_device = release_device,
                                                 .offer_to_queue = offer_to_queue,
                                                 .tidy = tidy,
                                                 .close = close_local};

fp8d_status client_local_open(const char *path, const fp8d_connect_options *options,
                              client_transport **transport, fp8d_error *error) {
  local *self = calloc(1, sizeof *self);
  if (!self) return fp8_fail_memory(error);
  self->remote.transport.methods = &methods;
  self->remote.wire = &wire;
  self->remote.locator = &self->locator;
  self->wire =
      (client_local_wire){&self->link, &self->memory, &self->remote.window, &self->ordering};
  self->memory = (client_local_memory){.link = &self->link, .fd = -1};
  self->locator = (proto_locator){find_region, self};
  self->ordering.memory = &self->memory;
  self->devices = (client_device_regions){&self->link, &self->ordering, &self->remote.plans};
  self->pool.regions = &self->devices;
  self->link.fd = -1;
  self->link.is_default = !path;
  self->link.connect_ms = options->timeout_ms;
  const client_call unhurried = {0};
  fp8d_status status = proto_socket_address(path, &self->link.address, error);
  if (status == FP8D_OK) status = client_local_link_connect(&self->link, &unhurried, error);
  if (status == FP8D_OK)
    *transport = &self->remote.transport;
  else
    close_local(&self->remote.transport);
  return status;
}
