/* fp8d: starts the parts in order, serves until a signal or the loss of the GPU, and drains. */
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/address.h"
#include "server/listener.h"
#include "server/log.h"
#include "server/metrics.h"
#include "server/remote.h"
#include "server/signals.h"
#include "server/socket_file.h"
#include "server/supervisor.h"

/* After the GPU is lost, health says so for this long before the daemon stops. */
enum { FAULT_NOTICE_MS = 1000 };
enum { LAST_GRACE_MS = 1000, EXIT_USAGE = 2 };

typedef struct daemon_state {
  server_options options;
  uv_loop_t loop;
  server_signals signals;
  uv_timer_t fault_notice, patience;
  server_socket_file socket;
  server_service *service;
  server_listener listener;
  server_remote *remote;
  server_work remote_stopped;
  server_metrics metrics;
  int interrupts;
  bool stopping, is_overdue, faulted;
} daemon_state;

/* No client holds up a stop: past the stall limit its batches are cancelled, and a little later
 * those that change state are broken off too. */
static void abort_batches(uv_timer_t *timer) {
  const daemon_state *state = timer->loop->data;
  engine_abort(server_service_engine(state->service), true);
}

static void cut_off_clients(uv_timer_t *timer) {
  daemon_state *state = timer->loop->data;
  state->is_overdue = true;
  server_listener_cut_off(&state->listener);
  if (state->remote) server_remote_cut_off(state->remote);
  uv_timer_start(timer, abort_batches, LAST_GRACE_MS, 0);
}

static void on_signal(uv_signal_t *handle, int number) {
  daemon_state *state = handle->loop->data;
  if (number == SIGHUP) {
    if (state->remote && !state->stopping) server_remote_reload(state->remote);
    if (!state->remote) SERVER_LOG(INFO, "reloaded", "what", "nothing, since there is no --listen");
    return;
  }
  if (number == SIGINT && state->interrupts++ && !state->is_overdue &&
      uv_is_active((uv_handle_t *)&state->patience))
    cut_off_clients(&state->patience);
  state->stopping = true;
}

static void end_fault_notice(uv_timer_t *timer) {
  ((daemon_state *)timer->loop->data)->stopping = true;
  uv_stop(timer->loop);
}

static void on_fault(void *context) {
  daemon_state *state = context;
  state->faulted = true;
  if (state->stopping) return;
  uv_timer_start(&state->fault_notice, end_fault_notice, FAULT_NOTICE_MS, 0);
}

static void announce(daemon_state *state, const char *what, const char *scheme, const char *place) {
  char address[PROTO_ADDRESS_BYTES + 16];
  char shown[512];
  snprintf(address, sizeof address, "%s%s", scheme, place);
  server_service_add_address(state->service, address);
  SERVER_LOG(INFO, "listening", "for", what, "address", address);
  printf("%-8s %s\n", what, fp8_escape(shown, sizeof shown, address));
}

static void announce_ready(daemon_state *state) {
  const fp8_backend *gpu = engine_gpu(server_service_engine(state->service));
  announce(state, "local", "unix:", state->socket.address.sun_path);
  if (state->remote) announce(state, "grpc", "", server_remote_address(state->remote));
  if (state->metrics.http) announce(state, "metrics", "http://", state->metrics.address);
  SERVER_LOG(INFO, "ready", "version", FP8D_VERSION, "device", gpu ? gpu->name : "cpu");
  if (gpu)
    printf("fp8d " FP8D_VERSION " is ready on %s (%s)\n", gpu->name, gpu->description);
  else
    printf("fp8d " FP8D_VERSION " is ready on the CPU\n");
  fflush(stdout);
  server_supervisor_notify("READY=1");
}

static void note_remote_stopped(server_work *work) {
  daemon_state *state = work->context;
  server_remote_free(state->remote);
  state->remote = NULL;
}

static void stop_remote(void *context) {
  daemon_state *state = context;
  server_remote_stop(state->remote);
  server_service_post(state->service, &state->remote_stopped);
}

static void drain(daemon_state *state) {
  state->stopping = true;
  uv_timer_start(&state->patience, cut_off_clients,
                 (uint64_t)state->options.limits[SERVER_LIMIT_STALL_MS], 0);
  server_service_drain(state->service);
  server_listener_drain(&state->listener);
  server_socket_file_withdraw(&state->socket);
  if (state->remote) {
    state->remote_stopped = (server_work){.on_loop = note_remote_stopped, .context = state};
    uv_thread_t stopper;
    while (uv_thread_create(&stopper, stop_remote, state) != 0) uv_sleep(100);
    while (state->remote) uv_run(&state->loop, UV_RUN_ONCE);
    uv_thread_join(&stopper);
  }
  server_listener_finish(&state->listener);
  uv_timer_stop(&state->patience);
  engine_abort(server_service_engine(state->service), false);
}

