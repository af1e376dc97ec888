/* Typed constructors for tensors and the common operations. This is a part of fp8d.h.
 *
 * Each takes all that its operation needs, so a missing argument does not compile. The rest is
 * optional: set it in the result, and add options with |=. In C, a tile is
 * (fp8d_tile)FP8D_TILE_ROW. An operation points at its tensors, so they must last until it has been
 * run, submitted or planned.
 *
 *   static fp8d_status clip_norm(fp8d_client *client, fp8d_list grads, float max_norm,
 *                                float *norm, int32_t *overflow, fp8d_error *error) {
 *     const fp8d_tensor total = fp8d_tensor_scalar(FP8D_F32, norm);
 *     const fp8d_tensor flag = fp8d_tensor_scalar(FP8D_I32, overflow);
 *     fp8d_op ops[] = {fp8d_op_l2norm(grads, &total), fp8d_op_clip(grads, &total, max_norm)};
 *     ops[0].flag = ops[1].skip = fp8d_list_of(&flag, 1);
 *     return fp8d_run(client, ops, 2, NULL, error);
 *   }
 *
 * Unlike FP8D_OP and designated initializers, these are also standard C++17. */
#ifndef FP8D_H
#error "include fp8d.h, which includes this file"
#endif

/* Host tensors of rank 0, 1 and 2. For device memory, set `place` in the result. */
static inline fp8d_tensor fp8d_tensor_scalar(fp8d_dtype dtype, void *data) {
  fp8d_tensor tensor;
  __builtin_memset(&tensor, 0, sizeof tensor);
  tensor.dtype = dtype;
  tensor.data = data;
  return tensor;
}

static inline fp8d_tensor fp8d_tensor_vector(fp8d_dtype dtype, void *data, int64_t length) {
  fp8d_tensor tensor = fp8d_tensor_scalar(dtype, data);
  tensor.rank = 1;
  tensor.shape[0] = length;
  return tensor;
}

static inline fp8d_tensor fp8d_tensor_matrix(fp8d_dtype dtype, void *data, int64_t rows,
                                             int64_t cols) {
  fp8d_tensor tensor = fp8d_tensor_vector(dtype, data, rows);
  tensor.rank = 2;
  tensor.shape[1] = cols;
  return tensor;
}

static inline fp8d_list fp8d_list_of(const fp8d_tensor *tensors, size_t count) {
  const fp8d_list list = {tensors, count};
  return list;
}

/* An operation of any kind, with nothing set but x. */
static inline fp8d_op fp8d_op_of(fp8d_op_kind kind, fp8d_list x) {
  fp8d_op op;
  __builtin_memset(&op, 0, sizeof op);
  op.size = sizeof op;
  op.kind = kind;
  op.x = x;
  return op;
}

/* With scales that it derives from each tile's amax. */
static inline fp8d_op fp8d_op_quantize(fp8d_list x, fp8d_list out, fp8d_list scale_inv,
                                       fp8d_tile tile) {
  fp8d_op op = fp8d_op_of(FP8D_OP_QUANTIZE, x);
  op.out = out;
  op.scale_inv = scale_inv;
  op.tile = tile;
  return op;
}

/* With the caller's multipliers. */
static inline fp8d_op fp8d_op_quantize_with_scale(fp8d_list x, fp8d_list out, fp8d_list scale,
                                                  fp8d_tile tile) {
  fp8d_op op = fp8d_op_of(FP8D_OP_QUANTIZE, x);
  op.out = out;
  op.scale = scale;
  op.tile = tile;
  return op;
}

static inline fp8d_op fp8d_op_dequantize(fp8d_list x, fp8d_list out, fp8d_list scale_inv,
                                         fp8d_tile tile) {
  fp8d_op op = fp8d_op_quantize(x, out, scale_inv, tile);
  op.kind = FP8D_OP_DEQUANTIZE;
  return op;
}

/* `unscale` and `x_tile` are the scale_inv and the tile that x was quantized with. */
static inline fp8d_op fp8d_op_convert(fp8d_list x, fp8d_list unscale, fp8d_tile x_tile,
                                      fp8d_list out, fp8d_list scale_inv, fp8d_tile tile) {
  fp8d_op op = fp8d_op_quantize(x, out, scale_inv, tile);
  op.kind = FP8D_OP_CONVERT;
  op.unscale = unscale;
  op.x_tile = x_tile;
  return op;
}

static inline fp8d_op fp8d_op_amax(fp8d_list x, fp8d_list amax, fp8d_tile tile) {
  fp8d_op op = fp8d_op_of(FP8D_OP_AMAX, x);
  op.amax = amax;
  op.tile = tile;
  return op;
}

static inline fp8d_op fp8d_op_transpose(fp8d_list x, fp8d_list transposed) {
  fp8d_op op = fp8d_op_of(FP8D_OP_TRANSPOSE, x);
  op.transposed = transposed;
  return op;
}

static inline fp8d_op fp8d_op_copy(fp8d_list x, fp8d_list out) {
  fp8d_op op = fp8d_op_of(FP8D_OP_COPY, x);
  op.out = out;
  return op;
}

static inline fp8d_op fp8d_op_l2norm(fp8d_list x, const fp8d_tensor *total) {
  fp8d_op op = fp8d_op_of(FP8D_OP_L2NORM, x);
  op.total = fp8d_list_of(total, 1);
  return op;
}

static inline fp8d_op fp8d_op_mean(fp8d_list x, const fp8d_tensor *total) {
  fp8d_op op = fp8d_op_of(FP8D_OP_MEAN, x);
  op.total = fp8d_list_of(total, 1);
  return op;
}

/* Without ==, so that programs built with -Wfloat-equal get no warning from this file. */
#define FP8D_IS_ZERO(value) ((value) >= 0 && (value) <= 0)

static inline fp8d_op fp8d_op_scale(fp8d_list x, fp8d_list out, float factor) {
  fp8d_op op = fp8d_op_of(FP8D_OP_SCALE, x);
  op.out = out;
  op.factor = factor;
  if (FP8D_IS_ZERO(factor)) op.options = FP8D_ALLOW_ZERO;
  return op;
}

static inline fp8d_op fp8d_op_clip(fp8d_list x, const fp8d_tensor *total, float max_norm) {
  fp8d_op op = fp8d_op_of(FP8D_OP_CLIP, x);
  op.total = fp8d_list_of(total, 1);
  op.max_norm = max_norm;
  if (FP8D_IS_ZERO(max_norm)) op.options = FP8D_ALLOW_ZERO;
  return op;
}

/* If beta2 or adam_epsilon really is 0, add FP8D_ALLOW_ZERO, which also allows a max_norm of 0. */
static inline fp8d_op fp8d_op_adam(fp8d_list x, fp8d_list grad, fp8d_list m, fp8d_list v,
                                   fp8d_list step, float lr, double beta1, double beta2,
                                   float adam_epsilon) {
  fp8d_op op = fp8d_op_of(FP8D_OP_ADAM, x);
  op.grad = grad;
  op.m = m;
  op.v = v;
  op.step = step;
  op.lr = lr;
  op.beta1 = beta1;
  op.beta2 = beta2;
  op.adam_epsilon = adam_epsilon;
  return op;
}

#undef FP8D_IS_ZERO
