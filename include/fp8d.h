/* libfp8d: FP8 quantization, scale updates and multi-tensor norms, in this process or in a daemon.
 *
 * Describe tensors, put them in operations, and run an array of operations as one batch:
 *
 *   static fp8d_status quantize_rows(fp8d_client *client, float *weights, uint8_t *codes,
 *                                    float *scales, int rows, int cols, fp8d_error *error) {
 *     const fp8d_tensor x = fp8d_tensor_matrix(FP8D_F32, weights, rows, cols);
 *     const fp8d_tensor q = fp8d_tensor_matrix(FP8D_E4M3FN, codes, rows, cols);
 *     const fp8d_tensor s = fp8d_tensor_matrix(FP8D_F32, scales, rows, 1);
 *     const fp8d_tile tile = FP8D_TILE_ROW;
 *     const fp8d_op op =
 *         fp8d_op_quantize(fp8d_list_of(&x, 1), fp8d_list_of(&q, 1), fp8d_list_of(&s, 1), tile);
 *     return fp8d_run(client, &op, 1, NULL, error);
 *   }
 *
 * Every function is safe from several threads, and none prints, exits or aborts. `error` may be
 * NULL, and is written only on failure. The caller owns what it passes in unless a function says
 * otherwise. Enums are append-only. Structs that start with `size` grow at the end; the others are
 * frozen. */
#ifndef FP8D_H
#define FP8D_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FP8D_API __attribute__((visibility("default")))

/* The library's version, such as "0.2.0". */
FP8D_API const char *fp8d_version(void);

/* ---- Errors ---------------------------------------------------------------------------------- */

#define FP8D_STATUSES(X)                                                                           \
  X(OK, 0, "ok")                                                                                   \
  X(INVALID, 1, "invalid")         /* the request or its arguments make no sense */                \
  X(NOT_FOUND, 2, "not_found")     /* no tensor, recipe, region or file of that name */            \
  X(EXISTS, 3, "exists")           /* the name is taken */                                         \
  X(LIMIT, 4, "limit")             /* past a stated limit, which the message names */              \
  X(NO_MEMORY, 5, "no_memory")     /* host or device memory ran out */                             \
  X(UNAVAILABLE, 6, "unavailable") /* no such server or device, or the link broke */               \
  X(DEADLINE, 7, "deadline")                                                                       \
  X(CANCELLED, 8, "cancelled")                                                                     \
  X(DENIED, 9, "denied")            /* the server does not accept this identity */                 \
  X(UNSUPPORTED, 10, "unsupported") /* valid, but not on this build, server or version */          \
  X(DEVICE_FAULT, 11, "device_fault")                                                              \
  X(IO, 12, "io")             /* a file could not be read or written */                            \
  X(BAD_FILE, 13, "bad_file") /* a file's content is wrong */                                      \
  X(INTERNAL, 14, "internal")                                                                      \
  X(STATE_LOST, 15, "state_lost") /* the daemon has lost changes that it had acknowledged */

typedef enum fp8d_status {
#define FP8D_X(name, number, text) FP8D_##name = (number),
  FP8D_STATUSES(FP8D_X)
#undef FP8D_X
} fp8d_status;

typedef enum fp8d_outcome {
  FP8D_NOT_RUN = 0,        /* nothing changed; it is safe to try again */
  FP8D_OUTCOME_UNKNOWN = 1 /* any part of the batch may have taken effect */
} fp8d_outcome;

typedef struct fp8d_error {
  fp8d_status status;
  fp8d_outcome outcome;
  char message[504]; /* one line of UTF-8, with control characters escaped */
} fp8d_error;

/* A static string such as "not_found"; "unknown" for a number that this version lacks. */
FP8D_API const char *fp8d_status_name(fp8d_status status);

/* ---- Tensors --------------------------------------------------------------------------------- */

/* name, number (also on the wire; c10's for the small floats), text, bytes rounded up */
#define FP8D_DTYPES(X)                                                                             \
  X(F32, 1, "f32", 4)                                                                              \
  X(F16, 2, "f16", 2)                                                                              \
  X(BF16, 3, "bf16", 2)                                                                            \
  X(F64, 4, "f64", 8)                                                                              \
  X(U8, 5, "u8", 1)                                                                                \
  X(I8, 6, "i8", 1)                                                                                \
  X(U16, 7, "u16", 2)                                                                              \
  X(I16, 8, "i16", 2)                                                                              \
  X(U32, 9, "u32", 4)                                                                              \
  X(I32, 10, "i32", 4)                                                                             \
  X(U64, 11, "u64", 8)                                                                             \
  X(I64, 12, "i64", 8)                                                                             \
  X(BOOL, 13, "bool", 1)                                                                           \
  X(E5M2, 23, "e5m2", 1)                                                                           \
  X(E4M3FN, 24, "e4m3fn", 1)                                                                       \
  X(E5M2FNUZ, 25, "e5m2fnuz", 1)                                                                   \
  X(E4M3FNUZ, 26, "e4m3fnuz", 1)                                                                   \
  X(E8M0, 44, "e8m0", 1)                                                                           \
  X(E2M1, 45, "e2m1", 1)

