#include "proto/grpc/setup.h"

gpr_timespec rpc_after(int64_t ms) {
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_millis(ms, GPR_TIMESPAN));
}

const grpc_slice *rpc_find(const grpc_metadata_array *metadata, const char *key) {
  for (size_t i = 0; i < metadata->count; i++)
    if (grpc_slice_str_cmp(metadata->metadata[i].key, key) == 0)
      return &metadata->metadata[i].value;
  return NULL;
}
