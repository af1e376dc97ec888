/* Calls that are queued on the caller's stream: directly, as plans, and in graphs. */
#include "engine/engine.h"
#include "tests/gpu/runtime/ordered_support.h"

static cudaStream_t stream;

static void start(void) {
  test_client = gpu_connect("embedded", "auto");
  stream = gpu_new_stream();
}

static fp8d_status finish(fp8d_status status) {
  ASSERT_CUDA(cudaStreamSynchronize(stream));
  return status;
}

static fp8d_status run_directly(void *client, const fp8d_op *ops, size_t count, fp8d_error *error) {
  return finish(fp8d_run(client, ops, count, ORDERED(stream), error));
}

static fp8d_status run_as_plan(void *client, const fp8d_op *ops, size_t count, fp8d_error *error) {
  fp8d_plan *plan;
  FP8_TRY(fp8d_plan_create(client, ops, count, &plan, error));
  const fp8d_status status = fp8d_plan_run(plan, ORDERED(stream), error);
  fp8d_plan_free(plan);
  return finish(status);
}

static fp8d_status run_in_graph(void *client, const fp8d_op *ops, size_t count, fp8d_error *error) {
  fp8_batch_summary summary;
  if (fp8_batch_check(ops, count, &summary, NULL) != FP8D_OK || !engine_can_order(ops, count))
    return run_directly(client, ops, count, error);
  ASSERT_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  const fp8d_status status = fp8d_run(client, ops, count, ORDERED(stream), error);
  cudaGraphExec_t graph = gpu_end_capture(stream);
  ASSERT_CUDA(cudaGraphLaunch(graph, stream));
  finish(status);
  ASSERT_CUDA(cudaGraphExecDestroy(graph));
  return status;
}

/* Each way takes its share of the cases. */
START_TEST(ordered_calls_conform) {
  static __typeof__(run_directly) *const ways[] = {run_directly, run_as_plan, run_in_graph};
  start();
  conf_target target = gpu_device_target(test_client);
  target.run = ways[_i];
  gpu_assert_target_conforms(target, NULL, _i, 3);
  ck_assert_int_gt(gpu_ordered_batches(), 300);
  test_disconnect();
}
END_TEST

enum { TENSORS = 3, ROWS = 8, COLS = 40, COUNT = TENSORS * ROWS * COLS, STEPS = 4 };

typedef struct training {
  float weights[COUNT], grads[COUNT], m[COUNT], v[COUNT];
  int64_t steps[TENSORS];
  float scale_inv[TENSORS], unscale;
  uint8_t codes[COUNT];
} training;

/* Unscales, clips, updates and casts by a delayed recipe; an overflow skips all of that. */
static void take_step(training *at, fp8d_place place) {
  fp8d_tensor lists[7][TENSORS];
  for (int i = 0, first = 0; i < TENSORS; i++, first += ROWS * COLS) {
    const fp8d_tensor own[] = {HOST(F32, at->weights + first, ROWS, COLS),
                               HOST(F32, at->grads + first, ROWS, COLS),
                               HOST(F32, at->m + first, ROWS, COLS),
                               HOST(F32, at->v + first, ROWS, COLS),
                               HOST(E4M3FN, at->codes + first, ROWS, COLS),
                               HOST(I64, at->steps + i, 1),
                               HOST(F32, at->scale_inv + i, 1)};
    for (int role = 0; role < 7; role++) {
      lists[role][i] = own[role];
      lists[role][i].place = place;
    }
  }
#define ALL(role) ((fp8d_list){lists[role], TENSORS})
  const fp8d_list unscale = LIST({FP8D_F32, .place = place, .data = &at->unscale});
  const fp8d_list norm = LIST({FP8D_F32, .place = FP8D_TEMP, .temp = 0});
  const fp8d_list flag = LIST({FP8D_I32, .place = FP8D_TEMP, .temp = 1});
  ASSERT_OK(QUEUE(stream, OP(L2NORM, .x = ALL(1), .unscale = unscale, .total = norm, .flag = flag),
                  OP(ADAM, .x = ALL(0), .grad = ALL(1), .m = ALL(2), .v = ALL(3), .out = ALL(4),
                     .step = ALL(5), .scale_inv = ALL(6), .unscale = unscale, .total = norm,
                     .skip = flag, .max_norm = 1e9F, .lr = 0.1F, .beta1 = 0.9, .beta2 = 0.99,
                     .adam_epsilon = 1e-8F, .recipe = "weights")));
  ASSERT_OK(QUEUE(stream, OP(RECIPE_UPDATE, .recipe = "weights")));
}

