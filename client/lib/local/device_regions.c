#include "client/lib/local/device_regions.h"

#include <stdlib.h>

/* Opening takes milliseconds. A call's deadline does not cut it short: the caller could then free
 * memory that the daemon is about to open. */
#define OPENING_NS 60000000000LL

typedef struct client_device_region {
  cuda_allocation allocation;
  uint32_t number;         /* the daemon's; 0 if it does not have the region */
  Fp8d__V1__Detour detour; /* and then why */
  size_t holds;            /* with none, it lingers */
  uint64_t last_call;      /* the id of the last one that had it linger */
  int64_t used_ns;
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
      (!link->has_gpu ||
       cuda_find_device(link->gpu_uuid, &regions->ordinal, &regions->gpu_bytes, NULL) != FP8D_OK))
    regions->ordinal = -1;
  regions->knows_ordinal = true;
  return regions->ordinal;
}

static Fp8d__V1__Detour export_region(client_device_regions *regions, const region *offered,
                                      uint8_t handle[CUDA_HANDLE_BYTES]) {
  if (!regions->link->has_gpu) return FP8D__V1__DETOUR__DETOUR_NO_GPU;
  if (offered->allocation.ordinal != client_device_regions_ordinal(regions))
    return FP8D__V1__DETOUR__DETOUR_OTHER_GPU;
  return cuda_export(&offered->allocation, handle, NULL) == FP8D_OK
             ? FP8D__V1__DETOUR__DETOUR_NONE
             : FP8D__V1__DETOUR__DETOUR_IPC_REFUSED;
}

/* Fails only if the link does. */
static fp8d_status offer(client_device_regions *regions, region *offered, fp8d_error *error) {
  uint8_t handle[CUDA_HANDLE_BYTES];
  offered->number = 0;
  offered->detour = export_region(regions, offered, handle);
  if (offered->detour) return FP8D_OK;
  Fp8d__V1__AddDeviceRegion addition = FP8D__V1__ADD_DEVICE_REGION__INIT;
  addition.handle = (ProtobufCBinaryData){sizeof handle, handle};
  Fp8d__V1__Request request = FP8D__V1__REQUEST__INIT;
  request.body_case = FP8D__V1__REQUEST__BODY_ADD_DEVICE_REGION;
  request.add_device_region = &addition;
  const client_call patient = {.deadline_ns = fp8_now_ns() + OPENING_NS};
  const Fp8d__V1__Result *result;
  const fp8d_status status =
      client_local_link_ask(regions->link, &request, -1, &patient, &result, error);
  if (status == FP8D_OK)
    offered->number = result->region;
  else if (status == FP8D_LIMIT || status == FP8D_NO_MEMORY)
    offered->detour = FP8D__V1__DETOUR__DETOUR_LIMIT;
  else
    offered->detour = FP8D__V1__DETOUR__DETOUR_IPC_REFUSED;
  return regions->link->fd < 0 ? status : FP8D_OK;
}

static void forget(client_device_regions *regions, region *gone) {
  memmove(gone, gone + 1, (--regions->count - (size_t)(gone - regions->items)) * sizeof *gone);
}

/* The daemon would wait for the kernels as well, but for longer than its answer is awaited. */
static fp8d_status drop(client_device_regions *regions, region *dropped, const client_call *call,
                        fp8d_error *error) {
  if (dropped->number) {
    FP8_TRY(client_ordering_settle(regions->ordering, call, error));
    client_local_unshare(regions->link, dropped->number);
    client_kept_lose_on_device(regions->plans);
  }
  forget(regions, dropped);
  return FP8D_OK;
}

/* For a caller that has no way to fail. A link that was lost has no regions. */
static void drop_anyway(client_device_regions *regions, region *dropped) {
  fp8d_error ignored;
  if (drop(regions, dropped, &(client_call){0}, &ignored) != FP8D_OK) forget(regions, dropped);
}

/* The lingering region to close for `added` to fit the bounds, or NULL. `added` may be NULL. */
static region *region_in_excess(const client_device_regions *regions, const cuda_allocation *added,
                                uint64_t spared_call) {
  size_t count = added != NULL;
  size_t bytes = added ? added->bytes : 0;
  region *oldest = NULL;
  for (size_t i = 0; i < regions->count; i++) {
    region *each = &regions->items[i];
    if (each->holds) continue;
    count++;
    bytes += each->number ? each->allocation.bytes : 0;
    if (each->last_call != spared_call && (!oldest || each->last_call < oldest->last_call))
      oldest = each;
  }
  return count > CLIENT_LINGERING_REGIONS || bytes > regions->gpu_bytes / 2 ? oldest : NULL;
}

