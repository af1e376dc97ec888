#include "engine/workers.h"

#include "engine/lane.h"
#include "engine/links.h"
#include "engine/pause.h"

/* The flag that is up while the link is planned, where only one can be at a time; or NULL. */
static bool *planning_flag(engine_link *link) {
  engine_run *run = &link->run;
  if (run->is_planned || engine_run_stop_if_asked(link)) return NULL;
  if (run->is_snapshot) return &link->tenant->takes_snapshot;
  return run->summary.uses_state ? &link->tenant->is_binding : NULL;
}

static bool can_go_on(engine_link *link) {
  const bool *flag = planning_flag(link);
  if (!flag) return true;
  if (link->run.is_snapshot && link->engine->snapshots == ENGINE_SNAPSHOTS) return false;
  return !engine_pause_holds_up(link) && !*flag;
}

/* Plans the link's job, or ends it. */
static void work_aside(engine_link *link) {
  engine_instance *engine = link->engine;
  bool *flag = planning_flag(link);
  if (flag && link->run.is_pause) engine_pause_run(link);
  const bool is_over = engine_run_is_over(&link->run);
  if (is_over) flag = NULL;
  const bool is_snapshot = flag && link->run.is_snapshot;
  engine->snapshots += is_snapshot;
  link->is_aside = false;
  if (flag) *flag = true;
  engine_workers_call(engine);
  pthread_mutex_unlock(&engine->lock);
  if (is_over)
    engine_link_complete(link);
  else
    engine_run_plan(link);
  pthread_mutex_lock(&engine->lock);
  if (is_over) return;
  engine->snapshots -= is_snapshot;
  if (flag) {
    *flag = false;
    pthread_cond_broadcast(&engine->progress);
  }
  /* Even with no steps, a claim waits in the lane for those before it. */
  if (engine_run_is_over(&link->run) && !link->run.claim)
    work_aside(link);
  else
    engine_link_enqueue(link);
}

static engine_link *find_work_aside(engine_instance *engine) {
  if (engine->workers.aside == ENGINE_ASIDE_WORKERS) return NULL;
  engine_link *link = engine->aside.first;
  while (link && !can_go_on(link)) link = link->next;
  return link;
}

static void take_from_aside(engine_link *taken) {
  engine_link_queue *aside = &taken->engine->aside;
  engine_link_queue all = *aside;
  *aside = (engine_link_queue){0};
  for (engine_link *link; (link = engine_queue_pop(&all));)
    if (link != taken) engine_queue_push(aside, link);
}

/* A lane that nobody drives, with a job that no caller attends. */
static engine_lane *find_lane(engine_instance *engine) {
  for (engine_lane *lane = engine->lanes; lane < engine->lanes + engine->lane_count; lane++)
    for (const engine_link *link = lane->waiting.first; link && !lane->driven; link = link->next)
      if (!link->run.job->is_attended) return lane;
  return NULL;
}

static void *work(void *argument) {
  engine_instance *engine = argument;
  engine_workers *workers = &engine->workers;
  pthread_mutex_lock(&engine->lock);
  workers->is_called = false;
  while (!engine->closing) {
    engine_link *link = find_work_aside(engine);
    engine_lane *lane = link ? NULL : find_lane(engine);
    if (link) {
      take_from_aside(link);
      workers->aside++;
      work_aside(link);
      workers->aside--;
    } else if (lane) {
      engine_lane_drive(lane, engine_workers_call);
    } else {
      workers->sleeping++;
      pthread_cond_wait(&workers->called, &engine->lock);
      workers->sleeping--;
      workers->is_called = false;
    }
  }
  pthread_mutex_unlock(&engine->lock);
  return NULL;
}

static fp8d_status add_worker(engine_instance *engine, fp8d_error *error) {
  engine_workers *workers = &engine->workers;
  FP8_TRY(engine_thread_start(&workers->threads[workers->count], work, engine, error));
  workers->count++;
  workers->is_called = true;
  return FP8D_OK;
}

fp8d_status engine_workers_start(engine_instance *engine, fp8d_error *error) {
  return engine->workers.count ? FP8D_OK : add_worker(engine, error);
}

void engine_workers_call(engine_instance *engine) {
  engine_workers *workers = &engine->workers;
  if (!workers->count || workers->is_called || engine->closing) return;
  if (!find_lane(engine) && !find_work_aside(engine)) return;
  if (workers->sleeping) {
    workers->is_called = true;
    pthread_cond_signal(&workers->called);
  } else if (workers->count < engine->lane_count + ENGINE_ASIDE_WORKERS) {
    add_worker(engine, NULL); /* if that fails, a busy one comes to the work later */
  }
}

bool engine_workers_stand_in(engine_link *link) {
  engine_instance *engine = link->engine;
  if (link->is_aside && link->run.job->is_attended && can_go_on(link))
    work_aside(link);
  else if (link->lane && !link->lane->driven)
    engine_lane_drive(link->lane, engine_workers_call);
  else
    return false;
  engine_workers_call(engine);
  return true;
}
