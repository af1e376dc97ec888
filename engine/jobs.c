/* Submitting jobs, waiting for them, and stopping them and their links. */
#include "core/clock.h"
#include "engine/lane.h"
#include "engine/links.h"
#include "engine/ordered.h"
#include "engine/pause.h"
#include "engine/workers.h"

enum {
  TINY_BYTES = 256 << 10, /* less work than waking another thread and being woken by it */
  TINY_TENSORS = 64,
  TINY_TASKS = 16,
  RECHECK_MS = 5
};

static bool is_tiny(const engine_link *link) {
  const engine_run *run = &link->run;
  return run->backend == link->engine->cpu && run->is_ready && !run->summary.uses_state &&
         run->summary.tensors <= TINY_TENSORS &&
         run->summary.bytes[FP8D_HOST] + run->summary.bytes[FP8D_TEMP] <= TINY_BYTES;
}

/* An ordered job only launches on a CUDA stream, so it needs a lane only if it has a claim. */
static bool can_queue_here(const engine_link *link) {
  const engine_run *run = &link->run;
  return run->job->is_ordered && run->is_ready && !run->summary.uses_state &&
         !link->engine->faulted && (run->job->is_attended || engine_run_plans_quickly(run));
}

static void queue_here(engine_link *link) {
  const fp8d_error *error = &link->run.job->error;
  engine_run_plan(link);
  if (!engine_run_is_over(&link->run)) engine_ordered_run(link);
  if (error->status == FP8D_DEVICE_FAULT) engine_note_fault(link->engine, error);
}

static void run_here(engine_link *link) {
  engine_run *run = &link->run;
  engine_run_plan(link);
  run->has_started = run->is_planned;
  run->started_ns = run->job->queued.submitted_ns;
  while (!engine_run_is_over(run)) {
    fp8_task tasks[TINY_TASKS];
    const engine_launch launch = engine_run_take(run, INT64_MAX, tasks, TINY_TASKS);
    if (launch.count) run->backend->methods->run_here(run->backend, launch.tasks, launch.count);
  }
}

void engine_job_submit(engine_link *link, engine_job *job) {
  engine_instance *engine = link->engine;
  job->error.status = FP8D_OK;
  job->error.outcome = FP8D_NOT_RUN;
  job->error.message[0] = 0;
  job->report = NULL;
  job->change = 0;
  job->queued.next = NULL;
  job->queued.stop = FP8D_OK;
  job->queued.finished = job->filled_plan = false;
  job->queued.submitted_ns = fp8_now_ns();

  pthread_mutex_lock(&engine->lock);
  engine->counters.waiting++;
  if (link->busy) {
    /* With no worker, the job before this one has a caller, who then also reports this failure. */
    if (!job->is_attended) engine_workers_start(engine, &job->error);
    *(link->first ? &link->last->queued.next : &link->first) = job;
    link->last = job;
    pthread_mutex_unlock(&engine->lock);
    return;
  }
  link->busy = true;
  engine_run *run = &link->run;
  engine_run_begin(link, job);
  bool ends_here = engine_run_is_over(run) || engine_run_stop_if_asked(link) || is_tiny(link) ||
                   can_queue_here(link);
  if (!ends_here && !job->is_attended)
    ends_here = engine_workers_start(engine, &job->error) != FP8D_OK;
  if (!ends_here) {
    engine_link_enqueue(link);
    engine_workers_call(engine);
  }
  pthread_mutex_unlock(&engine->lock);
  if (!ends_here) return;
  if (!engine_run_is_over(run)) (job->is_ordered ? queue_here : run_here)(link);
  const bool may_have_successor = job->done != NULL; /* `done` can submit one */
  engine_link_complete(link);
  if (!may_have_successor) return;
  pthread_mutex_lock(&engine->lock);
  engine_workers_call(engine);
  pthread_mutex_unlock(&engine->lock);
}

bool engine_job_wait(engine_link *link, engine_job *job, int64_t timeout_ms) {
  engine_instance *engine = link->engine;
  if (job->queued.finished) return true;
  pthread_mutex_lock(&engine->lock);
  const bool has_worked =
      job->queued.finished || (job->is_attended && engine_workers_stand_in(link));
  if (!has_worked && timeout_ms) {
    const struct timespec until = fp8_timespec(fp8_now_ns() + timeout_ms * 1000000);
    pthread_cond_timedwait(&engine->progress, &engine->lock, &until);
  }
  pthread_mutex_unlock(&engine->lock);
  return job->queued.finished;
}

fp8d_status engine_job_run(engine_link *link, engine_job *job) {
  job->is_attended = true;
  engine_job_submit(link, job);
  while (!engine_job_wait(link, job, RECHECK_MS)) continue;
  return job->error.status;
}

static bool take_from_queue(engine_link *link, const engine_job *job) {
  engine_job *before = NULL;
  engine_job *other = link->first;
  for (; other && other != job; other = other->queued.next) before = other;
  if (!other) return false;
  *(before ? &before->queued.next : &link->first) = job->queued.next;
  if (link->last == job) link->last = before;
  return true;
}

bool engine_job_stop(engine_link *link, engine_job *job, fp8d_status why) {
  engine_instance *engine = link->engine;
  pthread_mutex_lock(&engine->lock);
  job->queued.stop = why;
  const bool is_withdrawn = take_from_queue(link, job);
  if (is_withdrawn) {
    fp8_fail_stopped(&job->error, why);
    engine->counters.waiting--;
    engine->counters.batches++;
    engine->counters.failed++;
  }
  engine_workers_call(engine);
  pthread_mutex_unlock(&engine->lock);
  return is_withdrawn;
}

void engine_link_close(engine_link *link) {
  engine_instance *engine = link->engine;
  pthread_mutex_lock(&engine->lock);
  const bool ends_pause = link->pauses;
  engine_pause_end(link);
  engine_link_retire(link);
  if (ends_pause) engine_workers_call(engine);
  pthread_mutex_unlock(&engine->lock);
}
