/* Carries out a plan: open, write, then publish; close in any case. A directory appears when it is
 * published, and the output of a single file as soon as it is written. */
#pragma once

#include "files/pipeline/pipeline.h"
#include "models/rewrite.h"
#include "models/staging.h"

typedef struct model_build {
  model_rewrite *plan;
  size_t resumed_shards; /* taken over from an earlier run */
  int64_t work_bytes;    /* what the others will read */

  /* The rest is private. */
  const char *out;
  model_staging staging;
  bool staged;
  bool *finished; /* for each shard */
  char *fingerprint;
} model_build;

/* Refuses a plan with nothing to do. `out` must outlast the build. */
fp8d_status model_build_open(model_build *build, model_rewrite *plan, const char *out,
                             fp8d_error *error);

/* After a failure that may pass, such as a full disk, the finished shards stay for the next run. */
fp8d_status model_build_write(model_build *build, pipeline_runner *pipeline, fp8d_error *error);
fp8d_status model_build_publish(model_build *build, fp8d_error *error);

/* Discards what was written, unless it was published or kept for the next run. */
void model_build_close(model_build *build);
