/* What every Check program shares. Each test runs in a process of its own, in an empty working
 * directory, with XDG_RUNTIME_DIR inside the run's scratch space and no FP8D_SERVER. */
#pragma once

#include <check.h>
#include <stdbool.h>
#include <string.h>

#include "fp8d.h"

void test_register(const char *name, void (*add)(TCase *cases));

/* TEST_CASES(name) { tcase_add_test(cases, ...); } */
#define TEST_CASES(name)                                                                           \
  static void add_##name(TCase *cases);                                                            \
  __attribute__((constructor)) static void register_##name(void) {                                 \
    test_register(#name, add_##name);                                                              \
  }                                                                                                \
  static void add_##name(TCase *cases)

/* For TEST_CASES: says why cases are left out. A program with no cases at all counts as skipped. */
void test_skip(const char *what, const char *why);

/* Whether the slow and large cases are wanted: `scripts/test --full` sets FP8D_TEST_FULL. */
bool test_full(void);

/* Where ASSERT_OK and ASSERT_FAILS expect the call to put its error. */
extern __thread fp8d_error test_error;

#define ASSERT_OK(call) ck_assert_msg((call) == FP8D_OK, "%s: %s", #call, test_error.message)
#define ASSERT_CONTAINS(text, part)                                                                \
  ck_assert_msg(strstr(text, part), "no \"%s\" in \"%.2000s\"", part, text)
#define ASSERT_FAILS(call, status, part)                                                           \
  do {                                                                                             \
    ck_assert_int_eq(call, status);                                                                \
    ASSERT_CONTAINS(test_error.message, part);                                                     \
  } while (0)

/* The next number of a seeded sequence. */
uint64_t test_random(uint64_t *state);

void test_write_file(const char *path, const void *data, size_t size);
/* The content with a NUL after it, to free(). `size` may be NULL. */
char *test_read_file(const char *path, size_t *size);
