/* The definition of every operation. */
#include "core/op_rules.h"

#define ONLY(dtype) ((uint64_t)1 << FP8D_##dtype)
#define NONE ONLY(DTYPE_UNSET)
#define FLOATS FP8_FLOAT_SET
#define FP8S FP8_FORMAT_SET
#define FORMATS (FP8S | ONLY(E2M1))
#define SCALES (ONLY(F32) | ONLY(E8M0))
#define NV ONLY(E4M3FN)
#define SCALE_BYTES (ONLY(E8M0) | NV | ONLY(U8))
#define BYTES (FP8S | ONLY(E8M0) | ONLY(U8) | ONLY(I8) | ONLY(BOOL))
#define WORDS (ONLY(F32) | ONLY(U32) | ONLY(I32))
#define ANY (~NONE)

/* clang-format off */
#define NEED(role, form, access, ...) {FP8_##role, FP8_FORM_##form, FP8_##access, false, __VA_ARGS__}
#define MAY(role, form, access, ...) {FP8_##role, FP8_FORM_##form, FP8_##access, true, __VA_ARGS__}
#define FLAG MAY(FLAG, ONE, RAISE, ONLY(I32))
#define SKIP MAY(SKIP, ONE, READ, ONLY(I32))
#define SEED MAY(SEED, SCALARS, READ, ONLY(I64))
#define UNSCALE MAY(UNSCALE, ONE, READ, ONLY(F32))
#define SHARED_AMAX MAY(GLOBAL_AMAX, SCALARS, READ, ONLY(F32))
#define GLOBAL_INVERSE(access) MAY(GLOBAL_SCALE_INV, SCALARS, access, ONLY(F32))
#define CAST_LISTS(none, inverses)                             \
  MAY(SCALE, TILED, READ, ONLY(F32) | (none)),                 \
  MAY(SCALE_INV, TILED, WRITE, (inverses) | (none)),           \
  MAY(SCALE_OUT, TILED, WRITE, ONLY(F32) | (none)),            \
  MAY(AMAX, SCALARS, RAISE, ONLY(F32) | (none)),               \
  MAY(TRANSPOSED, TRANSPOSED, WRITE, FP8S | (none)),           \
  MAY(TRANSPOSED_SCALE_INV, TRANSPOSED_TILED, WRITE, SCALES | (none)),  \
  MAY(MAXIMA, SCALARS, READ, ONLY(F32), .internal = true)
#define QUANTIZE_LISTS                                         \
  NEED(OUT, LIKE_X, WRITE, FORMATS), CAST_LISTS(0, SCALES | NV), \
  SHARED_AMAX, GLOBAL_INVERSE(WRITE),                          \
  MAY(STATS, PACKED, ADD, ONLY(F64), .cleared = true), SEED, FLAG, SKIP
#define RESULTS(each_form)                                     \
  MAY(TOTAL, ONE, WRITE, ONLY(F32)), MAY(EACH, each_form, WRITE, ONLY(F32)), \
  MAY(SUM, ONE, WRITE, ONLY(F64)), FLAG, SKIP

#define LISTS(...)                                             \
  .operands = (const fp8_operand[]){__VA_ARGS__},              \
  .operand_count = sizeof((const fp8_operand[]){__VA_ARGS__}) / sizeof(fp8_operand)
#define COMPUTES(...) .computes = true, LISTS(__VA_ARGS__)
#define NAMES(role, access) NEED(role, BY_STATE, access, ANY)

