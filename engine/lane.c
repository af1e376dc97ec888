#include "engine/lane.h"

#include <sched.h>

#include "core/clock.h"
#include "engine/links.h"
#include "engine/ordered.h"

/* A caller's event is usually microseconds away, so it is polled eagerly at first. */
enum { EAGER_POLLS = 2000, POLL_NS = 100000 };

/* A kept launch of more tasks runs by itself, from where it lies. */
enum { MERGED_TASKS = 64 };

/* Whether the fence has passed, or polling it has failed. An ordered job leaves the waiting to its
 * stream. */
static bool has_passed_fence(engine_link *link) {
  engine_job *job = link->run.job;
  cuda_event *fence = job->is_ordered ? NULL : engine_ordered_fence(link);
  bool is_done = false;
  return !fence || cuda_event_poll(fence, &is_done, &job->error) != FP8D_OK || is_done;
}

/* Whether a link has something to do now, if only to end. */
static bool can_move(engine_lane *lane, engine_link *link) {
  engine_run *run = &link->run;
  if (run->job->error.status != FP8D_OK) return true;
  if (lane->engine->faulted && lane->backend != lane->engine->cpu) {
    run->job->error = lane->engine->no_gpu;
    return true;
  }
  if (engine_run_stop_if_asked(link)) return true;
  if (!run->is_ready) run->is_ready = run->job->ready(run->job);
  if (!run->is_planned) return run->is_ready;
  if (run->started_ns) return true;
  if ((run->claim && !resident_claim_ready(run->claim)) || !has_passed_fence(link)) return false;
  if (run->claim) resident_claim_check(run->claim, &run->job->error);
  return true;
}

/* Moves the links that can move to `round`, and the others to where they wait. */
static void sort_out(engine_lane *lane, engine_link_queue links, engine_link_queue *round) {
  for (engine_link *link; (link = engine_queue_pop(&links));) {
    engine_run *run = &link->run;
    const bool is_large = run->is_planned && !run->plan->is_small && !run->job->is_ordered;
    if (is_large && lane->index + 1 < lane->backend->lanes)
      engine_link_to_lane(link, lane + 1);
    else if (!can_move(lane, link))
      engine_queue_push(&lane->waiting, link);
    else if (!run->is_planned && !engine_run_is_over(run) && !engine_run_plans_quickly(run))
      engine_link_to_aside(link);
    else
      engine_queue_push(round, link);
  }
}

static engine_share *share_of(const engine_lane *lane, const engine_link *link) {
  return &link->tenant->shares[lane - lane->engine->lanes];
}

static void share_budget(engine_lane *lane, engine_link_queue round) {
  int64_t tenants = 0;
  lane->round++;
  for (engine_link *link = round.first; link; link = link->next) {
    tenants += share_of(lane, link)->round != lane->round;
    share_of(lane, link)->round = lane->round;
    link->run.is_served = false;
  }
  for (engine_link *link = round.first; link; link = link->next) {
    int64_t *budget = share_of(lane, link)->budget;
    budget[0] = budget[1] = fp8_max(lane->backend->round_bytes / fp8_max(tenants, 1), 1);
  }
}

/* Gathers the next launch: the step of the first link that can pay, and all like it. Returns false
 * if no link can. */
