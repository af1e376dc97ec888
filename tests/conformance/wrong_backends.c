/* The harness must catch a back end that is wrong in one small way, and shrink the case. */
#include <math.h>

#include "conformance/case.h"
#include "cpu/cpu.h"
#include "engine/engine.h"
#include "tests/support/test.h"

/* Runs a task on the CPU back end, changing it before or its results after. */
typedef void fault(fp8_task *task, fp8d_op *op);

static fp8_backend *cpu;
static void (*run_correctly)(fp8_backend *backend, const fp8_task *tasks, size_t count);
static fault *planted;

static void run(const fp8_task *task) { run_correctly(cpu, task, 1); }

static void lose_tail(fp8_task *task, fp8d_op *op) {
  if (op->kind == FP8D_OP_AMAX && task->range.count > 16) task->range.count--;
  run(task);
}

static void drop_flag(fp8_task *task, fp8d_op *op) {
  if (op->kind == FP8D_OP_SCALE) task->data[FP8_FLAG] = NULL;
  run(task);
}

static void ignore_skip(fp8_task *task, fp8d_op *op) {
  if (op->kind == FP8D_OP_ADAM) task->data[FP8_SKIP] = NULL;
  run(task);
}

static void always_saturate(fp8_task *task, fp8d_op *op) {
  op->options &= ~FP8D_NO_SATURATE;
  run(task);
}

static void nudge_decay(fp8_task *task, fp8d_op *op) {
  op->weight_decay = nextafterf(op->weight_decay, 1);
  run(task);
}

static void forget_history(fp8_task *task, fp8d_op *op) {
  if (op->kind == FP8D_OP_UPDATE_SCALES) op->options |= FP8D_MOST_RECENT;
  run(task);
}

static void leave_transpose_stale(fp8_task *task, fp8d_op *op) {
  if (op->kind == FP8D_OP_QUANTIZE) task->data[FP8_TRANSPOSED] = NULL;
  run(task);
}

static void misround_one_tie(fp8_task *task, fp8d_op *op) {
  run(task);
  if (op->kind != FP8D_OP_QUANTIZE || task->dtype[FP8_X] != FP8D_BF16) return;
  const uint16_t tie = 0x3F88; /* 1.0625 */
  for (int64_t i = 0; i < task->range.count; i++)
    if (memcmp((char *)task->data[FP8_X] + 2 * i, &tie, 2) == 0)
      ((uint8_t *)task->data[FP8_OUT])[i] |= 1;
}

static void write_past_end(fp8_task *task, fp8d_op *op) {
  run(task);
  if (op->kind == FP8D_OP_QUANTIZE) ((char *)task->data[FP8_OUT])[task->range.count] = 0;
}

static void spoil_input(fp8_task *task, fp8d_op *op) {
  run(task);
  if (op->kind == FP8D_OP_DEQUANTIZE) *(char *)task->data[FP8_X] ^= 1;
}

static void scale_sum(fp8_task *task, double factor) {
  run(task);
  if (task->op->kind != FP8D_OP_SUM) return;
  double sum;
  memcpy(&sum, task->data[FP8_EACH], sizeof sum);
  sum *= factor;
  memcpy(task->data[FP8_EACH], &sum, sizeof sum);
}

static void sum_past_bound(fp8_task *task, fp8d_op *op __attribute__((unused))) {
  scale_sum(task, 1 + 1.5e-6);
}

static void sum_within_bound(fp8_task *task, fp8d_op *op __attribute__((unused))) {
  scale_sum(task, 1 + 4e-7);
}

static void sum_by_alignment(fp8_task *task, fp8d_op *op __attribute__((unused))) {
  scale_sum(task, (uintptr_t)task->data[FP8_X] % 32 ? 1 + 1e-12 : 1);
}

static const struct {
  fault *plant;
  const char *filter, *message;
} faults[] = {
    {lose_tail, "lengths/amax", "/17/#"},
    {drop_flag, "planted/", "(scale), flag[0], element 0: got 0"},
    {ignore_skip, "mixed/adam", "SKIP SKIP_SET"},
    {always_saturate, "boundaries/", "element 6478: got 240 (0x7F), not nan (0x80); x is 248 "},
    {always_saturate, "boundaries/", "at its smallest, boundaries/all_casts/f32/6479/"},
    {nudge_decay, "mixed/adam", "(adam)"},
    {forget_history, "delayed/", "delayed/steps"},
    {forget_history, "recipes/", "recipes/steps"},
    {always_saturate, "resident/", "(read), out[0]"},
    {leave_transpose_stale, "resident/", "(read), transposed[0]"},
    {misround_one_tie, "every-input/", "; x is 1.0625 (0x3F88)"},
    {write_past_end, "plain/", "out[0]: byte 1 past its end"},
    {spoil_input, "every-code/", "(dequantize), x[0], element 0"},
    {sum_past_bound, "sums/", "sums/l2norm"},
    {sum_by_alignment, "sums/", "this alignment gave"},
};

static void run_here(fp8_backend *backend __attribute__((unused)), const fp8_task *tasks,
                     size_t count) {
  for (size_t i = 0; i < count; i++) {
    fp8_task task = tasks[i];
    fp8d_op op = *task.op;
    task.op = &op;
    planted(&task, &op);
  }
}

static fp8d_status launch(fp8_backend *backend, int lane __attribute__((unused)),
                          const fp8_task *tasks, size_t count,
                          fp8d_error *error __attribute__((unused))) {
  run_here(backend, tasks, count);
  return FP8D_OK;
}

static fp8d_status run_on_link(void *link, const fp8d_op *ops, size_t count, fp8d_error *error) {
  engine_job job = {.ops = ops, .count = count};
  const fp8d_status status = engine_job_run(link, &job);
  *error = job.error;
  return status;
}

static fp8d_status check_with(fault *plant, const char *filter) {
  static fp8_backend_methods methods;
  planted = plant;
  ASSERT_OK(cpu_open(1, &cpu, &test_error));
  const fp8_backend_methods *own = cpu->methods;
  methods = *own;
  methods.launch = launch;
  methods.run_here = run_here;
  run_correctly = own->run_here;
  cpu->methods = &methods;

  engine_instance *engine;
  engine_link *link;
  ASSERT_OK(engine_open(&(engine_options){.device = "cpu", .cpu = cpu}, &engine, &test_error));
  ASSERT_OK(engine_link_open(engine, "", &link, &test_error));
  const fp8d_status status = conf_check(&(conf_target){.run = run_on_link, .context = link},
                                        &(conf_options){.seed = 5, .filter = filter}, &test_error);
  engine_link_close(link);
  engine_close(engine);
  return status;
}

START_TEST(a_wrong_back_end_fails) {
  ASSERT_FAILS(check_with(faults[_i].plant, faults[_i].filter), FP8D_INTERNAL, faults[_i].message);
  ASSERT_CONTAINS(test_error.message, "with seed 5");
}
END_TEST

/* The norm differs from the reference's, and so does all that is clipped by it. */
START_TEST(another_sum_within_the_bound_passes) {
  ASSERT_OK(check_with(sum_within_bound, "sums/,/optimizer/,/clip_chain/"));
}
END_TEST

TEST_CASES(wrong_backends) {
  tcase_add_loop_test(cases, a_wrong_back_end_fails, 0, CONF_COUNT_OF(faults));
  tcase_add_test(cases, another_sum_within_the_bound_passes);
}
