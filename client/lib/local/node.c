/* The address "local": this user's default daemon, or else a node's daemons, one for each GPU.
 *
 * A call with device tensors goes to the daemon of their GPU. All of a client's resident state lies
 * in one daemon, its *home*, which its first call with state decides. Other calls go to the home
 * too, or until there is one to the first daemon. Daemons are connected as they are needed. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/lib/local/transport.h"
#include "client/lib/remote/device_calls.h"
#include "client/lib/remote/remote.h"
#include "proto/address.h"

enum { MAX_DAEMONS = 64, FOLDER_BYTES = sizeof((struct sockaddr_un){0}.sun_path) };

typedef struct node {
  client_transport transport;
  fp8d_connect_options options; /* only the timeout */
  char folder[FOLDER_BYTES];
  client_transport *daemons[MAX_DAEMONS];
  size_t count;
  client_transport *active; /* that has the calls in flight */
  client_transport *home;   /* or NULL */
  client_transport *latest; /* of the last call with device tensors, or NULL */
} node;

/* The caller frees `found` either way. */
static bool list_sockets(const char *folder, glob_t *found) {
  char pattern[2 * FOLDER_BYTES + 16];
  char *end = pattern;
  for (const char *c = folder; *c; *end++ = *c++)
    if (strchr("*?[\\", *c)) *end++ = '\\';
  snprintf(end, 16, "/fp8d@*.sock");
  *found = (glob_t){0};
  return glob(pattern, 0, NULL, found) == 0;
}

static bool is_connected_to(const node *self, const char *path) {
  for (size_t i = 0; i < self->count; i++)
    if (strcmp(client_local_path(self->daemons[i]), path) == 0) return true;
  return false;
}

/* Connects to one more daemon. If none is left that answers, the error is the last one's. */
static fp8d_status connect_next(node *self, fp8d_error *error) {
  glob_t sockets;
  list_sockets(self->folder, &sockets);
  fp8d_status status = fp8_fail(error, FP8D_UNAVAILABLE, "no fp8d is running in %s", self->folder);
  for (size_t i = 0; status && i < sockets.gl_pathc && self->count < MAX_DAEMONS; i++) {
    if (is_connected_to(self, sockets.gl_pathv[i])) continue;
    status =
        client_local_open(sockets.gl_pathv[i], &self->options, &self->daemons[self->count], error);
  }
  self->count += status == FP8D_OK;
  globfree(&sockets);
  return status;
}

/* NULL if no daemon serves that GPU, or it is -1. */
static client_transport *daemon_of(node *self, int ordinal) {
  fp8d_error ignored;
  for (size_t i = 0; ordinal >= 0 && (i < self->count || !connect_next(self, &ignored)); i++)
    if (client_local_ordinal(self->daemons[i]) == ordinal) return self->daemons[i];
  return NULL;
}

static client_transport *usual_daemon(const node *self) {
  return self->home ? self->home : self->daemons[0];
}

static client_transport *daemon_or_usual(node *self, int ordinal) {
  client_transport *daemon = daemon_of(self, ordinal);
  return daemon ? daemon : usual_daemon(self);
}

static bool needs_home(const client_call *call) {
  for (size_t i = 0; call->summary.uses_state && i < call->count; i++)
    if (call->ops[i].kind != FP8D_OP_STATUS) return true;
  return false;
}

/* For a first call with state that has no tensor on a daemon's GPU. */
static fp8d_status guess_home(node *self, fp8d_error *error) {
  self->home = self->latest ? self->latest : daemon_of(self, cuda_device_in_use());
  if (self->home) return FP8D_OK;
  glob_t sockets;
  list_sockets(self->folder, &sockets);
  if (self->count == 1 && sockets.gl_pathc <= 1) self->home = self->daemons[0];
  globfree(&sockets);
  if (self->home) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID,
                  "each GPU's daemon has resident state of its own: set this thread's CUDA device "
                  "first, or name a daemon, as in unix:%s",
                  client_local_path(self->daemons[0]));
}

static fp8d_status choose(client_transport *transport, const client_call *call, int ordinal,
                          client_transport **chosen, fp8d_error *error) {
  node *self = (node *)transport;
  client_transport *nearest = daemon_of(self, ordinal);
  if (needs_home(call)) {
    if (!self->home) self->home = nearest;
    if (!self->home) FP8_TRY(guess_home(self, error));
    if (nearest && nearest != self->home)
      return fp8_fail(error, FP8D_INVALID,
                      "the tensors are on cuda:%d, but this client's resident state is in the "
                      "daemon at unix:%s: use a client for each GPU that has state",
                      ordinal, client_local_path(self->home));
  }
  if (nearest) self->latest = nearest;
  *chosen = nearest ? nearest : usual_daemon(self);
  return FP8D_OK;
}

static bool start(client_transport *transport, client_call *call, bool may_wait) {
  node *self = (node *)transport;
  if (!self->home && needs_home(call) && !may_wait) return false;
  client_transport *daemon;
  call->is_done = choose(transport, call, -1, &daemon, &call->error) != FP8D_OK;
  if (call->is_done) return true;
  /* Calls take effect in order, and two daemons know nothing of each other. */
  if (daemon != self->active && !client_remote_is_idle((client_remote *)self->active)) return false;
  self->active = daemon;
  return daemon->methods->start(daemon, call, may_wait);
}

static void advance(client_transport *transport, int64_t wait_ms) {
  client_transport *active = ((node *)transport)->active;
  active->methods->advance(active, wait_ms);
}

