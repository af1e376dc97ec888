/* A wave is the tasks of one kernel launch, with the transfers that bring the operands which the
 * device cannot use in place to a staging buffer and back. Nothing here queues work on the device.
 *
 * The buffer exists in pinned and in device memory, in zones that make one copy each way enough:
 *
 *   | IN | IN_OUT | OUT | APART |
 *   |-- upload ---|
 *        |-- download --|
 */
#pragma once

#include "cuda/pool.h"

typedef enum fp8_zone {
  FP8_ZONE_IN,
  FP8_ZONE_IN_OUT,
  FP8_ZONE_OUT,
  FP8_ZONE_APART, /* copied by itself: pinned host memory, or misaligned device memory */
  FP8_ZONE_COUNT,
  FP8_ZONE_POOL = FP8_ZONE_COUNT /* likewise, but too large for the buffer */
} fp8_zone;

/* `height` rows of `width` bytes: `pitch` apart at home, and adjacent when staged. */
typedef struct fp8_transfer {
  char *home;
  size_t width, height, pitch;
  size_t offset; /* in its zone, and once the wave is sealed, in the buffer */
  char *staged;  /* on the device, once the wave is sealed */
  uint8_t zone, access, dtype;
  bool home_on_device;
} fp8_transfer;

typedef struct fp8_task_array {
  fp8_task *items;
  size_t count, capacity;
} fp8_task_array;

#define FP8_NO_TRANSFER SIZE_MAX

typedef struct fp8_wave {
  fp8_gpu_pool *pool;
  size_t buffer_bytes;
  fp8_task_array tasks;
  fp8_task_array transposes; /* run after `tasks`, once the wave is sealed */
  fp8_transfer *transfers;
  size_t transfer_count, transfer_capacity;
  size_t zone_bytes[FP8_ZONE_COUNT];
  size_t latest[FP8_ROLE_COUNT]; /* the transfer that each role had last */
  /* fp8_operand_access walks a whole list, so each role remembers its last answer. */
  struct {
    const fp8d_op *op;
    uint8_t access;
  } known[FP8_ROLE_COUNT];
  size_t rectangles;
  /* The sums of the tasks that began in the wave before, and that go on in the next. */
  size_t carried_in, carried_out;
  bool full;
} fp8_wave;

/* The least `buffer_bytes`: what one grain raises must fit. */
#define FP8_LEAST_WAVE_BYTES ((size_t)2 << 20)

void fp8_wave_init(fp8_wave *wave, fp8_gpu_pool *pool, size_t buffer_bytes);
/* Empties a wave that the device is done with. */
void fp8_wave_clear(fp8_wave *wave);
void fp8_wave_destroy(fp8_wave *wave);

/* The roles, a bit each, that the device cannot use where they are. */
uint32_t fp8_staged_roles(const fp8_task *task);

/* Adds as much of a task from `*position` on as fits, and advances `*position`. Sets `*done` if
 * that was the rest; otherwise the wave is full. An empty wave always takes something. */
fp8d_status fp8_wave_add(fp8_wave *wave, const fp8_task *task, int64_t *position, bool *done,
                         fp8d_error *error);

/* Points the tasks at the buffer on the device. */
fp8d_status fp8_wave_seal(fp8_wave *wave, char *device_buffer, fp8d_error *error);

/* Between the operands' homes and the pinned buffer of a sealed wave. */
void fp8_wave_gather(const fp8_wave *wave, char *pinned);
void fp8_wave_scatter(const fp8_wave *wave, const char *pinned);
