/* Which of an operation's settings go unused, given its lists and its other settings.
 *
 * A resident tensor may leave its dtype unset. It then counts as whatever would use the setting,
 * and the engine checks again once it knows. */
#include "core/op_rules.h"

#define RULE (FP8_SETTING(EPSILON) | FP8D_POW2 | FP8D_MX_FLOOR)

static bool is_unknown(const fp8d_tensor *tensor) {
  return tensor->place == FP8D_RESIDENT && tensor->dtype == FP8D_DTYPE_UNSET;
}

static bool is_e8m0(fp8d_dtype dtype) { return dtype == FP8D_E8M0; }
static bool is_e4m3fn(fp8d_dtype dtype) { return dtype == FP8D_E4M3FN; }
static bool is_f32(fp8d_dtype dtype) { return dtype == FP8D_F32; }

/* An operation on no tensors is harmless, so it may have any setting. */
static bool may_have(const fp8d_op *op, fp8d_list list, bool (*wanted)(fp8d_dtype dtype)) {
  for (size_t i = 0; i < list.count; i++)
    if (wanted(list.tensors[i].dtype) || is_unknown(&list.tensors[i])) return true;
  return op->x.count == 0 && op->kind != FP8D_OP_CREATE;
}

/* An mx scale is a power of two, so FP8D_POW2 holds for it. */
static void narrow_rule(fp8_usage *usage, bool may_be_mx, bool may_be_plain) {
  if (!may_be_mx) fp8_usage_ignore(usage, FP8D_MX_FLOOR, "without mx scales");
  if (!may_be_plain) fp8_usage_ignore(usage, FP8_SETTING(EPSILON), "on mx scales");
}

static bool is_known(fp8d_list list, bool (*wanted)(fp8d_dtype dtype)) {
  return list.count && wanted(list.tensors->dtype);
}

static void narrow_format(const fp8d_op *op, fp8_usage *usage, bool may_be_fp4, bool is_fp4) {
  if (!may_be_fp4) fp8_usage_ignore(usage, FP8D_SEARCH, "on FP8; it is for e2m1");
  if (is_fp4)
    fp8_usage_ignore(usage, FP8D_NO_SATURATE | FP8D_KEEP_INF, "on e2m1, which has no Inf or NaN");
  if (is_fp4 && op->options & FP8D_SEARCH) fp8_usage_ignore(usage, FP8D_MX_FLOOR, "with search");
}

void fp8_narrow_quantize(const fp8d_op *op, fp8_usage *usage) {
  if (!(usage->given & (RULE | FP8D_SEARCH | FP8D_SWIZZLE | FP8D_NO_SATURATE | FP8D_KEEP_INF)))
    return;
  narrow_format(op, usage, !(usage->given & FP8D_SEARCH) || may_have(op, op->out, fp8_is_fp4),
                is_known(op->out, fp8_is_fp4));
  fp8_narrow_dequantize(op, usage);
  if (op->scale.count)
    fp8_usage_ignore(usage, RULE | FP8D_SEARCH, "with a given scale");
  else if (is_known(op->scale_inv, is_e4m3fn))
    fp8_usage_ignore(usage, RULE, "on nv scales");
  else if (op->scale_inv.count && usage->given & RULE)
    narrow_rule(usage, may_have(op, op->scale_inv, is_e8m0), may_have(op, op->scale_inv, is_f32));
}

void fp8_narrow_dequantize(const fp8d_op *op, fp8_usage *usage) {
  if (op->x.count && !op->scale_inv.count)
    fp8_usage_ignore(usage, FP8D_SWIZZLE, "without scale_inv");
}

void fp8_narrow_amax(const fp8d_op *op, fp8_usage *usage) {
  if (op->options & FP8D_NAN_IS_INF) fp8_usage_ignore(usage, FP8D_FINITE, "with nan_is_inf");
}

void fp8_narrow_scale(const fp8d_op *op, fp8_usage *usage) {
  if (op->scale.count) fp8_usage_ignore(usage, FP8_SETTING(FACTOR), "with the list scale");
}

