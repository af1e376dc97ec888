/* fp8d_alloc and its kin: the client remembers each allocation, and the transport makes it. */
#include "client/lib/memory.h"

#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/lib/buffers.h"
#include "client/lib/remote/device_calls.h"

/* From here on, memory comes as huge pages, which first touch and the TLB both favour. */
enum { ALIGNMENT = 64, MAPPED_FROM = 2 << 20 };

typedef struct allocation {
  void *data;
  size_t bytes;
  fp8d_place place;
  client_transport *transport;
} allocation;

static int compare_addresses(const void *a, const void *b) {
  const uintptr_t left = (uintptr_t)((const allocation *)a)->data;
  const uintptr_t right = (uintptr_t)((const allocation *)b)->data;
  return (left > right) - (left < right);
}

static void *alloc_private(size_t bytes) {
  if (bytes < MAPPED_FROM) {
    void *data = aligned_alloc(ALIGNMENT, bytes);
    return data ? memset(data, 0, bytes) : NULL;
  }
  const size_t page = (size_t)getpagesize();
  return client_pages_map((bytes + page - 1) / page * page);
}

static fp8d_status acquire(allocation *wanted, fp8d_error *error) {
  const client_transport_methods *methods = wanted->transport->methods;
  if (wanted->place == FP8D_DEVICE)
    return client_device_alloc(wanted->transport, wanted->bytes, &wanted->data, error);
  if (methods->alloc) return methods->alloc(wanted->transport, wanted->bytes, &wanted->data, error);
  wanted->data = alloc_private(wanted->bytes);
  if (!wanted->data) return fp8_fail_memory(error);
  if (methods->pin && wanted->bytes >= MAPPED_FROM)
    methods->pin(wanted->transport, wanted->data, wanted->bytes);
  return FP8D_OK;
}

static void release(void *node) {
  allocation *made = node;
  const client_transport_methods *methods = made->transport->methods;
  if (made->place == FP8D_DEVICE)
    client_device_free(made->transport, made->data, made->bytes);
  else if (methods->alloc)
    methods->free(made->transport, made->data, made->bytes);
  else if (made->bytes < MAPPED_FROM)
    free(made->data);
  else {
    if (methods->unpin) methods->unpin(made->transport, made->data);
    munmap(made->data, made->bytes);
  }
  free(made);
}

static fp8d_status allocate(fp8d_client *client, fp8d_place place, size_t bytes, void **data,
                            fp8d_error *error) {
  allocation *made = malloc(sizeof *made);
  if (!made) return fp8_fail_memory(error);
  *made = (allocation){NULL, bytes, place, client->queue.transport};
  fp8d_status status = acquire(made, error);
  if (status == FP8D_LIMIT && client_free_idle_buffers(client)) status = acquire(made, error);
  if (status) {
    free(made);
    return status;
  }
  if (!tsearch(made, &client->allocations, compare_addresses)) {
    release(made);
    return fp8_fail_memory(error);
  }
  *data = made->data;
  return FP8D_OK;
}

fp8d_status fp8d_alloc(fp8d_client *client, fp8d_place place, size_t bytes, void **data,
                       fp8d_error *error) {
  fp8d_error unwanted;
  if (!error) error = &unwanted;
  FP8_TRY(client_check(client, error));
  if (!data || (place != FP8D_HOST && place != FP8D_DEVICE))
    return fp8_fail(error, FP8D_INVALID, "fp8d_alloc needs FP8D_HOST or FP8D_DEVICE, and `data`");
  *data = NULL;
  if (bytes > (size_t)FP8_MAX_ELEMENTS) return fp8_fail_memory(error);
  const size_t rounded = bytes ? (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT : ALIGNMENT;
  client_queue_hold(&client->queue);
  const fp8d_status status = allocate(client, place, rounded, data, error);
  client_queue_leave(&client->queue);
  return status;
}

void fp8d_free(fp8d_client *client, void *data) {
  if (!data || client_check(client, NULL) != FP8D_OK) return;
  client_queue_hold(&client->queue);
  const allocation key = {.data = data};
  allocation **found = tfind(&key, &client->allocations, compare_addresses);
  if (found) {
    allocation *made = *found;
    if (made->place == FP8D_DEVICE) client_queue_tidy_later(&client->queue);
    tdelete(&key, &client->allocations, compare_addresses);
    release(made);
  }
  client_queue_leave(&client->queue);
}

void client_free_allocations(fp8d_client *client) { tdestroy(client->allocations, release); }

fp8d_status fp8d_register(fp8d_client *client, void *device_data, fp8d_error *error) {
  fp8d_error unwanted;
  if (!error) error = &unwanted;
  FP8_TRY(client_check(client, error));
  if (!client->queue.transport->methods->hold_device) return FP8D_OK;
  client_queue_hold(&client->queue);
  const fp8d_status status = client_device_register(client->queue.transport, device_data, error);
  client_queue_leave(&client->queue);
  return status;
}

void fp8d_unregister(fp8d_client *client, void *device_data) {
  if (client_check(client, NULL) != FP8D_OK || !client->queue.transport->methods->release_device)
    return;
  client_queue_hold(&client->queue);
  client->queue.transport->methods->release_device(client->queue.transport, device_data);
  client_queue_leave(&client->queue);
}
