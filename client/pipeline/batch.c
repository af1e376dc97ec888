/* The host's side of a batch: its layout, what is read and written, and comparisons. */
#include "client/pipeline/batch.h"

#include <math.h>

#include "core/rules.h"
#include "files/floats.h"

enum { ALIGNMENT = 64 };

static int64_t aligned(int64_t bytes) { return fp8_ceil_div(bytes, ALIGNMENT) * ALIGNMENT; }

void fp8_batch_clear(fp8_batch *batch) {
  batch->count = 0;
  batch->lead = NULL;
  batch->bytes = aligned(sizeof(fp8_batch_head));
}

static bool same_tile(fp8d_tile a, fp8d_tile b) { return a.rows == b.rows && a.cols == b.cols; }

/* Whether both can be in the lists of the same operations. */
static bool are_alike(const fp8_window *left, const fp8_window *right) {
  for (int part = 0; part < FP8_WINDOW_PARTS; part++) {
    const fp8d_dtype a = left->parts[part].dtype;
    const fp8d_dtype b = right->parts[part].dtype;
    if (a != b && !(fp8_is_float(a) && fp8_is_float(b))) return false;
  }
  const fp8_file_job *a = left->job;
  const fp8_file_job *b = right->job;
  return left->step == right->step && a->kind == b->kind && a->options == b->options &&
         fp8_bits(a->factor) == fp8_bits(b->factor) && same_tile(a->tile, b->tile) &&
         same_tile(a->x.tile, b->x.tile) && same_tile(a->y.tile, b->y.tile);
}

bool fp8_batch_add(fp8_batch *batch, const fp8_window *window) {
  int64_t bytes = batch->bytes;
  for (int part = 0; part < FP8_WINDOW_PARTS; part++)
    bytes += aligned(fp8_tensor_bytes(&window->parts[part]));
  const bool needs_engine = fp8_step_needs_engine(window->step);
  if (batch->count == FP8_BATCH_WINDOWS || (batch->count > 0 && bytes > FP8_BATCH_BYTES) ||
      (needs_engine && batch->lead && !are_alike(batch->lead, window)))
    return false;
  if (needs_engine && !batch->lead) batch->lead = &batch->windows[batch->count];
  batch->windows[batch->count++] = *window;
  batch->bytes = bytes;
  return true;
}

void fp8_batch_place(fp8_batch *batch) {
  char *next = (char *)batch->head + aligned(sizeof(fp8_batch_head));
  for (size_t i = 0; i < batch->count; i++)
    for (int part = 0; part < FP8_WINDOW_PARTS; part++) {
      fp8d_tensor *tensor = &batch->windows[i].parts[part];
      tensor->data = next;
      next += aligned(fp8_tensor_bytes(tensor));
    }
}

static fp8d_status read_part(const fp8_entry *entry, const fp8d_tensor *part, fp8d_error *error) {
  const fp8_range range = fp8_tensor_range(part);
  if (part->dtype == FP8D_F32) return fp8_entry_read_f32(entry, range, part->data, error);
  const int64_t width = entry->type->bits / 8;
  return fp8_entry_read(entry, range.first * width, part->data, range.count * width, error);
}

static fp8d_status read_source(const fp8_source *source, const fp8_window *window,
                               fp8_window_part part, fp8d_error *error) {
  const fp8d_tensor *parts = &window->parts[part];
  if (!parts->dtype) return FP8D_OK;
  if (!fp8_step_needs_engine(window->step))
    return fp8_entry_read(source->data, window->range.first, parts->data, window->range.count,
                          error);
  FP8_TRY(read_part(source->data, &parts[0], error));
  return source->scale ? read_part(source->scale, &parts[1], error) : FP8D_OK;
}

fp8d_status fp8_batch_read(fp8_batch *batch, fp8d_error *error) {
  for (const fp8_window *window = batch->windows; window < batch->windows + batch->count;
       window++) {
    if (window->step == FP8_STEP_EMPTY_SCALES) continue;
    FP8_TRY(read_source(&window->job->x, window, FP8_WINDOW_X, error));
    FP8_TRY(read_source(&window->job->y, window, FP8_WINDOW_Y, error));
  }
  return FP8D_OK;
}