/* Below, "float" means F32, F16 or BF16, and "FP8" one of the four formats, without E8M0.
 *
 * E2M1 has 4 bits. Two elements share a byte, with the even one in the low half. Shapes count
 * elements, so the last dimension is even, and so are a shard's `first` and `count`. */
typedef enum fp8d_dtype {
  FP8D_DTYPE_UNSET = 0,
#define FP8D_X(name, number, text, bytes) FP8D_##name = (number),
  FP8D_DTYPES(FP8D_X)
#undef FP8D_X
} fp8d_dtype;

FP8D_API const char *fp8d_dtype_name(fp8d_dtype dtype);     /* static; "unknown" if it is none */
FP8D_API fp8d_dtype fp8d_dtype_from_name(const char *name); /* FP8D_DTYPE_UNSET if it is none */
FP8D_API size_t fp8d_dtype_size(fp8d_dtype dtype); /* in bytes, rounded up; 0 if it is none */
FP8D_API size_t fp8d_dtype_bits(fp8d_dtype dtype); /* 0 if it is none */

typedef enum fp8d_place {
  FP8D_HOST = 0,     /* `data` is any host pointer */
  FP8D_DEVICE = 1,   /* `data` is a CUDA device pointer */
  FP8D_RESIDENT = 2, /* `name` is a tensor or recipe that the engine holds */
  FP8D_TEMP = 3      /* `temp` numbers a tensor of zeros that lives for one batch, where it runs */
} fp8d_place;

/* Which piece of a resident FP8 tensor or recipe is meant. */
typedef enum fp8d_part {
  FP8D_PART_DATA = 0,
  FP8D_PART_SCALE = 1,     /* of a tensor, or f32 [slots] of a recipe */
  FP8D_PART_SCALE_INV = 2, /* of a tensor */
  FP8D_PART_AMAX = 3,      /* f32 [slots] of a recipe: the newest row of its history */
  FP8D_PART_HISTORY = 4,   /* f32 [history, slots] of a recipe */
  FP8D_PART_STORAGE = 5    /* the whole tensor that a view was made from */
} fp8d_part;

#define FP8D_MAX_RANK 8
#define FP8D_MAX_NAME 1024 /* bytes of UTF-8 */
#define FP8D_MAX_TEMPS 4096

/* Row-major and contiguous, at any alignment. A resident tensor may leave `dtype` unset to take
 * the stored dtype and shape.
 *
 * A shard is the flat range [first, first + count) of a tensor whose whole shape is `shape`. It
 * may be empty or cut a tile anywhere. `data` points at element `first`; of a resident or temporary
 * tensor, a shard picks that range. */
typedef struct fp8d_tensor {
  fp8d_dtype dtype;
  int32_t rank;
  uint8_t place; /* fp8d_place */
  uint8_t part;  /* fp8d_part */
  uint8_t is_shard;
  uint32_t temp; /* below FP8D_MAX_TEMPS */
  union {
    void *data;
    const char *name;
  };
  int64_t first, count;
  int64_t shape[FP8D_MAX_RANK];
} fp8d_tensor;

typedef struct fp8d_list {
  const fp8d_tensor *tensors;
  size_t count;
} fp8d_list;

/* Scaling is a tile shape over the last two dimensions: one scale for each tile. A tile never
 * crosses a leading dimension, except that {FP8D_ALL, FP8D_ALL} spans the whole tensor. Rank 0 or
 * 1 counts as [1, K]. */
typedef struct fp8d_tile {
  int64_t rows, cols;
} fp8d_tile;

#define FP8D_ALL 0
/* clang-format off */
#define FP8D_TILE_TENSOR {FP8D_ALL, FP8D_ALL}
#define FP8D_TILE_ROW {1, FP8D_ALL}
#define FP8D_TILE_COLUMN {FP8D_ALL, 1}
#define FP8D_TILE_GROUP {1, 128}
#define FP8D_TILE_BLOCK {128, 128}
#define FP8D_TILE_MX {1, 32} /* with a scale_inv of FP8D_E8M0, which selects the mx rule */
#define FP8D_TILE_NV {1, 16} /* with a scale_inv of FP8D_E4M3FN, which selects the nv rule */
#define FP8D_TILE_NV2D {16, 16} /* likewise */
/* clang-format on */

