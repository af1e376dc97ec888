#include <string.h>

#include "core/tensor.h"

const char *fp8d_dtype_name(fp8d_dtype dtype) {
  switch (dtype) {
#define X(name, number, text, bytes)                                                               \
  case FP8D_##name: return text;
    FP8D_DTYPES(X)
#undef X
  default: return "unknown";
  }
}

fp8d_dtype fp8d_dtype_from_name(const char *name) {
#define X(NAME, number, text, bytes)                                                               \
  if (name && strcmp(name, text) == 0) return FP8D_##NAME;
  FP8D_DTYPES(X)
#undef X
  return FP8D_DTYPE_UNSET;
}

size_t fp8d_dtype_size(fp8d_dtype dtype) { return (size_t)fp8_dtype_bytes(dtype); }
