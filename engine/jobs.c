/* A link's queue of jobs: submitting, waiting, cancelling and completing. */
#include <stdlib.h>

#include "core/clock.h"
#include "engine/internal.h"

enum {
  TINY_BYTES = 256 << 10, /* less work than waking another thread and being woken by it */
  TINY_TENSORS = 64,
  TINY_TASKS = 16,
  INTERRUPT_POLL_NS = 5000000
};

static bool is_tiny(const engine_link *link) {
  const engine_run *run = &link->run;
  return run->backend == link->engine->cpu && !run->job->ready && !run->summary.uses_state &&
         run->summary.tensors <= TINY_TENSORS &&
         run->summary.bytes[FP8D_HOST] + run->summary.bytes[FP8D_TEMP] <= TINY_BYTES;
}

static void run_here(engine_link *link) {
  engine_run *run = &link->run;
  engine_run_plan(link);
  run->started = run->planned;
  run->started_ns = run->job->queued.submitted_ns;
  int64_t budget = INT64_MAX;
  while (!engine_run_is_over(run)) {
    fp8_task tasks[TINY_TASKS];
    const size_t count = engine_run_take(run, tasks, TINY_TASKS, &budget);
    if (count) run->backend->methods->run_here(run->backend, tasks, count);
  }
}

static void enqueue(engine_link *link) {
  engine_instance *engine = link->engine;
  /* A batch for the GPU is planned on its first lane, which passes it on if it is large. */
  const int lane = link->run.snapshot ? engine->lane_count - 1 : link->run.backend == engine->gpu;
  engine_lane_enqueue(&engine->lanes[lane], link);
}

void engine_job_submit(engine_link *link, engine_job *job) {
  engine_instance *engine = link->engine;
  job->error.status = FP8D_OK;
  job->error.outcome = FP8D_NOT_RUN;
  job->error.message[0] = 0;
  job->report = NULL;
  job->queued.next = NULL;
  job->queued.cancelled = job->queued.finished = false;
  job->queued.submitted_ns = fp8_now_ns();

  pthread_mutex_lock(&engine->lock);
  engine->counters.waiting++;
  if (link->busy) {
    *(link->first ? &link->last->queued.next : &link->first) = job;
    link->last = job;
    pthread_mutex_unlock(&engine->lock);
    return;
  }
  link->busy = true;
  engine_run_begin(link, job);
  bool here =
      engine_run_is_over(&link->run) || engine_run_stop_if_asked(&link->run) || is_tiny(link);
  /* The threads start with the first job that no caller stays to drive. */
  if (!here && !job->queued.blocking) here = engine_lanes_start(engine, &job->error) != FP8D_OK;
  if (!here) enqueue(link);
  pthread_mutex_unlock(&engine->lock);
  if (!here) return;
  if (!engine_run_is_over(&link->run)) run_here(link);
  engine_link_complete(link);
}

static bool raised_a_host_flag(const engine_job *job) {
  for (const fp8d_op *op = job->ops; op < job->ops + job->count; op++) {
    if (!op->flag.count || op->flag.tensors->place != FP8D_HOST) continue;
    int32_t flag;
    memcpy(&flag, op->flag.tensors->data, sizeof flag);
    if (flag) return true;
  }
  return false;
}

static void count_job(engine_counters *counters, const engine_run *run) {
  const engine_job *job = run->job;
  counters->waiting--;
  counters->batches++;
  counters->bytes += (uint64_t)run->bytes;
  if (run->started_ns)
    engine_histogram_add(&counters->queue_us,
                         (uint64_t)(run->started_ns - job->queued.submitted_ns) / 1000);
  if (job->error.status != FP8D_OK) {
    counters->failed++;
    return;
  }
  for (size_t i = 0; i < job->count; i++) counters->operations[job->ops[i].kind]++;
  counters->overflows += raised_a_host_flag(job);
}

static void start_next_job(engine_link *link) {
  engine_job *job = link->first;
  link->busy = job != NULL;
  if (job) {
    link->first = job->queued.next;
    engine_run_begin(link, job);
    if (!job->queued.blocking) engine_lanes_start(link->engine, &job->error);
    enqueue(link);
  } else if (link->closed) {
    engine_link_destroy(link);
  }
}

void engine_link_complete(engine_link *link) {
  engine_instance *engine = link->engine;
  engine_run *run = &link->run;
  engine_job *job = run->job;
  const bool held_state = run->claim != NULL;
  engine_run_release(run);
  if (job->error.status != FP8D_OK) {
    job->error.outcome = run->started ? FP8D_OUTCOME_UNKNOWN : FP8D_NOT_RUN;
    free(job->report);
    job->report = NULL;
  }

  pthread_mutex_lock(&engine->lock);
  count_job(&engine->counters, run);
  link->lane = NULL;
  for (int i = 0; held_state && i < engine->lane_count; i++)
    if (engine->lanes[i].waiting.first) pthread_cond_broadcast(&engine->lanes[i].wake);
  if (job->queued.blocking) {
    job->queued.finished = true;
    pthread_cond_broadcast(&engine->progress);
  } else {
    /* The link stays busy meanwhile, so that no later job's `done` can pass this one. */
    pthread_mutex_unlock(&engine->lock);
    job->done(job);
    pthread_mutex_lock(&engine->lock);
  }
  start_next_job(link);
  pthread_mutex_unlock(&engine->lock);
}

fp8d_status engine_job_run(engine_link *link, engine_job *job) {
  engine_instance *engine = link->engine;
  job->queued.blocking = true;
  engine_job_submit(link, job);
  pthread_mutex_lock(&engine->lock);
  while (!job->queued.finished) {
    if (job->interrupted && !job->queued.cancelled) {
      pthread_mutex_unlock(&engine->lock);
      const bool interrupted = job->interrupted(job);
      pthread_mutex_lock(&engine->lock);
      job->queued.cancelled |= interrupted;
      if (job->queued.finished) break;
    }
    if (link->lane && !link->lane->driven) {
      engine_lane_drive(link->lane);
    } else {
      const struct timespec until = fp8_timespec(fp8_now_ns() + INTERRUPT_POLL_NS);
      pthread_cond_timedwait(&engine->progress, &engine->lock, &until);
    }
  }
  pthread_mutex_unlock(&engine->lock);
  job->queued.blocking = false;
  return job->error.status;
}

void engine_job_cancel(engine_link *link, engine_job *job) {
  pthread_mutex_lock(&link->engine->lock);
  job->queued.cancelled = true;
  pthread_mutex_unlock(&link->engine->lock);
}
