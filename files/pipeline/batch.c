/* The host's side of a batch: its layout, what is read and written, and comparisons. */
#include "files/pipeline/batch.h"

#include <math.h>

#include "core/fp4.h"
#include "files/floats.h"

enum { ALIGNMENT = 64 };

static int64_t aligned(int64_t bytes) { return fp8_ceil_div(bytes, ALIGNMENT) * ALIGNMENT; }

void pipeline_batch_clear(pipeline_batch *batch) {
  batch->count = 0;
  batch->lead = NULL;
  batch->bytes = aligned(sizeof(pipeline_batch_head));
}

/* Whether both can be in the lists of the same operations. */
static bool are_alike(const pipeline_window *left, const pipeline_window *right) {
  for (int part = 0; part < PIPELINE_WINDOW_PARTS; part++) {
    const fp8d_dtype a = left->parts[part].dtype;
    const fp8d_dtype b = right->parts[part].dtype;
    if (a != b && !(fp8_is_float(a) && fp8_is_float(b))) return false;
  }
  const pipeline_job *a = left->job;
  const pipeline_job *b = right->job;
  return left->step == right->step && a->kind == b->kind &&
         fp8_bits(a->factor) == fp8_bits(b->factor) &&
         (a->given_amax == 0) == (b->given_amax == 0) &&
         fp8_same_scheme(&a->out.scheme, &b->out.scheme) &&
         fp8_same_tile(a->x.scheme.tile, b->x.scheme.tile) &&
         fp8_same_tile(a->y.scheme.tile, b->y.scheme.tile);
}

bool pipeline_batch_add(pipeline_batch *batch, const pipeline_window *window) {
  int64_t bytes = batch->bytes;
  for (int part = 0; part < PIPELINE_WINDOW_PARTS; part++)
    bytes += aligned(fp8_tensor_bytes(&window->parts[part]));
  const bool needs_engine = pipeline_step_needs_engine(window->step);
  if (batch->count == PIPELINE_BATCH_WINDOWS ||
      (batch->count > 0 && bytes > PIPELINE_BATCH_BYTES) ||
      (needs_engine && batch->lead && !are_alike(batch->lead, window)))
    return false;
  if (needs_engine && !batch->lead) batch->lead = &batch->windows[batch->count];
  batch->windows[batch->count++] = *window;
  batch->bytes = bytes;
  return true;
}

void pipeline_batch_place(pipeline_batch *batch) {
  char *next = (char *)batch->head + aligned(sizeof(pipeline_batch_head));
  for (size_t i = 0; i < batch->count; i++)
    for (int part = 0; part < PIPELINE_WINDOW_PARTS; part++) {
      fp8d_tensor *tensor = &batch->windows[i].parts[part];
      tensor->data = next;
      next += aligned(fp8_tensor_bytes(tensor));
    }
}

static fp8d_status read_part(const file_entry *entry, const fp8d_tensor *part, fp8d_error *error) {
  const fp8_range range = fp8_tensor_range(part);
  if (part->dtype == FP8D_F32) return file_entry_read_f32(entry, range, part->data, error);
  const fp8_range bytes = file_entry_byte_range(entry, range);
  return file_entry_read(entry, bytes.first, part->data, bytes.count, error);
}

static fp8d_status read_source(const file_tensor *source, const pipeline_window *window,
                               pipeline_window_part part, fp8d_error *error) {
  const fp8d_tensor *parts = &window->parts[part];
  if (!parts->dtype) return FP8D_OK;
  if (!pipeline_step_needs_engine(window->step))
    return file_entry_read(source->data, window->range.first, parts->data, window->range.count,
                           error);
  FP8_TRY(read_part(source->data, &parts[0], error));
  if (source->global) FP8_TRY(file_tensor_read_global(source, parts[3].data, error));
  return source->scale ? read_part(source->scale, &parts[1], error) : FP8D_OK;
}

fp8d_status pipeline_batch_read(pipeline_batch *batch, fp8d_error *error) {
  for (const pipeline_window *window = batch->windows; window < batch->windows + batch->count;
       window++) {
    if (window->step == PIPELINE_STEP_EMPTY_SCALES) continue;
    FP8_TRY(read_source(&window->job->x, window, PIPELINE_WINDOW_X, error));
    FP8_TRY(read_source(&window->job->y, window, PIPELINE_WINDOW_Y, error));
  }
  return FP8D_OK;
}