/* Gives the tile and scale dtype of "tensor", "row", "column", "group", "block", "mx", "nv" or
 * "nv2d". */
FP8D_API fp8d_status fp8d_scaling_from_name(const char *name, fp8d_tile *tile,
                                            fp8d_dtype *scale_dtype, fp8d_error *error);

/* Sets the rank and shape of `scales`, and nothing else, to those of `x` scaled by `tile`. */
FP8D_API fp8d_status fp8d_scale_shape(const fp8d_tensor *x, fp8d_tile tile, fp8d_tensor *scales,
                                      fp8d_error *error);

/* Likewise for those scales in the swizzled order, which is flat. */
FP8D_API fp8d_status fp8d_swizzled_shape(const fp8d_tensor *x, fp8d_tile tile, fp8d_tensor *scales,
                                         fp8d_error *error);

/* ---- Operations ------------------------------------------------------------------------------ */

/* An operation works on the n tensors of `x`. Its other lists are of these forms:
 *
 *   like x   n tensors with as many elements as x's, and the same shape unless one is flat
 *   tiled    n tensors of x's scale shape, or shards of them that cover the tiles that x touches;
 *            for FP8D_TILE_TENSOR, any form of "scalars"
 *   scalars  n one-element tensors, or one tensor of n elements; or, if it is only read or raised,
 *            one element for all
 *   packed   one tensor of n elements
 *   one      one tensor of one element
 *   groups   n tensors with an element for every 32 that x holds
 *
 * Lists in [brackets] may be empty. Unnamed dtypes are F32. "Raised" means that it only grows:
 * `flag` (one, I32) becomes 1 on Inf or NaN, and the caller zeroes it. Every operation up to
 * FP8D_OP_UNSWIZZLE also takes [skip] (one, I32), and does nothing if that is not 0. The FP8
 * outputs of one operation share a format. Outputs must not overlap other operands of their
 * operation, except as noted. A parameter or option that an operation would ignore is refused, and
 * so is a `factor`, `max_norm`, `beta2` or `adam_epsilon` that it needs and that is 0, unless
 * FP8D_ALLOW_ZERO is set. docs/numerics.md defines every result. */
