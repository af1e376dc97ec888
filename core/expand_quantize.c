/* Quantize as one fused pass where a tile stays in cache, else as amax, scale and cast. */
#include "core/expand.h"
#include "core/task.h"
#include "core/two_pass.h"

/* A band is never cut, so it has to stay small enough to travel in one piece. */
#define FUSED_BAND ((int64_t)1 << 23)
/* Narrower tiles would be read down their columns. */
#define FUSED_TILE_COLS 16

static bool is_fused(const fp8d_op *op, size_t index) {
  const fp8d_tensor *x = &op->x.tensors[index];
  const int64_t elements = fp8_tensor_range(x).count;
  /* Empty tiles get their scales from the second pass. */
  if (elements == 0) return fp8_tensor_tiles(x, op->tile).count == 0;
  if (op->seed.count) return false; /* only the cast by given scales rounds stochastically */
  if (fp8_tile_is_tensor(op->tile)) return elements <= FP8_FUSED_TILE && !op->transposed.count;
  if (op->tile.rows == 1 && elements <= FP8_FUSED_TILE) return true;
  const fp8_grid grid = fp8_grid_of(x, op->tile);
  if (grid.tile_rows * grid.tile_cols > FP8_FUSED_TILE) return false;
  return grid.tile_rows == 1 ||
         (grid.tile_cols >= FUSED_TILE_COLS && grid.tile_rows * grid.cols <= FUSED_BAND);
}

/* The kernel's share of a quantize. With a scale, it writes none. */
static fp8d_status emit_kernel(fp8_expansion *to, const fp8d_op *op, fp8d_list scale) {
  fp8d_op kernel = *op;
  kernel.options |= FP8D_ACCUMULATE;
  kernel.scale = scale;
  kernel.transposed_scale_inv = (fp8d_list){0};
  if (scale.count) kernel.scale_inv = kernel.scale_out = (fp8d_list){0};
  return fp8_emit(to, &kernel);
}

fp8d_status fp8_emit_given_scales(fp8_expansion *to, const fp8d_op *quantize) {
  if (!quantize->scale_inv.count && !quantize->scale_out.count) return FP8D_OK;
  fp8d_op invert = fp8_child_op(quantize, FP8D_OP_COMPUTE_SCALE, (fp8d_list){0});
  invert.options = FP8D_FROM_SCALE;
  FP8_TRY(fp8_tiles_of(to, quantize, FP8_SCALE, &invert.x));
  FP8_TRY(fp8_tiles_of(to, quantize, FP8_SCALE_INV, &invert.scale_inv));
  FP8_TRY(fp8_tiles_of(to, quantize, FP8_SCALE_OUT, &invert.scale_out));
  return fp8_emit(to, &invert);
}

fp8d_status fp8_emit_two_passes(fp8_expansion *to, const fp8d_op *quantize, fp8d_list amax) {
  const bool finds_amax = amax.count == 0;
  const bool may_stay_unfilled = quantize->skip.count;
  fp8d_list scale;
  fp8d_list scale_inv;
  if (finds_amax) FP8_TRY(fp8_new_tiles(to, quantize, true, &amax));
  FP8_TRY(fp8_tiles_of(to, quantize, FP8_SCALE_INV, &scale_inv));
  FP8_TRY(quantize->scale_out.count ? fp8_tiles_of(to, quantize, FP8_SCALE_OUT, &scale)
                                    : fp8_new_tiles(to, quantize, may_stay_unfilled, &scale));
  const fp8_two_pass passes = fp8_two_pass_of(quantize, amax, scale, scale_inv);
  if (finds_amax) FP8_TRY(fp8_emit(to, &passes.find_amax));
  FP8_TRY(fp8_emit(to, &passes.compute_scale));
  return emit_kernel(to, &passes.cast, scale);
}

fp8d_status fp8_emit_transposed_scales(fp8_expansion *to, const fp8d_op *quantize) {
  if (!quantize->transposed_scale_inv.count) return FP8D_OK;
  const bool one_scale = fp8_tile_is_tensor(quantize->tile);
  fp8d_op move =
      fp8_child_op(quantize, one_scale ? FP8D_OP_COPY : FP8D_OP_TRANSPOSE, (fp8d_list){0});
  FP8_TRY(fp8_tiles_of(to, quantize, FP8_SCALE_INV, &move.x));
  if (one_scale)
    FP8_TRY(fp8_tiles_of(to, quantize, FP8_TRANSPOSED_SCALE_INV, &move.out));
  else
    move.transposed = quantize->transposed_scale_inv;
  return fp8_emit(to, &move);
}

static fp8d_status expand_swizzled(const fp8d_op *op, fp8_expansion *to) {
  fp8d_op plain = *op;
  fp8d_op move = fp8_child_op(op, FP8D_OP_SWIZZLE, (fp8d_list){0});
  FP8_TRY(fp8_use_scratch_scales(to, &plain, &move));
  FP8_TRY(fp8_expand_quantize(&plain, to));
  return fp8_emit(to, &move);
}

fp8d_status fp8_expand_quantize(const fp8d_op *op, fp8_expansion *to) {
  if (op->x.count == 0) return FP8D_OK;
  if (op->options & FP8D_SWIZZLE) return expand_swizzled(op, to);
  fp8d_op settled;
  if (op->options & FP8_FROM_SLOTS) {
    settled = *op;
    FP8_TRY(fp8_emit_slot_scales(to, &settled));
    op = &settled;
  } else if (op->global_amax.count || op->global_scale_inv.count) {
    settled = *op;
    FP8_TRY(fp8_emit_global_scales(to, &settled));
    op = &settled;
  }
  if (!(op->options & FP8D_ACCUMULATE)) FP8_TRY(fp8_emit_zero(to, op, op->stats));
  if (op->scale.count) {
    FP8_TRY(fp8_emit_given_scales(to, op));
    FP8_TRY(emit_kernel(to, op, op->scale));
  } else if (fp8_is_fp4(op->out.tensors->dtype)) {
    FP8_TRY(emit_kernel(to, op, op->scale)); /* its tiles are small */
  } else {
    fp8d_op part;
    FP8_TRY(fp8_select(to, op, is_fused, true, &part));
    FP8_TRY(emit_kernel(to, &part, op->scale));
    if (part.x.count < op->x.count) {
      FP8_TRY(fp8_select(to, op, is_fused, false, &part));
      FP8_TRY(fp8_emit_two_passes(to, &part, (fp8d_list){0}));
    }
  }
  return fp8_emit_transposed_scales(to, op);
}

fp8d_status fp8_expand_convert(const fp8d_op *op, fp8_expansion *to) {
  /* It fills scratch, so it takes no skip. */
  fp8d_op widen =
      FP8D_OP(FP8D_OP_DEQUANTIZE, .x = op->x, .scale_inv = op->unscale, .tile = op->x_tile);
  fp8d_tensor *floats = fp8_new_list(to, op->x.count, &widen.out);
  if (!floats) return fp8_fail_memory(to->error);
  for (size_t i = 0; i < op->x.count; i++) {
    floats[i] = op->x.tensors[i];
    floats[i].dtype = FP8D_F32;
    FP8_TRY(fp8_plan_scratch(to->plan, &floats[i], to->error));
  }
  FP8_TRY(fp8_emit(to, &widen));

  fp8d_op quantize = *op;
  quantize.kind = FP8D_OP_QUANTIZE;
  quantize.x = widen.out;
  quantize.unscale = (fp8d_list){0};
  return fp8_expand_quantize(&quantize, to);
}
