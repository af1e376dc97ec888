/* A call in pieces against the same call as one batch, both on an embedded engine. */
#include <fenv.h>
#include <math.h>
#include <stdlib.h>

#include "client/lib/remote/device_staging.h"
#include "client/lib/remote/remote.h"
#include "tests/support/test.h"

/* Runs each batch on the bytes that its inputs had when it was sent, as a real link does. */
typedef struct test_wire {
  fp8d_client *client;
  fp8_arena arena;
  fp8d_op *copies[CLIENT_WINDOW];
  int sent, received, most_in_flight, fail_at, cancel_at, rounding;
  int64_t largest;
} test_wire;

static test_wire wire;

static void copy_data(const fp8d_op *own, const fp8d_op *copy, bool back) {
  const fp8_op_info *info = fp8_op_info_of(own->kind);
  for (const fp8_operand *it = info->operands; it < info->operands + info->operand_count; it++) {
    const uint8_t access = fp8_operand_access(own, it);
    for (size_t i = 0; i < fp8_op_list(own, it->role)->count; i++) {
      const fp8d_tensor *tensor = &fp8_op_list(own, it->role)->tensors[i];
      fp8d_tensor *far = (fp8d_tensor *)&fp8_op_list(copy, it->role)->tensors[i];
      const size_t bytes = (size_t)fp8_tensor_bytes(tensor);
      if (!bytes) continue;
      if (!back) far->data = memset(fp8_arena_alloc(&wire.arena, bytes, 1), 0xAB, bytes);
      if (!back && access & FP8_READ) memcpy(far->data, tensor->data, bytes);
      if (back && access & FP8_WRITE) memcpy(tensor->data, far->data, bytes);
    }
  }
}

static bool is_connected(client_remote *remote) { return remote != NULL; }

static fp8d_status prepare(client_remote *remote, client_batch *batch, fp8d_error *error) {
  (void)remote;
  ck_assert(batch->is_piece);
  fp8_batch_summary summary;
  FP8_TRY(fp8_batch_check(&batch->piece.op, 1, &summary, error));
  fp8d_op *copy = fp8_ops_copy(&batch->piece.op, 1, &wire.arena);
  copy_data(&batch->piece.op, copy, false);
  wire.copies[wire.sent++ % CLIENT_WINDOW] = copy;
  wire.most_in_flight = (int)fp8_max(wire.most_in_flight, wire.sent - wire.received);
  wire.largest = fp8_max(wire.largest, summary.bytes[FP8D_HOST]);
  return FP8D_OK;
}

static void send_all(client_remote *remote) { remote->window.sent = remote->window.queued; }

static void answer_one(client_remote *remote, int64_t wait_ms) {
  (void)wait_ms;
  client_batch *batch = client_batch_at(&remote->window, remote->window.answered++);
  const fp8d_op *copy = wire.copies[wire.received++ % CLIENT_WINDOW];
  if (wire.fail_at && wire.received >= wire.fail_at)
    return fp8_error_set(&batch->error, FP8D_LIMIT, "piece %d was refused", wire.received);
  ck_assert_int_eq(fegetround(), wire.rounding);
  fesetround(FE_TONEAREST);
  ASSERT_OK(fp8d_run(wire.client, copy, 1, NULL, &test_error));
  fesetround(wire.rounding);
  copy_data(&batch->piece.op, copy, true);
}

static int interrupted(void *context) {
  (void)context;
  return wire.cancel_at && wire.sent >= wire.cancel_at;
}

static fp8d_status run_in_pieces(const fp8d_op *ops, size_t count, int64_t piece_bytes) {
  static const client_transport_methods methods = {CLIENT_REMOTE_METHODS};
  const client_wire link = {is_connected,          .prepare = prepare,         .send = send_all,
                            .receive = answer_one, .piece_bytes = piece_bytes, .pieces = 4};
  client_remote remote = {{&methods}, &link};
  client_call call = {.ops = ops, .count = count, .id = 1, .interrupted = interrupted};
  ASSERT_OK(fp8_batch_check(ops, count, &call.summary, &test_error));
  fesetround(wire.rounding);
  const fp8d_status status = client_run_to_end(&remote.transport, &call, &test_error);
  client_remote_destroy(&remote);
  ck_assert_int_eq(wire.sent, wire.received);
  return status;
}

