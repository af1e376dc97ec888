/* A case is plain data, from which a scene is built. Every combination of fields is valid: a
 * builder ignores what does not apply. That is what lets cases be combined and shrunk blindly. */
#pragma once

#include "conformance/conformance.h"

/* Kinds beside those of fp8d_op_kind. */
enum {
  FP8_CASE_WORKED = FP8D_OP_RECONCILE + 1, /* literal results; `variant` says which */
  FP8_CASE_ALL_CASTS,                      /* x to every format, saturating and not */
  FP8_CASE_SHARDED,                        /* `steps` shards against the unsharded cast */
  FP8_CASE_DELAYED,                        /* `steps` casts and scale updates */
  FP8_CASE_REALIGNED,                      /* the same sums at several alignments */
  FP8_CASE_OPTIMIZER,                      /* norm, then Adam, through temporaries */
  FP8_CASE_CLIP_CHAIN,                     /* unscale, norm, clip, mean */
  FP8_CASE_ROUND_TRIP,                     /* amax, scale, cast and back */
  FP8_CASE_SPLIT_NORM,                     /* sums of shards, then the root */
  FP8_CASE_RESIDENT,                       /* `steps` changes of a resident tensor */
  FP8_CASE_RECIPE,                         /* `steps` casts and updates with a recipe */
  FP8_CASE_KINDS
};

/* As a dtype: each tensor of the list has its own. */
#define FP8_MIXED 63

typedef enum fp8_case_scaling {
  FP8_BY_TENSOR,
  FP8_BY_ROW,
  FP8_BY_COLUMN,
  FP8_BY_GROUP,
  FP8_BY_BLOCK,
  FP8_BY_MX,
  FP8_BY_3X5,
  FP8_BY_1X7,
  FP8_BY_ALLX48,
  FP8_BY_2XALL,
  FP8_BY_32X1_MX,
  FP8_BY_1X1,
  FP8_BY_256X256,
  FP8_BY_257X256
} fp8_case_scaling;

typedef struct fp8_scaling {
  const char *name;
  fp8d_tile tile;
  fp8d_dtype dtype; /* of scale_inv */
} fp8_scaling;

extern const fp8_scaling fp8_case_scalings[];

/* Optional lists, and other things that a case has or has not. */
#define FP8_EXTRAS(X)                                                                              \
  X(SCALE_INV)                                                                                     \
  X(SCALE_OUT)                                                                                     \
  X(AMAX)                                                                                          \
  X(FLAG)                                                                                          \
  X(STATS)                                                                                         \
  X(TRANSPOSED)                                                                                    \
  X(TRANSPOSED_SCALES)                                                                             \
  X(UNSCALE)                                                                                       \
  X(TOTAL)                                                                                         \
  X(EACH)                                                                                          \
  X(SUM)                                                                                           \
  X(SKIP)     /* of 0 */                                                                           \
  X(SKIP_SET) /* with SKIP: not of 0 */                                                            \
  X(SHARD)                                                                                         \
  X(FLAT) /* out has rank 1 */                                                                     \
  X(IN_PLACE)                                                                                      \
  X(VARIED) /* tensors after the first are shorter, and some empty */                              \
  X(RAISED) /* flag and amax do not start at 0 */                                                  \
  X(MAXIMA) /* in place of a format */

enum {
#define X(name) FP8_WITH_BIT_##name,
  FP8_EXTRAS(X)
#undef X
};

enum {
#define X(name) FP8_WITH_##name = 1 << FP8_WITH_BIT_##name,
  FP8_EXTRAS(X)
#undef X
};

typedef enum fp8_fill {
  FP8_FILL_TYPICAL,   /* a few binades, with rare large and small values */
  FP8_FILL_SPARSE,    /* the same between long runs of zeros */
  FP8_FILL_TINY,      /* around the least normal value */
  FP8_FILL_HUGE,      /* up to the largest */
  FP8_FILL_FINITE,    /* any finite bits */
  FP8_FILL_BITS,      /* any bits */
  FP8_FILL_CONSTANT,  /* one positive value, on which rounding errors add up */
  FP8_FILL_COUNTING,  /* the bits count up from `variant` * FP8_COUNTING_CHUNK */
  FP8_FILL_BOUNDARIES /* f32: each multiple of 2^`variant` as bits, and both its neighbours */
} fp8_fill;

#define FP8_COUNTING_CHUNK (1 << 20)

typedef enum fp8_plant { FP8_PLANT_NONE, FP8_PLANT_NAN, FP8_PLANT_INF, FP8_PLANT_PEAK } fp8_plant;
typedef enum fp8_spot { FP8_AT_FIRST, FP8_AT_MIDDLE, FP8_AT_LAST } fp8_spot;

typedef enum fp8_case_scale {
  FP8_SCALE_DERIVED,
  FP8_SCALE_RANDOM,
  FP8_SCALE_ONE,
  FP8_SCALE_THIRD,
  FP8_SCALE_LARGE,
  FP8_SCALE_TINY,
  FP8_SCALE_HUGE
} fp8_case_scale;

/* The forms of a "scalars" list. */
typedef enum fp8_case_form { FP8_SEPARATE, FP8_PACKED, FP8_SHARED } fp8_case_form;

typedef enum fp8_layout {
  FP8_ALIGNED,
  FP8_OFF_BY_ELEMENTS,
  FP8_OFF_BY_BYTES,
  FP8_AFTER_GUARD_PAGE,
  FP8_BEFORE_GUARD_PAGE
} fp8_layout;

#define FP8_CASE_RANK 4

typedef struct fp8_case {
  const char *group;
  int index; /* in the group */
  uint64_t seed;

  int kind, variant, steps, history;
  int in, out;          /* fp8d_dtype: of x, and of a float result */
  int format, x_format; /* fp8d_dtype: the FP8 one, and x's in a conversion */
  int scaling, x_scaling, scale, epsilon;
  int options, with;
  int fill, plant, spot;
  int form, layout;

  int tensors;
  int other; /* if not 0, every second tensor is flat and this long */
  int rank;
  int64_t shape[FP8_CASE_RANK];
  int listed_shape, length; /* two short ways for the list to set the shape */
} fp8_case;

typedef struct fp8_case_text {
  char text[400];
} fp8_case_text;

fp8_case_text fp8_case_name(const fp8_case *spec);
/* The name, and every other field that is set. */
fp8_case_text fp8_case_describe(const fp8_case *spec);

/* Makes the case simpler in way number `way`, counting from 0; it may stay as it is. Returns false
 * once there is no such way. */
bool fp8_case_simplify(fp8_case *spec, int way);

/* Visits the cases that the seed, level, filter and part choose, until a visit fails. */
typedef fp8d_status (*fp8_case_visitor)(void *context, const fp8_case *spec, fp8d_error *error);
fp8d_status fp8_cases_visit(const fp8_conformance_options *options, fp8_case_visitor visit,
                            void *context, fp8d_error *error);

/* SplitMix64. */
static inline uint64_t fp8_case_random(uint64_t *state) {
  uint64_t bits = *state += 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

#define FP8_COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))
