/* Opening and closing the engine and its back ends. */
#include <stdlib.h>

#include "core/clock.h"
#include "cpu/cpu.h"
#include "engine/gpus.h"
#include "engine/pause.h"
#include "engine/tenants.h"
#include "engine/workers.h"

static fp8d_status open_backends(engine_instance *engine, fp8d_error *error) {
  const engine_options *options = &engine->options;
  if (!engine->cpu) FP8_TRY(cpu_open(options->threads, &engine->cpu, error));
  FP8_TRY(engine_add_backend(engine, engine->cpu, error));
  const char *usual_route = options->opens_gpus_on_need ? "none" : ENGINE_DEFAULT_ROUTE;
  FP8_TRY(engine_route_parse(options->route ? options->route : usual_route, &engine->route, error));
  return engine_open_first_gpu(engine, error);
}

fp8d_status engine_open(const engine_options *options, engine_instance **engine,
                        fp8d_error *error) {
  engine_instance *opened = calloc(1, sizeof *opened);
  if (!opened) return fp8_fail_memory(error);
  if (options) opened->options = *options;
  opened->cpu = opened->options.cpu;
  opened->opened_ns = fp8_now_ns();
  pthread_mutex_init(&opened->lock, NULL);
  engine_condition_init(&opened->progress);
  engine_condition_init(&opened->workers.called);
  const fp8d_status status = open_backends(opened, error);
  if (status)
    engine_close(opened);
  else
    *engine = opened;
  return status;
}

void engine_close(engine_instance *engine) {
  pthread_mutex_lock(&engine->lock);
  engine->closing = true;
  pthread_cond_broadcast(&engine->workers.called);
  pthread_mutex_unlock(&engine->lock);
  for (int i = 0; i < engine->workers.count; i++) pthread_join(engine->workers.threads[i], NULL);
  engine_tenants_free(engine);
  for (engine_lane *lane = engine->lanes; lane < engine->lanes + engine->lane_count; lane++) {
    pthread_cond_destroy(&lane->changed);
    if (lane->index > 0) continue;
    free(lane->tasks); /* those of all the back end's lanes */
    lane->backend->methods->close(lane->backend);
  }
  pthread_cond_destroy(&engine->workers.called);
  pthread_cond_destroy(&engine->progress);
  pthread_mutex_destroy(&engine->lock);
  free(engine);
}

void engine_abort(engine_instance *engine, bool is_on) {
  pthread_mutex_lock(&engine->lock);
  engine->aborts = is_on;
  engine_workers_call(engine);
  pthread_mutex_unlock(&engine->lock);
}

void engine_check_pauses(engine_instance *engine) {
  pthread_mutex_lock(&engine->lock);
  engine_pauses_end_idle(engine);
  engine_workers_call(engine);
  pthread_mutex_unlock(&engine->lock);
}