typedef enum fp8d_op_kind {
  /* x (float) to out (like x, FP8), by `tile`. With [scale] (tiled) it uses that multiplier, and
   * scale_inv is F32. Without, it derives one from each tile's amax, `epsilon`, FP8D_POW2 and
   * FP8D_MX_FLOOR; then Inf stays out of that amax and does not saturate (but for mx), a shard must
   * hold whole tiles, and scale_inv is required. Writes
   * [scale_inv] (tiled; E8M0 for mx), [scale_out] (tiled), [transposed] (out's bytes with the last
   * two dimensions swapped), [transposed_scale_inv] and [stats] (F64: one tensor of n fp8d_stats,
   * or n tensors of one). Raises [amax] (scalars) and [flag]. With `recipe`, tensor i takes its
   * scale from slot `slot` + i and raises that slot's amax. With [seed] (scalars, I64) it rounds
   * stochastically. Options: FP8D_NO_SATURATE, FP8D_KEEP_INF, FP8D_ACCUMULATE (stats),
   * FP8D_SWIZZLE.
   *
   * out may also be E2M1, with mx or nv scales or given ones, and with no scale_out, transposes,
   * seed or recipe. nv scales lie under one for the tensor, whose inverse goes to
   * [global_scale_inv] (scalars). That follows from [global_amax] (scalars), which a shard needs,
   * or else from the tensor's own amax. Options: FP8D_SEARCH. */
  FP8D_OP_QUANTIZE = 1,
  /* x (FP8 or E2M1) times scale_inv (tiled; F32, E8M0, or E4M3FN for nv) to out (like x, float). nv
   * also needs [global_scale_inv] (scalars). Options: FP8D_SWIZZLE. */
  FP8D_OP_DEQUANTIZE = 2,
  /* The largest |x| (float) of each tile to amax (tiled; one element takes the whole list's).
   * Raises [flag]. Options: FP8D_ACCUMULATE, and FP8D_NAN_IS_INF or FP8D_FINITE. */
  FP8D_OP_AMAX = 3,
  /* The norm of x (float), first multiplied by [unscale] (one), to [total] (one), [each] (packed)
   * and [sum] (one, F64: the sum of squares, for ranks to add). Raises [flag]. */
  FP8D_OP_L2NORM = 4,
  /* x (float) times [scale] (scalars), or else times `factor`, to out (like x, float; may be x
   * itself). Raises [flag]. */
  FP8D_OP_SCALE = 5,
  /* The mean of x (float) to [total] (one), [each] (packed) and [sum] (one, F64). Raises [flag]. */
  FP8D_OP_MEAN = 6,
  /* Multiplies x (float) in place by min(1, max_norm / (total + 1e-6)); total (one) is a norm. */
  FP8D_OP_CLIP = 7,
  /* Each amax in x to [scale_out] and [scale_inv] (like x; E8M0 for mx), for `format` or for a
   * `maximum` that is not 0, with `epsilon`. Options: FP8D_POW2, FP8D_MX_FLOOR, FP8D_FROM_SCALE.
   * nv scales (E4M3FN) need [global_amax] (scalars), and write [global_scale_inv] (scalars). */
  FP8D_OP_COMPUTE_SCALE = 8,
  /* x (FP8) times unscale (tiled by `x_tile`, F32 or E8M0), then as FP8D_OP_QUANTIZE. */
  FP8D_OP_CONVERT = 9,
  /* x (any dtype of 1 or 4 bytes) to transposed, with the last two dimensions swapped. */
  FP8D_OP_TRANSPOSE = 10,
  /* The bytes of x to out (like x, the same dtype). */
  FP8D_OP_COPY = 11,
  /* Clears every byte of x. */
  FP8D_OP_ZERO = 12,
  /* Adds the sum of each x (float), first multiplied by [unscale] (one), to each (packed, F64).
   * Raises [flag]. Options: FP8D_SQUARES. */
  FP8D_OP_SUM = 13,
  /* Turns x (one F64 tensor of sums) into square roots, or with [counts] (like x, I64) into means:
   * [each] (like x), [total] (one) and [sum] (one, F64). Raises [flag] for a root past F32. */
  FP8D_OP_FINISH_SUMS = 14,
  /* One Adam step on master weights x, with grad (like x, float), m and v (like x), `lr`, `beta1`,
   * `beta2`, `adam_epsilon` and `weight_decay`. step (scalars, I64) counts the steps taken so far,
   * and is advanced. The gradient is first multiplied by [unscale] (one) and, with [total] (one),
   * clipped as by FP8D_OP_CLIP; grad itself stays as it is. [out] (like x; F16, BF16, FP8, or a
   * zeroed descriptor for none) takes the new weights; an FP8 one as by FP8D_OP_QUANTIZE, with
   * [scale], [scale_inv], [scale_out], [transposed], [transposed_scale_inv] and `recipe`, whose
   * entries for other weights are ignored. Raises [amax] (scalars) of the new weights.
   * [lr_tensor] (one) takes the place of `lr`; it is read as the step runs, and is not checked.
   * Options: FP8D_L2_DECAY, FP8D_KEEP_STEP, FP8D_FINITE, and FP8D_RECONCILE, with which each F16 or
   * BF16 out is first the `weight` of an FP8D_OP_RECONCILE of its x.
   *
   * The state is F32, or smaller. An x of F16 or BF16 has no out or amax; with [remainder] (like x,
   * I16), a BF16 x is the upper half of an f32. m and v may both be BF16, or be E4M3FN and E5M2
   * with [m_scale_inv] and [v_scale_inv] (groups, E8M0); then x starts and ends between groups.
   * With [seed] (scalars, I64), which FP8 needs, such moments are rounded stochastically.
   * [numbering] (scalars, but each is an fp8d_numbering in I64) places x in a larger tensor for
   * that. */
  FP8D_OP_ADAM = 15,
  /* Adds 1 to every element of x (I64). */
  FP8D_OP_ADVANCE = 16,
  /* One delayed-scaling update of x (one history, [length, slots]) and scale ([slots]), for
   * `format` or [maxima] ([slots]), with `margin`. Options: FP8D_MOST_RECENT. */
  FP8D_OP_UPDATE_SCALES = 17,
  /* Carries a user's edits of weight (like x, float) over to its master weights, out (like x; may
   * be x itself). x is what weight was last set from: F32, or FP8 with scale_inv (tiled, F32 or
   * E8M0). Where x's value, rounded to weight's dtype, does not equal weight, out takes weight. */
  FP8D_OP_RECONCILE = 18,
  /* One step of gradient descent on x (float), with grad (like x, float) times [unscale] (one),
   * `lr` and `weight_decay`. With [m] (like x, float), it keeps a momentum there, by `momentum` and
   * `dampening`. Options: FP8D_L2_DECAY, FP8D_NESTEROV. */
  FP8D_OP_SGD = 19,
  /* The scales in x (E8M0, E4M3FN or U8) to swizzled: n flat tensors of x's dtype, in the order
   * that cuBLAS and CUTLASS read. Each row is written `repeat` times; 0 means once. */
  FP8D_OP_SWIZZLE = 20,
  /* The inverse: swizzled to x. */
  FP8D_OP_UNSWIZZLE = 21,

  /* Creates the resident tensors that out names and shapes, as zeros. An FP8 one (an unset dtype
   * means `format`) keeps `tile`, its nominal `dtype`, `epsilon`, the options FP8D_POW2, FP8D_MX,
   * FP8D_MX_FLOOR, FP8D_NO_SATURATE and FP8D_KEEP_TRANSPOSE, and slot `slot` + i of `recipe`. Any
   * operation takes resident operands; an FP8 one brings its own tile, scales and transpose. An
   * E2M1 one needs FP8D_MX or FP8D_NV, may have FP8D_SEARCH, and has no transpose and no scale but
   * scale_inv. */
  FP8D_OP_CREATE = 32,
  /* Frees the names in x. Storage goes with its last view. */
  FP8D_OP_FREE = 33,
  /* x to the resident out, or a shard of it. Floats are quantized if out is FP8, and the tiles that
   * they touch get new scales; where a row crosses several tall tiles, write whole rows. FP8 codes
   * are stored as they are, with [scale_inv] and [scale] for the tiles that they cover; with no x,
   * those alone are set. An nv tensor is written whole, and its scales with [global_scale_inv].
   * Raises [flag]. */
  FP8D_OP_WRITE = 34,
  /* The resident x to [out] (its own dtype, or dequantized to a float), [scale_out], [scale_inv],
   * [global_scale_inv], [transposed] and [transposed_scale_inv]. */
  FP8D_OP_READ = 35,
  /* Names x, or a shard of it such as a range of rows, as out, with out's shape and, if set, dtype.
   * They share storage and scales; a view that would not line up with the tiles is refused. */
  FP8D_OP_VIEW = 36,
  /* Names the bytes of x as out with out's dtype. If the element sizes differ, so does the last
   * dimension. */
  FP8D_OP_BITCAST = 37,
  /* Copies x, with its scales and layout, to the new name out. */
  FP8D_OP_CLONE = 38,
  /* Adds a kept transpose to x with FP8D_KEEP_TRANSPOSE, and drops it without. */
  FP8D_OP_SET_LAYOUT = 39,
  /* Reports the tensors in x and `recipe`; with neither, all tensors and recipes, in the order of
   * their names. For a page of those, give `limit`, and as `after` the last page's "next". */
  FP8D_OP_DESCRIBE = 40,

  /* Creates the scaling state `recipe` with `slots` slots: delayed scaling with `history` and
   * `margin`, or current scaling with `epsilon` if `history` is 0. The last `backward_slots` slots
   * are for `backward_format`, the others for `format`. Options: FP8D_MOST_RECENT, FP8D_POW2.
   * Read and set it with FP8D_OP_COPY on its parts. */
  FP8D_OP_RECIPE_CREATE = 48,
  FP8D_OP_RECIPE_UPDATE = 49, /* one update of all slots of `recipe` */
  FP8D_OP_RECIPE_RESET = 50,
  FP8D_OP_RECIPE_FREE = 51, /* once no tensor is bound to it */

  /* Reports the device, counters, limits and the caller's resident memory. */
  FP8D_OP_STATUS = 64,
  /* Has a daemon write its --state-dir. It must be alone in its batch. */
  FP8D_OP_SNAPSHOT = 65,
  /* Has other clients' changes to the tenant's state wait, so that several calls can read one
   * moment of it. The pause ends early if this client changes state, loses its link, or is idle for
   * a daemon's --max-stall-ms. Like the next, it must be alone in its batch. */
  FP8D_OP_PAUSE = 66,
  FP8D_OP_RESUME = 67,   /* ends the pause, and fails if it has ended early */
  FP8D_OP_END_LEASE = 68 /* frees all names that this client made with FP8D_LEASED */
} fp8d_op_kind;

