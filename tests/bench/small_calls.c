/* The calls that bench_optimizer.py makes through the binding, made from C. */
#include <stdbool.h>

#include "fp8d.h"

FP8D_API bool fp8_repeat_small_call(fp8d_op_kind kind, void *const buffers[3], int64_t length,
                                    int64_t times);

/* `buffers` are `length` floats, as many codes, and one scale. The client stays open. */
bool fp8_repeat_small_call(fp8d_op_kind kind, void *const buffers[3], int64_t length,
                           int64_t times) {
  static fp8d_client *client;
  if (!client && fp8d_connect("embedded", NULL, &client, NULL) != FP8D_OK) return false;
  for (int64_t i = 0; i < times; i++) {
    float norm;
    const fp8d_tensor x = {FP8D_F32, 1, .data = buffers[0], .shape = {length}};
    const fp8d_tensor codes = {FP8D_E4M3FN, 1, .data = buffers[1], .shape = {length}};
    const fp8d_tensor scale = {FP8D_F32, .data = buffers[2]}, total = {FP8D_F32, .data = &norm};
    fp8d_op op = FP8D_OP(kind, .x = {&x, 1});
    if (kind == FP8D_OP_L2NORM) {
      op.total = (fp8d_list){&total, 1};
    } else {
      op.x.tensors = kind == FP8D_OP_QUANTIZE ? &x : &codes;
      op.out = (fp8d_list){kind == FP8D_OP_QUANTIZE ? &codes : &x, 1};
      op.scale_inv = (fp8d_list){&scale, 1};
    }
    if (fp8d_run(client, &op, 1, NULL, NULL) != FP8D_OK) return false;
  }
  return true;
}
