/* Scales in the order of cuBLAS. */
#include <stdlib.h>

#include "conformance/reference/operands.h"
#include "core/error.h"

/* `plain` holds the scales of `tiling`, row by row. */
static void move(const ref_tiling *tiling, int64_t repeat, char *plain, ref_view swizzled,
                 bool to_swizzled) {
  const int64_t rows = tiling->down * repeat, blocks_across = (tiling->across + 3) / 4;
  const int64_t matrix_bytes = (rows + 127) / 128 * blocks_across * 512;
  if (to_swizzled && swizzled.end) memset(swizzled.data, 0, (size_t)swizzled.end);
  for (int64_t tile = 0; tile < tiling->tiles; tile++) {
    const int64_t col = tile % tiling->across, band = tile / tiling->across;
    for (int64_t copy = 0; copy < (to_swizzled ? repeat : 1); copy++) {
      const int64_t row = band % tiling->down * repeat + copy;
      char *place = swizzled.data + band / tiling->down * matrix_bytes +
                    (row / 128 * blocks_across + col / 4) * 512 + row % 32 * 16 +
                    row % 128 / 32 * 4 + col % 4;
      *(to_swizzled ? place : &plain[tile]) = to_swizzled ? plain[tile] : *place;
    }
  }
}

void ref_swizzle(const fp8d_op *op, size_t i) {
  const ref_tiling tiling = ref_tiling_of(&op->x.tensors[i], (fp8d_tile){1, 1});
  move(&tiling, op->repeat ? op->repeat : 1, op->x.tensors[i].data, ref_view_of(op->swizzled, i),
       op->kind == FP8D_OP_SWIZZLE);
}

static fp8d_status run_with(ref_runner *run, const fp8d_op *op, fp8d_tensor *scales,
                            const ref_sum_judge *judge, fp8d_error *error) {
  const bool reads = op->kind == FP8D_OP_DEQUANTIZE;
  for (size_t i = 0; i < op->x.count; i++) {
    const ref_tiling tiling = ref_tiling_of(&op->x.tensors[i], op->tile);
    scales[i] = (fp8d_tensor){op->scale_inv.tensors[i].dtype, 1, .shape = {tiling.tiles},
                              .data = calloc((size_t)tiling.tiles + 1, 1)};
    if (!scales[i].data) return fp8_fail_memory(error);
    if (reads) move(&tiling, op->tile.rows, scales[i].data, ref_view_of(op->scale_inv, i), false);
  }
  fp8d_op plain = *op;
  plain.options &= ~(uint32_t)FP8D_SWIZZLE;
  plain.scale_inv.tensors = scales;
  FP8_TRY(run(&plain, judge, error));
  for (size_t i = 0; !reads && i < op->x.count; i++) {
    const ref_tiling tiling = ref_tiling_of(&op->x.tensors[i], op->tile);
    move(&tiling, op->tile.rows, scales[i].data, ref_view_of(op->scale_inv, i), true);
  }
  return FP8D_OK;
}

fp8d_status ref_run_swizzled(ref_runner *run, const fp8d_op *op, const ref_sum_judge *judge,
                             fp8d_error *error) {
  fp8d_tensor *scales = calloc(op->x.count + 1, sizeof *scales);
  if (!scales) return fp8_fail_memory(error);
  const fp8d_status status = run_with(run, op, scales, judge, error);
  for (size_t i = 0; i < op->x.count; i++) free(scales[i].data);
  free(scales);
  return status;
}
