/* The host's side of a batch: its layout, what is read and written, and comparisons. */
#include "client/pipeline/batch.h"

#include <math.h>

#include "core/rules.h"

enum { ALIGNMENT = 64 };

static int64_t aligned(int64_t bytes) { return fp8_ceil_div(bytes, ALIGNMENT) * ALIGNMENT; }

void fp8_batch_clear(fp8_batch *batch) {
  batch->count = 0;
  batch->lead = NULL;
  batch->bytes = aligned(sizeof(fp8_batch_head));
}

static bool same_tile(fp8d_tile a, fp8d_tile b) { return a.rows == b.rows && a.cols == b.cols; }

/* Whether both can be in the lists of the same operations. */
static bool are_alike(const fp8_piece *left, const fp8_piece *right) {
  for (int part = 0; part < FP8_PIECE_PARTS; part++) {
    const fp8d_dtype a = left->parts[part].dtype;
    const fp8d_dtype b = right->parts[part].dtype;
    if (a != b && !(fp8_is_float(a) && fp8_is_float(b))) return false;
  }
  const fp8_job *a = left->job;
  const fp8_job *b = right->job;
  return left->step == right->step && a->kind == b->kind && a->options == b->options &&
         fp8_bits(a->factor) == fp8_bits(b->factor) && same_tile(a->tile, b->tile) &&
         same_tile(a->x.tile, b->x.tile) && same_tile(a->y.tile, b->y.tile);
}

bool fp8_batch_add(fp8_batch *batch, const fp8_piece *piece) {
  int64_t bytes = batch->bytes;
  for (int part = 0; part < FP8_PIECE_PARTS; part++)
    bytes += aligned(fp8_tensor_bytes(&piece->parts[part]));
  const bool needs_engine = fp8_step_needs_engine(piece->step);
  if (batch->count == FP8_BATCH_PIECES || (batch->count > 0 && bytes > FP8_BATCH_BYTES) ||
      (needs_engine && batch->lead && !are_alike(batch->lead, piece)))
    return false;
  if (needs_engine && !batch->lead) batch->lead = &batch->pieces[batch->count];
  batch->pieces[batch->count++] = *piece;
  batch->bytes = bytes;
  return true;
}

void fp8_batch_place(fp8_batch *batch) {
  char *next = (char *)batch->head + aligned(sizeof(fp8_batch_head));
  for (size_t i = 0; i < batch->count; i++)
    for (int part = 0; part < FP8_PIECE_PARTS; part++) {
      fp8d_tensor *tensor = &batch->pieces[i].parts[part];
      tensor->data = next;
      next += aligned(fp8_tensor_bytes(tensor));
    }
}

static float f16_value(uint16_t half) {
  const uint32_t magnitude = (uint32_t)(half & 0x7FFF) << 13;
  const uint32_t bits = (half & 0x7C00) == 0x7C00 ? magnitude | FP8_F32_INF
                                                  : fp8_bits(fp8_from_bits(magnitude) * 0x1p112F);
  return fp8_from_bits(bits | (uint32_t)(half & 0x8000) << 16);
}

/* In place, from the end. */
static void widen(char *data, fp8d_dtype dtype, int64_t count) {
  for (int64_t i = count - 1; i >= 0; i--) {
    uint16_t half;
    memcpy(&half, data + 2 * i, sizeof half);
    const float value = dtype == FP8D_F16 ? f16_value(half) : fp8_from_bits((uint32_t)half << 16);
    memcpy(data + 4 * i, &value, sizeof value);
  }
}

static fp8d_status read_part(const fp8_entry *entry, const fp8d_tensor *part, fp8d_error *error) {
  const fp8_range range = fp8_tensor_range(part);
  const int64_t width = entry->type->bits / 8;
  FP8_TRY(fp8_entry_read(entry, range.first * width, part->data, range.count * width, error));
  if (part->dtype == FP8D_F32 && width == 2) widen(part->data, entry->dtype, range.count);
  return FP8D_OK;
}

static fp8d_status read_source(const fp8_source *source, const fp8_piece *piece,
                               fp8_piece_part part, fp8d_error *error) {
  const fp8d_tensor *parts = &piece->parts[part];
  if (!parts->dtype) return FP8D_OK;
  if (!fp8_step_needs_engine(piece->step))
    return fp8_entry_read(source->data, piece->range.first, parts->data, piece->range.count, error);
  FP8_TRY(read_part(source->data, &parts[0], error));
  return source->scale ? read_part(source->scale, &parts[1], error) : FP8D_OK;
}

