/* The floor of an operation: a loop that moves the same bytes and computes nothing. */
#pragma once

#include "core/error.h"

enum { BENCH_UPDATED = 4 };

/* One pass over `count` elements. Arrays are aligned to 64 bytes; unused ones have size 0. */
typedef struct bench_pass {
  struct bench_array {
    char *data;
    int size; /* of an element */
  } read, written[2], updated[BENCH_UPDATED];
  int64_t count;
} bench_pass;

/* Which way is fastest depends on the processor and the pass, so all are tried. */
typedef struct bench_way {
  bool bypasses_caches; /* stores are non-temporal */
  int ahead;            /* bytes by which reads are prefetched, or 0 */
  int streams;          /* places in each array that are worked on in turn */
} bench_way;

enum { BENCH_FLOOR_WAYS = 24 };

bench_way bench_floor_way(int number);

typedef struct bench_floor bench_floor;

fp8d_status bench_floor_open(int threads, bench_floor **floor, fp8d_error *error);
void bench_floor_close(bench_floor *floor);

/* Fills the written arrays with noise, and rewrites the updated ones as they are. */
void bench_floor_run(bench_floor *floor, const bench_pass *pass, bench_way way);

/* Elements are taken in steps of this many, and a last part of a step is left out. */
#define BENCH_FLOOR_STEP 64

typedef void bench_floor_loop(const bench_pass *pass, bench_way way, int64_t first, int64_t end);
bench_floor_loop bench_floor_loop_scalar, bench_floor_loop_avx2, bench_floor_loop_avx512;
