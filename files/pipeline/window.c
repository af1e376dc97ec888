/* A window is whole rows or a part of one row, so its scales are one short run. Where a scale
 * depends on more than a buffer holds, the tensor is taken in sections (a band of tiles, or a strip
 * of a very wide band), each in two passes. The one section of an nv tensor is all of it. */
#include "files/pipeline/window.h"

#include "core/slicer.h"

static pipeline_window_step first_step(const pipeline_job *job) {
  switch (job->kind) {
  case PIPELINE_JOB_COPY: return PIPELINE_STEP_COPY;
  case PIPELINE_JOB_QUANTIZE:
    if (job->x.data->elements == 0) return PIPELINE_STEP_EMPTY_SCALES;
    if (job->given_scale != 0) return PIPELINE_STEP_FROM_SCALE;
    return job->given_amax != 0 ? PIPELINE_STEP_FROM_AMAX : PIPELINE_STEP_QUANTIZE;
  case PIPELINE_JOB_DEQUANTIZE: return PIPELINE_STEP_DEQUANTIZE;
  case PIPELINE_JOB_SCALE: return PIPELINE_STEP_SCALE;
  case PIPELINE_JOB_AMAX: return PIPELINE_STEP_AMAX;
  case PIPELINE_JOB_COMPARE:
    return file_tensor_has_values(&job->x) ? PIPELINE_STEP_COMPARE : PIPELINE_STEP_COMPARE_BYTES;
  default: return PIPELINE_STEP_SUM;
  }
}

static fp8d_tensor shard_of(fp8d_tensor whole, fp8d_dtype dtype, fp8_range range) {
  whole.dtype = dtype;
  if (range.count == fp8_tensor_elements(&whole)) return whole;
  whole.is_shard = true;
  whole.first = range.first;
  whole.count = range.count;
  return whole;
}

/* Sets four parts. The host compares F32, so what has no scales is widened as it is read. */
static void describe_source(const file_tensor *source, const pipeline_window *window,
                            fp8d_tensor *parts) {
  const fp8d_tensor whole = file_tensor_descriptor(source);
  const bool widened = window->step == PIPELINE_STEP_COMPARE && !source->scale;
  parts[0] = shard_of(whole, widened ? FP8D_F32 : whole.dtype, window->range);
  if (!source->scale) return;
  parts[1] = fp8_part_of(&source->scheme, &parts[0], FP8_PART_SCALE_INV);
  if (window->step != PIPELINE_STEP_DEQUANTIZE) parts[2] = shard_of(whole, FP8D_F32, window->range);
  if (source->global) parts[3].dtype = FP8D_F32;
}

static void describe_parts(pipeline_window *window) {
  const pipeline_job *job = window->job;
  const fp8_scheme *scheme = &job->out.scheme;
  const pipeline_window_step step = window->step;
  fp8d_tensor *parts = window->parts;
  const fp8d_tensor *x = &parts[PIPELINE_WINDOW_X];
  if (!pipeline_step_needs_engine(step)) {
    parts[PIPELINE_WINDOW_X] = fp8_vector(FP8D_U8, window->range.count, NULL);
    if (step == PIPELINE_STEP_COMPARE_BYTES) parts[PIPELINE_WINDOW_Y] = *x;
    return;
  }
  describe_source(&job->x, window, &parts[PIPELINE_WINDOW_X]);
  if (step == PIPELINE_STEP_COMPARE) describe_source(&job->y, window, &parts[PIPELINE_WINDOW_Y]);
  if (step == PIPELINE_STEP_AMAX) parts[PIPELINE_WINDOW_AMAX].dtype = FP8D_F32;
  const bool from_amax = step == PIPELINE_STEP_FROM_AMAX ||
                         (step == PIPELINE_STEP_QUANTIZE && pipeline_job_narrows_scales(job));
  if (job->out.global)
    parts[PIPELINE_WINDOW_AMAX].dtype = FP8D_F32;
  else if (from_amax || step == PIPELINE_STEP_FIND_AMAX)
    parts[PIPELINE_WINDOW_AMAX] = fp8_part_of(scheme, x, FP8_PART_SCALE);
  if (!job->out.global && (from_amax || step == PIPELINE_STEP_FROM_SCALE))
    parts[PIPELINE_WINDOW_MULTIPLIER] = fp8_part_of(scheme, x, FP8_PART_SCALE);
  if (step == PIPELINE_STEP_FIND_AMAX || step >= PIPELINE_STEP_AMAX) return;
  parts[PIPELINE_WINDOW_OUT] = *x;
  parts[PIPELINE_WINDOW_OUT].dtype = job->out.data->dtype;
  if (job->kind == PIPELINE_JOB_QUANTIZE)
    parts[PIPELINE_WINDOW_OUT_SCALE] = fp8_part_of(scheme, x, FP8_PART_SCALE_INV);
}

