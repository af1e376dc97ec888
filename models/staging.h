/* An output directory that appears only when it is complete. It grows inside OUT.partial, which one
 * run at a time holds locked, and which outlives a kill so that the next run can resume. */
#pragma once

#include "models/disk.h"

typedef struct model_staging {
  model_path out, root; /* OUT and OUT.partial, absolute */
  model_path model;     /* where the files go */
  model_path source;
  int lock;
} model_staging;

/* Refuses an OUT that holds more than a fresh clone does, or that lies inside `source`. Writes
 * nothing. */
fp8d_status model_staging_check(const char *out, const char *source, fp8d_error *error);

/* Keeps what an earlier run left only if that had the same `fingerprint`. On success, one of the
 * three functions that end it must follow. */
fp8d_status model_staging_open(model_staging *staging, const char *out, const char *source,
                               const char *fingerprint, fp8d_error *error);

/* Records that shard `number`, the file `name`, is complete and flushed, with `size` bytes of
 * results. */
fp8d_status model_staging_record(const model_staging *staging, size_t number, const char *name,
                                 const void *results, size_t size, fp8d_error *error);
/* Whether that was recorded and the file is still the same; if so, fills `results`. */
bool model_staging_recall(const model_staging *staging, size_t number, const char *name,
                          void *results, size_t size);

/* Each file and folder gives the group and others no more than its namesake in the source does. */
fp8d_status model_staging_publish(model_staging *staging, fp8d_error *error);
/* Keeps the finished shards for the next run. Returns whether there are any. */
bool model_staging_suspend(model_staging *staging);
void model_staging_discard(model_staging *staging);
