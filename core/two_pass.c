#include "core/two_pass.h"

fp8_two_pass fp8_two_pass_of(const fp8d_op *quantize, fp8d_list amax, fp8d_list scale,
                             fp8d_list scale_inv) {
  const uint32_t rule = quantize->options & (FP8D_POW2 | FP8D_MX_FLOOR);
  fp8_two_pass passes = {
      .find_amax =
          FP8D_OP(FP8D_OP_AMAX, .x = quantize->x, .amax = amax, .tile = quantize->tile,
                  .options = FP8D_ACCUMULATE | fp8_amax_option_for(scale_inv.tensors->dtype),
                  .skip = quantize->skip),
      .compute_scale =
          FP8D_OP(FP8D_OP_COMPUTE_SCALE, .x = amax, .scale_out = scale, .scale_inv = scale_inv,
                  .format = quantize->out.tensors->dtype, .epsilon = quantize->epsilon,
                  .options = rule, .skip = quantize->skip),
      .cast = *quantize};
  fp8d_op *cast = &passes.cast;
  cast->scale = scale;
  cast->scale_inv = cast->scale_out = cast->transposed_scale_inv = (fp8d_list){0};
  cast->epsilon = 0;
  cast->options = (cast->options & ~rule) | FP8D_KEEP_INF;
  return passes;
}
