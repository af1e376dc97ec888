#include "conformance/bench/rows.h"

#include "core/tensor.h"

#define FORMAT FP8D_E4M3FN

enum { LIST_TENSORS = 10000, LIST_ELEMENTS = 1024 };

static fp8d_list list_of(bench_workspace *space, fp8d_tensor tensor) {
  const fp8d_tensor *kept = fp8_arena_copy(&space->arena, &tensor, 1, sizeof tensor);
  space->failed |= !kept;
  return (fp8d_list){kept, 1};
}

static fp8d_list matrix(bench_workspace *space, fp8d_dtype dtype, void *data) {
  return list_of(space, (fp8d_tensor){dtype, 2, .data = data, .shape = {space->rows, space->cols}});
}

static fp8d_list transposed(bench_workspace *space) {
  return list_of(space, (fp8d_tensor){FORMAT, 2, .data = space->transposed,
                                      .shape = {space->cols, space->rows}});
}

/* Each `slot` has 64 bytes of its own. */
static fp8d_list scalars(bench_workspace *space, int slot, fp8d_dtype dtype, int64_t count) {
  return list_of(space, fp8_vector(dtype, count, space->scalars + slot * 64));
}

static struct bench_array array(fp8d_dtype dtype, char *data) {
  return (struct bench_array){data, (int)fp8_dtype_bytes(dtype)};
}

/* Adds a pass that reads the input. */
static bench_pass *add_pass(const bench_row *row, const bench_workspace *space,
                            bench_trial *trial) {
  bench_pass *pass = &trial->passes[trial->pass_count++];
  *pass = (bench_pass){.read = array(row->dtype, space->input), .count = space->rows * space->cols};
  return pass;
}

/* The variant is a scaling, or "given" for a scale that the caller knows. */
static void quantize(const bench_row *row, bench_workspace *space, bench_trial *trial) {
  fp8d_op *op = &trial->timed;
  *op = FP8D_OP(FP8D_OP_QUANTIZE, .x = matrix(space, row->dtype, space->input),
                .out = matrix(space, FORMAT, space->codes));
  fp8d_tensor scales = {.data = space->scales};
  if (fp8d_scaling_from_name(row->variant, &op->tile, &scales.dtype, NULL) == FP8D_OK) {
    fp8_scale_shape(&(fp8d_tensor){.rank = 2, .shape = {space->rows, space->cols}}, op->tile,
                    &scales);
    op->scale_inv = list_of(space, scales);
    if (op->tile.rows == FP8D_ALL) add_pass(row, space, trial); /* no cache holds such a tile */
  } else {
    op->scale = scalars(space, 0, FP8D_F32, 1);
    op->amax = scalars(space, 1, FP8D_F32, 1);
  }
  add_pass(row, space, trial)->written[0] = array(FORMAT, space->codes);
}

/* The variant is a scaling. The floor moves pairs of elements, since those have whole bytes. */
static void to_fp4(const bench_row *row, bench_workspace *space, bench_trial *trial) {
  quantize(row, space, trial);
  fp8d_op *op = &trial->timed;
  op->out = matrix(space, FP8D_E2M1, space->codes);
  trial->pass_count = 0;
  if (strcmp(row->variant, "mx") != 0) {
    op->global_scale_inv = scalars(space, 0, FP8D_F32, 1);
    add_pass(row, space, trial);
  }
  bench_pass *pass = add_pass(row, space, trial);
  pass->written[0] = array(FP8D_U8, space->codes);
  pass->read.size *= 2;
  pass->count /= 2;
}

static void to_fp4_by_search(const bench_row *row, bench_workspace *space, bench_trial *trial) {
  to_fp4(row, space, trial);
  trial->timed.options = FP8D_SEARCH;
}

