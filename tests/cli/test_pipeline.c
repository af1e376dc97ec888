/* The pipeline's windows against one call to the library with whole tensors. Its buffers are the
 * smallest allowed, so that modest tensors take every path. */
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "files/pipeline/pipeline.h"
#include "tests/files/make_files.h"

static const fp8_scheme E4M3_BY_TENSOR = {FP8D_TILE_TENSOR, FP8D_E4M3FN, FP8D_F32};

static fp8d_client *client;
static int64_t progressed, cancel_at = INT64_MAX;

static bool count_progress(void *context, int64_t bytes, const pipeline_job *job) {
  (void)context, (void)job;
  progressed += bytes;
  return progressed < cancel_at;
}

static fp8d_status run_jobs(pipeline_job *jobs, size_t count) {
  const pipeline_options options = {.buffer_bytes = 1, .progress = count_progress};
  pipeline_runner *pipeline;
  ASSERT_OK(pipeline_open(client, &options, &pipeline, &test_error));
  progressed = 0;
  const fp8d_status status = pipeline_run(pipeline, jobs, count, &test_error);
  pipeline_close(pipeline);
  if (status == FP8D_OK) ck_assert_int_eq(progressed, pipeline_jobs_bytes(jobs, count));
  return status;
}

/* Gives each job an output like its input in `path`: by its scheme if it quantizes, else as F32. */
static fp8d_status run_into(const char *path, pipeline_job *jobs, size_t count) {
  file_writer *writer;
  ASSERT_OK(file_writer_new(path, &writer, &test_error));
  for (pipeline_job *job = jobs; job < jobs + count; job++) {
    if (job->kind == PIPELINE_JOB_QUANTIZE)
      ASSERT_OK(file_writer_add_quantized(writer, job->x.data, &job->out.scheme, "_s", &job->out,
                                          &test_error));
    else
      ASSERT_OK(file_writer_add_like(writer, job->x.data,
                                     job->kind == PIPELINE_JOB_COPY ? 0 : FP8D_F32, &job->out.data,
                                     &test_error));
  }
  ASSERT_OK(file_writer_begin(writer, NULL, &test_error));
  const fp8d_status status = run_jobs(jobs, count);
  if (status == FP8D_OK) ASSERT_OK(file_writer_commit(writer, &test_error));
  file_writer_close(writer);
  return status;
}

static file_tensor tensor_of(const file_reader *file, const char *name, fp8d_tile tile) {
  file_tensor tensor = file_tensor_of(test_entry(file, name), file_find_suffixed(file, name, "_s"));
  tensor.scheme.tile = tile;
  return tensor;
}

static file_tensor source_in(const char *path, const char *name, fp8d_tile tile) {
  return tensor_of(test_open(path), name, tile);
}

static fp8d_tensor in_memory(const file_entry *entry, bool with_data) {
  fp8d_tensor tensor = file_entry_tensor(entry);
  tensor.data = with_data ? test_data(entry) : test_zeros(entry->bytes);
  return tensor;
}

static void expect_content(const file_entry *entry, const fp8d_tensor *wanted) {
  ck_assert_msg(memcmp(test_data(entry), wanted->data, (size_t)entry->bytes) == 0, "%s differs",
                entry->name);
}

static void expect_near(double found, double wanted) {
  ck_assert_double_le(fabs(found - wanted), 1e-6 * fabs(wanted));
}

/* Magnitudes over sixteen octaves, with rare far larger ones, so that every tile's amax matters. */
static float *random_values(int64_t count, uint64_t seed) {
  float *values = test_zeros(4 * count);
  for (int64_t i = 0; i < count; i++) {
    const uint64_t bits = test_random(&seed);
    const uint32_t exponent = 112 + (bits >> 32 & 15) + (bits >> 48 == 0 ? 3 : 0);
    values[i] = fp8_from_bits(((uint32_t)bits & 0x807FFFFF) | exponent << 23);
  }
  return values;
}

static fp8d_stats expect_quantized(const fp8d_tensor *x, const file_tensor *q, uint32_t options) {
  const fp8d_tensor codes = in_memory(q->data, false);
  const fp8d_tensor scales = in_memory(q->scale, false);
  fp8d_stats stats = {0};
  const fp8d_tensor figures = fp8_vector(FP8D_F64, sizeof stats / sizeof(double), &stats);
  const fp8d_op op =
      FP8D_OP(FP8D_OP_QUANTIZE, .x = {x, 1}, .out = {&codes, 1}, .tile = q->scheme.tile,
              .scale_inv = {&scales, 1}, .stats = {&figures, 1}, .options = options);
  ASSERT_OK(fp8d_run(client, &op, 1, NULL, &test_error));
  expect_content(q->data, &codes);
  expect_content(q->scale, &scales);
  return stats;
}

