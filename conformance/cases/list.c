/* The one list of cases. */
#include <stdio.h>
#include <string.h>

#include "conformance/cases/builders.h"
#include "conformance/cases/lister.h"
#include "conformance/cases/shapes.h"
#include "core/task.h"

/* clang-format off */
#define FLOATS FP8D_F32, FP8D_F16, FP8D_BF16
#define FORMATS FP8D_E4M3FN, FP8D_E5M2, FP8D_E4M3FNUZ, FP8D_E5M2FNUZ
#define SIX_SCALINGS CONF_BY_TENSOR, CONF_BY_ROW, CONF_BY_COLUMN, CONF_BY_GROUP, CONF_BY_BLOCK, CONF_BY_MX
#define ODD_TILES CONF_BY_3X5, CONF_BY_1X7, CONF_BY_ALLX48, CONF_BY_2XALL, CONF_BY_32X1_MX, CONF_BY_1X1
#define GIVEN_SCALES CONF_SCALE_ONE, CONF_SCALE_THIRD, CONF_SCALE_LARGE, CONF_SCALE_TINY, CONF_SCALE_HUGE
#define AROUND(n) (n) - 1, (n), (n) + 1
#define EXTRA(name) AXIS(with, 0, CONF_WITH_##name)
#define OPTION(name) AXIS(options, 0, FP8D_##name)

/* A value that is listed twice is met more often. */
#define LAYOUTS                                                                                    \
  AXIS(layout, CONF_ALIGNED, CONF_OFF_BY_ELEMENTS, CONF_OFF_BY_BYTES, CONF_AFTER_GUARD_PAGE,           \
       CONF_BEFORE_GUARD_PAGE)
#define SKIPS AXIS(with, 0, 0, 0, 0, 0, CONF_WITH_SKIP, CONF_WITH_SKIP,                              \
                   CONF_WITH_SKIP | CONF_WITH_SKIP_SET)
#define FORMS AXIS(form, CONF_SEPARATE, CONF_PACKED, CONF_SHARED)
#define VALUES                                                                                     \
  AXIS(fill, CONF_FILL_TYPICAL, CONF_FILL_TYPICAL, CONF_FILL_SPARSE, CONF_FILL_TINY, CONF_FILL_HUGE,    \
       CONF_FILL_FINITE, CONF_FILL_BITS),                                                            \
  AXIS(plant, 0, 0, CONF_PLANT_NAN, CONF_PLANT_INF, CONF_PLANT_PEAK), SPOTS
#define SPOTS AXIS(spot, CONF_AT_FIRST, CONF_AT_MIDDLE, CONF_AT_LAST)
#define LISTS                                                                                      \
  AXIS(listed_shape, SMALL_SHAPES, MEDIUM_SHAPES), AXIS(tensors, 1, 1, 2, 3), LAYOUTS, SKIPS,      \
  AXIS(with, 0, 0, CONF_WITH_SHARD, CONF_WITH_VARIED, CONF_WITH_FLAT)
#define FLOAT_LISTS LISTS, VALUES, AXIS(in, FLOATS, CONF_MIXED)
#define FLAGS AXIS(with, 0, CONF_WITH_FLAG, CONF_WITH_FLAG, CONF_WITH_FLAG | CONF_WITH_RAISED)
#define RULES                                                                                      \
  AXIS(format, FORMATS), AXIS(epsilon, 0, 0, 100), OPTION(POW2), OPTION(MX_FLOOR)
#define CASTS                                                                                      \
  RULES, OPTION(NO_SATURATE), FORMS, AXIS(scale, 0, 0, CONF_SCALE_RANDOM), EXTRA(SCALE_INV),        \
  EXTRA(SCALE_OUT), EXTRA(AMAX),                                                                   \
  AXIS(with, 0, 0, CONF_WITH_TRANSPOSED, CONF_WITH_TRANSPOSED | CONF_WITH_TRANSPOSED_SCALES)
#define RESULTS EXTRA(TOTAL), EXTRA(EACH), EXTRA(SUM), FLAGS
#define WEIGHT_COPIES AXIS(out, FLOATS, FP8D_E4M3FN, FP8D_E4M3FN, CONF_MIXED, CONF_MIXED)

#define PAIRS(base, ...) conf_list_pairs(lister, base, AXES(__VA_ARGS__))
#define ALL(base, ...) conf_list_all(lister, base, AXES(__VA_ARGS__))
#define CASE(...) ((conf_case){.kind = __VA_ARGS__})
/* clang-format on */

enum {
  ALL_RESULTS = CONF_WITH_FLAG | CONF_WITH_AMAX | CONF_WITH_TOTAL | CONF_WITH_EACH | CONF_WITH_SUM,
  BOTH_SCALES = CONF_WITH_SCALE_INV | CONF_WITH_SCALE_OUT
};

static bool from(const conf_lister *lister, conf_level level) {
  return lister->options->level >= level;
}

