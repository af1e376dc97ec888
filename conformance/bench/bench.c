#include "conformance/bench/bench.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "conformance/bench/rows.h"
#include "core/clock.h"
#include "core/tensor.h"
#include "cpu/values.h"

typedef struct row_name {
  char text[64];
} row_name;

static row_name name_of(const bench_row *row) {
  row_name name;
  snprintf(name.text, sizeof name.text, "%s/%s%s%s%s%s", row->operation,
           fp8d_dtype_name(row->dtype), row->variant ? "/" : "", row->variant ? row->variant : "",
           row->setting ? "/" : "", row->setting ? row->setting : "");
  return name;
}

/* A row with a shape of its own is left out if the chosen matrix is too small to hold that. */
static bool fits(const bench_row *row, const bench_options *options) {
  return fp8_max(row->elements, row->cols) <= options->rows * options->cols;
}

static bool is_chosen(const bench_row *row, const bench_options *options) {
  const char *filter = options->filter;
  if (!fits(row, options)) return false;
  if (!filter) return true;
  const row_name name = name_of(row);
  for (const char *part = filter; *part; part += *part == ',') {
    const size_t length = strcspn(part, ",");
    if (length > 0 && memmem(name.text, strlen(name.text), part, length)) return true;
    part += length;
  }
  return false;
}

fp8d_status bench_check(const bench_options *options, fp8d_error *error) {
  if (options->rows < 1 || options->cols < 1 ||
      options->rows > BENCH_MAX_ELEMENTS / options->cols ||
      options->rows * options->cols < BENCH_MIN_ELEMENTS)
    return fp8_fail(error, FP8D_INVALID, "the matrix must have %d to 2^32 elements",
                    BENCH_MIN_ELEMENTS);
  if (options->cols % 2) {
    for (const bench_row *row = bench_rows; row->build; row++)
      if (strstr(row->operation, "fp4") && is_chosen(row, options))
        return fp8_fail(
            error, FP8D_INVALID,
            "the rows of fp4 need an even number of columns: choose other rows by a filter");
  }
  if (options->runs < 1 || options->runs > BENCH_MAX_RUNS)
    return fp8_fail(error, FP8D_INVALID, "the number of runs must be 1 to %d", BENCH_MAX_RUNS);
  for (const bench_row *row = bench_rows; row->build; row++)
    if (is_chosen(row, options)) return FP8D_OK;
  return fp8_fail(
      error, FP8D_INVALID,
      "no row that fits the matrix matches \"%.200s\"; they have names like quantize/bf16/row",
      options->filter);
}

typedef struct bench {
  fp8d_client *client;
  const bench_options *options;
  fp8d_error *error;
  bench_floor *floor;
  bench_workspace space;
  fp8d_plan *plan;         /* of the trial's timed operation, or NULL */
  fp8d_place ran_on;       /* of the last call */
  const bench_row *filled; /* whose dtype and values the input holds */
  int repeats; /* of each timed call and pass, so that a short one is long enough to time */
} bench;

/* As delayed scaling might choose it for the weights below, with a margin of one binade. */
#define GIVEN_SCALE 2461.0F

/* Above 0, and at most 1. */
static double uniform(uint64_t *state) {
  *state = *state * 6364136223846793005U + 1442695040888963407U;
  return (double)((*state >> 11) + 1) * 0x1p-53;
}

static double gaussian(uint64_t *state) {
  const double radius = sqrt(-2 * log(uniform(state)));
  return radius * cos(2 * M_PI * uniform(state));
}

/* A gradient's magnitude is about log-normal. These have a median of 1e-4, and of every 10,000 one
 * is some 1,700 times as large. */
static float draw(bench_values values, uint64_t *state) {
  const double z = gaussian(state);
  if (values == BENCH_WEIGHTS) return (float)(0.02 * z);
  return (float)copysign(1e-4 * exp(2 * z), uniform(state) - 0.5);
}

