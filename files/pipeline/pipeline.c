/* Each worker takes the next batch, reads it, has it computed and writes it, so while one computes
 * the others read and write. They compute, and hand in their results, in the order of the batches.
 */
#include "files/pipeline/pipeline.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>

#include "files/pipeline/batch.h"

enum { WORKERS = 3, LEAST_BUFFER = 1 << 20, DEFAULT_BUFFER = 48 << 20 };

typedef struct worker {
  pipeline_runner *pipeline;
  pthread_t thread;
  pipeline_batch batch;
} worker;

struct pipeline_runner {
  fp8d_client *client;
  pipeline_options options;
  worker workers[WORKERS];
  float section[PIPELINE_SECTION_TILES]; /* belongs to the batch that computes */
  pipeline_devices devices;              /* belongs to the batch that hands in its results */

  pthread_mutex_t lock; /* for the rest */
  pthread_cond_t turned;
  pipeline_window_cursor cursor;
  pipeline_window waiting;
  bool has_waiting;
  int64_t taken, computed, retired; /* counts of batches */
  bool stopping;
  fp8d_error error; /* of the earliest batch that failed */
};

fp8d_status pipeline_open(fp8d_client *client, const pipeline_options *options,
                          pipeline_runner **pipeline, fp8d_error *error) {
  pipeline_runner *p = *pipeline = calloc(1, sizeof *p);
  if (!p) return fp8_fail_memory(error);
  p->client = client;
  if (options) p->options = *options;
  p->options.buffer_bytes = p->options.buffer_bytes
                                ? fp8_max(p->options.buffer_bytes, PIPELINE_BATCH_BYTES)
                                : DEFAULT_BUFFER;
  for (int i = 0; i < WORKERS; i++) p->workers[i].pipeline = p;
  pthread_mutex_init(&p->lock, NULL);
  pthread_cond_init(&p->turned, NULL);
  return FP8D_OK;
}

void pipeline_close(pipeline_runner *pipeline) {
  if (!pipeline) return;
  for (int i = 0; i < WORKERS; i++) {
    fp8d_free(pipeline->client, pipeline->workers[i].batch.head);
    fp8_arena_free(&pipeline->workers[i].batch.arena);
  }
  pthread_mutex_destroy(&pipeline->lock);
  pthread_cond_destroy(&pipeline->turned);
  free(pipeline);
}

/* Returns the batch's number, or -1 if there is no more to do. */
static int64_t take_batch(pipeline_runner *p, pipeline_batch *batch) {
  pipeline_batch_clear(batch);
  pthread_mutex_lock(&p->lock);
  while (!p->stopping && p->has_waiting && pipeline_batch_add(batch, &p->waiting))
    p->has_waiting = pipeline_next_window(&p->cursor, &p->waiting);
  const int64_t number = batch->count ? p->taken++ : -1;
  pthread_mutex_unlock(&p->lock);
  return number;
}

/* Returns false if the run has failed meanwhile. */
static bool await_turn(pipeline_runner *p, const int64_t *counter, int64_t number) {
  pthread_mutex_lock(&p->lock);
  while (*counter != number) pthread_cond_wait(&p->turned, &p->lock);
  const bool going = !p->stopping;
  pthread_mutex_unlock(&p->lock);
  return going;
}

static void pass_turn(pipeline_runner *p, int64_t *counter, bool failed) {
  pthread_mutex_lock(&p->lock);
  ++*counter;
  p->stopping |= failed;
  pthread_cond_broadcast(&p->turned);
  pthread_mutex_unlock(&p->lock);
}

/* Buffers grow on demand: touching shared memory for the first time is slow. */
static fp8d_status load(const pipeline_runner *p, pipeline_batch *batch, fp8d_error *error) {
  if (batch->bytes > batch->capacity) {
    int64_t capacity = p->options.buffer_bytes;
    if (batch->bytes <= PIPELINE_BATCH_BYTES) capacity = PIPELINE_BATCH_BYTES;
    if (batch->bytes <= LEAST_BUFFER) capacity = LEAST_BUFFER;
    if (batch->bytes > capacity) return fp8_fail(error, FP8D_INTERNAL, "a window is too large");
    fp8d_free(p->client, batch->head);
    batch->head = NULL;
    batch->capacity = 0;
    void *buffer;
    FP8_TRY(fp8d_alloc(p->client, FP8D_HOST, (size_t)capacity, &buffer, error));
    batch->head = buffer;
    batch->capacity = capacity;
  }
  pipeline_batch_place(batch);
  return pipeline_batch_read(batch, error);
}

