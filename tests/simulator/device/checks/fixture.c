#include "tests/simulator/device/checks/fixture.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "cpu/cpu.h"
#include "tests/support/test.h"

#define PICK(fixture, ...)                                                                         \
  ((const int64_t[]){                                                                              \
      __VA_ARGS__})[below(fixture, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))]

static int64_t below(test_fixture *fixture, int64_t limit) {
  return (int64_t)(test_random(&fixture->random) % (uint64_t)limit);
}

static bool one_in(test_fixture *fixture, int64_t times) { return below(fixture, times) == 0; }

/* Floats of all magnitudes that a format has; `extreme` adds any bit pattern now and then. */
static void fill(test_fixture *fixture, char *data, fp8d_dtype dtype, int64_t count, bool extreme) {
  const int64_t size = fp8_dtype_bytes(dtype);
  for (int64_t i = 0; i < count; i++) {
    uint64_t bits = test_random(&fixture->random);
    const bool ordinary = !extreme || bits >> 56 != 0;
    const uint32_t f32 = ((uint32_t)bits & 0x87FFFFFF) + (118U << 23);
    if (ordinary && dtype == FP8D_F32) bits = f32;
    if (ordinary && dtype == FP8D_BF16) bits = f32 >> 16;
    if (ordinary && dtype == FP8D_F16) bits &= 0xBFFF;
    if (dtype == FP8D_F64 || dtype == FP8D_I32) bits = 0;
    if (dtype == FP8D_I64) bits %= 1000;
    if (!ordinary && fp8_is_float(dtype) && one_in(fixture, 8)) bits = ~(uint64_t)0;
    memcpy(data + i * size, &bits, size);
  }
}

/* Gives the newest task and its twin an operand that ends where its allocation does. */
static void *give(test_fixture *fixture, fp8_role role, fp8d_dtype dtype, int64_t count) {
  const size_t index = fixture->count;
  const int64_t size = fp8_dtype_bytes(dtype);
  const bool must_align = fixture->model && (role == FP8_X || role == FP8_OUT);
  const int64_t offset = one_in(fixture, 4) && !must_align ? below(fixture, 8) * size : 0;
  char *copies[2];
  for (int i = 0; i < 2; i++) {
    copies[i] = fixture->blocks[fixture->block_count++] = malloc(fp8_max(offset + count * size, 1));
    if (!copies[i]) abort();
  }
  fill(fixture, copies[0] + offset, dtype, count, role == FP8_X && one_in(fixture, 3));
  fixture->twins[index].data[role] = copies[1] + offset;
  fixture->tasks[index].dtype[role] = dtype;
  fixture->elements[index][role] = count;
  return fixture->tasks[index].data[role] = copies[0] + offset;
}

static void give_magnitudes(test_fixture *fixture, fp8_role role, int64_t count, float factor) {
  float *values = give(fixture, role, FP8D_F32, count);
  for (int64_t i = 0; i < count; i++) values[i] = fabsf(values[i]) * factor;
}

static void maybe_give(test_fixture *fixture, fp8_role role, fp8d_dtype dtype, int64_t count) {
  if (one_in(fixture, 2)) give(fixture, role, dtype, count);
}

static fp8d_dtype any_float(test_fixture *fixture) {
  return fixture->model ? PICK(fixture, FP8D_F16, FP8D_BF16) : FP8D_F32 + below(fixture, 3);
}

static fp8d_dtype any_fp8(test_fixture *fixture) { return FP8D_E5M2 + below(fixture, 4); }

static fp8_grid grid_of(const fixture_model *model) {
  const int64_t rows = model->rows;
  const int64_t cols = model->cols;
  if (!model->tile_rows) return (fp8_grid){rows, cols, rows, cols, 0, 1};
  return (fp8_grid){rows,
                    cols,
                    model->tile_rows,
                    model->tile_cols,
                    fp8_ceil_div(rows, model->tile_rows),
                    fp8_ceil_div(cols, model->tile_cols)};
}

static fp8_grid any_grid(test_fixture *fixture, int64_t elements, bool tiled) {
  if (fixture->model) return grid_of(fixture->model);
  fp8_grid grid;
  grid.cols = PICK(fixture, 1, 5, 32, 100, 128, 256, 264, 555, 1024, 8200, 16392, 24584, 33000);
  grid.cols = fp8_min(grid.cols, elements);
  grid.rows = fp8_min(PICK(fixture, 1, 3, 40, 128, 136, 259, 700), elements / grid.cols);
  grid.tile_rows = fp8_min(PICK(fixture, 1, 1, 1, 1, 2, 7, 128, 128, 150, 1000), grid.rows);
  grid.tile_cols = fp8_min(PICK(fixture, 1, 3, 8, 32, 100, 128, 128, 300, 65536, 65536), grid.cols);
  grid.tile_rows = fp8_min(grid.tile_rows, FP8_FUSED_TILE / grid.tile_cols);
  grid.tiles_down = fp8_ceil_div(grid.rows, grid.tile_rows);
  grid.tiles_across = fp8_ceil_div(grid.cols, grid.tile_cols);
  if (!tiled) return (fp8_grid){grid.rows, grid.cols, grid.rows, grid.cols, 0, 1};
  return grid;
}