static void stop(client_transport *transport, client_call *call, fp8d_status why) {
  client_transport *active = ((node *)transport)->active;
  active->methods->stop(active, call, why);
}

static fp8d_status alloc(client_transport *transport, size_t bytes, void **data,
                         fp8d_error *error) {
  client_transport *daemon = usual_daemon((node *)transport);
  return daemon->methods->alloc(daemon, bytes, data, error);
}

/* The first daemon if none has it. */
static client_transport *owner_of(client_transport *transport, const void *data, fp8d_place place) {
  const node *self = (node *)transport;
  size_t index = self->count - 1;
  while (index && !client_local_has_memory(self->daemons[index], data, place)) index--;
  return self->daemons[index];
}

static void free_host(client_transport *transport, void *data, size_t bytes) {
  client_transport *daemon = owner_of(transport, data, FP8D_HOST);
  daemon->methods->free(daemon, data, bytes);
}

static bool is_idle(client_transport *transport) {
  client_transport *active = ((node *)transport)->active;
  return active->methods->is_idle(active);
}

static fp8d_status share(client_transport *transport, client_pages *pages, const client_call *call,
                         fp8d_error *error) {
  client_transport *daemon = usual_daemon((node *)transport);
  return daemon->methods->share(daemon, pages, call, error);
}

static void unshare_pages(client_transport *transport, const client_pages *pages) {
  client_transport *daemon = owner_of(transport, pages->data, FP8D_HOST);
  daemon->methods->unshare(daemon, pages);
}

static fp8d_status alloc_shared(client_transport *transport, size_t bytes, void **data,
                                fp8d_error *error) {
  node *self = (node *)transport;
  const int ordinal = cuda_device_in_use();
  client_transport *daemon = daemon_or_usual(self, ordinal < 0 && !self->home ? 0 : ordinal);
  return daemon->methods->alloc_shared(daemon, bytes, data, error);
}

static void free_shared(client_transport *transport, void *data, size_t bytes) {
  client_transport *daemon = owner_of(transport, data, FP8D_DEVICE);
  daemon->methods->free_shared(daemon, data, bytes);
}

static fp8d_status hold_device(client_transport *transport, client_device_hold *hold,
                               client_call *call, fp8d_error *error) {
  client_transport *daemon = daemon_or_usual((node *)transport, hold->allocation.ordinal);
  return daemon->methods->hold_device(daemon, hold, call, error);
}

static void release_device(client_transport *transport, const void *data) {
  client_transport *daemon = owner_of(transport, data, FP8D_DEVICE);
  daemon->methods->release_device(daemon, data);
}

static bool tidy(client_transport *transport, int64_t now_ns) {
  const node *self = (node *)transport;
  bool keeps_some = false;
  for (size_t i = 0; i < self->count; i++)
    keeps_some |= self->daemons[i]->methods->tidy(self->daemons[i], now_ns);
  return keeps_some;
}

static void close_node(client_transport *transport) {
  node *self = (node *)transport;
  for (size_t i = 0; i < self->count; i++) self->daemons[i]->methods->close(self->daemons[i]);
  free(self);
}

static const client_transport_methods methods = {.start = start,
                                                 .advance = advance,
                                                 .stop = stop,
                                                 .forget = client_remote_forget,
                                                 .alloc = alloc,
                                                 .free = free_host,
                                                 .is_idle = is_idle,
                                                 .share = share,
                                                 .unshare = unshare_pages,
                                                 .choose = choose,
                                                 .alloc_shared = alloc_shared,
                                                 .free_shared = free_shared,
                                                 .hold_device = hold_device,
                                                 .release_device = release_device,
                                                 .tidy = tidy,
                                                 .close = close_node};

/* Whoever can write to the folder is trusted, so that must be its owner alone. */
static fp8d_status open_node(const char *folder, const fp8d_connect_options *options,
                             client_transport **transport, fp8d_error *error) {
  struct stat info;
  if (stat(folder, &info) != 0 || info.st_mode & (S_IWGRP | S_IWOTH))
    return fp8_fail(error, FP8D_DENIED,
                    "others than its owner can put sockets into %s: change its mode, or use "
                    "unix:PATH",
                    folder);
  node *self = calloc(1, sizeof *self);
  if (!self) return fp8_fail_memory(error);
  self->transport.methods = &methods;
  self->options.timeout_ms = options->timeout_ms;
  snprintf(self->folder, sizeof self->folder, "%s", folder);
  const fp8d_status status = connect_next(self, error);
  self->active = self->daemons[0];
  if (status)
    free(self);
  else
    *transport = &self->transport;
  return status;
}

fp8d_status client_node_open(const fp8d_connect_options *options, client_transport **transport,
                             fp8d_error *error) {
  const char *folder = secure_getenv("FP8D_SOCKET_DIR");
  if (!folder || !*folder) folder = "/run/fp8d";
  if (strlen(folder) >= FOLDER_BYTES)
    return fp8_fail(error, FP8D_INVALID, "FP8D_SOCKET_DIR is too long for a socket's path");
  struct sockaddr_un own;
  FP8_TRY(proto_socket_address(NULL, &own, error));
  glob_t sockets = {0};
  const bool is_node = access(own.sun_path, F_OK) != 0 && list_sockets(folder, &sockets);
  globfree(&sockets);
  return is_node ? open_node(folder, options, transport, error)
                 : client_local_open(NULL, options, transport, error);
}