/* A region that overlaps a new allocation has been freed. The driver may refuse to open the new one
 * until the old one is closed. */
static fp8d_status make_room(client_device_regions *regions, const client_device_hold *hold,
                             const client_call *call, fp8d_error *error) {
  const cuda_allocation *added = &hold->allocation;
  for (size_t index; (index = index_at(regions, added->base)) < regions->count;) {
    region *stale = &regions->items[index];
    if ((uintptr_t)stale->allocation.base >= (uintptr_t)added->base + added->bytes) break;
    if (stale->holds)
      return fp8_fail(error, FP8D_INVALID, "the memory at %p was freed before fp8d_unregister",
                      (void *)stale->allocation.base);
    FP8_TRY(drop(regions, stale, call, error));
  }
  for (region *oldest; hold->lingers && (oldest = region_in_excess(regions, added, call->id));)
    FP8_TRY(drop(regions, oldest, call, error));
  if (regions->count < regions->capacity) return FP8D_OK;
  region *items = reallocarray(regions->items, 2 * regions->capacity + 8, sizeof *items);
  if (!items) return fp8_fail_memory(error);
  regions->items = items;
  regions->capacity = 2 * regions->capacity + 8;
  return FP8D_OK;
}

static fp8d_status add(client_device_regions *regions, const client_device_hold *hold,
                       const client_call *call, region **place, fp8d_error *error) {
  FP8_TRY(make_room(regions, hold, call, error));
  region added = {hold->allocation};
  FP8_TRY(offer(regions, &added, error));
  const size_t index = index_at(regions, hold->allocation.base);
  *place = &regions->items[index];
  memmove(*place + 1, *place, (regions->count++ - index) * sizeof added);
  **place = added;
  return FP8D_OK;
}

fp8d_status client_device_regions_hold(client_device_regions *regions, client_device_hold *hold,
                                       const client_call *call, fp8d_error *error) {
  region *held = region_at(regions, hold->allocation.base);
  if (!held || held->allocation.id != hold->allocation.id)
    FP8_TRY(add(regions, hold, call, &held, error));
  if (!hold->lingers) {
    held->holds++;
  } else if (held->last_call != call->id) {
    held->last_call = call->id;
    held->used_ns = fp8_now_ns();
  }
  hold->detour = held->detour;
  return FP8D_OK;
}

bool client_device_regions_is_held(const client_device_regions *regions, const void *data) {
  const region *found = region_at(regions, data);
  return found && found->holds;
}

void client_device_regions_release(client_device_regions *regions, const void *data) {
  region *held = region_at(regions, data);
  if (held && held->holds && --held->holds == 0) drop_anyway(regions, held);
}

static bool was_freed(const region *known) {
  cuda_allocation now;
  return cuda_locate(known->allocation.base, 1, &now, NULL) != FP8D_OK ||
         now.id != known->allocation.id;
}

fp8d_status client_device_regions_drop_freed(client_device_regions *regions,
                                             const client_call *call, fp8d_error *error) {
  for (size_t i = regions->count; i-- > 0;)
    if (!regions->items[i].holds && was_freed(&regions->items[i]))
      FP8_TRY(drop(regions, &regions->items[i], call, error));
  return FP8D_OK;
}

bool client_device_regions_trim(client_device_regions *regions, int64_t before_ns) {
  bool any_linger = false;
  for (region *oldest; (oldest = region_in_excess(regions, NULL, 0));) drop_anyway(regions, oldest);
  for (size_t i = regions->count; i-- > 0;) {
    region *each = &regions->items[i];
    if (each->holds) continue;
    if (each->used_ns < before_ns || was_freed(each))
      drop_anyway(regions, each);
    else
      any_linger = true;
  }
  return any_linger;
}

fp8d_status client_device_regions_reshare(client_device_regions *regions, const client_call *call,
                                          fp8d_error *error) {
  regions->knows_ordinal = false;
  for (size_t i = regions->count; i-- > 0;) {
    region *each = &regions->items[i];
    if (each->holds || each->last_call == call->id)
      FP8_TRY(offer(regions, each, error));
    else
      forget(regions, each);
  }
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
