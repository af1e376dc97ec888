/* One filling of a staging buffer: the tasks of a kernel launch, and the transfers that bring in
 * and take back those operands that the device cannot use in place. Nothing here queues work on the
 * device.
 *
 * The buffer exists in pinned and in device memory, in zones that make one copy each way enough:
 *
 *   | IN | IN_OUT | OUT | APART |
 *   |-- upload ---|
 *        |-- download --|
 */
#pragma once

#include "cuda/pool.h"

typedef enum cuda_zone {
  CUDA_ZONE_IN,
  CUDA_ZONE_IN_OUT,
  CUDA_ZONE_OUT,
  CUDA_ZONE_APART, /* copied by itself: pinned host memory, or misaligned device memory */
  CUDA_ZONE_COUNT,
  CUDA_ZONE_POOL = CUDA_ZONE_COUNT /* likewise, but too large for the buffer */
} cuda_zone;

/* `height` rows of `width` bytes: `pitch` apart at home, and adjacent when staged. */
typedef struct cuda_transfer {
  char *home;
  size_t width, height, pitch;
  size_t offset; /* in its zone, and once the staging buffer is sealed, in the buffer */
  char *staged;  /* on the device, once the staging buffer is sealed */
  uint8_t zone, access, dtype;
  bool home_on_device;
} cuda_transfer;

typedef struct cuda_task_array {
  fp8_task *items;
  size_t count, capacity;
} cuda_task_array;

#define CUDA_NO_TRANSFER SIZE_MAX

typedef struct cuda_staging {
  cuda_pool *pool;
  size_t buffer_bytes;
  cuda_task_array tasks;
  cuda_task_array transposes; /* run after `tasks`, once the staging buffer is sealed */
  cuda_transfer *transfers;
  size_t transfer_count, transfer_capacity;
  size_t zone_bytes[CUDA_ZONE_COUNT];
  size_t latest[FP8_ROLE_COUNT]; /* the transfer that each role had last */
  /* fp8_operand_access walks a whole list, so each role remembers its last answer. */
  struct {
    const fp8d_op *op;
    uint8_t access;
  } known[FP8_ROLE_COUNT];
  size_t rectangles;
  /* The sums of the tasks that began in the staging buffer before, and that go on in the next. */
  size_t carried_in, carried_out;
  bool full;
} cuda_staging;

/* The least `buffer_bytes`: what one grain raises must fit. */
#define CUDA_LEAST_STAGING_BYTES ((size_t)2 << 20)

void cuda_staging_init(cuda_staging *staging, cuda_pool *pool, size_t buffer_bytes);
/* Empties a staging buffer that the device is done with. */
void cuda_staging_clear(cuda_staging *staging);
void cuda_staging_destroy(cuda_staging *staging);

/* The roles, a bit each, that the device cannot use where they are. */
uint32_t cuda_staged_roles(const fp8_task *task);

/* Adds as much of `rest` as fits, and narrows it to what is left. `is_begun` says that it is the
 * end of a longer task. Sets `*done` if nothing is left; otherwise the buffer is full. An empty
 * buffer always takes something. */
fp8d_status cuda_staging_add(cuda_staging *staging, fp8_task *rest, bool is_begun, bool *done,
                             fp8d_error *error);

/* Points the tasks at the buffer on the device. */
fp8d_status cuda_staging_seal(cuda_staging *staging, char *device_buffer, fp8d_error *error);

/* Between the operands' homes and the pinned buffer of a sealed staging buffer. */
void cuda_staging_gather(const cuda_staging *staging, char *pinned);
void cuda_staging_scatter(const cuda_staging *staging, const char *pinned);