static fp8d_tensor dequantized(const file_tensor *q, const file_entry *like) {
  const fp8d_tensor codes = in_memory(q->data, true);
  const fp8d_tensor scales = in_memory(q->scale, true);
  const fp8d_tensor values = in_memory(like, false);
  const fp8d_op op = FP8D_OP(FP8D_OP_DEQUANTIZE, .x = {&codes, 1}, .scale_inv = {&scales, 1},
                             .out = {&values, 1}, .tile = q->scheme.tile);
  ASSERT_OK(fp8d_run(client, &op, 1, NULL, &test_error));
  return values;
}

static const struct {
  int64_t shape[3];
  fp8d_tile tile, second_tile;
  bool mx;
  uint32_t options;
} layouts[] = {
    {{1, 1801, 1003}, FP8D_TILE_TENSOR, FP8D_TILE_ROW},                     /* two passes */
    {{2, 901, 1003}, FP8D_TILE_ROW, FP8D_TILE_BLOCK, .options = FP8D_POW2}, /* whole rows */
    {{1, 2, 1700001}, FP8D_TILE_ROW, FP8D_TILE_MX},    /* a row takes two passes */
    {{1, 5, 400003}, FP8D_TILE_ROW, FP8D_TILE_COLUMN}, /* a row is several grains */
    {{1, 1, 1800007}, FP8D_TILE_MX, FP8D_TILE_TENSOR, true, FP8D_MX_FLOOR}, /* parts of a row */
    {{1, 1000003, 1}, FP8D_TILE_GROUP, FP8D_TILE_COLUMN}, /* scales outweigh the data */
    {{3, 300, 2001}, FP8D_TILE_BLOCK, FP8D_TILE_GROUP},   /* whole bands */
    {{1, 131, 14001}, FP8D_TILE_BLOCK, {7, 9}, true},     /* a band takes two passes */
    {{2, 1100, 500}, FP8D_TILE_COLUMN, FP8D_TILE_BLOCK},  /* a matrix does */
    {{2, 2, 530001}, FP8D_TILE_COLUMN, {2, 2}},           /* in strips */
    {{1, 700001, 0}, FP8D_TILE_ROW, FP8D_TILE_TENSOR},    /* scales of nothing */
};

static void check_reductions(const file_tensor *x, const file_tensor *q, const float *values,
                             const float *estimates) {
  pipeline_job jobs[] = {{PIPELINE_JOB_AMAX, .x = *x},
                         {PIPELINE_JOB_SUM_SQUARES, .x = *q, .factor = 0.5F},
                         {PIPELINE_JOB_COMPARE, .x = *x, .y = *q}};
  ASSERT_OK(run_jobs(jobs, 3));
  float amax = 0;
  double squares = 0;
  double error_squares = 0;
  int64_t differing = 0;
  for (int64_t i = 0; i < x->data->elements; i++) {
    const double error = (double)values[i] - estimates[i];
    amax = fabsf(values[i]) > amax ? fabsf(values[i]) : amax;
    squares += 0.25 * estimates[i] * estimates[i];
    error_squares += error * error;
    differing += error != 0;
  }
  ck_assert(jobs[0].amax == amax);
  expect_near(jobs[1].sum, squares);
  expect_near(jobs[2].stats.error_squares, error_squares);
  ck_assert_int_eq(jobs[2].differing, differing);
}

START_TEST(windows_give_what_one_call_gives) {
  const int64_t *shape = layouts[_i].shape;
  const float *values = random_values(shape[0] * shape[1] * shape[2], (uint64_t)_i);
  TEST_SAVE("x", {"w", FP8D_F32, 3, {shape[0], shape[1], shape[2]}, values});
  const file_tensor x = source_in("x", "w", (fp8d_tile){0});
  const fp8d_tensor whole = in_memory(x.data, true);

  const uint32_t options = layouts[_i].options;
  const fp8_scheme scheme = {layouts[_i].tile, FP8D_E4M3FN, layouts[_i].mx ? FP8D_E8M0 : FP8D_F32,
                             .pow2 = options & FP8D_POW2, .mx_floor = options & FP8D_MX_FLOOR};
  pipeline_job job = {PIPELINE_JOB_QUANTIZE, x, .out.scheme = scheme};
  ASSERT_OK(run_into("q", &job, 1));
  const file_tensor q = source_in("q", "w", scheme.tile);
  const fp8d_stats stats = expect_quantized(&whole, &q, options);
  expect_near(job.stats.sum_squares, stats.sum_squares);
  expect_near(job.stats.error_squares, stats.error_squares);
  ck_assert(job.stats.max_error == stats.max_error && job.stats.flushed == stats.flushed &&
            job.stats.clipped == stats.clipped && !job.nonfinite);

  job = (pipeline_job){PIPELINE_JOB_DEQUANTIZE, .x = q};
  ASSERT_OK(run_into("back", &job, 1));
  const fp8d_tensor back = dequantized(&q, x.data);
  expect_content(test_entry(test_open("back"), "w"), &back);
  check_reductions(&x, &q, values, back.data);

  job = (pipeline_job){PIPELINE_JOB_QUANTIZE, .x = q,
                       .out.scheme = {layouts[_i].second_tile, FP8D_E5M2, FP8D_F32}};
  ASSERT_OK(run_into("converted", &job, 1));
  const file_tensor converted = source_in("converted", "w", layouts[_i].second_tile);
  expect_quantized(&back, &converted, 0);
}
END_TEST

