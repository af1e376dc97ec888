/* The definition of every operation. */
#include "core/op_rules.h"

#define ONLY(dtype) ((uint64_t)1 << FP8D_##dtype)
#define NONE ONLY(DTYPE_UNSET)
#define FLOATS FP8_FLOAT_SET
#define FP8S FP8_FORMAT_SET
#define SCALES (ONLY(F32) | ONLY(E8M0))
#define BYTES (FP8S | ONLY(E8M0) | ONLY(U8) | ONLY(I8) | ONLY(BOOL))
#define WORDS (ONLY(F32) | ONLY(U32) | ONLY(I32))
#define ANY (~NONE)

/* clang-format off */
#define NEED(role, form, access, ...) {FP8_##role, FP8_FORM_##form, FP8_##access, false, __VA_ARGS__}
#define MAY(role, form, access, ...) {FP8_##role, FP8_FORM_##form, FP8_##access, true, __VA_ARGS__}
#define FLAG MAY(FLAG, ONE, RAISE, ONLY(I32))
#define SKIP MAY(SKIP, ONE, READ, ONLY(I32))
#define UNSCALE MAY(UNSCALE, ONE, READ, ONLY(F32))
#define CAST_LISTS(none)                                       \
  MAY(SCALE, TILED, READ, ONLY(F32) | (none)),                 \
  MAY(SCALE_INV, TILED, WRITE, SCALES | (none)),               \
  MAY(SCALE_OUT, TILED, WRITE, ONLY(F32) | (none)),            \
  MAY(AMAX, SCALARS, RAISE, ONLY(F32) | (none)),               \
  MAY(TRANSPOSED, TRANSPOSED, WRITE, FP8S | (none)),           \
  MAY(TRANSPOSED_SCALE_INV, TRANSPOSED_TILED, WRITE, SCALES | (none)),  \
  MAY(MAXIMA, SCALARS, READ, ONLY(F32), .internal = true)
#define QUANTIZE_LISTS                                         \
  NEED(OUT, LIKE_X, WRITE, FP8S), CAST_LISTS(0),               \
  MAY(STATS, PACKED, ADD, ONLY(F64), .cleared = true), FLAG, SKIP
#define RESULTS(each_form)                                     \
  MAY(TOTAL, ONE, WRITE, ONLY(F32)), MAY(EACH, each_form, WRITE, ONLY(F32)), \
  MAY(SUM, ONE, WRITE, ONLY(F64)), FLAG, SKIP

#define P(name) FP8_SETTING(name)
#define SCALE_RULE (P(EPSILON) | FP8D_POW2 | FP8D_MX_FLOOR)
#define CAST_SETTINGS (P(TILE) | SCALE_RULE | FP8D_NO_SATURATE | P(RECIPE) | P(SLOT))
#define QUANTIZE_SETTINGS (CAST_SETTINGS | FP8D_KEEP_INF | FP8D_ACCUMULATE)

#define LISTS(...)                                             \
  .operands = (const fp8_operand[]){__VA_ARGS__},              \
  .operand_count = sizeof((const fp8_operand[]){__VA_ARGS__}) / sizeof(fp8_operand)
#define COMPUTES(...) .computes = true, LISTS(__VA_ARGS__)
#define NAMES(role, access) NEED(role, BY_STATE, access, ANY)

