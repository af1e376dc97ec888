/* The table of dtypes: the size and class of each, and what other software calls it. */
#pragma once

#include "core/grid.h"
#include "fp8d.h"

typedef enum fp8_dtype_class {
  FP8_CLASS_FLOAT = 1, /* what operations compute on */
  FP8_CLASS_FP8 = 2,   /* the formats that floats are quantized to, */
  FP8_CLASS_FP4 = 4,   /* and the one with two codes to a byte */
  FP8_CLASS_OTHER = 8, /* scales, sums, counts, and what is only moved */
  FP8_CLASS_FILE = 16  /* it has no fp8d_dtype, so it can only be copied from file to file */
} fp8_dtype_class;

/* One row for each dtype of FP8D_DTYPES, which gives its number and our name. The other columns are
 * fields of fp8_dtype_info. Help texts list dtypes in this order. */
/* clang-format off */
#define FP8_DTYPE_TABLE(X)                                                                         \
  /*          class  bits safetensors   .npy  NumPy, PyTorch     DLPack */                         \
  X(F32,      FLOAT, 32, "F32",         "f4", "float32",              2)                           \
  X(F16,      FLOAT, 16, "F16",         "f2", "float16",              2)                           \
  X(BF16,     FLOAT, 16, "BF16",        "V2", "bfloat16",             4)                           \
  X(F64,      OTHER, 64, "F64",         "f8", "float64",              2)                           \
  X(U8,       OTHER,  8, "U8",          "u1", "uint8",                1)                           \
  X(I8,       OTHER,  8, "I8",          "i1", "int8",                 0)                           \
  X(U16,      OTHER, 16, "U16",         "u2", "uint16",               1)                           \
  X(I16,      OTHER, 16, "I16",         "i2", "int16",                0)                           \
  X(U32,      OTHER, 32, "U32",         "u4", "uint32",               1)                           \
  X(I32,      OTHER, 32, "I32",         "i4", "int32",                0)                           \
  X(U64,      OTHER, 64, "U64",         "u8", "uint64",               1)                           \
  X(I64,      OTHER, 64, "I64",         "i8", "int64",                0)                           \
  X(BOOL,     OTHER,  8, "BOOL",        "b1", "bool",                 6)                           \
  X(E8M0,     OTHER,  8, "F8_E8M0",     NULL, "float8_e8m0fnu",      14)                           \
  X(E4M3FN,   FP8,    8, "F8_E4M3",     NULL, "float8_e4m3fn",       10)                           \
  X(E5M2,     FP8,    8, "F8_E5M2",     "f1", "float8_e5m2",         12)                           \
  X(E4M3FNUZ, FP8,    8, "F8_E4M3FNUZ", NULL, "float8_e4m3fnuz",     11)                           \
  X(E5M2FNUZ, FP8,    8, "F8_E5M2FNUZ", NULL, "float8_e5m2fnuz",     13)                           \
  X(E2M1,     FP4,    4, "F4",          NULL, "float4_e2m1fn_x2",    17)
/* clang-format on */

typedef struct fp8_dtype_info {
  fp8d_dtype dtype; /* unset for FP8_CLASS_FILE */
  fp8_dtype_class dtype_class;
  int bits;
  int dlpack;       /* DLDataTypeCode, which names a dtype together with `bits` */
  const char *name; /* ours, "bf16"; for FP8_CLASS_FILE, that of safetensors */
  const char *safetensors;
  /* The `descr` of a .npy, without the byte order; NULL if it has none. NumPy knows no small
   * floats: V2 and f1 are what ml_dtypes writes for bf16 and e5m2. */
  const char *npy;
  const char *numpy; /* in NumPy with ml_dtypes, and after "torch."; NULL for FP8_CLASS_FILE */
} fp8_dtype_info;

/* The rows in the table's order, then those of FP8_CLASS_FILE, then one without a name. */
extern const fp8_dtype_info fp8_dtypes[];

/* Each gives NULL if there is no such row. Only files can hold FP8_CLASS_FILE, so only the lookups
 * by safetensors and .npy names find it. */
const fp8_dtype_info *fp8_dtype_info_of(fp8d_dtype dtype);
const fp8_dtype_info *fp8_dtype_by_safetensors(const char *name);
const fp8_dtype_info *fp8_dtype_by_npy(const char *descr);

/* The dtypes of a class as a constant, with bit d set for dtype d. */
#define FP8_BIT_IF(NAME, holds) | (uint64_t)(holds) << FP8D_##NAME
#define FP8_BIT_IF_FLOAT(NAME, CLASS, ...) FP8_BIT_IF(NAME, FP8_CLASS_##CLASS == FP8_CLASS_FLOAT)
#define FP8_BIT_IF_FP8(NAME, CLASS, ...) FP8_BIT_IF(NAME, FP8_CLASS_##CLASS == FP8_CLASS_FP8)
#define FP8_FLOAT_SET (0 FP8_DTYPE_TABLE(FP8_BIT_IF_FLOAT))
#define FP8_FORMAT_SET (0 FP8_DTYPE_TABLE(FP8_BIT_IF_FP8))

FP8_INLINE bool fp8_is_in_set(fp8d_dtype dtype, uint64_t set) {
  return (uint32_t)dtype < 64 && (set >> dtype & 1);
}
FP8_INLINE bool fp8_is_float(fp8d_dtype dtype) { return fp8_is_in_set(dtype, FP8_FLOAT_SET); }
FP8_INLINE bool fp8_is_fp8(fp8d_dtype dtype) { return fp8_is_in_set(dtype, FP8_FORMAT_SET); }
FP8_INLINE bool fp8_is_fp4(fp8d_dtype dtype) { return dtype == FP8D_E2M1; }
/* Whether floats can be quantized to it. */
FP8_INLINE bool fp8_is_format(fp8d_dtype dtype) { return fp8_is_fp8(dtype) || fp8_is_fp4(dtype); }

/* The bytes that hold a range of packed elements of `bits` bits each. With 4 bits, elements 3 to 6
 * lie in bytes 1 to 3, and share the first and the last of those with their neighbours. */
FP8_INLINE fp8_range fp8_byte_range(int64_t bits, fp8_range elements) {
  const int64_t first_bit = elements.first * bits;
  fp8_range bytes = {first_bit >> 3, 0};
  if (elements.count) bytes.count = ((first_bit & 7) + elements.count * bits + 7) >> 3;
  return bytes;
}

#ifndef __cplusplus /* which has no designators for arrays */

/* 0 for a number that is no dtype. */
static inline int64_t fp8_dtype_bits(fp8d_dtype dtype) {
#define X(NAME, CLASS, size, ...) [FP8D_##NAME] = (size),
  static const uint8_t bits[64] = {FP8_DTYPE_TABLE(X)};
#undef X
  return (uint32_t)dtype < 64 ? bits[dtype] : 0;
}

/* The step from one element to the next, for code that addresses single elements, and so their
 * alignment. It is 1 for e2m1, whose elements have no addresses of their own. */
static inline int64_t fp8_dtype_bytes(fp8d_dtype dtype) { return (fp8_dtype_bits(dtype) + 7) >> 3; }

/* The bytes of that many elements, which must fill whole bytes. */
static inline int64_t fp8_bytes_of(fp8d_dtype dtype, int64_t elements) {
  return elements * fp8_dtype_bits(dtype) >> 3;
}

#endif
