/* fp8 selftest and fp8 vectors, as a user runs them. */
#include <jansson.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/process.h"
#include "tests/support/test.h"

static test_process fp8;

START_TEST(selftest_reports_as_text_json_and_junit) {
  ck_assert_int_eq(TEST_RUN(&fp8, "fp8", "selftest", "--filter", "worked/", "--junit", "r.xml"), 0);
  ASSERT_CONTAINS(fp8.out, "Passed: 17 cases");
  char *xml = test_read_file("r.xml", NULL);
  ASSERT_CONTAINS(xml, "tests=\"17\" failures=\"0\"");
  ASSERT_CONTAINS(xml, "<testcase classname=\"worked\" name=\"worked/literal/#12\"");
  free(xml);

  ck_assert_int_eq(TEST_RUN(&fp8, "fp8", "selftest", "--filter", "worked/", "--seed", "9",
                            "--memory", "shared", "--json"),
                   0);
  json_t *result = json_loads(fp8.out, 0, NULL);
  ck_assert_int_eq(json_integer_value(json_object_get(result, "passed")), 17);
  ck_assert_int_eq(json_integer_value(json_object_get(result, "seed")), 9);
  json_decref(result);
}
END_TEST

START_TEST(selftest_lists_cases) {
  ck_assert_int_eq(TEST_RUN(&fp8, "fp8", "selftest", "--list", "--filter", "delayed/"), 0);
  ASSERT_CONTAINS(fp8.out, "history=1024 steps=2000");
}
END_TEST

START_TEST(bad_input_is_named_and_leaves_no_file) {
  ck_assert_int_eq(TEST_RUN(&fp8, "fp8", "selftest", "--filter", "nonesuch", "--junit", "r"), 1);
  ASSERT_CONTAINS(fp8.err, "no case matches the filter 'nonesuch'");
  ck_assert_int_eq(TEST_RUN(&fp8, "fp8", "vectors", "r", "--filter", "nonesuch"), 1);
  ck_assert_int_eq(TEST_RUN(&fp8, "fp8", "selftest", "--server", "unix:none", "--junit", "r"), 1);
  ck_assert_int_ne(access("r", F_OK), 0);
  ck_assert_int_eq(TEST_RUN(&fp8, "fp8", "selftest", "--junit", "missing/r.xml"), 1);
  ASSERT_CONTAINS(fp8.err, "missing/r.xml");
  ck_assert_int_eq(TEST_RUN(&fp8, "fp8", "selftest", "--level", "all"), 2);
}
END_TEST

START_TEST(vectors_hold_the_worked_values) {
  ck_assert_int_eq(TEST_RUN(&fp8, "fp8", "vectors", "v", "--filter", "worked/literal/#0"), 0);
  size_t size;
  char *file = test_read_file("v", &size);
  ASSERT_CONTAINS(file + 8, "\"fp8d.vectors\":\"1\"");
  ASSERT_CONTAINS(file + 8, "\"worked/literal/#0/before/0.x.0\"");
  ASSERT_CONTAINS(file + 8, "\"worked/literal/#0/after/0.out.0\"");
  ck_assert_mem_eq(file + size - 6, "\x7E\x7E\x7E\xFE\x7E\x7F", 6);
  free(file);
}
END_TEST

TEST_CASES(commands) {
  tcase_add_test(cases, selftest_reports_as_text_json_and_junit);
  tcase_add_test(cases, selftest_lists_cases);
  tcase_add_test(cases, bad_input_is_named_and_leaves_no_file);
  tcase_add_test(cases, vectors_hold_the_worked_values);
}