static int64_t tile_edge_before(const fp8_grid *grid, int64_t position) {
  const int64_t col = position % grid->cols;
  if (grid->tile_rows == 1) return position - col % grid->tile_cols;
  return position - col - position / grid->cols % grid->rows % grid->tile_rows * grid->cols;
}

/* Whole matrices or a shard of them, `far` into the tensor if nothing needs its start. */
static fp8_range any_range(test_fixture *fixture, const fp8_grid *grid, int64_t elements,
                           bool whole_tiles, bool far) {
  const int64_t matrix = grid->rows * grid->cols;
  int64_t first = 0;
  int64_t end = matrix * (1 + below(fixture, fp8_min(3, elements / matrix)));
  if (one_in(fixture, 2)) {
    first = below(fixture, end);
    first = whole_tiles ? tile_edge_before(grid, first) : first;
    const int64_t cut = first + 1 + below(fixture, end - first);
    if (!whole_tiles)
      end = cut;
    else if (tile_edge_before(grid, cut) > first)
      end = tile_edge_before(grid, cut);
  }
  if (fixture->model) {
    first -= first % 8;
    end = fp8_ceil_div(end, 8) * 8;
  }
  const int64_t limit = PICK(fixture, FP8_MAX_ELEMENTS, (int64_t)1 << 30, (int64_t)1 << 32);
  const int64_t shift =
      far && one_in(fixture, 3) ? (limit - end) / matrix - below(fixture, 1000) : 0;
  return (fp8_range){first + shift * matrix, end - first};
}

static int64_t whole_matrices(const fp8_task *task) {
  const int64_t matrix = task->grid.rows * task->grid.cols;
  return fp8_ceil_div(task->range.first + task->range.count, matrix) * matrix;
}

static void add_quantize(test_fixture *fixture, fp8d_op *op, fp8_task *task, int64_t elements) {
  const bool derives = fixture->model ? !fixture->model->has_given_scales : !one_in(fixture, 3);
  const bool transposes = one_in(fixture, 3);
  task->grid = any_grid(fixture, elements, derives || one_in(fixture, 2));
  task->range = any_range(fixture, &task->grid, elements, derives, !transposes);
  const int64_t tiles = fp8_tile_span(&task->grid, task->range).count;
  const bool mx = derives && one_in(fixture, 3);
  op->options = (one_in(fixture, 4) ? FP8D_NO_SATURATE : 0) |
                (one_in(fixture, 3) ? mx ? FP8D_MX_FLOOR : FP8D_POW2 : 0);
  op->epsilon = !mx && one_in(fixture, 4) ? 20 : 0;
  give(fixture, FP8_X, any_float(fixture), task->range.count);
  const fp8d_dtype format = any_fp8(fixture);
  give(fixture, FP8_OUT, format, task->range.count);
  if (derives) {
    give(fixture, FP8_SCALE_INV, mx ? FP8D_E8M0 : FP8D_F32, tiles);
    maybe_give(fixture, FP8_SCALE_OUT, FP8D_F32, tiles);
  } else {
    give_magnitudes(fixture, FP8_SCALE, tiles, 1);
    if (one_in(fixture, 2)) op->options |= FP8D_KEEP_INF;
  }
  if (transposes) give(fixture, FP8_TRANSPOSED, format, whole_matrices(task));
  if (one_in(fixture, 2)) give_magnitudes(fixture, FP8_AMAX, 1, 0.1F);
  maybe_give(fixture, FP8_STATS, FP8D_F64, FP8_STATS_FIELDS);
}

static void add_adam(test_fixture *fixture, fp8d_op *op, int64_t count) {
  *op = FP8D_OP(FP8D_OP_ADAM, .lr = 0.01F, .beta1 = 0.9, .beta2 = 0.99, .adam_epsilon = 1e-8F,
                .weight_decay = 0.1F, .max_norm = 1,
                .options = one_in(fixture, 2) ? FP8D_L2_DECAY : 0);
  give(fixture, FP8_X, FP8D_F32, count);
  give(fixture, FP8_GRAD, any_float(fixture), count);
  give(fixture, FP8_M, FP8D_F32, count);
  give_magnitudes(fixture, FP8_V, count, 1);
  give(fixture, FP8_STEP, FP8D_I64, 1);
  maybe_give(fixture, FP8_UNSCALE, FP8D_F32, 1);
  if (one_in(fixture, 2)) give_magnitudes(fixture, FP8_TOTAL, 1, 1);
  give_magnitudes(fixture, FP8_AMAX, 1, 0);
  if (one_in(fixture, 2)) {
    maybe_give(fixture, FP8_OUT, PICK(fixture, FP8D_F16, FP8D_BF16), count);
    return;
  }
  give(fixture, FP8_OUT, any_fp8(fixture), count);
  give_magnitudes(fixture, FP8_SCALE, 1, 1);
}

