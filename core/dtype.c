#include "core/dtype.h"

#include <string.h>

/* A dtype that lacks its row leaves its name unused, which the compiler reports. */
#define X(NAME, number, text, bytes) static const char NAME_OF_##NAME[] = text;
FP8D_DTYPES(X)
#undef X

#define ROW(NAME, CLASS, bits, safetensors, npy, numpy, dlpack)                                    \
  {FP8D_##NAME, FP8_CLASS_##CLASS, bits, dlpack, NAME_OF_##NAME, safetensors, npy, numpy},
#define FILE_ROW(name, bits, npy) {FP8D_DTYPE_UNSET, FP8_CLASS_FILE, bits, 0, name, name, npy},

/* clang-format off */
const fp8_dtype_info fp8_dtypes[] = {
    FP8_DTYPE_TABLE(ROW)
    FILE_ROW("C64", 64, "c8")
    FILE_ROW("F6_E2M3", 6, NULL)
    FILE_ROW("F6_E3M2", 6, NULL)
    {0},
};
/* clang-format on */

static bool same_name(const char *a, const char *b) { return a && b && strcmp(a, b) == 0; }

const fp8_dtype_info *fp8_dtype_info_of(fp8d_dtype dtype) {
  for (const fp8_dtype_info *row = fp8_dtypes; row->dtype; row++)
    if (row->dtype == dtype) return row;
  return NULL;
}

const fp8_dtype_info *fp8_dtype_by_safetensors(const char *name) {
  for (const fp8_dtype_info *row = fp8_dtypes; row->name; row++)
    if (same_name(row->safetensors, name)) return row;
  return NULL;
}

const fp8_dtype_info *fp8_dtype_by_npy(const char *descr) {
  for (const fp8_dtype_info *row = fp8_dtypes; row->name; row++)
    if (same_name(row->npy, descr)) return row;
  return NULL;
}

const char *fp8d_dtype_name(fp8d_dtype dtype) {
  const fp8_dtype_info *row = fp8_dtype_info_of(dtype);
  return row ? row->name : "unknown";
}

fp8d_dtype fp8d_dtype_from_name(const char *name) {
  for (const fp8_dtype_info *row = fp8_dtypes; row->dtype; row++)
    if (same_name(row->name, name)) return row->dtype;
  return FP8D_DTYPE_UNSET;
}

size_t fp8d_dtype_size(fp8d_dtype dtype) { return (size_t)fp8_dtype_bytes(dtype); }
size_t fp8d_dtype_bits(fp8d_dtype dtype) { return (size_t)fp8_dtype_bits(dtype); }
