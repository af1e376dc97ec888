/* Compiled once for each tier, as FLOOR_LOOP. */
#include "conformance/bench/floor.h"
#include "cpu/values.h"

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

enum { LINE = 64, PER_LINE = LINE / sizeof(vector) };

/* Reads a step's lines, and writes them back if `update`. */
CPU_SPECIALIZED vector visit(struct bench_array array, int64_t at, int ahead, bool update,
                             vector seen) {
  volatile vector *line = (vector *)(array.data + at * array.size);
#pragma GCC unroll 4
  for (int i = 0; i < array.size; i++, line += PER_LINE) {
    if (ahead) __builtin_prefetch((const char *)line + ahead);
#pragma GCC unroll 4
    for (int j = 0; j < PER_LINE; j++) {
      const vector value = line[j];
      seen ^= value;
      if (update) line[j] = value;
    }
  }
  return seen;
}

CPU_SPECIALIZED void fill(struct bench_array array, int64_t at, bool bypasses_caches,
                          vector value) {
  vector *line = (vector *)(array.data + at * array.size);
#pragma GCC unroll 4
  for (int i = 0; i < array.size; i++, line += PER_LINE) {
#pragma GCC unroll 4
    for (int j = 0; j < PER_LINE; j++) {
      if (bypasses_caches) {
        STREAM(line + j, value);
      } else {
        line[j] = value;
      }
    }
  }
}

CPU_SPECIALIZED void step(const bench_pass *pass, bench_way way, int64_t at) {
  vector seen = visit(pass->read, at, way.ahead, false, (vector){0});
#pragma GCC unroll 4
  for (int i = 0; i < BENCH_UPDATED; i++) seen = visit(pass->updated[i], at, way.ahead, true, seen);
  fill(pass->written[0], at, way.bypasses_caches, seen);
  fill(pass->written[1], at, way.bypasses_caches, seen);
}

/* The range is cut into equal parts, one for each stream, which take a step in turn. */
CPU_SPECIALIZED void move(const bench_pass pass, bench_way way, int64_t first, int64_t end) {
  const int64_t part = (end - first) / BENCH_FLOOR_STEP / way.streams * BENCH_FLOOR_STEP;
  for (int64_t at = first; way.streams > 1 && at < first + part; at += BENCH_FLOOR_STEP)
    for (int stream = 0; stream < way.streams; stream++) step(&pass, way, at + stream * part);
  if (way.streams > 1) first += way.streams * part;
  for (int64_t at = first; at < end; at += BENCH_FLOOR_STEP) step(&pass, way, at);
}

/* With the sizes as constants, a step is a few loads and stores and nothing else. */
CPU_SPECIALIZED bool move_if_sized(int read, int written, const bench_pass *given, bench_way way,
                                   int64_t first, int64_t end) {
  if (given->read.size != read || given->written[0].size != written) return false;
  const bench_pass pass = {.read = {given->read.data, read},
                           .written = {{given->written[0].data, written}}};
  move(pass, way, first, end);
  return true;
}

static bool move_usual_pass(const bench_pass *pass, bench_way way, int64_t first, int64_t end) {
  if (pass->written[1].size || pass->updated[0].size) return false;
#define SIZED(read, written) move_if_sized(read, written, pass, way, first, end)
  return SIZED(2, 0) || SIZED(4, 0) || SIZED(2, 1) || SIZED(4, 1) || SIZED(1, 2) || SIZED(1, 4) ||
         SIZED(2, 2) || SIZED(4, 4);
#undef SIZED
}

void FLOOR_LOOP(const bench_pass *pass, bench_way way, int64_t first, int64_t end) {
  if (!move_usual_pass(pass, way, first, end)) move(*pass, way, first, end);
#if defined(__x86_64__)
  _mm_sfence();
#endif
}