const fp8_op_info fp8_op_table[FP8_KIND_LIMIT] = {
  [FP8D_OP_QUANTIZE] = {"quantize",
    COMPUTES(NEED(X, LIKE_X, READ, FLOATS), QUANTIZE_LISTS),
    .takes = QUANTIZE_SETTINGS, .narrow = fp8_narrow_quantize,
    .check = fp8_check_quantize, .expand = fp8_expand_quantize},
  [FP8D_OP_DEQUANTIZE] = {"dequantize",
    COMPUTES(NEED(X, LIKE_X, READ, FP8S), NEED(OUT, LIKE_X, WRITE, FLOATS),
             NEED(SCALE_INV, TILED, READ, SCALES), SKIP),
    .takes = P(TILE)},
  [FP8D_OP_AMAX] = {"amax",
    COMPUTES(NEED(X, LIKE_X, READ, FLOATS), NEED(AMAX, TILED, RAISE, ONLY(F32), .cleared = true),
             FLAG, SKIP),
    .takes = P(TILE) | FP8D_ACCUMULATE | FP8D_NAN_IS_INF | FP8D_FINITE, .narrow = fp8_narrow_amax,
    .expand = fp8_expand_amax},
  [FP8D_OP_L2NORM] = {"l2norm",
    COMPUTES(NEED(X, LIKE_X, READ, FLOATS), UNSCALE, RESULTS(PACKED)),
    .expand = fp8_expand_l2norm},
  [FP8D_OP_SCALE] = {"scale",
    COMPUTES(NEED(X, LIKE_X, READ, FLOATS), NEED(OUT, LIKE_X, WRITE, FLOATS),
             MAY(SCALE, SCALARS, READ, ONLY(F32)), FLAG, SKIP),
    .needs = P(FACTOR), .narrow = fp8_narrow_scale, .out_may_be_x = true},
  [FP8D_OP_MEAN] = {"mean",
    COMPUTES(NEED(X, LIKE_X, READ, FLOATS), RESULTS(PACKED)),
    .expand = fp8_expand_mean},
  [FP8D_OP_CLIP] = {"clip",
    COMPUTES(NEED(X, LIKE_X, UPDATE, FLOATS), NEED(TOTAL, ONE, READ, ONLY(F32)), SKIP),
    .needs = P(MAX_NORM), .check = fp8_check_scalars},
  [FP8D_OP_COMPUTE_SCALE] = {"compute_scale",
    COMPUTES(NEED(X, LIKE_X, READ, ONLY(F32)), MAY(SCALE_OUT, LIKE_X, WRITE, ONLY(F32)),
             MAY(SCALE_INV, LIKE_X, WRITE, SCALES),
             MAY(MAXIMA, LIKE_X, READ, ONLY(F32), .internal = true), SKIP),
    .takes = P(FORMAT) | P(MAXIMUM) | SCALE_RULE | FP8D_FROM_SCALE,
    .narrow = fp8_narrow_compute_scale, .check = fp8_check_compute_scale},
  [FP8D_OP_CONVERT] = {"convert",
    COMPUTES(NEED(X, LIKE_X, READ, FP8S), NEED(UNSCALE, TILED, READ, SCALES), QUANTIZE_LISTS),
    .takes = QUANTIZE_SETTINGS | P(X_TILE), .narrow = fp8_narrow_quantize,
    .check = fp8_check_quantize, .expand = fp8_expand_convert},
  [FP8D_OP_TRANSPOSE] = {"transpose",
    COMPUTES(NEED(X, LIKE_X, READ, BYTES | WORDS),
             NEED(TRANSPOSED, TRANSPOSED, WRITE, BYTES | WORDS), SKIP),
    .check = fp8_check_transpose},
  [FP8D_OP_COPY] = {"copy",
    COMPUTES(NEED(X, LIKE_X, READ, ANY), NEED(OUT, LIKE_X, WRITE, ANY), SKIP),
    .check = fp8_check_copy},
  [FP8D_OP_ZERO] = {"zero",
    COMPUTES(NEED(X, LIKE_X, WRITE, ANY), SKIP)},
  [FP8D_OP_SUM] = {"sum",
    COMPUTES(NEED(X, LIKE_X, READ, FLOATS), NEED(EACH, PACKED, ADD, ONLY(F64)), UNSCALE, FLAG,
             SKIP),
    .takes = FP8D_SQUARES},
  [FP8D_OP_FINISH_SUMS] = {"finish_sums",
    COMPUTES(NEED(X, LIKE_X, READ, ONLY(F64)), MAY(COUNTS, LIKE_X, READ, ONLY(I64)),
             RESULTS(LIKE_X)),
    .indivisible = true},
  [FP8D_OP_ADAM] = {"adam",
    COMPUTES(NEED(X, LIKE_X, UPDATE, ONLY(F32)), NEED(GRAD, LIKE_X, READ, FLOATS),
             NEED(M, LIKE_X, UPDATE, ONLY(F32)), NEED(V, LIKE_X, UPDATE, ONLY(F32)),
             NEED(STEP, SCALARS, UPDATE, ONLY(I64)), UNSCALE, MAY(TOTAL, ONE, READ, ONLY(F32)),
             MAY(OUT, LIKE_X, WRITE, ONLY(F16) | ONLY(BF16) | FP8S | NONE), CAST_LISTS(NONE), SKIP),
    .needs = P(LR) | P(BETA1) | P(BETA2) | P(ADAM_EPSILON) | P(MAX_NORM),
    .takes = P(WEIGHT_DECAY) | CAST_SETTINGS | FP8D_L2_DECAY | FP8D_KEEP_STEP | FP8D_RECONCILE |
             FP8D_FINITE,
    .narrow = fp8_narrow_adam, .check = fp8_check_adam, .expand = fp8_expand_adam},
  [FP8D_OP_ADVANCE] = {"advance",
    COMPUTES(NEED(X, LIKE_X, UPDATE, ONLY(I64)), SKIP)},
  [FP8D_OP_UPDATE_SCALES] = {"update_scales",
    COMPUTES(NEED(X, LIKE_X, UPDATE, ONLY(F32)), NEED(SCALE, SLOTS, UPDATE, ONLY(F32)),
             MAY(MAXIMA, SLOTS, READ, ONLY(F32)), SKIP),
    .takes = P(FORMAT) | P(MARGIN) | FP8D_MOST_RECENT, .narrow = fp8_narrow_update_scales,
    .indivisible = true, .check = fp8_check_update_scales},
  [FP8D_OP_RECONCILE] = {"reconcile",
    COMPUTES(NEED(X, LIKE_X, READ, ONLY(F32) | FP8S), NEED(WEIGHT, LIKE_X, READ, FLOATS),
             NEED(OUT, LIKE_X, UPDATE, ONLY(F32)), MAY(SCALE_INV, TILED, READ, SCALES), SKIP),
    .takes = P(TILE), .narrow = fp8_narrow_reconcile,
    .out_may_be_x = true, .check = fp8_check_reconcile},

  [FP8D_OP_CREATE] = {"create", LISTS(NAMES(OUT, WRITE)),
    .takes = P(FORMAT) | P(DTYPE) | CAST_SETTINGS | FP8D_MX | FP8D_KEEP_TRANSPOSE | FP8D_NO_SCALES,
    .narrow = fp8_narrow_create},
  [FP8D_OP_FREE] = {"free", LISTS(NAMES(X, READ))},
  [FP8D_OP_WRITE] = {"write",
    LISTS(NEED(X, LIKE_X, READ, ANY), NAMES(OUT, WRITE), MAY(SCALE, TILED, READ, ONLY(F32)),
          MAY(SCALE_INV, TILED, READ, SCALES), FLAG)},
  [FP8D_OP_READ] = {"read",
    LISTS(NAMES(X, READ), MAY(OUT, LIKE_X, WRITE, ANY), MAY(SCALE_OUT, TILED, WRITE, ONLY(F32)),
          MAY(SCALE_INV, TILED, WRITE, SCALES), MAY(TRANSPOSED, TRANSPOSED, WRITE, BYTES | WORDS),
          MAY(TRANSPOSED_SCALE_INV, TRANSPOSED_TILED, WRITE, SCALES))},
  [FP8D_OP_VIEW] = {"view", LISTS(NAMES(X, READ), NAMES(OUT, WRITE))},
  [FP8D_OP_BITCAST] = {"bitcast", LISTS(NAMES(X, READ), NAMES(OUT, WRITE))},
  [FP8D_OP_CLONE] = {"clone", LISTS(NAMES(X, READ), NAMES(OUT, WRITE))},
  [FP8D_OP_SET_LAYOUT] = {"set_layout", LISTS(NAMES(X, READ)), .takes = FP8D_KEEP_TRANSPOSE},
  [FP8D_OP_DESCRIBE] = {"describe", LISTS(NAMES(X, READ)), .takes = P(RECIPE)},

  [FP8D_OP_RECIPE_CREATE] = {"recipe_create",
    .takes = P(RECIPE) | P(SLOTS) | P(BACKWARD_SLOTS) | P(HISTORY) | P(FORMAT) |
             P(BACKWARD_FORMAT) | P(MARGIN) | P(EPSILON) | FP8D_MOST_RECENT | FP8D_POW2,
    .narrow = fp8_narrow_recipe_create},
  [FP8D_OP_RECIPE_UPDATE] = {"recipe_update", .takes = P(RECIPE)},
  [FP8D_OP_RECIPE_RESET] = {"recipe_reset", .takes = P(RECIPE)},
  [FP8D_OP_RECIPE_FREE] = {"recipe_free", .takes = P(RECIPE)},

  [FP8D_OP_STATUS] = {"status"},
  [FP8D_OP_SNAPSHOT] = {"snapshot"},
};
/* clang-format on */
