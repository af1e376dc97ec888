/* The slicer decides where work is cut, for all who have a budget: the scheduler's rounds, the
 * CPU's threads, the GPU's staging buffers, pieces on the wire and windows of a file.
 *
 * A slice ends between two grains (core/grid.h), so results do not depend on who cut the work. It
 * is the longest that the budget pays for, but at least one grain. */
#pragma once

#include "core/task.h"

/* The end of the first slice of `rest` that has at most `elements`. */
int64_t fp8_slice_end(const fp8_grid *grid, bool whole_tiles, fp8_range rest, int64_t elements);

/* What a slice takes from a budget, in bytes. A longer slice never costs less. */
typedef int64_t fp8_price(const fp8_task *slice);

/* What a task costs beside its data, in bytes of traffic. */
#define FP8_TASK_BYTES 512

/* The price of running a slice where its data lies. */
static inline int64_t fp8_traffic_price(const fp8_task *slice) {
  return slice->range.count * slice->traffic + FP8_TASK_BYTES;
}

/* Narrows `task` to its first slice. Returns false if even that costs more than `budget`. */
bool fp8_task_slice(fp8_task *task, fp8_price *price, int64_t budget);

/* Narrows `task` to what follows its `slice`. Returns false, and leaves it, if nothing does. */
bool fp8_task_pass(fp8_task *task, const fp8_task *slice);

typedef struct fp8_slicer_position {
  size_t index; /* of the tensor in x */
  int64_t done; /* how many of its elements are sliced off */
} fp8_slicer_position;

/* Goes through the tensors of a primitive. */
typedef struct fp8_slicer {
  fp8_slicer_position at;
  fp8_task_maker maker;
} fp8_slicer;

void fp8_slicer_start(fp8_slicer *slicer, const fp8d_op *primitive);

/* Whether another slice is to come. It passes over tensors with nothing to do. */
bool fp8_slicer_has_work(fp8_slicer *slicer);

/* Puts the next slices in `tasks`, and takes their price from `*budget`. It stops once that is
 * spent, or at `room` slices, or after cutting a tensor: two slices of one tensor may add to the
 * same sum, so they cannot run side by side. Returns how many it gave. */
size_t fp8_slicer_take(fp8_slicer *slicer, fp8_price *price, int64_t *budget, fp8_task *tasks,
                       size_t room);
