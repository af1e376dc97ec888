#include "conformance/reference/numbers.h"

#include <pthread.h>

ref_tables ref_ref;

/* The value of a code without its sign, as if no code stood for Inf or NaN. */
static double magnitude_of(int code, int mantissa_bits, int bias) {
  const int exponent = code >> mantissa_bits;
  const double fraction = (double)(code % (1 << mantissa_bits)) / (1 << mantissa_bits);
  return exponent == 0 ? ldexp(fraction, 1 - bias) : ldexp(1 + fraction, exponent - bias);
}

static void define_16(float *values, int mantissa_bits, int bias) {
  const int infinity = (2 * bias + 1) << mantissa_bits;
  for (int code = 0; code < 0x8000; code++) {
    values[code] = code == infinity ? INFINITY : NAN;
    if (code < infinity) values[code] = (float)magnitude_of(code, mantissa_bits, bias);
    values[0x8000 + code] = -values[code];
  }
}

/* Walks up through all intervals, and moves to the next code at each midpoint. */
static void find_nearest(ref_format *format, int mantissa_bits, int bias) {
  uint32_t interval = 0;
  for (int code = 0; code <= format->max_code; code++) {
    const double midpoint =
        (magnitude_of(code, mantissa_bits, bias) + magnitude_of(code + 1, mantissa_bits, bias)) / 2;
    while (interval < ref_interval((float)midpoint)) format->nearest[interval++] = code;
    if (code % 2 == 0) format->nearest[interval++] = code;
  }
  while (interval < sizeof format->nearest) format->nearest[interval++] = format->max_code + 1;
}

static void define_fp8(fp8d_dtype dtype, int mantissa_bits, int bias, int max_code, int nan_code) {
  ref_format *format = &ref_ref.formats[dtype - FP8D_E5M2];
  format->max_code = max_code;
  format->nan_code = nan_code;
  format->has_infinity = dtype == FP8D_E5M2;
  format->has_negative_zero = nan_code != 0x80;
  for (int code = 0; code < 0x80; code++) {
    float value = code <= max_code ? (float)magnitude_of(code, mantissa_bits, bias) : NAN;
    if (format->has_infinity && code == max_code + 1) value = INFINITY;
    format->values[code] = value;
    format->values[0x80 + code] = -value;
  }
  format->values[nan_code] = NAN;
  format->max = format->values[max_code];
  find_nearest(format, mantissa_bits, bias);
}

static void define_all(void) {
  define_16(ref_ref.f16, 10, 15);
  define_16(ref_ref.bf16, 7, 127);
  define_fp8(FP8D_E5M2, 2, 15, 0x7B, 0x7F);
  define_fp8(FP8D_E4M3FN, 3, 7, 0x7E, 0x7F);
  define_fp8(FP8D_E5M2FNUZ, 2, 16, 0x7F, 0x80);
  define_fp8(FP8D_E4M3FNUZ, 3, 8, 0x7F, 0x80);
  for (int code = 0; code < 0xFF; code++) ref_ref.e8m0[code] = (float)ldexp(1, code - 127);
  ref_ref.e8m0[0xFF] = NAN;
}

void ref_prepare(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, define_all);
}

typedef union scalar {
  double f64;
  int32_t i32;
  int64_t i64;
} scalar;

double ref_read(fp8d_dtype dtype, const void *address) {
  scalar element;
  switch (dtype) {
  case FP8D_F64: memcpy(&element, address, 8); return element.f64;
  case FP8D_I32: memcpy(&element, address, 4); return element.i32;
  case FP8D_I64: memcpy(&element, address, 8); return (double)element.i64;
  default: return ref_read_float(dtype, address);
  }
}

void ref_write(fp8d_dtype dtype, void *address, double value) {
  switch (dtype) {
  case FP8D_F64: memcpy(address, &value, 8); break;
  case FP8D_I32: memcpy(address, &(int32_t){(int32_t)value}, 4); break;
  case FP8D_I64: memcpy(address, &(int64_t){(int64_t)value}, 8); break;
  default: ref_write_float(dtype, address, (float)value);
  }
}

float ref_mx_scale(float maximum, float amax, bool floor_rule) {
  if (!isfinite(amax)) return NAN;
  int exponent = amax == 0 ? -127 : ilogbf(amax) - ilogbf(maximum);
  if (exponent < -127) exponent = -127;
  if (!floor_rule && amax > ldexp(maximum, exponent)) exponent++;
  return (float)ldexp(1, -exponent);
}
