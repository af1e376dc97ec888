#include "files/tensor.h"

#include <stdio.h>
#include <stdlib.h>

#include "files/floats.h"

typedef struct scale_shape {
  int32_t rank;
  int64_t sizes[FILE_MAX_RANK], elements;
} scale_shape;

fp8d_tensor file_tensor_descriptor(const file_tensor *tensor) {
  const fp8d_tensor plain = file_entry_tensor(tensor->data);
  if (!tensor->bands) return plain;
  return (fp8d_tensor){.dtype = plain.dtype,
                       .rank = 3,
                       .shape = {tensor->bands, plain.shape[0] / tensor->bands, plain.shape[1]}};
}

int32_t file_tensor_scale_shape(const file_tensor *tensor, fp8d_tile tile,
                                int64_t shape[FILE_MAX_RANK]) {
  const int32_t rank = file_entry_scale_shape(tensor->data, tile, shape);
  if (tensor->bands && rank == 2 && tile.rows != FP8D_ALL)
    shape[0] = tensor->bands * fp8_ceil_div(tensor->data->shape[0] / tensor->bands, tile.rows);
  return rank;
}

static scale_shape shape_for(const file_tensor *tensor, fp8d_tile tile) {
  scale_shape shape = {.elements = 1};
  shape.rank = file_tensor_scale_shape(tensor, tile, shape.sizes);
  for (int32_t i = 0; i < shape.rank; i++) shape.elements *= shape.sizes[i];
  return shape;
}

file_tensor file_tensor_of(const file_entry *data, const file_entry *scale) {
  if (!scale) return (file_tensor){data};
  const bool mx = scale->dtype == FP8D_E8M0 || scale->dtype == FP8D_U8;
  const bool nv = scale->dtype == FP8D_E4M3FN && fp8_is_fp4(data->dtype);
  const fp8d_dtype scale_dtype = mx ? FP8D_E8M0 : nv ? FP8D_E4M3FN : FP8D_F32;
  return (file_tensor){data, scale, {FP8D_TILE_TENSOR, data->dtype, scale_dtype}};
}

file_tensor file_tensor_in(const file_reader *file, const file_entry *data) {
  if (!fp8_is_format(data->dtype)) return file_tensor_of(data, NULL);
  const file_entry *scale = file_find_suffixed(file, data->name, FILE_SCALE_SUFFIX);
  if (!scale) scale = file_find_suffixed(file, data->name, "_scale");
  if (scale && fp8_is_fp8(data->dtype) && fp8_is_format(scale->dtype)) scale = NULL;
  file_tensor tensor = file_tensor_of(data, scale);
  if (fp8_scheme_is_nv(&tensor.scheme))
    tensor.global = file_find_suffixed(file, data->name, FILE_GLOBAL_SCALE_SUFFIX);
  return tensor;
}

static fp8d_status check_fp4(const file_tensor *tensor, fp8d_error *error) {
  const file_entry *global = tensor->global;
  const fp8d_tensor codes = file_entry_tensor(tensor->data);
  FP8_TRY(fp8_check_pairs(&codes, error));
  if (!tensor->scale) return fp8_fail(error, FP8D_BAD_FILE, "it is e2m1, but its scale is missing");
  if (tensor->scheme.scale_dtype == FP8D_F32)
    return fp8_fail(error, FP8D_BAD_FILE, "its scale has dtype %s, but e2m1 needs e4m3fn or e8m0",
                    tensor->scale->type->name);
  if (!fp8_scheme_is_nv(&tensor->scheme)) return FP8D_OK;
  if (!global)
    return fp8_fail(error, FP8D_BAD_FILE, "it is NVFP4, but its tensor scale is missing");
  if (fp8_is_float(global->dtype) && global->elements == 1) return FP8D_OK;
  return fp8_fail(error, FP8D_UNSUPPORTED, "its tensor scale %s is %s %s, not one float",
                  global->name, global->type->name, file_entry_shape(global).text);
}

fp8d_status file_tensor_read_global(const file_tensor *tensor, float *global_scale_inv,
                                    fp8d_error *error) {
  FP8_TRY(file_entry_read_f32(tensor->global, (fp8_range){0, 1}, global_scale_inv, error));
  if (tensor->global_divides) *global_scale_inv = 1 / *global_scale_inv;
  return FP8D_OK;
}

