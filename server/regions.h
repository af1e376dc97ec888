/* The memory that one local link shares with the daemon. Adding and releasing may block, so they
 * are for work items, and the link reads no request meanwhile. */
#pragma once

#include "proto/codec.h"
#include "server/service.h"

typedef struct server_regions {
  server_session *session;
  proto_mapping *slots; /* region N is slot N - 1; `data` is NULL in a free one */
  uint32_t capacity, first_free;
} server_regions;

/* `fd` came with the request, or is -1. The caller closes it. */
fp8d_status server_regions_add(server_regions *regions, const Fp8d__V1__AddRegion *request, int fd,
                               uint32_t *number, fp8d_error *error);
fp8d_status server_regions_add_device(server_regions *regions,
                                      const Fp8d__V1__AddDeviceRegion *request, uint32_t *number,
                                      fp8d_error *error);
fp8d_status server_regions_release(server_regions *regions, const Fp8d__V1__ReleaseRegion *request,
                                   fp8d_error *error);
void server_regions_clear(server_regions *regions);

fp8d_status server_regions_find(const server_regions *regions, uint32_t number,
                                proto_mapping *mapping, fp8d_error *error);
