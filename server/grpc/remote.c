/* The gRPC server: its settings, its ports, and its start and stop. */
#include "server/remote.h"

#include <inttypes.h>
#include <malloc.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/clock.h"
#include "server/grpc/accept.h"
#include "server/grpc/listen.h"
#include "server/grpc/worker.h"
#include "server/log.h"

enum {
  MOST_BY_DEFAULT = 16,
  POLL_US = 5000,
  LINGER_MS = 500,
  STREAMS_PER_CONNECTION = 128,
  WINDOW_BYTES = 2 << 20,
  WARM_HEAP_BYTES = 8 << 20,
  LEAST_QUOTA = 256 << 20
};

struct server_remote {
  grpc_server *server;
  server_access access;
  char address[PROTO_ADDRESS_BYTES];
  _Atomic server_phase phase;
  atomic_size_t lingering;
  int worker_count, started;
  server_worker workers[];
};

/* gRPC buffers a whole message before it checks its size, so only its quota bounds that. */
static grpc_server *make_server(const int64_t *limits) {
  grpc_resource_quota *quota = grpc_resource_quota_create("fp8d");
  const int64_t message = limits[SERVER_LIMIT_MESSAGE];
  const int64_t wanted = fp8_max(LEAST_QUOTA + 4 * message, limits[SERVER_LIMIT_IN_FLIGHT] / 8);
  const int64_t affordable = fp8_max(limits[SERVER_LIMIT_MEMORY] / 16, 2 * message + (16 << 20));
  grpc_resource_quota_resize(quota, (size_t)fp8_min(wanted, affordable));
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
  FP8_TRY(server_listen(remote->server, address, NULL, false, bound, error));
  SERVER_LOG(INFO, "listening", "for", "health", "address", bound);
  return FP8D_OK;
}

static fp8d_status open_ports(server_remote *remote, const server_options *options,
                              fp8d_error *error) {
  server_access *access = &remote->access;
  if (options->health && !options->tls_cert)
    return fp8_fail(error, FP8D_INVALID,
                    "--health is for a daemon with TLS; without, --listen answers health checks");
  FP8_TRY(server_access_open(access, options, error));
  server_tls *tls = options->tls_cert ? &access->tls : NULL;
  const bool open_to_all = options->insecure || (tls && server_access_identifies(access));
  FP8_TRY(
      server_listen(remote->server, options->listen, tls, !open_to_all, remote->address, error));
  return options->health ? listen_for_probes(remote, options->health, error) : FP8D_OK;
}

/* The kernels need the other cores. A second thread slows a lone client by a quarter, since the one
 * that polls then has to wake the other. */
static int count_workers(const server_options *options) {
  cpu_set_t cores;
  const int count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
  return options->grpc_threads ? options->grpc_threads
                               : (int)fp8_min(fp8_max(count / 2, 1), MOST_BY_DEFAULT);
}

static void add_worker(server_remote *remote, server_service *service) {
  const int64_t *limits = server_service_options(service)->limits;
  server_worker *worker = &remote->workers[remote->worker_count++];
  worker->server = remote->server;
  worker->queue = grpc_completion_queue_create_for_next(NULL);
  worker->phase = &remote->phase;
  worker->is_first = worker == remote->workers;
  worker->calls = (server_rpcs){service, &remote->access, .lingering = &remote->lingering,
                                .stall_ns = limits[SERVER_LIMIT_STALL_MS] * 1000000};
  snprintf(worker->calls.max_message, sizeof worker->calls.max_message, "%" PRId64,
           limits[SERVER_LIMIT_MESSAGE]);
  grpc_server_register_completion_queue(remote->server, worker->queue, NULL);
}

/* gRPC lets go of its ports only by starting and shutting down. */
static void shut_down(server_remote *remote) {
  server_worker *first = remote->workers;
  for (int i = 0; i < remote->worker_count; i++) remote->workers[i].is_shutting = true;
  grpc_server_shutdown_and_notify(remote->server, first->queue, &first->is_shutting);
  grpc_server_cancel_all_calls(remote->server);
  server_peers_break_all();
  if (!remote->started)
    grpc_completion_queue_next(first->queue, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
  for (int i = 0; i < remote->started; i++) pthread_join(remote->workers[i].thread, NULL);
}

void server_remote_free(server_remote *remote) {
  grpc_server_destroy(remote->server);
  for (int i = 0; i < remote->worker_count; i++)
    grpc_completion_queue_destroy(remote->workers[i].queue);
  grpc_shutdown_blocking();
  server_accept_close();
  server_peers_close();
  server_access_close(&remote->access);
  free(remote);
}

fp8d_status server_remote_start(server_service *service, server_remote **remote,
                                fp8d_error *error) {
  const server_options *options = server_service_options(service);
  const int workers = count_workers(options);
  server_remote *self = calloc(1, sizeof *self + (size_t)workers * sizeof *self->workers);
  if (!self) return fp8_fail_memory(error);
  server_peers_open(options);
  /* gRPC allocates its read buffers anew for each message; this keeps their pages warm. */
  mallopt(M_MMAP_THRESHOLD, WARM_HEAP_BYTES / 2);
  mallopt(M_TRIM_THRESHOLD, WARM_HEAP_BYTES);
  /* malloc_trim leaves that much in each arena but the first, and glibc gives each thread one. */
  mallopt(M_ARENA_MAX, workers);
  rpc_init();
  self->server = make_server(options->limits);
  for (int i = 0; i < workers; i++) add_worker(self, service);
  fp8d_status status = open_ports(self, options, error);
  grpc_server_start(self->server);
  while (status == FP8D_OK && self->started < self->worker_count) {
    server_worker *worker = &self->workers[self->started];
    if (pthread_create(&worker->thread, NULL, server_worker_run, worker) == 0)
      self->started++;
    else
      status = fp8_fail(error, FP8D_NO_MEMORY, "cannot start a gRPC thread");
  }
  if (status == FP8D_OK) {
    *remote = self;
    return FP8D_OK;
  }
  shut_down(self);
  server_remote_free(self);
  return status;
}

const char *server_remote_address(const server_remote *remote) { return remote->address; }

void server_remote_reload(server_remote *remote) { server_access_reload(&remote->access); }

void server_remote_cut_off(server_remote *remote) { remote->phase = SERVER_OVERDUE; }

/* gRPC's own shutdown closes a connection as soon as its last answer is written, and the reset that
 * follows can destroy that answer. It also waits many seconds for idle clients. */
void server_remote_stop(server_remote *remote) {
  server_phase serving = SERVER_SERVING;
  atomic_compare_exchange_strong(&remote->phase, &serving, SERVER_DRAINING_CALLS);
  for (int i = 0; i < remote->worker_count; i++)
    while (!remote->workers[i].is_drained) usleep(POLL_US);
  const int64_t close_at_ns = fp8_now_ns() + LINGER_MS * 1000000LL;
  while (fp8_now_ns() < close_at_ns && server_peers_any_connected()) usleep(POLL_US);
  shut_down(remote);
}
