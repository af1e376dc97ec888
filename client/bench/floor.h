/* The floor of an operation: a loop that moves the same bytes and computes nothing. */
#pragma once

#include "core/error.h"

/* One pass over `count` elements. Arrays are aligned to 64 bytes; unused ones have size 0. */
typedef struct fp8_pass {
  struct fp8_array {
    char *data;
    int size; /* of an element */
  } read, written[2], updated[3];
  int64_t count;
} fp8_pass;

/* Bits. Which way is fastest depends on the processor and the pass, so all are tried. */
enum { FP8_FLOOR_STREAMS = 1, FP8_FLOOR_PREFETCHES = 2, FP8_FLOOR_WAYS = 4 };

typedef struct fp8_floor fp8_floor;

fp8d_status fp8_floor_open(int threads, fp8_floor **floor, fp8d_error *error);
void fp8_floor_close(fp8_floor *floor);

/* Fills the written arrays with noise, and rewrites the updated ones as they are. */
void fp8_floor_run(fp8_floor *floor, const fp8_pass *pass, int way);

/* Elements are taken in steps of this many, and a last part of a step is left out. */
#define FP8_FLOOR_STEP 64

typedef void fp8_floor_loop(const fp8_pass *pass, int way, int64_t first, int64_t end);
fp8_floor_loop fp8_floor_loop_scalar, fp8_floor_loop_avx2, fp8_floor_loop_avx512;