static void worked(conf_lister *lister) {
  for (int i = 0; i < conf_worked_count; i++)
    conf_list_one(lister, CASE(CONF_CASE_WORKED, .variant = i));
}

static void every_input(conf_lister *lister) {
  const conf_case casts = CASE(CONF_CASE_ALL_CASTS, .fill = CONF_FILL_COUNTING, .length = 1 << 16);
  ALL(casts, AXIS(in, FP8D_F16, FP8D_BF16), AXIS(scale, CONF_SCALE_ONE, CONF_SCALE_THIRD));
  if (from(lister, CONF_LEVEL_STANDARD))
    ALL(casts, AXIS(in, FP8D_F16, FP8D_BF16),
        AXIS(scale, CONF_SCALE_LARGE, CONF_SCALE_TINY, CONF_SCALE_HUGE));
  ALL(CASE(FP8D_OP_QUANTIZE, .fill = CONF_FILL_COUNTING, .rank = 2, .shape = {256, 256},
           .with = CONF_WITH_STATS),
      AXIS(in, FP8D_F16, FP8D_BF16), AXIS(format, FORMATS),
      AXIS(scaling, CONF_BY_GROUP, CONF_BY_MX), AXIS(options, 0, FP8D_POW2 | FP8D_MX_FLOOR));
  PAIRS(CASE(FP8D_OP_SCALE, .fill = CONF_FILL_COUNTING, .length = 1 << 16),
        AXIS(in, FP8D_F16, FP8D_BF16), AXIS(out, FLOATS), AXIS(scale, 0, CONF_SCALE_ONE));
}

static void every_code(conf_lister *lister) {
  ALL(CASE(FP8D_OP_DEQUANTIZE, .fill = CONF_FILL_COUNTING, .length = 256), AXIS(format, FORMATS),
      AXIS(out, FLOATS), AXIS(scale, GIVEN_SCALES));
  ALL(CASE(FP8D_OP_CONVERT, .fill = CONF_FILL_COUNTING, .length = 256), AXIS(x_format, FORMATS),
      AXIS(format, FORMATS), AXIS(scale, 0, CONF_SCALE_ONE, CONF_SCALE_THIRD), OPTION(NO_SATURATE));
  /* Nine tiles to a row, so that each of the 256 scale bytes meets many codes. */
  ALL(CASE(FP8D_OP_DEQUANTIZE, .fill = CONF_FILL_COUNTING, .rank = 2, .shape = {256, 257},
           .scaling = CONF_BY_MX),
      AXIS(format, FORMATS), AXIS(out, FLOATS));
}

static conf_case at_boundaries(conf_case spec, int spacing_log2) {
  spec.fill = CONF_FILL_BOUNDARIES;
  spec.variant = spacing_log2;
  spec.length = 3 << (32 - spacing_log2);
  return spec;
}

static void boundaries(conf_lister *lister) {
  /* No FP8 value or midpoint has more than 4 mantissa bits; of bf16 8, and of f16 11. */
  enum { OF_FP8 = 23 - 4, OF_BF16 = 23 - 8, OF_F16 = 23 - 11 };
  ALL(at_boundaries(CASE(CONF_CASE_ALL_CASTS), OF_FP8), AXIS(scale, GIVEN_SCALES));
  ALL(at_boundaries(CASE(FP8D_OP_COMPUTE_SCALE, .with = BOTH_SCALES), OF_FP8),
      AXIS(format, FORMATS), AXIS(scaling, CONF_BY_TENSOR, CONF_BY_MX), AXIS(epsilon, 0, 100),
      AXIS(options, 0, FP8D_POW2 | FP8D_MX_FLOOR));
  conf_case narrow = CASE(FP8D_OP_SCALE, .scale = CONF_SCALE_ONE, .out = FP8D_BF16);
  conf_list_one(lister, at_boundaries(narrow, OF_BF16));
  narrow.out = FP8D_F16;
  if (from(lister, CONF_LEVEL_STANDARD)) conf_list_one(lister, at_boundaries(narrow, OF_F16));
}