static void give_gradients(training *to, int step) {
  for (int i = 0; i < COUNT; i++) to->grads[i] = (float)(i * (step + 3) % 17 - 8);
  if (step == 2) to->grads[5] = __builtin_inff();
  to->unscale = 1.0F / (float)(1 << step);
}

static void start_training(const char *device, float scales[TENSORS]) {
  test_client = gpu_connect("embedded", device);
  ASSERT_OK(RUN(RECIPE_CREATE, .recipe = "weights", .slots = TENSORS, .history = 2));
  memset(scales, 0, TENSORS * sizeof *scales);
}

static void end_training(float scales[TENSORS]) {
  ASSERT_OK(RUN(COPY, .x = LIST(PART("weights", SCALE)), .out = LIST(HOST(F32, scales, TENSORS))));
  test_disconnect();
}

START_TEST(replays_of_a_training_step_equal_steps_on_the_cpu) {
  static training wanted, got;
  float wanted_scales[TENSORS], scales[TENSORS];
  start_training("cpu", wanted_scales);
  for (int step = 0; step < STEPS; step++) {
    give_gradients(&wanted, step);
    take_step(&wanted, FP8D_HOST);
  }
  end_training(wanted_scales);
  ck_assert_int_eq(wanted.steps[0], STEPS - 1);

  start_training("auto", scales);
  stream = gpu_new_stream();
  training *on_gpu = gpu_copy_of(&got, sizeof got);
  ASSERT_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  take_step(on_gpu, FP8D_DEVICE);
  cudaGraphExec_t graph = gpu_end_capture(stream);
  for (int step = 0; step < STEPS; step++) {
    give_gradients(&got, step);
    gpu_copy_after(stream, on_gpu->grads, got.grads, sizeof got.grads);
    gpu_copy_after(stream, &on_gpu->unscale, &got.unscale, sizeof got.unscale);
    ASSERT_CUDA(cudaGraphLaunch(graph, stream));
  }
  end_training(scales); /* which has to wait for the last replay by itself */
  gpu_copy_after(stream, &got, on_gpu, sizeof got);
  ASSERT_SAME_BYTES(&got, &wanted, sizeof got);
  ASSERT_SAME_BYTES(scales, wanted_scales, sizeof scales);
  ASSERT_CUDA(cudaGraphExecDestroy(graph));
}
END_TEST

/* The list is long enough for its table to take several kernels' parameters. */
START_TEST(a_graph_keeps_its_table_and_host_scalars_and_needs_no_plan) {
  enum { LONG = 300 };
  static float values[LONG];
  static fp8d_tensor list[LONG];
  start();
  for (int i = 0; i < LONG; i++) values[i] = (float)i;
  float *x = gpu_copy_of(values, sizeof values);
  for (int i = 0; i < LONG; i++) list[i] = DEVICE(F32, x + i, 1);
  float factor = 2;
  fp8d_op op =
      OP(SCALE, .x = {list, LONG}, .out = {list, LONG}, .scale = LIST({FP8D_F32, .data = &factor}));
  fp8d_plan *plan;
  ASSERT_OK(fp8d_plan_create(test_client, &op, 1, &plan, &test_error));
  ASSERT_OK(fp8d_plan_run(plan, ORDERED(stream), &test_error));
  factor = 3;
  ASSERT_OK(fp8d_plan_run(plan, ORDERED(stream), &test_error));
  factor = 5;
  ASSERT_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  ASSERT_OK(fp8d_plan_run(plan, ORDERED(stream), &test_error));
  cudaGraphExec_t graph = gpu_end_capture(stream);
  factor = 7;
  fp8d_plan_free(plan);
  op.x.count = op.out.count = LONG / 2;
  ASSERT_OK(QUEUE(stream, op));
  for (int i = 0; i < 2; i++) ASSERT_CUDA(cudaGraphLaunch(graph, stream));
  gpu_copy_after(stream, values, x, sizeof values);
  for (int i = 0; i < LONG; i++) ck_assert_float_eq(values[i], i * 150 * (i < LONG / 2 ? 7 : 1));
  ASSERT_CUDA(cudaGraphExecDestroy(graph));
  test_disconnect();
}
END_TEST

