/* A scheme says how numbers become codes. A quantized tensor is a scheme and its parts, whether it
 * is resident, saved, in a checkpoint or on its way through the file pipeline. */
#pragma once

#include "core/tensor.h"

typedef struct fp8_scheme {
  fp8d_tile tile;         /* the elements that share a scale */
  fp8d_dtype format;      /* of the codes */
  fp8d_dtype scale_dtype; /* of scale_inv: F32; or E8M0 or E4M3FN, which select mx and nv */

  /* How a tile's scale follows from its amax. Reading codes back needs nothing from here on. */
  float epsilon; /* the least amax; not for mx */
  bool pow2;     /* round down to a power of two, as an mx scale always is */
  bool mx_floor; /* for mx: the OCP rule, which may clip */
  bool search;   /* for e2m1: the best of several candidates */

  bool no_saturate; /* overflow gives Inf or NaN, not the largest value */
} fp8_scheme;

static inline bool fp8_scheme_is_mx(const fp8_scheme *scheme) {
  return scheme->scale_dtype == FP8D_E8M0;
}

/* Such a tensor has one more scale, above those of its tiles. */
static inline bool fp8_scheme_is_nv(const fp8_scheme *scheme) {
  return scheme->scale_dtype == FP8D_E4M3FN;
}

bool fp8_same_scheme(const fp8_scheme *a, const fp8_scheme *b);

/* Checks that the format, the scaling and the search go together, for scales that are derived. */
fp8d_status fp8_scheme_check(const fp8_scheme *scheme, fp8d_error *error);

/* ---- Scalings: the pairs of a tile and a scale dtype that have a name ------------------------ */

typedef struct fp8_scaling {
  const char *name;
  fp8d_tile tile;
  fp8d_dtype scale_dtype;
} fp8_scaling;

/* "tensor", "row", "column", "group", "block", "mx", "nv" and "nv2d", then one without a name. */
extern const fp8_scaling fp8_scalings[];

/* Sets the tile and the scale dtype, and nothing else. */
fp8d_status fp8_scheme_set_scaling(fp8_scheme *scheme, const char *name, fp8d_error *error);

/* The name of the scheme's scaling, or NULL if it has none. */
const char *fp8_scheme_scaling(const fp8_scheme *scheme);

/* ---- Operations ------------------------------------------------------------------------------ */

/* The scheme by which an operation creates or quantizes `codes`, one of its outputs. */
fp8_scheme fp8_scheme_of_op(const fp8d_op *op, const fp8d_tensor *codes);

/* Sets the parameters and options of a create or a quantize, and keeps options that are no part of
 * a scheme. A quantize reads the format and the scale dtype from its tensors, which the caller
 * gives. The operation may ignore some of what is set: see fp8_op_drop_ignored. */
void fp8_scheme_to_op(const fp8_scheme *scheme, fp8d_op *op);

/* ---- Parts ----------------------------------------------------------------------------------- */

typedef enum fp8_scheme_part {
  FP8_PART_CODES,
  FP8_PART_SCALE,     /* one F32 for each tile: values times this give codes */
  FP8_PART_SCALE_INV, /* one of the scale dtype for each tile: codes times this give values */
  FP8_PART_GLOBAL_SCALE_INV, /* of nv: one F32, by which all of those are multiplied */
  FP8_PART_TRANSPOSED,
  FP8_PART_TRANSPOSED_SCALE_INV
} fp8_scheme_part;

/* Whether a resident or saved tensor keeps the part. Multipliers would be half as large as e2m1
 * codes, and nothing needs them. */
bool fp8_scheme_has_part(const fp8_scheme *scheme, fp8_scheme_part part);

/* Describes a part of a quantized tensor of the shape of `x`, as a host tensor without data;
 * fp8_tensor_bytes gives its size. By 128x128 blocks, [300,200] has scales of [3,2], and transposes
 * of [200,300] and [2,3].
 *
 * If `x` is a shard, the result is the shard of the part that x needs. Transposes are always whole,
 * since a range of x is scattered all over them. */
fp8d_tensor fp8_part_of(const fp8_scheme *scheme, const fp8d_tensor *x, fp8_scheme_part part);