/* Every tensor of a test lies in `memory`, so one comparison covers outputs and inputs alike. */
enum { MEMORY_BYTES = 64 << 20 };
static char *memory;
static size_t used;
static uint64_t seed;

static void set_up(void) {
  wire.rounding = FE_TONEAREST;
  memory = calloc(MEMORY_BYTES, 1);
  ASSERT_OK(fp8d_connect("embedded", NULL, &wire.client, &test_error));
}

static void tear_down(void) {
  fp8d_close(wire.client);
  fp8_arena_free(&wire.arena);
  free(memory);
}

static fp8d_tensor zeros_like(fp8d_tensor like, fp8d_dtype dtype) {
  like.dtype = dtype;
  like.data = memory + used + 1;
  used += (size_t)fp8_tensor_bytes(&like) + 1;
  ck_assert_uint_le(used, MEMORY_BYTES);
  return like;
}

static fp8d_tensor zeros(fp8d_dtype dtype, int64_t count) {
  return zeros_like(fp8_vector(dtype, count, NULL), dtype);
}

static fp8d_tensor noise(fp8d_tensor like) {
  const fp8d_tensor x = zeros_like(like, FP8D_F32);
  for (int64_t i = 0, count = fp8_tensor_range(&x).count; i < count; i++) {
    const uint32_t bits = ((uint32_t)test_random(&seed) & 0x87FFFFFF) | 0x38000000;
    memcpy((char *)x.data + 4 * i, &bits, sizeof bits);
  }
  return x;
}

static fp8d_tensor scales_of(const fp8d_tensor *x, fp8d_tile tile, fp8d_dtype dtype) {
  fp8d_tensor scales = {0};
  fp8_scale_shape(x, tile, &scales);
  return zeros_like(scales, dtype);
}

static void assert_same_bits(const fp8d_op *ops, size_t count, int64_t piece_bytes) {
  char *before = memcpy(malloc(used), memory, used);
  ASSERT_OK(fp8d_run(wire.client, ops, count, NULL, &test_error));
  char *expected = memcpy(malloc(used), memory, used);
  ck_assert(memcmp(before, expected, used) != 0);
  memcpy(memory, before, used);
  ASSERT_OK(run_in_pieces(ops, count, piece_bytes));
  size_t same = 0;
  while (same < used && memory[same] == expected[same]) same++;
  ck_assert_uint_eq(same, used);
  free(before);
  free(expected);
}

static const char *const SCALINGS[] = {"tensor", "row", "column", "group", "block", "mx"};
static const fp8d_tensor SHAPES[] = {
    {.rank = 3, .shape = {2, 301, 1001}},
    {.rank = 2, .shape = {2, 300001}},
    {.rank = 2, .shape = {3, 0}},
    {.rank = 2, .shape = {5, 7}},
    {.rank = 0},
};
enum { SHAPE_COUNT = sizeof SHAPES / sizeof *SHAPES };

START_TEST(every_scaling_round_trips) {
  fp8d_tile tile;
  fp8d_dtype scale_dtype;
  ASSERT_OK(fp8d_scaling_from_name(SCALINGS[_i], &tile, &scale_dtype, &test_error));
  fp8d_tensor x[SHAPE_COUNT], q[SHAPE_COUNT], s[SHAPE_COUNT], y[SHAPE_COUNT];
  for (int i = 0; i < SHAPE_COUNT; i++) {
    x[i] = noise(SHAPES[i]);
    q[i] = zeros_like(x[i], FP8D_E4M3FN);
    s[i] = scales_of(&x[i], tile, scale_dtype);
    y[i] = zeros_like(x[i], FP8D_BF16);
  }
  memcpy((char *)x[3].data + 8, &(float){INFINITY}, sizeof(float));
  const fp8d_tensor stats = zeros(FP8D_F64, SHAPE_COUNT * FP8_STATS_FIELDS);
  const fp8d_tensor amax = zeros(FP8D_F32, SHAPE_COUNT);
  const fp8d_tensor flag = zeros(FP8D_I32, 1);
  const fp8d_op ops[] = {FP8D_OP(FP8D_OP_QUANTIZE, .x = {x, SHAPE_COUNT}, .out = {q, SHAPE_COUNT},
                                 .tile = tile, .scale_inv = {s, SHAPE_COUNT}, .stats = {&stats, 1},
                                 .amax = {&amax, 1}, .flag = {&flag, 1}),
                         FP8D_OP(FP8D_OP_DEQUANTIZE, .x = {q, SHAPE_COUNT}, .out = {y, SHAPE_COUNT},
                                 .tile = tile, .scale_inv = {s, SHAPE_COUNT})};
  assert_same_bits(ops, 2, _i % 2 ? 1 : 3 << 20);
  ck_assert_int_gt(wire.most_in_flight, 1);
  ck_assert_int_le(wire.largest, 4 << 20);
}
END_TEST

