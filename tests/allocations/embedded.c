/* Fails each allocation of the embedded library in turn. Under ASan, this also shows that none
 * leaks.
 */
#include "tests/allocations/failing.h"
#include "tests/support/batch.h"

static fp8d_status connect_and_work(float *norm) {
  static const float values[] = {3, 0, 0, 4};
  const fp8d_connect_options options = {.size = sizeof options, .threads = 1, .device = "cpu"};
  FP8_TRY(fp8d_connect("embedded", &options, &test_client, &test_error));
  const fp8d_list temp = LIST((fp8d_tensor){FP8D_F32, 1, FP8D_TEMP, .shape = {4}});
  return BATCH(OP(RECIPE_CREATE, .recipe = "r", .slots = 1, .options = FP8D_POW2),
               OP(CREATE, .out = LIST(NEW(E4M3FN, "w", 2, 2)), .recipe = "r",
                  .options = FP8D_KEEP_TRANSPOSE),
               OP(WRITE, .x = LIST(HOST(F32, values, 4)), .out = LIST(NAMED("w"))),
               OP(VIEW, .x = LIST(NAMED("w")), .out = LIST(NEW(E4M3FN, "flat", 4))),
               OP(CLONE, .x = LIST(NAMED("flat")), .out = LIST(NAMED("copy"))),
               OP(FREE, .x = LIST(NAMED("w"))), OP(READ, .x = LIST(NAMED("copy")), .out = temp),
               OP(L2NORM, .x = temp, .total = LIST(HOST(F32, norm, 1))));
}

START_TEST(running_out_of_memory_anywhere_changes_nothing) {
  for (long allocations = 0;; allocations++) {
    float norm = 0;
    failing_start(allocations);
    const fp8d_status status = connect_and_work(&norm);
    const bool none_failed = !failing_stop();
    if (status == FP8D_OK) {
      ck_assert(norm == 5);
    } else {
      ck_assert_msg(status == FP8D_NO_MEMORY && norm == 0, "%s", test_error.message);
      if (test_client)
        ASSERT_CONTAINS(test_report(FP8D_OP(FP8D_OP_STATUS)),
                        "\"tensors\":0,\"recipes\":0,\"bytes\":0");
    }
    test_disconnect();
    if (!none_failed) continue;
    ck_assert_int_gt(allocations, 30);
    break;
  }
}
END_TEST

TEST_CASES(embedded) { tcase_add_test(cases, running_out_of_memory_anywhere_changes_nothing); }
