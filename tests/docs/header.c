/* Runs the examples in the public headers' comments, and each typed constructor. This file is
 * compiled both as C11 and as C++17. */
#include <fp8d.h>
#include <stdio.h>

#include "examples.inc"

static fp8d_client *client;
static fp8d_error error;
static int failures;

static void expect(int holds, const char *claim, int line) {
  if (holds) return;
  printf("header.c:%d: %s does not hold; the last error was '%s'\n", line, claim, error.message);
  failures++;
}

#define EXPECT(claim) expect(claim, #claim, __LINE__)

static int runs(fp8d_op op) { return fp8d_run(client, &op, 1, NULL, &error) == FP8D_OK; }
static fp8d_list only(const fp8d_tensor *tensor) { return fp8d_list_of(tensor, 1); }

static void test_examples(void) {
  float weights[] = {448, -224, 7, 0}, scales[2], norm = 0;
  uint8_t codes[4];
  EXPECT(quantize_rows(client, weights, codes, scales, 2, 2, &error) == FP8D_OK);
  EXPECT(codes[0] == 0x7E && codes[2] == 0x7E && scales[0] == 1 && scales[1] * 64 == 1);

  float grad[] = {30, 40};
  int32_t overflow = 0;
  const fp8d_tensor grads = fp8d_tensor_vector(FP8D_F32, grad, 2);
  EXPECT(clip_norm(client, only(&grads), 25, &norm, &overflow, &error) == FP8D_OK);
  EXPECT(norm == 50 && grad[0] == 15 && !overflow);
  EXPECT(clip_norm(client, only(&grads), 0, &norm, &overflow, &error) == FP8D_OK && grad[0] == 0);
}

static void test_casts(void) {
  float values[] = {448, -224, 7, 0}, row_scales[2], result[4], one = 1;
  uint8_t codes[4], wider[4];
  const fp8d_tensor x = fp8d_tensor_matrix(FP8D_F32, values, 2, 2);
  const fp8d_tensor y = fp8d_tensor_matrix(FP8D_F32, result, 2, 2);
  const fp8d_tensor q = fp8d_tensor_matrix(FP8D_E4M3FN, codes, 2, 2);
  const fp8d_tensor r = fp8d_tensor_matrix(FP8D_E5M2, wider, 2, 2);
  const fp8d_tensor rows = fp8d_tensor_matrix(FP8D_F32, row_scales, 2, 1);
  const fp8d_tensor unit = fp8d_tensor_scalar(FP8D_F32, &one);
  const fp8d_tile by_row = FP8D_TILE_ROW, whole = FP8D_TILE_TENSOR;

  EXPECT(runs(fp8d_op_amax(only(&x), only(&rows), by_row)) && row_scales[1] == 7);
  EXPECT(runs(fp8d_op_quantize_with_scale(only(&x), only(&q), only(&unit), whole)));
  EXPECT(runs(fp8d_op_convert(only(&q), only(&unit), whole, only(&r), only(&rows), by_row)));
  EXPECT(runs(fp8d_op_dequantize(only(&r), only(&y), only(&rows), by_row)));
  EXPECT(result[1] == -224 && result[2] == 7);
  EXPECT(runs(fp8d_op_transpose(only(&x), only(&y))) && result[1] == 7);
  EXPECT(runs(fp8d_op_copy(only(&x), only(&y))) && result[1] == -224);
}

static void test_scalars(void) {
  float values[] = {1, 3}, mean = 0;
  const fp8d_tensor x = fp8d_tensor_vector(FP8D_F32, values, 2);
  const fp8d_tensor total = fp8d_tensor_scalar(FP8D_F32, &mean);
  EXPECT(runs(fp8d_op_scale(only(&x), only(&x), 2)));
  EXPECT(runs(fp8d_op_mean(only(&x), &total)) && mean == 4);
  EXPECT(runs(fp8d_op_scale(only(&x), only(&x), 0)) && values[1] == 0);
}

static void test_adam(void) {
  float state[] = {1, 4, 0, 0, 1}; /* a weight, its gradient, m, v and a norm */
  int64_t steps = 0;
  fp8d_tensor t[5];
  for (int i = 0; i < 5; i++) t[i] = fp8d_tensor_scalar(FP8D_F32, &state[i]);
  const fp8d_tensor step = fp8d_tensor_scalar(FP8D_I64, &steps);
  const fp8d_list x = only(t), grad = only(t + 1), m = only(t + 2), v = only(t + 3);

  fp8d_op adam = fp8d_op_adam(x, grad, m, v, only(&step), 0.25F, 0.5, 0.75, 0);
  EXPECT(!runs(adam) && error.status == FP8D_INVALID);
  adam.options |= FP8D_ALLOW_ZERO;
  EXPECT(runs(adam));
  EXPECT(state[0] == 0.75F && state[2] == 2 && state[3] == 4 && steps == 1);
  EXPECT(runs(fp8d_op_adam(x, grad, m, v, only(&step), 0.5F, 0, 1e-300, 4)) && state[0] == 0.5F);

  /* What is added afterwards is still checked: this norm lacks its max_norm. */
  fp8d_op clipped = fp8d_op_adam(x, grad, m, v, only(&step), 0.25F, 0.5, 0.75, 1e-8F);
  clipped.total = only(t + 4);
  EXPECT(!runs(clipped) && error.status == FP8D_INVALID);
}

int main(void) {
  EXPECT(fp8d_connect("embedded", NULL, &client, &error) == FP8D_OK);
  test_examples();
  test_casts();
  test_scalars();
  test_adam();
  fp8d_close(client);
  return failures != 0;
}