enum fp8d_option {
  FP8D_POW2 = 1 << 0,            /* round scales down to a power of two */
  FP8D_NO_SATURATE = 1 << 1,     /* overflow gives Inf or NaN, not the largest value */
  FP8D_MX_FLOOR = 1 << 2,        /* the OCP rule for mx scales, which may clip */
  FP8D_ACCUMULATE = 1 << 3,      /* add to, or raise, what the output holds */
  FP8D_NAN_IS_INF = 1 << 4,      /* amax counts NaN as Inf, as mx needs */
  FP8D_FROM_SCALE = 1 << 5,      /* x holds scales, not amaxes; scale_inv is F32 */
  FP8D_SQUARES = 1 << 6,         /* sum the squares */
  FP8D_L2_DECAY = 1 << 7,        /* weight decay joins the gradient, as in Adam but not AdamW */
  FP8D_KEEP_STEP = 1 << 8,       /* do not advance the step */
  FP8D_MOST_RECENT = 1 << 9,     /* scale by the newest amax, not the history's largest */
  FP8D_KEEP_TRANSPOSE = 1 << 10, /* the `performance` heuristic; without it, `memory` */
  FP8D_MX = 1 << 11,             /* the resident tensor has E8M0 scales */
  FP8D_NO_SCALES = 1 << 12,      /* it holds bare FP8 codes, as after a bitcast */
  FP8D_RECONCILE = 1 << 13,      /* a master weight yields to an edit of its 16-bit copy */
  FP8D_FINITE = 1 << 14,         /* amax leaves out Inf, as that of a derived scale does */
  FP8D_KEEP_INF = 1 << 15,       /* Inf does not saturate, as under a derived scale */
  FP8D_ALLOW_ZERO = 1 << 16,     /* a needed parameter that is 0 was not left out, but is meant */
  FP8D_LEASED = 1 << 17,         /* the new names go when this client closes or dies */
  FP8D_EXIST_OK = 1 << 18,       /* a name that exists, and was created alike, stays as it is */
  FP8D_NESTEROV = 1 << 19,       /* Nesterov's momentum */
  FP8D_NV = 1 << 20,             /* the resident tensor has nv scales */
  FP8D_SEARCH = 1 << 21,         /* each E2M1 tile takes the best of several scales */
  FP8D_SWIZZLE = 1 << 22         /* scale_inv is flat, in the order of FP8D_OP_SWIZZLE */
};

