/* The runner and the list, with the reference itself as the target. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "conformance/cases/lister.h"
#include "conformance/reference/reference.h"
#include "core/tensor.h"
#include "tests/support/test.h"

static fp8d_status run_reference(void *context __attribute__((unused)), const fp8d_op *ops,
                                 size_t count, fp8d_error *error) {
  for (size_t i = 0; i < count; i++) FP8_TRY(ref_run(&ops[i], NULL, error));
  return FP8D_OK;
}

typedef struct tally {
  int64_t cases;
  uint64_t seeds;
} tally;

static fp8d_status count_case(void *context, const conf_case *spec,
                              fp8d_error *error __attribute__((unused))) {
  tally *seen = context;
  seen->cases++;
  seen->seeds += spec->seed;
  return FP8D_OK;
}

static tally count_cases(conf_options options) {
  tally seen = {0};
  ASSERT_OK(conf_cases_visit(&options, count_case, &seen, &test_error));
  return seen;
}

#define COUNT(...) count_cases((conf_options){__VA_ARGS__})

START_TEST(parts_and_filters_divide_the_same_cases) {
  const tally all = COUNT(.seed = 3);
  ck_assert(COUNT(.seed = 4).seeds != all.seeds);
  ck_assert(COUNT(.seed = 3, .parts = 2).seeds + COUNT(.seed = 3, .part = 1, .parts = 2).seeds ==
            all.seeds);
  ck_assert(COUNT(.seed = 3, .filter = "/adam/,/mx/").seeds +
                COUNT(.seed = 3, .filter = "-/adam/,-/mx/").seeds ==
            all.seeds);
  tally none = {0};
  ASSERT_FAILS(
      conf_cases_visit(&(conf_options){.filter = "nonesuch"}, count_case, &none, &test_error),
      FP8D_NOT_FOUND, "no case matches the filter 'nonesuch'");
  ASSERT_FAILS(
      conf_cases_visit(&(conf_options){.filter = "/adam/,/mxx/"}, count_case, &none, &test_error),
      FP8D_NOT_FOUND, "no case matches the filter '/mxx/'");
  ck_assert(none.seeds == 0);
}
END_TEST

START_TEST(the_list_holds_its_promised_cases) {
  ck_assert_int_eq(COUNT(.level = CONF_LEVEL_FULL, .filter = "every-f32/").cases *
                       CONF_COUNTING_CHUNK,
                   (int64_t)1 << 32);
  static const char *const names[] = {"/598829+308025/110-tensors", "/100000-tensors",
                                      "lengths/adam/f16", "/262145/", "sharded/shards/bf16"};
  for (int i = 0; i < CONF_COUNT_OF(names); i++)
    ck_assert_int_gt(COUNT(.level = CONF_LEVEL_STANDARD, .filter = names[i]).cases, 0);
}
END_TEST

enum { AXIS_COUNT = 4, VALUE_COUNT = 5 };
static bool met[AXIS_COUNT][VALUE_COUNT][AXIS_COUNT][VALUE_COUNT];

static fp8d_status note_pairs(void *context, const conf_case *spec, fp8d_error *error) {
  const int row[AXIS_COUNT] = {spec->fill, spec->layout, spec->scale, spec->scaling};
  for (int a = 0; a < AXIS_COUNT; a++)
    for (int b = 0; b < AXIS_COUNT; b++) met[a][row[a]][b][row[b]] = true;
  return count_case(context, spec, error);
}

START_TEST(few_cases_cover_all_pairs) {
  tally seen = {0};
  conf_lister lister = {&(conf_options){0}, note_pairs, &seen, .random = (uint64_t)_i};
  conf_list_pairs(&lister, (conf_case){0},
                  AXES(AXIS(fill, 0, 1, 2, 3, 4), AXIS(layout, 0, 1, 2, 3, 4),
                       AXIS(scale, 0, 1, 2, 3, 4), AXIS(scaling, 0, 1, 2, 3, 4)));
  ck_assert_int_lt(seen.cases, 50);
  for (int a = 0; a < AXIS_COUNT; a++)
    for (int b = 0; b < a; b++)
      for (int pair = 0; pair < VALUE_COUNT * VALUE_COUNT; pair++)
        ck_assert(met[a][pair / VALUE_COUNT][b][pair % VALUE_COUNT]);
}
END_TEST

typedef struct probes {
  int pipe[2];
  int guarded_before, guarded_after, misaligned;
} probes;

static bool is_unreadable(const probes *p, const char *address) {
  char byte;
  if (write(p->pipe[1], address, 1) < 0) return errno == EFAULT;
  ck_assert_int_eq(read(p->pipe[0], &byte, 1), 1);
  return false;
}

static fp8d_status probe_and_run(void *context, const fp8d_op *ops, size_t count,
                                 fp8d_error *error) {
  probes *p = context;
  const fp8d_tensor *x = ops->x.tensors;
  p->guarded_before += is_unreadable(p, (char *)x->data - 1);
  p->guarded_after += is_unreadable(p, (char *)x->data + fp8_tensor_bytes(x));
  p->misaligned += (int)((uintptr_t)x->data % 2);
  return run_reference(NULL, ops, count, error);
}

START_TEST(tensors_meet_guard_pages_and_odd_addresses) {
  probes p = {0};
  ck_assert_int_eq(pipe(p.pipe), 0);
  ASSERT_OK(conf_check(&(conf_target){.run = probe_and_run, .context = &p},
                       &(conf_options){.filter = "lengths/scale"}, &test_error));
  ck_assert(p.guarded_before && p.guarded_after && p.misaligned);
}
END_TEST

static fp8d_status allocate(void *context __attribute__((unused)), size_t bytes, void **data,
                            fp8d_error *error) {
  return posix_memalign(data, 64, bytes) ? fp8_fail_memory(error) : FP8D_OK;
}

static void release(void *context __attribute__((unused)), void *data) { free(data); }

static fp8d_status copy(void *context, void *to, const void *from, size_t bytes,
                        fp8d_error *error __attribute__((unused))) {
  ++*(int64_t *)context;
  memcpy(to, from, bytes);
  return FP8D_OK;
}

START_TEST(remote_memory_is_copied_once_each_way) {
  int64_t copies = 0;
  const conf_target target = {run_reference, allocate, release, copy, copy, FP8D_DEVICE, &copies};
  conf_summary summary;
  ASSERT_OK(conf_run(&target, &(conf_options){.filter = "worked/,plain/"}, &summary, &test_error));
  ck_assert_int_eq(summary.failed, 0);
  ck_assert_int_eq(copies, 2 * summary.passed);
}
END_TEST

static fp8d_status refuse(void *context, const fp8d_op *ops __attribute__((unused)),
                          size_t count __attribute__((unused)), fp8d_error *error) {
  return fp8_fail(error, *(fp8d_status *)context, "not today");
}

START_TEST(a_refusal_fails_a_case_and_a_lost_target_ends_the_run) {
  fp8d_status answer = FP8D_LIMIT;
  const conf_target target = {.run = refuse, .context = &answer};
  const conf_options options = {.max_failures = 3};
  conf_summary summary;
  ASSERT_OK(conf_run(&target, &options, &summary, &test_error));
  ck_assert_int_eq(summary.failed, 3);
  ASSERT_FAILS(conf_check(&target, &options, &test_error), FP8D_INTERNAL, "limit: not today");
  answer = FP8D_UNAVAILABLE;
  ASSERT_FAILS(conf_run(&target, &options, &summary, &test_error), FP8D_UNAVAILABLE,
               "worked/literal/#0: not today");
}
END_TEST

START_TEST(what_a_target_may_lack_is_skipped) {
  fp8d_status answer = FP8D_UNSUPPORTED;
  const conf_target target = {.run = refuse, .context = &answer, .may_lack = _i};
  conf_summary summary;
  ASSERT_OK(conf_run(&target, &(conf_options){.filter = "worked/"}, &summary, &test_error));
  ck_assert_int_eq(summary.passed, 0);
  ck_assert_int_eq(summary.skipped, _i ? 17 : 0);
  ck_assert_int_eq(summary.failed, _i ? 0 : 17);
}
END_TEST

TEST_CASES(harness) {
  tcase_add_loop_test(cases, what_a_target_may_lack_is_skipped, 0, 2);
  tcase_add_test(cases, parts_and_filters_divide_the_same_cases);
  tcase_add_test(cases, the_list_holds_its_promised_cases);
  tcase_add_loop_test(cases, few_cases_cover_all_pairs, 0, 3);
  tcase_add_test(cases, tensors_meet_guard_pages_and_odd_addresses);
  tcase_add_test(cases, remote_memory_is_copied_once_each_way);
  tcase_add_test(cases, a_refusal_fails_a_case_and_a_lost_target_ends_the_run);
}
