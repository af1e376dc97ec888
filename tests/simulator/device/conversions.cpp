/* The shipped conversions, on the CUDA Toolkit's emulation of the instructions. */
#include "cuda/kernels/convert.cuh"
