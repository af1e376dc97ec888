#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/lib/grpc/exchange.h"
#include "client/lib/grpc_module.h"
#include "client/lib/remote/remote.h"

/* A piece of bf16 to FP8 then takes one whole chunk up, and its scales still fit. */
enum { PIECE_BYTES = 7 << 18, PIECES_IN_FLIGHT = 4, WHOLE_BYTES = 4 << 20 };

typedef struct over_grpc {
  client_remote remote;
  client_route route;
  client_exchange exchange;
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
    grpc_shutdown_blocking();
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
  return client_stream_open(stream, &((over_grpc *)remote)->route, call, error);
}

static fp8d_status prepare(client_remote *remote, client_batch *batch, fp8d_error *error) {
  return client_exchange_prepare(exchange_of(remote), batch, error);
}

static void send_due(client_remote *remote) { client_exchange_send(exchange_of(remote)); }

static void receive(client_remote *remote, int64_t wait_ms) {
  client_exchange_receive(exchange_of(remote), wait_ms);
}

static const client_wire wire = {.is_connected = is_connected,
                                 .connect = reconnect,
                                 .prepare = prepare,
                                 .send = send_due,
                                 .receive = receive,
                                 .largest_whole = WHOLE_BYTES,
                                 .piece_bytes = PIECE_BYTES,
                                 .pieces = PIECES_IN_FLIGHT};

static void close_remote(client_transport *transport) {
  over_grpc *self = (over_grpc *)transport;
  if (owner != getpid()) return; /* the connection is the parent's */
  client_stream_close(&self->exchange.stream);
  client_remote_destroy(&self->remote);
  client_route_close(&self->route);
  free(self);
  leave_grpc();
}

static fp8d_status open_remote(const char *target, const fp8d_connect_options *options,
                               client_transport **transport, fp8d_error *error) {
  static const client_transport_methods methods = {CLIENT_REMOTE_METHODS, .close = close_remote};
  FP8_TRY(join_grpc(error));
  over_grpc *self = calloc(1, sizeof *self);
  if (!self) {
    leave_grpc();
    return fp8_fail_memory(error);
  }
  self->remote.transport.methods = &methods;
  self->remote.wire = &wire;
  self->exchange.window = &self->remote.window;
  fp8d_status status = client_route_open(&self->route, target, options, error);
  if (status == FP8D_OK)
    status = client_stream_open(&self->exchange.stream, &self->route, &(client_call){0}, error);
  if (status == FP8D_OK)
    *transport = &self->remote.transport;
  else
    close_remote(&self->remote.transport);
  return status;
}

const client_grpc_module client_grpc_entry = {FP8D_VERSION, open_remote};
