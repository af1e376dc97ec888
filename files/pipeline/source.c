#include "files/pipeline/source.h"

#include <stdio.h>

typedef struct scale_shape {
  int32_t rank;
  int64_t sizes[FILE_MAX_RANK], elements;
} scale_shape;

static scale_shape shape_for(const file_entry *data, fp8d_tile tile) {
  scale_shape shape = {.elements = 1};
  shape.rank = file_entry_scale_shape(data, tile, shape.sizes);
  for (int32_t i = 0; i < shape.rank; i++) shape.elements *= shape.sizes[i];
  return shape;
}

fp8d_status pipeline_source_check(const pipeline_source *source, fp8d_error *error) {
  const file_entry *data = source->data;
  const file_entry *scale = source->scale;
  if (fp8_is_float(data->dtype) && !scale) return FP8D_OK;
  if (!fp8_is_fp8(data->dtype))
    return fp8_fail(error, FP8D_INVALID, "its dtype %s is not %s", file_type_text(data->type),
                    scale ? "FP8, so it takes no scale" : "f32, f16, bf16 or FP8");
  if (!scale) return fp8_fail(error, FP8D_BAD_FILE, "it is FP8, but its scale is missing");
  if (fp8_is_float(scale->dtype) || pipeline_scale_dtype(scale) == FP8D_E8M0) return FP8D_OK;
  return fp8_fail(error, FP8D_BAD_FILE, "its scale has dtype %s, not f32, f16, bf16 or e8m0",
                  file_type_text(scale->type));
}

/* Tools write a single scale with any rank, drop trailing ones, and flatten one row of scales that
 * belongs to a vector or to columns. */
static bool fits(const pipeline_source *source, fp8d_tile tile) {
  const file_entry *scale = source->scale;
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

static fp8d_tile whole_matrices(const file_entry *data) {
  if (data->rank != 3) return (fp8d_tile)FP8D_TILE_TENSOR;
  return (fp8d_tile){fp8_max(data->shape[1], 1), fp8_max(data->shape[2], 1)};
}

static bool take(pipeline_source *source, fp8d_tile tile) {
  source->tile = tile;
  return fits(source, tile);
}

fp8d_status pipeline_source_set_tile(pipeline_source *source, fp8d_tile tile, fp8d_error *error) {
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
                  file_entry_shape(source->scale).text, need,
                  file_dimensions_text(wanted.rank, wanted.sizes).text);
}

bool pipeline_source_is_ambiguous(const pipeline_source *source) {
  const file_entry *data = source->data;
  if (data->rank < 2 || source->scale->rank != data->rank - 1) return false;
  const int64_t cols = data->shape[data->rank - 1];
  return cols > 1 && cols == data->shape[data->rank - 2] && fits(source, (fp8d_tile)FP8D_TILE_ROW);
}

/* Where two of the scalings give the same shape, they also give the same tiles. */
const char *pipeline_source_infer_tile(pipeline_source *source, pipeline_inference inference) {
  static const char *const names[] = {"tensor", "row", "column", "group", "block", "mx"};
  const size_t count = inference == PIPELINE_INFER_USUAL ? sizeof names / sizeof *names : 2;
  if (pipeline_source_is_ambiguous(source)) return NULL;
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
