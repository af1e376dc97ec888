#include "client/lib/local/device_regions.h"

#include <stdlib.h>

#include "client/lib/local/memory.h"

/* Opening takes milliseconds. A call's deadline does not cut it short: the caller could then free
 * memory that the daemon is about to open. */
#define OPENING_NS 60000000000LL

typedef struct client_device_region {
  cuda_allocation allocation;
  uint32_t number; /* the daemon's; 0 if it does not have the region */
  size_t holds;
} region;

/* The index of the first region that ends after `data`, or the count. */
static size_t index_at(const client_device_regions *regions, const void *data) {
  size_t first = 0;
  for (size_t count = regions->count; count > 0; count /= 2) {
    const cuda_allocation *middle = &regions->items[first + count / 2].allocation;
    if ((uintptr_t)middle->base + middle->bytes > (uintptr_t)data) continue;
    first += count / 2 + 1;
    count--;
  }
  return first;
}

static region *region_at(const client_device_regions *regions, const void *data) {
  const size_t index = index_at(regions, data);
  if (index == regions->count) return NULL;
  region *found = &regions->items[index];
  return (uintptr_t)found->allocation.base <= (uintptr_t)data ? found : NULL;
}

int client_device_regions_ordinal(client_device_regions *regions) {
  const client_local_link *link = regions->link;
  if (!regions->knows_ordinal &&
      (!link->has_gpu || cuda_find_device(link->gpu_uuid, &regions->ordinal, NULL) != FP8D_OK))
    regions->ordinal = -1;
  regions->knows_ordinal = true;
  return regions->ordinal;
}

/* Fails only if the link does. */
static fp8d_status offer(client_device_regions *regions, region *offered, fp8d_error *error) {
  uint8_t handle[CUDA_HANDLE_BYTES];
  offered->number = 0;
  if (offered->allocation.ordinal != client_device_regions_ordinal(regions) ||
      cuda_export(&offered->allocation, handle, NULL) != FP8D_OK)
    return FP8D_OK;
  Fp8d__V1__AddDeviceRegion addition = FP8D__V1__ADD_DEVICE_REGION__INIT;
  addition.handle = (ProtobufCBinaryData){sizeof handle, handle};
  Fp8d__V1__Request request = FP8D__V1__REQUEST__INIT;
  request.body_case = FP8D__V1__REQUEST__BODY_ADD_DEVICE_REGION;
  request.add_device_region = &addition;
  const client_call patient = {.deadline_ns = fp8_now_ns() + OPENING_NS};
  const Fp8d__V1__Result *result;
  const fp8d_status status =
      client_local_link_ask(regions->link, &request, -1, &patient, &result, error);
  if (status == FP8D_OK) offered->number = result->region;
  return regions->link->fd < 0 ? status : FP8D_OK;
}

static fp8d_status add(client_device_regions *regions, const cuda_allocation *allocation,
                       fp8d_error *error) {
  if (regions->count == regions->capacity) {
    region *items = reallocarray(regions->items, 2 * regions->capacity + 8, sizeof *items);
    if (!items) return fp8_fail_memory(error);
    regions->items = items;
    regions->capacity = 2 * regions->capacity + 8;
  }
  region added = {*allocation};
  FP8_TRY(offer(regions, &added, error));
  const size_t index = index_at(regions, allocation->base);
  region *place = &regions->items[index];
  memmove(place + 1, place, (regions->count++ - index) * sizeof *place);
  *place = added;
  return FP8D_OK;
}

fp8d_status client_device_regions_hold(client_device_regions *regions, client_device_hold *hold,
                                       fp8d_error *error) {
  if (!region_at(regions, hold->allocation.base)) FP8_TRY(add(regions, &hold->allocation, error));
  region *held = &regions->items[index_at(regions, hold->allocation.base)];
  if (held->allocation.base != hold->allocation.base ||
      held->allocation.bytes != hold->allocation.bytes)
    return fp8_fail(error, FP8D_INVALID, "the memory at %p was freed before fp8d_unregister",
                    (void *)held->allocation.base);
  held->holds++;
  hold->shared = held->number != 0;
  return FP8D_OK;
}

void client_device_regions_release(client_device_regions *regions, const void *data) {
  region *held = region_at(regions, data);
  if (!held || --held->holds > 0) return;
  if (held->number) client_local_unshare(regions->link, held->number);
  memmove(held, held + 1, (--regions->count - (size_t)(held - regions->items)) * sizeof *held);
}

fp8d_status client_device_regions_reshare(client_device_regions *regions, fp8d_error *error) {
  regions->knows_ordinal = false;
  for (size_t i = 0; i < regions->count; i++) FP8_TRY(offer(regions, &regions->items[i], error));
  return FP8D_OK;
}

uint32_t client_device_regions_find(const client_device_regions *regions, const fp8d_tensor *tensor,
                                    uint64_t *offset) {
  const region *found = region_at(regions, tensor->data);
  if (!found) return 0;
  *offset = (uintptr_t)tensor->data - (uintptr_t)found->allocation.base;
  return found->number;
}

void client_device_regions_close(client_device_regions *regions) {
  for (size_t i = 0; i < regions->count; i++)
    if (regions->items[i].number) client_local_unshare(regions->link, regions->items[i].number);
  free(regions->items);
}
