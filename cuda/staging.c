#include "cuda/staging.h"

#include <stdlib.h>

#include "core/slicer.h"
#include "cuda/driver.h"
#include "cuda/launch.h"

enum {
  ALIGNMENT = 32,         /* a memory sector */
  MAX_RECTANGLES = 5,     /* part of a row, rows, matrices, rows, part of a row */
  APART_BYTES = 64 << 10, /* from here on, a copy of its own costs less than packing */
  APART_ROW_BYTES = 64    /* the copy engine is slow on narrower rows */
};

static size_t padded(size_t bytes) { return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }
static size_t bytes_of(const cuda_transfer *transfer) { return transfer->width * transfer->height; }
static bool has_role(uint32_t roles, fp8_role role) { return roles >> role & 1; }

/* Makes room for one more item. */
static fp8d_status grow(void *items, size_t count, size_t *capacity, size_t size,
                        fp8d_error *error) {
  if (count < *capacity) return FP8D_OK;
  void *larger = reallocarray(*(void **)items, count * 2 + 64, size);
  if (!larger) return fp8_fail_memory(error);
  *(void **)items = larger;
  *capacity = count * 2 + 64;
  return FP8D_OK;
}

static fp8d_status push_task(cuda_task_array *array, const fp8_task *task, fp8d_error *error) {
  FP8_TRY(grow(&array->items, array->count, &array->capacity, sizeof *task, error));
  array->items[array->count++] = *task;
  return FP8D_OK;
}

void cuda_staging_init(cuda_staging *staging, cuda_pool *pool, size_t buffer_bytes) {
  *staging = (cuda_staging){.pool = pool, .buffer_bytes = buffer_bytes};
  cuda_staging_clear(staging);
}

void cuda_staging_clear(cuda_staging *staging) {
  memset(staging->known, 0, sizeof staging->known);
  for (size_t i = 0; i < staging->transfer_count; i++) {
    const cuda_transfer *transfer = &staging->transfers[i];
    if (transfer->zone == CUDA_ZONE_POOL)
      cuda_pool_return(staging->pool, transfer->staged, bytes_of(transfer));
  }
  staging->tasks.count = staging->transposes.count = staging->transfer_count = staging->rectangles =
      0;
  memset(staging->zone_bytes, 0, sizeof staging->zone_bytes);
  for (int role = 0; role < FP8_ROLE_COUNT; role++) staging->latest[role] = CUDA_NO_TRANSFER;
  staging->carried_in = staging->carried_out = CUDA_NO_TRANSFER;
  staging->full = false;
}

void cuda_staging_destroy(cuda_staging *staging) {
  cuda_staging_clear(staging);
  free(staging->tasks.items);
  free(staging->transposes.items);
  free(staging->transfers);
}

uint32_t cuda_staged_roles(const fp8_task *task) {
  const bool bytewise = task->op->kind == FP8D_OP_COPY || task->op->kind == FP8D_OP_ZERO;
  uint32_t roles = 0;
  for (fp8_role role = 0; role < FP8_ROLE_COUNT; role++) {
    if (!task->data[role]) continue;
    const bool any_address = bytewise && role != FP8_SKIP;
    const uintptr_t low_bits = any_address ? 0 : (uintptr_t)fp8_dtype_bytes(task->dtype[role]) - 1;
    if (!has_role(task->on_device, role) || ((uintptr_t)task->data[role] & low_bits))
      roles |= 1U << role;
  }
  return roles;
}

/* A run of elements that is a stack of rectangles, each within one matrix. */
typedef struct rectangle {
  int64_t matrices, rows, cols;
} rectangle;

static int64_t elements_of(rectangle shape) { return shape.matrices * shape.rows * shape.cols; }

static rectangle rectangle_at(const fp8_grid *grid, int64_t position, int64_t end) {
  const int64_t left = end - position;
  const int64_t col = position % grid->cols;
  const int64_t row = position / grid->cols % grid->rows;
  const int64_t matrix = grid->rows * grid->cols;
  if (col || left < grid->cols) return (rectangle){1, 1, fp8_min(left, grid->cols - col)};
  if (row || left < matrix)
    return (rectangle){1, fp8_min(left / grid->cols, grid->rows - row), grid->cols};
  return (rectangle){left / matrix, grid->rows, grid->cols};
}