static void compare_values(pipeline_window *window) {
  const float *x =
      window->parts[window->job->x.scale ? PIPELINE_WINDOW_X_WIDE : PIPELINE_WINDOW_X].data;
  const float *y =
      window->parts[window->job->y.scale ? PIPELINE_WINDOW_Y_WIDE : PIPELINE_WINDOW_Y].data;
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

static void compare_bytes(pipeline_window *window) {
  const char *x = window->parts[PIPELINE_WINDOW_X].data;
  const char *y = window->parts[PIPELINE_WINDOW_Y].data;
  if (memcmp(x, y, (size_t)window->range.count) == 0) return;
  for (int64_t i = 0; i < window->range.count; i++) window->differing += x[i] != y[i];
}

static int64_t count_nonfinite(const fp8d_tensor *part) {
  return file_count_nonfinite(part->dtype, part->data, fp8_tensor_range(part).count);
}

static bool has_nonfinite_scales(const fp8d_tensor *scales) {
  if (scales->dtype != FP8D_E8M0) return scales->dtype && count_nonfinite(scales);
  return memchr(scales->data, 0xFF, (size_t)fp8_tensor_bytes(scales));
}

/* The engine's flag tells only of inputs. Inf and NaN stay what they are, so any more of them in
 * the output have overflowed, unless a scale is to blame. */
static void find_overflow(pipeline_window *window) {
  const fp8d_tensor *x = &window->parts[PIPELINE_WINDOW_X];
  const fp8d_tensor *out = &window->parts[PIPELINE_WINDOW_OUT];
  if (x->dtype == out->dtype && fabsf(window->job->factor) <= 1) return;
  const int64_t written = count_nonfinite(out);
  if (written == 0) return;
  const int64_t held = has_nonfinite_scales(&window->parts[PIPELINE_WINDOW_X_SCALE]) ||
                               has_nonfinite_scales(&window->parts[PIPELINE_WINDOW_X_GLOBAL])
                           ? written
                           : count_nonfinite(x);
  window->nonfinite |= held > 0;
  window->overflowed = written - held;
}

static void fill_empty_scales(const pipeline_window *window) {
  const pipeline_job *job = window->job;
  void *data = window->parts[PIPELINE_WINDOW_X].data;
  const fp8_scheme *scheme = &job->out.scheme;
  const float maximum = fp8_format_of(scheme->format).max;
  if (fp8_scheme_is_mx(scheme)) {
    memset(data, fp8_mx_byte(0, maximum, false), (size_t)window->range.count);
    return;
  }
  float scale = job->given_scale;
  if (scale == 0)
    scale = fp8_scale_from_amax(job->given_amax, maximum, scheme->epsilon, scheme->pow2);
  for (int64_t i = 0; i < window->range.count / 4; i++) ((float *)data)[i] = 1 / scale;
}

static fp8d_status write_part(const file_entry *entry, const fp8d_tensor *part, fp8d_error *error) {
  if (!part->dtype || !entry->output) return FP8D_OK;
  const fp8_range range = fp8_tensor_range(part), bytes = file_entry_byte_range(entry, range);
  if (part->dtype == FP8D_F32 && entry->type->bits == 16)
    file_narrow_scales(entry->dtype, part->data, range.count);
  return file_entry_write(entry, bytes.first, part->data, bytes.count, error);
}

static fp8d_status write_global_scale(const file_tensor *out, float amax, fp8d_error *error) {
  const float scale = fp8_nv_global_scale(amax, out->scheme.search);
  fp8d_tensor stored = {.dtype = FP8D_F32,
                        .data = &(float){out->global_divides ? scale : 1 / scale}};
  return write_part(out->global, &stored, error);
}

static fp8d_status write_window(pipeline_window *window, fp8d_error *error) {
  const pipeline_job *job = window->job;
  const void *bytes = window->parts[PIPELINE_WINDOW_X].data;
  switch (window->step) {
  case PIPELINE_STEP_COMPARE: compare_values(window); return FP8D_OK;
  case PIPELINE_STEP_COMPARE_BYTES: compare_bytes(window); return FP8D_OK;
  case PIPELINE_STEP_COPY:
    return file_entry_write(job->out.data, window->range.first, bytes, window->range.count, error);
  case PIPELINE_STEP_EMPTY_SCALES:
    if (job->out.global) return write_global_scale(&job->out, job->given_amax, error);
    fill_empty_scales(window);
    return file_entry_write(job->out.scale, window->range.first, bytes, window->range.count, error);
  case PIPELINE_STEP_DEQUANTIZE:
  case PIPELINE_STEP_SCALE:
    find_overflow(window);
    return write_part(job->out.data, &window->parts[PIPELINE_WINDOW_OUT], error);
  default:
    if (job->out.global && window->step != PIPELINE_STEP_FIND_AMAX && window->range.first == 0)
      FP8_TRY(
          write_global_scale(&job->out, *(float *)window->parts[PIPELINE_WINDOW_AMAX].data, error));
    FP8_TRY(write_part(job->out.data, &window->parts[PIPELINE_WINDOW_OUT], error));
    return write_part(job->out.scale, &window->parts[PIPELINE_WINDOW_OUT_SCALE], error);
  }
}

fp8d_status pipeline_batch_write(pipeline_batch *batch, fp8d_error *error) {
  for (size_t i = 0; i < batch->count; i++) FP8_TRY(write_window(&batch->windows[i], error));
  return FP8D_OK;
}
