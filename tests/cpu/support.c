#include "tests/cpu/support.h"

#include <stdlib.h>

void cpu_add_kernels_emulated(cpu_kernels *table);
void cpu_add_kernels_narrow(cpu_kernels *table);

static cpu_tuning tiers[5];
static int found;

static inline void add_test_tier(const char *name, void (*add_kernels)(cpu_kernels *table)) {
  tiers[found] = tiers[0];
  tiers[found].tier = name;
  tiers[found++].add_kernels = add_kernels;
}

static void find_tiers(void) {
  static const char *const names[] = {"scalar", "neon", "avx2", "avx512"};
  for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
    setenv("FP8D_ISA", names[i], 1);
    if (cpu_tune(1, &tiers[found], NULL) == FP8D_OK && !strcmp(tiers[found].tier, names[i])) {
      found++;
    } else {
      test_skip(names[i], "this processor cannot run that tier natively");
    }
  }
  unsetenv("FP8D_ISA");
#ifdef __x86_64__
  /* It needs FMA and F16C, as the AVX2 tier does. */
  if (found > 1) {
    add_test_tier("narrow", cpu_add_kernels_narrow);
  } else {
    test_skip("16-byte vectors", "this processor cannot run the avx2 tier");
  }
#endif
#ifdef FP8_HAVE_EMULATED_TIER
  add_test_tier("emulated", cpu_add_kernels_emulated);
#else
  test_skip("emulated avx512", "SIMDe is not installed");
#endif
}

int tier_count(void) {
  if (found == 0) find_tiers();
  return found;
}

bool tier_is_emulated(int tier) { return strcmp(tiers[tier].tier, "emulated") == 0; }

cpu_tuning tier_tuning(int tier, int threads) {
  cpu_tuning tuning = tiers[tier];
  tuning.threads = threads;
  return tuning;
}

cpu_kernels tier_kernels(int tier) {
  cpu_kernels table = cpu_portable;
  if (tiers[tier].add_kernels) tiers[tier].add_kernels(&table);
  return table;
}

cpu_tuning eager_tuning(int tier, int threads) {
  cpu_tuning tuning = tier_tuning(tier, threads);
  tuning.stream_bytes = 0;
  tuning.share_bytes = 4096;
  return tuning;
}

rig rig_open(cpu_tuning tuning, int64_t round_bytes) {
  engine_options options = {.device = "cpu"};
  ASSERT_OK(cpu_open_tuned(&tuning, &options.cpu, &test_error));
  if (round_bytes) options.cpu->round_bytes = round_bytes;
  rig opened;
  ASSERT_OK(engine_open(&options, &opened.engine, &test_error));
  ASSERT_OK(engine_link_open(opened.engine, "test", &opened.link, &test_error));
  return opened;
}

void rig_close(rig opened) {
  engine_link_close(opened.link);
  engine_close(opened.engine);
}

fp8d_status rig_run(void *link, const fp8d_op *ops, size_t count, fp8d_error *error) {
  engine_job job = {.ops = ops, .count = count};
  const fp8d_status status = engine_job_run(link, &job);
  if (status != FP8D_OK && error) *error = job.error;
  return status;
}

float random_value(uint64_t *seed) {
  const uint64_t random = test_random(seed);
  return fp8_from_bits(((uint32_t)random & 0x807FFFFF) | (uint32_t)(118 + (random >> 32) % 12)
                                                             << 23);
}
