#include "core/slicer.h"

/* Grains protect sums and whole tiles. A flat tensor that has neither can be cut more finely, which
 * lets threads share one of a few grains. This many elements fill whole pages in every dtype. */
enum { FINE_GRAIN = 4096 };

int64_t fp8_slice_end(const fp8_grid *grid, bool whole_tiles, fp8_range rest, int64_t elements) {
  if (rest.count <= elements) return rest.first + rest.count;
  int64_t end = fp8_grain_end(grid, whole_tiles, rest.first);
  for (int64_t next; (next = fp8_grain_end(grid, whole_tiles, end)) - rest.first <= elements;)
    end = next;
  return fp8_min(end, rest.first + rest.count);
}

static int64_t slice_length(const fp8_task *task, int64_t elements) {
  const fp8_range rest = task->range;
  const bool whole_tiles = fp8_task_is_fused(task);
  if (task->grid.rows > 1 || whole_tiles || fp8_task_sums(task) != FP8_ROLE_COUNT)
    return fp8_slice_end(&task->grid, whole_tiles, rest, elements) - rest.first;
  const int64_t grains = fp8_max((rest.first + elements) / FINE_GRAIN, rest.first / FINE_GRAIN + 1);
  return fp8_min(grains * FINE_GRAIN - rest.first, rest.count);
}

bool fp8_task_slice(fp8_task *task, fp8_price *price, int64_t budget) {
  /* Prices are nearly proportional to length, so the first guess is right or a grain too long. */
  for (int64_t cost; (cost = price(task)) > budget;) {
    if (!fp8_task_may_be_cut(task)) return false;
    const int64_t count = task->range.count;
    const int64_t guess = (int64_t)((double)count * (double)fp8_max(budget, 0) / (double)cost);
    task->range.count = slice_length(task, fp8_min(guess, count - 1));
    if (task->range.count == count) return false;
  }
  return true;
}

bool fp8_task_pass(fp8_task *task, const fp8_task *slice) {
  const int64_t done = slice->range.count;
  if (done == task->range.count) return false;
  fp8_task_narrow(task, (fp8_range){task->range.first + done, task->range.count - done});
  return true;
}

void fp8_slicer_start(fp8_slicer *slicer, const fp8d_op *primitive) {
  fp8_task_maker_init(&slicer->maker, primitive);
  slicer->at = (fp8_slicer_position){0};
}

bool fp8_slicer_has_work(fp8_slicer *slicer) {
  const fp8d_list *x = &slicer->maker.op->x;
  for (; slicer->at.index < x->count; slicer->at.index++)
    if (slicer->maker.indivisible || fp8_tensor_range(&x->tensors[slicer->at.index]).count)
      return true;
  return false;
}

size_t fp8_slicer_take(fp8_slicer *slicer, fp8_price *price, int64_t *budget, fp8_task *tasks,
                       size_t room) {
  size_t count = 0;
  for (; count < room && slicer->at.index < slicer->maker.op->x.count;
       slicer->at.index++, slicer->at.done = 0) {
    fp8_task *task = &tasks[count];
    if (!fp8_task_make(&slicer->maker, slicer->at.index, task)) continue;
    if (slicer->at.done)
      fp8_task_narrow(task, (fp8_range){task->range.first + slicer->at.done,
                                        task->range.count - slicer->at.done});
    const int64_t cost = price(task);
    if (cost <= *budget) {
      *budget -= cost;
      count++;
      continue;
    }
    const int64_t whole = task->range.count;
    const bool fits = fp8_task_slice(task, price, *budget);
    *budget = 0;
    if (!fits && count) return count;
    const bool is_cut = task->range.count < whole;
    slicer->at.done = is_cut ? slicer->at.done + task->range.count : 0;
    slicer->at.index += !is_cut;
    return count + 1;
  }
  return count;
}
