#include "tests/gpu/workload.h"

#include <stdlib.h>

#include "core/plan.h"

enum { MAX_BYTES = 16 << 20, LIST_LENGTH = 5, UNWRITTEN = 0xA5 };
typedef enum content { RANDOM, ZEROS, OUTPUT } content;

static void fill(workload *work, fp8d_tensor *tensor, content kind) {
  const size_t bytes = (size_t)fp8_tensor_bytes(tensor);
  tensor->data = work->initial + work->bytes;
  work->bytes += (bytes + 31) / 16 * 16;
  ck_assert_uint_le(work->bytes, MAX_BYTES);
  memset(tensor->data, kind == OUTPUT ? UNWRITTEN : 0, bytes);
  uint64_t seed = work->bytes;
  for (size_t i = 0; kind == RANDOM && i < bytes / sizeof(float); i++)
    ((float *)tensor->data)[i] = (float)(int32_t)test_random(&seed) * 0x1p-28F;
}

static fp8d_list list_of(workload *work, size_t count, fp8d_tensor like, content kind) {
  fp8d_tensor *tensors = fp8_arena_alloc(&work->arena, count, sizeof like);
  ck_assert_ptr_nonnull(tensors);
  for (size_t i = 0; i < count; i++) {
    tensors[i] = like;
    fill(work, &tensors[i], kind);
  }
  return (fp8d_list){tensors, count};
}

static fp8d_list numbers(workload *work, fp8d_dtype dtype, int64_t count, content kind) {
  return list_of(work, 1, fp8_vector(dtype, count, NULL), kind);
}

static fp8d_list input(workload *work, size_t count, int64_t matrices, int64_t rows, int64_t cols) {
  const fp8d_tensor x = {.dtype = FP8D_F32, .rank = 3, .shape = {matrices, rows, cols}};
  return list_of(work, count, x, RANDOM);
}

static fp8d_list output_like(workload *work, fp8d_list x, fp8d_dtype dtype) {
  fp8d_tensor like = x.tensors[0];
  like.dtype = dtype;
  return list_of(work, x.count, like, OUTPUT);
}

static fp8d_op *add(workload *work, fp8d_op op) {
  work->ops[work->count] = op;
  return &work->ops[work->count++];
}

static fp8d_op *add_quantize(workload *work, fp8d_list x, fp8d_tile tile, bool transposed) {
  fp8d_op *op = add(work, FP8D_OP(FP8D_OP_QUANTIZE, .x = x, .tile = tile));
  op->out = output_like(work, x, FP8D_E4M3FN);
  op->flag = numbers(work, FP8D_I32, 1, ZEROS);
  op->amax = numbers(work, FP8D_F32, 1, ZEROS);
  fp8d_tensor like = {.dtype = FP8D_F32};
  fp8_scale_shape(&x.tensors[0], tile, &like);
  op->scale_inv = list_of(work, x.count, like, OUTPUT);
  like = op->out.tensors[0];
  like.is_shard = false;
  like.first = like.count = 0;
  fp8_tensor_transpose_shape(&like);
  if (transposed) op->transposed = list_of(work, x.count, like, OUTPUT);
  return op;
}

static void add_norm(workload *work, fp8d_list x) {
  fp8d_op *op = add(work, FP8D_OP(FP8D_OP_L2NORM, .x = x));
  op->each = numbers(work, FP8D_F32, (int64_t)x.count, OUTPUT);
  op->sum = numbers(work, FP8D_F64, 1, OUTPUT);
}

static void build_list(workload *work) {
  const fp8d_list x = input(work, LIST_LENGTH, 1, 3, 37);
  add_norm(work, x);
  ((float *)x.tensors[1].data)[7] = 3e38F;
  add(work, FP8D_OP(FP8D_OP_SCALE, .x = x, .out = x, .factor = 2));
  const fp8d_list overflow = add_quantize(work, x, (fp8d_tile)FP8D_TILE_TENSOR, false)->flag;
  add_quantize(work, x, (fp8d_tile)FP8D_TILE_ROW, true)->skip = overflow;
}

static void build_shard(workload *work) {
  const fp8d_tensor x = {
      .dtype = FP8D_F32, .rank = 3, .shape = {5, 9, 21}, .is_shard = 1, .first = 30, .count = 800};
  fp8d_op *op = add_quantize(work, list_of(work, 1, x, RANDOM), (fp8d_tile)FP8D_TILE_TENSOR, true);
  op->scale = numbers(work, FP8D_F32, 1, ZEROS);
  *(float *)op->scale.tensors->data = 40;
}

static void build_sliced(workload *work) {
  const fp8d_list x = input(work, 1, 3, 400, 1100);
  add_quantize(work, x, (fp8d_tile)FP8D_TILE_ROW, true)->stats =
      numbers(work, FP8D_F64, FP8_STATS_FIELDS, OUTPUT);
  const fp8d_op *by_column = add_quantize(work, x, (fp8d_tile)FP8D_TILE_COLUMN, false);
  const fp8d_list back = output_like(work, x, FP8D_BF16);
  add(work, FP8D_OP(FP8D_OP_DEQUANTIZE, .x = by_column->out, .scale_inv = by_column->scale_inv,
                    .tile = by_column->tile, .out = back));
  add_norm(work, back);
}

