/* The kernels on lists that no single operation makes: tasks that differ in everything but kind. */
#include <stdlib.h>

#include "cuda/launch.h"
#include "tests/simulator/device/checks/fixture.h"
#include "tests/simulator/device/device.h"
#include "tests/support/test.h"

static const fp8d_op_kind kinds[] = {FP8D_OP_QUANTIZE,   FP8D_OP_QUANTIZE, FP8D_OP_QUANTIZE,
                                     FP8D_OP_DEQUANTIZE, FP8D_OP_AMAX,     FP8D_OP_SUM,
                                     FP8D_OP_SCALE,      FP8D_OP_ADAM,     FP8D_OP_TRANSPOSE,
                                     FP8D_OP_COPY,       FP8D_OP_ZERO};

START_TEST(mixed_lists_match_the_cpu) {
  for (int round = 0; round < (test_full() ? 200 : 8); round++) {
    sim_device_set_hardware_fp8(round % 2);
    test_fixture *fixture = fixture_new(kinds[_i], round % 8 < 2 ? 1 : 20,
                                        round % 3 ? 20000 : 100000, 1000 * _i + round);
    const char *difference = fixture_difference(fixture);
    ck_assert_msg(!difference, "round %d: %s", round, difference);
    fixture_free(fixture);
  }
}
END_TEST

#define ROWS(rows, cols)                                                                           \
  { FP8D_OP_QUANTIZE, rows, cols, 1, cols }

/* The shapes of models, and those on either side of what each aligned kernel takes. */
static const struct {
  const char *kernel;
  fixture_model model;
} models[] = {{"aligned_rows", ROWS(7, 3072)},
              {"aligned_rows", ROWS(5, 4096)},
              {"aligned_rows", ROWS(5, 5120)},
              {"aligned_rows", ROWS(5, 7168)},
              {"aligned_rows", ROWS(3, 11008)},
              {"aligned_rows", ROWS(3, 14336)},
              {"aligned_rows", ROWS(3, 16384)},
              {"aligned_rows", ROWS(70, 264)},
              {"aligned_rows", {FP8D_OP_QUANTIZE, 5, 3072, 1, 1024}},
              {"long_strips", ROWS(3, 16392)},
              {"aligned_groups", {FP8D_OP_QUANTIZE, 5, 5120, 1, 32}},
              {"aligned_groups", {FP8D_OP_QUANTIZE, 7, 3072, 1, 64}},
              {"aligned_groups", {FP8D_OP_QUANTIZE, 3, 11008, 1, 128}},
              {"aligned_groups", {FP8D_OP_QUANTIZE, 3, 7168, 1, 256}},
              {"short_strips", {FP8D_OP_QUANTIZE, 3, 3072, 1, 16}},
              {"short_strips", {FP8D_OP_QUANTIZE, 3, 3072, 1, 96}},
              {"aligned_blocks", {FP8D_OP_QUANTIZE, 129, 3072, 128, 128}},
              {"aligned_blocks", {FP8D_OP_QUANTIZE, 261, 264, 128, 128}},
              {"amax_columns", {FP8D_OP_AMAX, 33, 5120, 33, 1}},
              {"amax_columns", {FP8D_OP_AMAX, 650, 136, 650, 1}},
              {"cast_columns", {FP8D_OP_QUANTIZE, 33, 3072, 33, 1, true}},
              {"cast_columns", {FP8D_OP_QUANTIZE, 261, 136, 261, 1, true}},
              {"aligned_amax", {FP8D_OP_AMAX, 5, 14336}},
              {"aligned_cast", {FP8D_OP_QUANTIZE, 5, 11008, .has_given_scales = true}},
              {"sum", {FP8D_OP_SUM, 7, 7168}}};

