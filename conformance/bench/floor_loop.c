/* Compiled once for each tier, as FLOOR_LOOP. */
#include "conformance/bench/floor.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
typedef __m512i vector;
#define STREAM _mm512_stream_si512
#elif defined(__AVX2__)
typedef __m256i vector;
#define STREAM _mm256_stream_si256
#elif defined(__x86_64__)
typedef __m128i vector;
#define STREAM _mm_stream_si128
#else
typedef long long vector __attribute__((vector_size(16)));
#define STREAM(to, value) (*(to) = (value))
#endif

enum { LINE = 64, PER_LINE = LINE / sizeof(vector), AHEAD = 2048 };

/* Reads a step's lines, and writes them back if `update`. */
static inline vector visit(struct bench_array array, int64_t at, int way, bool update,
                           vector seen) {
  volatile vector *line = (vector *)(array.data + at * array.size);
  for (int i = 0; i < array.size; i++, line += PER_LINE) {
    if (way & BENCH_FLOOR_PREFETCHES) __builtin_prefetch((const char *)line + AHEAD);
#pragma GCC unroll 4
    for (int j = 0; j < PER_LINE; j++) {
      const vector value = line[j];
      seen ^= value;
      if (update) line[j] = value;
    }
  }
  return seen;
}

static inline void fill(struct bench_array array, int64_t at, int way, vector value) {
  vector *line = (vector *)(array.data + at * array.size);
  for (int i = 0; i < array.size; i++, line += PER_LINE) {
#pragma GCC unroll 4
    for (int j = 0; j < PER_LINE; j++) {
      if (way & BENCH_FLOOR_STREAMS) {
        STREAM(line + j, value);
      } else {
        line[j] = value;
      }
    }
  }
}

void FLOOR_LOOP(const bench_pass *given, int way, int64_t first, int64_t end) {
  const bench_pass pass = *given;
  for (int64_t at = first; at + BENCH_FLOOR_STEP <= end; at += BENCH_FLOOR_STEP) {
    vector seen = {0};
    if (pass.read.size) seen = visit(pass.read, at, way, false, seen);
    for (int i = 0; i < 4 && pass.updated[i].size; i++)
      seen = visit(pass.updated[i], at, way, true, seen);
    if (pass.written[0].size) fill(pass.written[0], at, way, seen);
    if (pass.written[1].size) fill(pass.written[1], at, way, seen);
  }
#if defined(__x86_64__)
  _mm_sfence();
#endif
}
