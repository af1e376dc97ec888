#include "engine/pause.h"

#include "core/clock.h"

void engine_pause_end(engine_link *link) {
  if (!link->pauses) return;
  link->pauses = false;
  link->tenant->pauses--;
  LIST_REMOVE(link, among_pausing);
  pthread_cond_broadcast(&link->engine->progress);
}

bool engine_pause_holds_up(engine_link *link) {
  if (!link->run.summary.changes_state) return false;
  engine_pause_end(link);
  return link->tenant->pauses > 0;
}

void engine_pause_run(engine_link *link) {
  engine_job *job = link->run.job;
  if (job->ops->kind == FP8D_OP_RESUME) {
    if (!link->pauses)
      fp8_error_set(&job->error, FP8D_UNAVAILABLE,
                    "the state may have changed while it was read: the client has no pause, or "
                    "ended it by a change, a new link or being idle past --max-stall-ms");
    engine_pause_end(link);
  } else if (!link->pauses) {
    link->pauses = true;
    link->patience_ns = job->patience_ns;
    link->tenant->pauses++;
    LIST_INSERT_HEAD(&link->engine->pausing, link, among_pausing);
  }
}

void engine_pauses_end_idle(engine_instance *engine) {
  const int64_t now_ns = fp8_now_ns();
  for (engine_link *link = LIST_FIRST(&engine->pausing), *next; link; link = next) {
    next = LIST_NEXT(link, among_pausing);
    if (link->patience_ns && !link->busy && now_ns - link->idle_since_ns > link->patience_ns)
      engine_pause_end(link);
  }
}
