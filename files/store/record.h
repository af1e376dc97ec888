/* Reading the records of tensors, which a describe report and a saved state's manifest share. */
#pragma once

#include <jansson.h>

#include "core/scheme.h"
#include "files/entry.h"

/* json_unpack, with a mismatch as FP8D_BAD_FILE. */
fp8d_status store_unpack(fp8d_error *error, const json_t *record, const char *format, ...);

fp8d_status store_read_dtype(const char *name, fp8d_dtype *dtype, fp8d_error *error);

/* Sets the dtype and shape of `tensor` from the record of a view or a storage. */
fp8d_status store_read_shape(const json_t *record, fp8d_tensor *tensor, fp8d_error *error);

static inline bool store_has_scheme(const json_t *storage) {
  return json_is_object(json_object_get(storage, "scaling"));
}
fp8d_status store_read_scheme(const json_t *storage, fp8_scheme *scheme, fp8d_error *error);

static inline const char *store_text_at(const json_t *object, const char *key) {
  return json_string_value(json_object_get(object, key));
}

static inline bool store_is_recipe(const json_t *record) {
  return !json_object_get(record, "views");
}

/* The arrays that hold a recipe or a storage, in the order in which they are packed. */
enum { STORE_DATA, STORE_SCALE, STORE_SCALE_INV, STORE_GLOBAL_SCALE_INV, STORE_ARRAYS };
/* The field of a record that names each one's tensor. */
extern const char *const store_array_keys[STORE_ARRAYS];

/* Their dtypes and shapes. The dtype of one that the record lacks is unset. */
fp8d_status store_read_arrays(const json_t *record, fp8d_tensor arrays[STORE_ARRAYS],
                              fp8d_error *error);

/* An array as a flat entry that starts at byte `offset` of `packed`. */
file_entry store_packed_entry(const file_entry *packed, int64_t offset, const fp8d_tensor *array);