void fp8_narrow_compute_scale(const fp8d_op *op, fp8_usage *usage) {
  if (op->options & FP8D_FROM_SCALE)
    fp8_usage_ignore(usage, RULE | FP8_SETTING(FORMAT) | FP8_SETTING(MAXIMUM), "with from_scale");
  if (is_known(op->scale_inv, is_e4m3fn))
    fp8_usage_ignore(usage, RULE | FP8_SETTING(MAXIMUM), "on nv scales");
  else if (op->maximum != 0)
    fp8_usage_ignore(usage, FP8_SETTING(FORMAT), "with a maximum");
  if (usage->given & RULE)
    narrow_rule(usage, may_have(op, op->scale_inv, is_e8m0),
                !op->scale_inv.count || may_have(op, op->scale_inv, is_f32));
}

void fp8_narrow_adam(const fp8d_op *op, fp8_usage *usage) {
  const fp8_settings cast = RULE | FP8_SETTING(TILE) | FP8D_NO_SATURATE;
  if (op->lr_tensor.count) fp8_usage_ignore(usage, FP8_SETTING(LR), "with lr_tensor");
  if (!op->total.count) fp8_usage_ignore(usage, FP8_SETTING(MAX_NORM), "without the norm in total");
  if (usage->given & cast && !may_have(op, op->out, fp8_is_fp8))
    fp8_usage_ignore(usage, cast,
                     usage->given & FP8_SETTING(EPSILON)
                         ? "without an FP8 out; Adam's own is adam_epsilon"
                         : "without an FP8 out");
  if (op->options & FP8D_RECONCILE && !may_have(op, op->out, fp8_is_float))
    fp8_usage_ignore(usage, FP8D_RECONCILE, "without an f16 or bf16 out");
  if (!op->amax.count && !op->recipe) fp8_usage_ignore(usage, FP8D_FINITE, "without amax");
  fp8_narrow_quantize(op, usage);
}

void fp8_narrow_sgd(const fp8d_op *op, fp8_usage *usage) {
  if (op->m.count) return;
  usage->needed &= ~FP8_SETTING(MOMENTUM);
  if (op->x.count)
    fp8_usage_ignore(usage, FP8_SETTING(MOMENTUM) | FP8_SETTING(DAMPENING) | FP8D_NESTEROV,
                     "without the list m");
}

void fp8_narrow_update_scales(const fp8d_op *op, fp8_usage *usage) {
  if (op->maxima.count) fp8_usage_ignore(usage, FP8_SETTING(FORMAT), "with maxima");
}

void fp8_narrow_reconcile(const fp8d_op *op, fp8_usage *usage) {
  if (op->x.count && !op->scale_inv.count)
    fp8_usage_ignore(usage, FP8_SETTING(TILE), "without scale_inv");
}

void fp8_narrow_create(const fp8d_op *op, fp8_usage *usage) {
  const fp8_settings scaling = RULE | FP8_SETTING(TILE) | FP8_SETTING(DTYPE) | FP8_SETTING(RECIPE) |
                               FP8_SETTING(SLOT) | FP8D_NO_SATURATE | FP8D_MX | FP8D_NV |
                               FP8D_SEARCH;
  bool has_unset = false;
  for (size_t i = 0; i < op->out.count; i++) has_unset |= is_unknown(&op->out.tensors[i]);
  if (!has_unset) fp8_usage_ignore(usage, FP8_SETTING(FORMAT), "on tensors that have a dtype");
  if (op->options & FP8D_NO_SCALES || !may_have(op, op->out, fp8_is_format))
    fp8_usage_ignore(usage, scaling, "on a tensor that has no scales");
  const bool is_fp4 = is_known(op->out, fp8_is_fp4) || (has_unset && fp8_is_fp4(op->format));
  narrow_format(op, usage, is_fp4, is_fp4);
  if (op->options & FP8D_NV) fp8_usage_ignore(usage, RULE | FP8D_MX, "on nv scales");
  narrow_rule(usage, op->options & FP8D_MX, !(op->options & FP8D_MX));
}

void fp8_narrow_recipe_create(const fp8d_op *op, fp8_usage *usage) {
  if (op->history)
    fp8_usage_ignore(usage, RULE, "on delayed scaling, which has a history");
  else
    fp8_usage_ignore(usage, FP8_SETTING(MARGIN) | FP8D_MOST_RECENT,
                     "on current scaling, which has no history");
}

void fp8_narrow_describe(const fp8d_op *op, fp8_usage *usage) {
  if (op->x.count || op->recipe)
    fp8_usage_ignore(usage, FP8_SETTING(AFTER) | FP8_SETTING(LIMIT), "on given names");
}