/* The values repeat, but not from row to row, and too seldom for a branch predictor to learn. */
static void fill_input(bench *b, const bench_row *row) {
  if (b->filled && b->filled->dtype == row->dtype && b->filled->values == row->values) return;
  const int64_t count = b->options->rows * b->options->cols;
  const int64_t period = fp8_min(count, 1000003);
  const int64_t size = fp8_dtype_bytes(row->dtype);
  uint64_t state = 1;
  for (int64_t i = 0; i < period; i++)
    cpu_put_float(row->dtype, b->space.input, i, draw(row->values, &state));
  for (int64_t at = period; at < count; at += period)
    memcpy(b->space.input + at * size, b->space.input, fp8_min(period, count - at) * size);
  b->filled = row;
}

static double seconds_each(const bench *b, int64_t start) {
  return (double)(fp8_now_ns() - start) * 1e-9 / b->repeats;
}

/* Runs the plan if there is one, else the operation. */
static fp8d_status time_op(bench *b, const fp8d_op *op, fp8d_plan *plan, double *seconds) {
  const fp8d_call_options call = {
      .size = sizeof call, .timeout_ms = b->options->timeout_ms, .ran_on = &b->ran_on};
  const int64_t start = fp8_now_ns();
  for (int i = 0; i < b->repeats; i++)
    FP8_TRY(plan ? fp8d_plan_run(plan, &call, b->error)
                 : fp8d_run(b->client, op, 1, &call, b->error));
  *seconds = seconds_each(b, start);
  return FP8D_OK;
}

static double time_pass(const bench *b, const bench_pass *pass, int way) {
  const int64_t start = fp8_now_ns();
  for (int i = 0; i < b->repeats; i++) bench_floor_run(b->floor, pass, bench_floor_way(way));
  return seconds_each(b, start);
}