START_TEST(the_shapes_of_models_match_the_cpu) {
  for (int round = 0; round < (test_full() ? 60 : 3); round++) {
    sim_device_set_hardware_fp8(round % 3 != 1);
    const fixture_model *model = &models[_i].model;
    const int64_t count = fp8_min(16, 1000000 / (model->rows * model->cols));
    test_fixture *fixture = fixture_of_model(model, round % 3 == 2 ? 1 : count, 1000 * _i + round);
    const char *difference = fixture_difference(fixture);
    ck_assert_msg(!difference, "round %d: %s", round, difference);
    fixture_free(fixture);
  }
  ck_assert_msg(kernel_has_run(models[_i].kernel), "%s did not run", models[_i].kernel);
}
END_TEST

enum { ELEMENTS = 600000 };

/* A grid of each form of grain, with whole tiles if scales are derived. */
static const struct {
  fp8d_op_kind kind;
  fp8_grid grid;
} summed[] = {{FP8D_OP_SUM, {1, ELEMENTS, 1, ELEMENTS, 0, 1}},
              {FP8D_OP_QUANTIZE, {600, 1000, 1, 1000, 600, 1}},
              {FP8D_OP_QUANTIZE, {2, 300000, 1, 1000, 2, 300}},
              {FP8D_OP_QUANTIZE, {200, 600, 128, 128, 2, 5}}};

static float x[ELEMENTS + 1], scales[ELEMENTS];
static uint8_t codes[ELEMENTS];

/* Values from 2^-31 to 2^32, so that nearly every addition rounds. */
static fp8_task summing_task(const fp8d_op *op, const fp8_grid *grid, float *values,
                             fp8d_stats *sums) {
  uint64_t random = 5;
  for (int i = 0; i < ELEMENTS; i++)
    values[i] = fp8_from_bits(((uint32_t)test_random(&random) & 0x9FFFFFFF) + (96U << 23));
  fp8_task task = {.op = op, .range = {0, ELEMENTS}, .grid = *grid};
  task.data[FP8_X] = values;
  task.dtype[FP8_X] = FP8D_F32;
  task.data[op->kind == FP8D_OP_SUM ? FP8_EACH : FP8_STATS] = sums;
  if (op->kind == FP8D_OP_SUM) return task;
  task.data[FP8_OUT] = codes;
  task.dtype[FP8_OUT] = FP8D_E4M3FN;
  task.data[FP8_SCALE_INV] = scales;
  task.dtype[FP8_SCALE_INV] = FP8D_F32;
  return task;
}

START_TEST(sums_keep_their_bits) {
  const fp8d_op op = FP8D_OP(summed[_i].kind);
  const fp8_grid *grid = &summed[_i].grid;
  fp8d_stats whole = {0}, cut = {0}, merged = {0}, other = {0};
  fp8_task task = summing_task(&op, grid, x, &whole);
  launch_now(&task, 1, 0);
  ck_assert(whole.sum_squares != 0);

  task = summing_task(&op, grid, x, &cut);
  int pieces = 0;
  for (int64_t at = 0; at < ELEMENTS; at = fp8_task_next_cut(&task, at), pieces++) {
    fp8_task piece = task;
    fp8_task_narrow(&piece, (fp8_range){at, fp8_task_next_cut(&task, at) - at});
    launch_now(&piece, 1, 0);
  }
  ck_assert_int_ge(pieces, 3);
  ck_assert_mem_eq(&cut, &whole, sizeof whole);

  /* Misaligned, behind another task, and through a workspace that fills up several times. */
  fp8_task pair[2] = {summing_task(&op, grid, x + 1, &other),
                      summing_task(&op, grid, x + 1, &merged)};
  pair[0].range.count = fp8_task_next_cut(&pair[0], 0);
  const int64_t before = kernels_run;
  launch_now(pair, 2, 11 * (op.kind == FP8D_OP_SUM ? sizeof(double) : sizeof(fp8d_stats)));
  ck_assert_int_ge(kernels_run - before, 6);
  ck_assert_mem_eq(&merged, &whole, sizeof whole);
}
END_TEST

