/* The inner loops, as a table: portable C fills it and a SIMD tier overwrites it. They take any
 * alignment and touch no byte outside what they are given. */
#pragma once

#include "core/fp4.h"
#include "core/stochastic.h"
#include "core/tensor.h"
#include "core/updates.h"

#define CPU_CACHE_TILES 128
#define CPU_CACHE_TILE_BYTES 32

/* What a cast may keep from one row to the next, while the scales stay the same. */
typedef struct cpu_scale_cache {
  enum { CPU_CACHE_EMPTY, CPU_CACHE_READY, CPU_CACHE_USELESS } state;
  char tiles[CPU_CACHE_TILES][CPU_CACHE_TILE_BYTES];
} cpu_scale_cache;

/* Consecutive elements, of which each `width` in turn share a scale. */
typedef struct cpu_span {
  const char *x;
  char *out;
  fp8d_dtype from, to; /* of x and out */
  int64_t count, width;
  const char *scales; /* f32 */
  int64_t ahead;      /* the distance in bytes from x to what will be read next */
  bool stream;        /* out may bypass the caches */
  bool saturate, keep_inf;
  bool scanned; /* x is finite and the findings have its amax, so `encode` need not look */
  cpu_scale_cache *cache; /* may be NULL */
  const uint16_t *noise;  /* for each element of a stochastic cast; else NULL */
} cpu_span;

/* What kernels met in their input. It only grows. */
typedef struct cpu_findings {
  uint32_t amax; /* f32 bits */
  bool nonfinite;
} cpu_findings;

typedef struct cpu_scale_rule {
  float maximum, epsilon;
  bool pow2, mx, mx_floor;
} cpu_scale_rule;

enum { CPU_FP4_UNITS = 256 }; /* the most of a span of e2m1 */

typedef struct cpu_fp4_scales {
  _Alignas(64) float scales[CPU_FP4_UNITS], inverses[CPU_FP4_UNITS];
  /* With `has_quarters`: for bf16 by mx, a quarter of each inverse as a bf16, in both words. */
  uint32_t quarters[CPU_FP4_UNITS];
  uint8_t bytes[CPU_FP4_UNITS];
  bool has_quarters;
} cpu_fp4_scales;

/* Consecutive weights with their gradients and an optimizer's state. What is absent is NULL. */
typedef struct cpu_state_span {
  char *weights, *m, *v;
  const char *grad;
  fp8d_dtype grad_dtype, weight_dtype, m_dtype;
  const char *copy; /* the F16 or BF16 weights to reconcile with first */
  fp8d_dtype copy_dtype;
  char *remainders;
  uint8_t *m_scales, *v_scales; /* of FP8 moments; the span is then whole groups */
  const uint16_t *noise;        /* for stochastic moments */
  int64_t count;
} cpu_state_span;

/* A rectangle and its transpose. Strides count elements. */
typedef struct cpu_patch {
  const char *from;
  char *to;
  int64_t rows, cols, from_stride, to_stride;
  bool stream;
} cpu_patch;

/* The kernels of e2m1. Their spans have a multiple of `group` elements, and one scale for each unit
 * (core/fp4.h), whatever the tile. Only the portable ones take Inf, NaN or negative scales. */
typedef struct cpu_fp4_kernels {
  int64_t group;
  /* Raises each unit's entry as `raise_peaks` does. All tiers take Inf and NaN here. */
  uint32_t (*raise_peaks)(const cpu_span *span, uint32_t *peaks);
  /* From the units' peaks to the tiles' scale bytes, and the units' scales and their inverses.
   * Only a search reads x. */
  void (*choose_scales)(const fp8_fp4_rule *rule, bool search, const cpu_span *span,
                        const uint32_t *peaks, cpu_fp4_scales *chosen);
  void (*encode)(const cpu_span *span, const cpu_fp4_scales *chosen);
  /* Adds what `encode` loses to `stats`. */
  void (*measure)(const cpu_span *span, const float *inverses, fp8d_stats *stats);
  void (*decode)(const cpu_span *span);
} cpu_fp4_kernels;