/* Position p of x is element first + p / run * stride + p % run of the larger tensor. With a run of
 * 0, it is first + p. */
typedef struct fp8d_numbering {
  int64_t first, run, stride;
} fp8d_numbering;

/* What quantizing one tensor lost. The error is fl(x - dequantized). */
typedef struct fp8d_stats {
  double sum_squares, error_squares, max_error; /* these three leave out `nonfinite` elements */
  double clipped;   /* finite values that round past the format's range */
  double flushed;   /* values that are not 0 and become 0 */
  double nonfinite; /* values that are, or come back as, Inf or NaN */
} fp8d_stats;

typedef struct fp8d_op {
  uint32_t size; /* sizeof(fp8d_op); the same for every operation of a batch */
  fp8d_op_kind kind;

  fp8d_list x, out, scale, scale_inv, scale_out, amax, flag, skip, stats, transposed, unscale;
  fp8d_list total, each, sum, counts, maxima, grad, m, v, step, transposed_scale_inv;

  fp8d_tile tile, x_tile;
  uint32_t options;           /* enum fp8d_option */
  fp8d_dtype format, dtype;   /* unset: the client's default FP8 format and float dtype */
  fp8d_dtype backward_format; /* unset: FP8D_E5M2 */
  float epsilon, maximum, factor, max_norm;
  float lr, adam_epsilon, weight_decay;
  int32_t margin;
  double beta1, beta2;
  const char *recipe;
  int64_t slot, slots, backward_slots, history;
  fp8d_list weight, lr_tensor;
  const char *after;
  int64_t limit;
  fp8d_list remainder, m_scale_inv, v_scale_inv, seed, numbering;
  float momentum, dampening;
  fp8d_list global_amax, global_scale_inv, swizzled;
  int64_t repeat;
} fp8d_op;

/* Any operation, by its fields: FP8D_OP(FP8D_OP_ZERO, .x = {tensors, count}). */
#define FP8D_OP(...) ((fp8d_op){.size = sizeof(fp8d_op), .kind = __VA_ARGS__})

#include "fp8d_constructors.h"

/* ---- Clients --------------------------------------------------------------------------------- */

/* One link to an engine. Its calls take effect one after another, in the order they were made;
 * threads that should not wait for each other open a client each. */
typedef struct fp8d_client fp8d_client;

/* Zero or NULL picks the default everywhere. */
/* Where an embedded engine gets its device memory, such as from a framework's cache. The functions
 * act as cudaMallocAsync and cudaFreeAsync do, also while `stream` is being captured. They are
 * called from any thread, with `device` current. */
typedef struct fp8d_allocator {
  /* NULL if there is no room. The memory is aligned to 64 bytes or more. */
  void *(*alloc)(void *context, int device, size_t bytes, void *stream);
  /* `stream` is the one that `alloc` was given. */
  void (*free)(void *context, int device, void *data, void *stream);
  void *context;
} fp8d_allocator;