static fp8d_status start_network(daemon_state *state, fp8d_error *error) {
  if (state->options.metrics)
    FP8_TRY(server_metrics_start(&state->metrics, state->service, state->options.metrics, error));
  if (state->options.listen) FP8_TRY(server_remote_start(state->service, &state->remote, error));
  return FP8D_OK;
}

/* No batch runs before or after this. */
static fp8d_status serve(daemon_state *state, fp8d_error *error) {
  FP8_TRY(server_listener_start(&state->listener, state->service, &state->loop, state->socket.fd,
                                error));
  const fp8d_status status = start_network(state, error);
  if (status == FP8D_OK) {
    announce_ready(state);
    while (!state->stopping) uv_run(&state->loop, UV_RUN_ONCE);
    SERVER_LOG(INFO, "draining", "cause", state->faulted ? "device_lost" : "signal");
    server_supervisor_notify("STOPPING=1");
  }
  drain(state);
  server_metrics_stop(&state->metrics);
  return state->faulted ? server_service_health(state->service, error) : status;
}

/* A lost GPU takes the resident tensors with it, and then the last snapshot stands. */
static fp8d_status run_service(daemon_state *state, fp8d_error *error) {
  umask(077);
  server_extension extension;
  server_extension_begin(&extension);
  fp8d_status status =
      server_service_open(&state->options, &state->loop, on_fault, state, &state->service, error);
  server_extension_end(&extension);
  FP8_TRY(status);
  status = serve(state, error);
  server_extension_begin(&extension);
  if (!status) status = server_ledger_save_all(server_service_ledger(state->service), error);
  server_service_close(state->service);
  server_extension_end(&extension);
  return status;
}

static fp8d_status run(daemon_state *state, fp8d_error *error) {
  const int failure = uv_loop_init(&state->loop);
  if (failure) return fp8_fail(error, FP8D_IO, "cannot start a loop: %s", uv_strerror(failure));
  state->loop.data = state;
  uv_timer_init(&state->loop, &state->fault_notice);
  uv_timer_init(&state->loop, &state->patience);
  server_signals_catch(&state->signals, &state->loop, on_signal);
  /* gcc 12's ThreadSanitizer drops a signal that meets a thread's first wait, so that comes early.
   */
  uv_run(&state->loop, UV_RUN_NOWAIT);

  server_options *options = &state->options;
  struct rlimit files;
  if (getrlimit(RLIMIT_NOFILE, &files) == 0)
    FP8_TRY(server_options_fit_descriptors(
        options, files.rlim_cur < INT32_MAX ? (int64_t)files.rlim_cur : INT32_MAX, error));
  FP8_TRY(server_socket_file_open(&state->socket, options->socket, options->socket_group, error));
  const fp8d_status status = run_service(state, error);
  server_socket_file_close(&state->socket);
  return status;
}

static void prepare_process(const server_options *options) {
  signal(SIGPIPE, SIG_IGN);
  signal(SIGXFSZ, SIG_IGN);
  /* Streams that share one of the GPU's queues also share a wait for a client. The default is 8. */
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  struct rlimit files;
  if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  server_log_level level = SERVER_LOG_INFO;
  if (options->log_level) server_log_level_from_name(options->log_level, &level);
  server_log_start(level);
}

int main(int argc, char **argv) {
  static daemon_state state;
  fp8d_error error;
  if (server_options_parse(argc, argv, &state.options, &error) != FP8D_OK) {
    fprintf(stderr, "fp8d: %s; see fp8d --help\n", error.message);
    return EXIT_USAGE;
  }
  if (state.options.help) server_options_print_help(stdout);
  if (state.options.version) puts("fp8d " FP8D_VERSION);
  if (state.options.help || state.options.version) return EXIT_SUCCESS;

  prepare_process(&state.options);
  const fp8d_status status = run(&state, &error);
  if (status == FP8D_OK) SERVER_LOG(INFO, "stopped", "version", FP8D_VERSION);
  server_log_stop();
  if (status == FP8D_OK) return EXIT_SUCCESS;
  fprintf(stderr, "fp8d: %s\n", error.message);
  return status == FP8D_INVALID ? EXIT_USAGE : EXIT_FAILURE;
}
