#include "cpu/simd/vector.h"

void TIERED(fp8_add_kernels)(fp8_kernels *table) {
  TIERED(fp8_add_encode)(table);
  TIERED(fp8_add_decode)(table);
  TIERED(fp8_add_scales)(table);
  TIERED(fp8_add_arithmetic)(table);
  TIERED(fp8_add_transpose)(table);
}