const fp8_op_info fp8_op_table[FP8_KIND_LIMIT] = {
  [FP8D_OP_QUANTIZE] = {"quantize",
    "Casts x to FP8 or e2m1 in out. It multiplies by scale if that is given, and otherwise derives "
    "a scale from each tile's amax and needs scale_inv. With seed it rounds stochastically. nv "
    "scales lie under one for the tensor, which follows from global_amax or from its own amax.",
    COMPUTES(NEED(X, LIKE_X, READ, FLOATS), QUANTIZE_LISTS),
    .narrow = fp8_narrow_quantize, .check = fp8_check_quantize, .expand = fp8_expand_quantize},
  [FP8D_OP_DEQUANTIZE] = {"dequantize",
    "Multiplies the codes in x by their tile's scale_inv, and writes the values to out. nv scales "
    "need global_scale_inv.",
    COMPUTES(NEED(X, LIKE_X, READ, FORMATS), NEED(OUT, LIKE_X, WRITE, FLOATS),
             NEED(SCALE_INV, TILED, READ, SCALES | NV), GLOBAL_INVERSE(READ), SKIP),
    .narrow = fp8_narrow_dequantize, .check = fp8_check_dequantize,
    .expand = fp8_expand_dequantize},
  [FP8D_OP_AMAX] = {"amax",
    "Finds the largest magnitude in each tile of x. An amax of one element takes that of the "
    "whole list.",
    COMPUTES(NEED(X, LIKE_X, READ, FLOATS), NEED(AMAX, TILED, RAISE, ONLY(F32), .cleared = true),
             FLAG, SKIP),
    .narrow = fp8_narrow_amax, .expand = fp8_expand_amax},
  [FP8D_OP_L2NORM] = {"l2norm",
    "Writes the norm of all of x to total, and that of each tensor to each. sum takes the sum of "
    "squares, for ranks to add.",
    COMPUTES(NEED(X, LIKE_X, READ, FLOATS), UNSCALE, RESULTS(PACKED)),
    .expand = fp8_expand_l2norm},
  [FP8D_OP_SCALE] = {"scale",
    "Multiplies x by the list scale, or else by factor, and writes the products to out.",
    COMPUTES(NEED(X, LIKE_X, READ, FLOATS), NEED(OUT, LIKE_X, WRITE, FLOATS),
             MAY(SCALE, SCALARS, READ, ONLY(F32)), FLAG, SKIP),
    .narrow = fp8_narrow_scale, .out_may_be_x = true},
  [FP8D_OP_MEAN] = {"mean",
    "Writes the mean of all elements of x to total, and that of each tensor to each.",
    COMPUTES(NEED(X, LIKE_X, READ, FLOATS), RESULTS(PACKED)),
    .expand = fp8_expand_mean},
  [FP8D_OP_CLIP] = {"clip",
    "Multiplies x in place by min(1, max_norm / (total + 1e-6)), where total is a norm.",
    COMPUTES(NEED(X, LIKE_X, UPDATE, FLOATS), NEED(TOTAL, ONE, READ, ONLY(F32)), SKIP),
    .check = fp8_check_scalars},
  [FP8D_OP_COMPUTE_SCALE] = {"compute_scale",
    "Turns each amax in x into a scale and its inverse, for format or for a given maximum. nv "
    "scales need global_amax.",
    COMPUTES(NEED(X, LIKE_X, READ, ONLY(F32)), MAY(SCALE_OUT, LIKE_X, WRITE, ONLY(F32)),
             MAY(SCALE_INV, LIKE_X, WRITE, SCALES | NV), SHARED_AMAX, GLOBAL_INVERSE(WRITE),
             MAY(MAXIMA, LIKE_X, READ, ONLY(F32), .internal = true), SKIP),
    .narrow = fp8_narrow_compute_scale, .check = fp8_check_compute_scale,
    .expand = fp8_expand_compute_scale},
  [FP8D_OP_CONVERT] = {"convert",
    "Dequantizes x by unscale, whose tiles are x_tile, and quantizes the values again as quantize "
    "does.",
    COMPUTES(NEED(X, LIKE_X, READ, FP8S), NEED(UNSCALE, TILED, READ, SCALES), QUANTIZE_LISTS),
    .narrow = fp8_narrow_quantize, .check = fp8_check_quantize, .expand = fp8_expand_convert},
  [FP8D_OP_TRANSPOSE] = {"transpose",
    "Writes x to transposed with its last two dimensions swapped.",
    COMPUTES(NEED(X, LIKE_X, READ, BYTES | WORDS),
             NEED(TRANSPOSED, TRANSPOSED, WRITE, BYTES | WORDS), SKIP),
    .check = fp8_check_transpose},
  [FP8D_OP_COPY] = {"copy",
    "Copies the bytes of x to out, which has the same dtype.",
    COMPUTES(NEED(X, LIKE_X, READ, ANY), NEED(OUT, LIKE_X, WRITE, ANY), SKIP),
    .check = fp8_check_copy},
  [FP8D_OP_ZERO] = {"zero",
    "Clears every byte of x.",
    COMPUTES(NEED(X, LIKE_X, WRITE, ANY), SKIP)},
  [FP8D_OP_SUM] = {"sum",
    "Adds the sum of each tensor of x, or of its squares, to each.",
    COMPUTES(NEED(X, LIKE_X, READ, FLOATS), NEED(EACH, PACKED, ADD, ONLY(F64)), UNSCALE, FLAG,
             SKIP)},
  [FP8D_OP_FINISH_SUMS] = {"finish_sums",
    "Turns the sums in x into square roots or, with counts, into means.",
    COMPUTES(NEED(X, LIKE_X, READ, ONLY(F64)), MAY(COUNTS, LIKE_X, READ, ONLY(I64)),
             RESULTS(LIKE_X)),
    .indivisible = true},
  [FP8D_OP_ADAM] = {"adam",
    "Takes one Adam step on the master weights x, and advances step. With total it first clips "
    "the gradient to max_norm, and with out it also casts the new weights. lr_tensor takes "
    "the place of lr, and is read as the step runs. remainder has the low bits of a bf16 x. FP8 "
    "moments need m_scale_inv, v_scale_inv and seed, with which small moments round "
    "stochastically; numbering places x in a larger tensor for that.",
    COMPUTES(NEED(X, LIKE_X, UPDATE, FLOATS), NEED(GRAD, LIKE_X, READ, FLOATS),
             NEED(M, LIKE_X, UPDATE, ONLY(F32) | ONLY(BF16) | ONLY(E4M3FN)),
             NEED(V, LIKE_X, UPDATE, ONLY(F32) | ONLY(BF16) | ONLY(E5M2)),
             MAY(REMAINDER, LIKE_X, UPDATE, ONLY(I16)),
             MAY(M_SCALE_INV, GROUPS, UPDATE, ONLY(E8M0)),
             MAY(V_SCALE_INV, GROUPS, UPDATE, ONLY(E8M0)), SEED,
             MAY(NUMBERING, SCALARS, READ, ONLY(I64)),
             NEED(STEP, SCALARS, UPDATE, ONLY(I64)), UNSCALE, MAY(TOTAL, ONE, READ, ONLY(F32)),
             MAY(LR_TENSOR, ONE, READ, ONLY(F32)),
             MAY(OUT, LIKE_X, WRITE, ONLY(F16) | ONLY(BF16) | FP8S | NONE),
             CAST_LISTS(NONE, SCALES), SKIP),
    .narrow = fp8_narrow_adam, .check = fp8_check_adam, .expand = fp8_expand_adam},
  [FP8D_OP_ADVANCE] = {"advance",
    "Adds 1 to every element of x.",
    COMPUTES(NEED(X, LIKE_X, UPDATE, ONLY(I64)), SKIP)},
  [FP8D_OP_UPDATE_SCALES] = {"update_scales",
    "Makes one delayed-scaling update of the amax history x, of shape [length, slots], and of "
    "scale.",
    COMPUTES(NEED(X, LIKE_X, UPDATE, ONLY(F32)), NEED(SCALE, SLOTS, UPDATE, ONLY(F32)),
             MAY(MAXIMA, SLOTS, READ, ONLY(F32)), SKIP),
    .narrow = fp8_narrow_update_scales, .indivisible = true, .check = fp8_check_update_scales},
  [FP8D_OP_RECONCILE] = {"reconcile",
    "Carries a user's edits of weight over to its master weights in out. x is what weight was "
    "last set from.",
    COMPUTES(NEED(X, LIKE_X, READ, ONLY(F32) | FP8S), NEED(WEIGHT, LIKE_X, READ, FLOATS),
             NEED(OUT, LIKE_X, UPDATE, ONLY(F32)), MAY(SCALE_INV, TILED, READ, SCALES), SKIP),
    .narrow = fp8_narrow_reconcile, .out_may_be_x = true, .check = fp8_check_reconcile},
  [FP8D_OP_SGD] = {"sgd",
    "Takes one step of gradient descent on x. With m it keeps a momentum there.",
    COMPUTES(NEED(X, LIKE_X, UPDATE, FLOATS), NEED(GRAD, LIKE_X, READ, FLOATS),
             MAY(M, LIKE_X, UPDATE, FLOATS), UNSCALE, SKIP),
    .narrow = fp8_narrow_sgd, .check = fp8_check_scalars},
  [FP8D_OP_SWIZZLE] = {"swizzle",
    "Writes the scales in x to swizzled, in the order that cuBLAS and CUTLASS read, with each row "
    "repeat times.",
    COMPUTES(NEED(X, LIKE_X, READ, SCALE_BYTES), NEED(SWIZZLED, SWIZZLED, WRITE, SCALE_BYTES), SKIP),
    .never_cut = true, .check = fp8_check_swizzle},
  [FP8D_OP_UNSWIZZLE] = {"unswizzle",
    "Writes the scales in swizzled to x, row by row.",
    COMPUTES(NEED(X, LIKE_X, WRITE, SCALE_BYTES), NEED(SWIZZLED, SWIZZLED, READ, SCALE_BYTES), SKIP),
    .never_cut = true, .check = fp8_check_swizzle},

  [FP8D_OP_CREATE] = {"create",
    "Creates the resident tensors that out names and shapes, as zeros. A quantized one keeps its "
    "tile and its scale rule.",
    LISTS(NAMES(OUT, WRITE)),
    .narrow = fp8_narrow_create},
  [FP8D_OP_FREE] = {"free",
    "Frees the names in x. Storage goes with its last view.",
    LISTS(NAMES(X, READ))},
  [FP8D_OP_WRITE] = {"write",
    "Stores x in the resident out. Floats are quantized if out is FP8, and FP8 codes are stored "
    "as they are; with no x, only the scales are set.",
    LISTS(NEED(X, LIKE_X, READ, ANY), NAMES(OUT, WRITE), MAY(SCALE, TILED, READ, ONLY(F32)),
          MAY(SCALE_INV, TILED, READ, SCALES | NV), GLOBAL_INVERSE(READ), FLAG)},
  [FP8D_OP_READ] = {"read",
    "Reads the resident x, as it is stored or dequantized, and its scales and transposes.",
    LISTS(NAMES(X, READ), MAY(OUT, LIKE_X, WRITE, ANY), MAY(SCALE_OUT, TILED, WRITE, ONLY(F32)),
          MAY(SCALE_INV, TILED, WRITE, SCALES | NV), GLOBAL_INVERSE(WRITE),
          MAY(TRANSPOSED, TRANSPOSED, WRITE, BYTES | WORDS),
          MAY(TRANSPOSED_SCALE_INV, TRANSPOSED_TILED, WRITE, SCALES)),
    .keeps_state = true},
  [FP8D_OP_VIEW] = {"view",
    "Gives x, or a range of it, the name and shape of out. The two share storage and scales.",
    LISTS(NAMES(X, READ), NAMES(OUT, WRITE))},
  [FP8D_OP_BITCAST] = {"bitcast",
    "Names the bytes of x as out, with the dtype of out.",
    LISTS(NAMES(X, READ), NAMES(OUT, WRITE))},
  [FP8D_OP_CLONE] = {"clone",
    "Copies x, with its scales and layout, to the new name out.",
    LISTS(NAMES(X, READ), NAMES(OUT, WRITE))},
  [FP8D_OP_SET_LAYOUT] = {"set_layout",
    "Adds a kept transpose to x with keep_transpose, and drops it without.",
    LISTS(NAMES(X, READ))},
  [FP8D_OP_DESCRIBE] = {"describe",
    "Reports the tensors in x and the recipe. With neither, it reports all, or at most limit "
    "of the names that follow after.",
    LISTS(NAMES(X, READ)),
    .narrow = fp8_narrow_describe, .keeps_state = true},

  [FP8D_OP_RECIPE_CREATE] = {"recipe_create",
    "Creates the scaling state named by recipe: delayed scaling, or current scaling if history is "
    "0.",
    .narrow = fp8_narrow_recipe_create},
  [FP8D_OP_RECIPE_UPDATE] = {"recipe_update",
    "Updates all slots of the recipe once."},
  [FP8D_OP_RECIPE_RESET] = {"recipe_reset",
    "Puts the recipe back as it was created."},
  [FP8D_OP_RECIPE_FREE] = {"recipe_free",
    "Frees the recipe, once no tensor is bound to it."},

  [FP8D_OP_STATUS] = {"status",
    "Reports the device, counters, limits and the caller's resident memory.",
    .keeps_state = true},
  [FP8D_OP_SNAPSHOT] = {"snapshot",
    "Has a daemon write its state directory. It must be alone in its batch.",
    .keeps_state = true, .stands_alone = true},
  [FP8D_OP_PAUSE] = {"pause",
    "Has other clients' changes to the tenant's state wait until resume. It must be alone in its "
    "batch.",
    .keeps_state = true, .stands_alone = true},
  [FP8D_OP_RESUME] = {"resume",
    "Ends the pause, and fails if it has ended early. It must be alone in its batch.",
    .keeps_state = true, .stands_alone = true},
  [FP8D_OP_END_LEASE] = {"end_lease",
    "Frees all names that this client made with leased. It must be alone in its batch.",
    .stands_alone = true},
};
/* clang-format on */