static void add_other(test_fixture *fixture, fp8d_op *op, fp8_task *task, int64_t elements) {
  const bool tiled = op->kind == FP8D_OP_DEQUANTIZE || op->kind == FP8D_OP_AMAX;
  task->grid = any_grid(fixture, elements, tiled && !one_in(fixture, 4));
  task->range = any_range(fixture, &task->grid, elements, false, tiled);
  const int64_t tiles = fp8_tile_span(&task->grid, task->range).count;
  const int64_t count = task->range.count;
  const fp8d_dtype plain = PICK(fixture, FP8D_U8, FP8D_U32);
  switch (op->kind) {
  case FP8D_OP_DEQUANTIZE:
    give(fixture, FP8_X, any_fp8(fixture), count);
    give(fixture, FP8_OUT, any_float(fixture), count);
    give(fixture, FP8_SCALE_INV, PICK(fixture, FP8D_F32, FP8D_E8M0), tiles);
    break;
  case FP8D_OP_AMAX:
    op->options = PICK(fixture, 0, FP8D_NAN_IS_INF, FP8D_FINITE);
    give(fixture, FP8_X, any_float(fixture), count);
    give_magnitudes(fixture, FP8_AMAX, tiles, 0.01F);
    break;
  case FP8D_OP_SUM:
    op->options = FP8D_SQUARES;
    give(fixture, FP8_X, any_float(fixture), count);
    give(fixture, FP8_EACH, FP8D_F64, 1);
    maybe_give(fixture, FP8_UNSCALE, FP8D_F32, 1);
    break;
  case FP8D_OP_SCALE:
    op->factor = 0.3F;
    give(fixture, FP8_X, any_float(fixture), count);
    give(fixture, FP8_OUT, any_float(fixture), count);
    maybe_give(fixture, FP8_SCALE, FP8D_F32, 1);
    break;
  case FP8D_OP_ADAM: add_adam(fixture, op, count); break;
  default:
    give(fixture, FP8_X, plain, count);
    if (op->kind == FP8D_OP_COPY) give(fixture, FP8_OUT, plain, count);
    if (op->kind == FP8D_OP_TRANSPOSE) give(fixture, FP8_TRANSPOSED, plain, whole_matrices(task));
  }
}

/* Gives each tile of a 2-byte x a character. Most have about two outliers, so that an amax that
 * misses any one element is likely to be wrong in some tile. */
static void vary_tiles(test_fixture *fixture, const fp8_task *task) {
  enum { ZEROS, SUBNORMAL, ALL_INF, SOME_INF, SOME_NAN, SOME_LARGEST, CHARACTERS = 12 };
  const bool bf16 = task->dtype[FP8_X] == FP8D_BF16;
  const uint16_t infinity = bf16 ? 0x7F80 : 0x7C00;
  const uint16_t above_the_rest = bf16 ? 0x4300 : 0x4000;
  const int64_t tile_elements = task->grid.tile_rows * task->grid.tile_cols;
  const uint64_t salt = test_random(&fixture->random);
  uint16_t *x = task->data[FP8_X];
  for (int64_t i = 0; i < task->range.count; i++) {
    uint64_t tile = salt + (uint64_t)fp8_tile_of(&task->grid, task->range.first + i);
    const uint64_t character = test_random(&tile) % CHARACTERS;
    const uint16_t sign = x[i] & 0x8000;
    const bool is_outlier = one_in(fixture, tile_elements / 2);
    if (character == ZEROS)
      x[i] = sign;
    else if (character == SUBNORMAL)
      x[i] &= 0x807F;
    else if (character == ALL_INF || (character == SOME_INF && is_outlier))
      x[i] = sign | infinity;
    else if (!is_outlier)
      continue;
    else if (character == SOME_NAN)
      x[i] = sign | (infinity + 1 + below(fixture, 0x7F));
    else if (character == SOME_LARGEST)
      x[i] = sign | (infinity - 1);
    else
      x[i] = sign | (above_the_rest + below(fixture, 0x200));
  }
}

static void complete_twin(test_fixture *fixture) {
  const fp8_task *task = &fixture->tasks[fixture->count];
  fp8_task twin = *task;
  for (fp8_role role = 0; role < FP8_ROLE_COUNT; role++) {
    twin.data[role] = fixture->twins[fixture->count].data[role];
    if (twin.data[role])
      memcpy(twin.data[role], task->data[role],
             fixture->elements[fixture->count][role] * fp8_dtype_bytes(task->dtype[role]));
  }
  fixture->twins[fixture->count] = twin;
}

