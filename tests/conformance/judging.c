/* The judge, on fp8d's own engine and by files. client/python/tests has the planted faults. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "conformance/reference/dialects.h"
#include "tests/support/process.h"
#include "tests/support/test.h"

static test_process fp8;

static const char *const questions[][3] = {
    {"quantize", "e4m3fn", "tensor"},   {"quantize", "e5m2", "row"},
    {"quantize", "e4m3fnuz", "column"}, {"quantize", "e5m2fnuz", "group"},
    {"quantize", "e4m3fn", "block"},    {"quantize", "e4m3fnuz", "mx"},
    {"quantize", "e2m1", "mx"},         {"quantize", "e2m1", "nv"},
    {"quantize", "e2m1", "nv2d"},       {"cast", "e5m2", "none"},
    {"cast", "e4m3fn", "group"},        {"dequantize", "e5m2fnuz", "none"},
    {"dequantize", "e4m3fn", "row"},    {"dequantize", "e5m2", "mx"},
    {"dequantize", "e2m1", "nv"},       {"update-scales", "e5m2", NULL},
    {"l2norm", "e4m3fn", NULL},         {"adam", "e4m3fn", NULL}};

/* This also holds the reference's variants, under our own rules, to the reference. */
START_TEST(the_engine_is_right_in_every_operation) {
  const char *const *q = questions[_i];
  const int status = TEST_RUN(&fp8, "fp8", "judge", "--server", "embedded", "--op", q[0],
                              "--format", q[1], q[2] ? "--scaling" : NULL, q[2]);
  ck_assert_msg(status == 0, "%s%s", fp8.out, fp8.err);
  ASSERT_CONTAINS(fp8.out, ": right\n");
  ASSERT_CONTAINS(fp8.out, " 0 differ, 0 failed, 0 skipped");
}
END_TEST

START_TEST(every_dialect_lists_deviations_of_its_scope) {
  for (const ref_dialect *each = ref_dialects; each->name; each++) {
    for (ref_scope scope = 1; scope <= REF_IN_ADAM; scope *= 2) {
      const char *list = ref_dialect_list(each, scope);
      ref_rules rules = {0};
      if (list) ck_assert_pstr_eq(ref_rules_add(&rules, list), NULL);
      for (ref_deviation d = 0; d < REF_DEVIATION_COUNT; d++)
        ck_assert_msg(!rules.has[d] || ref_deviations[d].scope & scope, "%s: %s", each->name,
                      ref_deviations[d].name);
    }
  }
}
END_TEST

/* Answers every case of the directory "cases" with its expected codes, each changed by `spoil`. */
static void answer(uint8_t (*spoil)(uint8_t code)) {
  char *list = test_read_file("cases/cases.txt", NULL);
  for (char *rest = list; *rest; rest = strchr(rest, '\n') + 1) {
    char path[128];
    size_t size;
    const int length = (int)strcspn(rest, " ");
    snprintf(path, sizeof path, "cases/%.*s.expected.codes.bin", length, rest);
    char *codes = test_read_file(path, &size);
    for (size_t i = 0; spoil && i < size; i++) codes[i] = (char)spoil((uint8_t)codes[i]);
    snprintf(path, sizeof path, "cases/%.*s.codes.bin", length, rest);
    test_write_file(path, codes, size);
    free(codes);
  }
  free(list);
}

static uint8_t without_negative_zero(uint8_t code) { return code == 0x80 ? 0 : code; }

static void write_cases(const char *path) {
  ck_assert_int_eq(TEST_RUN(&fp8, "fp8", "vectors", path, "--op", "cast", "--scaling", "none",
                            "--dtypes", "bf16", "--multiple-of", "128"),
                   0);
}

START_TEST(answers_in_raw_files_are_judged) {
  write_cases("cases/");
  ASSERT_CONTAINS(fp8.out, "outside the limits");
  ck_assert_int_eq(TEST_RUN(&fp8, "fp8", "judge", "cases"), 1);
  ASSERT_CONTAINS(fp8.out, "weights-bf16-0.codes.bin: No such file");
  answer(NULL);
  ck_assert_int_eq(TEST_RUN(&fp8, "fp8", "judge", "cases"), 0);
  ASSERT_CONTAINS(fp8.out, "the dtype is f16");
  answer(without_negative_zero);
  ck_assert_int_eq(
      TEST_RUN(&fp8, "fp8", "judge", "cases", "--junit", "r.xml", "--report", "r.html"), 1);
  ASSERT_CONTAINS(fp8.out, "Choice positive-zero");
  ck_assert(access("r.xml", R_OK) == 0 && access("r.html", R_OK) == 0);
  ck_assert_int_eq(TEST_RUN(&fp8, "fp8", "judge", "cases", "--accept", "positive-zero", "--json"),
                   0);
  ASSERT_CONTAINS(fp8.out, "\"right\"");
  test_write_file("cases/ties-bf16-0.codes.bin", "short", 5);
  ck_assert_int_eq(TEST_RUN(&fp8, "fp8", "judge", "cases", "--accept", "positive-zero"), 1);
  ASSERT_CONTAINS(fp8.out, "ties-bf16-0.codes has 5 bytes");
}
END_TEST

START_TEST(the_cases_of_a_file_take_answers_from_anywhere_but_itself) {
  write_cases("cases/");
  answer(NULL);
  write_cases("cases.safetensors");
  ck_assert_int_eq(TEST_RUN(&fp8, "fp8", "judge", "cases.safetensors", "cases"), 0);
  ck_assert_int_eq(TEST_RUN(&fp8, "fp8", "judge", "cases.safetensors", "cases.safetensors"), 1);
  ASSERT_CONTAINS(fp8.out, "there is no tensor weights-bf16-0.codes");
}
END_TEST

#define REFUSED(status, part, ...)                                                                 \
  do {                                                                                             \
    ck_assert_int_eq(TEST_RUN(&fp8, "fp8", __VA_ARGS__), status);                                  \
    ASSERT_CONTAINS(fp8.err, part);                                                                \
  } while (0)

START_TEST(bad_input_is_named) {
  write_cases("cases/");
  write_cases("c");
  REFUSED(1, "is not empty", "vectors", "cases", "--op", "adam");
  REFUSED(2, "do not go with --op", "vectors", "v", "--op", "adam", "--level", "full");
  REFUSED(2, "give the files", "judge");
  REFUSED(2, "give ANSWERS too", "judge", "c");
  REFUSED(2, "does not go with CASES", "judge", "cases", "--scaling", "row");
  REFUSED(2, "would replace c", "judge", "c", "cases", "--report", "c");
  REFUSED(2, "the dialect is", "judge", "cases", "--dialect", "klingon");
  ck_assert_int_eq(TEST_RUN(&fp8, "fp8", "vectors", "v", "--filter", "worked/"), 0);
  REFUSED(1, "write them with fp8 vectors --op", "judge", "v", "cases");
  static const char damaged[] = "{\"version\":1,\"cases\":[{\"name\":\"../x\"}]}";
  test_write_file("cases/cases.json", damaged, sizeof damaged - 1);
  REFUSED(1, "case number 0 is damaged", "judge", "cases");
}
END_TEST

TEST_CASES(judging) {
  tcase_add_loop_test(cases, the_engine_is_right_in_every_operation, 0,
                      sizeof questions / sizeof *questions);
  tcase_add_test(cases, every_dialect_lists_deviations_of_its_scope);
  tcase_add_test(cases, answers_in_raw_files_are_judged);
  tcase_add_test(cases, the_cases_of_a_file_take_answers_from_anywhere_but_itself);
  tcase_add_test(cases, bad_input_is_named);
}