/* The most buffer space that a task takes. */
static int64_t staged_bytes(const fp8_task *task) {
  const uint32_t roles = cuda_staged_roles(task);
  const fp8_op_info *info = fp8_op_info_of(task->op->kind);
  size_t bytes = 0;
  for (size_t i = 0; i < info->operand_count; i++) {
    const fp8_operand *operand = &info->operands[i];
    if (!has_role(roles, operand->role)) continue;
    if (operand->form == FP8_FORM_TRANSPOSED)
      bytes += (size_t)(task->range.count * fp8_dtype_bytes(task->dtype[operand->role])) +
               MAX_RECTANGLES * ALIGNMENT;
    else
      bytes += padded((size_t)fp8_task_extent(task, operand));
  }
  return (int64_t)bytes;
}

static size_t room_of(const cuda_staging *staging) {
  size_t room = staging->buffer_bytes;
  for (int zone = 0; zone < CUDA_ZONE_COUNT; zone++) room -= staging->zone_bytes[zone];
  return room;
}

static bool worth_a_copy_of_its_own(const cuda_transfer *transfer) {
  if (bytes_of(transfer) < APART_BYTES || transfer->width < APART_ROW_BYTES) return false;
  const cuda_memory_range range = cuda_driver_range_of(transfer->home);
  const size_t span = (transfer->height - 1) * transfer->pitch + transfer->width;
  return range.kind == CUDA_MEMORY_PINNED && cuda_range_holds(&range, transfer->home, span);
}

static cuda_zone zone_of(const cuda_transfer *transfer, bool oversized) {
  /* What is raised starts at zero and is merged on the host, so tasks and staging buffers may share
   * it. */
  if (transfer->access == FP8_RAISE && !transfer->home_on_device) return CUDA_ZONE_IN_OUT;
  if (oversized && bytes_of(transfer) >= APART_BYTES) return CUDA_ZONE_POOL;
  if (transfer->home_on_device || worth_a_copy_of_its_own(transfer)) return CUDA_ZONE_APART;
  if (!(transfer->access & FP8_WRITE)) return CUDA_ZONE_IN;
  return transfer->access & FP8_READ ? CUDA_ZONE_IN_OUT : CUDA_ZONE_OUT;
}

static fp8d_status push_transfer(cuda_staging *staging, cuda_transfer transfer, bool oversized,
                                 fp8d_error *error) {
  FP8_TRY(grow(&staging->transfers, staging->transfer_count, &staging->transfer_capacity,
               sizeof transfer, error));
  transfer.zone = zone_of(&transfer, oversized);
  if (transfer.zone == CUDA_ZONE_POOL) {
    void *block = NULL;
    FP8_TRY(cuda_pool_borrow(staging->pool, bytes_of(&transfer), &block, error));
    transfer.staged = block;
  } else {
    if (padded(bytes_of(&transfer)) > room_of(staging))
      return fp8_fail(error, FP8D_INTERNAL, "an operand does not fit the GPU's staging buffer");
    transfer.offset = staging->zone_bytes[transfer.zone];
    staging->zone_bytes[transfer.zone] += padded(bytes_of(&transfer));
  }
  staging->transfers[staging->transfer_count++] = transfer;
  return FP8D_OK;
}

/* A slice's part of a transposed tensor is a few columns of many rows: one transfer for each
 * rectangle of the slice. */
static fp8d_status push_rectangles(cuda_staging *staging, const fp8_task *slice,
                                   cuda_transfer transfer, bool oversized, fp8d_error *error) {
  const fp8_grid *grid = &slice->grid;
  const int64_t size = fp8_dtype_bytes(transfer.dtype);
  const int64_t end = slice->range.first + slice->range.count;
  char *tensor = transfer.home;
  transfer.access = slice->data[FP8_SKIP] ? FP8_UPDATE : FP8_WRITE;
  for (int64_t at = slice->range.first; at < end; staging->rectangles++) {
    const rectangle shape = rectangle_at(grid, at, end);
    const int64_t within = at % (grid->rows * grid->cols);
    transfer.home =
        tensor + (at - within + within % grid->cols * grid->rows + within / grid->cols) * size;
    const bool adjacent = shape.rows == grid->rows;
    transfer.width = (size_t)((adjacent ? elements_of(shape) : shape.rows) * size);
    transfer.height = adjacent ? 1 : (size_t)shape.cols;
    transfer.pitch = (size_t)(grid->rows * size);
    FP8_TRY(push_transfer(staging, transfer, oversized, error));
    at += elements_of(shape);
  }
  return FP8D_OK;
}

