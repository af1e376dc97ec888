/* One batch gives the same bytes, sums included, however it is run. */
#include <fenv.h>
#include <stdlib.h>
#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "tests/cpu/support.h"

/* A few grains, with ragged tiles on both edges. */
enum { ROWS = 420, COLS = 1700, COUNT = ROWS * COLS, MEMORY = COUNT * 24 };

typedef struct fixture {
  char *memory, *start, *next;
  fp8d_tensor tensors[24];
  size_t count;
} fixture;

static fp8d_list matrix(fixture *s, fp8d_dtype dtype, int64_t rows, int64_t cols) {
  fp8d_tensor *tensor = &s->tensors[s->count++];
  *tensor = (fp8d_tensor){.dtype = dtype, .rank = 2, .shape = {rows, cols}, .data = s->next};
  s->next += fp8_ceil_div(fp8_tensor_bytes(tensor), 64) * 64;
  return (fp8d_list){tensor, 1};
}

static fp8d_list vector(fixture *s, fp8d_dtype dtype, int64_t count) {
  const fp8d_list list = matrix(s, dtype, count, 1);
  s->tensors[s->count - 1].rank = 1;
  return list;
}

static void set_fixture(fixture *s, int offset) {
  *s = (fixture){.memory = aligned_alloc(64, MEMORY)};
  ck_assert_ptr_nonnull(s->memory);
  memset(s->memory, 0, MEMORY);
  s->start = s->next = s->memory + offset;
  char *x = matrix(s, FP8D_F32, ROWS, COLS).tensors->data;
  uint64_t seed = 11;
  for (int64_t i = 0; i < COUNT; i++) {
    const uint32_t bits = fp8_bits(random_value(&seed));
    const uint32_t kept = i / COLS == 5 ? bits & 0x807FFFFF : bits; /* a row of subnormals */
    memcpy(x + i * 4, &kept, 4);
  }
}

static void play(fixture *s, cpu_tuning tuning, int64_t round_bytes) {
  const fp8d_list x = {s->tensors, 1};
  const fp8d_list half = matrix(s, FP8D_F16, ROWS, COLS);
  const fp8d_list norm = vector(s, FP8D_F32, 1);
  const fp8d_list codes = matrix(s, FP8D_E4M3FN, ROWS, COLS);
  const fp8d_list blocks = matrix(s, FP8D_F32, 4, 14);
  const fp8d_op ops[] = {
      FP8D_OP(FP8D_OP_SCALE, .x = x, .out = half, .factor = 0.3F),
      FP8D_OP(FP8D_OP_L2NORM, .x = x, .total = norm, .sum = vector(s, FP8D_F64, 1)),
      FP8D_OP(FP8D_OP_MEAN, .x = half, .sum = vector(s, FP8D_F64, 1)),
      FP8D_OP(FP8D_OP_QUANTIZE, .x = x, .out = codes, .tile = FP8D_TILE_BLOCK, .scale_inv = blocks,
              .stats = vector(s, FP8D_F64, FP8_STATS_FIELDS), .amax = vector(s, FP8D_F32, 1),
              .transposed = matrix(s, FP8D_E4M3FN, COLS, ROWS)),
      FP8D_OP(FP8D_OP_QUANTIZE, .x = half, .out = matrix(s, FP8D_E5M2, ROWS, COLS),
              .tile = FP8D_TILE_COLUMN, .scale_inv = matrix(s, FP8D_F32, 1, COLS),
              .stats = vector(s, FP8D_F64, FP8_STATS_FIELDS)),
      FP8D_OP(FP8D_OP_QUANTIZE, .x = x, .out = matrix(s, FP8D_E4M3FNUZ, ROWS, COLS),
              .tile = FP8D_TILE_ROW, .scale_inv = matrix(s, FP8D_F32, ROWS, 1)),
      FP8D_OP(FP8D_OP_DEQUANTIZE, .x = codes, .out = matrix(s, FP8D_BF16, ROWS, COLS),
              .tile = FP8D_TILE_BLOCK, .scale_inv = blocks),
      FP8D_OP(FP8D_OP_ADAM, .x = x, .grad = half, .m = matrix(s, FP8D_F32, ROWS, COLS),
              .v = matrix(s, FP8D_F32, ROWS, COLS), .step = vector(s, FP8D_I64, 1), .total = norm,
              .max_norm = 1, .lr = 0.01F, .beta1 = 0.9, .beta2 = 0.999, .adam_epsilon = 1e-8F,
              .amax = vector(s, FP8D_F32, 1))};
  ck_assert(s->next <= s->memory + MEMORY);
  const rig engine = rig_open(tuning, round_bytes);
  ASSERT_OK(rig_run(engine.link, ops, sizeof ops / sizeof *ops, &test_error));
  rig_close(engine);
}

static void expect_same(const fixture *first, fixture *other) {
  for (size_t i = 0; i < first->count; i++)
    ck_assert_msg(memcmp(first->tensors[i].data, other->tensors[i].data,
                         fp8_tensor_bytes(&first->tensors[i])) == 0,
                  "tensor %zu differs", i);
  free(other->memory);
}

START_TEST(threads_alignment_and_cuts_change_nothing) {
  static const struct {
    int threads, offset;
    int64_t round_bytes;
  } ways[] = {{2, 16, 1 << 30}, {7, 3, 5 << 20}, {1, 0, 1}};
  fixture first;
  fixture other;
  set_fixture(&first, 0);
  play(&first, tier_tuning(_i, 1), 1 << 30);
  for (size_t i = 0; i < sizeof ways / sizeof *ways; i++) {
    set_fixture(&other, ways[i].offset);
    play(&other, eager_tuning(_i, ways[i].threads), ways[i].round_bytes);
    expect_same(&first, &other);
  }
  free(first.memory);
}
END_TEST

/* Turns flushing to zero on or off, and returns whether it was on. */
static bool set_flushing(bool on) {
#if defined(__x86_64__)
  const unsigned before = _mm_getcsr();
  _mm_setcsr(on ? before | 0x8040 : before & ~0x8040U);
  return (before & 0x8040) == 0x8040;
#elif defined(__aarch64__)
  uint64_t before;
  __asm__ volatile("mrs %0, fpcr" : "=r"(before));
  __asm__ volatile("msr fpcr, %0" : : "r"(on ? before | 1U << 24 : before & ~(1U << 24)));
  return before >> 24 & 1;
#else
  return !on;
#endif
}

START_TEST(the_callers_floating_point_mode_is_ignored_and_kept) {
  static const int modes[] = {FE_UPWARD, FE_TOWARDZERO};
  fixture first;
  fixture other;
  set_fixture(&first, 0);
  play(&first, tier_tuning(_i, 1), 0);
  for (int i = 0; i < 2; i++) {
    set_fixture(&other, 0);
    fesetround(modes[i]);
    set_flushing(true);
    play(&other, eager_tuning(_i, i ? 1 : 3), 1 << 30); /* new threads inherit the mode */
    volatile float tiny = 0x1p-30F;
    ck_assert(1 + tiny > 1 || 1 - tiny < 1);
    ck_assert(set_flushing(false));
    fesetround(FE_TONEAREST);
    expect_same(&first, &other);
  }
  free(first.memory);
}
END_TEST

TEST_CASES(same_bits) {
  tcase_add_loop_test(cases, threads_alignment_and_cuts_change_nothing, 0, tier_count());
  tcase_add_loop_test(cases, the_callers_floating_point_mode_is_ignored_and_kept, 0, tier_count());
}