START_TEST(a_transposed_tensor_adds_to_earlier_stats) {
  const fp8d_tensor x = noise(SHAPES[0]);
  const fp8d_tensor q = zeros_like(x, FP8D_E5M2);
  fp8d_tensor turned = zeros_like(x, FP8D_E5M2);
  fp8_tensor_transpose_shape(&turned);
  const fp8d_tensor s = zeros(FP8D_F32, 1);
  const fp8d_tensor stats = zeros(FP8D_F64, FP8_STATS_FIELDS);
  const fp8d_op op =
      FP8D_OP(FP8D_OP_QUANTIZE, .x = {&x, 1}, .out = {&q, 1}, .scale_inv = {&s, 1},
              .transposed = {&turned, 1}, .stats = {&stats, 1}, .options = FP8D_ACCUMULATE);
  assert_same_bits((fp8d_op[]){op, op, op}, 3, 1 << 20);
}
END_TEST

START_TEST(a_shard_may_cut_tiles) {
  const fp8d_tile tile = FP8D_TILE_BLOCK;
  const fp8d_tensor x = noise((fp8d_tensor){
      .rank = 2, .shape = {900, 1000}, .is_shard = true, .first = 12345, .count = 700001});
  const fp8d_tensor q = zeros_like(x, FP8D_E4M3FN);
  const fp8d_tensor amax = scales_of(&x, tile, FP8D_F32);
  const fp8d_tensor scale = scales_of(&x, tile, FP8D_F32);
  const fp8d_op ops[] = {
      FP8D_OP(FP8D_OP_AMAX, .x = {&x, 1}, .amax = {&amax, 1}, .tile = tile),
      FP8D_OP(FP8D_OP_COMPUTE_SCALE, .x = {&amax, 1}, .scale_out = {&scale, 1},
              .format = FP8D_E4M3FN),
      FP8D_OP(FP8D_OP_QUANTIZE, .x = {&x, 1}, .out = {&q, 1}, .scale = {&scale, 1}, .tile = tile)};
  assert_same_bits(ops, 3, 1 << 20);
}
END_TEST

START_TEST(small_tensors_share_pieces_and_sums_ignore_the_rounding_mode) {
  enum { COUNT = 3000 };
  static fp8d_tensor x[COUNT];
  for (int i = 0; i < COUNT; i++) x[i] = noise(fp8_vector(0, i == 7 ? 2000000 : i % 100, NULL));
  const fp8d_tensor each = zeros(FP8D_F64, COUNT);
  const fp8d_op op =
      FP8D_OP(FP8D_OP_SUM, .x = {x, COUNT}, .each = {&each, 1}, .options = FP8D_SQUARES);
  wire.rounding = FE_UPWARD;
  assert_same_bits(&op, 1, 1 << 20);
  ck_assert_int_eq(fegetround(), FE_UPWARD);
  ck_assert_int_lt(wire.sent, 20);
}
END_TEST