START_TEST(many_small_tensors_keep_their_own_results) {
  enum { COUNT = 2500, SPOILED = 1234 };
  test_tensor *tensors = test_zeros((COUNT + 1) * sizeof *tensors);
  for (int i = 0; i < COUNT; i++) {
    char *name = test_zeros(8);
    snprintf(name, 8, "%04d", i);
    tensors[i] =
        (test_tensor){name, i % 3 ? FP8D_F32 : FP8D_I32, 2, {i % 5, 7}, random_values(28, i)};
  }
  ((float *)tensors[SPOILED].data)[9] = INFINITY;
  test_save("x", tensors);
  const file_reader *x = test_open("x");
  pipeline_job *jobs = test_zeros(COUNT * sizeof *jobs);
  for (pipeline_job_kind kind = PIPELINE_JOB_QUANTIZE; kind <= PIPELINE_JOB_SCALE; kind += 2) {
    for (int i = 0; i < COUNT; i++)
      jobs[i] =
          (pipeline_job){i % 3 ? kind : PIPELINE_JOB_COPY, .x = {x->by_name[i]},
                         .out.scheme = {{i < 2000, FP8D_ALL}, FP8D_E5M2, FP8D_F32}, .factor = 1};
    ASSERT_OK(run_into("out", jobs, COUNT));
    const file_reader *out = test_open("out");
    for (int i = 0; i < COUNT; i++) {
      ck_assert_int_eq(jobs[i].nonfinite, i == SPOILED);
      const fp8d_tensor whole = in_memory(x->by_name[i], true);
      const file_tensor q = tensor_of(out, tensors[i].name, jobs[i].out.scheme.tile);
      if (jobs[i].kind == PIPELINE_JOB_QUANTIZE)
        expect_near(jobs[i].stats.error_squares, expect_quantized(&whole, &q, 0).error_squares);
      else
        expect_content(q.data, &whole);
    }
  }
  jobs[SPOILED].require_finite = true;
  ASSERT_FAILS(run_into("out", jobs, COUNT), FP8D_BAD_FILE, "x: 1234: it holds NaN");
}
END_TEST

START_TEST(a_given_amax_or_scale_stands_in) {
  TEST_SAVE("x", {"a", FP8D_F32, 1, {2}, (float[]){1, -7}}, {"b", FP8D_F32, 1, {1}, (float[]){1}},
            {"none", FP8D_F32, 1, {0}, ""});
  pipeline_job jobs[] = {
      {PIPELINE_JOB_QUANTIZE, .x = source_in("x", "a", (fp8d_tile){0}), .given_amax = 14},
      {PIPELINE_JOB_QUANTIZE, .x = source_in("x", "b", (fp8d_tile){0}), .given_scale = 4},
      {PIPELINE_JOB_QUANTIZE, .x = source_in("x", "none", (fp8d_tile){0}), .given_amax = 14}};
  for (int i = 0; i < 3; i++) jobs[i].out.scheme = E4M3_BY_TENSOR;
  ASSERT_OK(run_into("q", jobs, 3));
  ck_assert_mem_eq(test_expect("q", "a", "e4m3fn[2]"), "\x60\xF6", 2); /* 32 and -224 */
  ck_assert_mem_eq(test_expect("q", "b", "e4m3fn[1]"), "\x48", 1);     /* 4 */
  ck_assert(*(float *)test_expect("q", "a_s", "f32[]") == 1.0F / 32);
  ck_assert(*(float *)test_expect("q", "b_s", "f32[]") == 0.25F);
  ck_assert(*(float *)test_expect("q", "none_s", "f32[]") == 1.0F / 32);
}
END_TEST

