/* The parameters and options of operations: the fields of fp8d_op that are not lists.
 *
 * A parameter counts as given if it is not zero. An operation refuses one that it would ignore, and
 * the lack of one that it needs, because either is a mistake that would otherwise go unseen. */
#pragma once

#include <stdbool.h>

#include "fp8d.h"

/* A set of operation kinds. */
typedef unsigned __int128 fp8_kinds;
#define FP8_KIND(NAME) ((fp8_kinds)1 << FP8D_OP_##NAME)

/* The kinds that quantize, that make FP8 codes in any way, and that derive scales from an amax. */
#define FP8_QUANTIZERS (FP8_KIND(QUANTIZE) | FP8_KIND(CONVERT))
#define FP8_CASTERS (FP8_QUANTIZERS | FP8_KIND(ADAM) | FP8_KIND(CREATE))
#define FP8_DERIVERS (FP8_CASTERS | FP8_KIND(COMPUTE_SCALE))
#define FP8_OPTIMIZERS (FP8_KIND(ADAM) | FP8_KIND(SGD))

/* clang-format off */

/* A row for each parameter: its constant, its field in fp8d_op and on the wire, its type, and then
 * fields of fp8_parameter_info. */
#define FP8_PARAMETERS(X)                                                                          \
  X(TILE, tile, TILE,                                                                              \
    .taken_by = FP8_CASTERS | FP8_KIND(DEQUANTIZE) | FP8_KIND(AMAX) | FP8_KIND(RECONCILE))         \
  X(X_TILE, x_tile, TILE, .taken_by = FP8_KIND(CONVERT))                                           \
  X(FORMAT, format, DTYPE,                                                                         \
    .taken_by = FP8_KIND(COMPUTE_SCALE) | FP8_KIND(UPDATE_SCALES) | FP8_KIND(CREATE) |             \
                FP8_KIND(RECIPE_CREATE))                                                           \
  X(DTYPE, dtype, DTYPE, .taken_by = FP8_KIND(CREATE))                                             \
  X(BACKWARD_FORMAT, backward_format, DTYPE, .taken_by = FP8_KIND(RECIPE_CREATE))                  \
  X(EPSILON, epsilon, FLOAT, .taken_by = FP8_DERIVERS | FP8_KIND(RECIPE_CREATE))                   \
  X(MAXIMUM, maximum, FLOAT, .taken_by = FP8_KIND(COMPUTE_SCALE))                                  \
  X(FACTOR, factor, FLOAT, .needed_by = FP8_KIND(SCALE), .is_scalar = true)                        \
  X(MAX_NORM, max_norm, FLOAT, .needed_by = FP8_KIND(CLIP) | FP8_KIND(ADAM), .is_scalar = true)    \
  X(LR, lr, FLOAT, .needed_by = FP8_OPTIMIZERS, .is_scalar = true, .is_often_zero = true)          \
  X(ADAM_EPSILON, adam_epsilon, FLOAT, .needed_by = FP8_KIND(ADAM), .is_scalar = true)             \
  X(WEIGHT_DECAY, weight_decay, FLOAT, .taken_by = FP8_OPTIMIZERS, .is_scalar = true)              \
  X(MARGIN, margin, INT32, .taken_by = FP8_KIND(UPDATE_SCALES) | FP8_KIND(RECIPE_CREATE))          \
  X(BETA1, beta1, DOUBLE, .needed_by = FP8_KIND(ADAM), .is_scalar = true, .is_often_zero = true)   \
  X(BETA2, beta2, DOUBLE, .needed_by = FP8_KIND(ADAM), .is_scalar = true)                          \
  X(RECIPE, recipe, TEXT,                                                                          \
    .taken_by = FP8_CASTERS | FP8_KIND(DESCRIBE) | FP8_KIND(RECIPE_CREATE) |                       \
                FP8_KIND(RECIPE_UPDATE) | FP8_KIND(RECIPE_RESET) | FP8_KIND(RECIPE_FREE))          \
  X(SLOT, slot, INT64, .taken_by = FP8_CASTERS)                                                    \
  X(SLOTS, slots, INT64, .taken_by = FP8_KIND(RECIPE_CREATE))                                      \
  X(BACKWARD_SLOTS, backward_slots, INT64, .taken_by = FP8_KIND(RECIPE_CREATE))                    \
  X(HISTORY, history, INT64, .taken_by = FP8_KIND(RECIPE_CREATE))                                  \
  X(AFTER, after, TEXT, .taken_by = FP8_KIND(DESCRIBE))                                            \
  X(LIMIT, limit, INT64, .taken_by = FP8_KIND(DESCRIBE))                                           \
  X(MOMENTUM, momentum, FLOAT, .needed_by = FP8_KIND(SGD), .is_scalar = true)                      \
  X(DAMPENING, dampening, FLOAT, .taken_by = FP8_KIND(SGD), .is_scalar = true)                     \
  X(REPEAT, repeat, INT64, .taken_by = FP8_KIND(SWIZZLE) | FP8_KIND(UNSWIZZLE))

