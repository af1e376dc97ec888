/* What the pipeline does with one tensor, and what comes of it. */
#pragma once

#include "files/writer.h"

typedef enum pipeline_job_kind {
  PIPELINE_JOB_COPY,        /* the bytes of x.data, of any type, to `out` */
  PIPELINE_JOB_QUANTIZE,    /* x to `out`, by its scheme; from codes, it converts. Gives `stats`. */
  PIPELINE_JOB_DEQUANTIZE,  /* x (codes) to `out` (float). Gives `overflowed`. */
  PIPELINE_JOB_SCALE,       /* x times `factor` to `out` (float). Gives `overflowed`. */
  PIPELINE_JOB_AMAX,        /* gives `amax` */
  PIPELINE_JOB_SUM,         /* gives `sum`, of x times `factor` */
  PIPELINE_JOB_SUM_SQUARES, /* likewise of the squares */
  /* Gives `differing`, and of `stats` all but clipped and flushed, for y as an estimate of x;
   * stats.nonfinite counts where an Inf or NaN has no like on the other side. FP8 tensors of one
   * format may both lack scales. Tensors of any one other type give only their differing bytes. */
  PIPELINE_JOB_COMPARE
} pipeline_job_kind;

typedef struct pipeline_job {
  pipeline_job_kind kind;
  file_tensor x, y;
  /* Of a writer that has begun, with as many elements as x. Scales that belong to no writer are
   * dropped. */
  file_tensor out;

  /* With FP8D_TILE_TENSOR, either may stand in for the tensor's own amax, and with nv the second;
   * 0 is not given. */
  float given_scale, given_amax;
  float factor;        /* must be set for the kinds that use it: 1 leaves the values alone */
  bool require_finite; /* `nonfinite` or `overflowed` fails the run, with the tensor's name */

  /* Results. */
  bool nonfinite; /* x holds Inf or NaN (or, quantized, comes back so); not for copy */
  float amax;
  double sum;
  int64_t differing;
  int64_t overflowed; /* finite values that became Inf */
  fp8d_stats stats;
} pipeline_job;

/* The longest row for nv2d, of which 16 must fit one window. */
#define PIPELINE_NV2D_COLS (1 << 18)

/* Whether it stores scales as F16 or BF16. They are then rounded up before the codes are made. */
static inline bool pipeline_job_narrows_scales(const pipeline_job *job) {
  return job->kind == PIPELINE_JOB_QUANTIZE && job->out.scale->type->bits == 16;
}

/* Errors name the file and the tensor. */
fp8d_status pipeline_job_check(const pipeline_job *job, fp8d_error *error);

/* The bytes of the jobs' x.data. */
int64_t pipeline_jobs_bytes(const pipeline_job *jobs, size_t count);

/* Error figures. The relative RMS error is 0 and the SNR infinite where nothing was lost. */
double pipeline_stats_relative_rms(const fp8d_stats *stats);
double pipeline_stats_snr_db(const fp8d_stats *stats);

/* The figures as a new JSON object. A number that JSON lacks is the string "inf" or "nan". */
json_t *pipeline_stats_json(const fp8d_stats *stats);
