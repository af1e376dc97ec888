/* A quantize whose tiles are too large to stay in the cache, as three operations. Whoever runs them
 * gives the memory between them, so the tensor may pass in any number of shards or windows. */
#pragma once

#include "core/ops.h"

typedef struct fp8_two_pass {
  fp8d_op find_amax;     /* raises `amax`, which starts as zeros, from x */
  fp8d_op compute_scale; /* once all of a tile's elements have: `amax` to `scale` and `scale_inv` */
  fp8d_op cast;          /* x times `scale` to out, with all else that the quantize reports */
} fp8_two_pass;

/* `quantize` derives its scales. The three lists have one tensor for each of its x, with the tiles
 * that it touches; `amax` and `scale` are F32. */
fp8_two_pass fp8_two_pass_of(const fp8d_op *quantize, fp8d_list amax, fp8d_list scale,
                             fp8d_list scale_inv);
