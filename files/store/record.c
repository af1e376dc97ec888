#include "files/store/record.h"

#include <stdarg.h>

#include "files/store/store.h"

fp8d_status store_unpack(fp8d_error *error, const json_t *record, const char *format, ...) {
  json_error_t problem;
  va_list arguments;
  va_start(arguments, format);
  const int failed = json_vunpack_ex((json_t *)record, &problem, 0, format, arguments);
  va_end(arguments);
  if (!failed) return FP8D_OK;
  return fp8_fail(error, FP8D_BAD_FILE, STORE_STATE_KEY " is damaged: %s", problem.text);
}

fp8d_status store_read_dtype(const char *name, fp8d_dtype *dtype, fp8d_error *error) {
  *dtype = fp8d_dtype_from_name(name);
  return *dtype ? FP8D_OK : fp8_fail(error, FP8D_BAD_FILE, "the dtype '%s' is unknown", name);
}

fp8d_status store_read_shape(const json_t *record, fp8d_tensor *tensor, fp8d_error *error) {
  const json_t *shape = json_object_get(record, "shape");
  fp8d_tensor read = {.place = FP8D_TEMP, .rank = (int32_t)fp8_min(json_array_size(shape), 99)};
  read.dtype = fp8d_dtype_from_name(json_string_value(json_object_get(record, "dtype")));
  for (int i = 0; i < read.rank && i < FP8D_MAX_RANK; i++) {
    const json_t *length = json_array_get(shape, (size_t)i);
    read.shape[i] = json_is_integer(length) ? json_integer_value(length) : -1;
  }
  if (!json_is_array(shape) || fp8_tensor_check(&read, NULL) != FP8D_OK)
    return fp8_fail(error, FP8D_BAD_FILE, STORE_STATE_KEY " has a wrong dtype or shape");
  tensor->dtype = read.dtype;
  tensor->rank = read.rank;
  memcpy(tensor->shape, read.shape, sizeof read.shape);
  return FP8D_OK;
}

fp8d_status store_read_scheme(const json_t *storage, fp8_scheme *scheme, fp8d_error *error) {
  const char *format, *scale_dtype;
  json_int_t rows, cols;
  int pow2, mx_floor, saturate, search = false;
  double epsilon;
  FP8_TRY(store_unpack(error, storage, "{ss s{s[II] ss sb sb sb sF s?b}}", "dtype", &format,
                       "scaling", "tile", &rows, &cols, "scale_dtype", &scale_dtype, "pow2", &pow2,
                       "mx_floor", &mx_floor, "saturate", &saturate, "epsilon", &epsilon, "search",
                       &search));
  if (rows < 0 || cols < 0) return fp8_fail(error, FP8D_INVALID, "the tile is negative");
  *scheme = (fp8_scheme){.tile = {rows, cols},
                         .epsilon = (float)epsilon,
                         .pow2 = pow2,
                         .mx_floor = mx_floor,
                         .search = search,
                         .no_saturate = !saturate};
  FP8_TRY(store_read_dtype(format, &scheme->format, error));
  return store_read_dtype(scale_dtype, &scheme->scale_dtype, error);
}

const char *const store_array_keys[STORE_ARRAYS] = {"data", "scale", "scale_inv",
                                                    "global_scale_inv"};

static fp8d_status read_recipe_arrays(const json_t *recipe, fp8d_tensor arrays[STORE_ARRAYS],
                                      fp8d_error *error) {
  json_int_t slots, history;
  FP8_TRY(store_unpack(error, recipe, "{sI sI}", "slots", &slots, "history", &history));
  arrays[STORE_DATA] = (fp8d_tensor){FP8D_F32, 2, FP8D_TEMP, .shape = {fp8_max(history, 1), slots}};
  arrays[STORE_SCALE] = fp8_vector(FP8D_F32, slots, NULL);
  if (fp8_tensor_check(&arrays[STORE_DATA], NULL) == FP8D_OK) return FP8D_OK;
  return fp8_fail(error, FP8D_BAD_FILE, STORE_STATE_KEY " has a recipe of a wrong size");
}

fp8d_status store_read_arrays(const json_t *record, fp8d_tensor arrays[STORE_ARRAYS],
                              fp8d_error *error) {
  memset(arrays, 0, STORE_ARRAYS * sizeof *arrays);
  if (store_is_recipe(record)) return read_recipe_arrays(record, arrays, error);
  FP8_TRY(store_read_shape(record, &arrays[STORE_DATA], error));
  if (!store_has_scheme(record)) return FP8D_OK;
  fp8_scheme scheme;
  FP8_TRY(store_read_scheme(record, &scheme, error));
  static const fp8_scheme_part parts[STORE_ARRAYS] = {
      FP8_PART_CODES, FP8_PART_SCALE, FP8_PART_SCALE_INV, FP8_PART_GLOBAL_SCALE_INV};
  for (int i = STORE_SCALE; i < STORE_ARRAYS; i++)
    if (fp8_scheme_has_part(&scheme, parts[i]))
      arrays[i] = fp8_part_of(&scheme, &arrays[STORE_DATA], parts[i]);
  return FP8D_OK;
}

file_entry store_packed_entry(const file_entry *packed, int64_t offset, const fp8d_tensor *array) {
  return (file_entry){.name = packed->name,
                      .type = fp8_dtype_info_of(array->dtype),
                      .dtype = array->dtype,
                      .elements = fp8_tensor_elements(array),
                      .bytes = fp8_tensor_bytes(array),
                      .offset = packed->offset + offset,
                      .file = packed->file,
                      .output = packed->output};
}
