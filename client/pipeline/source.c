#include "client/pipeline/source.h"

#include <stdio.h>

typedef struct scale_shape {
  int32_t rank;
  int64_t sizes[FP8_FILE_MAX_RANK], elements;
} scale_shape;

static scale_shape shape_for(const fp8_entry *data, fp8d_tile tile) {
  scale_shape shape = {.elements = 1};
  shape.rank = fp8_entry_scale_shape(data, tile, shape.sizes);
  for (int32_t i = 0; i < shape.rank; i++) shape.elements *= shape.sizes[i];
  return shape;
}

fp8d_status fp8_source_check(const fp8_source *source, fp8d_error *error) {
  const fp8_entry *data = source->data;
  const fp8_entry *scale = source->scale;
  if (fp8_is_float(data->dtype) && !scale) return FP8D_OK;
  if (!fp8_is_fp8(data->dtype))
    return fp8_fail(error, FP8D_INVALID, "its dtype %s is not %s", fp8_type_text(data->type),
                    scale ? "FP8, so it takes no scale" : "f32, f16, bf16 or FP8");
  if (!scale) return fp8_fail(error, FP8D_BAD_FILE, "it is FP8, but its scale is missing");
  if (fp8_is_float(scale->dtype) || fp8_scale_dtype(scale) == FP8D_E8M0) return FP8D_OK;
  return fp8_fail(error, FP8D_BAD_FILE, "its scale has dtype %s, not f32, f16, bf16 or e8m0",
                  fp8_type_text(scale->type));
}

/* Tools write a single scale with any rank, drop trailing ones, and flatten one row of scales that
 * belongs to a vector or to columns. */
static bool fits(const fp8_source *source, fp8d_tile tile) {
  const fp8_entry *scale = source->scale;
  const scale_shape wanted = shape_for(source->data, tile);
  if (scale->elements != wanted.elements) return false;
  if (wanted.elements == 1) return true;
  const bool one_row = source->data->rank < 2 || tile.rows == FP8D_ALL;
  if (one_row && wanted.rank >= 2 && scale->rank == wanted.rank - 1 &&
      memcmp(scale->shape, wanted.sizes, (scale->rank - 1) * sizeof *scale->shape) == 0)
    return true;
  return scale->rank <= wanted.rank &&
         memcmp(scale->shape, wanted.sizes, scale->rank * sizeof *scale->shape) == 0;
}

static fp8d_tile whole_matrices(const fp8_entry *data) {
  if (data->rank != 3) return (fp8d_tile)FP8D_TILE_TENSOR;
  return (fp8d_tile){fp8_max(data->shape[1], 1), fp8_max(data->shape[2], 1)};
}

static bool take(fp8_source *source, fp8d_tile tile) {
  source->tile = tile;
  return fits(source, tile);
}

fp8d_status fp8_source_set_tile(fp8_source *source, fp8d_tile tile, fp8d_error *error) {
  if (take(source, tile)) return FP8D_OK;
  if (fp8_tile_is_tensor(tile) && take(source, whole_matrices(source->data))) return FP8D_OK;
  char need[96];
  if (tile.cols == FP8D_ALL)
    snprintf(need, sizeof need, "scaling by %s needs", tile.rows ? "row" : "tensor");
  else if (tile.rows == FP8D_ALL)
    snprintf(need, sizeof need, "scaling by column needs");
  else
    snprintf(need, sizeof need, "%lldx%lld blocks need", (long long)tile.rows,
             (long long)tile.cols);
  const scale_shape wanted = shape_for(source->data, tile);
  return fp8_fail(error, FP8D_BAD_FILE, "its scale has shape %s, but %s %s",
                  fp8_entry_shape(source->scale).text, need,
                  fp8_dimensions_text(wanted.rank, wanted.sizes).text);
}

bool fp8_source_is_ambiguous(const fp8_source *source) {
  const fp8_entry *data = source->data;
  if (data->rank < 2 || source->scale->rank != data->rank - 1) return false;
  const int64_t cols = data->shape[data->rank - 1];
  return cols > 1 && cols == data->shape[data->rank - 2] && fits(source, (fp8d_tile)FP8D_TILE_ROW);
}

/* Where two of the scalings give the same shape, they also give the same tiles. */
const char *fp8_source_infer_tile(fp8_source *source, fp8_inference inference) {
  static const char *const names[] = {"tensor", "row", "column", "group", "block", "mx"};
  const size_t count = inference == FP8_INFER_USUAL ? sizeof names / sizeof *names : 2;
  if (fp8_source_is_ambiguous(source)) return NULL;
  for (size_t i = 0; i < count; i++) {
    fp8d_tile tile;
    fp8d_scaling_from_name(names[i], &tile, NULL, NULL);
    /* Flat scales of a matrix could be for any of its parts. */
    const bool has_blocks = tile.rows != FP8D_ALL && tile.cols != FP8D_ALL;
    if (has_blocks && source->scale->rank < source->data->rank) continue;
    if (take(source, tile)) return names[i];
  }
  return take(source, whole_matrices(source->data)) ? "matrix" : NULL;
}
