#include "files/floats.h"

#include <math.h>

#include "core/f16.h"

/* In place, so from the end. */
static void widen_codes(fp8d_dtype format, float *values, int64_t count) {
  float decoded[256];
  for (int code = 0; code < 256; code++)
    decoded[code] = fp8_decode((uint8_t)code, fp8_format_of(format));
  for (int64_t i = count - 1; i >= 0; i--) values[i] = decoded[((const uint8_t *)values)[i]];
}

fp8d_status file_entry_read_f32(const file_entry *entry, fp8_range range, float *values,
                                fp8d_error *error) {
  const fp8_range bytes = file_entry_byte_range(entry, range);
  FP8_TRY(file_entry_read(entry, bytes.first, values, bytes.count, error));
  if (fp8_is_fp8(entry->dtype)) widen_codes(entry->dtype, values, range.count);
  if (entry->type->bits != 16) return FP8D_OK;
  const bool is_f16 = entry->dtype == FP8D_F16;
  for (int64_t i = range.count - 1; i >= 0; i--) { /* in place, so from the end */
    uint16_t half;
    memcpy(&half, (char *)values + 2 * i, sizeof half);
    values[i] = is_f16 ? fp8_from_f16(half) : fp8_from_bits((uint32_t)half << 16);
  }
  return FP8D_OK;
}

/* Runs of a fixed length, with a counter as narrow as the elements, make the loop a vector one. */
#define COUNT_MATCHES(type, mask, pattern)                                                         \
  do {                                                                                             \
    enum { RUN = 128 };                                                                            \
    const type *bits = data;                                                                       \
    for (; count >= RUN; count -= RUN, bits += RUN) {                                              \
      type in_run = 0;                                                                             \
      for (int i = 0; i < RUN; i++) in_run += (type)(bits[i] & (mask)) == (pattern);               \
      found += in_run;                                                                             \
    }                                                                                              \
    for (int64_t i = 0; i < count; i++) found += (bits[i] & (mask)) == (pattern);                  \
  } while (0)

int64_t file_count_nonfinite(fp8d_dtype dtype, const void *data, int64_t count) {
  int64_t found = 0;
  switch (dtype) {
  case FP8D_F32: COUNT_MATCHES(uint32_t, FP8_F32_INF, FP8_F32_INF); break;
  case FP8D_F16: COUNT_MATCHES(uint16_t, 0x7C00, 0x7C00); break;
  case FP8D_BF16: COUNT_MATCHES(uint16_t, 0x7F80, 0x7F80); break;
  case FP8D_E4M3FN: COUNT_MATCHES(uint8_t, 0x7F, 0x7F); break;
  case FP8D_E2M1: break;
  case FP8D_E5M2: COUNT_MATCHES(uint8_t, 0x7C, 0x7C); break;
  default: COUNT_MATCHES(uint8_t, 0xFF, 0x80);
  }
  return found;
}

/* An f32 times 2^-112 has the bits of the f16, followed by 13 more. That holds for subnormals too.
 */
static uint32_t as_f16_bits(float value) { return fp8_bits(value * 0x1p-112F); }

float file_round_up(fp8d_dtype dtype, float scale) {
  if (dtype == FP8D_F16) return fp8_from_f16((as_f16_bits(fminf(scale, 65504)) + 0x1FFF) >> 13);
  return fp8_from_bits((fp8_bits(scale) + 0xFFFF) & 0xFFFF0000);
}

void file_narrow_scales(fp8d_dtype dtype, float *scales, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    const uint16_t half = (uint16_t)(dtype == FP8D_F16 ? (as_f16_bits(scales[i]) + 0x1000) >> 13
                                                       : (fp8_bits(scales[i]) + 0x8000) >> 16);
    memcpy((char *)scales + sizeof half * (size_t)i, &half, sizeof half);
  }
}