/* Whether neighbours in a list can use one copy, as of a flag or a common scale. */
static bool can_share(const cuda_staging *staging, size_t index, const cuda_transfer *transfer) {
  if (index == CUDA_NO_TRANSFER) return false;
  const cuda_transfer *other = &staging->transfers[index];
  return other->home == transfer->home && other->width == transfer->width &&
         other->access == transfer->access &&
         (transfer->access == FP8_READ || transfer->access == FP8_RAISE);
}

/* Until the staging buffer is sealed, a staged role holds the number of its first transfer. */
static void bind_later(fp8_task *task, fp8_role role, size_t transfer) {
  const uintptr_t number = transfer + 1;
  memcpy((void *)&task->data[role], &number, sizeof number);
  task->on_device &= ~(1U << role);
}

static uint8_t access_of(cuda_staging *staging, const fp8d_op *op, const fp8_operand *operand) {
  if (staging->known[operand->role].op != op) {
    staging->known[operand->role].op = op;
    staging->known[operand->role].access = fp8_operand_access(op, operand);
  }
  return staging->known[operand->role].access;
}

static fp8d_status push_slice(cuda_staging *staging, const fp8_task *slice, bool oversized,
                              fp8d_error *error) {
  const uint32_t roles = cuda_staged_roles(slice);
  const fp8_op_info *info = fp8_op_info_of(slice->op->kind);
  fp8_task bound = *slice;
  for (size_t i = 0; i < info->operand_count; i++) {
    const fp8_operand *operand = &info->operands[i];
    const fp8_role role = operand->role;
    if (!has_role(roles, role)) continue;
    cuda_transfer transfer = {.home = slice->data[role],
                              .width = (size_t)fp8_task_extent(slice, operand),
                              .height = 1,
                              .access = access_of(staging, slice->op, operand),
                              .dtype = slice->dtype[role],
                              .home_on_device = has_role(slice->on_device, role)};
    size_t index = staging->transfer_count;
    if (operand->form == FP8_FORM_TRANSPOSED)
      FP8_TRY(push_rectangles(staging, slice, transfer, oversized, error));
    else if (can_share(staging, staging->latest[role], &transfer))
      index = staging->latest[role];
    else
      FP8_TRY(push_transfer(staging, transfer, oversized, error));
    staging->latest[role] = index;
    bind_later(&bound, role, index);

    /* Two copies of it in one staging buffer would overwrite each other on the way back. */
    if (transfer.access == FP8_RAISE && transfer.home_on_device) staging->full = true;
  }
  return push_task(&staging->tasks, &bound, error);
}

fp8d_status cuda_staging_add(cuda_staging *staging, fp8_task *rest, bool is_begun, bool *done,
                             fp8d_error *error) {
  *done = false;
  if (staging->full || staging->rectangles + MAX_RECTANGLES > KERNEL_LAUNCH_TASKS) return FP8D_OK;
  fp8_task slice = *rest;
  const bool fits = fp8_task_slice(&slice, staged_bytes, (int64_t)room_of(staging));
  if (!fits && staging->tasks.count) return FP8D_OK;
  FP8_TRY(push_slice(staging, &slice, !fits, error));
  *done = !fp8_task_pass(rest, &slice);

  const fp8_role sums = fp8_task_sums(&slice);
  if (sums == FP8_ROLE_COUNT || has_role(slice.on_device, sums)) return FP8D_OK;
  if (is_begun) staging->carried_in = staging->latest[sums];
  if (!*done) staging->carried_out = staging->latest[sums];
  return FP8D_OK;
}

static cuda_transfer *transfer_of(const cuda_staging *staging, const fp8_task *task,
                                  fp8_role role) {
  return &staging->transfers[(uintptr_t)task->data[role] - 1];
}

/* A kernel addresses a transposed output as a whole tensor, which need not fit the device. So each
 * rectangle is transposed afterwards as a small tensor of its own. */
