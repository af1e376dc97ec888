/* Opening and closing the engine and its back ends. */
#include <ctype.h>
#include <stdlib.h>

#include "core/clock.h"
#include "cpu/cpu.h"
#include "cuda/gpu.h"
#include "engine/internal.h"

static fp8d_status open_gpu(engine_instance *engine, const char *device, fp8d_error *error) {
  if (strcmp(device, "cpu") == 0) {
    fp8_error_set(&engine->no_gpu, FP8D_UNAVAILABLE, "the device is set to cpu");
    return FP8D_OK;
  }
  if (strcmp(device, "auto") == 0) {
    if (cuda_open(0, &engine->gpu, &engine->no_gpu) != FP8D_OK) engine->gpu = NULL;
    return FP8D_OK;
  }
  char *rest = NULL;
  const bool numbered = strncmp(device, "cuda:", 5) == 0 && isdigit((unsigned char)device[5]);
  const long ordinal = numbered ? strtol(device + 5, &rest, 10) : 0;
  if (!numbered || *rest || ordinal > INT16_MAX)
    return fp8_fail(error, FP8D_INVALID, "unknown device '%s': use auto, cpu or cuda:N", device);
  engine->route.always = true;
  const fp8d_status status = cuda_open((int)ordinal, &engine->gpu, error);
  if (status) {
    engine->gpu = NULL;
    fp8_error_prefix(error, "cannot use %s", device);
  }
  return status;
}

static fp8d_status add_lanes(engine_instance *engine, fp8_backend *backend, fp8d_error *error) {
  for (int i = 0; backend && i < backend->lanes; i++) {
    engine_lane *lane = &engine->lanes[engine->lane_count++];
    *lane = (engine_lane){.engine = engine, .backend = backend, .index = i};
    engine_condition_init(&lane->changed);
    lane->tasks = malloc(backend->launch_tasks * sizeof *lane->tasks);
    if (!lane->tasks) return fp8_fail_memory(error);
  }
  return FP8D_OK;
}

static fp8d_status open_backends(engine_instance *engine, fp8d_error *error) {
  const engine_options *options = &engine->options;
  FP8_TRY(engine_route_parse(options->route ? options->route : ENGINE_DEFAULT_ROUTE, &engine->route,
                             error));
  if (!engine->cpu) FP8_TRY(cpu_open(options->threads, &engine->cpu, error));
  FP8_TRY(open_gpu(engine, options->device ? options->device : "auto", error));
  FP8_TRY(add_lanes(engine, engine->cpu, error));
  return add_lanes(engine, engine->gpu, error);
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
  for (int i = 0; i < engine->lane_count; i++) {
    pthread_cond_destroy(&engine->lanes[i].changed);
    free(engine->lanes[i].tasks);
  }
  for (engine_tenant *tenant = engine->tenants, *next; tenant; tenant = next) {
    next = tenant->next;
    resident_state_free(tenant->state);
    free(tenant);
  }
  if (engine->gpu) engine->gpu->methods->close(engine->gpu);
  if (engine->cpu) engine->cpu->methods->close(engine->cpu);
  pthread_cond_destroy(&engine->workers.called);
  pthread_cond_destroy(&engine->progress);
  pthread_mutex_destroy(&engine->lock);
  free(engine);
}

fp8_backend *engine_gpu(const engine_instance *engine) { return engine->gpu; }

json_t *engine_tenants(engine_instance *engine) {
  json_t *names = json_array();
  pthread_mutex_lock(&engine->lock);
  for (const engine_tenant *tenant = engine->tenants; names && tenant; tenant = tenant->next) {
    if (json_array_append_new(names, json_string(tenant->name)) == 0) continue;
    json_decref(names);
    names = NULL;
  }
  pthread_mutex_unlock(&engine->lock);
  return names;
}