/* With _i, a gradient overflows, and the step must change nothing but the flag. */
START_TEST(an_optimizer_step) {
  fp8d_tensor x[2], grad[2], m[2], v[2];
  for (int i = 0; i < 2; i++) {
    x[i] = noise(SHAPES[3 * i]);
    grad[i] = noise(x[i]);
    m[i] = noise(x[i]);
    v[i] = zeros_like(x[i], FP8D_F32);
  }
  if (_i) memcpy(grad[1].data, &(float){NAN}, sizeof(float));
  const fp8d_tensor out[] = {zeros_like(x[0], FP8D_E4M3FN), {0}};
  const fp8d_tensor scale_inv = zeros(FP8D_F32, 2);
  const fp8d_tensor step = zeros(FP8D_I64, 1);
  const fp8d_tensor flag = zeros(FP8D_I32, 1);
  const fp8d_tensor norm = {.dtype = FP8D_F32, .place = FP8D_TEMP};
  const fp8d_op ops[] = {
      FP8D_OP(FP8D_OP_L2NORM, .x = {grad, 2}, .total = {&norm, 1}, .flag = {&flag, 1}),
      FP8D_OP(FP8D_OP_ADAM, .x = {x, 2}, .grad = {grad, 2}, .m = {m, 2}, .v = {v, 2},
              .step = {&step, 1}, .total = {&norm, 1}, .skip = {&flag, 1}, .out = {out, 2},
              .scale_inv = {&scale_inv, 1}, .max_norm = 1, .lr = 0.01F, .beta1 = 0.9, .beta2 = 0.99,
              .adam_epsilon = 1e-8F)};
  wire.cancel_at = 1; /* which an update in place must outlast */
  assert_same_bits(ops, 2, 1 << 20);
}
END_TEST

static fp8d_op long_scale(fp8d_tensor tensors[2]) {
  tensors[0] = noise(fp8_vector(0, 8 * FP8_GRAIN, NULL));
  tensors[1] = zeros_like(tensors[0], FP8D_F16);
  return FP8D_OP(FP8D_OP_SCALE, .x = {tensors, 1}, .out = {tensors + 1, 1}, .factor = 2);
}

START_TEST(a_failure_says_whether_memory_changed) {
  fp8d_tensor tensors[2];
  const fp8d_op op = long_scale(tensors);
  wire.fail_at = _i;
  ASSERT_FAILS(run_in_pieces(&op, 1, 1), FP8D_LIMIT, _i == 1 ? "piece 1 " : "piece 2 ");
  ck_assert_int_eq(test_error.outcome, _i == 1 ? FP8D_NOT_RUN : FP8D_OUTCOME_UNKNOWN);
}
END_TEST

START_TEST(cancelling_stops_between_pieces) {
  fp8d_tensor tensors[2];
  const fp8d_op op = long_scale(tensors);
  wire.cancel_at = 2;
  ASSERT_FAILS(run_in_pieces(&op, 1, 1), FP8D_CANCELLED, "cancelled");
  ck_assert_int_eq(wire.sent, 2);
  ck_assert_int_eq(test_error.outcome, FP8D_OUTCOME_UNKNOWN);
}
END_TEST

START_TEST(a_bad_last_operation_sends_nothing) {
  fp8d_tensor tensors[2];
  const fp8d_tensor wrong = zeros(FP8D_F16, 3);
  fp8d_op ops[] = {long_scale(tensors), {0}};
  ops[1] = FP8D_OP(FP8D_OP_SCALE, .x = {tensors, 1}, .out = {&wrong, 1}, .factor = 2);
  ASSERT_FAILS(run_in_pieces(ops, 2, 1), FP8D_INVALID, "(scale)");
  ck_assert_int_eq(wire.sent, 0);
  ck_assert_int_eq(test_error.outcome, FP8D_NOT_RUN);
}
END_TEST

TEST_CASES(pieces) {
  tcase_add_checked_fixture(cases, set_up, tear_down);
  tcase_add_loop_test(cases, every_scaling_round_trips, 0, 6);
  tcase_add_test(cases, a_transposed_tensor_adds_to_earlier_stats);
  tcase_add_test(cases, a_shard_may_cut_tiles);
  tcase_add_test(cases, small_tensors_share_pieces_and_sums_ignore_the_rounding_mode);
  tcase_add_loop_test(cases, an_optimizer_step, 0, 2);
  tcase_add_loop_test(cases, a_failure_says_whether_memory_changed, 1, 3);
  tcase_add_test(cases, cancelling_stops_between_pieces);
  tcase_add_test(cases, a_bad_last_operation_sends_nothing);
}