typedef struct cpu_kernels {
  /* Floats to FP8; adds to `stats` unless that is NULL. Here and in `decode`, only the portable
   * kernel takes scales that are negative or not finite. */
  void (*encode)(const cpu_span *span, cpu_findings *findings, fp8d_stats *stats);
  /* The same for a span with noise. */
  void (*encode_stochastic)(const cpu_span *span, cpu_findings *findings, fp8d_stats *stats);
  /* fp8_noise of consecutive elements, whose numbers do not pass a multiple of 2^32. */
  void (*noise)(uint64_t key, uint64_t first, int64_t count, uint16_t *noise);
  void (*decode)(const cpu_span *span);
  /* Floats times `factor` to floats, perhaps in place. Returns whether x has Inf or NaN. */
  bool (*multiply)(const cpu_span *span, float factor);
  /* Raises the i32 in `peaks` of each tile to the bits of its largest |x| as f32, where NaN counts
   * as more than Inf. Returns the largest of the span. */
  uint32_t (*raise_peaks)(const cpu_span *span, void *peaks);
  /* Sets `out`, in x's dtype, to the largest |x| of each column of `rows` such spans, which lie
   * `stride` bytes apart. */
  void (*fold_rows)(const cpu_span *span, int64_t rows, int64_t stride);
  /* Each f32 amax to an f32 scale and its inverse, f32 or E8M0. Either output may be NULL. */
  void (*derive)(const cpu_scale_rule *rule, const char *amaxes, int64_t count, char *scales,
                 char *inverses);
  /* The sum of fl(x * factor) or its squares, in an order that only the count decides. It is
   * finite if all terms are. */
  double (*sum)(const cpu_span *span, float factor, bool squares);
  void (*adam)(const fp8_adam_rule *rule, const cpu_state_span *span);
  void (*sgd)(const fp8_sgd_rule *rule, const cpu_state_span *span);
  /* x is what `copy`, of `dtype`, was rounded from. Where they differ, out takes the copy's value.
   * x and out are f32, and may be the same. */
  void (*reconcile)(const cpu_span *span, const char *copy, fp8d_dtype dtype);
  void (*transpose_bytes)(const cpu_patch *patch);
  const cpu_fp4_kernels *fp4;
} cpu_kernels;

extern const cpu_kernels cpu_portable;
extern const cpu_fp4_kernels cpu_portable_fp4;

void cpu_add_kernels_avx2(cpu_kernels *table);
void cpu_add_kernels_avx512(cpu_kernels *table);
void cpu_add_kernels_neon(cpu_kernels *table);

void cpu_transpose_words(const cpu_patch *patch);
void cpu_portable_adam(const fp8_adam_rule *rule, const cpu_state_span *span);
void cpu_portable_sgd(const fp8_sgd_rule *rule, const cpu_state_span *span);

/* The largest magnitude, as f32 bits, that counts for an amax with these options. */
static inline uint32_t cpu_amax_limit(uint32_t options) {
  return options & FP8D_FINITE ? FP8_F32_INF - 1 : FP8_F32_INF;
}

/* The largest |x| up to `limit`, both as f32 bits, of every `step`th element. */
uint32_t cpu_amax_up_to(uint32_t limit, const char *x, fp8d_dtype dtype, int64_t count,
                        int64_t step);

/* `count` elements from `first` on, which is a tile's first unless they lie in one tile. */
static inline cpu_span cpu_span_part(const cpu_span *span, int64_t first, int64_t count) {
  cpu_span part = *span;
  part.x += first * fp8_dtype_bytes(span->from);
  if (part.out) part.out += first * fp8_dtype_bytes(span->to);
  if (part.scales) part.scales += first / span->width * 4;
  if (part.noise) part.noise += first;
  part.count = count;
  part.cache = NULL;
  return part;
}

static inline cpu_state_span cpu_state_part(const cpu_state_span *span, int64_t first,
                                            int64_t count) {
  cpu_state_span part = *span;
  part.weights += first * fp8_dtype_bytes(span->weight_dtype);
  part.grad += first * fp8_dtype_bytes(span->grad_dtype);
  if (part.m) part.m += first * fp8_dtype_bytes(span->m_dtype);
  if (part.v) part.v += first * fp8_dtype_bytes(span->m_dtype);
  if (part.copy) part.copy += first * 2;
  if (part.remainders) part.remainders += first * 2;
  if (part.m_scales) part.m_scales += first / FP8_MOMENT_GROUP;
  if (part.v_scales) part.v_scales += first / FP8_MOMENT_GROUP;
  if (part.noise) part.noise += first;
  part.count = count;
  return part;
}
