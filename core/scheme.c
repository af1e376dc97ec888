#include "core/scheme.h"

bool fp8_same_scheme(const fp8_scheme *a, const fp8_scheme *b) {
  return a->format == b->format && fp8_same_tile(a->tile, b->tile) &&
         a->scale_dtype == b->scale_dtype && a->epsilon == b->epsilon && a->pow2 == b->pow2 &&
         a->mx_floor == b->mx_floor && a->search == b->search && a->no_saturate == b->no_saturate;
}

fp8d_status fp8_scheme_check(const fp8_scheme *scheme, fp8d_error *error) {
  const bool is_fp4 = fp8_is_fp4(scheme->format);
  if (!is_fp4 && fp8_scheme_is_nv(scheme))
    return fp8_fail(error, FP8D_INVALID, "nv scaling is for the format e2m1, not %s",
                    fp8d_dtype_name(scheme->format));
  if (is_fp4 && (scheme->scale_dtype == FP8D_F32 || !fp8_scheme_scaling(scheme)))
    return fp8_fail(error, FP8D_INVALID, "the format e2m1 needs the scaling nv, nv2d or mx");
  if (scheme->search && is_fp4 && scheme->tile.rows > 1)
    return fp8_fail(error, FP8D_INVALID,
                    "nv2d takes no search, which could pick other scales for the transpose");
  return FP8D_OK;
}

const fp8_scaling fp8_scalings[] = {
    {"tensor", FP8D_TILE_TENSOR, FP8D_F32},
    {"row", FP8D_TILE_ROW, FP8D_F32},
    {"column", FP8D_TILE_COLUMN, FP8D_F32},
    {"group", FP8D_TILE_GROUP, FP8D_F32},
    {"block", FP8D_TILE_BLOCK, FP8D_F32},
    {"mx", FP8D_TILE_MX, FP8D_E8M0},
    {"nv", FP8D_TILE_NV, FP8D_E4M3FN},
    {"nv2d", FP8D_TILE_NV2D, FP8D_E4M3FN},
    {NULL},
};

fp8d_status fp8d_scaling_from_name(const char *name, fp8d_tile *tile, fp8d_dtype *scale_dtype,
                                   fp8d_error *error) {
  for (const fp8_scaling *scaling = fp8_scalings; name && scaling->name; scaling++) {
    if (strcmp(name, scaling->name) != 0) continue;
    if (tile) *tile = scaling->tile;
    if (scale_dtype) *scale_dtype = scaling->scale_dtype;
    return FP8D_OK;
  }
  return fp8_fail(error, FP8D_INVALID,
                  "unknown scaling '%s': use tensor, row, column, group, block, mx, nv or nv2d",
                  name ? name : "");
}

fp8d_status fp8_scheme_set_scaling(fp8_scheme *scheme, const char *name, fp8d_error *error) {
  return fp8d_scaling_from_name(name, &scheme->tile, &scheme->scale_dtype, error);
}

const char *fp8_scheme_scaling(const fp8_scheme *scheme) {
  for (const fp8_scaling *scaling = fp8_scalings; scaling->name; scaling++)
    if (fp8_same_tile(scheme->tile, scaling->tile) && scheme->scale_dtype == scaling->scale_dtype)
      return scaling->name;
  return NULL;
}

/* A create has no tensor of scales whose dtype could say mx or nv, so it has options for that. */
fp8_scheme fp8_scheme_of_op(const fp8d_op *op, const fp8d_tensor *codes) {
  fp8d_dtype scale_dtype = op->options & FP8D_MX ? FP8D_E8M0 : FP8D_F32;
  if (op->options & FP8D_NV) scale_dtype = FP8D_E4M3FN;
  if (op->scale_inv.count) scale_dtype = op->scale_inv.tensors->dtype;
  return (fp8_scheme){.format = codes->dtype ? codes->dtype : op->format,
                      .tile = op->tile,
                      .scale_dtype = scale_dtype,
                      .epsilon = op->epsilon,
                      .pow2 = op->options & FP8D_POW2,
                      .mx_floor = op->options & FP8D_MX_FLOOR,
                      .search = op->options & FP8D_SEARCH,
                      .no_saturate = op->options & FP8D_NO_SATURATE};
}

void fp8_scheme_to_op(const fp8_scheme *scheme, fp8d_op *op) {
  op->tile = scheme->tile;
  op->epsilon = scheme->epsilon;
  op->options &=
      ~(uint32_t)(FP8D_POW2 | FP8D_MX_FLOOR | FP8D_SEARCH | FP8D_NO_SATURATE | FP8D_MX | FP8D_NV);
  if (scheme->pow2) op->options |= FP8D_POW2;
  if (scheme->mx_floor) op->options |= FP8D_MX_FLOOR;
  if (scheme->search) op->options |= FP8D_SEARCH;
  if (scheme->no_saturate) op->options |= FP8D_NO_SATURATE;
  if (op->kind != FP8D_OP_CREATE) return;
  op->format = scheme->format;
  if (fp8_scheme_is_mx(scheme)) op->options |= FP8D_MX;
  if (fp8_scheme_is_nv(scheme)) op->options |= FP8D_NV;
}

bool fp8_scheme_has_part(const fp8_scheme *scheme, fp8_scheme_part part) {
  if (part == FP8_PART_GLOBAL_SCALE_INV) return fp8_scheme_is_nv(scheme);
  return part == FP8_PART_CODES || part == FP8_PART_SCALE_INV || !fp8_is_fp4(scheme->format);
}

fp8d_tensor fp8_part_of(const fp8_scheme *scheme, const fp8d_tensor *x, fp8_scheme_part part) {
  if (part == FP8_PART_GLOBAL_SCALE_INV) return (fp8d_tensor){.dtype = FP8D_F32};
  fp8d_tensor tensor = {.dtype = scheme->format, .rank = x->rank};
  memcpy(tensor.shape, x->shape, (size_t)x->rank * sizeof *x->shape);
  const bool is_codes = part == FP8_PART_CODES || part == FP8_PART_TRANSPOSED;
  if (!is_codes) {
    tensor = (fp8d_tensor){.dtype = part == FP8_PART_SCALE ? FP8D_F32 : scheme->scale_dtype};
    fp8_scale_shape(x, scheme->tile, &tensor);
  }
  if (part == FP8_PART_TRANSPOSED || part == FP8_PART_TRANSPOSED_SCALE_INV) {
    /* The one scale of a whole tensor stays a scalar. */
    if (is_codes || tensor.rank > 0) fp8_tensor_transpose_shape(&tensor);
    return tensor;
  }
  if (!x->is_shard) return tensor;
  const fp8_range range = is_codes ? fp8_tensor_range(x) : fp8_tensor_tiles(x, scheme->tile);
  tensor.is_shard = range.count < fp8_tensor_elements(&tensor);
  if (tensor.is_shard) {
    tensor.first = range.first;
    tensor.count = range.count;
  }
  return tensor;
}
