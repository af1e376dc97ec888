/* Connecting and closing, and the line in which a client's calls wait. */
#include "client/lib/client.h"

#include <stdlib.h>

enum { DEFAULT_CONNECT_MS = 5000 };

static unsigned forks;
static void count_fork(void) { forks++; }
static void watch_forks(void) { pthread_atfork(NULL, NULL, count_fork); }

fp8d_status client_check(const fp8d_client *client, fp8d_error *error) {
  if (!client) return fp8_fail(error, FP8D_INVALID, "the client is NULL");
  if (client->forks == forks) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID,
                  "this client belongs to the process before fork: connect again in the child");
}

fp8d_status client_adopt_struct(void *to, size_t size, const void *from, const char *name,
                                fp8d_error *error) {
  memset(to, 0, size);
  if (!from) return FP8D_OK;
  uint32_t given;
  memcpy(&given, from, sizeof given);
  if (given < 8 || given > 65536)
    return fp8_fail(error, FP8D_INVALID, "set the size field to sizeof(%s)", name);
  for (size_t i = size; i < given; i++)
    if (((const char *)from)[i])
      return fp8_fail(error, FP8D_UNSUPPORTED, "the %s uses fields that are newer than libfp8d %s",
                      name, FP8D_VERSION);
  memcpy(to, from, given < size ? given : size);
  return FP8D_OK;
}

static const char *or_environment(const char *value, const char *variable) {
  if (!value) value = getenv(variable);
  return value && *value ? value : NULL;
}

static fp8d_status choose_default(fp8d_dtype *dtype, const char *variable, fp8d_dtype fallback,
                                  bool (*fits)(fp8d_dtype), const char *choices,
                                  fp8d_error *error) {
  const char *name = *dtype ? fp8d_dtype_name(*dtype) : or_environment(NULL, variable);
  *dtype = name ? fp8d_dtype_from_name(name) : fallback;
  if (fits(*dtype)) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID, "%s cannot be '%s': use %s", variable, name, choices);
}

static fp8d_status apply_defaults(fp8d_connect_options *options, fp8d_error *error) {
  if (options->threads < 0) return fp8_fail(error, FP8D_INVALID, "the thread count is negative");
  if (options->timeout_ms <= 0) options->timeout_ms = DEFAULT_CONNECT_MS;
  options->timeout_ms = fp8_min(options->timeout_ms, INT32_MAX);
  options->tls_ca = or_environment(options->tls_ca, "FP8D_TLS_CA");
  options->tls_cert = or_environment(options->tls_cert, "FP8D_TLS_CERT");
  options->tls_key = or_environment(options->tls_key, "FP8D_TLS_KEY");
  options->token = or_environment(options->token, "FP8D_TOKEN");
  FP8_TRY(choose_default(&options->default_dtype, "FP8D_DEFAULT_DTYPE", FP8D_F32, fp8_is_float,
                         "f32, f16 or bf16", error));
  return choose_default(&options->default_format, "FP8D_DEFAULT_FORMAT", FP8D_E4M3FN, fp8_is_fp8,
                        "e4m3fn, e5m2, e4m3fnuz or e5m2fnuz", error);
}

static fp8d_status open_transport(const char *address, const fp8d_connect_options *options,
                                  client_transport **transport, fp8d_error *error) {
  if (!address || strcmp(address, "embedded") == 0)
    return client_embedded_open(options, transport, error);
  if (strcmp(address, "local") == 0) return client_local_open(NULL, options, transport, error);
  if (strncmp(address, "unix:", 5) == 0 && address[5])
    return client_local_open(address + 5, options, transport, error);
  const char *port = strrchr(address, ':');
  if (port && port != address && port[1] && !port[1 + strspn(port + 1, "0123456789")])
    return client_grpc_open(address, options, transport, error);
  return fp8_fail(error, FP8D_INVALID,
                  "'%s' is no address: use embedded, local, unix:PATH or HOST:PORT", address);
}

fp8d_status fp8d_connect(const char *address, const fp8d_connect_options *options,
                         fp8d_client **client, fp8d_error *error) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  fp8d_error unwanted;
  if (!error) error = &unwanted;
  if (!client) return fp8_fail(error, FP8D_INVALID, "there is no place for the client");
  *client = NULL;
  fp8d_connect_options whole;
  FP8_TRY(client_adopt_struct(&whole, sizeof whole, options, "fp8d_connect_options", error));
  FP8_TRY(apply_defaults(&whole, error));

  client_transport *transport;
  FP8_TRY(open_transport(or_environment(address, "FP8D_SERVER"), &whole, &transport, error));
  fp8d_client *opened = calloc(1, sizeof *opened);
  if (!opened) {
    transport->methods->close(transport);
    return fp8_fail_memory(error);
  }
  opened->transport = transport;
  opened->default_dtype = whole.default_dtype;
  opened->default_format = whole.default_format;
  opened->forks = forks;
  pthread_mutex_init(&opened->lock, NULL);
  engine_condition_init(&opened->moved);
  *client = opened;
  return FP8D_OK;
}

void fp8d_close(fp8d_client *client) {
  /* After a fork, the threads are gone and the link is the parent's. */
  if (client_check(client, NULL) != FP8D_OK) return;
  pthread_mutex_lock(&client->lock);
  client->closing = true;
  pthread_cond_broadcast(&client->moved);
  pthread_mutex_unlock(&client->lock);
  if (client->has_worker) pthread_join(client->worker, NULL);
  client_free_allocations(client);
  client->transport->methods->close(client->transport);
  client_device_staging_free(&client->staging);
  fp8_arena_free(&client->arena);
  pthread_cond_destroy(&client->moved);
  pthread_mutex_destroy(&client->lock);
  free(client);
}

fp8d_dtype fp8d_default_dtype(const fp8d_client *client) { return client->default_dtype; }
fp8d_dtype fp8d_default_format(const fp8d_client *client) { return client->default_format; }

void client_line_join(fp8d_client *client, client_waiter *waiter) {
  waiter->next = NULL;
  *(client->line ? &client->last->next : &client->line) = waiter;
  client->last = waiter;
}

void client_line_leave(fp8d_client *client, const client_waiter *waiter) {
  client_waiter *before = NULL;
  for (client_waiter *other = client->line; other != waiter; other = other->next) before = other;
  *(before ? &before->next : &client->line) = waiter->next;
  if (client->last == waiter) client->last = before;
  if (client->line || client->closing) pthread_cond_broadcast(&client->moved);
}

fp8d_status client_turn_take(fp8d_client *client, client_waiter *waiter, const client_call *call,
                             fp8d_error *error) {
  fp8d_status status = FP8D_OK;
  waiter->request = NULL;
  pthread_mutex_lock(&client->lock);
  client_line_join(client, waiter);
  while (!status && client->line != waiter) {
    const struct timespec until = fp8_timespec(fp8_now_ns() + CLIENT_CHECK_INTERVAL_MS * 1000000LL);
    pthread_cond_timedwait(&client->moved, &client->lock, &until);
    pthread_mutex_unlock(&client->lock);
    if (call) status = client_call_check(call, error);
    pthread_mutex_lock(&client->lock);
  }
  if (status) client_line_leave(client, waiter);
  pthread_mutex_unlock(&client->lock);
  return status;
}

void client_turn_end(fp8d_client *client, client_waiter *waiter) {
  pthread_mutex_lock(&client->lock);
  client_line_leave(client, waiter);
  pthread_mutex_unlock(&client->lock);
}
