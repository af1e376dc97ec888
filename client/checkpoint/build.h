/* Carries out a plan for a model directory: open, write, then publish; close in any case. */
#pragma once

#include "client/checkpoint/rewrite.h"
#include "client/checkpoint/staging.h"

typedef struct fp8_build {
  fp8_rewrite *plan;
  size_t resumed_shards; /* taken over from an earlier run */
  int64_t work_bytes;    /* what the others will read */

  /* The rest is private. */
  fp8_staging staging;
  bool staged;
  bool *finished; /* for each shard */
  char *fingerprint;
} fp8_build;

fp8d_status fp8_build_open(fp8_build *build, fp8_rewrite *plan, const char *out, fp8d_error *error);

/* After a failure that may pass, such as a full disk, the finished shards stay for the next run. */
fp8d_status fp8_build_write(fp8_build *build, fp8_pipeline *pipeline, fp8d_error *error);
fp8d_status fp8_build_publish(fp8_build *build, fp8d_error *error);

/* Discards what was written, unless it was published or kept for the next run. */
void fp8_build_close(fp8_build *build);
