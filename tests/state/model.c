/* Random writes, views, clones and layouts against a model that keeps one scale per element. */
#include <math.h>
#include <stdio.h>

#include "tests/support/batch.h"

#ifndef MODEL_DEVICE
#define MODEL_DEVICE "cpu"
enum { SEEDS = 300 };
#else
enum { SEEDS = 12 };
#endif

enum { MOST = 2 * 12 * 12, VIEWS = 8, STEPS = 40 };

typedef struct storage {
  int64_t matrices, rows, cols;
  uint8_t codes[MOST];
  float scale[MOST];
} storage;

typedef struct view {
  char name[8];
  storage *storage;
  int64_t first, matrices, rows, cols;
} view;

typedef struct model {
  uint64_t seed;
  fp8d_dtype format;
  fp8d_tile tile;
  storage storages[VIEWS];
  view views[VIEWS];
  int count;
} model;

static int64_t below(model *m, int64_t bound) {
  return (int64_t)(test_random(&m->seed) % (uint64_t)bound);
}
static int64_t size_of(const view *v) { return v->matrices * v->rows * v->cols; }

static int64_t tiles_in(int64_t length, int64_t tile) {
  return tile ? (length + tile - 1) / tile : 1;
}

static int64_t tile_at(fp8d_tile tile, int64_t rows, int64_t cols, int64_t at) {
  if (!tile.rows && !tile.cols) return 0;
  const int64_t down = tile.rows ? at / cols % rows / tile.rows : 0;
  const int64_t across = tile.cols ? at % cols / tile.cols : 0;
  return (at / cols / rows * tiles_in(rows, tile.rows) + down) * tiles_in(cols, tile.cols) + across;
}

static bool same_tile(const model *m, const storage *s, int64_t a, int64_t b) {
  return tile_at(m->tile, s->rows, s->cols, a) == tile_at(m->tile, s->rows, s->cols, b);
}

/* Every tile that the write touches is quantized anew, from its new and old values. */
static void write_model(const model *m, storage *s, int64_t first, int64_t count, const float *x) {
  const fp8_format format = fp8_format_of(m->format);
  const int64_t size = s->matrices * s->rows * s->cols;
  float values[MOST];
  for (int64_t at = 0; at < size; at++)
    values[at] = at >= first && at < first + count
                     ? x[at - first]
                     : fp8_decode(s->codes[at], format) * (1 / s->scale[at]);
  for (int64_t at = 0; at < size; at++) {
    bool touched = false;
    float amax = 0;
    for (int64_t other = 0; other < size; other++) {
      if (!same_tile(m, s, at, other)) continue;
      touched |= other >= first && other < first + count;
      amax = fmaxf(amax, fabsf(values[other]));
    }
    if (!touched) continue;
    s->scale[at] = amax ? format.max / amax : 1;
    s->codes[at] = fp8_encode(values[at] * s->scale[at], format, true);
  }
}

static bool is_refused(const model *m, const storage *s, int64_t first, int64_t count) {
  const bool tall = !fp8_tile_is_tensor(m->tile) && m->tile.rows != 1 && s->rows > 1;
  return count && tall && tiles_in(s->cols, m->tile.cols) > 1 &&
         (first % s->cols || count % s->cols);
}

static fp8_range some_range(model *m, const view *v) {
  if (below(m, 3) == 0) return (fp8_range){0, size_of(v)};
  const int64_t unit = below(m, 2) ? v->cols : 1;
  const int64_t first = below(m, size_of(v) / unit);
  return (fp8_range){first * unit, below(m, size_of(v) / unit - first + 1) * unit};
}

static void write_floats(model *m, const view *v) {
  const fp8_range range = some_range(m, v);
  float *x = test_floats(&m->seed, range.count, ldexpf(1, (int)below(m, 12) - 6));
  const fp8d_status status = test_run_batch(
      &FP8D_OP(below(m, 2) ? FP8D_OP_WRITE : FP8D_OP_QUANTIZE, .x = LIST(HOST(F32, x, range.count)),
               .out = LIST(test_shard(NAMED(v->name), range.first, range.count))),
      1);
  if (is_refused(m, v->storage, v->first + range.first, range.count)) {
    ASSERT_FAILS(status, FP8D_INVALID, "whole rows");
  } else {
    ASSERT_OK(status);
    write_model(m, v->storage, v->first + range.first, range.count, x);
  }
  free(x);
}

static void write_through_a_bitcast(model *m, const view *v) {
  const fp8_range range = some_range(m, v);
  uint8_t *codes = v->storage->codes + v->first + range.first;
  for (int64_t i = 0; i < range.count; i++) codes[i] = (uint8_t)below(m, 0x70);
  ASSERT_OK(BATCH(OP(BITCAST, .x = LIST(NAMED(v->name)), .out = LIST(NEW(U8, "bytes", 0))),
                  OP(COPY, .x = LIST(HOST(U8, codes, range.count)),
                     .out = LIST(test_shard(NAMED("bytes"), range.first, range.count))),
                  OP(FREE, .x = LIST(NAMED("bytes")))));
}

static view *next_view(model *m, const view *like) {
  view *made = &m->views[m->count];
  *made = *like;
  snprintf(made->name, sizeof made->name, "v%c", '0' + m->count);
  return made;
}

static int64_t some_divisor(model *m, int64_t number) {
  int64_t divisor = 1 + below(m, number);
  while (number % divisor) divisor++;
  return divisor;
}