fp8d_status fp8_batch_read(fp8_batch *batch, fp8d_error *error) {
  for (const fp8_piece *piece = batch->pieces; piece < batch->pieces + batch->count; piece++) {
    if (piece->step == FP8_STEP_EMPTY_SCALES) continue;
    FP8_TRY(read_source(&piece->job->x, piece, FP8_PIECE_X, error));
    FP8_TRY(read_source(&piece->job->y, piece, FP8_PIECE_Y, error));
  }
  return FP8D_OK;
}

static void compare_values(fp8_piece *piece) {
  const float *x = piece->parts[piece->job->x.scale ? FP8_PIECE_X_WIDE : FP8_PIECE_X].data;
  const float *y = piece->parts[piece->job->y.scale ? FP8_PIECE_Y_WIDE : FP8_PIECE_Y].data;
  fp8d_stats stats = {0};
  int64_t differing = 0;
  for (int64_t i = 0; i < piece->range.count; i++) {
    const double error = fabs((double)x[i] - y[i]);
    if (isfinite(error)) {
      stats.sum_squares += (double)x[i] * x[i];
      stats.error_squares += error * error;
      stats.max_error = error > stats.max_error ? error : stats.max_error;
      differing += error > 0;
    } else {
      piece->nonfinite = true;
      stats.nonfinite += x[i] != y[i] && !(isnan(x[i]) && isnan(y[i]));
    }
  }
  piece->stats = stats;
  piece->differing = differing + (int64_t)stats.nonfinite;
}

static void compare_bytes(fp8_piece *piece) {
  const char *x = piece->parts[FP8_PIECE_X].data;
  const char *y = piece->parts[FP8_PIECE_Y].data;
  if (memcmp(x, y, (size_t)piece->range.count) == 0) return;
  for (int64_t i = 0; i < piece->range.count; i++) piece->differing += x[i] != y[i];
}

static void fill_empty_scales(const fp8_piece *piece) {
  const fp8_job *job = piece->job;
  void *data = piece->parts[FP8_PIECE_X].data;
  const float maximum = fp8_format_of(job->out->dtype).max;
  if (fp8_scale_dtype(job->out_scale) == FP8D_E8M0) {
    memset(data, fp8_mx_byte(0, maximum, false), (size_t)piece->range.count);
    return;
  }
  float scale = job->given_scale;
  if (scale == 0)
    scale = fp8_scale_from_amax(job->given_amax, maximum, 0, job->options & FP8D_POW2);
  for (int64_t i = 0; i < piece->range.count / 4; i++) ((float *)data)[i] = 1 / scale;
}

static fp8d_status write_part(const fp8_entry *entry, const fp8d_tensor *part, fp8d_error *error) {
  if (!part->dtype) return FP8D_OK;
  return fp8_entry_write(entry, fp8_tensor_range(part).first * fp8_dtype_bytes(part->dtype),
                         part->data, fp8_tensor_bytes(part), error);
}

static fp8d_status write_piece(fp8_piece *piece, fp8d_error *error) {
  const fp8_job *job = piece->job;
  const void *bytes = piece->parts[FP8_PIECE_X].data;
  switch (piece->step) {
  case FP8_STEP_COMPARE: compare_values(piece); return FP8D_OK;
  case FP8_STEP_COMPARE_BYTES: compare_bytes(piece); return FP8D_OK;
  case FP8_STEP_COPY:
    return fp8_entry_write(job->out, piece->range.first, bytes, piece->range.count, error);
  case FP8_STEP_EMPTY_SCALES:
    fill_empty_scales(piece);
    return fp8_entry_write(job->out_scale, piece->range.first, bytes, piece->range.count, error);
  default:
    FP8_TRY(write_part(job->out, &piece->parts[FP8_PIECE_OUT], error));
    return write_part(job->out_scale, &piece->parts[FP8_PIECE_OUT_SCALE], error);
  }
}

fp8d_status fp8_batch_write(fp8_batch *batch, fp8d_error *error) {
  for (size_t i = 0; i < batch->count; i++) FP8_TRY(write_piece(&batch->pieces[i], error));
  return FP8D_OK;
}