static void mixed_casts(conf_lister *lister) {
  PAIRS(CASE(FP8D_OP_QUANTIZE), FLOAT_LISTS, AXIS(scaling, SIX_SCALINGS, ODD_TILES), CASTS, FLAGS,
        EXTRA(STATS), OPTION(ACCUMULATE), OPTION(KEEP_INF));
  PAIRS(CASE(FP8D_OP_DEQUANTIZE), LISTS, AXIS(scaling, SIX_SCALINGS, ODD_TILES), VALUES, FORMS,
        AXIS(format, FORMATS), AXIS(out, FLOATS, CONF_MIXED),
        AXIS(scale, 0, 0, CONF_SCALE_TINY, CONF_SCALE_HUGE));
  PAIRS(CASE(FP8D_OP_AMAX), FLOAT_LISTS, AXIS(scaling, SIX_SCALINGS, ODD_TILES), FORMS, FLAGS,
        OPTION(ACCUMULATE), AXIS(options, 0, FP8D_NAN_IS_INF, FP8D_FINITE));
  PAIRS(CASE(FP8D_OP_CONVERT), LISTS, VALUES, AXIS(scaling, SIX_SCALINGS), AXIS(x_format, FORMATS),
        AXIS(x_scaling, SIX_SCALINGS, CONF_BY_3X5), CASTS, FLAGS, EXTRA(STATS));
  PAIRS(CASE(FP8D_OP_COMPUTE_SCALE), LISTS, VALUES, RULES,
        AXIS(scaling, CONF_BY_TENSOR, CONF_BY_MX), EXTRA(SCALE_INV), EXTRA(SCALE_OUT),
        EXTRA(MAXIMA), AXIS(options, 0, 0, 0, FP8D_FROM_SCALE));
  PAIRS(CASE(FP8D_OP_ADAM), FLOAT_LISTS, AXIS(scaling, CONF_BY_TENSOR, SIX_SCALINGS), CASTS,
        WEIGHT_COPIES, AXIS(variant, 0, 1, 2), OPTION(L2_DECAY), OPTION(KEEP_STEP), EXTRA(UNSCALE),
        EXTRA(TOTAL), EXTRA(LR_TENSOR), OPTION(RECONCILE), OPTION(FINITE));
  PAIRS(CASE(FP8D_OP_RECONCILE), FLOAT_LISTS, AXIS(scaling, SIX_SCALINGS, CONF_BY_3X5), FORMS,
        AXIS(format, FORMATS), EXTRA(IN_PLACE));
}

#define COMPACT_STATE                                                                              \
  AXIS(moments, FP8D_F32, FP8D_BF16, FP8D_E4M3FN), EXTRA(REMAINDER),                               \
      AXIS(with, 0, CONF_WITH_SEED, CONF_WITH_SEED), EXTRA(NUMBERING)

static void stochastic(conf_lister *lister) {
  const conf_case cast = CASE(FP8D_OP_QUANTIZE, .with = CONF_WITH_SEED);
  PAIRS(cast, FLOAT_LISTS, AXIS(scaling, SIX_SCALINGS, CONF_BY_3X5), CASTS, FLAGS,
        AXIS(with, 0, 0, CONF_WITH_STATS), OPTION(KEEP_INF), AXIS(kind, 0, 0, FP8D_OP_CONVERT));
  ALL(at_boundaries(cast, 23 - 4), AXIS(format, FORMATS), AXIS(scale, CONF_SCALE_ONE),
      OPTION(NO_SATURATE));
  ALL(CASE(FP8D_OP_QUANTIZE, .with = CONF_WITH_SEED, .rank = 2, .shape = {37, 1056}),
      AXIS(format, FORMATS), AXIS(in, FLOATS),
      AXIS(scaling, CONF_BY_TENSOR, CONF_BY_GROUP, CONF_BY_MX));
}

#define FP4_SCALINGS CONF_BY_NV, CONF_BY_MX, CONF_BY_NV2D
#define FP4(...) CASE(__VA_ARGS__, .format = FP8D_E2M1)

static void fp4_inputs(conf_lister *lister) {
  /* Each 16-bit input, among neighbours of its own size and under each tensor scale. */
  ALL(FP4(CONF_CASE_TO_FP4, .fill = CONF_FILL_COUNTING, .rank = 2, .shape = {256, 256},
          .with = CONF_WITH_STATS),
      AXIS(in, FP8D_F16, FP8D_BF16), AXIS(scaling, FP4_SCALINGS),
      AXIS(options, 0, FP8D_SEARCH, FP8D_MX_FLOOR));
  conf_case edges = at_boundaries(FP4(CONF_CASE_TO_FP4), 23 - 2);
  ALL(edges, AXIS(scale, GIVEN_SCALES));
  /* The top binade is left out, so that no piece holds Inf or NaN. */
  edges.length = 3 * (254 << 2);
  edges.scale = CONF_SCALE_ONE;
  conf_list_one(lister, edges);
  ALL(FP4(CONF_CASE_FROM_FP4, .fill = CONF_FILL_COUNTING, .rank = 2, .shape = {256, 288}),
      AXIS(scaling, CONF_BY_NV, CONF_BY_MX), AXIS(out, FLOATS));
}