/* A view that is accepted has to pass check_view; a whole-tensor one must be accepted. */
static void add_view(model *m, const view *v) {
  const fp8_range range = some_range(m, v);
  if (range.count == 0) return;
  view *made = next_view(m, v);
  made->first += range.first;
  made->cols = range.count % v->cols == 0 && below(m, 3) ? v->cols : some_divisor(m, range.count);
  made->rows = some_divisor(m, range.count / made->cols);
  made->matrices = range.count / made->cols / made->rows;
  const fp8d_status status =
      RUN(VIEW, .x = LIST(test_shard(NAMED(v->name), range.first, range.count)),
          .out = LIST(NEW(DTYPE_UNSET, made->name, made->matrices, made->rows, made->cols)));
  if (status == FP8D_OK)
    m->count++;
  else
    ck_assert_msg(!fp8_tile_is_tensor(m->tile) && strstr(test_error.message, "line up"), "%s",
                  test_error.message);
}

static void add_clone(model *m, const view *v) {
  view *made = next_view(m, v);
  made->first = 0;
  made->storage = &m->storages[m->count++];
  *made->storage = (storage){v->matrices, v->rows, v->cols};
  memcpy(made->storage->codes, v->storage->codes + v->first, (size_t)size_of(v));
  memcpy(made->storage->scale, v->storage->scale + v->first, (size_t)size_of(v) * sizeof(float));
  ASSERT_OK(RUN(CLONE, .x = LIST(NAMED(v->name)), .out = LIST(NAMED(made->name))));
}

static void check_view(const model *m, const view *v) {
  uint8_t codes[2][MOST] = {{0}};
  float values[MOST] = {0};
  float inverse[2][MOST] = {{0}};
  const int64_t size = size_of(v);
  const int64_t tiles = tile_at(m->tile, v->rows, v->cols, size - 1) + 1;
  ASSERT_OK(
      BATCH(OP(READ, .x = LIST(NAMED(v->name)), .out = LIST(fp8_vector(m->format, size, codes[0])),
               .transposed = LIST(fp8_vector(m->format, size, codes[1])),
               .scale_inv = LIST(HOST(F32, inverse[0], tiles)),
               .transposed_scale_inv = LIST(HOST(F32, inverse[1], tiles))),
            OP(READ, .x = LIST(NAMED(v->name)), .out = LIST(HOST(F32, values, size)))));
  const fp8d_tile turned = {m->tile.cols, m->tile.rows};
  for (int64_t i = 0; i < size; i++) {
    const uint8_t code = v->storage->codes[v->first + i];
    const float wanted = 1 / v->storage->scale[v->first + i];
    const int64_t matrix = v->rows * v->cols;
    const int64_t j = i / matrix * matrix + i % v->cols * v->rows + i % matrix / v->cols;
    if (codes[0][i] != code || codes[1][j] != code ||
        inverse[0][tile_at(m->tile, v->rows, v->cols, i)] != wanted ||
        inverse[1][tile_at(turned, v->cols, v->rows, j)] != wanted ||
        values[i] != fp8_decode(code, fp8_format_of(m->format)) * wanted)
      ck_abort_msg("%s differs at %lld", v->name, (long long)i);
  }
}

static void start(model *m) {
  static const fp8d_tile tiles[] = {FP8D_TILE_TENSOR, FP8D_TILE_ROW, FP8D_TILE_COLUMN,
                                    {1, 4},           {4, 4},        {3, 5}};
  m->tile = tiles[m->seed % 6];
  m->format = FP8D_E5M2 + below(m, 4);
  storage *s = m->storages;
  *s = (storage){1 + below(m, 2), 1 + below(m, 12), below(m, 2) ? 8 : 1 + below(m, 12)};
  for (int i = 0; i < MOST; i++) s->scale[i] = 1;
  const view *whole = next_view(m, &(view){"", s, 0, s->matrices, s->rows, s->cols});
  m->count++;
  ASSERT_OK(RUN(CREATE, .out = LIST(NEW(DTYPE_UNSET, whole->name, s->matrices, s->rows, s->cols)),
                .format = m->format, .tile = m->tile,
                .options = below(m, 2) ? FP8D_KEEP_TRANSPOSE : 0));
}

static void step(model *m) {
  const view *v = &m->views[below(m, m->count)];
  const int64_t choice = below(m, 10);
  if (choice < 3 && m->count < VIEWS)
    (choice ? add_view : add_clone)(m, v);
  else if (choice == 3)
    ASSERT_OK(RUN(SET_LAYOUT, .x = LIST(NAMED(v->name)),
                  .options = below(m, 3) ? FP8D_KEEP_TRANSPOSE : 0));
  else
    (choice == 4 ? write_through_a_bitcast : write_floats)(m, v);
}

static void free_views(const model *m) {
  for (int i = 0; i < m->count; i++) ASSERT_OK(RUN(FREE, .x = LIST(NAMED(m->views[i].name))));
}

START_TEST(random_sequences_match_the_model) {
  const fp8d_connect_options options = {.size = sizeof options, .device = MODEL_DEVICE};
  ASSERT_OK(fp8d_connect("embedded", &options, &test_client, &test_error));
  for (uint64_t seed = 0; seed < SEEDS; seed++) {
    model m = {seed};
    start(&m);
    for (int i = 0; i < STEPS; i++) {
      step(&m);
      check_view(&m, &m.views[0]);
      check_view(&m, &m.views[below(&m, m.count)]);
    }
    if (seed % 10 == 0) {
      ASSERT_OK(fp8d_save(test_client, "saved.safetensors", NULL, 0, NULL, &test_error));
      free_views(&m);
      ASSERT_OK(fp8d_load(test_client, "saved.safetensors", NULL, &test_error));
      for (int i = 0; i < STEPS / 4; i++) step(&m);
    }
    for (int i = 0; i < m.count; i++) check_view(&m, &m.views[i]);
    free_views(&m);
  }
  test_disconnect();
}
END_TEST

TEST_CASES(model) { tcase_add_test(cases, random_sequences_match_the_model); }