/* A row for each option, in the order of their bits: its constant in enum fp8d_option, its name,
 * and the kinds that take it. */
#define FP8_OPTIONS(X)                                                                             \
  X(POW2, pow2, FP8_DERIVERS | FP8_KIND(RECIPE_CREATE))                                            \
  X(NO_SATURATE, no_saturate, FP8_CASTERS)                                                         \
  X(MX_FLOOR, mx_floor, FP8_DERIVERS)                                                              \
  X(ACCUMULATE, accumulate, FP8_QUANTIZERS | FP8_KIND(AMAX))                                       \
  X(NAN_IS_INF, nan_is_inf, FP8_KIND(AMAX))                                                        \
  X(FROM_SCALE, from_scale, FP8_KIND(COMPUTE_SCALE))                                               \
  X(SQUARES, squares, FP8_KIND(SUM))                                                               \
  X(L2_DECAY, l2_decay, FP8_OPTIMIZERS)                                                            \
  X(KEEP_STEP, keep_step, FP8_KIND(ADAM))                                                          \
  X(MOST_RECENT, most_recent, FP8_KIND(UPDATE_SCALES) | FP8_KIND(RECIPE_CREATE))                   \
  X(KEEP_TRANSPOSE, keep_transpose, FP8_KIND(CREATE) | FP8_KIND(SET_LAYOUT))                       \
  X(MX, mx, FP8_KIND(CREATE))                                                                      \
  X(NO_SCALES, no_scales, FP8_KIND(CREATE))                                                        \
  X(RECONCILE, reconcile, FP8_KIND(ADAM))                                                          \
  X(FINITE, finite, FP8_KIND(AMAX) | FP8_KIND(ADAM))                                               \
  X(KEEP_INF, keep_inf, FP8_QUANTIZERS)                                                            \
  X(ALLOW_ZERO, allow_zero, 0) /* every kind that needs a parameter takes it */                    \
  X(LEASED, leased,                                                                                \
    FP8_KIND(CREATE) | FP8_KIND(VIEW) | FP8_KIND(BITCAST) | FP8_KIND(CLONE) |                      \
    FP8_KIND(RECIPE_CREATE))                                                                       \
  X(EXIST_OK, exist_ok, FP8_KIND(CREATE) | FP8_KIND(RECIPE_CREATE))                                \
  X(NESTEROV, nesterov, FP8_KIND(SGD))                                                             \
  X(NV, nv, FP8_KIND(CREATE))                                                                      \
  X(SEARCH, search, FP8_QUANTIZERS | FP8_KIND(CREATE))                                             \
  X(SWIZZLE, swizzle, FP8_QUANTIZERS | FP8_KIND(DEQUANTIZE))

/* clang-format on */