typedef struct fp8d_connect_options {
  uint32_t size;             /* sizeof(fp8d_connect_options) */
  int32_t threads;           /* embedded: CPU threads (all that the process may use) */
  const char *device;        /* embedded: "auto", "cpu" or "cuda:N" ("auto") */
  int64_t timeout_ms;        /* for connecting (5,000) */
  fp8d_dtype default_dtype;  /* (FP8D_DEFAULT_DTYPE, else F32) */
  fp8d_dtype default_format; /* (FP8D_DEFAULT_FORMAT, else E4M3FN) */
  const char *tls_ca;        /* gRPC: a PEM file of roots, which turns TLS on (FP8D_TLS_CA) */
  const char *tls_cert;      /* gRPC: a PEM file with the client's certificate (FP8D_TLS_CERT) */
  const char *tls_key;       /* and one with its key (FP8D_TLS_KEY) */
  const char *token;         /* gRPC: a bearer token (FP8D_TOKEN) */
  fp8d_allocator allocator;  /* embedded (CUDA's own) */
} fp8d_connect_options;

/* Opens "embedded", "local", "unix:PATH", "HOST:PORT", or several of the last with commas; NULL
 * means FP8D_SERVER, else "embedded". `options` may be NULL. A server that cannot be reached is
 * FP8D_UNAVAILABLE. If the link breaks later, the call in flight fails and the next one reconnects;
 * no batch is ever sent twice. After fork, the child must connect anew. */
FP8D_API fp8d_status fp8d_connect(const char *address, const fp8d_connect_options *options,
                                  fp8d_client **client, fp8d_error *error);

/* Waits for submitted requests, then frees the client, its plans and its fp8d_alloc memory. No
 * other thread may be using it. NULL is allowed. */
FP8D_API void fp8d_close(fp8d_client *client);

FP8D_API fp8d_dtype fp8d_default_dtype(const fp8d_client *client);
FP8D_API fp8d_dtype fp8d_default_format(const fp8d_client *client);

/* Allocates zeroed FP8D_HOST or FP8D_DEVICE memory, aligned to 64 bytes, that a local daemon uses
 * with no copy. It stays valid until fp8d_free or fp8d_close, also if the daemon restarts. */
FP8D_API fp8d_status fp8d_alloc(fp8d_client *client, fp8d_place place, size_t bytes, void **data,
                                fp8d_error *error);
/* Waits for earlier calls, then frees. NULL is allowed. */
FP8D_API void fp8d_free(fp8d_client *client, void *data);

/* Keeps the caller's own device allocation open in a local daemon, which otherwise closes it after
 * each call, or some time after an `ordered` one. It must not be freed before fp8d_unregister.
 * Other links need and do nothing. */
FP8D_API fp8d_status fp8d_register(fp8d_client *client, void *device_data, fp8d_error *error);
FP8D_API void fp8d_unregister(fp8d_client *client, void *device_data);

/* ---- Running batches ------------------------------------------------------------------------- */

typedef struct fp8d_call_options {
  uint32_t size;      /* sizeof(fp8d_call_options) */
  int64_t timeout_ms; /* from now; 0 for none */
  /* The cudaStream_t whose earlier work the batch's device tensors wait for; NULL is the default
   * stream. Unless the call is `ordered`, it ends when its results are complete. */
  void *stream;
  /* Asked every few milliseconds while the call lasts; an answer other than 0 cancels it. */
  int (*interrupted)(void *context);
  void *context;
  /* If set, takes what the batch's last reporting operation gave: JSON to free() or NULL. */
  char **report;
  /* If set, takes where a batch that succeeds ran: FP8D_HOST for the CPU, FP8D_DEVICE for the GPU.
   */
  fp8d_place *ran_on;
  /* Lets a call on the GPU end as soon as its work is queued on `stream`, like a kernel's launch:
   * its results are there for later work on that stream. A call that writes a host tensor, or that
   * cannot be queued for another reason, waits all the same. */
  int64_t ordered;
} fp8d_call_options;

/* Runs a batch, in order. It is validated whole first: a refused batch changes nothing. A deadline
 * or cancellation stops work that has not started, and work that changes no state; either way the
 * call returns only once nothing can write the caller's buffers. `options` may be NULL. */
FP8D_API fp8d_status fp8d_run(fp8d_client *client, const fp8d_op *ops, size_t count,
                              const fp8d_call_options *options, fp8d_error *error);

typedef struct fp8d_request fp8d_request;