placed_workload workload_place(workload *work, workload_home home, fp8_backend *backend) {
  placed_workload placed = {.work = work, .backend = backend, .home = home};
  const bool on_device = home == HOME_DEVICE || home == HOME_ODD_DEVICE;
  ck_assert(backend || home != HOME_PINNED);
  void *allocation = NULL;
  if (on_device)
    ASSERT_OK(cuda_alloc(-1, work->bytes + 1, &allocation, &test_error));
  else
    ck_assert_int_eq(posix_memalign(&allocation, 4096, work->bytes), 0);
  placed.allocation = allocation;
  placed.block = placed.allocation + (home == HOME_ODD_DEVICE);
  if (on_device)
    ASSERT_OK(cuda_upload(placed.block, work->initial, work->bytes, &test_error));
  else
    memcpy(placed.block, work->initial, work->bytes);
  if (home == HOME_PINNED) backend->methods->pin(backend, placed.block, work->bytes);

  placed.ops = fp8_ops_copy(work->ops, work->count, &work->arena);
  ck_assert_ptr_nonnull(placed.ops);
  for (size_t i = 0; i < work->count; i++) {
    for (fp8_role role = 0; role < FP8_ROLE_COUNT; role++) {
      const fp8d_list *list = fp8_op_list(&placed.ops[i], role);
      for (size_t k = 0; k < list->count; k++) {
        fp8d_tensor *tensor = (fp8d_tensor *)&list->tensors[k];
        tensor->data = placed.block + ((char *)tensor->data - work->initial);
        tensor->place = on_device ? FP8D_DEVICE : FP8D_HOST;
      }
    }
  }
  return placed;
}

/* Frees the copy, and returns its content to free(). */
static char *take_block(placed_workload *placed) {
  if (placed->home == HOME_PINNED) placed->backend->methods->unpin(placed->backend, placed->block);
  if (placed->home == HOME_HOST || placed->home == HOME_PINNED) return placed->allocation;
  char *block = malloc(placed->work->bytes);
  ASSERT_OK(cuda_download(block, placed->block, placed->work->bytes, &test_error));
  cuda_free(placed->allocation);
  return block;
}

bool workload_collect(placed_workload *placed) {
  char *block = take_block(placed);
  const bool right = memcmp(block, placed->work->expected, placed->work->bytes) == 0;
  free(block);
  return right;
}

static fp8d_status launch_steps(fp8_backend *backend, const fp8_plan *plan, fp8d_error *error) {
  for (const fp8d_op *step = plan->steps; step < plan->steps + plan->count; step++) {
    fp8_task *tasks = fp8_arena_alloc(plan->arena, step->x.count, sizeof *tasks);
    size_t count = 0;
    for (size_t i = 0; i < step->x.count; i++) count += fp8_task_of(step, i, &tasks[count]);
    FP8_TRY(backend->methods->launch(backend, 0, tasks, count, error));
  }
  return FP8D_OK;
}

fp8d_status workload_launch(const placed_workload *placed, fp8d_error *error) {
  fp8_arena arena = {0};
  fp8_plan plan = {.arena = &arena};
  for (size_t i = 0; i < placed->work->count; i++)
    ASSERT_OK(fp8_plan_add(&plan, &placed->ops[i], &test_error));
  const fp8d_status launched = launch_steps(placed->backend, &plan, error);
  const fp8d_status finished =
      placed->backend->methods->finish(placed->backend, 0, launched ? NULL : error);
  fp8_arena_free(&arena);
  return launched ? launched : finished;
}

workload *workload_new(workload_kind kind, fp8_backend *backend) {
  workload *work = calloc(1, sizeof *work);
  ck_assert_ptr_nonnull(work);
  work->initial = calloc(1, MAX_BYTES);
  ck_assert_ptr_nonnull(work->initial);
  switch (kind) {
  case WORKLOAD_LIST: build_list(work); break;
  case WORKLOAD_SHARD: build_shard(work); break;
  case WORKLOAD_SUM: add_norm(work, input(work, 1, 1, 1, 2 * FP8_GRAIN + 5)); break;
  case WORKLOAD_SLICED: build_sliced(work); break;
  default: add_quantize(work, input(work, 1, 1, 130, 4200), (fp8d_tile)FP8D_TILE_BLOCK, true);
  }
  placed_workload placed = workload_place(work, HOME_DEVICE, backend);
  ASSERT_OK(workload_launch(&placed, &test_error));
  work->expected = take_block(&placed);
  ck_assert(memcmp(work->expected, work->initial, work->bytes) != 0);
  return work;
}

void workload_free(workload *work) {
  fp8_arena_free(&work->arena);
  free(work->initial);
  free(work->expected);
  free(work);
}

void workload_assert_right(workload *work, workload_home home, fp8_backend *backend) {
  placed_workload placed = workload_place(work, home, backend);
  ASSERT_OK(workload_launch(&placed, &test_error));
  ck_assert_msg(workload_collect(&placed), "home %d differs from aligned device memory", home);
}

void workload_assert_served(workload *work, workload_home home, fp8d_client *client) {
  placed_workload placed = workload_place(work, home, NULL);
  ASSERT_OK(fp8d_run(client, placed.ops, work->count, NULL, &test_error));
  ck_assert_msg(workload_collect(&placed), "home %d differs through the client", home);
}
