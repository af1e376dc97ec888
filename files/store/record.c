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
  int pow2, mx_floor, saturate;
  double epsilon;
  FP8_TRY(store_unpack(error, storage, "{ss s{s[II] ss sb sb sb sF}}", "dtype", &format, "scaling",
                       "tile", &rows, &cols, "scale_dtype", &scale_dtype, "pow2", &pow2, "mx_floor",
                       &mx_floor, "saturate", &saturate, "epsilon", &epsilon));
  if (rows < 0 || cols < 0) return fp8_fail(error, FP8D_INVALID, "the tile is negative");
  *scheme = (fp8_scheme){.tile = {rows, cols},
                         .epsilon = (float)epsilon,
                         .pow2 = pow2,
                         .mx_floor = mx_floor,
                         .no_saturate = !saturate};
  FP8_TRY(store_read_dtype(format, &scheme->format, error));
  return store_read_dtype(scale_dtype, &scheme->scale_dtype, error);
}
