/* Random batches of overlapping copies give the same bytes here and across a layout. */
#include "far_side.h"
#include "tests/support/test.h"

enum { SPACE = 600, MAX_OPS = 12, ROUNDS = 3000 };

typedef struct workload {
  uint8_t memory[SPACE];
  fp8d_tensor tensors[MAX_OPS][2];
  fp8d_op ops[MAX_OPS];
  size_t count;
} workload;

static void make_workload(workload *work, uint64_t *seed) {
  for (int i = 0; i < SPACE; i++) work->memory[i] = (uint8_t)test_random(seed);
  work->count = 1 + test_random(seed) % MAX_OPS;
  const uint64_t longest = 1 + test_random(seed) % (SPACE / 2);
  for (size_t i = 0; i < work->count; i++) {
    const uint64_t size = test_random(seed) % longest;
    for (int k = 0; k < 2; k++)
      work->tensors[i][k] =
          fp8_vector(FP8D_U8, (int64_t)size, work->memory + test_random(seed) % (SPACE - size));
    work->ops[i] =
        FP8D_OP(FP8D_OP_COPY, .x = {work->tensors[i], 1}, .out = {work->tensors[i] + 1, 1});
  }
}

static void run_copies(const fp8d_op *ops, size_t count) {
  for (const fp8d_op *op = ops; op < ops + count; op++)
    if (op->x.tensors->shape[0])
      memmove(op->out.tensors->data, op->x.tensors->data, (size_t)op->x.tensors->shape[0]);
}

/* Byte by byte: what is read before it is written, and what is written. */
static void mark_traffic(const workload *work, bool *needed, bool *written) {
  for (size_t i = 0; i < work->count; i++) {
    const ptrdiff_t from = (uint8_t *)work->tensors[i][0].data - work->memory;
    const ptrdiff_t to = (uint8_t *)work->tensors[i][1].data - work->memory;
    const int64_t size = work->tensors[i][0].shape[0];
    for (int64_t k = 0; k < size; k++) needed[from + k] |= !written[from + k];
    for (int64_t k = 0; k < size; k++) written[to + k] = true;
  }
}

static void assert_covers(const proto_extents *extents, const workload *work, const bool *wanted) {
  bool covered[SPACE] = {0};
  for (size_t i = 0; i < extents->count; i++)
    memset(covered + ((uint8_t *)extents->items[i].data - work->memory), true,
           extents->items[i].size);
  ck_assert_mem_eq(covered, wanted, SPACE);
}

static void carry(const proto_extents *from, const proto_extents *to, uint64_t *seed) {
  proto_cursor source = proto_cursor_of(from);
  proto_cursor target = proto_cursor_of(to);
  ck_assert_uint_eq(source.left, target.left);
  for (char chunk[97]; source.left;) {
    const size_t size = (size_t)fp8_min(test_random(seed) % sizeof chunk, (int64_t)source.left);
    proto_cursor_read(&source, chunk, size);
    proto_cursor_write(&target, chunk, size);
  }
}

START_TEST(aliases_survive_and_only_needed_bytes_travel) {
  static workload work;
  static far_side far;
  for (uint64_t round = 0; round < ROUNDS; round++) {
    uint64_t seed = round;
    make_workload(&work, &seed);
    proto_layout layout;
    ASSERT_OK(proto_layout_batch(work.ops, work.count, NULL, &far.arena, &layout, &test_error));
    bool needed[SPACE] = {0};
    bool written[SPACE] = {0};
    mark_traffic(&work, needed, written);
    assert_covers(&layout.inputs, &work, needed);
    assert_covers(&layout.outputs, &work, written);

    uint8_t before[SPACE];
    uint8_t expected[SPACE];
    memcpy(before, work.memory, SPACE);
    run_copies(work.ops, work.count);
    memcpy(expected, work.memory, SPACE);
    memcpy(work.memory, before, SPACE);

    Fp8d__V1__Batch batch;
    ASSERT_OK(proto_encode_batch(work.ops, work.count, NULL, &layout, 0, &far.arena, &batch,
                                 &test_error));
    batch.streamed = layout.inputs.bytes;
    ASSERT_OK(far_decode(&far, &batch));
    memset(far.memory, 0xEE, sizeof far.memory);
    carry(&layout.inputs, &far.decoded.inputs, &seed);
    run_copies(far.decoded.ops, far.decoded.count);
    carry(&far.decoded.outputs, &layout.outputs, &seed);
    ck_assert_mem_eq(work.memory, expected, SPACE);
    fp8_arena_reset(&far.arena);
  }
}
END_TEST

START_TEST(a_raised_flag_and_a_skipped_output_travel_both_ways) {
  static struct {
    float x[100], gap[4], out[100], more_gap[4];
    int32_t flag;
  } data;
  const fp8d_tensor x = fp8_vector(FP8D_F32, 100, data.x);
  const fp8d_tensor out = fp8_vector(FP8D_F32, 100, data.out);
  const fp8d_tensor flag = fp8_vector(FP8D_I32, 1, &data.flag);
  fp8d_op op = FP8D_OP(FP8D_OP_SCALE, .x = {&x, 1}, .out = {&out, 1}, .flag = {&flag, 1});
  fp8_arena arena = {0};
  proto_layout layout;
  ASSERT_OK(proto_layout_batch(&op, 1, NULL, &arena, &layout, &test_error));
  ck_assert(layout.inputs.bytes == 404 && layout.outputs.bytes == 404);
  op.skip = op.flag;
  op.flag = (fp8d_list){0};
  ASSERT_OK(proto_layout_batch(&op, 1, NULL, &arena, &layout, &test_error));
  ck_assert(layout.inputs.bytes == 804 && layout.outputs.bytes == 400);
  fp8_arena_free(&arena);
}
END_TEST

START_TEST(a_write_to_any_byte_of_the_inputs_is_found) {
  char memory[64];
  proto_extent items[] = {{memory + 8, 8, 4}, {memory + 16, 16, 1}, {memory + 30, 30, 10}};
  const proto_extents inputs = {items, 3, 15};
  for (int first = 0; first < 48; first++)
    for (int size = 0; size < 16; size++) {
      bool touches = false;
      for (int at = first; at < first + size; at++)
        touches |= (at >= 8 && at < 12) || at == 16 || (at >= 30 && at < 40);
      const fp8d_tensor read = fp8_vector(FP8D_U8, size, memory + 8);
      const fp8d_tensor written = fp8_vector(FP8D_U8, size, memory + first);
      const fp8d_op op = FP8D_OP(FP8D_OP_COPY, .x = {&read, 1}, .out = {&written, 1});
      if (touches)
        ASSERT_FAILS(proto_check_inputs_unwritten(&op, 1, &inputs, &test_error), FP8D_INVALID,
                     "operation 0 (copy): out: tensor 0 is written in place");
      else
        ASSERT_OK(proto_check_inputs_unwritten(&op, 1, &inputs, &test_error));
    }
}
END_TEST

TEST_CASES(layout) {
  tcase_add_test(cases, a_write_to_any_byte_of_the_inputs_is_found);
  tcase_add_test(cases, aliases_survive_and_only_needed_bytes_travel);
  tcase_add_test(cases, a_raised_flag_and_a_skipped_output_travel_both_ways);
}