/* Starts what fp8d_run does and returns at once. Operations, descriptors and names are copied;
 * tensor data, and what `options` points at, must stay until the request is done. Every request
 * that is given out needs one fp8d_wait. A descriptor or parameter that is wrong in itself fails
 * here, and all else in fp8d_wait. A request that fails does not stop later ones. */
FP8D_API fp8d_status fp8d_submit(fp8d_client *client, const fp8d_op *ops, size_t count,
                                 const fp8d_call_options *options, fp8d_request **request,
                                 fp8d_error *error);
/* Returns 1 if the request is done within `timeout_ms`, else 0. With 0 or less it does not wait. */
FP8D_API int fp8d_poll(fp8d_request *request, int64_t timeout_ms);
/* Asks the request to stop; it may still succeed. */
FP8D_API void fp8d_cancel(fp8d_request *request);
/* Waits, frees the request and returns the batch's result. It may follow fp8d_close. */
FP8D_API fp8d_status fp8d_wait(fp8d_request *request, fp8d_error *error);

/* ---- Buffers --------------------------------------------------------------------------------- */

/* Host memory for a result, from a bounded pool. A released buffer serves a later result with no
 * page faults, and goes back to the system if it stays idle for some seconds. */
typedef struct fp8d_buffer fp8d_buffer;

/* Takes a buffer of at least `bytes`, which starts at a page and is not zeroed. A local daemon uses
 * it with no copy, as far as the limits allow. It stays valid after fp8d_close, and a child of fork
 * has a copy of its own. `options` may be NULL, and bounds the wait for a daemon. */
FP8D_API fp8d_status fp8d_buffer_take(fp8d_client *client, size_t bytes,
                                      const fp8d_call_options *options, fp8d_buffer **buffer,
                                      fp8d_error *error);
FP8D_API void *fp8d_buffer_data(const fp8d_buffer *buffer);
/* From any thread, once no request or plan uses the buffer. It waits for nothing. NULL is allowed.
 */
FP8D_API void fp8d_buffer_release(fp8d_buffer *buffer);

/* ---- Plans ----------------------------------------------------------------------------------- */

/* A batch that is checked and compiled once, and run as often as wanted. It is worth keeping for
 * long lists of small tensors, where deciding what to do takes as long as doing it. */
typedef struct fp8d_plan fp8d_plan;

/* Copies the operations, and refuses what fp8d_run would; if the batch has resident names, its
 * runs find the rest. Every run works on the same addresses, so the tensors' memory must stay until
 * the plan is freed. Resident names are looked up anew in each run. */
FP8D_API fp8d_status fp8d_plan_create(fp8d_client *client, const fp8d_op *ops, size_t count,
                                      fp8d_plan **plan, fp8d_error *error);
/* Changes a scalar of one operation, for the runs that start later: "factor", "max_norm", "lr",
 * "adam_epsilon", "weight_decay", "beta1", "beta2", "momentum" or "dampening". */
FP8D_API fp8d_status fp8d_plan_set(fp8d_plan *plan, size_t operation, const char *name,
                                   double value, fp8d_error *error);
/* As fp8d_run and fp8d_submit, in order with the client's other calls. */
FP8D_API fp8d_status fp8d_plan_run(fp8d_plan *plan, const fp8d_call_options *options,
                                   fp8d_error *error);
FP8D_API fp8d_status fp8d_plan_submit(fp8d_plan *plan, const fp8d_call_options *options,
                                      fp8d_request **request, fp8d_error *error);
/* Waits for earlier calls, then frees. NULL is allowed. Not after fp8d_close, which frees plans. */
FP8D_API void fp8d_plan_free(fp8d_plan *plan);

/* ---- Saved state ----------------------------------------------------------------------------- */

/* Writes the named resident tensors and recipes, or all if `names` is NULL, to a safetensors file
 * of the caller's, which appears only when it is complete. Views stay views, and bound recipes come
 * along. The file holds one moment: changes by other clients and threads wait meanwhile. These take
 * several batches; the timeout of `options` is for each. */
FP8D_API fp8d_status fp8d_save(fp8d_client *client, const char *path, const char *const *names,
                               size_t count, const fp8d_call_options *options, fp8d_error *error);
/* Creates what fp8d_save wrote, bit for bit. A name that is taken is FP8D_EXISTS. After a failure,
 * what it had created is freed again. If that fails too, the outcome is unknown, and the tensors
 * that stay are whole. */
FP8D_API fp8d_status fp8d_load(fp8d_client *client, const char *path,
                               const fp8d_call_options *options, fp8d_error *error);

#ifdef __cplusplus
}
#endif
#endif
