#include "client/lib/client.h"

#include <stdlib.h>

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

fp8d_client *client_new(client_transport *transport) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  fp8d_client *client = calloc(1, sizeof *client);
  if (!client) return NULL;
  client_queue_init(&client->queue, transport);
  client->forks = forks;
  client->holders = 1;
  return client;
}

void client_let_go(fp8d_client *client) {
  if (--client->holders > 0) return;
  client_queue_destroy(&client->queue);
  free(client);
}
