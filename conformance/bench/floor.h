/* The floor of an operation: a loop that moves the same bytes and computes nothing. */
#pragma once

#include "core/error.h"

/* One pass over `count` elements. Arrays are aligned to 64 bytes; unused ones have size 0. */
typedef struct bench_pass {
  struct bench_array {
    char *data;
    int size; /* of an element */
  } read, written[2], updated[4];
  int64_t count;
} bench_pass;

/* Bits. Which way is fastest depends on the processor and the pass, so all are tried. */
enum { BENCH_FLOOR_STREAMS = 1, BENCH_FLOOR_PREFETCHES = 2, BENCH_FLOOR_WAYS = 4 };

typedef struct bench_floor bench_floor;

fp8d_status bench_floor_open(int threads, bench_floor **floor, fp8d_error *error);
void bench_floor_close(bench_floor *floor);

/* Fills the written arrays with noise, and rewrites the updated ones as they are. */
void bench_floor_run(bench_floor *floor, const bench_pass *pass, int way);

/* Elements are taken in steps of this many, and a last part of a step is left out. */
#define BENCH_FLOOR_STEP 64

typedef void bench_floor_loop(const bench_pass *pass, int way, int64_t first, int64_t end);
bench_floor_loop bench_floor_loop_scalar, bench_floor_loop_avx2, bench_floor_loop_avx512;