static bool gather(engine_lane *lane, engine_link_queue round, engine_launch *all,
                   size_t *batches) {
  const size_t capacity = lane->backend->launch_tasks;
  fp8d_op_kind kind = 0;
  *all = (engine_launch){lane->tasks};
  *batches = 0;
  for (engine_link *link = round.first; link; link = link->next) link->run.is_launched = false;
  for (engine_link *link = round.first; link && all->count < capacity; link = link->next) {
    engine_run *run = &link->run;
    int64_t *budget = &share_of(lane, link)->budget[run->plan->is_small];
    if (engine_run_is_over(run) || *budget <= 0) continue;
    const size_t room = capacity - all->count;
    const bool runs_alone =
        run->launch && (run->launch->count > MERGED_TASKS || run->launch->count > room);
    if (kind && (engine_run_next_step(run)->kind != kind || runs_alone)) continue;
    kind = engine_run_next_step(run)->kind;
    if (!run->started_ns) run->started_ns = fp8_now_ns();
    run->has_started = run->is_served = true;
    fp8_task *end = lane->tasks + all->count;
    const engine_launch own = engine_run_take(run, *budget, end, room);
    *budget -= own.price;
    *batches += own.count > 0;
    run->is_launched = own.count > 0;
    if (runs_alone) {
      *all = own;
      break;
    }
    if (own.tasks != end) memcpy(end, own.tasks, own.count * sizeof *end);
    all->count += own.count;
  }
  return kind != 0;
}

void engine_note_fault(engine_instance *engine, const fp8d_error *error) {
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
  for (engine_link *link = round.first; link; link = link->next)
    if (link->run.job->is_ordered && !engine_run_is_over(&link->run)) engine_ordered_run(link);
  share_budget(lane, round);
  engine_launch next;
  for (size_t batches; !status && gather(lane, round, &next, &batches);) {
    if (next.count == 0) continue;
    launched = true;
    status = backend->methods->launch(backend, lane->index, next.tasks, next.count, &error);
    pthread_mutex_lock(&engine->lock);
    engine_histogram_add(&engine->counters.launch_batches, batches);
    engine_histogram_add(&engine->counters.launch_tensors, next.count);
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
    if (spoils_round ? link->run.is_served : status && link->run.is_launched) *result = error;
    if (result->status == FP8D_DEVICE_FAULT) engine_note_fault(engine, result);
  }
}

/* Completes the links that are done. The others wait again, those that were not served first. */
static void end_round(engine_lane *lane, engine_link_queue round) {
  engine_link_queue passed_over = {0};
  engine_link_queue served = {0};
  engine_link_queue with_garbage = {0};
  for (engine_link *link; (link = engine_queue_pop(&round));) {
    const engine_run *run = &link->run;
    if (!engine_run_is_over(run))
      engine_queue_push(run->is_served ? &served : &passed_over, link);
    else if (run->claim && resident_claim_committed(run->claim))
      engine_queue_push(&with_garbage, link);
    else
      engine_link_complete(link);
  }
  pthread_mutex_lock(&lane->engine->lock);
  for (engine_link *link; (link = engine_queue_pop(&with_garbage));) engine_link_to_aside(link);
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
    pthread_cond_timedwait(&lane->changed, lock, &until);
  }
}

static void plan_and_launch(engine_lane *lane, engine_link_queue movable,
                            void (*leave_rest)(engine_instance *engine)) {
  engine_instance *engine = lane->engine;
  pthread_mutex_unlock(&engine->lock);
  for (engine_link *link = movable.first; link; link = link->next)
    if (!link->run.is_planned && !engine_run_is_over(&link->run)) engine_run_plan(link);

  engine_link_queue round = {0};
  pthread_mutex_lock(&engine->lock);
  sort_out(lane, movable, &round);
  leave_rest(engine);
  pthread_mutex_unlock(&engine->lock);
  launch_round(lane, round);
  end_round(lane, round);
  pthread_mutex_lock(&engine->lock);
}

void engine_lane_drive(engine_lane *lane, void (*leave_rest)(engine_instance *engine)) {
  const engine_link_queue waiting = lane->waiting;
  engine_link_queue movable = {0};
  lane->waiting = movable;
  lane->driven = true;
  sort_out(lane, waiting, &movable);
  if (movable.first) {
    lane->idle_polls = 0;
    plan_and_launch(lane, movable, leave_rest);
  } else if (lane->waiting.first) {
    leave_rest(lane->engine);
    pause_polling(lane);
  }
  lane->driven = false;
  if (lane->waiting.first) pthread_cond_broadcast(&lane->engine->progress);
}
