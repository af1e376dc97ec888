/* Windows that share a buffer and one call to the engine. */
#pragma once

#include "client/pipeline/window.h"

#define FP8_BATCH_WINDOWS 1024

/* The start of a batch's buffer. Results are in the order of the windows that need the engine. */
typedef struct fp8_batch_head {
  fp8d_stats stats[FP8_BATCH_WINDOWS];
  double sums[FP8_BATCH_WINDOWS];
  int32_t flag;
  float factor;
} fp8_batch_head;

typedef struct fp8_batch {
  fp8_window windows[FP8_BATCH_WINDOWS];
  size_t count;
  const fp8_window *lead; /* the first window that needs the engine; the others are like it */
  int64_t bytes;
  fp8_batch_head *head; /* from fp8d_alloc */
  int64_t capacity;
  fp8_arena arena;
} fp8_batch;

void fp8_batch_clear(fp8_batch *batch);

/* Returns false if the window must wait for another batch. An empty batch takes any. */
bool fp8_batch_add(fp8_batch *batch, const fp8_window *window);

/* The stages, from giving the parts their memory on. Only computing must happen in the order of the
 * batches, since `section` carries FP8_SECTION_TILES amaxes from one to the next. */
void fp8_batch_place(fp8_batch *batch);
fp8d_status fp8_batch_read(fp8_batch *batch, fp8d_error *error);
fp8d_status fp8_batch_compute(fp8_batch *batch, fp8d_client *client, int64_t timeout_ms,
                              float *section, fp8d_error *error);
fp8d_status fp8_batch_write(fp8_batch *batch, fp8d_error *error);