static void fp4(conf_lister *lister) {
  fp4_inputs(lister);
  ALL(FP4(CONF_CASE_TO_FP4, .rank = 2, .shape = {37, 1312}, .with = CONF_WITH_STATS),
      AXIS(in, FLOATS), AXIS(scaling, FP4_SCALINGS), OPTION(SEARCH),
      AXIS(fill, CONF_FILL_TYPICAL, CONF_FILL_SPARSE, CONF_FILL_TINY, CONF_FILL_HUGE,
           CONF_FILL_FINITE));
  for (int round = 0; round < (from(lister, CONF_LEVEL_STANDARD) ? 3 : 1); round++) {
    PAIRS(FP4(CONF_CASE_TO_FP4), FLOAT_LISTS, AXIS(scaling, FP4_SCALINGS, CONF_BY_TENSOR),
          AXIS(out, FLOATS), AXIS(scale, 0, 0, 0, CONF_SCALE_RANDOM), OPTION(SEARCH),
          OPTION(MX_FLOOR), AXIS(options, 0, 0, FP8D_SWIZZLE), FORMS, FLAGS, EXTRA(AMAX),
          EXTRA(STATS), OPTION(ACCUMULATE), EXTRA(GLOBAL_AMAX));
    PAIRS(FP4(CONF_CASE_FROM_FP4), LISTS, AXIS(scaling, FP4_SCALINGS),
          AXIS(out, FLOATS, CONF_MIXED), AXIS(fill, 0, 0, CONF_FILL_BITS),
          AXIS(scale, 0, 0, CONF_SCALE_TINY, CONF_SCALE_HUGE), FORMS,
          AXIS(options, 0, 0, FP8D_SWIZZLE));
  }
  PAIRS(FP4(CONF_CASE_FP4_SHARDS), AXIS(scaling, FP4_SCALINGS),
        AXIS(listed_shape, 1, 4, 6, 10, 13, 16), AXIS(steps, 2, 3, 7), AXIS(in, FLOATS),
        OPTION(MX_FLOOR), VALUES, LAYOUTS);
  if (!from(lister, CONF_LEVEL_STANDARD)) return;
  PAIRS(FP4(CONF_CASE_TO_FP4, .in = FP8D_BF16, .out = FP8D_BF16), AXIS(listed_shape, LARGE_SHAPES),
        AXIS(scaling, FP4_SCALINGS), AXIS(options, 0, FP8D_SWIZZLE, FP8D_SEARCH), EXTRA(STATS));
}

static void swizzled(conf_lister *lister) {
  PAIRS(CASE(FP8D_OP_SWIZZLE), LISTS, AXIS(variant, 0, 1, 16));
  PAIRS(CASE(CONF_CASE_SWIZZLED_MX), LISTS, AXIS(in, FLOATS), AXIS(format, FORMATS), EXTRA(STATS));
}

static void optimizers(conf_lister *lister) {
  PAIRS(CASE(CONF_CASE_COMPACT_ADAM), FLOAT_LISTS, COMPACT_STATE, AXIS(out, FLOATS), FORMS,
        AXIS(variant, 0, 1, 2), AXIS(steps, 1, 3), OPTION(L2_DECAY), EXTRA(UNSCALE));
  ALL(CASE(CONF_CASE_COMPACT_ADAM, .in = FP8D_BF16, .length = 4096, .steps = 2,
           .with = CONF_WITH_REMAINDER | CONF_WITH_SEED),
      AXIS(moments, FP8D_F32, FP8D_BF16, FP8D_E4M3FN),
      AXIS(fill, CONF_FILL_TYPICAL, CONF_FILL_SPARSE, CONF_FILL_TINY, CONF_FILL_FINITE));
  /* Long enough to be cut for threads, pieces and staging. */
  PAIRS(CASE(CONF_CASE_COMPACT_ADAM, .length = 2 * FP8_GRAIN + 96, .moments = FP8D_E4M3FN,
             .with = CONF_WITH_REMAINDER | CONF_WITH_NUMBERING),
        EXTRA(SHARD), AXIS(in, FP8D_BF16));
  PAIRS(CASE(FP8D_OP_SGD), FLOAT_LISTS, AXIS(out, FLOATS, CONF_MIXED), AXIS(moments, 0, FLOATS),
        AXIS(variant, 0, 1, 2, 3), OPTION(L2_DECAY), OPTION(NESTEROV), EXTRA(UNSCALE));
}