/* The most scales that a window has for each of its elements. */
static double scales_per_element(const file_tensor *x, fp8d_tile tile) {
  if (fp8_tile_is_tensor(tile)) return 0;
  const fp8d_tensor tensor = file_tensor_descriptor(x);
  const fp8_grid grid = fp8_grid_of(&tensor, tile);
  return (double)grid.tiles_across / (double)grid.cols;
}

static double source_bytes(const file_tensor *source, bool widened) {
  if (source->scale) return 1 + 4 * scales_per_element(source, source->scheme.tile) + 4 * widened;
  return widened ? 4 : source->data->type->bits / 8.0;
}

static double bytes_per_element(const pipeline_job *job) {
  if (job->kind == PIPELINE_JOB_COMPARE)
    return source_bytes(&job->x, true) + source_bytes(&job->y, true);
  const double x = source_bytes(&job->x, job->x.scale && job->kind != PIPELINE_JOB_DEQUANTIZE);
  switch (job->kind) {
  case PIPELINE_JOB_QUANTIZE: return x + 1 + 12 * scales_per_element(&job->x, job->out.scheme.tile);
  case PIPELINE_JOB_DEQUANTIZE:
  case PIPELINE_JOB_SCALE: return x + job->out.data->type->bits / 8.0;
  default: return x;
  }
}

/* The elements that a window must be able to hold, so that it holds whole tiles. */
static int64_t whole_tiles_need(const pipeline_window_cursor *c) {
  if (c->grid.tiles_down == 0) return c->size;
  if (c->grid.tile_rows > 1) return c->grid.tile_rows * c->grid.cols;
  return c->grid.tile_cols > FP8_GRAIN ? c->grid.cols : 0;
}

static int64_t section_start(const pipeline_window_cursor *c) {
  return c->rows.first * c->grid.cols + c->cols.first;
}

static void start_section(pipeline_window_cursor *c, int64_t row, int64_t col) {
  const fp8_grid *grid = &c->grid;
  c->rows = (fp8_range){row, c->size / grid->cols};
  c->cols = (fp8_range){col, grid->cols - col};
  if (c->two_passes && grid->tiles_down > 0 && !c->job->out.global) {
    c->rows.count = fp8_min(grid->tile_rows, grid->rows - row % grid->rows);
    if (grid->tiles_across > PIPELINE_SECTION_TILES)
      c->cols.count = fp8_min(c->cols.count, PIPELINE_SECTION_TILES * grid->tile_cols);
  }
  if (c->two_passes) c->step = PIPELINE_STEP_FIND_AMAX;
  c->position = section_start(c);
}