static void compare_values(fp8_window *window) {
  const float *x = window->parts[window->job->x.scale ? FP8_WINDOW_X_WIDE : FP8_WINDOW_X].data;
  const float *y = window->parts[window->job->y.scale ? FP8_WINDOW_Y_WIDE : FP8_WINDOW_Y].data;
  fp8d_stats stats = {0};
  int64_t differing = 0;
  for (int64_t i = 0; i < window->range.count; i++) {
    const double error = fabs((double)x[i] - y[i]);
    if (isfinite(error)) {
      stats.sum_squares += (double)x[i] * x[i];
      stats.error_squares += error * error;
      stats.max_error = error > stats.max_error ? error : stats.max_error;
      differing += error > 0;
    } else {
      window->nonfinite = true;
      stats.nonfinite += x[i] != y[i] && !(isnan(x[i]) && isnan(y[i]));
    }
  }
  window->stats = stats;
  window->differing = differing + (int64_t)stats.nonfinite;
}

static void compare_bytes(fp8_window *window) {
  const char *x = window->parts[FP8_WINDOW_X].data;
  const char *y = window->parts[FP8_WINDOW_Y].data;
  if (memcmp(x, y, (size_t)window->range.count) == 0) return;
  for (int64_t i = 0; i < window->range.count; i++) window->differing += x[i] != y[i];
}

static int64_t count_nonfinite(const fp8d_tensor *part) {
  return fp8_count_nonfinite(part->dtype, part->data, fp8_tensor_range(part).count);
}

static bool has_nonfinite_scales(const fp8d_tensor *scales) {
  if (scales->dtype != FP8D_E8M0) return scales->dtype && count_nonfinite(scales);
  return memchr(scales->data, 0xFF, (size_t)fp8_tensor_bytes(scales));
}

/* The engine's flag tells only of inputs. Inf and NaN stay what they are, so any more of them in
 * the output have overflowed, unless a scale is to blame. */
static void find_overflow(fp8_window *window) {
  const fp8d_tensor *x = &window->parts[FP8_WINDOW_X];
  const fp8d_tensor *out = &window->parts[FP8_WINDOW_OUT];
  if (x->dtype == out->dtype && fabsf(window->job->factor) <= 1) return;
  const int64_t written = count_nonfinite(out);
  if (written == 0) return;
  const int64_t held =
      has_nonfinite_scales(&window->parts[FP8_WINDOW_X_SCALE]) ? written : count_nonfinite(x);
  window->nonfinite |= held > 0;
  window->overflowed = written - held;
}

static void fill_empty_scales(const fp8_window *window) {
  const fp8_file_job *job = window->job;
  void *data = window->parts[FP8_WINDOW_X].data;
  const float maximum = fp8_format_of(job->out->dtype).max;
  if (fp8_scale_dtype(job->out_scale) == FP8D_E8M0) {
    memset(data, fp8_mx_byte(0, maximum, false), (size_t)window->range.count);
    return;
  }
  float scale = job->given_scale;
  if (scale == 0)
    scale = fp8_scale_from_amax(job->given_amax, maximum, 0, job->options & FP8D_POW2);
  for (int64_t i = 0; i < window->range.count / 4; i++) ((float *)data)[i] = 1 / scale;
}

static fp8d_status write_part(const fp8_entry *entry, const fp8d_tensor *part, fp8d_error *error) {
  if (!part->dtype) return FP8D_OK;
  return fp8_entry_write(entry, fp8_tensor_range(part).first * fp8_dtype_bytes(part->dtype),
                         part->data, fp8_tensor_bytes(part), error);
}

static fp8d_status write_window(fp8_window *window, fp8d_error *error) {
  const fp8_file_job *job = window->job;
  const void *bytes = window->parts[FP8_WINDOW_X].data;
  switch (window->step) {
  case FP8_STEP_COMPARE: compare_values(window); return FP8D_OK;
  case FP8_STEP_COMPARE_BYTES: compare_bytes(window); return FP8D_OK;
  case FP8_STEP_COPY:
    return fp8_entry_write(job->out, window->range.first, bytes, window->range.count, error);
  case FP8_STEP_EMPTY_SCALES:
    fill_empty_scales(window);
    return fp8_entry_write(job->out_scale, window->range.first, bytes, window->range.count, error);
  case FP8_STEP_DEQUANTIZE:
  case FP8_STEP_SCALE:
    find_overflow(window);
    return write_part(job->out, &window->parts[FP8_WINDOW_OUT], error);
  default:
    FP8_TRY(write_part(job->out, &window->parts[FP8_WINDOW_OUT], error));
    return write_part(job->out_scale, &window->parts[FP8_WINDOW_OUT_SCALE], error);
  }
}

fp8d_status fp8_batch_write(fp8_batch *batch, fp8d_error *error) {
  for (size_t i = 0; i < batch->count; i++) FP8_TRY(write_window(&batch->windows[i], error));
  return FP8D_OK;
}