static void mixed_lists(conf_lister *lister) {
  PAIRS(CASE(FP8D_OP_L2NORM), FLOAT_LISTS, RESULTS, EXTRA(UNSCALE));
  PAIRS(CASE(FP8D_OP_MEAN), FLOAT_LISTS, RESULTS);
  PAIRS(CASE(FP8D_OP_SUM), FLOAT_LISTS, FLAGS, EXTRA(UNSCALE), OPTION(SQUARES));
  PAIRS(CASE(FP8D_OP_FINISH_SUMS), AXIS(length, 1, 2, 33, 257, 5000), VALUES, LAYOUTS, SKIPS,
        RESULTS, OPTION(SQUARES));
  PAIRS(CASE(FP8D_OP_SCALE), FLOAT_LISTS, AXIS(out, FLOATS, CONF_MIXED), FORMS, FLAGS,
        EXTRA(IN_PLACE), AXIS(scale, 0, CONF_SCALE_RANDOM, CONF_SCALE_TINY, CONF_SCALE_HUGE));
  PAIRS(CASE(FP8D_OP_CLIP), FLOAT_LISTS, AXIS(variant, 0, 0, 1, 2, 3, 4, 5, 6));
  PAIRS(CASE(FP8D_OP_TRANSPOSE), LISTS, AXIS(in, FP8D_E4M3FN, FP8D_E8M0, FP8D_F32, FP8D_I32));
  PAIRS(CASE(0), AXIS(kind, FP8D_OP_COPY, FP8D_OP_ZERO, FP8D_OP_ADVANCE), LISTS,
        AXIS(in, FP8D_U8, FP8D_BF16, FP8D_F32, FP8D_F64), AXIS(variant, 0, 1));
  PAIRS(CASE(FP8D_OP_UPDATE_SCALES), AXIS(length, 1, 7, 67, 300), AXIS(history, 1, 2, 3, 16, 70),
        AXIS(fill, CONF_FILL_TYPICAL, CONF_FILL_SPARSE, CONF_FILL_TINY, CONF_FILL_FINITE),
        AXIS(plant, 0, CONF_PLANT_INF), SPOTS, AXIS(format, FORMATS), AXIS(variant, 0, 1, 5),
        OPTION(MOST_RECENT), EXTRA(MAXIMA), LAYOUTS, SKIPS);
}

/* Every operation with all its options, lists, shapes and layouts, pair by pair. */
static void mixed(conf_lister *lister) {
  static const int rounds[] = {[CONF_LEVEL_QUICK] = 1, [CONF_LEVEL_STANDARD] = 3, 30};
  for (int round = 0; round < rounds[lister->options->level]; round++) {
    mixed_casts(lister);
    mixed_lists(lister);
  }
}

/* The usual casts with nothing optional, which is where kernels have their special paths. */
static void plain(conf_lister *lister) {
  ALL(CASE(FP8D_OP_QUANTIZE, .rank = 2, .shape = {130, 163}), AXIS(in, FLOATS),
      AXIS(format, FORMATS), AXIS(scaling, SIX_SCALINGS), AXIS(scale, 0, CONF_SCALE_RANDOM),
      AXIS(with, 0, CONF_WITH_TRANSPOSED));
  ALL(CASE(FP8D_OP_DEQUANTIZE, .rank = 2, .shape = {130, 163}), AXIS(out, FLOATS),
      AXIS(format, FORMATS), AXIS(scaling, SIX_SCALINGS));
}

#define STREAMING_KINDS                                                                            \
  FP8D_OP_QUANTIZE, FP8D_OP_DEQUANTIZE, FP8D_OP_AMAX, FP8D_OP_L2NORM, FP8D_OP_SCALE, FP8D_OP_MEAN, \
      FP8D_OP_CLIP, FP8D_OP_CONVERT, FP8D_OP_ADAM
#define ONE_ROW_CASTS                                                                              \
  AXIS(in, FLOATS), AXIS(out, FLOATS), AXIS(scale, 0, CONF_SCALE_RANDOM),                          \
      AXIS(scaling, CONF_BY_TENSOR, CONF_BY_ROW, CONF_BY_MX), LAYOUTS

/* A peak in the last element shows a tail that is left out of a maximum or a sum. */
static void lengths(conf_lister *lister) {
  const conf_case base = {.with = ALL_RESULTS, .plant = CONF_PLANT_PEAK, .spot = CONF_AT_LAST};
  PAIRS(base,
        AXIS(length, 2, 3, AROUND(8), AROUND(16), AROUND(32), AROUND(64), AROUND(128), AROUND(256),
             AROUND(512), AROUND(1024), AROUND(2048), AROUND(4096), AROUND(8192)),
        AXIS(kind, STREAMING_KINDS), ONE_ROW_CASTS);
  for (int size = 1 << 14; size <= 2 * FP8_GRAIN; size *= 2) {
    const conf_axis around = AXIS(length, AROUND(size));
    if (from(lister, CONF_LEVEL_STANDARD))
      PAIRS(base, around, AXIS(kind, STREAMING_KINDS), AXIS(in, FLOATS),
            AXIS(scaling, CONF_BY_TENSOR, CONF_BY_ROW));
    else if (size == FP8_FUSED_TILE || size == FP8_GRAIN)
      ALL(base, around, AXIS(kind, FP8D_OP_QUANTIZE, FP8D_OP_L2NORM));
  }
}

