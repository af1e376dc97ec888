/* Picks the tier and the sizes that suit this processor. */
#include <stdlib.h>
#include <unistd.h>

#include "cpu/cpu.h"
#include "cpu/kernels.h"

enum { SCALAR, AVX2, AVX512, TIERS };

static const struct {
  const char *name;
  void (*add_kernels)(cpu_kernels *table);
} tiers[TIERS] = {
#if defined(__x86_64__)
    {"scalar"}, {"avx2", cpu_add_kernels_avx2}, {"avx512", cpu_add_kernels_avx512}
#else
    {"scalar"}, {"avx2"}, {"avx512"}
#endif
};

#if defined(__x86_64__)
#include <cpuid.h>

/* Not every compiler's __builtin_cpu_supports knows this one. */
static bool has_f16c(void) {
  unsigned eax, ebx, ecx, edx;
  return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_F16C;
}

/* The builtin also checks that the system saves the wider registers. */
static int best_tier(void) {
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !has_f16c())
    return SCALAR;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return avx512 ? AVX512 : AVX2;
}
#else
static int best_tier(void) { return SCALAR; }
#endif

static fp8d_status read_cap(int *cap, fp8d_error *error) {
  const char *name = getenv("FP8D_ISA");
  for (*cap = TIERS - 1; *cap >= 0; --*cap)
    if (!name || !*name || strcmp(name, tiers[*cap].name) == 0) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID, "FP8D_ISA is \"%.64s\", but must be scalar, avx2 or avx512",
                  name);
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
  int cap;
  FP8_TRY(read_cap(&cap, error));
  const int64_t tier = fp8_min(cap, best_tier());
  *tuning = (cpu_tuning){.tier = tiers[tier].name,
                         .add_kernels = tiers[tier].add_kernels,
                         .threads = threads ? threads : cpu_default_threads(),
                         .stream_bytes = cache_bytes(),
                         .share_bytes = tier == SCALAR ? 32 << 10 : 192 << 10};
  return FP8D_OK;
}
