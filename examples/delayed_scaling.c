/* A delayed-scaling loop: each step casts with the scale that earlier steps earned, in one pass.
 *
 *   cc delayed_scaling.c $(pkg-config --cflags --libs fp8d) && ./a.out
 *
 * It runs in this process, or in the daemon that FP8D_SERVER names. */
#include <fp8d.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 64, COLS = 256, STEPS = 6 };

static fp8d_client *client;

static void run(const fp8d_op *ops, size_t count) {
  fp8d_error error;
  if (!client) fp8d_connect(NULL, NULL, &client, &error);
  if (client && fp8d_run(client, ops, count, NULL, &error) == FP8D_OK) return;
  fprintf(stderr, "%s\n", error.message);
  exit(EXIT_FAILURE);
}

int main(void) {
  static float activations[ROWS * COLS];
  static uint8_t codes[ROWS * COLS];
  float scale_inv;
  fp8d_stats lost;
  const fp8d_tensor x = {.dtype = FP8D_F32, .rank = 2, .shape = {ROWS, COLS}, .data = activations};
  const fp8d_tensor q = {.dtype = FP8D_E4M3FN, .rank = 2, .shape = {ROWS, COLS}, .data = codes};
  const fp8d_tensor s = {.dtype = FP8D_F32, .data = &scale_inv};
  const fp8d_tensor stats = {.dtype = FP8D_F64, .rank = 1, .shape = {6}, .data = &lost};

  run(&FP8D_OP(FP8D_OP_RECIPE_CREATE, .recipe = "example", .slots = 1, .history = 16), 1);
  for (int step = 0; step < STEPS; step++) {
    const float peak = step == 3 ? 8 : 2;
    for (int i = 0; i < ROWS * COLS; i++) activations[i] = peak * (float)(i % 17 - 8) / 8;
    const fp8d_op batch[] = {
        FP8D_OP(FP8D_OP_QUANTIZE, .x = {&x, 1}, .out = {&q, 1}, .scale_inv = {&s, 1},
                .stats = {&stats, 1}, .recipe = "example"),
        FP8D_OP(FP8D_OP_RECIPE_UPDATE, .recipe = "example"),
    };
    run(batch, 2);
    printf("step %d: amax %g, scale %.0f, %.0f clipped\n", step, peak, 1 / scale_inv, lost.clipped);
  }
  run(&FP8D_OP(FP8D_OP_RECIPE_FREE, .recipe = "example"), 1);
  fp8d_close(client);
  return EXIT_SUCCESS;
}