fp8d_status file_tensor_check(const file_tensor *tensor, fp8d_error *error) {
  const file_entry *data = tensor->data;
  const file_entry *scale = tensor->scale;
  if (fp8_is_float(data->dtype) && !scale) return FP8D_OK;
  if (fp8_is_fp4(data->dtype)) return check_fp4(tensor, error);
  if (!fp8_is_fp8(data->dtype))
    return fp8_fail(error, FP8D_INVALID, "its dtype %s is not %s", data->type->name,
                    scale ? "FP8, so it takes no scale" : "f32, f16, bf16 or FP8");
  if (!scale) return fp8_fail(error, FP8D_BAD_FILE, "it is FP8, but its scale is missing");
  if (fp8_is_float(scale->dtype) || fp8_scheme_is_mx(&tensor->scheme)) return FP8D_OK;
  return fp8_fail(error, FP8D_BAD_FILE, "its scale has dtype %s, not f32, f16, bf16 or e8m0",
                  scale->type->name);
}

/* [R,C,1] or [R,1,C,1]: the shape that an amax over the reshaped matrix leaves. */
static bool is_padded(const file_entry *scale, const int64_t sizes[2]) {
  return scale->rank <= 4 && scale->shape[0] == sizes[0] &&
         scale->shape[scale->rank - 2] == sizes[1];
}

/* Tools write a single scale with any rank, drop trailing ones, and flatten one row of scales that
 * belongs to a vector or to columns. */
