/* The device allocations that a client keeps open in a local daemon, by CUDA IPC. These functions
 * need a link with no unanswered batch. */
#pragma once

#include "client/lib/local/link.h"
#include "client/lib/remote/device_calls.h"

/* Set `link`, and zero the rest. */
typedef struct client_device_regions {
  client_local_link *link;
  struct client_device_region *items; /* by address */
  size_t count, capacity;
  bool knows_ordinal;
  int ordinal;
} client_device_regions;

/* As the transport's methods for device memory. An allocation that the daemon cannot or will not
 * open is held all the same, but not shared. */
fp8d_status client_device_regions_hold(client_device_regions *regions, client_device_hold *hold,
                                       fp8d_error *error);
void client_device_regions_release(client_device_regions *regions, const void *data);
int client_device_regions_ordinal(client_device_regions *regions);

/* Offers every region to a new connection. */
fp8d_status client_device_regions_reshare(client_device_regions *regions, fp8d_error *error);

/* As the `find` of an proto_locator. */
uint32_t client_device_regions_find(const client_device_regions *regions, const fp8d_tensor *tensor,
                                    uint64_t *offset);

/* Comes before the link is closed, since the caller may free its memory right afterwards. */
void client_device_regions_close(client_device_regions *regions);