static void to_fp4_swizzled(const bench_row *row, bench_workspace *space, bench_trial *trial) {
  to_fp4(row, space, trial);
  fp8d_op *op = &trial->timed;
  fp8d_tensor scales = {.data = space->transposed};
  fp8d_scaling_from_name(row->variant, &op->tile, &scales.dtype, NULL);
  fp8d_swizzled_shape(op->x.tensors, op->tile, &scales, NULL);
  op->scale_inv = list_of(space, scales);
  op->options = FP8D_SWIZZLE;
}

static void from_fp4(const bench_row *row, bench_workspace *space, bench_trial *trial) {
  to_fp4(row, space, trial);
  const fp8d_op *cast = &trial->prepare;
  trial->prepare = trial->timed;
  trial->timed = FP8D_OP(
      FP8D_OP_DEQUANTIZE, .x = cast->out, .out = matrix(space, row->dtype, space->output),
      .scale_inv = cast->scale_inv, .global_scale_inv = cast->global_scale_inv, .tile = cast->tile);
  trial->pass_count = 0;
  bench_pass *pass = add_pass(row, space, trial);
  pass->read = array(FP8D_U8, space->codes);
  pass->written[0] = array(row->dtype, space->output);
  pass->written[0].size *= 2;
  pass->count /= 2;
}

static void quantize_with_stats(const bench_row *row, bench_workspace *space, bench_trial *trial) {
  quantize(row, space, trial);
  trial->timed.stats = scalars(space, 2, FP8D_F64, sizeof(fp8d_stats) / sizeof(double));
}

static void cast_transpose(const bench_row *row, bench_workspace *space, bench_trial *trial) {
  quantize(row, space, trial);
  trial->timed.transposed = transposed(space);
  trial->passes[trial->pass_count - 1].written[1] = array(FORMAT, space->transposed);
}

static void dequantize(const bench_row *row, bench_workspace *space, bench_trial *trial) {
  quantize(row, space, trial);
  trial->prepare = trial->timed;
  trial->timed = FP8D_OP(FP8D_OP_DEQUANTIZE, .x = trial->prepare.out,
                         .out = matrix(space, row->dtype, space->output),
                         .scale_inv = trial->prepare.scale_inv, .tile = trial->prepare.tile);
  trial->pass_count = 0;
  bench_pass *pass = add_pass(row, space, trial);
  pass->read = array(FORMAT, space->codes);
  pass->written[0] = array(row->dtype, space->output);
}

static void amax(const bench_row *row, bench_workspace *space, bench_trial *trial) {
  trial->timed = FP8D_OP(FP8D_OP_AMAX, .x = matrix(space, row->dtype, space->input),
                         .amax = scalars(space, 0, FP8D_F32, 1));
  add_pass(row, space, trial);
}

static void l2norm(const bench_row *row, bench_workspace *space, bench_trial *trial) {
  trial->timed = FP8D_OP(FP8D_OP_L2NORM, .x = matrix(space, row->dtype, space->input),
                         .total = scalars(space, 0, FP8D_F32, 1));
  add_pass(row, space, trial);
}

static void scale(const bench_row *row, bench_workspace *space, bench_trial *trial) {
  trial->timed = FP8D_OP(FP8D_OP_SCALE, .x = matrix(space, row->dtype, space->input),
                         .out = matrix(space, row->dtype, space->output), .factor = 0.7F,
                         .flag = scalars(space, 0, FP8D_I32, 1));
  add_pass(row, space, trial)->written[0] = array(row->dtype, space->output);
}

/* By -1, so that the input stays as usable as it was. */
static void scale_in_place(const bench_row *row, bench_workspace *space, bench_trial *trial) {
  const fp8d_list x = matrix(space, row->dtype, space->input);
  trial->timed = FP8D_OP(FP8D_OP_SCALE, .x = x, .out = x, .factor = -1);
  bench_pass *pass = add_pass(row, space, trial);
  pass->updated[0] = pass->read;
  pass->read.size = 0;
}

/* The row's dtype is the gradient's, and its variant that of the weights' copy. Weights and
 * moments share the output, so there are a quarter as many. */