static int compare_doubles(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values, int count) {
  qsort(values, count, sizeof *values, compare_doubles);
  return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

/* Every way is timed once. In each later round the slower half drops out. */
static int fastest_way(const bench *b, const bench_pass *pass) {
  struct contender {
    double seconds; /* the sum over all rounds; it comes first, for compare_doubles */
    int way;
  } field[BENCH_FLOOR_WAYS];
  int count = 0;
  for (int way = 0; way < BENCH_FLOOR_WAYS; way++)
    if (pass->written[0].size || !bench_floor_way(way).bypasses_caches)
      field[count++] = (struct contender){0, way};
  for (; count > 1; count = (count + 1) / 2) {
    for (int i = 0; i < count; i++) field[i].seconds += time_pass(b, pass, field[i].way);
    qsort(field, count, sizeof *field, compare_doubles);
  }
  return field[0].way;
}

static fp8d_status measure(bench *b, const bench_trial *trial, bench_result *result) {
  double own[BENCH_MAX_RUNS];
  double base[BENCH_MAX_RUNS] = {0};
  int ways[2] = {0};
  if (trial->prepare.size) FP8_TRY(time_op(b, &trial->prepare, NULL, own));
  FP8_TRY(time_op(b, &trial->timed, b->plan, own)); /* touches every page */
  const int passes = trial->base.size ? 0 : trial->pass_count;
  for (int i = 0; i < passes; i++) ways[i] = fastest_way(b, &trial->passes[i]);
  for (int run = 0; run < b->options->runs; run++) {
    if (trial->base.size) FP8_TRY(time_op(b, &trial->base, NULL, &base[run]));
    for (int i = 0; i < passes; i++) base[run] += time_pass(b, &trial->passes[i], ways[i]);
    FP8_TRY(time_op(b, &trial->timed, b->plan, &own[run]));
  }
  result->ran_on = b->ran_on;
  result->seconds = median(own, b->options->runs);
  result->base_seconds = median(base, b->options->runs);
  return FP8D_OK;
}

static int64_t bytes_of(const bench_pass *pass) {
  int64_t size = pass->read.size + pass->written[0].size + pass->written[1].size;
  for (int i = 0; i < BENCH_UPDATED; i++) size += 2 * pass->updated[i].size;
  return size * pass->count;
}

static void choose_shape(bench *b, const bench_row *row) {
  const int64_t count = row->elements ? row->elements : b->options->rows * b->options->cols;
  b->space.cols = row->cols ? row->cols : b->options->cols;
  b->space.rows = count / b->space.cols;
  b->repeats = row->elements ? (int)fp8_max(1, (1 << 24) / row->elements) : 1;
}

static fp8d_status run_row(bench *b, const bench_row *row) {
  fill_input(b, row);
  choose_shape(b, row);
  for (int i = 0; i < BENCH_SCALAR_BYTES / 4; i++) cpu_put_f32(b->space.scalars, i, GIVEN_SCALE);
  fp8_arena_reset(&b->space.arena);
  bench_trial trial = {0};
  row->build(row, &b->space, &trial);
  if (b->space.failed) return fp8_fail_memory(b->error);
  const row_name name = name_of(row);
  /* A small tensor stays in the cache between passes. */
  const int first_pass = trial.base.size ? trial.pass_count - 1 : 0;
  bench_result result = {.name = name.text,
                         .against = trial.base.size ? "one tensor" : "floor",
                         .elements = trial.passes[0].count};
  for (int i = first_pass; i < trial.pass_count; i++) result.bytes += bytes_of(&trial.passes[i]);
  if (trial.is_kept) FP8_TRY(fp8d_plan_create(b->client, &trial.timed, 1, &b->plan, b->error));
  const fp8d_status status = measure(b, &trial, &result);
  fp8d_plan_free(b->plan);
  b->plan = NULL;
  if (status == FP8D_OK) {
    b->options->report(b->options->context, &result);
  } else {
    fp8_error_prefix(b->error, "%s", name.text);
  }
  return status;
}

/* One allocation, which starts with `input`. The gaps keep arrays out of each other's cache sets.
 */
static fp8d_status allocate(bench *b) {
  bench_workspace *space = &b->space;
  const int64_t count = space->rows * space->cols;
  const int64_t tiles = fp8_max(space->cols, space->rows * fp8_ceil_div(space->cols, 32)) + 1;
  char **arrays[] = {&space->input,      &space->output, &space->codes,
                     &space->transposed, &space->scales, &space->scalars};
  const int64_t sizes[] = {count * 4, count * 4, count, count, tiles * 4, BENCH_SCALAR_BYTES};
  enum { ARRAYS = sizeof sizes / sizeof *sizes, GAP = 9 * 64 };
  int64_t offsets[ARRAYS + 1] = {0};
  for (int i = 0; i < ARRAYS; i++)
    offsets[i + 1] = offsets[i] + fp8_ceil_div(sizes[i], 64) * 64 + GAP;
  void *memory;
  FP8_TRY(fp8d_alloc(b->client, FP8D_HOST, offsets[ARRAYS], &memory, b->error));
  for (int i = 0; i < ARRAYS; i++) *arrays[i] = (char *)memory + offsets[i];
  return FP8D_OK;
}

fp8d_status bench_run(fp8d_client *client, const bench_options *options, fp8d_error *error) {
  FP8_TRY(bench_check(options, error));
  bench b = {client, options, error, .space = {.rows = options->rows, .cols = options->cols}};
  FP8_TRY(bench_floor_open(options->threads, &b.floor, error));
  fp8d_status status = allocate(&b);
  for (const bench_row *row = bench_rows; row->build && status == FP8D_OK; row++)
    if (is_chosen(row, options)) status = run_row(&b, row);
  fp8d_free(client, b.space.input);
  fp8_arena_free(&b.space.arena);
  bench_floor_close(b.floor);
  return status;
}
