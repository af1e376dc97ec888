#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/lib/grpc/balance.h"
#include "client/lib/grpc/exchange.h"
#include "client/lib/grpc/unary.h"
#include "client/lib/grpc_module.h"
#include "client/lib/remote/remote.h"

/* A piece of bf16 to FP8 then takes one whole chunk up, and its scales still fit. */
enum { PIECE_BYTES = 7 << 18, PIECES_IN_FLIGHT = 4, WHOLE_BYTES = 4 << 20 };

typedef struct over_grpc {
  client_remote remote;
  client_routes routes;
  client_exchange exchange;
  client_call *call; /* with several daemons: the one call in flight, or NULL */
  size_t repeats;    /* of that call */
} over_grpc;

/* gRPC runs while there are clients. Its threads and poller do not survive a fork. */
static pthread_mutex_t users_lock = PTHREAD_MUTEX_INITIALIZER;
static size_t users;
static _Atomic pid_t owner;

static fp8d_status join_grpc(fp8d_error *error) {
  const pid_t running_in = owner;
  if (running_in && running_in != getpid())
    return fp8_fail(error, FP8D_UNSUPPORTED,
                    "gRPC cannot run in a process that was forked while a gRPC client was open; "
                    "close the client before the fork, or start the process with exec");
  pthread_mutex_lock(&users_lock);
  owner = getpid();
  if (users++ == 0) rpc_init();
  pthread_mutex_unlock(&users_lock);
  return FP8D_OK;
}

static void leave_grpc(void) {
  pthread_mutex_lock(&users_lock);
  if (--users == 0) {
    rpc_shutdown();
    owner = 0;
  }
  pthread_mutex_unlock(&users_lock);
}

static client_exchange *exchange_of(client_remote *remote) {
  return &((over_grpc *)remote)->exchange;
}

static bool is_connected(client_remote *remote) {
  return client_stream_is_usable(&exchange_of(remote)->stream);
}

static fp8d_status reconnect(client_remote *remote, const client_call *call, fp8d_error *error) {
  client_stream *stream = &exchange_of(remote)->stream;
  client_stream_close(stream);
  return client_routes_connect(&((over_grpc *)remote)->routes, stream, call, error);
}

static fp8d_status prepare(client_remote *remote, client_batch *batch, fp8d_error *error) {
  return client_exchange_prepare(exchange_of(remote), batch, error);
}

static void send_due(client_remote *remote) { client_exchange_send(exchange_of(remote)); }

static void receive(client_remote *remote, int64_t wait_ms) {
  client_exchange_receive(exchange_of(remote), wait_ms);
}

static void abandon(client_remote *remote, fp8d_error cause) {
  client_exchange_abandon(exchange_of(remote), cause);
}

static const client_wire wire = {.is_connected = is_connected,
                                 .connect = reconnect,
                                 .prepare = prepare,
                                 .send = send_due,
                                 .receive = receive,
                                 .abandon = abandon,
                                 .largest_whole = WHOLE_BYTES,
                                 .piece_bytes = PIECE_BYTES,
                                 .pieces = PIECES_IN_FLIGHT};

static bool is_always_connected(client_remote *remote) {
  (void)remote;
  return true;
}

static bool has_none_in_flight(client_remote *remote, const client_batch *batch) {
  (void)batch;
  return remote->window.answered == remote->window.queued;
}

static fp8d_status prepare_unary(client_remote *remote, client_batch *batch, fp8d_error *error) {
  (void)remote;
  return client_unary_prepare(batch, error);
}

static void send_unary(client_remote *remote) {
  client_unary_send(exchange_of(remote), ((over_grpc *)remote)->routes.all);
}

static void receive_unary(client_remote *remote, int64_t wait_ms) {
  client_unary_receive(exchange_of(remote), wait_ms);
}

static void abandon_unary(client_remote *remote, fp8d_error cause) {
  client_unary_abandon(exchange_of(remote), cause);
}

/* A stock gRPC server takes messages of 4 MiB. */
static const client_wire unary_wire = {.is_connected = is_always_connected,
                                       .has_room = has_none_in_flight,
                                       .prepare = prepare_unary,
                                       .send = send_unary,
                                       .receive = receive_unary,
                                       .abandon = abandon_unary,
                                       .largest_whole = 3 << 20,
                                       .piece_bytes = PIECE_BYTES,
                                       .pieces = 1,
                                       .keeps_no_plans = true};

/* A call whose daemon is lost goes to the next one. */
static void repeat_if_lost(over_grpc *self) {
  client_call *call = self->call;
  while (call->is_done && self->repeats < self->routes.count && client_routes_can_repeat(call)) {
    self->repeats++;
    const fp8d_outcome outcome = call->error.outcome;
    client_stream_close(&self->exchange.stream);
    call->error = (fp8d_error){0};
    call->is_done = false;
    client_remote_start(&self->remote.transport, call, true);
    if (call->error.status && outcome != FP8D_NOT_RUN) call->error.outcome = outcome;
  }
  call->needs_attention = true;
  if (call->is_done) self->call = NULL;
}

/* One call at a time, so that none can overtake one that is repeated. */
static bool start_balanced(client_transport *transport, client_call *call, bool may_wait) {
  over_grpc *self = (over_grpc *)transport;
  call->is_done = client_routes_check_call(call, &call->error) != FP8D_OK;
  if (call->is_done) return true;
  if (!may_wait || self->call) return false;
  while (!client_remote_is_idle(&self->remote))
    client_remote_advance(transport, CLIENT_CHECK_INTERVAL_MS);
  client_remote_start(transport, call, true);
  self->call = call;
  self->repeats = 0;
  repeat_if_lost(self);
  return true;
}

static void advance_balanced(client_transport *transport, int64_t wait_ms) {
  over_grpc *self = (over_grpc *)transport;
  client_remote_advance(transport, wait_ms);
  if (self->call) repeat_if_lost(self);
}

static void close_remote(client_transport *transport) {
  over_grpc *self = (over_grpc *)transport;
  if (owner != getpid()) return; /* the connection is the parent's */
  client_remote_end_lease(&self->remote);
  client_stream_close(&self->exchange.stream);
  client_remote_destroy(&self->remote);
  client_routes_close(&self->routes);
  free(self);
  leave_grpc();
}

static fp8d_status open_remote(const char *target, const fp8d_connect_options *options,
                               client_transport **transport, fp8d_error *error) {
  static const client_transport_methods methods = {CLIENT_REMOTE_METHODS, .close = close_remote};
  static const client_transport_methods balanced = {.start = start_balanced,
                                                    .advance = advance_balanced,
                                                    .stop = client_remote_stop,
                                                    .forget = client_remote_forget,
                                                    .close = close_remote};
  FP8_TRY(join_grpc(error));
  over_grpc *self = calloc(1, sizeof *self);
  if (!self) {
    leave_grpc();
    return fp8_fail_memory(error);
  }
  self->remote.transport.methods = strchr(target, ',') ? &balanced : &methods;
  self->remote.wire = &wire;
  self->exchange.window = &self->remote.window;
  fp8d_status status = client_routes_open(&self->routes, target, options, error);
  if (status == FP8D_OK)
    status = client_routes_connect(&self->routes, &self->exchange.stream, &(client_call){0}, error);
  if (status == FP8D_UNSUPPORTED && self->routes.count == 1) {
    self->remote.wire = &unary_wire;
    status = FP8D_OK;
  }
  if (status == FP8D_OK)
    *transport = &self->remote.transport;
  else
    close_remote(&self->remote.transport);
  return status;
}

const client_grpc_module client_grpc_entry = {FP8D_VERSION, open_remote};
