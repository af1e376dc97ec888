/* Rounds. A free lane takes whatever is waiting, with no timer, gives each tenant an equal share
 * of the round, and merges like steps of all links into one launch. */
#include <sched.h>

#include "core/clock.h"
#include "engine/internal.h"

/* A caller's event is usually microseconds away, so it is polled eagerly at first. */
enum { EAGER_POLLS = 2000, POLL_NS = 100000 };

void engine_lane_enqueue(engine_lane *lane, engine_link *link) {
  link->lane = lane;
  engine_queue_push(&lane->waiting, link);
  if (link->run.job->queued.blocking)
    pthread_cond_broadcast(&lane->engine->progress);
  else if (!lane->driven)
    pthread_cond_broadcast(&lane->wake);
}

bool engine_run_stop_if_asked(engine_run *run) {
  engine_job *job = run->job;
  if (run->started && (run->summary.in_place || (run->claim && resident_claim_writes(run->claim))))
    return false;
  if (job->queued.cancelled)
    fp8_error_set(&job->error, FP8D_CANCELLED, "the call was cancelled");
  else if (job->deadline_ns && fp8_now_ns() >= job->deadline_ns)
    fp8_error_set(&job->error, FP8D_DEADLINE, "the deadline passed");
  return job->error.status != FP8D_OK;
}

/* Whether a link has something to do now, if only to end. */
static bool can_move(engine_lane *lane, engine_run *run) {
  if (run->job->error.status != FP8D_OK) return true;
  if (lane->engine->faulted && lane->backend == lane->engine->gpu) {
    run->job->error = lane->engine->no_gpu;
    return true;
  }
  if (engine_run_stop_if_asked(run)) return true;
  if (!run->planned) return !run->job->ready || run->job->ready(run->job);
  if (!run->claim || run->started_ns) return true;
  if (!resident_claim_ready(run->claim)) return false;
  resident_claim_check(run->claim, &run->job->error);
  return true;
}

/* Moves the links that can move to `round`, and the others to where they wait. */
static void sort_out(engine_lane *lane, engine_link_queue links, engine_link_queue *round) {
  for (engine_link *link; (link = engine_queue_pop(&links));) {
    const engine_run *run = &link->run;
    if (run->planned && !run->small && lane->index + 1 < lane->backend->lanes)
      engine_lane_enqueue(lane + 1, link);
    else
      engine_queue_push(can_move(lane, &link->run) ? round : &lane->waiting, link);
  }
}

static struct engine_turn *turn_of(const engine_lane *lane, const engine_link *link) {
  return &link->tenant->turns[lane - lane->engine->lanes];
}

static void share_budget(engine_lane *lane, engine_link_queue round) {
  int64_t tenants = 0;
  lane->round++;
  for (engine_link *link = round.first; link; link = link->next) {
    tenants += turn_of(lane, link)->round != lane->round;
    turn_of(lane, link)->round = lane->round;
    link->run.served = false;
  }
  for (engine_link *link = round.first; link; link = link->next) {
    int64_t *budget = turn_of(lane, link)->budget;
    budget[0] = budget[1] = fp8_max(lane->backend->round_bytes / fp8_max(tenants, 1), 1);
  }
}

/* Gathers the next launch: the step of the first link that can pay, and all like it. Returns false
 * if no link can. */
static bool gather(engine_lane *lane, engine_link_queue round, size_t *tasks, size_t *batches) {
  fp8d_op_kind kind = 0;
  *tasks = *batches = 0;
  for (engine_link *link = round.first; link; link = link->next) link->run.launched = false;
  for (engine_link *link = round.first; link && *tasks < lane->backend->launch_tasks;
       link = link->next) {
    engine_run *run = &link->run;
    int64_t *budget = &turn_of(lane, link)->budget[run->small];
    if (engine_run_is_over(run) || *budget <= 0) continue;
    if (kind && run->plan.steps[run->step].kind != kind) continue;
    kind = run->plan.steps[run->step].kind;
    if (!run->started_ns) run->started_ns = fp8_now_ns();
    run->started = run->served = true;
    const size_t taken =
        engine_run_take(run, lane->tasks + *tasks, lane->backend->launch_tasks - *tasks, budget);
    *tasks += taken;
    *batches += taken > 0;
    run->launched = taken > 0;
  }
  return kind != 0;
}

static void note_fault(engine_instance *engine, const fp8d_error *error) {
  pthread_mutex_lock(&engine->lock);
  const bool first = !engine->faulted;
  if (first) engine->no_gpu = *error;
  engine->faulted = true;
  pthread_mutex_unlock(&engine->lock);
  if (first && engine->options.on_fault) engine->options.on_fault(engine->options.context, error);
}

