/* A daemon's decoding with no daemon: one region, number 1, and one memory. */
#pragma once

#include "proto/codec.h"

enum { FAR_BYTES = 4096 };

typedef struct far_side {
  fp8_arena arena;
  proto_decoded decoded;
  char region[FAR_BYTES], memory[FAR_BYTES];
} far_side;

/* Decodes bytes as a Batch. An error goes to test_error. */
fp8d_status far_decode_bytes(far_side *far, const void *bytes, size_t size);
/* Packs the message first. */
fp8d_status far_decode(far_side *far, const Fp8d__V1__Batch *batch);