/* Aligned 2-byte elements take a path of their own. */
START_TEST(a_sum_of_halves_keeps_its_bits_at_any_alignment) {
  static _Alignas(16) uint16_t halves[ELEMENTS + 1];
  const fp8d_op op = FP8D_OP(FP8D_OP_SUM, .options = FP8D_SQUARES);
  double sums[2] = {0};
  for (int offset = 0; offset < 2; offset++) {
    uint64_t random = 5;
    for (int i = 0; i < ELEMENTS; i++) halves[offset + i] = test_random(&random) & 0xBFFF;
    const fp8_task task = {&op,
                           {0, ELEMENTS},
                           .grid = {1, ELEMENTS, 1, ELEMENTS, 0, 1},
                           .data = {[FP8_X] = halves + offset, [FP8_EACH] = &sums[offset]},
                           .dtype = {[FP8_X] = _i ? FP8D_F16 : FP8D_BF16}};
    launch_now(&task, 1, 0);
  }
  ck_assert_double_gt(sums[0], 0);
  ck_assert_mem_eq(&sums[0], &sums[1], sizeof *sums);
}
END_TEST

/* More grains than the second stage takes in one round. Pages that stay 0 cost no memory. */
START_TEST(every_grain_of_a_long_sum_counts) {
  enum { GRAINS = 300 };
  const int64_t count = GRAINS * FP8_GRAIN;
  const fp8d_op op = FP8D_OP(FP8D_OP_SUM);
  float *values = calloc(count, sizeof *values);
  double sum = 0.5;
  ck_assert_ptr_nonnull(values);
  for (int grain = 0; grain < GRAINS; grain++) values[grain * (FP8_GRAIN + 801)] = (float)grain + 1;
  const fp8_task task = {&op,
                         {0, count},
                         .grid = {1, count, 1, count, 0, 1},
                         .data = {[FP8_X] = values, [FP8_EACH] = &sum},
                         .dtype = {[FP8_X] = FP8D_F32}};
  launch_now(&task, 1, 0);
  ck_assert_double_eq(sum, 0.5 + GRAINS * (GRAINS + 1) / 2.0);
  free(values);
}
END_TEST

START_TEST(the_longest_list_is_one_kernel) {
  const fp8d_op op = FP8D_OP(FP8D_OP_ADVANCE);
  fp8_task *tasks = calloc(KERNEL_LAUNCH_TASKS, sizeof *tasks);
  static int64_t steps[KERNEL_LAUNCH_TASKS];
  ck_assert_ptr_nonnull(tasks);
  for (size_t i = 0; i < KERNEL_LAUNCH_TASKS; i++) {
    steps[i] = (int64_t)i;
    tasks[i] =
        (fp8_task){&op, {0, 1}, .data = {[FP8_X] = &steps[i]}, .dtype = {[FP8_X] = FP8D_I64}};
  }
  launch_now(tasks, KERNEL_LAUNCH_TASKS, 0);
  ck_assert_int_eq(kernels_run, 1);
  size_t advanced = 0;
  for (size_t i = 0; i < KERNEL_LAUNCH_TASKS; i++) advanced += steps[i] == (int64_t)i + 1;
  ck_assert_uint_eq(advanced, KERNEL_LAUNCH_TASKS);
  free(tasks);
}
END_TEST

TEST_CASES(tasks) {
  tcase_add_loop_test(cases, mixed_lists_match_the_cpu, 0, sizeof kinds / sizeof *kinds);
  tcase_add_loop_test(cases, the_shapes_of_models_match_the_cpu, 0, sizeof models / sizeof *models);
  tcase_add_loop_test(cases, a_sum_of_halves_keeps_its_bits_at_any_alignment, 0, 2);
  tcase_add_loop_test(cases, sums_keep_their_bits, 0, sizeof summed / sizeof *summed);
  tcase_add_test(cases, every_grain_of_a_long_sum_counts);
  tcase_add_test(cases, the_longest_list_is_one_kernel);
}
