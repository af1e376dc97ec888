#include "files/pipeline/job.h"

#include <math.h>

/* Whether its parts are those that its scheme gives a tensor with the shape of `x`. */
static fp8d_status check_scales(const file_tensor *quantized, const file_tensor *x,
                                fp8d_error *error) {
  const file_entry *scale = quantized->scale;
  const fp8d_tile tile = quantized->scheme.tile;
  const fp8_scheme stored = file_tensor_of(quantized->data, scale).scheme;
  if (stored.format != quantized->scheme.format ||
      stored.scale_dtype != quantized->scheme.scale_dtype)
    return fp8_fail(error, FP8D_INVALID, "its codes or scales lack the dtypes of its scheme");
  if (tile.rows < 0 || tile.cols < 0) return fp8_fail(error, FP8D_INVALID, "the tile is negative");
  const fp8d_tensor tensor = file_tensor_descriptor(x);
  if (scale->elements == fp8_tensor_tiles(&tensor, tile).count) return FP8D_OK;
  int64_t shape[FILE_MAX_RANK];
  const int32_t rank = file_tensor_scale_shape(x, tile, shape);
  return fp8_fail(error, FP8D_BAD_FILE, "its scale has shape %s, but its tiles need %s",
                  file_entry_shape(scale).text, file_dimensions_text(rank, shape).text);
}

static fp8d_status check_source(const file_tensor *source, fp8d_error *error) {
  FP8_TRY(file_tensor_check(source, error));
  if (!source->scale) return FP8D_OK;
  return check_scales(source, source, error);
}

static fp8d_status check_fp4_output(const pipeline_job *job, fp8d_error *error) {
  const fp8d_tensor x = file_tensor_descriptor(&job->x);
  FP8_TRY(fp8_check_pairs(&x, error));
  FP8_TRY(file_tensor_check(&job->out, error));
  if (job->out.global && job->out.global->dtype != FP8D_F32)
    return fp8_fail(error, FP8D_UNSUPPORTED, "a tensor scale is written only as f32");
  if (job->out.scheme.tile.rows == 1 || x.shape[x.rank - 1] <= PIPELINE_NV2D_COLS) return FP8D_OK;
  return fp8_fail(error, FP8D_LIMIT, "its rows are past the limit of %d elements for nv2d",
                  PIPELINE_NV2D_COLS);
}

static fp8d_status check_quantize(const pipeline_job *job, fp8d_error *error) {
  const file_entry *scale = job->out.scale;
  if (!scale || (!fp8_is_float(scale->dtype) && job->out.scheme.scale_dtype == FP8D_F32))
    return fp8_fail(error, FP8D_INVALID, "its output needs scales of floats or e8m0");
  FP8_TRY(fp8_scheme_check(&job->out.scheme, error));
  if (fp8_is_fp4(job->out.scheme.format)) FP8_TRY(check_fp4_output(job, error));
  /* The output may have another shape, but the tiles are those of x. */
  FP8_TRY(check_scales(&job->out, &job->x, error));
  if (job->given_scale == 0 && job->given_amax == 0) return FP8D_OK;
  if (job->given_scale != 0 && pipeline_job_narrows_scales(job))
    return fp8_fail(error, FP8D_INVALID, "a given scale is stored as f32");
  const bool has_one_scale = fp8_tile_is_tensor(job->out.scheme.tile) && fp8_is_float(scale->dtype);
  if (!has_one_scale && !(job->out.global && job->given_scale == 0))
    return fp8_fail(error, FP8D_INVALID,
                    "a given scale or amax needs one float scale for the tensor");
  if (job->given_scale >= 0 && isfinite(job->given_scale) && job->given_amax >= 0) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID, "a given scale or amax must be a positive number");
}

static fp8d_status check_compare(const pipeline_job *job, const file_entry **culprit,
                                 fp8d_error *error) {
  const file_entry *x = job->x.data;
  const file_entry *y = job->y.data;
  if (!y || x->elements != y->elements)
    return fp8_fail(error, FP8D_INVALID, "the other tensor has another size");
  if (x->type == y->type && !job->x.scale && !job->y.scale) return FP8D_OK;
  FP8_TRY(check_source(&job->x, error));
  *culprit = y;
  return check_source(&job->y, error);
}

static fp8d_status check(const pipeline_job *job, fp8d_error *error) {
  const file_entry *x = job->x.data;
  const file_entry *out = job->out.data;
  if (job->kind != PIPELINE_JOB_COPY) FP8_TRY(check_source(&job->x, error));
  bool fits = out && out->output && out->elements == x->elements;
  switch (job->kind) {
  case PIPELINE_JOB_COPY: fits = out && out->output && out->bytes == x->bytes; break;
  case PIPELINE_JOB_QUANTIZE:
    fits = fits && fp8_is_format(out->dtype);
    if (fits) FP8_TRY(check_quantize(job, error));
    break;
  case PIPELINE_JOB_DEQUANTIZE: fits = fits && job->x.scale && fp8_is_float(out->dtype); break;
  case PIPELINE_JOB_SCALE: fits = fits && fp8_is_float(out->dtype); break;
  default: return FP8D_OK;
  }
  return fits ? FP8D_OK : fp8_fail(error, FP8D_INVALID, "its output has the wrong size or dtype");
}

fp8d_status pipeline_job_check(const pipeline_job *job, fp8d_error *error) {
  const file_entry *culprit = job->x.data;
  const fp8d_status status =
      job->kind == PIPELINE_JOB_COMPARE ? check_compare(job, &culprit, error) : check(job, error);
  if (status != FP8D_OK) fp8_error_prefix(error, "%s: %s", culprit->file->path, culprit->name);
  return status;
}

int64_t pipeline_jobs_bytes(const pipeline_job *jobs, size_t count) {
  int64_t bytes = 0;
  for (size_t i = 0; i < count; i++) bytes += jobs[i].x.data->bytes;
  return bytes;
}

double pipeline_stats_relative_rms(const fp8d_stats *stats) {
  return stats->error_squares == 0 ? 0 : sqrt(stats->error_squares / stats->sum_squares);
}

double pipeline_stats_snr_db(const fp8d_stats *stats) {
  return stats->error_squares == 0 ? INFINITY
                                   : 10 * log10(stats->sum_squares / stats->error_squares);
}

static json_t *figure_json(double value) {
  if (isfinite(value)) return json_real(value);
  return json_string(isnan(value) ? "nan" : value > 0 ? "inf" : "-inf");
}

json_t *pipeline_stats_json(const fp8d_stats *stats) {
  /* clang-format off */
  return json_pack("{so so so sI sI sI}",
                   "relative_rms", figure_json(pipeline_stats_relative_rms(stats)),
                   "snr_db", figure_json(pipeline_stats_snr_db(stats)),
                   "max_error", figure_json(stats->max_error),
                   "clipped", (json_int_t)stats->clipped,
                   "flushed", (json_int_t)stats->flushed,
                   "nonfinite", (json_int_t)stats->nonfinite);
  /* clang-format on */
}
