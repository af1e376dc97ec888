#include "core/error.h"
#include "tests/support/test.h"

START_TEST(text_that_could_steer_a_terminal_is_escaped) {
  char out[80];
  ck_assert_str_eq(fp8_escape(out, sizeof out, "a\x1B[2J\n\xC2\x9B\xFF\xE2\x80\xAE\xE6\x9D\x83"),
                   "a\\x1B[2J\\x0A\\xC2\\x9B\\xFF\\xE2\\x80\\xAE\xE6\x9D\x83");
  ck_assert_str_eq(fp8_escape(out, 4, "a\xE6\x9D\x83"), "a");
  ck_assert(!fp8_is_utf8("\xC0\x80", 2) && !fp8_is_utf8("\xED\xA0\x80", 3) &&
            !fp8_is_utf8("\xE6\x9D", 2));
}
END_TEST

START_TEST(a_long_message_keeps_its_cause_and_stays_utf8) {
  char name[3001] = "";
  for (size_t i = 0; i + 3 < sizeof name; i += 3) memcpy(name + i, "\xE6\x9D\x83", 4);
  fp8_error_set(&test_error, FP8D_IO, "the disk is full");
  fp8_error_prefix(&test_error, "%s", name);
  ASSERT_CONTAINS(test_error.message, "...");
  ASSERT_CONTAINS(test_error.message, ": the disk is full");
  ck_assert(fp8_is_utf8(test_error.message, strlen(test_error.message)));
}
END_TEST

TEST_CASES(text) {
  tcase_add_test(cases, text_that_could_steer_a_terminal_is_escaped);
  tcase_add_test(cases, a_long_message_keeps_its_cause_and_stays_utf8);
}
