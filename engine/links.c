/* Tenants' links: opening and closing them, and moving each from job to job. */
#include "engine/links.h"

#include <stdlib.h>

#include "core/clock.h"
#include "engine/tenants.h"

fp8d_status engine_link_open(engine_instance *engine, const char *tenant, engine_link **link,
                             fp8d_error *error) {
  engine_link *opened = calloc(1, sizeof *opened);
  if (!opened) return fp8_fail_memory(error);
  opened->engine = engine;
  pthread_mutex_lock(&engine->lock);
  opened->tenant = engine_tenant_join(engine, tenant);
  pthread_mutex_unlock(&engine->lock);
  if (!opened->tenant) {
    free(opened);
    return fp8_fail_memory(error);
  }
  *link = opened;
  return FP8D_OK;
}

static void destroy_link(engine_link *link) {
  engine_tenant_leave(link->engine, link->tenant);
  fp8_arena_free(&link->plan.arena);
  free(link);
}

/* A busy link is still inside its last `done`, and is destroyed after it. */
void engine_link_retire(engine_link *link) {
  link->closed = true;
  if (!link->busy) destroy_link(link);
}

engine_changes engine_link_changes(engine_link *link) {
  engine_tenant *tenant = link->tenant;
  pthread_mutex_lock(&link->engine->lock);
  const engine_changes changes = {
      resident_state_last_change(tenant->state, RESIDENT_ANY_CHANGE),
      resident_state_last_change(tenant->state, RESIDENT_LASTING_CHANGE),
      resident_state_last_change(tenant->state, RESIDENT_LEASED_NAME_FREED),
      resident_state_has_leased_names(tenant->state), tenant->is_torn};
  pthread_mutex_unlock(&link->engine->lock);
  return changes;
}

void engine_link_to_lane(engine_link *link, engine_lane *lane) {
  link->lane = lane;
  engine_queue_push(&lane->waiting, link);
  pthread_cond_broadcast(&lane->changed);
  if (link->run.job->is_attended) pthread_cond_broadcast(&link->engine->progress);
}

void engine_link_to_aside(engine_link *link) {
  link->lane = NULL;
  link->is_aside = true;
  if (link->run.job->is_attended)
    pthread_cond_broadcast(&link->engine->progress);
  else
    engine_queue_push(&link->engine->aside, link);
}

static engine_lane *first_lane_of(engine_instance *engine, const fp8_backend *backend) {
  engine_lane *lane = engine->lanes;
  while (lane->backend != backend) lane++;
  return lane;
}

void engine_link_enqueue(engine_link *link) {
  engine_instance *engine = link->engine;
  const engine_run *run = &link->run;
  const bool is_unplanned = !run->is_planned && !engine_run_is_over(run);
  if (is_unplanned && run->is_ready && !engine_run_plans_quickly(run))
    engine_link_to_aside(link);
  else /* A GPU's first lane passes a large batch on to its second. */
    engine_link_to_lane(link, first_lane_of(engine, run->backend));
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
  counters->ordered += job->is_ordered;
  counters->overflows += raised_a_host_flag(job);
}

static void start_next_job(engine_link *link) {
  engine_job *job = link->first;
  link->busy = job != NULL;
  if (job) {
    link->first = job->queued.next;
    engine_run_begin(link, job);
    engine_link_enqueue(link);
  } else if (link->closed) {
    destroy_link(link);
  }
}

void engine_link_complete(engine_link *link) {
  engine_instance *engine = link->engine;
  const engine_run *run = &link->run;
  engine_job *job = run->job;
  const bool held_state = run->claim != NULL;
  engine_run_release(link);
  if (job->error.status != FP8D_OK) {
    job->error.outcome = run->has_started ? FP8D_OUTCOME_UNKNOWN : FP8D_NOT_RUN;
    free(job->report);
    job->report = NULL;
  }

  pthread_mutex_lock(&engine->lock);
  count_job(&engine->counters, run);
  link->lane = NULL;
  if (link->pauses) link->idle_since_ns = fp8_now_ns();
  for (int i = 0; held_state && i < engine->lane_count; i++)
    pthread_cond_broadcast(&engine->lanes[i].changed);
  if (job->done) {
    /* The link stays busy meanwhile, so that no later job's `done` can pass this one. */
    pthread_mutex_unlock(&engine->lock);
    job->done(job);
    pthread_mutex_lock(&engine->lock);
  } else {
    job->queued.finished = true;
    pthread_cond_broadcast(&engine->progress);
  }
  start_next_job(link);
  pthread_mutex_unlock(&engine->lock);
}
