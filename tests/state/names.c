/* Who owns a name, creating it twice, and listing many. */
#include <jansson.h>
#include <stdio.h>

#include "tests/support/batch.h"

#define STATUS() test_report(FP8D_OP(FP8D_OP_STATUS))

START_TEST(a_name_that_was_created_alike_may_exist) {
  const fp8d_op ops[] = {
      OP(RECIPE_CREATE, .recipe = "r", .slots = 2, .history = 3, .options = FP8D_EXIST_OK),
      OP(CREATE, .out = LIST(NEW(I64, "n", 1)), .options = FP8D_EXIST_OK),
      OP(CREATE, .out = LIST(NEW(E4M3FN, "w", 2, 4)), .tile = FP8D_TILE_ROW,
         .options = FP8D_EXIST_OK),
      OP(ADVANCE, .x = LIST(NAMED("n")))};
  ASSERT_OK(test_run_batch(ops, 4));
  ASSERT_OK(test_run_batch(ops, 4));
  int64_t count = 0;
  ASSERT_OK(RUN(READ, .x = LIST(NAMED("n")), .out = LIST(HOST(I64, &count, 1))));
  ck_assert_int_eq(count, 2);

  fp8d_op others[] = {OP(CREATE, .out = LIST(NEW(I64, "n", 2))),
                      OP(CREATE, .out = LIST(NEW(F64, "n", 1))),
                      OP(CREATE, .out = LIST(NEW(I64, "n", 1)), .options = FP8D_LEASED),
                      OP(CREATE, .out = LIST(NEW(E4M3FN, "w", 2, 4))),
                      OP(CREATE, .out = LIST(NEW(F32, "r", 3, 2))),
                      OP(RECIPE_CREATE, .recipe = "r", .slots = 2, .history = 4),
                      OP(RECIPE_CREATE, .recipe = "n", .slots = 1)};
  for (size_t i = 0; i < sizeof others / sizeof *others; i++) {
    others[i].options |= FP8D_EXIST_OK;
    ASSERT_FAILS(test_run_batch(&others[i], 1), FP8D_EXISTS, "and has another");
  }
}
END_TEST

START_TEST(the_end_of_a_lease_frees_its_names_and_no_others) {
  ASSERT_OK(
      BATCH(OP(RECIPE_CREATE, .recipe = "a", .slots = 1, .options = FP8D_LEASED),
            OP(CREATE, .out = LIST(NEW(E4M3FN, "w", 4)), .recipe = "a", .options = FP8D_LEASED),
            OP(CREATE, .out = LIST(NEW(F32, "x", 4)), .options = FP8D_LEASED),
            OP(VIEW, .x = LIST(NAMED("x")), .out = LIST(NEW(F32, "stays", 2, 2))),
            OP(CLONE, .x = LIST(NAMED("x")), .out = LIST(NAMED("y")), .options = FP8D_LEASED)));
  ASSERT_FAILS(RUN(CLONE, .x = LIST(NAMED("w")), .out = LIST(NAMED("v"))), FP8D_INVALID,
               "is leased");
  ASSERT_CONTAINS(test_report(OP(DESCRIBE, .x = LIST(NAMED("y")))), "\"lease\":");
  ASSERT_OK(fp8d_save(test_client, "saved", NULL, 0, NULL, &test_error));
  ASSERT_OK(BATCH(FP8D_OP(FP8D_OP_END_LEASE)));
  ASSERT_CONTAINS(STATUS(), "\"tensors\":1,\"recipes\":0,\"bytes\":16");

  ASSERT_OK(RUN(FREE, .x = LIST(NAMED("stays"))));
  ASSERT_OK(fp8d_load(test_client, "saved", NULL, &test_error));
  ASSERT_OK(BATCH(FP8D_OP(FP8D_OP_END_LEASE)));
  ASSERT_CONTAINS(STATUS(), "\"tensors\":4,\"recipes\":1");
}
END_TEST

START_TEST(a_refused_batch_leaves_a_recipe_as_bound_as_it_was) {
  const fp8d_op bind = OP(CREATE, .out = LIST(NEW(E4M3FN, "w", 4)), .recipe = "r");
  const fp8d_op unbind = OP(FREE, .x = LIST(NAMED("w")));
  ASSERT_OK(BATCH(OP(RECIPE_CREATE, .recipe = "r", .slots = 1), bind));
  ck_assert_int_eq(BATCH(unbind, unbind), FP8D_NOT_FOUND);
  ASSERT_FAILS(RUN(RECIPE_FREE, .recipe = "r"), FP8D_INVALID, "'w' is bound");
  ASSERT_OK(BATCH(unbind));
  ck_assert_int_eq(BATCH(bind, bind), FP8D_EXISTS);
  ASSERT_OK(RUN(RECIPE_FREE, .recipe = "r"));
}
END_TEST

START_TEST(pages_hold_every_name_once_and_in_order) {
  enum { COUNT = 12 };
  for (int i = 0; i < COUNT; i++) {
    char name[8];
    snprintf(name, sizeof name, "\"%02d", i * 5 % COUNT);
    ASSERT_OK(RUN(CREATE, .out = LIST(NEW(U8, name, 1))));
  }
  char after[8] = "";
  int seen = 0, pages = 0;
  do {
    json_t *page =
        json_loads(test_report(OP(DESCRIBE, .after = *after ? after : NULL, .limit = _i)), 0, NULL);
    const json_t *tensors = json_object_get(page, "tensors");
    for (size_t i = 0; i < json_array_size(tensors); i++) {
      const char *name = json_string_value(json_object_get(json_array_get(tensors, i), "name"));
      ck_assert_int_eq(strtol(name + 1, NULL, 10), seen++);
    }
    const char *next = json_string_value(json_object_get(page, "next"));
    snprintf(after, sizeof after, "%s", next ? next : "");
    json_decref(page);
    pages++;
  } while (*after);
  ck_assert_int_eq(seen, COUNT);
  ck_assert_int_eq(pages, _i ? (COUNT + _i - 1) / _i : 1);
}
END_TEST

TEST_CASES(names) {
  tcase_add_checked_fixture(cases, test_connect_embedded, test_disconnect);
  tcase_add_test(cases, a_name_that_was_created_alike_may_exist);
  tcase_add_test(cases, the_end_of_a_lease_frees_its_names_and_no_others);
  tcase_add_test(cases, a_refused_batch_leaves_a_recipe_as_bound_as_it_was);
  tcase_add_loop_test(cases, pages_hold_every_name_once_and_in_order, 0, 6);
}
