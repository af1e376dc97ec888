/* Picks the tier and the sizes that suit this processor. */
#include <stdlib.h>
#include <unistd.h>

#include "cpu/cpu.h"
#include "cpu/kernels.h"

/* By rising width. FP8D_ISA may name another architecture's, and then allows those before it. */
enum { SCALAR, NEON, AVX2, AVX512, TIERS };

static const char *const tier_names[TIERS] = {"scalar", "neon", "avx2", "avx512"};

typedef void kernel_adder(cpu_kernels *table);

#if defined(__x86_64__)
#include <cpuid.h>

/* Not every compiler's __builtin_cpu_supports knows this one. */
static bool has_f16c(void) {
  unsigned eax, ebx, ecx, edx;
  return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_F16C;
}

/* NULL for a tier that this processor cannot run. The builtin also checks that the system saves the
 * wider registers. */
static kernel_adder *kernels_of(int tier) {
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !has_f16c()) return NULL;
  if (tier == AVX2) return cpu_add_kernels_avx2;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return tier == AVX512 && avx512 ? cpu_add_kernels_avx512 : NULL;
}
#elif defined(__aarch64__)
static kernel_adder *kernels_of(int tier) { return tier == NEON ? cpu_add_kernels_neon : NULL; }
#else
static kernel_adder *kernels_of(int tier) {
  (void)tier;
  return NULL;
}
#endif

static fp8d_status read_cap(int *cap, fp8d_error *error) {
  const char *name = getenv("FP8D_ISA");
  for (*cap = TIERS - 1; *cap >= 0; --*cap)
    if (!name || !*name || strcmp(name, tier_names[*cap]) == 0) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID,
                  "FP8D_ISA is \"%.64s\", but must be scalar, neon, avx2 or avx512", name);
}

/* What this process can hope to keep in the last-level cache, which it shares. */
static int64_t cache_bytes(void) {
  int64_t bytes = 0;
#ifdef _SC_LEVEL3_CACHE_SIZE
  bytes = sysconf(_SC_LEVEL3_CACHE_SIZE);
#endif
  return fp8_min(fp8_max(bytes, 8 << 20), 32 << 20);
}

fp8d_status cpu_tune(int threads, cpu_tuning *tuning, fp8d_error *error) {
  if (threads < 0 || threads > CPU_MAX_THREADS)
    return fp8_fail(error, FP8D_INVALID, "threads is %d, but must be 1 to %d, or 0 for all",
                    threads, CPU_MAX_THREADS);
  int tier;
  FP8_TRY(read_cap(&tier, error));
  while (tier > SCALAR && !kernels_of(tier)) tier--;
  *tuning = (cpu_tuning){.tier = tier_names[tier],
                         .add_kernels = kernels_of(tier),
                         .threads = threads ? threads : cpu_default_threads(),
                         .stream_bytes = cache_bytes(),
                         .share_bytes = tier == SCALAR ? 32 << 10 : 192 << 10};
  return FP8D_OK;
}
