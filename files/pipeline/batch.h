/* Windows that share a buffer and one call to the engine. */
#pragma once

#include "files/pipeline/window.h"

#define PIPELINE_BATCH_WINDOWS 1024

/* The start of a batch's buffer. Results are in the order of the windows that need the engine. */
typedef struct pipeline_batch_head {
  fp8d_stats stats[PIPELINE_BATCH_WINDOWS];
  double sums[PIPELINE_BATCH_WINDOWS];
  int32_t flag;
  float factor;
} pipeline_batch_head;

typedef struct pipeline_batch {
  pipeline_window windows[PIPELINE_BATCH_WINDOWS];
  size_t count;
  const pipeline_window *lead; /* the first window that needs the engine; the others are like it */
  fp8d_place ran_on;           /* once a batch with a lead is computed: FP8D_DEVICE for the GPU */
  int64_t bytes;
  pipeline_batch_head *head; /* from fp8d_alloc */
  int64_t capacity;
  fp8_arena arena;
} pipeline_batch;

void pipeline_batch_clear(pipeline_batch *batch);

/* Returns false if the window must wait for another batch. An empty batch takes any. */
bool pipeline_batch_add(pipeline_batch *batch, const pipeline_window *window);

/* The stages, from giving the parts their memory on. Only computing must happen in the order of the
 * batches, since `section` carries PIPELINE_SECTION_TILES amaxes from one to the next. */
void pipeline_batch_place(pipeline_batch *batch);
fp8d_status pipeline_batch_read(pipeline_batch *batch, fp8d_error *error);
fp8d_status pipeline_batch_compute(pipeline_batch *batch, fp8d_client *client, int64_t timeout_ms,
                                   float *section, fp8d_error *error);
fp8d_status pipeline_batch_write(pipeline_batch *batch, fp8d_error *error);