static fp8d_status split_transpose(cuda_staging *staging, const fp8_task *task, fp8d_error *error) {
  static const fp8d_op transpose = {.size = sizeof transpose, .kind = FP8D_OP_TRANSPOSE};
  const cuda_transfer *transfer = transfer_of(staging, task, FP8_TRANSPOSED);
  const char *source = task->data[task->op->kind == FP8D_OP_TRANSPOSE ? FP8_X : FP8_OUT];
  const int64_t end = task->range.first + task->range.count;
  fp8_task part = {.op = &transpose};
  part.dtype[FP8_X] = part.dtype[FP8_TRANSPOSED] = transfer->dtype;
  part.dtype[FP8_SKIP] = task->dtype[FP8_SKIP];
  part.data[FP8_SKIP] = task->data[FP8_SKIP];
  for (int64_t at = task->range.first; at < end; at += part.range.count, transfer++) {
    const rectangle shape = rectangle_at(&task->grid, at, end);
    part.range.count = elements_of(shape);
    part.grid = (fp8_grid){shape.rows, shape.cols, shape.rows, shape.cols, 0, 1};
    part.data[FP8_X] = (char *)source + (at - task->range.first) * fp8_dtype_bytes(transfer->dtype);
    part.data[FP8_TRANSPOSED] = transfer->staged;
    FP8_TRY(push_task(&staging->transposes, &part, error));
  }
  return FP8D_OK;
}

fp8d_status cuda_staging_seal(cuda_staging *staging, char *device_buffer, fp8d_error *error) {
  size_t starts[CUDA_ZONE_COUNT] = {0};
  for (int zone = 1; zone < CUDA_ZONE_COUNT; zone++)
    starts[zone] = starts[zone - 1] + staging->zone_bytes[zone - 1];
  for (size_t i = 0; i < staging->transfer_count; i++) {
    cuda_transfer *transfer = &staging->transfers[i];
    if (transfer->zone == CUDA_ZONE_POOL) continue;
    transfer->offset += starts[transfer->zone];
    transfer->staged = device_buffer + transfer->offset;
  }
  size_t kept = 0;
  for (size_t i = 0; i < staging->tasks.count; i++) {
    fp8_task *task = &staging->tasks.items[i];
    for (fp8_role role = 0; role < FP8_ROLE_COUNT; role++)
      if (task->data[role] && !has_role(task->on_device, role) && role != FP8_TRANSPOSED)
        task->data[role] = transfer_of(staging, task, role)->staged;
    if (task->data[FP8_TRANSPOSED] && !has_role(task->on_device, FP8_TRANSPOSED)) {
      FP8_TRY(split_transpose(staging, task, error));
      task->data[FP8_TRANSPOSED] = NULL;
      if (task->op->kind == FP8D_OP_TRANSPOSE) continue;
    }
    staging->tasks.items[kept++] = *task;
  }
  staging->tasks.count = kept;
  return FP8D_OK;
}

static void copy_rows(char *to, size_t to_pitch, const char *from, size_t from_pitch,
                      const cuda_transfer *transfer) {
  for (size_t row = 0; row < transfer->height; row++)
    memcpy(to + row * to_pitch, from + row * from_pitch, transfer->width);
}

void cuda_staging_gather(const cuda_staging *staging, char *pinned) {
  for (size_t i = 0; i < staging->transfer_count; i++) {
    const cuda_transfer *transfer = &staging->transfers[i];
    if (transfer->zone > CUDA_ZONE_IN_OUT) continue;
    char *packed = pinned + transfer->offset;
    if (transfer->access == FP8_RAISE)
      memset(packed, 0, transfer->width);
    else
      copy_rows(packed, transfer->width, transfer->home, transfer->pitch, transfer);
  }
}

/* Flags and magnitudes both order as 32-bit integers. */
static void merge_raised(const cuda_transfer *transfer, const char *packed) {
  for (size_t at = 0; at < transfer->width; at += sizeof(int32_t)) {
    int32_t held;
    int32_t raised;
    memcpy(&held, transfer->home + at, sizeof held);
    memcpy(&raised, packed + at, sizeof raised);
    if (raised && raised > held) memcpy(transfer->home + at, &raised, sizeof raised);
  }
}

void cuda_staging_scatter(const cuda_staging *staging, const char *pinned) {
  for (size_t i = 0; i < staging->transfer_count; i++) {
    const cuda_transfer *transfer = &staging->transfers[i];
    if (transfer->zone != CUDA_ZONE_IN_OUT && transfer->zone != CUDA_ZONE_OUT) continue;
    const char *packed = pinned + transfer->offset;
    if (transfer->access == FP8_RAISE)
      merge_raised(transfer, packed);
    else
      copy_rows(transfer->home, transfer->pitch, packed, transfer->width, transfer);
  }
}
