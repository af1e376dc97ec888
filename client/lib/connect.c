/* Connecting and closing. */
#include <stdlib.h>

#include "client/lib/buffers.h"
#include "client/lib/memory.h"
#include "client/lib/plan.h"

enum { DEFAULT_CONNECT_MS = 5000 };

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
  if (!options->allocator.alloc != !options->allocator.free)
    return fp8_fail(error, FP8D_INVALID, "an allocator needs both alloc and free");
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
  if (strcmp(address, "local") == 0) return client_node_open(options, transport, error);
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
  fp8d_error unwanted;
  if (!error) error = &unwanted;
  if (!client) return fp8_fail(error, FP8D_INVALID, "there is no place for the client");
  *client = NULL;
  fp8d_connect_options whole;
  FP8_TRY(client_adopt_struct(&whole, sizeof whole, options, "fp8d_connect_options", error));
  FP8_TRY(apply_defaults(&whole, error));

  client_transport *transport;
  FP8_TRY(open_transport(or_environment(address, "FP8D_SERVER"), &whole, &transport, error));
  fp8d_client *opened = client_new(transport);
  if (!opened) {
    transport->methods->close(transport);
    return fp8_fail_memory(error);
  }
  opened->default_dtype = whole.default_dtype;
  opened->default_format = whole.default_format;
  *client = opened;
  return FP8D_OK;
}

void fp8d_close(fp8d_client *client) {
  /* After a fork, the threads are gone and the link is the parent's. */
  if (client_check(client, NULL) != FP8D_OK) return;
  client_queue *queue = &client->queue;
  client_close_buffers(client); /* first, so that no release calls on the helper again */
  client_queue_drain(queue);
  client_free_plans(client);
  client_free_allocations(client);
  queue->transport->methods->close(queue->transport);
  client_device_staging_free(&queue->staging);
  fp8_arena_free(&client->arena);
  client_let_go(client);
}

fp8d_dtype fp8d_default_dtype(const fp8d_client *client) { return client->default_dtype; }
fp8d_dtype fp8d_default_format(const fp8d_client *client) { return client->default_format; }