static fp8d_status hand_in(pipeline_runner *p, const pipeline_batch *batch, fp8d_error *error) {
  if (batch->lead && batch->ran_on == FP8D_DEVICE) p->devices.gpu = true;
  if (batch->lead && batch->ran_on == FP8D_HOST) p->devices.cpu = true;
  int64_t progress = 0;
  for (const pipeline_window *window = batch->windows; window < batch->windows + batch->count;
       window++) {
    pipeline_job *job = window->job;
    job->nonfinite |= window->nonfinite;
    job->amax = fmaxf(job->amax, window->amax);
    job->sum += window->sum;
    job->differing += window->differing;
    job->overflowed += window->overflowed;
    fp8_stats_add(&job->stats, &window->stats);
    if (job->require_finite && (job->nonfinite || job->overflowed))
      return fp8_fail(error, FP8D_BAD_FILE, "%s: %s: %s", job->x.data->file->path,
                      job->x.data->name,
                      job->overflowed ? "its values overflow to Inf" : "it holds NaN or Inf");
    progress += window->progress;
  }
  const pipeline_job *latest = batch->windows[batch->count - 1].job;
  if (!p->options.progress || p->options.progress(p->options.context, progress, latest))
    return FP8D_OK;
  return fp8_fail(error, FP8D_CANCELLED, "cancelled");
}

static void *work(void *argument) {
  pipeline_runner *p = ((worker *)argument)->pipeline;
  pipeline_batch *batch = &((worker *)argument)->batch;
  for (int64_t number; (number = take_batch(p, batch)) >= 0;) {
    fp8d_error error;
    fp8d_status status = load(p, batch, &error);
    const bool going = await_turn(p, &p->computed, number);
    if (going && status == FP8D_OK)
      status = pipeline_batch_compute(batch, p->client, p->options.timeout_ms, p->section, &error);
    pass_turn(p, &p->computed, status != FP8D_OK);
    if (going && status == FP8D_OK) status = pipeline_batch_write(batch, &error);

    await_turn(p, &p->retired, number);
    if (p->error.status == FP8D_OK) {
      if (going && status == FP8D_OK) status = hand_in(p, batch, &error);
      if (status != FP8D_OK) p->error = error;
    }
    pass_turn(p, &p->retired, status != FP8D_OK);
  }
  return NULL;
}

fp8d_status pipeline_run(pipeline_runner *pipeline, pipeline_job *jobs, size_t count,
                         fp8d_error *error) {
  if (count == 0) return FP8D_OK;
  for (pipeline_job *job = jobs; job < jobs + count; job++) {
    FP8_TRY(pipeline_job_check(job, error));
    job->nonfinite = false;
    job->amax = 0;
    job->sum = 0;
    job->differing = job->overflowed = 0;
    job->stats = (fp8d_stats){0};
  }
  pipeline_runner *p = pipeline;
  p->cursor = (pipeline_window_cursor){jobs, jobs + count, p->options.buffer_bytes};
  p->has_waiting = pipeline_next_window(&p->cursor, &p->waiting);
  p->taken = p->computed = p->retired = 0;
  p->stopping = false;
  p->error.status = FP8D_OK;

  /* Fewer threads only cost speed. */
  int started = 1;
  while (started < WORKERS &&
         pthread_create(&p->workers[started].thread, NULL, work, &p->workers[started]) == 0)
    started++;
  work(&p->workers[0]);
  for (int i = 1; i < started; i++) pthread_join(p->workers[i].thread, NULL);
  if (error && p->error.status != FP8D_OK) *error = p->error;
  return p->error.status;
}

pipeline_devices pipeline_devices_used(const pipeline_runner *pipeline) {
  return pipeline->devices;
}
