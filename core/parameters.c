#include "core/parameters.h"

#include "core/ops.h"

#define DEFAULTED (FP8_SETTING(FORMAT) | FP8_SETTING(DTYPE))

_Static_assert(FP8_KIND_LIMIT <= 8 * sizeof(fp8_kinds), "a kind has no bit in fp8_kinds");
_Static_assert(FP8_OPTION_COUNT <= 32 && FP8_PARAMETER_COUNT <= 32, "fp8_settings is full");

const fp8_parameter_info fp8_parameter_table[FP8_PARAMETER_COUNT] = {
#define X(NAME, field, TYPE, ...)                                                                  \
  {#field, FP8_PARAMETER_IS_##TYPE, offsetof(fp8d_op, field), sizeof((fp8d_op){0}.field),          \
   __VA_ARGS__},
    FP8_PARAMETERS(X)
#undef X
};

#define X(NAME, ...) _Static_assert(FP8D_##NAME == 1 << FP8_OPTION_BIT_##NAME, "out of order");
FP8_OPTIONS(X)
#undef X

#define X(NAME, name, taken_by) #name,
const char *const fp8_option_names[FP8_OPTION_COUNT] = {FP8_OPTIONS(X)};
#undef X

#define X(NAME, name, taken_by) taken_by,
static const fp8_kinds option_taken_by[FP8_OPTION_COUNT] = {FP8_OPTIONS(X)};
#undef X

/* Every call asks this. Unrolled, the table's constants fold into a few comparisons. */
fp8_settings fp8_settings_needed(fp8d_op_kind kind) {
  fp8_settings needed = 0;
#pragma GCC unroll 32
  for (fp8_parameter i = 0; i < FP8_PARAMETER_COUNT; i++)
    if (fp8_parameter_table[i].needed_by & (fp8_kinds)1 << kind) needed |= FP8_SETTING_AT(i);
  return needed;
}

fp8_settings fp8_settings_taken(fp8d_op_kind kind, fp8_settings settings) {
  fp8_settings taken =
      settings & FP8D_ALLOW_ZERO && fp8_settings_needed(kind) ? FP8D_ALLOW_ZERO : 0;
  for (; settings; settings &= settings - 1) {
    const int bit = __builtin_ctzll(settings);
    fp8_kinds kinds = bit < FP8_OPTION_COUNT ? option_taken_by[bit] : 0;
    if (bit >= 32 && bit - 32 < FP8_PARAMETER_COUNT)
      kinds = fp8_parameter_table[bit - 32].taken_by | fp8_parameter_table[bit - 32].needed_by;
    taken |= (fp8_settings)(kinds >> kind & 1) << bit;
  }
  return taken;
}

const char *fp8_setting_name(fp8_settings settings) {
  const int bit = __builtin_ctzll(settings);
  if (bit >= 32) return fp8_parameter_table[bit - 32].name;
  return bit < FP8_OPTION_COUNT ? fp8_option_names[bit] : "such option";
}

static bool copy_field(void *to, const void *from, size_t size) {
  if (memcmp(to, from, size) == 0) return false;
  memcpy(to, from, size);
  return true;
}

bool fp8_op_copy_scalars(fp8d_op *to, const fp8d_op *from) {
  bool has_changed = false;
#define X(NAME, field, ...)                                                                        \
  if (fp8_parameter_table[FP8_PARAMETER_##NAME].is_scalar)                                         \
    has_changed |= copy_field(&to->field, &from->field, sizeof to->field);
  FP8_PARAMETERS(X)
#undef X
  return has_changed;
}

static fp8_settings given_settings(const fp8d_op *op) {
  static const fp8d_op none;
  fp8_settings given = op->options;
#define X(NAME, field, ...)                                                                        \
  if (memcmp(&op->field, &none.field, sizeof none.field) != 0) given |= FP8_SETTING(NAME);
  FP8_PARAMETERS(X) /* NOLINT(bugprone-suspicious-memory-comparison) */
#undef X
  return given;
}

static fp8_usage usage_of(const fp8d_op *op, fp8_settings given) {
  const fp8_op_info *info = fp8_op_info_of(op->kind);
  fp8_usage usage = {.given = given, .needed = fp8_settings_needed(op->kind)};
  if (given) fp8_usage_ignore(&usage, given & ~fp8_settings_taken(op->kind, given), NULL);
  if (!op->recipe) fp8_usage_ignore(&usage, FP8_SETTING(SLOT), "without a recipe");
  if (info->narrow) info->narrow(op, &usage);
  return usage;
}

fp8_usage fp8_op_usage(const fp8d_op *op) { return usage_of(op, given_settings(op) & ~DEFAULTED); }

static fp8d_status refuse_ignored(const fp8_usage *usage, fp8d_error *error) {
  const char *name = fp8_setting_name(usage->first_ignored);
  if (!usage->when) return fp8_fail(error, FP8D_INVALID, "it takes no %s", name);
  return fp8_fail(error, FP8D_INVALID, "%s has no effect %s", name, usage->when);
}

fp8d_status fp8_op_check_settings(const fp8d_op *op, fp8d_error *error) {
  const fp8_usage usage = fp8_op_usage(op);
  if (usage.ignored) return refuse_ignored(&usage, error);
  if (op->options & FP8D_ALLOW_ZERO) return FP8D_OK;
  for (fp8_settings missing = usage.needed & ~usage.given; missing; missing &= missing - 1)
    if (!fp8_parameter_table[__builtin_ctzll(missing) - 32].is_often_zero)
      return fp8_fail(error, FP8D_INVALID, "it needs %s (if 0 is meant, add the option allow_zero)",
                      fp8_setting_name(missing));
  return FP8D_OK;
}

/* Whether the list has tensors, and all are of this dtype. */
static bool is_all_of(fp8d_list list, fp8d_dtype dtype) {
  for (size_t i = 0; i < list.count; i++)
    if (list.tensors[i].dtype != dtype) return false;
  return list.count > 0;
}

static fp8d_status check_dtype_parameters(const fp8d_op *op, fp8d_error *error) {
  const fp8d_list codes = op->kind == FP8D_OP_DEQUANTIZE ? op->x : op->out;
  const fp8d_list floats = op->kind == FP8D_OP_QUANTIZE ? op->x : op->out;
  fp8_settings given = 0;
  if (op->format && !is_all_of(codes, op->format)) given |= FP8_SETTING(FORMAT);
  if (op->dtype && !is_all_of(floats, op->dtype)) given |= FP8_SETTING(DTYPE);
  if (!given) return FP8D_OK;
  const fp8_usage usage = usage_of(op, given);
  return usage.ignored ? refuse_ignored(&usage, error) : FP8D_OK;
}

fp8d_status fp8_op_take_defaults(fp8d_op *op, fp8d_dtype format, fp8d_dtype dtype,
                                 fp8d_error *error) {
  if (op->format || op->dtype) FP8_TRY(check_dtype_parameters(op, error));
  if (!op->format) op->format = format;
  if (!op->dtype) op->dtype = dtype;
  return FP8D_OK;
}

void fp8_op_drop_ignored(fp8d_op *op) {
  const fp8_settings ignored = usage_of(op, given_settings(op)).ignored;
  op->options &= ~(uint32_t)ignored;
  for (fp8_parameter i = 0; i < FP8_PARAMETER_COUNT; i++)
    if (ignored & FP8_SETTING_AT(i))
      memset((char *)op + fp8_parameter_table[i].offset, 0, fp8_parameter_table[i].size);
}
