/* The gRPC server and the one thread that serves its calls. */
#include "server/remote.h"

#include <inttypes.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>

#include "core/clock.h"
#include "proto/grpc/accepted.h"
#include "server/grpc/listen.h"
#include "server/grpc/rpc.h"
#include "server/log.h"

enum {
  TICK_MS = 100,
  LINGER_MS = 500,
  IDLE_MS = 1000,
  STREAMS_PER_CONNECTION = 128,
  SPARE_CONNECTIONS = 64, /* for probes, and telling callers about the limit */
  WINDOW_BYTES = 2 << 20,
  WARM_HEAP_BYTES = 8 << 20,
  LEAST_QUOTA = 256 << 20
};

struct server_remote {
  server_rpcs calls;
  grpc_server *server;
  grpc_completion_queue *queue;
  pthread_t thread;
  char address[PROTO_ADDRESS_BYTES];
  atomic_bool stop_due;
  int64_t close_at_ns, trim_at_ns;
  bool closed;
  bool called; /* since the last tick */

  /* The next call. The addresses of the two flags are tags. */
  bool accepting, shutting_down;
  grpc_call *call;
  grpc_call_details details;
  grpc_metadata_array headers;
};

static void accept_next(server_remote *remote) {
  grpc_call_details_init(&remote->details);
  grpc_metadata_array_init(&remote->headers);
  remote->accepting =
      grpc_server_request_call(remote->server, &remote->call, &remote->details, &remote->headers,
                               remote->queue, remote->queue, &remote->accepting) == GRPC_CALL_OK;
}

static void take_event(server_remote *remote, grpc_event event) {
  if (event.tag == &remote->shutting_down) {
    remote->shutting_down = false;
  } else if (event.tag == &remote->accepting) {
    if (event.success)
      server_rpc_accept(&remote->calls, remote->call, &remote->details.method, &remote->headers);
    grpc_call_details_destroy(&remote->details);
    grpc_metadata_array_destroy(&remote->headers);
    remote->accepting = false;
    remote->called = true;
    if (!remote->closed) accept_next(remote);
  } else {
    server_rpc_complete(event.tag, event.success);
  }
}

/* Returns whether a call is open that a stopping daemon waits for. */
static bool tick_calls(server_rpcs *calls, int64_t now_ns) {
  bool busy = false;
  for (server_rpc *rpc = calls->first, *next = NULL; rpc; rpc = next) {
    next = rpc->next;
    busy |= rpc->method && !rpc->method->public;
    server_rpc_tick(rpc, now_ns);
  }
  return busy;
}

/* What gRPC buffered for a burst of calls goes back to the system after them. */
static void trim_when_idle(server_remote *remote, int64_t now_ns) {
  if (remote->calls.first || remote->called) remote->trim_at_ns = now_ns + IDLE_MS * 1000000LL;
  remote->called = false;
  if (!remote->trim_at_ns || now_ns < remote->trim_at_ns) return;
  remote->trim_at_ns = 0;
  malloc_trim(0);
}

/* gRPC's own shutdown closes a connection as soon as its last answer is written, and the reset that
 * follows can destroy that answer. It also waits many seconds for idle clients. */
static void tick(server_remote *remote, int64_t now_ns) {
  server_rpcs *calls = &remote->calls;
  if (remote->stop_due && !calls->stopping_since_ns) calls->stopping_since_ns = now_ns;
  const bool busy = tick_calls(calls, now_ns);
  trim_when_idle(remote, now_ns);
  if (!calls->stopping_since_ns || remote->closed) return;
  if (!busy && !remote->close_at_ns) remote->close_at_ns = now_ns + LINGER_MS * 1000000LL;
  if (!remote->close_at_ns) return;
  if (now_ns < remote->close_at_ns && rpc_accepted_any_connected()) return;
  remote->closed = remote->shutting_down = true;
  grpc_server_shutdown_and_notify(remote->server, remote->queue, &remote->shutting_down);
  grpc_server_cancel_all_calls(remote->server);
  rpc_accepted_break_all();
}

static void *serve(void *context) {
  server_remote *remote = context;
  accept_next(remote);
  int64_t tick_ns = 0;
  while (!remote->closed || remote->accepting || remote->shutting_down || remote->calls.first) {
    const grpc_event event = grpc_completion_queue_next(remote->queue, rpc_after(TICK_MS), NULL);
    if (event.type == GRPC_OP_COMPLETE) take_event(remote, event);
    const int64_t now_ns = fp8_now_ns();
    if (now_ns < tick_ns) continue;
    tick(remote, now_ns);
    tick_ns = now_ns + TICK_MS * 1000000LL;
  }
  return NULL;
}

