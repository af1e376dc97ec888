#include "tests/gpu/check/speed_cases.h"

#include <math.h>

#define ONE(name, kind, scaling, traffic, ...)                                                     \
  { name, SPEED_DEVICE, FP8D_OP_##kind, scaling, traffic, __VA_ARGS__ }

/* What follows the shape's name is the targets and the shape. */
#define EACH_SCALING(shape, ...)                                                                   \
  ONE("quantize given scale " shape, QUANTIZE, "tensor", 3, __VA_ARGS__, .given_scale = true),     \
      ONE("quantize tensor " shape, QUANTIZE, "tensor", 5, __VA_ARGS__),                           \
      ONE("quantize row " shape, QUANTIZE, "row", 3, __VA_ARGS__),                                 \
      ONE("quantize column " shape, QUANTIZE, "column", 5, __VA_ARGS__),                           \
      ONE("quantize group " shape, QUANTIZE, "group", 3, __VA_ARGS__),                             \
      ONE("quantize block " shape, QUANTIZE, "block", 3, __VA_ARGS__),                             \
      ONE("quantize mx " shape, QUANTIZE, "mx", 3, __VA_ARGS__)

#define EACH_OPERATION(shape, ...)                                                                 \
  EACH_SCALING(shape, __VA_ARGS__),                                                                \
      ONE("cast and transpose " shape, QUANTIZE, "tensor", 4, __VA_ARGS__, .given_scale = true,    \
          .transposed = true),                                                                     \
      ONE("dequantize row " shape, DEQUANTIZE, "row", 3, __VA_ARGS__),                             \
      ONE("transpose " shape, TRANSPOSE, "tensor", 2, __VA_ARGS__),                                \
      ONE("amax " shape, AMAX, "tensor", 2, __VA_ARGS__),                                          \
      ONE("l2norm " shape, L2NORM, "tensor", 2, __VA_ARGS__),                                      \
      ONE("mean " shape, MEAN, "tensor", 2, __VA_ARGS__),                                          \
      ONE("scale " shape, SCALE, "tensor", 4, __VA_ARGS__),                                        \
      ONE("adam " shape, ADAM, "tensor", 28, __VA_ARGS__)

#define AT_WIDTH(width) EACH_OPERATION("Nx" #width, 0.92, 1, .cols = (width))

const speed_case speed_cases[] = {
    AT_WIDTH(3072),
    AT_WIDTH(5120),
    AT_WIDTH(7168),
    AT_WIDTH(11008),
    AT_WIDTH(14336),
    EACH_SCALING("4096x4096", 0.80, .rows = 4096, .cols = 4096),
    ONE("quantize row fnuz Nx7168", QUANTIZE, "row", 3, .fnuz = true, .cols = 7168),
    ONE("dequantize row fnuz Nx7168", DEQUANTIZE, "row", 3, .fnuz = true, .cols = 7168),
    ONE("quantize mxfp4 Nx7168", QUANTIZE, "mx", 2.5, 0.80, .fp4 = true, .cols = 7168),
    ONE("quantize nvfp4 Nx7168", QUANTIZE, "nv", 4.5, 0.80, .fp4 = true, .cols = 7168),
    ONE("quantize nvfp4 search Nx7168", QUANTIZE, "nv", 4.5, .fp4 = true, .search = true,
        .cols = 7168),
    {"list quantize", SPEED_LIST, FP8D_OP_QUANTIZE, "tensor", 5, 0.85, 10},
    {"list l2norm", SPEED_LIST, FP8D_OP_L2NORM, "tensor", 2, 0.85, 1},
    {"host quantize row", SPEED_HOST, FP8D_OP_QUANTIZE, "row", 3, 0.85, .cols = 7168},
};

const speed_case speed_small_call = ONE("small call", QUANTIZE, "row", 3, .rows = 4, .cols = 1024);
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

static fp8d_tensor matrix_shape(const speed_case *test, const speed_memory *memory,
                                fp8d_dtype dtype) {
  const int64_t bytes = test->group == SPEED_HOST ? memory->host_bytes : memory->bytes;
  /* The output of a dequantize is the larger side. */
  const int64_t size = test->kind == FP8D_OP_DEQUANTIZE ? 2 : fp8_dtype_bytes(dtype);
  int64_t rows = bytes / size / test->cols;
  if (rows > 128) rows -= rows % 128; /* whole blocks, as PyTorch's formula needs */
  if (test->rows) rows = fp8_min(rows, test->rows);
  return (fp8d_tensor){.rank = 2, .shape = {rows, test->cols}};
}

/* A list's sizes run evenly on a log scale, from 4K to 1M elements at full size. */
static fp8d_tensor shape_in_list(const speed_memory *memory, size_t index) {
  const size_t count = memory->list_length;
  const double share = pow(256, (double)(index * 377 % count) / (double)(count - 1) - 1);
  return (fp8d_tensor){.rank = 1, .shape = {(int64_t)(share * (double)memory->bytes / 1024)}};
}

static fp8d_list shapes_of(builder *to, fp8d_dtype dtype) {
  const bool is_list = to->test->group == SPEED_LIST;
  const size_t count = is_list ? to->memory->list_length : 1;
  fp8d_tensor *shapes = fp8_arena_alloc(to->arena, count, sizeof *shapes);
  to->failed |= !shapes;
  if (!shapes) return (fp8d_list){0};
  for (size_t i = 0; i < count; i++)
    shapes[i] = is_list ? shape_in_list(to->memory, i) : matrix_shape(to->test, to->memory, dtype);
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
  const fp8d_dtype format = test->fp4 ? FP8D_E2M1 : test->fnuz ? FP8D_E4M3FNUZ : FP8D_E4M3FN;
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
    if (scale_dtype == FP8D_E4M3FN) op->global_scale_inv = scalar(&to, FP8D_F32, 8);
    if (test->search) op->options |= FP8D_SEARCH;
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
