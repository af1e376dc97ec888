/* Reading the records of tensors, which a describe report and a saved state's manifest share. */
#pragma once

#include <jansson.h>

#include "core/scheme.h"

/* json_unpack, with a mismatch as FP8D_BAD_FILE. */
fp8d_status store_unpack(fp8d_error *error, const json_t *record, const char *format, ...);

fp8d_status store_read_dtype(const char *name, fp8d_dtype *dtype, fp8d_error *error);

/* Sets the dtype and shape of `tensor` from the record of a view or a storage. */
fp8d_status store_read_shape(const json_t *record, fp8d_tensor *tensor, fp8d_error *error);

static inline bool store_has_scheme(const json_t *storage) {
  return json_is_object(json_object_get(storage, "scaling"));
}
fp8d_status store_read_scheme(const json_t *storage, fp8_scheme *scheme, fp8d_error *error);
