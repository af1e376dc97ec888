/* The cases of quantize, cast and dequantize: matrices that are made of tiles of one kind. */
#include "conformance/judge/tile_kinds.h"

/* A regular case is a multiple of this, so that no kernel's blocks are cut. */
enum { ROW_BLOCK = 16, COL_BLOCK = 128 };

/* Of a case with large tiles, so that one message of gRPC holds it. */
enum { MOST_ELEMENTS = 1 << 18 };

static int64_t round_up(int64_t value, int64_t multiple) {
  return fp8_ceil_div(value, multiple) * multiple;
}

static void put(const judge_tensor *to, int64_t index, double value) {
  if (fp8_is_format(to->tensor.dtype))
    judge_set_bits(to, index, (uint32_t)value);
  else
    judge_store(to, index, value);
}

static void put_scale(const judge_tensor *to, int64_t index, double scale) {
  const fp8d_dtype dtype = to->tensor.dtype;
  if (dtype == FP8D_F32)
    judge_store(to, index, scale);
  else if (dtype == FP8D_E8M0)
    judge_set_bits(to, index, isnan(scale) ? 0xFF : (uint32_t)(127 + ilogb(scale)));
  else
    judge_set_bits(to, index, ref_encode(ref_format_of(dtype), (float)scale, true));
}

/* Where each tile has its amax. A loop that is a little short misses one of the ends. */
typedef enum amax_place { ANYWHERE, AT_THE_START, AT_THE_END } amax_place;

static void put_tile(judge_maker *maker, const judge_case *c, const judge_tile *tile,
                     fp8_range rows, fp8_range cols, amax_place where) {
  const int64_t count = rows.count * cols.count;
  const int64_t places[] = {judge_random(maker, (uint32_t)count), 0, count - 1};
  const int64_t start = places[where];
  for (int64_t i = 0; i < count; i++) {
    const int64_t place = (start + i) % count;
    put(c->inputs, (rows.first + place / cols.count) * c->cols + cols.first + place % cols.count,
        i < tile->singles ? tile->single[i] : tile->pattern[(i - tile->singles) % tile->length]);
  }
}

/* Two places of a small tile are kept for its single values. */
static int pattern_length(const fp8_grid *grid) {
  return (int)fp8_max(2, fp8_min(JUDGE_PATTERN, grid->tile_rows * grid->tile_cols - 2));
}

/* The tiles get the numbers from `first` on. */
static void fill(judge_maker *maker, const judge_case *c, const judge_tile_kind *kind, int first,
                 amax_place where) {
  const fp8_grid grid = judge_grid_of(c, maker->question->scheme.tile);
  int index = 0;
  for (int64_t top = 0; top < c->rows; top += grid.tile_rows) {
    for (int64_t left = 0; left < c->cols; left += grid.tile_cols, index++) {
      judge_tile tile = {c->dtype, first + index, pattern_length(&grid)};
      kind->fill(maker, &tile);
      put_tile(maker, c, &tile, (fp8_range){top, fp8_min(grid.tile_rows, c->rows - top)},
               (fp8_range){left, fp8_min(grid.tile_cols, c->cols - left)}, where);
      if (c->input_count > 1) put_scale(&c->inputs[1], index, tile.scale);
    }
  }
  if (c->input_count > 2) judge_store(&c->inputs[2], 0, judge_uniform(maker) / 2688);
}

/* Of `rows` x `cols` elements or, where the limits and the tiles need that, a few more. */
static judge_case shaped(const judge_question *q, fp8d_dtype dtype, int64_t rows, int64_t cols) {
  const int64_t height = fp8_max(fp8_max(ROW_BLOCK, q->row_multiple), q->scheme.tile.rows);
  return (judge_case){.dtype = dtype,
                      .rows = round_up(rows, height),
                      .cols = round_up(cols, fp8_max(COL_BLOCK, q->col_multiple))};
}

/* The shape for about so many tiles. It is one tile under `tensor` scaling. */
static judge_case shaped_for(const judge_question *q, fp8d_dtype dtype, int64_t tiles) {
  const fp8d_tile tile = q->scheme.tile;
  if (fp8_tile_is_tensor(tile)) return shaped(q, dtype, 1, 1);
  if (tile.rows == FP8D_ALL) return shaped(q, dtype, 2 * ROW_BLOCK, tiles);
  const int64_t cols = fp8_max(tile.cols % COL_BLOCK ? COL_BLOCK : 2 * COL_BLOCK, q->col_multiple);
  const int64_t across = tile.cols == FP8D_ALL ? 1 : cols / tile.cols;
  return shaped(q, dtype, fp8_min(fp8_ceil_div(tiles, across) * tile.rows, MOST_ELEMENTS / cols),
                cols);
}