typedef enum fp8_parameter {
#define FP8_X(NAME, ...) FP8_PARAMETER_##NAME,
  FP8_PARAMETERS(FP8_X)
#undef FP8_X
      FP8_PARAMETER_COUNT
} fp8_parameter;

typedef enum fp8_parameter_type {
  FP8_PARAMETER_IS_TILE,
  FP8_PARAMETER_IS_DTYPE,
  FP8_PARAMETER_IS_TEXT,
  FP8_PARAMETER_IS_FLOAT,
  FP8_PARAMETER_IS_DOUBLE,
  FP8_PARAMETER_IS_INT32,
  FP8_PARAMETER_IS_INT64
} fp8_parameter_type;

typedef struct fp8_parameter_info {
  const char *name;
  fp8_parameter_type type;
  uint16_t offset, size; /* in fp8d_op */
  /* A FLOAT or DOUBLE that does not shape a plan, and so may change from run to run. */
  bool is_scalar;
  /* A needed one whose 0 is common and harmless, and so is taken at its word: a warm-up starts from
   * an lr of 0, and a beta1 of 0 is RMSprop. */
  bool is_often_zero;
  fp8_kinds taken_by, needed_by; /* those that may have it, and those that must */
} fp8_parameter_info;

extern const fp8_parameter_info fp8_parameter_table[FP8_PARAMETER_COUNT];

enum {
#define FP8_X(NAME, ...) FP8_OPTION_BIT_##NAME,
  FP8_OPTIONS(FP8_X)
#undef FP8_X
      FP8_OPTION_COUNT
};

/* By bit of enum fp8d_option. */
extern const char *const fp8_option_names[FP8_OPTION_COUNT];

/* A set of options and parameters. The options are its low bits, as in fp8d_op. */
typedef uint64_t fp8_settings;
#define FP8_SETTING_AT(parameter) ((fp8_settings)1 << (32 + (parameter)))
#define FP8_SETTING(NAME) FP8_SETTING_AT(FP8_PARAMETER_##NAME)

/* The parameters that an operation of this kind must have, unless its other fields undo them. */
fp8_settings fp8_settings_needed(fp8d_op_kind kind);

/* Those of `settings` that an operation of this kind may have, or must. */
fp8_settings fp8_settings_taken(fp8d_op_kind kind, fp8_settings settings);

/* Returns whether any of them has changed. */
bool fp8_op_copy_scalars(fp8d_op *to, const fp8d_op *from);

/* The name of the set's first member. */
const char *fp8_setting_name(fp8_settings settings);

/* What one operation makes of its settings. */
typedef struct fp8_usage {
  fp8_settings given, ignored, needed;
  fp8_settings first_ignored;
  const char *when; /* why that one is ignored, such as "with a given scale" */
} fp8_usage;

/* For the table's hooks: the operation ignores these settings, for the reason `when`. */
static inline void fp8_usage_ignore(fp8_usage *usage, fp8_settings settings, const char *when) {
  usage->needed &= ~settings;
  if (usage->given & settings && !usage->ignored) {
    usage->first_ignored = usage->given & settings;
    usage->when = when;
  }
  usage->ignored |= usage->given & settings;
}

/* Here and below, the operation's kind is known, and its lists can be read. */
fp8_usage fp8_op_usage(const fp8d_op *op);

/* Refuses what the operation ignores or lacks. It takes `format` and `dtype` to be defaults. */
fp8d_status fp8_op_check_settings(const fp8d_op *op, fp8d_error *error);

/* Sets `format` and `dtype` where the operation's author left them out. Refuses one that was given
 * and is ignored, unless it merely repeats the dtype of the operation's tensors. */
fp8d_status fp8_op_take_defaults(fp8d_op *op, fp8d_dtype format, fp8d_dtype dtype,
                                 fp8d_error *error);

/* Clears what the operation ignores, for one that was derived from another or from stored state. */
void fp8_op_drop_ignored(fp8d_op *op);
