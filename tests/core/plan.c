/* What a plan promises to those who run it or carry it. */
#include "core/plan.h"
#include "tests/support/batch.h"

enum { MOST_BLOCKS = 8 };

static float a[64], b[64], c[64];
static int32_t skip;
static char blocks[MOST_BLOCKS][256];
static int blocks_used;

static fp8d_status next_block(void *context, size_t bytes, void **data, fp8d_error *error) {
  (void)context;
  if (blocks_used == MOST_BLOCKS || bytes > sizeof *blocks) return fp8_fail_memory(error);
  *data = blocks[blocks_used++];
  return FP8D_OK;
}

static bool is_always_filled(const fp8_plan *plan, const void *block) {
  for (const fp8d_op *step = plan->steps; step < plan->steps + plan->count; step++) {
    const fp8d_list filled = step->kind == FP8D_OP_ZERO ? step->x : step->out;
    if (!step->skip.count && filled.count && filled.tensors->data == block) return true;
  }
  return false;
}

START_TEST(scratch_is_filled_whatever_the_skip_holds) {
  const fp8d_list skips = LIST(HOST(I32, &skip, 1));
  const fp8d_op ops[] = {
      OP(L2NORM, .x = LIST(HOST(F32, a, 4)), .total = LIST(HOST(F32, b, 1)), .skip = skips),
      OP(CONVERT, .x = LIST(HOST(E5M2, a, 4, 4)), .unscale = LIST(HOST(F32, a + 8, 1)),
         .out = LIST(HOST(E4M3FN, b, 4, 4)), .scale_inv = LIST(HOST(F32, c, 1, 4)),
         .tile = FP8D_TILE_COLUMN, .skip = skips)};
  fp8_arena arena = {0};
  fp8_plan plan = {&arena, {FP8D_HOST, next_block}};
  blocks_used = 0;
  for (int i = 0; i < 2; i++) ASSERT_OK(fp8_plan_add(&plan, &ops[i], &test_error));
  ck_assert_int_eq(blocks_used, 4);
  for (int i = 0; i < blocks_used; i++) ck_assert(is_always_filled(&plan, blocks[i]));
  fp8_arena_free(&arena);
}
END_TEST

START_TEST(scales_that_adam_passes_over_do_not_count_as_written) {
  fp8d_op op = OP(ADAM, .x = LIST(HOST(F32, a, 4)), .out = LIST(HOST(E4M3FN, b, 4)),
                  .scale_inv = LIST(HOST(F32, c, 1)));
  const fp8_operand *scale_inv = fp8_operand_of(FP8D_OP_ADAM, FP8_SCALE_INV);
  ck_assert_int_eq(fp8_operand_access(&op, scale_inv), FP8_WRITE);
  op.out = LIST(NEW(E4M3FN, "w", 4));
  ck_assert_int_eq(fp8_operand_access(&op, scale_inv), FP8_UPDATE);
}
END_TEST

START_TEST(a_shard_of_a_temporary_weighs_as_all_of_it) {
  const fp8d_tensor temp = {FP8D_F32, 1, FP8D_TEMP, .shape = {1000}};
  fp8_batch_summary summary;
  ASSERT_OK(
      fp8_batch_check(&OP(ZERO, .x = LIST(test_shard(temp, 0, 1))), 1, &summary, &test_error));
  ck_assert_int_eq(summary.bytes[FP8D_TEMP], 4000);
}
END_TEST

TEST_CASES(plan) {
  tcase_add_test(cases, scratch_is_filled_whatever_the_skip_holds);
  tcase_add_test(cases, scales_that_adam_passes_over_do_not_count_as_written);
  tcase_add_test(cases, a_shard_of_a_temporary_weighs_as_all_of_it);
}
