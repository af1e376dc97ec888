/* A delayed-scaling slot that has no history yet casts by the tensor's own amax.
 *
 * Whether it has one is known only when the batch runs, and perhaps only on the GPU. So the steps
 * that find the amax are always planned, with a skip for each tensor: the slot's scale, or 0 if it
 * has none. Once all slots have a history, these steps read no tensor. */
#include "core/expand.h"

/* The same memory as a list of skips. Every scale has some bit set. */
static fp8d_status as_skips(fp8_expansion *to, fp8d_list scales, fp8d_list *skips) {
  fp8d_tensor *tensors = fp8_new_list(to, scales.count, skips);
  if (!tensors) return fp8_fail_memory(to->error);
  for (size_t i = 0; i < scales.count; i++) {
    tensors[i] = scales.tensors[i];
    tensors[i].dtype = FP8D_I32;
  }
  return FP8D_OK;
}

/* The operation that writes each slot's scale, or 0, to new scratch memory. */
static fp8d_status look_at_slots(fp8_expansion *to, const fp8d_op *cast, fp8d_op *look) {
  *look = FP8D_OP(FP8D_OP_COMPUTE_SCALE, .options = FP8_FROM_SLOTS);
  FP8_TRY(fp8_tiles_of(to, cast, FP8_SCALE, &look->x));
  FP8_TRY(fp8_tiles_of(to, cast, FP8_MAXIMA, &look->maxima));
  return fp8_new_tiles(to, cast, false, &look->scale_out);
}

/* Sets the `scales` of the tensors that `skips` lets through from their own amaxes. */
static fp8d_status emit_own_scales(fp8_expansion *to, const fp8d_op *cast, fp8d_list skips,
                                   fp8d_list scales) {
  fp8d_op amax = FP8D_OP(FP8D_OP_AMAX, .skip = skips, .options = FP8D_ACCUMULATE | FP8D_FINITE);
  fp8d_tensor *x = fp8_new_list(to, cast->x.count, &amax.x);
  if (!x) return fp8_fail_memory(to->error);
  for (size_t i = 0; i < cast->x.count; i++) {
    x[i] = cast->x.tensors[i];
    /* The shards of a tensor must agree on a scale. An amax of 0 leaves them the slot's 1. */
    if (!fp8_holds_whole_tiles(&x[i], cast->tile)) x[i].count = 0;
  }
  FP8_TRY(fp8_new_tiles(to, cast, true, &amax.amax));
  FP8_TRY(fp8_emit(to, &amax));
  return fp8_emit(to, &FP8D_OP(FP8D_OP_COMPUTE_SCALE, .x = amax.amax, .scale_out = scales,
                               .skip = skips, .format = cast->out.tensors[0].dtype));
}

void fp8_forget_slots(fp8d_op *op) {
  op->options &= ~FP8_FROM_SLOTS;
  op->maxima = (fp8d_list){0};
}

fp8d_status fp8_emit_slot_scales(fp8_expansion *to, fp8d_op *cast) {
  fp8d_op look;
  fp8d_list skips;
  FP8_TRY(look_at_slots(to, cast, &look));
  FP8_TRY(fp8_emit(to, &look));
  FP8_TRY(as_skips(to, look.scale_out, &skips));
  FP8_TRY(emit_own_scales(to, cast, skips, look.scale_out));
  cast->scale = look.scale_out;
  fp8_forget_slots(cast);
  return FP8D_OK;
}

fp8d_status fp8_emit_first_scales(fp8_expansion *to, fp8d_op *cast) {
  fp8d_op look;
  FP8_TRY(look_at_slots(to, cast, &look));
  if (cast->skip.count) {
    /* If the whole operation is skipped, the slots' scales stay there and skip the rest too. */
    FP8_TRY(fp8_emit(to, &FP8D_OP(FP8D_OP_COPY, .x = look.x, .out = look.scale_out)));
    look.skip = cast->skip;
  }
  FP8_TRY(fp8_emit(to, &look));
  FP8_TRY(as_skips(to, look.scale_out, &cast->skip));
  FP8_TRY(fp8_new_tiles(to, cast, false, &cast->scale));
  FP8_TRY(emit_own_scales(to, cast, cast->skip, cast->scale));
  fp8_forget_slots(cast);
  return FP8D_OK;
}