static void adam(const bench_row *row, bench_workspace *space, bench_trial *trial) {
  bench_pass *pass = add_pass(row, space, trial);
  const int64_t count = pass->count = pass->count / 4 / BENCH_FLOOR_STEP * BENCH_FLOOR_STEP;
  fp8d_list state[3];
  for (int i = 0; i < 3; i++) {
    pass->updated[i] = array(FP8D_F32, space->output + i * count * 4);
    state[i] = list_of(space, fp8_vector(FP8D_F32, count, pass->updated[i].data));
  }
  memset(space->output, 0, 3 * count * 4);
  memset(space->scalars + 64, 0, 64);
  fp8d_op *op = &trial->timed;
  *op = FP8D_OP(FP8D_OP_ADAM, .x = state[0], .m = state[1], .v = state[2],
                .grad = list_of(space, fp8_vector(row->dtype, count, space->input)),
                .step = scalars(space, 1, FP8D_I64, 1), .lr = 1e-3F, .beta1 = 0.9, .beta2 = 0.999,
                .adam_epsilon = 1e-8F, .weight_decay = 0.01F);
  if (!row->variant) return;
  const fp8d_dtype copy = fp8d_dtype_from_name(row->variant);
  op->out = list_of(space, fp8_vector(copy, count, space->codes));
  if (fp8_is_fp8(copy)) op->scale = scalars(space, 0, FP8D_F32, 1);
  pass->written[0] = array(copy, space->codes);
}

static fp8d_list cut_up(bench_workspace *space, fp8d_list whole, int64_t count) {
  fp8d_tensor *parts = fp8_arena_alloc(&space->arena, count, sizeof *parts);
  space->failed |= !parts;
  for (int64_t i = 0; i < count && !space->failed; i++) {
    const fp8d_dtype dtype = whole.tensors->dtype;
    const char *data = whole.tensors->data;
    parts[i] = fp8_vector(dtype, LIST_ELEMENTS, data + i * LIST_ELEMENTS * fp8_dtype_bytes(dtype));
  }
  return (fp8d_list){parts, count};
}

/* The variant is an operation. It runs on many small tensors, and on one that holds them all. */
static void small_tensors(const bench_row *row, bench_workspace *space, bench_trial *trial) {
  const int64_t rows = space->rows;
  const int64_t cols = space->cols;
  const int64_t count = fp8_min(LIST_TENSORS, rows * cols / LIST_ELEMENTS);
  space->rows = 1;
  space->cols = count * LIST_ELEMENTS;
  if (strcmp(row->variant, "quantize") == 0) {
    quantize(&(bench_row){.dtype = row->dtype, .variant = "tensor"}, space, trial);
  } else {
    (strcmp(row->variant, "scale") == 0 ? scale : l2norm)(row, space, trial);
  }
  space->rows = rows;
  space->cols = cols;
  trial->base = trial->timed;
  fp8d_op *op = &trial->timed;
  op->x = cut_up(space, op->x, count);
  if (op->out.count) op->out = cut_up(space, op->out, count);
  if (op->scale_inv.count)
    op->scale_inv = list_of(space, fp8_vector(FP8D_F32, count, space->scales));
}

static void kept_small_tensors(const bench_row *row, bench_workspace *space, bench_trial *trial) {
  small_tensors(row, space, trial);
  trial->is_kept = true;
}

/* clang-format off */
#define SCALINGS(name, build, dtype)                                                               \
  {name, build, dtype, "tensor"}, {name, build, dtype, "row"}, {name, build, dtype, "column"},     \
  {name, build, dtype, "group"}, {name, build, dtype, "block"}, {name, build, dtype, "mx"}

#define FOR_ANY_FLOAT(dtype)                                                                       \
  {"quantize", quantize, dtype, "given"},                                                          \
  SCALINGS("quantize", quantize, dtype),                                                           \
  {"quantize+stats", quantize_with_stats, dtype, "row"},                                           \
  {"cast+transpose", cast_transpose, dtype, "given"},                                              \
  {"amax", amax, dtype},                                                                           \
  {"l2norm", l2norm, dtype},                                                                       \
  {"scale", scale, dtype},                                                                         \
  {"scale", scale_in_place, dtype, "in-place"}