/* Both take the second of two passes, but only a derived amax keeps Inf from saturating. The second
 * job's window is small enough to share a batch with the last window of the other. */
START_TEST(a_given_amax_does_not_share_operations_with_a_found_one) {
  enum { LARGE = 1801 * 1003 };
  TEST_SAVE("x", {"large", FP8D_F32, 1, {LARGE}, random_values(LARGE, 1)},
            {"small", FP8D_F32, 1, {1}, (float[]){INFINITY}});
  pipeline_job jobs[] = {{PIPELINE_JOB_QUANTIZE, source_in("x", "large", (fp8d_tile){0}),
                          .out.scheme = E4M3_BY_TENSOR},
                         {PIPELINE_JOB_QUANTIZE, source_in("x", "small", (fp8d_tile){0}),
                          .out.scheme = E4M3_BY_TENSOR, .given_amax = 1}};
  ASSERT_OK(run_into("q", jobs, 2));
  ck_assert_mem_eq(test_expect("q", "small", "e4m3fn[1]"), "\x7E", 1); /* 448 */
}
END_TEST

START_TEST(scales_may_have_any_dtype_shape_and_file) {
  static const test_tensor scales[] = {{"s", FP8D_BF16, 1, {2}, "\0\x40\x80\x33"},
                                       {"s", FP8D_F16, 2, {1, 2}, "\0\x40\1\0"},
                                       {"s", FP8D_U8, 2, {2, 1}, "\x80\x67"}};
  TEST_SAVE("codes", {"w", FP8D_E4M3FN, 2, {2, 2}, "\x38\x40\x38\xC0"}); /* 1, 2, 1, -2 */
  TEST_SAVE("scales", scales[_i]);
  pipeline_job job = {PIPELINE_JOB_DEQUANTIZE,
                      .x = source_in("codes", "w", (fp8d_tile)FP8D_TILE_ROW)};
  ASSERT_FAILS(run_into("out", &job, 1), FP8D_BAD_FILE, "its scale is missing");
  job.x = file_tensor_of(job.x.data, test_entry(test_open("scales"), "s"));
  job.x.scheme.tile = (fp8d_tile)FP8D_TILE_ROW;
  ASSERT_OK(run_into("out", &job, 1));
  const float *w = test_expect("out", "w", "f32[2,2]");
  ck_assert(w[0] == 2 && w[1] == 4 && w[2] == 0x1p-24F && w[3] == -0x1p-23F);
  job.x.scheme.tile = (fp8d_tile){1, 1};
  ASSERT_FAILS(run_into("out", &job, 1), FP8D_BAD_FILE, "its tiles need [2,2]");
  job.x.scheme.format = FP8D_E5M2;
  ASSERT_FAILS(run_into("out", &job, 1), FP8D_INVALID, "lack the dtypes of its scheme");
}
END_TEST

START_TEST(a_run_ends_when_cancelled_or_when_its_input_shrinks) {
  test_raw_safetensors("x", "{'w':{'dtype':'F32','shape':[9000000],'data_offsets':[0,36000000]}}",
                       NULL, 36000000);
  pipeline_job job = {PIPELINE_JOB_SUM, .x = source_in("x", "w", (fp8d_tile){0}), .factor = 1};
  cancel_at = 1;
  ASSERT_FAILS(run_jobs(&job, 1), FP8D_CANCELLED, "cancelled");
  ck_assert_int_lt(progressed, 9000000);
  cancel_at = INT64_MAX;
  ck_assert_int_eq(truncate("x", 20000000), 0);
  ASSERT_FAILS(run_jobs(&job, 1), FP8D_IO, "x: the file became shorter");
}
END_TEST

static void open_client(void) { ASSERT_OK(fp8d_connect("embedded", NULL, &client, &test_error)); }
static void close_client(void) { fp8d_close(client); }

TEST_CASES(pipeline) {
  tcase_add_checked_fixture(cases, open_client, close_client);
  tcase_add_loop_test(cases, windows_give_what_one_call_gives, 0, sizeof layouts / sizeof *layouts);
  tcase_add_test(cases, many_small_tensors_keep_their_own_results);
  tcase_add_test(cases, a_given_amax_or_scale_stands_in);
  tcase_add_test(cases, a_given_amax_does_not_share_operations_with_a_found_one);
  tcase_add_loop_test(cases, scales_may_have_any_dtype_shape_and_file, 0, 3);
  tcase_add_test(cases, a_run_ends_when_cancelled_or_when_its_input_shrinks);
}
