#include <sched.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "cpu/cpu.h"
#include "tests/support/test.h"

START_TEST(the_environment_caps_the_tier) {
  fp8_backend *cpu;
  setenv("FP8D_ISA", "scalar", 1);
  ASSERT_OK(cpu_open(3, &cpu, &test_error));
  ck_assert_str_eq(cpu->description, "scalar, 3 threads");
  cpu->methods->close(cpu);

  cpu_tuning capped;
  cpu_tuning best;
  setenv("FP8D_ISA", "avx2", 1);
  ASSERT_OK(cpu_tune(1, &capped, &test_error));
  ck_assert_str_ne(capped.tier, "avx512");
  setenv("FP8D_ISA", "avx512", 1);
  ASSERT_OK(cpu_tune(1, &capped, &test_error));
  setenv("FP8D_ISA", "", 1);
  ASSERT_OK(cpu_tune(1, &best, &test_error));
  ck_assert_str_eq(capped.tier, best.tier);
}
END_TEST

START_TEST(bad_settings_are_refused) {
  fp8_backend *cpu;
  ASSERT_FAILS(cpu_open(-1, &cpu, &test_error), FP8D_INVALID, "threads is -1");
  ASSERT_FAILS(cpu_open(CPU_MAX_THREADS + 1, &cpu, &test_error), FP8D_INVALID, "1 to 1024");
  setenv("FP8D_ISA", "sse\n2", 1);
  ASSERT_FAILS(cpu_open(1, &cpu, &test_error), FP8D_INVALID,
               "must be scalar, neon, avx2 or avx512");
  ck_assert_ptr_null(strchr(test_error.message, '\n'));
}
END_TEST

START_TEST(the_affinity_mask_bounds_the_threads) {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  ck_assert_int_eq(sched_setaffinity(0, sizeof one, &one), 0);
  ck_assert_int_eq(cpu_default_threads(), 1);
}
END_TEST

static void write_text(const char *path, const char *text) {
  test_write_file(path, text, strlen(text));
}

START_TEST(the_tightest_quota_counts) {
  static const char *const folders[] = {"root", "root/a", "root/a/b", "root/cpu,cpuacct"};
  for (int i = 0; i < 4; i++) ck_assert_int_eq(mkdir(folders[i], 0700), 0);
  ck_assert_int_eq(cpu_cgroup_processors("groups", "root"), 0);
  write_text("groups", "nonsense\n0::/a/b\n");
  write_text("root/a/b/cpu.max", "max 100000\n");
  ck_assert_int_eq(cpu_cgroup_processors("groups", "root"), 0);
  write_text("root/a/cpu.max", "250000 100000\n");
  write_text("root/cpu.max", "800000 100000\n");
  ck_assert_int_eq(cpu_cgroup_processors("groups", "root"), 3);

  write_text("groups", "5:memory:/a\n4:cpu,cpuacct:/hidden/from/a/container\n");
  write_text("root/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  write_text("root/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  ck_assert_int_eq(cpu_cgroup_processors("groups", "root"), 1);
}
END_TEST

TEST_CASES(tuning) {
  tcase_add_test(cases, the_environment_caps_the_tier);
  tcase_add_test(cases, bad_settings_are_refused);
  tcase_add_test(cases, the_affinity_mask_bounds_the_threads);
  tcase_add_test(cases, the_tightest_quota_counts);
}