#define GRADIENTS(dtype, scaling)                                                                  \
  {"quantize", quantize, dtype, scaling, "gradients", BENCH_GRADIENTS}

/* Of GPT-2, gpt-oss and Llama 3's feed-forward layers. */
#define WIDTHS(scaling)                                                                            \
  {"quantize", quantize, FP8D_BF16, scaling, "768-wide", .cols = 768},                             \
  {"quantize", quantize, FP8D_BF16, scaling, "2880-wide", .cols = 2880},                           \
  {"quantize", quantize, FP8D_BF16, scaling, "14336-wide", .cols = 14336}

/* Inputs that fit a second-level cache, and a last-level one. */
#define CACHED(name, build, scaling)                                                               \
  {name, build, FP8D_BF16, scaling, "256KiB", .cols = 1024, .elements = 1 << 17},                  \
  {name, build, FP8D_BF16, scaling, "4MiB", .cols = 2048, .elements = 1 << 21}

const bench_row bench_rows[] = {
    FOR_ANY_FLOAT(FP8D_BF16),
    SCALINGS("dequantize", dequantize, FP8D_BF16),
    {"cast+transpose", cast_transpose, FP8D_BF16, "block"},
    {"quantize+stats", quantize_with_stats, FP8D_BF16, "tensor"},
    {"quantize+stats", quantize_with_stats, FP8D_BF16, "block"},
    {"quantize+stats", quantize_with_stats, FP8D_BF16, "mx"},
    WIDTHS("row"),
    WIDTHS("block"),
    CACHED("quantize", quantize, "row"),
    CACHED("quantize", quantize, "block"),
    CACHED("dequantize", dequantize, "row"),
    {"fp4", to_fp4, FP8D_BF16, "mx"},
    {"fp4", to_fp4, FP8D_BF16, "nv"},
    {"fp4", to_fp4, FP8D_BF16, "nv2d"},
    {"fp4+search", to_fp4_by_search, FP8D_BF16, "mx"},
    {"fp4+search", to_fp4_by_search, FP8D_BF16, "nv"},
    {"fp4+swizzle", to_fp4_swizzled, FP8D_BF16, "nv"},
    {"from-fp4", from_fp4, FP8D_BF16, "mx"},
    {"from-fp4", from_fp4, FP8D_BF16, "nv"},
    {"adam", adam, FP8D_BF16, "bf16"},
    {"adam", adam, FP8D_BF16, "e4m3fn"},
    {"list", small_tensors, FP8D_BF16, "quantize"},
    {"list", small_tensors, FP8D_BF16, "l2norm"},
    {"plan", kept_small_tensors, FP8D_BF16, "quantize"},
    {"plan", kept_small_tensors, FP8D_BF16, "l2norm"},
    GRADIENTS(FP8D_BF16, "tensor"),
    GRADIENTS(FP8D_BF16, "row"),
    GRADIENTS(FP8D_BF16, "block"),
    GRADIENTS(FP8D_BF16, "mx"),
    FOR_ANY_FLOAT(FP8D_F16),
    {"dequantize", dequantize, FP8D_F16, "row"},
    GRADIENTS(FP8D_F16, "row"),
    FOR_ANY_FLOAT(FP8D_F32),
    {"dequantize", dequantize, FP8D_F32, "row"},
    {"adam", adam, FP8D_F32},
    {"list", small_tensors, FP8D_F32, "l2norm"},
    {"list", small_tensors, FP8D_F32, "scale"},
    {"plan", kept_small_tensors, FP8D_F32, "quantize"},
    {"plan", kept_small_tensors, FP8D_F32, "l2norm"},
    {NULL}};
/* clang-format on */
