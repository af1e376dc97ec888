#include "tests/gpu/check/speed_cases.h"

#include <math.h>

#define LARGE(name, kind, scaling, traffic, ...)                                                   \
  { name, SPEED_DEVICE, FP8D_OP_##kind, scaling, traffic, __VA_ARGS__ }

/* The one-pass scalings at a shape of real models, which suits the kernels less than 8,192 columns.
 */
#define SHAPED(shape, ...)                                                                         \
  LARGE("quantize row " shape, QUANTIZE, "row", 3, __VA_ARGS__),                                   \
      LARGE("quantize group " shape, QUANTIZE, "group", 3, __VA_ARGS__),                           \
      LARGE("quantize block " shape, QUANTIZE, "block", 3, __VA_ARGS__),                           \
      LARGE("quantize mx " shape, QUANTIZE, "mx", 3, __VA_ARGS__)

const speed_case speed_cases[] = {
    LARGE("quantize given scale", QUANTIZE, "tensor", 3, 0.88, 1, .given_scale = true),
    LARGE("quantize tensor", QUANTIZE, "tensor", 5, 0.88, 1),
    LARGE("quantize row", QUANTIZE, "row", 3, 0.88, 1),
    LARGE("quantize column", QUANTIZE, "column", 5, 0.88, 1),
    LARGE("quantize group", QUANTIZE, "group", 3, 0.88, 1),
    LARGE("quantize block", QUANTIZE, "block", 3, 0.88, 1),
    LARGE("quantize mx", QUANTIZE, "mx", 3, 0.88, 1),
    LARGE("cast and transpose", QUANTIZE, "tensor", 4, 0.88, 1, .given_scale = true,
          .transposed = true),
    LARGE("quantize row fnuz", QUANTIZE, "row", 3, .fnuz = true),
    LARGE("dequantize row", DEQUANTIZE, "row", 3, 0.88, 1),
    LARGE("dequantize row fnuz", DEQUANTIZE, "row", 3, .fnuz = true),
    LARGE("transpose", TRANSPOSE, "tensor", 2, 0.88, 1),
    LARGE("amax", AMAX, "tensor", 2, 0.88, 1),
    LARGE("l2norm", L2NORM, "tensor", 2, 0.88, 1),
    LARGE("mean", MEAN, "tensor", 2, 0.88, 1),
    LARGE("scale", SCALE, "tensor", 4, 0.88, 1),
    LARGE("adam", ADAM, "tensor", 28, 0.88, 1),
    {"list quantize", SPEED_LIST, FP8D_OP_QUANTIZE, "tensor", 5, 0.75, 10},
    {"list l2norm", SPEED_LIST, FP8D_OP_L2NORM, "tensor", 2, 0.75, 1},
    {"host quantize row", SPEED_HOST, FP8D_OP_QUANTIZE, "row", 3, 0.85},
    SHAPED("Nx3072", 0.88, 1, .cols = 3072),
    SHAPED("Nx5120", 0.88, 1, .cols = 5120),
    SHAPED("Nx11008", 0.88, 1, .cols = 11008),
    SHAPED("4096x4096", .rows = 4096, .cols = 4096),
};
const size_t speed_case_count = sizeof speed_cases / sizeof *speed_cases;

/* Hands out tensors one after another. */
typedef struct builder {
  const speed_case *test;
  const speed_memory *memory;
  fp8_arena *arena;
  bool failed;
} builder;

/* A tensor for each of `shapes`, of its scales if there is a `tile`, packed from `data` on. */
static fp8d_list list_like(builder *to, fp8d_list shapes, const fp8d_tile *tile, fp8d_dtype dtype,
                           char *data) {
  fp8d_tensor *tensors = fp8_arena_copy(to->arena, shapes.tensors, shapes.count, sizeof *tensors);
  to->failed |= !tensors;
  if (!tensors) return (fp8d_list){0};
  const bool on_host = data == to->memory->host[0] || data == to->memory->host[1];
  for (size_t i = 0; i < shapes.count; i++) {
    if (tile) fp8_scale_shape(&shapes.tensors[i], *tile, &tensors[i]);
    tensors[i].dtype = dtype;
    tensors[i].place = on_host ? FP8D_HOST : FP8D_DEVICE;
    tensors[i].data = data;
    data += fp8_ceil_div(fp8_tensor_bytes(&tensors[i]), 512) * 512;
  }
  return (fp8d_list){tensors, shapes.count};
}

static fp8d_list scalar(builder *to, fp8d_dtype dtype, size_t offset) {
  const fp8d_tensor one = {.rank = 0};
  return list_like(to, (fp8d_list){&one, 1}, NULL, dtype, to->memory->scalars + offset);
}

/* A list's sizes run evenly on a log scale, from 4K to 1M elements at full size. */
static fp8d_list shapes_of(builder *to, fp8d_dtype dtype) {
  const speed_memory *memory = to->memory;
  const size_t count = to->test->group == SPEED_LIST ? memory->list_length : 1;
  fp8d_tensor *shapes = fp8_arena_alloc(to->arena, count, sizeof *shapes);
  to->failed |= !shapes;
  if (!shapes) return (fp8d_list){0};
  const int64_t bytes = to->test->group == SPEED_HOST ? memory->host_bytes : memory->bytes;
  /* The output of a dequantize is the larger side. */
  const int64_t size = to->test->kind == FP8D_OP_DEQUANTIZE ? 2 : fp8_dtype_bytes(dtype);
  const int64_t cols = to->test->cols ? to->test->cols : memory->cols;
  int64_t rows = bytes / size / cols;
  if (rows > 128) rows -= rows % 128; /* whole blocks, as PyTorch's formula needs */
  if (to->test->rows) rows = fp8_min(rows, to->test->rows);
  shapes[0] = (fp8d_tensor){.rank = 2, .shape = {rows, cols}};
  for (size_t i = 0; count > 1 && i < count; i++) {
    const double share = pow(256, (double)(i * 377 % count) / (double)(count - 1) - 1);
    shapes[i] = (fp8d_tensor){.rank = 1, .shape = {(int64_t)(share * (double)bytes / 1024)}};
  }
  return (fp8d_list){shapes, count};
}

static fp8d_list transposed_like(builder *to, fp8d_list x) {
  fp8d_tensor shape = x.count ? x.tensors[0] : (fp8d_tensor){0};
  fp8_tensor_transpose_shape(&shape);
  return list_like(to, (fp8d_list){&shape, 1}, NULL, FP8D_E4M3FN, to->memory->device[4]);
}

static void add_adam_state(builder *to, fp8d_op *op) {
  char *const *device = to->memory->device;
  op->grad = op->x;
  op->x = list_like(to, op->grad, NULL, FP8D_F32, device[2]);
  op->m = list_like(to, op->grad, NULL, FP8D_F32, device[3]);
  op->v = list_like(to, op->grad, NULL, FP8D_F32, device[4]);
  op->step = scalar(to, FP8D_I64, 16);
  op->lr = op->weight_decay = 1e-3F;
  op->adam_epsilon = 1e-8F;
  op->beta1 = 0.9;
  op->beta2 = 0.999;
}

int64_t speed_build(const speed_case *test, const speed_memory *memory, fp8_arena *arena,
                    fp8d_op *op) {
  builder to = {test, memory, arena};
  char *const *device = memory->device;
  const bool on_host = test->group == SPEED_HOST;
  const bool from_codes = test->kind == FP8D_OP_DEQUANTIZE || test->kind == FP8D_OP_TRANSPOSE;
  const fp8d_dtype format = test->fnuz ? FP8D_E4M3FNUZ : FP8D_E4M3FN;
  const fp8d_dtype floats = test->kind == FP8D_OP_ADAM ? FP8D_F32 : FP8D_BF16;
  const fp8d_dtype input = from_codes ? format : floats;
  fp8d_dtype scale_dtype;
  *op = FP8D_OP(test->kind);
  fp8d_scaling_from_name(test->scaling, &op->tile, &scale_dtype, NULL);
  const fp8d_list shapes = shapes_of(&to, input);
  op->x = list_like(&to, shapes, NULL, input, on_host ? memory->host[0] : device[from_codes]);

  switch (test->kind) {
  case FP8D_OP_QUANTIZE:
    op->out = list_like(&to, shapes, NULL, format, on_host ? memory->host[1] : device[2]);
    if (test->given_scale)
      op->scale = scalar(&to, FP8D_F32, 0);
    else
      op->scale_inv = list_like(&to, shapes, &op->tile, scale_dtype, device[3]);
    if (test->transposed) op->transposed = transposed_like(&to, shapes);
    break;
  case FP8D_OP_DEQUANTIZE:
    op->out = list_like(&to, shapes, NULL, FP8D_BF16, device[2]);
    op->scale_inv = list_like(&to, shapes, &op->tile, scale_dtype, device[0]);
    break;
  case FP8D_OP_SCALE:
    op->out = list_like(&to, shapes, NULL, FP8D_BF16, device[2]);
    op->factor = 0.5F;
    break;
  case FP8D_OP_TRANSPOSE: op->transposed = transposed_like(&to, shapes); break;
  case FP8D_OP_AMAX: op->amax = scalar(&to, FP8D_F32, 8); break;
  case FP8D_OP_ADAM: add_adam_state(&to, op); break;
  default: op->total = scalar(&to, FP8D_F32, 8);
  }
  int64_t elements = 0;
  for (size_t i = 0; i < op->x.count; i++) elements += fp8_tensor_elements(&op->x.tensors[i]);
  return to.failed ? 0 : elements;
}
