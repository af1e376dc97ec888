/* Tensors of files through a client. Small tensors share a batch and large ones pass in windows, so
 * memory is bounded for any file and shape; reading, computing and writing overlap. Windows depend
 * on the tensors alone, so every transport gives the same files and figures. */
#pragma once

#include "files/pipeline/job.h"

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

/* Where the runs so far have computed. The engine chooses for each batch, so it may be both; copies
 * need neither. */
typedef struct pipeline_devices {
  bool cpu, gpu;
} pipeline_devices;

pipeline_devices pipeline_devices_used(const pipeline_runner *pipeline);
