/* The memory that one local link shares with the daemon. Adding and releasing may block, so they
 * are for chores, and the link runs no batch meanwhile: a region never goes while it is in use. */
#pragma once

#include "proto/codec.h"
#include "server/service.h"

typedef struct fp8_regions {
  fp8_session *session;
  fp8_mapping *slots; /* region N is slot N - 1; `data` is NULL in a free one */
  uint32_t capacity, first_free;
} fp8_regions;

/* `fd` came with the request, or is -1. The caller closes it. */
fp8d_status fp8_regions_add(fp8_regions *regions, const Fp8d__V1__AddRegion *request, int fd,
                            uint32_t *number, fp8d_error *error);
fp8d_status fp8_regions_add_device(fp8_regions *regions, const Fp8d__V1__AddDeviceRegion *request,
                                   uint32_t *number, fp8d_error *error);
fp8d_status fp8_regions_release(fp8_regions *regions, const Fp8d__V1__ReleaseRegion *request,
                                fp8d_error *error);
void fp8_regions_clear(fp8_regions *regions);

fp8d_status fp8_regions_find(const fp8_regions *regions, uint32_t number, fp8_mapping *mapping,
                             fp8d_error *error);
