/* A case is plain data, from which a fixture is built. Every combination of fields is valid: a
 * builder ignores what does not apply. That is what lets cases be combined and shrunk blindly. */
#pragma once

#include "conformance/conformance.h"

/* Kinds beside those of fp8d_op_kind. */
enum {
  CONF_CASE_WORKED = FP8D_OP_UNSWIZZLE + 1, /* literal results; `variant` says which */
  CONF_CASE_ALL_CASTS,                      /* x to every format, saturating and not */
  CONF_CASE_SHARDED,                        /* `steps` shards against the unsharded cast */
  CONF_CASE_DELAYED,                        /* `steps` casts and scale updates */
  CONF_CASE_REALIGNED,                      /* the same sums at several alignments */
  CONF_CASE_OPTIMIZER,                      /* norm, then Adam, through temporaries */
  CONF_CASE_COMPACT_ADAM,                   /* `steps` on weights of `out` and `moments` */
  CONF_CASE_CLIP_CHAIN,                     /* unscale, norm, clip, mean */
  CONF_CASE_ROUND_TRIP,                     /* amax, scale, cast and back */
  CONF_CASE_SPLIT_NORM,                     /* sums of shards, then the root */
  CONF_CASE_RESIDENT,                       /* `steps` changes of a resident tensor */
  CONF_CASE_RECIPE,                         /* `steps` casts and updates with a recipe */
  CONF_CASE_TO_FP4,                         /* a cast to e2m1, and back */
  CONF_CASE_FROM_FP4,                       /* any codes and scale bytes to floats */
  CONF_CASE_FP4_SHARDS,                     /* `steps` shards against the unsharded cast */
  CONF_CASE_FP4_RESIDENT,                   /* a resident e2m1 tensor, changed in each way */
  CONF_CASE_SWIZZLED_MX,                    /* a cast to FP8 with swizzled scales, and back */
  CONF_CASE_KINDS
};

/* As a dtype: each tensor of the list has its own. */
#define CONF_MIXED 63

typedef enum conf_case_scaling {
  CONF_BY_TENSOR,
  CONF_BY_ROW,
  CONF_BY_COLUMN,
  CONF_BY_GROUP,
  CONF_BY_BLOCK,
  CONF_BY_MX,
  CONF_BY_3X5,
  CONF_BY_1X7,
  CONF_BY_ALLX48,
  CONF_BY_2XALL,
  CONF_BY_32X1_MX,
  CONF_BY_1X1,
  CONF_BY_256X256,
  CONF_BY_257X256,
  CONF_BY_NV,
  CONF_BY_NV2D
} conf_case_scaling;

typedef struct conf_scaling {
  const char *name;
  fp8d_tile tile;
  fp8d_dtype dtype; /* of scale_inv */
} conf_scaling;

extern const conf_scaling conf_case_scalings[];

/* Optional lists, and other things that a case has or has not. */
#define CONF_EXTRAS(X)                                                                             \
  X(SCALE_INV)                                                                                     \
  X(SCALE_OUT)                                                                                     \
  X(AMAX)                                                                                          \
  X(FLAG)                                                                                          \
  X(STATS)                                                                                         \
  X(TRANSPOSED)                                                                                    \
  X(TRANSPOSED_SCALES)                                                                             \
  X(UNSCALE)                                                                                       \
  X(TOTAL)                                                                                         \
  X(LR_TENSOR)                                                                                     \
  X(SEED)                                                                                          \
  X(NUMBERING)                                                                                     \
  X(REMAINDER)                                                                                     \
  X(GLOBAL_AMAX)                                                                                   \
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
#define X(name) CONF_WITH_BIT_##name,
  CONF_EXTRAS(X)
#undef X
};

enum {
#define X(name) CONF_WITH_##name = 1 << CONF_WITH_BIT_##name,
  CONF_EXTRAS(X)
#undef X
};

typedef enum conf_fill {
  CONF_FILL_TYPICAL,   /* a few binades, with rare large and small values */
  CONF_FILL_SPARSE,    /* the same between long runs of zeros */
  CONF_FILL_TINY,      /* around the least normal value */
  CONF_FILL_HUGE,      /* up to the largest */
  CONF_FILL_FINITE,    /* any finite bits */
  CONF_FILL_BITS,      /* any bits */
  CONF_FILL_CONSTANT,  /* one positive value, on which rounding errors add up */
  CONF_FILL_COUNTING,  /* the bits count up from `variant` * CONF_COUNTING_CHUNK */
  CONF_FILL_BOUNDARIES /* f32: each multiple of 2^`variant` as bits, and both its neighbours */
} conf_fill;

#define CONF_COUNTING_CHUNK (1 << 20)

typedef enum conf_plant {
  CONF_PLANT_NONE,
  CONF_PLANT_NAN,
  CONF_PLANT_INF,
  CONF_PLANT_PEAK
} conf_plant;
typedef enum conf_spot { CONF_AT_FIRST, CONF_AT_MIDDLE, CONF_AT_LAST } conf_spot;

typedef enum conf_case_scale {
  CONF_SCALE_DERIVED,
  CONF_SCALE_RANDOM,
  CONF_SCALE_ONE,
  CONF_SCALE_THIRD,
  CONF_SCALE_LARGE,
  CONF_SCALE_TINY,
  CONF_SCALE_HUGE
} conf_case_scale;

/* The forms of a "scalars" list. */
typedef enum conf_case_form { CONF_SEPARATE, CONF_PACKED, CONF_SHARED } conf_case_form;

typedef enum conf_layout {
  CONF_ALIGNED,
  CONF_OFF_BY_ELEMENTS,
  CONF_OFF_BY_BYTES,
  CONF_AFTER_GUARD_PAGE,
  CONF_BEFORE_GUARD_PAGE
} conf_layout;

#define CONF_CASE_RANK 4

typedef struct conf_case {
  const char *group;
  int index; /* in the group */
  uint64_t seed;

  int kind, variant, steps, history;
  int in, out;          /* fp8d_dtype: of x, and of a float result */
  int format, x_format; /* fp8d_dtype: the FP8 one, and x's in a conversion */
  int moments;          /* fp8d_dtype: that of an optimizer's m */
  int scaling, x_scaling, scale, epsilon;
  int options, with;
  int fill, plant, spot;
  int form, layout;

  int tensors;
  int other; /* if not 0, every second tensor is flat and this long */
  int rank;
  int64_t shape[CONF_CASE_RANK];
  int listed_shape, length; /* two short ways for the list to set the shape */
} conf_case;

typedef struct conf_case_text {
  char text[400];
} conf_case_text;

conf_case_text conf_case_name(const conf_case *spec);
/* The name, and every other field that is set. */
conf_case_text conf_case_describe(const conf_case *spec);

/* Makes the case simpler in way number `way`, counting from 0; it may stay as it is. Returns false
 * once there is no such way. */
bool conf_case_simplify(conf_case *spec, int way);

/* Visits the cases that the seed, level, filter and part choose, until a visit fails. */
typedef fp8d_status (*conf_case_visitor)(void *context, const conf_case *spec, fp8d_error *error);
fp8d_status conf_cases_visit(const conf_options *options, conf_case_visitor visit, void *context,
                             fp8d_error *error);

/* SplitMix64. */
static inline uint64_t conf_case_random(uint64_t *state) {
  uint64_t bits = *state += 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

#define CONF_COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))
