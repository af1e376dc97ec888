#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/lib/grpc/exchange.h"
#include "client/lib/grpc_module.h"

/* A piece of bf16 to FP8 then takes one whole chunk up, and its scales still fit. */
enum { PIECE_BYTES = 7 << 18, PIECES_IN_FLIGHT = 4, WHOLE_BYTES = 4 << 20 };

typedef struct remote {
  client_transport base;
  client_route route;
  client_exchange exchange;
} remote;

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

static fp8d_status run(client_transport *transport, client_call *call, fp8d_error *error) {
  remote *self = (remote *)transport;
  client_stream *stream = &self->exchange.stream;
  if (call->summary.has[FP8D_DEVICE])
    return fp8_fail(error, FP8D_UNSUPPORTED,
                    "device tensors cannot travel over gRPC; copy them to the host, or use a "
                    "local daemon");
  FP8_TRY(client_call_check(call, error));
  if (!client_stream_is_usable(stream)) {
    client_stream_close(stream);
    FP8_TRY(client_stream_open(stream, &self->route, call, error));
  }
  const client_wire wire = {client_exchange_send, client_exchange_receive, &self->exchange,
                            PIECE_BYTES, PIECES_IN_FLIGHT};
  if (!call->summary.uses_state && call->summary.bytes[FP8D_HOST] > WHOLE_BYTES)
    return client_run_in_pieces(&wire, call, error);
  FP8_TRY(wire.send(wire.context, call, error));
  return wire.receive(wire.context, call, error);
}

static void close_remote(client_transport *transport) {
  remote *self = (remote *)transport;
  if (owner != getpid()) return; /* the connection is the parent's */
  client_exchange_close(&self->exchange);
  client_route_close(&self->route);
  free(self);
  leave_grpc();
}

static fp8d_status open_remote(const char *target, const fp8d_connect_options *options,
                               client_transport **transport, fp8d_error *error) {
  static const client_transport_methods methods = {.run = run, .close = close_remote};
  FP8_TRY(join_grpc(error));
  remote *self = calloc(1, sizeof *self);
  if (!self) {
    leave_grpc();
    return fp8_fail_memory(error);
  }
  self->base.methods = &methods;
  fp8d_status status = client_route_open(&self->route, target, options, error);
  if (status == FP8D_OK)
    status = client_stream_open(&self->exchange.stream, &self->route, &(client_call){0}, error);
  if (status == FP8D_OK)
    *transport = &self->base;
  else
    close_remote(&self->base);
  return status;
}

const client_grpc_module client_grpc_entry = {FP8D_VERSION, open_remote};