static void planted(conf_lister *lister) {
  ALL(CASE(0, .with = ALL_RESULTS, .length = 777, .other = 555, .tensors = 4),
      AXIS(kind, FP8D_OP_QUANTIZE, FP8D_OP_AMAX, FP8D_OP_L2NORM, FP8D_OP_SCALE, FP8D_OP_MEAN,
           FP8D_OP_SUM, CONF_CASE_OPTIMIZER),
      AXIS(in, FLOATS), AXIS(plant, CONF_PLANT_NAN, CONF_PLANT_INF), SPOTS);
  /* Inf under derived scales, in each kernel that derives them and in both passes of the others. */
  ALL(CASE(FP8D_OP_QUANTIZE, .with = CONF_WITH_AMAX | CONF_WITH_FLAG | CONF_WITH_STATS,
           .in = FP8D_BF16, .rank = 2, .shape = {130, 520}, .plant = CONF_PLANT_INF,
           .spot = CONF_AT_MIDDLE),
      AXIS(scaling, SIX_SCALINGS), AXIS(format, FP8D_E4M3FN, FP8D_E5M2), EXTRA(TRANSPOSED));
}

#define LIST_KINDS                                                                                 \
  FP8D_OP_SCALE, FP8D_OP_L2NORM, FP8D_OP_QUANTIZE, FP8D_OP_AMAX, FP8D_OP_MEAN, CONF_CASE_CLIP_CHAIN

/* The sizes with which Transformer Engine tests its multi-tensor kernels. */
static void size_pairs(conf_lister *lister) {
  static const int sizes[][2] = {{598829, 308025}, {777, 555},   {555, 65537},
                                 {65537, 555},     {555, 65536}, {65536, 555},
                                 {33333, 555},     {555, 33333}, {1, 1}};
  static const int most_elements[] = {[CONF_LEVEL_QUICK] = 150000, 4000000, 1 << 30};
  for (int i = 0; i < 2 * CONF_COUNT_OF(sizes); i++) {
    const int *pair = sizes[i / 2], repeats = i % 2 ? 55 : 1;
    const int elements = repeats * (pair[0] + pair[1]),
              most = most_elements[lister->options->level];
    conf_case base = {
        .length = pair[0], .other = pair[1], .tensors = 2 * repeats, .with = ALL_RESULTS};
    if (elements <= most / 4) {
      ALL(base, AXIS(kind, FP8D_OP_SCALE), AXIS(in, FLOATS), AXIS(out, FLOATS));
      PAIRS(base, AXIS(kind, LIST_KINDS), AXIS(in, CONF_MIXED), EXTRA(UNSCALE));
    } else if (elements <= most || repeats == 1) {
      ALL(base, AXIS(kind, FP8D_OP_SCALE, FP8D_OP_L2NORM), AXIS(in, CONF_MIXED),
          AXIS(out, CONF_MIXED));
    } else if (from(lister, CONF_LEVEL_STANDARD)) {
      ALL(base, AXIS(kind, FP8D_OP_L2NORM), AXIS(in, FP8D_BF16));
    }
  }
}

static void long_lists(conf_lister *lister) {
  conf_case base = {.length = 9, .in = CONF_MIXED, .form = CONF_PACKED, .out = FP8D_BF16};
  base.with = ALL_RESULTS | CONF_WITH_VARIED;
  base.tensors = 1500;
  ALL(base, AXIS(kind, STREAMING_KINDS, FP8D_OP_COMPUTE_SCALE, FP8D_OP_COPY));
  base.tensors = 100000;
  if (from(lister, CONF_LEVEL_STANDARD))
    ALL(base, AXIS(kind, FP8D_OP_L2NORM, FP8D_OP_SCALE, FP8D_OP_QUANTIZE));
}

/* Tensors that are cut among threads, launches and messages. */
static void large(conf_lister *lister) {
  if (!from(lister, CONF_LEVEL_STANDARD)) {
    ALL(CASE(FP8D_OP_QUANTIZE, .in = FP8D_BF16, .listed_shape = 18,
             .with = CONF_WITH_STATS | CONF_WITH_TRANSPOSED),
        AXIS(scaling, SIX_SCALINGS));
    return;
  }
  PAIRS(CASE(FP8D_OP_QUANTIZE), AXIS(listed_shape, LARGE_SHAPES), AXIS(in, FLOATS),
        AXIS(scaling, SIX_SCALINGS, CONF_BY_256X256, CONF_BY_257X256), CASTS, EXTRA(STATS),
        EXTRA(SHARD));
  PAIRS(CASE(0), AXIS(kind, FP8D_OP_DEQUANTIZE, FP8D_OP_AMAX, FP8D_OP_CONVERT, FP8D_OP_ADAM),
        AXIS(listed_shape, LARGE_SHAPES), AXIS(scaling, SIX_SCALINGS),
        AXIS(x_scaling, CONF_BY_ROW, CONF_BY_BLOCK), AXIS(out, CONF_MIXED), EXTRA(SHARD));
  PAIRS(CASE(FP8D_OP_TRANSPOSE), AXIS(listed_shape, LARGE_SHAPES), AXIS(in, FP8D_U8, FP8D_F32),
        EXTRA(SHARD));
  ALL(CASE(FP8D_OP_UPDATE_SCALES, .length = 3000, .history = 1024), OPTION(MOST_RECENT));
}

