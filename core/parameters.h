/* The parameters and options of operations: the fields of fp8d_op that are not lists.
 *
 * A parameter counts as given if it is not zero. An operation refuses one that it would ignore, and
 * the lack of one that it needs, because either is a mistake that would otherwise go unseen. */
#pragma once

#include <stdbool.h>

#include "fp8d.h"

/* Each parameter's constant, its field in fp8d_op and on the wire, and its type. */
#define FP8_PARAMETERS(X)                                                                          \
  X(TILE, tile, TILE)                                                                              \
  X(X_TILE, x_tile, TILE)                                                                          \
  X(FORMAT, format, DTYPE)                                                                         \
  X(DTYPE, dtype, DTYPE)                                                                           \
  X(BACKWARD_FORMAT, backward_format, DTYPE)                                                       \
  X(EPSILON, epsilon, FLOAT)                                                                       \
  X(MAXIMUM, maximum, FLOAT)                                                                       \
  X(FACTOR, factor, FLOAT)                                                                         \
  X(MAX_NORM, max_norm, FLOAT)                                                                     \
  X(LR, lr, FLOAT)                                                                                 \
  X(ADAM_EPSILON, adam_epsilon, FLOAT)                                                             \
  X(WEIGHT_DECAY, weight_decay, FLOAT)                                                             \
  X(MARGIN, margin, INT32)                                                                         \
  X(BETA1, beta1, DOUBLE)                                                                          \
  X(BETA2, beta2, DOUBLE)                                                                          \
  X(RECIPE, recipe, TEXT)                                                                          \
  X(SLOT, slot, INT64)                                                                             \
  X(SLOTS, slots, INT64)                                                                           \
  X(BACKWARD_SLOTS, backward_slots, INT64)                                                         \
  X(HISTORY, history, INT64)

typedef enum fp8_parameter {
#define FP8_X(NAME, field, TYPE) FP8_PARAMETER_##NAME,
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
} fp8_parameter_info;

extern const fp8_parameter_info fp8_parameter_table[FP8_PARAMETER_COUNT];

/* By bit of enum fp8d_option. */
#define FP8_OPTION_COUNT 17
extern const char *const fp8_option_names[FP8_OPTION_COUNT];

/* A set of options and parameters. The options are its low bits, as in fp8d_op. */
typedef uint64_t fp8_settings;
#define FP8_SETTING_AT(parameter) ((fp8_settings)1 << (32 + (parameter)))
#define FP8_SETTING(NAME) FP8_SETTING_AT(FP8_PARAMETER_##NAME)

/* The scalars: parameters that do not shape a plan, and so may change from run to run. */
#define FP8_SCALARS                                                                                \
  (FP8_SETTING(FACTOR) | FP8_SETTING(MAX_NORM) | FP8_SETTING(LR) | FP8_SETTING(ADAM_EPSILON) |     \
   FP8_SETTING(WEIGHT_DECAY) | FP8_SETTING(BETA1) | FP8_SETTING(BETA2))

void fp8_op_copy_scalars(fp8d_op *to, const fp8d_op *from);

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