static void start_job(pipeline_window_cursor *c, pipeline_job *job) {
  const file_entry *data = job->x.data;
  const int64_t room = PIPELINE_BATCH_BYTES - PIPELINE_BATCH_SLACK;
  c->step = first_step(job);
  c->two_passes = false;
  fp8d_tensor tensor = file_tensor_descriptor(&job->x);
  fp8d_tile tile = FP8D_TILE_TENSOR;
  if (pipeline_step_needs_engine(c->step)) {
    if (job->kind == PIPELINE_JOB_QUANTIZE) tile = job->out.scheme.tile;
    c->longest = (int64_t)((double)room / bytes_per_element(job));
  } else {
    const file_entry *moved = data;
    if (c->step == PIPELINE_STEP_EMPTY_SCALES) moved = job->out.global ?: job->out.scale;
    tensor = fp8_vector(FP8D_U8, moved->bytes, NULL);
    c->longest = room / 2;
  }
  c->size = fp8_tensor_elements(&tensor);
  c->grid = fp8_grid_of(&tensor, tile);
  if (c->step == PIPELINE_STEP_QUANTIZE) {
    const int64_t need = job->out.global ? c->size : whole_tiles_need(c);
    c->two_passes =
        (double)need * bytes_per_element(job) > (double)(c->buffer_bytes - PIPELINE_BATCH_SLACK);
    if (!c->two_passes) c->longest = fp8_max(c->longest, need);
  }
  if (job->out.global) c->longest = fp8_max(c->longest, whole_tiles_need(c));
  c->job = c->size > 0 ? job : NULL;
  start_section(c, 0, 0);
}

/* The end of the next window, which does not go past `stop`. */
static int64_t window_end(const pipeline_window_cursor *c, int64_t stop) {
  const int64_t cols = c->grid.cols;
  const bool in_one_row = cols > c->longest || c->position % cols != 0;
  if (in_one_row) stop = fp8_min(stop, (c->position / cols + 1) * cols);
  if (stop - c->position <= c->longest) return stop;
  const int64_t end =
      fp8_slice_end(&c->grid, c->step == PIPELINE_STEP_QUANTIZE || c->job->out.global,
                    (fp8_range){c->position, stop - c->position}, c->longest);
  return in_one_row ? end : end - end % cols;
}

/* Moves on from the end of one of the section's rows, or of all of them. */
static void leave_run(pipeline_window_cursor *c, bool was_last) {
  const int64_t next_row = c->rows.first + c->rows.count;
  const int64_t next_col = c->cols.first + c->cols.count;
  if (!was_last) {
    c->position += c->grid.cols - c->cols.count;
  } else if (c->step == PIPELINE_STEP_FIND_AMAX) {
    c->step = PIPELINE_STEP_FROM_AMAX;
    c->position = section_start(c);
  } else if (next_col < c->grid.cols) {
    start_section(c, c->rows.first, next_col);
  } else if (c->position < c->size) {
    start_section(c, next_row, 0);
  } else {
    c->job = NULL;
  }
}

static int64_t progress_of(const pipeline_window_cursor *c, int64_t count) {
  if (c->step == PIPELINE_STEP_EMPTY_SCALES) return 0;
  if (!pipeline_step_needs_engine(c->step)) return count;
  const int64_t bytes =
      file_entry_byte_range(c->job->x.data, (fp8_range){c->position, count}).count;
  if (!c->two_passes) return bytes;
  return c->step == PIPELINE_STEP_FIND_AMAX ? bytes / 2 : bytes - bytes / 2;
}

bool pipeline_next_window(pipeline_window_cursor *c, pipeline_window *window) {
  while (!c->job) {
    if (c->next_job == c->end_job) return false;
    start_job(c, c->next_job++);
  }
  const int64_t cols = c->grid.cols;
  const int64_t last_row = c->rows.first + c->rows.count - 1;
  const int64_t stop_row = c->cols.count == cols ? last_row : c->position / cols;
  const int64_t stop = stop_row * cols + c->cols.first + c->cols.count;
  const int64_t count = window_end(c, stop) - c->position;
  *window = (pipeline_window){.job = c->job,
                              .step = c->step,
                              .range = {c->position, count},
                              .section_tile = fp8_tile_of(&c->grid, section_start(c)),
                              .opens_section = c->position == section_start(c),
                              .progress = progress_of(c, count)};
  describe_parts(window);
  c->position += count;
  if (c->position == stop) leave_run(c, stop_row == last_row);
  return true;
}
