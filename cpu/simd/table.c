#include "cpu/simd/vector.h"

void TIERED(cpu_add_kernels)(cpu_kernels *table) {
  TIERED(cpu_add_encode)(table);
  TIERED(cpu_add_decode)(table);
  TIERED(cpu_add_scales)(table);
  TIERED(cpu_add_arithmetic)(table);
  TIERED(cpu_add_optimizers)(table);
  TIERED(cpu_add_stochastic)(table);
  TIERED(cpu_add_fp4)(table);
  TIERED(cpu_add_transpose)(table);
}