static void sums(conf_lister *lister) {
  const int length = from(lister, CONF_LEVEL_STANDARD) ? 3 * FP8_GRAIN + 5 : 30011;
  ALL(CASE(0, .fill = CONF_FILL_CONSTANT, .length = length, .with = ALL_RESULTS | CONF_WITH_STATS),
      AXIS(kind, FP8D_OP_L2NORM, FP8D_OP_MEAN, FP8D_OP_QUANTIZE), AXIS(in, FLOATS));
  PAIRS(CASE(CONF_CASE_REALIGNED, .tensors = 2), AXIS(listed_shape, 4, 10), AXIS(in, FLOATS),
        AXIS(scaling, CONF_BY_TENSOR, CONF_BY_ROW, CONF_BY_BLOCK));
  if (from(lister, CONF_LEVEL_STANDARD))
    ALL(CASE(CONF_CASE_REALIGNED, .length = FP8_GRAIN + 77), AXIS(in, FLOATS));
}

static void sharded(conf_lister *lister) {
  PAIRS(CASE(CONF_CASE_SHARDED), AXIS(scaling, SIX_SCALINGS, ODD_TILES),
        AXIS(listed_shape, 1, 4, 6, 10, 13, 16), AXIS(steps, 2, 3, 7), AXIS(in, FLOATS),
        AXIS(out, FLOATS), RULES, VALUES, LAYOUTS, EXTRA(TRANSPOSED), EXTRA(AMAX));
  if (from(lister, CONF_LEVEL_STANDARD))
    ALL(CASE(CONF_CASE_SHARDED, .listed_shape = 17, .steps = 3, .in = FP8D_BF16),
        AXIS(scaling, SIX_SCALINGS));
}

static void chained(conf_lister *lister) {
  PAIRS(CASE(0, .with = CONF_WITH_FLAG | CONF_WITH_VARIED),
        AXIS(kind, CONF_CASE_CLIP_CHAIN, CONF_CASE_ROUND_TRIP, CONF_CASE_SPLIT_NORM),
        AXIS(scaling, SIX_SCALINGS), AXIS(listed_shape, 4, 10, 12), AXIS(tensors, 1, 4),
        AXIS(in, FLOATS, CONF_MIXED), AXIS(steps, 1, 3), AXIS(plant, 0, 0, CONF_PLANT_INF), SPOTS,
        FORMS, RULES, LAYOUTS, EXTRA(UNSCALE));
  PAIRS(CASE(CONF_CASE_OPTIMIZER, .with = CONF_WITH_VARIED), AXIS(scaling, SIX_SCALINGS),
        WEIGHT_COPIES, AXIS(listed_shape, 4, 10, 12), AXIS(tensors, 1, 4), AXIS(in, FLOATS),
        AXIS(steps, 1, 3), AXIS(plant, 0, 0, 0, CONF_PLANT_NAN), CASTS, LAYOUTS, EXTRA(UNSCALE),
        OPTION(L2_DECAY));
}

static void delayed(conf_lister *lister) {
  conf_case base = CASE(CONF_CASE_DELAYED, .length = 5, .tensors = 3, .steps = 40);
  PAIRS(base, AXIS(history, 1, 2, 16), OPTION(MOST_RECENT), AXIS(variant, 0, 2), EXTRA(MAXIMA),
        AXIS(format, FP8D_E4M3FN, FP8D_E5M2), AXIS(in, FLOATS));
  base.steps = 2000;
  if (from(lister, CONF_LEVEL_STANDARD))
    PAIRS(base, AXIS(history, 16, 1024), OPTION(MOST_RECENT), AXIS(variant, 0, 2), EXTRA(MAXIMA));
}

static void resident(conf_lister *lister) {
  PAIRS(FP4(CONF_CASE_FP4_RESIDENT), AXIS(scaling, FP4_SCALINGS), OPTION(SEARCH), AXIS(in, FLOATS),
        AXIS(listed_shape, 1, 5, 10, 12), AXIS(plant, 0, CONF_PLANT_NAN));
  PAIRS(CASE(CONF_CASE_RESIDENT, .steps = from(lister, CONF_LEVEL_STANDARD) ? 16 : 8),
        AXIS(scaling, SIX_SCALINGS), AXIS(listed_shape, 1, 4, 5, 8, 10, 12), AXIS(in, FLOATS),
        AXIS(out, FLOATS), RULES, OPTION(NO_SATURATE), EXTRA(TRANSPOSED), LAYOUTS,
        AXIS(plant, 0, 0, CONF_PLANT_NAN, CONF_PLANT_PEAK), SPOTS);
  if (from(lister, CONF_LEVEL_STANDARD))
    ALL(CASE(CONF_CASE_RESIDENT, .steps = 8, .listed_shape = 16, .with = CONF_WITH_TRANSPOSED),
        AXIS(scaling, SIX_SCALINGS));
}