START_TEST(a_call_that_must_wait_does_so_and_cannot_be_captured) {
  start();
  float norm = 0;
  const fp8d_op op = OP(L2NORM, .x = LIST(DEVICE(F32, COPY_OF(float, 3, 4), 2)),
                        .total = LIST(HOST(F32, &norm, 1)));
  ASSERT_OK(QUEUE(stream, op));
  ck_assert_float_eq(norm, 5);
  ck_assert_int_eq(gpu_ordered_batches(), 0);
  ASSERT_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  ASSERT_FAILS(QUEUE(stream, op), FP8D_UNSUPPORTED, "outputs on the GPU");
  ASSERT_CUDA(cudaGraphExecDestroy(gpu_end_capture(stream)));
  test_disconnect();
}
END_TEST

START_TEST(a_graph_holds_work_on_state_that_has_met_no_device_tensor) {
  start();
  float value = 1;
  const fp8d_list kept = LIST(NAMED("kept"));
  const fp8d_op read = OP(READ, .x = kept, .out = LIST(HOST(F32, &value, 1)));
  ASSERT_OK(BATCH(OP(CREATE, .out = LIST(NEW(F32, "kept", 1))),
                  OP(WRITE, .x = LIST(HOST(F32, &value, 1)), .out = kept)));
  ASSERT_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  ASSERT_FAILS(QUEUE(stream, read), FP8D_UNSUPPORTED, "CUDA graph");
  ASSERT_OK(QUEUE(stream, OP(SCALE, .x = kept, .out = kept, .factor = 2)));
  cudaGraphExec_t graph = gpu_end_capture(stream);
  for (int i = 0; i < 3; i++) ASSERT_CUDA(cudaGraphLaunch(graph, stream));
  ASSERT_OK(BATCH(read));
  ck_assert_float_eq(value, 8);
  ASSERT_CUDA(cudaGraphExecDestroy(graph));
  test_disconnect();
}
END_TEST

START_TEST(memory_that_is_freed_behind_an_ordered_call_comes_back_as_zeros) {
  start();
  const fp8d_list one = LIST(DEVICE(F32, COPY_OF(float, 1), 1));
  for (int round = 0; round < 8; round++) {
    void *block;
    ASSERT_OK(fp8d_alloc(test_client, FP8D_DEVICE, 4, &block, &test_error));
    ck_assert_float_eq(gpu_float_after(stream, block), 0);
    for (int i = 0; i < 8; i++)
      ASSERT_OK(QUEUE(stream, OP(COPY, .x = one, .out = LIST(DEVICE(F32, block, 1)))));
    fp8d_free(test_client, block);
  }
  test_disconnect();
}
END_TEST

TEST_CASES(ordered) {
  if (!gpu_present("ordered")) return;
  tcase_add_loop_test(cases, ordered_calls_conform, 0, 3);
  tcase_add_test(cases, replays_of_a_training_step_equal_steps_on_the_cpu);
  tcase_add_test(cases, a_graph_keeps_its_table_and_host_scalars_and_needs_no_plan);
  tcase_add_test(cases, a_graph_holds_work_on_state_that_has_met_no_device_tensor);
  tcase_add_test(cases, memory_that_is_freed_behind_an_ordered_call_comes_back_as_zeros);
  tcase_add_test(cases, a_call_that_must_wait_does_so_and_cannot_be_captured);
}