static bool fits(const file_tensor *tensor, fp8d_tile tile) {
  const file_entry *scale = tensor->scale;
  const scale_shape wanted = shape_for(tensor, tile);
  if (scale->elements != wanted.elements) return false;
  if (wanted.elements == 1) return true;
  if (wanted.rank == 2 && scale->rank > 2) return is_padded(scale, wanted.sizes);
  const bool one_row = tensor->data->rank < 2 || tile.rows == FP8D_ALL;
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

static bool take(file_tensor *tensor, fp8d_tile tile) {
  tensor->scheme.tile = tile;
  return fits(tensor, tile);
}

fp8d_status file_tensor_set_tile(file_tensor *tensor, fp8d_tile tile, fp8d_error *error) {
  if (take(tensor, tile)) return FP8D_OK;
  if (fp8_tile_is_tensor(tile) && take(tensor, whole_matrices(tensor->data))) return FP8D_OK;
  char need[96];
  if (tile.cols == FP8D_ALL)
    snprintf(need, sizeof need, "scaling by %s needs", tile.rows ? "row" : "tensor");
  else if (tile.rows == FP8D_ALL)
    snprintf(need, sizeof need, "scaling by column needs");
  else
    snprintf(need, sizeof need, "%lldx%lld blocks need", (long long)tile.rows,
             (long long)tile.cols);
  const scale_shape wanted = shape_for(tensor, tile);
  return fp8_fail(error, FP8D_BAD_FILE, "its scale has shape %s, but %s %s",
                  file_entry_shape(tensor->scale).text, need,
                  file_dimensions_text(wanted.rank, wanted.sizes).text);
}

static bool is_ambiguous(const file_tensor *tensor) {
  const file_entry *data = tensor->data;
  if (data->rank < 2 || tensor->scale->rank != data->rank - 1) return false;
  const int64_t cols = data->shape[data->rank - 1];
  return cols > 1 && cols == data->shape[data->rank - 2] && fits(tensor, (fp8d_tile)FP8D_TILE_ROW);
}

static bool take_groups(file_tensor *tensor) {
  const file_entry *data = tensor->data, *scale = tensor->scale;
  if (data->rank != 2 || scale->rank != 3 || scale->elements == 0) return false;
  const int64_t cols = data->shape[1], groups = scale->shape[1];
  return cols >= groups && cols % groups == 0 && take(tensor, (fp8d_tile){1, cols / groups});
}

/* The dtype of its scales leaves at most two scalings, and those differ in shape. */
static const char *infer_fp4_tile(file_tensor *tensor) {
  for (const fp8_scaling *scaling = fp8_scalings; scaling->name; scaling++)
    if (scaling->scale_dtype == tensor->scheme.scale_dtype && fp8_is_fp4_tile(scaling->tile) &&
        take(tensor, scaling->tile))
      return scaling->name;
  return NULL;
}

/* Where two of the scalings give the same shape, they also give the same tiles. */
const char *file_tensor_infer_tile(file_tensor *tensor, file_inference inference) {
  if (fp8_is_fp4(tensor->data->dtype)) return infer_fp4_tile(tensor);
  if (is_ambiguous(tensor)) return NULL;
  for (const fp8_scaling *scaling = fp8_scalings; scaling->name; scaling++) {
    const fp8d_tile tile = scaling->tile;
    if (scaling->scale_dtype == FP8D_E4M3FN) continue;
    if (inference == FILE_INFER_CERTAIN && tile.cols != FP8D_ALL) continue;
    /* Flat scales of a matrix could be for any of its parts. */
    const bool has_blocks = tile.rows != FP8D_ALL && tile.cols != FP8D_ALL;
    if (has_blocks && tensor->scale->rank < tensor->data->rank) continue;
    if (take(tensor, tile)) return scaling->name;
  }
  if (take(tensor, whole_matrices(tensor->data))) return "matrix";
  return take_groups(tensor) ? "group" : NULL;
}

static fp8d_status find_tile(file_tensor *tensor, const char **name, fp8d_error *error) {
  if (*name) {
    fp8d_tile tile;
    FP8_TRY(fp8d_scaling_from_name(*name, &tile, NULL, error));
    return file_tensor_set_tile(tensor, tile, error);
  }
  if ((*name = file_tensor_infer_tile(tensor, FILE_INFER_USUAL))) return FP8D_OK;
  if (is_ambiguous(tensor))
    return fp8_fail(error, FP8D_BAD_FILE,
                    "its scale has shape %s, which could be by row or by column: say which with "
                    "--input-scaling",
                    file_entry_shape(tensor->scale).text);
  return fp8_fail(error, FP8D_BAD_FILE, "its scale has shape %s, which fits no scaling of %s",
                  file_entry_shape(tensor->scale).text, file_entry_shape(tensor->data).text);
}

fp8d_status file_tensor_find_tile(file_tensor *tensor, const char *given, const char **found,
                                  fp8d_error *error) {
  const file_reader *file = tensor->data->file;
  *found = given ? given : file_meta(file, FILE_SCALING_KEY);
  if (fp8_is_fp4(tensor->data->dtype)) *found = NULL; /* its scales leave no doubt */
  const fp8d_status status = find_tile(tensor, found, error);
  if (status != FP8D_OK) fp8_error_prefix(error, "%s: %s", file->path, tensor->data->name);
  return status;
}

/* To free(); NULL if memory runs out. */
static char *own_dtype_key(const char *name) {
  char *key;
  return asprintf(&key, FILE_DTYPE_KEY ".%s", name) < 0 ? NULL : key;
}

fp8d_dtype file_original_dtype(const file_entry *codes) {
  char *key = own_dtype_key(codes->name);
  const char *name = key ? file_meta(codes->file, key) : NULL;
  free(key);
  const fp8d_dtype dtype =
      fp8d_dtype_from_name(name ? name : file_meta(codes->file, FILE_DTYPE_KEY));
  return fp8_is_float(dtype) ? dtype : FP8D_DTYPE_UNSET;
}

/* The first dtype stands for all tensors that have no key of their own. */
fp8d_status file_record_original_dtype(json_t *metadata, const char *name, fp8d_dtype dtype,
                                       fp8d_error *error) {
  const char *common = json_string_value(json_object_get(metadata, FILE_DTYPE_KEY));
  if (fp8d_dtype_from_name(common) == dtype) return FP8D_OK;
  char *key = common ? own_dtype_key(name) : strdup(FILE_DTYPE_KEY);
  const bool set = key && file_name_set(metadata, key, json_string(fp8d_dtype_name(dtype))) == 0;
  free(key);
  return set ? FP8D_OK : fp8_fail_memory(error);
}