static test_fixture *make(fp8d_op_kind kind, const fixture_model *model, size_t count,
                          int64_t elements, uint64_t seed) {
  test_fixture *fixture = calloc(1, sizeof *fixture);
  if (!fixture) abort();
  fixture->model = model;
  for (fixture->random = seed; fixture->count < count; fixture->count++) {
    fp8d_op *op = &fixture->ops[fixture->count];
    fp8_task *task = &fixture->tasks[fixture->count];
    *op = FP8D_OP(kind);
    task->op = op;
    if (kind == FP8D_OP_QUANTIZE)
      add_quantize(fixture, op, task, elements);
    else
      add_other(fixture, op, task, elements);
    if (kind == FP8D_OP_QUANTIZE || kind == FP8D_OP_AMAX || kind == FP8D_OP_SUM ||
        kind == FP8D_OP_SCALE)
      maybe_give(fixture, FP8_FLAG, FP8D_I32, 1);
    if (one_in(fixture, 4)) *(int32_t *)give(fixture, FP8_SKIP, FP8D_I32, 1) = one_in(fixture, 3);
    if (model) vary_tiles(fixture, task);
    complete_twin(fixture);
  }
  return fixture;
}

test_fixture *fixture_new(fp8d_op_kind kind, size_t count, int64_t elements, uint64_t seed) {
  return make(kind, NULL, count, elements, seed);
}

test_fixture *fixture_of_model(const fixture_model *model, size_t count, uint64_t seed) {
  return make(model->kind, model, count, 2 * model->rows * model->cols, seed);
}

void fixture_free(test_fixture *fixture) {
  for (size_t i = 0; i < fixture->block_count; i++) free(fixture->blocks[i]);
  free(fixture);
}

/* Bit for bit, but that any NaN stands for NaN and that sums may round differently. */
static bool agree(fp8d_dtype dtype, uint64_t a, uint64_t b) {
  if (a == b) return true;
  if (dtype == FP8D_F64) {
    double sums[2];
    memcpy(sums, (uint64_t[]){a, b}, sizeof sums);
    return fabs(sums[0] - sums[1]) <= 1e-6 * fabs(sums[1]) || (isnan(sums[0]) && isnan(sums[1]));
  }
  const uint64_t magnitude = dtype == FP8D_F32 ? FP8_F32_ABS : 0x7FFF;
  const uint64_t infinity = dtype == FP8D_F32 ? FP8_F32_INF : dtype == FP8D_F16 ? 0x7C00 : 0x7F80;
  return fp8_is_float(dtype) && (a & magnitude) > infinity && (b & magnitude) > infinity;
}

static const char *compare(const test_fixture *fixture, size_t index, fp8_role role) {
  static char text[400];
  const fp8_task *task = &fixture->tasks[index];
  const int64_t size = fp8_dtype_bytes(task->dtype[role]);
  const char *ours = task->data[role];
  const char *theirs = fixture->twins[index].data[role];
  if (!ours || memcmp(ours, theirs, fixture->elements[index][role] * size) == 0) return NULL;
  for (int64_t i = 0; i < fixture->elements[index][role]; i++) {
    uint64_t got = 0;
    uint64_t wanted = 0;
    memcpy(&got, ours + i * size, size);
    memcpy(&wanted, theirs + i * size, size);
    if (agree(task->dtype[role], got, wanted)) continue;
    snprintf(text, sizeof text,
             "%s, task %zu (%ld from %ld of %ldx%ld by %ldx%ld): %s[%ld] is %lx, not %lx",
             fp8_op_info_of(task->op->kind)->name, index, task->range.count, task->range.first,
             task->grid.rows, task->grid.cols, task->grid.tile_rows, task->grid.tile_cols,
             fp8_role_name(role), i, got, wanted);
    return text;
  }
  return NULL;
}

const char *fixture_difference(test_fixture *fixture) {
  fp8_backend *cpu = NULL;
  ASSERT_OK(cpu_open(1, &cpu, &test_error));
  ASSERT_OK(cpu->methods->launch(cpu, 0, fixture->twins, fixture->count, &test_error));
  if (cpu->methods->finish) ASSERT_OK(cpu->methods->finish(cpu, 0, &test_error));
  cpu->methods->close(cpu);
  launch_now(fixture->tasks, fixture->count, 0);
  const char *difference = NULL;
  for (size_t i = 0; i < fixture->count * FP8_ROLE_COUNT && !difference; i++)
    difference = compare(fixture, i / FP8_ROLE_COUNT, i % FP8_ROLE_COUNT);
  return difference;
}