/* gRPC buffers a whole message before it checks its size, so only its quota bounds that. */
static grpc_server *make_server(const int64_t *limits) {
  grpc_resource_quota *quota = grpc_resource_quota_create("fp8d");
  grpc_resource_quota_resize(quota, fp8_max(LEAST_QUOTA + 4 * limits[SERVER_LIMIT_MESSAGE],
                                            limits[SERVER_LIMIT_IN_FLIGHT] / 8));
  grpc_arg args[] = {
      RPC_COMMON_ARGS,
      RPC_INT(GRPC_ARG_ENABLE_CHANNELZ, 0),
      {GRPC_ARG_POINTER,
       GRPC_ARG_RESOURCE_QUOTA,
       {.pointer = {quota, grpc_resource_quota_arg_vtable()}}},
      RPC_INT(GRPC_ARG_ALLOW_REUSEPORT, 0),
      RPC_INT(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, limits[SERVER_LIMIT_MESSAGE]),
      RPC_INT(GRPC_ARG_MAX_CONCURRENT_STREAMS, STREAMS_PER_CONNECTION),
      /* A probed window grows without bound, and gRPC fills it for calls that nobody reads. */
      RPC_INT(GRPC_ARG_HTTP2_BDP_PROBE, 0),
      RPC_INT(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, WINDOW_BYTES),
      RPC_INT(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, limits[SERVER_LIMIT_STALL_MS]),
      RPC_INT(GRPC_ARG_MAX_CONNECTION_IDLE_MS, 60000),
      RPC_INT(GRPC_ARG_KEEPALIVE_TIME_MS, 60000),
      RPC_INT(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1),
      RPC_INT(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0)};
  grpc_server *server =
      grpc_server_create(&(grpc_channel_args){sizeof args / sizeof *args, args}, NULL);
  grpc_resource_quota_unref(quota);
  return server;
}

/* Kubernetes' gRPC probes cannot speak TLS. server_access_identify refuses all other calls here. */
static fp8d_status listen_for_probes(server_remote *remote, const char *address,
                                     fp8d_error *error) {
  char bound[PROTO_ADDRESS_BYTES];
  grpc_server_credentials *plain = grpc_insecure_server_credentials_create();
  const fp8d_status status = server_listen(remote->server, address, plain, false, bound, error);
  grpc_server_credentials_release(plain);
  if (status == FP8D_OK) SERVER_LOG(INFO, "listening", "for", "health", "address", bound);
  return status;
}

static fp8d_status open_ports(server_remote *remote, const server_options *options,
                              fp8d_error *error) {
  server_access *access = &remote->calls.access;
  if (options->health && !options->tls_cert)
    return fp8_fail(error, FP8D_INVALID,
                    "--health is for a daemon with TLS; without, --listen answers health checks");
  grpc_server_credentials *credentials = NULL;
  FP8_TRY(server_access_open(access, options, &credentials, error));
  const bool open_to_all = options->insecure || (access->tls && server_access_identifies(access));
  const fp8d_status status = server_listen(remote->server, options->listen, credentials,
                                           !open_to_all, remote->address, error);
  grpc_server_credentials_release(credentials);
  if (status != FP8D_OK || !options->health) return status;
  return listen_for_probes(remote, options->health, error);
}

static void destroy(server_remote *remote) {
  grpc_server_destroy(remote->server);
  grpc_completion_queue_destroy(remote->queue);
  rpc_accepted_close();
  server_access_close(&remote->calls.access);
  free(remote);
  grpc_shutdown_blocking();
}

/* gRPC lets go of its ports only by starting and shutting down. */
static void discard(server_remote *remote) {
  grpc_server_shutdown_and_notify(remote->server, remote->queue, &remote->shutting_down);
  grpc_completion_queue_next(remote->queue, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
  destroy(remote);
}

fp8d_status server_remote_start(server_service *service, server_remote **remote,
                                fp8d_error *error) {
  const server_options *options = server_service_options(service);
  server_remote *self = calloc(1, sizeof *self);
  if (!self) return fp8_fail_memory(error);
  rpc_accepted_open(options->limits[SERVER_LIMIT_CONNECTIONS] + SPARE_CONNECTIONS);
  self->calls.service = service;
  self->calls.stall_ns = options->limits[SERVER_LIMIT_STALL_MS] * 1000000;
  snprintf(self->calls.max_message, sizeof self->calls.max_message, "%" PRId64,
           options->limits[SERVER_LIMIT_MESSAGE]);
  server_remote_health_changed(self);
  /* gRPC allocates its read buffers anew for each message; this keeps their pages warm. */
  mallopt(M_MMAP_THRESHOLD, WARM_HEAP_BYTES / 2);
  mallopt(M_TRIM_THRESHOLD, WARM_HEAP_BYTES);
  rpc_init();
  self->queue = grpc_completion_queue_create_for_next(NULL);
  self->server = make_server(options->limits);
  grpc_server_register_completion_queue(self->server, self->queue, NULL);
  fp8d_status status = open_ports(self, options, error);
  grpc_server_start(self->server);
  if (status == FP8D_OK && pthread_create(&self->thread, NULL, serve, self) != 0)
    status = fp8_fail(error, FP8D_NO_MEMORY, "cannot start the gRPC thread");
  if (status == FP8D_OK)
    *remote = self;
  else
    discard(self);
  return status;
}

const char *server_remote_address(const server_remote *remote) { return remote->address; }

void server_remote_health_changed(server_remote *remote) {
  fp8d_error error;
  remote->calls.serving = server_service_health(remote->calls.service, &error) == FP8D_OK;
}

void server_remote_stop(server_remote *remote) {
  remote->stop_due = true;
  pthread_join(remote->thread, NULL);
  destroy(remote);
}