static void recipes(conf_lister *lister) {
  conf_case base = CASE(CONF_CASE_RECIPE, .listed_shape = 8, .tensors = 4);
  base.steps = from(lister, CONF_LEVEL_STANDARD) ? 40 : 10;
  PAIRS(base, AXIS(history, 1, 3, 16), OPTION(MOST_RECENT), AXIS(variant, 0, 2), EXTRA(MAXIMA),
        AXIS(format, FORMATS), AXIS(in, FLOATS));
  PAIRS(base, AXIS(scaling, SIX_SCALINGS), OPTION(POW2), AXIS(epsilon, 0, 100), EXTRA(MAXIMA));
}

static void every_f32(conf_lister *lister) {
  for (int chunk = 0; chunk < ((int64_t)1 << 32) / CONF_COUNTING_CHUNK; chunk++)
    conf_list_one(lister, CASE(CONF_CASE_ALL_CASTS, .fill = CONF_FILL_COUNTING, .variant = chunk,
                               .length = CONF_COUNTING_CHUNK, .scale = CONF_SCALE_ONE));
}

static void giant(conf_lister *lister) {
  conf_case base = {.in = FP8D_BF16, .with = ALL_RESULTS, .rank = 2, .shape = {32771, 65539}};
  base.plant = CONF_PLANT_PEAK;
  base.spot = CONF_AT_LAST;
  ALL(base, AXIS(kind, FP8D_OP_QUANTIZE), AXIS(scaling, CONF_BY_TENSOR, CONF_BY_BLOCK));
  base.rank = 1;
  base.shape[0] = ((int64_t)1 << 31) + 77;
  ALL(base, AXIS(kind, FP8D_OP_L2NORM, FP8D_OP_DEQUANTIZE), AXIS(out, FP8D_BF16));
}

typedef struct conf_group {
  const char *name;
  void (*list)(conf_lister *lister);
  conf_level from;
} conf_group;

static const conf_group groups[] = {
    {"worked", worked},
    {"every-input", every_input},
    {"every-code", every_code},
    {"boundaries", boundaries},
    {"plain", plain},
    {"mixed", mixed},
    {"stochastic", stochastic},
    {"fp4", fp4},
    {"swizzled", swizzled},
    {"optimizers", optimizers},
    {"lengths", lengths},
    {"planted", planted},
    {"size-pairs", size_pairs},
    {"long-lists", long_lists},
    {"large", large},
    {"sums", sums},
    {"sharded", sharded},
    {"chained", chained},
    {"delayed", delayed},
    {"resident", resident},
    {"recipes", recipes},
    {"every-f32", every_f32, CONF_LEVEL_FULL},
    {"giant", giant, CONF_LEVEL_FULL},
    {NULL},
};

static fp8d_status visit_groups(const conf_options *options, conf_case_visitor visit, void *context,
                                fp8d_error *error) {
  conf_lister lister = {options, visit, context, error};
  for (const conf_group *group = groups; group->name && lister.status == FP8D_OK; group++) {
    if (options->level < group->from) continue;
    lister.group = group->name;
    lister.index = 0;
    /* From the name, so that a new group changes no other's cases. */
    lister.random = options->seed;
    for (const char *letter = group->name; *letter; letter++)
      lister.random = conf_case_random(&lister.random) + (uint8_t)*letter;
    group->list(&lister);
  }
  if (lister.status == FP8D_OK && lister.chosen == 0)
    return fp8_fail(error, FP8D_NOT_FOUND, "no case matches the filter '%s'", options->filter);
  return lister.status;
}

static fp8d_status visit_nothing(void *context, const conf_case *spec, fp8d_error *error) {
  (void)context, (void)spec, (void)error;
  return FP8D_OK;
}

/* A mistyped part would leave its cases out unnoticed, so each of several must match on its own. */
static fp8d_status check_filter_parts(const conf_options *options, fp8d_error *error) {
  if (!options->filter || !strchr(options->filter, ',')) return FP8D_OK;
  fp8d_status status = FP8D_OK;
  for (const char *part = options->filter; *part && status == FP8D_OK; part += *part == ',') {
    const size_t length = strcspn(part, ",");
    char text[256];
    snprintf(text, sizeof text, "%.*s", (int)length, part);
    const conf_options alone = {.seed = options->seed, .filter = text, .level = options->level};
    if (*part != '-') status = visit_groups(&alone, visit_nothing, NULL, error);
    part += length;
  }
  return status;
}

fp8d_status conf_cases_visit(const conf_options *options, conf_case_visitor visit, void *context,
                             fp8d_error *error) {
  const fp8d_status status = check_filter_parts(options, error);
  return status == FP8D_OK ? visit_groups(options, visit, context, error) : status;
}