static int tiles_of(const judge_question *q, const judge_case *c) {
  const fp8_grid grid = judge_grid_of(c, q->scheme.tile);
  return (int)(c->rows / grid.tile_rows * grid.tiles_across);
}

static void add_kind(judge_maker *maker, fp8d_dtype dtype, const judge_tile_kind *kind) {
  const judge_question *q = maker->question;
  const judge_case least = shaped_for(q, dtype, 1);
  const fp8_grid grid = judge_grid_of(&least, q->scheme.tile);
  const bool is_small = grid.tile_rows * grid.tile_cols <= 1024;
  const int64_t listed = kind->listed * (ref_last_code(q->scheme.format) + 1);
  const int64_t tiles =
      fp8_max(kind->tiles * (is_small ? 4 : 1), fp8_ceil_div(listed, pattern_length(&grid)));
  /* Under nv, all tiles of a case share one more scale, which needs its own variety. */
  const int least_cases = fp8_scheme_is_nv(&q->scheme) ? kind->tiles / 2 : 1;
  for (int number = 0, done = 0; done < tiles || number < least_cases; number++) {
    judge_case spec = shaped_for(q, dtype, fp8_max(tiles - done, 1));
    spec.values = kind->values;
    spec.is_plain = kind == judge_tile_kinds(q);
    const judge_case *added = judge_add_case(maker, kind->name, number, spec);
    if (added) fill(maker, added, kind, done, ANYWHERE);
    done += tiles_of(q, &spec);
  }
}

static void add_plain(judge_maker *maker, const char *group, int number, judge_case spec,
                      judge_role role, amax_place where) {
  spec.role = role;
  spec.is_plain = true;
  const judge_case *added = judge_add_case(maker, group, number, spec);
  if (added) fill(maker, added, judge_tile_kinds(maker->question), 0, where);
}

/* All finite values of a 16-bit dtype, under one scale. */
static void add_every_input(judge_maker *maker, fp8d_dtype dtype) {
  judge_case spec = shaped(maker->question, dtype, 256, 256);
  spec.role = JUDGE_WIDE;
  spec.values = JUDGE_FINITE;
  const judge_case *added = judge_add_case(maker, "every-input", 0, spec);
  if (!added) return;
  for (int64_t i = 0; i < added->rows * added->cols; i++) {
    judge_set_bits(added->inputs, i, (uint16_t)i);
    if (!isfinite(judge_value_at(added->inputs, i))) judge_set_bits(added->inputs, i, 0);
  }
  for (int64_t i = 0; added->input_count > 1 && i < tiles_of(maker->question, added); i++)
    judge_store(&added->inputs[1], i, 1);
}

void judge_make_tiled_cases(judge_maker *maker, fp8d_dtype dtype) {
  static const int64_t ragged[][2] = {{1, 6}, {5, 130}, {16, 1000}, {33, 256}, {130, 258}, {3, 77}};
  const judge_question *q = maker->question;
  for (const judge_tile_kind *kind = judge_tile_kinds(q); kind->name; kind++)
    if (q->has_scales || !kind->sets_range) add_kind(maker, dtype, kind);
  if (q->operation == JUDGE_CAST && dtype != FP8D_F32) add_every_input(maker, dtype);
  add_plain(maker, "ends", 0, shaped_for(q, dtype, 1), JUDGE_WIDE, AT_THE_START);
  add_plain(maker, "ends", 1, shaped_for(q, dtype, 1), JUDGE_WIDE, AT_THE_END);
  add_plain(maker, "wide", 0, shaped(q, dtype, 256, 640), JUDGE_WIDE, ANYWHERE);
  /* Large cases come in one dtype, which is the one that takes the least memory. */
  const bool takes_large_cases = q->dtypes >> dtype == 1;
  if (takes_large_cases || shaped(q, dtype, 1, 1).rows == ROW_BLOCK)
    add_plain(maker, "wide", 1, shaped(q, dtype, 1, 8192 + 512), JUDGE_WIDE, AT_THE_END);
  if (takes_large_cases)
    add_plain(maker, "tall", 0, shaped(q, dtype, 2048 + 128, 1), JUDGE_WIDE, AT_THE_END);
  for (int i = 0; i < (int)(sizeof ragged / sizeof *ragged); i++) {
    const judge_case spec = {.dtype = dtype, .rows = ragged[i][0], .cols = ragged[i][1]};
    if (spec.cols % 2 == 0 || !fp8_is_fp4(q->scheme.format))
      add_plain(maker, "ragged", i, spec, JUDGE_RAGGED, i % 3 ? AT_THE_END : ANYWHERE);
  }
  if (q->is_large && takes_large_cases) {
    judge_case spec = shaped(q, dtype, 1, JUDGE_LARGE_COLS);
    spec.rows *= JUDGE_BANDS;
    add_plain(maker, "large", 0, spec, JUDGE_LARGE, ANYWHERE);
  }
}
