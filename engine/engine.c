/* Opening and closing the engine, its back ends, and its tenants' links. */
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
    engine_condition_init(&lane->wake);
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
  FP8_TRY(add_lanes(engine, engine->gpu, error));
  return add_lanes(engine, options->on_snapshot ? engine->cpu : NULL, error);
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
  const fp8d_status status = open_backends(opened, error);
  if (status)
    engine_close(opened);
  else
    *engine = opened;
  return status;
}

static void free_tenant(engine_tenant *tenant) {
  resident_state_free(tenant->state);
  free(tenant);
}

void engine_close(engine_instance *engine) {
  pthread_mutex_lock(&engine->lock);
  engine->closing = true;
  for (int i = 0; i < engine->lane_count; i++) pthread_cond_signal(&engine->lanes[i].wake);
  pthread_mutex_unlock(&engine->lock);
  for (int i = 0; i < engine->threads_started; i++) pthread_join(engine->lanes[i].thread, NULL);
  for (int i = 0; i < engine->lane_count; i++) {
    pthread_cond_destroy(&engine->lanes[i].wake);
    free(engine->lanes[i].tasks);
  }
  for (engine_tenant *tenant = engine->tenants, *next; tenant; tenant = next) {
    next = tenant->next;
    free_tenant(tenant);
  }
  if (engine->gpu) engine->gpu->methods->close(engine->gpu);
  if (engine->cpu) engine->cpu->methods->close(engine->cpu);
  pthread_cond_destroy(&engine->progress);
  pthread_mutex_destroy(&engine->lock);
  free(engine);
}

fp8_backend *engine_gpu(const engine_instance *engine) { return engine->gpu; }

static engine_tenant *find_or_add_tenant(engine_instance *engine, const char *name) {
  for (engine_tenant *tenant = engine->tenants; tenant; tenant = tenant->next)
    if (strcmp(tenant->name, name) == 0) return tenant;
  const size_t size = strlen(name) + 1;
  engine_tenant *tenant = calloc(1, sizeof *tenant + size);
  if (!tenant) return NULL;
  memcpy(tenant->name, name, size);
  tenant->state =
      resident_state_new(engine->gpu ? engine->gpu : engine->cpu, engine->options.resident_limit);
  if (!tenant->state) {
    free(tenant);
    return NULL;
  }
  tenant->next = engine->tenants;
  return engine->tenants = tenant;
}

fp8d_status engine_link_open(engine_instance *engine, const char *tenant, engine_link **link,
                             fp8d_error *error) {
  engine_link *opened = calloc(1, sizeof *opened);
  if (!opened) return fp8_fail_memory(error);
  opened->engine = engine;
  pthread_mutex_lock(&engine->lock);
  opened->tenant = find_or_add_tenant(engine, tenant);
  if (opened->tenant) opened->tenant->links++;
  pthread_mutex_unlock(&engine->lock);
  if (!opened->tenant) {
    free(opened);
    return fp8_fail_memory(error);
  }
  *link = opened;
  return FP8D_OK;
}

void engine_link_destroy(engine_link *link) {
  engine_tenant *tenant = link->tenant;
  if (--tenant->links == 0 && resident_state_is_empty(tenant->state)) {
    engine_tenant **place = &link->engine->tenants;
    while (*place != tenant) place = &(*place)->next;
    *place = tenant->next;
    free_tenant(tenant);
  }
  fp8_arena_free(&link->run.arena);
  free(link);
}

void engine_link_close(engine_link *link) {
  engine_instance *engine = link->engine;
  pthread_mutex_lock(&engine->lock);
  /* A busy link is still inside its last `done`, and is destroyed after it. */
  link->closed = true;
  if (!link->busy) engine_link_destroy(link);
  pthread_mutex_unlock(&engine->lock);
}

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
