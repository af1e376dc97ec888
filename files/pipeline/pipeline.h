/* Tensors of files through a client. Small tensors share a batch and large ones pass in windows, so
 * memory is bounded for any file and shape; reading, computing and writing overlap. Windows depend
 * on the tensors alone, so every transport gives the same files and figures. */
#pragma once

#include "files/pipeline/source.h"
#include "files/writer.h"

typedef enum pipeline_job_kind {
  PIPELINE_JOB_COPY,     /* the bytes of x.data, of any type, to `out` */
  PIPELINE_JOB_QUANTIZE, /* x to `out` (FP8) and `out_scale`; from FP8, it converts. Gives `stats`.
                          */
  PIPELINE_JOB_DEQUANTIZE,  /* x (FP8) to `out` (float). Gives `overflowed`. */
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
  uint32_t options; /* FP8D_POW2, FP8D_NO_SATURATE, FP8D_MX_FLOOR */
  pipeline_source x, y;
  const file_entry *out;       /* of a writer that has begun, with as many elements as x */
  const file_entry *out_scale; /* one element per tile: F32, or E8M0 or U8 for the mx rule */
  fp8d_tile tile;              /* of out_scale */

  /* With FP8D_TILE_TENSOR, either may stand in for the tensor's own amax; 0 is not given. */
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

typedef struct pipeline_options {
  int64_t timeout_ms;   /* for each batch; 0 for none */
  int64_t buffer_bytes; /* of each of the three buffers, at least 8 MiB; 0 for 48 MiB */
  /* Called from one thread at a time with the input bytes done since the last call. Over a run they
   * add up to pipeline_jobs_bytes. An answer of false cancels the run. */
  bool (*progress)(void *context, int64_t bytes, const pipeline_job *job);
  void *context;
} pipeline_options;

typedef struct pipeline_runner pipeline_runner;

/* The client must outlast the pipeline. `options` may be NULL. */
fp8d_status pipeline_open(fp8d_client *client, const pipeline_options *options,
                          pipeline_runner **pipeline, fp8d_error *error);
void pipeline_close(pipeline_runner *pipeline); /* NULL is allowed */

/* Checks all jobs, then runs them and sets their results. They may span any files. Neighbours with
 * the same parameters share batches, and input in file order reads fastest. */
fp8d_status pipeline_run(pipeline_runner *pipeline, pipeline_job *jobs, size_t count,
                         fp8d_error *error);

/* The bytes of the jobs' x.data. */
int64_t pipeline_jobs_bytes(const pipeline_job *jobs, size_t count);

/* Error figures. The relative RMS error is 0 and the SNR infinite where nothing was lost. */
double pipeline_stats_relative_rms(const fp8d_stats *stats);
double pipeline_stats_snr_db(const fp8d_stats *stats);
