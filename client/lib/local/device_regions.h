/* The device allocations that a client keeps open in a local daemon, by CUDA IPC. These functions
 * need a link with no unanswered batch.
 *
 * An allocation is open while it is *held*: by fp8d_register, fp8d_alloc, or a call that is not
 * ordered. After an ordered call it *lingers*, for the next one. Its owner may free it meanwhile,
 * and get the same address again, so each use first compares the driver's id of the allocation. */
#pragma once

#include "client/lib/local/ordering.h"
#include "client/lib/remote/device_calls.h"
#include "client/lib/remote/kept.h"

/* At most so many allocations linger, in half of the GPU's memory, unless one call needs more. */
#define CLIENT_LINGERING_REGIONS 1024
/* After so long without a call on it, an allocation is closed. */
#define CLIENT_LINGER_NS 30000000000LL

/* Set the first three fields, and zero the rest. */
typedef struct client_device_regions {
  client_local_link *link;
  client_ordering *ordering;
  client_kept_plans *plans;

  struct client_device_region *items; /* by address */
  size_t count, capacity;
  bool knows_ordinal;
  int ordinal;
  size_t gpu_bytes; /* known with the ordinal */
} client_device_regions;

/* As the transport's methods for device memory. An allocation that the daemon cannot or will not
 * open is held all the same, but not shared. Closing one waits for the ordered calls' kernels. */
fp8d_status client_device_regions_hold(client_device_regions *regions, client_device_hold *hold,
                                       const client_call *call, fp8d_error *error);
void client_device_regions_release(client_device_regions *regions, const void *data);
/* This process's number for the daemon's GPU, or -1. */
int client_device_regions_ordinal(client_device_regions *regions);

bool client_device_regions_is_held(const client_device_regions *regions, const void *data);

/* Closes the lingering allocations that their owner has freed. */
fp8d_status client_device_regions_drop_freed(client_device_regions *regions,
                                             const client_call *call, fp8d_error *error);
/* Closes those too that are past the bounds, or were last used before that time. Returns whether
 * any still linger. */
bool client_device_regions_trim(client_device_regions *regions, int64_t before_ns);

/* Offers a new connection what is held, and what `call` has asked for. */
fp8d_status client_device_regions_reshare(client_device_regions *regions, const client_call *call,
                                          fp8d_error *error);

/* As the `find` of an proto_locator. */
uint32_t client_device_regions_find(const client_device_regions *regions, const fp8d_tensor *tensor,
                                    uint64_t *offset);

/* Comes before the link is closed, since the caller may free its memory right afterwards. */
void client_device_regions_close(client_device_regions *regions);
