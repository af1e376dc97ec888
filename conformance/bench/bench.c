#include "conformance/bench/bench.h"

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
  snprintf(name.text, sizeof name.text, "%s/%s%s%s", row->operation, fp8d_dtype_name(row->dtype),
           row->variant ? "/" : "", row->variant ? row->variant : "");
  return name;
}

static bool is_chosen(const bench_row *row, const char *filter) {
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
  if (options->runs < 1 || options->runs > BENCH_MAX_RUNS)
    return fp8_fail(error, FP8D_INVALID, "the number of runs must be 1 to %d", BENCH_MAX_RUNS);
  for (const bench_row *row = bench_rows; row->build; row++)
    if (is_chosen(row, options->filter)) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID,
                  "no row matches \"%.200s\"; they have names like quantize/bf16/row",
                  options->filter);
}

typedef struct bench {
  fp8d_client *client;
  const bench_options *options;
  fp8d_error *error;
  bench_floor *floor;
  bench_workspace space;
  fp8d_plan *plan;   /* of the trial's timed operation, or NULL */
  fp8d_place ran_on; /* of the last call */
  fp8d_dtype filled; /* what the input holds */
} bench;

/* As delayed scaling might choose it for the values below, with a margin of one binade. */
#define GIVEN_SCALE 461.0F

/* Bell-shaped values of the size of weights. They repeat, but not from row to row. */
static void fill_input(bench *b, fp8d_dtype dtype) {
  const int64_t count = b->space.rows * b->space.cols;
  const int64_t period = fp8_min(count, 100003);
  const int64_t size = fp8_dtype_bytes(dtype);
  uint64_t state = 1;
  for (int64_t i = 0; i < period; i++) {
    float value = -2;
    for (int term = 0; term < 4; term++) {
      state = state * 6364136223846793005U + 1442695040888963407U;
      value += (float)(state >> 40) * 0x1p-24F;
    }
    cpu_put_float(dtype, b->space.input, i, value * 0.25F);
  }
  for (int64_t at = period; at < count; at += period)
    memcpy(b->space.input + at * size, b->space.input, fp8_min(period, count - at) * size);
  b->filled = dtype;
}

static double seconds_since(int64_t start) { return (double)(fp8_now_ns() - start) * 1e-9; }

/* Runs the plan if there is one, else the operation. */
static fp8d_status time_op(bench *b, const fp8d_op *op, fp8d_plan *plan, double *seconds) {
  const fp8d_call_options call = {
      .size = sizeof call, .timeout_ms = b->options->timeout_ms, .ran_on = &b->ran_on};
  const int64_t start = fp8_now_ns();
  FP8_TRY(plan ? fp8d_plan_run(plan, &call, b->error)
               : fp8d_run(b->client, op, 1, &call, b->error));
  *seconds = seconds_since(start);
  return FP8D_OK;
}

static double time_pass(const bench *b, const bench_pass *pass, int way) {
  const int64_t start = fp8_now_ns();
  bench_floor_run(b->floor, pass, way);
  return seconds_since(start);
}

static int compare_doubles(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values, int count) {
  qsort(values, count, sizeof *values, compare_doubles);
  return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

static int fastest_way(const bench *b, const bench_pass *pass) {
  int best = 0;
  double least = 0;
  for (int attempt = 0; attempt < 3 * BENCH_FLOOR_WAYS; attempt++) {
    const int way = attempt % BENCH_FLOOR_WAYS;
    if (way & BENCH_FLOOR_STREAMS && !pass->written[0].size) continue;
    const double seconds = time_pass(b, pass, way);
    if (attempt > 0 && seconds >= least) continue;
    least = seconds;
    best = way;
  }
  return best;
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
  for (int i = 0; i < 3; i++) size += 2 * pass->updated[i].size;
  return size * pass->count;
}

static fp8d_status run_row(bench *b, const bench_row *row) {
  if (b->filled != row->dtype) fill_input(b, row->dtype);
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
  const int64_t tiles = fp8_max(space->cols, space->rows * fp8_ceil_div(space->cols, 32));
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
    if (is_chosen(row, options->filter)) status = run_row(&b, row);
  fp8d_free(client, b.space.input);
  fp8_arena_free(&b.space.arena);
  bench_floor_close(b.floor);
  return status;
}
