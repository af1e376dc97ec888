/* The device allocations that a client keeps open in a local daemon, by CUDA IPC. These functions
 * need a link with no unanswered batch. */
#pragma once

#include "client/lib/device_calls.h"
#include "client/lib/local_link.h"

/* Set `link`, and zero the rest. */
typedef struct fp8_device_regions {
  fp8_local_link *link;
  struct fp8_device_region *items; /* by address */
  size_t count, capacity;
  bool knows_ordinal;
  int ordinal;
} fp8_device_regions;

/* As the transport's methods for device memory. An allocation that the daemon cannot or will not
 * open is held all the same, but not shared. */
fp8d_status fp8_device_regions_hold(fp8_device_regions *regions, fp8_device_hold *hold,
                                    fp8d_error *error);
void fp8_device_regions_release(fp8_device_regions *regions, const void *data);
int fp8_device_regions_ordinal(fp8_device_regions *regions);

/* Offers every region to a new connection. */
fp8d_status fp8_device_regions_reshare(fp8_device_regions *regions, fp8d_error *error);

/* As the `find` of an fp8_locator. */
uint32_t fp8_device_regions_find(const fp8_device_regions *regions, const fp8d_tensor *tensor,
                                 uint64_t *offset);

/* Comes before the link is closed, since the caller may free its memory right afterwards. */
void fp8_device_regions_close(fp8_device_regions *regions);