static void launch_round(engine_lane *lane, engine_link_queue round) {
  engine_instance *engine = lane->engine;
  fp8_backend *backend = lane->backend;
  fp8d_error error;
  fp8d_status status = FP8D_OK;
  bool launched = false;
  share_budget(lane, round);
  for (size_t tasks, batches; !status && gather(lane, round, &tasks, &batches);) {
    if (tasks == 0) continue;
    launched = true;
    status = backend->methods->launch(backend, lane->index, lane->tasks, tasks, &error);
    pthread_mutex_lock(&engine->lock);
    engine_histogram_add(&engine->counters.launch_batches, batches);
    engine_histogram_add(&engine->counters.launch_tensors, tasks);
    pthread_mutex_unlock(&engine->lock);
  }
  /* A refused launch fails only its own batches, if the earlier ones finish. */
  bool spoils_round = status == FP8D_DEVICE_FAULT;
  if (launched && backend->methods->finish) {
    fp8d_error late;
    const fp8d_status finished = backend->methods->finish(backend, lane->index, &late);
    spoils_round |= finished != FP8D_OK;
    if (finished && (!status || finished == FP8D_DEVICE_FAULT)) {
      status = finished;
      error = late;
    }
  }
  for (engine_link *link = round.first; link; link = link->next) {
    fp8d_error *result = &link->run.job->error;
    if (spoils_round ? link->run.served : status && link->run.launched) *result = error;
    if (result->status == FP8D_DEVICE_FAULT) note_fault(engine, result);
  }
}

/* Completes the links that are done. The others wait again, those that got no turn first. */
static void end_round(engine_lane *lane, engine_link_queue round) {
  engine_link_queue passed_over = {0};
  engine_link_queue served = {0};
  for (engine_link *link; (link = engine_queue_pop(&round));) {
    if (engine_run_is_over(&link->run))
      engine_link_complete(link);
    else
      engine_queue_push(link->run.served ? &served : &passed_over, link);
  }
  pthread_mutex_lock(&lane->engine->lock);
  for (engine_link *link; (link = engine_queue_pop(&lane->waiting));)
    engine_queue_push(&passed_over, link);
  for (engine_link *link; (link = engine_queue_pop(&served));)
    engine_queue_push(&passed_over, link);
  lane->waiting = passed_over;
  pthread_mutex_unlock(&lane->engine->lock);
}

static void pause_polling(engine_lane *lane) {
  pthread_mutex_t *lock = &lane->engine->lock;
  if (lane->idle_polls++ < EAGER_POLLS) {
    pthread_mutex_unlock(lock);
    sched_yield();
    pthread_mutex_lock(lock);
  } else {
    const struct timespec until = fp8_timespec(fp8_now_ns() + POLL_NS);
    pthread_cond_timedwait(&lane->wake, lock, &until);
  }
}

void engine_lane_drive(engine_lane *lane) {
  engine_instance *engine = lane->engine;
  const engine_link_queue waiting = lane->waiting;
  engine_link_queue movable = {0};
  lane->waiting = movable;
  sort_out(lane, waiting, &movable);
  if (!movable.first) {
    pause_polling(lane);
    return;
  }
  lane->driven = true;
  lane->idle_polls = 0;
  pthread_mutex_unlock(&engine->lock);
  for (engine_link *link = movable.first; link; link = link->next)
    if (!link->run.planned && !engine_run_is_over(&link->run)) engine_run_plan(link);

  engine_link_queue round = {0};
  pthread_mutex_lock(&engine->lock);
  sort_out(lane, movable, &round);
  pthread_mutex_unlock(&engine->lock);
  launch_round(lane, round);
  end_round(lane, round);

  pthread_mutex_lock(&engine->lock);
  lane->driven = false;
  if (lane->waiting.first) {
    pthread_cond_broadcast(&engine->progress);
    pthread_cond_broadcast(&lane->wake);
  }
}

static void *serve_lane(void *argument) {
  engine_lane *lane = argument;
  engine_instance *engine = lane->engine;
  pthread_mutex_lock(&engine->lock);
  while (!engine->closing) {
    if (lane->waiting.first && !lane->driven)
      engine_lane_drive(lane);
    else
      pthread_cond_wait(&lane->wake, &engine->lock);
  }
  pthread_mutex_unlock(&engine->lock);
  return NULL;
}

fp8d_status engine_lanes_start(engine_instance *engine, fp8d_error *error) {
  for (; engine->threads_started < engine->lane_count; engine->threads_started++) {
    engine_lane *lane = &engine->lanes[engine->threads_started];
    FP8_TRY(engine_thread_start(&lane->thread, serve_lane, lane, error));
  }
  return FP8D_OK;
}
